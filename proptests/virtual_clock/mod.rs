//! The rules of a target delay, lanes and keys, held to their targets on a virtual clock.
//!
//! The targets are for 4 workers, and the load is scaled for 1 and 64. Where those cannot meet one,
//! the test says why and what holds instead. `--nocapture` shows every figure.

mod world;

use std::ops::{Range, RangeBounds};

use world::{ALWAYS, LaneSpec, Log, Ms, PLAIN, Source, World};

/// Workers, and how long to run them: fewer need longer to give a steady figure.
const POOLS: [(usize, Ms); 3] = [(1, 20_000.0), (4, 10_000.0), (64, 600.0)];

const SHEDDING: LaneSpec = LaneSpec { target_delay: Some(20.0), ..PLAIN };

/// Callers leave after this long.
const PATIENCE: Ms = 100.0;

/// The first burst comes before any task has been measured.
const WARM_UP: Ms = 200.0;

const QUIET_KEYS: usize = 5000;

/// Each figure is of the tasks that arrived `during` some time, unless it says otherwise.
impl Log {
    fn waits(&self, during: &Range<Ms>) -> Vec<Ms> {
        let runs = self.runs.iter().filter(|run| during.contains(&run.arrived));
        runs.map(|run| run.started - run.arrived).collect()
    }

    fn p99_wait(&self, during: &Range<Ms>) -> Ms {
        let mut waits = self.waits(during);
        let rank = waits.len() * 99 / 100;
        *waits.select_nth_unstable_by(rank, Ms::total_cmp).1
    }

    /// Refused or expired, as a percentage of all.
    fn lost(&self, during: &Range<Ms>) -> f64 {
        let lost = count(&self.refused, during) + count(&self.expired, during);
        100.0 * lost / (lost + self.waits(during).len() as f64)
    }

    /// As a percentage of the accepted.
    fn expiries(&self, during: &Range<Ms>) -> f64 {
        let expired = count(&self.expired, during);
        100.0 * expired / (expired + self.waits(during).len() as f64)
    }

    /// The percentage of the workers' time that went to tasks which ended `within` so long.
    fn time_share(&self, workers: usize, during: &Range<Ms>, within: Ms) -> f64 {
        let useful = self.runs.iter().filter(|run| run.ended - run.arrived <= within);
        let overlaps =
            useful.map(|run| (run.ended.min(during.end) - run.started.max(during.start)).max(0.0));
        100.0 * overlaps.sum::<Ms>() / (during.end - during.start) / workers as f64
    }
}

fn count(arrivals: &[Ms], during: &Range<Ms>) -> f64 {
    arrivals.iter().filter(|arrived| during.contains(arrived)).count() as f64
}

/// The figures of one test. All are shown before any fails it.
#[derive(Default)]
struct Figures(Vec<String>);

impl Figures {
    fn check(&mut self, workers: usize, what: &str, figure: f64, target: impl RangeBounds<f64>) {
        let line = format!("{workers:>2} workers, {what}: {figure:.2}");
        println!("{line}");
        if !target.contains(&figure) {
            self.0.push(line);
        }
    }

