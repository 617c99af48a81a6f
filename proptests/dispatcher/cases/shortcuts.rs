//! When a step may be short or be put off, and when a turn may be passed on.

use super::*;
use crate::dispatch::Work;

fn short_step(pool: &mut Pool, events: impl FnOnce(&mut Dispatcher)) -> Option<Work> {
    assert!(pool.outlook().is_calm);
    pool.dispatcher.short_step(pool.world.now, events, |_, _| ()).1
}

#[test]
fn a_pool_is_calm_from_its_first_task_until_its_last_has_ended() {
    for max in [2, 3] {
        let mut pool = Pool::managed(2, max, &[LANE]);
        assert!(!pool.outlook().is_calm);
        let [first, second] = [(); 2].map(|()| pool.run(pool.plain(0)));
        let work = short_step(&mut pool, |it| it.finish(first, true));
        assert_eq!(work, Some(Work { startable: 0, demand: 1, tasks: 1 }));
        assert_eq!(short_step(&mut pool, |it| it.finish(second, true)), None);
    }
}

#[test]
fn idle_keys_end_the_calm_only_to_set_an_alarm_or_to_be_forgotten() {
    let mut pool = Pool::managed(1, 1, &[LANE]);
    pool.run(pool.plain(0));
    let mut ends_it =
        |key| short_step(&mut pool, |it| _ = it.keyed(Id::default(), (0, 1), || key)).is_none();
    assert_eq!(Vec::from_iter((0..=4096).filter(|&key| ends_it(key))), [0, 4096]);
}

#[test]
fn only_jobs_wait_in_a_plain_pool_with_all_its_threads_and_nobody_to_tell() {
    let only_jobs_wait = |mut pool: Pool, kinds: &[Kind]| {
        pool.world.direct.tasks = 200;
        kinds.iter().for_each(|&kind| _ = pool.ask::<1>(pool.plain(0), kind));
        let outlook = pool.outlook();
        assert_eq!(outlook.wants_places, !kinds.is_empty());
        outlook.only_jobs_wait
    };
    let plain = || Pool::direct(2, 2, &[LANE]);
    assert!(only_jobs_wait(plain(), &[Kind::Task]));
    for kinds in
        [&[][..], &[Kind::Service], &[Kind::Task, Kind::Permit], &[Kind::Task, Kind::Service]]
    {
        assert!(!only_jobs_wait(plain(), kinds), "{kinds:?}");
    }
    for pool in
        [Pool::managed(2, 2, &[LANE]), Pool::direct(1, 2, &[LANE]), Pool::direct(2, 2, &[TIMED])]
    {
        assert!(!only_jobs_wait(pool, &[Kind::Task]));
    }
}

#[test]
fn workers_take_the_rings_tasks_first_unless_there_is_a_cap() {
    for (cap, direct, defers) in [(usize::MAX, 1, true), (usize::MAX, 0, false), (1, 1, false)] {
        let mut pool = Pool::managed(1, 1, &[LaneRules { cap, ..LANE }]);
        pool.world.direct.tasks = direct;
        assert_eq!(pool.with(|it| it.defers_to_the_ring()), defers);
    }
}

#[test]
fn a_turn_is_passed_on_beside_a_lane_that_has_its_share_too() {
    let mut pool = Pool::managed(1, 1, &[LANE, LANE]);
    let running = pool.run(pool.plain(0));
    [0, 1].into_iter().for_each(|lane| _ = pool.add::<1>(pool.plain(lane)));
    assert!(pool.with(|it| it.pass_on(running, |_| true)).is_some());
}

#[test]
fn a_turn_is_not_passed_on_while_a_rival_is_owed_the_thread() {
    for by_key in [false, true] {
        let mut pool = Pool::managed(2, 2, &[LANE, LANE]);
        let [busy, quiet] = [0, 1].map(|it| if by_key { pool.key(it, 8) } else { pool.plain(it) });
        let [first, second] = [(); 2].map(|()| pool.run(busy));
        pool.add::<3>(busy);
        let passes = |pool: &mut Pool| pool.with(|it| it.pass_on(first, |_| true)).is_some();
        assert!(passes(&mut pool));
        pool.add::<1>(quiet);
        assert!(!passes(&mut pool));
        // With one thread, it has no more than its share.
        pool.finish(second);
        assert!(passes(&mut pool));
    }
}

#[test]
fn a_turn_is_not_passed_on_between_keys_and_tasks_with_none() {
    for key_runs in [false, true] {
        let mut pool = Pool::managed(1, 1, &[LANE]);
        let (key, plain) = (pool.key(0, 1), pool.plain(0));
        let (own, other) = if key_runs { (key, plain) } else { (plain, key) };
        let running = pool.run(own);
        pool.add::<1>(other);
        pool.add::<1>(own);
        assert_eq!(pool.with(|it| it.pass_on(running, |_| true)), None);
    }
}
