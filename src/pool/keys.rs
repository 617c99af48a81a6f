//! Tying a key's mailbox and line to its lane: tokens, counts, and waiters who go on.

use super::Pool;
use super::lane::Lane;
use super::permits::{return_permit, take_ahead, wake_worker};
use super::watch::ask_for_threads;
use crate::error::Cause;
use crate::lockfree::signal;
use crate::state::ctl::{Admit, MAX_WAITERS};
use crate::state::key_line::KeyWaiter;
use crate::state::mailbox::{Effect, Mailbox, is_full};
use crate::state::waiters::Waiter;
use crate::stats::RunState;
use crate::sync::Arc;
use crate::task::{Claimed, Job, NoValue, Standing, Tombstone};

/// A thread that waits behind this many of its key's tasks may have its unpark put off.
pub(super) const LONG_BACKLOG: usize = 32;

/// Passes a transition's effect on to the lane, and wakes a worker for any token.
pub(super) fn apply(pool: &Pool, lane: &Lane, mailbox: &Arc<Mailbox>, effect: Effect) {
    apply_quietly(lane, mailbox, effect);
    if effect.token {
        wake_worker(pool, lane);
    }
}

/// The same, for a worker that is about to look for work itself.
pub(super) fn apply_quietly(lane: &Lane, mailbox: &Arc<Mailbox>, effect: Effect) {
    lane.keys.apply(effect);
    if effect.token {
        push_token(lane, Arc::clone(mailbox));
    }
}

pub(super) fn push_token(lane: &Lane, mailbox: Arc<Mailbox>) {
    let token = token_for(mailbox);
    lane.push_with(token.timing, || token);
}

pub(super) fn token_for(mailbox: Arc<Mailbox>) -> Job {
    let is_ordered = mailbox.concurrency == 1;
    Job::token(mailbox, is_ordered)
}

/// One of the key's tasks has been withdrawn. If no other waits, that leaves its token a tombstone.
pub(super) fn bury_token(lane: &Lane, mailbox: &Mailbox, allowance: usize) -> Option<Tombstone> {
    let tombstone = (mailbox.waiting() == 0).then(|| lane.queue.add_tombstone(allowance))?;
    let is_buried = mailbox.bury_token(tombstone);
    if !is_buried {
        lane.queue.remove_tombstone(tombstone);
    }
    is_buried.then_some(tombstone)
}

/// Follows the end of a call that was entering a key, for which `shutdown_now` may be waiting.
pub(super) fn has_entered(pool: &Pool) {
    if pool.state() >= RunState::Stop {
        pool.threads.notify();
    }
}

/// Counts a task that is about to be accepted. Says whether it is runnable.
pub(super) fn add_task(lane: &Lane, mailbox: &Mailbox) -> bool {
    let effect = mailbox.add_task();
    lane.keys.apply(effect);
    effect.dormant == 0
}

/// One of the key's tasks has ended without running. The caller must then hand room over.
pub(super) fn task_is_gone(pool: &Pool, lane: &Lane, mailbox: &Arc<Mailbox>) {
    remove_task(pool, lane, mailbox);
    advance_line(pool, lane, mailbox);
}

/// The first half of that, for a caller that has a permit to return before it advances the line.
pub(super) fn remove_task(pool: &Pool, lane: &Lane, mailbox: &Arc<Mailbox>) {
    lane.keys.apply(mailbox.remove_task());
    apply(pool, lane, mailbox, mailbox.sweep_if_crowded());
}

/// Whether a key with this many tasks `waiting` must leave the free places to others.
pub(super) fn has_its_share(pool: &Pool, lane: &Lane, waiting: usize) -> bool {
    let is_full_at = |in_flight| is_full(waiting, lane.places().saturating_sub(in_flight));
    waiting > 0
        && is_full_at(lane.in_flight(|| pool.admission.in_flight_at_most()))
        && is_full_at(lane.in_flight_at_least(&pool.admission))
}

/// Counts a waiter into a key's line, or out of it.
pub(super) fn waiting_changed(lane: &Lane, by: isize) {
    lane.keys.waiting_changed(by);
    lane.metrics.waiting_changed(by);
}

/// A waiter has left the key's line before it went on. The caller must then hand room over.
pub(super) fn left_line(pool: &Pool, lane: &Lane, mailbox: &Arc<Mailbox>) {
    waiting_changed(lane, -1);
    mailbox.line().expect("it had a waiter").leave();
    advance_line(pool, lane, mailbox);
    mailbox.let_go();
}

