//! The idle set. Work is a counter with relaxed loads, so only the set's own orderings can deliver it.

use std::time::Duration;

use crate::lockfree::idle::{IdleHandle, IdleSet, Woken};
use crate::loom_tests::harness::{model, race, rest, share, spawn};
use crate::sync::{self, Arc, AtomicUsize, Relaxed, SeqCst, Tally};

const TIMEOUT: Duration = Duration::from_secs(1);

struct Shop {
    idle: IdleSet,
    work: AtomicUsize,
    added: Tally,
}

impl Shop {
    fn new() -> Self {
        Self::with_bound(usize::MAX)
    }

    fn with_bound(bound: usize) -> Self {
        Self { idle: IdleSet::new(bound), work: AtomicUsize::new(0), added: Tally::new() }
    }

    fn add_work(&self) {
        self.work.fetch_add(1, SeqCst);
        self.added.bump();
        self.idle.wake_one();
    }

    fn has_work(&self) -> bool {
        self.work.load(Relaxed) > 0
    }

    fn take_work(&self) -> bool {
        self.work.fetch_update(Relaxed, Relaxed, |work| work.checked_sub(1)).is_ok()
    }

    /// Sleeps, as often as it takes, until it has had one piece of work. Returns how often.
    fn sleep_for_work(&self, seat: &IdleHandle<'_>) -> usize {
        let mut sleeps = 0;
        while !self.take_work() {
            assert_eq!(seat.sleep(None, || self.has_work()), Woken::ForWork);
            sleeps += 1;
        }
        sleeps
    }
}

#[test]
fn a_sleeper_sees_the_work_or_is_woken_for_it() {
    model(5, 3).reaches([Woken::ForWork], || {
        let shop = share(Shop::new());
        race();
        spawn(&shop, |shop| shop.add_work());
        let woken = shop.idle.handle(0).sleep(None, || shop.has_work());
        assert!(shop.has_work());
        woken
    });
}

#[test]
fn a_spinner_that_is_claimed_finds_the_work_and_one_that_gives_up_loses_none() {
    model(5, 3).reaches([Woken::ForWork, Woken::TimedOut], || {
        let shop = share(Shop::new());
        let seat = shop.idle.handle(0);
        race();
        spawn(&shop, |shop| shop.add_work());
        let woken = seat.spin(TIMEOUT, || shop.has_work(), || ()).unwrap();
        if woken == Woken::TimedOut {
            assert_eq!(seat.sleep(None, || shop.has_work()), Woken::ForWork);
        }
        assert!(shop.has_work());
        woken
    });
}

#[test]
fn two_pieces_of_work_reach_two_idle_workers() {
    model(2, 1).reaches([false, true], || {
        let shop = share(Shop::new());
        race();
        let workers = [0, 1].map(|number| {
            spawn(&shop, move |shop| {
                let seat = shop.idle.handle(number);
                let was_spinner = seat.spin(TIMEOUT, || shop.has_work(), || ()).is_some();
                shop.sleep_for_work(&seat);
                was_spinner
            })
        });
        shop.add_work();
        shop.add_work();
        workers.map(|worker| worker.join()) == [true, true]
    });
}

#[test]
fn racing_wakers_claim_different_sleepers() {
    model(2, 1).reaches([[1, 1]], || {
        let shop = share(Shop::new());
        // The second sleeps on the set's second page.
        let workers = [0, 64].map(|seat| {
            spawn(&shop, move |shop| shop.sleep_for_work(&shop.idle.handle(seat)).min(1))
        });
        rest();
        race();
        spawn(&shop, |shop| shop.add_work());
        shop.add_work();
        workers.map(|worker| worker.join())
    });
}

/// The first sleeper's time runs out as the work comes. It takes the work, or the other does.
#[test]
fn a_sleeper_that_times_out_does_not_swallow_a_wake_up() {
    model(5, 3).reaches([Woken::ForWork, Woken::TimedOut], || {
        let shop = share(Shop::new());
        let until = sync::deadline_after(TIMEOUT);
        let timed = spawn(&shop, move |shop| shop.idle.handle(0).sleep(until, || shop.has_work()));
        let other = spawn(&shop, |shop| shop.sleep_for_work(&shop.idle.handle(1)));
        rest();
        race();
        sync::advance_clock(TIMEOUT);
        shop.add_work();
        let woken = timed.join();
        if woken == Woken::ForWork {
            shop.idle.wake_one();
        }
        other.join();
        woken
    });
}

#[test]
fn waking_all_misses_no_worker() {
    model(2, 2).reaches([[Woken::ForWork; 2]], || {
        let shop = share(Shop::new());
        race();
        let workers = [0, 1].map(|number| {
            spawn(&shop, move |shop| shop.idle.handle(number).sleep(None, || shop.has_work()))
        });
        shop.work.fetch_add(1, Relaxed);
        shop.idle.wake_all();
        workers.map(|worker| worker.join())
    });
}

#[test]
fn a_stray_unpark_is_not_taken_for_work() {
    model(4, 3).reaches([Woken::ForWork], || {
        let shop = share(Shop::new());
        race();
        spawn(&sync::current_thread(), |sleeper| sleeper.unpark());
        spawn(&shop, |shop| shop.add_work());
        let woken = shop.idle.handle(0).sleep(None, || shop.has_work());
        assert!(shop.has_work());
        woken
    });
}

