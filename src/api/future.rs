//! The pool from async code, on any runtime.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::task_builder::TaskOptions;
use crate::dispatch::Patience;
use crate::error::Error;
use crate::pool::notify::{Subscription, has_come};
use crate::pool::parts::KeyRef;
use crate::pool::submit;
use crate::pool::{Executor, Pool};
use crate::state::events::Event;
use crate::stats::RunState;
use crate::sync::Arc;
use crate::task::{JoinHandle, NoValue};

/// # Async
impl Executor {
    /// Runs `task` on the pool, waiting in turn for room if it is full.
    ///
    /// The future does nothing until it is polled. From then on the task keeps its turn, and runs,
    /// whether or not the future is polled again. Dropping it [cancels](JoinHandle::cancel) the
    /// task. It never applies the pool's policy, and waits for no start hook.
    ///
    /// The wait for room counts as queue wait: for deadlines, hooks and metrics.
    ///
    /// Each waiting future holds its closure, so the wait is only as bounded as its callers are.
    /// To shed load, use [`try_run`](Self::try_run).
    ///
    /// ```
    /// async fn checksum(pool: &ringpool::Executor, body: Vec<u8>) -> Result<u64, ringpool::Error> {
    ///     pool.run(move || body.iter().map(|&byte| u64::from(byte)).sum()).await
    /// }
    /// ```
    ///
    /// What the closure captures must be `Send`:
    ///
    /// ```compile_fail,E0277
    /// # let pool = ringpool::Builder::fixed(2).build().unwrap();
    /// let count = std::rc::Rc::new(1);
    /// drop(pool.run(move || *count));
    /// ```
    #[doc(alias = "spawn_blocking")]
    pub fn run<F, T>(&self, task: F) -> Run<F, T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.task().run(task)
    }

    /// Like [`run`](Self::run), but a pool that is full when the future is first polled refuses.
    pub fn try_run<F, T>(&self, task: F) -> Run<F, T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.task().try_run(task)
    }

    /// A future that resolves once the pool holds no task, as [`wait_idle`](Self::wait_idle) does.
    /// On one of the pool's own threads it would wait for itself.
    pub fn idle(&self) -> WhenIdle {
        WhenIdle { pool: Arc::clone(&self.pool), idle: None }
    }

    /// A future that resolves once the pool is [`Terminated`](crate::RunState::Terminated).
    pub fn terminated(&self) -> Terminated {
        Terminated { pool: Arc::clone(&self.pool), end: None }
    }
}

/// A task on its way through a pool. See [`Executor::run`].
#[must_use = "the task is not submitted until the future is polled"]
pub struct Run<F, T> {
    executor: Executor,
    options: TaskOptions,
    stage: Stage<F, T>,
}

enum Stage<F, T> {
    Unpolled(F, Patience),
    Submitted(JoinHandle<T>),
    Gone,
}

// The closure is moved out before it is called, and never pinned.
impl<F, T> Unpin for Run<F, T> {}

impl<F, T> Run<F, T> {
    pub(super) fn new(
        executor: &Executor,
        task: F,
        options: TaskOptions,
        patience: Patience,
    ) -> Self {
        Self { executor: executor.clone(), options, stage: Stage::Unpolled(task, patience) }
    }
}

impl<F, T> Future for Run<F, T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    type Output = Result<T, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { executor, options, stage } = self.get_mut();
        let options = options.under(None);
        if matches!(stage, Stage::Unpolled(..)) {
            if let Stage::Unpolled(task, patience) = std::mem::replace(stage, Stage::Gone) {
                let handle = submit::submit_or_wait(executor, task, options, patience)
                    .map_err(|cause| submit::refuse(executor, options.key, cause))?;
                *stage = Stage::Submitted(handle.cancel_on_drop());
            }
        }
        let Stage::Submitted(handle) = stage else {
            panic!("this `Run` has already given its result")
        };
        handle.poll_outcome(cx.waker()).map_err(|why| error_of(executor, options.key, why))
    }
}

/// Counts a refusal, if that is why.
pub(super) fn error_of(executor: &Executor, key: Option<&KeyRef>, why: NoValue) -> Error {
    match why {
        NoValue::Join(error) => error.into(),
        NoValue::Refused(cause) => submit::refuse(executor, key, *cause).into(),
    }
}

impl<F, T> fmt::Debug for Run<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let submitted = matches!(self.stage, Stage::Submitted(_));
        f.debug_struct("Run").field("submitted", &submitted).finish_non_exhaustive()
    }
}

/// A pool's termination. See [`Executor::terminated`].
#[must_use = "a future does nothing until it is polled"]
pub struct Terminated {
    pool: Arc<Pool>,
    end: Option<Subscription>,
}

impl Future for Terminated {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { pool, end } = self.get_mut();
        let end = end.get_or_insert_with(|| Subscription::new(pool, Event::Terminated));
        if end.signal().poll(cx.waker()) || pool.state() == RunState::Terminated {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

impl fmt::Debug for Terminated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Terminated").field("state", &self.pool.state()).finish_non_exhaustive()
    }
}

/// A moment at which a pool holds no task. See [`Executor::idle`].
#[must_use = "a future does nothing until it is polled"]
pub struct WhenIdle {
    pool: Arc<Pool>,
    idle: Option<Subscription>,
}

impl Future for WhenIdle {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { pool, idle } = self.get_mut();
        while !has_come(pool, Event::Idle) {
            if !idle
                .get_or_insert_with(|| Subscription::new(pool, Event::Idle))
                .signal()
                .poll(cx.waker())
            {
                return Poll::Pending;
            }
            *idle = None;
        }
        *idle = None;
        Poll::Ready(())
    }
}

impl fmt::Debug for WhenIdle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WhenIdle").finish_non_exhaustive()
    }
}
