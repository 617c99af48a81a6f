//! The facade that reports to the `metrics` facade.

use std::time::Duration;

use metrics::{Counter, Histogram, Label, Unit};

use super::handle::Handle;
use super::level::Level;
use crate::config::Limits;
use crate::error::Reason;
use crate::stats::Fate;

/// Declares [`Gauges`], from a line for each: its name after `ringpool_`, and its help text.
macro_rules! gauges {
    ($($name:ident: $help:literal,)*) => {
        struct Gauges {
            $($name: Level,)*
        }

        impl Gauges {
            fn register(labels: &[Label]) -> Self {
                Self {
                    $($name: Level::new(concat!("ringpool_", stringify!($name)), $help, labels),)*
                }
            }
        }
    };
}

gauges! {
    threads: "Workers, busy or idle.",
    active: "Tasks running on workers.",
    queued: "Tasks waiting for a worker.",
    waiting: "Callers, futures and due timers waiting for room.",
    reserved: "Places held by unused permits.",
    largest_threads: "The most workers there have been at once.",
    core_threads: "Workers kept while idle.",
    max_threads: "The most workers allowed.",
    queue_capacity: "Tasks allowed to wait for a worker.",
    queue_limit: "Tasks allowed to wait for a worker at present, under a target delay.",
}

/// Each reason for which a pool refuses, and its label.
const REASONS: [(Reason, &str); 5] = [
    (Reason::Full, "full"),
    (Reason::KeyFull, "key_full"),
    (Reason::Cancelled, "cancelled"),
    (Reason::ShutDown, "shut_down"),
    (Reason::SpawnFailed, "spawn_failed"),
];

pub(crate) struct Facade {
    gauges: Gauges,

    accepted: Handle<Counter>,
    rejected: Handle<Counter>,
    by_reason: [(Reason, Handle<Counter>); REASONS.len()],
    slow: Handle<Counter>,
    spawn_failed: Handle<Counter>,
    completed: Handle<Counter>,
    panicked: Handle<Counter>,
    discarded: Handle<Counter>,
    cancelled: Handle<Counter>,
    expired: Handle<Counter>,
    returned: Handle<Counter>,
    ran_outside: Handle<Counter>,

    queue_wait: Handle<Histogram>,
    run_time: Handle<Histogram>,
}

impl Facade {
    /// Whether tasks must be timed for it.
    pub(crate) const TIMES_TASKS: bool = true;

    /// Registers with the calling thread's recorder.
    pub(crate) fn new(pool: &str, lane: Option<&str>, limits: Limits) -> Self {
        let lane = lane.map(|lane| Label::new("lane", lane.to_owned()));
        let labels: Vec<_> =
            [Label::new("pool", pool.to_owned())].into_iter().chain(lane).collect();
        let counter_with = |field: &str, help: &'static str, labels: &[Label]| {
            Handle::register(|| {
                let name = format!("ringpool_{field}_total");
                metrics::describe_counter!(name.clone(), Unit::Count, help);
                metrics::counter!(target: "ringpool", name, labels.iter())
            })
        };
        let counter = |field, help| counter_with(field, help, &labels);
        let by_reason = REASONS.map(|(reason, label)| {
            let labels = [&labels[..], &[Label::new("reason", label)]].concat();
            (reason, counter_with("rejected_by_reason", "Tasks refused, by reason.", &labels))
        });
        let histogram = |span: &str, help: &'static str| {
            Handle::register(|| {
                let name = format!("ringpool_{span}_seconds");
                metrics::describe_histogram!(name.clone(), Unit::Seconds, help);
                metrics::histogram!(target: "ringpool", name, labels.iter())
            })
        };

        let facade = Self {
            gauges: Gauges::register(&labels),

            accepted: counter("accepted", "Tasks accepted."),
            rejected: counter("rejected", "Tasks refused."),
            by_reason,
            slow: counter("slow", "Tasks reported to on_slow_task."),
            spawn_failed: counter("spawn_failed", "Threads that did not start."),
            completed: counter("completed", "Tasks that returned on a worker."),
            panicked: counter("panicked", "Tasks that panicked on a worker."),
            discarded: counter("discarded", "Tasks that a policy dropped."),
            cancelled: counter("cancelled", "Tasks cancelled before they started."),
            expired: counter("expired", "Tasks that did not start in time."),
            returned: counter("returned", "Tasks given up to shutdown_now or to a handler."),
            ran_outside: counter("ran_outside", "Tasks run on the caller or an overflow thread."),

            queue_wait: histogram(
                "queue_wait",
                "From a task's submission until a worker ran it, or it expired.",
            ),
            run_time: histogram("run_time", "How long a task ran on a worker."),
        };
        facade.limits_changed(Limits { core: 0, max: 0, capacity: 0 }, limits);
        facade.queue_limit_is(limits.capacity);
        facade
    }

    pub(crate) fn limits_changed(&self, old: Limits, new: Limits) {
        self.gauges.core_threads.add_until_dropped(new.core as isize - old.core as isize);
        self.gauges.max_threads.add_until_dropped(new.max as isize - old.max as isize);
        self.gauges.queue_capacity.add_until_dropped(new.capacity as isize - old.capacity as isize);
    }

    pub(crate) fn thread_started(&self, largest_rose_by: usize) {
        self.gauges.threads.add(1);
        self.gauges.largest_threads.add_until_dropped(largest_rose_by as isize);
    }

    pub(crate) fn thread_retired(&self) {
        self.gauges.threads.add(-1);
    }

    pub(crate) fn spawn_failed(&self) {
        self.spawn_failed.bump();
    }

    pub(crate) fn rejected(&self, reason: Reason) {
        self.rejected.bump();
        if let Some((_, counter)) = self.by_reason.iter().find(|(its, _)| *its == reason) {
            counter.bump();
        }
    }

    pub(crate) fn slow(&self) {
        self.slow.bump();
    }

    pub(crate) fn accepted(&self) {
        self.accepted.bump();
    }

    pub(crate) fn waiting_changed(&self, by: isize) {
        self.gauges.waiting.add(by);
    }

    pub(crate) fn reserved_changed(&self, by: isize) {
        self.gauges.reserved.add(by);
    }

    pub(crate) fn queue_limit_is(&self, limit: usize) {
        self.gauges.queue_limit.set_until_dropped(limit as isize);
    }

    pub(crate) fn enqueued(&self) {
        self.gauges.queued.add(1);
    }

    pub(crate) fn dequeued(&self) {
        self.gauges.queued.add(-1);
    }

    pub(crate) fn task_began(&self, queue_wait: Duration) {
        self.gauges.active.add(1);
        self.queue_wait.record(queue_wait);
    }

    pub(crate) fn task_expired(&self, queue_wait: Duration) {
        self.queue_wait.record(queue_wait);
    }

    pub(crate) fn task_ran(&self, run_time: Duration) {
        self.gauges.active.add(-1);
        self.run_time.record(run_time);
    }

    pub(crate) fn ended(&self, fate: Fate) {
        let counter = match fate {
            Fate::Completed => &self.completed,
            Fate::Panicked => &self.panicked,
            Fate::Discarded => &self.discarded,
            Fate::Cancelled => &self.cancelled,
            Fate::Expired => &self.expired,
            Fate::Returned => &self.returned,
            Fate::RanOutside => &self.ran_outside,
        };
        counter.bump();
    }
}
