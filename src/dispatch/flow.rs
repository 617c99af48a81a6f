//! Flows: the tasks of one key, or those of one lane that have no key.
//!
//! A flow is changed only through [`Dispatcher::edit`], which keeps its lane's sums and indexes true.

use std::time::Duration;

use super::drain::{Drain, Usage};
use super::entry::{Entry, Kind, State};
use super::lane::Lane;
use super::ready::Ranked;
use super::share::Share;
use super::slab::{Id, List, Slab};
use super::{Dispatcher, Effect, Parts};
use crate::util::time::Tick;

/// A key is heavy if the busiest has lately used at most this many times as much thread time.
const HEAVY: f64 = 5.0;

/// The most idle keys that are remembered.
const MOST_REMEMBERED: usize = 4096;

pub(super) struct Flow<K> {
    pub(super) key: Option<K>,
    pub(super) lane: usize,
    pub(super) share: Share,
    /// Tasks that hold a place and have not started, oldest first.
    pub(super) queue: List,
    /// Tasks that hold a place, and join the queue when their jobs come.
    pub(super) entering: usize,
    /// Tasks that workers have taken from the queue.
    pub(super) active: usize,
    /// Those who wait for a place, oldest first. Follow-ups have the second line, since the key's own limit may
    /// hold the others back until those very callers have ended.
    pub(super) lines: [List; 2],
    pub(super) drain: Drain,
    pub(super) usage: Usage,
    /// These two are as the [`Profile`] says. They change only under a target delay.
    is_heavy: bool,
    excess: usize,
    /// What its lane knows of it: its tasks, its rank if it is a ready key, and that of each line.
    pub(super) counts: Counts,
    pub(super) ranked: Option<Ranked>,
    in_line: [Option<(Profile, u64)>; 2],
    /// For a ready key, when it last became so or started a task.
    pub(super) ready_since: Tick,
    /// Its entries, in any state.
    entries: usize,
    idle_since: Tick,
    is_remembered: bool,
}

/// The tasks of a flow, or their sum for a lane.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Counts {
    /// Tasks that hold a place, have not started, and are within their key's concurrency.
    pub(super) runnable: usize,
    /// Those of them that are in a heavy flow.
    pub(super) heavy: usize,
    /// Those of them whose jobs have come.
    pub(super) ready: usize,
    /// Tasks that hold a place, and wait behind others of their key.
    pub(super) dormant: usize,
    pub(super) active: usize,
    pub(super) waiting: usize,
}

impl Counts {
    #[inline]
    fn replace(&mut self, old: Self, new: Self) {
        self.runnable = self.runnable + new.runnable - old.runnable;
        self.heavy = self.heavy + new.heavy - old.heavy;
        self.ready = self.ready + new.ready - old.ready;
        self.dormant = self.dormant + new.dormant - old.dormant;
        self.active = self.active + new.active - old.active;
        self.waiting = self.waiting + new.waiting - old.waiting;
    }

    #[inline]
    pub(super) fn places(self) -> usize {
        self.runnable + self.dormant + self.active
    }

    /// The tasks as `stats` shows them: a `startable` one counts as active if it can have an `idle` thread.
    #[inline]
    pub(super) fn active_and_queued(self, startable: usize, idle: &mut usize) -> (usize, usize) {
        let about_to_start = startable.min(*idle);
        *idle -= about_to_start;
        (self.active + about_to_start, self.runnable + self.dormant - about_to_start)
    }
}

/// All that admission needs to know of a flow. Flows with equal profiles get the same verdict, so only
/// the oldest waiter among them has to be judged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Profile {
    pub(super) has_key: bool,
    pub(super) is_heavy: bool,
    /// Whether one more task would wait behind others of its key.
    pub(super) is_at_cap: bool,
    /// The key's tasks that have not started, and those of them that are runnable.
    pub(super) backlog: usize,
    pub(super) runnable: usize,
    /// How many of them must start before the key is under its own limit.
    pub(super) excess: usize,
    /// Whether a running task of the key is asking, to which the key's own limit does not apply.
    pub(super) is_follow_up: bool,
}

