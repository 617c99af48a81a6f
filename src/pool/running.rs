//! Seeing which tasks are running, and reporting the slow ones.

use std::time::Duration;

use super::Pool;
use crate::observe::hooks::{RunningTask, SlowTaskHook};
use crate::state::running::{Display, Shown};
use crate::stats::RunState;
use crate::sync::Arc;
use crate::util::time::Tick;

/// However low the threshold, the watchdog sleeps at least this long.
const SHORTEST_SLEEP: Duration = Duration::from_millis(4);

pub(crate) fn running_tasks(pool: &Pool) -> Vec<RunningTask> {
    let displays = pool.running.displays();
    displays.iter().filter_map(|display| Some(describe(pool, display, display.read()?))).collect()
}

fn describe(pool: &Pool, display: &Display, task: Shown) -> RunningTask {
    RunningTask {
        label: task.label.text(),
        thread: Arc::clone(&display.thread),
        lane: Arc::clone(&pool.lane(task.lane).name),
        elapsed: (task.began != Tick::NEVER).then(|| Tick::now().since(task.began)),
    }
}

/// The watchdog thread's work. Nobody has to wake it for a new task, which cannot be slow before a
/// whole threshold from now.
pub(crate) fn report_slow_tasks(pool: &Pool) {
    let Some(SlowTaskHook { threshold, hook }) = &pool.hooks.on_slow_task else { return };
    loop {
        let mut next = Tick::now().after(*threshold);
        for display in pool.running.displays() {
            let Some(task) = display.read() else { continue };
            let slow_at = task.began.after(*threshold);
            if slow_at > Tick::now() {
                next = next.min(slow_at);
            } else if display.mark_as_slow(task) {
                pool.lane(task.lane).metrics.task_is_slow();
                pool.guard(|| hook(&describe(pool, &display, task)));
            }
        }
        let until = next.max(Tick::now().after(SHORTEST_SLEEP)).deadline();
        if pool.threads.wait_until(until, || pool.state() == RunState::Terminated) {
            return;
        }
    }
}
