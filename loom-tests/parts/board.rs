//! What the dispatcher and the lock-free path post for each other. `pool::desk` has their use.

use crate::loom_tests::harness::{Plain, model, race, share, spawn};
use crate::state::board::{Board, Notice};
use crate::sync::{Acquire, AtomicUsize, Mutex, SeqCst};

/// The outcome is whether the notice was seen, and whether the place was.
#[test]
fn a_notice_and_a_freed_place_do_not_miss_each_other() {
    model(4, 2).with_racing_fences().reaches([(true, true), (true, false), (false, true)], || {
        let (board, freed) = (share(Board::default()), share(AtomicUsize::new(0)));
        race();
        let worker = spawn(&(board.clone(), freed.clone()), |(board, freed)| {
            freed.fetch_add(1, SeqCst);
            board.notice().watches_places
        });
        board.post(Notice { watches_places: true, ..Notice::default() });
        let sees_place = freed.load(Acquire) == 1;
        (worker.join(), sees_place)
    });
}

/// The outcome is whether the lock's holder saw the nudge, and whether the nudger got the lock.
#[test]
fn a_nudge_and_an_unlock_do_not_miss_each_other() {
    let outcomes = [(true, true), (true, false), (false, true)];
    model(5, 3).with_held_locks().with_racing_fences().reaches(outcomes, || {
        let (board, lock) = (share(Board::default()), share(Mutex::new(())));
        let held = lock.lock();
        race();
        let nudger = spawn(&(board.clone(), lock.clone()), |(board, lock)| {
            board.nudge();
            board.is_nudged() && lock.try_lock().is_some()
        });
        drop(held);
        (board.is_nudged(), nudger.join())
    });
}

#[test]
fn whoever_takes_a_nudge_sees_what_the_nudger_did() {
    model(4, 2).reaches([None, Some(1)], || {
        let (board, work) = (share(Board::default()), Plain::new());
        let task = work.task();
        race();
        spawn(&board, |board| (task(), board.nudge()));
        board.is_nudged().then(|| (board.take_nudge(), work.get()).1)
    });
}
