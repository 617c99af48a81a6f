//! The monitor: one thread that does what no worker can be relied on to do, since all may be stuck.
//! It expires tasks on time, tries failed starts again, and starts the threads that a worker finds
//! lacking.
//!
//! It starts when it is first needed, and sleeps while it has nothing to watch. It is not a worker:
//! no factory or hook applies to it, and termination does not wait for it. It waits for no room and no
//! start hook, but it does call the thread factory, and drop the closures that expire.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Pool;
use super::demand::lacks_threads;
use super::handle::expire;
use super::role::{Role, act_as};
use super::spawn::{grow, grow_by_one};
use crate::stats::RunState;
use crate::sync::Arc;
use crate::task::TaskRef;
use crate::util::time::Tick;

/// While news keeps coming the monitor looks this often, so that submitters need not wake it.
const TICK: Duration = Duration::from_millis(4);

/// It forgets the tasks that have started at least this often, however far off their deadlines.
const FORGET_EVERY: Duration = Duration::from_secs(1);

pub(super) fn run(pool: &Arc<Pool>) {
    act_as(pool, Role::Monitor, || watch_until_terminated(pool));
}

fn watch_until_terminated(pool: &Arc<Pool>) {
    let (mut deadlines, mut ticks) = (Deadlines::new(), false);
    loop {
        // Read first, so that a task which misses this round waits a tick at most.
        let now = Tick::now();
        let (tasks, was_woken) = pool.monitor.begin_round(ticks);
        if pool.state() == RunState::Terminated {
            return;
        }
        let had_news = was_woken || !tasks.is_empty();
        deadlines.add(tasks, now);
        while let Some(task) = deadlines.pop_due(now) {
            expire(pool, &task);
        }
        let next_tick = if ticks { now.after(TICK) } else { Tick::NEVER };
        let next = next_tick.min(deadlines.next_look()).min(start_threads(pool, now));
        pool.monitor.sleep(next.deadline());
        ticks = had_news;
    }
}

/// Starts the threads that are lacking, and returns when to look next. While starts fail it tries one
/// at a time: the end of any start or stop wakes the monitor, if a thread is still lacking then.
fn start_threads(pool: &Arc<Pool>, now: Tick) -> Tick {
    if !lacks_threads(pool) {
        return Tick::NEVER;
    }
    if !pool.retry.starts_fail() {
        grow(pool);
    } else if pool.admission.ctl().starting() == 0 {
        let not_before = pool.retry.not_before();
        if now < not_before {
            return not_before;
        }
        grow_by_one(pool);
    }
    Tick::NEVER
}

/// Tasks that may not have started, by deadline.
struct Deadlines {
    tasks: BTreeMap<(Tick, u64), TaskRef>,
    added: u64,
    /// When to forget those that have started: at this many tasks, or at this time.
    forget_at: (usize, Tick),
}

impl Deadlines {
    fn new() -> Self {
        Self { tasks: BTreeMap::new(), added: 0, forget_at: (0, Tick::START) }
    }

    fn add(&mut self, tasks: Vec<TaskRef>, now: Tick) {
        for task in tasks.into_iter().filter(|task| !task.is_claimed()) {
            self.added += 1;
            self.tasks.insert((task.deadline, self.added), task);
        }
        if self.tasks.len() > self.forget_at.0 || now >= self.forget_at.1 {
            self.tasks.retain(|_, task| !task.is_claimed());
            self.forget_at = (2 * self.tasks.len(), now.after(FORGET_EVERY));
        }
    }

    fn pop_due(&mut self, now: Tick) -> Option<TaskRef> {
        let is_over = |task: &TaskRef| task.deadline <= now || task.is_claimed();
        self.tasks.first_entry().filter(|first| is_over(first.get())).map(|first| first.remove())
    }

    fn next_look(&self) -> Tick {
        self.tasks
            .keys()
            .next()
            .map_or(Tick::NEVER, |&(deadline, _)| deadline.min(self.forget_at.1))
    }
}
