//! What the dispatcher promises, in terms of the ledger alone.

use super::events::{Blocked, CONCURRENCY, Flow, Pool, Stage, Task, Thread};
use crate::config::Growth;
use crate::dispatch::Kind;
use crate::error::Cause;

impl Pool {
    fn count(&self, wanted: impl Fn(&Task) -> bool) -> usize {
        self.tasks.iter().filter(|task| wanted(task)).count()
    }

    /// Whether a thread runs a task of this flow or, if not `exactly`, of its lane.
    pub(super) fn holds(&self, thread: usize, flow: Flow, exactly: bool) -> bool {
        let is_in = |its: Flow| its == flow || (!exactly && its.lane == flow.lane);
        self.threads[thread].stack.iter().any(|&(task, _)| is_in(self.tasks[task].flow))
    }

    fn holders(&self, flow: Flow, exactly: bool) -> Vec<&Thread> {
        let holders = (0..self.threads.len()).filter(|&thread| self.holds(thread, flow, exactly));
        holders.map(|thread| &self.threads[thread]).collect()
    }

    fn cap(&self, flow: Flow, exactly: bool) -> usize {
        if exactly { CONCURRENCY[flow.key] } else { self.rules.lanes[flow.lane].cap }
    }

    fn turns(&self, flow: Flow, exactly: bool) -> usize {
        self.cap(flow, exactly).saturating_sub(self.holders(flow, exactly).len())
    }

    fn flows(lane: usize) -> impl Iterator<Item = Flow> + Clone {
        (0..CONCURRENCY.len()).map(move |key| Flow { lane, key })
    }

    fn backlog(&self, flow: Flow) -> usize {
        let is_queued = |task: &Task| matches!(task.stage, Stage::Placed | Stage::InRing);
        self.count(|task| task.flow == flow && task.kind == Kind::Task && is_queued(task))
    }

    fn runnable(&self, flow: Flow) -> usize {
        self.backlog(flow).min(self.turns(flow, true))
    }

    fn runnable_in(&self, lane: usize) -> usize {
        Self::flows(lane).map(|flow| self.runnable(flow)).sum()
    }

    fn active(&self, lane: Option<usize>) -> usize {
        let is_here = |task: usize| lane.is_none_or(|lane| self.tasks[task].flow.lane == lane);
        let stacks = self.threads.iter().flat_map(|thread| &thread.stack);
        stacks.filter(|&&(task, as_worker)| as_worker && is_here(task)).count()
    }

    fn queued(&self, lane: usize) -> usize {
        Self::flows(lane).map(|flow| self.backlog(flow)).sum()
    }

    /// The ledger learns of a woken service's place only when it answers.
    fn permits(&self, lane: usize) -> usize {
        self.dispatcher().figures().nth(lane).expect("it is a lane").permits
    }

    /// The threads that count as room.
    fn room_threads(&self) -> usize {
        if self.is_managed { self.rules.max } else { self.workers() }
    }

    fn free(&self, lane: usize, threads: usize) -> usize {
        let rules = self.rules.lanes[lane];
        let taken = self.active(Some(lane)) + self.counted_as_queued(lane) + self.permits(lane);
        (threads.min(rules.cap) + rules.capacity).saturating_sub(taken)
    }

    /// Tasks that wait behind others of their keys count only up to the capacity, which may have fallen.
    fn counted_as_queued(&self, lane: usize) -> usize {
        self.queued(lane).min(self.runnable_in(lane) + self.rules.lanes[lane].capacity)
    }

    /// The threads that could take one of the lane's tasks at once, started or not.
    fn idle(&self, lane: usize) -> usize {
        let turns = self.turns(Flow { lane, key: 0 }, false);
        self.room_threads().saturating_sub(self.active(None)).min(turns)
    }

    fn could_start_at_once(&self, flow: Flow) -> bool {
        self.backlog(flow) < self.turns(flow, true)
            && self.runnable_in(flow.lane) < self.idle(flow.lane)
    }

    /// Whether the key's share keeps its next task out, whatever a target delay says.
    fn is_key_full(&self, flow: Flow) -> bool {
        let waiting = self.backlog(flow) - self.runnable(flow).min(self.idle(flow.lane));
        let dormant = self.queued(flow.lane) - self.runnable_in(flow.lane);
        let would_be_dormant = self.backlog(flow) >= self.turns(flow, true);
        flow.key > 0
            && !self.could_start_at_once(flow)
            && (waiting >= self.free(flow.lane, self.rules.max).max(1)
                || (would_be_dormant && dormant >= self.rules.lanes[flow.lane].capacity))
    }

