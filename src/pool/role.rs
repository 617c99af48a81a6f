//! What the calling thread is to a pool, so that no call waits for its own caller.

use std::cell::{Cell, RefCell};
use std::ptr;

use super::Pool;
use super::roster::Roster;
use crate::sync::{self, Arc};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// In the worker loop.
    Worker,
    /// In the thread factory or the start hook, while a start waits on the result.
    Starting,
    /// Running a task that holds no place, on the caller or an overflow thread.
    Outside,
    /// In `on_terminated`.
    Tidying,
}

sync::thread_local! {
    /// Innermost last.
    static ROLES: RefCell<Vec<(Arc<Pool>, Role)>> = const { RefCell::new(Vec::new()) };
}

sync::thread_local! {
    /// The roster that will join this thread. Having no destructor, it outlasts all that do.
    static HOME: Cell<*const Roster> = const { Cell::new(ptr::null()) };
}

sync::thread_local! {
    /// The pool that cannot be idle until this thread has ended a task for it.
    static SETTLING: Cell<*const Pool> = const { Cell::new(ptr::null()) };
}

/// The pool on whose behalf this thread is running.
pub(crate) fn current_pool() -> Option<Arc<Pool>> {
    ROLES.try_with(|roles| roles.borrow().last().map(|(pool, _)| Arc::clone(pool))).ok()?
}

impl Pool {
    /// Runs `code` with this thread in `role`. In a thread-local's destructor, where roles can no
    /// longer be recorded, it just runs it.
    pub(super) fn act_as<R>(self: &Arc<Self>, role: Role, code: impl FnOnce() -> R) -> R {
        struct Leave;

        impl Drop for Leave {
            fn drop(&mut self) {
                drop(ROLES.try_with(|roles| roles.borrow_mut().pop()));
            }
        }

        let entered = ROLES.try_with(|roles| roles.borrow_mut().push((Arc::clone(self), role)));
        let _leave = entered.map(|()| Leave);
        code()
    }

    pub(super) fn caller_is(&self, role: Role) -> bool {
        let is_it =
            |(pool, its_role): &(Arc<Pool>, Role)| ptr::eq(&**pool, self) && *its_role == role;
        ROLES.try_with(|roles| roles.borrow().iter().any(is_it)).unwrap_or(false)
    }

    /// Runs `code`, which ends a task away from any worker, and keeps the pool from seeming idle
    /// until it has. It must not unwind.
    pub(super) fn while_settling<R>(&self, code: impl FnOnce() -> R) -> R {
        let stripe = self.ledger.stripe(sync::thread_number());
        stripe.begin_settling();
        let outer = SETTLING.with(|settling| settling.replace(self));
        let result = code();
        SETTLING.with(|settling| settling.set(outer));
        stripe.end_settling();
        self.after_finishing();
        result
    }

    /// Whether the caller is busy with one of the pool's tasks, though not on one of its threads.
    pub(super) fn caller_has_a_task(&self) -> bool {
        ptr::eq(SETTLING.with(Cell::get), self) || self.caller_is(Role::Outside)
    }

    /// Marks the calling thread as this pool's, for the rest of its life.
    pub(super) fn claim_calling_thread(&self) {
        HOME.with(|home| home.set(Arc::as_ptr(&self.roster)));
    }

    /// Whether the pool cannot terminate, and be joined, until the caller moves on.
    pub(super) fn waits_for_caller(&self) -> bool {
        HOME.with(Cell::get) == Arc::as_ptr(&self.roster)
            || self.caller_is(Role::Starting)
            || self.caller_is(Role::Tidying)
    }

    /// Whether queued tasks may have no thread but the caller's, which must then not wait for them.
    pub(crate) fn depends_on_caller(&self) -> bool {
        self.caller_is(Role::Worker) || self.caller_is(Role::Starting)
    }
}
