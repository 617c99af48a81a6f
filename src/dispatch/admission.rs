//! Who gets a place: the rule, newcomers, and the lines of those who wait.

use std::ops::Bound::{Excluded, Unbounded};
use std::task::Poll;

use super::entry::{Entry, Kind, Patience, Request, State};
use super::flow::Profile;
use super::slab::Id;
use super::turns::Level;
use super::{Dispatcher, Effect, MAX_WAITERS, Parts};
use crate::error::{Bounds, Cause, Counted, KeyBound};

/// The bound that keeps a task out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bar {
    /// Every place in the lane is taken.
    Places,
    /// As many runnable tasks are queued as can start within the target.
    Limit,
    Key(KeyBound),
}

/// Why [`Dispatcher::offer`] gave no entry.
#[derive(Debug)]
pub(crate) enum Declined {
    Refused(Cause),
    /// There is room, but no task is accepted until the pool has a thread.
    NoThread,
}

impl<P: Parts> Dispatcher<P> {
    /// The rule of admission, for a pool with so many `threads`, and `ahead` more tasks in the lane.
    #[inline]
    pub(super) fn judge(
        &self,
        lane: usize,
        flow: Profile,
        threads: usize,
        ahead: usize,
    ) -> Result<(), Bar> {
        let (load, (limit, heavy_limit)) = (self.load(lane), self.lanes[lane].limits);
        let free = self.free_places(lane, threads, load.places() + ahead, load.counts.dormant);
        if free == 0 {
            return Err(Bar::Places);
        }
        // Tasks that an idle thread is about to take do not count as queued.
        let idle = self.idle_of(threads).min(load.turns);
        match (load.counts.runnable + ahead).checked_sub(idle) {
            None if !flow.is_at_cap => return Ok(()),
            None => {}
            // At a limit of 1 there would be no room both for a heavy flow and for the others.
            Some(queued) if queued >= limit.max(2) => return Err(Bar::Limit),
            Some(_)
                if flow.is_heavy
                    && load.counts.heavy + ahead >= idle.saturating_add(heavy_limit) =>
            {
                return Err(if flow.has_key { Bar::Key(KeyBound::Heavy) } else { Bar::Limit });
            }
            Some(_) => {}
        }
        self.judge_key(lane, flow, idle, free, load.counts.dormant).map_err(Bar::Key)
    }

    /// The part of the rule that is about one key, given the lane's `idle` threads, `free` places and
    /// `dormant` tasks.
    #[inline]
    pub(super) fn judge_key(
        &self,
        lane: usize,
        flow: Profile,
        idle: usize,
        free: usize,
        dormant: usize,
    ) -> Result<(), KeyBound> {
        let about_to_start = flow.runnable.min(idle);
        // A key's measurements lag while the others' tasks pile up, but each of its own waits for them all.
        let (rivals, (limit, _)) = (self.lanes[lane].ready.len(), self.lanes[lane].limits);
        let is_outnumbered =
            idle == 0 && flow.backlog.saturating_mul(rivals) >= limit.saturating_mul(2);
        if (flow.excess > about_to_start || is_outnumbered) && !flow.is_follow_up {
            Err(KeyBound::Target)
        } else if flow.backlog - about_to_start >= free.max(1) {
            Err(KeyBound::Share)
        } else if flow.is_at_cap && dormant >= self.lanes[lane].rules.capacity {
            // Dormant tasks never take the places of the threads, so other keys can still use those.
            Err(KeyBound::Capacity)
        } else {
            Ok(())
        }
    }

    #[inline]
    pub(super) fn places(&self, lane: usize, threads: usize) -> usize {
        let rules = self.lanes[lane].rules;
        threads.min(rules.cap) + rules.capacity
    }

    /// The places left when so many are `taken`. Dormant tasks count only up to the capacity, even if that
    /// has been lowered, so that they never keep a task from an idle thread.
    #[inline]
    pub(super) fn free_places(
        &self,
        lane: usize,
        threads: usize,
        taken: usize,
        dormant: usize,
    ) -> usize {
        let surplus = dormant.saturating_sub(self.lanes[lane].rules.capacity);
        (self.places(lane, threads) + surplus).saturating_sub(taken)
    }

    /// The threads that count as room, or `None` if no task may be accepted yet. A managed pool starts
    /// threads for the tasks that it has accepted. A direct one keeps Java's order, and has the thread
    /// first.
    #[inline]
    pub(super) fn threads_for_room(&self) -> Option<usize> {
        let (started, max) = (self.world.started, self.rules.max);
        (started > 0).then_some(if self.is_managed { max } else { started.min(max) })
    }

