//! A parallel `map` that is lazy and bounded, and ordered unless asked otherwise.

use std::collections::VecDeque;
use std::fmt;
use std::iter::{Fuse, FusedIterator};

use super::TaskSet;
use crate::error::Error;
use crate::pool::Executor;
use crate::pool::submit::{self, SubmitOptions};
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

    /// Yields the results in the order in which they finish, so that a slow item holds up no other.
    ///
    /// ```
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    /// let sum: u64 = pool.map(1..=3, |n: u64| n * n).unordered().sum::<Result<_, _>>()?;
    /// assert_eq!(sum, 14);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn unordered(mut self) -> Unordered<I, F, T> {
        let mut set = self.executor.task_set();
        for entry in std::mem::take(&mut self.pending) {
            match entry {
                Ok(handle) => set.adopt(handle),
                refused => self.pending.push_back(refused),
            }
        }
        Unordered { map: self, set }
    }

    fn window_size(&self) -> usize {
        let limits = self.executor.target().settings.limits();
        self.window.unwrap_or((4 * limits.max).min(limits.max + limits.capacity))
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
        let wanted = self.window_size().saturating_sub(self.pending.len());
        let (executor, parent) = (&self.executor, super::parent());
        for item in self.items.by_ref().take(wanted) {
            let f = Arc::clone(&self.f);
            let handle = super::find_runner(executor).map(|runner| {
                runner.start(executor, parent.as_ref(), |timing, standing| {
                    let options = SubmitOptions::DEFAULT.named_after::<F>();
                    submit::joinable_job_with(executor, options, move || f(item), timing, standing)
                })
            });
            self.pending.push_back(handle.map(JoinHandle::cancel_on_drop).map_err(Error::from));
        }
        let oldest = self.pending.pop_front()?;
        Some(oldest.and_then(|handle| Ok(super::join(&self.executor.pool, handle)?)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        plus(self.items.size_hint(), self.pending.len())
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

/// The results of [`Executor::map`], in the order in which they finish. See [`Map::unordered`].
#[must_use = "nothing is submitted until the iterator is advanced"]
pub struct Unordered<I, F, T> {
    set: TaskSet<T>,
    /// The input. Only refusals are pending in it.
    map: Map<I, F, T>,
}

impl<I, F, T> Unordered<I, F, T> {
    /// The same as [`Map::window`].
    pub fn window(self, items: usize) -> Self {
        Self { map: self.map.window(items), set: self.set }
    }
}

impl<I, F, T> Iterator for Unordered<I, F, T>
where
    I: Iterator<Item: Send + 'static>,
    F: Fn(I::Item) -> T + Send + Sync + 'static,
    T: Send + 'static,
{
    type Item = Result<T, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let Self { set, map } = self;
        let wanted = map.window_size().saturating_sub(set.len() + map.pending.len());
        for item in map.items.by_ref().take(wanted) {
            let f = Arc::clone(&map.f);
            match super::find_runner(&map.executor) {
                Ok(runner) => set.start::<F>(runner, move || f(item)),
                Err(rejected) => map.pending.push_back(Err(rejected.into())),
            }
        }
        // A refusal has finished too, but goes after the results that are ready. Otherwise an
        // endless input on a pool that is shut down would never yield them.
        let joined = if map.pending.is_empty() { set.join_next() } else { set.try_join_next() };
        match joined {
            Some(result) => Some(result.map_err(Error::from)),
            None => map.pending.pop_front()?.err().map(Err),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        plus(self.map.size_hint(), self.set.len())
    }
}

impl<I: Iterator, F, T> FusedIterator for Unordered<I, F, T> where Self: Iterator {}

impl<I, F, T> fmt::Debug for Unordered<I, F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pending = self.set.len() + self.map.pending.len();
        f.debug_struct("Unordered").field("pending", &pending).finish_non_exhaustive()
    }
}

fn plus((least, most): (usize, Option<usize>), items: usize) -> (usize, Option<usize>) {
    (least.saturating_add(items), most.and_then(|most| most.checked_add(items)))
}
