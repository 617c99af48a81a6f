//! What starts next, and on whose turn.

use super::*;

#[test]
fn a_turn_is_free_only_under_both_caps_or_once_every_holder_is_blocked() {
    let mut pool = Pool::managed(4, 4, &[LaneRules { cap: 3, ..LANE }]);
    let (key, plain) = (pool.key(0, 2), pool.plain(0));
    let try_turn = |pool: &mut Pool, flow| pool.with(|it| it.try_turn(flow, Caller::default()));
    let turns = [key, key, key, plain, plain].map(|flow| try_turn(&mut pool, flow));
    assert_eq!(turns.map(|turn| turn.is_some()), [true, true, false, true, false]);
    for turn in turns.into_iter().filter(Option::is_some) {
        assert!(try_turn(&mut pool, key).is_none());
        pool.block(Caller { turn, ..Caller::default() }, Target::Lane(0));
    }
    assert_eq!([(); 2].map(|()| try_turn(&mut pool, key).is_some()), [true, false]);
}

#[test]
fn a_joiner_is_given_the_earlier_tasks_of_an_ordered_key_only_if_it_takes_them() {
    let mut pool = Pool::managed(1, 1, &[LANE]);
    let key = pool.key(0, 1);
    let [first, second] = pool.add(key);
    let mut start = |takes_earlier| {
        let started = pool.with(|it| it.start_now(second, Caller::default(), takes_earlier))?;
        pool.finish(started.id);
        Some(started.id)
    };
    assert_eq!([start(false), start(true), start(false)], [None, Some(first), Some(second)]);
}

#[test]
fn a_joiner_lends_its_turn_to_the_task_that_it_awaits() {
    for (cap, concurrency) in [(2, 8), (usize::MAX, 2)] {
        let mut pool = Pool::managed(2, 4, &[LaneRules { cap, ..LANE }]);
        let key = pool.key(0, concurrency);
        let [parent, _] = [(); 2].map(|()| pool.run(key));
        let [other, child] = pool.add(key);
        // An outsider has no turn to lend, and one holder is still at work.
        assert_eq!(pool.block(Caller::default(), Target::Task(other)).work.startable, 0);
        let outlook = pool.block(worker_in(parent), Target::Task(child));
        assert_eq!((outlook.work.startable, outlook.wanted), (1, 3));
        pool.world.started = 3;
        assert_eq!((pool.start(), pool.outlook().work.startable), (child, 0));
    }
}

#[test]
fn a_batch_that_waits_for_a_turn_counts_as_waiting_in_its_lane() {
    let mut pool = Pool::managed(1, 1, &[LANE, LaneRules { cap: 1, ..LANE }]);
    let flow = pool.plain(1);
    pool.run(flow);
    let guest = pool.with(|it| it.guest(flow));
    pool.block(Caller::default(), Target::Turn(guest));
    assert_eq!([0, 1].map(|lane| pool.figures(lane).waiting), [0, 1]);
}

#[test]
fn keys_and_tasks_with_no_key_start_in_order_of_arrival() {
    let mut pool = Pool::managed(1, 1, &[LANE]);
    let flows = [pool.plain(0), pool.key(0, 1), pool.plain(0), pool.key(1, 1)];
    let tasks = flows.map(|flow| pool.add::<1>(flow)[0]);
    assert_eq!(pool.order(1), tasks);
}

#[test]
fn a_key_whose_task_had_expired_keeps_its_spot() {
    for has_run in [false, true] {
        let mut pool = Pool::managed(1, 1, &[LANE]);
        let key = pool.key(0, 1);
        let ([_, keyed], [plain]) = (pool.add(key), pool.add(pool.plain(0)));
        let first = pool.start();
        pool.with(|it| it.finish(first, has_run));
        assert_eq!(pool.start(), if has_run { plain } else { keyed });
    }
}

#[test]
fn a_lane_or_a_key_earns_no_credit_by_being_idle() {
    for is_keyed in [false, true] {
        let mut pool = Pool::managed(1, 1, &[LANE, LANE]);
        let [busy, idle] = [0, 1].map(|it| if is_keyed { pool.key(it, 1) } else { pool.plain(it) });
        pool.add::<30>(busy);
        pool.order::<20>(10);
        let late = pool.add::<10>(idle);
        let turns = pool.order::<10>(10).into_iter().filter(|id| late.contains(id)).count();
        assert!((5..=6).contains(&turns), "{turns}");
    }
}

#[test]
fn a_new_thread_serves_a_lane_that_has_none() {
    for (started, lane) in [(2, 0), (3, 1)] {
        let mut pool = Pool::managed(2, 3, &[LaneRules { weight: 9, ..LANE }, LANE]);
        let [first, _] = [0, 1].map(|lane| pool.add::<3>(pool.plain(lane))[0]);
        assert_eq!(pool.start(), first);
        pool.order::<1>(10);
        pool.world.started = started;
        assert_eq!(pool.with(Dispatcher::next).unwrap().lane, lane);
    }
}

