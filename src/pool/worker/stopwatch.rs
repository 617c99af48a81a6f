//! How long a worker's tasks take, for the features that need to know: a target delay, lanes, keys.

use std::time::Duration;

use crate::pool::Pool;
use crate::pool::hand_over::hand_over_if_waited_for;
use crate::pool::lane::Lane;
use crate::pool::watch::ask_for_threads;
use crate::state::delay::Work;
use crate::util::time::Tick;

/// A worker adds to its lane's figures once it has gathered this part of the target delay in work.
/// So tiny tasks do not each write to a line that all workers share.
const REPORT_EVERY: u32 = 256;

/// A task that takes less than this is tiny: to read the clock twice would be much of its cost.
const TINY: Duration = Duration::from_micros(1);

#[derive(Default)]
pub(super) struct Stopwatch {
    /// When the last task ended, if it was tiny and the worker has not waited since. It then stands
    /// for the start of the next.
    tiny_task_ended: Option<Tick>,
    /// By lane: tasks that have not been reported, and how long they took.
    unreported: Vec<(u32, Duration)>,
}

impl Stopwatch {
    #[inline]
    pub(super) fn start(&self) -> Tick {
        self.tiny_task_ended.unwrap_or_else(Tick::now)
    }

    /// Returns how long the task ran.
    #[inline]
    pub(super) fn stop(&mut self, pool: &Pool, lane: &Lane, start: Tick) -> Duration {
        let end = Tick::now();
        let ran = end.since(start);
        self.tiny_task_ended = (ran < TINY).then_some(end);
        self.count(pool, lane, ran);
        ran
    }

    /// Counts a task towards its lane's queue limit, if that has a target delay.
    #[inline]
    fn count(&mut self, pool: &Pool, lane: &Lane, ran: Duration) {
        let Some(target) = lane.settings.target_delay() else { return };
        self.unreported.resize(pool.lanes.len(), (0, Duration::ZERO));
        let (tasks, time) = &mut self.unreported[usize::from(lane.id)];
        (*tasks, *time) = (*tasks + 1, *time + ran);
        if time.saturating_mul(REPORT_EVERY) >= target
            || *tasks == u32::from(u16::MAX)
            || !lane.delay.is_measured()
        {
            self.report(pool, lane);
        }
    }

    /// The worker is about to wait.
    pub(super) fn flush_all(&mut self, pool: &Pool) {
        self.tiny_task_ended = None;
        for lane in pool.lanes.iter().take(self.unreported.len()) {
            self.report(pool, lane);
        }
    }

    fn report(&mut self, pool: &Pool, lane: &Lane) {
        let (tasks, time) = std::mem::take(&mut self.unreported[usize::from(lane.id)]);
        let Some(target) = lane.settings.target_delay() else { return };
        let is_empty = lane.queue.is_empty();
        if tasks == 0 && !(is_empty && lane.delay.is_backlogged()) {
            return;
        }
        let work = Work { tasks: tasks as f32, seconds: time.as_secs_f32() };
        let (old, new) =
            lane.delay.record(work, target, threads_for(pool, lane), Tick::now(), is_empty);
        if new != old {
            lane.metrics.queue_limit_is(lane.queue_limit());
        }
        if new > old {
            hand_over_if_waited_for(pool, lane);
        } else if new < old && (lane.waiters.len() > 0 || lane.settings.is_indirect()) {
            ask_for_threads(pool);
        }
    }
}

/// The threads that a lane can count on: its share among the lanes that have work.
fn threads_for(pool: &Pool, lane: &Lane) -> f32 {
    let (threads, weight) = (pool.limits().max as f32, |lane: &Lane| lane.settings.weight() as f32);
    let rivals =
        || pool.lanes.iter().filter(|other| other.id != lane.id && other.in_flight(|| 0) > 0);
    let by_weight = threads * weight(lane) / (weight(lane) + rivals().map(weight).sum::<f32>());
    // A rival that is capped, or has few tasks, leaves the rest of its share unused.
    let used: usize =
        rivals().map(|other| other.in_flight(|| 0).min(other.settings.limits().max)).sum();
    by_weight.max(threads - used as f32).min(lane.settings.limits().max as f32)
}
