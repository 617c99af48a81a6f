//! Which timer is next, and when a series runs again. No clock, lock or thread is used here.

use std::time::Duration;

use super::heap::{Heap, Keyed};
use crate::util::time::Tick;

/// How many more cancelled timers than pending ones may stay listed.
pub(crate) const SLACK: usize = 32;

/// How many cancelled timers leave the list at a time, to spread the cost of freeing them. No more
/// than [`SLACK`].
pub(crate) const BATCH: usize = 16;

/// What is kept until it is due. Whoever cancels one must call [`Timers::count_cancelled`].
pub(crate) trait Timer {
    fn is_cancelled(&self) -> bool;
}

/// Timers in the order of their due times, and of their arrival where those are equal.
///
/// A cancelled timer stays listed until it comes to the top, or until the cancelled outnumber the
/// pending. Then a sweep goes round the list, a [`BATCH`] at a time. Most of what it meets is
/// cancelled, so it takes about two looks for each timer that it frees.
pub(crate) struct Timers<T> {
    heap: Heap<Entry<T>>,
    arrivals: u64,
    /// Those in `heap` that are cancelled.
    cancelled: usize,
    /// The index that the sweep looked at last. It moves towards the top.
    cursor: usize,
    /// Cancelled timers that have left `heap`, for the caller to free once it holds no lock.
    swept: Vec<T>,
}

struct Entry<T> {
    due: Tick,
    arrival: u64,
    timer: T,
}

impl<T: Timer> Timers<T> {
    pub(crate) fn new() -> Self {
        Self { heap: Heap::new(), arrivals: 0, cancelled: 0, cursor: 0, swept: Vec::new() }
    }

    pub(crate) fn pending(&self) -> usize {
        self.heap.items().len() - self.cancelled
    }

    #[inline]
    pub(crate) fn push(&mut self, due: Tick, timer: T) {
        self.arrivals += 1;
        self.heap.push(Entry { due, arrival: self.arrivals, timer });
    }

    /// Records that one listed timer has been cancelled.
    pub(crate) fn count_cancelled(&mut self) {
        self.cancelled += 1;
        self.sweep_if_crowded();
    }

    /// When the first pending timer is due, or `NEVER`. `None` if it is behind a whole batch of
    /// cancelled ones: ask again.
    pub(crate) fn next_due(&mut self) -> Option<Tick> {
        for _ in 0..BATCH {
            match self.heap.items().first() {
                Some(first) if first.timer.is_cancelled() => self.discard(0),
                first => return Some(first.map_or(Tick::NEVER, |first| first.due)),
            }
        }
        None
    }

    /// Takes the timer that [`next_due`](Self::next_due) finds, if it is due at `now`.
    pub(crate) fn pop_due(&mut self, now: Tick) -> Option<T> {
        if self.next_due()? > now {
            return None;
        }
        let first = self.heap.remove(0);
        self.sweep_if_crowded();
        Some(first.timer)
    }

    /// The cancelled timers that are no longer listed.
    pub(crate) fn take_swept(&mut self) -> Vec<T> {
        std::mem::take(&mut self.swept)
    }

    /// Every timer, cancelled or not, in no order.
    pub(crate) fn into_all(self) -> impl Iterator<Item = T> {
        self.heap.into_items().into_iter().map(|entry| entry.timer).chain(self.swept)
    }

    fn sweep_if_crowded(&mut self) {
        if self.cancelled <= self.pending() + SLACK {
            return;
        }
        let goal = self.cancelled - BATCH;
        self.swept.reserve(BATCH);
        while self.cancelled > goal {
            let listed = self.heap.items();
            self.cursor = self.cursor.wrapping_sub(1).min(listed.len() - 1);
            if listed[self.cursor].timer.is_cancelled() {
                self.discard(self.cursor);
            }
        }
    }

    fn discard(&mut self, at: usize) {
        self.cancelled -= 1;
        self.swept.push(self.heap.remove(at).timer);
    }
}

impl<T> Keyed for Entry<T> {
    type Key = (Tick, u64);

    fn key(&self) -> Self::Key {
        (self.due, self.arrival)
    }
}

/// What a [fixed rate](crate::Scheduler::at_fixed_rate) does about the ticks that passed while a
/// run was late or still going.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MissedTicks {
    /// Leaves them out, and runs at the next tick to come.
    #[default]
    Skip,
    /// Runs once for each, back to back, as Java does.
    CatchUp,
}

/// How the runs of a series are spaced. The duration is never zero.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cadence {
    Rate(Duration, MissedTicks),
    Delay(Duration),
}

impl Cadence {
    /// When the next run is due, if the one that was `due` has `ended`.
    pub(crate) fn next(self, due: Tick, ended: Tick) -> Tick {
        match self {
            Self::Delay(delay) => ended.after(delay),
            Self::Rate(period, MissedTicks::CatchUp) => due.after(period),
            Self::Rate(period, MissedTicks::Skip) => {
                let periods = ended.since(due).as_nanos().div_ceil(period.as_nanos()).max(1);
                let nanos = u64::try_from(periods * period.as_nanos()).unwrap_or(u64::MAX);
                due.after(Duration::from_nanos(nanos))
            }
        }
    }
}
