//! Freezes one thread of a busy pool at a random instruction, and sees whether the rest carry on.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::{Workload, leak, started};
use crate::case::Trial;
use crate::metric::{Metric, Readings, Summary, Unit};
use crate::os::Thread;
use crate::pools::{CAPACITY, Pool};

pub const STALLS: Metric =
    Metric { name: "freezes that stall the pool", unit: Unit::Percent, summary: Summary::Mean };

/// No task finishing for this long is a stall.
const PATIENCE: Duration = Duration::from_millis(20);

/// Each submitter's unfinished tasks, so that pools without a bound do not fill the memory.
const WINDOW: u64 = CAPACITY as u64 / 2;

/// Which of two submitters and two workers may be frozen.
#[derive(Clone, Copy)]
pub enum Frozen {
    Submitter,
    Worker,
}

impl Workload for Frozen {
    fn run<P: Pool>(self, trial: Trial) -> Readings {
        let (pool, workers) = started::<P>(2);
        let counters = leak([AtomicU64::new(0), AtomicU64::new(0)]);
        let submitters = counters.each_ref().map(|finished| start_submitter(pool, finished));
        let victims = match self {
            Self::Submitter => &submitters[..],
            Self::Worker => &workers[..],
        };
        let finished = || counters.iter().map(|counter| counter.load(Relaxed)).sum();

        // A fixed count: stopping on time would give the pools that stall fewer chances to.
        let freezes = trial.span.div_duration_f64(PATIENCE).ceil() as usize;
        let mut random = fastrand::Rng::with_seed(trial.seed);
        Readings::of((0..freezes).map(|turn| {
            thread::sleep(Duration::from_micros(random.u64(500..1500)));
            let stalled = victims[turn % 2].freeze(|| stalls(finished));
            (STALLS, if stalled { 100.0 } else { 0.0 })
        }))
    }
}

fn start_submitter(pool: &'static impl Pool, finished: &'static AtomicU64) -> Thread {
    let (report, started) = mpsc::channel();
    thread::spawn(move || {
        report.send(Thread::current()).expect("the trial waits");
        let mut submitted = 0;
        loop {
            let has_room = submitted - finished.load(Relaxed) < WINDOW;
            if has_room && pool.try_execute(move || _ = finished.fetch_add(1, Relaxed)) {
                submitted += 1;
            } else {
                thread::yield_now();
            }
        }
    });
    started.recv().expect("the submitter starts")
}

/// Watches for two laps of the queue, since a ring may stop only when it comes round again.
/// It counts looks rather than time, so that a pause of the whole machine is not a stall.
fn stalls(finished: impl Fn() -> u64) -> bool {
    const LOOKS: u32 = 100;
    let mut seen = finished();
    let goal = seen + 2 * CAPACITY as u64;
    let mut in_vain = 0;
    while seen < goal && in_vain < LOOKS {
        thread::sleep(PATIENCE / LOOKS);
        let count = finished();
        in_vain = if count > seen { 0 } else { in_vain + 1 };
        seen = count;
    }
    seen < goal
}
