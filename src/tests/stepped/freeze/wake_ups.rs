//! The bound on wake-ups in flight: deferred work depends on no single thread.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::{Spot, Trap, at_each_step};
use crate::Idle;
use crate::lockfree::idle::IdleSet;
use crate::sync::{self, stepped};
use crate::tests::support::{Counter, Gate, drained, eventually, rounds, sized};

const BOUND: usize = 2;
const WORKERS: usize = 6;

/// An idle set whose workers each take one piece of work and no more, as if their tasks blocked.
struct Shop {
    idle: IdleSet,
    work: AtomicUsize,
    taken: Counter,
}

impl Shop {
    fn new() -> Arc<Self> {
        let (work, taken) = Default::default();
        Arc::new(Self { idle: IdleSet::new(BOUND), work, taken })
    }

    fn add_work(&self, pieces: usize) {
        for _ in 0..pieces {
            self.work.fetch_add(1, SeqCst);
            self.idle.wake_one();
        }
    }

    fn serve(&self, number: usize) {
        let handle = self.idle.handle(number);
        while self.work.fetch_update(SeqCst, SeqCst, |work| work.checked_sub(1)).is_err() {
            _ = handle.sleep(None, || self.work.load(SeqCst) > 0);
        }
        self.taken.bump();
    }

    /// Starts a worker, and waits until it sleeps or freezes.
    fn worker(self: &Arc<Self>, number: usize, spot: Spot) -> Trap {
        let shop = Arc::clone(self);
        Trap::spring(spot, move || shop.serve(number))
    }

    fn sleepers(self: &Arc<Self>, numbers: std::ops::Range<usize>) -> Vec<Trap> {
        numbers.map(|number| self.worker(number, Spot::Nowhere)).collect()
    }

    /// Starts a worker that stops on its way to sleep, so that a wake-up for it stays in flight.
    fn slow_worker(self: &Arc<Self>, number: usize) -> Trap {
        let trap = self.worker(number, Spot::Before(stepped::Step::Park));
        assert!(trap.is_frozen());
        trap
    }

    fn await_taken(&self, pieces: usize) {
        eventually("the work is taken", || self.taken.get() >= pieces);
    }

    /// Requires that `trap` withholds one piece at most, and none once it is released.
    fn check(&self, trap: Trap, others: Vec<Trap>) -> bool {
        self.await_taken(WORKERS - 1);
        let was_frozen = trap.release();
        self.await_taken(WORKERS);
        others.into_iter().for_each(|worker| _ = worker.release());
        was_frozen
    }
}

#[test]
fn wake_ups_beyond_the_bound_wait_for_any_one_in_flight() {
    let shop = Shop::new();
    let [first, second] = [0, 1].map(|number| shop.slow_worker(number));
    let others = shop.sleepers(BOUND..WORKERS);
    let steps = || others.iter().map(|worker| worker.state().steps).sum::<usize>();
    let before = steps();
    shop.add_work(WORKERS);
    assert_eq!((steps(), shop.taken.get()), (before, 0));
    second.release();
    shop.check(first, others);
}

#[test]
fn frozen_while_relaying() {
    at_each_step(|spot| {
        let shop = Shop::new();
        let (slow, trap) = (shop.slow_worker(0), shop.worker(1, spot));
        let others = shop.sleepers(BOUND..WORKERS);
        shop.add_work(WORKERS);
        // Either worker may now hold a wake-up. Once one of them moves, that must be enough.
        slow.release();
        // A relaying worker has not yet taken its own piece, and may have claimed the next sleeper.
        shop.await_taken(WORKERS - 2);
        let was_frozen = trap.release();
        shop.await_taken(WORKERS);
        others.into_iter().for_each(|worker| _ = worker.release());
        was_frozen
    });
}

#[test]
fn frozen_while_waking_or_deferring() {
    for in_flight in 0..=BOUND {
        at_each_step(|spot| {
            let shop = Shop::new();
            let slow: Vec<_> = (0..in_flight).map(|number| shop.slow_worker(number)).collect();
            let others = shop.sleepers(in_flight..WORKERS);
            shop.add_work(in_flight);
            let waker = Arc::clone(&shop);
            let trap = Trap::spring(spot, move || waker.add_work(1));
            shop.add_work(WORKERS - in_flight - 1);
            slow.into_iter().for_each(|worker| _ = worker.release());
            shop.check(trap, others)
        });
    }
}

#[test]
fn a_burst_of_blocking_tasks_starts_on_every_worker_of_a_large_pool() {
    let threads = 3 * sync::wake_up_bound();
    let pool = sized(threads, threads, 0).idle(Idle::Park).prestart(true).build().unwrap();
    for _ in 0..rounds(20) {
        Gate::occupying(&pool, threads).open();
        assert_eq!(drained(&pool).active, 0);
    }
}