#[test]
fn lanes_share_one_thread_by_weight() {
    let mut pool = Pool::managed(1, 1, &[6, 2].map(|weight| LaneRules { weight, ..LANE }));
    let [heavy, _] = [0, 1].map(|lane| pool.add::<40>(pool.plain(lane)));
    assert_eq!(pool.order::<40>(10).iter().filter(|id| heavy.contains(id)).count(), 30);
}

#[test]
fn a_lane_or_a_key_keeps_its_whole_threads_whatever_it_has_used() {
    for is_keyed in [false, true] {
        let mut pool = Pool::managed(6, 6, &[LaneRules { weight: 2, ..LANE }; 3]);
        let flows = [0, 1].map(|it| if is_keyed { pool.key(it, 6) } else { pool.plain(it) });
        let [tasks, _] = flows.map(|flow| pool.add::<6>(flow));
        (0..6).for_each(|_| _ = pool.start());
        pool.pass(100);
        pool.finish(tasks[0]);
        assert_eq!(pool.start(), tasks[3]);
    }
}

#[test]
fn a_worker_that_is_in_no_task_has_no_turn_to_lend() {
    let mut pool = Pool::managed(2, 2, &[LaneRules { cap: 1, ..LANE }]);
    let [_, queued] = pool.add(pool.plain(0));
    pool.start();
    let worker = Caller { is_worker: true, ..Caller::default() };
    assert!(pool.with(|it| it.start_now(queued, worker, false)).is_none());
}

#[test]
fn keys_that_start_together_are_each_charged_their_usual_time() {
    let mut pool = Pool::managed(1, 1, &[LANE]);
    let [slow, quick] = [0, 1].map(|key| pool.key(key, 100));
    let slow_tasks = pool.add::<30>(slow);
    pool.add::<70>(quick);
    for _ in 0..60 {
        let task = pool.start();
        pool.pass(if slow_tasks.contains(&task) { 30 } else { 10 });
        pool.finish(task);
    }
    let started = [(); 16].map(|()| pool.start());
    let slow_ones = started.iter().filter(|task| slow_tasks.contains(task)).count();
    // A quarter, or a little more while its mean is still rising.
    assert!((4..=5).contains(&slow_ones), "{slow_ones}");
}

#[test]
fn a_lane_that_waited_behind_a_long_task_is_owed_that_time() {
    let mut pool = Pool::managed(1, 1, &[LANE, LANE]);
    let [_, waiting] = [0, 1].map(|lane| pool.add::<10>(pool.plain(lane)));
    pool.order::<1>(100);
    assert_eq!(pool.order(10), waiting);
}

#[test]
fn a_share_that_a_capped_lane_left_unused_is_no_credit_for_a_newcomer() {
    let mut pool = Pool::managed(2, 2, &[LANE, LANE, LaneRules { cap: 1, weight: 9, ..LANE }]);
    pool.run(pool.plain(2));
    pool.add::<30>(pool.plain(0));
    pool.order::<20>(10);
    let late = pool.add::<8>(pool.plain(1));
    let turns = pool.order::<8>(10).into_iter().filter(|id| late.contains(id)).count();
    assert!((4..=5).contains(&turns), "{turns}");
}

#[test]
fn a_light_key_passes_only_a_queue_that_is_mostly_heavy() {
    for plain_tasks in [2, 3] {
        let mut pool = Pool::managed(1, 1, &[TIMED]);
        let [heavy, light] = [0, 1].map(|key| pool.key(key, 100));
        pool.add::<1>(heavy);
        pool.order::<1>(1);
        pool.add::<3>(heavy);
        (0..plain_tasks).for_each(|_| _ = pool.add::<1>(pool.plain(0)));
        let [task] = pool.add(light);
        assert_eq!(pool.start() == task, plain_tasks < 3);
    }
}

#[test]
fn a_new_key_starts_level_with_the_busy_ones() {
    let mut pool = Pool::managed(1, 1, &[LANE]);
    let [first, second, new] = [0, 1, 2].map(|key| pool.key(key, 100));
    [first, second].into_iter().for_each(|key| _ = pool.add::<20>(key));
    pool.order::<20>(10);
    let late = pool.add::<9>(new);
    assert_eq!(pool.order::<9>(10).iter().filter(|id| late.contains(id)).count(), 3);
}

