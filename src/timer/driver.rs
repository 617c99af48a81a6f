//! The timer thread: it sleeps until a timer is due, finds it a place, and runs no task itself.

use std::io;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::queue::TimerQueue;
use crate::error::Cause;
use crate::pool::notify::Waiting;
use crate::pool::submit::{self, SubmitOptions};
use crate::sync;
use crate::task::Job;
use crate::task::Owner;
use crate::util::time::Tick;

/// How long before a due time a sleep is set to end. Linux lets one overrun by 50 µs, to merge
/// wake-ups, and then takes a moment to run the thread. What is left is spun away.
const LEAD: Duration = Duration::from_micros(140);

/// The pause after a thread did not start doubles from the first of these to the second. Nothing
/// announces that threads can start again.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

struct Driver<'a> {
    queue: &'a TimerQueue,
    /// Held only while a due timer waits for room.
    turn: Option<Waiting>,
    /// Zero, unless the last try for a place needed a thread that did not start.
    pause: Duration,
    paused_until: Tick,
}

/// Hands timers to the pool as they fall due, until the queue is closed.
pub(super) fn work(queue: &TimerQueue) {
    let mut driver = Driver { queue, turn: None, pause: Duration::ZERO, paused_until: Tick::START };
    loop {
        let now = Tick::now();
        let Some(due) = queue.watch(now) else { return };
        let due = due.max(driver.paused_until);
        if due <= now {
            driver.hand_over(now);
        } else if driver.turn.take().is_none() {
            // Leaving the line runs wakers, which may use up an unpark. So that takes a new look.
            driver.wait(now, due);
        }
    }
}

impl Driver<'_> {
    /// Waits until `due`, or less.
    fn wait(&self, now: Tick, due: Tick) {
        let lead = if self.queue.allows_spinning() { LEAD } else { Duration::ZERO };
        let left = due.since(now);
        if due == Tick::NEVER {
            sync::park(None);
        } else if left > lead {
            sync::park(sync::epoch().checked_add(due.since(Tick::START) - lead));
        } else {
            sync::spin(left, || due.has_passed());
        }
    }

    /// Gives the pool one timer, or waits until that is worth trying again.
    fn hand_over(&mut self, now: Tick) {
        let pool = &self.queue.pool;
        let Poll::Ready(place) = submit::poll_acquire(pool, &mut self.turn, Waker::noop()) else {
            let turn = self.turn.as_mut().expect("a place is pending only for one who is in line");
            turn.keep_permit();
            // Starting a thread can park this one, and so use up an unpark. Hence a second look.
            let is_wanted = self.queue.watch(now).is_some_and(|due| due <= now);
            if is_wanted && !turn.signal().subscribe() {
                sync::park(None);
            }
            return;
        };
        match place {
            Ok(place) => {
                self.pause = Duration::ZERO;
                // More may have fallen due while the place was being found.
                match self.queue.place_due(Tick::now()) {
                    Some(task) => {
                        place.send(SubmitOptions::NO_SHED, |timing| (Job::of(task, timing), ()))
                    }
                    None => drop(place),
                }
            }
            Err(Cause::SpawnFailed(error)) => self.back_off(error),
            // The pool is shut down, which closes the queue.
            Err(_) => {}
        }
        self.turn = None;
    }

    #[cold]
    fn back_off(&mut self, error: io::Error) {
        let (pool, is_news) = (&self.queue.pool, self.pause.is_zero());
        // Both the logger and the error's destructor are user code.
        pool.guard(move || {
            if is_news {
                let name = &pool.options.name;
                log::warn!(target: "ringpool", "pool {name:?} could not start a thread, so its timers wait: {error}");
            }
        });
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.paused_until = Tick::now().after(self.pause);
    }
}
