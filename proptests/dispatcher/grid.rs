//! The target delay, growth and shares together, over every mix of pools, keys, lanes, lengths and loads.
//! Times are in milliseconds.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::traffic::{Arrival, Call, Fate, play};
use crate::config::Growth;
use crate::dispatch::{LaneRules, Rules};

const THREADS: usize = 4;
const TARGET: f64 = 100.0;
/// The mean length of a task.
const MEAN: f64 = 10.0;

fn lane(target: Option<f64>) -> LaneRules {
    let target = target.map(|target| Duration::from_secs_f64(target / 1000.0));
    LaneRules { capacity: 1024, cap: usize::MAX, weight: 1, target }
}

fn pool(core: usize, max: usize, lanes: Vec<LaneRules>) -> Rules {
    let (growth, key_memory) = (Growth::QueueFirst, Duration::from_secs(2));
    Rules { core, max, growth, force_limit: 0, key_memory, lanes }
}

const PLAIN: Arrival = Arrival { at: 0.0, length: MEAN, lane: 0, key: None, call: Call::TryRun };

fn exponential(rng: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - rng.f64()).ln()
}

/// Unlike `Rng::usize`, it draws the same on every platform.
fn below(rng: &mut Rng, bound: u64) -> usize {
    rng.u64(..bound) as usize
}

/// Arrivals at random, at this `rate`.
fn poisson(rate: f64, span: Range<f64>, mut make: impl FnMut(&mut Rng) -> Arrival) -> Vec<Arrival> {
    let (mut rng, mut at) = (Rng::with_seed((rate * 1e6 + span.start) as u64), span.start);
    let next = || {
        at += exponential(&mut rng, 1.0 / rate);
        (at < span.end).then(|| Arrival { at, ..make(&mut rng) })
    };
    std::iter::from_fn(next).collect()
}

/// Bursts of `each`, with a `gap` between them, beginning with `first`.
fn bursts(first: Arrival, bursts: usize, each: usize, gap: f64) -> Vec<Arrival> {
    let at = |n: usize| first.at + (n / each) as f64 * gap + (n % each) as f64 * 0.002;
    (0..bursts * each).map(|n| Arrival { at: at(n), ..first }).collect()
}

/// What became of one class of arrivals.
#[derive(Debug, Default)]
struct Class {
    offered: f64,
    /// Each is a share of those that were offered.
    served: f64,
    refused: f64,
    expired: f64,
    longest_wait: f64,
    /// With each wait less twice the time of its ordered key's last two tasks, which the key owes the others.
    longest_unearned_wait: f64,
    total_wait: f64,
    /// The thread time that it had while calls were still arriving.
    time: f64,
}

