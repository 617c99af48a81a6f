//! The one rule for deadlock: a caller that waits for room is refused if all who could free that room
//! are blocked on the pool, the caller among them, and another thread would not help.
//!
//! It begins by supposing that every blocked thread is *stuck*, and then lets off each one that waits for
//! something that can still move, until no more are let off.

use std::collections::BTreeSet;

use super::entry::State;
use super::slab::Id;
use super::turns::{Level, Target, Wait};
use super::{Dispatcher, Parts};

struct Suspects<'a, P: Parts> {
    pool: &'a Dispatcher<P>,
    stuck: Vec<&'a Wait<P::Sleeper>>,
}

impl<P: Parts> Dispatcher<P> {
    /// Whether a thread that the pool depends on waits for room.
    #[inline]
    pub(super) fn may_deadlock(&self) -> bool {
        self.waits.iter().any(|wait| room_of(wait).is_some())
    }

    /// The newest waiter for room that is waiting, in the end, for itself.
    pub(super) fn deadlocked(&self) -> Option<Id> {
        let blocked = self.waits.iter().filter(|wait| wait.caller.is_inside() && !wait.is_timed);
        let suspects = Suspects { pool: self, stuck: blocked.collect() };
        if suspects.all_have_room_coming() {
            return None;
        }
        let suspects = suspects.settle();
        let waiters: Vec<_> = suspects.stuck.iter().filter_map(|wait| room_of(wait)).collect();
        if let Some(&id) = waiters.iter().rev().find(|&&id| suspects.cycle_among(vec![id]) == [id])
        {
            return Some(id);
        }
        // After the limits have been lowered, room may take the end of several. Keep only those that it takes.
        let mut cycle = suspects.cycle_among(waiters);
        for id in cycle.clone() {
            let smaller =
                suspects.cycle_among(cycle.iter().copied().filter(|&it| it != id).collect());
            if !smaller.is_empty() {
                cycle = smaller;
            }
        }
        cycle.pop()
    }
}

/// The entry for which a thread waits for room.
fn room_of<S>(wait: &Wait<S>) -> Option<Id> {
    if let Target::Room(id) = wait.target { Some(id) } else { None }
}

