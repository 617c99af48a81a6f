//! What the calling thread is to a pool, so that no call waits for its own caller.

use std::cell::{Cell, RefCell};
use std::ptr;

use super::Pool;
use super::current::is_in_lane;
use crate::sync::{self, Arc};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// In the worker loop.
    Worker,
    /// In the thread factory or the start hook, while a start waits on the result. Or in the
    /// stop hook, while the next start waits for this thread to go.
    Starting,
    /// Running a task that holds no place, on the caller or an overflow thread.
    Outside,
    /// On the monitor thread, where destructors and wakers run while deadlines wait.
    Monitor,
    /// In `on_terminated`.
    Tidying,
}

sync::thread_local! {
    /// Innermost last.
    static ROLES: RefCell<Vec<(Arc<Pool>, Role)>> = const { RefCell::new(Vec::new()) };
}

sync::thread_local! {
    /// The pool that cannot be idle until this thread has ended a task for it.
    static RESOLVING: Cell<*const Pool> = const { Cell::new(ptr::null()) };
}

/// The pool on whose behalf this thread is running.
pub(crate) fn current_pool() -> Option<Arc<Pool>> {
    ROLES.try_with(|roles| roles.borrow().last().map(|(pool, _)| Arc::clone(pool))).ok()?
}

/// Runs `code` with this thread in `role`. In a thread-local's destructor, where roles can no
/// longer be recorded, it just runs it.
pub(super) fn act_as<R>(pool: &Arc<Pool>, role: Role, code: impl FnOnce() -> R) -> R {
    struct Leave;

    impl Drop for Leave {
        fn drop(&mut self) {
            drop(ROLES.try_with(|roles| roles.borrow_mut().pop()));
        }
    }

    let entered = ROLES.try_with(|roles| roles.borrow_mut().push((Arc::clone(pool), role)));
    let _leave = entered.map(|()| Leave);
    code()
}

pub(crate) fn caller_is(pool: &Pool, role: Role) -> bool {
    let is_it =
        |(its_pool, its_role): &(Arc<Pool>, Role)| ptr::eq(&**its_pool, pool) && *its_role == role;
    ROLES.try_with(|roles| roles.borrow().iter().any(is_it)).unwrap_or(false)
}

/// Runs `code`, which ends one of the pool's tasks and must not unwind.
pub(super) fn act_as_resolver<R>(pool: &Pool, code: impl FnOnce() -> R) -> R {
    let outer = RESOLVING.with(|resolving| resolving.replace(pool));
    let result = code();
    RESOLVING.with(|resolving| resolving.set(outer));
    result
}

/// Whether the caller is busy with one of the pool's tasks, though not as a worker.
pub(super) fn caller_has_a_task(pool: &Pool) -> bool {
    ptr::eq(RESOLVING.with(Cell::get), pool) || caller_is(pool, Role::Outside)
}

/// Whether the caller is running one of the pool's tasks, on whatever thread.
pub(crate) fn is_in_a_task(pool: &Pool) -> bool {
    caller_is(pool, Role::Worker) || caller_is(pool, Role::Outside)
}

/// Marks the calling thread as this pool's, for the rest of its life.
pub(super) fn claim_calling_thread(pool: &Pool) {
    sync::set_thread_home(home_of(pool));
}

/// The address of the list that joins the pool's threads. They keep that alive after the pool
/// itself is freed, so no newer pool can have the same one.
fn home_of(pool: &Pool) -> usize {
    Arc::as_ptr(&pool.threads).addr()
}

pub(super) fn is_own_thread(pool: &Pool) -> bool {
    sync::thread_home() == home_of(pool)
}

/// Whether the pool cannot terminate, and be joined, until the caller moves on.
pub(super) fn termination_waits_for_caller(pool: &Pool) -> bool {
    is_own_thread(pool) || caller_is(pool, Role::Starting) || caller_is(pool, Role::Tidying)
}

/// Whether too much waits on the caller for it to wait for room.
pub(super) fn must_not_wait(pool: &Pool) -> bool {
    caller_is(pool, Role::Starting) || caller_is(pool, Role::Monitor)
}

/// Whether the pool's tasks may need the caller to go on, so that it counts as blocked when it waits.
/// That is a worker, or a thread that holds a slot of a capped lane by joining one of its tasks.
pub(super) fn holds_up_tasks(pool: &Pool) -> bool {
    caller_is(pool, Role::Worker) || pool.lanes.iter().any(is_in_lane)
}

/// Whether queued tasks may have no thread but the caller's, which must then not wait for them.
pub(crate) fn depends_on_caller(pool: &Pool) -> bool {
    holds_up_tasks(pool) || must_not_wait(pool)
}
