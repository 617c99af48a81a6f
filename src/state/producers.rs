//! Threads that have been given a place at the back of a long queue, and are woken a little later.
//!
//! To wake a producer for each place would cost a system call for each task. Its own task starts no later
//! for the delay, having the whole queue ahead of it. No wake-up depends on this list: a producer sleeps
//! with a short time limit.

use std::task::Wake;

use super::bell::Bell;
use crate::lockfree::stack::Stack;
use crate::sync::{Arc, Tally};

/// A wake-up is put off for at most this many times as long as was first planned.
const MOST_DELAYS: u64 = 64;

#[derive(Default)]
pub(crate) struct Producers {
    unwoken: Stack<Arc<Bell>>,
    /// How many tasks are to end first, and how many have.
    due: Tally,
    ended: Tally,
}

impl Producers {
    /// The least backlog behind which a wake-up is put off.
    pub(crate) const LONG_QUEUE: usize = 48;

    /// Rings `bell` once a quarter of the tasks `ahead` of its thread's have ended, or now if they are few.
    pub(crate) fn wake_behind(&self, bell: Arc<Bell>, ahead: usize) {
        if ahead < Self::LONG_QUEUE {
            return bell.wake();
        }
        if self.unwoken.is_empty() {
            self.due.set(ahead as u64 / 4);
            self.ended.set(0);
        }
        self.unwoken.push(bell);
    }

    /// A worker has run so many tasks. While other producers keep the queue full, a wake-up would be in
    /// vain, and is put off further. But not for ever, or the bells of those who woke by themselves would pile up.
    #[inline]
    pub(crate) fn count(&self, tasks: u64, has_room: impl FnOnce() -> bool) {
        if !self.unwoken.is_empty() {
            let (ended, due) = (self.ended.get() + tasks, self.due.get());
            self.ended.set(ended);
            if ended > due && (ended > MOST_DELAYS * due || has_room()) {
                self.wake_all();
            }
        }
    }

    pub(crate) fn wake_all(&self) {
        if !self.unwoken.is_empty() {
            self.unwoken.take_each(Bell::wake);
        }
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use super::*;

    #[test]
    fn bells_do_not_pile_up_while_the_queue_stays_full() {
        let (producers, bell) = (Producers::default(), Arc::new(Bell::for_this_thread()));
        for _ in 0..10_000 {
            producers.wake_behind(Arc::clone(&bell), 64);
            producers.count(16, || false);
            assert!(Arc::strong_count(&bell) < 100);
        }
    }
}
