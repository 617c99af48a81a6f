use std::time::Duration;

use proptest::prelude::*;
use serde::Deserialize;
use serde_json::json;

use super::FIELDS;
use crate::config::cpus;
use crate::tests::support::{Gate, sized};
use crate::{Builder, Config, Growth, Policy};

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
    assert!(matches!((config.core_timeout, config.policy), (Some(true), Some(Policy::Discard))));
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
    for (text, core, max) in [("", 4, 4), ("core_threads = 1", 1, 4), ("max_threads = 9", 4, 9)] {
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
        ("threads", json!("four"), "threads: invalid value"),
        ("core_threads", json!(-1), "core_threads: invalid value"),
        ("max_threads", json!(1.5), "max_threads: invalid type"),
        ("queue_capacity", json!([1]), "queue_capacity: invalid type"),
        ("keep_alive", json!(60), "keep_alive: invalid type"),
        ("keep_alive", json!("soon"), "keep_alive: invalid value"),
        ("keep_alive", json!("18446744073709551615s 1000ms"), "keep_alive: invalid value"),
        ("core_timeout", json!("maybe"), "core_timeout: invalid value"),
        ("keep_alive", json!("60"), "keep_alive: invalid value"),
        ("keep_alive", json!("1,500ms"), "keep_alive: invalid value"),
        ("keep_alive", json!("1 month"), "keep_alive: invalid value"),
        ("keep_alive", json!("1d ago"), "keep_alive: invalid value"),
        ("keep_alive", json!("1:30"), "keep_alive: invalid value"),
        ("keep_alive", json!("off"), r#"or "forever""#),
        ("target_delay", json!(true), r#"or "off""#),
        ("queue_capacity", json!("1,000"), "queue_capacity: invalid value"),
        ("max_running", json!("auto"), "max_running: invalid value"),
        ("max_threads", json!("all"), r#"or "auto""#),
        ("name", json!(7), "name: invalid type: integer `7`"),
        ("growth", json!("eager"), "growth: unknown variant `eager`"),
        ("prestart", json!("soon"), "prestart: invalid value"),
        ("lanes", json!(["batch"]), "lanes: invalid type: sequence, expected a map from each"),
        ("lanes", json!({"batch": 4}), r#"lanes: "batch": invalid type"#),
        ("lanes", json!({"batch": {"wieght": 4}}), r#"lanes: "batch": unknown field `wieght`"#),
        ("lanes", json!({"batch": {"weight": "x"}}), r#"lanes: "batch": weight: invalid value"#),
        ("weight", json!(1_u64 << 32), "weight: invalid value"),
        ("policy", json!("abort 5"), "policy: unknown variant `abort 5`"),
        ("policy", json!("wait 250"), "policy: invalid value"),
        ("policy", json!({}), "policy: invalid length 0"),
        ("policy", json!({"abort": false}), "policy: invalid type"),
        ("policy", json!({"abort": {}, "wait": "1s"}), "policy: only one"),
        ("policy", json!("custom"), "policy: unknown variant `custom`"),
        ("policy", json!("wait"), r#"policy: `wait` needs a value, as in "wait 250ms""#),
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
        "threads": 1, "active": 0, "queued": 0, "waiting": 0, "reserved": 0, "largest_threads": 1,
        "core_threads": 1, "max_threads": 2, "queue_capacity": 3, "queue_limit": 3,
        "accepted": 1, "rejected": 0, "spawn_failed": 0, "slow": 0,
        "completed": 1, "panicked": 0, "discarded": 0, "cancelled": 0,
        "expired": 0, "returned": 0, "ran_outside": 0,
    }]);
    assert_eq!(json!([pool.state(), pool.stats()]), expected);
}

/// `Config` has no `PartialEq`, because a handler has none.
#[track_caller]
fn assert_same(left: &Config, right: &Config) {
    assert_eq!(format!("{left:?}"), format!("{right:?}"));
}

#[test]
fn other_spellings_mean_the_same_as_the_documented_one() {
    let cases: [(&str, &[&str]); 12] = [
        ("max_threads = 4", &["max-threads: '4'", "MAX_THREADS: ' 4 '", "maxThreads: 4.0"]),
        ("queue_capacity = 10000", &["Queue Capacity: 10_000"]),
        ("core_timeout = true", &["core_timeout: 'TRUE'", "core_timeout: yes", "core_timeout: 1"]),
        ("core_timeout = false", &["core_timeout: 'False'", "core_timeout: off"]),
        ("keep_alive = '60s'", &["keep_alive: 1M", "keep_alive: 1 Minute", "keep_alive: PT1M"]),
        ("keep_alive = '36h'", &["keep_alive: 1d 12h", "keep_alive: ' 1 day, 12 hours '"]),
        ("keep_alive = '0s'", &["keep_alive: 0", "keep_alive: '0'"]),
        ("target_delay = 'off'", &["target_delay: false", "target_delay: Forever"]),
        (
            "policy = 'caller_runs'",
            &[
                "policy: CallerRuns",
                "policy: caller-runs",
                "policy: CALLER RUNS",
                "policy: {caller_runs: }",
                "policy: !caller_runs",
            ],
        ),
        (
            "policy = { wait = '250ms' }",
            &[
                "policy: {wait: 250ms}",
                "policy: !wait 250ms",
                "policy: wait 250ms",
                "policy: Wait(0.25s)",
                "policy: 'WAIT: 250 MS'",
                "policy: wait=250ms",
            ],
        ),
        ("policy = { wait = 'forever' }", &["policy: wait forever"]),
        (
            "policy = { new_thread = { limit = 4 } }",
            &[
                "policy: {NewThread: {Limit: '4'}}",
                "policy: {new-thread: 4}",
                "policy: !new_thread {limit: 4}",
                "policy: new thread 4",
                "policy: new_thread(limit = 4)",
            ],
        ),
    ];
    for (documented, others) in cases {
        for yaml in others {
            let read = serde_norway::from_str(yaml).unwrap_or_else(|why| panic!("{yaml}: {why}"));
            assert_same(&read, &from_toml(documented));
        }
    }
}

#[test]
fn every_field_is_read_from_strings_as_the_environment_gives_them() {
    use serde::de::value::{Error, MapDeserializer};

    let variables = [
        ("CORE_THREADS", "1"),
        ("MAX_THREADS", "2"),
        ("QUEUE_CAPACITY", "3"),
        ("KEEP_ALIVE", "4s"),
        ("CORE_TIMEOUT", "true"),
        ("POLICY", "wait 5s"),
        ("MAX_QUEUE_WAIT", "6s"),
        ("TARGET_DELAY", "off"),
        ("WEIGHT", "7"),
        ("MAX_RUNNING", "8"),
    ];
    let expected = Config {
        core_threads: Some(1),
        max_threads: Some(2),
        queue_capacity: Some(3),
        keep_alive: Some(Duration::from_secs(4)),
        core_timeout: Some(true),
        policy: Some(Policy::Wait(Duration::from_secs(5))),
        max_queue_wait: Some(Duration::from_secs(6)),
        target_delay: Some(Duration::MAX),
        weight: Some(7),
        max_running: Some(8),
        ..Config::default()
    };
    let input = MapDeserializer::<_, Error>::new(variables.into_iter());
    assert_same(&Config::deserialize(input).unwrap(), &expected);
}

#[test]
fn a_field_given_in_two_spellings_is_an_error() {
    let error = toml::from_str::<Config>("max_threads = 1\nmax-threads = 2").unwrap_err();
    assert_eq!(error.message(), "duplicate field `max_threads`");
}

/// A value for each field that is not its default.
fn sample(field: &str) -> serde_json::Value {
    match field {
        "name" => json!("api"),
        "growth" => json!("threads_first"),
        "prestart" | "core_timeout" => json!(true),
        "keep_alive" | "max_queue_wait" | "target_delay" => json!("3s"),
        "policy" => json!({"wait": "1s"}),
        "lanes" => json!({"Batch": {"max-running": 1}}),
        _ => json!(3),
    }
}

#[test]
fn under_flatten_each_field_is_read_in_each_spelling_and_others_are_the_outer_structs() {
    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Service {
        #[serde(flatten)]
        pool: Config,
        port: u16,
    }
    for &snake in FIELDS {
        let expected = Config::deserialize(json!({ snake: sample(snake) })).unwrap();
        assert_ne!(json!(expected), json!({}));
        let mut camel = snake.to_owned();
        while let Some(at) = camel.find('_') {
            camel.replace_range(at..at + 2, &camel[at + 1..at + 2].to_uppercase());
        }
        let kebab = snake.replace('_', "-");
        for key in [snake, &kebab, &camel, &snake.to_uppercase(), &kebab.to_uppercase()] {
            let service = Service::deserialize(json!({"port": 80, key: sample(snake)})).unwrap();
            assert_eq!(service.port, 80);
            assert_same(&service.pool, &expected);
        }
    }
    let error = Service::deserialize(json!({"port": 80, "max_thread": 4})).unwrap_err();
    assert_eq!(error.to_string(), "unknown field `max_thread`");
}

#[test]
fn an_empty_string_is_as_if_left_out() {
    for &field in FIELDS {
        for empty in ["", " "] {
            assert_same(&Config::deserialize(json!({ field: empty })).unwrap(), &Config::default());
        }
    }
    for (text, same) in [
        ("max-threads = 4\nmax_threads = ''", "max_threads = 4"),
        ("max_threads = ''\nmax-threads = 4", "max_threads = 4"),
        ("threads = 4\ncore_threads = ''\nmax_threads = ''", "threads = 4"),
        ("lanes = { a = '', b = { weight = '' } }", "lanes = { b = {} }"),
    ] {
        assert_same(&from_toml(text), &from_toml(same));
    }
}

#[test]
fn threads_beside_both_sizes_is_an_error() {
    let error = toml::from_str::<Config>("core_threads = 1\nmax_threads = 2\nthreads = 8");
    assert!(error.unwrap_err().message().starts_with("`threads` would have no effect"));
}

#[test]
fn a_bad_thread_count_is_blamed_on_the_field_that_gave_it() {
    for (text, expected) in [
        ("threads = 0", "threads is 0, but must be from 1 to 65535"),
        ("threads = 4\nmax_threads = 0", "max_threads is 0, but must be from 1 to 65535"),
        ("threads = 4\nmax_threads = 2", "threads is 4, but must be from 0 to max_threads (2)"),
    ] {
        let built = Builder::new().config(from_toml(text)).build().unwrap_err();
        let reloaded = Builder::new().build().unwrap().reload(from_toml(text)).unwrap_err();
        assert_eq!([built.to_string(), reloaded.to_string()], [expected; 2]);
    }
}

#[test]
fn auto_is_the_number_of_cpus() {
    for text in ["threads = 'auto'", "core_threads = 'AUTO'\nmax_threads = ' Auto '"] {
        assert_same(&from_toml(text), &Config::threads(cpus()));
    }
}

#[test]
fn the_names_of_a_pool_and_its_lanes_stay_as_they_are_written() {
    let text = "name: 1.10\nlanes:\n  Bulk-Mail:\n  bulk_mail: {weight: 2}\n  007: {}";
    let config: Config = serde_norway::from_str(text).unwrap();
    let lanes = json!({"Bulk-Mail": {}, "bulk_mail": {"weight": 2}, "007": {}});
    assert_eq!(json!(config), json!({"name": "1.10", "lanes": lanes}));
    let error = serde_json::from_str::<Config>(r#"{"lanes": {"a": {}, "a": {}}}"#).unwrap_err();
    assert!(error.to_string().starts_with(r#"lanes: duplicate lane "a""#), "{error}");
}

#[test]
fn editing_the_only_size_in_a_file_reloads() {
    let pool = Builder::new().config(from_toml("core_threads = 4")).build().unwrap();
    pool.reload(from_toml("core_threads = 8")).unwrap();
    assert_eq!((pool.stats().core_threads, pool.stats().max_threads), (8, 8));
}

#[test]
fn settings_are_written_in_the_documented_spelling() {
    let text = "max_threads = 2\nkeep_alive = \"forever\"\nmax_queue_wait = \"1m 30s\"\n\
                target_delay = \"off\"\n\n[policy]\nwait = \"250ms\"\n";
    assert_eq!(toml::to_string(&from_toml(text)).unwrap(), text);
    let yaml = serde_norway::to_string(&Policy::NewThread { limit: 4 }).unwrap();
    assert_eq!(yaml, "new_thread:\n  limit: 4\n");
}

#[test]
fn a_custom_policy_is_left_out_of_a_config_and_is_an_error_by_itself() {
    let custom = Policy::from_fn(|_, _| ());
    let error = serde_json::to_string(&custom).unwrap_err();
    assert_eq!(error.to_string(), "a custom policy is code, and cannot be written");
    let config = Config { policy: Some(custom), weight: Some(2), ..Config::default() };
    assert_eq!(json!(config), json!({"weight": 2}));
}

fn durations() -> impl Strategy<Value = Duration> {
    let edges = [Duration::ZERO, Duration::MAX - Duration::from_nanos(1), Duration::MAX];
    let seconds = prop_oneof![0..200_000_u64, any::<u64>()];
    prop_oneof![
        prop::sample::select(edges.to_vec()),
        (seconds, 0..1_000_000_000_u32).prop_map(|(seconds, nanos)| Duration::new(seconds, nanos)),
    ]
}

fn policies() -> impl Strategy<Value = Policy> {
    use Policy::*;
    prop_oneof![
        prop::sample::select(vec![Abort, AbortWithReport, CallerRuns, Discard, DiscardOldest]),
        durations().prop_map(Wait),
        (0..=65_535_usize).prop_map(|limit| NewThread { limit }),
    ]
}

proptest! {
    #[test]
    #[cfg_attr(miri, ignore = "slow, and has no unsafe code")]
    fn what_is_written_loads_again(
        sizes in prop::array::uniform4(prop::option::of(0..=1_usize << 24)),
        times in prop::array::uniform3(prop::option::of(durations())),
        policy in prop::option::of(policies()),
        core_timeout: Option<bool>,
        weight: Option<u32>,
        name in prop::option::of("[!-~]{1,6}"),
        growth in prop::option::of(prop::sample::select(&[Growth::QueueFirst, Growth::ThreadsFirst])),
        prestart: Option<bool>,
        lane_names in prop::collection::vec("[ -~é]{0,6}", 0..3),
    ) {
        let [core_threads, max_threads, queue_capacity, max_running] = sizes;
        let [keep_alive, max_queue_wait, target_delay] = times;
        let lane = Config {
            core_threads, max_threads, queue_capacity, keep_alive, core_timeout,
            policy, max_queue_wait, target_delay, weight, max_running, ..Config::default()
        };
        let lanes = lane_names.into_iter().map(|name| (name, lane.clone())).collect();
        let config = Config { name, growth, prestart, lanes, ..lane };
        assert_same(&toml::from_str(&toml::to_string(&config)?)?, &config);
        assert_same(&serde_json::from_str(&serde_json::to_string(&config)?)?, &config);
        assert_same(&serde_norway::from_str(&serde_norway::to_string(&config)?)?, &config);
    }

    #[test]
    #[cfg_attr(miri, ignore = "slow, and has no unsafe code")]
    fn a_pools_settings_read_back_through_every_format(
        (core, max, cap) in (0..=8_usize, 8..=64_usize, 1..=65_535_usize),
        (capacity, weight) in (1..=64_usize, 1..=10_000_u32),
        times in prop::array::uniform3(durations().prop_filter("zero", |time| !time.is_zero())),
        policy in policies().prop_filter("zero", |it| !matches!(it, Policy::NewThread { limit: 0 })),
        core_timeout: bool,
    ) {
        let [keep_alive, max_queue_wait, target_delay] = times.map(Some);
        let config = Config {
            core_threads: Some(core), max_threads: Some(max), queue_capacity: Some(capacity),
            keep_alive, core_timeout: Some(core_timeout), policy: Some(policy), max_queue_wait,
            target_delay, weight: Some(weight), max_running: Some(cap),
            name: Some("ringpool".into()), growth: Some(Growth::QueueFirst), prestart: Some(false),
            ..Config::default()
        };
        let live = Builder::new().config(config.clone()).build()?.config();
        for loaded in [
            toml::from_str(&toml::to_string(&live)?)?,
            serde_json::from_str(&serde_json::to_string(&live)?)?,
            serde_norway::from_str(&serde_norway::to_string(&live)?)?,
        ] {
            let other = Builder::new().build()?;
            other.reload(loaded)?;
            assert_same(&other.config(), &config);
        }
    }

    #[test]
    #[cfg_attr(miri, ignore = "slow, and has no unsafe code")]
    fn a_duration_near_the_largest_is_exact_or_an_error(below in 0..3_u64, millis in 0..4000_u64) {
        let seconds = u64::MAX - below;
        let read = Config::deserialize(json!({"keep_alive": format!("{seconds}s {millis}ms")}));
        let exact = Duration::from_secs(seconds).checked_add(Duration::from_millis(millis));
        prop_assert_eq!(read.ok().and_then(|config| config.keep_alive), exact);
    }
}
