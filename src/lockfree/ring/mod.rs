//! A bounded queue in which one compare-and-swap is a whole push or pop.
//!
//! Values sit in *cells*, and each *entry* of the ring owns one cell. A push writes its value to a
//! spare cell and then trades that for the tail entry's empty one. A pop trades a spare for the
//! head entry's full one and then reads it. No entry is ever half done, so nobody waits for a
//! thread that has stopped. `docs/ring.md` has the argument.

mod cells;
mod chain;
mod layout;

use std::fmt;
use std::iter::FusedIterator;
use std::panic::{RefUnwindSafe, UnwindSafe};

use crossbeam_utils::CachePadded;

use crate::sync::{self, Acquire, AtomicU64, Backoff, Intent, Relaxed, Release, SeqCst};
use cells::{Cells, Spare};
pub(crate) use chain::Chain;
pub(crate) use layout::Mark;
use layout::{Entry, Layout, Phase, Position};

/// The largest capacity of a [`Ring`].
const MAX_CAPACITY: usize = 1 << 30;

/// About as many calls as can be made while a cache line comes from a distant core.
const LOOK_AHEAD: usize = 32;

/// A bounded, lock-free, first-in first-out queue for many producers and many consumers.
///
/// It is lock-free in the strict sense: a thread that stops at any instruction holds up no other.
/// [`push`](Self::push), [`pop`](Self::pop), [`close`](Self::close), [`is_full`](Self::is_full) and
/// [`is_empty`](Self::is_empty) are linearizable, so "full" and "empty" were true at some instant
/// during the call. Values are stored inline. The ring allocates again only if a call finds all of
/// its spare cells, 16 at first, in use by other calls.
///
/// ```
/// use ringpool::{PushError, Ring};
///
/// let ring = Ring::new(2);
/// ring.push('a')?;
/// ring.push('b')?;
/// assert_eq!(ring.push('c'), Err(PushError::Full('c')));
///
/// ring.close();
/// assert_eq!(ring.pop(), Some('a'));
/// assert_eq!(ring.push('d'), Err(PushError::Closed('d')));
/// # Ok::<(), PushError<char>>(())
/// ```
///
/// Only a ring of `Send` values can be shared, or sent:
///
/// ```compile_fail,E0277
/// let ring = ringpool::Ring::<std::rc::Rc<u8>>::new(1);
/// std::thread::scope(|s| drop(s.spawn(|| drop(ring.pop()))));
/// ```
///
/// ```compile_fail,E0277
/// let ring = ringpool::Ring::<std::rc::Rc<u8>>::new(1);
/// std::thread::spawn(move || drop(ring));
/// ```
#[doc(alias = "ArrayBlockingQueue")]
pub struct Ring<T> {
    /// Hints: at or before the next position to pop, and to push. The entries are the truth.
    head: CachePadded<AtomicU64>,
    tail: CachePadded<AtomicU64>,
    entries: Box<[AtomicU64]>,
    layout: Layout,
    cells: Cells<T>,
}

/// Why [`Ring::push`] handed a value back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PushError<T> {
    /// The ring held as many values as its capacity.
    Full(T),
    /// The ring has been closed.
    Closed(T),
}

/// Why [`Ring::try_pop`] gave no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TryPopError {
    /// The ring held no value, but may get more.
    Empty,
    /// The ring is closed and empty, so it will never give another value.
    Closed,
}

/// The values of a [`Ring`], oldest first.
#[derive(Debug)]
pub struct IntoIter<T>(Ring<T>);

/// A value that has left the ring, but is still in its cell. It is a few words however large the
/// value is, so passing it up saves copying the value.
#[must_use = "dropping it leaks the value"]
pub(crate) struct Popped<'a, T>(Spare<'a, T>);

impl<T> Popped<'_, T> {
    #[inline(always)]
    pub(crate) fn into_value(mut self) -> T {
        // SAFETY: `pop_if` traded for the cell of a full entry, and only this call reads it.
        unsafe { self.0.read() }
    }
}

/// An end of the ring, and its entry at the instant it was found.
#[derive(Clone, Copy)]
struct End {
    position: Position,
    entry: Entry,
    phase: Phase,
}

impl<T> Ring<T> {
    /// A ring that holds exactly `capacity` values.
    ///
    /// # Panics
    /// If `capacity` is 0 or above 2<sup>30</sup>.
    pub fn new(capacity: usize) -> Self {
        Self::starting_at_lap(capacity, 0).touched()
    }

