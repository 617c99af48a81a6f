//! The end of a task that has a permit.
//!
//! However it ends, [`finish`] counts its fate, returns its permit and resolves its handle, in that
//! order. So by the time `join` returns, `stats` counts the task and its place is free.

use super::Pool;
use super::current::while_publishing;
use super::hand_over::hand_over_if_waited_for;
use super::lane::Lane;
use super::notify::{notify_after_write, notify_if_deadlocked};
use super::permits::{return_permit, return_to_lane};
use super::role::act_as_resolver;
use crate::state::admission::Stripe;
use crate::state::events::Event;
use crate::state::running::Display;
use crate::stats::Fate;
use crate::sync;
use crate::task::{Ended, Tombstone};

/// What becomes of a finished task's permit.
#[derive(Clone, Copy)]
pub(super) enum PermitGoes<'a> {
    /// Back to the pool, from the worker that has this stripe.
    BackFrom(&'a Stripe),
    /// Back to the pool, from any other thread.
    Back,
    /// To the task's tombstone, or to the task that evicts it.
    Elsewhere,
}

#[inline(always)]
pub(super) fn finish<R>(
    pool: &Pool,
    lane: &Lane,
    fate: Fate,
    permit: PermitGoes<'_>,
    resolve: impl FnOnce() -> R,
) -> R {
    lane.metrics.task_ended(fate);
    match permit {
        PermitGoes::BackFrom(stripe) if fate == Fate::Completed => {
            return_to_lane(lane);
            stripe.complete();
            hand_over_if_waited_for(pool, lane);
        }
        PermitGoes::BackFrom(_) | PermitGoes::Back => release(pool, lane),
        PermitGoes::Elsewhere => {}
    }
    resolve()
}

/// Finishes a task that a worker has taken, and shows on `display`.
#[inline(always)]
pub(super) fn finish_on_worker(
    pool: &Pool,
    lane: &Lane,
    (stripe, display): (&Stripe, &Display),
    fate: Fate,
    mut ended: Ended,
) {
    let panics = &pool.hooks.panics;
    ended.clean_up(panics);
    display.clear();
    if ended.has_handle() {
        while_publishing(
            pool,
            stripe,
            #[inline(always)]
            || {
                finish(pool, lane, fate, PermitGoes::BackFrom(stripe), || ended.publish(panics));
            },
        );
    } else {
        finish(pool, lane, fate, PermitGoes::BackFrom(stripe), || ());
    }
    notify_after_write(pool, Event::Idle);
}

/// Runs `code`, which takes a task out of the queue and finishes it. The pool does not seem idle
/// meanwhile. It must not unwind.
pub(super) fn while_resolving<R>(pool: &Pool, code: impl FnOnce() -> R) -> R {
    let stripe = pool.admission.stripe(sync::thread_number());
    stripe.begin_resolving();
    let result = act_as_resolver(pool, code);
    stripe.end_resolving();
    notify_after_write(pool, Event::Idle);
    result
}

/// Disposes of a tombstone that has left the queue.
pub(super) fn remove_tombstone(pool: &Pool, lane: &Lane, tombstone: Tombstone) {
    lane.queue.remove_tombstone(tombstone);
    if tombstone == Tombstone::Lingering {
        release(pool, lane);
    }
}

/// Returns a permit, and gives its place to the first waiter.
pub(super) fn release(pool: &Pool, lane: &Lane) {
    return_permit(pool, lane);
    hand_over_if_waited_for(pool, lane);
    notify_if_deadlocked(pool);
}
