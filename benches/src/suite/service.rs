//! The cases for a target delay, lanes and keys, with their targets.

use super::shape;
use crate::case::{Case, Entry, Role, Section};
use crate::pools::{Adaptive, Mode, Pool, Ringpool};
use crate::target::Goal::{AtLeast, AtMost, Within};
use crate::target::Rival::Named;
use crate::workloads::Workload;
use crate::workloads::flood::{Flood, RATE};
use crate::workloads::full::HEAP;
use crate::workloads::service::cost::{
    self, WithFewKeys, WithLanes, WithManyKeys, WithTargetDelay,
};
use crate::workloads::service::log::{REFUSED, SENT_LATE, WAIT_P99};
use crate::workloads::service::shed::{
    self, DROPPED, GOODPUT, LOST, NOISY_DROPPED, NOT_REFUSED, RECOVERY,
};
use crate::workloads::service::{keys, lanes};

/// A millisecond, in the nanoseconds that targets use.
const MS: f64 = 1e6;
const KIB: f64 = 1024.0;

/// The trials with traffic are long, and their figures vary little.
const TRAFFIC_ROUNDS: usize = 3;

pub fn sections() -> Vec<Section> {
    vec![
        shedding(),
        shedding_in_other_pools(),
        sharing_by_lane(),
        sharing_by_key(),
        time_cost(),
        memory_cost(),
    ]
}

fn shedding() -> Section {
    let case = |load: f64, millis, metrics| {
        let title = format!("{load}× the capacity");
        Case::new(format!("{load}x"), title, millis, metrics, shed::steady(load))
            .most_rounds(TRAFFIC_ROUNDS)
    };
    let light = |load, millis, lost| case(load, millis, &[WAIT_P99, LOST]).aim(LOST, AtMost(lost));
    let heavy = |load| {
        case(load, 300, &[GOODPUT, WAIT_P99, DROPPED, SENT_LATE])
            .aim(GOODPUT, AtLeast(97.0))
            .aim(WAIT_P99, AtMost(16.0 * MS))
            .aim(DROPPED, AtMost(1.0))
    };
    let metrics = &[GOODPUT, WAIT_P99, DROPPED, RECOVERY];
    Section {
        name: "shed",
        title: "Overload",
        method: "Async requests arrive at random for four threads, and their callers leave after \
            100 ms. Tasks sleep for an exponential time with a mean of 1 ms, and each trial \
            measures the capacity first. Goodput is the share of the threads' time that went to \
            answers that came in time. A wait is from the call to the task's start. ringpool has \
            a `target_delay` of 20 ms, and `default-queue` is ringpool without it. `tower-limit` \
            is `load_shed` and a `concurrency_limit` of 44 around `spawn_blocking`; \
            `little-loadshedder` aims for a mean of 20 ms around the same. In the slowdown, at \
            0.7 of the capacity, tasks take ten times as long for a second. The shares \
            that are lost are means of the rounds.",
        cases: vec![
            light(0.7, 300, 0.1),
            // So near the capacity, a queue takes long to build up.
            light(0.95, 900, 1.0),
            heavy(2.0),
            heavy(10.0),
            Case::new("slowdown", "tasks slow down", 1000, metrics, shed::slowdown())
                .most_rounds(TRAFFIC_ROUNDS)
                .aim(GOODPUT, AtLeast(95.0))
                .aim(RECOVERY, AtMost(40.0 * MS)),
        ],
    }
}

fn shedding_in_other_pools() -> Section {
    let tenants = |noisy| {
        let (name, title) = (format!("{noisy}-noisy"), format!("noisy tenants: {noisy}"));
        let metrics = &[GOODPUT, WAIT_P99, LOST, NOISY_DROPPED];
        Case::new(name, title, 450, metrics, shed::tenants(noisy)).aim(LOST, AtMost(5.0))
    };
    let cases = [
        Case::new("elastic", "an elastic pool", 600, &[WAIT_P99, LOST], shed::elastic())
            .aim(LOST, AtMost(5.0)),
        Case::new("hung", "every thread hangs", 1000, &[NOT_REFUSED, RECOVERY], shed::hang())
            .aim(NOT_REFUSED, AtMost(10.0)),
        tenants(1).aim(NOISY_DROPPED, AtMost(5.0)),
        tenants(20),
    ];
    Section {
        name: "target",
        title: "A target delay with growth, hangs and tenants",
        method: "The traffic and the contenders are those of the overload cases. The elastic pool \
            has one core thread, may grow to four, and gets 0.7 of what four can do. The hang \
            lasts a second, at half the capacity. 5,000 quiet tenants at a load of 0.2, whose \
            waits and losses are shown, share the pool with noisy ones that offer three times the \
            capacity. ringpool runs up to three tasks of a tenant at once; the peers know no \
            tenants.",
        cases: cases.map(|case| case.most_rounds(TRAFFIC_ROUNDS)).into(),
    }
}

