//! The dispatcher's lock, and the seam between the dispatcher and the lock-free path.
//!
//! A [`Visit`] takes the lock, gives the dispatcher one step, posts the outcome on the board, lets go, and
//! then does the [chores](super::chores). Three rules tie the two sides together:
//!
//! 1. **Places.** In a direct pool the dispatcher holds a permit for each place that an entry has or waits
//!    for, taken *before* it decides. So a newcomer's one count already leaves room for everybody in line.
//!    In a managed pool `ctl` turns newcomers away, and one permit keeps the last thread from retiring.
//! 2. **News.** Whoever frees a direct place reads the board afterwards, and [`nudge`]s the dispatcher if it
//!    is watching. A step that begins to watch is followed by another, which sees what that thread missed.
//! 3. **No waiting.** In a direct pool a nudge only tries the lock. If that fails, the holder takes the step.

mod adoption;
mod books;
mod visit;

pub(crate) use visit::Visit;

use super::Pool;
use super::parts::Sleeper;
use crate::config::Limits;
use crate::dispatch::{Ends, Rules, Wait};
use crate::lockfree::stack::Stack;
use crate::stats::RunState;
use crate::sync::Mutex;
use books::Books;

/// See [`worker_is_free`]. With these, the workers have tasks to run while a step is being taken.
const RING_RESERVE: usize = 6;

pub(super) struct Desk {
    books: Mutex<Books>,
    /// Threads that have blocked, which the dispatcher has not heard of yet.
    sleepers: Stack<Wait<Sleeper>>,
}

impl Desk {
    pub(super) fn new(rules: Rules) -> Self {
        Self { books: Mutex::new(Books::new(rules)), sleepers: Stack::default() }
    }
}

/// Has the dispatcher take a step, since something has changed that it cannot see happen.
#[inline(never)]
pub(crate) fn nudge(pool: &Pool) {
    Visit::to(pool).nudge();
}

/// Follows the `SeqCst` write that has freed a direct place.
#[inline]
pub(super) fn place_is_free(pool: &Pool) {
    if pool.board.notice().watches_places {
        nudge(pool);
    }
}

/// Like [`place_is_free`], for a worker whose task has completed. While only jobs wait, it may leave the
/// step to the next submitter, or to a later task's end. That takes a ring so long that no worker can run dry
/// first, and a line so long that the pool is still full once the next task has ended. Otherwise a newcomer
/// could get into the ring just before that task's step, ahead of the line.
#[inline]
pub(super) fn worker_is_free(pool: &Pool) {
    #[cold]
    fn nudge_or_put_off(pool: &Pool, only_jobs_wait: bool) {
        let is_long_enough = |queued: usize, limits: Limits| {
            queued > limits.max + RING_RESERVE
                && queued + pool.board.claims() > limits.max + limits.capacity
        };
        if !(only_jobs_wait && is_long_enough(pool.queue.len(), pool.limits())) {
            nudge(pool);
        }
    }
    let notice = pool.board.notice();
    if notice.watches_places {
        nudge_or_put_off(pool, notice.only_jobs_wait);
    }
}

/// Whether [`worker_is_free`] may have left free places that are the first waiters'.
fn may_owe_places(pool: &Pool) -> bool {
    pool.board.notice().only_jobs_wait && pool.queue.len() > RING_RESERVE
}

/// Gives out such places, so that the figures are true. It waits for no lock.
pub(super) fn catch_up(pool: &Pool) {
    if may_owe_places(pool) {
        Visit::to(pool).ask_for_a_step();
    }
}

/// Shuts the pool down. Those for whom room has come are accepted first, and not refused with the rest.
pub(super) fn close(pool: &Pool, state: RunState) {
    if may_owe_places(pool) {
        Visit::to(pool).run(|_| ());
    }
    pool.admission.advance(state);
}

/// Whether a task with no key is to take the direct path. If nothing needs managing any more, this is what
/// makes the pool direct again.
#[inline]
pub(super) fn is_direct(pool: &Pool) -> bool {
    let is_managed = || pool.admission.ctl().is_managed();
    if is_managed() && pool.board.could_be_direct() {
        Visit::to(pool).become_direct();
    }
    !is_managed()
}

/// Tells the dispatcher of direct tasks that have ended or expired under a target delay.
pub(super) fn report_ends(pool: &Pool, ends: Ends) {
    pool.board.add_ends(ends);
    nudge(pool);
}

/// Tells the dispatcher that the caller is about to sleep.
pub(super) fn report_sleep(pool: &Pool, wait: Wait<Sleeper>) {
    pool.desk.sleepers.push(wait);
    nudge(pool);
}
