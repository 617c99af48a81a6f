//! Checks of the scheduler itself: small wrong programs in which it must find the fault.

use std::time::Duration;

use crate::sync::scheduler::{execute, fail, sleep, time};
use crate::sync::strategy::Strategy;
use crate::sync::{self, Arc, AtomicU64, Condvar, Mutex, SeqCst, Tally};

/// Asserts that each strategy finds a schedule in which `program` breaks `rule`, that its seed
/// does so again, and that other schedules pass.
fn is_found(rule: &str, program: fn()) {
    let (by_chance, by_priority, passed) = (Tally::new(), Tally::new(), Tally::new());
    for seed in 0..2000 {
        let Err(failure) = execute(seed, program) else {
            passed.bump();
            continue;
        };
        assert_eq!(failure.rule, rule);
        assert_eq!(execute(seed, program).unwrap_err().detail, failure.detail);
        match Strategy::draw(&mut fastrand::Rng::with_seed(seed)) {
            Strategy::Random { .. } => by_chance.bump(),
            Strategy::Priority { .. } => by_priority.bump(),
        };
    }
    assert!(by_chance.get() > 0 && by_priority.get() > 0 && passed.get() > 0);
}

#[test]
fn lost_update_is_found() {
    is_found("both add", || {
        let count = Arc::new(AtomicU64::new(0));
        let add = |count: &AtomicU64| {
            let old = count.load(SeqCst);
            count.store(old + 1, SeqCst);
        };
        let theirs = Arc::clone(&count);
        let other = sync::spawn("other".into(), None, move || add(&theirs)).unwrap();
        add(&count);
        other.join().unwrap();
        if count.load(SeqCst) != 2 {
            fail("both add", String::new());
        }
    });
}

#[test]
fn lost_wake_up_is_found() {
    is_found("every thread ends", || {
        let shared = Arc::new((Mutex::new(false), Condvar::default()));
        let theirs = Arc::clone(&shared);
        let notify = move || {
            *theirs.0.lock() = true;
            theirs.1.notify_all();
        };
        sync::spawn("other".into(), None, notify).unwrap();
        // The fault: the lock is let go between the look and the wait.
        if !*shared.0.lock() {
            drop(shared.1.wait(shared.0.lock(), None));
        }
    });
}

#[test]
fn livelock_is_found() {
    let spin = || {
        let flag = AtomicU64::new(0);
        while flag.load(SeqCst) == 0 {}
    };
    assert_eq!(execute(0, spin).unwrap_err().rule, "no thread runs for ever");
}

#[test]
fn clock_stops_at_each_deadline() {
    let sleep_until_due = |millis| {
        let length = Duration::from_millis(millis);
        sleep(length);
        assert_eq!(time(), sync::epoch() + length);
    };
    let program = move || {
        sync::spawn("other".into(), None, move || sleep_until_due(3)).unwrap();
        sleep_until_due(5);
    };
    execute(0, program).unwrap();
}
