//! The drain rate, and the use of threads.

use super::*;

/// Two threads end a task each every 5 ms, which is 40 in a target, while so many others wait.
fn steady(queued: usize, time: u64) -> Pool {
    let mut pool = Pool::direct(2, 2, &[TIMED]);
    pool.world.direct.tasks = 2 + queued;
    pool.outlook();
    for _ in 0..time / 5 {
        pool.pass(5);
        pool.with(|it| it.count_ends(it.unkeyed(0), Ends { ran: 2, time: millis(10), expired: 0 }));
    }
    pool
}

#[test]
fn the_limit_is_what_starts_within_the_target_and_half_that_in_an_overload() {
    for (queued, time, limit) in [(0, 1000, 40.0), (9, 500, 40.0), (9, 505, 20.0)] {
        assert_near(steady(queued, time).figures(0).limit as f64, limit, 0.05);
    }
}

#[test]
fn the_limit_falls_while_tasks_wait_and_none_ends_or_some_expire() {
    let mut pool = steady(9, 2000);
    // The evidence is 80 tasks in two targets.
    pool.with(|it| it.count_ends(it.unkeyed(0), Ends { expired: 20, ..Ends::default() }));
    assert_eq!(pool.figures(0).limit, 15);
    pool.pass(200);
    assert_eq!(pool.figures(0).limit, 6);
}

#[test]
fn a_new_target_starts_with_no_evidence_and_other_settings_keep_it() {
    let mut pool = steady(0, 1000);
    for (target, is_kept) in [(100, true), (200, false)] {
        pool.with(|it| {
            it.reconfigure(rules(2, &[LaneRules { target: Some(millis(target)), ..room(50) }]))
        });
        assert_eq!(pool.figures(0).limit < 50, is_kept);
    }
}

#[test]
fn a_refused_caller_is_told_how_long_the_backlog_will_take() {
    let retry_after = |pool: &mut Pool| pool.figures(0).retry_after.unwrap().as_secs_f64();
    assert_eq!(retry_after(&mut steady(0, 0)), 0.1);
    let mut pool = steady(70, 1000);
    pool.add::<9>(pool.plain(0));
    assert_near(retry_after(&mut pool), 0.2, 0.05);
    // However long the threads hang, it supposes a task for every two targets.
    pool.world.started = 1;
    pool.world.direct.tasks -= 1;
    pool.pass(100_000);
    assert_near(retry_after(&mut pool), 80.0 * 0.2, 0.01);
}

#[test]
fn a_full_queue_refuses_at_the_limit_and_says_so() {
    let mut pool = steady(9, 1000);
    let limit = pool.figures(0).limit;
    pool.world.direct.tasks = 2 + limit - 1;
    assert!(pool.try_add(pool.plain(0)).is_ok());
    pool.world.direct.tasks += 1;
    let Err(Declined::Refused(cause)) = pool.try_add(pool.plain(0)) else { panic!() };
    assert!(format!("{cause:?}").contains(&format!("limit: {limit},")), "{cause:?}");
}

#[test]
fn a_key_s_thread_time_fades_over_two_seconds() {
    let mut pool = Pool::managed(3, 3, &[LANE]);
    let key = pool.key(0, 3);
    pool.add::<3>(key);
    let tasks = [(); 3].map(|()| pool.start());
    pool.pass(1000);
    tasks.into_iter().for_each(|task| pool.finish(task));
    pool.add::<2>(key);
    let used = 3.0 * 2.0 * (1.0 - f64::exp(-0.5));
    for time in [0, 1500] {
        pool.pass(time);
        let (seconds, running, queued) = pool.dispatcher.key_figures(key).unwrap();
        assert_eq!((running, queued), (0, 2));
        assert_near(seconds, used * f64::exp(time as f64 / -2000.0), 0.002);
    }
}

#[test]
fn tasks_over_the_limit_get_threads_and_a_fixed_pool_sets_no_alarm_for_them() {
    let mut pool = steady(0, 1000);
    pool.world.direct.tasks += pool.figures(0).limit + 3;
    assert_eq!(pool.outlook().alarm, Tick::NEVER);
    pool.with(|it| it.reconfigure(rules(8, &[TIMED])));
    assert_eq!(pool.outlook().wanted, 2 + 3);
}