/// The waiter who went on has added its task, or has left. The caller must then hand room over.
pub(super) fn waiter_is_done(pool: &Pool, lane: &Lane, mailbox: &Arc<Mailbox>) {
    mailbox.line().expect("it had a waiter").done();
    advance_line(pool, lane, mailbox);
    mailbox.let_go();
}

/// Lets the first waiter go on if the key has room, and has the monitor see to any thread that it
/// needs. The caller must then hand room over.
#[inline]
pub(super) fn advance_line(pool: &Pool, lane: &Lane, mailbox: &Arc<Mailbox>) {
    if send_on(pool, lane, mailbox) {
        ask_for_threads(pool);
    }
}

/// The same, straight after a `SeqCst` write has given the key room. Nobody need be waiting.
#[inline]
pub(super) fn serve_line(pool: &Pool, lane: &Lane, mailbox: &Arc<Mailbox>) {
    if mailbox.line().is_some_and(|line| line.len() > 0) {
        advance_line(pool, lane, mailbox);
    }
}

/// Says whether the lane's wait queue has news: a task, or a permit back. After shutdown it refuses
/// every waiter.
pub(super) fn send_on(pool: &Pool, lane: &Lane, mailbox: &Arc<Mailbox>) -> bool {
    let Some(line) = mailbox.line() else { return false };
    let (mut has_joined, mut unused_permits, mut refused) = (false, 0, Vec::new());
    let has_room =
        || !pool.admission.ctl().is_running() || !has_its_share(pool, lane, mailbox.waiting());
    let has_changed = line.advance(has_room, |waiter| match waiter {
        KeyWaiter::Thread(grant) => {
            let wake = |thread: signal::Waiter| {
                // As in the lane's wait queue, a producer is not woken for each place.
                if grant.take_wakes_soon() && mailbox.waiting() >= LONG_BACKLOG / 2 {
                    lane.waiters.wake_later(thread);
                } else {
                    thread.wake();
                }
            };
            grant.answered.fire().map(|thread| thread.map(wake)).is_ok()
        }
        KeyWaiter::Task { task, timing, patience } => {
            let cause = match take_ahead(pool, lane, MAX_WAITERS) {
                Admit::Queue if task.set_standing(Standing::Waiting).is_ok() => {
                    lane.keys.waiting_changed(-1);
                    lane.waiters.queue.join(Waiter::Task { task, timing, patience });
                    has_joined = true;
                    return true;
                }
                Admit::Queue => {
                    unused_permits += 1;
                    return false;
                }
                Admit::ShutDown => Cause::ShutDown,
                _ => Cause::Limit("waiters", MAX_WAITERS),
            };
            refused.extend(
                Claimed::withdraw(&task, Standing::WaitingForKey, Tombstone::Freed)
                    .zip(Some(cause)),
            );
            false
        }
    });
    // A waiter that did not go on after all seemed, for a moment, to be entering.
    has_entered(pool);
    if has_changed {
        lane.full_keys.post(Arc::clone(mailbox));
    }
    (0..unused_permits).for_each(|_| return_permit(pool, lane));
    for (task, cause) in refused {
        waiting_changed(lane, -1);
        line.leave();
        mailbox.let_go();
        task.abandon(NoValue::Refused(cause.into()), &pool.hooks.panics)
            .publish(&pool.hooks.panics);
    }
    has_joined || unused_permits > 0
}

/// Lets waiters go on whose keys have room now that other tasks have ended. Says whether any task has
/// joined the lane's wait queue.
pub(super) fn advance_full_keys(pool: &Pool, lane: &Lane) -> bool {
    let mut has_joined = false;
    let has_room = |waiting| !has_its_share(pool, lane, waiting);
    lane.full_keys.serve(has_room, |mailbox| has_joined |= send_on(pool, lane, mailbox));
    if has_joined {
        ask_for_threads(pool);
    }
    has_joined
}

/// Every key of the lane that is in use.
pub(super) fn mailboxes(lane: &Lane) -> Vec<Arc<Mailbox>> {
    let spaces: Vec<_> =
        lane.key_spaces.lock().iter().filter_map(|space| space.upgrade()).collect();
    spaces.iter().flat_map(|space| space.mailboxes()).collect()
}
