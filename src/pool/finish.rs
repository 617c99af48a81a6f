//! The end of a direct task, and the moment between any task's end and its handle's resolving.
//!
//! However a task ends, its fate is counted, its place is freed and its handle is resolved, in that
//! order. So by the time `join` returns, `stats` counts the task and its place is free.

use super::Pool;
use super::chores::permit_is_back;
use super::desk::{nudge, place_is_free, worker_is_free};
use super::notify::notify_after_write;
use super::role::{Hold, Holding};
use crate::state::admission::Stripe;
use crate::state::events::Event;
use crate::stats::Fate;
use crate::sync;
use crate::task::{Ended, Tombstone};

/// Finishes a direct task on the worker that has this stripe. `then` runs as soon as its place is free.
#[inline(always)]
pub(super) fn finish_on_worker(
    pool: &Pool,
    stripe: &Stripe,
    fate: Fate,
    ended: Ended,
    then: impl FnOnce(),
) {
    if ended.has_handle() {
        let _resolving = Resolving::on(pool, stripe);
        free_place(pool, stripe, fate);
        then();
        ended.publish(&pool.hooks.panics);
    } else {
        free_place(pool, stripe, fate);
        then();
        notify_after_write(pool, Event::Idle);
    }
}

#[inline(always)]
fn free_place(pool: &Pool, stripe: &Stripe, fate: Fate) {
    if fate == Fate::Completed {
        pool.metrics().direct_task_completed();
        stripe.complete();
        worker_is_free(pool);
    } else {
        pool.metrics().task_ended(fate);
        release(pool);
    }
}

/// Returns a direct permit, other than by completing its task.
pub(super) fn release(pool: &Pool) {
    pool.admission.release(1);
    permit_is_back(pool);
    place_is_free(pool);
}

/// Disposes of a tombstone that has left the ring.
pub(super) fn remove_tombstone(pool: &Pool, tombstone: Tombstone) {
    pool.queue.remove_tombstone(tombstone);
    if tombstone == Tombstone::Lingering {
        release(pool);
    }
}

/// While it lasts, the calling thread may have a task that holds no place and whose handle has not
/// resolved. So the pool does not seem idle, and whoever joins that task does not seem stuck.
pub(crate) struct Resolving<'a> {
    pool: &'a Pool,
    stripe: &'a Stripe,
    holding: Option<Holding>,
}

impl<'a> Resolving<'a> {
    pub(crate) fn new(pool: &'a Pool) -> Self {
        Self::on(pool, pool.admission.stripe(sync::thread_number()))
    }

    #[inline]
    pub(super) fn on(pool: &'a Pool, stripe: &'a Stripe) -> Self {
        stripe.begin_resolving();
        Self::take_over(pool, stripe)
    }

    /// Takes over a count that another thread has begun.
    #[inline]
    pub(super) fn take_over(pool: &'a Pool, stripe: &'a Stripe) -> Self {
        Self { pool, stripe, holding: Some(Holding::new(pool, Hold::Resolving)) }
    }
}

impl Drop for Resolving<'_> {
    #[inline]
    fn drop(&mut self) {
        self.holding = None;
        self.stripe.end_resolving();
        if self.pool.board.notice().watches_handles {
            nudge(self.pool);
        }
        notify_after_write(self.pool, Event::Idle);
    }
}