    /// A ring for a queue. A small one starts with few spare cells, which would be most of its size.
    pub(crate) fn lean(capacity: usize) -> Self {
        Self::build(capacity, 0, (capacity / 16).next_power_of_two().min(sync::STRIPES))
    }

    /// Takes the page faults of the cells now, so that no push does.
    pub(crate) fn touched(mut self) -> Self {
        assert!(self.is_empty());
        // SAFETY: the ring is empty, and no call is under way.
        unsafe { self.cells.touch() };
        self
    }

    /// A ring as it would be, empty, after `lap` laps.
    pub(crate) fn starting_at_lap(capacity: usize, lap: u64) -> Self {
        Self::build(capacity, lap, sync::STRIPES)
    }

    fn build(capacity: usize, lap: u64, spares: usize) -> Self {
        assert!(
            (1..=MAX_CAPACITY).contains(&capacity),
            "a ring's capacity must be from 1 to {MAX_CAPACITY}, not {capacity}"
        );
        let layout = Layout::new(capacity);
        let start = layout.start_of(lap).0;
        Self {
            head: AtomicU64::new(start).into(),
            tail: AtomicU64::new(start).into(),
            entries: (0..capacity).map(|cell| AtomicU64::new(start + cell as u64)).collect(),
            layout,
            cells: Cells::new(capacity, spares),
        }
    }

    /// Adds `value` at the back, or hands it back if the ring is full or closed.
    ///
    /// # Errors
    /// If the ring is full or closed. The error holds `value`.
    #[inline(always)]
    pub fn push(&self, value: T) -> Result<(), PushError<T>> {
        let tail = self.find_tail();
        if !self.has_room(tail) {
            return Err(self.refusal(tail, value));
        }
        self.push_at(tail, Mark::Plain, || value, || true)
            .map_err(|(tail, value)| self.refusal(tail, value))
    }

    /// Builds a value straight in its cell, and pushes it if there is room and it is `allowed`.
    /// Otherwise hands it back. Either way `make` is called exactly once.
    #[inline(always)]
    pub(crate) fn push_if(
        &self,
        mark: Mark,
        make: impl FnOnce() -> T,
        allowed: impl Fn() -> bool,
    ) -> Result<(), T> {
        self.push_at(self.find_tail(), mark, make, allowed).map_err(|(_, value)| value)
    }

    /// A refusal comes with the tail as it was last found.
    #[inline(always)]
    fn push_at(
        &self,
        mut tail: End,
        mark: Mark,
        make: impl FnOnce() -> T,
        allowed: impl Fn() -> bool,
    ) -> Result<(), (End, T)> {
        let mut spare = self.cells.borrow();
        spare.write_with(make);
        let backoff = Backoff::new();
        loop {
            if !self.has_room(tail) || !allowed() {
                // SAFETY: the value written above is still there, since no trade took place.
                return Err((tail, unsafe { spare.read() }));
            }
            if self.replace(tail, self.layout.traded(tail.entry, spare.number(), mark)) {
                break;
            }
            backoff.spin();
            tail = self.find_tail();
        }
        // SAFETY: the exchange gave our cell to the entry, and the entry's to us.
        unsafe { spare.trade_for(self.layout.cell(tail.entry)) };
        Self::set_hint(&self.tail, self.layout.next(tail.position));
        self.cells.prefetch(spare.number(), Intent::Write);
        self.look_ahead(tail.position, Phase::Empty, Intent::Write);
        Ok(())
    }

    /// Removes the oldest value. A closed ring still gives up the values that it holds.
    #[inline]
    pub fn pop(&self) -> Option<T> {
        self.pop_if(|_| true).ok().flatten().map(Popped::into_value)
    }

    /// Like [`pop`](Self::pop), but tells a ring that is empty for now from one that is empty for
    /// good. A consumer can stop at [`TryPopError::Closed`] and miss no value.
    ///
    /// ```
    /// use ringpool::{Ring, TryPopError};
    ///
    /// let ring = Ring::new(2);
    /// assert_eq!(ring.try_pop(), Err(TryPopError::Empty));
    /// ring.push('a').unwrap();
    /// ring.close();
    /// assert_eq!(ring.try_pop(), Ok('a'));
    /// assert_eq!(ring.try_pop(), Err(TryPopError::Closed));
    /// ```
    ///
    /// # Errors
    /// If the ring is empty. The error says whether it is closed too.
    #[inline]
    pub fn try_pop(&self) -> Result<T, TryPopError> {
        self.pop_if(|_| true)?.map(Popped::into_value).ok_or(TryPopError::Empty)
    }

