//! A pool's settings, from a file under environment variables, through figment and through `config`.

use std::time::Duration;

use figment::providers::{Env, Format, Toml};
use figment::{Figment, Jail};
use ringpool::{Builder, Config, Growth, Policy};
use serde::Deserialize;
use serde::de::DeserializeOwned;

const FILE: &str = r#"
name = "api"
growth = "threads_first"
core_threads = 2
max_threads = 8
target_delay = "20ms"

[lanes.batch]
max_running = 1
queue_capacity = 10_000

[lanes.Mail]
policy = { wait = "1s" }
"#;

/// What figment makes of the file and the variables, and then what `config` does.
#[expect(clippy::result_large_err, reason = "`Jail` wants figment's error")]
fn load<T: DeserializeOwned>(file: &str, variables: &[(&str, &str)]) -> [Result<T, String>; 2] {
    let mut loaded = None;
    Jail::expect_with(|jail| {
        jail.create_file("pool.toml", file)?;
        for (name, value) in variables {
            jail.set_env(format!("POOL_{name}"), value);
        }
        let by_figment = Figment::from(Toml::file("pool.toml"))
            .merge(Env::prefixed("POOL_").split("__"))
            .extract();
        let by_config = config::Config::builder()
            .add_source(config::File::with_name("pool.toml"))
            .add_source(
                config::Environment::with_prefix("POOL").prefix_separator("_").separator("__"),
            )
            .build()
            .and_then(config::Config::try_deserialize);
        loaded = Some([
            by_figment.map_err(|error| error.to_string()),
            by_config.map_err(|error| error.to_string()),
        ]);
        Ok(())
    });
    loaded.expect("the jail ran")
}

#[test]
fn variables_change_single_settings_of_the_pool_and_of_its_lanes() {
    let variables = [
        ("MAX_THREADS", "4"),
        ("PRESTART", "true"),
        ("POLICY", "wait 250ms"),
        ("LANES__BATCH__MAX_RUNNING", "3"),
    ];
    for config in load::<Config>(FILE, &variables) {
        let pool = Builder::new().config(config.unwrap()).build().unwrap();
        assert_eq!((pool.name(), pool.stats().threads, pool.stats().max_threads), ("api", 2, 4));
        let live = pool.config();
        assert_eq!(live.growth, Some(Growth::ThreadsFirst));
        assert_eq!(live.target_delay, Some(Duration::from_millis(20)));
        assert!(matches!(live.policy, Some(Policy::Wait(wait)) if wait.as_millis() == 250));
        assert!(live.lanes.keys().eq(["Mail", "batch"]));
        let (batch, mail) = (&live.lanes["batch"], &live.lanes["Mail"]);
        assert_eq!((batch.max_running, batch.queue_capacity), (Some(3), Some(10_000)));
        assert!(matches!(mail.policy, Some(Policy::Wait(wait)) if wait.as_secs() == 1));
    }
}

#[test]
fn the_same_sources_reload_a_running_pool() {
    let changed = load::<Config>(FILE, &[("LANES__BATCH__QUEUE_CAPACITY", "5")]);
    let renamed = load::<Config>(FILE, &[("NAME", "web")]);
    for ((first, changed), renamed) in
        load::<Config>(FILE, &[]).into_iter().zip(changed).zip(renamed)
    {
        let pool = Builder::new().config(first.unwrap()).build().unwrap();
        pool.reload(changed.unwrap()).unwrap();
        let error = pool.reload(renamed.unwrap()).unwrap_err().to_string();
        assert!(error.starts_with(r#"name is "web", but must be "api""#), "{error}");
        assert_eq!(pool.lane("batch").unwrap().stats().queue_capacity, 5);
    }
}

#[test]
fn threads_from_a_variable_takes_auto_and_is_an_error_above_both_sizes() {
    let cpus = std::thread::available_parallelism().unwrap().get();
    for config in load::<Config>("threads = 300", &[("THREADS", "auto")]) {
        assert_eq!(config.unwrap().max_threads, Some(cpus));
    }
    for config in load::<Config>(FILE, &[("THREADS", "16")]) {
        let error = config.unwrap_err();
        assert!(error.contains("`threads` would have no effect"), "{error}");
    }
}

#[test]
fn an_empty_variable_names_nothing() {
    let empty = ["THREADS", "QUEUE_CAPACITY", "KEEP_ALIVE", "POLICY", "PRESTART", "LANES__SPARE"];
    let without = load::<Config>(FILE, &[]);
    for (with, without) in load::<Config>(FILE, &empty.map(|name| (name, ""))).iter().zip(without) {
        assert_eq!(format!("{:?}", with.as_ref().unwrap()), format!("{:?}", without.unwrap()));
    }
}

#[test]
fn an_empty_variable_still_hides_the_files_value() {
    for config in load::<Config>(FILE, &[("NAME", ""), ("MAX_THREADS", "")]) {
        let config = config.unwrap();
        assert_eq!((config.name, config.core_threads, config.max_threads), (None, Some(2), None));
    }
}

#[test]
#[expect(clippy::result_large_err, reason = "`Jail` wants figment's error")]
fn each_library_can_skip_empty_variables_so_that_the_files_value_stays() {
    Jail::expect_with(|jail| {
        jail.set_env("POOL_MAX_THREADS", "");
        jail.set_env("POOL_CORE_THREADS", "1");
        let variables = Env::prefixed("POOL_").filter(|key| {
            std::env::var(format!("POOL_{key}")).is_ok_and(|value| !value.is_empty())
        });
        let by_figment: Config = Figment::from(Toml::string(FILE)).merge(variables).extract()?;
        let by_config = config::Config::builder()
            .add_source(config::File::from_str(FILE, config::FileFormat::Toml))
            .add_source(config::Environment::with_prefix("POOL").ignore_empty(true))
            .build();
        for config in [by_figment, by_config.unwrap().try_deserialize().unwrap()] {
            assert_eq!((config.core_threads, config.max_threads), (Some(1), Some(8)));
        }
        Ok(())
    });
}

#[test]
fn a_bad_variable_is_named() {
    for (name, value, expected) in [
        ("MAX_THREAD", "4", "max_thread"),
        ("KEEP_ALIVE", "60", "keep_alive"),
        ("LANES__BATCH__WEIGHT", "heavy", r#""batch": weight"#),
    ] {
        for config in load::<Config>(FILE, &[(name, value)]) {
            let error = config.unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}

#[test]
fn settings_are_flattened_among_a_services_own() {
    #[derive(Debug, Deserialize)]
    struct Service {
        port: u16,
        #[serde(flatten)]
        pool: Config,
    }
    let file = "port = 80\nmax-threads = 40\nqueueCapacity = 10\n[lanes.Mail]\nmax-running = 2";
    for service in load::<Service>(file, &[("CORE_THREADS", "3"), ("NAME", "api"), ("WEIGHT", "")])
    {
        let Service { port, pool } = service.unwrap();
        assert_eq!((port, pool.name.as_deref(), pool.weight), (80, Some("api"), None));
        let counts = [pool.core_threads, pool.max_threads, pool.queue_capacity];
        assert_eq!(counts, [3, 40, 10].map(Some));
        assert_eq!(pool.lanes["Mail"].max_running, Some(2));
    }
    // The two spellings are not merged, and neither may win in silence.
    for service in load::<Service>(file, &[("MAX_THREADS", "4")]) {
        let error = service.unwrap_err();
        assert!(error.contains("duplicate field `max_threads`"), "{error}");
    }
}
