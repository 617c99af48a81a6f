//! The settings of one lane, and the checks on a pool's lanes together.

use std::time::Duration;

use super::limits::MAX_PLACES;
use super::live::{Config, Settings};
use super::options::Options;
use super::policy::Policy;
use crate::error::BuildError;

/// The lane that a pool's own handle submits to.
const DEFAULT_LANE: &str = "default";

const MAX_LANES: usize = 64;

/// A named queue with a bound of its own, served by its pool's threads.
///
/// A full lane never makes another refuse or wait for room, and order is first in, first out within
/// each. See [`Builder::lane`](crate::Builder::lane) and [`Executor::lane`](crate::Executor::lane).
///
/// ```
/// use ringpool::{Builder, Lane};
///
/// // However long its tasks are, the batch lane leaves three threads for requests.
/// let pool = Builder::fixed(4).lane("batch", Lane::new().max_running(1)).build()?;
/// let batch = pool.lane("batch").expect("it was added above");
/// assert_eq!(batch.submit(|| "reindexed")?.join()?, "reindexed");
/// assert_eq!(batch.stats().completed, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a lane does nothing until it is given to a builder"]
pub struct Lane(Config);

impl Lane {
    /// Weight 1, no cap, the builder's capacity and policy, and no delay settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lanes with a backlog share the threads' time in the ratio of their weights, from 1 to 10,000.
    /// An idle lane's share goes to the others, and earns it no credit.
    ///
    /// No weight protects a lane from the long tasks of another. [`max_running`](Self::max_running)
    /// does.
    pub fn weight(mut self, weight: u32) -> Self {
        self.0.weight = Some(weight);
        self
    }

    /// At most this many of the lane's tasks run at once, so that the other threads stay free for
    /// other lanes. It must be at least 1.
    ///
    /// It counts tasks on whatever thread, so those of `CallerRuns`, `NewThread` and `join_or_run` too.
    /// A task that waits for another lends that one its turn.
    pub fn max_running(mut self, tasks: usize) -> Self {
        self.0.max_running = Some(tasks);
        self
    }

    /// See [`Builder::queue_capacity`](crate::Builder::queue_capacity). The lanes' capacities may
    /// sum to at most 16,777,216.
    pub fn queue_capacity(mut self, tasks: usize) -> Self {
        self.0.queue_capacity = Some(tasks);
        self
    }

    /// What the lane does when it is full. A policy evicts only from its own lane.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.0.policy = Some(policy);
        self
    }

    /// See [`Builder::target_delay`](crate::Builder::target_delay).
    pub fn target_delay(mut self, delay: Duration) -> Self {
        self.0.target_delay = Some(delay);
        self
    }

    /// See [`Builder::max_queue_wait`](crate::Builder::max_queue_wait).
    pub fn max_queue_wait(mut self, wait: Duration) -> Self {
        self.0.max_queue_wait = Some(wait);
        self
    }
}

impl Config {
    /// Those of these settings that are about the threads, which all lanes share.
    pub(crate) fn of_threads(&self) -> Self {
        let Self { core_threads, max_threads, keep_alive, core_timeout, given_as_threads, .. } =
            *self;
        Self {
            core_threads,
            max_threads,
            keep_alive,
            core_timeout,
            given_as_threads,
            ..Self::default()
        }
    }

    /// Those of these settings that each lane has for itself.
    pub(super) fn of_lane(&self) -> Self {
        let Self { queue_capacity, max_queue_wait, target_delay, weight, max_running, .. } = *self;
        let policy = self.policy.clone();
        Self {
            queue_capacity,
            policy,
            max_queue_wait,
            target_delay,
            weight,
            max_running,
            ..Self::default()
        }
    }

    /// Takes out what is said here of the lane `name`, to fill in what `lane` does not say.
    pub(crate) fn move_into_lane(&mut self, name: &str, lane: Lane) -> Lane {
        Lane(lane.0.or(self.lanes.remove(name).unwrap_or_default()))
    }
}

pub(crate) type LaneSettings = (String, Settings);

/// The settings of each lane of a new pool: the default lane, those that were `added` one by one,
/// and those that only `config` names. Where both name a lane's setting, `config` wins.
pub(crate) fn lane_settings(
    options: &Options,
    mut config: Config,
    added: Vec<(String, Lane)>,
) -> Result<Vec<LaneSettings>, BuildError> {
    let mut lanes = Vec::new();
    for (name, Lane(own)) in added {
        let own = config.lanes.remove(&name).unwrap_or_default().or(own);
        lanes.push((name, own));
    }
    lanes.extend(std::mem::take(&mut config.lanes));
    BuildError::check("the number of lanes", lanes.len(), 0, MAX_LANES)?;

    let default = config.over_defaults()?;
    let inherited = default.for_another_lane();
    let mut all = vec![(DEFAULT_LANE.to_owned(), default)];
    for (number, (name, own)) in lanes.iter().enumerate() {
        if name.is_empty() || lanes[..number].iter().any(|(earlier, _)| earlier == name) {
            return Err(BuildError::invalid(
                "lane",
                name,
                "a name that is neither empty nor repeated".into(),
            ));
        }
        if name == DEFAULT_LANE {
            all[0].1 = own.over_lane(name, &all[0].1, options)?;
        } else {
            all.push((name.clone(), own.over_lane(name, &inherited, options)?));
        }
    }
    check_capacities(all.iter().map(|(_, settings)| settings))?;
    Ok(all)
}

pub(super) fn check_capacities<'a>(
    lanes: impl Iterator<Item = &'a Settings>,
) -> Result<(), BuildError> {
    let sum: usize = lanes.map(|settings| settings.limits.capacity).sum();
    if sum > MAX_PLACES {
        return Err(BuildError::invalid(
            "queue_capacity",
            sum,
            format!("at most {MAX_PLACES} for all lanes together"),
        ));
    }
    Ok(())
}
