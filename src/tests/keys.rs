//! Keys: order within each, and fairness among them.

use std::hash::{Hash, Hasher};

use super::*;
use crate::Keyed;

#[test]
fn a_busy_key_holds_one_thread_and_only_its_share_of_places() {
    let pool = sized(2, 2, 9).build().unwrap();
    let (keys, gate) = (Keyed::new(&pool), Gate::default());
    keys.task("hot").execute(gate.task()).unwrap();
    gate.await_arrivals(1);
    (0..5).for_each(|_| keys.task("hot").execute(|| ()).unwrap());
    assert_eq!(refusal(keys.task("hot").execute(|| ())), Some(Reason::KeyFull));
    assert_eq!((pool.stats().threads, pool.stats().queued), (1, 5));
    assert_eq!(keys.task("cold").submit(|| 1).unwrap().join().unwrap(), 1);
    gate.open();
    assert_eq!(drained(&pool).completed, 7);
}

#[test]
fn those_who_wait_for_a_full_key_keep_their_order_and_hold_up_nobody() {
    let pool = sized(2, 2, 3).build().unwrap();
    let (keys, gate, order) = (Keyed::new(&pool), Gate::default(), Journal::new());
    keys.task("hot").execute(gate.task()).unwrap();
    gate.await_arrivals(1);
    let waiters: Vec<_> =
        (0..20).map(|n| Polled::pending(keys.task("hot").run(order.task(n)))).collect();
    assert_eq!(pool.stats().waiting, 18);
    assert_eq!(block_on(keys.task("cold").try_run(|| 1)).unwrap(), 1);
    assert_eq!(pool.try_submit(|| 2).unwrap().join().unwrap(), 2);
    gate.open();
    waiters.into_iter().for_each(|waiter| waiter.finish().unwrap());
    assert!(order.take().into_iter().eq(0..20));
}

#[test]
fn the_place_of_a_cancelled_task_counts_as_free_for_its_keys_waiter() {
    let (pool, gate) = blocked(sized(1, 1, 3));
    let keys = Keyed::new(&pool);
    let [first, _second] = [(); 2].map(|()| keys.task(1).submit(|| ()).unwrap());
    let waiter = Polled::pending(keys.task(1).run(|| ()));
    assert_eq!((pool.stats().queued, pool.stats().waiting), (2, 1));
    assert!(first.cancel());
    assert_eq!((pool.stats().queued, pool.stats().waiting), (2, 0));
    gate.open();
    waiter.finish().unwrap();
}

#[test]
fn later_tasks_run_in_order_after_a_panic_and_a_cancel() {
    let (pool, gate) = blocked(sized(1, 1, 16));
    let (keys, order) = (Keyed::new(&pool), Journal::new());
    let panics = keys.task(1).submit(|| fail("first")).unwrap();
    let cancelled = keys.task(1).submit(order.task(0)).unwrap();
    (1..3).for_each(|n| keys.task(1).execute(order.task(n)).unwrap());
    assert!(cancelled.cancel());
    gate.open();
    assert_is!(panics.join(), Err(JoinError::Panicked(_)));
    drained(&pool);
    assert_eq!(order.take(), [1, 2]);
}

#[test]
fn nothing_overtakes_or_leaves_a_gap_in_an_ordered_key() {
    for policy in policies().into_iter().filter(|policy| !matches!(policy, Policy::Wait(_))) {
        let (pool, gate) = blocked(sized(1, 1, 4).policy(policy).max_queue_wait(A_MOMENT));
        let (keys, order) = (Keyed::new(&pool), Journal::new());
        (0..2).for_each(|n| keys.task(1).execute(order.task(n)).unwrap());
        assert_eq!(refusal(keys.task(1).execute(order.task(9))), Some(Reason::KeyFull));
        assert_is!(pool.submit(|| ()).unwrap().join(), Err(JoinError::Expired));
        gate.open();
        drained(&pool);
        assert_eq!(order.take(), [0, 1]);
    }
}

#[test]
fn both_shutdowns_keep_each_keys_order() {
    for is_graceful in [true, false] {
        let (pool, gate) = blocked(sized(1, 1, 32));
        let (keys, order) = (Keyed::new(&pool), Journal::new());
        (0..12).for_each(|n| keys.task(n % 3).execute(order.task(n)).unwrap());
        drop(keys);
        if is_graceful {
            pool.shutdown();
        } else {
            pool.shutdown_now().into_iter().for_each(crate::Task::run);
        }
        gate.open();
        pool.await_termination(PATIENCE).unwrap();
        let mut ran = order.take();
        ran.sort_by_key(|n| n % 3);
        assert_eq!(ran, [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]);
    }
}

