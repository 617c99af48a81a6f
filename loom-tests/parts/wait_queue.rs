//! The wait queue, served as its module demands, over a plain count of permits.

use crate::lockfree::signal::Signal;
use crate::lockfree::wait_queue::WaitQueue;
use crate::loom_tests::harness::{model, race, rest, share, spawn};
use crate::sync::{Arc, AtomicUsize, SeqCst};

/// A semaphore with no permit at first.
struct Semaphore {
    queue: WaitQueue<Arc<Signal>>,
    /// Permits in use or taken in advance, and permits that exist.
    taken: AtomicUsize,
    permits: AtomicUsize,
}

impl Semaphore {
    fn new() -> Self {
        Self { queue: WaitQueue::new(), taken: AtomicUsize::new(0), permits: AtomicUsize::new(0) }
    }

    fn serve(&self) {
        let has_room = |waiting, needed| {
            self.taken.load(SeqCst) + needed <= self.permits.load(SeqCst) + waiting
        };
        self.queue.serve(
            |waiting, needed| has_room(waiting, needed).then_some(()),
            |signal, ()| signal.fire().is_ok(),
        );
    }

    fn add_permit(&self) {
        self.permits.fetch_add(1, SeqCst);
        if self.queue.len() > 0 {
            self.serve();
        }
    }

    fn join(&self) -> Arc<Signal> {
        let signal = share(Signal::new());
        self.taken.fetch_add(1, SeqCst);
        self.queue.join(Arc::clone(&signal));
        self.serve();
        signal
    }

    /// Takes a permit without waiting, if one is free.
    fn try_take(&self) -> bool {
        let if_free = |taken| (taken < self.permits.load(SeqCst)).then_some(taken + 1);
        self.taken.fetch_update(SeqCst, SeqCst, if_free).is_ok()
    }

    /// Says whether the waiter had been given a permit, which it returns.
    fn leave(&self, signal: &Signal) -> bool {
        let (was_served, _) = signal.close();
        if !was_served {
            self.queue.leave();
        }
        self.taken.fetch_sub(1, SeqCst);
        self.serve();
        was_served
    }

    fn sweep(&self) {
        self.queue.sweep(|signal| !signal.is_closed());
        self.serve();
    }
}

#[test]
fn a_newcomer_is_given_a_permit_that_races_it() {
    model(3, 2).reaches([false, true], || {
        let semaphore = share(Semaphore::new());
        race();
        spawn(&semaphore, |semaphore| semaphore.add_permit());
        let signal = semaphore.join();
        let at_once = signal.is_fired();
        rest();
        assert!(signal.is_fired());
        at_once
    });
}

#[test]
fn racing_givers_serve_one_waiter_for_each_permit_in_order() {
    model(3, 2).reaches([[true, true, false]], || {
        let semaphore = share(Semaphore::new());
        let signals = [(); 3].map(|()| semaphore.join());
        race();
        spawn(&semaphore, |semaphore| semaphore.add_permit());
        semaphore.add_permit();
        rest();
        signals.map(|signal| signal.is_fired())
    });
}

/// The count is the same before and after, so only its version tells the slower giver.
#[test]
fn one_permit_is_not_given_twice_though_a_newcomer_restores_the_count() {
    model(3, 1).reaches([[true, false]], || {
        let semaphore = share(Semaphore::new());
        let first = semaphore.join();
        race();
        spawn(&semaphore, |semaphore| semaphore.add_permit());
        semaphore.serve();
        let second = semaphore.join();
        rest();
        [first, second].map(|signal| signal.is_fired())
    });
}

#[test]
fn a_waiter_that_leaves_passes_its_permit_to_the_next_and_no_further() {
    model(3, 2).reaches([false, true], || {
        let semaphore = share(Semaphore::new());
        let [first, second, third] = [(); 3].map(|()| semaphore.join());
        race();
        spawn(&semaphore, |semaphore| semaphore.add_permit());
        let was_served = semaphore.leave(&first);
        rest();
        assert_eq!((second.is_fired(), third.is_fired(), semaphore.queue.len()), (true, false, 1));
        was_served
    });
}

/// The giver takes a waiter off the count, finds that it has left, and has to put that right.
#[test]
fn a_permit_that_finds_nobody_is_not_lost_to_a_newcomer() {
    model(3, 2).reaches([false, true], || {
        let semaphore = share(Semaphore::new());
        let first = semaphore.join();
        race();
        spawn(&semaphore, |semaphore| semaphore.add_permit());
        semaphore.leave(&first);
        let second = semaphore.join();
        let at_once = second.is_fired();
        rest();
        assert_eq!((second.is_fired(), semaphore.queue.len()), (true, 0));
        at_once
    });
}

/// The giver finds room for the first waiter, who leaves. By the time that it pops an entry, the
/// permit has gone to a caller that did not wait.
#[test]
fn a_verdict_on_a_waiter_that_has_left_is_not_given_to_a_newcomer() {
    model(3, 2).reaches([false, true], || {
        let semaphore = share(Semaphore::new());
        let first = semaphore.join();
        semaphore.permits.fetch_add(1, SeqCst);
        race();
        spawn(&semaphore, |semaphore| semaphore.serve());
        let was_served = semaphore.leave(&first);
        assert!(semaphore.try_take());
        let second = semaphore.join();
        rest();
        assert_eq!((second.is_fired(), semaphore.queue.len()), (false, 1));
        was_served
    });
}

fn sweep_beside_a_giver(earlier_sweeps: usize) {
    model(2, 1).reaches([false, true], move || {
        let semaphore = share(Semaphore::new());
        let [first, leaver, second] = [(); 3].map(|()| semaphore.join());
        (0..earlier_sweeps).for_each(|_| semaphore.sweep());
        semaphore.leave(&leaver);
        race();
        let giver = spawn(&(semaphore.clone(), first.clone()), |(semaphore, first)| {
            semaphore.add_permit();
            first.is_fired()
        });
        semaphore.sweep();
        rest();
        assert_eq!([first, second].map(|signal| signal.is_fired()), [true, false]);
        // False only if the giver left the permit to the sweeper.
        giver.join()
    });
}

#[test]
fn the_first_sweep_loses_no_waiter_and_lets_none_pass() {
    sweep_beside_a_giver(0);
}

#[test]
fn a_later_sweep_loses_no_waiter_and_lets_none_pass() {
    sweep_beside_a_giver(1);
}
