//! The calls that every handle to a pool has.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use super::task_builder::TaskBuilder;
use crate::error::{Rejected, WaitError};
use crate::observe::hooks::RunningTask;
use crate::pool::running::running_tasks;
use crate::pool::stats::executor_stats;
use crate::pool::submit::{self, SubmitOptions};
use crate::pool::{Executor, shutdown, spawn};
use crate::stats::{RunState, Stats};
use crate::sync;
use crate::task::{JoinHandle, Task};

/// # Submitting
impl Executor {
    /// Runs `task` on the pool. If the pool is full, its [`Policy`](crate::Policy) decides.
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
    ///
    /// # Errors
    /// If the pool is shut down, cannot start a thread that the task needs, or is full and its policy
    /// refuses. The error holds `task`.
    #[inline]
    pub fn execute<F>(&self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        submit::offer(self, task, &SubmitOptions::DEFAULT, submit::plain_job)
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
    ///
    /// # Errors
    /// If the pool is shut down, cannot start a thread that the task needs, or is full and its policy
    /// refuses. The error holds `task`.
    #[inline]
    #[doc(alias = "supplyAsync")]
    pub fn submit<F, T>(&self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        submit::offer(
            self,
            task,
            &const { SubmitOptions::DEFAULT.with_handle() },
            submit::joinable_job,
        )
    }

    /// Like [`execute`](Self::execute), but a full pool refuses, whatever its policy.
    ///
    /// It never waits for room. Like every call, it may wait for a thread to start.
    ///
    /// # Errors
    /// If the pool is full or shut down, or cannot start a thread that the task needs. The error holds
    /// `task`.
    #[inline]
    pub fn try_execute<F>(&self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        submit::offer(self, task, &SubmitOptions::TRY, submit::plain_job)
    }

    /// Like [`submit`](Self::submit), but a full pool refuses, whatever its policy.
    ///
    /// # Errors
    /// If the pool is full or shut down, or cannot start a thread that the task needs. The error holds
    /// `task`.
    #[inline]
    pub fn try_submit<F, T>(&self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        submit::offer(self, task, &const { SubmitOptions::TRY.with_handle() }, submit::joinable_job)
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
        TaskBuilder::new(self, None)
    }

    /// A handle whose calls, batches, keys and timers all go to the [lane](crate::Lane) of this name,
    /// if there is one. Every pool has the lane `"default"`.
    ///
    /// Its [`stats`](Self::stats) count that lane's tasks, and [`reconfigure`](Self::reconfigure)
    /// changes that lane's settings. Threads, the run state and shutdown belong to the whole pool.
    pub fn lane(&self, name: &str) -> Option<Executor> {
        let lane = self.pool.lanes.iter().find(|lane| &*lane.name == name)?;
        Some(Self { pool: self.pool.clone(), lane: Some(lane.id) })
    }

    /// The names of the pool's [lanes](Self::lane), `"default"` first.
    pub fn lanes(&self) -> impl ExactSizeIterator<Item = &str> {
        self.pool.lanes.iter().map(|lane| &*lane.name)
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
    /// order (lane by lane, oldest first), and asks running tasks to [stop](crate::current::stop_requested).
    ///
    /// Tasks of a [`scope`](Self::scope) borrow from a caller who is waiting, so they are
    /// cancelled here; their entries in the list do nothing.
    #[doc(alias = "shutdownNow")]
    pub fn shutdown_now(&self) -> Vec<Task> {
        shutdown::shutdown_now(&self.pool)
    }

    /// Waits until the pool has terminated and every one of its threads has been joined.
    ///
    /// # Errors
    /// If the time runs out, or the caller is one of the pool's own threads.
    #[doc(alias = "awaitTermination")]
    pub fn await_termination(&self, timeout: Duration) -> Result<(), WaitError> {
        shutdown::await_termination(&self.pool, sync::deadline_after(timeout))
    }

    /// Waits until the pool holds no task, and the handles of those it held have resolved.
    ///
    /// # Errors
    /// If the time runs out, or the caller is one of the pool's own threads.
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

    /// The pool's figures or, on a [lane's](Self::lane) handle, that lane's. It waits for no lock.
    pub fn stats(&self) -> Stats {
        executor_stats(self)
    }

    /// What each busy worker or overflow thread is running, in all lanes. It holds up no task.
    ///
    /// A task leaves the list before its place is freed. One that runs on its caller, or inside
    /// another task, is not listed.
    ///
    /// ```
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    /// let own = pool.executor().clone();
    /// let seen = pool.task().label("look").submit(move || own.running())?.join()?;
    /// assert_eq!(seen[0].label(), "look");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn running(&self) -> Vec<RunningTask> {
        running_tasks(&self.pool)
    }
}

impl UnwindSafe for Executor {}
impl RefUnwindSafe for Executor {}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor")
            .field("name", &self.name())
            .field("lane", &self.lane.map(|_| &self.target().name))
            .field("state", &self.state())
            .field("stats", &self.stats())
            .finish()
    }
}