#[test]
fn a_lane_owes_at_most_two_of_its_tasks() {
    let mut pool = Pool::managed(4, 4, &[LANE, LaneRules { weight: 4, ..LANE }]);
    let long = [(); 3].map(|()| pool.run(pool.plain(0)));
    let others = pool.add::<20>(pool.plain(1));
    pool.order::<1>(0);
    pool.add::<1>(pool.plain(0));
    pool.pass(100);
    long.into_iter().for_each(|task| pool.finish(task));
    pool.world.started = 1;
    // Its share was 60 ms, so it stands at 260, and each of the others counts for 25.
    assert_eq!(pool.order::<15>(100).iter().take_while(|id| others.contains(id)).count(), 11);
}

#[test]
fn a_caller_leaves_a_caps_last_turn_to_an_older_task_only_if_a_worker_is_free() {
    let in_a_waker = Caller { is_worker: true, ..Caller::default() };
    for (cap, concurrency) in [(1, 8), (2, 8), (8, 2), (8, 3)] {
        for (idle, caller) in [(0, Caller::default()), (1, Caller::default()), (1, in_a_waker)] {
            let threads = 1 + idle;
            let mut pool = Pool::managed(threads, threads, &[LaneRules { cap: cap + 1, ..LANE }]);
            let key = pool.key(0, concurrency);
            let (_running, [older, newer]) = (pool.run(key), pool.add(key));
            let yields = (cap == 1 || concurrency == 2) && idle == 1 && !caller.is_worker;
            assert_eq!(pool.with(|it| it.start_now(newer, caller, false)).is_none(), yields);
            if yields {
                assert!(pool.with(|it| it.try_turn(key, caller)).is_none());
                assert!(pool.with(|it| it.start_now(older, caller, false)).is_some());
            }
        }
    }
}

#[test]
fn a_pool_grows_beyond_core_for_a_task_that_an_outsider_has_had_lent_a_turn() {
    let mut pool = Pool::managed(1, 2, &[LaneRules { cap: 1, ..LANE }, LANE]);
    let plain = pool.plain(0);
    let (holder, [queued]) = (pool.run(plain), pool.add(plain));
    assert_eq!(pool.block(worker_in(holder), Target::Lane(1)).wanted, 1);
    assert_eq!(pool.block(Caller::default(), Target::Task(queued)).wanted, 2);
}

#[test]
fn a_turn_that_is_given_back_unused_does_not_move_a_key_ahead_of_tasks_with_none() {
    let mut pool = Pool::managed(1, 1, &[LANE]);
    let (key, plain) = (pool.key(0, 4), pool.plain(0));
    let (running, [first], _) = (pool.run(key), pool.add(plain), pool.add::<1>(key));
    let turn = pool.with(|it| it.try_turn(key, Caller::default())).unwrap();
    pool.with(|it| it.finish(turn, false));
    pool.finish(running);
    assert_eq!(pool.start(), first);
}

#[test]
fn a_key_is_owed_its_part_of_the_threads_that_its_lane_holds() {
    let mut pool = Pool::managed(4, 4, &[LANE, LANE]);
    let (busy, light, other) = (pool.key(0, 4), pool.key(1, 4), pool.plain(1));
    let [_, _, first, second] = [other, other, busy, busy].map(|flow| pool.run(flow));
    let ([next], _) = (pool.add(busy), pool.add::<4>(light));
    pool.pass(2000);
    let started = [first, second].map(|long| (pool.finish(long), pool.start()).1);
    assert_eq!(started.map(|task| task == next), [false, true]);
}

#[test]
fn a_guest_leaves_the_last_turn_to_the_newest_task_but_takes_a_lent_one() {
    let mut pool = Pool::managed(2, 2, &[LaneRules { cap: 1, ..LANE }]);
    let plain = pool.plain(0);
    pool.add::<1>(plain);
    assert!(pool.with(|it| it.try_turn(plain, Caller::default())).is_none());
    let (holder, key) = (pool.start(), pool.key(0, 2));
    let other = pool.with(|it| it.try_turn(key, worker_in(holder))).unwrap();
    let ([_, newer], lender) = (pool.add(key), worker_in(holder));
    pool.block(worker_in(other), Target::Lane(0));
    assert!(pool.with(|it| it.start_now(newer, lender, false)).is_some());
}

#[test]
fn a_blocked_thread_is_not_always_a_blocked_worker() {
    let mut pool = Pool::managed(1, 1, &[LANE]);
    let task = pool.run(pool.plain(0));
    pool.block(Caller { is_worker: false, ..worker_in(task) }, Target::Lane(0));
    assert!(!pool.dispatcher.has_a_blocked_worker());
    pool.block(worker_in(task), Target::Lane(0));
    pool.block(Caller::default(), Target::Lane(0));
    assert_eq!((pool.dispatcher.has_a_blocked_worker(), pool.dispatcher.blocked()), (true, 3));
}
