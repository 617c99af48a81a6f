//! The meter without the `metrics` feature. It compiles to nothing.

use std::time::Duration;

use crate::ctl::Limits;
use crate::pool::ledger::Fate;

pub(in crate::pool) struct Meter;

impl Meter {
    /// Whether tasks must be timed for it.
    pub(in crate::pool) const TIMES_TASKS: bool = false;

    pub(in crate::pool) fn new(_pool: &str, _limits: Limits) -> Self {
        Self
    }

    pub(in crate::pool) fn limits_changed(&self, _old: Limits, _new: Limits) {}
    pub(in crate::pool) fn thread_started(&self, _largest_rose_by: usize) {}
    pub(in crate::pool) fn thread_retired(&self) {}
    pub(in crate::pool) fn spawn_failed(&self) {}
    pub(in crate::pool) fn rejected(&self) {}
    pub(in crate::pool) fn accepted(&self) {}
    pub(in crate::pool) fn enqueued(&self) {}
    pub(in crate::pool) fn dequeued(&self) {}
    pub(in crate::pool) fn task_began(&self, _queue_wait: Duration) {}
    pub(in crate::pool) fn task_ran(&self, _run_time: Duration) {}
    pub(in crate::pool) fn ended(&self, _fate: Fate) {}
}
