//! What the dispatcher counts and reports.

use super::*;

#[test]
fn an_id_survives_being_a_word() {
    let mut pool = Pool::managed(1, 1, &[LANE]);
    for id in pool.add::<3>(pool.plain(0)) {
        assert_eq!(Id::from_bits(id.to_bits()), id);
    }
}

#[test]
fn time_never_runs_backwards() {
    let mut pool = Pool::direct(1, 1, &[LANE]);
    pool.pass(10);
    pool.world.now = at(5);
    assert_eq!(pool.with(|it| it.now()), at(10));
}

#[test]
fn only_a_target_a_service_or_a_blocked_thread_needs_the_time() {
    let [mut blocked, mut served] = [(); 2].map(|()| Pool::managed(1, 1, &[room(0)]));
    let task = blocked.run(blocked.plain(0));
    assert!(!blocked.dispatcher.needs_the_time());
    assert!(!blocked.block(worker_in(task), Target::Lane(0)).may_deadlock);
    assert_eq!(blocked.dispatcher.blocked(), 1);
    served.ask::<2>(served.plain(0), Kind::Service);
    for pool in [blocked, served, Pool::direct(1, 1, &[TIMED])] {
        assert!(pool.dispatcher.needs_the_time());
    }
}

#[test]
fn tasks_permits_and_waiters_are_each_counted() {
    let mut pool = Pool::managed(1, 1, &[room(5)]);
    let plain = pool.plain(0);
    pool.add::<3>(plain);
    pool.ask::<3>(plain, Kind::Permit);
    assert!(!pool.outlook().has_waiters);
    pool.add::<2>(plain);
    pool.ask::<1>(plain, Kind::Permit);
    pool.ask::<2>(plain, Kind::Service);
    let (outlook, Figures { active, queued, waiting, permits, .. }) =
        (pool.outlook(), pool.figures(0));
    // Of the services, only the first is owed a place.
    assert_eq!((outlook.claims, outlook.work.tasks, outlook.has_waiters), (10, 5, true));
    assert_eq!((active, queued, waiting, permits), (1, 2, 5, 3));
}

#[test]
fn an_idle_worker_is_counted_for_one_lane_only() {
    let mut pool = Pool::managed(1, 1, &[LANE, LANE]);
    (0..2).for_each(|lane| _ = pool.add::<1>(pool.plain(lane)));
    assert_eq!([0, 1].map(|lane| pool.figures(lane).active), [1, 0]);
}

#[test]
fn a_key_is_forgotten_once_it_has_been_idle_for_long_enough() {
    let mut pool = Pool::managed(1, 1, &[LANE]);
    let (_, key) = (pool.key(1, 1), pool.key(2, 1));
    pool.add::<1>(key);
    pool.order::<1>(1000);
    assert_eq!((pool.pass(3999).alarm, pool.told()), (at(5000), vec![]));
    assert_eq!((pool.pass(1).alarm, pool.told()), (at(6000), vec![Forgot(1)]));
    assert_eq!((pool.pass(1000).alarm, pool.told()), (Tick::NEVER, vec![Forgot(2)]));
}

#[test]
fn idle_keys_are_forgotten_early_in_a_crowd_and_at_shutdown() {
    let mut pool = Pool::managed(1, 1, &[LANE]);
    (0..=4096).for_each(|key| _ = pool.key(key, 1));
    assert_eq!(pool.told(), [Forgot(0)]);
    pool.world.is_running = false;
    assert_eq!(pool.told().len(), 4096);
}

#[test]
fn a_waiter_is_told_how_many_tasks_are_ahead_of_its_place() {
    let mut pool = Pool::managed(1, 1, &[room(4)]);
    let [first, ..] = pool.add::<5>(pool.plain(0));
    pool.ask::<1>(pool.plain(0), Kind::Permit);
    let (.., effects) = pool.dispatcher.step(pool.world, |it| it.withdraw(first));
    assert!(matches!(effects[..], [Effect::Wake(5, 3)]));
}

#[test]
fn a_cause_that_nobody_heard_is_handed_out_to_be_dropped() {
    let mut pool = Pool::managed(1, 1, &[room(0)]);
    let [_, waiter] = pool.ask(pool.plain(0), Kind::Permit);
    pool.with(|it| it.give_up(waiter));
    let (.., effects) = pool.dispatcher.step(pool.world, |it| it.withdraw(waiter));
    assert!(matches!(effects[..], [Effect::DropCause(_)]));
}
