//! Asking the monitor thread to look at something, and starting it the first time.

use super::Pool;
use crate::state::monitor::MustStart;
use crate::sync::{self, Arc};
use crate::task::TaskRef;
use crate::util::affinity::Affinity;

/// Has a task that has a deadline expire on time, even if no worker reaches it.
pub(super) fn watch(pool: &Arc<Pool>, task: TaskRef) {
    pool.monitor.watch(task);
    wake_monitor_soon(pool);
}

pub(super) fn wake_monitor_soon(pool: &Arc<Pool>) {
    if let Some(must) = pool.monitor.wake_soon() {
        start(pool, must);
    }
}

pub(super) fn wake_monitor(pool: &Arc<Pool>) {
    if let Some(must) = pool.monitor.wake() {
        start(pool, must);
    }
}

#[cold]
fn start(pool: &Arc<Pool>, must: MustStart) {
    let its_pool = Arc::clone(pool);
    if spawn_helper(pool, "monitor", move || (its_pool.monitor_main)(&its_pool)).is_err() {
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
    let (affinity, inherited) = (pool.affinity, Affinity::of_this_thread());
    let body = move || {
        affinity.replace(inherited);
        body();
    };
    sync::spawn(format!("{}-{role}", pool.options.name), None, body).map(drop)
}
