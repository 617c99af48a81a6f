//! Settings as a user names them, and those that can change while a pool runs, in full.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZero;
use std::time::Duration;

use super::limits::{Growth, Limits, MAX_PLACES, MAX_THREADS};
use super::policy::Policy;
use crate::error::BuildError;

/// The largest weight of a lane.
const MAX_WEIGHT: u32 = 10_000;

/// A pool's settings as plain data, such as a configuration file gives. `None` changes nothing.
///
/// Pass it to [`Builder::config`](crate::Builder::config) or
/// [`Executor::reload`](crate::Executor::reload). Each field is the setting of that name.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Config {
    /// The pool's name. A reload cannot change it.
    pub name: Option<String>,
    /// Whether a busy pool first queues or first grows. A reload cannot change it.
    pub growth: Option<Growth>,
    /// Whether `build` starts the core threads. A reload cannot change it.
    pub prestart: Option<bool>,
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
    /// How long a task may queue before it expires, above zero. `Duration::MAX` is off.
    pub max_queue_wait: Option<Duration>,
    /// The longest that a task should queue, above zero. `Duration::MAX` is off.
    pub target_delay: Option<Duration>,
    /// A lane's share of the threads' time, from 1 to 10,000.
    pub weight: Option<u32>,
    /// How many of a lane's tasks may run at once, from 1 to 65,535, which is no cap.
    pub max_running: Option<usize>,
    /// Each [lane](crate::Lane)'s own settings, by its name. `build` adds these lanes, and `reload`
    /// changes them. The fields above are the default lane's.
    pub lanes: BTreeMap<String, Config>,
    /// What was given as `threads`, so that an error can use that name. It sets nothing.
    pub(crate) given_as_threads: Option<usize>,
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("name", &self.name)
            .field("growth", &self.growth)
            .field("prestart", &self.prestart)
            .field("core_threads", &self.core_threads)
            .field("max_threads", &self.max_threads)
            .field("queue_capacity", &self.queue_capacity)
            .field("keep_alive", &self.keep_alive)
            .field("core_timeout", &self.core_timeout)
            .field("policy", &self.policy)
            .field("max_queue_wait", &self.max_queue_wait)
            .field("target_delay", &self.target_delay)
            .field("weight", &self.weight)
            .field("max_running", &self.max_running)
            .field("lanes", &self.lanes)
            .finish()
    }
}

/// The live settings in full, and known to be valid.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) limits: Limits,
    pub(crate) keep_alive: Duration,
    pub(crate) core_timeout: bool,
    pub(crate) policy: Policy,
    pub(crate) max_queue_wait: Duration,
    pub(crate) target_delay: Duration,
    pub(crate) weight: u32,
    pub(crate) max_running: usize,
    chosen: Chosen,
}

/// Which thread counts the user has ever set. One that never was gives way to the other.
#[derive(Clone, Copy, Debug)]
struct Chosen {
    core: bool,
    max: bool,
}

impl From<&Settings> for Config {
    fn from(settings: &Settings) -> Self {
        Self {
            core_threads: Some(settings.limits.core),
            max_threads: Some(settings.limits.max),
            queue_capacity: Some(settings.limits.capacity),
            keep_alive: Some(settings.keep_alive),
            core_timeout: Some(settings.core_timeout),
            policy: Some(settings.policy.clone()),
            max_queue_wait: Some(settings.max_queue_wait),
            target_delay: Some(settings.target_delay),
            weight: Some(settings.weight),
            max_running: Some(settings.max_running),
            ..Self::default()
        }
    }
}

/// The CPUs that the calling thread may use, or the whole CPUs in its cgroup's quota if fewer.
pub(crate) fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS)
}

impl Config {
    /// Both core and maximum.
    pub(crate) fn threads(threads: usize) -> Self {
        let both = Some(threads);
        Self { core_threads: both, max_threads: both, given_as_threads: both, ..Self::default() }
    }

