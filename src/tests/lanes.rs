//! Lanes: bounds of their own, on shared threads.

use super::*;
use crate::{BuildError, Lane, Scheduler};

fn lane(pool: &Executor, name: &str) -> Executor {
    pool.lane(name).unwrap()
}

#[test]
fn a_full_lane_refuses_only_its_own_tasks() {
    let builder = sized(1, 1, 8).lane("batch", Lane::new().queue_capacity(2));
    let (pool, gate) = blocked(builder);
    let (batch, ran) = (lane(&pool, "batch"), Counter::default());
    // Its places are its capacity and the pool's threads, though another lane holds those.
    (0..3).for_each(|_| batch.execute(ran.task()).unwrap());
    assert_eq!(refusal(batch.execute(ran.task())), Some(Reason::Full));
    (0..8).for_each(|_| pool.execute(ran.task()).unwrap());
    assert_eq!(refusal(pool.execute(ran.task())), Some(Reason::Full));
    assert_eq!((batch.stats().queued, lane(&pool, "default").stats().queued), (3, 8));
    gate.open();
    let total = drained(&pool);
    assert_eq!((ran.get(), total.completed, total.rejected), (11, 12, 2));
    assert_eq!((drained(&batch).completed, batch.stats().rejected), (3, 1));
}

#[test]
fn max_running_leaves_the_other_threads_free() {
    let pool = sized(3, 3, 8).lane("batch", Lane::new().max_running(1)).build().unwrap();
    let batch = lane(&pool, "batch");
    let (gate, order) = (Gate::occupying(&batch, 1), Journal::new());
    (0..4).for_each(|n| batch.execute(order.task(n)).unwrap());
    assert_eq!(pool.stats().threads, 1, "only runnable tasks start threads");
    Gate::occupying(&pool, 2).open();
    assert_eq!((batch.stats().active, batch.stats().queued, order.take()), (1, 4, vec![]));
    gate.open();
    drained(&pool);
    assert_eq!(order.take(), [0, 1, 2, 3]);
}

#[test]
fn a_policy_evicts_only_from_its_own_lane() {
    let feed = Lane::new().queue_capacity(1).policy(Policy::DiscardOldest);
    let (pool, gate) = blocked(sized(1, 1, 4).lane("feed", feed));
    let (other, feed) = (pool.submit(|| 0).unwrap(), lane(&pool, "feed"));
    let [first, second, third] = [1, 2, 3].map(|n| feed.submit(move || n).unwrap());
    assert_is!(first.join(), Err(JoinError::Discarded));
    gate.open();
    assert_eq!([other, second, third].map(|task| task.join().unwrap()), [0, 2, 3]);
}

#[test]
fn futures_batches_and_timers_go_to_their_handles_lane() {
    let pool = sized(2, 2, 1).lane("batch", Lane::new().max_running(1)).build().unwrap();
    let batch = lane(&pool, "batch");
    assert_eq!(block_on(batch.run(|| 1)).unwrap(), 1);
    assert_eq!(batch.map(0..20, |n| n).window(3).map(Result::unwrap).sum::<i32>(), 190);
    let scheduler = Scheduler::new(&batch).unwrap();
    scheduler.schedule(A_MOMENT, || ()).unwrap().join().unwrap();
    assert_eq!((drained(&batch).completed, lane(&pool, "default").stats().accepted), (22, 0));
}

#[test]
fn a_batch_nested_in_a_capped_lane_finishes() {
    let pool = sized(2, 2, 2).lane("batch", Lane::new().max_running(1)).build().unwrap();
    let (batch, inner) = (lane(&pool, "batch"), lane(&pool, "batch"));
    let sum = batch.submit(move || inner.map(0..20, |n| n).map(Result::unwrap).sum::<i32>());
    assert_eq!(sum.unwrap().join().unwrap(), 190);
}