impl<K> Flow<K> {
    pub(super) fn new(key: Option<K>, lane: usize, share: Share, now: Tick) -> Self {
        Self {
            key,
            lane,
            share,
            queue: List::default(),
            entering: 0,
            active: 0,
            lines: Default::default(),
            drain: Drain::new(now),
            usage: Usage::NONE,
            is_heavy: false,
            excess: 0,
            counts: Counts::default(),
            ranked: None,
            in_line: [None; 2],
            ready_since: now,
            entries: 0,
            idle_since: now,
            is_remembered: false,
        }
    }

    /// Whether it is a key that runs one task at a time, in order.
    #[inline]
    pub(super) fn is_ordered(&self) -> bool {
        self.share.cap == 1
    }

    /// Its tasks that hold a place and have not started.
    #[inline]
    pub(super) fn backlog(&self) -> usize {
        self.queue.len() + self.entering
    }

    /// Whether it is heavy, and its excess.
    #[inline(never)]
    fn under_a_target(&mut self, lane: &Lane, target: Duration, is_managed: bool) -> (bool, usize) {
        let used = self.usage.seconds;
        let is_heavy = !is_managed || (used > 0.0 && used * HEAVY >= lane.top_usage.seconds);
        if self.key.is_none() {
            return (is_heavy, 0);
        }
        self.drain.set_backlog(self.backlog() > 0);
        let (_, limit) = self.drain.limits(self.share.cap.min(lane.threads), target);
        (is_heavy, (self.backlog() + 1).saturating_sub(limit))
    }

    #[inline]
    pub(super) fn profile(&self, is_follow_up: bool) -> Profile {
        let unkeyed = Profile { is_heavy: self.is_heavy, is_follow_up, ..Profile::default() };
        if self.key.is_none() {
            return unkeyed;
        }
        let (backlog, turns, excess) = (self.backlog(), self.share.turns(), self.excess);
        let (is_at_cap, runnable) = (backlog >= turns, backlog.min(turns));
        Profile { has_key: true, is_at_cap, backlog, runnable, excess, ..unkeyed }
    }
}

impl<P: Parts> Dispatcher<P> {
    /// The flow of the lane's tasks that have no key.
    pub(crate) fn unkeyed(&self, lane: usize) -> Id {
        self.lanes[lane].unkeyed
    }

    /// The flow of a key: the `known` one, unless that has been forgotten.
    #[inline]
    pub(crate) fn keyed(
        &mut self,
        known: Id,
        (lane, concurrency): (usize, usize),
        key: impl FnOnce() -> P::Key,
    ) -> Id {
        if self.flows.get(known).is_some() {
            return known;
        }
        let share = Share::new(concurrency);
        let flow = self.flows.insert(Flow::new(Some(key()), lane, share, self.world.now));
        self.remember(flow);
        self.edit(flow, |_, _| ());
        flow
    }

    /// A key's recent thread time in seconds, its running tasks and its queued ones.
    pub(crate) fn key_figures(&self, flow: Id) -> Option<(f64, usize, usize)> {
        let flow = self.flows.get(flow)?;
        let (running, memory) = (flow.share.running, self.lanes[flow.lane].memory);
        let usage = flow.usage.at(self.world.now, running, memory);
        Some((usage.seconds, running, flow.backlog()))
    }

    /// Changes a flow in anything but its running tasks, and tells its lane.
    #[inline]
    pub(super) fn edit<R>(
        &mut self,
        id: Id,
        change: impl FnOnce(&mut Flow<P::Key>, &mut Slab<Entry<P>>) -> R,
    ) -> R {
        if self.lanes[self.flows[id].lane].rules.target.is_some() {
            self.measure(id);
        }
        let result = change(&mut self.flows[id], &mut self.entries);
        self.refile(id);
        result
    }

