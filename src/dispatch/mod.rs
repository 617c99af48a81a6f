//! The dispatcher: all of a pool's scheduling policy, as ordinary single-threaded code.
//!
//! It has no atomics, threads or clock, and runs no user code. The pool keeps it behind one lock, tells
//! it about the [`World`] and an event in one [`step`](Dispatcher::step), and then carries out the
//! [`Effect`]s. Tests drive it with numbers for jobs and for the time.
//!
//! A pool with one uncapped lane and no keyed task is *direct*: its tasks go through the ring, and the
//! dispatcher has only those who wait for room. Any other is *managed*: the dispatcher has every task,
//! and workers ask it what to run.
//!
//! | To learn | Read |
//! |---|---|
//! | What it holds | `entry`, `flow`, `lane` |
//! | Who gets a place | `admission`, with `drain` for the target delay, and `services` for tower |
//! | What starts next | `pick`, with `share` and `ready` for fairness |
//! | How caps hold, though tasks wait for each other | `turns` |
//! | How many threads that needs | `growth` |
//! | What ends a task or a wait early | `removal`, `deadlock` |
//! | When most of a step can be left out | `calm` |

mod admission;
mod calm;
mod deadlock;
mod drain;
mod entry;
mod flow;
mod growth;
mod lane;
mod pick;
mod ready;
mod removal;
#[cfg_attr(not(feature = "tower"), allow(dead_code))]
mod services;
mod share;
mod slab;
mod turns;

use std::collections::VecDeque;
use std::time::Duration;

pub(crate) use admission::Declined;
pub(crate) use calm::Work;
pub(crate) use drain::Ends;
pub(crate) use entry::{Caller, Kind, Patience, Request};
pub(crate) use lane::Figures;
pub(crate) use removal::{Removed, Unrun};
#[cfg(feature = "tower")]
pub(crate) use services::{FORGETS_AFTER, LEASE};
pub(crate) use slab::Id;
pub(crate) use turns::{Started, Target, Wait};

use crate::config::Growth;
use crate::error::Cause;
use crate::util::time::Tick;
use drain::Drain;
use entry::Entry;
use flow::Flow;
use growth::Checkpoint;
use lane::Lane;
use share::{Rivals, Share};
use slab::Slab;

/// The most entries that a pool may have when one more is to wait for room.
pub(crate) const MAX_WAITERS: usize = 1 << 27;

/// The things that the dispatcher holds for others, and never looks into.
pub(crate) trait Parts: Sized {
    type Job;
    /// Tells a caller in a line to poll again.
    type Waker;
    /// A thread that is blocked until a task ends, or until it may run one.
    type Sleeper;
    /// Kept for as long as its key is remembered.
    type Key;

    /// Whether a job is exempt from eviction.
    fn is_protected(job: &Self::Job) -> bool;

    /// What a sleeper waits for at present, or `None` if it has been woken.
    fn target_of(sleeper: &Self::Sleeper) -> Option<Target>;

    /// The other tasks whose end would wake it.
    fn other_targets_of(sleeper: &Self::Sleeper) -> impl Iterator<Item = Target>;
}

/// The settings.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub(crate) core: usize,
    pub(crate) max: usize,
    pub(crate) growth: Growth,
    pub(crate) force_limit: usize,
    /// How long an idle key is remembered.
    pub(crate) key_memory: Duration,
    pub(crate) lanes: Vec<LaneRules>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LaneRules {
    pub(crate) capacity: usize,
    /// `max_running`, or `usize::MAX`.
    pub(crate) cap: usize,
    pub(crate) weight: u32,
    pub(crate) target: Option<Duration>,
}

/// What changes without the dispatcher's lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct World {
    /// A time that is earlier than the last is taken as the last.
    pub(crate) now: Tick,
    pub(crate) is_running: bool,
    /// Workers, and threads that are starting or stopping.
    pub(crate) started: usize,
    pub(crate) starting: usize,
    pub(crate) starts_fail: bool,
    pub(crate) direct: Direct,
    /// In a direct pool, the places that are kept from newcomers for [`Outlook::claims`].
    pub(crate) claimed: usize,
    /// Tasks that may have ended without their waiters having been woken.
    pub(crate) resolving: usize,
}

