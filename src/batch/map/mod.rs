//! A parallel `map` that is lazy and bounded, and ordered unless asked otherwise.
//!
//! [`feed`] makes the tasks, and [`ordered`] or [`unordered`] submits and joins them.

mod feed;
mod ordered;
mod unordered;

use std::fmt;
use std::iter::FusedIterator;

use crate::error::Error;
use crate::pool::Executor;
use feed::Feed;
use ordered::InOrder;
use unordered::AsFinished;

/// # Batches
impl Executor {
    /// Applies `f` to each item on the pool, and yields the results in the order of the input.
    ///
    /// It reads a [window](Map::window) ahead of the results that have been taken, so the input may
    /// be endless, but should not be live: no result comes until the window has been read.
    /// It waits for room, and no policy applies. Every item gives one
    /// result: one that panics or is refused gives an error, and the rest go on. Dropping the
    /// iterator cancels the tasks in the window.
    ///
    /// ```
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    /// let squares: Vec<u64> = pool.map(1.., |n| n * n).take(4).collect::<Result<_, _>>()?;
    /// assert_eq!(squares, [1, 4, 9, 16]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// `f` must not borrow. For that, see [`scope`](Self::scope).
    ///
    /// ```compile_fail,E0373
    /// # let pool = ringpool::Builder::fixed(2).build().unwrap();
    /// let offset = 1;
    /// pool.map(0..3, |n| n + offset).count();
    /// ```
    #[doc(alias = "invokeAll")]
    pub fn map<I, F, T>(&self, items: I, f: F) -> Map<I::IntoIter, F, T>
    where
        I: IntoIterator<Item: Send + 'static>,
        F: Fn(I::Item) -> T + Send + Sync + 'static,
        T: Send + 'static,
    {
        let feed = Feed::new(self.clone(), items.into_iter(), f);
        Map { results: InOrder::new(self), feed }
    }
}

/// The results of [`Executor::map`].
#[must_use = "nothing is submitted until the iterator is advanced"]
pub struct Map<I: Iterator, F, T> {
    results: InOrder<I::Item, T>,
    feed: Feed<I, F>,
}

impl<I: Iterator, F, T> Map<I, F, T> {
    /// How many items may have been read and not yet yielded; 0 counts as 1. Each item is then a
    /// task of its own.
    ///
    /// The default is four for each thread that the pool may have, but no more than it can hold.
    /// While items take under 20 µs, it widens to at most 256 for each thread, and many items share
    /// one task. [`stats`](Executor::stats) and the hooks see that task, not its items. If results
    /// stop coming for 2 ms, the items that have not started get a task each again. Items never
    /// share a task if the iterator is advanced on one of the pool's own workers.
    ///
    /// Set a wide window if a few items take much longer than the rest.
    pub fn window(mut self, items: usize) -> Self {
        self.feed.set_window(items);
        self
    }

    /// Yields the results in the order in which they finish, so that a slow item holds up no other.
    ///
    /// ```
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    /// let sum: u64 = pool.map(1..=3, |n: u64| n * n).unordered().sum::<Result<_, _>>()?;
    /// assert_eq!(sum, 14);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn unordered(self) -> Unordered<I, F, T> {
        Unordered { results: AsFinished::new(&self.feed.executor, self.results), feed: self.feed }
    }
}

impl<I, F, T> Iterator for Map<I, F, T>
where
    I: Iterator<Item: Send + 'static>,
    F: Fn(I::Item) -> T + Send + Sync + 'static,
    T: Send + 'static,
{
    type Item = Result<T, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let result = match self.results.ready.pop_front() {
            Some(value) => Ok(value),
            None => self.results.next(&mut self.feed)?,
        };
        self.feed.pending -= 1;
        Some(result)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.feed.size_hint()
    }
}

impl<I: Iterator, F, T> FusedIterator for Map<I, F, T> where Self: Iterator {}

impl<I: Iterator, F, T> fmt::Debug for Map<I, F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map").field("pending", &self.feed.pending).finish_non_exhaustive()
    }
}

/// The results of [`Executor::map`], in the order in which they finish. See [`Map::unordered`].
#[must_use = "nothing is submitted until the iterator is advanced"]
pub struct Unordered<I: Iterator, F, T> {
    results: AsFinished<I::Item, T>,
    feed: Feed<I, F>,
}

impl<I: Iterator, F, T> Unordered<I, F, T> {
    /// How many items may have been read and not yet yielded. See [`Map::window`].
    pub fn window(mut self, items: usize) -> Self {
        self.feed.set_window(items);
        self
    }
}

impl<I, F, T> Iterator for Unordered<I, F, T>
where
    I: Iterator<Item: Send + 'static>,
    F: Fn(I::Item) -> T + Send + Sync + 'static,
    T: Send + 'static,
{
    type Item = Result<T, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let result = match self.results.ready.pop_front() {
            Some(value) => Ok(value),
            None => self.results.next(&mut self.feed)?,
        };
        self.feed.pending -= 1;
        Some(result)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.feed.size_hint()
    }
}

impl<I: Iterator, F, T> FusedIterator for Unordered<I, F, T> where Self: Iterator {}

impl<I: Iterator, F, T> fmt::Debug for Unordered<I, F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unordered").field("pending", &self.feed.pending).finish_non_exhaustive()
    }
}
