//! The settings file, and the options that override it.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use ringpool::Config;
use serde::{Deserialize, Deserializer, de};

const USAGE: &str = "usage: ringpool-service [--settings FILE] [--port N] [--grace TIME]";

/// `settings.toml` describes the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub port: u16,
    #[serde(deserialize_with = "duration")]
    pub grace: Duration,
    pub database: Option<PathBuf>,
    pub hash: Config,
    pub readers: Config,
    pub writer: Config,
}

impl Settings {
    pub fn load() -> anyhow::Result<Self> {
        let (file, port, grace) = options().context(USAGE)?;
        let mut settings: Self = match file {
            None => toml::from_str(include_str!("../settings.toml"))?,
            Some(file) => {
                let text = fs::read_to_string(&file);
                let text = text.with_context(|| format!("cannot read {file:?}"))?;
                toml::from_str(&text).with_context(|| format!("bad settings in {file:?}"))?
            }
        };
        settings.port = port.unwrap_or(settings.port);
        settings.grace = grace.unwrap_or(settings.grace);
        Ok(settings)
    }
}

fn options() -> anyhow::Result<(Option<PathBuf>, Option<u16>, Option<Duration>)> {
    let mut args = pico_args::Arguments::from_env();
    let file = args.opt_value_from_str("--settings").context("bad --settings")?;
    let port = args.opt_value_from_str("--port").context("bad --port")?;
    let grace = args.opt_value_from_fn("--grace", humantime::parse_duration);
    let grace = grace.context("bad --grace")?;
    let unknown = args.finish();
    ensure!(unknown.is_empty(), "unknown arguments {unknown:?}");
    Ok((file, port, grace))
}

fn duration<'de, D: Deserializer<'de>>(text: D) -> Result<Duration, D::Error> {
    humantime::parse_duration(&String::deserialize(text)?).map_err(de::Error::custom)
}