    /// Pops the oldest value if it is `wanted`, and gives `Ok(None)` if it is not. `wanted` gets
    /// that value's mark, and is asked again if another thread takes the value first.
    #[inline(always)]
    pub(crate) fn pop_if(
        &self,
        wanted: impl Fn(Mark) -> bool,
    ) -> Result<Option<Popped<'_, T>>, TryPopError> {
        let Some(mut head) = self.find_wanted(&wanted)? else { return Ok(None) };
        let mut spare = self.cells.borrow();
        let backoff = Backoff::new();
        while !self.replace(head, self.layout.traded(head.entry, spare.number(), Mark::Plain)) {
            backoff.spin();
            let Some(next) = self.find_wanted(&wanted)? else { return Ok(None) };
            head = next;
        }
        Self::set_hint(&self.head, self.layout.next(head.position));
        self.look_ahead(head.position, Phase::Full, Intent::Read);
        // SAFETY: the exchange gave our cell to the entry, and the entry's to us.
        unsafe { spare.trade_for(self.layout.cell(head.entry)) };
        Ok(Some(Popped(spare)))
    }

    #[inline(always)]
    fn find_wanted(&self, wanted: impl Fn(Mark) -> bool) -> Result<Option<End>, TryPopError> {
        let head = self.find_head();
        self.holds_value(head)?;
        Ok(wanted(self.layout.mark(head.entry)).then_some(head))
    }

    /// Makes every later push fail. Closing twice does no harm.
    pub fn close(&self) {
        loop {
            let tail = self.find_tail();
            let closed = self.layout.closed(tail.entry);
            if self.layout.is_closed(tail.entry) || self.replace(tail, closed) {
                return;
            }
        }
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.layout.is_closed(self.find_tail().entry)
    }

    /// How many values the ring holds. While other threads push and pop, this is an estimate
    /// between 0 and the capacity.
    pub fn len(&self) -> usize {
        let head = self.find_head();
        self.layout.distance(head.position, self.find_tail().position)
    }

    /// Whether the ring holds no value.
    pub fn is_empty(&self) -> bool {
        self.peek().is_err()
    }

    /// Whether the ring holds as many values as its capacity, closed or not.
    pub fn is_full(&self) -> bool {
        self.find_tail().phase == Phase::Behind
    }

    /// How many values the ring can hold.
    pub fn capacity(&self) -> usize {
        self.entries.len()
    }

    /// Brings what the next pop will need into this core's cache, and decides nothing.
    #[inline]
    pub(crate) fn warm(&self) {
        let head = Position(self.head.load(Relaxed));
        let entry = Entry(self.entries[self.layout.slot(head)].load(Relaxed));
        if self.layout.phase(entry, head) == Phase::Full {
            self.cells.prefetch(self.layout.cell(entry), Intent::Read);
        }
    }

    /// What a pop would find, without taking it.
    #[inline]
    pub(crate) fn peek(&self) -> Result<(), TryPopError> {
        self.holds_value(self.find_head())
    }

    /// Whether `condition` is true, and the ring was empty all the while that it was asked.
    #[inline]
    pub(crate) fn is_empty_while(&self, condition: impl FnOnce() -> bool) -> bool {
        let head = self.find_head();
        // The next push must change this very entry.
        head.phase == Phase::Empty && condition() && self.read(head.position).phase == Phase::Empty
    }

    #[inline]
    fn holds_value(&self, head: End) -> Result<(), TryPopError> {
        match head.phase {
            Phase::Full => Ok(()),
            _ if self.layout.is_closed(head.entry) => Err(TryPopError::Closed),
            _ => Err(TryPopError::Empty),
        }
    }

    #[inline]
    fn has_room(&self, tail: End) -> bool {
        tail.phase == Phase::Empty && !self.layout.is_closed(tail.entry)
    }

    fn refusal(&self, tail: End, value: T) -> PushError<T> {
        if self.layout.is_closed(tail.entry) {
            PushError::Closed(value)
        } else {
            PushError::Full(value)
        }
    }

    /// Asks for the cell and the entries that a run of calls will soon need. Each was last used by
    /// the other side, and fetching it only then would cost more than the rest of the call.
    #[inline]
    fn look_ahead(&self, position: Position, phase: Phase, intent: Intent) {
        let slot = self.layout.slot(position);
        let Some(entry) = self.entries.get(slot + LOOK_AHEAD) else { return };
        let entry = Entry(entry.load(Relaxed));
        if self.layout.phase(entry, position) == phase {
            self.cells.prefetch(self.layout.cell(entry), intent);
            sync::prefetch(
                self.entries.as_ptr().wrapping_add(slot + 2 * LOOK_AHEAD),
                Intent::Write,
            );
        }
    }

    /// The first position that has not been pushed.
    #[inline]
    fn find_tail(&self) -> End {
        let pushed = |phase| matches!(phase, Phase::Full | Phase::Ahead);
        self.find(&self.tail, pushed, Layout::after_push)
    }

    /// The first position that has not been popped.
    #[inline]
    fn find_head(&self) -> End {
        self.find(&self.head, |phase| phase == Phase::Ahead, Layout::after_pop)
    }

    /// Walks from a hint past the positions that are `done`, skipping whole laps at once.
    #[inline(always)]
    fn find(
        &self,
        hint: &AtomicU64,
        done: impl Fn(Phase) -> bool,
        after: impl Fn(Layout, Entry, usize) -> Position,
    ) -> End {
        // ORDERING: pairs with `set_hint`. Without it we could read an entry from before the
        // hint's lap, and take the ring for full or empty.
        let mut end = self.read(Position(hint.load(Acquire)));
        if done(end.phase) {
            while done(end.phase) {
                end = self.read(after(self.layout, end.entry, self.layout.slot(end.position)));
            }
            // A thread that was held up can leave a very old hint. Mend it, or every call that
            // finds the ring full or empty would repeat the walk.
            Self::set_hint(hint, end.position);
        }
        end
    }

    #[inline]
    fn set_hint(hint: &AtomicU64, position: Position) {
        // ORDERING: pairs with the load in `find`.
        hint.store(position.0, Release);
    }

    #[inline]
    fn read(&self, position: Position) -> End {
        // ORDERING: acquires from `replace`. Being `SeqCst`, all entries change in one order that
        // every thread agrees on, which makes "full" and "empty" linearizable.
        let entry = Entry(self.entries[self.layout.slot(position)].load(SeqCst));
        End { position, entry, phase: self.layout.phase(entry, position) }
    }

    /// The instant of a push, pop or close. False if the entry has changed since it was found.
    #[inline]
    fn replace(&self, end: End, new: Entry) -> bool {
        let entry = &self.entries[self.layout.slot(end.position)];
        // ORDERING: pairs with itself and `read`. It releases the cell that we give, and acquires
        // the one that we get. A failure decides nothing: the caller finds the end again.
        entry.compare_exchange(end.entry.0, new.0, SeqCst, Relaxed).is_ok()
    }
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        /// Drops the remaining values even if one's destructor panics.
        struct Rest<'a, T>(&'a Ring<T>);

        impl<T> Drop for Rest<'_, T> {
            fn drop(&mut self) {
                while self.0.pop().is_some() {}
            }
        }

        if std::mem::needs_drop::<T>() {
            let rest = Rest(self);
            while rest.0.pop().is_some() {}
        }
    }
}