    /// The name under which the user gave `count`, the value of the thread count `setting`.
    pub(super) fn name_for(&self, setting: &'static str, count: Option<usize>) -> &'static str {
        if count.is_some() && count == self.given_as_threads { "threads" } else { setting }
    }

    /// These settings, with `base` for those that are not named.
    pub(crate) fn or(self, base: Self) -> Self {
        let mut lanes = base.lanes;
        for (name, lane) in self.lanes {
            let base = lanes.remove(&name).unwrap_or_default();
            lanes.insert(name, lane.or(base));
        }
        Self {
            name: self.name.or(base.name),
            growth: self.growth.or(base.growth),
            prestart: self.prestart.or(base.prestart),
            lanes,
            given_as_threads: self.given_as_threads.or(base.given_as_threads),
            core_threads: self.core_threads.or(base.core_threads),
            max_threads: self.max_threads.or(base.max_threads),
            queue_capacity: self.queue_capacity.or(base.queue_capacity),
            keep_alive: self.keep_alive.or(base.keep_alive),
            core_timeout: self.core_timeout.or(base.core_timeout),
            policy: self.policy.or(base.policy),
            max_queue_wait: self.max_queue_wait.or(base.max_queue_wait),
            target_delay: self.target_delay.or(base.target_delay),
            weight: self.weight.or(base.weight),
            max_running: self.max_running.or(base.max_running),
        }
    }

    /// The settings of a new pool.
    pub(crate) fn over_defaults(self) -> Result<Settings, BuildError> {
        // A core count that is given alone is also the maximum, even below the CPU count.
        let max = self.core_threads.map_or_else(cpus, least_max_for);
        let chosen = Chosen { core: self.core_threads.is_some(), max: self.max_threads.is_some() };
        self.over(&Settings {
            limits: Limits { core: cpus(), max, capacity: 1024 },
            keep_alive: Duration::from_secs(60),
            core_timeout: false,
            policy: Policy::Abort,
            max_queue_wait: Duration::MAX,
            target_delay: Duration::MAX,
            weight: 1,
            max_running: MAX_THREADS,
            chosen,
        })
    }

    /// The settings that result from changing `base`, if they are valid.
    pub(crate) fn over(self, base: &Settings) -> Result<Settings, BuildError> {
        // What `Executor::config` wrote chooses nothing, or reloading it would be a change.
        let chooses = !self.repeats_threads_of(base);
        let chosen = Chosen {
            core: base.chosen.core || (chooses && self.core_threads.is_some()),
            max: base.chosen.max || (chooses && self.max_threads.is_some()),
        };
        let mut core = self.core_threads.unwrap_or(base.limits.core);
        let mut max = self.max_threads.unwrap_or(base.limits.max);
        if !chosen.max {
            max = max.max(least_max_for(core));
        } else if !chosen.core {
            core = core.min(max);
        }
        BuildError::check(self.name_for("max_threads", self.max_threads), max, 1, MAX_THREADS)?;
        if core > max {
            let setting = self.name_for("core_threads", self.core_threads);
            return Err(BuildError::invalid(
                setting,
                core,
                format!("from 0 to max_threads ({max})"),
            ));
        }
        let capacity = self.queue_capacity.unwrap_or(base.limits.capacity);
        let settings = Settings {
            limits: Limits { core, max, capacity },
            keep_alive: self.keep_alive.unwrap_or(base.keep_alive),
            core_timeout: self.core_timeout.unwrap_or(base.core_timeout),
            policy: self.policy.unwrap_or_else(|| base.policy.clone()),
            max_queue_wait: self.max_queue_wait.unwrap_or(base.max_queue_wait),
            target_delay: self.target_delay.unwrap_or(base.target_delay),
            weight: self.weight.unwrap_or(base.weight),
            max_running: self.max_running.unwrap_or(base.max_running),
            chosen,
        };
        settings.check()?;
        Ok(settings)
    }

    /// Whether this names every setting about threads, and each with the value that `base` has.
    fn repeats_threads_of(&self, base: &Settings) -> bool {
        (self.core_threads, self.max_threads) == (Some(base.limits.core), Some(base.limits.max))
            && (self.keep_alive, self.core_timeout)
                == (Some(base.keep_alive), Some(base.core_timeout))
    }
}

/// The lowest valid maximum that has room for `core` threads, or else the highest there is.
fn least_max_for(core: usize) -> usize {
    core.clamp(1, MAX_THREADS)
}

impl Settings {
    /// What a new lane starts from: the threads, the capacity and the policy, and nothing else.
    pub(super) fn for_another_lane(&self) -> Self {
        let (max_queue_wait, target_delay) = (Duration::MAX, Duration::MAX);
        Self { max_queue_wait, target_delay, weight: 1, max_running: MAX_THREADS, ..self.clone() }
    }

