//! How many threads are wanted.

use super::*;

#[test]
fn a_plain_queue_that_is_over_its_capacity_grows_only_to_make_up_for_a_failed_start() {
    let mut pool = Pool::direct(1, 8, &[room(2)]);
    pool.world.direct.tasks = 5;
    assert_eq!(pool.outlook().wanted, 1);
    assert_eq!(pool.with(|it| it.start_failed(&Cause::ZeroPeriod, true)), 3);
    assert_eq!(pool.outlook().wanted, 3);
    pool.world.started = 3;
    pool.outlook();
    pool.world.direct.tasks = 7;
    assert_eq!(pool.outlook().wanted, 3);
}

#[test]
fn a_service_is_given_a_place_before_its_thread() {
    for (kind, wanted) in [(Kind::Permit, 1), (Kind::Service, 2)] {
        let mut pool = Pool::direct(1, 8, &[room(1)]);
        pool.world.direct.tasks = wanted;
        pool.ask::<1>(pool.plain(0), kind);
        pool.world.direct.tasks = 2;
        assert_eq!(pool.outlook().wanted, wanted);
    }
}

#[test]
fn a_managed_pool_grows_for_the_tasks_that_overfill_its_queue() {
    let mut pool = Pool::managed(1, 8, &[room(2)]);
    pool.run(pool.plain(0));
    let wanted = [(); 4].map(|()| (pool.add::<1>(pool.plain(0)), pool.outlook().wanted).1);
    assert_eq!(wanted, [1, 1, 2, 3]);
}

#[test]
fn a_lane_with_work_and_nothing_running_gets_a_thread() {
    let mut pool = Pool::managed(1, 8, &[LANE, LANE]);
    pool.run(pool.plain(0));
    pool.add::<3>(pool.plain(1));
    assert_eq!(pool.outlook().wanted, 2);
}

#[test]
fn tasks_that_have_waited_for_a_third_of_the_target_get_threads() {
    let mut pool = Pool::managed(1, 8, &[LaneRules { target: Some(millis(300)), ..LANE }]);
    let plain = pool.plain(0);
    let first = pool.run(plain);
    assert_eq!(pool.outlook().alarm, Tick::NEVER);
    pool.with(|it| {
        let request = call(plain, Kind::Task, Patience::None);
        [0, 1].map(|job| it.offer(request, |_, _| Some(job)).unwrap())
    });
    assert_eq!(pool.outlook().alarm, at(100));
    assert_eq!([99, 1].map(|time| pool.pass(time).wanted), [1, 3]);
    pool.with(|it| (it.finish(first, true), it.next().is_some()));
    assert_eq!(pool.outlook().wanted, 2);
}

#[test]
fn a_key_gets_one_more_thread_where_it_would_otherwise_meet_its_share() {
    for (starting, wanted) in [(0, [1, 1, 2, 3]), (1, [1, 1, 1, 3])] {
        let mut pool = Pool::managed(1, 8, &[room(4)]);
        let key = pool.key(0, 8);
        pool.run(pool.plain(0));
        pool.world.starting = starting;
        let add = |_| {
            pool.add::<1>(key);
            let wanted = pool.outlook().wanted;
            pool.world.starting = pool.world.starting.max(wanted - 1);
            wanted
        };
        assert_eq!([(); 4].map(add), wanted);
    }
}

#[test]
fn a_refusal_gets_threads_for_all_that_could_run() {
    let mut pool = Pool::managed(1, 2, &[room(8)]);
    let key = pool.key(0, 1);
    pool.run(key);
    pool.add::<1>(pool.plain(0));
    pool.add::<4>(key);
    assert_eq!(pool.outlook().wanted, 1);
    assert!(pool.try_add(key).is_err());
    assert_eq!(pool.outlook().wanted, 2);
}

#[test]
fn while_anybody_waits_for_room_each_new_task_gets_a_thread() {
    let mut pool = Pool::managed(1, 2, &[room(8)]);
    let key = pool.key(0, 1);
    pool.run(key);
    pool.add::<6>(key);
    pool.add::<1>(pool.plain(0));
    assert_eq!(pool.outlook().wanted, 2);
}

#[test]
fn a_task_that_comes_while_an_earlier_one_is_late_gets_a_thread_of_its_own() {
    let mut pool = Pool::managed(1, 8, &[LaneRules { target: Some(millis(300)), ..LANE }]);
    let plain = pool.plain(0);
    let _tasks = (pool.run(plain), pool.add::<1>(plain));
    pool.pass(10);
    pool.add::<1>(plain);
    let outlooks = [89, 1, 99, 1].map(|time| pool.pass(time));
    assert_eq!(outlooks.map(|it| it.wanted), [1, 2, 2, 3]);
    assert_eq!(outlooks.map(|it| it.alarm), [at(100), at(200), at(200), Tick::NEVER]);
}