#[test]
fn evidence_from_calm_times_lasts_as_long_as_that_from_a_backlog() {
    let mut pool = steady(0, 1000);
    pool.world.direct.tasks += 1;
    pool.outlook();
    pool.pass(200);
    assert_near(pool.figures(0).limit as f64, 14.0, 0.1);
}

#[test]
fn only_the_expiry_of_a_task_with_no_key_lowers_the_lane_s_limit() {
    let mut pool = steady(1, 400);
    pool.dispatcher.become_managed();
    let before = pool.figures(0).limit;
    for (flow, limit) in [(pool.key(0, 2), before), (pool.plain(0), 1)] {
        for _ in 0..100 {
            let request = Request { is_forced: true, ..call(flow, Kind::Task, Patience::None) };
            let id = pool.offer(request).unwrap();
            pool.with(|it| it.expire(id));
        }
        assert_eq!(pool.figures(0).limit, limit);
    }
}

/// An ordered key that runs four tasks in a target, and its running task.
fn slow_key(lane: LaneRules) -> (Pool, Id, Id) {
    let mut pool = Pool::managed(8, 8, &[lane]);
    let key = pool.key(0, 1);
    for _ in 0..40 {
        pool.add::<1>(key);
        pool.order::<1>(25);
    }
    let task = pool.run(key);
    (pool, key, task)
}

#[test]
fn a_key_is_held_to_its_own_limit_but_its_follow_ups_are_not() {
    let (mut pool, key, task) = slow_key(TIMED);
    assert_eq!((0..20).take_while(|_| pool.try_add(key).is_ok()).count(), 4);
    let callers = [pool.run(pool.plain(0)), task].map(worker_in);
    let request = call(key, Kind::Task, Patience::None);
    assert_eq!(
        callers.map(|caller| pool.offer(Request { caller, ..request }).is_ok()),
        [false, true]
    );
}

#[test]
fn a_follow_up_in_line_passes_a_waiter_that_its_key_s_own_limit_holds_back() {
    let (mut pool, key, task) = slow_key(TIMED);
    let [.., waiter] = pool.add::<5>(key);
    let permit = call(pool.plain(0), Kind::Permit, Patience::None);
    let permits: Vec<_> = std::iter::from_fn(|| pool.offer(permit).ok()).collect();
    let request = Request { caller: worker_in(task), ..call(key, Kind::Task, Patience::Endless) };
    let ids = [waiter, pool.offer(request).unwrap()];
    assert_eq!(ids.map(|id| pool.dispatcher.has_place(id)), [false, false]);
    pool.with(|it| permits.into_iter().for_each(|permit| _ = it.withdraw(permit)));
    assert_eq!(ids.map(|id| pool.dispatcher.has_place(id)), [false, true]);
}

#[test]
fn a_key_s_limit_falls_while_its_task_hangs() {
    let (mut pool, key, _) = slow_key(TIMED);
    pool.add::<1>(key);
    pool.pass(400);
    assert!(pool.try_add(key).is_err());
}

#[test]
fn a_key_among_many_may_queue_only_twice_its_part_of_the_limit() {
    let mut pool = steady(1, 400);
    pool.dispatcher.become_managed();
    let keys: Vec<_> = (0..20).map(|key| pool.key(key, 100)).collect();
    keys[1..].iter().for_each(|&key| _ = pool.add::<1>(key));
    let part = (2 * pool.figures(0).limit).div_ceil(keys.len());
    assert_eq!((0..50).take_while(|_| pool.try_add(keys[0]).is_ok()).count(), part);
}

#[test]
fn expiries_set_no_limit_before_any_time_has_been_measured() {
    let mut pool = steady(0, 0);
    pool.with(|it| it.count_ends(it.unkeyed(0), Ends { expired: 9, ..Ends::default() }));
    assert_eq!(pool.figures(0).limit, usize::MAX);
}

#[test]
fn no_key_is_heavy_in_a_lane_that_has_had_no_thread_time() {
    let mut pool = Pool::managed(1, 1, &[TIMED, LANE]);
    let (_elsewhere, [first, second]) =
        (pool.run(pool.plain(1)), [0, 1].map(|key| pool.key(key, 2)));
    pool.add::<1>(first);
    pool.pass(1000);
    assert_eq!(pool.figures(0).limit, 1);
    assert!(pool.try_add(second).is_ok());
}
