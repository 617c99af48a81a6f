//! How a worker with no task waits: it pauses, spins, naps or sleeps.

use std::time::Duration;

use super::Pool;
use super::flood::{Traffic, nap_length};
use crate::idle::{Idle, Seat, Woken};
use crate::spin::{self, Habit};
use crate::sync::{self, Deadline, Relaxed};

pub(super) struct Rest<'a> {
    pool: &'a Pool,
    seat: Seat<'a>,
    habit: Habit,
    traffic: Traffic,
}

impl<'a> Rest<'a> {
    pub(super) fn new(pool: &'a Pool, index: usize) -> Self {
        Self {
            pool,
            seat: pool.idle.seat(index),
            habit: Habit::HOPEFUL,
            traffic: Traffic::new(sync::now(), pool.tickets()),
        }
    }

    #[inline]
    pub(super) fn ran_a_task(&mut self) {
        self.traffic.ran_a_task();
    }

    /// Waits until there may be work, or until the deadline, which is asked for only when needed.
    pub(super) fn wait(
        &mut self,
        has_work: impl Fn() -> bool,
        mut until: impl FnMut() -> Deadline,
    ) -> Woken {
        let pause = self.traffic.ran_dry();
        let spun = match (self.pool.options.idle, pause) {
            (Idle::Park, _) => None,
            (_, Some(pause)) => Some(Self::pause(pause)),
            (Idle::Adaptive, None) => self.spin_if_it_pays(&has_work),
            (Idle::Spin, None) => self.spin(sync::time_left(until()), &has_work),
        };
        spun.unwrap_or_else(|| {
            let woken = self.nap().unwrap_or_else(|| self.seat.sleep(until(), has_work));
            self.traffic.woke(sync::now());
            woken
        })
    }

    fn pause(length: Duration) -> Woken {
        sync::spin(length, || false);
        Woken::ForWork
    }

    /// `None` if the worker should go on to sleep.
    fn spin_if_it_pays(&mut self, has_work: impl Fn() -> bool) -> Option<Woken> {
        if !self.habit.should_spin() {
            return None;
        }
        let paid_off = self.spin(spin::LIMIT, has_work)? == Woken::ForWork;
        self.habit.record(paid_off);
        if !paid_off {
            self.traffic.spun_in_vain(spin::LIMIT);
        }
        paid_off.then_some(Woken::ForWork)
    }

    fn spin(&self, limit: Duration, has_work: impl Fn() -> bool) -> Option<Woken> {
        self.seat.spin(limit, has_work, || self.pool.backlog.warm())
    }

    /// Naps if there is a flood, and another worker stays awake or can be woken.
    fn nap(&mut self) -> Option<Woken> {
        let (pool, now) = (self.pool, sync::now());
        if !self.traffic.is_flood(now, || pool.tickets()) {
            return None;
        }
        let not_last = |others| (others + 1 < pool.ctl.load().started()).then_some(others + 1);
        let others = pool.rare.nappers.fetch_update(Relaxed, Relaxed, not_last).ok()?;
        self.seat.nap(now + nap_length(others));
        pool.rare.nappers.fetch_sub(1, Relaxed);
        Some(Woken::ForWork)
    }
}
