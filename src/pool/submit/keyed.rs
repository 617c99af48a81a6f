//! Getting a permit for a task that has a key: first the key must have room, and then the lane.

use std::time::Duration;

use super::acquire::{acquire, acquire_quickly_within, full, try_acquire};
use super::permit::{Permit, SubmitOptions};
use super::wait::{wait_as_producer, wait_for_permit, wait_unless_deadlocked};
use crate::config::Limits;
use crate::error::Cause;
use crate::pool::current::{is_in_key, is_in_lane};
use crate::pool::hand_over::hand_over_if_waited_for;
use crate::pool::lane::Lane;
use crate::pool::role::{holds_up_tasks, must_not_wait};
use crate::pool::spawn::{grow, grow_by_one};
use crate::pool::watch::watch;
use crate::pool::{Executor, keys};
use crate::state::key_line::KeyWaiter;
use crate::state::mailbox::{KeyRef, Mailbox, is_full};
use crate::state::share::Share;
use crate::state::waiters::{Caller, Grant, Patience};
use crate::sync::{self, Arc};
use crate::task::{TaskRef, Timing};
use crate::util::time::Tick;

/// Holds back the key's later callers, until the task of this one has been sent.
pub(super) enum KeyPass<'a> {
    /// It found room at once.
    Entering(&'a Executor, &'a KeyRef),
    /// It has come through the key's line.
    First(&'a Executor, &'a KeyRef),
}

impl Drop for KeyPass<'_> {
    fn drop(&mut self) {
        match *self {
            Self::Entering(executor, key) => {
                key.end_entering();
                keys::has_entered(&executor.pool);
            }
            Self::First(executor, key) => {
                keys::waiter_is_done(&executor.pool, executor.target(), key);
                hand_over_if_waited_for(&executor.pool, executor.target());
            }
        }
    }
}

/// Applies the key's rule of admission. Returns the limits that the task then has to fit in, or
/// `None` if the key has room, but must first let in those in its line, who may be waiting for the
/// pool's first thread.
pub(super) fn enter_key<'a>(
    executor: &'a Executor,
    key: &'a KeyRef,
) -> Result<Option<(KeyPass<'a>, Limits)>, Cause> {
    let (pool, lane) = (&executor.pool, executor.target());
    if !pool.admission.ctl().is_running() {
        return Err(Cause::ShutDown);
    }
    // Read first, so that one who moves from the line to the mailbox is seen in at least one.
    let in_line = key.line().map_or(0, |line| line.len());
    let waiting = key.begin_entering() + key.waiting();
    let pass = KeyPass::Entering(executor, key);
    // A task that waits behind its own key is outside the queue's limit.
    let limits = if waiting > 0 || key.tasks() >= key.concurrency {
        lane.settings.limits()
    } else {
        lane.limits()
    };
    let has_its_share = keys::has_its_share(pool, lane, waiting + in_line);
    if in_line == 0 && !has_its_share {
        return Ok(Some((pass, limits)));
    }
    match lane.in_flight_at_least(&pool.admission) {
        _ if !pool.admission.ctl().is_running() => Err(Cause::ShutDown),
        in_flight if in_flight >= limits.max + limits.capacity => Err(full(executor, limits)),
        _ if has_its_share => Err(Cause::KeyFull(waiting)),
        _ => Ok(None),
    }
}

/// A permit now, or a refusal.
pub(super) fn acquire_under<'a>(
    executor: &'a Executor,
    key: &'a KeyRef,
) -> Result<(Permit<'a>, KeyPass<'a>), Cause> {
    let (pass, limits) = match enter_key(executor, key)? {
        Some(entered) => entered,
        None => {
            // To take a permit waits for the thread, and to drop it serves those in line.
            drop(Permit::provisional(executor, try_acquire)?);
            enter_key(executor, key)?.ok_or_else(|| Cause::KeyFull(key.waiting()))?
        }
    };
    let permit =
        acquire_quickly_within(executor, limits).map_or_else(|| acquire(executor, limits), Ok)?;
    Ok((permit, pass))
}

