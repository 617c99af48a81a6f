//! Tasks that run later, once or again and again.
//!
//! Pending timers are listed in a [`TimerQueue`]. One thread, the [`driver`], moves each to the pool
//! when it is due. When a series runs again is worked out in [`cadence`].

pub(crate) mod cadence;
mod driver;
mod heap;
mod periodic;
mod queue;

use std::convert::identity;
use std::hash::{BuildHasher, RandomState};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::task::Waker;
use std::time::Duration;
use std::{fmt, io};

pub use cadence::MissedTicks;
pub use periodic::Periodic;

use crate::error::{Cause, Rejected};
use crate::pool::notify::Subscription;
use crate::pool::watch::spawn_auxiliary;
use crate::pool::{Executor, submit};
use crate::state::events::Event;
use crate::sync::Arc;
use crate::task::{JoinHandle, Name};
use crate::util::time::Tick;
use cadence::Cadence;
use queue::TimerQueue;

/// Runs tasks on a pool after a delay, or periodically.
///
/// Nothing runs early. Tasks reach the pool in the order of their due times, and of their
/// scheduling where those are equal. A due task waits for room in a full pool: no policy drops
/// it, it does not expire, and it never runs on the scheduler's one thread.
///
/// Dropping the scheduler, or shutting its pool down, cancels the pending timers there and then.
/// Tasks that the pool already has still run.
///
/// ```
/// use std::time::Duration;
/// use ringpool::{Builder, Scheduler};
///
/// let pool = Builder::fixed(2).build()?;
/// let scheduler = Scheduler::new(&pool)?;
///
/// let heartbeat = scheduler.at_fixed_rate(Duration::ZERO, Duration::from_secs(1), || {
///     println!("alive");
/// })?;
/// let answer = scheduler.schedule(Duration::from_millis(5), || 6 * 7)?;
/// assert_eq!(answer.join()?, 42);
/// heartbeat.cancel();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias("ScheduledExecutorService", "ScheduledThreadPoolExecutor", "newScheduledThreadPool"))]
#[must_use = "dropping a scheduler cancels its timers"]
pub struct Scheduler {
    pub(crate) queue: Arc<TimerQueue>,
    max_pending: usize,
    missed_ticks: MissedTicks,
    jitter: Duration,
    /// Has the pool close the queue as it shuts down.
    _shutdown: Subscription,
}

impl Scheduler {
    /// Starts a scheduler for `executor`'s pool. It fails if its thread does not start.
    ///
    /// The thread is named after the pool, as in `api-timer`. The pool's thread factory and thread
    /// hooks do not apply to it.
    ///
    /// # Errors
    /// If the timer thread does not start.
    pub fn new(executor: &Executor) -> io::Result<Self> {
        let queue = Arc::new(TimerQueue::new(executor.clone()));
        let shared = Arc::clone(&queue);
        spawn_auxiliary(&executor.pool, "timer", move || driver::work(&shared))?;

        let shutdown = Subscription::new(&executor.pool, Event::Shutdown);
        if shutdown.signal().poll(&Waker::from(Arc::clone(&queue))) {
            queue.close();
        }
        let missed_ticks = MissedTicks::default();
        Ok(Self {
            queue,
            max_pending: 1 << 20,
            missed_ticks,
            jitter: Duration::ZERO,
            _shutdown: shutdown,
        })
    }

    /// Refuses new timers, with [`Reason::Full`](crate::Reason::Full), while this many are
    /// [`pending`](Self::pending). The default is 1,048,576. A series is never refused its next
    /// run.
    pub fn max_pending(mut self, timers: usize) -> Self {
        self.max_pending = timers;
        self
    }

    /// What the fixed rates started from now on do after a stall. The default is to skip.
    pub fn missed_ticks(mut self, missed_ticks: MissedTicks) -> Self {
        self.missed_ticks = missed_ticks;
        self
    }

