//! The cases, with their targets.

mod interfaces;
mod service;

use std::time::Duration;

use crate::baseline;
use crate::case::{Case, Entry, Job, Role, Section};
use crate::metric::Metric;
use crate::pools::{Abort, Adaptive, CAPACITY, Mode, Park, Pool, Rayon, Ringpool, Spin, Tokio};
use crate::target::Goal::{self, AtMost, Beat, Level, Within};
use crate::target::Rival::{BestPeer, Named};
use crate::target::Target;
use crate::workloads::delay::{self, Arrivals, CALL_P99, CPU, Delay, P50, P99};
use crate::workloads::flood::{self, Flood};
use crate::workloads::frozen::{self, Frozen};
use crate::workloads::full::{self, Memory, Refusal};
use crate::workloads::round_trip::{self, RoundTrip};
use crate::workloads::timers::{self, Timers};
use crate::workloads::{Workload, handles, ring};

pub fn sections() -> Vec<Section> {
    let mut sections = vec![
        throughput(),
        computing(),
        many_workers(),
        results(),
        start_delay(),
        round_trips(),
        freezes(),
        refusals(),
        memory(),
        rings(),
        scheduling(),
    ];
    sections.extend(interfaces::sections());
    sections.extend(service::sections());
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
    let aimed = |submitters, workers, times| {
        flood(submitters, workers)
            .aim(flood::RATE, Beat(BestPeer, times))
            .aim(flood::RATE, Beat(Named("java"), 1.0))
            .aim(flood::RATE, Level(Named(baseline::NAME)))
    };
    let ahead = Beat(BestPeer, 1.0);
    Section {
        name: "flood",
        title: "Throughput",
        method: "Submitters × workers. Empty tasks are submitted as fast as the pool takes them, \
            and timed until the last has run. In `cached`, one submitter floods a pool that starts \
            with no threads and may grow to 512; ringpool's has no queue, but the peers keep \
            theirs.",
        cases: vec![
            aimed(1, 1, 2.0),
            aimed(1, 2, 2.0),
            aimed(4, 4, 1.8),
            aimed(16, 16, 1.5),
            aimed(1, 8, 1.5),
            aimed(1, 64, 1.5),
            flood(4, 512).aim(flood::RATE, ahead),
            Case::new("cached", "cached", 120, &[flood::RATE], flood::cached())
                .aim(flood::RATE, ahead),
        ],
    }
}

fn computing() -> Section {
    let case = |micros| {
        let entries = Flood { submitters: 1, workers: 2, micros }.on_all_pools();
        Case::new(format!("{micros}us"), format!("{micros} µs"), 80, &[flood::RATE], entries)
            .aim(flood::RATE, Level(BestPeer))
    };
    Section {
        name: "work",
        title: "Tasks that compute",
        method: "One submitter floods two workers with tasks that take this long.",
        cases: [1, 10].map(case).into(),
    }
}

fn many_workers() -> Section {
    let case = |workers| {
        let flood = Flood { submitters: 1, workers, micros: 2 };
        let entries = if workers < 512 { flood.on_all_pools() } else { flood.on_all_but_rayon() };
        let (name, title) = (format!("{workers}-threads"), format!("{workers} workers"));
        Case::new(name, title, 80, &[flood::CPU_EACH], entries).aim(flood::CPU_EACH, AtMost(3000.0))
    };
    Section {
        name: "cpu",
        title: "CPU for a 2 µs task",
        method: "One submitter floods the workers with tasks that compute for 2 µs. The CPU time \
            is the submitter's and the workers', and includes those 2 µs. rayon is left out \
            at 512 workers, which it takes seconds to start.",
        cases: [64, 512].map(case).into(),
    }
}

fn results() -> Section {
    let case = |name, title, entries| {
        Case::new(name, title, 100, &[flood::RATE], entries)
            .aim(flood::RATE, Beat(Named(Tokio::NAME), 2.0))
            .aim(flood::RATE, Beat(Named(Rayon::NAME), 1.0))
    };
    Section {
        name: "handles",
        title: "Tasks with results",
        method: "Two workers run empty tasks. With the handles kept, one thread submits 1024 and \
            then joins them all. From async code, 64 callers on a tokio runtime of one or two \
            threads each await one call after another: `run` for ringpool, and `spawn_blocking` \
            for tokio. rayon replies through the `oneshot` crate.",
        cases: vec![
            case("kept", "handles kept", handles::kept()),
            case("async-1", "async, 1 thread", handles::awaited(1)),
            case("async-2", "async, 2 threads", handles::awaited(2)),
        ],
    }
}

