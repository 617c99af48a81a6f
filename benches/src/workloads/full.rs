//! A pool with every thread busy and its queue full: what a refusal costs, and what it all weighs.

use std::hint::black_box;

use super::{Held, Workload, nanos_each, of_24_bytes};
use crate::case::Trial;
use crate::heap;
use crate::metric::{Metric, Readings, Summary, Unit};
use crate::os;
use crate::pools::{CAPACITY, Pool};

pub const REFUSAL: Metric = Metric::median("time", Unit::Nanos);
pub const ALLOCATIONS: Metric =
    Metric { name: "allocations", unit: Unit::Count, summary: Summary::Mean };
pub const HEAP: Metric = Metric::median("heap", Unit::Bytes);
pub const PER_PLACE: Metric = Metric::median("per place", Unit::Bytes);

#[derive(Clone, Copy)]
pub struct Refusal {
    pub threads: usize,
}

impl Workload for Refusal {
    fn run<P: Pool>(self, trial: Trial) -> Readings {
        const COUNTED: u64 = 1000;
        let pool = filled::<P>(self.threads, CAPACITY);
        let refuse = |index| assert!(!offer(pool, index), "a full pool took a task");

        let time = nanos_each(trial.span, refuse);
        heap::start_counting();
        (0..COUNTED).for_each(refuse);
        let allocations = heap::allocations() as f64 / COUNTED as f64;
        Readings::of([(REFUSAL, time), (ALLOCATIONS, allocations)])
    }
}

#[derive(Clone, Copy)]
pub struct Memory {
    pub capacity: usize,
}

impl Workload for Memory {
    fn run<P: Pool>(self, _: Trial) -> Readings {
        let threads = os::cpus().len();
        heap::start_counting();
        filled::<P>(threads, self.capacity);
        let bytes = heap::bytes() as f64;
        Readings::of([(HEAP, bytes), (PER_PLACE, bytes / self.capacity as f64)])
    }
}

fn filled<P: Pool>(threads: usize, capacity: usize) -> &'static P {
    let pool = Held::<P>::new(threads, capacity).pool;
    for index in 0..capacity as u64 {
        assert!(offer(pool, index), "refused with {index} of {capacity} places taken");
    }
    pool
}

fn offer(pool: &impl Pool, index: u64) -> bool {
    let payload = black_box([index; 3]);
    pool.try_execute(of_24_bytes(move || _ = black_box(payload)))
}
