//! Lanes: sharing the threads' time in the ratio of the weights.
//!
//! Each lane has a *virtual time*: the thread time that it has had, over its weight. A worker takes
//! its next task from the lane with the least. A task is charged an estimate as it starts, so that
//! workers do not all pick one lane, and the rest as it ends.
//!
//! No clock is read here, so the rule can be tested on a virtual one.

use std::time::Duration;

use crate::sync::{AtomicU64, AtomicUsize, Relaxed, SeqCst};

/// Virtual time is in units of this many to the nanosecond, so that a tiny task of a heavy lane
/// still costs something. It wraps, and only differences count.
const SCALE: u64 = 1024;

/// An idle lane is never left further behind than this, or wrapping would put it ahead.
const FURTHEST_BEHIND: i64 = 1 << 60;

/// A task that is expected to take fewer nanoseconds is charged only as it ends, to save a write.
const WORTH_CHARGING: u64 = 1000;

/// The virtual time of the lane that was last picked.
#[derive(Default)]
pub(crate) struct Clock(AtomicU64);

/// One lane's part. Only the counts have to be exact: a race on the rest shifts a little time.
#[derive(Default)]
pub(crate) struct Share {
    running: AtomicUsize,
    /// Those of them that a thread runs by joining them, which have given up their places. The high
    /// half counts those whose thread is a *guest*, and not a worker.
    joined: AtomicU64,
    /// Those of its running tasks that wait for room in this very lane.
    blocked: AtomicUsize,
    /// Those that wait for another task.
    lenders: AtomicUsize,
    virtual_time: AtomicU64,
    /// The mean of its recent tasks, in nanoseconds.
    estimate: AtomicU64,
    /// 1 if it has been passed over, since it was last picked, for having nothing that could run.
    was_idle: AtomicUsize,
}

/// What a task was charged as it started.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    charged: u64,
    weight: u32,
}

fn cost(nanos: u64, weight: u32) -> u64 {
    (nanos.wrapping_mul(SCALE) / u64::from(weight)).max(1)
}

/// The rule: of the lanes that have a task that could run, the one that has had the least.
pub(crate) fn pick<'a, L>(
    clock: &Clock,
    lanes: impl Iterator<Item = (L, &'a Share, bool)>,
) -> Option<L> {
    let now = clock.0.load(Relaxed);
    let leads = lanes.filter_map(|(lane, share, could_run)| {
        let lead = share.virtual_time.load(Relaxed).wrapping_sub(now) as i64;
        let was_idle = share.was_idle.load(Relaxed) == 1;
        if could_run {
            return Some((lane, if was_idle { lead.max(0) } else { lead }));
        }
        if !was_idle || lead < -FURTHEST_BEHIND {
            share.was_idle.store(1, Relaxed);
            share.catch_up(now, FURTHEST_BEHIND);
        }
        None
    });
    leads.min_by_key(|&(_, lead)| lead).map(|(lane, _)| lane)
}

/// Whether a worker takes its next task from the same lane, having run so many `tasks` there in this
/// time. To pick a lane costs more than a tiny task, and a few of them shift no share.
#[inline]
pub(crate) fn stays_in_lane(tasks: u32, ran: Duration) -> bool {
    tasks < 16 && ran < Duration::from_micros(2)
}

impl Share {
    #[inline]
    pub(crate) fn running(&self) -> usize {
        // ORDERING: pairs with `enter` and `leave`. A submitter that finds the lane at its cap, after
        // its push, need wake nobody: whoever leaves next looks at the queue afterwards.
        self.running.load(SeqCst)
    }

    /// Counts one more running task, unless there are `cap`. The caller must look for work again
    /// after it has called [`leave`](Self::leave).
    #[inline]
    pub(crate) fn enter(&self, cap: Option<usize>) -> bool {
        let one_more = |running| cap.is_none_or(|cap| running < cap).then_some(running + 1);
        // ORDERING: pairs with `running`. Either whoever decides on threads sees this one taken, or
        // the caller, who does so next, sees what they did.
        self.running.fetch_update(SeqCst, Relaxed, one_more).is_ok()
    }

