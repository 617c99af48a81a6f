//! The cases, with their targets.

use std::time::Duration;

use crate::case::{Case, Entry, Job, Role, Section};
use crate::metric::Metric;
use crate::pools::{Abort, Adaptive, CAPACITY, Mode, Park, Ringpool, Spin};
use crate::target::Goal::{self, AtMost, Beat, Level, Within};
use crate::target::Rival::{BestPeer, Named};
use crate::target::Target;
use crate::workloads::delay::{self, Arrivals, CPU, Delay, P50, P99};
use crate::workloads::flood::{self, Flood};
use crate::workloads::frozen::{self, Frozen};
use crate::workloads::full::{self, Memory, Refusal};
use crate::workloads::round_trip::{self, RoundTrip};
use crate::workloads::timers::{CANCEL, SCHEDULE, Timers};
use crate::workloads::{Workload, handover, ring};

pub fn sections() -> Vec<Section> {
    let mut sections = vec![
        throughput(),
        computing(),
        start_delay(),
        round_trips(),
        freezes(),
        refusals(),
        memory(),
        rings(),
        scheduling(),
    ];
    for section in &mut sections {
        for case in &mut section.cases {
            case.name = format!("{}/{}", section.name, case.name);
            case.entries.sort_by_key(|entry| entry.role as u8);
        }
    }
    sections
}

fn throughput() -> Section {
    let flood = |submitters, workers| {
        let entries = Flood { submitters, workers, micros: 0 }.on_all_pools();
        let java = Entry::new("java", Role::Reference, Job::JavaFlood { submitters, workers });
        let (name, title) = shape(submitters, workers);
        Case::new(name, title, 120, &[flood::RATE], entries).with(java)
    };
    let aimed = |(submitters, workers, times)| {
        flood(submitters, workers)
            .aim(flood::RATE, Beat(BestPeer, times))
            .aim(flood::RATE, Beat(Named("java"), 1.0))
    };
    let shapes = [(1, 1, 2.0), (1, 2, 2.0), (4, 4, 2.0), (16, 16, 2.0), (1, 8, 1.2)];
    Section {
        name: "flood",
        title: "Throughput",
        method: "Submitters × workers. Empty tasks are submitted as fast as the pool takes them, \
            and timed until the last has run.",
        cases: shapes.map(aimed).into_iter().chain([flood(4, 512)]).collect(),
    }
}

fn computing() -> Section {
    let case = |micros| {
        let entries = Flood { submitters: 1, workers: 2, micros }.on_all_pools();
        Case::new(format!("{micros}us"), format!("{micros} µs"), 80, &[flood::RATE], entries)
            .aim(flood::RATE, Level)
    };
    Section {
        name: "work",
        title: "Tasks that compute",
        method: "One submitter floods two workers with tasks that take this long.",
        cases: [1, 10, 100].map(case).into(),
    }
}

fn start_delay() -> Section {
    let micros = Duration::from_micros;
    let quiet = |arrivals| Delay { arrivals, workers: 2, neighbours: false };
    let even = |gap| quiet(Arrivals::Even(micros(gap)));
    let poisson = quiet(Arrivals::Poisson { mean: micros(50) });
    let bursty = quiet(Arrivals::Bursts { tasks: 32, every: micros(2000) });
    let crowded = |delay| Delay { neighbours: true, ..delay };

    let case = |name: &str, title: &str, millis, delay: Delay| {
        Case::new(name, title, millis, delay::METRICS, delay.on_all_pools())
    };
    let with_spin = |name, title, millis, delay: Delay| {
        case(name, title, millis, delay).with(delay.on::<Ringpool<Spin>>())
    };
    let steady = |name, title, millis, gap| {
        let goal = Within(Named(handover::NAME), 2.0);
        let case = with_spin(name, title, millis, even(gap)).with(handover::entry());
        case.aim_for::<Spin>(P50, goal)
    };
    let sparse = |name, title, millis, gap| {
        let case = steady(name, title, millis, gap);
        case.aim(P50, Within(BestPeer, 1.15)).aim(CPU, Within(BestPeer, 2.0))
    };
    Section {
        name: "delay",
        title: "Start delay",
        method: "From a task's planned arrival to its start, in an open loop, with two workers. \
            A refused task is counted, and then waits for room. CPU is the workers' CPU time plus \
            the time inside `execute`, as a share of one core. p99.9 is of all rounds together. \
            `cache-line` is the mean time to hand one from core to core. Busy neighbours are one \
            spinning thread on each CPU; beside them the submitter sleeps between arrivals, so \
            the delay includes its own waking, which \"from the call\" leaves out.",
        cases: vec![
            steady("25us", "one task per 25 µs", 120, 25)
                .aim(P50, Beat(BestPeer, 2.5))
                .aim(P99, Beat(BestPeer, 4.0)),
            sparse("200us", "one task per 200 µs", 160, 200),
            sparse("2ms", "one task per 2 ms", 300, 2000),
            with_spin("poisson", "Poisson arrivals, one per 50 µs", 120, poisson),
            with_spin("bursty", "32 tasks at once, every 2 ms", 120, bursty),
            case("busy-even", "busy neighbours, one task per 200 µs", 200, crowded(even(200))),
            case("busy-bursty", "busy neighbours, 32 tasks every 2 ms", 200, crowded(bursty)),
            case("512-threads", "512 workers, one task per 200 µs", 120, {
                Delay { workers: 512, ..even(200) }
            }),
        ],
    }
}

