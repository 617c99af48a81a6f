//! The measurements behind a target delay: how fast a queue drains, and which keys are heavy.
//!
//! A queue's limit is what it can be expected to start within the target. That is judged from the tasks
//! that have ended and the time that they were given, and the clock runs whenever a task waits. So the
//! limit falls when threads hang, are missing or serve another lane, though no task ends.

use std::time::Duration;

use crate::util::time::Tick;

/// How long evidence lasts, in targets: while tasks wait, and while none does.
const MEMORY: f64 = 2.0;
pub(super) const IDLE_MEMORY: u32 = 10;

/// A queue that has not emptied for this many targets is an overload, and not a burst.
const STANDING: u32 = 5;

/// About e^-x, for a fraction of the cost.
#[inline]
fn fade(x: f64) -> f64 {
    1.0 / (1.0 + x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x / 24.0))))
}

/// Tasks that have left a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Ends {
    pub(crate) ran: usize,
    /// How long those ran in all, each counted as at most the target.
    pub(crate) time: Duration,
    pub(crate) expired: usize,
}

/// How fast one lane's or one key's queue drains.
pub(super) struct Drain {
    tasks: f64,
    /// The time that those tasks were given, in targets.
    time: f64,
    at: Tick,
    /// `NEVER` while no task waits.
    backlog_since: Tick,
}

impl Drain {
    pub(super) fn new(now: Tick) -> Self {
        Self { tasks: 0.0, time: 0.0, at: now, backlog_since: Tick::NEVER }
    }

    pub(super) fn advance(&mut self, now: Tick, target: Duration) {
        if now <= self.at {
            return;
        }
        let passed = now.nanos_since(std::mem::replace(&mut self.at, now)) as f64;
        let passed = passed / (1e9 * target.as_secs_f64());
        let has_backlog = self.backlog_since != Tick::NEVER;
        let keep = fade(passed / if has_backlog { MEMORY } else { IDLE_MEMORY.into() });
        self.tasks *= keep;
        self.time = self.time * keep + if has_backlog { MEMORY * (1.0 - keep) } else { 0.0 };
    }

    /// Says whether tasks wait, from the latest [`advance`](Self::advance) on.
    pub(super) fn set_backlog(&mut self, has_backlog: bool) {
        self.backlog_since =
            if has_backlog { self.backlog_since.min(self.at) } else { Tick::NEVER };
    }

    pub(super) fn count(&mut self, ends: Ends, threads: usize, target: Duration) {
        let threads = threads.max(1) as f64;
        self.tasks = (self.tasks + ends.ran as f64 - ends.expired as f64).max(-threads);
        if self.backlog_since == Tick::NEVER {
            // The clock was not running, so count the time that a backlog would have given them.
            let given = ends.time.div_duration_f64(target) / threads;
            let keep = fade(given / MEMORY);
            (self.tasks, self.time) = (self.tasks * keep, self.time * keep + given);
        }
    }

    /// How many tasks start within one target. Each running task may be about to end, so each counts.
    fn rate(&self, threads: usize) -> f64 {
        if self.time > 0.0 { (self.tasks + threads.max(1) as f64) / self.time } else { f64::MAX }
    }

    /// How many tasks may queue: in a burst, and at present, which is half that in an overload.
    pub(super) fn limits(&self, threads: usize, target: Duration) -> (usize, usize) {
        let fit = self.rate(threads) as usize;
        let has_stood = self.at.since(self.backlog_since) > target.saturating_mul(STANDING);
        (fit.max(1), (fit >> u32::from(has_stood)).max(1))
    }

    /// How long until a task behind so many others would start. With no evidence, it is the target.
    pub(super) fn time_for(&self, tasks: usize, threads: usize, target: Duration) -> Duration {
        let targets = (tasks + 1) as f64 / self.rate(threads).max(1.0 / MEMORY);
        let time = Duration::try_from_secs_f64(targets * target.as_secs_f64());
        time.ok().filter(|time| !time.is_zero()).unwrap_or(target)
    }
}

/// The thread time that a key has used lately, in seconds.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) seconds: f64,
    at: Tick,
}

impl Usage {
    pub(super) const NONE: Self = Self { seconds: 0.0, at: Tick::START };

    /// The usage at `now`, if so many tasks have been running meanwhile. It fades over `memory` seconds.
    #[inline]
    pub(super) fn at(self, now: Tick, running: usize, memory: f64) -> Self {
        if now <= self.at {
            return self;
        }
        let keep = fade(now.nanos_since(self.at) as f64 / (1e9 * memory));
        Self { seconds: self.seconds * keep + running as f64 * memory * (1.0 - keep), at: now }
    }
}
