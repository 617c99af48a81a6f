//! What the calling thread is to a pool, so that no call waits for its own caller.

use std::cell::RefCell;
use std::ptr;

use super::Pool;
use crate::dispatch::{Caller, Id};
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
    /// Innermost last.
    static HOLDS: RefCell<Vec<(*const Pool, Hold)>> = const { RefCell::new(Vec::new()) };
}

/// Something of a pool's that other threads may be waiting for this one to give back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    Turn(Id),
    /// One of the count of tasks whose handles are resolving.
    Resolving,
}

/// Records a [`Hold`] for as long as it lives, on the thread that made it.
pub(super) struct Holding(usize, Hold);

impl Holding {
    #[inline]
    pub(super) fn new(pool: &Pool, hold: Hold) -> Self {
        let _ = HOLDS.try_with(|holds| holds.borrow_mut().push((pool, hold)));
        Self(ptr::from_ref(pool).addr(), hold)
    }
}

impl Drop for Holding {
    #[inline]
    fn drop(&mut self) {
        let _ = HOLDS.try_with(|holds| {
            let mut holds = holds.borrow_mut();
            let own =
                holds.iter().rposition(|&(pool, hold)| (pool.addr(), hold) == (self.0, self.1));
            own.map(|index| holds.remove(index))
        });
    }
}

/// What the calling thread holds of the pool.
pub(super) fn caller(pool: &Pool) -> Caller {
    let mut caller = Caller { is_worker: caller_is(pool, Role::Worker), ..Caller::default() };
    let _ = HOLDS.try_with(|holds| {
        for &(_, hold) in holds.borrow().iter().filter(|&&(its_pool, _)| ptr::eq(its_pool, pool)) {
            match hold {
                Hold::Turn(id) => caller.turn = Some(id),
                Hold::Resolving => caller.resolving += 1,
            }
        }
    });
    caller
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

/// Whether the caller is busy with one of the pool's tasks, though not as a worker.
pub(super) fn caller_has_a_task(pool: &Pool) -> bool {
    caller(pool).resolving > 0 || caller_is(pool, Role::Outside)
}

/// Whether the caller is running one of the pool's tasks, on whatever thread.
pub(crate) fn is_in_a_task(pool: &Pool) -> bool {
    caller_is(pool, Role::Worker) || caller_is(pool, Role::Outside)
}

/// Marks the calling thread as this pool's, for the rest of its life.
pub(super) fn claim_calling_thread(pool: &Pool) {
    sync::set_thread_home(home_of(pool));
    // So that no task pays for the first allocation.
    HOLDS.with(|holds| holds.borrow_mut().reserve(4));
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

/// Whether queued tasks may have no thread but the caller's, which must then not wait for them.
pub(crate) fn depends_on_caller(pool: &Pool) -> bool {
    is_in_a_task(pool) || must_not_wait(pool)
}
