//! Waiting on the pool: for room, for it to be idle, stopped or terminated.
//!
//! Threads and futures wait in the same lines, so neither kind can starve the other.

use std::task::{Poll, Waker};
use std::time::Duration;

use super::role::Role;
use super::{Place, Pool};
use crate::ctl::RunState;
use crate::error::Cause;
use crate::line::Line;
use crate::signal::Signal;
use crate::sync::{self, Acquire, Arc, Deadline, Relaxed, Release, SeqCst, fence};

/// Something that can be waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    /// There is a free place, or the pool has been shut down.
    Room,
    /// The pool holds no task.
    Idle,
    /// The pool has been shut down, in either way.
    Shutdown,
    Stopped,
    Terminated,
}

pub(super) struct Lines {
    pub(super) room: Line,
    idle: Line,
    shutdown: Line,
    stopped: Line,
    terminated: Line,
}

impl Lines {
    pub(super) fn new() -> Self {
        Self {
            room: Line::new(),
            idle: Line::new(),
            shutdown: Line::new(),
            stopped: Line::new(),
            terminated: Line::new(),
        }
    }

    #[inline]
    fn of(&self, event: Event) -> &Line {
        match event {
            Event::Room => &self.room,
            Event::Idle => &self.idle,
            Event::Shutdown => &self.shutdown,
            Event::Stopped => &self.stopped,
            Event::Terminated => &self.terminated,
        }
    }
}

/// A place in one of the pool's lines. Dropping it passes on any call that it had.
pub(crate) struct Turn {
    pool: Arc<Pool>,
    event: Event,
    signal: Arc<Signal>,
}

impl Turn {
    /// Fires when this waiter is called.
    pub(crate) fn signal(&self) -> &Signal {
        &self.signal
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _waker = self.pool.lines.of(self.event).leave(&self.signal);
        self.pool.serve(self.event);
        if self.event == Event::Room && !self.signal.is_fired() {
            // Leaving may have swept the line, and hidden a waiter from another such call.
            self.pool.break_deadlock();
        }
    }
}

impl Pool {
    pub(crate) fn line_up(self: &Arc<Self>, event: Event, at_front: bool) -> Turn {
        let turn =
            Turn { pool: Arc::clone(self), event, signal: self.lines.of(event).join(at_front) };
        self.serve(event);
        turn
    }

    /// Calls those whose wait is over. It must follow anything that can bring `event` about.
    #[inline(never)]
    pub(super) fn serve(&self, event: Event) {
        // ORDERING: pairs with itself, and with `after_finishing`. Either we see the waiter, or
        // the waiter, serving the line after it has joined, sees what we did.
        fence(SeqCst);
        self.lines.of(event).serve(|| self.vacancies(event), |waiter| self.guard(|| waiter.wake()));
    }

    /// Calls those who wait for a task to finish. It follows the ledger's `SeqCst` writes.
    #[inline]
    pub(super) fn after_finishing(&self) {
        // ORDERING: pairs with the fence in `serve`, as that does with itself.
        sync::implied_fence();
        for event in [Event::Room, Event::Idle] {
            if self.lines.of(event).has_uncalled() {
                self.serve(event);
            }
        }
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

    /// How many of those who wait for `event` can stop.
    fn vacancies(&self, event: Event) -> usize {
        let for_all = match event {
            Event::Room => {
                let ctl = self.ctl.load();
                if ctl.is_running() {
                    // While starts fail, a thread that could be started is no vacancy.
                    let mut limits = self.limits();
                    if ctl.started() > 0 && self.rare.starts_fail.load(Relaxed) == 1 {
                        limits.max = 0;
                    }
                    return ctl.room(ctl.held(self.ledger.finished()), limits);
                }
                true
            }
            Event::Idle => {
                // The count is read before `ctl`, so it cannot make the pool seem emptier than it was.
                let finished = self.ledger.finished();
                self.ctl.load().tickets(finished) == finished && self.ledger.is_settled()
            }
            Event::Shutdown => self.state() >= RunState::Shutdown,
            Event::Stopped => self.was_stopped(),
            Event::Terminated => self.state() == RunState::Terminated,
        };
        if for_all { usize::MAX } else { 0 }
    }

    /// Blocks until `event`, or until the deadline. False on time-out.
    pub(super) fn wait_for(self: &Arc<Self>, event: Event, until: Deadline) -> bool {
        while self.vacancies(event) == 0 {
            if !self.line_up(event, false).signal.wait(until) {
                return self.vacancies(event) > 0;
            }
        }
        true
    }

    /// One attempt at a place. A newcomer must leave room for those in line; a waiter that has
    /// been called need not. `Pending` means that `turn` is now a fresh place in line.
    fn take_turn(self: &Arc<Self>, turn: &mut Option<Turn>) -> Poll<Result<Place, Cause>> {
        let was_called = turn.is_some();
        let margin = if was_called { 0 } else { self.lines.room.len() };
        match self.reserve(self.limits(), margin) {
            Err(cause) if self.lacks_room(&cause) => {
                *turn = Some(self.line_up(Event::Room, was_called));
                Poll::Pending
            }
            decided => Poll::Ready(decided),
        }
    }

    /// Waits in line for a place, as a future. Keep `turn` until the place has been filled.
    pub(crate) fn poll_place(
        self: &Arc<Self>,
        turn: &mut Option<Turn>,
        waker: &Waker,
    ) -> Poll<Result<Place, Cause>> {
        loop {
            if turn.as_ref().is_some_and(|turn| !turn.signal.poll(waker)) {
                return Poll::Pending;
            }
            if let decided @ Poll::Ready(_) = self.take_turn(turn) {
                return decided;
            }
        }
    }

    /// Waits in line for a place, as a thread. Keep `turn` until the place has been filled.
    pub(crate) fn wait_for_place(
        self: &Arc<Self>,
        turn: &mut Option<Turn>,
        timeout: Duration,
    ) -> Result<Place, Cause> {
        let mut deadline = None;
        if self.options.idle != crate::Idle::Park && !timeout.is_zero() {
            sync::spin(Duration::from_micros(3), || false);
        }
        loop {
            if let Poll::Ready(decided) = self.take_turn(turn) {
                return decided;
            }
            let until = *deadline.get_or_insert_with(|| sync::deadline_after(timeout));
            if !turn.as_ref().is_some_and(|turn| self.wait_for_call(turn, until)) {
                // Refuse only if the pool is really full, whoever else is waiting.
                return self.reserve(self.limits(), 0);
            }
        }
    }

    /// False on time-out, or if the wait could never end.
    fn wait_for_call(&self, turn: &Turn, until: Deadline) -> bool {
        if self.caller_is(Role::Starting) {
            return false;
        }
        if !self.caller_is(Role::Worker) {
            return turn.signal.wait(until);
        }
        self.block_worker(|is_last| !is_last && turn.signal.wait(until))
    }

    /// A place now, or a refusal, whoever is waiting.
    pub(crate) fn try_place(self: &Arc<Self>) -> Result<Place, Cause> {
        self.reserve(self.limits(), 0)
    }
}
