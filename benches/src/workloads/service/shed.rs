//! Overload, from too many requests or from tasks that slow down, with callers that give up.

use std::ops::Range;
use std::time::Duration;

use super::log::{Class, Log, Outcome, Record, SENT_LATE, WAIT_P99, percent};
use super::servers::{self, Contender, DEFAULT_QUEUE, LOADSHEDDER, TARGET_DELAY, TOWER};
use super::traffic::{Stream, Traffic};
use super::{TASK, keys};
use crate::case::Entry;
use crate::metric::{Metric, Readings, Unit};
use crate::workloads::nanos;

pub const GOODPUT: Metric = Metric::median("goodput", Unit::Utilization);
pub const LOST: Metric = Metric::mean("lost", Unit::Percent);
pub const DROPPED: Metric = Metric::mean("accepted, then lost", Unit::Percent);
pub const NOT_REFUSED: Metric = Metric::mean("not refused at once", Unit::Percent);
pub const NOISY_DROPPED: Metric = Metric::mean("noisy accepted, then lost", Unit::Percent);
pub const RECOVERY: Metric = Metric::median("back to normal", Unit::Nanos);

const PATIENCE: Duration = Duration::from_millis(100);

const CONTENDERS: &[Contender] =
    &[Contender::ringpool(servers::target_delay), TOWER, LOADSHEDDER, DEFAULT_QUEUE];

/// A constant load, as a multiple of the capacity.
pub fn steady(load: f64) -> Vec<Entry> {
    servers::entries(CONTENDERS, move |server, trial| {
        // Under overload, the queues and the limits need time to settle.
        let warm_up = if load > 1.0 { trial.span * 2 / 3 } else { trial.span / 6 };
        let period = warm_up..warm_up + trial.span;
        let log = traffic(load, period.end).send(server, trial);

        Readings::of([
            (GOODPUT, goodput(&log, &period)),
            (WAIT_P99, log.wait_p99(&period)),
            (LOST, percent(log.watched(&period), is_lost)),
            (DROPPED, dropped(&log, &period)),
            (SENT_LATE, log.sent_late_p99(&period)),
        ])
    })
}

/// At 0.7 of the capacity, tasks take ten times as long for a while, and then recover.
pub fn slowdown() -> Vec<Entry> {
    servers::entries(CONTENDERS, |server, trial| {
        let slow = trial.span / 10..trial.span * 11 / 10;
        let after = slow.end..slow.end + trial.span / 5;
        let log = Traffic { slow: slow.clone(), ..traffic(0.7, after.end) }.send(server, trial);
        Readings::of([
            (GOODPUT, goodput(&log, &slow)),
            (WAIT_P99, log.wait_p99(&slow)),
            (DROPPED, dropped(&log, &slow)),
            (RECOVERY, nanos(recovery(&log, &after)) as f64),
        ])
    })
}

/// A load of 0.7, which a pool that starts with one thread must grow to meet.
pub fn elastic() -> Vec<Entry> {
    let contenders = [Contender::ringpool(servers::elastic), TOWER, LOADSHEDDER];
    servers::entries(&contenders, |server, trial| {
        let period = Duration::ZERO..trial.span;
        let log = traffic(0.7, period.end).send(server, trial);
        Readings::of([
            (WAIT_P99, log.wait_p99(&period)),
            (LOST, percent(log.watched(&period), is_lost)),
        ])
    })
}

/// At half the capacity, every thread hangs for a while, and then recovers.
pub fn hang() -> Vec<Entry> {
    servers::entries(CONTENDERS, |server, trial| {
        let hang = trial.span / 10..trial.span * 11 / 10;
        let after = hang.end..hang.end + trial.span / 5;
        let log = Traffic { hang: hang.clone(), ..traffic(0.5, after.end) }.send(server, trial);
        Readings::of([
            (NOT_REFUSED, 100.0 - log.refused(&hang)),
            (RECOVERY, nanos(recovery(&log, &after)) as f64),
        ])
    })
}

/// Quiet tenants at a load of 0.2, beside `noisy` ones that together offer three times the capacity.
pub fn tenants(noisy: u64) -> Vec<Entry> {
    let contenders = [Contender::ringpool(servers::tenants_under_a_target), TOWER, LOADSHEDDER];
    servers::entries(&contenders, move |server, trial| {
        let period = trial.span * 2 / 3..trial.span * 5 / 3;
        let streams = vec![keys::quiet(0.2), keys::flood(noisy, 3.0, TASK)];
        let log = Traffic { streams, ..traffic(0.0, period.end) }.send(server, trial);
        let accepted_noisy = log.records.iter().filter(|record| {
            let has_ended = record.outcome.get().is_some_and(|&it| it != Outcome::Refused);
            record.class == Class::Noisy && period.contains(&record.arrival) && has_ended
        });
        Readings::of([
            (GOODPUT, goodput(&log, &period)),
            (WAIT_P99, log.wait_p99(&period)),
            (LOST, percent(log.watched(&period), is_lost)),
            (NOISY_DROPPED, percent(accepted_noisy, is_lost)),
        ])
    })
}

fn traffic(load: f64, length: Duration) -> Traffic {
    let streams = vec![Stream::new(Class::Watched, load, TASK)];
    Traffic { streams, length, patience: Some(PATIENCE), grace: 2 * PATIENCE, ..Traffic::default() }
}

fn is_lost(record: &Record) -> bool {
    !record.is(Outcome::Answered)
}

fn dropped(log: &Log, period: &Range<Duration>) -> f64 {
    percent(log.watched(period).filter(|record| !record.is(Outcome::Refused)), is_lost)
}

/// Counted in the threads' time, not in answers, so that it does not vary with the tasks drawn.
fn goodput(log: &Log, period: &Range<Duration>) -> f64 {
    log.thread_time(period, |record| record.is(Outcome::Answered))
}

/// The time until a hundred requests in a row are answered, each having started within the target
/// delay; or all of `period`, if that never happens.
fn recovery(log: &Log, period: &Range<Duration>) -> Duration {
    let normal = |record: &&Record| {
        record.is(Outcome::Answered) && log.wait(record).is_some_and(|wait| wait <= TARGET_DELAY)
    };
    let records: Vec<_> = log.watched(period).collect();
    let first_run = records.windows(100).find(|run| run.iter().all(normal));
    first_run.map_or(period.end, |run| run[0].arrival) - period.start
}
