//! A queue that always has room: one ring, or a short chain of them once it has had to grow.
//!
//! To grow, a thread links a larger ring and then closes the full one; any thread can finish
//! that. Pushes move on only from a closed ring, and pops only from one that is closed and empty,
//! so order is kept. Old rings stay until the queue is dropped. Together they are smaller than the
//! newest, and nothing has to be reclaimed under a reader.
//!
//! The bound on the queue's length is its user's business.

pub(crate) use crate::lockfree::ring::Mark;
use crate::lockfree::ring::{Popped, PushError, Ring, TryPopError};
use crate::sync::{Acquire, AtomicUsize, OnceBox, Release};

/// Each ring is at least twice the last, so this many outgrow what a ring can hold.
const MAX_RINGS: usize = 32;

/// The largest first ring. A longer queue costs memory only when a backlog needs it.
const MAX_FIRST: usize = 4096;

pub(crate) struct Queue<T> {
    /// Hints: rings before `head` are closed and empty, and rings before `tail` are closed.
    head: AtomicUsize,
    tail: AtomicUsize,
    rings: [OnceBox<Ring<T>>; MAX_RINGS],
}

impl<T> Queue<T> {
    /// A queue that expects to hold at most `bound` values.
    pub(crate) fn new(bound: usize) -> Self {
        let first = steps_to(bound).find(|&size| size <= MAX_FIRST).unwrap_or(1);
        let rings: [OnceBox<Ring<T>>; MAX_RINGS] = Default::default();
        rings[0].get_or_init(|| Ring::new(first));
        Self { head: AtomicUsize::new(0), tail: AtomicUsize::new(0), rings }
    }

    /// A queue that takes little memory until it has a backlog, whatever its `bound`.
    #[allow(dead_code)]
    pub(crate) fn lazy(bound: usize) -> Self {
        Self::new(bound.min(64))
    }

    /// Adds `value`. If the queue must grow, `bound` says how long it is now expected to get.
    #[inline(always)]
    pub(crate) fn push(&self, value: T, bound: impl Fn() -> usize) {
        self.push_with(Mark::Plain, || value, bound);
    }

    /// Adds the value that `make` builds, straight in its cell. `make` is called exactly once.
    #[inline(always)]
    pub(crate) fn push_with(
        &self,
        mark: Mark,
        make: impl FnOnce() -> T,
        bound: impl Fn() -> usize,
    ) {
        let index = Self::hint(&self.tail);
        if let Err(refused) = self.ring(index).push_with(mark, make) {
            self.push_beyond(index, mark, refused, &bound);
        }
    }

    #[cold]
    fn push_beyond(
        &self,
        mut index: usize,
        mark: Mark,
        mut refused: PushError<T>,
        bound: &dyn Fn() -> usize,
    ) {
        loop {
            let old = self.ring(index);
            index += 1;
            let least = 2 * old.capacity();
            let size =
                || steps_to(bound()).take_while(|&size| size >= least).last().unwrap_or(least);
            let new = self.rings[index].get_or_init(|| Ring::new(size()));
            old.close();
            Self::advance(&self.tail, index);
            match new.push_with(mark, || refused.into_inner()) {
                Ok(()) => return,
                Err(again) => refused = again,
            }
        }
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<T> {
        self.pop_if(|| true)
    }

    /// See [`Ring::pop_if`].
    #[inline]
    pub(crate) fn pop_if(&self, wanted: impl Fn() -> bool) -> Option<T> {
        self.pop_marked_if(|_| wanted())
    }

    /// Pops the oldest value, if `wanted` accepts the mark of that very value.
    #[inline(always)]
    pub(crate) fn pop_marked_if(&self, wanted: impl Fn(Mark) -> bool) -> Option<T> {
        self.at_head(|ring| ring.pop_if(&wanted)).flatten().map(Popped::into_value)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.at_head(Ring::peek).is_none()
    }

    /// See [`Ring::warm`].
    #[inline]
    pub(crate) fn warm(&self) {
        self.ring(Self::hint(&self.head)).warm();
    }

    /// Pops, one by one, up to as many values as the queue has now.
    pub(crate) fn drain(&self) -> impl Iterator<Item = T> {
        (0..self.len()).map_while(|_| self.pop())
    }

    /// Exact at rest.
    pub(crate) fn len(&self) -> usize {
        self.rings[Self::hint(&self.head)..].iter().map_while(OnceBox::get).map(Ring::len).sum()
    }

    /// Tries `look` on the oldest ring that has not run dry for good.
    #[inline]
    fn at_head<'a, R>(&'a self, look: impl Fn(&'a Ring<T>) -> Result<R, TryPopError>) -> Option<R> {
        let mut index = Self::hint(&self.head);
        loop {
            match look(self.ring(index)) {
                Err(TryPopError::Closed) => index += 1,
                found => return found.ok(),
            }
            Self::advance(&self.head, index);
        }
    }

    #[inline]
    fn ring(&self, index: usize) -> &Ring<T> {
        self.rings[index].get().expect("a ring is linked before the one ahead of it is closed")
    }

    #[inline]
    fn hint(end: &AtomicUsize) -> usize {
        // ORDERING: pairs with `advance`, so that the ring it names is seen linked.
        end.load(Acquire)
    }

    fn advance(end: &AtomicUsize, index: usize) {
        // ORDERING: pairs with `hint`.
        end.fetch_max(index, Release);
    }
}

/// `bound`, a quarter of it, a sixteenth, and so on. Rings of these sizes end on exactly `bound`,
/// and take a third more than it in all.
fn steps_to(bound: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(bound.max(1)), |&size| (size > 1).then(|| size.div_ceil(4)))
}