#[test]
fn both_shutdowns_account_for_every_lane() {
    for is_graceful in [true, false] {
        let (pool, gate) = blocked(sized(1, 1, 4).lane("batch", Lane::new().max_running(1)));
        let (batch, order) = (lane(&pool, "batch"), Journal::new());
        (0..3).for_each(|n| batch.execute(order.task(n)).unwrap());
        if is_graceful {
            batch.shutdown();
        } else {
            batch.shutdown_now().into_iter().for_each(crate::Task::run);
        }
        assert_eq!(refusal(pool.execute(|| ())), Some(Reason::ShutDown));
        gate.open();
        pool.await_termination(PATIENCE).unwrap();
        assert_eq!(order.take(), [0, 1, 2]);
    }
}

#[test]
fn bad_lanes_are_named() {
    let problem = |builder: Builder| match builder.build() {
        Err(error @ BuildError::Invalid { .. }) => error.to_string(),
        other => panic!("{other:?}"),
    };
    let with = |name, lane| Builder::fixed(1).lane(name, lane);
    let half = || Lane::new().queue_capacity(1 << 23);
    let many = (0..65).fold(Builder::fixed(1), |all, n| all.lane(format!("l{n}"), Lane::new()));
    for (builder, named) in [
        (with("", Lane::new()), "lane"),
        (with("twice", Lane::new()).lane("twice", Lane::new()), "twice"),
        (with("light", Lane::new().weight(0)), "weight is 0 in lane \"light\""),
        (with("heavy", Lane::new().weight(10_001)), "weight is 10001"),
        (with("stuck", Lane::new().max_running(0)), "max_running is 0"),
        (with("a", half()).lane("b", half()), "queue_capacity"),
        (many, "64"),
    ] {
        let problem = problem(builder);
        assert!(problem.contains(named), "{problem}");
    }
}

#[test]
fn tasks_beyond_a_lowered_cap_still_count_as_running() {
    let builder = sized(0, 3, 8).growth(crate::Growth::ThreadsFirst).lane("batch", Lane::new());
    let pool = builder.build().unwrap();
    let batch = pool.lane("batch").unwrap();
    let gate = Gate::occupying(&batch, 2);
    batch.reconfigure().max_running(1).apply().unwrap();
    let stats = batch.stats();
    let other = pool.submit(|| ()).unwrap().join_timeout(PATIENCE / 2);
    gate.open();
    assert_eq!((stats.active, stats.queued), (2, 0));
    assert!(other.is_ok(), "no thread was started for the other lane");
}

#[test]
fn a_capped_lanes_tasks_do_not_all_wait_for_room_in_it() {
    let capped = Lane::new().max_running(2).queue_capacity(1).policy(Policy::Wait(FOR_EVER));
    let (pool, busy) = blocked(sized(4, 4, 4).lane("capped", capped));
    let (capped, go) = (lane(&pool, "capped"), Gate::default());
    let tasks = [(); 2].map(|()| {
        let (own, wait) = (capped.clone(), go.task());
        let submits = move || {
            wait();
            refusal(own.execute(|| ()))
        };
        capped.submit(submits).unwrap()
    });
    capped.execute(|| ()).unwrap();
    go.await_arrivals(2);
    go.open();
    let refusals = tasks.map(|task| task.join_timeout(PATIENCE / 2).unwrap().unwrap());
    assert_is!(refusals, [None, Some(Reason::Full)] | [Some(Reason::Full), None]);
    busy.open();
}

#[test]
fn time_that_nobody_else_wanted_is_not_held_against_a_lane() {
    let builder = sized(1, 1, 100).lane("heavy", Lane::new().weight(10_000));
    let pool = builder.lane("light", Lane::new()).build().unwrap();
    let (heavy, light, order) = (lane(&pool, "heavy"), lane(&pool, "light"), Journal::new());
    light.execute(|| thread::sleep(10 * A_MOMENT)).unwrap();
    drained(&pool);
    let gate = Gate::occupying(&heavy, 1);
    (0..100).for_each(|_| heavy.execute(order.task("heavy")).unwrap());
    light.execute(order.task("light")).unwrap();
    gate.open();
    drained(&pool);
    // The two lanes are level, so either may go first.
    assert!(order.take()[..2].contains(&"light"));
}