#[test]
fn an_idle_key_is_forgotten() {
    let pool = Builder::fixed(2).build().unwrap();
    let (keys, key) = (Keyed::new(&pool), std::sync::Arc::new(1));
    keys.task(key.clone()).execute(|| ()).unwrap();
    settles_on("holders of the key", 1, || std::sync::Arc::strong_count(&key));
}

#[test]
fn a_key_whose_eq_panics_harms_no_other_caller() {
    #[derive(Clone)]
    struct Key(bool);
    impl Hash for Key {
        fn hash<H: Hasher>(&self, _: &mut H) {}
    }
    impl PartialEq for Key {
        fn eq(&self, other: &Self) -> bool {
            if self.0 || other.0 {
                fail("eq");
            }
            true
        }
    }
    impl Eq for Key {}

    let (pool, gate) = blocked(sized(1, 1, 8));
    let (keys, order) = (Keyed::new(&pool), Journal::new());
    keys.task(Key(false)).execute(order.task(0)).unwrap();
    assert!(std::panic::catch_unwind(|| drop(keys.task(Key(true)))).is_err());
    keys.task(Key(false)).execute(order.task(1)).unwrap();
    gate.open();
    drained(&pool);
    assert_eq!(order.take(), [0, 1]);
}

#[test]
fn cancelled_keys_leave_every_place_free_behind_a_stuck_worker() {
    for (policy, concurrency, key_count) in [(Policy::Abort, 1, 2), (Policy::DiscardOldest, 2, 3)] {
        let (pool, gate) = blocked(sized(1, 1, 2).policy(policy));
        let keys = Keyed::with_concurrency(&pool, concurrency);
        (0..100).for_each(|n| assert!(keys.task(n % key_count).submit(|| ()).unwrap().cancel()));
        (0..2).for_each(|_| pool.execute(|| ()).unwrap());
        gate.open();
        let stats = drained(&pool);
        assert_eq!((stats.cancelled, stats.discarded), (100, 0));
    }
}

#[test]
fn a_full_key_gets_the_room_that_other_tasks_free() {
    let pool = sized(2, 2, 8).build().unwrap();
    let (keys, long) = (Keyed::new(&pool), Gate::default());
    keys.task(1).execute(long.task()).unwrap();
    keys.task(1).execute(|| ()).unwrap();
    let others = Gate::occupying(&pool, 1);
    while pool.execute(|| ()).is_ok() {}
    let waiter = Polled::pending(keys.task(1).run(|| ()));
    others.open();
    settles_on("waiting and queued", (0, 2), || (pool.stats().waiting, pool.stats().queued));
    long.open();
    waiter.finish().unwrap();
}

#[test]
fn discard_oldest_evicts_the_oldest_task_of_another_tenant() {
    let (pool, gate) = blocked(sized(1, 1, 2).policy(Policy::DiscardOldest));
    let keys = Keyed::with_concurrency(&pool, 2);
    let [oldest, older, new] = [1, 2, 3].map(|key| keys.task(key).submit(move || key).unwrap());
    assert_is!(oldest.join(), Err(JoinError::Discarded));
    gate.open();
    assert_eq!([older, new].map(|task| task.join().unwrap()), [2, 3]);
}

#[test]
fn a_task_that_comes_while_its_keys_last_one_resolves_is_seen_to_need_a_thread() {
    let pool = sized(0, 8, 8).growth(Growth::ThreadsFirst).build().unwrap();
    let (keys, [first, resolving, both]) = (Keyed::new(&pool), <[Gate; 3]>::default());
    let (mut handle, waker) = (keys.task(1).submit(first.task()).unwrap(), resolving.clone());
    assert!(poll_with(&mut handle, move || waker.pass()).is_pending());
    first.open();
    resolving.await_arrivals(1);
    keys.task(1).execute(both.task()).unwrap();
    pool.execute(both.task()).unwrap();
    resolving.open();
    both.await_arrivals(2);
    both.open();
}

#[test]
fn nobody_passes_futures_that_wait_for_the_first_thread() {
    let (start, count) = (Gate::default(), rounds(4000));
    let builder = sized(1, 1, 4 * count).policy(Policy::Wait(FOR_EVER));
    let pool = builder.on_thread_start(start.start_hook()).build().unwrap();
    let (keys, order) = (Keyed::new(&pool), Journal::new());
    let _waiters: Vec<_> =
        (0..count).map(|n| Polled::pending(keys.task(1).run(order.task(n)))).collect();
    thread::scope(|s| {
        s.spawn(|| keys.task(1).execute(order.task(count)).unwrap());
        // The order must hold whenever the call comes, but is at risk only if it comes first.
        thread::sleep(5 * A_MOMENT);
        start.open();
    });
    drained(&pool);
    assert!(order.take().into_iter().eq(0..=count));
}

