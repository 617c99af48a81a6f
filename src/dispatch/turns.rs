//! Turns: taking one, ending one, and lending one.
//!
//! A thread that runs a task holds a *turn* of the task's lane and of its key, and each of those has a
//! cap on its turns. A task that is awaited may start beyond a cap, on a *lent* turn, if its waiter
//! holds one or if every holder is blocked. An ordered key's turn is never lent.

use super::drain::Ends;
use super::entry::{Caller, Entry, State, Turn};
use super::slab::Id;
use super::{Dispatcher, Effect, Parts};

/// What a turn is of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Level {
    Lane(usize),
    Flow(Id),
}

/// What a blocked thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// A place for this entry.
    Room(Id),
    /// The end of this entry's task.
    Task(Id),
    /// A turn in which to run this entry's task itself.
    Turn(Id),
    /// The end of some task of this lane that has no key.
    Lane(usize),
}

/// A thread that is blocked on the pool.
pub(crate) struct Wait<S> {
    /// `None` for a wait for room, which ends with the entry's.
    pub(crate) sleeper: Option<S>,
    pub(crate) caller: Caller,
    pub(crate) target: Target,
    /// A join with a time limit lends its turn, but is part of no deadlock.
    pub(crate) is_timed: bool,
}

impl<S> Wait<S> {
    /// Asks the sleeper what it waits for now. False if it has been woken.
    fn update<P: Parts<Sleeper = S>>(&mut self) -> bool {
        let target = self.sleeper.as_ref().and_then(P::target_of);
        self.target = target.unwrap_or(self.target);
        target.is_some()
    }
}

/// A turn that has been given. [`Dispatcher::finish`] must follow.
pub(crate) struct Started<J> {
    pub(crate) id: Id,
    pub(crate) lane: usize,
    /// `None` for a guest, whose caller has the job.
    pub(crate) job: Option<J>,
}

impl<P: Parts> Dispatcher<P> {
    /// Starts an entry on a worker, or else on the spot for `caller`, whose turns it shares.
    #[inline]
    pub(super) fn start(&mut self, id: Id, caller: Option<Caller>) -> Started<P::Job> {
        let flow_id = self.entries[id].flow;
        let lane_id = self.flows[flow_id].lane;
        let borrows = |level| caller.is_some_and(|caller| self.holds(caller, level));
        let (in_flow, in_lane) = (!borrows(Level::Flow(flow_id)), !borrows(Level::Lane(lane_id)));
        self.measure(flow_id);
        let (flow, lane) = (&mut self.flows[flow_id], &mut self.lanes[lane_id]);
        let turn = Turn {
            began: self.world.now,
            was_queued: matches!(self.entries[id].state, State::Placed),
            is_active: caller.is_none(),
            outer: caller.and_then(|caller| caller.turn),
            of_flow: in_flow.then(|| flow.share.start()),
            of_lane: in_lane.then(|| lane.share.start()),
        };
        flow.ready_since = self.world.now;
        flow.active += usize::from(turn.is_active);
        self.active += usize::from(turn.is_active);
        let entry = &mut self.entries[id];
        let job = entry.job.take();
        entry.state = State::Running(turn);
        if turn.was_queued {
            self.entries.unlink(&mut flow.queue, id);
        }
        self.refile(flow_id);
        Started { id, lane: lane_id, job }
    }

