//! Threads that start, fail to start and retire, while tasks arrive.

use std::io;
use std::time::Duration;

use super::{KEEP_ALIVE, asleep, build, failing, gated, reason, sized};
use crate::Reason;
use crate::loom_tests::harness::{Plain, model, race, rest, spawn};
use crate::sync;

/// The outcome is the thread that ran the task: the old worker, or a new one.
#[test]
fn a_task_that_races_the_keep_alive_runs() {
    model(2, 1).reaches([1, 3], || {
        let pool = asleep(sized(1, 1, 1).core_timeout(true).keep_alive(KEEP_ALIVE));
        race();
        spawn(&KEEP_ALIVE, sync::advance_clock);
        let task = pool.submit(sync::thread_number).unwrap();
        rest();
        task.join().unwrap()
    });
}

#[test]
fn a_task_that_races_a_retiring_worker_runs() {
    model(3, 2).reaches([1, 2], || {
        let pool = build(sized(0, 1, 1).keep_alive(KEEP_ALIVE));
        pool.execute(|| ()).unwrap();
        rest();
        sync::advance_clock(KEEP_ALIVE);
        race();
        let task = pool.submit(sync::thread_number).unwrap();
        rest();
        task.join().unwrap()
    });
}

#[test]
fn workers_that_time_out_together_leave_the_core() {
    model(2, 1).reaches([1], || {
        let pool = build(sized(1, 2, 0).keep_alive(KEEP_ALIVE));
        (0..2).for_each(|_| pool.execute(|| ()).unwrap());
        rest();
        assert_eq!(pool.stats().threads, 2);
        race();
        sync::advance_clock(KEEP_ALIVE);
        rest();
        pool.stats().threads
    });
}

#[test]
fn a_task_is_not_queued_for_a_thread_that_fails_to_start() {
    const FAILED: Result<(), Reason> = Err(Reason::SpawnFailed);
    model(2, 1).reaches([[FAILED; 2]], || {
        let pool = build(failing(sized(1, 1, 1), 1..3));
        race();
        let other = pool.beside(|pool| reason(pool.execute(|| ())));
        [reason(pool.execute(|| ())), other.join()]
    });
}

#[test]
fn a_failed_start_leaves_the_next_submitter_to_start_a_thread() {
    const FAILED: Result<(), Reason> = Err(Reason::SpawnFailed);
    model(1, 2).reaches([[FAILED, Ok(())], [Ok(()), FAILED], [Ok(()), Ok(())]], || {
        let pool = build(failing(sized(1, 1, 1), 1..2));
        race();
        let other = pool.beside(|pool| reason(pool.execute(|| ())));
        [reason(pool.execute(|| ())), other.join()]
    });
}

#[test]
fn a_start_hook_that_fails_during_a_shutdown_does_not_hold_up_termination() {
    model(2, 1).reaches([Err(Reason::SpawnFailed), Err(Reason::ShutDown)], || {
        let hook = Plain::new();
        let builder = sized(1, 1, 1).on_thread_start(|_| Err(io::Error::other("no resource")));
        let pool = build(builder.on_terminated(hook.task()));
        let result = pool.during_a_shutdown(|| reason(pool.execute(|| unreachable!())));
        assert_eq!(hook.get(), 1);
        result
    });
}

/// The outcome is how many threads `prestart_core_threads` started.
#[test]
fn a_thread_that_is_being_prestarted_counts_as_room() {
    model(2, 1).reaches([0, 1], || {
        let pool = build(sized(1, 1, 0));
        race();
        let starter = pool.beside(|pool| pool.prestart_core_threads());
        pool.execute(|| ()).unwrap();
        starter.join()
    });
}

/// The outcome is the thread that then runs a task: the second only if the first is napping.
#[test]
fn a_task_that_races_a_nap_does_not_wait_for_its_end() {
    /// A flood is this many tiny tasks in this time.
    const FLOOD: (usize, Duration) = (40, Duration::from_micros(200));
    model(2, 1).reaches([1, 2], || {
        let (pool, work) = (asleep(sized(2, 2, FLOOD.0)), Plain::new());
        let (gate, last) = gated();
        sync::advance_clock(FLOOD.1);
        (1..FLOOD.0).for_each(|_| pool.execute(|| ()).unwrap());
        pool.execute(last).unwrap();
        rest();
        drop(gate);
        race();
        pool.execute(work.task()).unwrap();
        rest();
        assert_eq!(work.get(), 1);
        pool.submit(sync::thread_number).unwrap().join().unwrap()
    });
}
