//! Throughput: submitters hand over tasks as fast as the pool takes them.

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::{Workload, leak, of_24_bytes, pace, started, timed, together};
use crate::case::{Entry, Trial};
use crate::metric::{Metric, Readings, Unit};
use crate::os;
use crate::pools::{Elastic, Pool, Ringpool, RustyPool, Threadfin, Tokio};

pub const RATE: Metric = Metric::median("tasks per second", Unit::PerSecond);
pub const CPU_EACH: Metric = Metric::median("CPU for each task", Unit::Nanos);

#[derive(Clone, Copy)]
pub struct Flood {
    pub submitters: usize,
    pub workers: usize,
    /// How long each task computes.
    pub micros: u64,
}

impl Workload for Flood {
    fn run<P: Pool>(self, trial: Trial) -> Readings {
        let (pool, _) = started::<P>(self.workers);
        flood(pool, self.submitters, self.micros, trial)
    }
}

/// One submitter floods a pool that starts threads as it sees fit.
pub fn cached() -> Vec<Entry> {
    fn entry<P: Elastic>() -> Entry {
        Entry::rust(P::NAME, P::ROLE, |trial| flood(leak(P::cached()), 1, 0, trial))
    }
    vec![entry::<Ringpool>(), entry::<Threadfin>(), entry::<RustyPool>(), entry::<Tokio>()]
}

pub fn flood(pool: &impl Pool, submitters: usize, micros: u64, trial: Trial) -> Readings {
    let steps = micros * trial.steps_per_micro;
    let per_submitter = pace(trial.span, |each| {
        let goal = finished() + each * submitters as u64;
        let start = together(submitters, |submitter| {
            for index in 0..each {
                pool.execute(of_24_bytes(move || {
                    black_box(compute(index + submitter as u64, steps));
                    count_finished();
                }));
            }
        });
        os::sleep_until(|| finished() >= goal);
        let took = start.elapsed();
        assert_eq!(finished(), goal, "a task ran twice");
        took
    });
    Readings::of([
        (RATE, per_submitter.per_second * submitters as f64),
        (CPU_EACH, per_submitter.cpu / submitters as f64),
    ])
}

/// Each worker counts on a cache line of its own, which nobody reads until the submitters are done.
static COUNTERS: Mutex<Vec<&AtomicU64>> = Mutex::new(Vec::new());

#[inline]
fn count_finished() {
    thread_local! {
        static MINE: &'static AtomicU64 = {
            let counter = leak(CachePadded::new(AtomicU64::new(0)));
            COUNTERS.lock().unwrap().push(counter);
            counter
        };
    }
    MINE.with(|counter| counter.store(counter.load(Relaxed) + 1, Relaxed));
}

fn finished() -> u64 {
    COUNTERS.lock().unwrap().iter().map(|counter| counter.load(Relaxed)).sum()
}

/// What a task with a result does.
#[derive(Clone, Copy)]
pub struct Work {
    steps: u64,
}

impl Work {
    pub fn new(micros: u64, trial: Trial) -> Self {
        Self { steps: micros * trial.steps_per_micro }
    }

    /// Computes, and returns `input`.
    pub fn on(self, input: u64) -> u64 {
        black_box(compute(input, self.steps));
        input
    }
}

/// A fixed amount of work. Watching the clock instead would count time spent preempted as work.
/// Not inlined, so that every pool runs the same machine code.
#[inline(never)]
fn compute(seed: u64, steps: u64) -> u64 {
    (0..steps).fold(seed, |x, _| (x ^ (x >> 29)).wrapping_mul(0x9E37_79B9_7F4A_7C15))
}

pub fn steps_per_micro() -> u64 {
    const STEPS: u64 = 200_000;
    let once = |seed| timed(|| _ = black_box(compute(black_box(seed), black_box(STEPS))));
    let fastest = (0..20).map(once).min().expect("there are twenty");
    STEPS * 1000 / super::nanos(fastest)
}
