//! Asking the monitor thread to look at something, and starting it the first time.

use std::time::Duration;

use super::Pool;
use crate::state::monitor::{MustStart, Watched};
use crate::stats::RunState;
use crate::sync::{self, Deadline};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Has the monitor see to something on time, even if every worker is stuck.
pub(crate) fn watch(pool: &Pool, watched: Watched) {
    pool.monitor.watch(watched);
    wake_monitor_soon(pool);
}

/// Follows the taking of a direct place. If the pool could grow to meet a target delay, the dispatcher has
/// to see the task, though nothing else may happen.
#[inline]
pub(super) fn watch_queue(pool: &Pool) {
    if pool.lanes[0].settings.target_delay().is_some() && pool.lacks_threads(usize::MAX) {
        wake_monitor_soon(pool);
    }
}

/// Has the monitor start the threads that are lacking, for a caller that must not do so itself.
pub(super) fn ask_for_threads(pool: &Pool) {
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
pub(crate) fn retry_monitor(pool: &Pool) -> Deadline {
    let is_missing = || pool.monitor.has_failed() && pool.state() != RunState::Terminated;
    if is_missing() {
        wake_monitor(pool);
    }
    is_missing().then(|| sync::now() + RETRY_PAUSE)
}

#[cold]
fn start(pool: &Pool, must: MustStart) {
    let (main, its_pool) = (pool.upcalls.monitor, pool.shared());
    if spawn_auxiliary(pool, "monitor", move || main(&its_pool)).is_err() {
        pool.monitor.start_failed();
        if must.is_first_try {
            // From now on, workers try again after each task.
            pool.workers.notify_one();
        }
    }
}

/// Starts a thread that serves the pool but is not a worker. Nobody joins it.
pub(crate) fn spawn_auxiliary(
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
