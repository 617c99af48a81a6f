//! Waiting for room for a task that must run, and the ways in which such a wait ends.

use super::*;
use crate::{Keyed, Lane};

/// A plain pool, one with lanes and one with a target, each with its one thread held and no queue.
fn full_pools() -> [(ThreadPool, Gate); 3] {
    let plain = || sized(1, 1, 0);
    [plain(), plain().lane("other", Lane::new()), plain().target_delay(A_MOMENT)].map(blocked)
}

#[test]
fn tasks_are_accepted_in_turn_and_run_though_nobody_polls_or_keeps_a_handle() {
    for (pool, gate) in full_pools() {
        let order = Journal::new();
        let waiters: Vec<_> =
            (0..4).map(|n| Polled::pending(pool.enqueue(order.task(n)))).collect();
        assert_is!(
            block_on(pool.task().start_by(Instant::now() + 5 * A_MOMENT).run(|| ())),
            Err(_)
        );
        gate.open();
        drained(&pool);
        assert_eq!(order.take(), [0, 1, 2, 3]);
        for waiter in waiters {
            settles_on("wake-ups", 1, || waiter.wakes.get());
            waiter.finish().unwrap().join().unwrap();
        }
    }
}

#[test]
fn dropping_the_future_withdraws_only_a_task_that_is_waiting() {
    let (pool, gate) = blocked(sized(1, 1, 1));
    let (first, ran, dropped) =
        (pool.submit(|| ()).unwrap(), Counter::default(), Counter::default());
    let (accepted, token) = (Polled::pending(pool.enqueue(ran.task())), dropped.token());
    let waiting = Polled::pending(pool.enqueue(move || drop(token)));
    assert!(first.cancel());
    drop((accepted, waiting));
    assert_eq!((dropped.get(), pool.stats().waiting), (1, 0));
    gate.open();
    assert_eq!((drained(&pool).completed, ran.get()), (2, 1));
}

#[test]
fn shutdown_hands_a_waiting_closure_back() {
    for (pool, gate) in full_pools() {
        let waiter = Polled::pending(pool.enqueue(|| 7));
        pool.shutdown();
        let refused = waiter.finish().unwrap_err();
        gate.open();
        assert_eq!((refused.reason(), refused.into_inner()()), (Reason::ShutDown, 7));
        assert_eq!((drained(&pool).rejected, pool.stats().accepted), (1, 1));
    }
}

#[test]
fn start_by_bounds_every_wait_for_room() {
    for (pool, gate) in full_pools() {
        let keys = Keyed::with_concurrency(&pool, 2);
        for task in [pool.task(), keys.task(1)] {
            let soon =
                || task.clone().policy(Policy::Wait(FOR_EVER)).start_by(Instant::now() + A_MOMENT);
            assert_eq!(refusal(soon().execute(|| ())), Some(Reason::Full));
            assert_eq!(soon().submit(|| 7).unwrap_err().into_inner()(), 7);
            let refused = block_on(soon().enqueue(|| 7)).unwrap_err();
            assert_eq!((refused.reason(), refused.into_inner()()), (Reason::Full, 7));
            assert_is!(block_on(soon().run(|| ())), Err(crate::Error::Join(JoinError::Expired)));
        }
        gate.open();
        assert_eq!((drained(&pool).rejected, pool.stats().expired), (6, 2));
    }
}

#[test]
fn cancelling_a_key_ends_its_queued_tasks_and_its_waits_and_no_others() {
    let (pool, gate) = blocked(sized(1, 1, 4).policy(Policy::Wait(FOR_EVER)));
    let (keys, ran) = (Keyed::new(&pool), Counter::default());
    let queued = keys.task(1).submit(ran.task()).unwrap();
    keys.task(1).execute(ran.task()).unwrap();
    let other = keys.task(2).submit(|| 2).unwrap();
    let (run, enqueue) =
        (Polled::pending(keys.task(1).run(|| ())), Polled::pending(keys.task(1).enqueue(|| 7)));
    thread::scope(|s| {
        let blocked = s.spawn(|| refusal(keys.task(1).execute(ran.task())));
        pool.await_waiters(3);
        assert_eq!((keys.cancel(&1), keys.cancel(&1), keys.cancel(&3)), (5, 0, 0));
        assert_eq!(blocked.join().unwrap(), Some(Reason::Cancelled));
    });
    assert_is!(queued.join(), Err(JoinError::Cancelled));
    assert_is!(run.finish(), Err(crate::Error::Join(JoinError::Cancelled)));
    let refused = enqueue.finish().unwrap_err();
    assert_eq!((refused.reason(), refused.into_inner()()), (Reason::Cancelled, 7));
    let later = keys.task(1).submit(|| 1).unwrap();
    gate.open();
    assert_eq!((other.join().unwrap(), later.join().unwrap()), (2, 1));
    assert_eq!((drained(&pool).cancelled, ran.get()), (2, 0));
}

#[test]
fn a_set_keeps_a_task_that_was_accepted_before_its_future_was_dropped() {
    let (pool, gate) = blocked(sized(1, 1, 1));
    let (first, mut set) = (pool.submit(|| ()).unwrap(), pool.task_set());
    drop(Polled::pending(set.enqueue(|| 0)));
    let accepted = Polled::pending(set.enqueue(|| 1));
    assert!(first.cancel());
    drop(accepted);
    gate.open();
    block_on(set.enqueue(|| 2)).unwrap();
    let joined = std::iter::from_fn(|| set.join_next_indexed())
        .map(|(index, value)| (index, value.unwrap()));
    assert_eq!(Vec::from_iter(joined), [(0, 1), (1, 2)]);
}

#[test]
fn busiest_counts_running_tasks_and_remembers_refusals() {
    let pool = sized(3, 3, 2).build().unwrap();
    let (tenants, gate) = (Keyed::with_concurrency(&pool, 2), Gate::default());
    tenants.task("done").submit(|| ()).unwrap().join().unwrap();
    (0..2).for_each(|_| tenants.task("busy").execute(gate.task()).unwrap());
    gate.await_arrivals(2);
    let refusals =
        (0..5).filter(|_| tenants.task("busy").try_execute(|| ()).is_err()).count() as u64;
    let figures =
        |(key, stats): (_, crate::KeyStats)| (key, stats.running, stats.queued, stats.refused);
    let expected = vec![("busy", 2, 5 - refusals as usize, refusals), ("done", 0, 0, 0)];
    settles_on("the busiest", expected, || tenants.busiest(5).into_iter().map(figures).collect());
    assert_eq!((refusals, tenants.busiest(1).len(), tenants.busiest(0).len()), (3, 1, 0));
    gate.open();
}