fn round_trips() -> Section {
    let case = |name, title, pinned, reuse_channel| {
        let trip = RoundTrip { pinned, reuse_channel };
        Case::new(name, title, 60, &[round_trip::TIME], trip.on_all_pools())
            .with(trip.on::<Ringpool<Park>>())
    };
    Section {
        name: "join",
        title: "Submit and join",
        method: "The mean time to submit a task to one worker and get its result. In place of a \
            join handle, peers reply on a crossbeam channel made for the call, or, in the last \
            case, on one that is reused.",
        cases: vec![
            case("free", "any CPU", false, false).aim(round_trip::TIME, Beat(BestPeer, 1.7)),
            case("pinned", "one CPU", true, false).aim(round_trip::TIME, Beat(BestPeer, 1.2)),
            case("reused", "reused channel", false, true),
        ],
    }
}

fn freezes() -> Section {
    let case = |name, frozen: Frozen| {
        Case::new(name, format!("a {name}"), 600, &[frozen::STALLS], frozen.on_all_pools())
            .aim(frozen::STALLS, AtMost(0.0))
    };
    Section {
        name: "frozen",
        title: "Frozen thread",
        method: "Two submitters keep two workers busy, and a signal stops one of the four at a \
            random moment, 30 times a round. The pool has stalled if no task finishes for 20 ms.",
        cases: vec![case("submitter", Frozen::Submitter), case("worker", Frozen::Worker)],
    }
}

fn refusals() -> Section {
    let case = |threads| {
        let (refusal, metrics) = (Refusal { threads }, &[full::REFUSAL, full::ALLOCATIONS]);
        let (name, title) = (format!("{threads}-threads"), format!("{threads} threads"));
        Case::new(name, title, 20, metrics, refusal.on_bounded_pools())
            .with(refusal.on::<Ringpool<Abort>>())
            .aim(full::REFUSAL, AtMost(1000.0))
            .aim(full::ALLOCATIONS, AtMost(0.0))
            .aim_for::<Abort>(full::REFUSAL, AtMost(1000.0))
            .aim_for::<Abort>(full::ALLOCATIONS, AtMost(0.0))
    };
    Section {
        name: "refuse",
        title: "Refusal",
        method: "Every thread is inside a task and the queue is full. `ringpool` is `try_execute`, \
            and `ringpool-abort` is `execute` under `Policy::Abort`.",
        cases: vec![case(2), case(512)],
    }
}

fn memory() -> Section {
    let case = |name, capacity| {
        let (entries, metrics) =
            (Memory { capacity }.on_all_pools(), &[full::HEAP, full::PER_PLACE]);
        Case::new(name, format!("{capacity} places"), 0, metrics, entries)
            .aim(full::PER_PLACE, AtMost(160.0))
    };
    Section {
        name: "memory",
        title: "Memory",
        method: "The bytes that a pool with a thread per CPU has asked of the allocator once its \
            queue is full, and that total divided by the places. Stacks and the allocator's \
            overhead for each block are not counted.",
        cases: vec![
            case("default", CAPACITY).aim(full::HEAP, AtMost(512.0 * 1024.0)),
            case("tenfold", 10 * CAPACITY),
        ],
    }
}

fn rings() -> Section {
    let case = |pairs| {
        let (name, title) = shape(pairs, pairs);
        Case::new(name, title, 120, &[ring::RATE], ring::entries(pairs))
            .aim(ring::RATE, Beat(Named("lfqueue"), 1.5))
    };
    Section {
        name: "ring",
        title: "The ring alone",
        method: "Producers × consumers pass 64-bit values through 1024 places.",
        cases: vec![case(1), case(8).aim(ring::RATE, Beat(Named("ArrayQueue"), 2.0))],
    }
}

fn scheduling() -> Section {
    let case = |name, title, metrics: &'static [Metric], timers: Timers| {
        let case = Case::new(name, title, 250, metrics, timers.entries());
        metrics.iter().fold(case, |case, &metric| case.aim(metric, Beat(BestPeer, 1.0)))
    };
    let cost =
        |name, title, pending| case(name, title, &[SCHEDULE, CANCEL], Timers::Cost { pending });
    Section {
        name: "timers",
        title: "Timers",
        method: "The mean time to schedule each of that many timers, due in one to two hours, and \
            then to cancel them in random order. `scheduled-thread-pool` cancels by setting a \
            flag, and keeps the timer until it is due. Lateness is from the due time to the \
            task's start, with two workers and one timer due per 500 µs on average.",
        cases: vec![
            cost("100k", "100,000 pending", 100_000),
            cost("1m", "1,000,000 pending", 1_000_000),
            case("lateness", "lateness", &[P50, P99], Timers::Lateness),
        ],
    }
}

/// A case's name and title.
fn shape(givers: usize, takers: usize) -> (String, String) {
    (format!("{givers}x{takers}"), format!("{givers}×{takers}"))
}

impl Case {
    fn new(
        name: impl Into<String>,
        title: impl Into<String>,
        millis: u64,
        metrics: &'static [Metric],
        entries: Vec<Entry>,
    ) -> Self {
        let (name, title, span) = (name.into(), title.into(), Duration::from_millis(millis));
        Self { name, title, span, metrics, entries, targets: Vec::new() }
    }

    fn with(mut self, entry: Entry) -> Self {
        self.entries.push(entry);
        self
    }

    fn aim(self, metric: Metric, goal: Goal) -> Self {
        self.aim_for::<Adaptive>(metric, goal)
    }

    fn aim_for<M: Mode>(mut self, metric: Metric, goal: Goal) -> Self {
        self.targets.push(Target { contender: M::NAME, metric, goal });
        self
    }
}