    /// Brings a flow's measurements up to date. It must come before a change in its running tasks.
    #[inline]
    pub(super) fn measure(&mut self, id: Id) {
        let (flow, now) = (&mut self.flows[id], self.world.now);
        let lane = &mut self.lanes[flow.lane];
        if flow.key.is_some() || lane.rules.target.is_some() {
            flow.usage = flow.usage.at(now, flow.share.running, lane.memory);
        }
        if let Some(target) = lane.rules.target {
            flow.drain.advance(now, target);
            lane.top_usage = lane.top_usage.at(now, 0, lane.memory);
            lane.top_usage.seconds = lane.top_usage.seconds.max(flow.usage.seconds);
        }
    }

    /// Brings a lane's sums and indexes into line with one of its flows.
    pub(super) fn refile(&mut self, id: Id) {
        let (flow, entries) = (&mut self.flows[id], &self.entries);
        let lane = &mut self.lanes[flow.lane];
        (flow.is_heavy, flow.excess) = match lane.rules.target {
            Some(target) => flow.under_a_target(lane, target, self.is_managed),
            None => (false, 0),
        };
        let (backlog, turns) = (flow.backlog(), flow.share.turns());
        let head = entries.first(flow.queue).filter(|(_, head)| turns > 0 && head.job.is_some());
        let runnable = backlog.min(turns);
        let counts = Counts {
            runnable,
            heavy: if flow.is_heavy { runnable } else { 0 },
            ready: head.map_or(0, |_| flow.queue.len().min(turns)),
            dormant: backlog - runnable,
            active: flow.active,
            waiting: flow.lines[0].len() + flow.lines[1].len(),
        };
        let old = std::mem::replace(&mut flow.counts, counts);
        lane.counts.replace(old, counts);
        if flow.key.is_some() {
            let is_active = backlog + flow.share.running > 0;
            lane.keys.set_active(&mut flow.share, is_active);
            if head.is_some() || flow.ranked.is_some() {
                self.rank(id, head.map(|(_, head)| head.serial));
            }
        }
        if old.waiting + counts.waiting > 0 {
            self.rank_in_line(id);
        }
    }

    /// Files a key among those that could start a task, if it has such a task with this serial.
    #[inline(never)]
    fn rank(&mut self, id: Id, head: Option<u64>) {
        let flow = &self.flows[id];
        let lane = &mut self.lanes[flow.lane];
        if flow.ranked.is_none() {
            // A light key passes a queue that is mostly heavy keys' tasks. It never passes a crowd of light
            // ones, or the newest would always come first.
            let others = lane.counts.runnable - flow.counts.runnable;
            let passes = !flow.is_heavy && 2 * lane.counts.heavy > others;
            let front = passes.then(|| lane.ready.first(&self.flows, |_| true)).flatten();
            lane.keys.rejoin(&mut self.flows[id].share, front.map(|((time, _), _)| time));
            self.flows[id].ready_since = self.world.now;
        }
        let time = self.flows[id].share.time;
        lane.ready.rank(&mut self.flows, id, head.map(|serial| (time, serial)));
        // Each key that could start a task has one ticket among the tasks that have no key.
        lane.tickets.truncate(lane.ready.len());
        if lane.tickets.len() < lane.ready.len() {
            lane.tickets.push_back(self.serial);
        }
    }

    /// Files the first waiter in each of a flow's lines.
    #[inline(never)]
    fn rank_in_line(&mut self, id: Id) {
        let flow = &mut self.flows[id];
        let filed = &mut self.lanes[flow.lane].lines;
        for line in 0..flow.lines.len() {
            let first = self.entries.first(flow.lines[line]);
            let rank = first.map(|(_, first)| (flow.profile(first.is_follow_up), first.serial));
            let old = std::mem::replace(&mut flow.in_line[line], rank);
            if old != rank {
                if let Some(old) = old {
                    filed.remove(&old);
                }
                filed.extend(rank.zip(first).map(|(rank, (id, _))| (rank, id)));
            }
        }
    }

