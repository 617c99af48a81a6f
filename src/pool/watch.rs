//! Asking the monitor thread to look at something, and starting it the first time.

use std::time::Duration;

use super::Pool;
use super::demand::lacks_threads;
use crate::state::monitor::MustStart;
use crate::stats::RunState;
use crate::sync::{self, Deadline};
use crate::task::TaskRef;

const STAND_IN_PAUSE: Duration = Duration::from_millis(20);

/// Has a task that has a deadline expire on time, even if no worker reaches it.
pub(super) fn watch(pool: &Pool, task: TaskRef) {
    pool.monitor.watch(task);
    wake_monitor_soon(pool);
}

/// Has the monitor start any thread that is lacking, for a caller that must not do so itself.
#[inline]
pub(super) fn ask_for_threads(pool: &Pool) {
    if !lacks_threads(pool) {
        return;
    }
    // While starts fail, the monitor only pauses between tries.
    if pool.retry.starts_fail() { wake_monitor_soon(pool) } else { wake_monitor(pool) }
}

fn wake_monitor_soon(pool: &Pool) {
    if let Some(must) = pool.monitor.wake_soon() {
        start(pool, must);
    }
}

pub(super) fn wake_monitor(pool: &Pool) {
    if let Some(must) = pool.monitor.wake() {
        start(pool, must);
    }
}

/// When the system has no thread to give, the monitor cannot start either. So a thread that is about
/// to wait for the pool tries to start it. Returns when to try again, if that is still needed.
pub(crate) fn stand_in(pool: &Pool) -> Deadline {
    let is_missing = || pool.monitor.has_failed() && pool.state() != RunState::Terminated;
    if is_missing() {
        wake_monitor(pool);
    }
    is_missing().then(|| sync::now() + STAND_IN_PAUSE)
}

#[cold]
fn start(pool: &Pool, must: MustStart) {
    let (main, its_pool) = &pool.monitor_main;
    let (main, its_pool) = (*main, its_pool.upgrade().expect("the caller holds the pool"));
    if spawn_helper(pool, "monitor", move || main(&its_pool)).is_err() {
        pool.monitor.start_failed();
        if must.is_first_try {
            // From now on, workers try again after each task.
            pool.workers.notify_one();
        }
    }
}

/// Starts a thread that serves the pool but is not a worker. Nobody joins it.
pub(crate) fn spawn_helper(
    pool: &Pool,
    role: &str,
    body: impl FnOnce() + Send + 'static,
) -> std::io::Result<()> {
    let cpus = pool.placement.choose();
    let body = move || {
        cpus.apply();
        body();
    };
    sync::spawn(format!("{}-{role}", pool.options.name), None, body).map(drop)
}
