//! The usual sequence-numbered ring, which the checks must find fault with.
//!
//! It claims a slot in one step and hands it over in another. A thread that meets a slot between
//! the two can wait, which is not lock-free, or give up, which is not linearizable.

use super::history::{Call, Reply, Subject};
use crate::sync::{AtomicU64, SeqCst};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flaw {
    Waits,
    GivesUp,
}

pub(crate) struct TwoStepRing {
    flaw: Flaw,
    pushes: AtomicU64,
    pops: AtomicU64,
    slots: Vec<Slot>,
}

struct Slot {
    /// `2 * n` while it waits for push number `n`, and one more while it waits for that pop.
    turn: AtomicU64,
    value: AtomicU64,
}

impl TwoStepRing {
    pub(crate) fn new(capacity: usize, flaw: Flaw) -> Self {
        let slot = |n| Slot { turn: AtomicU64::new(2 * n), value: AtomicU64::default() };
        let slots = (0..capacity as u64).map(slot).collect();
        Self { flaw, pushes: AtomicU64::default(), pops: AtomicU64::default(), slots }
    }

    /// Takes the next number from `count`, unless that is `blocked` by the other end.
    fn claim(
        &self,
        count: &AtomicU64,
        parity: u64,
        blocked: impl Fn(u64) -> bool,
    ) -> Option<(u64, &Slot)> {
        loop {
            let n = count.load(SeqCst);
            let slot = &self.slots[n as usize % self.slots.len()];
            if slot.turn.load(SeqCst) < 2 * n + parity {
                if self.flaw == Flaw::GivesUp || blocked(n) {
                    return None;
                }
            } else if count.compare_exchange(n, n + 1, SeqCst, SeqCst).is_ok() {
                return Some((n, slot));
            }
        }
    }
}

impl Subject for TwoStepRing {
    fn capacity(&self) -> usize {
        self.slots.len()
    }

    fn call(&self, call: Call) -> Option<Reply> {
        let capacity = self.slots.len() as u64;
        match call {
            Call::Push(value) => {
                let claimed =
                    self.claim(&self.pushes, 0, |n| self.pops.load(SeqCst) + capacity == n);
                Some(claimed.map_or(Reply::Full, |(n, slot)| {
                    slot.value.store(value, SeqCst);
                    slot.turn.store(2 * n + 1, SeqCst);
                    Reply::Done
                }))
            }
            Call::Pop => {
                let claimed = self.claim(&self.pops, 1, |n| self.pushes.load(SeqCst) == n);
                Some(claimed.map_or(Reply::Empty, |(n, slot)| {
                    let value = slot.value.load(SeqCst);
                    slot.turn.store(2 * (n + capacity), SeqCst);
                    Reply::Value(value)
                }))
            }
            _ => None,
        }
    }
}