    /// Ends a turn. A task that expired instead of running costs its key and its lane nothing.
    #[inline]
    pub(crate) fn finish(&mut self, id: Id, has_run: bool) {
        let Entry { state: State::Running(turn), flow: flow_id, .. } = self.entries[id] else {
            unreachable!("only a running task finishes")
        };
        let now = self.world.now;
        self.measure(flow_id);
        let lane_id = self.flows[flow_id].lane;
        if let Some(target) = self.lanes[lane_id].rules.target.filter(|_| turn.was_queued) {
            let (time, count) = (now.since(turn.began).min(target), usize::from(has_run));
            self.count_ends(flow_id, Ends { ran: count, time, expired: 1 - count });
        }
        let (flow, lane) = (&mut self.flows[flow_id], &mut self.lanes[lane_id]);
        let ran = has_run.then_some(now.nanos_since(turn.began));
        if let Some(charge) = turn.of_flow {
            // Tasks with no key take no part in the keys' shares, and so do not move their clock.
            lane.keys.end(&mut flow.share, charge, ran.filter(|_| flow.key.is_some()));
        }
        if let Some(charge) = turn.of_lane {
            self.rivals.end(&mut lane.share, charge, ran);
        }
        flow.active -= usize::from(turn.is_active);
        self.active -= usize::from(turn.is_active);
        self.refile(flow_id);
        let flow = &self.flows[flow_id];
        if turn.is_active && !has_run && flow.key.is_some() && flow.counts.ready > 0 {
            let tickets = &mut self.lanes[lane_id].tickets;
            tickets.pop_back();
            tickets.push_front(0);
        }
        self.remove_entry(id);
    }

    /// Counts tasks that have left a flow's queue towards the limits of a target delay.
    pub(crate) fn count_ends(&mut self, id: Id, ends: Ends) {
        self.measure(id);
        let flow = &mut self.flows[id];
        let lane = &mut self.lanes[flow.lane];
        let Some(target) = lane.rules.target else { return };
        lane.checkpoint.count(ends.ran + ends.expired);
        if flow.key.is_some() {
            flow.drain.count(ends, flow.share.cap.min(lane.threads), target);
        }
        // A key's expiries tell of its share, and say nothing about the rest of the lane.
        let expired = if flow.key.is_some() { 0 } else { ends.expired };
        lane.drain.count(Ends { expired, ..ends }, lane.threads, target);
        lane.update_limits();
    }

    /// An entry for a task that its caller is to run, and that so needs a turn but no place.
    pub(crate) fn guest(&mut self, flow: Id) -> Id {
        self.add_entry(Entry::new(flow, self.serial + 1, State::Guest))
    }

    /// A free or lent turn for such a task, if there is one now.
    pub(crate) fn try_turn(&mut self, flow: Id, caller: Caller) -> Option<Id> {
        let id = self.guest(flow);
        if self.start_now(id, caller, false).is_none() {
            self.remove_entry(id);
            return None;
        }
        Some(id)
    }

    /// Starts an entry on the caller's thread, if the order and the caps allow.
    ///
    /// A caller that `takes_earlier` tasks of the entry's ordered key is given those first, one for each call.
    pub(crate) fn start_now(
        &mut self,
        id: Id,
        caller: Caller,
        takes_earlier: bool,
    ) -> Option<Started<P::Job>> {
        self.update_waits();
        let first = self.startable_by(id, caller).filter(|&it| it == id || takes_earlier)?;
        Some(self.start(first, Some(caller)))
    }

    /// Whether an entry is one that [`start_now`](Self::start_now) could yet start.
    pub(crate) fn is_unstarted(&self, id: Id) -> bool {
        let entry = self.entries.get(id);
        entry.is_some_and(|entry| entry.is_queued() || matches!(entry.state, State::Guest))
    }

    /// Whether an entry cannot start until a task that `caller` is running has ended.
    pub(crate) fn is_behind(&self, id: Id, caller: Caller) -> bool {
        self.entries.get(id).is_some_and(|entry| {
            !matches!(entry.state, State::Running(_))
                && self.flows[entry.flow].is_ordered()
                && self.holds(caller, Level::Flow(entry.flow))
        })
    }

    /// Counts a thread as blocked, until [`Parts::target_of`] its sleeper says otherwise.
    pub(crate) fn block(&mut self, wait: Wait<P::Sleeper>) {
        if wait.caller.is_inside() || matches!(wait.target, Target::Turn(_)) {
            return self.waits.push(wait);
        }
        if self.onlookers.len() == self.onlookers.capacity() {
            self.onlookers.retain_mut(Wait::update::<P>);
            self.onlookers.reserve(self.onlookers.len());
        }
        self.onlookers.push(wait);
    }

