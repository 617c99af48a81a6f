//! How a worker measures its direct tasks for a target delay.

use std::time::Duration;

use crate::dispatch::Ends;
use crate::pool::Pool;
use crate::pool::desk::report_ends;
use crate::util::time::Tick;

/// A worker reports once it has gathered this part of the target delay in work. So tiny tasks do not
/// each cost the dispatcher a step.
const REPORT_EVERY: u32 = 256;

/// A task that takes less than this is tiny: to read the clock twice would be much of its cost.
const TINY: Duration = Duration::from_micros(1);

#[derive(Default)]
pub(super) struct Stopwatch {
    /// When the last task ended, if it was tiny and the worker has not waited since. It then stands
    /// for the start of the next.
    tiny_task_ended: Option<Tick>,
    unreported: Ends,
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
        let (ran, ends) = (end.since(start), &mut self.unreported);
        self.tiny_task_ended = (ran < TINY).then_some(end);
        (ends.ran, ends.time) = (ends.ran + 1, ends.time + ran.min(target));
        self.is_due |= ends.time.saturating_mul(REPORT_EVERY) >= target || ends.ran >= 1 << 16;
    }

    pub(super) fn count_expiry(&mut self) {
        self.unreported.expired += 1;
        self.is_due = true;
    }

    /// Call it once the task's place is free, so that the dispatcher sees the queue as it now is.
    #[inline]
    pub(super) fn report_if_due(&mut self, pool: &Pool) {
        if std::mem::take(&mut self.is_due) {
            report_ends(pool, std::mem::take(&mut self.unreported));
        }
    }

    /// The worker is about to wait, so any backlog is over.
    pub(super) fn report(&mut self, pool: &Pool) {
        self.tiny_task_ended = None;
        self.is_due |= self.unreported != Ends::default();
        self.report_if_due(pool);
    }
}