    /// Adds an entry that holds nothing yet.
    #[inline]
    pub(super) fn add_entry(&mut self, entry: Entry<P>) -> Id {
        let flow = &mut self.flows[entry.flow];
        flow.entries += 1;
        self.keyed_entries += usize::from(flow.key.is_some());
        self.entries.insert(entry)
    }

    /// Has an entry give up its place or its spot in a line, and puts it in a new `state`.
    #[inline]
    pub(super) fn vacate(&mut self, id: Id, state: State) {
        let entry = &mut self.entries[id];
        let (old, flow) = (std::mem::replace(&mut entry.state, state), entry.flow);
        let (kind, has_job) = (entry.kind, entry.job.is_some());
        let lane = &mut self.lanes[self.flows[flow].lane];
        match (old, kind) {
            (State::Refused(cause), _) => self.effects.push(Effect::DropCause(cause)),
            (old, Kind::Service) => lane.service_left(id, entry.serial, &old),
            (State::Waiting, _) => {
                lane.waiters.count(entry, -1);
                let line = usize::from(entry.is_follow_up);
                self.edit(flow, |flow, entries| entries.unlink(&mut flow.lines[line], id));
            }
            (State::Placed, Kind::Permit) => lane.permits -= 1,
            (State::Placed, Kind::Task) => self.edit(flow, |flow, entries| {
                if has_job || flow.is_ordered() {
                    entries.unlink(&mut flow.queue, id);
                } else {
                    flow.entering -= 1;
                }
            }),
            _ => {}
        }
    }

    /// Removes an entry that holds nothing, and returns its job.
    #[inline]
    pub(super) fn remove_entry(&mut self, id: Id) -> Option<P::Job> {
        let Entry { job, waker, state, flow: flow_id, .. } = self.entries.remove(id);
        if let Some(waker) = waker {
            self.effects.push(Effect::DropWaker(waker));
        }
        if let State::Refused(cause) = state {
            self.effects.push(Effect::DropCause(cause));
        }
        let flow = &mut self.flows[flow_id];
        flow.entries -= 1;
        if flow.key.is_some() {
            self.keyed_entries -= 1;
            if flow.entries == 0 {
                flow.idle_since = self.world.now;
                self.remember(flow_id);
            }
        }
        job
    }

    #[inline]
    fn remember(&mut self, id: Id) {
        let flow = &mut self.flows[id];
        if !std::mem::replace(&mut flow.is_remembered, true) {
            self.remembered.push_back((flow.idle_since.after(self.rules.key_memory), id));
        }
    }

    /// Whether too many keys are remembered, or no alarm has been set for them.
    #[inline]
    pub(super) fn must_look_at_idle_keys(&self) -> bool {
        self.remembered.len() > if self.alarm == Tick::NEVER { 0 } else { MOST_REMEMBERED }
    }

    /// Forgets the keys that have been idle for long enough, and returns when to look again.
    #[inline]
    pub(super) fn forget_idle_keys(&mut self) -> Tick {
        while let Some(&(until, id)) = self.remembered.front() {
            let may_stay = self.world.is_running && self.remembered.len() <= MOST_REMEMBERED;
            if may_stay && until > self.world.now {
                return until;
            }
            self.forget_first(until, id);
        }
        Tick::NEVER
    }

    /// Takes the first key off the list, and forgets it unless it has been used since it was listed.
    #[inline(never)]
    fn forget_first(&mut self, until: Tick, id: Id) {
        self.remembered.pop_front();
        let flow = &mut self.flows[id];
        flow.is_remembered = false;
        if flow.entries == 0 && flow.idle_since.after(self.rules.key_memory) > until {
            self.remember(id);
        } else if flow.entries == 0 {
            self.effects.extend(self.flows.remove(id).key.map(Effect::Forget));
            self.flows.shrink(self.lanes.len(), 16);
        }
        if self.remembered.is_empty() {
            self.remembered.shrink_to(64);
        }
    }
}
