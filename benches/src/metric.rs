//! What trials measure, and how their readings become one figure.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use hdrhistogram::Histogram;

#[derive(Clone, Copy)]
pub struct Metric {
    pub name: &'static str,
    pub unit: Unit,
    pub summary: Summary,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    PerSecond,
    Nanos,
    Bytes,
    Percent,
    /// A percentage of the threads' time.
    Utilization,
    Count,
}

#[derive(Clone, Copy)]
pub enum Summary {
    /// Of one reading a round.
    Median,
    /// For rare events, which a median would hide.
    Mean,
    /// The size of the mean, for errors of either sign: noise cancels out, and a bias does not.
    Bias,
    /// Of all rounds' readings together, for a tail that one round has too few readings to show.
    Quantile(f64),
}

#[derive(Clone, Copy)]
pub struct Figure {
    pub value: f64,
    /// Half the interquartile range of the rounds, as a share of their median.
    pub spread: Option<f64>,
    pub readings: usize,
}

impl Figure {
    /// The margin of error of a median, as a share of it: a box plot's notch, which is about a 95%
    /// interval. Other summaries are taken as they are.
    pub fn error(self) -> f64 {
        self.spread.map_or(0.0, |spread| 1.58 * 2.0 * spread / (self.readings as f64).sqrt())
    }
}

impl Metric {
    pub const fn median(name: &'static str, unit: Unit) -> Self {
        Self { name, unit, summary: Summary::Median }
    }

    pub const fn mean(name: &'static str, unit: Unit) -> Self {
        Self { name, unit, summary: Summary::Mean }
    }

    pub fn best_first(&self, a: f64, b: f64) -> Ordering {
        if self.unit.more_is_better() { b.total_cmp(&a) } else { a.total_cmp(&b) }
    }

    /// How many times better `ours` is than `theirs`.
    pub fn advantage(&self, ours: f64, theirs: f64) -> f64 {
        if self.unit.more_is_better() { ours / theirs } else { theirs / ours }
    }
}

impl Unit {
    pub fn more_is_better(self) -> bool {
        matches!(self, Self::PerSecond | Self::Utilization)
    }

    /// About three digits, in the largest multiple that fits.
    pub fn show(self, value: f64) -> String {
        let multiples: &[(f64, &str)] = match self {
            Self::PerSecond => &[(1.0, "/s"), (1e3, " k/s"), (1e6, " M/s")],
            Self::Nanos => &[(1.0, " ns"), (1e3, " µs"), (1e6, " ms")],
            Self::Bytes => &[(1.0, " B"), (1024.0, " KiB"), (1_048_576.0, " MiB")],
            Self::Percent | Self::Utilization => &[(1.0, "%")],
            Self::Count => &[(1.0, "")],
        };
        let (size, suffix) = multiples.iter().rfind(|m| value >= m.0).unwrap_or(&multiples[0]);
        let value = value / size;
        let decimals = match value {
            _ if value.fract() == 0.0 => 0,
            ..10.0 => 2,
            ..100.0 => 1,
            _ => 0,
        };
        format!("{value:.decimals$}{suffix}")
    }
}

/// Readings by metric. As text, which is how a trial reports: a line for each metric.
#[derive(Default)]
pub struct Readings(BTreeMap<String, Vec<f64>>);

impl Readings {
    pub fn of(readings: impl IntoIterator<Item = (Metric, f64)>) -> Self {
        let mut all = Self::default();
        all.extend(readings);
        all
    }

    pub fn extend(&mut self, readings: impl IntoIterator<Item = (Metric, f64)>) {
        for (metric, value) in readings {
            self.0.entry(metric.name.into()).or_default().push(value);
        }
    }

    pub fn extend_from_text(&mut self, text: &str) -> Result<()> {
        for line in text.lines() {
            let (name, values) = line.split_once(':').context("a reading has no name")?;
            let readings = self.0.entry(name.into()).or_default();
            for value in values.split_whitespace() {
                readings.push(value.parse()?);
            }
        }
        Ok(())
    }

    pub fn figure(&self, metric: &Metric) -> Option<Figure> {
        let values = self.0.get(metric.name)?;
        let mean = || values.iter().sum::<f64>() / values.len() as f64;
        let (value, spread) = match metric.summary {
            Summary::Median => {
                let [low, median, high] = quartiles(values);
                let has_spread = values.len() > 1 && median > 0.0;
                (median, has_spread.then(|| (high - low) / 2.0 / median))
            }
            Summary::Mean => (mean(), None),
            Summary::Bias => (mean().abs(), None),
            Summary::Quantile(q) => (quantiles(values.iter().map(|&v| v as u64), [q])[0], None),
        };
        Some(Figure { value, spread, readings: values.len() })
    }
}

impl fmt::Display for Readings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, values)| {
            write!(f, "{name}:")?;
            values.iter().try_for_each(|value| write!(f, " {value}"))?;
            writeln!(f)
        })
    }
}

/// Quantiles of many durations, to three digits.
pub fn quantiles<const N: usize>(nanos: impl IntoIterator<Item = u64>, at: [f64; N]) -> [f64; N] {
    let mut histogram = Histogram::<u64>::new(3).expect("three digits are allowed");
    for value in nanos {
        histogram.record(value).expect("the histogram grows");
    }
    at.map(|quantile| histogram.value_at_quantile(quantile) as f64)
}

/// Quartiles of a few readings, interpolated.
fn quartiles(values: &[f64]) -> [f64; 3] {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    [0.25, 0.5, 0.75].map(|share| {
        let rank = share * (sorted.len() - 1) as f64;
        let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    })
}
