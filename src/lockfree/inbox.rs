//! How the tasks of a batch tell its owner that they have ended, with no lock and no allocation.
//!
//! The owner gives each task a number. The tasks that have ended form a list, newest first: the
//! inbox holds the newest one's number, and each task's [`Link`] holds that of the one before.
//!
//! No wake-up is lost. A task posts its number and then empties the `owner` slot; the owner fills
//! the slot and then looks for numbers. If the task reaches the slot second, it finds the owner's
//! waker, unless another task has taken that to wake it. If it is first, the owner sees its number.

use std::task::Waker;

use crate::sync::{Acquire, Arc, AtomicU64, Relaxed, Release, Slot};

/// A task's position in the order in which its batch got them.
pub(crate) type Number = u64;

/// Ends the list.
const NOBODY: Number = Number::MAX;

/// Aligned, so that the workers who post do not share a cache line with the count of its `Arc`.
#[repr(align(64))]
pub(crate) struct Inbox {
    newest: AtomicU64,
    owner: Slot<Waker>,
}

/// A task's own number until it is posted, and then the number that was posted before it.
pub(crate) struct Link(AtomicU64);

impl Link {
    #[inline]
    pub(crate) fn new() -> Self {
        Self(AtomicU64::new(NOBODY))
    }

    #[inline]
    pub(crate) fn set(&self, number: Number) {
        self.0.store(number, Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<Number> {
        Some(self.0.load(Relaxed)).filter(|&number| number != NOBODY)
    }
}

impl Inbox {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { newest: AtomicU64::new(NOBODY), owner: Slot::default() })
    }

    /// Adds a task to the list, at most once, and wakes the owner, whose waker may panic.
    pub(crate) fn post(&self, link: &Link) {
        let number = link.0.load(Relaxed);
        let push = |newest| {
            link.set(newest);
            Some(number)
        };
        // ORDERING: releases the link to `take`.
        let _ = self.newest.fetch_update(Release, Relaxed, push);
        if let Some(owner) = self.owner.replace(None) {
            owner.wake_by_ref();
        }
    }

    /// Takes the whole list, and returns its newest number. The links lead to the rest.
    pub(crate) fn take(&self) -> Option<Number> {
        // ORDERING: acquires the links from `post`.
        (self.newest.load(Relaxed) != NOBODY).then(|| self.newest.swap(NOBODY, Acquire))
    }

    /// Has the next post wake `waker`. Look again afterwards, for a post that came just before.
    pub(crate) fn subscribe(&self, waker: &Waker) {
        self.owner.replace(Some(Arc::new(waker.clone())));
    }

    pub(crate) fn unsubscribe(&self) {
        self.owner.replace(None);
    }
}
