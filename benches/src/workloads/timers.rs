//! Timers: what scheduling and cancelling cost among many pending ones, how late they fire, and
//! the CPU that periodic ones take.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use scheduled_thread_pool::{JobHandle, ScheduledThreadPool};
use tokio::runtime::{Builder, Runtime};

use super::delay::{CPU, P50, P99};
use super::{Delays, MILLION, WORKERS, leak, nanos, of_24_bytes, rate, timed};
use crate::case::{Entry, Role, Trial};
use crate::metric::{Metric, Readings, Unit, quantiles};
use crate::os;
use crate::pools::{Adaptive, Mode, Pool, Task, Tokio};

pub const SCHEDULE: Metric = Metric::median("schedule", Unit::Nanos);
pub const CANCEL: Metric = Metric::median("cancel", Unit::Nanos);
pub const SET_AND_CANCEL: Metric = Metric::median("set and cancel", Unit::Nanos);
pub const LONGEST: Metric = Metric::median("longest call that recurs", Unit::Nanos);
pub const LONGEST_SEEN: Metric = Metric::median("longest call seen", Unit::Nanos);
pub const RUNS: Metric = Metric::median("runs per second", Unit::PerSecond);

#[derive(Clone, Copy)]
pub enum Timers {
    MeanCall,
    /// A few timers at a time are set and then cancelled, beside so many that stay.
    Beside(usize),
    LongestCall,
    Lateness,
    Periodic,
}

impl Timers {
    pub fn entries(self) -> Vec<Entry> {
        let peer = Entry::rust("scheduled-thread-pool", Role::Peer, move |trial| {
            self.run(|| leak(ScheduledThreadPool::new(WORKERS)), trial)
        });
        vec![self.on_ringpool::<Adaptive>(), peer]
    }

    /// For the cases that need a cancelled timer to be freed, as `scheduled-thread-pool`'s is not.
    pub fn beside_tokio(self) -> Vec<Entry> {
        let peer = |name, builder: fn() -> Builder| {
            Entry::rust(name, Role::Peer, move |trial| {
                let runtime = builder().worker_threads(WORKERS).enable_time().build();
                let runtime = leak(runtime.expect("no runtime"));
                self.run(move || runtime, trial)
            })
        };
        vec![
            self.on_ringpool::<Adaptive>(),
            peer(Tokio::NAME, Builder::new_multi_thread),
            peer("tokio-1-thread", Builder::new_current_thread),
        ]
    }

    pub fn on_ringpool<M: Mode>(self) -> Entry {
        let new = || {
            let builder = ringpool::ThreadPool::builder().threads(WORKERS).prestart(true);
            let pool = leak(builder.idle(M::IDLE).build().expect("no pool"));
            leak(ringpool::Scheduler::new(pool).expect("no scheduler"))
        };
        Entry::rust(M::NAME, M::ROLE, move |trial| self.run(new, trial))
    }

    fn run<S: Scheduler>(
        self,
        new: impl Fn() -> &'static S + Copy + Send + 'static,
        trial: Trial,
    ) -> Readings {
        let random = fastrand::Rng::with_seed(trial.seed);
        match self {
            Self::MeanCall => mean_call(new(), random),
            Self::Beside(others) => set_and_cancel(new(), others, trial.span, random),
            Self::LongestCall => longest_call(new, random),
            Self::Lateness => lateness(new(), trial.span, random),
            Self::Periodic => periodic(new(), trial.span),
        }
    }
}

trait Scheduler: 'static {
    type Handle;
    fn after(&self, delay: Duration, task: impl Task) -> Self::Handle;
    fn cancel(handle: Self::Handle);
    /// Lets a scheduler that has no thread act on the last few calls.
    fn catch_up(&self) {}
    /// At a fixed rate, until the trial ends.
    fn every(&self, first: Duration, period: Duration, task: fn());
}

impl Scheduler for ringpool::Scheduler {
    type Handle = ringpool::JoinHandle<()>;

    fn after(&self, delay: Duration, task: impl Task) -> Self::Handle {
        self.schedule(delay, task).expect("refused")
    }

    fn cancel(handle: Self::Handle) {
        assert!(handle.cancel(), "the timer was not pending");
    }

    fn every(&self, first: Duration, period: Duration, task: fn()) {
        mem::forget(self.at_fixed_rate(first, period, task).expect("refused"));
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

    fn every(&self, first: Duration, period: Duration, task: fn()) {
        self.execute_at_fixed_rate(first, period, task);
    }
}

/// A timer is a spawned task that sleeps.
impl Scheduler for Runtime {
    type Handle = tokio::task::JoinHandle<()>;

    fn after(&self, delay: Duration, task: impl Task) -> Self::Handle {
        self.spawn(async move {
            tokio::time::sleep(delay).await;
            task();
        })
    }

    fn cancel(handle: Self::Handle) {
        handle.abort();
    }

    fn catch_up(&self) {
        self.block_on(tokio::task::yield_now());
    }

    fn every(&self, first: Duration, period: Duration, task: fn()) {
        self.spawn(async move {
            let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + first, period);
            loop {
                ticks.tick().await;
                task();
            }
        });
    }
}

