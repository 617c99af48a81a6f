//! A queue that always has room: a first ring, and a [`Chain`] of further rings for a backlog.
//!
//! The first ring stays for good, so a call that needs no other pins nothing. A push that finds it
//! full starts the chain, and later pushes go there too. Pops empty the first ring and then the
//! chain, which ends when it is found empty. `docs/ring.md` has the argument.
//!
//! The bound on the queue's length is its user's business.

use std::cell::Cell;
use std::ops::ControlFlow;

pub(crate) use crate::lockfree::ring::Mark;
use crate::lockfree::ring::{Chain, Popped, Ring};

/// The most values in one ring, which limits what one call allocates.
const MAX_RING: usize = 4096;

pub(crate) struct Queue<T> {
    /// Boxed, so that the padding of its hints does not spread to whatever holds a queue.
    first: Box<Ring<T>>,
    chain: Chain<T>,
}

impl<T> Queue<T> {
    /// A queue that expects to hold at most `bound` values.
    pub(crate) fn new(bound: usize) -> Self {
        let first = Box::new(Ring::lean(bound.clamp(1, MAX_RING)).touched());
        Self { first, chain: Chain::new() }
    }

    #[cfg(all(test, not(ringpool_sim)))]
    pub(crate) fn push(&self, value: T, bound: impl Fn() -> usize) {
        self.push_with(Mark::Plain, || value, bound);
    }

    /// Adds the value that `make` builds, straight in its cell. `make` is called exactly once. If
    /// the queue must grow, `bound` says how long it is now expected to get, or 0 if that is not known.
    #[inline(always)]
    pub(crate) fn push_with(
        &self,
        mark: Mark,
        make: impl FnOnce() -> T,
        bound: impl Fn() -> usize,
    ) {
        // While there is a chain, a value put in the first ring would overtake the chain's.
        if let Err(value) = self.first.push_if(mark, make, || self.chain.is_absent()) {
            self.push_to_chain(mark, value, &bound);
        }
    }

    #[cold]
    fn push_to_chain(&self, mark: Mark, value: T, bound: &dyn Fn() -> usize) {
        // Rings double while the backlog grows, so that allocating costs little for each value.
        self.chain.push(mark, value, |last_len| {
            let most = match bound() {
                0 => MAX_RING,
                bound => bound.min(MAX_RING),
            };
            (2 * last_len).min(most).max(self.first.capacity())
        });
    }

    #[inline(always)]
    pub(crate) fn pop(&self) -> Option<T> {
        self.pop_if(|_| true)
    }

    /// Pops the oldest value, if `wanted` accepts the mark of that very value.
    #[inline(always)]
    pub(crate) fn pop_if(&self, wanted: impl Fn(Mark) -> bool) -> Option<T> {
        loop {
            match self.first.pop_if(&wanted) {
                Ok(popped) => return popped.map(Popped::into_value),
                Err(_) if self.is_empty_without_chain() => return None,
                Err(_) => {}
            }
            let mut popped = None;
            if self.pop_from_chain(&wanted, &mut popped).is_break() {
                return popped;
            }
        }
    }

    /// Breaks if it has popped or the value was not wanted, and continues if the caller must look
    /// at the first ring again. Returning the value would copy it once for each layer.
    #[cold]
    fn pop_from_chain(
        &self,
        wanted: impl Fn(Mark) -> bool,
        popped: &mut Option<T>,
    ) -> ControlFlow<()> {
        let verdict = self.chain.at_head(|ring| {
            let is_overtaking = Cell::new(false);
            let taken = ring.pop_if(|mark| {
                // A push that began before the chain did may have reached the first ring since we
                // found it empty, and may have ended before the push of the value that we now see.
                is_overtaking.set(!self.first.is_empty());
                !is_overtaking.get() && wanted(mark)
            })?;
            if let Some(taken) = taken {
                *popped = Some(taken.into_value());
            }
            Ok(if is_overtaking.get() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        });
        verdict.unwrap_or(ControlFlow::Continue(()))
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        while !self.is_empty_without_chain() {
            if !self.first.is_empty() || self.chain.at_head(Ring::peek).is_some() {
                return false;
            }
        }
        true
    }

    /// Whether, at one instant, the first ring was empty and there was no chain. Only this is ever
    /// reported as "empty": a call that finds an empty chain ends it, and looks again.
    #[inline]
    fn is_empty_without_chain(&self) -> bool {
        self.first.is_empty_while(|| self.chain.is_absent())
    }

    /// See [`Ring::warm`].
    #[inline]
    pub(crate) fn warm(&self) {
        self.first.warm();
    }

    /// Pops, one by one, up to as many values as the queue has now.
    pub(crate) fn drain(&self) -> impl Iterator<Item = T> {
        (0..self.len()).map_while(|_| self.pop())
    }

    /// Exact at rest.
    pub(crate) fn len(&self) -> usize {
        self.first.len() + self.chain.len()
    }
}
