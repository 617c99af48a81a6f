//! The `serde` feature: settings are read as people type them, and written in one spelling.

mod duration;
mod policy;
mod scalar;

use std::fmt;

use serde::de::{Error as _, MapAccess, Visitor};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::live::Config;
use super::policy::Policy;
use crate::stats::RunState;
use duration::{Limit, Period};
use scalar::{Count, Flag, Name, Nullable, value_of};

const FIELDS: &[&str] = &[
    "threads",
    "core_threads",
    "max_threads",
    "queue_capacity",
    "keep_alive",
    "core_timeout",
    "max_queue_wait",
    "target_delay",
    "weight",
    "max_running",
    "policy",
];

/// Reads any of the fields, with durations such as `"250ms"`. `threads` stands for whichever of
/// `core_threads` and `max_threads` is not given. Names ignore letter case, `_` and `-`, and any
/// value may be a string. An error names the unknown or bad field; ranges are checked when the
/// settings are applied.
///
/// ```
/// # let pool = ringpool::Builder::fixed(2).build()?;
/// pool.reload(toml::from_str("threads = 8\npolicy = { wait = '250ms' }")?)?;
/// assert_eq!(pool.stats().max_threads, 8);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_struct("Config", FIELDS, ConfigVisitor)
    }
}

struct ConfigVisitor;

impl<'de> Visitor<'de> for ConfigVisitor {
    type Value = Config;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a pool's settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Config, A::Error> {
        let (mut config, mut threads, mut seen) = (Config::default(), None, Vec::new());
        while let Some(field) = map.next_key_seed(Name::Field(FIELDS))? {
            if seen.contains(&field) {
                return Err(A::Error::duplicate_field(field));
            }
            seen.push(field);
            // Reads the value in its written form. A null names nothing.
            macro_rules! read {
                ($form:ident) => {
                    value_of::<Nullable<_>, _>(field, &mut map)?.0.map(|$form(value)| value)
                };
            }
            match field {
                "threads" => threads = read!(Count),
                "core_threads" => config.core_threads = read!(Count),
                "max_threads" => config.max_threads = read!(Count),
                "queue_capacity" => config.queue_capacity = read!(Count),
                "keep_alive" => config.keep_alive = read!(Period),
                "core_timeout" => config.core_timeout = read!(Flag),
                "max_queue_wait" => config.max_queue_wait = read!(Limit),
                "target_delay" => config.target_delay = read!(Limit),
                "weight" => config.weight = read!(Count),
                "max_running" => config.max_running = read!(Count),
                "policy" => config.policy = value_of::<Nullable<_>, _>(field, &mut map)?.0,
                _ => unreachable!("`{field}` is in FIELDS, but is not read"),
            }
        }
        Ok(config.or(Config { core_threads: threads, max_threads: threads, ..Config::default() }))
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
