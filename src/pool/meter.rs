//! Every change to the pool's figures, as it happens. Without the `metrics` feature, nothing.

use std::time::Duration;

use super::ledger::Fate;
use crate::ctl::Limits;

pub(super) struct Meter;

impl Meter {
    /// Whether tasks must be timed for it.
    pub(super) const TIMES_TASKS: bool = false;

    pub(super) fn new(_pool: &str, _limits: Limits) -> Self {
        Self
    }

    pub(super) fn limits_changed(&self, _old: Limits, _new: Limits) {}
    pub(super) fn thread_started(&self, _largest_rose_by: usize) {}
    pub(super) fn thread_retired(&self) {}
    pub(super) fn spawn_failed(&self) {}
    pub(super) fn rejected(&self) {}
    pub(super) fn accepted(&self) {}
    pub(super) fn enqueued(&self) {}
    pub(super) fn dequeued(&self) {}
    pub(super) fn task_began(&self, _queue_wait: Duration) {}
    pub(super) fn task_ran(&self, _run_time: Duration) {}
    pub(super) fn ended(&self, _fate: Fate) {}
}