#[test]
fn a_key_that_lighter_ones_keep_passing_gets_a_thread_within_half_the_target() {
    let mut pool = Pool::managed(1, 4, &[LaneRules { target: Some(millis(300)), ..LANE }]);
    let [heavy, light, other] = [0, 1, 2].map(|key| pool.key(key, 4));
    let long = pool.run(heavy);
    pool.pass(90);
    let _tasks = [light, other].map(|key| pool.add::<1>(key));
    pool.finish(long);
    let ([passed], mut running) = (pool.add(heavy), pool.start());
    let waited = (1..300).find(|round| {
        pool.pass(1);
        pool.finish(running);
        pool.add::<1>([other, light][round % 2]);
        running = pool.start();
        assert_ne!(running, passed, "after {round} ms");
        pool.outlook().wanted > 1
    });
    assert!((100..=150).contains(&waited.unwrap()), "{waited:?}");
}

#[test]
fn keys_that_have_been_ready_for_too_long_each_get_a_thread_at_once() {
    let mut pool = Pool::managed(1, 16, &[LaneRules { target: Some(millis(300)), ..LANE }]);
    let plain = pool.plain(0);
    let _running = pool.run(plain);
    for key in 0..4 {
        let key = pool.key(key, 1);
        pool.add::<1>(key);
    }
    // As if newer tasks had passed them, and ended.
    let wanted = [(); 2].map(|()| {
        pool.with(|it| it.count_ends(plain, Ends { ran: 100, ..Ends::default() }));
        pool.pass(50).wanted
    });
    assert_eq!(wanted, [1, 5]);
}

#[test]
fn one_turn_to_lend_needs_one_thread_however_many_await_it() {
    let mut pool = Pool::managed(1, 16, &[LaneRules { cap: 1, ..LANE }, LANE]);
    let [capped, other] = [0, 1].map(|lane| pool.plain(lane));
    let (holder, queued) = (pool.run(capped), pool.add::<4>(capped));
    pool.world.started = 2;
    let _backlog = (pool.run(other), pool.add::<8>(other));
    queued.into_iter().for_each(|task| _ = pool.block(Caller::default(), Target::Task(task)));
    assert_eq!(pool.block(worker_in(holder), Target::Lane(1)).wanted, 3);
}

#[test]
fn after_a_shutdown_only_a_managed_pool_goes_on_growing_to_core() {
    for (mut pool, wanted) in [(Pool::direct(1, 4, &[LANE]), 1), (Pool::managed(1, 4, &[LANE]), 3)]
    {
        pool.with(|it| it.reconfigure(Rules { core: 4, ..rules(4, &[LANE]) }));
        pool.world.direct.tasks = 3;
        assert_eq!(pool.outlook().wanted, 3);
        pool.world.is_running = false;
        assert_eq!(pool.outlook().wanted, wanted);
    }
}

#[test]
fn a_queued_task_gets_a_thread_beyond_core_if_a_task_awaits_it() {
    let mut pool = Pool::managed(1, 4, &[LANE]);
    let plain = pool.plain(0);
    let (joiner, [first, second, _]) = (pool.run(plain), pool.add(plain));
    pool.block(Caller::default(), Target::Task(first));
    assert_eq!(pool.block(worker_in(joiner), Target::Task(second)).wanted, 2);
}

#[test]
fn keys_that_were_passed_over_get_no_more_threads_than_their_lane_can_use() {
    let timed = LaneRules { cap: 3, target: Some(millis(300)), ..LANE };
    for (keys, started, wanted) in [(1, 2, 3), (4, 2, 4), (4, 3, 2)] {
        let mut pool = Pool::managed(started, 16, &[timed, LANE]);
        let [plain, other] = [0, 1].map(|lane| pool.plain(lane));
        let _running = [plain, other].map(|flow| pool.run(flow));
        let elsewhere = pool.with(|it| it.keyed(Id::default(), (1, 8), || 9));
        let _queued = (pool.add::<8>(elsewhere), pool.add::<1>(plain));
        for key in 0..keys {
            let key = pool.key(key, 1);
            pool.add::<1>(key);
        }
        pool.with(|it| it.count_ends(plain, Ends { ran: 100, ..Ends::default() }));
        pool.pass(50);
        pool.with(|it| it.count_ends(plain, Ends { ran: 100, ..Ends::default() }));
        assert_eq!(pool.pass(50).wanted, wanted, "{keys} keys, {started} threads");
    }
}