    #[track_caller]
    fn assert_met(self) {
        assert!(self.0.is_empty(), "off target: {:#?}", self.0);
    }
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn target_delay_keeps_an_overloaded_pool_useful() {
    let mut figures = Figures::default();
    for (workers, length) in POOLS {
        for load in [2.0, 10.0] {
            let log = &World::new(workers, &[SHEDDING], &[Source::new(load, 1.0)]).run(length)[0];
            let steady = &(WARM_UP..length);
            let goodput = log.time_share(workers, steady, PATIENCE);
            figures.check(workers, &format!("load {load}, goodput %"), goodput, 97.0..);
            // Ten tasks on one worker vary more than forty on four.
            let longest = if workers == 1 { 19.5 } else { 16.0 };
            figures.check(workers, "p99 wait", log.p99_wait(steady), ..=longest);
            figures.check(workers, "expired %", log.expiries(steady), ..=1.0);
        }
    }
    figures.assert_met();
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn target_delay_spares_a_pool_that_keeps_up() {
    let mut figures = Figures::default();
    for (workers, length) in POOLS {
        // One worker's queue of 20 is too short for the bursts of a load so near its capacity.
        for (load, most) in [(0.7, 0.1), (0.95, if workers == 1 { 6.0 } else { 1.0 })] {
            let log = &World::new(workers, &[SHEDDING], &[Source::new(load, 1.0)]).run(length)[0];
            figures.check(workers, &format!("load {load}, lost %"), log.lost(&ALWAYS), ..=most);
        }
    }
    figures.assert_met();
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn target_delay_follows_tasks_that_slow_down_and_recover() {
    let mut figures = Figures::default();
    for (workers, _) in POOLS {
        let (slow, after) = (300.0..1300.0, 1340.0..1640.0);
        let mut world = World::new(workers, &[SHEDDING], &[Source::new(0.7, 1.0)]);
        world.slowdown = (slow.clone(), 10.0);
        let log = &world.run(after.end)[0];
        figures.check(workers, "slow, goodput %", log.time_share(workers, &slow, PATIENCE), 95.0..);
        // One worker gets only 200 tasks in that time, so each is half a point.
        let most = if workers == 1 { 1.0 } else { 0.1 };
        figures.check(workers, "from 40 ms after, lost %", log.lost(&after), ..=most);
        figures.check(workers, "p99 wait", log.p99_wait(&after), ..=16.0);
    }
    figures.assert_met();
}

const WEIGHTED: [LaneSpec; 2] = [LaneSpec { weight: 3, ..PLAIN }, PLAIN];

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn backlogged_lanes_share_time_by_weight() {
    let mut figures = Figures::default();
    for (workers, length) in POOLS {
        let length = length.max(2000.0);
        let sources = [Source::new(1.2, 1.0), Source { lane: 1, ..Source::new(2.0, 100.0) }];
        let logs = World::new(workers, &WEIGHTED, &sources).run(length);
        let share = |lane: usize| logs[lane].time_share(workers, &(0.0..length), Ms::INFINITY);
        figures.check(workers, "weight 3, time %", share(0), 72.0..=78.0);
        figures.check(workers, "weight 1, time %", share(1), 22.0..=28.0);
    }
    figures.assert_met();
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn lone_lane_has_every_worker_and_is_not_starved_by_one_that_returns() {
    let mut figures = Figures::default();
    for (workers, _) in POOLS {
        let (alone, together) = (1000.0..11_000.0, 11_000.0..13_000.0);
        let sources = [
            Source { during: 0.0..100.0, ..Source::new(0.5, 1.0) },
            Source { lane: 1, ..Source::new(3.0, 100.0) },
            Source { during: together.clone(), ..Source::new(1.2, 1.0) },
        ];
        let logs = World::new(workers, &WEIGHTED, &sources).run(together.end);
        let share = |source: usize, during| logs[source].time_share(workers, during, Ms::INFINITY);
        figures.check(workers, "alone, time %", share(1, &alone), 98.0..);
        // In so short a time, a few long tasks shift the shares.
        figures.check(workers, "the one that stayed, time %", share(1, &together), 20.0..=35.0);
        figures.check(workers, "the one that returned, time %", share(2, &together), 65.0..=80.0);
    }
    figures.assert_met();
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn max_running_keeps_long_tasks_out_of_the_way() {
    let mut figures = Figures::default();
    for (workers, length) in POOLS {
        let lanes = [PLAIN, LaneSpec { max_running: 1, ..PLAIN }];
        let sources = [Source::new(0.4, 1.0), Source { lane: 1, ..Source::new(5.0, 100.0) }];
        let log = &World::new(workers, &lanes, &sources).run(length)[0];
        // A cap of 1 leaves no thread free if there is only one. Tasks then wait out the long ones.
        let longest = if workers == 1 { 500.0 } else { 5.0 };
        figures.check(workers, "capped rival, p99 wait", log.p99_wait(&ALWAYS), ..=longest);
        figures.check(workers, "refused %", log.lost(&ALWAYS), ..=0.0);
    }
    figures.assert_met();
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn noisy_tenants_leave_room_and_turns_for_quiet_ones() {
    let mut figures = Figures::default();
    for (workers, length) in POOLS {
        for (noisy, longest) in [(1, 5.0), (20, 20.0)] {
            let sources = [
                Source { keys: 0..QUIET_KEYS, ..Source::new(0.5, 1.0) },
                Source { keys: QUIET_KEYS..QUIET_KEYS + noisy, ..Source::new(5.0, 1.0) },
            ];
            let mut world = World::new(workers, &[PLAIN], &sources);
            world.concurrency = workers;
            let log = &world.run(length / 2.0)[0];
            // A quiet task waits for one turn of each noisy key, which takes one worker 4 times as long.
            let longest = if workers == 1 { 4.0 * longest } else { longest };
            let what = format!("{noisy} noisy, p99 wait");
            figures.check(workers, &what, log.p99_wait(&ALWAYS), ..=longest);
            figures.check(workers, "refused %", log.lost(&ALWAYS), ..=0.1);
        }
    }
    figures.assert_met();
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn hot_keys_with_long_tasks_hold_up_no_others() {
    let mut figures = Figures::default();
    let [one, four, many] = POOLS;
    for ((workers, length), hot, longest, refused) in [
        // No task is interrupted, and one in a hundred of the long ones takes over 90 ms.
        (one, 2, 130.0, 0.1),
        (four, 8, 50.0, 0.1),
        (many, 8, 50.0, 0.1),
        // Full keys leave free as many places as each of them has waiting. Of 1,024, that is now 8,
        // which the others' bursts overrun.
        (many, 128, 50.0, 20.0),
    ] {
        // Each hot key is offered twice what it could run on a worker of its own.
        let load = (2 * hot) as f64 / workers as f64;
        let sources = [
            Source { keys: 0..QUIET_KEYS, ..Source::new(0.4, 1.0) },
            Source { keys: QUIET_KEYS..QUIET_KEYS + hot, ..Source::new(load, 20.0) },
        ];
        let log = &World::new(workers, &[PLAIN], &sources).run(length)[0];
        figures.check(workers, &format!("{hot} hot, p99 wait"), log.p99_wait(&ALWAYS), ..=longest);
        figures.check(workers, "refused %", log.lost(&ALWAYS), ..=refused);
    }
    figures.assert_met();
}
