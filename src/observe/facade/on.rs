//! The facade that reports to the `metrics` facade.
//!
//! A gauge is never set, only moved. So racing updates commute, and pools of one name add up.

use std::sync::atomic::AtomicIsize;
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Unit};

use crate::config::Limits;
use crate::stats::Fate;
use crate::sync::Relaxed;
use crate::util::panic::{Panic, catch, shielded};

pub(crate) struct Facade {
    threads: Handle<Gauge>,
    active: Handle<Gauge>,
    queued: Handle<Gauge>,
    largest_threads: Share,
    core_threads: Share,
    max_threads: Share,
    queue_capacity: Share,

    accepted: Handle<Counter>,
    rejected: Handle<Counter>,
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
    pub(crate) fn new(pool: &str, limits: Limits) -> Self {
        let labels = [("pool", pool.to_owned())];
        let gauge = |field: &str, help: &'static str| {
            Handle::register(|| {
                let name = format!("ringpool_{field}");
                metrics::describe_gauge!(name.clone(), Unit::Count, help);
                metrics::gauge!(target: "ringpool", name, &labels)
            })
        };
        let counter = |field: &str, help: &'static str| {
            Handle::register(|| {
                let name = format!("ringpool_{field}_total");
                metrics::describe_counter!(name.clone(), Unit::Count, help);
                metrics::counter!(target: "ringpool", name, &labels)
            })
        };
        let histogram = |span: &str, help: &'static str| {
            Handle::register(|| {
                let name = format!("ringpool_{span}_seconds");
                metrics::describe_histogram!(name.clone(), Unit::Seconds, help);
                metrics::histogram!(target: "ringpool", name, &labels)
            })
        };
        let share = |field, help| Share { gauge: gauge(field, help), amount: AtomicIsize::new(0) };

        let facade = Self {
            threads: gauge("threads", "Workers, busy or idle."),
            active: gauge("active", "Tasks running on workers."),
            queued: gauge("queued", "Tasks waiting for a worker."),
            largest_threads: share("largest_threads", "The most workers there have been at once."),
            core_threads: share("core_threads", "Workers kept while idle."),
            max_threads: share("max_threads", "The most workers allowed."),
            queue_capacity: share("queue_capacity", "Tasks allowed to wait for a worker."),

            accepted: counter("accepted", "Tasks accepted."),
            rejected: counter("rejected", "Tasks refused."),
            spawn_failed: counter("spawn_failed", "Threads that did not start."),
            completed: counter("completed", "Tasks that returned on a worker."),
            panicked: counter("panicked", "Tasks that panicked on a worker."),
            discarded: counter("discarded", "Tasks that a policy dropped."),
            cancelled: counter("cancelled", "Tasks cancelled before they started."),
            expired: counter("expired", "Tasks that did not start in time."),
            returned: counter("returned", "Tasks given up to shutdown_now or to a handler."),
            ran_outside: counter("ran_outside", "Tasks run on the caller or an overflow thread."),

            queue_wait: histogram("queue_wait", "From a task's acceptance until a worker ran it."),
            run_time: histogram("run_time", "How long a task ran on a worker."),
        };
        facade.limits_changed(Limits { core: 0, max: 0, capacity: 0 }, limits);
        facade
    }

    pub(crate) fn limits_changed(&self, old: Limits, new: Limits) {
        self.core_threads.add(new.core as isize - old.core as isize);
        self.max_threads.add(new.max as isize - old.max as isize);
        self.queue_capacity.add(new.capacity as isize - old.capacity as isize);
    }

    pub(crate) fn thread_started(&self, largest_rose_by: usize) {
        self.threads.add(1);
        self.largest_threads.add(largest_rose_by as isize);
    }

    pub(crate) fn thread_retired(&self) {
        self.threads.add(-1);
    }

    pub(crate) fn spawn_failed(&self) {
        self.spawn_failed.bump();
    }

    pub(crate) fn rejected(&self) {
        self.rejected.bump();
    }

    pub(crate) fn accepted(&self) {
        self.accepted.bump();
    }

    pub(crate) fn enqueued(&self) {
        self.queued.add(1);
    }

    pub(crate) fn dequeued(&self) {
        self.queued.add(-1);
    }

    pub(crate) fn task_began(&self, queue_wait: Duration) {
        self.active.add(1);
        self.queue_wait.record(queue_wait);
    }

    pub(crate) fn task_ran(&self, run_time: Duration) {
        self.active.add(-1);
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

/// What a recorder gave for one metric, or `None` if it panicked instead.
///
/// Making, using and dropping it all run user code. A panic there costs only that one update. It
/// does not go to `on_panic`, which may itself record a metric or submit a task.
struct Handle<H>(Option<H>);

impl<H> Handle<H> {
    fn register(register: impl FnOnce() -> H) -> Self {
        Self(catch(register).map_err(Panic::dispose).ok())
    }

    fn update(&self, update: impl FnOnce(&H)) {
        if let Some(handle) = &self.0 {
            shielded(|| update(handle));
        }
    }
}

impl<H> Drop for Handle<H> {
    fn drop(&mut self) {
        shielded(|| drop(self.0.take()));
    }
}

impl Handle<Counter> {
    fn bump(&self) {
        self.update(|counter| counter.increment(1));
    }
}

impl Handle<Gauge> {
    fn add(&self, delta: isize) {
        let size = delta.unsigned_abs() as f64;
        self.update(|gauge| if delta < 0 { gauge.decrement(size) } else { gauge.increment(size) });
    }
}

impl Handle<Histogram> {
    fn record(&self, time: Duration) {
        self.update(|histogram| histogram.record(time));
    }
}

/// This pool's part of a gauge that does not return to zero by itself. Dropping takes it back.
struct Share {
    gauge: Handle<Gauge>,
    amount: AtomicIsize,
}

impl Share {
    fn add(&self, delta: isize) {
        self.amount.fetch_add(delta, Relaxed);
        self.gauge.add(delta);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.gauge.add(-*self.amount.get_mut());
    }
}