    /// Whether the ledger's count of a lane is sure to be the dispatcher's. That takes each direct task
    /// to be running as soon as a worker is idle.
    fn is_exact(&self) -> bool {
        self.count(|task| task.stage == Stage::InRing) == 0 || self.active(None) == self.workers()
    }

    pub(super) fn check(&self) {
        let (outlook, mut startable) = (self.outlook.expect("there has been a step"), 0);
        for (lane, figures) in self.dispatcher().figures().enumerate() {
            let is_here = |task: &Task| task.flow.lane == lane;
            let direct = (0..self.tasks.len()).filter(|&task| {
                let it = &self.tasks[task];
                is_here(it) && self.is_direct(task) && it.stage != Stage::Over
            });
            let held = self.active(Some(lane)) + self.queued(lane) - direct.count();
            assert_eq!(figures.active + figures.queued, held, "places");
            let permits =
                self.count(|it| is_here(it) && it.kind != Kind::Task && it.stage == Stage::Placed);
            assert!(
                (permits..=permits + 1).contains(&figures.permits),
                "woken services hold one place at most"
            );

            let ready = |flow: Flow| {
                let queued =
                    self.tasks.iter().filter(|it| it.flow == flow && it.stage == Stage::Placed);
                let is_ordered = CONCURRENCY[flow.key] == 1;
                let first = queued.clone().min_by_key(|task| task.queued_at);
                let held_up = is_ordered && first.is_some_and(|first| !first.has_job);
                queued.filter(|task| task.has_job && !held_up).count().min(self.turns(flow, true))
            };
            let turns = self.turns(Flow { lane, key: 0 }, false);
            startable += Self::flows(lane).map(ready).sum::<usize>().min(turns);
            self.check_waiters(lane);
        }
        assert!(outlook.work.startable >= startable, "nothing that could start is held");
        let wanted = match self.rules.growth {
            _ if !self.is_running && !self.is_managed => 0,
            Growth::QueueFirst => self.rules.core.max(1),
            Growth::ThreadsFirst => self.rules.max,
        };
        assert!(outlook.wanted >= wanted.min(self.active(None) + startable), "it asks for threads");
        assert!(outlook.wanted <= self.rules.max);
    }

    /// Nobody waits while there is room.
    fn check_waiters(&self, lane: usize) {
        let waiters =
            self.tasks.iter().filter(|it| it.flow.lane == lane && it.stage == Stage::Waiting);
        for waiter in waiters.filter(|waiter| waiter.kind != Kind::Service) {
            let Some(outlook) = self.outlook.filter(|_| self.is_exact()) else { return };
            assert!(self.is_running, "shutdown refuses every waiter");
            let could_run = self.runnable_in(lane).min(self.turns(waiter.flow, false));
            let helpful = if self.is_managed { self.active(None) + could_run } else { 0 };
            assert!(
                outlook.wanted.max(self.workers()) >= helpful.clamp(1, self.rules.max),
                "it grows first"
            );
            let has_room = match self.rules.lanes[lane].target {
                None => !self.is_key_full(waiter.flow),
                Some(_) => self.could_start_at_once(waiter.flow),
            };
            let has_place = self.workers() > 0 && self.free(lane, self.room_threads()) > 0;
            assert!(!(has_place && has_room), "{waiter:?} waits while there is room");
        }
    }

    /// A newcomer has been given a place, which the ledger does not show yet.
    pub(super) fn check_admission(&self, flow: Flow, kind: Kind, is_follow_up: bool) {
        let own = usize::from(kind != Kind::Task);
        let rules = self.rules.lanes[flow.lane];
        let taken = self.active(Some(flow.lane))
            + self.counted_as_queued(flow.lane)
            + self.permits(flow.lane)
            - own;
        let has_services =
            self.count(|it| it.kind == Kind::Service && it.stage == Stage::Waiting) > 0;
        assert!(
            taken < self.rules.max.min(rules.cap) + rules.capacity + usize::from(has_services),
            "the bound holds"
        );
        assert!(
            !self.is_exact() || has_services || !self.is_key_full(flow),
            "a key keeps to its share"
        );
        let is_ahead =
            |it: &Task| it.flow == flow && it.stage == Stage::Waiting && it.kind != Kind::Service;
        let may_pass = kind == Kind::Service || (is_follow_up && rules.target.is_some());
        assert!(may_pass || self.count(is_ahead) == 0, "nobody passes a waiter");
    }

