//! The `serde` feature: settings come in, and the state goes out.

use std::fmt;
use std::time::Duration;

use serde::de::{self, Error as _, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::live::Config;
use super::policy::Policy;
use crate::stats::RunState;
use crate::util::panic::catch;

/// A [`Config`] as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename = "Config", expecting = "a pool's settings")]
struct WrittenConfig {
    #[serde(deserialize_with = "threads")]
    threads: Option<usize>,
    #[serde(deserialize_with = "core_threads")]
    core_threads: Option<usize>,
    #[serde(deserialize_with = "max_threads")]
    max_threads: Option<usize>,
    #[serde(deserialize_with = "queue_capacity")]
    queue_capacity: Option<usize>,
    #[serde(deserialize_with = "keep_alive")]
    keep_alive: Option<WrittenDuration>,
    #[serde(deserialize_with = "core_timeout")]
    core_timeout: Option<bool>,
    #[serde(deserialize_with = "policy")]
    policy: Option<Policy>,
}

/// A stock [`Policy`] as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename = "Policy", rename_all = "snake_case")]
enum WrittenPolicy {
    Abort,
    CallerRuns,
    Discard,
    DiscardOldest,
    NewThread {
        #[serde(deserialize_with = "limit")]
        limit: usize,
    },
    AbortWithReport,
    Wait(WrittenDuration),
}

/// A duration with its units, such as `"1m 30s"`.
struct WrittenDuration(Duration);

impl<'de> Deserialize<'de> for WrittenDuration {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_str(DurationText)
    }
}

struct DurationText;

impl Visitor<'_> for DurationText {
    type Value = WrittenDuration;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a duration such as "250ms""#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<WrittenDuration, E> {
        // The parser panics on a sum that is exactly a nanosecond more than `Duration::MAX`.
        match catch(|| humantime::parse_duration(text)) {
            Ok(Ok(duration)) => Ok(WrittenDuration(duration)),
            _ => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }
}

/// Defines, for each field, a reader that puts its name in an error. Not every format does.
macro_rules! readers {
    ($($field:ident),*) => {$(
        fn $field<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<T, D::Error> {
            T::deserialize(input).map_err(|error| {
                let cause = error.to_string();
                D::Error::custom(format_args!("{}: {}", stringify!($field), cause.trim_end()))
            })
        }
    )*};
}

readers!(threads, core_threads, max_threads, queue_capacity, keep_alive, core_timeout);
readers!(policy, limit);

/// Reads any of the fields, with durations such as `"250ms"`. `threads` stands for whichever of
/// `core_threads` and `max_threads` is not given. An error names the unknown or bad field; ranges
/// are checked when the settings are applied.
///
/// ```
/// # let pool = ringpool::Builder::fixed(2).build()?;
/// pool.reload(toml::from_str("threads = 8\npolicy = { wait = '250ms' }")?)?;
/// assert_eq!(pool.stats().max_threads, 8);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let written = WrittenConfig::deserialize(input)?;
        Ok(Self {
            core_threads: written.core_threads.or(written.threads),
            max_threads: written.max_threads.or(written.threads),
            queue_capacity: written.queue_capacity,
            keep_alive: written.keep_alive.map(|written| written.0),
            core_timeout: written.core_timeout,
            policy: written.policy,
        })
    }
}

/// Reads any policy but `Custom`, in snake case: `"caller_runs"`, `{ "wait": "250ms" }`,
/// `{ "new_thread": { "limit": 4 } }`.
impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(match WrittenPolicy::deserialize(input)? {
            WrittenPolicy::Abort => Self::Abort,
            WrittenPolicy::CallerRuns => Self::CallerRuns,
            WrittenPolicy::Discard => Self::Discard,
            WrittenPolicy::DiscardOldest => Self::DiscardOldest,
            WrittenPolicy::NewThread { limit } => Self::NewThread { limit },
            WrittenPolicy::AbortWithReport => Self::AbortWithReport,
            WrittenPolicy::Wait(timeout) => Self::Wait(timeout.0),
        })
    }
}

/// Writes the state as it is displayed, such as `"running"`.
impl Serialize for RunState {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Builder;
    use crate::tests::support::{Gate, sized};

