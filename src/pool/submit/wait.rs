//! Waiting for room in a full pool.
//!
//! To wake a submitter for every place that comes free would cost a system call a task. So where
//! the queue is long, a thread that finds it full is at first *unhurried*: it is called when a
//! quarter of the queue is free. Its task starts no later for that, having most of a queue ahead
//! of it either way. After half a millisecond it takes the first place there is.

use std::task::{Poll, Waker};
use std::time::Duration;

use super::acquire::{Margin, acquire, lacks_room, try_acquire};
use super::permit::Permit;
use crate::config::Idle;
use crate::error::Cause;
use crate::pool::Pool;
use crate::pool::notify::{Waiting, all_blocked_but, block_worker, notify};
use crate::pool::role::{Role, caller_is};
use crate::state::waiters::Event;
use crate::sync::{self, Arc, Deadline};

/// The least capacity at which a submitter is unhurried, and for how long it is.
const LONG_QUEUE: usize = 64;
const UNHURRIED_FOR: Duration = Duration::from_micros(500);

/// A submitter pauses this long before it lines up. In a long queue it then goes on only if so
/// many places have come free, since otherwise it would spin through every task that it submits.
const PAUSE: Duration = Duration::from_micros(3);
const WORTH_A_PAUSE: usize = 16;

/// How a thread's wait for a call ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Waited {
    Called,
    TimedOut,
    /// The caller is a worker, and the others all seemed blocked.
    WasLast,
}

/// One attempt at a place, leaving `margin` for others. `Pending` if there is no room.
fn attempt(pool: &Arc<Pool>, margin: usize) -> Poll<Result<Permit<'_>, Cause>> {
    match acquire(pool, pool.limits(), Margin::Permits(margin)) {
        Err(cause) if lacks_room(pool, &cause) => {
            // The error of a failed start is the user's, and so is its destructor.
            pool.guard(|| drop(cause));
            Poll::Pending
        }
        decided => Poll::Ready(decided),
    }
}

/// Waits in line for a place, as a future. `turn` is its place in line between polls.
pub(crate) fn poll_acquire<'a>(
    pool: &'a Arc<Pool>,
    turn: &mut Option<Waiting>,
    waker: &Waker,
) -> Poll<Result<Permit<'a>, Cause>> {
    loop {
        if turn.as_ref().is_some_and(|turn| !turn.signal().poll(waker)) {
            return Poll::Pending;
        }
        // A newcomer must leave room for those in line. One that has been called need not.
        let was_called = turn.take().map(Waiting::redeem).is_some();
        let attempt =
            attempt(pool, if was_called { 0 } else { pool.waiters.of(Event::Room).len() });
        if attempt.is_ready() {
            return attempt;
        }
        *turn = Some(Waiting::new(pool, Event::Room, was_called));
    }
}

/// Waits in line for a place, as a thread.
pub(crate) fn wait_for_permit(pool: &Arc<Pool>, timeout: Duration) -> Result<Permit<'_>, Cause> {
    if let Poll::Ready(decided) = attempt(pool, pool.waiters.of(Event::Room).len()) {
        return decided;
    }
    if timeout.is_zero() || caller_is(pool, Role::Starting) {
        return try_acquire(pool);
    }
    let until = sync::deadline_after(timeout);
    let is_unhurried = pool.limits().capacity >= LONG_QUEUE && !caller_is(pool, Role::Worker);
    if pool.options.idle != Idle::Park {
        sync::spin(PAUSE, || false);
        let margin =
            pool.waiters.of(Event::Room).len() + if is_unhurried { WORTH_A_PAUSE } else { 0 };
        if let Poll::Ready(decided) = attempt(pool, margin) {
            return decided;
        }
    }
    let mut turn = Waiting::quietly(pool, Event::Room, false);
    turn.keep_permit();
    if is_unhurried {
        pool.waiters.batching(|| {
            notify(pool, Event::Room);
            let soon = sync::deadline_after(timeout.min(UNHURRIED_FOR));
            turn.signal().wait(soon);
        });
    }
    loop {
        notify(pool, Event::Room);
        let waited = wait_for_notification(pool, &turn, until);
        if waited == Waited::Called {
            turn.redeem()
        } else {
            drop(turn)
        }
        // A waiter is refused only if the pool is really full, whoever else is waiting.
        let decided = acquire(pool, pool.limits(), Margin::Permits(0));
        let goes_on = || match waited {
            Waited::Called => true,
            Waited::TimedOut => false,
            // One of the others may have been called, and have just taken the place.
            Waited::WasLast => !all_blocked_but(pool, 1),
        };
        if !(decided.as_ref().is_err_and(|cause| lacks_room(pool, cause)) && goes_on()) {
            return decided;
        }
        pool.guard(|| drop(decided));
        turn = Waiting::quietly(pool, Event::Room, true);
        turn.keep_permit();
    }
}

fn wait_for_notification(pool: &Pool, turn: &Waiting, until: Deadline) -> Waited {
    let wait = || if turn.signal().wait(until) { Waited::Called } else { Waited::TimedOut };
    if !caller_is(pool, Role::Worker) {
        return wait();
    }
    let waited = if block_worker(pool) { Waited::WasLast } else { wait() };
    pool.workers.unblock();
    waited
}
