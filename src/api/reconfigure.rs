//! Changing a running pool's settings.

use std::time::Duration;

use crate::config::{Config, Policy, shown};
use crate::error::BuildError;
use crate::pool::{Executor, resize};

/// # Live changes
impl Executor {
    /// Begins a change of settings. It is all or nothing, and what it does not name stays.
    ///
    /// No accepted task is lost or reordered, even if the queue shrinks below its backlog. Raising
    /// core starts threads for a backlog. Above a lowered maximum, threads leave after their
    /// current task.
    ///
    /// Settings about threads are the whole pool's. The rest are those of this handle's
    /// [lane](Self::lane), which for the pool's own handle is the default one.
    ///
    /// ```
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    /// pool.reconfigure().core_threads(8).max_threads(16).queue_capacity(64).apply()?;
    /// assert_eq!(pool.stats().max_threads, 16);
    /// # Ok::<(), ringpool::BuildError>(())
    /// ```
    pub fn reconfigure(&self) -> Reconfigure<'_> {
        Reconfigure { executor: self, change: Config::default() }
    }

    /// Applies the settings that `config` names, all or nothing, and keeps the rest.
    ///
    /// On the pool's own handle it changes the threads, the default lane and each of
    /// [`config.lanes`](Config::lanes). On a [lane](Self::lane)'s handle it changes only that lane.
    ///
    /// ```
    /// use ringpool::{Builder, Lane};
    ///
    /// let pool = Builder::fixed(2).lane("batch", Lane::new()).build()?;
    /// let mut config = pool.config();
    /// config.max_threads = Some(8);
    /// config.lanes.get_mut("batch").unwrap().queue_capacity = Some(10_000);
    /// pool.reload(config)?;
    /// assert_eq!(pool.lane("batch").unwrap().stats().queue_capacity, 10_000);
    /// # Ok::<(), ringpool::BuildError>(())
    /// ```
    ///
    /// # Errors
    /// If a setting is out of range, a lane is unknown, or the name, growth or prestart differs from
    /// the pool's. For a lane, also if a setting about threads differs. Nothing has changed then.
    pub fn reload(&self, config: Config) -> Result<(), BuildError> {
        resize::reconfigure(self, config)
    }

    /// The present settings: of the whole pool, or on a [lane](Self::lane)'s handle, of the threads
    /// and that lane. To [`reload`](Self::reload) them changes nothing.
    pub fn config(&self) -> Config {
        shown(&resize::settings(&self.pool), &self.pool.options, self.lane)
    }
}

/// A change of settings. See [`Executor::reconfigure`].
#[derive(Debug)]
#[must_use = "nothing changes until `apply`"]
pub struct Reconfigure<'a> {
    executor: &'a Executor,
    change: Config,
}

impl Reconfigure<'_> {
    /// Threads kept while idle. A value above the maximum raises that if it was never set, and is
    /// otherwise an error.
    #[doc(alias = "setCorePoolSize")]
    pub fn core_threads(mut self, threads: usize) -> Self {
        self.change.core_threads = Some(threads);
        self
    }

    /// The most threads. A value below core lowers that if it was never set, and is otherwise an
    /// error.
    #[doc(alias = "setMaximumPoolSize")]
    pub fn max_threads(mut self, threads: usize) -> Self {
        self.change.max_threads = Some(threads);
        self
    }

    /// Both core and maximum.
    pub fn threads(self, threads: usize) -> Self {
        self.config(Config::threads(threads))
    }

    /// See [`Builder::queue_capacity`](crate::Builder::queue_capacity).
    pub fn queue_capacity(mut self, tasks: usize) -> Self {
        self.change.queue_capacity = Some(tasks);
        self
    }

    /// See [`Builder::keep_alive`](crate::Builder::keep_alive). It applies to threads that are
    /// already idle.
    #[doc(alias = "setKeepAliveTime")]
    pub fn keep_alive(mut self, idle_for: Duration) -> Self {
        self.change.keep_alive = Some(idle_for);
        self
    }

    /// See [`Builder::core_timeout`](crate::Builder::core_timeout).
    pub fn core_timeout(mut self, allowed: bool) -> Self {
        self.change.core_timeout = Some(allowed);
        self
    }

    /// See [`Policy`]. Submitters that are already waiting for room go on waiting.
    #[doc(alias = "setRejectedExecutionHandler")]
    pub fn policy(mut self, policy: Policy) -> Self {
        self.change.policy = Some(policy);
        self
    }

    /// See [`Builder::max_queue_wait`](crate::Builder::max_queue_wait). `Duration::MAX` turns it
    /// off. Tasks that are already in the pool keep their deadlines.
    pub fn max_queue_wait(mut self, wait: Duration) -> Self {
        self.change.max_queue_wait = Some(wait);
        self
    }

    /// See [`Builder::target_delay`](crate::Builder::target_delay). `Duration::MAX` turns it off.
    pub fn target_delay(mut self, delay: Duration) -> Self {
        self.change.target_delay = Some(delay);
        self
    }

    /// See [`Lane::weight`](crate::Lane::weight).
    pub fn weight(mut self, weight: u32) -> Self {
        self.change.weight = Some(weight);
        self
    }

    /// See [`Lane::max_running`](crate::Lane::max_running). Tasks that are running go on. 65,535 lifts the cap.
    pub fn max_running(mut self, tasks: usize) -> Self {
        self.change.max_running = Some(tasks);
        self
    }

    /// Every setting that `config` names.
    pub fn config(mut self, config: impl Into<Config>) -> Self {
        self.change = config.into().or(self.change);
        self
    }

    /// Makes the change. If the resulting settings are not valid, nothing changes.
    ///
    /// # Errors
    /// If a setting is out of range or cannot change, or a lane is unknown.
    pub fn apply(self) -> Result<(), BuildError> {
        let Self { executor, change } = self;
        if executor.lane.is_none() {
            return executor.reload(change);
        }
        // Only the pool's own handle changes threads. The lane's part then merely repeats them.
        let change = change.of_threads().or(change.for_lane(&executor.target().name));
        Executor { pool: executor.pool.clone(), lane: None }.reload(change)
    }
}
