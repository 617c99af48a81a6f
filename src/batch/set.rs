//! Tasks whose results are taken in the order in which they finish.

use std::fmt;
use std::future::poll_fn;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::Runner;
use super::head_start::HeadStart;
use super::roster::Roster;
use crate::api::enqueue::Enqueue;
use crate::error::{JoinError, Rejected, WaitError};
use crate::lockfree::inbox::Number;
use crate::pool::Executor;
use crate::pool::parker::Parker;
use crate::pool::role::depends_on_caller;
use crate::pool::submit::{self, SubmitOptions};
use crate::sync::{self};
use crate::task::{JoinHandle, Owner, TaskRef};

/// A task's number and its result.
type Joined<T> = (Number, Result<T, JoinError>);

impl Executor {
    /// An empty set of tasks, whose results come in the order in which they finish.
    ///
    /// ```
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    /// let mut set = pool.task_set();
    /// for n in 1..=3 {
    ///     set.spawn(move || n * n)?;
    /// }
    /// let mut sum = 0;
    /// while let Some(square) = set.join_next() {
    ///     sum += square?;
    /// }
    /// assert_eq!(sum, 14);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn task_set<T>(&self) -> TaskSet<T> {
        TaskSet {
            executor: self.clone(),
            tasks: Roster::new(),
            queued_from: 0,
            unannounced_from: 0,
        }
    }
}

/// Tasks whose results come in the order in which they finish. See [`Executor::task_set`].
///
/// Dropping the set [cancels](JoinHandle::cancel) its tasks, and does not wait for them. No policy
/// applies to them, and they do not expire. If a task of a pool spawns them, they are asked to stop
/// when it is.
///
/// A result frees its place in the pool at once, but stays in the set until it is taken. To bound
/// that memory, join a task whenever [`len`](Self::len) reaches your limit.
///
/// On the pool's own threads, each way to join gives [`JoinError::Cancelled`] for a task that
/// `shutdown_now` has returned.
#[doc(alias("ExecutorCompletionService", "JoinSet"))]
#[must_use = "dropping the set cancels its tasks"]
pub struct TaskSet<T> {
    executor: Executor,
    /// Those whose results have not been taken. Each handle cancels its task when it is dropped.
    tasks: Roster<T>,
    /// No earlier task is still queued. It only moves on, so each task is passed over once.
    queued_from: Number,
    /// Earlier tasks have been told that one of the pool's own threads waits for them.
    unannounced_from: Number,
}

impl<T: Send + 'static> TaskSet<T> {
    /// Adds a task, waiting for room if the pool is full. From async code, use
    /// [`enqueue`](Self::enqueue).
    ///
    /// On one of the pool's own workers it runs the task at once instead of waiting. So does a task
    /// of the pool after a graceful shutdown.
    ///
    /// # Errors
    /// If the pool is shut down, or has no thread and cannot start one. The error holds `task`.
    pub fn spawn<F>(&mut self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
    {
        match super::find_runner(&self.executor) {
            Ok(runner) => start::<F, T>(&self.executor, &mut self.tasks, runner, task),
            Err(rejected) => return Err(rejected.with(task)),
        }
        Ok(())
    }

    /// Adds a task if there is room now. It never runs the task on this thread. Like
    /// [`Executor::try_submit`], it may wait for a thread to start.
    ///
    /// # Errors
    /// If the pool is full or shut down, or cannot start a thread that the task needs. The error
    /// holds `task`.
    pub fn try_spawn<F>(&mut self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
    {
        let Self { executor, tasks, .. } = self;
        match submit::acquire_quickly(executor, 0).map_or_else(|| submit::try_acquire(executor), Ok)
        {
            Ok(permit) => start::<F, T>(executor, tasks, Runner::Pool(permit), task),
            Err(cause) => return Err(submit::refuse(executor, None, cause).with(task)),
        }
        Ok(())
    }

    /// [`spawn`](Self::spawn) for async code: it waits in turn for room, as [`Executor::enqueue`] does.
    ///
    /// Dropping the future withdraws the task unless it has been accepted, and then it is in the set.
    ///
    /// ```
    /// async fn total(pool: &ringpool::Executor, parts: Vec<u64>) -> Result<u64, ringpool::Error> {
    ///     let (mut set, mut total) = (pool.task_set(), 0);
    ///     for part in parts {
    ///         set.enqueue(move || part * part).await?;
    ///     }
    ///     while let Some(square) = set.join_next_async().await {
    ///         total += square?;
    ///     }
    ///     Ok(total)
    /// }
    /// ```
    ///
    /// # Errors
    /// If the pool is shut down, or has no thread and cannot start one. The error holds `task`.
    pub fn enqueue<F>(
        &mut self,
        task: F,
    ) -> impl Future<Output = Result<(), Rejected<F>>> + Send + Unpin
    where
        F: FnOnce() -> T + Send + 'static,
    {
        Adding { enqueue: Enqueue::new(&self.executor, task, Default::default()), set: self }
    }

    /// The task is labelled with the name of `F`.
    pub(super) fn start<F>(
        &mut self,
        runner: Runner<'_>,
        task: impl FnOnce() -> T + Send + 'static,
    ) {
        start::<F, T>(&self.executor, &mut self.tasks, runner, task);
    }
}

/// It takes a set's fields apart, since `runner` may borrow the executor.
#[inline]
fn start<F, T: Send + 'static>(
    executor: &Executor,
    tasks: &mut Roster<T>,
    runner: Runner<'_>,
    task: impl FnOnce() -> T + Send + 'static,
) {
    let handle = runner.start(executor, super::parent().as_ref(), |timing, standing| {
        let options = SubmitOptions::DEFAULT.named_after::<F>();
        let (job, handle) = submit::joinable_job_with(executor, options, task, timing, standing);
        // Before any worker can have it, or a task that ends later could be posted first.
        tasks.expect(&handle);
        (job, handle)
    });
    tasks.push(handle);
}

