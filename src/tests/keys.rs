//! Keys: order within each, and fairness among them.

use std::hash::{Hash, Hasher};

use super::*;
use crate::Keyed;

#[test]
fn each_key_keeps_its_order_under_back_pressure() {
    let pool = sized(4, 4, 8).policy(Policy::Wait(FOR_EVER)).build().unwrap();
    let (keys, count) = (Keyed::new(&pool), rounds(2000));
    together(4, |key| {
        let order = Journal::new();
        (0..count).for_each(|n| keys.task(key).execute(order.task(n)).unwrap());
        keys.task(key).submit(|| ()).unwrap().join().unwrap();
        assert!(order.take().into_iter().eq(0..count));
    });
    drained(&pool);
}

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
fn concurrency_caps_a_key() {
    let pool = sized(4, 4, 16).build().unwrap();
    let (keys, gate) = (Keyed::with_concurrency(&pool, 2), Gate::default());
    (0..5).for_each(|_| keys.task(1).execute(gate.task()).unwrap());
    gate.await_arrivals(2);
    assert_eq!((pool.stats().active, pool.stats().queued), (2, 3));
    gate.open();
    assert_eq!(drained(&pool).completed, 5);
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
