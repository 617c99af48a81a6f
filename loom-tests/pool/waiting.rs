//! Threads and futures that wait for room, or for the pool to be idle.

use std::time::Duration;

use super::{asleep, build, busy, gated, reason, sized};
use crate::loom_tests::harness::{Plain, block_on, model, poll, race, rest, unparker};
use crate::sync;
use crate::{Policy, Reason};

const FOR_EVER: Policy = Policy::Wait(Duration::MAX);

#[test]
fn a_waiting_submitter_gets_the_place_that_a_worker_frees() {
    model(2, 1).reaches([Ok(())], || {
        let pool = build(sized(1, 1, 0).policy(FOR_EVER));
        pool.execute(|| ()).unwrap();
        race();
        reason(pool.execute(|| ()))
    });
}

#[test]
fn a_waiting_submitter_is_woken_by_shutdown() {
    model(3, 2).reaches([Err(Reason::ShutDown)], || {
        let (pool, _gate) = busy(sized(1, 1, 0).policy(FOR_EVER));
        race();
        pool.beside(|pool| pool.shutdown());
        let result = reason(pool.execute(|| unreachable!()));
        rest();
        result
    });
}

#[test]
fn a_submitter_whose_time_runs_out_as_room_comes_is_accepted_or_refused() {
    const TIMEOUT: Duration = Duration::from_secs(1);
    model(2, 1).reaches([(Ok(()), 1), (Err(Reason::Full), 0)], || {
        let ((pool, gate), work) =
            (busy(sized(1, 1, 0).policy(Policy::Wait(TIMEOUT))), Plain::new());
        let task = work.task();
        let submitter = pool.beside(|pool| reason(pool.execute(task)));
        rest();
        sync::advance_clock(TIMEOUT);
        drop(gate);
        race();
        rest();
        (submitter.join(), work.get())
    });
}

#[test]
fn a_future_gets_the_place_that_a_worker_frees() {
    model(2, 1).reaches([7], || {
        let pool = build(sized(1, 1, 0));
        pool.execute(|| ()).unwrap();
        race();
        block_on(pool.run(|| 7)).unwrap()
    });
}

#[test]
fn a_dropped_future_does_not_lose_the_next_waiters_turn() {
    model(2, 1).reaches([7], || {
        let (pool, gate) = busy(sized(1, 1, 0));
        let (mut first, mut second) = (pool.run(|| 0), pool.run(|| 7));
        assert!(poll(&mut first, &unparker()).is_pending());
        assert!(poll(&mut second, &unparker()).is_pending());
        drop(gate);
        race();
        drop(first);
        block_on(second).unwrap()
    });
}

#[test]
fn a_thread_and_a_future_are_served_in_their_order() {
    model(2, 1).reaches([[0, 1]], || {
        let ((pool, gate), turns) = (busy(sized(1, 1, 0).policy(FOR_EVER)), Plain::new());
        let [first, second] = [turns.clone(), turns].map(|turns| {
            move || {
                turns.bump();
                turns.get() - 1
            }
        });
        let thread = pool.beside(|pool| pool.submit(first).unwrap());
        rest();
        let future = pool.beside(|pool| block_on(pool.run(second)).unwrap());
        rest();
        race();
        drop(gate);
        rest();
        [thread.join().join().unwrap(), future.join()]
    });
}

#[test]
fn wait_idle_returns_with_the_work_done_and_its_handle_resolved() {
    model(3, 2).reaches([1], || {
        let (pool, work) = (build(sized(1, 1, 0)), Plain::new());
        let handle = pool.submit(work.task()).unwrap();
        race();
        pool.wait_idle(Duration::MAX).unwrap();
        assert!(handle.is_finished());
        work.get()
    });
}

#[test]
fn of_two_workers_that_finish_together_one_sees_the_pool_idle() {
    model(1, 1).reaches([[1, 1]], || {
        let (pool, work) = (build(sized(2, 2, 0)), [Plain::new(), Plain::new()]);
        pool.execute(work[0].task()).unwrap();
        pool.execute(work[1].task()).unwrap();
        race();
        pool.wait_idle(Duration::MAX).unwrap();
        work.map(|work| work.get())
    });
}

#[test]
fn wait_idle_sees_the_work_of_a_task_that_panicked() {
    model(2, 2).reaches([1], || {
        let (pool, work) = (asleep(sized(1, 1, 0)), Plain::new());
        let task = work.task();
        let panicking = || {
            task();
            std::panic::resume_unwind(Box::new(()))
        };
        pool.execute(panicking).unwrap();
        race();
        pool.wait_idle(Duration::MAX).unwrap();
        work.get()
    });
}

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