    /// Gives the request a place, or a spot in its flow's line.
    ///
    /// `make` is told of the entry and whether it has a place. It returns the job, unless that is to come
    /// later, by [`fill`](Self::fill).
    #[inline]
    pub(crate) fn offer(
        &mut self,
        request: Request,
        make: impl FnOnce(Id, bool) -> Option<P::Job>,
    ) -> Result<Id, Declined> {
        let Request { flow, kind, patience, is_polled, caller, .. } = request;
        if !self.world.is_running {
            return Err(Declined::Refused(Cause::ShutDown));
        }
        let lane = self.flows[flow].lane;
        if self.lanes[lane].rules.target.is_some() {
            self.edit(flow, |_, _| ());
            self.serve_lane(lane);
        }
        let is_follow_up = caller.turn.is_some() && self.holds(caller, Level::Flow(flow));
        let has_place = self.decide(request, is_follow_up)?;
        self.serial += 1;
        let id = self.add_entry(Entry { kind, ..Entry::new(flow, self.serial, State::Guest) });
        let entry = &mut self.entries[id];
        entry.job = make(id, has_place);
        if has_place {
            self.place(id);
        } else {
            (entry.patience, entry.is_polled, entry.is_follow_up) =
                (patience, is_polled, is_follow_up);
            self.line_up(id);
        }
        Ok(id)
    }

    /// True if the request gets a place, and false if it waits.
    #[inline]
    fn decide(&mut self, request: Request, is_follow_up: bool) -> Result<bool, Declined> {
        let (flow, max) = (&self.flows[request.flow], self.rules.max);
        let (lane, profile) = (flow.lane, flow.profile(is_follow_up));
        // A service does not wait for a thread, since tower would take that for an overload.
        let (threads, ahead) = match request.kind {
            Kind::Service => (Some(max), self.waiting_for_a_first_thread(lane)),
            _ => (self.threads_for_room(), 0),
        };
        let bar = match threads.map(|threads| self.judge(lane, profile, threads, ahead)) {
            Some(Ok(())) => {
                self.grow_if_tight(lane, profile);
                return Ok(true);
            }
            Some(Err(bar)) if threads == Some(max) => Some(bar),
            // The threads that have yet to start will serve its flow's waiters first. Other flows' may not
            // be able to use the room.
            _ => self.judge(lane, profile, max, self.flows[request.flow].counts.waiting).err(),
        };
        self.without_room(request, profile, bar, threads.is_some())
    }

    /// Decides for a request that has no place by right: for want of room if there is a `bar`, and
    /// otherwise of a thread.
    #[inline(never)]
    fn without_room(
        &mut self,
        request: Request,
        profile: Profile,
        bar: Option<Bar>,
        has_threads: bool,
    ) -> Result<bool, Declined> {
        let (lane, max) = (self.flows[request.flow].lane, self.rules.max);
        if bar.is_some() {
            self.grow_all();
        }
        let (load, extra) = (self.load(lane), self.rules.force_limit);
        let is_overfull = request.is_forced && load.places() >= self.places(lane, max) + extra;
        let is_key_overfull =
            profile.is_at_cap && load.counts.dormant >= self.lanes[lane].rules.capacity + extra;
        let may_force = request.is_forced && !is_overfull && !is_key_overfull;
        let refusal = match (request.patience, bar) {
            _ if may_force && has_threads => return Ok(true),
            (Patience::None, _) if may_force => return Err(Declined::NoThread),
            (Patience::None, None) => return Err(Declined::NoThread),
            (Patience::None | Patience::ForAStart, Some(_)) if is_overfull => {
                Cause::limit(Counted::ForcedTasks, self.rules.force_limit)
            }
            (Patience::None | Patience::ForAStart, Some(bar)) => self.cause(request.flow, bar),
            _ if self.entries.len() >= MAX_WAITERS => Cause::limit(Counted::Waiters, MAX_WAITERS),
            _ => return Ok(false),
        };
        Err(Declined::Refused(refusal))
    }

    /// Words a refusal.
    pub(super) fn cause(&self, flow: Id, bar: Bar) -> Cause {
        let flow = &self.flows[flow];
        let lane = &self.lanes[flow.lane];
        let (waiting, target) = (flow.backlog(), lane.rules.target);
        let limit = (bar == Bar::Limit).then_some(lane.limits.1);
        let bounds = Bounds::new((self.rules.max, lane.rules.cap), lane.rules.capacity, target)
            .at_limit(limit)
            .set_aside(self.load(flow.lane).permits, self.world.direct.dead);
        let Bar::Key(bound) = bar else { return Cause::Full(bounds) };
        let threads = flow.share.cap.min(lane.threads);
        let own = target.map(|target| flow.drain.time_for(waiting, threads, target));
        Cause::key_full(bounds, bound, waiting, own.max(self.retry_after(flow.lane, 0)))
    }