/// Waits in the key's line, and then in the lane's wait queue, as a thread.
pub(super) fn wait_under<'a>(
    executor: &'a Executor,
    key: &'a KeyRef,
    timeout: Duration,
) -> Result<(Permit<'a>, KeyPass<'a>), Cause> {
    let (pool, lane) = (&executor.pool, executor.target());
    let may_wait = || !timeout.is_zero() && !must_not_wait(pool);
    match acquire_under(executor, key) {
        Err(Cause::Full { .. } | Cause::KeyFull(_)) if may_wait() => {}
        decided => return decided,
    }
    let blocked = Blocked::count(lane, key);
    if blocked.is_none() {
        return acquire_under(executor, key);
    }
    let (until, is_counted) = (sync::deadline_after(timeout), holds_up_tasks(pool));
    let is_producer = !is_counted && key.waiting() >= keys::LONG_BACKLOG;
    let grant = Arc::new(Grant::new(if is_producer { Caller::Producer } else { Caller::Other }));
    let signal = &grant.answered;
    join_line(executor, key, KeyWaiter::Thread(Arc::clone(&grant)));
    if is_counted {
        wait_unless_deadlocked(pool, signal, || true, until);
    } else if is_producer {
        wait_as_producer(lane, &grant, until);
    } else {
        signal.wait(until);
    }
    drop(blocked);
    if !signal.close().0 {
        keys::left_line(pool, lane, key);
        hand_over_if_waited_for(pool, lane);
        return acquire_under(executor, key);
    }
    keys::waiting_changed(lane, -1);
    let pass = KeyPass::First(executor, key);
    Ok((wait_for_permit(executor, sync::time_left(until))?, pass))
}

/// A running task that waits in the line of its own key, or of a key in its own lane.
struct Blocked<'a> {
    key: Option<&'a Mailbox>,
    lane: Option<&'a Share>,
}

impl<'a> Blocked<'a> {
    /// `None` if only the caller's own end could give the key room.
    fn count(lane: &'a Lane, key: &'a Mailbox) -> Option<Self> {
        let mut blocked = Self { key: None, lane: None };
        if let Some(shared) = lane.shared.as_ref().filter(|_| is_in_lane(lane)) {
            blocked.lane =
                Some(shared.share.block(lane.settings.limits().max).then_some(&shared.share)?);
        }
        if is_in_key(key) {
            blocked.key = Some(key);
            let (all_wait, ahead) = (key.block(), key.line().map_or(0, |line| line.len()));
            let free_at_most = lane.places().saturating_sub(key.tasks() + ahead);
            if all_wait && (free_at_most == 0 || is_full(key.waiting() + ahead, free_at_most)) {
                return None;
            }
        }
        Some(blocked)
    }
}

impl Drop for Blocked<'_> {
    fn drop(&mut self) {
        self.key.inspect(|key| key.unblock());
        self.lane.inspect(|share| share.unblock());
    }
}

/// Has the task that `make` returns wait in its key's line. Its standing must be `WaitingForKey`.
pub(super) fn send_to_line<R>(
    executor: &Executor,
    key: &KeyRef,
    options: SubmitOptions<'_>,
    patience: Patience,
    make: impl FnOnce(Timing) -> (TaskRef, R),
) -> R {
    let (pool, timing) = (&executor.pool, options.timing(executor, true));
    let (task, receipt) = make(timing);
    let watched = (timing.expires != Tick::NEVER).then(|| task.clone());
    join_line(executor, key, KeyWaiter::Task { task, timing, patience });
    if let Some(task) = watched {
        watch(pool, task);
    }
    if pool.retry.starts_fail() && pool.admission.ctl().threads() == 0 {
        grow_by_one(pool);
    }
    receipt
}

fn join_line(executor: &Executor, key: &KeyRef, waiter: KeyWaiter) {
    let (pool, lane) = (&executor.pool, executor.target());
    keys::waiting_changed(lane, 1);
    key.join_line(waiter);
    if keys::send_on(pool, lane, key) {
        grow(pool);
    }
    hand_over_if_waited_for(pool, lane);
}