/// Plays classes of arrivals together. Also returns the most threads that the pool had.
fn play_classes<const N: usize>(rules: &Rules, classes: [Vec<Arrival>; N]) -> ([Class; N], usize) {
    let all = classes.concat();
    let (fates, threads) = play(rules, &all);
    let (mut fates, end) = (fates.into_iter(), all.iter().map(|it| it.at).fold(0.0, f64::max));
    let sum_up = |arrivals: Vec<Arrival>| {
        let mut class = Class { offered: arrivals.len() as f64, ..Class::default() };
        let mut last_lengths = HashMap::new();
        for (arrival, fate) in arrivals.iter().zip(&mut fates) {
            match fate {
                Fate::Refused => class.refused += 1.0 / class.offered,
                Fate::Expired => class.expired += 1.0 / class.offered,
                Fate::Ran(wait) => {
                    class.served += 1.0 / class.offered;
                    class.longest_wait = class.longest_wait.max(wait);
                    let ordered = arrival.key.filter(|&(_, concurrency)| concurrency == 1);
                    let owed = ordered.map_or(0.0, |key| {
                        let last = last_lengths.entry((arrival.lane, key)).or_insert([0.0; 2]);
                        std::mem::replace(last, [last[1], arrival.length]).iter().sum()
                    });
                    class.longest_unearned_wait =
                        class.longest_unearned_wait.max(wait - 2.0 * owed);
                    class.total_wait += wait;
                    class.time += arrival.length.min(end - arrival.at - wait).max(0.0);
                }
            }
        }
        class
    };
    (classes.map(sum_up), threads)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Keys {
    None,
    Hot,
    Ordered,
    Crowd,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Lanes {
    One,
    Weighted,
    /// Beside a batch lane that is capped at one thread, and always has a backlog.
    Capped,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Lengths {
    Even,
    Exponential,
    Mixed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    Overload,
    Bursts,
    Slowdown,
    Hang,
}

#[derive(Clone, Copy, Debug)]
struct Cell {
    core: usize,
    keys: Keys,
    lanes: Lanes,
    lengths: Lengths,
    trouble: Trouble,
}

impl Cell {
    fn rules(self) -> Rules {
        let requests = lane(Some(TARGET));
        let (max, lanes) = match self.lanes {
            Lanes::One => (THREADS, vec![requests]),
            Lanes::Weighted => (THREADS, vec![LaneRules { weight: 3, ..requests }, requests]),
            Lanes::Capped => {
                (THREADS + 1, vec![requests, LaneRules { cap: 1, weight: 50, ..lane(None) }])
            }
        };
        pool(self.core.min(max), max, lanes)
    }

    fn arrival(self, rng: &mut Rng, slowness: f64) -> Arrival {
        let length = match self.lengths {
            Lengths::Even => MEAN,
            Lengths::Exponential => exponential(rng, MEAN),
            Lengths::Mixed => MEAN * if rng.f64() < 0.25 { 2.5 } else { 0.5 },
        };
        let key = match self.keys {
            Keys::None => None,
            Keys::Hot => Some((below(rng, 3), 3)),
            Keys::Ordered => Some((below(rng, 24), 1)),
            Keys::Crowd => Some((100 + below(rng, 1 << 30), 4)),
        };
        let lane = usize::from(self.lanes == Lanes::Weighted && rng.f64() < 0.25);
        Arrival { length: length * slowness, lane, key, ..PLAIN }
    }

    /// What is wrong in this cell, if anything: through three seconds each of calm, trouble and calm.
    fn faults(self) -> Vec<String> {
        let at_load = |load: f64, span, slowness| {
            poisson(load * THREADS as f64 / MEAN, span, |rng| self.arrival(rng, slowness))
        };
        let (mut others, span) = (Vec::new(), 3000.0..6000.0);
        let trouble = match self.trouble {
            Trouble::Overload => at_load(3.0, span.clone(), 1.0),
            Trouble::Slowdown => at_load(0.7, span.clone(), 4.0),
            Trouble::Bursts => {
                let every = |it: Arrival| Arrival {
                    at: (it.at / 500.0).floor() * 500.0 + it.at % 500.0 / 100.0,
                    ..it
                };
                at_load(2.0, span.clone(), 1.0).into_iter().map(every).collect()
            }
            Trouble::Hang => {
                let hung = Arrival { at: 3000.0, length: 3000.0, call: Call::Enqueue, ..PLAIN };
                others = bursts(hung, 1, THREADS, 0.0);
                at_load(0.7, 3100.0..6000.0, 1.0)
            }
        };
        if self.lanes == Lanes::Capped {
            others.extend(bursts(
                Arrival { length: 100.0, lane: 1, call: Call::Enqueue, ..PLAIN },
                1,
                100,
                0.0,
            ));
        }
        // One has a key of its own if there are keys. The other waits for room, as a timer does.
        let quiet = |rng: &mut Rng| Arrival {
            key: (self.keys != Keys::None).then(|| (50 + below(rng, 30), 4)),
            ..PLAIN
        };
        let timer =
            bursts(Arrival { at: 3000.0, length: 1.0, call: Call::Enqueue, ..PLAIN }, 30, 1, 100.0);
        let classes = [
            at_load(0.7, 0.0..3000.0, 1.0),
            trouble,
            at_load(0.7, 6000.0..6500.0, 1.0),
            at_load(0.7, 6500.0..9000.0, 1.0),
            poisson(0.01, span, quiet),
            timer,
            others,
        ];
        let ([calm, trouble, _, after, quiet, timer, _], _) = play_classes(&self.rules(), classes);

        let is_steady = matches!(self.trouble, Trouble::Overload | Trouble::Slowdown);
        let is_protected = is_steady && matches!(self.keys, Keys::Hot | Keys::Ordered);
        // An ordered key's tasks never expire, and so wait on behind one that is long.
        let mean_wait = trouble.total_wait / (trouble.served * trouble.offered);
        let capacity = THREADS as f64 * 3000.0;
        let rules = [
            (calm.served > 0.985, "a load under 0.8 loses next to nothing", &calm),
            (
                trouble.refused > 2.5 * trouble.expired,
                "an overload is mostly refused at once",
                &trouble,
            ),
            (!is_steady || trouble.time > 0.85 * capacity, "the threads stay busy", &trouble),
            (
                self.trouble == Trouble::Hang
                    || (mean_wait < 2.5 * TARGET && trouble.longest_unearned_wait < 10.0 * TARGET),
                "waits are short",
                &trouble,
            ),
            (
                !is_steady || quiet.served > if is_protected { 0.85 } else { 0.15 },
                "a quiet caller is served",
                &quiet,
            ),
            (
                self.trouble == Trouble::Hang || timer.longest_wait < 4.0 * TARGET,
                "a waiter is served",
                &timer,
            ),
            (after.served > 0.985, "it recovers", &after),
        ];
        let broken = rules.into_iter().filter(|&(holds, ..)| !holds);
        broken.map(|(_, rule, class)| format!("{self:?}: {rule}: {class:.2?}")).collect()
    }
}

fn check_grid(keys: Keys) {
    let mut faults = Vec::new();
    for core in [1, usize::MAX] {
        for lanes in [Lanes::One, Lanes::Weighted, Lanes::Capped] {
            for lengths in [Lengths::Even, Lengths::Exponential, Lengths::Mixed] {
                for trouble in
                    [Trouble::Overload, Trouble::Bursts, Trouble::Slowdown, Trouble::Hang]
                {
                    faults.extend(Cell { core, keys, lanes, lengths, trouble }.faults());
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn the_grid_without_keys() {
    check_grid(Keys::None);
}

#[test]
fn the_grid_with_a_few_hot_keys() {
    check_grid(Keys::Hot);
}

#[test]
fn the_grid_with_ordered_keys() {
    check_grid(Keys::Ordered);
}

#[test]
fn the_grid_with_a_crowd_of_keys() {
    check_grid(Keys::Crowd);
}

fn fixed(threads: usize, target: Option<f64>) -> Rules {
    pool(threads, threads, vec![lane(target)])
}

fn keyed(key: usize, concurrency: usize) -> Arrival {
    Arrival { key: Some((key, concurrency)), ..PLAIN }
}

macro_rules! check {
    ($holds:expr, $($shown:expr),+) => {{
        println!("{}: {:.3?}", stringify!($holds), ($(&$shown,)+));
        assert!($holds);
    }};
}

#[test]
fn a_pool_grows_before_it_sheds_and_no_further_than_it_needs() {
    let elastic = pool(2, 16, vec![lane(Some(100.0))]);
    for first in [PLAIN, keyed(1, 16)] {
        let ([calls], threads) = play_classes(&elastic, [bursts(first, 500, 5, 10.0)]);
        check!(calls.served > 0.99 && (5..12).contains(&threads), calls, threads);
        let ([calls], threads) = play_classes(&elastic, [bursts(first, 500, 1, 10.0)]);
        check!(calls.served > 0.999 && threads == 2, calls, threads);
        let long = bursts(Arrival { length: 5000.0, ..first }, 1, 2, 0.0);
        let ([_, last], _) = play_classes(&elastic, [long, vec![Arrival { at: 10.0, ..first }]]);
        check!(last.served == 1.0, last);
    }
}

#[test]
fn slow_tasks_are_soon_forgotten() {
    let (rules, easy) =
        (fixed(4, Some(200.0)), |at| bursts(Arrival { at, length: 5.0, ..PLAIN }, 8, 32, 200.0));
    let ([_, after], _) =
        play_classes(&rules, [vec![Arrival { length: 2000.0, ..PLAIN }], easy(2001.0)]);
    check!(after.served > 0.95, after);
    let spell = bursts(Arrival { at: 2000.0, length: 1000.0, ..PLAIN }, 4, 4, 1001.0);
    let ([_, _, after], _) = play_classes(&rules, [easy(0.0), spell, easy(16_000.0)]);
    check!(after.served > 0.999, after);
}

#[test]
fn a_noisy_tenant_is_refused_at_once() {
    let flood = |first: Arrival| poisson(1.2, 0.0..10_000.0, |_| first);
    let ([noisy], _) = play_classes(&fixed(4, Some(100.0)), [flood(keyed(1, 3))]);
    check!(noisy.expired < 0.02 * noisy.served && noisy.served > 0.24, noisy);
    let ([ordered], _) = play_classes(&fixed(4, Some(200.0)), [flood(keyed(1, 1))]);
    check!(ordered.longest_wait < 400.0 && ordered.served > 0.08, ordered);
}

#[test]
fn tenants_that_flood_leave_room_for_the_others() {
    for (tenants, concurrency) in [(5, 4), (20, 1), (20, 4), (30, 2), (60, 4)] {
        let noisy = |rng: &mut Rng| Arrival {
            call: Call::TryExecute,
            ..keyed(below(rng, tenants as u64), concurrency)
        };
        let classes = [
            poisson(2.0, 0.0..10_000.0, noisy),
            poisson(0.02, 1000.0..10_000.0, |rng| keyed(1000 + below(rng, 5000), concurrency)),
            poisson(0.04 / tenants as f64, 1000.0..10_000.0, |_| keyed(500, concurrency)),
            bursts(Arrival { at: 1000.0, length: 1.0, call: Call::Enqueue, ..PLAIN }, 90, 1, 100.0),
        ];
        let ([noisy, one_off, regular, timer], _) = play_classes(&fixed(4, Some(80.0)), classes);
        check!(one_off.served > 0.95 && regular.served > 0.95, tenants, noisy, one_off, regular);
        check!(timer.longest_wait < 200.0, timer);
    }
}

#[test]
fn a_crowd_does_not_shut_out_a_regular_tenant() {
    let crowd = poisson(0.6, 0.0..20_000.0, |rng| keyed(1 + below(rng, 1 << 30), 4));
    let regular = poisson(0.06, 0.0..20_000.0, |_| keyed(0, 4));
    let ([crowd, regular], _) = play_classes(&fixed(4, Some(100.0)), [crowd, regular]);
    check!(regular.served * 60.0 > 6.0 && crowd.expired < 0.1, regular, crowd);
}

#[test]
fn one_long_task_does_not_freeze_its_lane_or_its_key() {
    let backlog = |first: Arrival| bursts(Arrival { call: Call::Enqueue, ..first }, 1, 20_000, 0.0);
    let requests =
        |first: Arrival| bursts(Arrival { at: 8200.0, length: 1.0, ..first }, 50, 1, 20.0);
    let (two_lanes, long) =
        (pool(4, 4, vec![lane(None); 2]), Arrival { at: 100.0, length: 8000.0, ..PLAIN });
    let batch = backlog(Arrival { lane: 1, length: 2.0, ..PLAIN });
    let ([_, _, after], _) = play_classes(&two_lanes, [batch, vec![long], requests(PLAIN)]);
    check!(after.longest_wait <= 2.0, after);

    let plain =
        poisson(0.2, 0.0..9000.0, |_| Arrival { length: 25.0, call: Call::TryExecute, ..PLAIN });
    let own = [0.4, 0.4, 20.0, 0.4].map(|length| Arrival { at: 500.0, length, ..keyed(1, 1) });
    let rules = pool(4, 4, vec![LaneRules { capacity: 32, ..lane(None) }]);
    let ([_, own], _) =
        play_classes(&rules, [plain, own.map(|it| Arrival { call: Call::Enqueue, ..it }).to_vec()]);
    check!(own.longest_wait < 4.5 * 8.0 * 25.0, own);
}

#[test]
fn keys_share_time_equally_and_lanes_by_weight() {
    let busy = |first: Arrival| {
        poisson(12.0 / first.length, 0.0..30_000.0, |_| Arrival { call: Call::TryExecute, ..first })
    };
    // The pool could grow, but has no cause to.
    let lanes = [10, 1].map(|weight| LaneRules { weight, ..lane(None) }).to_vec();
    let backlog = |lane| bursts(Arrival { lane, call: Call::TryExecute, ..PLAIN }, 1, 1000, 0.0);
    let ([heavy, light], _) = play_classes(&pool(2, 64, lanes), [backlog(0), backlog(1)]);
    check!(heavy.longest_wait < 0.7 * light.longest_wait, heavy, light);

    for (threads, long) in
        [1, 2, 3, 4, 5].into_iter().flat_map(|threads| [(threads, 50.0), (threads, 500.0)])
    {
        let tenant = |key, length| busy(Arrival { length, ..keyed(key, 8) });
        let rules = pool(threads, threads, vec![LaneRules { capacity: 64, ..lane(None) }]);
        let ([short, long_ones], _) = play_classes(&rules, [tenant(1, 5.0), tenant(2, long)]);
        let share = short.time / (short.time + long_ones.time);
        check!((0.44..0.56).contains(&share), threads, long, share);

        // The third lane leaves most of its share unused.
        let weighted = |weight, cap| LaneRules { weight, cap, capacity: 16, ..lane(None) };
        let lanes = vec![weighted(3, usize::MAX), weighted(1, usize::MAX), weighted(100, 1)];
        let in_lane = |lane, length| busy(Arrival { lane, length, ..PLAIN });
        for has_third in [false, true] {
            let third = if has_third { in_lane(2, 20.0) } else { Vec::new() };
            let all = threads + usize::from(has_third);
            let classes = [in_lane(0, 5.0), in_lane(1, long), third];
            let ([heavy, light, _], _) = play_classes(&pool(all, all, lanes.clone()), classes);
            let share = heavy.time / (heavy.time + light.time);
            check!((0.69..0.81).contains(&share), threads, long, has_third, share);
        }
    }
}