impl<T> IntoIterator for Ring<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter(self)
    }
}

impl<T> Iterator for IntoIter<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.0.pop()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.0.len();
        (len, Some(len))
    }
}

impl<T> ExactSizeIterator for IntoIter<T> {}
impl<T> FusedIterator for IntoIter<T> {}

impl<T> UnwindSafe for Ring<T> {}
impl<T> RefUnwindSafe for Ring<T> {}

impl<T> fmt::Debug for Ring<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ring")
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .field("closed", &self.is_closed())
            .finish()
    }
}

impl<T> PushError<T> {
    /// The value that was not pushed.
    pub fn into_inner(self) -> T {
        let (Self::Full(value) | Self::Closed(value)) = self;
        value
    }
}

impl<T> fmt::Debug for PushError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full(_) => "Full(..)",
            Self::Closed(_) => "Closed(..)",
        })
    }
}

impl<T> fmt::Display for PushError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full(_) => "the ring is full",
            Self::Closed(_) => "the ring is closed",
        })
    }
}

impl<T> std::error::Error for PushError<T> {}

impl fmt::Display for TryPopError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "the ring is empty",
            Self::Closed => "the ring is closed and empty",
        })
    }
}

impl std::error::Error for TryPopError {}

#[cfg(all(test, not(ringpool_loom)))]
mod tests;
