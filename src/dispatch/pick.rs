//! Which task a free worker starts: it picks a lane, then one of its flows, and takes that flow's oldest.

use super::entry::Entry;
use super::flow::Flow;
use super::lane::Lane;
use super::share::{Share, VirtualTime};
use super::slab::{Id, Slab};
use super::{Dispatcher, Parts, Started};

impl Lane {
    /// Whether a key that runs so many tasks lacks a whole thread of its share, of those that the lane holds
    /// and of so many `idle` ones.
    #[inline]
    fn key_is_owed(&self, running: usize, idle: usize) -> bool {
        self.keys.is_owed_a_thread(1, running, self.threads.min(self.share.running + idle))
    }

    /// The first ready key that does.
    #[inline]
    fn owed_key<K>(&self, flows: &Slab<Flow<K>>, idle: usize) -> Option<Id> {
        let first = || self.ready.first(flows, |flow| self.key_is_owed(flow.share.running, idle));
        self.key_is_owed(0, idle).then(first).flatten().map(|(_, key)| key)
    }
}

impl<P: Parts> Dispatcher<P> {
    /// The task that a free worker is to run.
    #[inline]
    pub(crate) fn next(&mut self) -> Option<Started<P::Job>> {
        self.serve();
        let is_new = self.new_threads > 0;
        self.new_threads -= usize::from(is_new);
        let id = match self.lent.first() {
            Some(&id) => id,
            None => {
                let lane = self.pick_lane(is_new)?;
                let flow = self.pick_flow(lane);
                self.entries.first(self.flows[flow].queue).expect("the flow is ready").0
            }
        };
        let started = self.start(id, None);
        if let Some((_, next)) = self.lanes[started.lane].ready.first(&self.flows, |_| true) {
            self.entries.prefetch_first(self.flows[next].queue);
        }
        Some(started)
    }

    /// Gives the turn of a task that a worker has run to the next job of its flow, which is much cheaper than
    /// to pick one. That job takes over the entry too, so it must be `anonymous`: nothing names its own.
    ///
    /// `None`, with nothing changed, if there is no such job, or if more than virtual time is against it.
    #[inline]
    pub(crate) fn pass_on(
        &mut self,
        id: Id,
        anonymous: impl Fn(&P::Job) -> bool,
    ) -> Option<P::Job> {
        let flow = self.entries[id].flow;
        let (next, entry) = self.entries.first(self.flows[flow].queue)?;
        if !entry.job.as_ref().is_some_and(anonymous) || !self.may_keep_a_turn(flow) {
            return None;
        }
        self.entries.unlink(&mut self.flows[flow].queue, next);
        self.refile(flow);
        self.remove_entry(next)
    }

    #[inline]
    fn may_keep_a_turn(&mut self, id: Id) -> bool {
        self.count_active_lanes();
        let (flow, threads) = (&self.flows[id], self.world.started);
        let (lane, idle) = (&self.lanes[flow.lane], threads.saturating_sub(self.active));
        let is_owed = |share: &Share, less| {
            self.rivals.is_owed_a_thread(share.weight, share.running - less, threads)
        };
        let lane_keeps_it = is_owed(&lane.share, 1)
            || (0..self.lanes.len())
                .all(|it| self.startable(it) == 0 || !is_owed(&self.lanes[it].share, 0));
        let flow_keeps_it = match flow.key {
            None => lane.ready.len() == 0,
            Some(_) => {
                self.flows[lane.unkeyed].queue.len() == 0
                    && (lane.key_is_owed(flow.share.running - 1, idle)
                        || lane.owed_key(&self.flows, idle).is_none())
            }
        };
        lane_keeps_it
            && flow_keeps_it
            && [&flow.share, &lane.share].iter().all(|share| share.running <= share.cap)
            && lane.rules.target.is_none()
            && self.waits.is_empty()
            && self.world.direct.tasks == 0
    }

    #[inline]
    fn count_active_lanes(&mut self) {
        for lane in &mut self.lanes {
            let is_active = lane.counts.runnable + lane.share.running > 0;
            self.rivals.set_active(&mut lane.share, is_active);
        }
    }

    /// The older of a lane's next keyed task and its next with no key.
    pub(super) fn oldest_ready(&self, lane: usize) -> Option<(Id, &Entry<P>)> {
        let lane = &self.lanes[lane];
        let key = lane.ready.first(&self.flows, |_| true).map(|(_, key)| key);
        let head = |flow: Id| self.entries.first(self.flows[flow].queue);
        key.into_iter().chain([lane.unkeyed]).filter_map(head).min_by_key(|(_, head)| head.serial)
    }

    /// How many of a lane's tasks a worker could start now, without a lent turn.
    #[inline]
    pub(super) fn startable(&self, lane: usize) -> usize {
        let (direct, lane) = (if lane == 0 { self.direct_running() } else { 0 }, &self.lanes[lane]);
        lane.counts.ready.min(lane.share.cap.saturating_sub(lane.share.running + direct))
    }

    #[inline]
    fn pick_lane(&mut self, for_a_new_thread: bool) -> Option<usize> {
        if self.lanes.len() == 1 {
            return (self.startable(0) > 0).then_some(0);
        }
        self.count_active_lanes();
        let threads = self.world.started;
        let (mut least, mut best) = (VirtualTime::MAX, None);
        for id in 0..self.lanes.len() {
            let (is_ready, lane) = (self.startable(id) > 0, &mut self.lanes[id]);
            if !std::mem::replace(&mut lane.was_ready, is_ready) && is_ready {
                self.rivals.rejoin(&mut lane.share, None);
            }
            if !is_ready {
                continue;
            }
            let share = &lane.share;
            // The pool grows for a lane that has no thread, so that lane must be the one to get it.
            let is_bare = for_a_new_thread && share.running == 0;
            let is_owed = self.rivals.is_owed_a_thread(share.weight, share.running, threads);
            let rank = (!is_bare, !is_owed, share.time, id);
            (least, best) = (least.min(share.time), Some(best.map_or(rank, |best| rank.min(best))));
        }
        let (.., picked) = best?;
        self.rivals.catch_up(least);
        Some(picked)
    }

    #[inline]
    fn pick_flow(&mut self, lane: usize) -> Id {
        let (lane, idle) = (&mut self.lanes[lane], self.world.started.saturating_sub(self.active));
        let unkeyed = self.entries.first(self.flows[lane.unkeyed].queue);
        let is_a_keys_turn = |&ticket: &u64| unkeyed.is_none_or(|(_, task)| ticket < task.serial);
        if !lane.tickets.front().is_some_and(is_a_keys_turn) {
            return lane.unkeyed;
        }
        lane.tickets.pop_front();
        let ((least, _), first) =
            lane.ready.first(&self.flows, |_| true).expect("a ticket has a key");
        lane.keys.catch_up(least);
        lane.owed_key(&self.flows, idle).unwrap_or(first)
    }
}
