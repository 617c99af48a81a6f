//! Timers: what scheduling and cancelling cost among many pending ones, and how late they fire.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use scheduled_thread_pool::{JobHandle, ScheduledThreadPool};

use super::delay::{P50, P99};
use super::{Delays, leak, nanos, of_24_bytes, timed};
use crate::case::{Entry, Role, Trial};
use crate::metric::{Metric, Readings, Unit, quantiles};
use crate::pools::Task;

pub const SCHEDULE: Metric = Metric::median("schedule", Unit::Nanos);
pub const CANCEL: Metric = Metric::median("cancel", Unit::Nanos);

const WORKERS: usize = 2;

#[derive(Clone, Copy)]
pub enum Timers {
    Cost { pending: usize },
    Lateness,
}

impl Timers {
    pub fn entries(self) -> Vec<Entry> {
        vec![
            Entry::rust("ringpool", Role::Subject, move |trial| {
                let builder = ringpool::ThreadPool::builder().threads(WORKERS).prestart(true);
                let pool = leak(builder.build().expect("no pool"));
                self.run(leak(ringpool::Scheduler::new(pool).expect("no scheduler")), trial)
            }),
            Entry::rust("scheduled-thread-pool", Role::Peer, move |trial| {
                self.run(leak(ScheduledThreadPool::new(WORKERS)), trial)
            }),
        ]
    }

    fn run(self, scheduler: &impl Scheduler, trial: Trial) -> Readings {
        let random = fastrand::Rng::with_seed(trial.seed);
        match self {
            Self::Cost { pending } => cost(scheduler, pending, random),
            Self::Lateness => lateness(scheduler, trial.span, random),
        }
    }
}

trait Scheduler {
    type Handle;
    fn after(&self, delay: Duration, task: impl Task) -> Self::Handle;
    fn cancel(handle: Self::Handle);
}

impl Scheduler for ringpool::Scheduler {
    type Handle = ringpool::JoinHandle<()>;

    fn after(&self, delay: Duration, task: impl Task) -> Self::Handle {
        self.schedule(delay, task).expect("refused")
    }

    fn cancel(handle: Self::Handle) {
        assert!(handle.cancel(), "the timer was not pending");
    }
}

impl Scheduler for ScheduledThreadPool {
    type Handle = JobHandle;

    fn after(&self, delay: Duration, task: impl Task) -> Self::Handle {
        self.execute_after(delay, task)
    }

    fn cancel(handle: Self::Handle) {
        handle.cancel();
    }
}

/// Schedules that many timers, due in one to two hours, and cancels them all in random order.
fn cost<S: Scheduler>(scheduler: &S, pending: usize, mut random: fastrand::Rng) -> Readings {
    const HOUR: u64 = 3_600_000_000;
    let mut handles = Vec::with_capacity(pending);
    let scheduling = timed(|| {
        handles.extend((0..pending as u64).map(|index| {
            let payload = [index; 3];
            let delay = Duration::from_micros(random.u64(HOUR..2 * HOUR));
            scheduler.after(delay, of_24_bytes(move || _ = black_box(payload)))
        }));
    });
    random.shuffle(&mut handles);
    let cancelling = timed(|| handles.drain(..).for_each(S::cancel));

    let each = |total| nanos(total) as f64 / pending as f64;
    Readings::of([(SCHEDULE, each(scheduling)), (CANCEL, each(cancelling))])
}

/// Timers fall due at random moments, one per 500 µs on average, after all have been scheduled.
fn lateness(scheduler: &impl Scheduler, span: Duration, mut random: fastrand::Rng) -> Readings {
    let lead = Duration::from_millis(10) + span / 100;
    let count = span.div_duration_f64(Duration::from_micros(500)).ceil() as usize;
    let delays = Delays::new(count);
    for index in 0..count {
        let delay = lead + span.mul_f64(random.f64());
        scheduler.after(delay, delays.task(index, Instant::now() + delay));
    }
    thread::sleep(lead + span);
    let [p50, p99] = quantiles(delays.collect(), [0.5, 0.99]);
    Readings::of([(P50, p50), (P99, p99)])
}