impl<T> TaskSet<T> {
    /// Blocks until a task has ended, and gives its result. `None` if the set is empty.
    ///
    /// On one of the pool's own workers it runs the set's queued tasks meanwhile, if no other worker
    /// is free to. So it cannot deadlock the pool, but a result may wait for such a task to end.
    #[doc(alias = "take")]
    pub fn join_next(&mut self) -> Option<Result<T, JoinError>> {
        self.join_numbered().map(|(_, result)| result)
    }

    /// Like [`join_next`](Self::join_next), with the task's index. That counts the tasks that the
    /// set has accepted, from 0, so it tells which task has failed.
    ///
    /// ```
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    /// let (words, mut set) = (["one", "three"], pool.task_set());
    /// for word in words {
    ///     set.spawn(move || word.len())?;
    /// }
    /// while let Some((index, length)) = set.join_next_indexed() {
    ///     assert_eq!(length?, words[index].len());
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn join_next_indexed(&mut self) -> Option<(usize, Result<T, JoinError>)> {
        self.join_numbered().map(|(number, result)| (number as usize, result))
    }

    pub(super) fn join_numbered(&mut self) -> Option<Joined<T>> {
        if let Poll::Ready(next) = self.look() {
            return next;
        }
        let executor = self.executor.clone();
        let (parker, waker) = Parker::new(&executor);
        let (helps, mut head_start) = (depends_on_caller(&self.executor.pool), HeadStart::NotGiven);
        loop {
            if let Poll::Ready(next) = self.poll_numbered(&waker) {
                return next;
            }
            let may_be_taken =
                helps && self.executor.pool.has_a_worker_for_each(self.executor.target());
            match if helps { self.oldest_queued() } else { None } {
                None => parker.park(None, || self.awaited()),
                Some(_) if may_be_taken && head_start.wait() => {}
                Some(queued) => {
                    head_start = HeadStart::NotGiven;
                    queued.run_if_queued();
                }
            }
        }
    }

    /// Like [`join_next`](Self::join_next), with a time limit. To keep to the limit, it runs no task
    /// on this thread, even if that is the pool's only worker.
    ///
    /// # Errors
    /// [`WaitError::TimedOut`] if no task has ended in time. The tasks go on, and stay in the set.
    pub fn join_next_timeout(
        &mut self,
        timeout: Duration,
    ) -> Result<Option<Result<T, JoinError>>, WaitError> {
        Ok(self.join_within(timeout)?.map(|(_, result)| result))
    }

    pub(super) fn join_within(
        &mut self,
        timeout: Duration,
    ) -> Result<Option<Joined<T>>, WaitError> {
        if let Poll::Ready(next) = self.look() {
            return Ok(next);
        }
        let until = sync::deadline_after(timeout);
        if until.is_none() {
            // There is no limit to keep to, and a worker must not wait for ever without helping.
            return Ok(self.join_numbered());
        }
        let executor = self.executor.clone();
        let (parker, waker) = Parker::new(&executor);
        loop {
            match self.poll_numbered(&waker) {
                Poll::Ready(next) => return Ok(next),
                Poll::Pending if sync::time_left(until).is_zero() => {
                    return Err(WaitError::TimedOut);
                }
                Poll::Pending => parker.park(until, || self.awaited()),
            }
        }
    }

    /// The result of a task that has already ended. `None` if none has, or the set is empty.
    pub fn try_join_next(&mut self) -> Option<Result<T, JoinError>> {
        match self.look() {
            Poll::Ready(next) => next.map(|(_, result)| result),
            Poll::Pending => None,
        }
    }