    /// Each refusal is true.
    pub(super) fn check_refusal(&self, flow: Flow, cause: &Cause) {
        let (rules, free) = (self.rules.lanes[flow.lane], self.free(flow.lane, self.rules.max));
        // Until the pool has the threads for them, those who wait are counted as if they had their places.
        let is_growing =
            self.workers() == 0 || (!self.is_managed && self.workers() < self.rules.max);
        if is_growing || !self.is_exact() {
            return;
        }
        match cause {
            Cause::Full(_) => {
                let limit = self.dispatcher().figures().nth(flow.lane).expect("it is a lane").limit;
                let queued = self.runnable_in(flow.lane).checked_sub(self.idle(flow.lane));
                assert!(free == 0 || queued.is_some_and(|queued| queued >= limit), "it is full");
            }
            Cause::KeyFull(_) => {
                assert!(flow.key > 0 && free > 0 && !self.could_start_at_once(flow));
                assert!(rules.target.is_some() || self.is_key_full(flow), "the key is full");
            }
            Cause::Limit(..) => assert_eq!(free, 0),
            Cause::ShutDown => assert!(!self.is_running),
            _ => {}
        }
    }

    /// A blocked thread has been refused the room that it waited for.
    pub(super) fn check_deadlock(&self, thread: usize, task: usize) {
        // Other keys may be no help to a key, whatever they free.
        let (flow, exactly) = (self.tasks[task].flow, self.tasks[task].flow.key > 0);
        assert!(!self.threads[thread].stack.is_empty(), "only a task is part of a deadlock");
        let holders = self.holders(flow, exactly);
        assert!(holders.iter().all(|holder| holder.blocked.is_some()), "a holder could make room");
        let has_thread = self.active(None) < self.workers()
            || (self.workers() < self.rules.max && !self.starts_fail);
        let runnable = if exactly { self.runnable(flow) } else { self.runnable_in(flow.lane) };
        assert!(
            !has_thread || runnable.min(self.turns(flow, false)) == 0,
            "a thread could make room"
        );
    }

    /// A task is about to start, and keeps to its key's order and to the caps.
    pub(super) fn check_start(&self, thread: usize, task: usize, as_worker: bool) {
        let Task { flow, queued_at, stage, .. } = self.tasks[task];
        let is_ordered = CONCURRENCY[flow.key] == 1;
        let is_awaited = |blocked| match blocked {
            Some(Blocked::Join(it)) => it == task || (is_ordered && self.tasks[it].flow == flow),
            _ => false,
        };
        let mut is_lent = false;
        for exactly in [true, false] {
            let holders = self.holders(flow, exactly);
            if holders.len() < self.cap(flow, exactly) {
                continue;
            }
            is_lent = true;
            assert!(!(exactly && is_ordered), "an ordered key's turn is never lent");
            let has_waiter = !as_worker || self.threads.iter().any(|it| is_awaited(it.blocked));
            let has_lender = self.holds(thread, flow, exactly)
                || holders.iter().any(|it| is_awaited(it.blocked));
            let all_wait = holders.iter().all(|holder| holder.blocked.is_some());
            assert!(has_lender || (has_waiter && all_wait), "the cap holds");
            let at_work = holders.iter().filter(|holder| holder.blocked.is_none()).count();
            assert!(!as_worker || at_work < self.cap(flow, exactly), "a turn is lent once");
        }
        let is_earlier = |it: &Task| {
            it.flow == flow
                && it.stage == Stage::Placed
                && it.queued_at < queued_at
                && (it.has_job || is_ordered)
        };
        let may_overtake = !is_ordered && (is_lent || !as_worker);
        assert!(
            may_overtake || stage == Stage::Guest || self.count(is_earlier) == 0,
            "it keeps its order"
        );
    }

    /// `shutdown_now` returns every queued task, and each key's in order.
    pub(super) fn check_returned(&self, is_now: bool, unrun: &[usize]) {
        for flow in (0..self.rules.lanes.len()).flat_map(Self::flows).filter(|_| is_now) {
            let is_queued = |it: &Task| {
                it.flow == flow
                    && it.stage == Stage::Placed
                    && (it.has_job || CONCURRENCY[flow.key] == 1)
            };
            let mut queued: Vec<_> =
                (0..self.tasks.len()).filter(|&it| is_queued(&self.tasks[it])).collect();
            queued.sort_by_key(|&task| self.tasks[task].queued_at);
            assert!(unrun.iter().filter(|&&task| self.tasks[task].flow == flow).eq(&queued));
        }
    }

    pub(super) fn check_all_is_done(&self) {
        let left: Vec<_> = self.tasks.iter().filter(|task| task.stage != Stage::Over).collect();
        assert!(left.is_empty(), "{left:?} are left, with {:?}", self.threads);
        assert_eq!(self.outlook.map(|outlook| (outlook.claims, outlook.work.demand)), Some((0, 0)));
    }
}
