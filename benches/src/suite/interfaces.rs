//! The cases for each way to give the pool work, other than a plain `execute`, with their targets.

use crate::baseline;
use crate::case::{Case, Entry, Section};
use crate::pools::CAPACITY;
use crate::target::Goal::{Beat, Level};
use crate::target::Rival::{BestPeer, Named};
use crate::workloads::batches::Batch;
use crate::workloads::calls::Calls;
use crate::workloads::flood::RATE;
use crate::workloads::serial;

pub fn sections() -> Vec<Section> {
    vec![maps(), scopes(), task_sets(), serial(), calls(), tower()]
}

/// A case whose tasks compute for `micros`, and which aims at so many `times` the best peer.
fn case(name: &str, title: &str, micros: u64, times: f64, entries: Vec<Entry>) -> Case {
    let (name, title) = match micros {
        0 => (format!("{name}-empty"), format!("{title}, empty")),
        _ => (format!("{name}-{micros}us"), format!("{title}, {micros} µs")),
    };
    Case::new(name, title, 80, &[RATE], entries).aim(RATE, Beat(BestPeer, times))
}

fn maps() -> Section {
    let ordered = |tasks, micros, times| {
        let entries = Batch { tasks, micros }.map();
        case(&format!("{tasks}"), &format!("{tasks} items"), micros, times, entries)
    };
    let unordered = |tasks, micros, times| {
        let entries = Batch { tasks, micros }.unordered_map();
        case(&format!("unordered-{tasks}"), &format!("{tasks} unordered"), micros, times, entries)
    };
    let sizes = [(100, 0, 2.0), (100, 2, 0.95), (100_000, 0, 2.0), (10_000, 2, 0.95)];
    Section {
        name: "map",
        title: "map",
        method: "Two workers map an iterator, and the caller takes every result. rayon uses \
            `par_bridge`, and then sorts if the order matters. pariter starts its threads for \
            each call.",
        cases: (sizes.iter().map(|&(tasks, micros, times)| ordered(tasks, micros, times)))
            .chain(sizes.iter().map(|&(tasks, micros, times)| unordered(tasks, micros, times)))
            .collect(),
    }
}

fn scopes() -> Section {
    let of = |tasks, micros, times| {
        let entries = Batch { tasks, micros }.scope();
        case(&format!("{tasks}"), &format!("{tasks} tasks"), micros, times, entries)
    };
    Section {
        name: "scope",
        title: "scope",
        method: "One scope after another on two workers, from a thread outside the pool. Each \
            task writes to an element that it borrows. rayon uses `in_place_scope`.",
        cases: vec![of(4, 0, 1.0), of(4, 2, 1.0), of(10_000, 0, 1.5), of(10_000, 2, 0.95)],
    }
}

fn task_sets() -> Section {
    let of = |in_flight, micros| {
        let entries = Batch { tasks: 50 * in_flight, micros }.task_set(in_flight);
        case(&format!("{in_flight}"), &format!("{in_flight} in flight"), micros, 1.0, entries)
    };
    Section {
        name: "set",
        title: "TaskSet",
        method: "One thread keeps so many tasks in flight on two workers, and takes the results as \
            they come. `tokio` is a `JoinSet` of blocking tasks, and `tokio-async` one of async \
            tasks. `two-channels` is plain threads between two crossbeam channels.",
        cases: vec![of(4, 0), of(4, 2), of(100, 0), of(100, 2)],
    }
}

fn serial() -> Section {
    let cases = [
        case("7-keys", "7 keys", 0, 0.5, serial::keys::<7>(0)),
        case("7-keys", "7 keys", 2, 0.9, serial::keys::<7>(2)),
        case("3001-keys", "3,001 keys", 0, 0.5, serial::keys::<3001>(0)),
        case("3001-keys", "3,001 keys", 2, 0.9, serial::keys::<3001>(2)),
        case("2-lanes", "2 lanes", 0, 0.6, serial::lanes(0)),
        case("2-lanes", "2 lanes", 2, 0.9, serial::lanes(2)),
    ];
    Section {
        name: "serial",
        title: "Ordered keys and capped lanes",
        method: "One submitter floods two workers through ordered keys in turn, or through two \
            lanes with `max_running(1)`. `channels` gives each thread a crossbeam channel and a \
            fixed part of the keys, so one long task holds up other keys. `locked-map` keeps a \
            queue for each key behind one mutex.",
        cases: cases.map(|case| case.aim(RATE, Level(Named(baseline::NAME)))).into(),
    }
}

fn calls() -> Section {
    let of = |callers, places, micros, times| {
        let title = format!("{callers} through {places} places");
        case(&format!("{callers}"), &title, micros, times, Calls { callers, places, micros }.run())
    };
    Section {
        name: "run",
        title: "run",
        method: "So many callers on a tokio runtime of one thread each await one call after \
            another, on two workers. A tokio semaphore bounds each peer: `spawn_blocking`, rayon \
            with a `oneshot` reply, affinitypool and `blocking`. `ringpool-local` binds each task \
            to a `WorkerLocal`, and `ringpool-enqueue` awaits `enqueue` and then the handle.",
        cases: vec![
            of(1, CAPACITY, 0, 1.0),
            of(1, CAPACITY, 2, 1.0),
            of(50, CAPACITY, 0, 1.5),
            of(50, CAPACITY, 2, 1.0),
            of(500, 32, 0, 1.5),
            of(500, 32, 2, 1.0),
        ],
    }
}

fn tower() -> Section {
    let of = |callers, places| {
        let entries = Calls { callers, places, micros: 0 }.service();
        case(&format!("{callers}"), &format!("{callers} through {places} places"), 0, 2.0, entries)
    };
    Section {
        name: "tower",
        title: "The tower service",
        method: "So many callers on a tokio runtime of one thread each make one call after \
            another, on two workers. `tower-limit` is `ConcurrencyLimit` around `spawn_blocking`.",
        cases: vec![of(50, CAPACITY), of(500, 32)],
    }
}