    pub(crate) fn has_a_blocked_worker(&mut self) -> bool {
        self.update_waits();
        self.waits.iter().any(|wait| wait.caller.is_worker)
    }

    /// The batches in a lane that have found neither room nor a turn for a task.
    #[inline]
    pub(super) fn waiting_guests(&self, lane: usize) -> usize {
        let is_here =
            |it: &Entry<P>| matches!(it.state, State::Guest) && self.flows[it.flow].lane == lane;
        let is_one = |wait: &&Wait<_>| matches!(wait.target, Target::Turn(id) if self.entries.get(id).is_some_and(is_here));
        self.waits.iter().filter(is_one).count()
    }

    #[cfg(all(test, not(ringpool_loom)))]
    pub(crate) fn blocked(&mut self) -> usize {
        self.update_waits();
        self.onlookers.retain_mut(Wait::update::<P>);
        self.waits.len() + self.onlookers.len()
    }

    fn has_a_free_turn(&self, flow: Id) -> bool {
        let flow = &self.flows[flow];
        flow.share.running < flow.share.cap && self.load(flow.lane).turns > 0
    }

    /// The entry that could start now, because `caller` awaits `id`: that one, or the first of its
    /// ordered key.
    pub(super) fn startable_for(&self, id: Id, caller: Caller) -> Option<Id> {
        let flow_id = self.entries.get(id).filter(|_| self.is_unstarted(id))?.flow;
        let flow = &self.flows[flow_id];
        let is_lent = |level| self.holds(caller, level) || self.at_work(level) == 0;
        let has_turn = flow.share.running < flow.share.cap
            || (!flow.is_ordered() && is_lent(Level::Flow(flow_id)));
        if !has_turn || (self.load(flow.lane).turns == 0 && !is_lent(Level::Lane(flow.lane))) {
            return None;
        }
        if !flow.is_ordered() {
            return Some(id);
        }
        self.entries.first(flow.queue).filter(|(_, first)| first.is_queued()).map(|(id, _)| id)
    }

    /// Like [`startable_for`](Self::startable_for), for a caller that would run the task itself. It leaves a cap's
    /// last free turn to an older task that a worker is about to start, or such callers could starve the queue.
    fn startable_by(&self, id: Id, caller: Caller) -> Option<Id> {
        let first = self.startable_for(id, caller)?;
        let Entry { flow, serial, .. } = self.entries[first];
        let lane = self.flows[flow].lane;
        let passes = |level, turns, oldest: Option<(Id, &Entry<P>)>| {
            turns == 1
                && oldest.is_some_and(|(_, it)| it.serial < serial)
                && !self.holds(caller, level)
        };
        let (own, turns) =
            (self.entries.first(self.flows[flow].queue), self.flows[flow].share.turns());
        let takes_the_last = passes(Level::Flow(flow), turns, own)
            || passes(Level::Lane(lane), self.load(lane).turns, self.oldest_ready(lane));
        let yields = takes_the_last && self.startable(lane) > 0 && self.has_a_free_worker(caller);
        (!yields).then_some(first)
    }

    /// Whether a worker has no task, and is neither `caller` nor blocked, as one may be in a waker.
    fn has_a_free_worker(&self, caller: Caller) -> bool {
        let callers = self.waits.iter().map(|wait| wait.caller).chain([caller]);
        let seems_idle = |it: &Caller| it.is_worker && !self.is_active(*it);
        self.idle_of(self.world.started) > callers.filter(seems_idle).count()
    }

    /// Whether a thread is running a task that it took from the dispatcher as a worker.
    fn is_active(&self, caller: Caller) -> bool {
        self.turns_of(caller).any(|(.., turn)| turn.is_active)
    }

