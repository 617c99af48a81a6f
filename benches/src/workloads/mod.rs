//! What a trial does: a file for each kind of measurement, and here what they share.

pub mod batches;
pub mod calls;
pub mod delay;
pub mod flood;
pub mod frozen;
pub mod full;
pub mod handles;
pub mod ring;
pub mod round_trip;
pub mod serial;
pub mod service;
pub mod timers;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::case::{Entry, Trial};
use crate::metric::Readings;
use crate::os::{self, Thread};
use crate::pools::{self, CAPACITY, Pool, Task};

/// The size of the largest cases. A debug build measures nothing, and only has to finish soon.
const MILLION: usize = if cfg!(debug_assertions) { 20_000 } else { 1_000_000 };

/// The threads of each contender, where a case does not vary them.
const WORKERS: usize = 2;

/// A measurement that any pool can undergo.
pub trait Workload: Copy + 'static {
    fn run<P: Pool>(self, trial: Trial) -> Readings;

    fn on<P: Pool>(self) -> Entry {
        Entry::rust(P::NAME, P::ROLE, move |trial| self.run::<P>(trial))
    }

    fn on_bounded_pools(self) -> Vec<Entry> {
        vec![
            self.on::<pools::Ringpool>(),
            self.on::<pools::Crossbeam>(),
            self.on::<pools::Qubit>(),
            self.on::<pools::Threadfin>(),
        ]
    }

    fn on_all_pools(self) -> Vec<Entry> {
        let mut entries = self.on_bounded_pools();
        entries.extend([
            self.on::<pools::Rayon>(),
            self.on::<pools::RustyPool>(),
            self.on::<pools::Threadpool>(),
            self.on::<pools::Tokio>(),
        ]);
        entries
    }

    /// For hundreds of workers, with which rayon takes seconds to start and go idle.
    fn on_all_but_rayon(self) -> Vec<Entry> {
        let mut entries = self.on_all_pools();
        entries.retain(|entry| entry.name != pools::Rayon::NAME);
        entries
    }
}

/// A trial has the process to itself, so what its tasks share need never be freed.
fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Checks that a task is of the size that the targets speak of.
fn of_24_bytes<T, F: Task<T>>(task: F) -> F {
    const { assert!(size_of::<F>() == 24) };
    task
}

/// A pool whose threads have all started, each held inside a task.
struct Held<P: 'static> {
    pool: &'static P,
    gate: &'static Gate,
}

struct Gate {
    workers: Mutex<Vec<Thread>>,
    arrived: Barrier,
    released: Barrier,
}

impl<P: Pool> Held<P> {
    fn new(threads: usize, capacity: usize) -> Self {
        let pool = leak(P::new(threads, capacity));
        let gate = leak(Gate {
            workers: Mutex::default(),
            arrived: Barrier::new(2),
            released: Barrier::new(threads + 1),
        });
        for _ in 0..threads {
            pool.execute(move || {
                gate.workers.lock().unwrap().push(Thread::current());
                gate.arrived.wait();
                gate.released.wait();
            });
            gate.arrived.wait();
        }
        Self { pool, gate }
    }
}

/// A pool whose threads have all started, run a task and gone idle, and those threads.
fn started<P: Pool>(threads: usize) -> (&'static P, Vec<Thread>) {
    let Held { pool, gate } = Held::<P>::new(threads, CAPACITY);
    gate.released.wait();
    let workers = gate.workers.lock().unwrap().clone();
    // Hundreds of threads may search for work a long while. One may spin for good.
    while count_running(&workers) > 1 {}
    (pool, workers)
}

/// How many of the threads use a CPU in the next two milliseconds.
fn count_running(threads: &[Thread]) -> usize {
    let before: Vec<_> = threads.iter().map(|thread| thread.cpu_time()).collect();
    thread::sleep(Duration::from_millis(2));
    threads.iter().zip(before).filter(|(thread, before)| thread.cpu_time() > *before).count()
}

struct Pace {
    per_second: f64,
    /// For each repetition, in nanoseconds, on all threads but the one that does the timing.
    cpu: f64,
}

/// Repeats something for about `span`, after a warm-up. `pass(n)` times `n` repetitions. Each
/// pass is sized from the last to take a third of the span, which also bounds a pool's backlog.
fn pace(span: Duration, mut pass: impl FnMut(u64) -> Duration) -> Pace {
    let mut count = 1;
    let mut run_for = |least| {
        let (mut done, mut spent) = (0, Duration::ZERO);
        let cpu_before = os::others_cpu_time();
        while spent < least {
            let took = pass(count);
            (done, spent) = (done + count, spent + took);
            count = (count as f64 * (span / 3).div_duration_f64(took).min(4.0)).ceil() as u64;
        }
        let cpu = nanos(os::others_cpu_time().saturating_sub(cpu_before));
        Pace { per_second: done as f64 / spent.as_secs_f64(), cpu: cpu as f64 / done as f64 }
    };
    run_for(span / 6);
    run_for(span * 5 / 6)
}

/// Repetitions per second, as [`pace`] measures them.
fn rate(span: Duration, pass: impl FnMut(u64) -> Duration) -> f64 {
    pace(span, pass).per_second
}

/// Nanoseconds per call over `span`, after a warm-up.
fn nanos_each(span: Duration, mut call: impl FnMut(u64)) -> f64 {
    const BETWEEN_CLOCK_READS: u64 = 128;
    let mut run_for = |least| {
        let (start, mut done) = (Instant::now(), 0);
        while done == 0 || start.elapsed() < least {
            (done..done + BETWEEN_CLOCK_READS).for_each(&mut call);
            done += BETWEEN_CLOCK_READS;
        }
        nanos(start.elapsed()) as f64 / done as f64
    };
    run_for(span / 6);
    run_for(span)
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Runs `work(index)` on that many threads at once, and returns when the first of them began.
fn together(threads: usize, work: impl Fn(usize) + Sync) -> Instant {
    let ready = Barrier::new(threads);
    let run = |index| {
        ready.wait();
        let start = Instant::now();
        work(index);
        start
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|index| scope.spawn(move || run(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).min().expect("no threads")
    })
}

/// Where tasks note how long after their planned moments they started.
struct Delays(&'static [AtomicU64]);

impl Delays {
    const NOT_YET: u64 = u64::MAX;

    fn new(tasks: usize) -> Self {
        Self((0..tasks).map(|_| AtomicU64::new(Self::NOT_YET)).collect::<Vec<_>>().leak())
    }

    fn task(&self, index: usize, planned: Instant) -> impl Task + Copy + use<> {
        let slot = &self.0[index];
        of_24_bytes(move || slot.store(nanos(planned.elapsed()), Relaxed))
    }

    /// Waits for all the tasks.
    fn collect(self) -> Vec<u64> {
        let read = |slot: &AtomicU64| {
            os::sleep_until(|| slot.load(Relaxed) != Self::NOT_YET);
            slot.load(Relaxed)
        };
        self.0.iter().map(read).collect()
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}