fn set_and_cancel<S: Scheduler>(
    scheduler: &S,
    others: usize,
    span: Duration,
    mut random: fastrand::Rng,
) -> Readings {
    /// Fewer than tokio polls in one turn of its runtime.
    const AT_A_TIME: usize = 50;
    let mut set = || {
        let handles = [(); AT_A_TIME].map(|()| distant(scheduler, &mut random));
        scheduler.catch_up();
        handles
    };
    (0..others.min(MILLION) / AT_A_TIME).for_each(|_| mem::forget(set()));
    let per_second = rate(span, |count| {
        timed(|| {
            for _ in 0..count {
                set().into_iter().for_each(S::cancel);
                scheduler.catch_up();
            }
        })
    });
    Readings::of([(SET_AND_CANCEL, 1e9 / per_second / AT_A_TIME as f64)])
}

/// Schedules a timer that is due in one to two hours.
fn distant<S: Scheduler>(scheduler: &S, random: &mut fastrand::Rng) -> S::Handle {
    const HOUR: u64 = 3_600_000_000;
    let micros = random.u64(HOUR..2 * HOUR);
    let payload = [micros; 3];
    scheduler.after(Duration::from_micros(micros), of_24_bytes(move || _ = black_box(payload)))
}

/// Schedules a million timers, and cancels them all in random order.
fn mean_call<S: Scheduler>(scheduler: &S, mut random: fastrand::Rng) -> Readings {
    let mut handles = Vec::with_capacity(MILLION);
    let scheduling =
        timed(|| handles.extend((0..MILLION).map(|_| distant(scheduler, &mut random))));
    random.shuffle(&mut handles);
    let cancelling = timed(|| handles.drain(..).for_each(S::cancel));

    let each = |total| nanos(total) as f64 / MILLION as f64;
    Readings::of([(SCHEDULE, each(scheduling)), (CANCEL, each(cancelling))])
}

/// Makes the calls of [`mean_call`] twice, on two schedulers, and times each call.
///
/// Among two million calls the host is sure to stall one, and a thread's CPU clock may run on
/// through such a stall. But a call that is slow by itself, because it grows a table or sweeps a
/// heap, is slow at the same point of both passes. So each point counts with the shorter of its
/// two times. A pause that the scheduler causes at random shows only in [`LONGEST_SEEN`].
fn longest_call<S: Scheduler>(
    new: impl Fn() -> &'static S + Copy + Send + 'static,
    random: fastrand::Rng,
) -> Readings {
    let [first, second] = [random.clone(), random].map(|random| {
        let (report, result) = mpsc::channel();
        // While this thread lives, the allocator gives the next one another arena. So the second
        // pass has to grow its heap just as the first did.
        thread::spawn(move || {
            report.send(longest_by_stretch(new(), random)).expect("the trial waits");
            loop {
                thread::park();
            }
        });
        result.recv().expect("the pass finished")
    });
    let recurring = first.iter().zip(&second).map(|(a, b)| a.min(b)).max();
    let seen = first.iter().chain(&second).max();
    let reading = |longest: Option<&Duration>| nanos(*longest.expect("calls were made")) as f64;
    Readings::of([(LONGEST, reading(recurring)), (LONGEST_SEEN, reading(seen))])
}

/// The longest call of each thousand. Passes are compared by such stretches, since due times
/// depend on the clock, which can shift a slow call by a few places.
fn longest_by_stretch<S: Scheduler>(scheduler: &S, mut random: fastrand::Rng) -> Vec<Duration> {
    const STRETCH: usize = 1000;
    let mut longest = vec![Duration::ZERO; (2 * MILLION).div_ceil(STRETCH)];
    let mut note = |call: usize, took| longest[call / STRETCH] = longest[call / STRETCH].max(took);

    let mut handles = Vec::with_capacity(MILLION);
    for call in 0..MILLION {
        let start = Instant::now();
        let handle = distant(scheduler, &mut random);
        note(call, start.elapsed());
        handles.push(handle);
    }
    random.shuffle(&mut handles);
    for (call, handle) in (MILLION..).zip(handles) {
        note(call, timed(|| S::cancel(handle)));
    }
    longest
}

/// A hundred series each run every 10 ms, staggered so that one run is due every 100 µs.
fn periodic(scheduler: &impl Scheduler, span: Duration) -> Readings {
    const SERIES: u32 = 100;
    const PERIOD: Duration = Duration::from_millis(10);
    static RAN: AtomicU64 = AtomicU64::new(0);

    let origin = Instant::now() + PERIOD;
    for index in 0..SERIES {
        let first = (origin + PERIOD * index / SERIES).saturating_duration_since(Instant::now());
        scheduler.every(first, PERIOD, || _ = RAN.fetch_add(1, Relaxed));
    }
    thread::sleep(3 * PERIOD);

    let (cpu_before, runs_before) = (os::others_cpu_time(), RAN.load(Relaxed));
    let took = timed(|| thread::sleep(span));
    let cpu = os::others_cpu_time().saturating_sub(cpu_before);
    let runs = RAN.load(Relaxed) - runs_before;
    Readings::of([
        (CPU, 100.0 * cpu.div_duration_f64(took)),
        (RUNS, runs as f64 / took.as_secs_f64()),
    ])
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
