//! Many quiet keys beside a few that flood.

use std::time::Duration;

use super::log::{Class, REFUSED, WAIT_P99};
use super::servers::{self, Contender, DEFAULT_QUEUE, HASHED_POOLS, Server};
use super::traffic::{Stream, Traffic};
use super::{TASK, THREADS};
use crate::case::{Entry, Trial};
use crate::metric::Readings;

const QUIET_KEYS: u64 = 5000;

/// Quiet tenants at 50% load, beside `noisy` ones that together offer five times the capacity.
pub fn tenants(noisy: u64) -> Vec<Entry> {
    let ringpool = Contender::ringpool(|| servers::keys(THREADS));
    servers::entries(&[ringpool, HASHED_POOLS, DEFAULT_QUEUE], move |server, trial| {
        run(server, trial, 0.5, flood(noisy, 5.0, TASK))
    })
}

/// Ordered keys at 40% load, beside eight hot keys that each get twice what one thread can run.
pub fn ordered() -> Vec<Entry> {
    let ringpool = Contender::ringpool(|| servers::keys(1));
    servers::entries(&[ringpool, HASHED_POOLS, DEFAULT_QUEUE], |server, trial| {
        run(server, trial, 0.4, flood(8, 8.0 * 2.0 / THREADS as f64, 20 * TASK))
    })
}

pub fn quiet(load: f64) -> Stream {
    Stream { keys: 0..QUIET_KEYS, ..Stream::new(Class::Watched, load, TASK) }
}

pub fn flood(keys: u64, load: f64, mean_task: Duration) -> Stream {
    Stream { keys: QUIET_KEYS..QUIET_KEYS + keys, ..Stream::new(Class::Noisy, load, mean_task) }
}

fn run(server: fn() -> Server, trial: Trial, quiet_load: f64, flood: Stream) -> Readings {
    let period = trial.span / 3..trial.span * 4 / 3;
    let streams = vec![quiet(quiet_load), flood];
    let traffic =
        Traffic { streams, length: period.end, grace: trial.span / 4, ..Traffic::default() };
    let log = traffic.send(server, trial);
    Readings::of([(WAIT_P99, log.wait_p99(&period)), (REFUSED, log.refused(&period))])
}