    /// Delays the first run of each series started from now on by a random time of its own, from
    /// zero to `most`, so that series which begin together do not run in step. The default is zero.
    ///
    /// A series keeps its period, and one-off timers are not moved. With `most` equal to the period,
    /// the runs spread over all of it.
    ///
    /// ```
    /// use std::time::Duration;
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    ///
    /// let period = Duration::from_secs(30);
    /// let scheduler = ringpool::Scheduler::new(&pool)?.jitter(period);
    /// for host in 0..400 {
    ///     scheduler.at_fixed_rate(Duration::ZERO, period, move || println!("checking {host}"))?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn jitter(mut self, most: Duration) -> Self {
        self.jitter = most;
        self
    }

    /// Runs `task` once, no sooner than `delay` from now.
    ///
    /// [Cancelling](JoinHandle::cancel) a pending timer drops its closure, and frees its share of
    /// [`max_pending`](Self::max_pending), at once.
    ///
    /// # Errors
    /// If the pool is shut down, or [`max_pending`](Self::max_pending) timers are pending. The error
    /// holds `task`.
    pub fn schedule<F, T>(&self, delay: Duration, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let due = Tick::now().after(delay);
        let context = self.queue.executor.pool.hooks.propagation.capture();
        let added = self.queue.add(
            (due, self.max_pending),
            context,
            (task, Name::of::<F>()),
            |task| task(),
            identity,
        );
        added.map_err(|(cause, task)| self.refuse(cause, task))
    }

    /// Runs `task` after `first`, and then at every whole `period` from that moment, without drift.
    ///
    /// Runs never overlap: see [`MissedTicks`]. A `period` of zero is refused with
    /// [`Reason::ZeroPeriod`](crate::Reason::ZeroPeriod).
    ///
    /// # Errors
    /// As for [`schedule`](Self::schedule), or if the period is zero.
    #[doc(alias = "scheduleAtFixedRate")]
    pub fn at_fixed_rate<F>(
        &self,
        first: Duration,
        period: Duration,
        task: F,
    ) -> Result<Periodic, Rejected<F>>
    where
        F: FnMut() + Send + 'static,
    {
        self.repeat(first, Cadence::Rate(period, self.missed_ticks), task)
    }

    /// Runs `task` after `first`, and then `delay` after the end of each run.
    ///
    /// A `delay` of zero is refused with [`Reason::ZeroPeriod`](crate::Reason::ZeroPeriod).
    ///
    /// # Errors
    /// As for [`schedule`](Self::schedule), or if the period is zero.
    #[doc(alias = "scheduleWithFixedDelay")]
    pub fn with_fixed_delay<F>(
        &self,
        first: Duration,
        delay: Duration,
        task: F,
    ) -> Result<Periodic, Rejected<F>>
    where
        F: FnMut() + Send + 'static,
    {
        self.repeat(first, Cadence::Delay(delay), task)
    }

    /// Timers that are neither cancelled nor yet with the pool. A series has one between runs.
    pub fn pending(&self) -> usize {
        self.queue.pending()
    }

    fn repeat<F>(&self, first: Duration, cadence: Cadence, task: F) -> Result<Periodic, Rejected<F>>
    where
        F: FnMut() + Send + 'static,
    {
        if let Cadence::Rate(Duration::ZERO, _) | Cadence::Delay(Duration::ZERO) = cadence {
            return Err(self.refuse(Cause::ZeroPeriod, task));
        }
        let due = Tick::now().after(first).after(self.draw_jitter());
        Periodic::start(Arc::clone(&self.queue), self.max_pending, due, cadence, task)
            .map_err(|(cause, task)| self.refuse(cause, task))
    }

    fn draw_jitter(&self) -> Duration {
        if self.jitter.is_zero() {
            return Duration::ZERO;
        }
        // Each `RandomState` has keys of its own, so it hashes the same value to a new number.
        let random = RandomState::new().hash_one(());
        let most = u64::try_from(self.jitter.as_nanos()).unwrap_or(u64::MAX);
        Duration::from_nanos(random % most.saturating_add(1))
    }

    #[cold]
    fn refuse<F>(&self, cause: Cause, task: F) -> Rejected<F> {
        let executor = &self.queue.executor;
        match cause {
            Cause::ShutDown => submit::refuse(executor, None, cause),
            // The scheduler's own refusals say nothing about the pool, which does not count them.
            _ => Rejected::new(executor.target().subject.clone(), cause, None),
        }
        .with(task)
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl UnwindSafe for Scheduler {}
impl RefUnwindSafe for Scheduler {}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler")
            .field("pool", &self.queue.executor.pool.options.name)
            .field("pending", &self.pending())
            .field("max_pending", &self.max_pending)
            .field("missed_ticks", &self.missed_ticks)
            .field("jitter", &self.jitter)
            .finish_non_exhaustive()
    }
}
