//! The monitor: one thread that does what no worker can be relied on to do, since all may be stuck.
//! It expires tasks on time, gives the dispatcher the steps that time alone calls for, and starts the
//! threads that a worker finds lacking.
//!
//! It starts when it is first needed, and sleeps while it has nothing to watch. It is not a worker:
//! no factory or hook applies to it, and termination does not wait for it. It waits for no room and no
//! start hook, but it does call the thread factory, and drop the closures that expire.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Pool;
use super::chores::Starter;
use super::desk::Visit;
use super::handle::expire;
use super::role::{Role, act_as};
use super::spawn::{grow, start_in_background};
use crate::state::monitor::{Alarm, Watched};
use crate::stats::RunState;
use crate::sync::{Arc, Weak};
use crate::task::TaskRef;
use crate::util::time::Tick;

/// While news keeps coming the monitor looks this often, so that submitters need not wake it.
const TICK: Duration = Duration::from_millis(4);
const SHORTEST_TICK: Duration = Duration::from_micros(250);

/// It forgets the tasks that have started at least this often, however far off their deadlines.
const FORGET_EVERY: Duration = Duration::from_secs(1);

pub(super) fn run(pool: &Arc<Pool>) {
    act_as(pool, Role::Monitor, || watch_until_terminated(pool));
}

fn watch_until_terminated(pool: &Arc<Pool>) {
    let (mut agenda, mut ticks) = (Agenda::new(), false);
    loop {
        // Read first, so that a task which misses this round waits a tick at most.
        let now = Tick::now();
        let (news, was_woken) = pool.monitor.begin_round(ticks);
        if pool.state() == RunState::Terminated {
            return;
        }
        let had_news = was_woken || !news.is_empty();
        agenda.add(news, now);
        let next = agenda.expire_tasks(pool, now).min(agenda.ring_alarms(pool, now));
        let wanted = Visit::at(pool, now).started_by(Starter::Nobody).nudge();
        let next = next.min(start_threads(pool, wanted, now)).min(pool.board.alarm_after(now));
        pool.monitor
            .sleep(next.min(if ticks { now.after(tick(pool)) } else { Tick::NEVER }).deadline());
        ticks = had_news;
    }
}

/// A pool that could grow has to see a direct task soon enough to start a thread within the target delay.
fn tick(pool: &Pool) -> Duration {
    let target = pool.lanes[0].settings.target_delay().filter(|_| pool.lacks_threads(usize::MAX));
    target.map_or(TICK, |target| (target / 4).clamp(SHORTEST_TICK, TICK))
}

/// Starts the threads that are lacking, and returns when to look next. While starts fail it tries one
/// at a time: the end of any start or stop wakes the monitor, if a thread is still lacking then.
fn start_threads(pool: &Arc<Pool>, wanted: usize, now: Tick) -> Tick {
    if !pool.lacks_threads(wanted) {
        return Tick::NEVER;
    }
    if !pool.retry.starts_fail() {
        grow(pool, wanted);
    } else if pool.admission.ctl().starting() == 0 {
        let not_before = pool.retry.not_before();
        if now < not_before {
            return not_before;
        }
        start_in_background(pool, wanted);
    }
    Tick::NEVER
}

/// What the monitor watches, by time and then by arrival.
struct Agenda {
    /// Tasks that may not have started, each with the time past which nothing excuses it.
    tasks: BTreeMap<(Tick, u64), (TaskRef, Tick)>,
    alarms: BTreeMap<(Tick, u64), Weak<dyn Alarm>>,
    added: u64,
    /// When to forget the tasks that have started, and the alarms that are gone: at this many, or at this time.
    forget_at: (usize, Tick),
}

impl Agenda {
    fn new() -> Self {
        let (tasks, alarms) = Default::default();
        Self { tasks, alarms, added: 0, forget_at: (0, Tick::START) }
    }

    fn add(&mut self, news: Vec<Watched>, now: Tick) {
        for watched in news {
            self.added += 1;
            match watched {
                Watched::Task(task, _) if task.is_claimed() => {}
                Watched::Task(task, last) => {
                    _ = self.tasks.insert((task.deadline(), self.added), (task, last))
                }
                Watched::Alarm(at, alarm) => _ = self.alarms.insert((at, self.added), alarm),
            }
        }
        if self.tasks.len() + self.alarms.len() > self.forget_at.0 || now >= self.forget_at.1 {
            self.tasks.retain(|_, (task, _)| !task.is_claimed());
            self.alarms.retain(|_, alarm| alarm.strong_count() > 0);
            self.forget_at = (2 * (self.tasks.len() + self.alarms.len()), now.after(FORGET_EVERY));
        }
    }

    /// Expires the tasks that are late, and returns when to look next.
    fn expire_tasks(&mut self, pool: &Pool, now: Tick) -> Tick {
        let mut excused = Vec::new();
        while let Some(first) = self.tasks.first_entry() {
            let (task, last) = first.get();
            if task.deadline() > now && !task.is_claimed() {
                break;
            } else if *last > now && !task.is_claimed() && excused.len() < pool.workers.excused() {
                excused.push(first.remove_entry());
            } else {
                expire(pool, &first.remove().0);
            }
        }
        let first = self.tasks.keys().next().map(|&(deadline, _)| deadline.min(self.forget_at.1));
        let next = excused.iter().map(|(_, (_, last))| *last).chain(first).min();
        self.tasks.extend(excused);
        next.unwrap_or(Tick::NEVER)
    }

    /// Rings the alarms that are due, and returns when the next is.
    fn ring_alarms(&mut self, pool: &Pool, now: Tick) -> Tick {
        while let Some(first) = self.alarms.first_entry().filter(|first| first.key().0 <= now) {
            let (((at, added), alarm), mut again) = (first.remove_entry(), Tick::NEVER);
            pool.guard(|| again = alarm.upgrade().map_or(Tick::NEVER, |alarm| alarm.ring(at)));
            if again != Tick::NEVER {
                self.alarms.insert((again, added), alarm);
            }
        }
        self.alarms.keys().next().map_or(Tick::NEVER, |&(at, _)| at)
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use super::*;

    impl Alarm for () {
        fn ring(&self, _: Tick) -> Tick {
            Tick::NEVER
        }
    }

    #[test]
    fn alarms_that_are_gone_do_not_pile_up() {
        let (mut agenda, kept) = (Agenda::new(), Arc::new(()));
        for alarm in [Arc::downgrade(&kept)].into_iter().chain((0..1000).map(|_| Weak::new())) {
            agenda.add(vec![Watched::Alarm(Tick::NEVER, alarm)], Tick::START);
            assert!((1..=2).contains(&agenda.alarms.len()));
        }
    }

    #[test]
    fn a_tick_fits_within_the_target_of_a_pool_that_could_grow() {
        let (target, builder) =
            (Duration::from_millis(2), || crate::Builder::new().core_threads(1).prestart(true));
        let tick_at =
            |max| tick(&builder().max_threads(max).target_delay(target).build().unwrap().pool);
        assert_eq!([1, 2].map(tick_at), [TICK, target / 4]);
    }
}
