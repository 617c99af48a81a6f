//! The `serde` feature: settings are read as people type them, and written in one spelling.

mod duration;
mod lanes;
mod policy;
mod scalar;

use std::convert::identity;
use std::fmt;

use serde::de::{Error as _, MapAccess, Visitor};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::live::Config;
use super::policy::Policy;
use crate::stats::RunState;
use duration::{Limit, Period};
use lanes::Lanes;
use scalar::{Count, Flag, Name, Optional, Order, Text, Threads, value_of};

/// Lists each field once, with its other spellings.
macro_rules! fields {
    ($($field:literal: $($other:literal),+;)*) => {
        const FIELDS: &[&str] = &[$($field),*];
        /// Under `#[serde(flatten)]`, serde passes on only these keys, and hides any other.
        const SPELLINGS: &[&str] = &[$($field, $($other),+),*];
    };
}

fields! {
    "name": "NAME";
    "growth": "GROWTH";
    "prestart": "PRESTART";
    "threads": "THREADS";
    "core_threads": "core-threads", "coreThreads", "CORE_THREADS", "CORE-THREADS";
    "max_threads": "max-threads", "maxThreads", "MAX_THREADS", "MAX-THREADS";
    "queue_capacity": "queue-capacity", "queueCapacity", "QUEUE_CAPACITY", "QUEUE-CAPACITY";
    "keep_alive": "keep-alive", "keepAlive", "KEEP_ALIVE", "KEEP-ALIVE";
    "core_timeout": "core-timeout", "coreTimeout", "CORE_TIMEOUT", "CORE-TIMEOUT";
    "max_queue_wait": "max-queue-wait", "maxQueueWait", "MAX_QUEUE_WAIT", "MAX-QUEUE-WAIT";
    "target_delay": "target-delay", "targetDelay", "TARGET_DELAY", "TARGET-DELAY";
    "weight": "WEIGHT";
    "max_running": "max-running", "maxRunning", "MAX_RUNNING", "MAX-RUNNING";
    "policy": "POLICY";
    "lanes": "LANES";
}

/// Reads any of the fields, with durations such as `"250ms"`. `threads` stands for whichever of
/// `core_threads` and `max_threads` is not given, and all three take `"auto"`, the number of CPUs.
///
/// Field names ignore letter case, `_` and `-`. Any value may be a string, and an empty one is as if
/// left out. An error names the unknown or bad field; ranges are checked when the settings are
/// applied.
///
/// ```
/// # let pool = ringpool::Builder::fixed(2).build()?;
/// pool.reload(toml::from_str("threads = 8\npolicy = { wait = '250ms' }")?)?;
/// assert_eq!(pool.stats().max_threads, 8);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_struct("Config", SPELLINGS, ConfigVisitor)
    }
}

struct ConfigVisitor;

impl<'de> Visitor<'de> for ConfigVisitor {
    type Value = Config;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a pool's settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Config, A::Error> {
        let (mut config, mut threads, mut lanes) = (Config::default(), None, None);
        while let Some(field) = map.next_key_seed(Name::Field(FIELDS))? {
            // Reads the value in its written form into `$slot`, unless it names nothing.
            macro_rules! read {
                ($slot:expr, $form:ident) => {
                    read!($slot, Optional<_>, |$form(value)| value)
                };
                ($slot:expr, $wrapper:ty, $unwrap:expr) => {
                    if let Some(value) = value_of::<$wrapper, _>(field, &mut map)?.0 {
                        if $slot.replace($unwrap(value)).is_some() {
                            return Err(A::Error::duplicate_field(field));
                        }
                    }
                };
            }
            match field {
                "name" => read!(config.name, Text, identity),
                "growth" => read!(config.growth, Order),
                "prestart" => read!(config.prestart, Flag),
                "threads" => read!(threads, Threads),
                "core_threads" => read!(config.core_threads, Threads),
                "max_threads" => read!(config.max_threads, Threads),
                "queue_capacity" => read!(config.queue_capacity, Count),
                "keep_alive" => read!(config.keep_alive, Period),
                "core_timeout" => read!(config.core_timeout, Flag),
                "max_queue_wait" => read!(config.max_queue_wait, Limit),
                "target_delay" => read!(config.target_delay, Limit),
                "weight" => read!(config.weight, Count),
                "max_running" => read!(config.max_running, Count),
                "policy" => read!(config.policy, Optional<Policy>, identity),
                "lanes" => read!(lanes, Lanes),
                _ => unreachable!("`{field}` is in FIELDS, but is not read"),
            }
        }
        config.lanes = lanes.unwrap_or_default();
        let Some(threads) = threads else { return Ok(config) };
        if config.core_threads.is_some() && config.max_threads.is_some() {
            return Err(A::Error::custom(
                "`threads` would have no effect, since both `core_threads` and `max_threads` are given",
            ));
        }
        Ok(config.or(Config::threads(threads)))
    }
}

/// Writes the fields that are `Some`, in a form that loads again.
///
/// A [`Policy::Custom`] is code, so it is left out. Reloading the result keeps a pool's handler.
impl Serialize for Config {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        // Some formats need the number of fields before the first of them.
        macro_rules! write_those_named {
            ($($field:ident: $value:expr,)*) => {{
                let named = 0 $(+ usize::from($value.is_some()))*;
                let mut fields = output.serialize_struct("Config", named)?;
                $(match $value {
                    Some(value) => fields.serialize_field(stringify!($field), &value)?,
                    None => fields.skip_field(stringify!($field))?,
                })*
                fields.end()
            }};
        }
        write_those_named! {
            name: self.name.as_ref(),
            growth: self.growth.map(Order),
            prestart: self.prestart,
            core_threads: self.core_threads,
            max_threads: self.max_threads,
            queue_capacity: self.queue_capacity,
            keep_alive: self.keep_alive.map(Period),
            core_timeout: self.core_timeout,
            max_queue_wait: self.max_queue_wait.map(Limit),
            target_delay: self.target_delay.map(Limit),
            weight: self.weight,
            max_running: self.max_running,
            policy: self.policy.as_ref().filter(|policy| !matches!(policy, Policy::Custom(_))),
            lanes: Some(&self.lanes).filter(|lanes| !lanes.is_empty()),
        }
    }
}

/// Writes the state as it is displayed, such as `"running"`.
impl Serialize for RunState {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests;
