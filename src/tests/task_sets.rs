//! `TaskSet`. What it shares with the other batches is tested in `batches` and `nested`.

use std::future::poll_fn;
use std::task::Poll;

use super::*;
use crate::TaskSet;

fn rest_of<T>(set: &mut TaskSet<T>) -> Vec<T> {
    std::iter::from_fn(|| set.join_next()).map(Result::unwrap).collect()
}

/// Spawns a task that returns `value` once the gate is opened.
fn spawn_gated(set: &mut TaskSet<usize>, value: usize) -> Gate {
    let gate = Gate::default();
    let wait = gate.task();
    set.spawn(move || (wait(), value).1).unwrap();
    gate
}

#[test]
fn results_come_in_the_order_of_finishing_however_late_they_are_taken() {
    let pool = sized(4, 4, 0).build().unwrap();
    let mut set = pool.task_set();
    let gates = [0, 1, 2, 3].map(|n| spawn_gated(&mut set, n));
    // A worker hands on its result before it takes another task, which here keeps it.
    let hold = Gate::default();
    for (ended, n) in (1..).zip([2, 0, 3, 1]) {
        gates[n].open();
        pool.task().policy(Policy::Wait(FOR_EVER)).execute(hold.task()).unwrap();
        hold.await_arrivals(ended);
    }
    hold.open();
    assert_eq!((set.len(), rest_of(&mut set), set.is_empty()), (4, vec![2, 0, 3, 1], true));
}

#[test]
fn an_empty_set_answers_at_once_and_can_be_filled_again() {
    let pool = sized(1, 1, 1).build().unwrap();
    let mut set = pool.task_set();
    for n in 0..2 {
        assert_is!(set.join_next(), None);
        assert_is!(set.try_join_next(), None);
        assert_is!(set.join_next_timeout(Duration::ZERO), Ok(None));
        assert_is!(block_on(poll_fn(|cx| set.poll_join_next(cx))), None);
        set.spawn(move || n).unwrap();
        assert_is!(set.join_next_timeout(FOR_EVER), Ok(Some(Ok(value))) if value == n);
    }
}

#[test]
fn giving_up_on_a_wait_loses_no_result() {
    let pool = sized(1, 1, 0).build().unwrap();
    let mut set = pool.task_set();
    let gate = spawn_gated(&mut set, 7);
    assert_is!(set.try_join_next(), None);
    let start = Instant::now();
    assert_is!(set.join_next_timeout(A_MOMENT), Err(WaitError::TimedOut));
    assert!(start.elapsed() >= A_MOMENT);
    gate.open();
    drained(&pool);
    assert_is!(set.join_next_timeout(Duration::ZERO), Ok(Some(Ok(7))));
}

#[test]
fn dropping_an_async_join_loses_no_result() {
    let pool = sized(1, 1, 0).build().unwrap();
    let mut set = pool.task_set();
    let gate = spawn_gated(&mut set, 7);
    let woken = Polled::pending(set.join_next_async());
    gate.open();
    eventually("the future is woken", || woken.wakes.get() == 1);
    drop(woken);
    let rest = async move { (set.join_next_async().await, set.join_next_async().await) };
    assert_is!(thread::spawn(|| block_on(rest)).join().unwrap(), (Some(Ok(7)), None));
}

#[test]
fn an_index_counts_accepted_tasks_and_outlasts_any_number_of_later_ones() {
    let pool = sized(2, 2, 0).build().unwrap();
    let mut set = pool.task_set();
    let [slow, second] = [0, 1].map(|n| spawn_gated(&mut set, n));
    set.try_spawn(|| unreachable!()).unwrap_err();
    second.open();
    assert_is!(set.join_next_indexed(), Some((1, Ok(1))));
    for n in 2..rounds(200) {
        set.spawn(move || (fail("oops"), n).1).unwrap();
        assert_is!(set.join_next_indexed(), Some((index, Err(_))) if index == n);
    }
    slow.open();
    assert_is!(set.join_next_indexed(), Some((0, Ok(0))));
    assert_is!(set.join_next_indexed(), None);
}

#[test]
fn after_cancel_all_each_task_gives_a_result_and_the_set_can_be_filled_again() {
    let (pool, running) = (sized(1, 1, 8).build().unwrap(), Gate::default());
    let (mut set, wait) = (pool.task_set(), running.task());
    set.spawn(move || (wait(), current::stop_requested()).1).unwrap();
    (0..3).for_each(|_| set.spawn(|| unreachable!()).unwrap());
    running.await_arrivals(1);
    set.cancel_all();
    assert_eq!(set.len(), 4);
    (0..3).for_each(|_| assert_is!(set.join_next(), Some(Err(JoinError::Cancelled))));
    assert_is!(set.try_join_next(), None);
    running.open();
    set.spawn(current::stop_requested).unwrap();
    assert_eq!(rest_of(&mut set), [true, false]);
}

