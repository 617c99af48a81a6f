//! Workers that wait on their own pool: one is refused when all would wait, and only then.

use super::{FOR_EVER, asleep, build, busy, failing, gated, reason, sized};
use crate::loom_tests::harness::{model, race, rest};
use crate::{Keyed, Reason};

/// Each worker submits to the full pool. One may wait for room, and the other must then be refused.
#[test]
fn workers_never_all_wait_for_room_in_their_own_pool() {
    model(1, 1).reaches([1], || {
        let pool = build(sized(2, 2, 0).policy(FOR_EVER));
        for _ in 0..2 {
            let executor = pool.executor();
            pool.execute(move || drop(executor.execute(|| ()))).unwrap();
        }
        race();
        rest();
        pool.stats().rejected
    });
}

/// One worker waits for room that only the other could make, and that one then waits for the first.
#[test]
fn a_worker_does_not_wait_for_room_while_the_other_waits_for_its_scope() {
    model(2, 1).reaches([1], || {
        let pool = asleep(sized(2, 2, 0).policy(FOR_EVER));
        let executor = pool.executor();
        let outer = move || {
            let (started, has_started) = gated();
            executor.scope(|scope| {
                scope.spawn(|| {
                    drop(started);
                    race();
                    assert_eq!(reason(executor.execute(|| ())), Err(Reason::Full));
                });
                has_started();
            });
        };
        pool.execute(outer).unwrap();
        rest();
        pool.stats().rejected
    });
}

/// One worker waits for room that only the other could make, and that one retires.
#[test]
fn a_worker_does_not_wait_for_room_once_the_other_has_left() {
    model(2, 1).with_epochs().reaches([Ok(()), Err(Reason::Full)], || {
        let (pool, gate) = busy(sized(2, 2, 0).policy(FOR_EVER));
        let executor = pool.executor();
        let task = pool.submit(move || {
            executor.reconfigure().threads(1).apply().unwrap();
            drop(gate);
            race();
            reason(executor.execute(|| ()))
        });
        rest();
        task.unwrap().join().unwrap()
    });
}

/// One worker ends the other's scope, and then waits for the room that the other is about to make.
#[test]
fn a_worker_whose_scope_has_ended_does_not_count_as_blocked() {
    model(1, 1).reaches([Ok(())], || {
        let pool = asleep(sized(2, 2, 1).policy(FOR_EVER));
        let [(outer_gate, outer_held), (inner_gate, inner_held)] = [gated(), gated()];
        let executor = pool.executor();
        let outer = move || {
            executor.scope(|scope| {
                scope.spawn(inner_held);
                outer_held();
            });
        };
        pool.execute(outer).unwrap();
        rest();
        let executor = pool.executor();
        let next = pool.submit(move || (0..2).try_for_each(|_| reason(executor.execute(|| ()))));
        drop((outer_gate, inner_gate));
        race();
        rest();
        next.unwrap().join().unwrap()
    });
}

/// A worker waits for the room that a second one would bring, and that one fails to start.
/// The outcome is that of a second submitter.
#[test]
fn a_worker_does_not_wait_for_a_thread_that_has_failed_to_start() {
    model(2, 0).reaches([Ok(()), Err(Reason::Full), Err(Reason::SpawnFailed)], || {
        let pool = build(failing(sized(2, 2, 0).policy(FOR_EVER), 2..u64::MAX));
        let (executor, (gate, held)) = (pool.executor(), gated());
        let task = pool.submit(move || {
            held();
            reason(executor.execute(|| ()))
        });
        rest();
        drop(gate);
        race();
        let result = reason(pool.try_execute(|| ()));
        rest();
        // It is `Full` if the last place was reserved, just then, for the other submitter's thread.
        assert!(matches!(task.unwrap().join().unwrap(), Err(Reason::SpawnFailed | Reason::Full)));
        result
    });
}

/// One worker waits for room that only the other could make, and that one joins the first's task.
#[test]
fn a_worker_does_not_wait_for_room_while_the_other_joins_its_task() {
    model(2, 1).reaches([Err(Reason::Full)], || {
        let pool = asleep(sized(2, 2, 0).policy(FOR_EVER));
        let (outer, inner) = (pool.executor(), pool.executor());
        let parent = pool.submit(move || {
            let child = outer.submit(move || reason(inner.execute(|| ()))).unwrap();
            race();
            child.join().unwrap()
        });
        rest();
        parent.unwrap().join().unwrap()
    });
}

/// One worker waits for its key to have room, which the other will make once its join has ended.
#[test]
fn a_worker_whose_joined_task_is_ending_is_no_reason_to_refuse_another() {
    model(1, 0).reaches([Ok(())], || {
        let pool = asleep(sized(3, 3, 4).policy(FOR_EVER));
        let (keys, (gate, held)) = (Keyed::new(&pool), gated());
        let child = pool.submit(held).unwrap();
        keys.task(()).execute(|| child.join().unwrap()).unwrap();
        rest();
        (0..3).for_each(|_| keys.task(()).execute(|| ()).unwrap());
        let waiter = pool.submit(move || reason(keys.task(()).execute(|| ()))).unwrap();
        rest();
        drop(gate);
        race();
        rest();
        waiter.join().unwrap()
    });
}
