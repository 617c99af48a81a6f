//! Short tasks beside a flood of long ones.

use std::time::Duration;

use ringpool::Lane;

use super::TASK;
use super::log::{Class, REFUSED, WAIT_P99};
use super::servers::{self, Contender, DEFAULT_QUEUE, TWO_POOLS};
use super::traffic::{Stream, Traffic};
use crate::case::Entry;
use crate::metric::{Metric, Readings, Summary, Unit};

pub const BUSY_ALONE: Metric = Metric::median("threads busy for one lane", Unit::Utilization);
pub const SHARE_ERROR: Metric =
    Metric { name: "points off the share", unit: Unit::Count, summary: Summary::Bias };

const LONG_TASK: Duration = Duration::from_millis(100);

/// Lanes weighted 3:1. The short tasks have a backlog throughout, and the long ones come later: a
/// lane that had earned credit while it was idle would then take more than its share.
pub fn weighted() -> Vec<Entry> {
    let ringpool = Contender::ringpool(|| servers::lanes(Lane::new().weight(3), Lane::new()));
    servers::entries(&[ringpool, TWO_POOLS], |server, trial| {
        let alone = trial.span / 30..trial.span / 5;
        let both = alone.end..alone.end + trial.span;
        let streams = vec![
            Stream::new(Class::Watched, 1.5, TASK),
            Stream { from: both.start, ..Stream::new(Class::Noisy, 10.0, LONG_TASK) },
        ];
        let log = Traffic { streams, length: both.end, ..Traffic::default() }.send(server, trial);

        let short = log.thread_time(&both, |record| record.class == Class::Watched);
        let all = log.thread_time(&both, |_| true).max(f64::MIN_POSITIVE);
        Readings::of([
            (BUSY_ALONE, log.thread_time(&alone, |_| true)),
            (SHARE_ERROR, 100.0 * short / all - 75.0),
        ])
    })
}

/// Short tasks at 40% load, beside a flood of long ones that may hold only one thread.
pub fn capped() -> Vec<Entry> {
    let ringpool = Contender::ringpool(|| servers::lanes(Lane::new(), Lane::new().max_running(1)));
    servers::entries(&[ringpool, TWO_POOLS, DEFAULT_QUEUE], |server, trial| {
        let period = trial.span / 8..trial.span * 9 / 8;
        let streams = vec![
            Stream::new(Class::Watched, 0.4, TASK),
            Stream::new(Class::Noisy, 10.0, LONG_TASK),
        ];
        let traffic =
            Traffic { streams, length: period.end, grace: trial.span / 4, ..Traffic::default() };
        let log = traffic.send(server, trial);
        Readings::of([(WAIT_P99, log.wait_p99(&period)), (REFUSED, log.refused(&period))])
    })
}