/// The outcome is whether the higher worker's spin ended before there was any work.
#[test]
fn no_claim_is_lost_when_a_lower_worker_displaces_the_spinner() {
    model(3, 1).reaches([false, true], || {
        let shop = share(Shop::new());
        race();
        let workers = [1, 0].map(|number| {
            spawn(&shop, move |shop| {
                let seat = shop.idle.handle(number);
                let woken = seat.spin(TIMEOUT, || shop.has_work(), || ());
                let was_displaced = woken == Some(Woken::ForWork) && shop.added.get() == 0;
                shop.sleep_for_work(&seat);
                was_displaced
            })
        });
        shop.add_work();
        rest();
        assert!(!shop.has_work());
        shop.add_work();
        let [higher, lower] = workers.map(|worker| worker.join());
        assert!(!lower, "the lowest worker is never displaced");
        higher
    });
}

/// The outcome is whether the nap was cut short. The sleep after it uses the same slot.
#[test]
fn waking_all_cuts_a_nap_short_or_misses_it_and_spoils_no_later_sleep() {
    model(5, 4).reaches([true, false], || {
        let (shop, until) = (share(Shop::new()), sync::now() + TIMEOUT);
        race();
        let worker = spawn(&shop, move |shop| {
            let seat = shop.idle.handle(0);
            seat.nap(until);
            let was_cut_short = sync::now() < until;
            shop.sleep_for_work(&seat);
            was_cut_short
        });
        shop.idle.wake_all();
        shop.add_work();
        rest();
        sync::advance_clock(TIMEOUT);
        worker.join()
    });
}

/// Under `Idle::Spin` no sleep follows the spin, so nothing would make up for a missed claim.
#[test]
fn a_spinner_that_never_gives_up_sees_the_work_or_is_claimed() {
    model(5, 3).reaches([Some(Woken::ForWork)], || {
        let shop = share(Shop::new());
        race();
        spawn(&shop, |shop| shop.add_work());
        shop.idle.handle(0).spin(Duration::MAX, || shop.has_work(), rest)
    });
}

/// Each worker takes one piece and no more, as if its task blocked, so each needs a wake-up. The
/// outcome is how many pieces were taken.
fn feed_sleepers(bound: usize, workers: usize, feed: impl FnOnce(&Arc<Shop>)) -> u64 {
    let (shop, taken) = (share(Shop::with_bound(bound)), Arc::new(Tally::new()));
    for number in 0..workers {
        let taken = Arc::clone(&taken);
        spawn(&shop, move |shop| {
            shop.sleep_for_work(&shop.idle.handle(number));
            taken.bump();
        });
    }
    rest();
    race();
    // The set stays larger than its bound as the workers leave.
    let _busy = [8, 9].map(|number| shop.idle.handle(number));
    feed(&shop);
    rest();
    taken.get()
}

#[test]
fn deferred_wake_ups_are_relayed_from_sleeper_to_sleeper() {
    model(2, 1).reaches([3], || feed_sleepers(1, 3, |shop| (0..3).for_each(|_| shop.add_work())));
}

#[test]
fn a_wake_up_that_is_deferred_to_two_others_is_relayed() {
    model(2, 1).reaches([3], || feed_sleepers(2, 3, |shop| (0..3).for_each(|_| shop.add_work())));
}

#[test]
fn racing_wakers_lose_no_wake_up_at_the_bound() {
    model(2, 1).with_racing_fences().reaches([2], || {
        feed_sleepers(1, 2, |shop| {
            spawn(shop, |shop| shop.add_work());
            shop.add_work();
        })
    });
}

/// The wake-up in flight has been told to relay, and may end before there is any work to relay.
#[test]
fn work_is_not_deferred_to_a_wake_up_that_has_ended() {
    model(3, 2).with_racing_fences().reaches([()], || {
        let shop = share(Shop::with_bound(1));
        spawn(&shop, |shop| shop.idle.handle(0).sleep(None, || shop.has_work()));
        let other = spawn(&shop, |shop| shop.sleep_for_work(&shop.idle.handle(1)));
        let _busy = shop.idle.handle(8);
        rest();
        (0..2).for_each(|_| shop.idle.wake_one());
        race();
        shop.add_work();
        other.join();
    });
}

/// The first sleeper times out under a waker's hands, and takes no work. The work may have been
/// deferred to that failed wake-up.
fn race_a_time_out(wake: fn(&IdleSet)) {
    let shop = share(Shop::with_bound(1));
    let until = sync::deadline_after(TIMEOUT);
    spawn(&shop, move |shop| {
        if shop.idle.handle(0).sleep(until, || shop.has_work()) == Woken::ForWork {
            shop.idle.wake_one();
        }
    });
    let _busy = shop.idle.handle(8);
    rest();
    race();
    sync::advance_clock(TIMEOUT);
    let late = spawn(&shop, |shop| shop.sleep_for_work(&shop.idle.handle(1)));
    spawn(&shop, |shop| shop.add_work());
    wake(&shop.idle);
    late.join();
}

#[test]
fn a_waker_whose_sleeper_has_gone_relays_what_was_deferred_to_it() {
    model(2, 0).reaches([()], || race_a_time_out(IdleSet::wake_one));
}

#[test]
fn waking_all_relays_what_was_deferred_to_it() {
    model(2, 0).reaches([()], || race_a_time_out(IdleSet::wake_all));
}
