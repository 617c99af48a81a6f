//! The owner of a pool, which decides how it ends.

use std::ops::Deref;
use std::time::Duration;

use crate::api::builder::Builder;
use crate::observe::hooks::RunningTask;
use crate::pool::{Executor, shutdown};
use crate::sync;
use crate::task::Task;

/// A bounded thread pool. It dereferences to [`Executor`], which has the calls.
///
/// Dropping it shuts the pool down, lets the accepted tasks run, and joins the threads. The drop
/// does not wait on one of the pool's own threads, or after
/// [`shutdown_now`](Executor::shutdown_now).
///
/// ```
/// use ringpool::ThreadPool;
///
/// let pool = ThreadPool::builder().name("api").threads(4).queue_capacity(64).build()?;
/// let lengths: Vec<_> = ["a", "bb"].map(|text| pool.submit(move || text.len())).into();
/// for (handle, expected) in lengths.into_iter().zip([1, 2]) {
///     assert_eq!(handle?.join()?, expected);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ThreadPoolExecutor")]
pub struct ThreadPool {
    executor: Executor,
    waits_on_drop: bool,
}

/// How far [`ThreadPool::shutdown_timeout`] got.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "dropping the report drops the tasks that did not run"]
pub struct ShutdownReport {
    /// Whether the pool terminated, and its threads were joined. Even idle threads take a moment.
    pub terminated: bool,
    /// The tasks that were still queued when the grace ran out, in order.
    pub unrun: Vec<Task>,
    /// How many tasks had not ended when the call returned.
    pub still_running: usize,
    /// Which those were. It lacks any that a worker was only about to start.
    pub running: Vec<RunningTask>,
}

impl ThreadPool {
    pub(crate) fn new(executor: Executor) -> Self {
        Self { executor, waits_on_drop: true }
    }

    /// A builder with the default settings.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// The handle to clone and pass around.
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// Shuts down and lets the accepted tasks run for `grace`. If that is not enough, it takes the
    /// queue back, asks running tasks to stop, and waits `stop_grace` more. It never waits longer.
    ///
    /// On one of the pool's own threads it cannot wait, and stops the pool at once.
    ///
    /// ```
    /// use std::time::Duration;
    /// # let pool = ringpool::Builder::fixed(1).build()?;
    ///
    /// pool.execute(|| while ringpool::current::sleep(Duration::from_secs(1)).is_ok() {})?;
    /// let report = pool.shutdown_timeout(Duration::from_millis(10), Duration::from_secs(30));
    /// assert!(report.terminated);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn shutdown_timeout(mut self, grace: Duration, stop_grace: Duration) -> ShutdownReport {
        self.waits_on_drop = false;
        let pool = &self.executor.pool;
        let graceful = sync::deadline_after(grace);
        shutdown::shutdown(pool);
        if shutdown::await_termination(pool, graceful).is_ok() {
            return ShutdownReport {
                terminated: true,
                unrun: Vec::new(),
                still_running: 0,
                running: Vec::new(),
            };
        }
        let unrun = shutdown::shutdown_now(pool);
        let last = graceful.and_then(|graceful| graceful.checked_add(stop_grace));
        let terminated = shutdown::await_termination(pool, last).is_ok();
        let still_running = self.stats().active + pool.threads.overflow();
        ShutdownReport { terminated, unrun, still_running, running: self.running() }
    }

    /// Shuts down without waiting. The accepted tasks still run, if the process lives that long.
    pub fn shutdown_background(mut self) {
        self.waits_on_drop = false;
    }
}

impl Deref for ThreadPool {
    type Target = Executor;

    #[inline]
    fn deref(&self) -> &Executor {
        &self.executor
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        let pool = &self.executor.pool;
        shutdown::shutdown(pool);
        if self.waits_on_drop && !pool.admission.was_stopped() {
            // With no deadline, the only error is that this is one of the pool's own threads.
            let _ = shutdown::await_termination(pool, None);
        }
    }
}
