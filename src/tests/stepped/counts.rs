//! The counts behind admission, which the public figures do not show.

use crate::Reason;
use crate::config::MAX_THREADS;
use crate::lockfree::queue::Queue;
use crate::pool::Pool;
use crate::state::admission::Admission;
use crate::state::run_queue::RunQueue;
use crate::sync::stepped::{self, Step};
use crate::task::Tombstone;
use crate::tests::support::{Gate, Journal, drained, sized};

impl Pool {
    /// Places taken, tombstones that have given theirs up, and busy overflow threads.
    pub(crate) fn tallies(&self) -> (usize, usize, usize) {
        (
            self.admission.load().in_flight,
            self.queue.tombstones(Tombstone::Freed),
            self.threads.overflow(),
        )
    }
}

#[test]
fn capacity_and_order_are_exact_while_the_permits_wrap() {
    for (capacity, wrap) in [(1, 1 << 29), (2, 1 << 29), (3, 1 << 32), (256, 1 << 29)] {
        let past: u64 = wrap - 2;
        let (pool, ran) = (sized(1, 1, capacity).build().unwrap(), Journal::new());
        pool.pool.admission.skip_to(past);

        for round in 1..=3 {
            let gate = Gate::occupying(&pool, 1);
            (0..capacity).for_each(|n| pool.execute(ran.task(n)).unwrap());
            assert_eq!(pool.execute(|| ()).unwrap_err().reason(), Reason::Full);
            gate.open();
            assert_eq!(drained(&pool).completed, past + round * (capacity as u64 + 1));
            assert_eq!(pool.pool.admission.admitted(), pool.stats().completed);
            assert_eq!(ran.take(), Vec::from_iter(0..capacity));
        }
    }
}

#[test]
fn every_worker_has_a_stripe_and_neighbours_do_not_share_one() {
    let admission = Admission::new(false);
    for worker in [0, MAX_THREADS - 1] {
        assert!(!std::ptr::eq(admission.stripe(worker), admission.stripe(worker + 1)));
    }
}

#[test]
fn tombstones_give_up_their_places_only_within_the_allowance() {
    let queue = RunQueue::new(Queue::new(1));
    let add =
        || (matches!(queue.add_tombstone(2), Tombstone::Freed), queue.tombstones(Tombstone::Freed));
    assert_eq!([add(), add(), add()], [(true, 1), (true, 2), (false, 2)]);
    queue.remove_tombstone(Tombstone::Freed);
    assert_eq!(add(), (true, 2));
}

#[test]
fn a_task_whose_worker_has_not_woken_is_queued_and_not_active() {
    let (pool, asleep) = (sized(1, 1, 4).build().unwrap(), Gate::default());
    let hold = asleep.clone();
    let oversleep = move |step| _ = (step == Step::Park).then(|| hold.pass());
    pool.execute(|| stepped::before_each_step(oversleep)).unwrap();
    asleep.await_arrivals(1);
    pool.execute(|| ()).unwrap();
    let stats = pool.stats();
    asleep.open();
    assert_eq!((stats.queued, stats.active), (1, 0));
}
