//! The one-time signal.

use std::task::Waker;
use std::time::Duration;

use crate::lockfree::signal::{Signal, Waiter};
use crate::loom_tests::harness::{Plain, Spawned, model, race, share, spawn, unparker};
use crate::sync::{self, Arc};

/// Does `work` and fires, on a new thread. The result says whether it had a waiter to wake.
fn fire_after(work: &Plain, signal: &Arc<Signal>) -> Spawned<bool> {
    let work = work.task();
    spawn(signal, |signal| {
        work();
        signal.fire().ok().filter(is_somebody).map(|waiter| waiter.wake()).is_some()
    })
}

#[test]
fn a_waiting_thread_is_woken_and_sees_the_work() {
    model(5, 3).reaches([false, true], || {
        let (signal, work) = (share(Signal::new()), Plain::new());
        race();
        let firer = fire_after(&work, &signal);
        assert!(signal.wait(None));
        assert_eq!(work.get(), 1);
        firer.join()
    });
}

#[test]
fn a_future_is_woken_through_its_latest_waker() {
    model(5, 3).reaches(["first poll", "second poll", "woken"], || {
        let (signal, work) = (share(Signal::new()), Plain::new());
        race();
        fire_after(&work, &signal);
        let outcome = if signal.poll(Waker::noop()) {
            "first poll"
        } else if signal.poll(&unparker()) {
            "second poll"
        } else {
            sync::park(None);
            assert!(signal.is_fired());
            "woken"
        };
        assert_eq!(work.get(), 1);
        outcome
    });
}

#[test]
fn of_firing_and_closing_the_second_knows_of_the_first() {
    model(4, 2).reaches([(true, true), (false, false)], || {
        let (signal, result) = (share(Signal::new()), Plain::new());
        let its_result = result.clone();
        race();
        let firer = spawn(&signal, move |signal| {
            its_result.bump();
            signal.fire().inspect_err(|_| its_result.bump()).is_ok()
        });
        signal.poll(Waker::noop());
        let (fired, _) = signal.close();
        if fired {
            result.bump();
        }
        (firer.join(), fired)
    });
}

#[test]
fn a_wait_that_times_out_can_be_taken_up_again() {
    const TIMEOUT: Duration = Duration::from_secs(1);
    model(5, 4).reaches([false, true], || {
        let (signal, work) = (share(Signal::new()), Plain::new());
        let until = sync::deadline_after(TIMEOUT);
        race();
        fire_after(&work, &signal);
        spawn(&TIMEOUT, sync::advance_clock);
        let in_time = signal.wait(until);
        assert!(in_time || signal.wait(None));
        assert_eq!(work.get(), 1);
        in_time
    });
}

/// No caller does this, but the signal's safe methods allow it.
#[test]
fn two_threads_never_register_at_once() {
    model(5, 3).reaches([true], || {
        let signal = share(Signal::new());
        race();
        let other = spawn(&signal, |signal| signal.poll(Waker::noop()));
        assert!(!signal.poll(Waker::noop()) && !other.join());
        signal.fire().as_ref().is_ok_and(is_somebody)
    });
}

fn is_somebody(waiter: &Waiter) -> bool {
    !matches!(waiter, Waiter::Thread(None))
}
