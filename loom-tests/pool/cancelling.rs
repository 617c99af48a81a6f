//! Cancelling, and asking a running task to stop.

use std::time::Duration;

use super::{asleep, build, busy, gated, reason, sized};
use crate::loom_tests::harness::{Plain, model, race, rest, spawn};
use crate::sync::thread_number;
use crate::{JoinError, Policy, Stopped, current};

#[test]
fn a_task_is_cancelled_or_started_but_never_both() {
    model(4, 2).reaches([(true, 0), (false, 1)], || {
        let (pool, work) = (asleep(sized(1, 1, 1)), Plain::new());
        let handle = pool.submit(work.task()).unwrap();
        race();
        let cancelled = handle.cancel();
        assert_eq!(matches!(handle.join(), Err(JoinError::Cancelled)), cancelled);
        (cancelled, work.get())
    });
}

/// The worker may find itself needed for the task that is being cancelled, and must be told.
#[test]
fn cancelling_the_last_task_of_a_pool_that_is_shut_down_lets_it_terminate() {
    model(3, 2).reaches([true, false], || {
        let (pool, gate) = busy(sized(1, 1, 1));
        let handle = pool.submit(|| ()).unwrap();
        pool.shutdown();
        drop(gate);
        race();
        handle.cancel()
    });
}

#[test]
fn a_cancel_that_races_shutdown_lets_the_pool_terminate() {
    model(2, 0).reaches([true, false], || {
        let pool = asleep(sized(1, 1, 1));
        let handle = pool.submit(|| ()).unwrap();
        race();
        pool.beside(|pool| pool.shutdown());
        handle.cancel()
    });
}

#[test]
fn a_task_is_counted_as_cancelled_or_returned_but_never_both() {
    model(3, 2).reaches([(1, 0), (0, 1)], || {
        let (pool, _gate) = busy(sized(1, 1, 1));
        let handle = pool.submit(|| unreachable!()).unwrap();
        race();
        let stopper = pool.beside(|pool| pool.shutdown_now());
        assert!(handle.cancel());
        rest();
        stopper.join().into_iter().for_each(crate::Task::run);
        (pool.stats().cancelled, pool.stats().returned)
    });
}

#[test]
fn a_task_is_counted_as_cancelled_or_evicted_but_never_both() {
    model(3, 2).reaches([true, false], || {
        let (pool, _gate) = busy(sized(1, 1, 1).policy(Policy::DiscardOldest));
        let oldest = pool.submit(|| unreachable!()).unwrap();
        race();
        pool.beside(|pool| reason(pool.execute(|| ())).unwrap());
        let cancelled = oldest.cancel();
        rest();
        assert_eq!(matches!(oldest.join(), Err(JoinError::Cancelled)), cancelled);
        assert_eq!(pool.stats().cancelled, u64::from(cancelled));
        cancelled
    });
}

/// The outcome is the thread that ran it.
#[test]
fn join_or_run_and_a_worker_run_a_task_once() {
    model(4, 2).reaches([0, 1], || {
        let pool = asleep(sized(1, 1, 1));
        let handle = pool.submit(thread_number).unwrap();
        race();
        handle.join_or_run().unwrap()
    });
}

#[test]
fn a_cancel_ends_a_tasks_sleep_and_shows_it_what_came_before() {
    model(3, 2).reaches([None, Some(1)], || {
        let (pool, why) = (build(sized(1, 1, 0)), Plain::new());
        let its_why = why.clone();
        let handle =
            pool.submit(move || current::sleep(Duration::MAX).map_err(|Stopped| its_why.get()));
        let handle = handle.unwrap();
        race();
        why.bump();
        handle.cancel();
        rest();
        handle.join().ok().map(Result::unwrap_err)
    });
}

#[test]
fn shutdown_now_ends_a_tasks_sleep() {
    model(2, 1).reaches([Err(Stopped)], || {
        let pool = build(sized(1, 1, 0));
        let handle = pool.submit(|| current::sleep(Duration::MAX)).unwrap();
        race();
        assert!(pool.shutdown_now().is_empty());
        rest();
        handle.join().unwrap()
    });
}

#[test]
fn a_stop_request_never_reaches_the_workers_next_task() {
    model(4, 3).reaches([None, Some(false), Some(true)], || {
        let pool = build(sized(1, 1, 1));
        let [first, next] = [(); 2].map(|()| pool.submit(current::stop_requested).unwrap());
        race();
        first.cancel();
        rest();
        assert!(!next.join().unwrap());
        first.join().ok()
    });
}

/// The first worker cancels more tasks than may give up their places while queued, and so compacts
/// the queue. It then waits for the one live task, which the second worker must not miss.
#[test]
fn a_task_that_a_compaction_moves_is_not_stranded() {
    model(1, 2).reaches([7], || {
        let (pool, gate) = busy(sized(2, 2, 1));
        let executor = pool.executor();
        let outer = pool.submit(move || {
            let [live, freed, lingering] =
                [(); 3].map(|()| executor.task().force().submit(|| 7).unwrap());
            assert!(freed.cancel());
            drop(gate);
            race();
            lingering.cancel();
            live.join().unwrap()
        });
        rest();
        outer.unwrap().join().unwrap()
    });
}

#[test]
fn a_task_that_polls_for_a_stop_request_sees_what_came_before_it() {
    model(4, 3).reaches([None, Some(1)], || {
        let (pool, why) = (build(sized(1, 1, 0)), Plain::new());
        let ((gate, held), its_why) = (gated(), why.clone());
        let handle = pool.submit(move || {
            held();
            current::stop_requested().then(|| its_why.get())
        });
        let handle = handle.unwrap();
        rest();
        drop(gate);
        race();
        why.bump();
        assert!(!handle.cancel());
        rest();
        handle.join().unwrap()
    });
}

/// Has `shutdown_now` race a compaction that moves two tasks, and returns those that it got.
fn returned_during_a_compaction() -> Vec<u8> {
    let pool = asleep(sized(1, 1, 0));
    let [(start, starts), (_end, ends)] = [gated(), gated()];
    let (executor, (runs, ran)) = (pool.executor(), std::sync::mpsc::channel());
    let compact = move || {
        let force = |number| {
            let runs = runs.clone();
            executor.task().force().submit(move || _ = runs.send(number)).unwrap()
        };
        let _live = [1, 2].map(force);
        // A compaction begins once there are as many dead tasks as live ones.
        assert!(force(0).cancel());
        let last = force(0);
        starts();
        last.cancel();
        ends();
    };
    pool.execute(compact).unwrap();
    rest();
    drop(start);
    race();
    let returned = pool.shutdown_now();
    rest();
    returned.into_iter().for_each(crate::Task::run);
    ran.try_iter().collect()
}

#[test]
fn shutdown_now_misses_at_most_one_task_of_a_compaction() {
    model(2, 0).reaches([vec![1, 2], vec![1], vec![2]], returned_during_a_compaction);
}

/// The canceller may find the pool running. The worker must then find the place free.
#[test]
fn a_worker_that_learns_of_a_shutdown_sees_the_places_freed_before_it() {
    model(2, 3).reaches([true, false], || {
        let (pool, gate) = busy(sized(1, 1, 1));
        let handle = pool.submit(|| ()).unwrap();
        race();
        let canceller = spawn(&handle.cancel_handle(), |task| task.cancel());
        pool.shutdown();
        drop(gate);
        canceller.join()
    });
}
