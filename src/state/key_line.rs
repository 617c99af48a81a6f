//! Those who wait for one key to have room.
//!
//! They hold no permit, so they make nobody else wait. They go on to the lane's wait queue one at a
//! time, and the next only when the last has its task in the mailbox or has left. So they keep their
//! order, and a key never has more than one waiter ahead of other callers.

use std::collections::VecDeque;

use super::waiters::{Grant, Patience};
use crate::lockfree::combiner::Combiner;
use crate::lockfree::stack::Stack;
use crate::sync::{Arc, AtomicUsize, Mutex, Relaxed, Release, SeqCst};
use crate::task::{Standing, TaskRef, Timing};

/// How many more entries of waiters that have left may stay listed than there are waiters.
const SLACK: usize = 16;

pub(crate) enum KeyWaiter {
    /// A thread. The answer tells it to go on to the wait queue by itself.
    Thread(Arc<Grant>),
    Task {
        task: TaskRef,
        timing: Timing,
        patience: Patience,
    },
}

impl KeyWaiter {
    fn has_left(&self) -> bool {
        match self {
            Self::Thread(grant) => grant.answered.is_closed(),
            Self::Task { task, .. } => task.standing() != Some(Standing::WaitingForKey),
        }
    }
}

#[derive(Default)]
pub(crate) struct KeyLine {
    arrivals: Stack<KeyWaiter>,
    /// Those in the line, and the one who has gone on from it.
    len: AtomicUsize,
    /// 1 while one has gone on, and has neither added its task nor left.
    is_busy: AtomicUsize,
    /// 1 while the first waiter waits only for the key to have room.
    is_stalled: AtomicUsize,
    /// Only its thread takes the lock below, so nobody ever waits for that.
    server: Combiner,
    /// Oldest first.
    waiters: Mutex<VecDeque<KeyWaiter>>,
}

impl KeyLine {
    pub(crate) fn len(&self) -> usize {
        // ORDERING: pairs with `join`. Either whoever makes room sees the waiter, or it sees the room.
        self.len.load(SeqCst)
    }

    /// Call [`advance`](Self::advance) afterwards, as after each of the next two.
    pub(crate) fn join(&self, waiter: KeyWaiter) {
        // ORDERING: pairs with `len`.
        self.len.fetch_add(1, SeqCst);
        self.arrivals.push(waiter);
    }

    /// One has left who had not gone on.
    pub(crate) fn leave(&self) {
        self.len.fetch_sub(1, Relaxed);
    }

    /// The one who had gone on has added its task, or has left.
    pub(crate) fn done(&self) {
        // ORDERING: pairs with `len`, so that whoever misses the waiter here sees its task.
        self.len.fetch_sub(1, Release);
        // ORDERING: pairs with `is_busy`. It is `SeqCst` so that the caller can look for a stop
        // without a fence.
        self.is_busy.store(0, SeqCst);
    }

    pub(crate) fn is_busy(&self) -> bool {
        // ORDERING: pairs with `done`.
        self.is_busy.load(SeqCst) == 1
    }

    /// As of the last [`advance`](Self::advance) that the caller has heard of.
    pub(crate) fn is_stalled(&self) -> bool {
        self.is_stalled.load(Relaxed) == 1
    }

    /// If nobody has gone on and `has_room`, gives the first waiter to `send_on`. That returns false
    /// if the waiter has not gone on after all. Neither may run user code.
    ///
    /// If another thread is already at it, that one does the work. True if the line is stalled, or has
    /// ceased to be, which the lane's [`FullKeys`](super::full_keys::FullKeys) must be told.
    pub(crate) fn advance(
        &self,
        has_room: impl Fn() -> bool,
        mut send_on: impl FnMut(KeyWaiter) -> bool,
    ) -> bool {
        let mut is_news = false;
        self.server.run(|| {
            let mut waiters = self.waiters.lock();
            waiters.extend(self.arrivals.take_all());
            if waiters.len() > 2 * self.len() + SLACK {
                waiters.retain(|waiter| !waiter.has_left());
            }
            while waiters
                .front()
                .is_some_and(|first| first.has_left() || (!self.is_busy() && has_room()))
            {
                let first = waiters.pop_front().expect("it has just been seen");
                if !first.has_left() {
                    // Set first, since the waiter may be done before `send_on` returns.
                    self.is_busy.store(1, Relaxed);
                    if !send_on(first) {
                        self.is_busy.store(0, Relaxed);
                    }
                }
            }
            let is_stalled = !waiters.is_empty() && self.is_busy.load(Relaxed) == 0;
            is_news |= is_stalled || self.is_stalled();
            self.is_stalled.store(is_stalled.into(), Relaxed);
        });
        is_news
    }
}