#[test]
fn only_the_latest_poll_is_woken() {
    let pool = sized(1, 1, 0).build().unwrap();
    let mut set = pool.task_set();
    let gate = spawn_gated(&mut set, 7);
    let earlier = Polled::pending(poll_fn(|cx| set.poll_join_next(cx))).wakes;
    let mut latest = Polled::pending(poll_fn(|cx| set.poll_join_next(cx)));
    gate.open();
    drained(&pool);
    assert_eq!((earlier.get(), latest.wakes.get()), (0, 1));
    assert_is!(latest.poll(), Poll::Ready(Some(Ok(7))));
}

#[test]
fn a_waker_that_panics_loses_no_result() {
    let panics = Journal::new();
    let pool = sized(1, 1, 0).on_panic(panics.panics()).build().unwrap();
    let mut set = pool.task_set();
    let gate = spawn_gated(&mut set, 7);
    assert!(poll_with(&mut poll_fn(|cx| set.poll_join_next(cx)), || fail("waker")).is_pending());
    gate.open();
    drained(&pool);
    assert_eq!((rest_of(&mut set), panics.take()), (vec![7], vec!["waker".into()]));
}

#[test]
fn a_panic_goes_to_its_joiner_or_else_to_on_panic() {
    let panics = Journal::new();
    let pool = sized(1, 1, 1).on_panic(panics.panics()).build().unwrap();
    let mut set = pool.task_set();
    for message in ["joined", "dropped"] {
        set.spawn(move || fail(message)).unwrap();
    }
    assert_is!(set.join_next(), Some(Err(JoinError::Panicked(it))) if it.to_string() == "joined");
    drained(&pool);
    drop(set);
    assert_eq!(panics.take(), ["dropped"]);
}

#[test]
fn dropping_a_set_cancels_its_queued_tasks_and_stops_the_running() {
    let (pool, started, drops) =
        (sized(1, 1, 8).build().unwrap(), Counter::default(), Counter::default());
    let mut set = pool.task_set();
    for n in 0..5 {
        let (started, token) = (started.clone(), drops.token());
        set.spawn(move || (started.bump(), n > 0 && current::sleep(FOR_EVER).is_ok(), token))
            .unwrap();
    }
    eventually("the second starts", || started.get() == 2);
    drop(set);
    assert_eq!((drained(&pool).cancelled, started.get(), drops.get()), (3, 2, 5));
}

#[test]
fn try_spawn_hands_the_closure_back_whatever_the_policy() {
    for policy in policies() {
        let (pool, gate) = blocked(sized(1, 1, 1).policy(policy));
        let mut set = pool.task_set();
        set.try_spawn(|| 1).unwrap();
        let refused = set.try_spawn(|| 2).unwrap_err();
        assert_eq!((refused.reason(), refused.into_inner()(), set.len()), (Reason::Full, 2, 1));
        gate.open();
        assert_eq!((rest_of(&mut set), drained(&pool).rejected), (vec![1], 1));
    }
}

#[test]
fn a_spawn_that_waits_for_room_is_answered_by_a_resize_or_a_shutdown() {
    let changes: [fn(&Executor); 2] =
        [|pool| pool.reconfigure().queue_capacity(1).apply().unwrap(), |pool| pool.shutdown()];
    for (change, expected) in changes.into_iter().zip([None, Some(Reason::ShutDown)]) {
        let (pool, gate) = blocked(sized(1, 1, 0));
        let mut set = pool.task_set();
        thread::scope(|s| {
            let spawner = s.spawn(|| refusal(set.spawn(|| ())));
            pool.await_waiters(1);
            change(&pool);
            assert_eq!(spawner.join().unwrap(), expected);
        });
        gate.open();
        assert_eq!(rest_of(&mut set).len(), usize::from(expected.is_none()));
    }
}

#[test]
fn a_spawn_is_refused_for_a_failed_start_only_if_there_is_no_thread() {
    for (threads, expected) in [(0, Some(Reason::SpawnFailed)), (1, None)] {
        let pool = failing_starts(sized(2, 2, 0), move |start| start >= threads).build().unwrap();
        let mut set = pool.task_set();
        for n in 0..4 {
            assert_eq!(refusal(set.spawn(move || n)), expected);
        }
        assert_eq!(rest_of(&mut set), Vec::from_iter(0..4 * threads));
    }
}

