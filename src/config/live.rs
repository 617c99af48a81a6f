//! The settings that can change while a pool runs, as a user names them.

use std::num::NonZero;
use std::time::Duration;

use super::limits::{Limits, MAX_PLACES, MAX_THREADS};
use super::policy::Policy;
use crate::error::BuildError;

/// The live settings as plain data, such as a configuration file gives. `None` changes nothing.
///
/// Pass it to [`Builder::config`](crate::Builder::config) or
/// [`Executor::reload`](crate::Executor::reload). Each field is the builder's method of that name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// Threads kept while idle.
    pub core_threads: Option<usize>,
    /// The most threads.
    pub max_threads: Option<usize>,
    /// Tasks that may wait for a thread.
    pub queue_capacity: Option<usize>,
    /// How long a surplus thread stays idle before it ends.
    pub keep_alive: Option<Duration>,
    /// Whether core threads end after `keep_alive` too.
    pub core_timeout: Option<bool>,
    /// What a full pool does.
    pub policy: Option<Policy>,
}

/// The live settings in full, and known to be valid.
#[derive(Clone, Debug)]
pub(crate) struct Settings<P = Policy> {
    pub(crate) limits: Limits,
    pub(crate) keep_alive: Duration,
    pub(crate) core_timeout: bool,
    pub(crate) policy: P,
}

impl<P> Settings<P> {
    /// The same, with another policy.
    pub(crate) fn with<Q>(&self, policy: Q) -> Settings<Q> {
        let Self { limits, keep_alive, core_timeout, .. } = *self;
        Settings { limits, keep_alive, core_timeout, policy }
    }
}

/// The CPUs that this process may use, as far as the standard library can tell.
pub(crate) fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS)
}

impl Config {
    /// These settings, with `base` for those that are not named.
    pub(crate) fn or(self, base: Self) -> Self {
        Self {
            core_threads: self.core_threads.or(base.core_threads),
            max_threads: self.max_threads.or(base.max_threads),
            queue_capacity: self.queue_capacity.or(base.queue_capacity),
            keep_alive: self.keep_alive.or(base.keep_alive),
            core_timeout: self.core_timeout.or(base.core_timeout),
            policy: self.policy.or(base.policy),
        }
    }

    /// The settings of a new pool.
    pub(crate) fn over_defaults(self) -> Result<Settings, BuildError> {
        let (core, max) = match (self.core_threads, self.max_threads) {
            (Some(core), max) => (core, max.unwrap_or(core.clamp(1, MAX_THREADS))),
            (None, Some(max)) => (cpus().min(max), max),
            (None, None) => (cpus(), cpus()),
        };
        self.over(&Settings {
            limits: Limits { core, max, capacity: 1024 },
            keep_alive: Duration::from_secs(60),
            core_timeout: false,
            policy: Policy::Abort,
        })
    }

    /// The settings that result from changing `base`, if they are valid.
    pub(crate) fn over(self, base: &Settings) -> Result<Settings, BuildError> {
        let core = self.core_threads.unwrap_or(base.limits.core);
        let max = self.max_threads.unwrap_or(base.limits.max);
        let capacity = self.queue_capacity.unwrap_or(base.limits.capacity);
        let policy = self.policy.unwrap_or_else(|| base.policy.clone());

        BuildError::check("max_threads", max, 1, MAX_THREADS)?;
        if core > max {
            let allowed = format!("from 0 to max_threads ({max})");
            return Err(BuildError::invalid("core_threads", core, allowed));
        }
        BuildError::check("queue_capacity", capacity, 0, MAX_PLACES)?;
        if let Policy::NewThread { limit } = policy {
            BuildError::check("the limit of policy NewThread", limit, 0, MAX_THREADS)?;
        }
        Ok(Settings {
            limits: Limits { core, max, capacity },
            keep_alive: self.keep_alive.unwrap_or(base.keep_alive),
            core_timeout: self.core_timeout.unwrap_or(base.core_timeout),
            policy,
        })
    }
}
