//! Handles, and the ways in which an accepted task does not run: cancelling and expiry.

use super::*;
use crate::Stopped;

#[test]
fn a_timed_join_gives_the_handle_back() {
    let (pool, gate) = blocked(sized(1, 1, 1));
    let handle = pool.submit(|| 7).unwrap().join_timeout(Duration::ZERO).unwrap_err();
    let start = Instant::now();
    let handle = handle.join_timeout(A_MOMENT).unwrap_err();
    assert!(start.elapsed() >= A_MOMENT && !handle.is_finished());
    gate.open();
    drained(&pool);
    assert!(handle.is_finished());
    assert_is!(handle.join_timeout(Duration::ZERO), Ok(Ok(7)));
}

#[test]
fn dropping_a_handle_lets_the_task_run_unless_told_otherwise() {
    let ((pool, gate), ran) = (blocked(sized(1, 1, 2)), Journal::new());
    drop(pool.submit(ran.task("kept")).unwrap());
    drop(pool.submit(ran.task("cancelled")).unwrap().cancel_on_drop());
    gate.open();
    assert_eq!((drained(&pool).cancelled, ran.take()), (1, vec!["kept"]));
}

#[test]
fn cancelling_drops_the_closure_and_frees_the_place_at_once() {
    let ((pool, gate), drops) = (blocked(sized(1, 1, 1)), Counter::default());
    let token = drops.token();
    let handle = pool.submit(move || token).unwrap();
    assert!(handle.cancel());
    assert!(!handle.cancel());
    assert_eq!((drops.get(), pool.stats().queued, pool.stats().cancelled), (1, 0, 1));
    assert_is!(handle.join(), Err(JoinError::Cancelled));

    // The queue now lists as many cancelled tasks as its capacity, so the next keeps its place.
    assert!(pool.submit(|| ()).unwrap().cancel());
    assert_eq!(refusal(pool.execute(|| ())), Some(Reason::Full));
    gate.open();
    assert_eq!(drained(&pool).cancelled, 2);
}

#[test]
fn a_cancel_handle_ends_another_thread_s_join() {
    let (pool, gate) = blocked(sized(1, 1, 1));
    let handle = pool.submit(|| ()).unwrap();
    let remote = handle.cancel_handle();
    let joiner = thread::spawn(|| handle.join());
    assert!(!remote.is_finished() && remote.clone().cancel() && remote.is_finished());
    assert_is!(joiner.join().unwrap(), Err(JoinError::Cancelled));
    gate.open();
}

#[test]
fn a_stop_request_wakes_its_own_task_and_never_reaches_the_next() {
    let (pool, started) = (sized(1, 1, 2).build().unwrap(), Counter::default());
    for round in 1..=rounds(200) {
        let begin = started.task();
        let sleeper =
            pool.submit(|| (begin(), current::sleep(FOR_EVER), current::stop_requested()));
        let (sleeper, next) = (sleeper.unwrap(), pool.submit(current::stop_requested).unwrap());
        let remote = sleeper.cancel_handle();
        eventually("it starts", || started.get() == round);
        assert!(!sleeper.cancel());
        assert_eq!(sleeper.join().unwrap(), ((), Err(Stopped), true));
        assert!(!remote.cancel());
        assert!(!next.join().unwrap());
    }
}

#[test]
fn a_stop_request_does_not_reach_a_task_nested_in_its_own() {
    let (pool, gate) = (sized(1, 1, 1).build().unwrap(), Gate::default());
    let (own, wait) = (pool.executor().clone(), gate.task());
    let outer = pool.submit(move || {
        wait();
        let inner = own.submit(current::stop_requested).unwrap().join_or_run().unwrap();
        (inner, current::stop_requested())
    });
    gate.await_arrivals(1);
    assert!(!outer.as_ref().unwrap().cancel());
    gate.open();
    assert_eq!(outer.unwrap().join().unwrap(), (false, true));
}

#[test]
fn an_undisturbed_sleep_lasts_its_time_on_any_thread() {
    let nap = || {
        let start = Instant::now();
        thread::current().unpark();
        assert_eq!(current::sleep(A_MOMENT), Ok(()));
        assert!(start.elapsed() >= A_MOMENT);
        assert!(!current::stop_requested() && !current::shutdown_requested());
    };
    nap();
    sized(1, 1, 0).build().unwrap().submit(nap).unwrap().join().unwrap();
}

#[test]
fn join_or_run_runs_only_a_task_that_has_not_started() {
    let (pool, gate) = (sized(1, 1, 1).name("api").build().unwrap(), Gate::default());
    let wait = gate.task();
    let started = pool
        .submit(|| {
            wait();
            thread_name()
        })
        .unwrap();
    gate.await_arrivals(1);
    assert_eq!(pool.submit(thread_name).unwrap().join_or_run().unwrap(), thread_name());
    gate.open();
    assert_eq!(started.join_or_run().unwrap(), "api-1");
    assert_eq!(drained(&pool).ran_outside, 1);
}

#[test]
fn join_or_run_returns_with_the_place_free() {
    let pool = sized(1, 1, 0).build().unwrap();
    (0..rounds(2_000)).for_each(|_| pool.submit(|| ()).unwrap().join_or_run().unwrap());
}

