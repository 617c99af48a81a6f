//! The monitor thread: expiry against workers, waiters and its own sleep, and retried starts.

use std::time::Duration;

use super::{busy, failing, line_up, sized};
use crate::loom_tests::harness::{Plain, block_on, model, race, rest};
use crate::{Error, JoinError, sync};

const WAIT: Duration = Duration::from_secs(1);

#[test]
fn a_task_whose_deadline_races_its_worker_runs_or_expires() {
    model(2, 1).reaches([(true, 1), (false, 0)], || {
        let ((pool, gate), work) = (busy(sized(1, 1, 1).max_queue_wait(WAIT)), Plain::new());
        let task = pool.submit(work.task()).unwrap();
        rest();
        drop(gate);
        race();
        sync::advance_clock(2 * WAIT);
        rest();
        (task.join().is_ok(), work.get())
    });
}

#[test]
fn a_waiting_future_that_expires_as_room_comes_is_counted_once() {
    model(2, 1).reaches([(3, 1)], || {
        let (pool, _gate) = busy(sized(1, 1, 1).max_queue_wait(WAIT));
        let queued = pool.task().force().submit(|| ()).unwrap();
        let future = line_up(pool.run(|| ()));
        rest();
        sync::advance_clock(2 * WAIT);
        race();
        assert!(queued.cancel());
        rest();
        assert!(matches!(block_on(future), Err(Error::Join(JoinError::Expired))));
        (pool.stats().accepted, pool.stats().expired)
    });
}

#[test]
fn a_deadline_reaches_a_monitor_that_is_going_to_sleep() {
    model(5, 4).reaches([true], || {
        let (pool, _gate) = busy(sized(1, 1, 3).max_queue_wait(WAIT));
        // News in two rounds sets it ticking, and two ticks with none send it to sleep.
        for _ in 0..2 {
            assert!(pool.submit(|| ()).unwrap().cancel());
            rest();
        }
        for _ in 0..2 {
            rest();
            sync::advance_clock(WAIT / 100);
        }
        race();
        let task = pool.submit(|| ()).unwrap();
        rest();
        sync::advance_clock(2 * WAIT);
        rest();
        task.is_finished()
    });
}

#[test]
fn a_task_that_queued_after_a_failed_start_gets_a_thread_at_the_next_try() {
    model(2, 1).reaches([1], || {
        let ((pool, _gate), work) = (busy(failing(sized(2, 2, 1), 2..3)), Plain::new());
        race();
        pool.execute(work.task()).unwrap();
        rest();
        sync::advance_clock(WAIT);
        rest();
        work.get()
    });
}
