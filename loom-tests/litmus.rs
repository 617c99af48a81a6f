//! Checks of the shim itself: small wrong programs that it must reject, and their correct twins.

use std::sync::atomic::Ordering;

use super::harness::{Plain, model, race, share, spawn};
use crate::sync::{AcqRel, Acquire, AtomicU64, Mutex, Relaxed, Release, SeqCst, fence};

/// One thread writes plain data, and another reads it once it sees the flag. `publish` raises the
/// flag. Returns what was read, if anything.
fn message(publish: fn(&AtomicU64)) -> Option<u32> {
    let shared = (share(AtomicU64::new(0)), Plain::new());
    race();
    let writer = spawn(&shared, move |(flag, data)| {
        data.bump();
        publish(&flag);
    });
    let (flag, data) = shared;
    let is_raised = flag.load(Relaxed) == 1;
    fence(SeqCst);
    let read = is_raised.then(|| data.get());
    writer.join();
    read
}

#[test]
fn fence_after_the_flag_publishes_nothing() {
    model(2, 1).finds_a_data_race(|| {
        message(|flag| {
            flag.store(1, Relaxed);
            fence(SeqCst);
        });
    });
}

#[test]
fn fence_before_the_flag_publishes_the_data() {
    model(2, 1).reaches([None, Some(1)], || {
        message(|flag| {
            fence(SeqCst);
            flag.store(1, Relaxed);
        })
    });
}

/// One thread releases plain data with a flag of 1. A second sees that without acquiring, and has
/// `relay` make it 2. A third acquires the 2, and reads the data.
fn relayed_message(relay: fn(&AtomicU64)) -> Option<u32> {
    let shared = (share(AtomicU64::new(0)), Plain::new());
    race();
    let writer = spawn(&shared, |(flag, data)| {
        data.bump();
        flag.store(1, Release);
    });
    let relayer = spawn(&shared, move |(flag, _)| {
        if flag.load(Relaxed) == 1 {
            relay(&flag);
        }
    });
    let (flag, data) = shared;
    let read = (flag.load(Acquire) == 2).then(|| data.get());
    writer.join();
    relayer.join();
    read
}

#[test]
fn store_ends_a_release_sequence() {
    model(3, 1).finds_a_data_race(|| _ = relayed_message(|flag| flag.store(2, Relaxed)));
}

#[test]
fn seq_cst_store_acquires_nothing() {
    model(3, 1).finds_a_data_race(|| _ = relayed_message(|flag| flag.store(2, SeqCst)));
}

#[test]
fn swap_continues_a_release_sequence() {
    model(3, 1).reaches([None, Some(1)], || relayed_message(|flag| _ = flag.swap(2, Relaxed)));
}

/// Each of two threads raises its own flag, fences, and reads the other's.
fn crossed_flags(order: Ordering) -> (u64, u64) {
    let flags = share([AtomicU64::new(0), AtomicU64::new(0)]);
    let cross = move |mine: &AtomicU64, theirs: &AtomicU64| {
        mine.store(1, Relaxed);
        fence(order);
        theirs.load(Relaxed)
    };
    race();
    let other = spawn(&flags, move |flags| cross(&flags[1], &flags[0]));
    (cross(&flags[0], &flags[1]), other.join())
}

#[test]
fn seq_cst_fences_let_one_thread_see_the_other() {
    model(3, 2).reaches([(0, 1), (1, 0), (1, 1)], || crossed_flags(SeqCst));
}

#[test]
fn weaker_fences_let_both_threads_miss() {
    model(3, 2).reaches([(0, 0), (0, 1), (1, 0), (1, 1)], || crossed_flags(AcqRel));
}

#[test]
fn store_that_races_an_addition_comes_before_or_after_it() {
    model(3, 2).reaches([(0, 10), (10, 11)], || {
        let number = share(AtomicU64::new(0));
        race();
        let adder = spawn(&number, |number| number.fetch_add(1, Relaxed));
        number.store(10, Relaxed);
        (adder.join(), number.load(Relaxed))
    });
}

#[test]
fn try_lock_can_fail_after_an_unlock_that_does_not_happen_before_it() {
    let outcomes = [(0, true), (0, false), (1, true), (1, false)];
    model(3, 2).with_held_locks().reaches(outcomes, || try_lock_after(Relaxed, Relaxed));
}

#[test]
fn try_lock_succeeds_after_an_unlock_that_happens_before_it() {
    let outcomes = [(0, true), (0, false), (1, true)];
    model(3, 2).with_held_locks().reaches(outcomes, || try_lock_after(Release, Acquire));
}

/// Returns a flag that is raised after the unlock, and whether the lock could then be had.
fn try_lock_after(store: Ordering, load: Ordering) -> (u64, bool) {
    let shared = share((Mutex::new(()), AtomicU64::new(0)));
    race();
    spawn(&shared, move |shared| {
        drop(shared.0.lock());
        shared.1.store(1, store);
    });
    (shared.1.load(load), shared.0.try_lock().is_some())
}

/// The first load may read the 1 that was written first, and has then not seen the second.
#[test]
fn an_old_value_that_equals_the_newest_does_not_excuse_a_later_stale_load() {
    model(3, 2).reaches([(false, false), (false, true), (true, true)], || {
        let shared = share([0; 2].map(AtomicU64::new));
        race();
        spawn(&shared, |shared| {
            [1, 0, 1].into_iter().for_each(|value| _ = shared[0].swap(value, SeqCst));
            shared[1].store(1, SeqCst);
        });
        shared[0].load(Relaxed);
        (shared[1].load(SeqCst) == 1, shared[0].load(SeqCst) == 1)
    });
}
