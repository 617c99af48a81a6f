//! Threads and futures that wait for room.

use std::task::{Wake, Waker};
use std::time::Duration;

use super::{Checked, FOR_EVER, Gate, build, busy, gated, reason, sized};
use crate::loom_tests::harness::{Plain, block_on, model, poll, race, rest, spawn, unparker};
use crate::sync::{self, Arc, Tally};
use crate::{JoinHandle, Policy, Reason};

/// The least capacity at which a submitter is unhurried, and for how long it is.
const LONG_QUEUE: usize = 64;
const UNHURRIED_FOR: Duration = Duration::from_micros(500);

/// A pool whose one worker is held, and its full queue. Cancelling a task frees a place.
fn full(capacity: usize) -> (Checked, Gate, Vec<JoinHandle<()>>) {
    let (pool, gate) = busy(sized(1, 1, capacity).policy(FOR_EVER));
    let queued = (0..capacity).map(|_| pool.submit(|| ()).unwrap()).collect();
    (pool, gate, queued)
}

fn cancel_beside(task: &JoinHandle<()>) {
    spawn(&task.cancel_handle(), |task| assert!(task.cancel()));
}

/// Counts how often a future is woken.
#[derive(Default)]
struct Calls(Tally);

impl Wake for Calls {
    fn wake(self: Arc<Self>) {
        self.0.bump();
    }
}

fn line_up(future: &mut (impl Future + Unpin)) -> Arc<Calls> {
    let calls = Arc::new(Calls::default());
    assert!(poll(future, &Arc::clone(&calls).into()).is_pending());
    calls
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

/// The first future must not be counted twice, once as called and once as holding a place.
#[test]
fn a_second_place_is_offered_while_the_first_is_being_taken() {
    model(3, 2).reaches([1], || {
        // The worker frees the second place, since a cancel would serve the line twice.
        let ((pool, gate), (_next_gate, next)) = (busy(sized(1, 1, 2)), gated());
        pool.execute(next).unwrap();
        let queued = pool.submit(|| ()).unwrap();
        let [mut first, mut second] = [(); 2].map(|()| pool.run(|| ()));
        let [_, calls] = [&mut first, &mut second].map(line_up);
        assert!(queued.cancel());
        drop(gate);
        race();
        line_up(&mut first);
        rest();
        calls.0.get()
    });
}

/// The first future's place is taken from it. As its waker drops it, another place comes free.
#[test]
fn a_waker_that_drops_its_future_passes_the_call_on() {
    struct OnWake<F>(std::sync::Mutex<Option<F>>);

    impl<F: FnOnce()> Wake for OnWake<F> {
        fn wake(self: Arc<Self>) {
            let action = self.0.lock().unwrap().take();
            action.unwrap()();
        }
    }

    model(2, 1).reaches([1], || {
        let (pool, _gate, queued) = full(2);
        let [mut ahead, mut first, mut second] = [(); 3].map(|()| pool.run(|| ()));
        line_up(&mut ahead);
        let on_wake = Arc::new(OnWake(None.into()));
        assert!(poll(&mut first, &Waker::from(Arc::clone(&on_wake))).is_pending());
        let calls = line_up(&mut second);
        let (executor, last) = (pool.executor(), queued[1].cancel_handle());
        *on_wake.0.lock().unwrap() = Some(move || {
            executor.try_execute(|| ()).unwrap();
            race();
            spawn(&last, |task| assert!(task.cancel()));
            drop(first);
        });
        assert!(queued[0].cancel());
        // Unlike a cancel, this serves the line only once.
        drop(ahead);
        rest();
        calls.0.get()
    });
}

/// The place is kept for the waiter until it answers its call. Only then can another slip in.
#[test]
fn a_waiter_that_is_beaten_to_its_place_gets_the_next() {
    model(3, 1).reaches([Ok(()), Err(Reason::Full)], || {
        let (pool, gate, queued) = full(1);
        let waiter = pool.beside(|pool| pool.execute(|| ()).unwrap());
        rest();
        assert!(queued[0].cancel());
        race();
        let result = reason(pool.try_execute(|| ()));
        rest();
        assert_eq!(pool.stats().queued, 1);
        drop(gate);
        waiter.join();
        result
    });
}

#[test]
fn an_unhurried_submitter_is_called_once_a_quarter_of_the_queue_is_free() {
    model(2, 1).reaches([1], || {
        let (pool, _gate, queued) = full(LONG_QUEUE);
        pool.beside(|pool| pool.execute(|| ()).unwrap());
        rest();
        queued[2..LONG_QUEUE / 4].iter().for_each(|task| assert!(task.cancel()));
        rest();
        let before = pool.stats().accepted;
        race();
        cancel_beside(&queued[1]);
        assert!(queued[0].cancel());
        rest();
        pool.stats().accepted - before
    });
}

#[test]
fn a_submitter_that_stops_being_unhurried_gets_the_one_free_place() {
    model(2, 1).reaches([LONG_QUEUE], || {
        let (pool, _gate, queued) = full(LONG_QUEUE);
        pool.beside(|pool| pool.execute(|| ()).unwrap());
        rest();
        sync::advance_clock(UNHURRIED_FOR);
        race();
        assert!(queued[0].cancel());
        rest();
        pool.stats().queued
    });
}

#[test]
fn a_future_that_lines_up_hurries_the_submitter_ahead_of_it() {
    model(2, 1).reaches([LONG_QUEUE], || {
        let (pool, _gate, queued) = full(LONG_QUEUE);
        pool.beside(|pool| pool.execute(|| ()).unwrap());
        rest();
        let mut future = pool.run(|| ());
        race();
        cancel_beside(&queued[0]);
        line_up(&mut future);
        rest();
        pool.stats().queued
    });
}
