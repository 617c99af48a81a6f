//! A parallel `map` that is lazy, ordered and bounded.

use std::collections::VecDeque;
use std::fmt;
use std::iter::{Fuse, FusedIterator};

use crate::error::Error;
use crate::pool::{Executor, submit};
use crate::sync::Arc;
use crate::task::JoinHandle;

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
        Map {
            executor: self.clone(),
            items: items.into_iter().fuse(),
            f: Arc::new(f),
            window: None,
            pending: VecDeque::new(),
        }
    }
}

/// The results of [`Executor::map`].
#[must_use = "nothing is submitted until the iterator is advanced"]
pub struct Map<I, F, T> {
    executor: Executor,
    items: Fuse<I>,
    f: Arc<F>,
    window: Option<usize>,
    pending: VecDeque<Result<JoinHandle<T>, Error>>,
}

impl<I, F, T> Map<I, F, T> {
    /// How many items may have been read and not yet yielded; 0 counts as 1. The default is four
    /// for each thread that the pool may have, but no more than it can hold.
    ///
    /// Widen it if a few items take much longer than the rest.
    pub fn window(mut self, items: usize) -> Self {
        self.window = Some(items.max(1));
        self
    }
}

impl<I, F, T> Iterator for Map<I, F, T>
where
    I: Iterator<Item: Send + 'static>,
    F: Fn(I::Item) -> T + Send + Sync + 'static,
    T: Send + 'static,
{
    type Item = Result<T, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let limits = self.executor.target().settings.limits();
        let window = self.window.unwrap_or((4 * limits.max).min(limits.max + limits.capacity));
        let wanted = window.saturating_sub(self.pending.len());
        let (executor, parent) = (&self.executor, super::parent());
        for item in self.items.by_ref().take(wanted) {
            let f = Arc::clone(&self.f);
            let handle = super::find_runner(executor).map(|runner| {
                runner.start(executor, parent.as_ref(), |timing, standing| {
                    submit::joinable_job(executor, move || f(item), timing, standing)
                })
            });
            self.pending.push_back(handle.map(JoinHandle::cancel_on_drop).map_err(Error::from));
        }
        let oldest = self.pending.pop_front()?;
        Some(oldest.and_then(|handle| Ok(super::join(&self.executor.pool, handle)?)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let (least, most) = self.items.size_hint();
        let pending = self.pending.len();
        (least.saturating_add(pending), most.and_then(|most| most.checked_add(pending)))
    }
}

impl<I: Iterator, F, T> FusedIterator for Map<I, F, T> where Self: Iterator {}

impl<I, F, T> Drop for Map<I, F, T> {
    fn drop(&mut self) {
        // Newest first: a running task that stops would free its worker for one not yet cancelled.
        while self.pending.pop_back().is_some() {}
    }
}

impl<I, F, T> fmt::Debug for Map<I, F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map").field("pending", &self.pending.len()).finish_non_exhaustive()
    }
}