    /// How many threads hold a turn.
    pub(super) fn holders(&self, level: Level) -> usize {
        match level {
            Level::Lane(lane) => self.load(lane).running,
            Level::Flow(flow) if flow == self.lanes[0].unkeyed => {
                self.flows[flow].share.running + self.direct_running()
            }
            Level::Flow(flow) => self.flows[flow].share.running,
        }
    }

    /// How many of them are not blocked.
    fn at_work(&self, level: Level) -> usize {
        let blocked = self.waits.iter().filter(|wait| self.holds(wait.caller, level));
        self.holders(level).saturating_sub(blocked.count())
    }

    /// The tasks that a thread is running within one another, innermost first.
    pub(super) fn turns_of(&self, caller: Caller) -> impl Iterator<Item = (Id, Id, Turn)> {
        let of = |id: Id| match self.entries.get(id) {
            Some(&Entry { state: State::Running(turn), flow, .. }) => Some((id, flow, turn)),
            _ => None,
        };
        std::iter::successors(caller.turn.and_then(of), move |(.., turn)| turn.outer.and_then(of))
    }

    pub(super) fn holds(&self, caller: Caller, level: Level) -> bool {
        let is_at =
            |flow: Id| [Level::Flow(flow), Level::Lane(self.flows[flow].lane)].contains(&level);
        let in_a_direct_task =
            || caller.is_worker && self.world.direct.tasks > 0 && !self.is_active(caller);
        self.turns_of(caller).any(|(_, flow, _)| is_at(flow))
            || (is_at(self.lanes[0].unkeyed) && in_a_direct_task())
    }

    /// Drops the waits that are over, and has the others name what they wait for now.
    pub(super) fn update_waits(&mut self) {
        let entries = &self.entries;
        self.waits.retain_mut(|wait| match wait.target {
            Target::Room(id) => entries.get(id).is_some_and(Entry::is_waiting),
            _ => wait.update::<P>(),
        });
    }

    /// Starts a task for the first thread that waits to run one and now may, or else lets one go on whose
    /// task is gone. False if there is no such thread.
    pub(super) fn resume_a_helper(&mut self) -> bool {
        let found = self.waits.iter().enumerate().find_map(|(index, wait)| {
            let Target::Turn(id) = wait.target else { return None };
            let first = self.startable_by(id, wait.caller);
            (first.is_some() || !self.is_unstarted(id)).then_some((index, first))
        });
        let Some((index, first)) = found else { return false };
        let Wait { sleeper, caller, .. } = self.waits.remove(index);
        let started = first.map(|first| self.start(first, Some(caller)));
        self.effects.extend(sleeper.map(|sleeper| Effect::Resume(sleeper, started)));
        true
    }

    /// Finds the awaited tasks that a worker may start only on a lent turn, and counts the others that the
    /// pool's own threads await and that lack nothing but a worker.
    pub(super) fn lend_turns(&mut self) {
        self.onlookers.retain_mut(Wait::update::<P>);
        for wait in self.waits.iter().chain(&self.onlookers) {
            let Target::Task(id) = wait.target else { continue };
            let Some(first) = self.startable_for(id, wait.caller) else { continue };
            let flow = self.entries[first].flow;
            let needs_a_loan = !self.has_a_free_turn(flow);
            self.awaited += usize::from(!needs_a_loan && wait.caller.is_inside());
            if needs_a_loan && !self.is_lent_out(flow) && !self.lent.contains(&first) {
                self.lent.push(first);
            }
        }
    }

    /// Whether a cap is used up by tasks that are at work. A borrower may outlast its lender's wait.
    fn is_lent_out(&self, id: Id) -> bool {
        let flow = &self.flows[id];
        self.at_work(Level::Flow(id)) >= flow.share.cap
            || self.at_work(Level::Lane(flow.lane)) >= self.lanes[flow.lane].share.cap
    }

    /// How many workers could start a task on a lent turn. Each needs a blocked thread to lend it.
    #[inline]
    pub(super) fn loans(&self) -> usize {
        self.lent.len().min(self.waits.len())
    }
}
