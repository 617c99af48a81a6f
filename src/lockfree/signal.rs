//! A one-time signal to one waiting thread or future. Firing it never waits for the waiter.

use std::task::Waker;

use crate::sync::{self, AcqRel, Acquire, AtomicUsize, Deadline, Thread, UnsafeCell};

/// The event has happened.
const FIRED: usize = 1;
/// The waiter has lost interest.
const CLOSED: usize = 2;
/// The waiter is being replaced.
const REGISTERING: usize = 4;

/// Whom to wake.
pub(crate) enum Waiter {
    /// `None` is nobody. As a variant of its own, it would cost each task a word.
    Thread(Option<Thread>),
    Future(Waker),
}

const NOBODY: Waiter = Waiter::Thread(None);

impl Waiter {
    /// A future's waker is user code, and may panic.
    pub(crate) fn wake(self) {
        match self {
            Self::Thread(None) => {}
            Self::Thread(Some(thread)) => thread.unpark(),
            Self::Future(waker) => waker.wake(),
        }
    }
}

/// The signal was closed before it fired.
pub(crate) struct Unwanted;

/// `waiter` belongs to whoever takes `state` from 0. A registration gives it back; firing and
/// closing keep it for good.
pub(crate) struct Signal {
    state: AtomicUsize,
    waiter: UnsafeCell<Waiter>,
}

// SAFETY: by the rule above, one thread at a time touches `waiter`, whose content is `Send`.
unsafe impl Sync for Signal {}

impl Signal {
    pub(crate) fn new() -> Self {
        Self { state: AtomicUsize::new(0), waiter: UnsafeCell::new(NOBODY) }
    }

    #[inline]
    pub(crate) fn is_fired(&self) -> bool {
        self.load() & FIRED != 0
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.load() & CLOSED != 0
    }

    /// Fires, and returns the waiter for the caller to wake. Of `fire` and `close`, the second
    /// sees all that was done before the first.
    pub(crate) fn fire(&self) -> Result<Waiter, Unwanted> {
        let (before, waiter) = self.end(FIRED);
        if before & CLOSED == 0 { Ok(waiter) } else { Err(Unwanted) }
    }

    /// Gives up waiting. Says whether the signal had fired, and returns the waiter to be dropped.
    pub(crate) fn close(&self) -> (bool, Waiter) {
        let (before, waiter) = self.end(CLOSED);
        (before & FIRED != 0, waiter)
    }

    /// Whether the signal has fired. If not, `waker` is woken when it does.
    pub(crate) fn poll(&self, waker: &Waker) -> bool {
        self.is_fired() || self.register(Waiter::Future(waker.clone()))
    }

    /// Whether the signal has fired. If not, this thread is unparked when it does.
    pub(crate) fn subscribe(&self) -> bool {
        self.is_fired() || self.register(Waiter::Thread(Some(sync::current_thread())))
    }

    /// Blocks until the signal fires or the deadline passes, and says whether it fired.
    pub(crate) fn wait(&self, until: Deadline) -> bool {
        let mut fired = self.subscribe();
        while !fired && sync::park(until) {
            fired = self.is_fired();
        }
        fired
    }

    #[inline]
    fn load(&self) -> usize {
        // ORDERING: pairs with `end`, so that what was signalled is visible.
        self.state.load(Acquire)
    }

    fn register(&self, waiter: Waiter) -> bool {
        // ORDERING: pairs with `end` on failure, and with the last registration on success.
        if let Err(state) = self.state.compare_exchange(0, REGISTERING, Acquire, Acquire) {
            return state & FIRED != 0;
        }
        // SAFETY: we took the state from 0.
        let _old = self.waiter.with_mut(|slot| unsafe { slot.replace(waiter) });
        // ORDERING: releases the waiter to `end`, and acquires from an `end` that came meanwhile.
        let fired = self.state.fetch_sub(REGISTERING, AcqRel) & FIRED != 0;
        if fired {
            // Nobody will wake it. Its destructor is user code, so it must run here, on its own
            // thread.
            // SAFETY: the state never returns to 0, so the waiter is still ours.
            drop(self.waiter.with_mut(|slot| unsafe { slot.replace(NOBODY) }));
        }
        fired
    }

    fn end(&self, how: usize) -> (usize, Waiter) {
        // ORDERING: pairs with `load`, `register` and the other `end`.
        let before = self.state.fetch_or(how, AcqRel);
        if before != 0 {
            return (before, NOBODY);
        }
        // SAFETY: we took the state from 0.
        (before, self.waiter.with_mut(|slot| unsafe { slot.replace(NOBODY) }))
    }
}
