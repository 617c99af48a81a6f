//! How far apart two CPUs are: the time for a cache line to pass from one to the other.
//!
//! A host may move a virtual machine's CPUs at any moment, and the ratios between pools move with
//! them. So the runner measures the distance before and after each trial.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use crossbeam_utils::CachePadded;

use crate::os;

#[derive(Clone, Copy, PartialEq)]
pub enum Distance {
    Near,
    Far,
}

impl Distance {
    pub const BOTH: [Self; 2] = [Self::Near, Self::Far];

    pub fn of(hand_over: f64, far_from: f64) -> Self {
        if hand_over < far_from { Self::Near } else { Self::Far }
    }
}

impl fmt::Display for Distance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Near => "near",
            Self::Far => "far",
        })
    }
}

/// Nanoseconds for one hand-over between the first two CPUs, or `None` if there is only one.
///
/// Two pinned threads count in turns. The median of several rallies ignores one that is preempted.
pub fn hand_over() -> Option<f64> {
    const RALLIES: u64 = 15;
    const HITS: u64 = 256;

    let [here, there, ..] = os::cpus()[..] else { return None };
    let ball = CachePadded::new(AtomicU64::new(0));
    let play = |cpu, first_hit: u64| -> Vec<Duration> {
        os::pin(cpu);
        let rally = |rally| {
            let start = Instant::now();
            for hit in (rally * HITS + first_hit..(rally + 1) * HITS).step_by(2) {
                while ball.load(Relaxed) != hit {}
                ball.store(hit + 1, Relaxed);
            }
            start.elapsed()
        };
        (0..RALLIES).map(rally).collect()
    };
    let mut times = thread::scope(|scope| {
        scope.spawn(|| play(there, 1));
        scope.spawn(|| play(here, 0)).join().expect("the rallies ended")
    });
    times.sort();
    Some(times[times.len() / 2].as_nanos() as f64 / HITS as f64)
}