fn start_delay() -> Section {
    let micros = Duration::from_micros;
    let quiet = |arrivals| Delay { arrivals, workers: 2, neighbours: false };
    let even = |gap| quiet(Arrivals::Even(micros(gap)));
    let poisson = quiet(Arrivals::Poisson { mean: micros(50) });
    let bursty = quiet(Arrivals::Bursts { tasks: 32, every: micros(2000) });
    let wide = Delay { workers: 512, ..even(200) };
    let crowded = Delay { neighbours: true, ..bursty };

    let case = |name: &str, title: &str, millis, delay: Delay| {
        Case::new(name, title, millis, delay::METRICS, delay.on_all_pools())
    };
    let steady = |name, title, millis, gap| {
        case(name, title, millis, even(gap)).with(even(gap).on::<Ringpool<Spin>>())
    };
    let sparse = |name, title, millis, gap| {
        let case = steady(name, title, millis, gap);
        case.aim(P50, Level(BestPeer))
            .aim(CPU, Within(BestPeer, 2.0))
            .aim(CPU, Level(Named(baseline::NAME)))
    };
    Section {
        name: "delay",
        title: "Start delay",
        method: "From a task's planned arrival to its start, in an open loop, with two workers. \
            A refused task is counted, and then waits for room. CPU is the workers' CPU time plus \
            the time inside `execute`, as a share of one core. p99.9 is of all rounds together. \
            Busy neighbours are one \
            spinning thread on each CPU; beside them the submitter sleeps between arrivals, so \
            the delay includes its own waking, which \"from the call\" leaves out. \
            rayon is left out at 512 workers, which it takes seconds to start.",
        cases: vec![
            steady("25us", "one task per 25 µs", 120, 25)
                .aim(P50, Beat(BestPeer, 2.5))
                .aim(P50, Level(Named(baseline::NAME)))
                .aim(CALL_P99, Beat(BestPeer, 4.0)),
            sparse("200us", "one task per 200 µs", 160, 200),
            sparse("2ms", "one task per 2 ms", 300, 2000),
            case("poisson", "Poisson arrivals, one per 50 µs", 120, poisson),
            case("bursty", "32 tasks at once, every 2 ms", 120, bursty),
            case("busy-bursty", "busy neighbours, 32 tasks every 2 ms", 200, crowded)
                .aim(P50, Level(BestPeer)),
            Case::new(
                "512-threads",
                "512 workers, one task per 200 µs",
                120,
                delay::METRICS,
                wide.on_all_but_rayon(),
            ),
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
            case("free", "any CPU", false, false)
                .aim(round_trip::TIME, Beat(BestPeer, 1.7))
                .aim(round_trip::TIME, Beat(Named(baseline::NAME), 1.2)),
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
            .aim(full::REFUSAL, AtMost(35.0))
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
            case("default", CAPACITY).aim(full::HEAP, AtMost(100.0 * 1024.0)),
            case("tenfold", 10 * CAPACITY),
        ],
    }
}

fn rings() -> Section {
    let case = |pairs| {
        let (name, title) = shape(pairs, pairs);
        Case::new(name, title, 80, &[ring::RATE], ring::entries(pairs))
            .aim(ring::RATE, Beat(Named("lfqueue"), 1.5))
    };
    Section {
        name: "ring",
        title: "The ring alone",
        method: "Producers × consumers pass 64-bit values through 1024 places.",
        cases: vec![case(1), case(8)],
    }
}

fn scheduling() -> Section {
    use timers::{CANCEL, LONGEST, LONGEST_SEEN, RUNS, SCHEDULE, SET_AND_CANCEL};
    let case = |name, title, metrics: &'static [Metric], timers: Timers| {
        Case::new(name, title, 200, metrics, timers.entries())
    };
    let beside = |others| {
        let (name, title) = (format!("beside-{others}"), format!("beside {others} others"));
        Case::new(name, title, 80, &[SET_AND_CANCEL], Timers::Beside(others).beside_tokio())
            .aim(SET_AND_CANCEL, Beat(BestPeer, 1.0))
    };
    Section {
        name: "timers",
        title: "Timers",
        method: "A million timers, due in one to two hours, are scheduled and then cancelled in \
            random order. `scheduled-thread-pool` cancels by setting a flag, and keeps the timer \
            until it is due. For the longest call this is done twice: a slow call recurs at the \
            same point, and a stall of the host does not. Lateness is from the due time to the \
            task's start, with two workers and one timer due per 500 µs on average. The periodic \
            runs are empty, and their CPU is that of all threads, as a share of one core. \
            Beside others that stay, 50 timers at a time are set and then cancelled; for \
            tokio that is a spawned `sleep`, and an `abort`.",
        cases: vec![
            beside(100),
            beside(200_000),
            case("1m", "1,000,000 pending, mean", &[SCHEDULE, CANCEL], Timers::MeanCall)
                .aim(SCHEDULE, AtMost(1000.0))
                .aim(CANCEL, AtMost(1000.0)),
            case("longest", "1,000,000 pending", &[LONGEST, LONGEST_SEEN], Timers::LongestCall)
                .aim(LONGEST, AtMost(1e6)),
            case("lateness", "lateness", &[P50, P99], Timers::Lateness),
            case("periodic", "10,000 periodic runs a second", &[CPU, RUNS], Timers::Periodic)
                .with(Timers::Periodic.on_ringpool::<Park>())
                .aim(CPU, Within(Named(Park::NAME), 1.3)),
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
        Self { name, title, span, most_rounds: usize::MAX, metrics, entries, targets: Vec::new() }
    }

    fn most_rounds(self, most_rounds: usize) -> Self {
        Self { most_rounds, ..self }
    }

    fn with(mut self, entry: Entry) -> Self {
        self.entries.push(entry);
        self
    }

    fn aim(self, metric: Metric, goal: Goal) -> Self {
        self.aim_for::<Adaptive>(metric, goal)
    }

    fn aim_for<M: Mode>(self, metric: Metric, goal: Goal) -> Self {
        self.aim_of(M::NAME, metric, goal)
    }

    fn aim_of(mut self, contender: &'static str, metric: Metric, goal: Goal) -> Self {
        self.targets.push(Target { contender, metric, goal });
        self
    }
}
