//! What a target delay, lanes and keys cost, in time for an empty task and in memory.

use std::cell::Cell;
use std::time::Duration;

use ringpool::{Builder, Executor, Keyed, Lane, Policy, ThreadPool};

use super::THREADS;
use super::servers::TARGET_DELAY;
use crate::case::{Role, Trial};
use crate::heap;
use crate::metric::{Metric, Readings, Unit};
use crate::pools::{CAPACITY, Pool, Task};
use crate::workloads::full::HEAP;
use crate::workloads::{MILLION, leak};

pub const GROWTH: Metric = Metric::median("growth", Unit::Bytes);
pub const NEW_LANE: Metric = Metric::median("never used", Unit::Bytes);
pub const USED_LANE: Metric = Metric::median("after one task", Unit::Bytes);

pub struct WithTargetDelay(&'static ThreadPool);

impl Pool for WithTargetDelay {
    const NAME: &str = "ringpool-delay";
    const ROLE: Role = Role::Variant;

    fn new(threads: usize, capacity: usize) -> Self {
        Self(build(waiting(threads, capacity).target_delay(TARGET_DELAY)))
    }

    fn execute(&self, task: impl Task) {
        self.0.execute(task).expect("refused");
    }
}

/// Tasks go to two lanes in turn, so that workers have to choose between them.
pub struct WithLanes([Executor; 2]);

impl Pool for WithLanes {
    const NAME: &str = "ringpool-lanes";
    const ROLE: Role = Role::Variant;

    fn new(threads: usize, capacity: usize) -> Self {
        let pool = build(waiting(threads, capacity).lane("other", Lane::new()));
        Self(["default", "other"].map(|name| pool.lane(name).expect("no lane")))
    }

    fn execute(&self, task: impl Task) {
        self.0[next_turn() % 2].execute(task).expect("refused");
    }
}

/// Tasks go to so many ordered keys in turn.
pub struct WithKeys<const KEYS: usize>(Keyed<usize>);

/// Each key tends to have a backlog.
pub type WithFewKeys = WithKeys<8>;
/// A key seldom has a second task, so most tasks find theirs idle.
pub type WithManyKeys = WithKeys<1000>;

impl<const KEYS: usize> Pool for WithKeys<KEYS> {
    const NAME: &str = match KEYS {
        8 => "ringpool-8-keys",
        1000 => "ringpool-1000-keys",
        _ => panic!("it needs a name"),
    };
    const ROLE: Role = Role::Variant;

    fn new(threads: usize, capacity: usize) -> Self {
        Self(Keyed::new(build(waiting(threads, capacity))))
    }

    fn execute(&self, task: impl Task) {
        self.0.task(next_turn() % KEYS).execute(task).expect("refused");
    }
}

/// What a million distinct keys leave on the heap, once a hundredth as many have warmed it up.
pub fn key_memory(_: Trial) -> Readings {
    heap::start_counting();
    let pool = build(waiting(THREADS, CAPACITY));
    let keyed = Keyed::<usize>::new(pool);
    let heap_after = |keys| {
        for _ in 0..keys {
            keyed.task(next_turn()).execute(|| ()).expect("refused");
        }
        pool.wait_idle(Duration::MAX).expect("the tasks end");
        heap::bytes() as f64
    };
    let (warm, end) = (heap_after(MILLION / 100), heap_after(MILLION));
    Readings::of([(HEAP, end), (GROWTH, (end - warm).max(0.0))])
}

/// The heap that each empty lane adds, in a pool that has 64.
pub fn lane_memory(_: Trial) -> Readings {
    const ADDED: usize = 63;
    let names: Vec<_> = (0..ADDED).map(|index| format!("lane-{index}")).collect();
    let heap_with = |names: &[String]| {
        let before = heap::bytes();
        let builder = Builder::fixed(THREADS).prestart(true);
        let pool =
            build(names.iter().fold(builder, |it, name| it.lane(name.as_str(), Lane::new())));
        let new = heap::bytes() - before;
        for name in names.iter().map(String::as_str).chain(["default"]) {
            pool.lane(name).expect("no lane").execute(|| ()).expect("refused");
        }
        pool.wait_idle(Duration::MAX).expect("the tasks end");
        [new, heap::bytes() - before]
    };
    heap::start_counting();
    let (plain, laned) = (heap_with(&[]), heap_with(&names));
    let each = |stage: usize| (laned[stage] - plain[stage]) as f64 / ADDED as f64;
    Readings::of([(NEW_LANE, each(0)), (USED_LANE, each(1))])
}

pub fn waiting(threads: usize, capacity: usize) -> Builder {
    Builder::fixed(threads).queue_capacity(capacity).policy(Policy::Wait(Duration::MAX))
}

pub fn build(builder: Builder) -> &'static ThreadPool {
    leak(builder.build().expect("no pool"))
}

/// Counts the calling thread's calls.
pub fn next_turn() -> usize {
    thread_local!(static TURN: Cell<usize> = const { Cell::new(0) });
    TURN.replace(TURN.get() + 1)
}
