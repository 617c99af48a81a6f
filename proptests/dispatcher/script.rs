//! Random scripts of events, and the property that every rule holds after each.

use std::time::Duration;

use proptest::prelude::*;

use super::events::{CONCURRENCY, Flow, Pool};
use crate::config::Growth;
use crate::dispatch::{Kind, LaneRules, Rules};

/// A number in an event picks one of the threads or tasks that it can apply to.
#[derive(Clone, Debug)]
pub(super) enum Event {
    Offer {
        flow: Flow,
        from: usize,
        kind: Kind,
        how: How,
        fills: bool,
    },
    /// Gives an entry its job, redeems a permit, or has a service answer.
    Use(usize),
    Next,
    Finish(usize),
    /// Ends a worker's task, if another can have its turn.
    PassOn(usize),
    Join {
        from: usize,
        task: usize,
        helps: bool,
    },
    Guest {
        flow: Flow,
        from: usize,
    },
    TimeOut(usize),
    Cancel(usize),
    Expire(usize),
    Evict(Flow),
    CancelKey(Flow),
    Pass(u64),
    Start {
        fails: bool,
    },
    Retire,
    Reconfigure(Rules),
    BecomeDirect,
    Shutdown {
        now: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum How {
    Try,
    Force,
    TryRun,
    Run,
    Block,
}

fn rules() -> impl Strategy<Value = Rules> {
    let cap = prop_oneof![3 => Just(usize::MAX), 2 => 1..=3_usize];
    let target = prop::option::weighted(0.3, Just(Duration::from_millis(10)));
    let lane = (0..=4_usize, cap, 1..=3_u32, target)
        .prop_map(|(capacity, cap, weight, target)| LaneRules { capacity, cap, weight, target });
    let growth = prop_oneof![Just(Growth::QueueFirst), Just(Growth::ThreadsFirst)];
    (0..=4_usize, 1..=4_usize, growth, prop::collection::vec(lane, 1..=2)).prop_map(
        |(core, max, growth, lanes)| {
            let key_memory = Duration::from_millis(50);
            Rules { core: core.min(max), max, growth, force_limit: 2, key_memory, lanes }
        },
    )
}

fn event() -> impl Strategy<Value = Event> {
    let flow = || {
        (0..2_usize, 0..CONCURRENCY.len() + 1)
            .prop_map(|(lane, key)| Flow { lane, key: key.saturating_sub(1) })
    };
    let kind =
        prop_oneof![10 => Just(Kind::Task), 1 => Just(Kind::Permit), 1 => Just(Kind::Service)];
    let how = prop::sample::select(vec![
        How::Try,
        How::Force,
        How::TryRun,
        How::Run,
        How::Block,
        How::Block,
    ]);
    let any = || 0..64_usize;
    prop_oneof![
        120 => (flow(), any(), kind, how, prop::bool::weighted(0.9))
            .prop_map(|(flow, from, kind, how, fills)| Event::Offer { flow, from, kind, how, fills }),
        30 => any().prop_map(Event::Use),
        80 => Just(Event::Next),
        40 => any().prop_map(Event::Finish),
        20 => any().prop_map(Event::PassOn),
        30 => (any(), any(), prop::bool::ANY).prop_map(|(from, task, helps)| Event::Join { from, task, helps }),
        8 => (flow(), any()).prop_map(|(flow, from)| Event::Guest { flow, from }),
        8 => any().prop_map(Event::TimeOut),
        8 => any().prop_map(Event::Cancel),
        4 => any().prop_map(Event::Expire),
        4 => flow().prop_map(Event::Evict),
        3 => flow().prop_map(Event::CancelKey),
        20 => prop_oneof![0..5_000_u64, 0..120_000_u64].prop_map(Event::Pass),
        50 => prop::bool::weighted(0.1).prop_map(|fails| Event::Start { fails }),
        4 => Just(Event::Retire),
        4 => rules().prop_map(Event::Reconfigure),
        10 => Just(Event::BecomeDirect),
        1 => prop::bool::ANY.prop_map(|now| Event::Shutdown { now }),
    ]
}

proptest! {
    #![proptest_config(crate::proptests::config(1500))]

    #[test]
    fn every_rule_holds_after_every_event(rules in rules(), events in prop::collection::vec(event(), 0..160)) {
        let mut pool = Pool::new(rules);
        for event in events {
            pool.apply(event);
            pool.settle();
            pool.check();
        }
        pool.run_out();
        pool.check_all_is_done();
    }
}
