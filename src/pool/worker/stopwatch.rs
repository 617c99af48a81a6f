//! How a worker measures its direct tasks for a target delay.

use std::time::Duration;

use crate::dispatch::Ends;
use crate::pool::Pool;
use crate::pool::desk::report_ends;
use crate::util::time::Tick;

/// A worker reports once it has gathered this part of the target delay in work. So tiny tasks do not
/// each cost the dispatcher a step.
const REPORT_EVERY: u64 = 256;

/// A task that takes less than this is tiny: to read the clock twice would be much of its cost.
const TINY_NANOS: u64 = 1000;

#[derive(Default)]
pub(super) struct Stopwatch {
    /// When the last task ended, if it was tiny and the worker has not waited since. It then stands
    /// for the start of the next.
    tiny_task_ended: Option<Tick>,
    /// What it has not reported: the tasks that ran, their nanoseconds, and those that expired.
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

    #[inline]
    pub(super) fn stop(&mut self, start: Tick, target: Duration) {
        let end = Tick::now();
        let (took, target) = (end.nanos_since(start), target.as_nanos() as u64);
        self.tiny_task_ended = (took < TINY_NANOS).then_some(end);
        (self.ran, self.nanos) = (self.ran + 1, self.nanos + took.min(target));
        self.is_due |= self.nanos >= target / REPORT_EVERY || self.ran >= 1 << 16;
    }

    pub(super) fn count_expiry(&mut self) {
        self.expired += 1;
        self.is_due = true;
    }

    /// Call it once the task's place is free, so that the dispatcher sees the queue as it now is.
    #[inline]
    pub(super) fn report_if_due(&mut self, pool: &Pool) {
        if self.is_due {
            let fresh = Self { tiny_task_ended: self.tiny_task_ended, ..Self::default() };
            let Self { ran, nanos, expired, .. } = std::mem::replace(self, fresh);
            report_ends(pool, Ends { ran, time: Duration::from_nanos(nanos), expired });
        }
    }

    /// The worker is about to wait, so any backlog is over.
    pub(super) fn report(&mut self, pool: &Pool) {
        self.tiny_task_ended = None;
        self.is_due |= self.ran + self.expired > 0;
        self.report_if_due(pool);
    }
}
