//! Threads and futures that wait for room.

use std::task::{Poll, Waker};
use std::time::Duration;

use super::{Checked, FOR_EVER, Gate, build, busy, cancel_beside, failing, line_up, reason, sized};
use crate::loom_tests::harness::{Plain, block_on, model, poll, race, rest, unparker};
use crate::sync;
use crate::{JoinHandle, Policy, Reason};

/// The least capacity at which a submitter's unpark may be put off, and for how long.
const LONG_QUEUE: usize = 64;
const LONGEST_DELAY: Duration = Duration::from_micros(500);

/// A pool whose one worker is held, and its full queue. Cancelling a task frees a place.
fn full(capacity: usize) -> (Checked, Gate, Vec<JoinHandle<()>>) {
    let (pool, gate) = busy(sized(1, 1, capacity).policy(FOR_EVER));
    let queued = (0..capacity).map(|_| pool.submit(|| ()).unwrap()).collect();
    (pool, gate, queued)
}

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
        pool.during_a_shutdown(|| reason(pool.execute(|| unreachable!())))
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

/// The outcome is how many tasks were accepted, and how many were cancelled.
#[test]
fn a_future_that_is_dropped_as_room_comes_counts_once_or_nowhere() {
    model(3, 1).reaches([(2, 1), (3, 2)], || {
        let (pool, _gate, queued) = full(1);
        let future = line_up(pool.run(|| unreachable!()));
        race();
        cancel_beside(&queued[0]);
        drop(future);
        rest();
        assert_eq!(pool.stats().waiting, 0);
        (pool.stats().accepted, pool.stats().cancelled)
    });
}

#[test]
fn a_caller_that_does_not_wait_never_gets_the_place_of_a_waiter() {
    model(4, 2).reaches([Err(Reason::Full)], || {
        let (pool, gate, queued) = full(1);
        let waiter = pool.beside(|pool| pool.execute(|| ()).unwrap());
        rest();
        race();
        cancel_beside(&queued[0]);
        let result = reason(pool.try_execute(|| ()));
        rest();
        assert_eq!(pool.stats().queued, 1);
        drop(gate);
        waiter.join();
        result
    });
}

#[test]
fn a_waiter_whose_time_runs_out_passes_its_place_to_the_next() {
    const TIMEOUT: Duration = Duration::from_secs(1);
    model(3, 2).reaches([(Ok(()), 1), (Err(Reason::Full), 0)], || {
        let (pool, gate, queued) = full(1);
        let hasty =
            pool.beside(|pool| reason(pool.task().policy(Policy::Wait(TIMEOUT)).execute(|| ())));
        rest();
        let future = line_up(pool.run(|| ()));
        sync::advance_clock(TIMEOUT);
        race();
        assert!(queued[0].cancel());
        rest();
        assert_eq!(pool.stats().queued, 1);
        let outcome = (hasty.join(), pool.stats().waiting);
        drop(gate);
        block_on(future).unwrap();
        outcome
    });
}

#[test]
fn a_future_that_races_room_and_shutdown_runs_or_is_refused() {
    model(2, 1).reaches([Ok(7), Err(Some(Reason::ShutDown))], || {
        let (pool, gate) = busy(sized(1, 1, 0));
        let future = line_up(pool.run(|| 7));
        drop(gate);
        race();
        pool.shutdown();
        rest();
        block_on(future).map_err(|error| error.reason())
    });
}

#[test]
fn a_future_that_joins_during_a_shutdown_is_refused() {
    model(3, 2).reaches([Some(Reason::ShutDown)], || {
        let (pool, _gate) = busy(sized(1, 1, 0));
        let result = pool.during_a_shutdown(|| block_on(pool.run(|| ())));
        result.unwrap_err().reason()
    });
}

#[test]
fn a_future_is_given_the_thread_that_starts_for_it() {
    model(4, 3).reaches([7], || {
        let pool = build(failing(sized(0, 1, 0), 0..0));
        race();
        block_on(pool.try_run(|| 7)).unwrap()
    });
}

/// The future may count on the submitter's thread, which then does not start.
#[test]
fn a_future_is_not_left_waiting_for_a_start_that_failed() {
    model(1, 2).reaches([Some(Reason::SpawnFailed)], || {
        let pool = build(failing(sized(1, 1, 1), 0..u64::MAX));
        race();
        pool.beside(|pool| pool.execute(|| ()).unwrap_err());
        let mut future = pool.run(|| ());
        let result = match poll(&mut future, Waker::noop()) {
            Poll::Ready(result) => result,
            Poll::Pending => {
                // If the two failures overlap, the monitor's next try settles it.
                rest();
                sync::advance_clock(Duration::from_secs(1));
                block_on(future)
            }
        };
        result.unwrap_err().reason()
    });
}

#[test]
fn a_producer_whose_unpark_is_put_off_wakes_by_itself() {
    model(2, 1).reaches([LONG_QUEUE], || {
        let (pool, _gate, queued) = full(LONG_QUEUE);
        pool.beside(|pool| pool.execute(|| ()).unwrap());
        rest();
        sync::advance_clock(LONGEST_DELAY);
        race();
        assert!(queued[0].cancel());
        rest();
        pool.stats().queued
    });
}
