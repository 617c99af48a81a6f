//! Building a pool, and changing it while it runs.

use super::*;
use crate::config::cpus;
use crate::{Config, Lane, Stats};

fn sizes(pool: &Executor) -> [usize; 3] {
    let Stats { core_threads, max_threads, queue_capacity, .. } = pool.stats();
    [core_threads, max_threads, queue_capacity]
}

#[test]
fn sizes_that_are_not_named_follow_those_that_are() {
    let (new, cpus) = (ThreadPool::builder, cpus());
    let cases = [
        (new(), [cpus, cpus, 1024]),
        (new().core_threads(300), [300, 300, 1024]),
        (new().core_threads(0), [0, 1, 1024]),
        (new().max_threads(1), [1, 1, 1024]),
        (new().max_threads(cpus + 1), [cpus, cpus + 1, 1024]),
        (new().threads(65_535).queue_capacity(1 << 24), [65_535, 65_535, 1 << 24]),
    ];
    for (builder, expected) in cases {
        let pool = builder.build().unwrap();
        assert_eq!((sizes(&pool), pool.name()), (expected, "ringpool"));
        pool.submit(|| ()).unwrap().join().unwrap();
    }
}

#[test]
fn a_bad_setting_is_named_with_its_value_and_its_range() {
    let (new, huge) = (Builder::new, usize::MAX);
    let (threads, places) = ("from 1 to 65535", "from 0 to 16777216");
    let cases = [
        (new().max_threads(0), "max_threads", 0, threads),
        (new().threads(65_536), "threads", 65_536, threads),
        (Builder::fixed(0), "threads", 0, threads),
        (Builder::fixed(2).max_threads(0), "max_threads", 0, threads),
        (Builder::fixed(3).max_threads(2), "threads", 3, "from 0 to max_threads (2)"),
        (sized(huge, huge, huge), "max_threads", huge, threads),
        (sized(3, 2, 0), "core_threads", 3, "from 0 to max_threads (2)"),
        (new().core_threads(huge), "core_threads", huge, "from 0 to max_threads (65535)"),
        (new().queue_capacity((1 << 24) + 1), "queue_capacity", (1 << 24) + 1, places),
        (new().queue_capacity(huge), "queue_capacity", huge, places),
        (new().force_limit(huge), "force_limit", huge, places),
    ];
    for (builder, setting, value, range) in cases {
        let error = builder.build().unwrap_err();
        assert_eq!(error.to_string(), format!("{setting} is {value}, but must be {range}"));
    }
    let error = new().name("a\0b").build().unwrap_err();
    assert_eq!(error.to_string(), r#"name is "a\0b", but must be free of NUL characters"#);
}

#[test]
fn every_duration_may_be_the_least_or_the_largest() {
    for time in [Duration::ZERO, Duration::from_secs(i64::MAX as u64 / 2), Duration::MAX] {
        for idle in [Idle::Adaptive, Idle::Spin] {
            let builder = sized(1, 2, 0).idle(idle).core_timeout(true).keep_alive(time);
            let builder = builder.max_queue_wait(time.max(Duration::from_nanos(1)));
            let pool = builder.policy(Policy::Wait(time)).build().unwrap();
            for _ in 0..5 {
                drop(pool.submit(|| ()).map(|handle| handle.join_timeout(time)));
                assert!(pool.wait_idle(time).is_ok() || time.is_zero());
            }
            pool.reconfigure().keep_alive(time).policy(Policy::Wait(time)).apply().unwrap();
            let executor = pool.executor().clone();
            assert!(pool.shutdown_timeout(time, time).terminated || time.is_zero());
            assert!(executor.await_termination(time).is_ok() || time.is_zero());
            let stats = drained(&executor);
            assert!(stats.panicked == 0 && (stats.completed == 5 || time.is_zero()));
        }
    }
}

#[test]
fn a_change_is_all_or_nothing_in_any_order() {
    let (pool, gate) = blocked(sized(1, 1, 0));
    let bad = pool.reconfigure().queue_capacity(5).policy(Policy::Discard).core_threads(2).apply();
    assert!(bad.unwrap_err().to_string().starts_with("core_threads is 2"));
    assert!(pool.reconfigure().queue_capacity(usize::MAX).apply().is_err());
    assert_eq!((sizes(&pool), refusal(pool.execute(|| ()))), ([1, 1, 0], Some(Reason::Full)));

    pool.reconfigure().core_threads(8).max_threads(9).apply().unwrap();
    assert_eq!(sizes(&pool), [8, 9, 0]);
    pool.reconfigure().max_threads(1).core_threads(0).policy(Policy::Discard).apply().unwrap();
    pool.reconfigure().keep_alive(FOR_EVER).apply().unwrap();
    assert_eq!((sizes(&pool), refusal(pool.execute(|| ()))), ([0, 1, 0], None));
    gate.open();
}

#[test]
fn changes_from_two_threads_do_not_undo_each_other() {
    let (pool, times) = (sized(1, 1, 0).build().unwrap(), rounds(500));
    together(2, |number| {
        for n in 1..=times {
            let change = pool.reconfigure();
            if number == 0 { change.max_threads(n) } else { change.queue_capacity(n) }
                .apply()
                .unwrap();
            assert_eq!(sizes(&pool)[number + 1], n);
        }
    });
    assert_eq!(sizes(&pool), [1, times, times]);
}

#[test]
fn raising_core_starts_a_thread_for_a_task_on_its_way_into_the_queue() {
    let (captures, on_its_way) = (Counter::default(), Gate::default());
    let hold = on_its_way.clone();
    let capture = move || (captures.bump() == 1).then(|| hold.pass());
    let (pool, gate) = blocked(sized(1, 1, 8).propagate(capture, |_, task| task()));
    thread::scope(|s| {
        s.spawn(|| pool.execute(gate.task()).unwrap());
        on_its_way.await_arrivals(1);
        pool.reconfigure().threads(4).apply().unwrap();
        on_its_way.open();
    });
    gate.await_arrivals(2);
    gate.open();
}

#[test]
fn idle_threads_follow_a_lowered_max_core_and_keep_alive() {
    let pool = Builder::fixed(4).prestart(true).keep_alive(FOR_EVER).build().unwrap();
    let changes = [
        (pool.reconfigure().threads(3), 3),
        (pool.reconfigure().core_threads(2).keep_alive(A_MOMENT), 2),
        (pool.reconfigure().core_threads(1), 1),
    ];
    for (change, threads) in changes {
        change.apply().unwrap();
        settles_on("threads", threads, || pool.stats().threads);
    }
}

#[test]
fn more_room_of_either_kind_lets_waiting_submitters_in() {
    for (max, capacity) in [(1, 2), (3, 0)] {
        let (pool, gate) = blocked(sized(1, 1, 0).policy(Policy::Wait(FOR_EVER)));
        together(3, |number| {
            if number > 0 {
                return pool.execute(gate.task()).unwrap();
            }
            pool.await_waiters(2);
            pool.reconfigure().max_threads(max).queue_capacity(capacity).apply().unwrap();
        });
        gate.open();
        assert_eq!(drained(&pool).completed, 3);
    }
}

#[test]
fn order_is_kept_while_the_capacity_changes_under_load() {
    let pool = sized(1, 1, 0).policy(Policy::Wait(FOR_EVER)).build().unwrap();
    let (ran, tasks) = (Journal::new(), rounds(5_000));
    together(2, |number| {
        if number == 0 {
            return (0..tasks).for_each(|n| pool.execute(ran.task(n)).unwrap());
        }
        let mut capacities = (1..).flat_map(|n| [n % 500, n % 3]);
        eventually("all are sent", || {
            pool.reconfigure().queue_capacity(capacities.next().unwrap()).apply().unwrap();
            pool.stats().accepted == tasks as u64
        });
    });
    drained(&pool);
    assert!(ran.take().into_iter().eq(0..tasks));
}

#[test]
fn a_replaced_handler_is_dropped_at_once_even_if_that_panics() {
    let (panics, drops) = (Journal::new(), Counter::default());
    let bomb = Bomb(drops.token());
    let builder = Builder::fixed(1).policy(handler(move |_, _| _ = &bomb));
    let pool = builder.on_panic(panics.panics()).build().unwrap();
    pool.reconfigure().queue_capacity(1).apply().unwrap();
    assert_eq!(drops.get(), 0);
    pool.reconfigure().policy(Policy::Abort).apply().unwrap();
    assert_eq!((drops.get(), panics.take()), (1, vec!["bomb".into()]));
}

fn lanes<const N: usize>(lanes: [(&str, Config); N]) -> Config {
    Config { lanes: lanes.map(|(name, lane)| (name.into(), lane)).into(), ..Config::default() }
}

fn capacity(tasks: usize) -> Config {
    Config { queue_capacity: Some(tasks), ..Config::default() }
}

fn written(pool: &Executor) -> String {
    format!("{:?}", pool.config())
}

#[test]
fn a_config_builds_a_whole_pool() {
    let config = Config {
        name: Some("api".into()),
        growth: Some(Growth::ThreadsFirst),
        prestart: Some(true),
        queue_capacity: Some(7),
        target_delay: Some(PATIENCE),
        ..lanes([("Batch", capacity(3)), ("batch", Config::default())])
    };
    let pool = Builder::fixed(2).name("earlier").config(config).build().unwrap();
    assert_eq!((pool.name(), pool.stats().threads), ("api", 2));
    assert_eq!(pool.config().growth, Some(Growth::ThreadsFirst));
    for (name, capacity, target) in
        [("default", 7, PATIENCE), ("Batch", 3, Duration::MAX), ("batch", 7, Duration::MAX)]
    {
        let lane = pool.lane(name).unwrap().config();
        assert_eq!((lane.queue_capacity, lane.target_delay), (Some(capacity), Some(target)));
    }
    let copy = Builder::new().config(pool.config()).build().unwrap();
    assert_eq!(written(&copy), written(&pool));
    assert_eq!(Builder::new().config(pool.config()).name("later").build().unwrap().name(), "later");
}

#[test]
fn a_lane_in_both_code_and_config_has_the_settings_of_both_and_the_later_wins() {
    let in_code = || Lane::new().queue_capacity(1).weight(2);
    let in_file = || lanes([("batch", Config { max_running: Some(3), ..capacity(4) })]);
    for (builder, capacity) in [
        (Builder::new().lane("batch", in_code()).config(in_file()), 4),
        (Builder::new().config(in_file()).lane("batch", in_code()), 1),
    ] {
        let lane = &builder.build().unwrap().config().lanes["batch"];
        let settings = (lane.queue_capacity, lane.weight, lane.max_running);
        assert_eq!(settings, (Some(capacity), Some(2), Some(3)));
    }
}

#[test]
fn a_reload_changes_every_lane_that_it_names_or_else_none() {
    let builder = sized(1, 1, 0).lane("a", Lane::new()).lane("b", Lane::new());
    let pool = builder.build().unwrap();
    let before = written(&pool);
    let good = || Config { max_threads: Some(2), ..lanes([("a", capacity(5))]) };
    let cases = [
        (lanes([("B", capacity(1))]), r#"lane is "B", but must be one that the pool was built"#),
        (lanes([("b", capacity(usize::MAX))]), r#" in lane "b", but must be from 0 to 16777216"#),
        (lanes([("b", capacity(1 << 24))]), "for all lanes together"),
        (lanes([("b", Config::threads(9))]), r#"threads is 9 in lane "b", but must be 2 or left"#),
        (lanes([("b", lanes([("c", capacity(1))]))]), r#"lanes is ["c"] in lane "b""#),
        (Config { name: Some("x".into()), ..capacity(1) }, r#"name is "x", but must be "ringp"#),
        (Config { growth: Some(Growth::ThreadsFirst), ..capacity(1) }, "growth is ThreadsFirst"),
        (Config { prestart: Some(true), ..capacity(1) }, "prestart is true, but must be false"),
    ];
    for (bad, expected) in cases {
        let error = pool.reload(bad.or(good())).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(written(&pool), before);
    }
    pool.reload(capacity(4).or(good())).unwrap();
    let of_lanes = ["default", "a", "b"].map(|name| sizes(&pool.lane(name).unwrap()));
    assert_eq!(of_lanes, [[1, 2, 4], [1, 2, 5], [1, 2, 0]]);
}

#[test]
fn raising_a_cap_through_the_lane_or_the_pool_starts_the_tasks_that_it_held_back() {
    let raises: [fn(&Executor); 2] = [
        |pool| pool.lane("batch").unwrap().reconfigure().max_running(3).apply().unwrap(),
        |pool| {
            let batch = Config { max_running: Some(3), ..Config::default() };
            pool.reload(lanes([("batch", batch)])).unwrap();
        },
    ];
    for raise in raises {
        let pool = Builder::fixed(3).lane("batch", Lane::new().max_running(1)).build().unwrap();
        let (batch, gate) = (pool.lane("batch").unwrap(), Gate::default());
        (0..3).for_each(|_| batch.execute(gate.task()).unwrap());
        gate.await_arrivals(1);
        raise(&pool);
        gate.await_arrivals(3);
        gate.open();
    }
}

#[test]
fn a_lanes_reload_may_repeat_the_threads_but_never_changes_them() {
    let pool = Builder::fixed(4).lane("batch", Lane::new()).build().unwrap();
    for name in ["default", "batch"] {
        let (lane, before) = (pool.lane(name).unwrap(), written(&pool));
        for (change, setting) in [
            (Config::threads(1), "threads is 1"),
            (Config { core_threads: Some(1), ..capacity(1) }, "core_threads is 1"),
            (Config { max_threads: Some(9), ..capacity(1) }, "max_threads is 9"),
            (Config { keep_alive: Some(Duration::ZERO), ..capacity(1) }, "keep_alive is 0ns"),
            (Config { core_timeout: Some(true), ..capacity(1) }, "core_timeout is true"),
        ] {
            let error = lane.reload(change).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{setting} in lane {name:?}")), "{error}");
        }
        lane.reload(lane.config()).unwrap();
        assert_eq!(written(&pool), before);
        lane.reload(capacity(3).or(Config::threads(4))).unwrap();
        assert_eq!(sizes(&lane), [4, 4, 3]);
    }
}

#[test]
fn reconfigure_on_a_lane_changes_that_lane_and_the_pools_threads() {
    let pool = sized(1, 1, 0).lane("batch", Lane::new()).build().unwrap();
    pool.lane("batch").unwrap().reconfigure().threads(2).queue_capacity(3).apply().unwrap();
    let of_lanes = ["default", "batch"].map(|name| sizes(&pool.lane(name).unwrap()));
    assert_eq!(of_lanes, [[2, 2, 0], [2, 2, 3]]);
}

#[test]
fn reloading_the_present_settings_leaves_an_unset_maximum_free_to_follow() {
    let pool = Builder::new().core_threads(2).lane("batch", Lane::new()).build().unwrap();
    let before = written(&pool);
    pool.reload(pool.config()).unwrap();
    assert_eq!(written(&pool), before);
    pool.reconfigure().core_threads(8).apply().unwrap();
    assert_eq!(sizes(&pool)[..2], [8, 8]);
}
