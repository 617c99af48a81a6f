//! Waiting for room in a full pool.
//!
//! To wake a submitter for every place that comes free would cost a system call a task. So where
//! the queue is long, a thread that finds it full is at first *unhurried*: it is called when a
//! quarter of the queue is free. Its task starts no later for that, having most of a queue ahead
//! of it either way. After half a millisecond it takes the first place there is.

use std::task::{Poll, Waker};
use std::time::Duration;

use super::admission::Margin;
use super::role::Role;
use super::{Event, Place, Pool, Turn};
use crate::error::Cause;
use crate::idle::Idle;
use crate::sync::{self, Arc, Deadline, Relaxed};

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

impl Pool {
    /// A place now, or a refusal. It leaves only the places that are kept.
    pub(crate) fn try_place(self: &Arc<Self>) -> Result<Place, Cause> {
        self.reserve(self.limits(), Margin::Kept)
    }

    /// One attempt at a place, leaving `margin` for others. `Pending` if there is no room.
    fn attempt(self: &Arc<Self>, margin: usize) -> Poll<Result<Place, Cause>> {
        match self.reserve(self.limits(), Margin::Places(margin)) {
            Err(cause) if self.lacks_room(&cause) => {
                // The error of a failed start is the user's, and so is its destructor.
                self.guard(|| drop(cause));
                Poll::Pending
            }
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
        turn.keep_place();
        if is_unhurried {
            self.rare.unhurried.fetch_add(1, Relaxed);
            self.serve(Event::Room);
            let soon = sync::deadline_after(timeout.min(UNHURRIED_FOR));
            turn.signal().wait(soon);
            self.rare.unhurried.fetch_sub(1, Relaxed);
        }
        loop {
            self.serve(Event::Room);
            let waited = self.wait_for_call(&turn, until);
            if waited == Waited::Called {
                turn.redeem()
            } else {
                drop(turn)
            }
            // A waiter is refused only if the pool is really full, whoever else is waiting.
            let decided = self.reserve(self.limits(), Margin::Places(0));
            let goes_on = || match waited {
                Waited::Called => true,
                Waited::TimedOut => false,
                // One of the others may have been called, and have just taken the place.
                Waited::WasLast => !self.all_blocked_but(1),
            };
            if !(decided.as_ref().is_err_and(|cause| self.lacks_room(cause)) && goes_on()) {
                return decided;
            }
            self.guard(|| drop(decided));
            turn = self.join_line(Event::Room, true);
            turn.keep_place();
        }
    }

    fn wait_for_call(&self, turn: &Turn, until: Deadline) -> Waited {
        let wait = || if turn.signal().wait(until) { Waited::Called } else { Waited::TimedOut };
        if !self.caller_is(Role::Worker) {
            return wait();
        }
        let waited = if self.block_worker() { Waited::WasLast } else { wait() };
        self.unblock_worker();
        waited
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
}
