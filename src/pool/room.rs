//! Waiting for room in a full pool.
//!
//! To wake a submitter for every place that comes free would cost a system call a task. So where
//! the queue is long, a thread that finds it full is at first *unhurried*: it is called when a
//! quarter of the queue is free. Its task starts no later for that, having most of a queue ahead
//! of it either way. After half a millisecond it takes the first place there is.

use std::task::{Poll, Waker};
use std::time::Duration;

use super::role::Role;
use super::{Event, Place, Pool, Turn};
use crate::error::Cause;
use crate::idle::Idle;
use crate::sync::{self, Acquire, Arc, Deadline, Relaxed, Release, SeqCst, fence};

/// The least capacity at which a submitter is unhurried, and for how long it is.
const LONG_QUEUE: usize = 64;
const UNHURRIED_FOR: Duration = Duration::from_micros(500);

/// A submitter pauses this long before it lines up. In a long queue it then goes on only if so
/// many places have come free, since otherwise it would spin through every task that it submits.
const PAUSE: Duration = Duration::from_micros(3);
const WORTH_A_PAUSE: usize = 16;

impl Pool {
    /// A place now, or a refusal, whoever is waiting.
    pub(crate) fn try_place(self: &Arc<Self>) -> Result<Place, Cause> {
        self.reserve(self.limits(), 0)
    }

    /// One attempt at a place, leaving `margin` for others. `Pending` if there is no room.
    fn attempt(self: &Arc<Self>, margin: usize) -> Poll<Result<Place, Cause>> {
        match self.reserve(self.limits(), margin) {
            Err(cause) if self.lacks_room(&cause) => Poll::Pending,
            decided => Poll::Ready(decided),
        }
    }

    /// Waits in line for a place, as a future. `turn` is its place in line between polls.
    pub(crate) fn poll_place(
        self: &Arc<Self>,
        turn: &mut Option<Turn>,
        waker: &Waker,
    ) -> Poll<Result<Place, Cause>> {
        loop {
            if turn.as_ref().is_some_and(|turn| !turn.signal().poll(waker)) {
                return Poll::Pending;
            }
            // A newcomer must leave room for those in line. One that has been called need not.
            let was_called = turn.take().map(Turn::redeem).is_some();
            let attempt = self.attempt(if was_called { 0 } else { self.lines.room.len() });
            if attempt.is_ready() {
                return attempt;
            }
            *turn = Some(self.line_up(Event::Room, was_called));
        }
    }

    /// Waits in line for a place, as a thread.
    pub(crate) fn wait_for_place(self: &Arc<Self>, timeout: Duration) -> Result<Place, Cause> {
        if let Poll::Ready(decided) = self.attempt(self.lines.room.len()) {
            return decided;
        }
        if timeout.is_zero() || self.caller_is(Role::Starting) {
            return self.try_place();
        }
        let until = sync::deadline_after(timeout);
        let is_unhurried = self.limits().capacity >= LONG_QUEUE && !self.caller_is(Role::Worker);
        if self.options.idle != Idle::Park {
            sync::spin(PAUSE, || false);
            let margin = self.lines.room.len() + if is_unhurried { WORTH_A_PAUSE } else { 0 };
            if let Poll::Ready(decided) = self.attempt(margin) {
                return decided;
            }
        }
        let mut turn = self.join_line(Event::Room, false);
        if is_unhurried {
            self.rare.unhurried.fetch_add(1, Relaxed);
            self.serve(Event::Room);
            let soon = sync::deadline_after(timeout.min(UNHURRIED_FOR));
            turn.signal().wait(soon);
            self.rare.unhurried.fetch_sub(1, Relaxed);
        }
        self.serve(Event::Room);
        while self.wait_for_call(&turn, until) {
            turn.redeem();
            if let Poll::Ready(decided) = self.attempt(0) {
                return decided;
            }
            turn = self.line_up(Event::Room, true);
        }
        drop(turn);
        // Refuse only if the pool is really full, whoever else is waiting.
        self.try_place()
    }

    /// False on time-out, or if the wait could never end.
    fn wait_for_call(&self, turn: &Turn, until: Deadline) -> bool {
        if !self.caller_is(Role::Worker) {
            return turn.signal().wait(until);
        }
        self.block_worker(|is_last| !is_last && turn.signal().wait(until))
    }

    /// How many of those who wait for room should be called.
    pub(super) fn room_to_call_for(&self) -> usize {
        let ctl = self.ctl.load();
        if !ctl.is_running() {
            return usize::MAX;
        }
        let mut limits = self.limits();
        if ctl.started() > 0 && self.rare.starts_fail.load(Relaxed) == 1 {
            // While starts fail, a thread that could be started is no vacancy.
            limits.max = 0;
        }
        let room = ctl.room(ctl.held(self.ledger.finished()), limits);
        // A waiter that joins, or stops being unhurried, serves the line itself.
        let nobody_hurries = || self.rare.unhurried.load(Relaxed) >= self.lines.room.len();
        if room < limits.capacity / 4 && nobody_hurries() { 0 } else { room }
    }

    /// Room is made by workers, so they must not all wait for it. If every one is blocked, this
    /// has those who wait for room try again, and the last of them gives up.
    pub(super) fn break_deadlock(&self) {
        // ORDERING: pairs with the fence in `block_worker`. Either we see that worker blocked, or
        // it sees that it is the last.
        fence(SeqCst);
        if self.rare.blocked_workers.load(Relaxed) >= self.ctl.load().started().max(1) {
            // ORDERING: pairs with `block_worker`: whoever is counted there is seen in line.
            fence(Acquire);
            self.lines.room.call_everyone(|waiter| self.guard(|| waiter.wake()));
            self.serve(Event::Room);
        }
    }

    /// Counts the caller as a blocked worker during `wait`, which is told whether all now are.
    fn block_worker<R>(&self, wait: impl FnOnce(bool) -> R) -> R {
        // ORDERING: pairs with `break_deadlock`.
        let blocked = self.rare.blocked_workers.fetch_add(1, Release) + 1;
        // ORDERING: pairs with the fence in `break_deadlock`.
        fence(SeqCst);
        let result = wait(blocked >= self.ctl.load().started());
        self.rare.blocked_workers.fetch_sub(1, Relaxed);
        result
    }

    /// Waits for a running task of a batch, which may itself be waiting for room.
    pub(crate) fn wait_for_batch<R>(&self, wait: impl FnOnce() -> R) -> R {
        if !self.caller_is(Role::Worker) {
            return wait();
        }
        self.block_worker(|is_last| {
            if is_last {
                self.break_deadlock();
            }
            wait()
        })
    }
}
