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
pub const SHARE_KEPT: Metric = Metric::median("short tasks' share", Unit::Utilization);

const LONG_TASK: Duration = Duration::from_millis(100);

const WEIGHTED: Contender =
    Contender::ringpool(|| servers::lanes(Lane::new().weight(3), Lane::new()));

/// Lanes weighted 3:1. The short tasks have a backlog throughout, and the long ones come later.
pub fn weighted() -> Vec<Entry> {
    servers::entries(&[WEIGHTED, TWO_POOLS], |server, trial| {
        let alone = trial.span / 30..trial.span / 5;
        let both = alone.end..alone.end + trial.span;
        let streams = vec![
            Stream::new(Class::Watched, 1.5, TASK),
            Stream { period: both.clone(), ..Stream::new(Class::Noisy, 10.0, LONG_TASK) },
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

/// Lanes weighted 3:1. That of the long tasks is idle for the whole span, and then floods. Had it
/// earned credit meanwhile, it would hold every thread for a third as long.
pub fn returning() -> Vec<Entry> {
    servers::entries(&[WEIGHTED], |server, trial| {
        let before = Duration::ZERO..trial.span / 20;
        let back = before.end + trial.span..before.end + trial.span * 11 / 10;
        let streams = vec![
            Stream::new(Class::Watched, 1.5, TASK),
            Stream { period: before, ..Stream::new(Class::Noisy, 0.2, LONG_TASK) },
            Stream { period: back.clone(), ..Stream::new(Class::Noisy, 10.0, LONG_TASK) },
        ];
        let log = Traffic { streams, length: back.end, ..Traffic::default() }.send(server, trial);
        Readings::of([(SHARE_KEPT, log.thread_time(&back, |r| r.class == Class::Watched))])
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
