//! The rule for deadlock.

use super::*;

#[test]
fn a_waiter_is_refused_only_if_the_task_that_the_other_thread_awaits_is_stuck() {
    for (awaited, is_stuck) in [(0, true), (1, true), (2, false)] {
        let mut pool = Pool::managed(2, 2, &[room(1), LANE]);
        let plain = pool.plain(0);
        let [waiter, joiner, queued] = pool.add(plain);
        assert_eq!([pool.start(), pool.start()], [waiter, joiner]);
        let elsewhere = pool.with(|it| it.try_turn(it.unkeyed(1), Caller::default())).unwrap();
        pool.block(worker_in(joiner), Target::Task([waiter, queued, elsewhere][awaited]));
        assert_eq!(pool.deadlocks(worker_in(waiter), plain), is_stuck, "{awaited}");
    }
}

#[test]
fn a_join_of_a_direct_task_may_be_over_while_another_thread_is_resolving() {
    for (resolving, own, is_stuck) in [(0, 0, true), (1, 0, false), (1, 1, true)] {
        let mut pool = Pool::direct(2, 2, &[room(1)]);
        (pool.world.direct.tasks, pool.world.resolving) = (3, resolving);
        let worker = Caller { is_worker: true, turn: None, resolving: 0 };
        pool.block(worker, Target::Lane(0));
        assert_eq!(pool.deadlocks(Caller { resolving: own, ..worker }, pool.plain(0)), is_stuck);
    }
}

#[test]
fn a_start_that_is_under_way_may_yet_make_room_though_others_have_failed() {
    for starting in [0, 1] {
        let mut pool = Pool::managed(1, 2, &[room(0)]);
        let plain = pool.plain(0);
        pool.add::<2>(plain);
        (pool.world.starting, pool.world.starts_fail) = (starting, true);
        let task = pool.start();
        assert_eq!(pool.deadlocks(worker_in(task), plain), starting == 0);
    }
}

#[test]
fn a_free_worker_will_clear_the_places_of_dead_tasks() {
    for (dead, permits) in [(2, 0), (0, 2)] {
        let mut pool = Pool::direct(2, 2, &[room(1)]);
        pool.world.direct = Direct { tasks: 1, dead, permits };
        let worker = Caller { is_worker: true, turn: None, resolving: 0 };
        assert_eq!(pool.deadlocks(worker, pool.plain(0)), dead == 0);
    }
}

#[test]
fn a_join_that_has_a_time_limit_or_awaits_a_moving_lane_will_end() {
    for (lane, is_timed, is_stuck) in [(0, false, true), (0, true, false), (1, false, false)] {
        let mut pool = Pool::managed(2, 2, &[room(0), LANE]);
        let [waiter, joiner] = [(); 2].map(|()| pool.run(pool.plain(0)));
        pool.with(|it| it.try_turn(it.unkeyed(1), Caller::default()));
        let (caller, target) = (worker_in(joiner), Target::Lane(lane));
        let sleeper = Some((0, Rc::new(Cell::new(Some(target)))));
        pool.with(|it| it.block(Wait { sleeper, caller, target, is_timed }));
        assert_eq!(pool.deadlocks(worker_in(waiter), pool.plain(0)), is_stuck);
    }
}

#[test]
fn a_direct_pool_that_can_grow_has_room_coming() {
    let mut pool = Pool::direct(1, 2, &[room(0)]);
    pool.world.direct.tasks = 1;
    assert!(!pool.deadlocks(Caller { is_worker: true, ..Caller::default() }, pool.plain(0)));
}

#[test]
fn other_tasks_help_a_stuck_key_only_if_their_places_would_be_enough() {
    for has_a_place in [true, false] {
        let mut pool = Pool::managed(2, 2, &[room(2)]);
        let (key, plain) = (pool.key(0, 1), pool.plain(0));
        let task = pool.run(key);
        pool.ask::<2>(plain, Kind::Permit);
        pool.ask::<1>(plain, if has_a_place { Kind::Task } else { Kind::Permit });
        pool.with(|it| it.try_turn(plain, Caller::default()));
        assert_eq!(pool.deadlocks(worker_in(task), key), !has_a_place);
    }
}

#[test]
fn a_task_of_the_waiter_s_own_flow_can_make_room_for_a_key() {
    let mut pool = Pool::managed(2, 2, &[room(0)]);
    let (key, [waiter, _]) = (pool.key(0, 1), [(); 2].map(|()| pool.run(pool.plain(0))));
    assert!(!pool.deadlocks(worker_in(waiter), key));
}

#[test]
fn tasks_in_the_ring_do_not_move_a_key() {
    let mut pool = Pool::managed(2, 2, &[room(1)]);
    let key = pool.key(0, 1);
    let [task, _] = [pool.run(key), pool.add::<1>(key)[0]];
    pool.world.direct.tasks = 2;
    assert!(pool.deadlocks(worker_in(task), key));
}

#[test]
fn a_task_that_an_outsider_awaits_makes_room_on_the_waiter_s_turn() {
    for is_keyed in [false, true] {
        let cap = if is_keyed { 3 } else { 2 };
        let mut pool = Pool::managed(3, 3, &[LaneRules { cap, ..room(1) }]);
        let flow = if is_keyed { pool.key(0, 2) } else { pool.plain(0) };
        let ([waiter, joiner], [queued]) = ([(); 2].map(|()| pool.run(flow)), pool.add(flow));
        assert!(pool.block(Caller::default(), Target::Task(queued)).is_calm);
        pool.block(worker_in(joiner), Target::Task(waiter));
        assert!(!pool.deadlocks(worker_in(waiter), flow));
    }
}