#[test]
fn nested_work_on_one_thread_is_never_refused_and_keeps_other_tasks_in_order() {
    fn fibonacci(pool: Executor, n: usize) -> usize {
        let of = |n| {
            let own = pool.clone();
            pool.submit(move || fibonacci(own, n)).unwrap()
        };
        if n < 2 {
            n
        } else {
            [of(n - 1), of(n - 2)].map(|h| h.join_or_run().unwrap()).iter().sum()
        }
    }

    let ((pool, gate), ran) = (blocked(sized(1, 1, 64)), Journal::new());
    let (own, (n, expected)) =
        (pool.executor().clone(), if cfg!(miri) { (6, 8) } else { (20, 6765) });
    let nested = pool.submit(move || fibonacci(own, n)).unwrap();
    (0..10).for_each(|n| pool.execute(ran.task(n)).unwrap());
    gate.open();
    assert_eq!(nested.join().unwrap(), expected);
    assert_eq!((drained(&pool).rejected, ran.take()), (0, Vec::from_iter(0..10)));
}

#[test]
fn the_destructor_of_a_cancelled_or_evicted_task_cannot_wait_for_itself() {
    let (pool, gate) = blocked(sized(1, 1, 1).policy(Policy::DiscardOldest));
    let waits = Journal::new();
    let submit = || {
        let (own, waits) = (pool.executor().clone(), waits.clone());
        let waiter = OnDrop(move || waits.note(own.wait_idle(PATIENCE)));
        pool.submit(|| drop(waiter)).unwrap()
    };
    assert!(submit().cancel());
    drop(submit());
    pool.execute(|| ()).unwrap();
    assert_eq!(waits.take(), [Err(WaitError::OwnThread); 2]);
    gate.open();
}

#[test]
fn a_waker_that_comes_too_late_is_not_left_for_a_worker_to_drop() {
    let ((pool, gate), dropped_on) = (blocked(sized(1, 1, 1024)), Journal::new());
    let (send, to_cancel) = std::sync::mpsc::channel::<crate::CancelHandle>();
    let canceller = thread::spawn(|| to_cancel.into_iter().all(|task| task.cancel()));
    for _ in 0..rounds(300) {
        let mut handle = pool.submit(|| ()).unwrap();
        send.send(handle.cancel_handle()).unwrap();
        let mut is_ready = || {
            let dropped_on = dropped_on.clone();
            let witness = OnDrop(move || dropped_on.note(thread_name()));
            poll_with(&mut handle, move || _ = &witness).is_ready()
        };
        // The race is with a registration, so register without a pause.
        while !is_ready() {}
    }
    drop(send);
    assert!(canceller.join().unwrap());
    gate.open();
    drop(pool);
    assert!(!dropped_on.take().contains(&"ringpool-1".into()));
}

#[test]
fn a_destructor_that_panics_in_cancel_goes_to_on_panic() {
    let panics = Journal::new();
    let ((pool, gate), bomb) = (blocked(sized(1, 1, 1).on_panic(panics.panics())), Bomb(()));
    let handle = pool.submit(|| drop(bomb)).unwrap();
    assert!(handle.cancel());
    assert_is!(handle.join(), Err(JoinError::Cancelled));
    assert_eq!(panics.take(), ["bomb"]);
    gate.open();
}

#[test]
fn a_task_that_has_queued_too_long_expires() {
    let (pool, gate) = blocked(sized(1, 1, 2).max_queue_wait(Duration::from_micros(10)));
    let ran = Counter::default();
    let handle = pool.submit(ran.task()).unwrap();
    pool.execute(ran.task()).unwrap();
    let queued_at = Instant::now();
    eventually("time passes", || queued_at.elapsed() > Duration::from_micros(10));
    gate.open();
    assert_is!(handle.join(), Err(JoinError::Expired));
    assert_eq!((drained(&pool).expired, ran.get()), (2, 0));
}

#[test]
fn the_earlier_of_the_two_deadlines_holds() {
    let (pool, gate) = blocked(sized(1, 1, 3).max_queue_wait(Duration::from_secs(3600)));
    let (soon, late) = (Instant::now() + A_MOMENT, Instant::now() + 2 * PATIENCE);
    let [missed, helped, met] =
        [soon, soon, late].map(|by| pool.task().start_by(by).submit(|| ()).unwrap());
    eventually("time passes", || Instant::now() > soon);
    assert_is!(helped.join_or_run(), Err(JoinError::Expired));
    gate.open();
    assert_is!((missed.join(), met.join()), (Err(JoinError::Expired), Ok(())));
}

#[test]
fn cancelled_tasks_give_up_their_places_before_discard_oldest_drops_a_live_one() {
    let pool = sized(2, 2, 4).policy(Policy::DiscardOldest).build().unwrap();
    let (gate, oldest) = (Gate::occupying(&pool, 2), pool.submit(|| ()).unwrap());
    (0..rounds(100)).for_each(|_| assert!(pool.submit(|| ()).unwrap().cancel()));
    gate.open();
    assert_is!(oldest.join(), Ok(()));
    assert_eq!(drained(&pool).discarded, 0);
}
