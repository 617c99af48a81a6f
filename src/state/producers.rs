//! Threads that have been given a place at the back of a long queue, and are woken a little later.
//!
//! To wake a producer for each place would cost a system call for each task. Its own task starts no later
//! for the delay, having the whole queue ahead of it. No wake-up depends on this list: a producer sleeps
//! with a short time limit.

use std::task::Wake;

use super::bell::Bell;
use crate::lockfree::stack::Stack;
use crate::sync::{Arc, Tally};

#[derive(Default)]
pub(crate) struct Producers {
    unwoken: Stack<Arc<Bell>>,
    /// How many more tasks are to end first.
    countdown: Tally,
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
            self.countdown.set(ahead as u64 / 4);
        }
        self.unwoken.push(bell);
    }

    /// A worker has run so many tasks. While other producers keep the queue full, it wakes none.
    #[inline]
    pub(crate) fn count(&self, tasks: u64, has_room: impl FnOnce() -> bool) {
        if !self.unwoken.is_empty() {
            match self.countdown.get().checked_sub(tasks) {
                Some(left) => self.countdown.set(left),
                None if has_room() => self.wake_all(),
                None => {}
            }
        }
    }

    pub(crate) fn wake_all(&self) {
        if !self.unwoken.is_empty() {
            self.unwoken.take_each(Bell::wake);
        }
    }
}