    fn from_toml(text: &str) -> Config {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn every_field_is_read() {
        let config = from_toml(
            "core_threads = 1\nmax_threads = 2\nqueue_capacity = 3\n\
             keep_alive = '1m 250ms'\ncore_timeout = true\npolicy = 'discard'",
        );
        let sizes = [config.core_threads, config.max_threads, config.queue_capacity];
        assert_eq!(sizes, [1, 2, 3].map(Some));
        assert_eq!(config.keep_alive, Some(Duration::from_millis(60_250)));
        assert!(matches!(
            (config.core_timeout, config.policy),
            (Some(true), Some(Policy::Discard))
        ));
    }

    #[test]
    fn a_field_that_is_missing_or_null_names_nothing() {
        for text in ["{}", r#"{"threads": null, "keep_alive": null, "policy": null}"#] {
            let config: Config = serde_json::from_str(text).unwrap();
            assert_eq!(format!("{config:?}"), format!("{:?}", Config::default()));
        }
    }

    #[test]
    fn threads_fills_in_the_sizes_that_are_not_given() {
        for (text, core, max) in [("", 4, 4), ("core_threads = 1", 1, 4), ("max_threads = 9", 4, 9)]
        {
            let config = from_toml(&format!("{text}\nthreads = 4"));
            assert_eq!((config.core_threads, config.max_threads), (Some(core), Some(max)));
        }
    }

    #[test]
    fn every_stock_policy_is_read() {
        for (text, expected) in [
            ("'abort'", Policy::Abort),
            ("'caller_runs'", Policy::CallerRuns),
            ("'discard'", Policy::Discard),
            ("'discard_oldest'", Policy::DiscardOldest),
            ("'abort_with_report'", Policy::AbortWithReport),
            ("{ new_thread = { limit = 4 } }", Policy::NewThread { limit: 4 }),
            ("{ wait = '250ms' }", Policy::Wait(Duration::from_millis(250))),
        ] {
            let policy = from_toml(&format!("policy = {text}")).policy.unwrap();
            assert_eq!(format!("{policy:?}"), format!("{expected:?}"));
        }
    }

    #[test]
    fn an_error_names_the_field_in_json_and_in_toml() {
        for (field, value, expected) in [
            ("max_thread", json!(4), "unknown field `max_thread`"),
            ("threads", json!("four"), "threads: invalid type"),
            ("core_threads", json!(-1), "core_threads: invalid value"),
            ("max_threads", json!(1.5), "max_threads: invalid type"),
            ("queue_capacity", json!([1]), "queue_capacity: invalid type"),
            ("keep_alive", json!(60), "keep_alive: invalid type"),
            ("keep_alive", json!("soon"), "keep_alive: invalid value"),
            ("keep_alive", json!("18446744073709551615s 1000ms"), "keep_alive: invalid value"),
            ("core_timeout", json!("yes"), "core_timeout: invalid type"),
            ("policy", json!("custom"), "policy: unknown variant `custom`"),
            ("policy", json!("wait"), "policy: invalid type"),
            ("policy", json!({"wait": "-1s"}), "policy: invalid value"),
            ("policy", json!({"new_thread": {}}), "policy: missing field `limit`"),
            ("policy", json!({"new_thread": {"limit": -1}}), "policy: limit: invalid value"),
            ("policy", json!({"new_thread": {"most": 1}}), "most"),
        ] {
            let as_json = serde_json::from_str::<Config>(&json!({ field: value }).to_string());
            // With no text to quote, TOML's error has only what it was told.
            let as_toml = toml::Value::deserialize(json!({ field: value })).unwrap();
            let as_toml = as_toml.try_into::<Config>();
            for error in [as_json.unwrap_err().to_string(), as_toml.unwrap_err().to_string()] {
                assert!(error.contains(field) && error.contains(expected), "{field}: {error}");
            }
        }
    }

    #[test]
    fn an_error_keeps_its_place_in_the_text() {
        let error = toml::from_str::<Config>("threads = 1\n\nkeep_alive = 'soon'").unwrap_err();
        assert!(error.to_string().contains("line 3"), "{error}");
        let error = serde_json::from_str::<Config>("{\n\n\"threads\": true\n}").unwrap_err();
        assert_eq!((error.line(), error.to_string().matches("line").count()), (3, 1), "{error}");
    }

    #[test]
    fn a_reload_changes_what_it_names_or_else_nothing() {
        let config = from_toml("threads = 1\nqueue_capacity = 0");
        let pool = Builder::new().config(config).build().unwrap();
        let gate = Gate::occupying(&pool, 1);

        let error = pool.reload(from_toml("policy = 'discard'\ncore_threads = 2")).unwrap_err();
        assert!(error.to_string().starts_with("core_threads is 2"), "{error}");
        pool.execute(|| ()).unwrap_err();

        pool.reload(from_toml("policy = 'discard'")).unwrap();
        pool.execute(|| ()).unwrap();
        assert_eq!((pool.stats().discarded, pool.stats().max_threads), (1, 1));
        gate.open();
    }

    #[test]
    fn stats_and_state_are_written() {
        let pool = sized(1, 2, 3).build().unwrap();
        pool.submit(|| ()).unwrap().join().unwrap();
        let expected = json!(["running", {
            "threads": 1, "active": 0, "queued": 0, "largest_threads": 1,
            "core_threads": 1, "max_threads": 2, "queue_capacity": 3,
            "accepted": 1, "rejected": 0, "spawn_failed": 0,
            "completed": 1, "panicked": 0, "discarded": 0, "cancelled": 0,
            "expired": 0, "returned": 0, "ran_outside": 0,
        }]);
        assert_eq!(json!([pool.state(), pool.stats()]), expected);
    }
}
