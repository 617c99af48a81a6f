//! A lane as the dispatcher sees it: the sums of its flows, and its indexes of them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::drain::{Drain, IDLE_MEMORY, Usage};
use super::entry::{Entry, Kind, Patience};
use super::flow::{Counts, Profile};
use super::growth::Checkpoint;
use super::ready::Ready;
use super::services::Services;
use super::share::{Rivals, Share};
use super::slab::Id;
use super::{Dispatcher, LaneRules, Parts};
use crate::sync::prefetch_whole;
use crate::util::time::Tick;

/// How long a key's use of the threads counts, in a lane that has no target delay.
const USAGE_MEMORY: Duration = Duration::from_secs(2);

pub(super) struct Lane {
    pub(super) rules: LaneRules,
    pub(super) share: Share,
    /// Whether it had a task that could start, when a worker last picked a lane.
    pub(super) was_ready: bool,
    pub(super) counts: Counts,
    /// Places that are held for later.
    pub(super) permits: usize,
    pub(super) waiters: Waiters,
    /// The most threads that it can use of those that have started.
    pub(super) threads: usize,
    pub(super) unkeyed: Id,
    pub(super) keys: Rivals,
    pub(super) ready: Ready,
    /// A serial for each ready key. Tasks with no key go first in, first out among them.
    pub(super) tickets: VecDeque<u64>,
    /// The first waiter in each of its flows' lines: by profile, and then by age.
    pub(super) lines: BTreeMap<(Profile, u64), Id>,
    pub(super) services: Services,
    pub(super) drain: Drain,
    /// How many runnable tasks may queue in all, and how many of heavy flows.
    pub(super) limits: (usize, usize),
    /// How long a flow's use of the threads counts, in seconds.
    pub(super) memory: f64,
    /// That of its busiest flow.
    pub(super) top_usage: Usage,
    pub(super) checkpoint: Checkpoint,
}

/// How many of a lane's waiters are of each special kind.
#[derive(Default)]
pub(super) struct Waiters {
    pub(super) for_permits: usize,
    pub(super) for_a_start: usize,
    /// Those whose callers wait to be told of their places.
    pub(super) polled: usize,
}

impl Waiters {
    pub(super) fn count<P: Parts>(&mut self, waiter: &Entry<P>, by: isize) {
        let add = |count: &mut usize, is_one| {
            *count = count.wrapping_add_signed(by * isize::from(is_one))
        };
        add(&mut self.for_permits, waiter.kind == Kind::Permit);
        add(&mut self.for_a_start, waiter.patience == Patience::ForAStart);
        add(&mut self.polled, waiter.is_polled);
    }
}

impl Lane {
    pub(super) fn new(rules: LaneRules, share: Share, unkeyed: Id) -> Self {
        Self {
            rules,
            share,
            was_ready: false,
            counts: Counts::default(),
            permits: 0,
            waiters: Waiters::default(),
            threads: 0,
            unkeyed,
            keys: Rivals::default(),
            ready: Ready::default(),
            tickets: VecDeque::new(),
            lines: BTreeMap::new(),
            services: Services::default(),
            drain: Drain::new(Tick::START),
            limits: (usize::MAX, usize::MAX),
            memory: 0.0,
            top_usage: Usage::NONE,
            checkpoint: Checkpoint::NONE,
        }
    }

    pub(super) fn set_rules(&mut self, rules: LaneRules) {
        let memory = rules.target.map_or(USAGE_MEMORY, |target| target.saturating_mul(IDLE_MEMORY));
        (self.rules, self.memory) = (rules, memory.as_secs_f64());
        (self.share.cap, self.share.weight) = (rules.cap, rules.weight.into());
    }

    pub(super) fn update_limits(&mut self) {
        let limits = |target| self.drain.limits(self.threads, target);
        self.limits = self.rules.target.map_or((usize::MAX, usize::MAX), limits);
    }
}

/// A lane's tasks and places, with the direct ones among them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    pub(super) counts: Counts,
    /// Unused permits, and the places of dead tasks.
    pub(super) set_aside: usize,
    pub(super) permits: usize,
    /// The threads that hold one of its turns.
    pub(super) running: usize,
    /// How many more may.
    pub(super) turns: usize,
}

impl Load {
    #[inline]
    pub(super) fn places(self) -> usize {
        self.counts.places() + self.set_aside
    }
}

/// What `stats` and a refusal say of the entries in one lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Figures {
    pub(crate) active: usize,
    pub(crate) queued: usize,
    pub(crate) waiting: usize,
    pub(crate) permits: usize,
    /// How many runnable tasks may queue under the target delay, whatever the capacity.
    pub(crate) limit: usize,
    /// For a call that finds it full.
    pub(crate) retry_after: Option<Duration>,
}

impl<P: Parts> Dispatcher<P> {
    /// Asks early for what every step reads of a lane.
    #[inline]
    pub(crate) fn prefetch_lane(&self, lane: usize) {
        prefetch_whole(&self.lanes[lane]);
    }

    /// The direct tasks that have a worker. They are older than any queued entry, and so go first.
    #[inline]
    pub(super) fn direct_running(&self) -> usize {
        self.world.direct.tasks.min(self.world.started.saturating_sub(self.active))
    }

    /// How many of so many `threads` have no task.
    #[inline]
    pub(super) fn idle_of(&self, threads: usize) -> usize {
        threads.saturating_sub(self.active + self.direct_running())
    }

    #[inline]
    pub(super) fn load(&self, lane: usize) -> Load {
        let (direct, is_first) = (self.world.direct, lane == 0);
        let lane = &self.lanes[lane];
        let (mut counts, mut running) = (lane.counts, lane.share.running);
        let (mut permits, mut dead) = (lane.permits, 0);
        if is_first && direct.tasks | direct.dead | direct.permits != 0 {
            let active = self.direct_running();
            counts.active += active;
            counts.runnable += direct.tasks - active;
            counts.heavy += direct.tasks - active;
            running += active;
            (permits, dead) = (permits + direct.permits, direct.dead);
        }
        let turns = lane.share.cap.saturating_sub(running);
        Load { counts, set_aside: permits + dead, permits, running, turns }
    }

    /// How long the lane's backlog will take, if it has a target delay and at `least` so many tasks.
    #[inline]
    pub(super) fn retry_after(&self, lane: usize, least: usize) -> Option<Duration> {
        let target = self.lanes[lane].rules.target?;
        let (counts, lane) = (self.load(lane).counts, &self.lanes[lane]);
        Some(lane.drain.time_for(least.max(counts.runnable + counts.waiting), lane.threads, target))
    }

    /// Each lane's figures.
    #[inline]
    pub(crate) fn figures(&self) -> impl Iterator<Item = Figures> {
        let mut idle = self.idle_of(self.world.started);
        self.lanes.iter().enumerate().map(move |(id, lane)| {
            let (active, queued) = lane.counts.active_and_queued(self.startable(id), &mut idle);
            Figures {
                active,
                queued,
                waiting: lane.counts.waiting + lane.services.line.len() + self.waiting_guests(id),
                permits: lane.permits,
                limit: lane.limits.1,
                // A direct pool may fill up, and refuse, before its next step.
                retry_after: self.retry_after(id, lane.limits.1.min(lane.rules.capacity)),
            }
        })
    }
}
