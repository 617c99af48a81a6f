//! Lanes: a turn or a place that comes free must reach the thread that needs it.

use super::{Checked, FOR_EVER, asleep, gated, hold, nth, reason, sized};
use crate::loom_tests::harness::{Plain, model, race, rest};
use crate::{Executor, Lane};

/// A pool of two sleeping workers, and a lane that may use one.
fn capped() -> (Checked, Executor) {
    let pool = asleep(sized(2, 2, 2).lane("capped", Lane::new().max_running(1)));
    let lane = pool.lane("capped").unwrap();
    (pool, lane)
}

/// The worker that leaves the lane may turn to another, and stay there.
#[test]
fn a_task_behind_the_cap_starts_though_the_worker_that_lifts_it_takes_another() {
    model(3, 3).reaches([1], || {
        let ((pool, lane), work) = (capped(), Plain::new());
        let (first, (_gate, long)) = (hold(&lane), gated());
        lane.execute(work.task()).unwrap();
        drop(first);
        race();
        pool.execute(long).unwrap();
        rest();
        work.get()
    });
}

#[test]
fn a_waiting_submitter_gets_the_place_that_a_worker_frees_in_its_lane() {
    model(3, 2).reaches([Ok(())], || {
        let pool = asleep(sized(1, 1, 0).policy(FOR_EVER).lane("other", Lane::new()));
        let lane = pool.lane("other").unwrap();
        drop(hold(&lane));
        race();
        let result = reason(lane.execute(|| ()));
        rest();
        result
    });
}

#[test]
fn shutdown_runs_the_task_behind_the_cap_and_ends_every_worker() {
    model(1, 1).reaches([1], || {
        let ((pool, lane), work) = (capped(), Plain::new());
        let gate = hold(&lane);
        lane.execute(work.task()).unwrap();
        drop(gate);
        race();
        pool.shutdown();
        rest();
        work.get()
    });
}

/// The other worker needs the lane's only turn for its batch, and the holder joins that worker's task.
#[test]
fn a_turn_that_is_lent_reaches_the_worker_that_waits_for_it() {
    model(1, 1).reaches([1], || {
        let ((pool, lane), work) = (capped(), Plain::new());
        let (own, capped, task) = (pool.executor(), lane.clone(), work.task());
        let parent = move || {
            let child = own.submit(move || capped.scope(|scope| drop(scope.spawn(task)))).unwrap();
            race();
            child.join().unwrap();
        };
        lane.execute(parent).unwrap();
        rest();
        work.get()
    });
}

/// The lane's worker runs the task that the other has joined, and then one that blocks.
#[test]
fn a_worker_that_waits_for_a_turn_learns_that_its_task_has_run() {
    model(3, 3).reaches([1], || {
        let ((pool, lane), work) = (capped(), Plain::new());
        let (first, (_gate, long), done) = (hold(&lane), gated(), work.task());
        let joined = lane.submit(|| ()).unwrap();
        lane.execute(long).unwrap();
        pool.execute(move || (joined.join_or_run().unwrap(), done()).1).unwrap();
        rest();
        drop(first);
        race();
        rest();
        work.get()
    });
}

/// The new thread is held in its task. If it left at once, the monitor might start one more than loom allows.
#[test]
fn a_task_that_is_lent_a_turn_during_a_shutdown_gets_a_thread() {
    model(1, 0).reaches([1], || {
        let pool = asleep(sized(1, 2, 2).lane("capped", Lane::new().max_running(1)));
        let (lane, work, (gate, wait)) = (pool.lane("capped").unwrap(), Plain::new(), gated());
        let (own, count, (last_gate, stay)) = (lane.clone(), work.task(), gated());
        let task = || (count(), stay()).0;
        lane.execute(move || (own.submit(task).unwrap(), wait()).0.join().unwrap()).unwrap();
        rest();
        race();
        drop(gate);
        pool.shutdown();
        rest();
        drop(last_gate);
        rest();
        work.get()
    });
}

/// The caller leaves the turn to the older task, unless that has had it already.
#[test]
fn a_helper_that_leaves_a_turn_to_an_older_task_gets_it_afterwards() {
    model(1, 1).reaches([2], || {
        let ((pool, lane), turns) = (capped(), Plain::new());
        let (older, own) = (nth(&turns, 0), nth(&turns, 1));
        let helper = move || {
            lane.execute(older).unwrap();
            lane.submit(own).unwrap().join_or_run().unwrap();
        };
        race();
        pool.execute(helper).unwrap();
        rest();
        turns.get()
    });
}