#[test]
fn a_keyed_task_that_joins_a_direct_one_is_stuck_only_once_that_one_is() {
    let mut pool = Pool::managed(3, 3, &[room(1)]);
    let keys = [0, 1].map(|key| pool.key(key, 1));
    let [joiner, waiter] = keys.map(|key| pool.run(key));
    pool.add::<1>(keys[0]);
    pool.world.direct.tasks = 1;
    pool.block(worker_in(joiner), Target::Lane(0));
    assert!(!pool.deadlocks(worker_in(waiter), keys[0]));
    assert!(pool.deadlocks(Caller { is_worker: true, ..Caller::default() }, keys[0]));
}

#[test]
fn a_helper_needs_no_other_thread_to_end_its_wait() {
    let mut pool = Pool::managed(2, 2, &[LaneRules { cap: 1, ..LANE }, room(0)]);
    let (capped, key, plain) = (pool.plain(0), pool.key(0, 2), pool.plain(1));
    let [helper, waiter] = [(); 2].map(|()| pool.run(plain));
    pool.with(|it| it.try_turn(key, Caller::default())).unwrap();
    let [queued] = pool.add(capped);
    pool.block(worker_in(helper), Target::Turn(queued));
    assert!(!pool.deadlocks(worker_in(waiter), plain));
}

#[test]
fn a_keys_turn_will_be_lent_once_its_lane_has_one() {
    let lanes = [LaneRules { cap: 3, ..LANE }, LaneRules { cap: 1, ..room(0) }];
    let mut pool = Pool::managed(8, 8, &lanes);
    let (plain, key, other) = (pool.plain(1), pool.key(0, 2), pool.plain(0));
    let [joiner, waiter, _at_work, holder] = [key, key, other, plain].map(|flow| pool.run(flow));
    let [queued] = pool.add(key);
    pool.block(worker_in(holder), Target::Task(queued));
    pool.block(worker_in(joiner), Target::Task(holder));
    assert!(!pool.deadlocks(worker_in(waiter), plain));
}

#[test]
fn waiters_whose_room_takes_the_end_of_several_of_them_are_refused_too() {
    let lanes = |cap| [LaneRules { cap, ..room(0) }, LANE];
    let mut pool = Pool::managed(4, 4, &lanes(3));
    let ([one, other, third, wanted], elsewhere) =
        ([0, 1, 2, 3].map(|key| pool.key(key, 1)), pool.plain(1));
    let [first, second, _at_work, behind] =
        [one, other, third, elsewhere].map(|flow| pool.run(flow));
    assert!([first, second, behind].iter().all(|&it| !pool.deadlocks(worker_in(it), wanted)));
    pool.with(|it| it.reconfigure(rules(4, &lanes(1))));
    assert_eq!(pool.told(), [Refused(5), Refused(4)]);
}

#[test]
fn a_chain_of_waiters_that_ends_at_an_unused_permit_is_no_deadlock() {
    let capped = LaneRules { cap: 1, ..room(0) };
    let mut pool = Pool::managed(2, 2, &[LANE, capped, capped]);
    let [plain, middle, last] = [0, 1, 2].map(|lane| pool.plain(lane));
    pool.ask::<1>(last, Kind::Permit);
    let [first, second] = [plain, middle].map(|flow| pool.run(flow));
    assert!(!pool.deadlocks(worker_in(second), last));
    assert!(!pool.deadlocks(worker_in(first), middle));
    assert_eq!(pool.figures(2).waiting, 1);
}

#[test]
fn a_task_that_no_lane_has_may_be_the_one_that_an_outside_waiter_is_running() {
    for (has_a_turn, is_worker) in [(false, false), (true, false), (false, true)] {
        let mut pool = Pool::managed(2, 2, &[LaneRules { cap: 1, ..room(0) }, LANE, LANE]);
        let (key, plain, elsewhere) = (pool.key(0, 1), pool.plain(0), pool.plain(1));
        let joiner = pool.run(key);
        let turn = has_a_turn.then(|| pool.with(|it| it.try_turn(elsewhere, Caller::default())));
        pool.world.resolving = 1;
        pool.block(worker_in(joiner), Target::Lane(2));
        let waiter = Caller { is_worker, turn: turn.flatten(), resolving: 1 };
        assert_eq!(pool.deadlocks(waiter, plain), !has_a_turn && !is_worker);
    }
}

#[test]
fn an_awaited_task_of_an_ordered_key_makes_room_only_if_its_key_is_not_running() {
    for is_running in [false, true] {
        let mut pool = Pool::managed(2, 2, &[LaneRules { cap: 1, ..room(1) }]);
        let (key, plain) = (pool.key(0, 1), pool.plain(0));
        let (waiter, [queued]) = (pool.run(if is_running { key } else { plain }), pool.add(key));
        pool.block(Caller::default(), Target::Task(queued));
        assert_eq!(pool.deadlocks(worker_in(waiter), plain), is_running);
    }
}