/// The places that were taken without the dispatcher.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Direct {
    /// Running, or in the ring.
    pub(crate) tasks: usize,
    /// Cancelled or expired, and still in the ring.
    pub(crate) dead: usize,
    pub(crate) permits: usize,
}

/// What the pool must do after a step.
pub(crate) enum Effect<P: Parts> {
    /// The job of a waiting entry has been accepted, in this lane.
    Accepted(Id, usize),
    /// Push this job to the ring. It takes one of the claimed places with it.
    Release(P::Job),
    /// Wake a waiter. So many tasks are queued ahead of the place that it has been given.
    Wake(P::Waker, usize),
    /// A job that was waiting for room is refused.
    Refuse(P::Job, Cause),
    /// This job, in this lane, was accepted and has come after its key was cancelled.
    Cancel(P::Job, usize),
    /// This job, in this lane, has come after `shutdown_now` returned its entry.
    Late(P::Job, usize, Id),
    /// Wake a thread that waited for a [`Target::Turn`], and give it the turn unless its task is gone.
    Resume(P::Sleeper, Option<Started<P::Job>>),
    /// These only need dropping, which may run user code.
    Forget(P::Key),
    DropWaker(P::Waker),
    DropCause(#[expect(dead_code, reason = "it is only dropped")] Box<Cause>),
}

/// What the pool must know after a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Outlook {
    pub(crate) work: Work,
    /// The threads that the pool should have.
    pub(crate) wanted: usize,
    /// The places that its entries hold or are owed.
    pub(crate) claims: usize,
    /// What is left of [`World::claimed`], now that some places have become direct ones.
    pub(crate) claimed: usize,
    pub(crate) has_waiters: bool,
    /// Whether anybody, a waiter or a service, could use a place that comes free.
    pub(crate) wants_places: bool,
    /// Whether only jobs wait, at the back of a plain queue that has all its threads. Those start no later
    /// for being given their places several at a time.
    pub(crate) only_jobs_wait: bool,
    /// Whether a step must follow a fall in [`World::resolving`].
    pub(crate) may_deadlock: bool,
    /// When it needs a step, even if nothing happens.
    pub(crate) alarm: Tick,
    /// Whether the next step may be a [short](Dispatcher::short_step) one.
    pub(crate) is_calm: bool,
}

pub(crate) struct Dispatcher<P: Parts> {
    rules: Rules,
    world: World,
    is_managed: bool,
    /// Whether it has taken tasks from the ring since it became so.
    has_adopted: bool,
    lanes: Vec<Lane>,
    rivals: Rivals,
    flows: Slab<Flow<P::Key>>,
    entries: Slab<Entry<P>>,
    /// The latest [`Entry::serial`].
    serial: u64,
    keyed_entries: usize,
    /// Entries that workers are running.
    active: usize,
    /// Keys that have been idle, and when each may be forgotten.
    remembered: VecDeque<(Tick, Id)>,
    /// The blocked threads that the pool may depend on.
    waits: Vec<Wait<P::Sleeper>>,
    /// Other threads that wait for a task. They matter only while a holder is blocked.
    onlookers: Vec<Wait<P::Sleeper>>,
    /// Entries that a worker may start on a lent turn.
    lent: Vec<Id>,
    /// Threads that have started, and have yet to ask for a task.
    new_threads: usize,
    /// Tasks that the pool's own threads await, and that have a free turn and need only a worker.
    awaited: usize,
    /// The threads that refusals, and keys that were passed over, have called for. It falls with the demand.
    floor: usize,
    /// Whether places have been given out that still lack their threads.
    owes_threads: bool,
    /// The latest [`Outlook::alarm`].
    alarm: Tick,
    effects: Vec<Effect<P>>,
}

