//! What a running pool's settings are, as a `Config`, and what a `Config` makes of them.

use super::lane::{LaneSettings, check_capacities};
use super::live::{Config, Settings};
use super::options::Options;
use crate::error::BuildError;

/// The settings that a handle shows. `handle` is its lane's index, or `None` for the pool's own.
pub(crate) fn shown(lanes: &[LaneSettings], options: &Options, handle: Option<u8>) -> Config {
    if let Some(lane) = handle {
        return Config::from(&lanes[usize::from(lane)].1);
    }
    let own = |(name, settings): &LaneSettings| (name.clone(), Config::from(settings).of_lane());
    Config {
        name: Some(options.name.to_string()),
        growth: Some(options.growth),
        prestart: Some(options.prestart),
        lanes: lanes[1..].iter().map(own).collect(),
        ..Config::from(&lanes[0].1)
    }
}

/// Each lane's settings after a reload on `handle`: a lane's index, or `None` for the pool's own.
///
/// It drops no rejection handler that its arguments do not also hold, so a lock may be held.
pub(crate) fn reloaded(
    lanes: &[LaneSettings],
    options: &Options,
    handle: Option<u8>,
    change: &Config,
) -> Result<Vec<Settings>, BuildError> {
    let change = match handle {
        Some(lane) => &change.clone().for_lane(&lanes[usize::from(lane)].0),
        None => change,
    };
    change.check_keeps(options)?;
    let names: Vec<&String> = lanes.iter().map(|(name, _)| name).collect();
    if let Some(unknown) = change.lanes.keys().find(|name| !names.contains(name)) {
        let allowed = format!("one that the pool was built with: {names:?}");
        return Err(BuildError::invalid("lane", unknown, allowed));
    }
    let mut all = Vec::new();
    for (index, (name, old)) in lanes.iter().enumerate() {
        let shared = if index == 0 { change.clone() } else { change.of_threads() };
        let new = shared.over(old)?;
        all.push(match change.lanes.get(name) {
            Some(own) => own.over_lane(name, &new, options)?,
            None => new,
        });
    }
    check_capacities(all.iter())?;
    Ok(all)
}

impl Config {
    /// A change to the pool that gives these settings to one lane.
    pub(crate) fn for_lane(self, name: &str) -> Self {
        Self { lanes: [(name.to_owned(), self)].into(), ..Self::default() }
    }

    /// The settings that result from changing the lane `name`, which now has `base`. Those of the
    /// whole pool may be repeated, but not changed.
    pub(super) fn over_lane(
        &self,
        name: &str,
        base: &Settings,
        options: &Options,
    ) -> Result<Settings, BuildError> {
        let checked = self.check_keeps(options).and_then(|()| self.check_keeps_the_rest(base));
        checked.and_then(|()| self.of_lane().over(base)).map_err(|error| error.in_lane(name))
    }

    fn check_keeps(&self, options: &Options) -> Result<(), BuildError> {
        let why = "it cannot change once the pool is built";
        check_same("name", self.name.as_deref(), &*options.name, why)?;
        check_same("growth", self.growth, options.growth, why)?;
        check_same("prestart", self.prestart, options.prestart, why)
    }

    /// Passes a lane's settings if they leave the threads and the other lanes alone.
    fn check_keeps_the_rest(&self, base: &Settings) -> Result<(), BuildError> {
        if !self.lanes.is_empty() {
            let allowed = "left out: only the pool has lanes".into();
            return Err(BuildError::invalid("lanes", self.lanes.keys(), allowed));
        }
        let why = "the threads are the whole pool's";
        let (core, max) = (self.core_threads, self.max_threads);
        check_same(self.name_for("max_threads", max), max, base.limits.max, why)?;
        check_same(self.name_for("core_threads", core), core, base.limits.core, why)?;
        check_same("keep_alive", self.keep_alive, base.keep_alive, why)?;
        check_same("core_timeout", self.core_timeout, base.core_timeout, why)
    }
}

fn check_same<T: PartialEq + std::fmt::Debug>(
    setting: &'static str,
    given: Option<T>,
    present: T,
    why: &str,
) -> Result<(), BuildError> {
    match given {
        Some(given) if given != present => {
            Err(BuildError::invalid(setting, given, format!("{present:?} or left out: {why}")))
        }
        _ => Ok(()),
    }
}