    #[inline]
    pub(crate) fn leave(&self) {
        // ORDERING: pairs with `running`.
        self.running.fetch_sub(1, SeqCst);
    }

    /// Counts one more as blocked, unless that would leave none of `cap` to make room.
    pub(crate) fn block(&self, cap: usize) -> bool {
        let not_last = |others| (others + 1 < cap).then_some(others + 1);
        self.blocked.fetch_update(Relaxed, Relaxed, not_last).is_ok()
    }

    pub(crate) fn unblock(&self) {
        self.blocked.fetch_sub(1, Relaxed);
    }

    /// A running task is about to wait for another.
    pub(crate) fn lend(&self) {
        // ORDERING: pairs with `lent`. It is `SeqCst` so that the caller can look for helpers without
        // a fence.
        self.lenders.fetch_add(1, SeqCst);
    }

    pub(crate) fn end_lending(&self) {
        self.lenders.fetch_sub(1, Relaxed);
    }

    /// How many slots beyond the cap may go to tasks that are run on the spot.
    pub(crate) fn lent(&self) -> usize {
        // ORDERING: pairs with `lend`.
        self.lenders.load(SeqCst)
    }

    /// Follows [`enter`](Self::enter), for a task that is run by joining it.
    pub(crate) fn begin_joined(&self, is_a_guest: bool) {
        self.joined.fetch_add(1 + (u64::from(is_a_guest) << 32), Relaxed);
    }

    pub(crate) fn end_joined(&self, is_a_guest: bool) {
        self.joined.fetch_sub(1 + (u64::from(is_a_guest) << 32), Relaxed);
    }

    /// The tasks that are run by joining them, and how many of those are run by guests.
    pub(crate) fn joined(&self) -> (usize, usize) {
        let word = self.joined.load(Relaxed);
        (word as u32 as usize, (word >> 32) as usize)
    }

    /// The running tasks that workers have taken from the queue.
    pub(crate) fn active(&self) -> usize {
        self.running().saturating_sub(self.joined().0)
    }

    pub(crate) fn task_started(&self, clock: &Clock, weight: u32) -> Charge {
        let now = clock.0.load(Relaxed);
        if self.was_idle.load(Relaxed) == 1 {
            // Time spent idle earns no credit, or a lane that came back would starve the others.
            self.was_idle.store(0, Relaxed);
            self.catch_up(now, 0);
        }
        let nanos = Some(self.estimate.load(Relaxed)).filter(|&nanos| nanos >= WORTH_CHARGING);
        let charged = nanos.map_or(0, |nanos| cost(nanos, weight));
        let before = match charged {
            0 => self.virtual_time.load(Relaxed),
            _ => self.virtual_time.fetch_add(charged, Relaxed),
        };
        if before.wrapping_sub(now) as i64 > 0 {
            clock.0.store(before, Relaxed);
        }
        Charge { charged, weight }
    }

    pub(crate) fn task_ended(&self, charge: Charge, ran: Duration) {
        let ran = ran.as_nanos() as u64;
        let rest = cost(ran, charge.weight).wrapping_sub(charge.charged);
        self.virtual_time.fetch_add(rest, Relaxed);
        let estimate = self.estimate.load(Relaxed);
        self.estimate.store(estimate - estimate / 8 + ran / 8, Relaxed);
    }

    /// No other lane wanted the thread, so this one owes nothing for the time that it has had.
    pub(crate) fn forgive(&self, clock: &Clock) {
        let time = self.virtual_time.load(Relaxed);
        if time.wrapping_sub(clock.0.load(Relaxed)) as i64 > 0 {
            clock.0.store(time, Relaxed);
        }
    }

    /// Moves on to `now`, if that is more than `allowed` ahead.
    fn catch_up(&self, now: u64, allowed: i64) {
        let if_behind = |time: u64| (now.wrapping_sub(time) as i64 > allowed).then_some(now);
        let _ = self.virtual_time.fetch_update(Relaxed, Relaxed, if_behind);
    }
}
