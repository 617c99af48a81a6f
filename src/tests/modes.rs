//! What was begun in a direct pool holds once it is managed, and the other way round.

use super::*;
use crate::Keyed;
use crate::config::MAX_THREADS;

fn set_cap(pool: &Executor, cap: usize) {
    pool.reconfigure().max_running(cap).apply().unwrap();
}

/// A pool whose busy threads took their tasks under a cap that has since been lifted.
fn uncapped(builder: Builder, threads: usize) -> (ThreadPool, Gate) {
    let pool = builder.lane("default", Lane::new().max_running(threads)).build().unwrap();
    let gate = Gate::occupying(&pool, threads);
    set_cap(&pool, MAX_THREADS);
    (pool, gate)
}

#[test]
fn permits_that_were_taken_in_a_direct_pool_queue_their_tasks_at_the_back() {
    for is_capped in [false, true] {
        let threads = 1 + usize::from(is_capped);
        let pool = sized(threads, threads, 8).prestart(true).build().unwrap();
        let permits = [1, 2, 3].map(|n| (n, pool.try_reserve().unwrap()));
        let (gate, order) = (Gate::default(), Journal::new());
        if is_capped {
            set_cap(&pool, 1);
        }
        Keyed::new(&pool).task(0).execute(gate.task()).unwrap();
        gate.await_arrivals(1);
        pool.execute(order.task(0)).unwrap();
        permits.into_iter().for_each(|(n, permit)| permit.execute(order.task(n)).unwrap());
        gate.open();
        assert_eq!((drained(&pool).accepted, order.take()), (5, vec![0, 1, 2, 3]));
    }
}

#[test]
fn a_tombstone_in_the_ring_does_not_hide_the_oldest_task_from_eviction() {
    let (pool, gate) = blocked(sized(1, 1, 2).policy(Policy::DiscardOldest));
    assert!(pool.submit(|| ()).unwrap().cancel());
    let order = Journal::new();
    Keyed::with_concurrency(&pool, 2).task(0).execute(order.task(0)).unwrap();
    (1..=2).for_each(|n| pool.execute(order.task(n)).unwrap());
    gate.open();
    assert_eq!((drained(&pool).discarded, order.take()), (1, vec![1, 2]));
}

#[test]
fn a_task_that_was_accepted_for_a_thread_to_come_gets_it_once_the_pool_is_direct() {
    for shuts_down in [false, true] {
        let stop = Gate::default();
        let stopping = stop.clone();
        let builder = sized(1, 2, 0).keep_alive(A_MOMENT).on_thread_stop(move |_| stopping.pass());
        let pool = builder.lane("default", Lane::new().max_running(2)).build().unwrap();
        let gate = Gate::occupying(&pool, 1);
        pool.execute(|| ()).unwrap();
        stop.await_arrivals(1);
        let task = pool.submit(|| 7).unwrap();
        set_cap(&pool, MAX_THREADS);
        assert_eq!(refusal(pool.try_execute(|| ())), Some(Reason::Full));
        if shuts_down {
            pool.shutdown();
        }
        stop.open();
        assert_is!(task.join_timeout(PATIENCE / 2), Ok(Ok(7)));
        gate.open();
    }
}

#[test]
fn a_joiner_does_not_take_a_worker_for_idle_whose_task_came_from_the_dispatcher() {
    let (pool, gate) = uncapped(sized(1, 1, 1), 1);
    (0..2).for_each(|_| pool.submit(|| ()).unwrap().join_or_run().unwrap());
    assert_eq!(pool.stats().ran_outside, 2);
    gate.open();
}

#[test]
fn the_limit_on_forced_tasks_counts_running_tasks_that_came_from_the_dispatcher() {
    let (pool, gate) = uncapped(sized(2, 2, 1).force_limit(1), 2);
    assert_eq!((0..8).take_while(|_| pool.task().force().execute(|| ()).is_ok()).count(), 2);
    gate.open();
}

#[test]
fn a_task_that_waits_for_a_turn_in_which_to_run_one_from_the_ring_hears_that_it_is_cancelled() {
    let ((pool, gate), joining) = (blocked(sized(1, 1, 2)), Gate::default());
    let queued = pool.submit(|| ()).unwrap();
    let (cancel, wait) = (queued.cancel_handle(), joining.task());
    let outer = pool.submit(move || (wait(), queued.join_or_run()).1).unwrap();
    let outside = thread::spawn(|| outer.join_or_run());
    joining.await_arrivals(1);
    set_cap(&pool, 1);
    joining.open();
    settles_on("blocked", 1, || pool.blocked());
    assert!(cancel.cancel());
    assert_is!(outside.join().unwrap(), Ok(Err(JoinError::Cancelled)));
    assert_eq!(pool.stats().active, 1);
    gate.open();
}

#[test]
fn a_keyed_task_that_joins_one_on_an_overflow_thread_is_seen_to_be_in_a_deadlock() {
    let pool = sized(1, 1, 0).policy(Policy::Wait(FOR_EVER)).build().unwrap();
    let own = pool.executor().clone();
    let parent = Keyed::new(&pool).task(0).submit(move || {
        let (inner, on_a_thread) = (own.clone(), own.task().policy(Policy::NewThread { limit: 1 }));
        on_a_thread.submit(move || refusal(inner.execute(|| ()))).unwrap().join()
    });
    assert_is!(parent.unwrap().join_timeout(PATIENCE), Ok(Ok(Ok(Some(Reason::Full)))));
}