    /// Why a waiter has no place at present.
    pub(super) fn cause_for(&self, id: Id) -> Cause {
        let (entry, threads) = (&self.entries[id], self.threads_for_room().unwrap_or(0));
        let flow = &self.flows[entry.flow];
        let verdict = self.judge(flow.lane, flow.profile(entry.is_follow_up), threads, 0);
        self.cause(entry.flow, verdict.err().unwrap_or(Bar::Places))
    }

    /// Gives a place to an entry that holds nothing.
    #[inline]
    pub(super) fn place(&mut self, id: Id) {
        let entry = &mut self.entries[id];
        entry.state = State::Placed;
        let (flow, has_job) = (entry.flow, entry.job.is_some());
        if entry.kind != Kind::Task {
            self.owes_threads |= entry.kind == Kind::Service;
            self.lanes[self.flows[flow].lane].permits += 1;
        } else if has_job || self.flows[flow].is_ordered() {
            self.enqueue(id);
        } else {
            self.edit(flow, |flow, _| flow.entering += 1);
        }
    }

    /// Puts a task that has a place at the back of its queue, which in a direct pool is the ring.
    #[inline]
    fn enqueue(&mut self, id: Id) {
        if !self.is_managed {
            let job = self.remove_entry(id).expect("only a managed pool has ordered keys");
            self.release(job);
            return self.refile(self.lanes[0].unkeyed);
        }
        self.serial += 1;
        self.entries[id].serial = self.serial;
        self.edit(self.entries[id].flow, |flow, entries| entries.link(&mut flow.queue, id));
    }

    pub(super) fn release(&mut self, job: P::Job) {
        self.world.claimed -= 1;
        self.world.direct.tasks += 1;
        self.effects.push(Effect::Release(job));
    }

    pub(super) fn line_up(&mut self, id: Id) {
        let entry = &mut self.entries[id];
        entry.state = State::Waiting;
        let (flow, is_follow_up) = (entry.flow, entry.is_follow_up);
        let lane = &mut self.lanes[self.flows[flow].lane];
        if entry.kind == Kind::Service {
            lane.services.line.insert(entry.serial, id);
            return;
        }
        lane.waiters.count(entry, 1);
        self.edit(flow, |flow, entries| {
            entries.link(&mut flow.lines[usize::from(is_follow_up)], id)
        });
    }

    #[inline]
    pub(crate) fn has_place(&self, id: Id) -> bool {
        matches!(self.entries[id].state, State::Placed)
    }

    /// Gives an entry its job, and says whether that queues it. If not, an effect will tell of its fate.
    #[inline]
    pub(crate) fn fill(&mut self, id: Id, job: P::Job) -> bool {
        let entry = &mut self.entries[id];
        let flow = &mut self.flows[entry.flow];
        debug_assert_eq!(entry.kind, Kind::Task, "a permit is redeemed first");
        let effect = match &entry.state {
            State::Late => Effect::Late(job, flow.lane, id),
            State::Refused(_) if entry.patience == Patience::None => Effect::Cancel(job, flow.lane),
            State::Refused(cause) if !entry.is_polled => Effect::Refuse(job, (**cause).clone()),
            state => {
                let (has_place, flow_id) = (matches!(state, State::Placed), entry.flow);
                entry.job = Some(job);
                if has_place && !flow.is_ordered() {
                    flow.entering -= 1;
                    self.enqueue(id);
                } else if has_place {
                    self.refile(flow_id);
                }
                return has_place;
            }
        };
        self.effects.push(effect);
        self.remove_entry(id);
        false
    }

    /// Whether an entry has had a place. If it is still waiting, its waker is swapped with `waker`. A
    /// refusal ends the entry.
    pub(crate) fn poll(&mut self, id: Id, waker: &mut Option<P::Waker>) -> Poll<Result<(), Cause>> {
        if self.entries.get(id).is_none() {
            return Poll::Ready(Ok(()));
        }
        let entry = &mut self.entries[id];
        match &entry.state {
            State::Waiting => {
                std::mem::swap(&mut entry.waker, waker);
                Poll::Pending
            }
            State::Refused(cause) => {
                let cause = (**cause).clone();
                let job = self.remove_entry(id);
                self.effects.extend(job.map(|job| Effect::Refuse(job, cause.clone())));
                Poll::Ready(Err(cause))
            }
            _ => {
                // From here on the call has been accepted, and can no longer be refused.
                (entry.patience, entry.is_polled) = (Patience::None, false);
                Poll::Ready(Ok(()))
            }
        }
    }

