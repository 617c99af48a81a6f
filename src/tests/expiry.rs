//! Tasks that will never run, while every worker is stuck.

use super::*;
use crate::{Error, Scheduler};

#[test]
fn a_handle_expires_and_frees_its_place_while_every_worker_is_stuck() {
    let (pool, gate) = blocked(sized(1, 1, 4).max_queue_wait(10 * A_MOMENT));
    let submitted = Instant::now();
    let handles = [(); 3].map(|()| pool.submit(|| ()).unwrap());
    let future = block_on(pool.try_run(|| ()));
    assert!(submitted.elapsed() >= 10 * A_MOMENT);
    assert_is!(future, Err(Error::Join(JoinError::Expired)));
    for handle in handles {
        assert_is!(handle.join_timeout(PATIENCE), Ok(Err(JoinError::Expired)));
    }
    assert_eq!((pool.stats().expired, pool.stats().queued), (4, 0));
    (0..4).for_each(|_| pool.execute(|| ()).unwrap());
    gate.open();
}

#[test]
fn an_early_deadline_behind_a_late_one_is_met() {
    let (pool, gate) = blocked(sized(1, 1, 4));
    let late = pool.task().start_by(Instant::now() + 100 * PATIENCE).submit(|| 7).unwrap();
    for _ in 0..3 {
        let early = pool.task().start_by(Instant::now() + 5 * A_MOMENT).submit(|| ()).unwrap();
        assert_is!(early.join_timeout(PATIENCE), Ok(Err(JoinError::Expired)));
    }
    gate.open();
    assert_is!(late.join(), Ok(7));
}

#[test]
fn the_monitor_lets_go_of_the_pool_once_it_has_terminated() {
    let pool = sized(1, 1, 4).max_queue_wait(100 * PATIENCE).build().unwrap();
    (0..2).for_each(|_| pool.submit(|| ()).unwrap().join().unwrap());
    let weak = std::sync::Arc::downgrade(&pool.pool);
    drop(pool);
    eventually("the monitor ends", || weak.strong_count() == 0);
}

#[test]
fn a_forced_task_expires_only_by_its_own_deadline() {
    let (pool, gate) = blocked(sized(1, 1, 4).max_queue_wait(A_MOMENT));
    let forced = pool.task().force().submit(|| 7).unwrap();
    let due = pool.task().force().start_by(Instant::now() + 2 * A_MOMENT).submit(|| 7).unwrap();
    assert_is!(due.join_timeout(PATIENCE), Ok(Err(JoinError::Expired)));
    gate.open();
    assert_is!(forced.join(), Ok(7));
}

#[test]
fn a_refusal_says_so_when_cancelled_tasks_hold_the_places() {
    let (pool, gate) = blocked(sized(1, 1, 10));
    (0..20).for_each(|_| drop(Polled::pending(pool.try_run(|| ()))));
    for policy in [Policy::Abort, Policy::AbortWithReport] {
        let refused = pool.task().policy(policy).execute(|| ()).unwrap_err().to_string();
        assert!(refused.contains("cancelled or expired tasks hold 10 of the places"), "{refused}");
    }
    gate.open();
}

#[test]
fn a_worker_frees_the_places_of_cancelled_tasks_that_are_behind_live_ones() {
    let ((pool, first), second) = (blocked(sized(1, 1, 3)), Gate::default());
    pool.execute(second.task()).unwrap();
    (0..5).for_each(|_| assert!(pool.submit(|| ()).unwrap().cancel()));
    assert_eq!(refusal(pool.execute(|| ())), Some(Reason::Full));
    first.open();
    second.await_arrivals(1);
    (0..3).for_each(|_| pool.execute(|| ()).unwrap());
    second.open();
}

#[test]
fn discard_oldest_evicts_the_oldest_though_a_timer_is_queued_behind_it() {
    let ((pool, gate), ran) =
        (blocked(sized(1, 1, 3).policy(Policy::DiscardOldest)), Journal::new());
    (0..2).for_each(|n| pool.execute(ran.task(n)).unwrap());
    let scheduler = Scheduler::new(&pool).unwrap();
    scheduler.schedule(Duration::ZERO, ran.task(2)).unwrap();
    settles_on("queued", 3, || pool.stats().queued);
    (3..6).for_each(|n| pool.execute(ran.task(n)).unwrap());
    gate.open();
    assert_eq!((drained(&pool).discarded, ran.take()), (3, vec![2, 3, 4]));
}

#[test]
fn an_expired_closure_cannot_hold_up_other_deadlines_by_waiting_for_room() {
    let builder = sized(1, 1, 2).max_queue_wait(A_MOMENT).policy(Policy::Wait(FOR_EVER));
    let (pool, gate) = blocked(builder);
    let own = pool.executor().clone();
    let submits = OnDrop(move || (0..3).for_each(|_| drop(own.execute(|| ()))));
    let first = pool.submit(move || drop(submits)).unwrap();
    assert_is!(first.join_timeout(PATIENCE / 2), Ok(Err(JoinError::Expired)));
    gate.open();
}
