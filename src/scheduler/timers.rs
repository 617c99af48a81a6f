//! Which timer is next, and when a series runs again. No clock, lock or thread is used here.

use std::time::Duration;

use super::heap::{Heap, Keyed};
use crate::task::Tick;

/// How many more cancelled timers than pending ones may stay listed.
pub(crate) const SLACK: usize = 32;

/// What is kept until it is due. Whoever cancels one must call [`Timers::count_cancelled`].
pub(crate) trait Timer {
    fn is_cancelled(&self) -> bool;
}

/// Timers in the order of their due times, and of their arrival where those are equal.
///
/// A cancelled timer stays listed until it comes to the top, or until the cancelled outnumber the
/// pending. Then all go in one sweep, so a cancel takes amortised constant time.
pub(crate) struct Timers<T> {
    heap: Heap<Entry<T>>,
    arrivals: u64,
    /// Those in `heap` that are cancelled.
    cancelled: usize,
    /// Cancelled timers that have left `heap`, for the caller to free once it holds no lock.
    swept: Vec<Entry<T>>,
}

pub(crate) struct Entry<T> {
    due: Tick,
    arrival: u64,
    timer: T,
}

impl<T: Timer> Timers<T> {
    pub(crate) fn new() -> Self {
        Self { heap: Heap::new(Vec::new()), arrivals: 0, cancelled: 0, swept: Vec::new() }
    }

    pub(crate) fn pending(&self) -> usize {
        self.heap.len() - self.cancelled
    }

    #[inline]
    pub(crate) fn push(&mut self, due: Tick, timer: T) {
        self.arrivals += 1;
        self.heap.push(Entry { due, arrival: self.arrivals, timer });
    }

    /// Records that one listed timer has been cancelled.
    pub(crate) fn count_cancelled(&mut self) {
        self.cancelled += 1;
        if self.cancelled > self.pending() + SLACK {
            self.sweep();
        }
    }

    /// When the first pending timer is due, or `NEVER`.
    pub(crate) fn next_due(&mut self) -> Tick {
        while let Some(first) = self.heap.peek() {
            if !first.timer.is_cancelled() {
                return first.due;
            }
            self.cancelled -= 1;
            self.swept.extend(self.heap.pop());
        }
        Tick::NEVER
    }

    /// Takes the first pending timer, if it is due at `now`.
    pub(crate) fn pop_due(&mut self, now: Tick) -> Option<T> {
        if self.next_due() > now {
            return None;
        }
        self.heap.pop().map(|first| first.timer)
    }

    /// The cancelled timers that are no longer listed.
    pub(crate) fn take_swept(&mut self) -> Vec<Entry<T>> {
        std::mem::take(&mut self.swept)
    }

    /// Every timer, cancelled or not, in no order.
    pub(crate) fn into_all(mut self) -> impl Iterator<Item = T> {
        self.heap.take_all().into_iter().chain(self.swept).map(|entry| entry.timer)
    }

    #[cold]
    fn sweep(&mut self) {
        let mut pending = Vec::with_capacity(self.pending());
        let mut listed = self.heap.take_all();
        let mut index = 0;
        while let Some(entry) = listed.get(index) {
            if entry.timer.is_cancelled() {
                index += 1;
            } else {
                pending.push(listed.swap_remove(index));
            }
        }
        listed.append(&mut self.swept);
        (self.heap, self.cancelled, self.swept) = (Heap::new(pending), 0, listed);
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