    fn check(&self) -> Result<(), BuildError> {
        BuildError::check("queue_capacity", self.limits.capacity, 0, MAX_PLACES)?;
        if let Policy::NewThread { limit } = self.policy {
            BuildError::check("the limit of policy NewThread", limit, 0, MAX_THREADS)?;
        }
        for (setting, delay) in
            [("max_queue_wait", self.max_queue_wait), ("target_delay", self.target_delay)]
        {
            if delay.is_zero() {
                return Err(BuildError::invalid(setting, delay, "above zero".into()));
            }
        }
        BuildError::check("weight", self.weight as usize, 1, MAX_WEIGHT as usize)?;
        BuildError::check("max_running", self.max_running, 1, MAX_THREADS)
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use super::*;

    type Sizes = (Option<usize>, Option<usize>);

    /// Core and maximum, of a pool that is built with `first` and then changed by each of `later`.
    fn after(first: Sizes, later: &[Sizes]) -> Result<(usize, usize), String> {
        let config =
            |(core_threads, max_threads)| Config { core_threads, max_threads, ..Config::default() };
        let built = config(first).over_defaults().unwrap();
        let last = later.iter().try_fold(built, |base, &sizes| config(sizes).over(&base));
        last.map(|last| (last.limits.core, last.limits.max)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_size_that_was_never_set_gives_way_to_the_other() {
        let (core, max) = (|n| (Some(n), None), |n| (None, Some(n)));
        assert_eq!(after(core(4), &[core(8)]), Ok((8, 8)));
        assert_eq!(after(core(4), &[core(8), core(9), core(2)]), Ok((2, 9)));
        assert_eq!(after((None, None), &[core(5000)]), Ok((5000, 5000)));
        assert_eq!(after(max(5000), &[max(1)]), Ok((1, 1)));
        assert_eq!(after(max(5000), &[max(1), max(7)]), Ok((1, 7)));
    }

    #[test]
    fn a_size_that_was_ever_set_stays() {
        let (core, max) = (|n| (Some(n), None), |n| (None, Some(n)));
        let refused = Err("core_threads is 8, but must be from 0 to max_threads (6)".into());
        assert_eq!(after(max(6), &[core(8)]), refused);
        assert_eq!(after(core(8), &[max(6)]), refused);
        assert_eq!(after(core(4), &[max(6), (None, None), core(8)]), refused);
    }

    #[test]
    fn the_delay_and_lane_settings_have_defaults_and_keep_their_values() {
        let read = |settings: &Settings| {
            let config = Config::from(settings);
            (config.max_queue_wait, config.target_delay, config.weight, config.max_running)
        };
        let (defaults, off) = (Config::default().over_defaults().unwrap(), Some(Duration::MAX));
        assert_eq!(read(&defaults), (off, off, Some(1), Some(65_535)));

        let least = Some(Duration::from_nanos(1));
        let expected = (least, least, Some(10_000), Some(1));
        let (max_queue_wait, target_delay, weight, max_running) = expected;
        let change =
            Config { max_queue_wait, target_delay, weight, max_running, ..Config::default() };
        let changed = Config::default().or(change).over(&defaults).unwrap();
        assert_eq!(
            read(&Config::default().over(&Settings { policy: Policy::Abort, ..changed }).unwrap()),
            expected
        );
    }

    #[test]
    fn a_bad_delay_or_lane_setting_is_named() {
        let error = |change: &dyn Fn(&mut Config)| {
            let mut config = Config::default();
            change(&mut config);
            config.over_defaults().unwrap_err().to_string()
        };
        let expected = "target_delay is 0ns, but must be above zero";
        assert_eq!(error(&|config| config.target_delay = Some(Duration::ZERO)), expected);
        let expected = "max_queue_wait is 0ns, but must be above zero";
        assert_eq!(error(&|config| config.max_queue_wait = Some(Duration::ZERO)), expected);
        for bad in [0, 10_001] {
            let expected = format!("weight is {bad}, but must be from 1 to 10000");
            assert_eq!(error(&|config| config.weight = Some(bad)), expected);
        }
        for bad in [0, 65_536] {
            let expected = format!("max_running is {bad}, but must be from 1 to 65535");
            assert_eq!(error(&|config| config.max_running = Some(bad)), expected);
        }
    }
}
