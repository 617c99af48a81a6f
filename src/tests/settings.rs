//! Building a pool, and changing it while it runs.

use super::*;
use crate::Stats;
use crate::config::cpus;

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
        (new().threads(65_536), "max_threads", 65_536, threads),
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
fn every_duration_may_be_zero_or_the_largest() {
    for time in [Duration::ZERO, Duration::from_secs(i64::MAX as u64 / 2), Duration::MAX] {
        for idle in [Idle::Adaptive, Idle::Spin] {
            let builder = sized(1, 2, 0).idle(idle).core_timeout(true).keep_alive(time);
            let pool = builder.max_queue_wait(time).policy(Policy::Wait(time)).build().unwrap();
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
fn raising_core_starts_threads_for_the_backlog_and_no_more() {
    let (pool, gate) = blocked(sized(1, 1, 8));
    (0..2).for_each(|_| pool.execute(gate.task()).unwrap());
    pool.reconfigure().threads(6).apply().unwrap();
    gate.await_arrivals(3);
    assert_eq!(pool.stats().threads, 3);
    gate.open();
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
fn under_a_lowered_max_concurrency_falls_as_tasks_finish() {
    let pool = sized(4, 4, 8).build().unwrap();
    let (running, backlog) = ([(); 4].map(|()| Gate::occupying(&pool, 1)), Gate::default());
    (0..8).for_each(|_| pool.execute(backlog.task()).unwrap());
    pool.reconfigure().threads(1).apply().unwrap();
    for (gate, expected) in running.iter().zip([(3, 8), (2, 8), (1, 8), (1, 7)]) {
        gate.open();
        settles_on("threads and queue", expected, || (pool.stats().threads, pool.stats().queued));
    }
    backlog.open();
    assert_eq!(drained(&pool).completed, 12);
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
fn shrinking_below_the_backlog_drops_nothing() {
    let ((pool, gate), ran) = (blocked(sized(1, 1, 2)), Journal::new());
    (0..2).for_each(|n| pool.execute(ran.task(n)).unwrap());
    pool.reconfigure().queue_capacity(50).apply().unwrap();
    (2..50).for_each(|n| pool.execute(ran.task(n)).unwrap());
    assert_eq!(refusal(pool.execute(|| ())), Some(Reason::Full));
    pool.reconfigure().queue_capacity(0).apply().unwrap();
    assert_eq!((refusal(pool.execute(|| ())), pool.stats().queued), (Some(Reason::Full), 50));
    gate.open();
    drained(&pool);
    assert!(ran.take().into_iter().eq(0..50));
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
