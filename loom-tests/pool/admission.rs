//! Taking tasks in: waking a worker, refusing, and the policies.

use super::{asleep, build, busy, gated, reason, sized};
use crate::loom_tests::harness::{Plain, model, race, rest};
use crate::{Idle, JoinError, Policy, Reason};

#[test]
fn a_task_reaches_a_worker_that_is_going_to_sleep() {
    model(4, 3).reaches([1], || {
        let (pool, work) = (build(sized(1, 1, 1).prestart(true)), Plain::new());
        race();
        pool.execute(work.task()).unwrap();
        rest();
        work.get()
    });
}

#[test]
fn a_task_reaches_a_worker_that_is_giving_up_its_spin() {
    model(2, 2).reaches([1], || {
        let pool = build(sized(1, 1, 1).idle(Idle::Adaptive).prestart(true));
        race();
        pool.submit(|| 1).unwrap().join().unwrap()
    });
}

/// The first task cannot end until the second has run.
#[test]
fn two_tasks_get_a_worker_each() {
    model(1, 2).reaches([2], || {
        let pool = build(sized(2, 2, 0).prestart(true));
        let (gate, first) = gated();
        race();
        pool.execute(first).unwrap();
        pool.execute(|| drop(gate)).unwrap();
        rest();
        pool.stats().completed
    });
}

#[test]
fn a_pool_with_no_queue_has_room_as_soon_as_join_returns() {
    model(3, 2).reaches([Ok(())], || {
        let pool = asleep(sized(1, 1, 0));
        race();
        pool.submit(|| ()).unwrap().join().unwrap();
        assert_eq!(pool.stats().completed, 1);
        reason(pool.execute(|| ()))
    });
}

#[test]
fn one_of_two_submitters_gets_the_last_place() {
    model(4, 3).reaches([(Ok(()), Err(Reason::Full)), (Err(Reason::Full), Ok(()))], || {
        let (pool, _gate) = busy(sized(1, 1, 1));
        race();
        let other = pool.beside(|pool| reason(pool.execute(|| ())));
        let results = (reason(pool.execute(|| ())), other.join());
        rest();
        results
    });
}

#[test]
fn eviction_and_a_worker_never_both_get_the_oldest_task() {
    model(2, 1).reaches(["evicted", "ran"], || {
        let (pool, gate) = busy(sized(1, 1, 1).policy(Policy::DiscardOldest));
        let oldest = pool.submit(|| "ran").unwrap();
        race();
        drop(gate);
        let newest = pool.submit(|| ()).unwrap();
        rest();
        newest.join().unwrap();
        oldest.join().unwrap_or_else(|error| {
            assert!(matches!(error, JoinError::Discarded));
            "evicted"
        })
    });
}

#[test]
fn a_forced_task_is_never_evicted() {
    model(4, 3).reaches([true, false], || {
        let (pool, gate) = busy(sized(1, 1, 1).policy(Policy::DiscardOldest));
        race();
        let forcer = pool.beside(|pool| pool.task().force().submit(|| ()).unwrap());
        let usual = pool.submit(|| ()).unwrap();
        rest();
        drop(gate);
        forcer.join().join().unwrap();
        usual.join().is_ok()
    });
}
