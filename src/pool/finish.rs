//! The end of a task that has a permit.
//!
//! However it ends, [`finish`] counts its fate, returns its permit and resolves its handle, in that
//! order. So by the time `join` returns, `stats` counts the task and its place is free.

use super::Pool;
use super::notify::notify_if_waited_for;
use super::role::act_as_resolver;
use crate::state::admission::Stripe;
use crate::state::waiters::Event;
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
    fate: Fate,
    permit: PermitGoes<'_>,
    resolve: impl FnOnce() -> R,
) -> R {
    pool.metrics.task_ended(fate);
    match permit {
        PermitGoes::BackFrom(stripe) if fate == Fate::Completed => {
            stripe.complete();
            notify_if_waited_for(pool, Event::Room);
        }
        PermitGoes::BackFrom(_) | PermitGoes::Back => release(pool),
        PermitGoes::Elsewhere => {}
    }
    resolve()
}

/// Finishes a task that a worker has taken.
#[inline(always)]
pub(super) fn finish_on_worker(pool: &Pool, stripe: &Stripe, fate: Fate, mut ended: Ended) {
    let panics = &pool.hooks.panics;
    ended.clean_up(panics);
    if ended.has_handle() {
        stripe.begin_resolving();
        finish(pool, fate, PermitGoes::BackFrom(stripe), || ended.publish(panics));
        stripe.end_resolving();
    } else {
        finish(pool, fate, PermitGoes::BackFrom(stripe), || ());
    }
    notify_if_waited_for(pool, Event::Idle);
}

/// Runs `code`, which takes a task out of the queue and finishes it. The pool does not seem idle
/// meanwhile. It must not unwind.
pub(super) fn while_resolving<R>(pool: &Pool, code: impl FnOnce() -> R) -> R {
    let stripe = pool.admission.stripe(sync::thread_number());
    stripe.begin_resolving();
    let result = act_as_resolver(pool, code);
    stripe.end_resolving();
    notify_if_waited_for(pool, Event::Idle);
    result
}

/// Disposes of a tombstone that has left the queue.
pub(super) fn remove_tombstone(pool: &Pool, tombstone: Tombstone) {
    pool.queue.remove_tombstone(tombstone);
    if tombstone == Tombstone::Lingering {
        release(pool);
    }
}

/// Returns a permit, and tells those who wait for that.
pub(super) fn release(pool: &Pool) {
    pool.admission.release();
    notify_if_waited_for(pool, Event::Room);
    notify_if_waited_for(pool, Event::Idle);
    // ORDERING: the `SeqCst` release pairs with the fence in `Worker::leave_or_wait`. Either we see
    // the shutdown, or a worker that has seen it sees this permit back.
    if !pool.admission.ctl().is_running() {
        pool.workers.notify_one();
    }
}
