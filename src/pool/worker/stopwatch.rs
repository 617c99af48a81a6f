//! How a worker times its tasks, and tells the dispatcher of the direct ones under a target delay.

use std::time::Duration;

use crate::dispatch::Ends;
use crate::pool::Pool;
use crate::pool::desk::report_ends;
use crate::util::time::Tick;

/// A worker reports once it has gathered this part of the target delay in work. So tiny tasks do not
/// each cost the dispatcher a step.
const REPORT_EVERY: u64 = 256;

/// A task that takes less than this is tiny: to read the clock, or visit the dispatcher, is much of its cost.
const TINY: Duration = Duration::from_nanos(700);
/// One task can seem longer for having waited for the lock, so it takes this many in a row to end a flood.
const END_A_FLOOD: u8 = 3;

#[derive(Default)]
pub(super) struct Stopwatch {
    /// When the last task ended, if it was tiny and the worker has not waited since. It then stands
    /// for the start of the next.
    tiny_task_ended: Option<Tick>,
    /// How many more tasks that are not tiny would end the flood.
    flood: u8,
    unreported: Unreported,
}

#[derive(Default)]
struct Unreported {
    /// The tasks that ran, their nanoseconds, and those that expired.
    ran: usize,
    nanos: u64,
    expired: usize,
    is_due: bool,
}

impl Stopwatch {
    #[inline]
    pub(super) fn start(&self) -> Tick {
        self.tiny_task_ended.unwrap_or_else(Tick::now)
    }

    /// The time, for a worker that may have done other things since its last task.
    #[inline]
    pub(super) fn resume(&mut self) -> Tick {
        let now = Tick::now();
        self.tiny_task_ended = self.tiny_task_ended.map(|_| now);
        now
    }

    /// Returns the time.
    #[inline]
    pub(super) fn stop(&mut self, start: Tick) -> Tick {
        let end = Tick::now();
        self.tiny_task_ended = (end < start.after(TINY)).then_some(end);
        self.flood = self.tiny_task_ended.map_or(self.flood.saturating_sub(1), |_| END_A_FLOOD);
        end
    }

    /// Whether its tasks have lately been tiny.
    #[inline]
    pub(super) fn is_flood(&self) -> bool {
        self.flood > 0
    }

    /// Stops, and counts a direct task that has run.
    #[inline]
    pub(super) fn count_run(&mut self, start: Tick, target: Duration) {
        let (took, target) = (self.stop(start).nanos_since(start), target.as_nanos() as u64);
        let it = &mut self.unreported;
        (it.ran, it.nanos) = (it.ran + 1, it.nanos + took.min(target));
        it.is_due |= it.nanos >= target / REPORT_EVERY || it.ran >= 1 << 16;
    }

    pub(super) fn count_expiry(&mut self) {
        self.unreported.expired += 1;
        self.unreported.is_due = true;
    }

    /// Call it once the task's place is free, so that the dispatcher sees the queue as it now is.
    #[inline]
    pub(super) fn report_if_due(&mut self, pool: &Pool) {
        if self.unreported.is_due {
            let Unreported { ran, nanos, expired, .. } = std::mem::take(&mut self.unreported);
            report_ends(pool, Ends { ran, time: Duration::from_nanos(nanos), expired });
        }
    }

    /// The worker is about to wait, so any backlog is over.
    pub(super) fn rest(&mut self, pool: &Pool) {
        self.tiny_task_ended = None;
        self.unreported.is_due |= self.unreported.ran > 0;
        self.report_if_due(pool);
    }
}