    /// [`join_next`](Self::join_next) for async code, on any runtime. It never blocks, and runs no
    /// task. Dropping the future loses no result.
    ///
    /// ```
    /// async fn total(mut set: ringpool::TaskSet<u64>) -> Result<u64, ringpool::JoinError> {
    ///     let mut total = 0;
    ///     while let Some(part) = set.join_next_async().await {
    ///         total += part?;
    ///     }
    ///     Ok(total)
    /// }
    /// ```
    pub fn join_next_async(
        &mut self,
    ) -> impl Future<Output = Option<Result<T, JoinError>>> + Unpin {
        poll_fn(|cx| self.poll_join_next(cx))
    }

    /// Polls for what [`join_next_async`](Self::join_next_async) gives, from a hand-written future
    /// or stream. Only the waker of the latest call is woken.
    pub fn poll_join_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<T, JoinError>>> {
        self.poll_next(cx.waker())
    }

    /// [Cancels](JoinHandle::cancel) every task in the set. Each still gives a result:
    /// [`JoinError::Cancelled`] if it had not started, and otherwise its own. So to join them all
    /// afterwards is to wait for those that are running.
    #[doc(alias = "abort_all")]
    pub fn cancel_all(&mut self) {
        // Newest first: a running task that stops would free its worker for one not yet cancelled.
        for (_, handle) in self.tasks.from(0).rev() {
            handle.cancel();
        }
    }

    /// How many tasks have been spawned and not yet joined, whether or not they have ended.
    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    /// Whether every task has been joined.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a task that has been submitted already.
    pub(super) fn adopt(&mut self, handle: JoinHandle<T>) {
        self.tasks.expect(&handle);
        self.tasks.push(handle);
    }

    /// The number that the next task will have.
    pub(super) fn next_number(&self) -> Number {
        self.tasks.next_number()
    }

    pub(super) fn poll_next(&mut self, waker: &Waker) -> Poll<Option<Result<T, JoinError>>> {
        self.poll_numbered(waker).map(|next| next.map(|(_, result)| result))
    }

    fn poll_numbered(&mut self, waker: &Waker) -> Poll<Option<Joined<T>>> {
        if let Poll::Ready(next) = self.look() {
            return Poll::Ready(next);
        }
        self.tasks.subscribe(waker);
        self.look()
    }

    /// Like a poll, but it asks for no wake-up.
    pub(super) fn look(&mut self) -> Poll<Option<Joined<T>>> {
        if self.is_empty() {
            return Poll::Ready(None);
        }
        self.announce_own_thread();
        let Some((number, ended)) = self.tasks.pop_ended() else { return Poll::Pending };
        Poll::Ready(Some((number, ended.join())))
    }

    /// See [`JoinHandle::announce_own_thread`]. It is the joiner that counts, not the spawner, since
    /// a set can move between threads.
    fn announce_own_thread(&mut self) {
        if self.unannounced_from < self.next_number() && self.executor.pool.owns_calling_thread() {
            for (_, handle) in self.tasks.from(self.unannounced_from) {
                handle.announce_own_thread();
            }
            self.unannounced_from = self.next_number();
        }
    }

    /// Gives the oldest task a moment in which to end, as a join would.
    pub(super) fn spin_for_oldest(&self) {
        if let Some((_, oldest)) = self.tasks.from(0).next() {
            oldest.finishes_soon(None);
        }
    }

    /// What a thread that sleeps until the next task ends is waiting for: the oldest that is queued, or else
    /// all of them.
    pub(super) fn awaited(&mut self) -> Vec<TaskRef> {
        match self.oldest_queued().and_then(JoinHandle::task) {
            Some(queued) => vec![queued],
            None => self.tasks.from(0).filter_map(|(_, handle)| handle.task()).collect(),
        }
    }

    pub(super) fn oldest_queued(&mut self) -> Option<&JoinHandle<T>> {
        let found =
            self.tasks.from(self.queued_from).find(|(_, handle)| handle.header().is_queued());
        self.queued_from = found.map_or(self.tasks.next_number(), |(number, _)| number);
        found.map(|(_, handle)| handle)
    }
}

/// The future of [`TaskSet::enqueue`].
struct Adding<'a, F, T> {
    enqueue: Enqueue<F, T>,
    set: &'a mut TaskSet<T>,
}

impl<F, T> Adding<'_, F, T> {
    fn add(&mut self, handle: JoinHandle<T>) {
        if let Some((parent, task)) = super::parent().zip(handle.task()) {
            parent.add(&task);
        }
        self.set.adopt(handle);
    }
}

impl<F: FnOnce() -> T + Send + 'static, T: Send + 'static> Future for Adding<'_, F, T> {
    type Output = Result<(), Rejected<F>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.enqueue).poll(cx).map_ok(|handle| self.add(handle))
    }
}

impl<F, T> Drop for Adding<'_, F, T> {
    fn drop(&mut self) {
        if let Some(handle) = self.enqueue.abandon() {
            self.add(handle);
        }
    }
}

impl<T> UnwindSafe for TaskSet<T> {}
impl<T> RefUnwindSafe for TaskSet<T> {}

impl<T> fmt::Debug for TaskSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskSet").field("len", &self.len()).finish_non_exhaustive()
    }
}