fn sharing_by_lane() -> Section {
    let shares = &[lanes::BUSY_ALONE, lanes::SHARE_ERROR];
    let kept = &[lanes::SHARE_KEPT];
    Section {
        name: "lanes",
        title: "Lanes",
        method: "Tasks of 1 ms share four threads with a flood of 100 ms tasks. With weights of \
            3:1 the short ones have a backlog, first alone and then beside the flood. When the \
            flood returns after 10 s, their share is that of the next second; 75% is due. \
            With the flood under `max_running(1)` they are at 40% load, and the figures are \
            theirs. `two-pools` gives them three threads and the flood one. A task that is still \
            queued at the end counts with its wait so far, which flatters long waits.",
        cases: vec![
            Case::new("weighted", "weights of 3:1", 1500, shares, lanes::weighted())
                .most_rounds(TRAFFIC_ROUNDS)
                .aim(lanes::BUSY_ALONE, AtLeast(98.0))
                .aim(lanes::SHARE_ERROR, AtMost(3.0)),
            Case::new("returning", "a flood returns", 10_000, kept, lanes::returning())
                .most_rounds(1)
                .aim(lanes::SHARE_KEPT, AtLeast(50.0)),
            Case::new("capped", "a capped flood", 400, &[WAIT_P99, REFUSED], lanes::capped())
                .most_rounds(TRAFFIC_ROUNDS)
                .aim(WAIT_P99, AtMost(5.0 * MS))
                .aim(REFUSED, AtMost(0.0)),
        ],
    }
}

fn sharing_by_key() -> Section {
    let case = |name, title, millis, entries, p99: f64| {
        Case::new(name, title, millis, &[WAIT_P99, REFUSED], entries)
            .most_rounds(TRAFFIC_ROUNDS)
            .aim(WAIT_P99, AtMost(p99 * MS))
            .aim(REFUSED, AtMost(0.1))
    };
    Section {
        name: "keys",
        title: "Keys",
        method: "The figures are those of 5,000 quiet keys with 1 ms tasks, on four threads. As \
            tenants they are at 50% load, beside noisy ones that offer five times the capacity. \
            As ordered keys they are at 40%, beside hot keys with a backlog of 20 ms tasks. \
            `hashed-pools` sends each key to one of four single threads, and `default-queue` \
            keeps no order. A task that is still queued at the end counts with its wait so far.",
        cases: vec![
            case("1-noisy", "1 noisy tenant", 300, keys::tenants(1), 5.0),
            case("20-noisy", "20 noisy tenants", 300, keys::tenants(20), 20.0),
            case("ordered", "8 hot ordered keys", 450, keys::ordered(), 50.0),
        ],
    }
}

fn time_cost() -> Section {
    let case = |workers| {
        let flood = Flood { submitters: 1, workers, micros: 0 };
        let entries = vec![
            flood.on::<Ringpool>(),
            flood.on::<WithTargetDelay>(),
            flood.on::<WithLanes>(),
            flood.on::<WithFewKeys>(),
            flood.on::<WithManyKeys>(),
        ];
        let (name, title) = shape(1, workers);
        let within = |times| Within(Named(Adaptive::NAME), times);
        Case::new(name, title, 80, &[RATE], entries)
            .aim_of(WithTargetDelay::NAME, RATE, within(2.5))
            .aim_of(WithLanes::NAME, RATE, within(2.5))
            .aim_of(WithFewKeys::NAME, RATE, within(5.0))
            .aim_of(WithManyKeys::NAME, RATE, within(5.0))
    };
    Section {
        name: "cost",
        title: "Cost of the features",
        method: "Submitters × workers. A flood of empty tasks through a plain `execute`, with a \
            target delay, over two lanes, and over 8 and 1,000 ordered keys.",
        cases: vec![case(1), case(4)],
    }
}

fn memory_cost() -> Section {
    let keys = vec![Entry::rust(Adaptive::NAME, Role::Subject, cost::key_memory)];
    let lanes = vec![Entry::rust(Adaptive::NAME, Role::Subject, cost::lane_memory)];
    Section {
        name: "heap",
        title: "Memory for keys and lanes",
        method: "The heap of an idle pool after one task for each of a million keys, and its \
            growth since the first 10,000; and what each empty lane adds to a pool that has 64.",
        cases: vec![
            Case::new("keys", "a million keys", 0, &[HEAP, cost::GROWTH], keys)
                .most_rounds(1)
                .aim(cost::GROWTH, AtMost(64.0 * KIB)),
            Case::new("lane", "an empty lane", 0, &[cost::NEW_LANE, cost::USED_LANE], lanes)
                .aim(cost::NEW_LANE, AtMost(16.0 * KIB))
                .aim(cost::USED_LANE, AtMost(16.0 * KIB)),
        ],
    }
}
