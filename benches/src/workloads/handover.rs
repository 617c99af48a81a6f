//! The limit that no pool can beat: one cache line handed from one core to another.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crossbeam_utils::CachePadded;

use super::{delay, nanos_each};
use crate::case::{Entry, Role, Trial};
use crate::metric::Readings;
use crate::os;

pub const NAME: &str = "cache-line";

pub fn entry() -> Entry {
    Entry::rust(NAME, Role::Reference, run)
}

/// Two pinned threads count in turns. Half a round trip is one hand-over.
fn run(trial: Trial) -> Readings {
    static BALL: CachePadded<AtomicU64> = CachePadded::new(AtomicU64::new(0));
    let wait_for = |count| while BALL.load(Relaxed) != count {};

    let [here, there, ..] = os::cpus()[..] else { return Readings::default() };
    thread::spawn(move || {
        os::pin(there);
        for odd in (1..).step_by(2) {
            wait_for(odd);
            BALL.store(odd + 1, Relaxed);
        }
    });
    os::pin(here);
    let mut even = 0;
    let round_trip = |_| {
        BALL.store(even + 1, Relaxed);
        even += 2;
        wait_for(even);
    };
    Readings::of([(delay::P50, nanos_each(trial.span / 8, round_trip) / 2.0)])
}
