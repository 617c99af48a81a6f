//! Waiting on the pool: for room, for it to be idle, stopped or terminated.
//!
//! Threads and futures wait in the same lines, so neither kind can starve the other.

use std::cell::Cell;
use std::ptr;

use super::Pool;
use crate::ctl::RunState;
use crate::line::Line;
use crate::signal::{Signal, Waiter};
use crate::sync::{self, Arc, Deadline, Relaxed, SeqCst, fence};

sync::thread_local! {
    /// The line for which this thread is running a waker.
    static WAKING: Cell<*const Line> = const { Cell::new(ptr::null()) };
}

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
    is_redeemed: bool,
    keeps_place: bool,
}

impl Turn {
    /// Fires when this waiter is called.
    pub(crate) fn signal(&self) -> &Signal {
        &self.signal
    }

    /// Keeps a place from callers that do not wait, who would be quicker to it than a thread that
    /// has to wake. That is only for waiters that are sure to answer their call, so not for
    /// futures.
    pub(crate) fn keep_place(&mut self) {
        if !std::mem::replace(&mut self.keeps_place, true) {
            self.pool.rare.kept_places.fetch_add(1, Relaxed);
        }
    }

    /// Leaves the line in order to take the place that it was called for, so the call is not passed
    /// on. Leaving first means that a waiter never holds both a call and a place.
    pub(super) fn redeem(mut self) {
        self.is_redeemed = true;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (pool, line) = (&self.pool, self.pool.lines.of(self.event));
        if self.keeps_place {
            pool.rare.kept_places.fetch_sub(1, Relaxed);
        }
        let was_called = self.signal.is_fired();
        let _waker = line.leave(&self.signal);
        if self.is_redeemed {
            return;
        }
        if ptr::eq(WAKING.with(Cell::get), line) {
            // A waker has dropped its future. The call that ran it goes on serving; to do so here
            // would take stack for every waiter in line.
            // ORDERING: stands in for the fence in `Pool::serve`.
            fence(SeqCst);
        } else {
            pool.serve(self.event);
        }
        if self.event == Event::Room && !was_called {
            // Leaving may have swept the line, and hidden a waiter from another such call.
            pool.break_deadlock();
        }
    }
}

impl Pool {
    pub(crate) fn line_up(self: &Arc<Self>, event: Event, at_front: bool) -> Turn {
        let turn = self.join_line(event, at_front);
        self.serve(event);
        turn
    }

    /// Places that callers who do not wait must leave for threads in line. There are none while a
    /// future is in line too: it may hold up those threads for ever, by not being polled.
    pub(super) fn kept_places(&self) -> usize {
        let threads = self.rare.kept_places.load(Relaxed);
        if threads > 0 && threads >= self.lines.room.len() { threads } else { 0 }
    }

    /// The caller must serve the line before it waits.
    pub(super) fn join_line(self: &Arc<Self>, event: Event, at_front: bool) -> Turn {
        Turn {
            pool: Arc::clone(self),
            event,
            signal: self.lines.of(event).join(at_front),
            is_redeemed: false,
            keeps_place: false,
        }
    }

    /// Calls those whose wait is over. It must follow anything that can bring `event` about.
    #[inline(never)]
    pub(super) fn serve(&self, event: Event) {
        // ORDERING: pairs with itself, and with `after_finishing`. Either we see the waiter, or
        // the waiter, serving the line after it has joined, sees what we did.
        fence(SeqCst);
        self.lines.of(event).serve(|| self.vacancies(event), |waiter| self.wake(event, waiter));
    }

    /// Calls all who are in line, whether their wait is over or not.
    pub(super) fn call_everyone(&self, event: Event) {
        self.lines.of(event).call_everyone(|waiter| self.wake(event, waiter));
        self.serve(event);
    }

    fn wake(&self, event: Event, waiter: Waiter) {
        let outer = WAKING.with(|waking| waking.replace(self.lines.of(event)));
        self.guard(|| waiter.wake());
        WAKING.with(|waking| waking.set(outer));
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

    /// How many of those who wait for `event` can stop.
    fn vacancies(&self, event: Event) -> usize {
        let for_all = match event {
            Event::Room => return self.room_to_call_for(),
            Event::Idle => {
                // The count is read before `ctl`, so it cannot make the pool seem emptier than it
                // was.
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
}