#[test]
fn from_outside_a_returned_task_is_left_to_whoever_has_it() {
    let (pool, gate) = blocked(sized(1, 1, 2));
    let mut set = pool.task_set();
    (0..2).for_each(|n| set.spawn(move || n).unwrap());
    let mut unrun = pool.shutdown_now();
    assert_is!(set.try_join_next(), None);
    unrun.pop().unwrap().run();
    drop(unrun);
    assert_is!(set.join_next(), Some(Ok(1)));
    assert_is!(set.join_next(), Some(Err(JoinError::Cancelled)));
    gate.open();
}

#[test]
fn on_a_worker_every_join_cancels_a_returned_task_though_it_was_spawned_outside() {
    type Join = fn(&mut TaskSet<()>) -> Option<Result<(), JoinError>>;

    let joins: [Join; 4] = [
        TaskSet::join_next,
        TaskSet::try_join_next,
        |set| set.join_next_timeout(PATIENCE).unwrap(),
        |set| block_on(poll_fn(|cx| set.poll_join_next(cx))),
    ];
    for join in joins {
        let (pool, (sender, receiver)) =
            (sized(1, 1, 1).build().unwrap(), std::sync::mpsc::channel());
        let joiner = pool.submit(move || join(&mut receiver.recv().unwrap())).unwrap();
        let mut set = pool.task_set();
        set.spawn(|| ()).unwrap();
        let unrun = pool.shutdown_now();
        sender.send(set).unwrap();
        assert_is!(joiner.join_timeout(PATIENCE), Ok(Ok(Some(Err(JoinError::Cancelled)))));
        assert_eq!((unrun.len(), drained(&pool).returned), (1, 1));
    }
}

#[test]
fn on_the_only_worker_a_join_runs_the_task_unless_it_has_a_time_limit() {
    let pool = sized(1, 1, 2).build().unwrap();
    let mut set = pool.task_set();
    let owner = pool.submit(move || {
        (0..2).for_each(|n| set.spawn(move || n).unwrap());
        assert_is!(set.join_next_timeout(A_MOMENT), Err(WaitError::TimedOut));
        assert_is!(set.join_next(), Some(Ok(0)));
        assert_is!(set.join_next_timeout(FOR_EVER), Ok(Some(Ok(1))));
    });
    assert_is!(owner.unwrap().join_timeout(PATIENCE), Ok(Ok(())));
    assert_eq!(drained(&pool).ran_outside, 2);
}

#[test]
fn a_worker_counts_as_blocked_only_while_it_waits_for_its_set() {
    let pool = sized(2, 2, 0).policy(Policy::Wait(FOR_EVER)).build().unwrap();
    let own = pool.executor().clone();
    let owner = pool.submit(move || {
        let (mut set, gate, inner) = (own.task_set(), Gate::default(), own.clone());
        let wait = gate.task();
        set.spawn(move || (wait(), refusal(inner.execute(|| ()))).1).unwrap();
        gate.await_arrivals(1);
        assert_is!(set.join_next_timeout(A_MOMENT), Err(WaitError::TimedOut));
        gate.open();
        // The task may wait for room while its owner runs, and must give up once both wait.
        own.await_waiters(1);
        rest_of(&mut set)
    });
    assert_is!(owner.unwrap().join_timeout(PATIENCE), Ok(Ok(it)) if it == [Some(Reason::Full)]);
}

#[test]
fn a_large_set_takes_linear_time_from_outside_and_on_a_worker() {
    // To look at every task for each result would take hours.
    let tasks = rounds(100_000);
    let pool = sized(1, 1, tasks).build().unwrap();
    let own = pool.executor().clone();
    let in_order = move || {
        let mut set = own.task_set();
        (0..tasks).for_each(|n| set.spawn(move || n).unwrap());
        rest_of(&mut set).into_iter().eq(0..tasks)
    };
    assert!(in_order.clone()());
    assert!(pool.submit(in_order).unwrap().join().unwrap());
}

#[test]
fn a_set_that_is_dropped_lets_go_of_its_waker_though_a_task_is_still_running() {
    let (pool, gate, drops) = (single(), Gate::default(), Counter::default());
    let (mut set, token) = (pool.task_set(), drops.token());
    set.spawn(gate.task()).unwrap();
    gate.await_arrivals(1);
    assert!(poll_with(&mut set.join_next_async(), move || _ = &token).is_pending());
    drop(set);
    assert_eq!(drops.get(), 1);
    gate.open();
}