#[test]
fn batches_from_another_lane_keep_to_the_cap_even_with_every_worker_in_one() {
    for capacity in [0, 16] {
        let capped = Lane::new().max_running(1).queue_capacity(capacity);
        let pool = sized(3, 3, 4).lane("capped", capped).build().unwrap();
        let (begun, ended, all_in) = (Counter::default(), Counter::default(), Gate::default());
        let item = move |_| {
            let is_alone = begun.bump() == ended.get();
            thread::sleep(A_MOMENT / 4);
            ended.bump();
            is_alone
        };
        let batches = [(); 3].map(|()| {
            let (capped, item, wait) = (lane(&pool, "capped"), item.clone(), all_in.task());
            let batch = move || {
                wait();
                capped.map(0..8, item).all(Result::unwrap)
            };
            pool.submit(batch).unwrap()
        });
        all_in.await_arrivals(3);
        all_in.open();
        assert_eq!(batches.map(|it| it.join_timeout(PATIENCE).unwrap().unwrap()), [true; 3]);
    }
}

#[test]
#[cfg(feature = "advice")]
fn advice_on_a_lanes_handle_is_the_pools() {
    let pool = sized(1, 1, 4).advice(true).lane("idle", Lane::new()).build().unwrap();
    eventually("there is advice", || {
        pool.submit(|| thread::sleep(A_MOMENT)).unwrap().join().unwrap();
        pool.advice().is_ok()
    });
    assert_is!(lane(&pool, "idle").advice(), Ok(_));
}

#[test]
fn a_task_that_its_joiner_runs_makes_no_queued_one_seem_active() {
    let (pool, gate) = (sized(2, 2, 8).lane("batch", Lane::new().max_running(1)), Gate::default());
    let pool = pool.build().unwrap();
    (0..2).for_each(|_| pool.execute(gate.task()).unwrap());
    gate.await_arrivals(2);
    let (batch, own) = (lane(&pool, "batch"), lane(&pool, "batch"));
    let joined = batch.submit(move || own.stats()).unwrap();
    batch.execute(|| ()).unwrap();
    let stats = joined.join_or_run().unwrap();
    gate.open();
    assert_eq!((stats.active, stats.queued), (0, 1));
}

#[test]
fn a_joiner_that_holds_the_only_slot_does_not_wait_for_its_own_lane() {
    let capped = Lane::new().max_running(1).queue_capacity(4).policy(Policy::Wait(PATIENCE));
    let pool = sized(2, 2, 8).lane("batch", capped).build().unwrap();
    let (gate, batch, own) =
        (Gate::occupying(&pool, 2), lane(&pool, "batch"), lane(&pool, "batch"));
    let joined = batch.submit(move || {
        gate.open();
        let mut set = own.task_set();
        set.spawn(|| 1).unwrap();
        let (child, began) = (set.join_next().unwrap().unwrap(), Instant::now());
        while own.execute(|| ()).is_ok() {}
        (child, began.elapsed() < PATIENCE)
    });
    assert_eq!(joined.unwrap().join_or_run().unwrap(), (1, true));
}

#[test]
fn a_worker_that_waits_for_a_slot_learns_that_its_task_has_expired() {
    let pool = sized(2, 2, 4).lane("capped", Lane::new().max_running(1)).build().unwrap();
    let capped = lane(&pool, "capped");
    let gate = Gate::occupying(&capped, 1);
    let joins = pool.submit(move || {
        let late = capped.task().start_by(Instant::now() + 10 * A_MOMENT).submit(|| ());
        late.unwrap().join_or_run()
    });
    assert_is!(joins.unwrap().join_timeout(PATIENCE / 2), Ok(Ok(Err(JoinError::Expired))));
    gate.open();
}

