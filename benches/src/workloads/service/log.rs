//! What became of each request, and the figures that follow. Times are from the traffic's start.

use std::ops::Range;
use std::sync::OnceLock;
use std::time::Duration;

use super::THREADS;
use crate::metric::{Metric, Unit, quantiles};
use crate::workloads::nanos;

pub const WAIT_P99: Metric = Metric::median("p99 wait", Unit::Nanos);
pub const SENT_LATE: Metric = Metric::median("p99 lateness of the calls", Unit::Nanos);
pub const REFUSED: Metric = Metric::mean("refused", Unit::Percent);

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// The requests whose waits and losses are reported.
    Watched,
    /// Those that compete with them: a batch, noisy tenants, or hot keys.
    Noisy,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Answered,
    Refused,
    /// Accepted, and then dropped by the server.
    Expired,
    /// The caller left before the answer came.
    Abandoned,
}

pub struct Record {
    pub class: Class,
    pub key: u64,
    pub arrival: Duration,
    pub task: Duration,
    pub called: OnceLock<Duration>,
    pub started: OnceLock<Duration>,
    pub ended: OnceLock<Duration>,
    pub outcome: OnceLock<Outcome>,
}

impl Record {
    pub fn new(class: Class, key: u64, arrival: Duration, task: Duration) -> Self {
        let (called, started, ended, outcome) = Default::default();
        Self { class, key, arrival, task, called, started, ended, outcome }
    }

    pub fn is(&self, outcome: Outcome) -> bool {
        self.outcome.get() == Some(&outcome)
    }
}

pub struct Log {
    /// In the order of arrival.
    pub records: &'static [Record],
    /// When the trial stopped waiting for requests to end.
    pub closed: Duration,
}

impl Log {
    /// The watched requests that arrived within `period`.
    pub fn watched(&self, period: &Range<Duration>) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|r| r.class == Class::Watched && period.contains(&r.arrival))
    }

    /// From the call to the task's start. A request that is still queued counts with its wait so
    /// far, and one that ended without starting has none.
    pub fn wait(&self, record: &Record) -> Option<Duration> {
        let queued_until = record.outcome.get().is_none().then_some(&self.closed);
        Some(record.started.get().or(queued_until)?.saturating_sub(*record.called.get()?))
    }

    pub fn wait_p99(&self, period: &Range<Duration>) -> f64 {
        quantiles(self.watched(period).filter_map(|r| self.wait(r)).map(nanos), [0.99])[0]
    }

    /// From the planned arrival to the call. If this is long, the load was less than planned.
    pub fn sent_late_p99(&self, period: &Range<Duration>) -> f64 {
        let late = |r: &Record| r.called.get().unwrap_or(&self.closed).saturating_sub(r.arrival);
        quantiles(self.watched(period).map(late).map(nanos), [0.99])[0]
    }

    pub fn refused(&self, period: &Range<Duration>) -> f64 {
        percent(self.watched(period), |record| record.is(Outcome::Refused))
    }

    /// The percentage of the threads' time in `period` that went to tasks that `counts` picks.
    pub fn thread_time(&self, period: &Range<Duration>, counts: impl Fn(&Record) -> bool) -> f64 {
        let within = |record: &Record| {
            let start = *record.started.get()?;
            let end = *record.ended.get().unwrap_or(&self.closed);
            end.min(period.end).checked_sub(start.max(period.start))
        };
        let spent: Duration = self.records.iter().filter(|r| counts(r)).filter_map(within).sum();
        100.0 * spent.div_duration_f64((period.end - period.start) * THREADS as u32)
    }
}

/// The percentage of `records` that `counts` picks, or zero if there are none.
pub fn percent<'a>(
    records: impl Iterator<Item = &'a Record>,
    counts: impl Fn(&Record) -> bool,
) -> f64 {
    let (picked, all) =
        records.fold((0, 0), |(picked, all), r| (picked + u32::from(counts(r)), all + 1));
    100.0 * f64::from(picked) / f64::from(all.max(1))
}
