//! A target delay.

use super::*;

const TARGET: Duration = Duration::from_millis(20);

/// A pool of one thread, which has measured a task that outlasts the target, and is now at its limit.
fn at_its_limit() -> (ThreadPool, Gate) {
    let pool = sized(1, 1, 100).target_delay(TARGET).build().unwrap();
    assert_eq!(pool.stats().queue_limit, 100);
    pool.execute(|| thread::sleep(TARGET)).unwrap();
    assert_eq!(drained(&pool).queue_limit, 1);
    let gate = Gate::occupying(&pool, 1);
    pool.execute(|| ()).unwrap();
    // The measurement may have faded meanwhile. Under a backlog, each step can only lower the limit.
    settles_on("the limit", 1, || (pool.blocked(), pool.stats().queue_limit).1);
    (pool, gate)
}

#[test]
fn a_pool_at_its_limit_is_full_and_says_when_to_retry() {
    let (pool, gate) = at_its_limit();
    let refused = pool.execute(|| ()).unwrap_err();
    assert_eq!(refused.reason(), Reason::Full);
    assert!(refused.retry_after().unwrap() >= TARGET, "{:?}", refused.retry_after());
    assert!(block_on(pool.try_run(|| ())).unwrap_err().retry_after().is_some());
    gate.open();
}

#[test]
fn a_late_task_expires_only_if_somebody_would_be_told() {
    let (pool, gate) = blocked(sized(1, 1, 4).target_delay(A_MOMENT));
    let ran = Counter::default();
    pool.execute(ran.task()).unwrap();
    assert_is!(pool.submit(ran.task()).unwrap().join(), Err(JoinError::Expired));
    gate.open();
    assert_eq!((drained(&pool).expired, ran.get()), (1, 1));
}

#[test]
fn turning_it_off_gives_the_room_to_waiters() {
    let (pool, gate) = at_its_limit();
    let waiter = Polled::pending(pool.reserve());
    pool.reconfigure().target_delay(Duration::MAX).apply().unwrap();
    drop(waiter.finish().unwrap());
    assert_eq!(pool.stats().queue_limit, 100);
    gate.open();
}
