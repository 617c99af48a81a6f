//! What a user can tell a full pool to do.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{Executor, Offer};

/// What a full, running pool does with one more task.
///
/// A pool that has threads but fails to start another counts as full. If the policy then refuses,
/// the reason is `SpawnFailed`. After shutdown no policy applies: every call hands the closure
/// back.
///
/// For a [key](crate::Keyed) with concurrency 1, every policy but `Wait` and `AbortWithReport` acts as
/// `Abort`.
#[derive(Clone, Default)]
#[non_exhaustive]
#[doc(alias = "RejectedExecutionHandler")]
pub enum Policy {
    /// Hands the closure back with [`Reason::Full`](crate::Reason::Full), or `KeyFull`.
    #[default]
    #[doc(alias = "AbortPolicy")]
    Abort,
    /// Runs the task on the caller, without the task hooks. A panic is caught, as on a worker.
    ///
    /// The task counts against its lane's `max_running` and its key's concurrency. If they do not allow
    /// it, this acts as `Wait(Duration::MAX)`.
    #[doc(alias = "CallerRunsPolicy")]
    CallerRuns,
    /// Drops the new task. The call succeeds, and the handle resolves as `Discarded`.
    #[doc(alias = "DiscardPolicy")]
    Discard,
    /// Drops the oldest queued task to make room. It drops the new one instead if there is nothing
    /// to evict, or if the oldest is a forced task, or one of `enqueue`, a batch, a timer or a key with
    /// concurrency 1. A key that has a backlog evicts only its own tasks.
    #[doc(alias = "DiscardOldestPolicy")]
    DiscardOldest,
    /// Runs the task on a temporary thread, with the thread hooks but not the task hooks.
    /// Termination waits for these threads. It refuses a task for which its lane's `max_running`, or its
    /// key's concurrency, leaves no turn.
    NewThread {
        /// How many may run at once, up to 65,535. Beyond that, the pool is full.
        limit: usize,
    },
    /// `Abort`, with the pool's figures in the error, and a warning through `log` at most once a
    /// second.
    AbortWithReport,
    /// Waits this long, in turn, for room, and then refuses. The task's
    /// [`start_by`](crate::TaskBuilder::start_by) ends the wait too. A place that comes free is given to
    /// the first waiter that could use it, so callers that do not wait find it taken.
    ///
    /// A caller is refused at once if every task that could free its room is blocked on the pool, itself
    /// included, and another thread would not help.
    Wait(Duration),
    /// Asks a handler. See [`Policy::custom`].
    Custom(Arc<dyn RejectionHandler>),
}

impl Policy {
    /// A policy of your own. For a closure, [`from_fn`](Self::from_fn) saves naming its types.
    ///
    /// This one spills to a second pool, and refuses when that is full too:
    ///
    /// ```
    /// use ringpool::{Builder, Executor, Offer, Policy, RejectionHandler};
    ///
    /// struct Spill(Executor);
    ///
    /// impl RejectionHandler for Spill {
    ///     fn rejected(&self, _: &Executor, offer: Offer<'_>) {
    ///         drop(offer.spill_to(&self.0));
    ///     }
    /// }
    ///
    /// let backup = Builder::fixed(1).name("backup").build()?;
    /// let spill = Policy::custom(Spill(backup.executor().clone()));
    /// let pool = Builder::fixed(1).queue_capacity(0).policy(spill).build()?;
    ///
    /// let (release, gate) = std::sync::mpsc::channel::<()>();
    /// pool.execute(move || drop(gate.recv()))?;
    /// let ran_on = pool.submit(|| std::thread::current().name().map(String::from))?.join()?;
    /// assert_eq!(ran_on.as_deref(), Some("backup-1"));
    /// # drop(release);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn custom(handler: impl RejectionHandler) -> Self {
        Self::Custom(Arc::new(handler))
    }

    /// [`custom`](Self::custom), for a closure.
    ///
    /// ```
    /// use ringpool::Policy;
    ///
    /// let by_size = Policy::from_fn(|pool, offer| match pool.stats().max_threads {
    ///     1 => offer.apply(Policy::CallerRuns),
    ///     _ => drop(offer),
    /// });
    /// ```
    pub fn from_fn(handler: impl Fn(&Executor, Offer<'_>) + Send + Sync + 'static) -> Self {
        Self::custom(handler)
    }
}

impl Policy {
    pub(crate) fn waits(&self) -> bool {
        matches!(self, Self::Wait(timeout) if !timeout.is_zero())
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Abort => f.write_str("Abort"),
            Self::CallerRuns => f.write_str("CallerRuns"),
            Self::Discard => f.write_str("Discard"),
            Self::DiscardOldest => f.write_str("DiscardOldest"),
            Self::NewThread { limit } => f.debug_struct("NewThread").field("limit", limit).finish(),
            Self::AbortWithReport => f.write_str("AbortWithReport"),
            Self::Wait(timeout) => f.debug_tuple("Wait").field(timeout).finish(),
            Self::Custom(_) => f.write_str("Custom(..)"),
        }
    }
}

/// Decides about a task that a full pool cannot take. Closures of the right shape are handlers.
///
/// It runs on the submitting thread, under no lock, so it may block without holding up any other
/// caller. If it panics, the panic goes to `on_panic` and a task that it had not taken is handed
/// back. It may submit to the same pool; handlers nested eight deep are skipped.
pub trait RejectionHandler: Send + Sync + 'static {
    /// Acts on `offer`, or drops it to hand the closure back, with the pool's own reason.
    #[doc(alias = "rejectedExecution")]
    fn rejected(&self, pool: &Executor, offer: Offer<'_>);
}

impl<F: Fn(&Executor, Offer<'_>) + Send + Sync + 'static> RejectionHandler for F {
    fn rejected(&self, pool: &Executor, offer: Offer<'_>) {
        self(pool, offer);
    }
}
