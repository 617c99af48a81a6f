//! The counts behind admission, which the public figures do not show.

use crate::Reason;
use crate::ctl::Snapshot;
use crate::pool::Pool;
use crate::sync::Relaxed;
use crate::testing::{Gate, Journal, drained, sized};

impl Pool {
    /// Places taken, tombstones that have given theirs up, and busy overflow threads.
    pub(crate) fn tallies(&self) -> (usize, usize, usize) {
        let held = self.ctl.load().held(self.ledger.finished());
        (held, self.ledger.others.freed.load(Relaxed), self.rare.overflow.load(Relaxed))
    }
}

#[test]
fn capacity_and_order_are_exact_while_the_tickets_wrap() {
    for (capacity, wrap) in [(1, 1 << 29), (2, 1 << 29), (3, 1 << 32), (256, 1 << 29)] {
        let past: u64 = wrap - 2;
        let (pool, ran) = (sized(1, 1, capacity).build().unwrap(), Journal::new());
        pool.pool.ctl.update(|_| (Snapshot::running(past), ()));
        pool.pool.ledger.stripe(0).completed.store(past, Relaxed);
        pool.pool.ledger.refresh();

        for round in 1..=3 {
            let gate = Gate::occupying(&pool, 1);
            (0..capacity).for_each(|n| pool.execute(ran.task(n)).unwrap());
            assert_eq!(pool.execute(|| ()).unwrap_err().reason(), Reason::Full);
            gate.open();
            assert_eq!(drained(&pool).completed, past + round * (capacity as u64 + 1));
            assert_eq!(ran.take(), Vec::from_iter(0..capacity));
        }
    }
}
