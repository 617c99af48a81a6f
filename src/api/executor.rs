//! The calls that every handle to a pool has.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, Instant};

use crate::config::Policy;
use crate::error::{Rejected, WaitError};
use crate::pool::submit::{self, SubmitOptions};
use crate::pool::{Executor, shutdown, spawn};
use crate::stats::RunState;
use crate::stats::Stats;
use crate::sync;
use crate::task::{JoinHandle, Task};

/// # Submitting
impl Executor {
    /// Runs `task` on the pool. If the pool is full, its [`Policy`] decides.
    ///
    /// A closure of up to 40 bytes is stored in the queue itself, with no allocation. If it panics,
    /// the worker carries on, and [`on_panic`](crate::Builder::on_panic) is told.
    ///
    /// ```
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    /// if let Err(refused) = pool.execute(|| println!("on the pool")) {
    ///     eprintln!("{refused}");
    /// }
    /// # Ok::<(), ringpool::BuildError>(())
    /// ```
    ///
    /// What the closure captures must be `Send`:
    ///
    /// ```compile_fail,E0277
    /// # let pool = ringpool::Builder::fixed(2).build().unwrap();
    /// let count = std::rc::Rc::new(1);
    /// let _ = pool.execute(move || drop(count));
    /// ```
    ///
    /// It must not borrow. For that, see [`scope`](Self::scope).
    ///
    /// ```compile_fail,E0373
    /// # let pool = ringpool::Builder::fixed(2).build().unwrap();
    /// let count = 1;
    /// let _ = pool.execute(|| println!("{count}"));
    /// ```
    #[inline]
    pub fn execute<F>(&self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        submit::offer(self, task, SubmitOptions::DEFAULT, submit::plain_job)
    }

    /// Like [`execute`](Self::execute), with a handle to the result. It allocates once.
    ///
    /// ```
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    /// assert_eq!(pool.submit(|| 6 * 7)?.join()?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// The result must be `Send`:
    ///
    /// ```compile_fail,E0277
    /// # let pool = ringpool::Builder::fixed(2).build().unwrap();
    /// let _ = pool.submit(|| std::rc::Rc::new(1));
    /// ```
    #[inline]
    #[doc(alias = "supplyAsync")]
    pub fn submit<F, T>(&self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        submit::offer(self, task, SubmitOptions::DEFAULT, submit::joinable_job)
    }

    /// Like [`execute`](Self::execute), but a full pool refuses, whatever its policy.
    ///
    /// It never waits for room. Like every call, it may wait for a thread to start.
    #[inline]
    pub fn try_execute<F>(&self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        submit::offer(self, task, SubmitOptions::TRY, submit::plain_job)
    }

    /// Like [`submit`](Self::submit), but a full pool refuses, whatever its policy.
    #[inline]
    pub fn try_submit<F, T>(&self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        submit::offer(self, task, SubmitOptions::TRY, submit::joinable_job)
    }

    /// Options for one task.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    ///
    /// let deadline = Instant::now() + Duration::from_secs(30);
    /// let reply = pool.task().start_by(deadline).submit(|| "in time")?;
    /// assert_eq!(reply.join()?, "in time");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn task(&self) -> TaskBuilder<'_> {
        TaskBuilder { executor: self, policy: None, start_by: None, forced: false }
    }
}

/// # Lifecycle and figures
impl Executor {
    /// Starts the core threads that are missing, and returns how many started.
    #[doc(alias = "prestartAllCoreThreads")]
    pub fn prestart_core_threads(&self) -> usize {
        let core = self.pool.limits().core;
        spawn::prestart(&self.pool, core, core).0
    }

    /// Refuses new tasks, from running tasks too, and lets the accepted ones run. Submitters that
    /// wait for room are refused. It does not wait.
    pub fn shutdown(&self) {
        shutdown::shutdown(&self.pool);
    }

    /// Like [`shutdown`](Self::shutdown), but takes the queued tasks out and returns them in
    /// order, and asks running tasks to [stop](crate::current::stop_requested).
    ///
    /// Tasks of a [`scope`](Self::scope) borrow from a caller who is waiting, so they are
    /// cancelled here; their entries in the list do nothing.
    #[doc(alias = "shutdownNow")]
    pub fn shutdown_now(&self) -> Vec<Task> {
        shutdown::shutdown_now(&self.pool)
    }

    /// Waits until the pool has terminated and every one of its threads has been joined.
    #[doc(alias = "awaitTermination")]
    pub fn await_termination(&self, timeout: Duration) -> Result<(), WaitError> {
        shutdown::await_termination(&self.pool, sync::deadline_after(timeout))
    }

    /// Waits until the pool holds no task, and the handles of those it held have resolved.
    pub fn wait_idle(&self, timeout: Duration) -> Result<(), WaitError> {
        shutdown::wait_idle(&self.pool, sync::deadline_after(timeout))
    }

    /// The name given to the builder.
    pub fn name(&self) -> &str {
        &self.pool.options.name
    }

    /// Where the pool is in its life.
    #[doc(alias("isShutdown", "isTerminated"))]
    pub fn state(&self) -> RunState {
        self.pool.state()
    }

    /// The pool's figures. Reading them takes no lock.
    pub fn stats(&self) -> Stats {
        self.pool.stats()
    }
}

impl UnwindSafe for Executor {}
impl RefUnwindSafe for Executor {}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor")
            .field("name", &self.name())
            .field("state", &self.state())
            .field("stats", &self.stats())
            .finish()
    }
}

/// Options for one task. See [`Executor::task`].
#[derive(Clone, Debug)]
#[must_use = "nothing happens until `execute` or `submit`"]
pub struct TaskBuilder<'a> {
    executor: &'a Executor,
    policy: Option<Policy>,
    start_by: Option<Instant>,
    forced: bool,
}

impl TaskBuilder<'_> {
    /// Uses `policy`, not the pool's, if the pool is full.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = Some(policy);
        self
    }

    /// Lets the task expire, unrun, if it has not started by `deadline`. A task with a handle then
    /// resolves within a few milliseconds, and its place is freed as on a cancel. One from
    /// `execute` holds its place until a worker reaches it.
    pub fn start_by(mut self, deadline: Instant) -> Self {
        self.start_by = Some(deadline);
        self
    }

    /// Queues the task, in order, even if the pool is full. It is never evicted, and expires only
    /// by its own [`start_by`](Self::start_by).
    ///
    /// Past the [`force_limit`](crate::Builder::force_limit) it is refused, whatever the pool's
    /// policy, unless it has a [`policy`](Self::policy) of its own.
    pub fn force(mut self) -> Self {
        self.forced = true;
        self
    }

    /// See [`Executor::execute`].
    pub fn execute<F>(self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        submit::offer(self.executor, task, self.options(), submit::plain_job)
    }

    /// See [`Executor::submit`].
    pub fn submit<F, T>(self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        submit::offer(self.executor, task, self.options(), submit::joinable_job)
    }

    fn options(&self) -> SubmitOptions<'_> {
        SubmitOptions {
            policy: self.policy.as_ref(),
            start_by: self.start_by,
            forced: self.forced,
            no_shed: false,
        }
    }
}
