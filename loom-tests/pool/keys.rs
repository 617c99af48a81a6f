//! Keys: what a task sees, and keyed calls beside workers that sleep, retire or are shut down.

use super::{KEEP_ALIVE, asleep, build, busy, cancel_beside, gated, line_up, nth, reason, sized};
use crate::loom_tests::harness::{Plain, block_on, model, race, rest, spawn};
use crate::sync;
use crate::{Keyed, Reason, Task};

/// The second task finds the key running, idle or forgotten, and either worker may run it.
#[test]
fn a_task_sees_all_that_the_one_before_it_did() {
    model(3, 2).reaches([2], || {
        let (pool, turns) = (asleep(sized(2, 2, 2)), Plain::new());
        let (keys, (gate, hold), first) = (Keyed::new(&pool), gated(), nth(&turns, 0));
        keys.task(()).execute(|| (hold(), first()).1).unwrap();
        rest();
        drop(gate);
        race();
        keys.task(()).execute(nth(&turns, 1)).unwrap();
        rest();
        turns.get()
    });
}

#[test]
fn a_task_that_arrives_as_the_key_takes_its_turn_is_not_stranded() {
    model(4, 3).reaches([2], || {
        let (pool, turns) = (asleep(sized(1, 1, 3)), Plain::new());
        let keys = Keyed::new(&pool);
        keys.task(()).execute(nth(&turns, 0)).unwrap();
        race();
        keys.task(()).execute(nth(&turns, 1)).unwrap();
        rest();
        turns.get()
    });
}

/// The outcome is whether the first task was cancelled, and how many ran.
#[test]
fn a_cancel_that_races_the_keys_turn_leaves_the_next_task_to_run() {
    model(3, 2).reaches([(true, 1), (false, 2)], || {
        let ((pool, gate), turns) = (busy(sized(1, 1, 4)), Plain::new());
        let keys = Keyed::new(&pool);
        let first = keys.task(()).submit(nth(&turns, 0)).unwrap();
        keys.task(()).execute(turns.task()).unwrap();
        drop(gate);
        race();
        let was_cancelled = first.cancel();
        rest();
        (was_cancelled, turns.get())
    });
}

/// The outcome is how many tasks were returned. They run here, after those that the worker took.
#[test]
fn shutdown_now_returns_in_order_the_tasks_that_a_turn_does_not_take() {
    model(2, 1).reaches([0, 1, 2], || {
        let ((pool, gate), turns) = (busy(sized(1, 1, 4)), Plain::new());
        let keys = Keyed::new(&pool);
        (0..2).for_each(|n| keys.task(()).execute(nth(&turns, n)).unwrap());
        drop(gate);
        race();
        let unrun = pool.shutdown_now();
        rest();
        let returned = unrun.into_iter().map(Task::run).count();
        assert_eq!(turns.get(), 2);
        returned
    });
}

#[test]
fn a_task_that_races_shutdown_runs_or_is_refused() {
    model(2, 1).reaches([(Ok(()), 1), (Err(Reason::ShutDown), 0)], || {
        let (pool, work) = (asleep(sized(1, 1, 1)), Plain::new());
        let keys = Keyed::new(&pool);
        let key = keys.task(());
        let result = pool.during_a_shutdown(|| reason(key.execute(work.task())));
        (result, work.get())
    });
}

/// The key is full though a place is free, and cancelling its one task makes room in it.
#[test]
fn a_future_in_the_line_that_races_room_and_shutdown_runs_or_is_refused() {
    model(3, 2).reaches([Ok(7), Err(Some(Reason::ShutDown))], || {
        let (pool, gate) = busy(sized(1, 1, 2));
        let keys = Keyed::new(&pool);
        let queued = keys.task(()).submit(|| ()).unwrap();
        let future = line_up(keys.task(()).run(|| 7));
        race();
        cancel_beside(&queued);
        pool.shutdown();
        rest();
        assert_eq!(pool.stats().waiting, 0);
        drop(gate);
        block_on(future).map_err(|error| error.reason())
    });
}

/// The outcome is how many tasks were returned. They run here, in order, unless the second was refused.
#[test]
fn shutdown_now_returns_in_order_a_task_that_is_being_submitted() {
    model(3, 2).reaches([1, 2], || {
        let ((pool, _gate), turns) = (busy(sized(1, 1, 4)), Plain::new());
        let (keys, second) = (Keyed::new(&pool), nth(&turns, 1));
        keys.task(()).execute(nth(&turns, 0)).unwrap();
        race();
        let submitter = spawn(&keys, |keys| keys.task(()).execute(second).is_ok());
        let unrun = pool.shutdown_now();
        rest();
        unrun.into_iter().for_each(Task::run);
        assert_eq!(turns.get(), 1 + u32::from(submitter.join()));
        turns.get()
    });
}

/// The outcome is the thread that ran the task: the old worker, or a new one.
#[test]
fn a_task_that_races_a_retiring_worker_runs() {
    model(2, 1).reaches([1, 2], || {
        let pool = build(sized(0, 1, 1).keep_alive(KEEP_ALIVE));
        let keys = Keyed::new(&pool);
        keys.task(()).execute(|| ()).unwrap();
        rest();
        sync::advance_clock(KEEP_ALIVE);
        race();
        let task = keys.task(()).submit(sync::thread_number).unwrap();
        rest();
        task.join().unwrap()
    });
}

/// The other worker is busy. The outcome is how many threads are left.
#[test]
fn a_task_that_races_one_of_two_workers_retiring_gets_a_thread() {
    model(2, 1).reaches([2], || {
        let (pool, work) = (build(sized(1, 2, 0).keep_alive(KEEP_ALIVE)), Plain::new());
        let (keys, (_gate, long)) = (Keyed::new(&pool), gated());
        keys.task(1).execute(long).unwrap();
        keys.task(2).execute(|| ()).unwrap();
        rest();
        assert_eq!(pool.stats().threads, 2);
        sync::advance_clock(KEEP_ALIVE);
        race();
        keys.task(2).execute(work.task()).unwrap();
        rest();
        assert_eq!(work.get(), 1);
        pool.stats().threads
    });
}

#[test]
fn a_first_task_that_races_shutdown_runs_or_is_refused() {
    model(1, 2).reaches([(Ok(()), 1), (Err(Reason::ShutDown), 0)], || {
        let (pool, work) = (build(sized(1, 1, 1)), Plain::new());
        let keys = Keyed::new(&pool);
        let result = pool.during_a_shutdown(|| reason(keys.task(()).execute(work.task())));
        (result, work.get())
    });
}

/// A key that was forgotten while a caller had found it would get a second queue, which is not full.
#[test]
fn a_key_that_is_found_as_it_is_forgotten_keeps_one_queue() {
    model(5, 3).reaches([Err(Reason::KeyFull)], || {
        let (pool, _gate) = busy(sized(1, 1, 4));
        let keys = Keyed::new(&pool);
        let last = keys.task(()).submit(|| ()).unwrap();
        race();
        cancel_beside(&last);
        keys.task(()).execute(|| ()).unwrap();
        rest();
        keys.task(()).execute(|| ()).unwrap();
        reason(keys.task(()).execute(|| ()))
    });
}
