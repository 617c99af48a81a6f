//! Which task a free worker starts: it picks a lane, then one of its flows, and takes that flow's oldest.

use super::flow::Flow;
use super::lane::Lane;
use super::share::{Share, VirtualTime};
use super::slab::{Id, Slab};
use super::{Dispatcher, Parts, Started};

impl Lane {
    /// Whether a key that runs so many tasks lacks a whole thread of its share.
    #[inline]
    fn key_is_owed(&self, running: usize) -> bool {
        self.keys.is_owed_a_thread(1, running, self.threads)
    }

    /// The first ready key that does.
    #[inline]
    fn owed_key<K>(&self, flows: &Slab<Flow<K>>) -> Option<Id> {
        let first = || self.ready.first(flows, |flow| self.key_is_owed(flow.share.running));
        self.key_is_owed(0).then(first).flatten().map(|(_, key)| key)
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
        let lane = &self.lanes[flow.lane];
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
                    && (lane.key_is_owed(flow.share.running - 1)
                        || lane.owed_key(&self.flows).is_none())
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
        let lane = &mut self.lanes[lane];
        let unkeyed = self.entries.first(self.flows[lane.unkeyed].queue);
        let is_a_keys_turn = |&ticket: &u64| unkeyed.is_none_or(|(_, task)| ticket < task.serial);
        if !lane.tickets.front().is_some_and(is_a_keys_turn) {
            return lane.unkeyed;
        }
        lane.tickets.pop_front();
        let ((least, _), first) =
            lane.ready.first(&self.flows, |_| true).expect("a ticket has a key");
        lane.keys.catch_up(least);
        lane.owed_key(&self.flows).unwrap_or(first)
    }
}