impl<P: Parts> Dispatcher<P> {
    pub(crate) fn new(rules: Rules) -> Self {
        let mut flows = Slab::new();
        let lane = |(lane, &its_rules)| {
            let unkeyed = flows.insert(Flow::new(None, lane, Share::new(usize::MAX), Tick::START));
            Lane::new(its_rules, Share::new(usize::MAX), unkeyed)
        };
        let lanes = rules.lanes.iter().enumerate().map(lane).collect();
        let mut dispatcher = Self {
            rules: rules.clone(),
            world: World {
                now: Tick::START,
                is_running: true,
                started: 0,
                starting: 0,
                starts_fail: false,
                direct: Direct::default(),
                claimed: 0,
                resolving: 0,
            },
            is_managed: false,
            has_adopted: false,
            lanes,
            rivals: Rivals::default(),
            flows,
            entries: Slab::new(),
            serial: 0,
            keyed_entries: 0,
            active: 0,
            remembered: VecDeque::new(),
            waits: Vec::new(),
            onlookers: Vec::new(),
            lent: Vec::new(),
            new_threads: 0,
            awaited: 0,
            floor: 0,
            owes_threads: false,
            alarm: Tick::NEVER,
            effects: Vec::new(),
        };
        dispatcher.is_managed = rules.needs_managing();
        dispatcher.reconfigure(rules);
        dispatcher
    }

    /// Takes in the state of the world, has `events` happen, and then does all that has become possible.
    /// Every change goes through here, so no event needs a follow-up.
    #[inline]
    pub(crate) fn step<R>(
        &mut self,
        world: World,
        events: impl FnOnce(&mut Self) -> R,
    ) -> (R, Outlook, Vec<Effect<P>>) {
        self.observe(world);
        let result = events(self);
        let outlook = self.rebalance();
        (result, outlook, std::mem::take(&mut self.effects))
    }

    fn observe(&mut self, world: World) {
        let now = world.now.max(self.world.now);
        let before = std::mem::replace(&mut self.world, World { now, ..world });
        self.new_threads = (self.new_threads + world.started).saturating_sub(before.started);
        if before.is_running && !world.is_running {
            self.shut_down();
        }
        for lane in &mut self.lanes {
            lane.threads = world.started.min(lane.rules.cap);
            if let Some(target) = lane.rules.target {
                lane.drain.advance(now, target);
                lane.update_limits();
            }
        }
        // Room that has come meanwhile is the waiters', and not for a newcomer among the events.
        (0..self.lanes.len()).for_each(|lane| self.serve_lane(lane));
    }

    /// Gives free places to waiters, and turns to the tasks that blocked threads await.
    #[inline]
    fn serve(&mut self) {
        self.lent.clear();
        self.awaited = 0;
        loop {
            (0..self.lanes.len()).for_each(|lane| self.serve_lane(lane));
            if self.waits.is_empty() {
                return;
            }
            self.update_waits();
            if !self.resume_a_helper() {
                return self.lend_turns();
            }
        }
    }

    fn rebalance(&mut self) -> Outlook {
        self.serve();
        while let Some(id) = self.may_deadlock().then(|| self.deadlocked()).flatten() {
            self.refuse(id, self.cause_for(id));
            self.serve();
        }
        let (mut startable, mut tasks, mut has_waiters) = (self.loans(), 0, false);
        let mut alarm = self.forget_idle_keys();
        for id in 0..self.lanes.len() {
            if self.lanes[id].waiters.for_a_start > 0 {
                self.refuse_impatient(id);
            }
            if self.lanes[id].rules.target.is_some() {
                let (load, idle) = (self.load(id), self.idle_of(self.world.started));
                self.lanes[id].drain.set_backlog(load.counts.runnable > idle.min(load.turns));
            }
            let lane = &self.lanes[id];
            startable += self.startable(id);
            tasks += lane.counts.places() + lane.counts.waiting - lane.waiters.for_permits;
            has_waiters |= lane.counts.waiting > 0;
            alarm = alarm.min(lane.services.alarm());
        }
        self.entries.shrink(0, 4096);
        let threads = self.threads();
        self.alarm = alarm.min(threads.alarm);
        Outlook {
            work: Work { startable, demand: threads.demand, tasks },
            wanted: threads.wanted,
            claims: self.claims(),
            claimed: self.world.claimed,
            has_waiters,
            wants_places: has_waiters || self.lanes.iter().any(|lane| !lane.services.is_empty()),
            only_jobs_wait: has_waiters && self.only_jobs_wait(),
            may_deadlock: self.may_deadlock(),
            alarm: self.alarm,
            is_calm: self.is_calm(),
        }
    }