#[test]
fn a_task_that_its_joiner_runs_counts_for_its_key() {
    let pool = sized(2, 2, 8).build().unwrap();
    let (busy, hold) = (Gate::occupying(&pool, 2), Gate::default());
    let keys = Keyed::with_concurrency(&pool, 2);
    let (own, its_keys, its_hold) = (pool.executor().clone(), keys.clone(), hold.clone());
    let joined = keys.task(1).submit(move || {
        (0..2).for_each(|_| its_keys.task(1).execute(its_hold.task()).unwrap());
        busy.open();
        its_hold.await_arrivals(1);
        settles_on("active and queued", (1, 1), || (own.stats().active, own.stats().queued));
    });
    let result = joined.unwrap().join_or_run();
    hold.await_arrivals(2);
    hold.open();
    result.unwrap();
}

#[test]
fn a_worker_does_not_wait_for_an_unused_permit_to_make_room() {
    let pool = sized(2, 2, 0).policy(Policy::Wait(FOR_EVER)).build().unwrap();
    let (keys, gate, own) = (Keyed::new(&pool), Gate::default(), pool.executor().clone());
    let (permit, hold) = (pool.try_reserve().unwrap(), gate.task());
    let first = keys.task(1).submit(move || {
        hold();
        refusal(own.execute(|| ()))
    });
    gate.await_arrivals(1);
    let second = Polled::pending(keys.task(1).run(|| ()));
    gate.open();
    let refused = first.unwrap().join_timeout(PATIENCE);
    drop(permit);
    assert_is!(refused, Ok(Ok(Some(Reason::Full))));
    second.finish().unwrap();
}

#[test]
fn a_queue_that_a_busy_key_overfills_gets_a_thread_for_the_other_tasks() {
    let pool = sized(1, 4, 2).growth(Growth::QueueFirst).build().unwrap();
    let (keys, gate) = (Keyed::new(&pool), Gate::default());
    keys.task(1).execute(gate.task()).unwrap();
    gate.await_arrivals(1);
    let other = pool.submit(|| 1).unwrap();
    (0..2).for_each(|_| keys.task(1).execute(|| ()).unwrap());
    let other = other.join_timeout(PATIENCE);
    gate.open();
    assert_is!(other, Ok(Ok(1)));
}

#[test]
fn a_full_key_is_named_as_the_reason_when_overflow_threads_run_out() {
    let (pool, gate) = blocked(sized(1, 1, 4).policy(Policy::NewThread { limit: 1 }));
    let keys = Keyed::with_concurrency(&pool, 2);
    (0..3).for_each(|_| keys.task(1).execute(gate.task()).unwrap());
    let refused = refusal(keys.task(1).execute(|| ()));
    gate.open();
    assert_eq!(refused, Some(Reason::KeyFull));
}

#[test]
fn a_cancel_that_frees_no_place_still_lets_its_keys_waiter_in() {
    let pool = sized(3, 3, 0).lane("other", crate::Lane::new()).build().unwrap();
    let (gate, keys) = (Gate::occupying(&pool.lane("other").unwrap(), 3), Keyed::new(&pool));
    let first = keys.task(1).submit(|| ()).unwrap();
    pool.execute(|| ()).unwrap();
    let waiter = Polled::pending(keys.task(1).run(|| ()));
    let before = pool.stats().waiting;
    assert!(first.cancel());
    let after = pool.stats().waiting;
    gate.open();
    assert_eq!((before, after), (1, 0));
    waiter.finish().unwrap();
}

#[test]
fn a_forced_task_that_its_key_has_no_more_room_for_obeys_its_own_policy() {
    let (pool, gate) = (sized(4, 4, 1).force_limit(1).build().unwrap(), Gate::default());
    let keys = Keyed::new(&pool);
    keys.task(0).execute(gate.task()).unwrap();
    gate.await_arrivals(1);
    (0..2).for_each(|_| keys.task(0).force().execute(|| ()).unwrap());
    assert_eq!(refusal(keys.task(0).force().execute(|| ())), Some(Reason::KeyFull));
    thread::scope(|s| {
        s.spawn(|| keys.task(0).force().policy(Policy::Wait(FOR_EVER)).execute(|| ()).unwrap());
        pool.await_waiters(1);
        gate.open();
    });
}
