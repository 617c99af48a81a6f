//! The pool from async code, on any runtime.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::error::Error;
use crate::pool::notify::Waiting;
use crate::pool::submit::{self, SubmitOptions};
use crate::pool::{Executor, Pool};
use crate::state::waiters::Event;
use crate::stats::RunState;
use crate::sync::Arc;
use crate::task::{JoinHandle, Standing};

/// # Async
impl Executor {
    /// Runs `task` on the pool, waiting in turn for room if it is full.
    ///
    /// The future does nothing until it is polled. It never applies the pool's policy, and never
    /// blocks except to start a thread. Dropping it [cancels](JoinHandle::cancel) the task.
    ///
    /// When its turn comes, later waiters leave it a place until it is polled or dropped, as in any
    /// fair queue. So do not leave one unpolled while awaiting another. Calls that do not wait,
    /// such as `try_run`, may take that place; the future then stays first in line.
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
    #[doc(alias("spawn_blocking", "supplyAsync"))]
    pub fn run<F, T>(&self, task: F) -> Run<F, T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        Run::new(self, task, true)
    }

    /// Like [`run`](Self::run), but a pool that is full when the future is first polled refuses.
    pub fn try_run<F, T>(&self, task: F) -> Run<F, T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        Run::new(self, task, false)
    }

    /// A future that resolves once the pool is [`Terminated`](crate::RunState::Terminated).
    pub fn terminated(&self) -> Terminated {
        Terminated { pool: Arc::clone(&self.pool), turn: None }
    }
}

/// A task on its way through a pool. See [`Executor::run`].
#[must_use = "the task is not submitted until the future is polled"]
pub struct Run<F, T> {
    stage: Stage<F, T>,
}

enum Stage<F, T> {
    Outside { pool: Arc<Pool>, task: F, waits: bool, turn: Option<Waiting> },
    Accepted(JoinHandle<T>),
    Refused,
}

// The closure is moved out before it is called, and never pinned.
impl<F, T> Unpin for Run<F, T> {}

impl<F, T> Run<F, T> {
    fn new(executor: &Executor, task: F, waits: bool) -> Self {
        Self { stage: Stage::Outside { pool: Arc::clone(&executor.pool), task, waits, turn: None } }
    }
}

impl<F, T> Future for Run<F, T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Stage::Outside { pool, waits, turn, .. } = &mut self.stage {
            let pool = &Arc::clone(pool);
            let place = if *waits {
                ready!(submit::poll_acquire(pool, turn, cx.waker()))
            } else {
                submit::try_acquire(pool)
            };
            let Stage::Outside { task, .. } = std::mem::replace(&mut self.stage, Stage::Refused)
            else {
                unreachable!("the stage has just been matched")
            };
            let place = place.map_err(|cause| submit::refuse(pool, cause))?;
            let handle = place.send(SubmitOptions::DEFAULT, |timing| {
                submit::joinable_job(pool, task, timing, Standing::Placed)
            });
            self.stage = Stage::Accepted(handle.cancel_on_drop());
        }
        match &mut self.stage {
            Stage::Accepted(handle) => Pin::new(handle).poll(cx).map_err(Error::from),
            _ => panic!("this `Run` has already given its result"),
        }
    }
}

impl<F, T> fmt::Debug for Run<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let accepted = matches!(self.stage, Stage::Accepted(_));
        f.debug_struct("Run").field("accepted", &accepted).finish_non_exhaustive()
    }
}

/// A pool's termination. See [`Executor::terminated`].
#[must_use = "a future does nothing until it is polled"]
pub struct Terminated {
    pool: Arc<Pool>,
    turn: Option<Waiting>,
}

impl Future for Terminated {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { pool, turn } = self.get_mut();
        let turn = turn.get_or_insert_with(|| Waiting::new(pool, Event::Terminated, false));
        if turn.signal().poll(cx.waker()) || pool.state() == RunState::Terminated {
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
