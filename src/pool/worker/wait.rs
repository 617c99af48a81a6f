//! How a worker with no task waits: it pauses, spins, naps or sleeps.

use std::time::{Duration, Instant};

use super::flood::{Traffic, nap_length};
use crate::config::Idle;
use crate::lockfree::idle::{IdleHandle, Woken};
use crate::pool::Pool;
use crate::sync::{self, Deadline};
use crate::util::spin::{self, AdaptiveSpin};

pub(super) struct IdleWait<'a> {
    pool: &'a Pool,
    handle: IdleHandle<'a>,
    adaptive: AdaptiveSpin,
    traffic: Traffic,
    /// Whether it has run a timer since it last waited.
    ran_a_timer: bool,
}

/// A count that rises with each task that is accepted.
fn arrivals(pool: &Pool) -> u64 {
    if pool.admission.ctl().is_managed() {
        pool.lanes.iter().map(|lane| lane.metrics.counted_as_accepted()).sum()
    } else {
        pool.admission.admitted()
    }
}

impl<'a> IdleWait<'a> {
    pub(super) fn new(pool: &'a Pool, index: usize) -> Self {
        Self {
            pool,
            handle: pool.workers.idle_handle(index),
            adaptive: AdaptiveSpin::new(),
            ran_a_timer: false,
            traffic: Traffic::new(sync::now(), arrivals(pool)),
        }
    }

    #[inline]
    pub(super) fn ran_a_task(&mut self) {
        self.traffic.ran_a_task();
    }

    /// Timers come when their clock says, so to spin after one would only burn CPU.
    #[inline]
    pub(super) fn ran_a_timer(&mut self) {
        self.ran_a_timer = true;
    }

    /// Waits until there may be work, or until the deadline, which is asked for only when needed.
    pub(super) fn wait(
        &mut self,
        has_work: impl Fn() -> bool,
        mut until: impl FnMut() -> Deadline,
    ) -> Woken {
        let pause = self.traffic.ran_dry();
        let ran_a_timer = std::mem::take(&mut self.ran_a_timer);
        let spun = match (self.pool.options.idle, pause) {
            (Idle::Park, _) => None,
            (Idle::Adaptive, _) if ran_a_timer => None,
            (_, Some(pause)) => Some(Self::pause(pause)),
            (Idle::Adaptive, None) => self.spin_if_it_pays(&has_work),
            (Idle::Spin, None) => self.spin(sync::time_left(until()), &has_work),
        };
        spun.unwrap_or_else(|| {
            let since = sync::now();
            let woken = self.nap(since).unwrap_or_else(|| self.handle.sleep(until(), has_work));
            self.traffic.woke(since, sync::now());
            woken
        })
    }

    fn pause(length: Duration) -> Woken {
        sync::spin(length, || false);
        Woken::ForWork
    }

    /// `None` if the worker should go on to sleep.
    fn spin_if_it_pays(&mut self, has_work: impl Fn() -> bool) -> Option<Woken> {
        if !self.adaptive.should_spin() {
            return None;
        }
        let paid_off = self.spin(spin::LIMIT, has_work)? == Woken::ForWork;
        self.adaptive.record(paid_off);
        if !paid_off {
            self.traffic.spun_in_vain(spin::LIMIT);
        }
        paid_off.then_some(Woken::ForWork)
    }

    fn spin(&self, limit: Duration, has_work: impl Fn() -> bool) -> Option<Woken> {
        self.handle.spin(limit, has_work, || self.pool.queue.warm())
    }

    /// Naps if there is a flood, and another worker stays awake or can be woken.
    fn nap(&mut self, now: Instant) -> Option<Woken> {
        let pool = self.pool;
        if !self.traffic.is_flood(now, || arrivals(pool)) {
            return None;
        }
        let nap = |others| self.handle.nap(now + nap_length(others));
        pool.workers.napping(pool.admission.ctl().started(), nap).then_some(Woken::ForWork)
    }
}