    /// Turns a permit into a task's place. False if shutdown has voided it.
    pub(crate) fn redeem(&mut self, id: Id) -> bool {
        let is_valid = self.has_place(id);
        self.vacate(id, State::Guest);
        if is_valid {
            self.entries[id].kind = Kind::Task;
            self.place(id);
        } else {
            self.remove_entry(id);
        }
        is_valid
    }

    /// In a direct pool, ends an entry that has a place and no job. The place is then the caller's, as
    /// if it had never waited.
    pub(crate) fn hand_out(&mut self, id: Id) -> bool {
        if self.is_managed || !self.has_place(id) {
            return false;
        }
        self.world.claimed -= 1;
        match self.entries[id].kind {
            Kind::Task => self.world.direct.tasks += 1,
            Kind::Permit | Kind::Service => self.world.direct.permits += 1,
        }
        self.vacate(id, State::Guest);
        self.remove_entry(id);
        true
    }

    /// Gives each free place of a lane to the first waiter that can use it.
    #[inline]
    pub(super) fn serve_lane(&mut self, lane: usize) {
        if !self.lanes[lane].lines.is_empty() || !self.lanes[lane].services.is_empty() {
            self.serve_lines(lane);
        }
    }

    fn serve_lines(&mut self, lane: usize) {
        loop {
            // First, since it frees the place of a service whose lease has run out.
            let service = self.service_to_hold_a_place(lane);
            let waiter = self.first_waiter(lane);
            let Some((_, id)) = waiter.into_iter().chain(service).min() else { break };
            self.admit(id);
            if service.is_some_and(|(_, service)| service == id) {
                self.lanes[lane].services.lease(id, self.world.now);
            }
        }
        self.call_services(lane);
    }

    /// The oldest waiter that could have a place now, and its serial.
    fn first_waiter(&self, lane: usize) -> Option<(u64, Id)> {
        let (lines, threads) = (&self.lanes[lane].lines, self.threads_for_room()?);
        // A light flow with no backlog gets in if anybody does.
        self.judge(lane, Profile::default(), threads, 0).ok()?;
        let next_profile = |&(&(profile, _), _): &(&(Profile, u64), &Id)| {
            lines.range((Excluded((profile, u64::MAX)), Unbounded)).next()
        };
        std::iter::successors(lines.first_key_value(), next_profile)
            .filter(|&(&(profile, _), _)| self.judge(lane, profile, threads, 0).is_ok())
            .map(|(&(_, serial), &id)| (serial, id))
            .min()
    }

    /// Gives a waiter a place, room or not, since a task is about to run its job on the spot. False if it is
    /// not waiting.
    pub(crate) fn let_in(&mut self, id: Id) -> bool {
        let is_waiting = self.entries.get(id).is_some_and(Entry::is_waiting);
        if is_waiting {
            self.admit(id);
        }
        is_waiting
    }

    fn admit(&mut self, id: Id) {
        self.vacate(id, State::Guest);
        let entry = &mut self.entries[id];
        let flow = &self.flows[entry.flow];
        if entry.job.is_some() {
            self.effects.push(Effect::Accepted(id, flow.lane));
        }
        let others = self.lanes[flow.lane].ready.len() + self.world.direct.tasks;
        let ahead = (flow.queue.len() + others).saturating_sub(self.world.started);
        self.effects.extend(entry.waker.take().map(|waker| Effect::Wake(waker, ahead)));
        self.place(id);
    }

    /// Takes away an entry's place or its spot in line. Whoever waits for it is told why.
    pub(super) fn refuse(&mut self, id: Id, cause: Cause) {
        self.vacate(id, State::Refused(Box::new(cause.clone())));
        let entry = &mut self.entries[id];
        if entry.is_polled {
            self.effects.extend(entry.waker.take().map(|waker| Effect::Wake(waker, 0)));
        } else if entry.job.is_some() {
            let job = self.remove_entry(id);
            self.effects.extend(job.map(|job| Effect::Refuse(job, cause)));
        }
    }

    /// The entries that `wanted` picks, oldest first.
    pub(super) fn select(&self, wanted: impl Fn(&Entry<P>) -> bool) -> Vec<Id> {
        let picked = self.entries.iter().filter(|(_, entry)| wanted(entry));
        let mut picked: Vec<_> = picked.map(|(id, entry)| (entry.serial, id)).collect();
        picked.sort_unstable();
        picked.into_iter().map(|(_, id)| id).collect()
    }
}
