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
use crate::sync::{self, Arc, Deadline, Relaxed, SeqCst, fence};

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

    /// Has every submitter that waits for room try again.
    pub(super) fn call_all_for_room(&self) {
        // ORDERING: as in `serve`.
        fence(SeqCst);
        self.lines.room.call_everyone(|waiter| self.guard(|| waiter.wake()));
        self.serve(Event::Room);
    }

    /// How many of those who wait for `event` can stop.
    fn vacancies(&self, event: Event) -> usize {
        let for_all = match event {
            Event::Room => {
                let ctl = self.ctl.load();
                if ctl.is_running() {
                    return ctl.room(ctl.held(self.ledger.finished()), self.limits());
                }
                true
            }
            Event::Idle => {
                // The count is read before `ctl`, so it cannot make the pool seem emptier than it was.
                let finished = self.ledger.finished();
                self.ctl.load().held(finished) == 0 && self.ledger.is_settled()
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
            Err(Cause::Full { .. }) => {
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
        // Room is made by workers, so they must not all wait for it. If one that is not waiting
        // leaves the pool, it has the others come by here again.
        let not_last = |blocked| (blocked + 1 < self.ctl.load().started()).then_some(blocked + 1);
        self.rare.blocked_workers.fetch_update(Relaxed, Relaxed, not_last).is_ok() && {
            let called = turn.signal.wait(until);
            self.rare.blocked_workers.fetch_sub(1, Relaxed);
            called
        }
    }

    /// A place now, or a refusal, whoever is waiting.
    pub(crate) fn try_place(self: &Arc<Self>) -> Result<Place, Cause> {
        self.reserve(self.limits(), 0)
    }
}