#[test]
fn a_capped_task_lends_its_turn_to_the_batch_of_a_task_that_it_waits_for() {
    let one = || Lane::new().max_running(1);
    for (settings, is_capped_late, batch_waits_first) in
        [(one(), false, false), (Lane::new(), true, false), (one().queue_capacity(0), false, true)]
    {
        let builder = sized(2, 2, 4).prestart(batch_waits_first);
        let pool = builder.lane("capped", settings).build().unwrap();
        let (own, capped) = (pool.executor().clone(), lane(&pool, "capped"));
        let parent = lane(&pool, "capped").submit(move || {
            if is_capped_late {
                capped.reconfigure().max_running(1).apply().unwrap();
            }
            let child =
                own.submit(move || capped.map(0..4, |n| n).map(Result::unwrap).sum::<i32>());
            if batch_waits_first {
                own.await_waiters(1);
            }
            child.unwrap().join().unwrap()
        });
        let sum = parent.unwrap().join_timeout(PATIENCE / 2);
        pool.shutdown_now();
        assert_is!(sum, Ok(Ok(6)));
    }
}

#[test]
fn a_task_that_its_joiner_runs_holds_no_thread_back_once_the_cap_is_lifted() {
    let pool = sized(2, 2, 4).lane("capped", Lane::new().max_running(1)).build().unwrap();
    let (capped, workers, gate) =
        (lane(&pool, "capped"), Gate::occupying(&pool, 2), Gate::default());
    let joined = capped.submit(gate.task()).unwrap();
    thread::scope(|s| {
        s.spawn(|| joined.join_or_run().unwrap());
        gate.await_arrivals(1);
        capped.reconfigure().max_running(3).apply().unwrap();
        workers.open();
        Gate::occupying(&capped, 2).open();
        gate.open();
    });
}

/// A pool, and two lanes that each run one task. The second has no queue, and its callers wait.
fn two_capped_lanes(builder: Builder) -> (ThreadPool, Executor, Executor) {
    let one = || Lane::new().max_running(1);
    let full = one().queue_capacity(0).policy(Policy::Wait(PATIENCE));
    let pool = builder.lane("a", one()).lane("b", full).build().unwrap();
    let (a, b) = (lane(&pool, "a"), lane(&pool, "b"));
    (pool, a, b)
}

#[test]
fn a_waker_that_waits_for_room_holds_no_turn_of_its_task() {
    let (pool, a, b) = two_capped_lanes(sized(3, 3, 4).prestart(true));
    let (gate, answers) = (Gate::default(), Journal::new());
    let (mut first, second) = (a.submit(gate.task()).unwrap(), a.submit(|| ()).unwrap());
    let joins = b.submit(|| second.join()).unwrap();
    let heard = answers.clone();
    assert!(poll_with(&mut first, move || heard.note(refusal(b.execute(|| ())))).is_pending());
    gate.open();
    assert_is!(joins.join_timeout(PATIENCE / 2), Ok(Ok(Ok(()))));
    drained(&pool);
    assert_eq!(answers.take(), [None]);
}

#[test]
fn a_worker_that_waits_for_room_lends_the_turn_of_the_task_that_it_runs_on_the_spot() {
    let (pool, a, b) = two_capped_lanes(sized(3, 3, 4));
    let other = Gate::occupying(&pool, 2);
    let joins = pool.submit(move || {
        let (inner, behind) = (a.clone(), b.clone());
        let child = move || {
            let joined = inner.submit(|| ()).unwrap();
            behind.execute(|| _ = joined.join()).unwrap();
            other.open();
            refusal(behind.execute(|| ()))
        };
        a.submit(child).unwrap().join_or_run().unwrap()
    });
    assert_is!(joins.unwrap().join_timeout(PATIENCE / 2), Ok(Ok(None)));
}

#[test]
fn a_joiner_that_waits_for_room_lends_its_turn_to_the_task_that_makes_it() {
    let (pool, a, b) = two_capped_lanes(sized(2, 2, 4));
    let (workers, inner) = (Gate::occupying(&pool, 2), a.clone());
    let joined = a.submit(move || {
        let behind = inner.submit(|| ()).unwrap();
        b.execute(|| _ = behind.join()).unwrap();
        workers.open();
        refusal(b.execute(|| ()))
    });
    assert_eq!(joined.unwrap().join_or_run().unwrap(), None);
}