    fn only_jobs_wait(&self) -> bool {
        let lane = &self.lanes[0];
        !self.is_managed
            && self.world.started == self.rules.max
            && lane.waiters.polled == 0
            && lane.services.is_empty()
            && lane.rules.target.is_none()
    }

    /// See [`Outlook::claims`].
    #[inline]
    pub(crate) fn claims(&self) -> usize {
        let of = |lane: &Lane| {
            let owed = lane.counts.waiting + usize::from(lane.services.claims_a_place());
            lane.counts.places() + lane.permits + owed
        };
        self.lanes.iter().map(of).sum()
    }

    /// Changes the settings, and returns how many threads its tasks could use. Those keep their places.
    pub(crate) fn reconfigure(&mut self, rules: Rules) -> usize {
        debug_assert!(self.is_managed || !rules.needs_managing());
        let mut retargeted = Vec::new();
        for (id, (lane, &new)) in self.lanes.iter_mut().zip(&rules.lanes).enumerate() {
            if lane.rules.target != new.target {
                (lane.drain, lane.checkpoint) = (Drain::new(self.world.now), Checkpoint::NONE);
                retargeted.push(id);
            }
            self.rivals.set_active(&mut lane.share, false);
            lane.set_rules(new);
            lane.threads = self.world.started.min(new.cap);
            lane.update_limits();
        }
        self.rules = rules;
        let flows = self.flows.iter().filter(|(_, flow)| retargeted.contains(&flow.lane));
        for flow in flows.map(|(id, _)| id).collect::<Vec<_>>() {
            self.flows[flow].drain = Drain::new(self.world.now);
            self.edit(flow, |_, _| ());
        }
        self.threads().demand
    }

    /// Whether the dispatcher has every new task.
    #[inline]
    pub(crate) fn is_managed(&self) -> bool {
        self.is_managed
    }

    /// It must come before a keyed task or a cap, once no more direct places can be taken.
    pub(crate) fn become_managed(&mut self) {
        self.is_managed = true;
    }

    /// Whether a managed pool has nothing left that needs managing.
    #[inline]
    pub(crate) fn could_be_direct(&self) -> bool {
        self.is_managed && self.keyed_entries == 0 && !self.rules.needs_managing()
    }

    /// Whether the ring may have tasks that workers are to take before any entry, being older.
    #[inline]
    pub(crate) fn defers_to_the_ring(&self) -> bool {
        self.world.direct.tasks > 0 && !self.has_a_cap()
    }

    #[inline]
    pub(crate) fn has_a_cap(&self) -> bool {
        self.rules.needs_managing()
    }

    #[inline]
    pub(crate) fn now(&self) -> Tick {
        self.world.now
    }

    /// Whether a step needs the true time even if no task starts or ends among its events.
    #[inline]
    pub(crate) fn needs_the_time(&self) -> bool {
        let is_timed = |lane: &Lane| lane.rules.target.is_some() || !lane.services.is_empty();
        !self.waits.is_empty() || self.lanes.iter().any(is_timed)
    }

    /// The job of an entry that has not started.
    pub(crate) fn job(&self, id: Id) -> Option<&P::Job> {
        self.entries.get(id)?.job.as_ref()
    }
}

impl Rules {
    #[inline]
    pub(crate) fn needs_managing(&self) -> bool {
        self.lanes.len() > 1 || self.lanes[0].cap != usize::MAX
    }
}