impl<P: Parts> Suspects<'_, P> {
    /// The usual case, which takes one look at each flow however many wait for it.
    fn all_have_room_coming(&self) -> bool {
        let mut seen = BTreeSet::new();
        self.stuck.iter().all(|wait| {
            let Target::Room(id) = wait.target else { return true };
            let entry = self.pool.entries.get(id).filter(|entry| entry.is_waiting());
            entry.is_none_or(|it| {
                !seen.insert((it.flow, it.is_follow_up)) || self.has_room_coming(id)
            })
        })
    }

    /// The most of these waiters that would each get their room, if only they were not stuck.
    fn cycle_among(&self, mut waiters: Vec<Id>) -> Vec<Id> {
        let is_other = |wait: &&Wait<_>| room_of(wait).is_none_or(|id| !waiters.contains(&id));
        let stuck = self.stuck.iter().copied().filter(is_other).collect();
        let (others, before) = (Suspects { pool: self.pool, stuck }.settle(), waiters.len());
        waiters.retain(|&id| others.has_room_coming(id));
        if [0, before].contains(&waiters.len()) { waiters } else { self.cycle_among(waiters) }
    }

    fn settle(mut self) -> Self {
        while let Some(index) = self.stuck.iter().position(|wait| self.will_wake(wait)) {
            self.stuck.remove(index);
        }
        self
    }

    fn will_wake(&self, wait: &Wait<P::Sleeper>) -> bool {
        let mut others = wait.sleeper.iter().flat_map(P::other_targets_of);
        self.will_end(wait.target) || others.any(|target| self.will_end(target))
    }

    fn will_end(&self, target: Target) -> bool {
        let pool = self.pool;
        let id = match target {
            Target::Room(id) | Target::Task(id) | Target::Turn(id) => id,
            Target::Lane(lane) => {
                // The awaited task may have ended, and only its waiter not have been woken yet.
                let own: usize = self.stuck.iter().map(|wait| wait.caller.resolving).sum();
                let flow = pool.lanes[lane].unkeyed;
                let tasks = pool.flows[flow].counts.places() + pool.holders(Level::Flow(flow));
                // Or it may run outside the pool with no turn, and so be counted nowhere.
                let is_unseen =
                    |wait: &&Wait<_>| !wait.caller.is_worker && wait.caller.turn.is_none();
                let is_elsewhere = tasks == 0 && !self.stuck.iter().any(is_unseen);
                return pool.world.resolving > own || is_elsewhere || self.flow_moves(flow);
            }
        };
        let Some(entry) = pool.entries.get(id) else { return true };
        let runs_it = |wait: &&Wait<_>| pool.turns_of(wait.caller).any(|(turn, ..)| turn == id);
        match entry.state {
            State::Waiting => self.has_room_coming(id),
            State::Running(_) => !self.stuck.iter().any(runs_it),
            State::Placed => self.flow_moves(entry.flow),
            _ => true,
        }
    }

    /// Whether tasks that are not stuck can make room for a waiter.
    fn has_room_coming(&self, id: Id) -> bool {
        let (pool, entry) = (self.pool, &self.pool.entries[id]);
        let flow = &pool.flows[entry.flow];
        let lane = flow.lane;
        if (!pool.is_managed || pool.world.started == 0) && self.can_grow() {
            return true;
        }
        if flow.key.is_none() {
            return self.lane_moves(lane);
        }
        if self.flow_moves(entry.flow) {
            return true;
        }
        // Other flows help only if their places would be enough, once all that can drain have.
        let held = self.stuck.iter().flat_map(|wait| pool.turns_of(wait.caller));
        let mut frozen: Vec<_> = held.map(|(_, flow, _)| flow).chain([entry.flow]).collect();
        frozen.sort_unstable();
        frozen.dedup();
        frozen.retain(|&flow| pool.flows[flow].lane == lane && !self.flow_moves(flow));
        let counts = frozen.iter().map(|&flow| pool.flows[flow].counts);
        let taken = pool.load(lane).permits + counts.clone().map(|it| it.places()).sum::<usize>();
        let dormant = counts.map(|counts| counts.dormant).sum();
        let free = pool.free_places(lane, pool.rules.max, taken, dormant);
        let profile = flow.profile(entry.is_follow_up);
        free > 0 && pool.judge_key(lane, profile, 0, free, dormant).is_ok() && self.lane_moves(lane)
    }

    fn lane_moves(&self, lane: usize) -> bool {
        let (pool, load) = (self.pool, self.pool.load(lane));
        let could_start = load.counts.runnable > 0 && load.turns > 0;
        // A worker that is not stuck also frees the places of dead tasks.
        let has_dead = load.set_aside > load.permits;
        self.has_a_free_holder(Level::Lane(lane))
            || ((could_start || has_dead) && self.has_a_thread())
            || self.will_be_lent(|flow| pool.flows[flow].lane == lane)
    }

    fn flow_moves(&self, id: Id) -> bool {
        let (pool, flow) = (self.pool, &self.pool.flows[id]);
        let direct = if id == pool.lanes[0].unkeyed { pool.world.direct.tasks } else { 0 };
        let is_runnable = flow.counts.runnable + direct > pool.direct_running().min(direct);
        let has_turn =
            pool.load(flow.lane).turns > 0 || self.has_a_free_holder(Level::Lane(flow.lane));
        self.has_a_free_holder(Level::Flow(id))
            || (is_runnable && has_turn && self.has_a_thread())
            || self.will_be_lent(|flow| flow == id)
    }

    /// Whether one of the `wanted` flows has a task that is awaited. That gets a turn in the end, since the
    /// holders will either finish or all block, unless its key is ordered and has a task running.
    fn will_be_lent(&self, wanted: impl Fn(Id) -> bool) -> bool {
        let pool = self.pool;
        pool.waits.iter().chain(&pool.onlookers).any(|wait| {
            let (Target::Task(id) | Target::Turn(id)) = wait.target else { return false };
            let Some(entry) = pool.entries.get(id).filter(|it| it.is_queued()) else {
                return false;
            };
            let flow = &pool.flows[entry.flow];
            wanted(entry.flow)
                && !(flow.is_ordered() && flow.share.running > 0)
                && (wait.target == Target::Turn(id) || self.has_a_thread())
        })
    }

    fn has_a_free_holder(&self, level: Level) -> bool {
        let stuck = self.stuck.iter().filter(|wait| self.pool.holds(wait.caller, level));
        stuck.count() < self.pool.holders(level)
    }

    fn has_a_thread(&self) -> bool {
        let stuck = self.stuck.iter().filter(|wait| wait.caller.is_worker);
        stuck.count() < self.pool.world.started || self.can_grow()
    }

    fn can_grow(&self) -> bool {
        let (world, max) = (self.pool.world, self.pool.rules.max);
        world.started < max && (world.starting > 0 || !world.starts_fail)
    }
}
