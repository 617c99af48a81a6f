//! The facade without the `metrics` feature. It compiles to nothing.

use std::time::Duration;

use crate::config::Limits;
use crate::error::Reason;
use crate::stats::Fate;

pub(crate) struct Facade;

impl Facade {
    /// Whether tasks must be timed for it.
    pub(crate) const TIMES_TASKS: bool = false;

    pub(crate) fn new(_pool: &str, _lane: Option<&str>, _limits: Limits) -> Self {
        Self
    }

    pub(crate) fn limits_changed(&self, _old: Limits, _new: Limits) {}
    pub(crate) fn thread_started(&self, _largest_rose_by: usize) {}
    pub(crate) fn thread_retired(&self) {}
    pub(crate) fn spawn_failed(&self) {}
    pub(crate) fn rejected(&self, _reason: Reason) {}
    pub(crate) fn slow(&self) {}
    pub(crate) fn accepted(&self) {}
    pub(crate) fn waiting_changed(&self, _by: isize) {}
    pub(crate) fn reserved_changed(&self, _by: isize) {}
    pub(crate) fn queue_limit_is(&self, _limit: usize) {}
    pub(crate) fn enqueued(&self) {}
    pub(crate) fn dequeued(&self) {}
    pub(crate) fn task_began(&self, _queue_wait: Duration) {}
    pub(crate) fn task_expired(&self, _queue_wait: Duration) {}
    pub(crate) fn task_ran(&self, _run_time: Duration) {}
    pub(crate) fn ended(&self, _fate: Fate) {}
}
