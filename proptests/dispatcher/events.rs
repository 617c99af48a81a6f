//! A pool in which every thread and task does only what a script says, and a ledger of where each is.
//! `rules` holds the dispatcher to that ledger.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use super::script::{Event, How};
use super::{Dispatcher, Numbers};
use crate::dispatch::{
    Caller, Declined, Direct, Effect, Id, Kind, Outlook, Patience, Request, Rules, Started, Target,
    Unrun, Wait, World,
};
use crate::error::Cause;
use crate::util::time::Tick;

/// Each lane has a flow with no key, two ordered keys, and keys that run two and many at once.
pub(super) const CONCURRENCY: [usize; 5] = [usize::MAX, 1, 1, 2, 8];

/// The threads that are not the pool's come first.
const OUTSIDERS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Flow {
    pub(super) lane: usize,
    pub(super) key: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Waiting,
    /// It has a place, and is not running.
    Placed,
    InRing,
    /// Its thread waits for a turn in which to run it.
    Guest,
    Running,
    Over,
}

#[derive(Debug)]
pub(super) struct Task {
    pub(super) flow: Flow,
    pub(super) kind: Kind,
    pub(super) stage: Stage,
    pub(super) id: Id,
    pub(super) has_job: bool,
    /// When it joined its queue.
    pub(super) queued_at: usize,
    pub(super) is_follow_up: bool,
    is_polled: bool,
}

#[derive(Debug, Default)]
pub(super) struct Thread {
    pub(super) is_worker: bool,
    /// The tasks that it is running within one another, and whether it took each as a worker.
    pub(super) stack: Vec<(usize, bool)>,
    pub(super) blocked: Option<Blocked>,
    sleep: Rc<Cell<Option<Target>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blocked {
    Room(usize),
    Join(usize),
    Turn(usize),
}

pub(super) struct Pool {
    dispatcher: Dispatcher,
    pub(super) rules: Rules,
    pub(super) outlook: Option<Outlook>,
    pub(super) is_managed: bool,
    pub(super) is_running: bool,
    pub(super) starts_fail: bool,
    pub(super) tasks: Vec<Task>,
    pub(super) threads: Vec<Thread>,
    ring: VecDeque<usize>,
    flows: Vec<[Id; CONCURRENCY.len()]>,
    now: Tick,
    /// That of the last step, if it left the pool calm.
    calm: Option<World>,
    serial: usize,
}

fn pick(choice: usize, among: impl Iterator<Item = usize>) -> Option<usize> {
    let among: Vec<_> = among.collect();
    among.get(choice.checked_rem(among.len())?).copied()
}

impl Pool {
    pub(super) fn new(rules: Rules) -> Self {
        Self {
            dispatcher: Dispatcher::new(rules.clone()),
            outlook: None,
            is_managed: rules.needs_managing(),
            is_running: true,
            starts_fail: false,
            tasks: Vec::new(),
            threads: (0..OUTSIDERS).map(|_| Thread::default()).collect(),
            ring: VecDeque::new(),
            flows: vec![Default::default(); rules.lanes.len()],
            now: Tick::START,
            calm: None,
            serial: 0,
            rules,
        }
    }

    pub(super) fn dispatcher(&self) -> &Dispatcher {
        &self.dispatcher
    }

    pub(super) fn workers(&self) -> usize {
        self.threads.len() - OUTSIDERS
    }

    /// Whether a task came through the ring, and so is no entry of the dispatcher.
    pub(super) fn is_direct(&self, task: usize) -> bool {
        self.tasks[task].id == Id::default()
    }

    fn task(&self, choice: usize, wanted: impl Fn(&Task) -> bool) -> Option<usize> {
        pick(choice, (0..self.tasks.len()).filter(|&task| wanted(&self.tasks[task])))
    }

    /// A thread that can make a call: an outsider, or a worker in a task.
    fn can_call(&self, choice: usize) -> Option<usize> {
        let can_call = |it: &Thread| it.blocked.is_none() && !(it.is_worker && it.stack.is_empty());
        pick(choice, (0..self.threads.len()).filter(|&thread| can_call(&self.threads[thread])))
    }

    fn idle_worker(&self) -> Option<usize> {
        self.threads.iter().position(|thread| thread.is_worker && thread.stack.is_empty())
    }

    fn caller(&self, thread: usize) -> Caller {
        let Thread { is_worker, stack, .. } = &self.threads[thread];
        let turn =
            stack.last().map(|&(task, _)| self.tasks[task].id).filter(|&id| id != Id::default());
        Caller { is_worker: *is_worker, turn, resolving: 0 }
    }

    fn flow_id(&mut self, flow: Flow) -> Id {
        if flow.key == 0 {
            return self.dispatcher.unkeyed(flow.lane);
        }
        self.manage();
        let known = &mut self.flows[flow.lane][flow.key];
        *known = self.dispatcher.keyed(*known, (flow.lane, CONCURRENCY[flow.key]), || flow.key);
        *known
    }

    fn manage(&mut self) {
        self.is_managed = true;
        self.dispatcher.become_managed();
        self.settle();
    }

    fn add(&mut self, flow: Flow, kind: Kind, stage: Stage, id: Id) -> usize {
        self.serial += 1;
        let (queued_at, has_job, is_follow_up, is_polled) = (self.serial, false, false, false);
        self.tasks.push(Task {
            flow,
            kind,
            stage,
            id,
            has_job,
            queued_at,
            is_follow_up,
            is_polled,
        });
        self.tasks.len() - 1
    }

    fn world(&self) -> World {
        let is_direct = |&task: &usize| {
            self.is_direct(task) && matches!(self.tasks[task].stage, Stage::InRing | Stage::Running)
        };
        let tasks = (0..self.tasks.len()).filter(is_direct).count();
        World {
            now: self.now,
            is_running: self.is_running,
            started: self.workers(),
            starting: 0,
            starts_fail: self.starts_fail,
            direct: Direct { tasks, ..Direct::default() },
            claimed: self.dispatcher.claims() + 2,
            resolving: 0,
        }
    }

    /// One step, whose effects are entered in the ledger after `record` has entered what came of `events`.
    fn step<R>(
        &mut self,
        events: impl FnOnce(&mut Dispatcher) -> R,
        record: impl FnOnce(&mut Self, R),
    ) {
        let world = self.world();
        let (result, outlook, effects) = self.dispatcher.step(world, events);
        (self.outlook, self.calm) = (Some(outlook), outlook.is_calm.then_some(world));
        record(self, result);
        effects.into_iter().for_each(|effect| self.enter(effect));
    }

    /// A short step if the pool is calm. A full one follows, and must find nothing that it has missed.
    fn routine_step<R>(
        &mut self,
        events: impl FnOnce(&mut Dispatcher) -> R,
        record: impl FnOnce(&mut Self, R),
    ) {
        let world = self.world();
        if self.calm.is_none_or(|calm| World { claimed: world.claimed, ..calm } != world) {
            return self.step(events, record);
        }
        let (alarm, mut shown) = (self.outlook.map(|it| it.alarm), Vec::new());
        let (result, work) = self.dispatcher.short_step(self.now, events, |_, it| shown.push(it));
        let Some(work) = work else { return self.step(|_| result, record) };
        let ((), outlook, effects) = self.dispatcher.step(self.world(), |_| ());
        assert!(outlook.is_calm && effects.is_empty() && outlook.wanted <= self.workers());
        assert_eq!((outlook.work, Some(outlook.alarm)), (work, alarm));
        assert!(self.dispatcher.figures().map(|it| (it.active, it.queued)).eq(shown));
        self.outlook = Some(outlook);
        record(self, result);
    }

    pub(super) fn settle(&mut self) {
        self.step(|_| (), |_, ()| ());
    }

    fn enter(&mut self, effect: Effect<Numbers>) {
        match effect {
            Effect::Accepted(id, _) => {
                let task = self.tasks.iter().position(|task| task.id == id);
                task.into_iter().for_each(|task| self.admit(task));
            }
            Effect::Release(task) => {
                self.ring.push_back(task);
                (self.tasks[task].stage, self.tasks[task].id) = (Stage::InRing, Id::default());
                self.retarget(task, Some(Target::Lane(0)));
            }
            Effect::Wake(task, _) if self.tasks[task].kind == Kind::Service => {}
            Effect::Wake(task, _) => self.poll(task),
            Effect::Refuse(task, cause) => {
                self.check_refusal(self.tasks[task].flow, &cause);
                self.end(task);
            }
            Effect::Cancel(task, _) | Effect::Late(task, ..) => self.end(task),
            Effect::Resume((thread, _), started) => {
                let Some(Blocked::Turn(wanted)) = self.unblock(thread) else { panic!("it helps") };
                if let Some(started) = started {
                    self.start(thread, wanted, started);
                }
            }
            Effect::Forget(_) | Effect::DropWaker(_) | Effect::DropCause(_) => {}
        }
    }

    fn admit(&mut self, task: usize) {
        if self.tasks[task].stage == Stage::Waiting {
            self.serial += 1;
            (self.tasks[task].stage, self.tasks[task].queued_at) = (Stage::Placed, self.serial);
        }
    }

    /// Has the caller of a waiting entry look for its answer.
    fn poll(&mut self, task: usize) {
        let id = self.tasks[task].id;
        // Polling alone changes nothing that a step would have to see to.
        let Poll::Ready(answer) = self.dispatcher.poll(id, &mut Some(task)) else { return };
        let thread = self.threads.iter().position(|it| it.blocked == Some(Blocked::Room(task)));
        self.tasks[task].is_polled = false;
        match answer {
            Ok(()) => self.admit(task),
            Err(cause) => {
                self.check_refusal(self.tasks[task].flow, &cause);
                if let (Some(thread), Cause::Full(_) | Cause::KeyFull(_)) = (thread, &cause) {
                    self.check_deadlock(thread, task);
                }
                self.end(task);
            }
        }
        thread.map(|thread| self.unblock(thread));
    }

    fn end(&mut self, task: usize) {
        self.tasks[task].stage = Stage::Over;
        self.retarget(task, None);
    }

    /// Tells those who join a task what they now wait for, or wakes them.
    fn retarget(&mut self, task: usize, target: Option<Target>) {
        for thread in &mut self.threads {
            if thread.blocked == Some(Blocked::Join(task)) {
                thread.sleep.set(target);
                thread.blocked = thread.blocked.filter(|_| target.is_some());
            }
        }
    }

    fn unblock(&mut self, thread: usize) -> Option<Blocked> {
        self.threads[thread].sleep.set(None);
        self.threads[thread].blocked.take()
    }

    fn block(&mut self, thread: usize, blocked: Blocked, target: Target) {
        let (caller, sleep) = (self.caller(thread), Rc::new(Cell::new(Some(target))));
        (self.threads[thread].blocked, self.threads[thread].sleep) =
            (Some(blocked), Rc::clone(&sleep));
        let wait = Wait { sleeper: Some((thread, sleep)), caller, target, is_timed: false };
        self.step(|dispatcher| dispatcher.block(wait), |_, ()| ());
    }

    /// Enters a turn that a thread has been given, as a worker or because it `wanted` to run a task.
    fn start(&mut self, thread: usize, wanted: usize, started: Started<usize>) {
        let (task, as_worker) = (started.job.unwrap_or(wanted), wanted == usize::MAX);
        self.admit(task);
        self.check_start(thread, task, as_worker);
        self.tasks[task].stage = Stage::Running;
        self.threads[thread].stack.push((task, as_worker));
    }

    fn offer(&mut self, flow: Flow, thread: usize, kind: Kind, how: How, fills: bool) {
        let flow = if kind == Kind::Task { flow } else { Flow { key: 0, ..flow } };
        let patience = match how {
            How::Try | How::Force if kind != Kind::Service => Patience::None,
            How::TryRun if kind == Kind::Task => Patience::ForAStart,
            _ => Patience::WhileThreadsExist,
        };
        let (caller, blocks) = (self.caller(thread), how == How::Block && kind == Kind::Task);
        let (is_forced, is_polled) =
            (how == How::Force && kind == Kind::Task, blocks || kind != Kind::Task);
        let request =
            Request { flow: self.flow_id(flow), kind, patience, is_forced, is_polled, caller };
        let (task, is_follow_up) = (self.tasks.len(), self.holds(thread, flow, true));
        let offer = |dispatcher: &mut Dispatcher| {
            let id = dispatcher.offer(request, |_, _| None)?;
            let has_place = dispatcher.has_place(id);
            if !has_place && is_polled {
                assert!(dispatcher.poll(id, &mut Some(task)).is_pending());
            }
            if !has_place && blocks && caller.is_inside() {
                dispatcher.block(Wait {
                    sleeper: None,
                    caller,
                    target: Target::Room(id),
                    is_timed: false,
                });
            }
            Ok((id, has_place))
        };
        self.routine_step(offer, |pool, offered| match offered {
            Ok((id, has_place)) => {
                if has_place && !is_forced {
                    pool.check_admission(flow, kind, is_follow_up);
                }
                pool.add(flow, kind, if has_place { Stage::Placed } else { Stage::Waiting }, id);
                (pool.tasks[task].is_follow_up, pool.tasks[task].is_polled) =
                    (is_follow_up, is_polled && !has_place);
                pool.threads[thread].blocked =
                    (blocks && !has_place).then_some(Blocked::Room(task));
            }
            Err(Declined::Refused(cause)) => pool.check_refusal(flow, &cause),
            Err(Declined::NoThread) => assert!(pool.workers() < pool.rules.max),
        });
        // Nothing would tell the ledger of a place for a waiter that has neither a job nor a waker.
        if kind == Kind::Task
            && self.can_use(task)
            && (fills || self.tasks[task].stage == Stage::Waiting)
        {
            self.use_entry(task);
        }
    }

    fn can_use(&self, task: usize) -> bool {
        self.tasks.get(task).is_some_and(|it| {
            // A service's place is used only once the pool has a thread.
            let is_told = match it.kind {
                Kind::Service => it.is_polled || self.workers() > 0 || !self.is_running,
                _ => !it.is_polled,
            };
            !it.has_job && is_told && matches!(it.stage, Stage::Waiting | Stage::Placed)
        })
    }

    fn use_entry(&mut self, task: usize) {
        let Task { id, kind, is_polled, flow, .. } = self.tasks[task];
        if is_polled {
            return self.step(
                |dispatcher| dispatcher.service_answers(id),
                |pool, is_in_time| if is_in_time { pool.poll(task) } else { pool.end(task) },
            );
        }
        let fill = |dispatcher: &mut Dispatcher| {
            (kind == Kind::Task || dispatcher.redeem(id)).then(|| dispatcher.fill(id, task))
        };
        self.routine_step(fill, |pool, filled| {
            (pool.tasks[task].kind, pool.tasks[task].has_job) = (Kind::Task, true);
            match filled {
                Some(true) if CONCURRENCY[flow.key] > 1 => {
                    pool.tasks[task].stage = Stage::Waiting;
                    pool.admit(task);
                }
                Some(_) => {}
                None => pool.end(task),
            }
        });
    }

    fn next(&mut self) -> bool {
        let Some(worker) = self.idle_worker() else { return false };
        if let Some(task) = self.ring.pop_front() {
            self.tasks[task].stage = Stage::Running;
            self.threads[worker].stack.push((task, true));
            return true;
        }
        let expected = self.outlook.is_some_and(|outlook| outlook.work.startable > 0);
        self.routine_step(Dispatcher::next, |pool, started| {
            assert_eq!(started.is_some(), expected, "a worker finds what the outlook says");
            started.into_iter().for_each(|started| pool.start(worker, usize::MAX, started));
        });
        expected
    }

    fn finish(&mut self, choice: usize) -> bool {
        let is_working = |it: &Thread| it.blocked.is_none() && !it.stack.is_empty();
        let working = (0..self.threads.len()).filter(|&thread| is_working(&self.threads[thread]));
        let Some(thread) = pick(choice, working) else { return false };
        let (task, _) = self.threads[thread].stack.pop().expect("it is working");
        let id = Some(self.tasks[task].id).filter(|_| !self.is_direct(task));
        self.end(task);
        self.routine_step(
            |dispatcher| id.map(|id| dispatcher.finish(id, choice % 8 > 0)),
            |_, _| (),
        );
        true
    }

    fn pass_on(&mut self, choice: usize) -> Option<()> {
        let is_working = |it: &Thread| it.blocked.is_none() && matches!(it.stack[..], [(_, true)]);
        let thread =
            pick(choice, (0..self.threads.len()).filter(|&it| is_working(&self.threads[it])))?;
        let task = Some(self.threads[thread].stack[0].0).filter(|&task| !self.is_direct(task))?;
        let (id, blocked): (_, Vec<_>) =
            (self.tasks[task].id, self.threads.iter().filter_map(|it| it.blocked).collect());
        // Only a task with no handle passes its turn on, or takes one over.
        let is_anonymous = |&task: &usize| !blocked.contains(&Blocked::Join(task));
        Some(task).filter(is_anonymous)?;
        self.routine_step(
            |dispatcher| dispatcher.pass_on(id, is_anonymous),
            |pool, next| {
                let Some(next) = next else { return };
                assert_eq!(pool.tasks[next].flow, pool.tasks[task].flow);
                pool.threads[thread].stack.clear();
                pool.end(task);
                (pool.tasks[task].id, pool.tasks[next].id) = (pool.tasks[next].id, id);
                pool.start(thread, usize::MAX, Started { id, lane: 0, job: Some(next) });
            },
        );
        Some(())
    }

    /// Has a thread run a task on the spot, or else wait for a turn in which to.
    fn help(&mut self, thread: usize, task: usize) {
        let (id, caller) = (self.tasks[task].id, self.caller(thread));
        let mut has_started = false;
        self.step(
            |dispatcher| dispatcher.start_now(id, caller, caller.is_inside()),
            |pool, started| {
                has_started = started.is_some();
                started.into_iter().for_each(|started| pool.start(thread, task, started));
            },
        );
        let waits = caller.is_inside() || self.tasks[task].stage == Stage::Guest;
        if !has_started
            && waits
            && self.dispatcher.is_unstarted(id)
            && !self.dispatcher.is_behind(id, caller)
        {
            self.block(thread, Blocked::Turn(task), Target::Turn(id));
        }
    }

    fn join(&mut self, thread: usize, choice: usize, helps: bool) {
        let is_joined = |task| {
            let joins = [Blocked::Join(task), Blocked::Turn(task)].map(Some);
            self.threads.iter().any(|thread| joins.contains(&thread.blocked))
        };
        let is_own = |task| self.threads[thread].stack.iter().any(|&(own, _)| own == task);
        let is_live = |&task: &usize| {
            let it = &self.tasks[task];
            it.has_job && it.stage != Stage::Over && !is_joined(task) && !is_own(task)
        };
        let Some(task) = pick(choice, (0..self.tasks.len()).filter(is_live)) else { return };
        let Task { id, flow, stage, .. } = self.tasks[task];
        let is_behind =
            stage != Stage::Running && CONCURRENCY[flow.key] == 1 && self.holds(thread, flow, true);
        assert_eq!(self.dispatcher.is_behind(id, self.caller(thread)), is_behind);
        if helps && stage == Stage::Placed {
            self.help(thread, task);
        } else if !is_behind {
            let target = if self.is_direct(task) { Target::Lane(0) } else { Target::Task(id) };
            self.block(thread, Blocked::Join(task), target);
        }
    }

    fn start_thread(&mut self, fails: bool) -> bool {
        if !self.is_running || self.outlook.is_none_or(|outlook| outlook.wanted <= self.workers()) {
            return false;
        }
        let is_first = !std::mem::replace(&mut self.starts_fail, fails);
        if fails {
            // No check looks into this cause, so any will do.
            self.step(
                |dispatcher| dispatcher.start_failed(&Cause::ZeroPeriod, is_first),
                |_, _| (),
            );
        } else {
            self.threads.push(Thread { is_worker: true, ..Thread::default() });
        }
        true
    }

    pub(super) fn apply(&mut self, event: Event) -> Option<()> {
        let in_pool = |flow: Flow| Flow { lane: flow.lane % self.rules.lanes.len(), ..flow };
        let is_held =
            |task: &Task| task.has_job && matches!(task.stage, Stage::Waiting | Stage::Placed);
        match event {
            Event::Offer { flow, from, kind, how, fills } => {
                self.offer(in_pool(flow), self.can_call(from)?, kind, how, fills)
            }
            Event::Use(task) => {
                self.use_entry(pick(task, (0..self.tasks.len()).filter(|&it| self.can_use(it)))?)
            }
            Event::Next => _ = self.next(),
            Event::Finish(thread) => _ = self.finish(thread),
            Event::PassOn(thread) => self.pass_on(thread)?,
            Event::Join { from, task, helps } => self.join(self.can_call(from)?, task, helps),
            Event::Guest { flow, from } => {
                let (flow, thread) =
                    (in_pool(flow), self.can_call(from).filter(|_| CONCURRENCY[flow.key] > 1)?);
                self.manage();
                let flow_id = self.flow_id(flow);
                let id = self.dispatcher.guest(flow_id);
                let task = self.add(flow, Kind::Task, Stage::Guest, id);
                self.help(thread, task);
            }
            Event::TimeOut(choice) => {
                let joins =
                    |&it: &usize| matches!(self.threads[it].blocked, Some(Blocked::Join(_)));
                self.unblock(pick(choice, (0..self.threads.len()).filter(joins))?);
            }
            Event::Cancel(task) => {
                let is_set_aside = |it: &Task| it.kind != Kind::Task && it.stage != Stage::Over;
                let task = self.task(task, |task| is_held(task) || is_set_aside(task))?;
                let id = self.tasks[task].id;
                self.step(|dispatcher| dispatcher.withdraw(id), |pool, _| pool.end(task));
            }
            Event::Expire(task) => {
                let task = self.task(task, is_held)?;
                let id = self.tasks[task].id;
                self.step(
                    |dispatcher| dispatcher.expire(id),
                    |pool, removed| {
                        assert_eq!(removed.map(|removed| removed.job), Some(task));
                        pool.end(task);
                    },
                );
            }
            Event::Evict(flow) => {
                let flow = Some(in_pool(flow))
                    .filter(|flow| self.is_managed && CONCURRENCY[flow.key] > 1)?;
                let flow_id = self.flow_id(flow);
                self.step(
                    |dispatcher| dispatcher.evict(flow_id, false),
                    |pool, evicted| {
                        let Some((id, victim)) = evicted else { return };
                        assert_eq!(pool.tasks[victim].flow.lane, flow.lane);
                        pool.end(victim);
                        pool.add(flow, Kind::Task, Stage::Placed, id);
                    },
                );
            }
            Event::CancelKey(flow) => {
                self.cancel_key(Some(in_pool(flow)).filter(|flow| flow.key > 0)?)
            }
            Event::Pass(micros) => self.now = self.now.after(Duration::from_micros(micros)),
            Event::Start { fails } => _ = self.start_thread(fails),
            Event::Retire => {
                let is_needed = self
                    .outlook
                    .is_some_and(|it| it.work.demand.max(it.claims.min(1)) >= self.workers());
                let is_last = self.idle_worker() == Some(self.threads.len() - 1);
                if is_last && !is_needed && self.ring.is_empty() {
                    self.threads.pop();
                }
            }
            Event::Reconfigure(new) => {
                // A pool takes over its ring before a cap applies, and sheds threads before a maximum does.
                let has_direct =
                    self.task(0, |it| it.id == Id::default() && it.stage != Stage::Over).is_some();
                let lanes =
                    new.lanes.iter().cycle().take(self.rules.lanes.len()).copied().collect();
                let new = Rules { lanes, max: new.max.max(self.workers()), ..new };
                let new = Some(new).filter(|new| !(has_direct && new.needs_managing()))?;
                if new.needs_managing() {
                    self.manage();
                }
                self.rules = new;
                let rules = self.rules.clone();
                self.step(|dispatcher| dispatcher.reconfigure(rules), |_, _| ());
            }
            Event::BecomeDirect if self.is_running && self.dispatcher.could_be_direct() => {
                self.step(Dispatcher::become_direct, |pool, ()| pool.is_managed = false);
            }
            Event::BecomeDirect => {}
            Event::Shutdown { now } => self.shut_down(now),
        }
        Some(())
    }

    fn cancel_key(&mut self, flow: Flow) {
        let is_unstarted =
            |it: &Task| it.flow == flow && matches!(it.stage, Stage::Waiting | Stage::Placed);
        let unstarted: Vec<_> =
            (0..self.tasks.len()).filter(|&it| is_unstarted(&self.tasks[it])).collect();
        let flow_id = self.flow_id(flow);
        self.step(
            |dispatcher| dispatcher.cancel_key(flow_id),
            |pool, (jobs, others)| {
                assert_eq!(jobs.len() + others, unstarted.len());
                // Those whose jobs have yet to come have lost their places too.
                unstarted.iter().for_each(|&task| pool.tasks[task].stage = Stage::Waiting);
                jobs.into_iter().for_each(|task| pool.end(task));
            },
        );
        self.bring_late_jobs(unstarted);
    }

    /// Brings the jobs of entries that have lost their places, which is how their callers find out.
    fn bring_late_jobs(&mut self, tasks: Vec<usize>) {
        for task in tasks {
            if self.can_use(task) {
                self.use_entry(task);
            }
            assert_eq!(self.tasks[task].stage, Stage::Over);
        }
    }

    fn shut_down(&mut self, now: bool) {
        self.is_running = false;
        let is_void = |it: &Task| {
            it.stage == Stage::Waiting || (it.kind != Kind::Task && it.stage != Stage::Over)
        };
        let mut late: Vec<_> =
            (0..self.tasks.len()).filter(|&it| is_void(&self.tasks[it])).collect();
        self.step(
            |dispatcher| now.then(|| dispatcher.take_all()),
            |pool, unrun| {
                let task_of = |(_, unrun)| match unrun {
                    Unrun::Job(task) => task,
                    Unrun::Late(id) => {
                        pool.tasks.iter().position(|task| task.id == id).expect("it is known")
                    }
                };
                let unrun: Vec<_> = unrun.into_iter().flatten().map(task_of).collect();
                pool.check_returned(now, &unrun);
                for task in unrun {
                    if pool.tasks[task].has_job { pool.end(task) } else { late.push(task) }
                }
            },
        );
        for &task in &late {
            if self.tasks[task].is_polled {
                self.poll(task);
            }
        }
        self.bring_late_jobs(late);
    }

    /// Lets everything run. When all threads are blocked, a join gives up.
    pub(super) fn run_out(&mut self) {
        loop {
            self.settle();
            self.check();
            let usable = (0..self.tasks.len()).find(|&task| {
                self.can_use(task)
                    && (self.tasks[task].stage == Stage::Placed || !self.tasks[task].is_polled)
            });
            let service =
                self.task(0, |task| task.kind == Kind::Service && task.stage != Stage::Over);
            if let Some(task) = service {
                let id = self.tasks[task].id;
                self.step(|dispatcher| dispatcher.withdraw(id), |pool, _| pool.end(task));
            } else if let Some(task) = usable {
                self.use_entry(task);
            } else if !(self.finish(1)
                || self.next()
                || self.start_thread(false)
                || self.end_a_join())
            {
                return;
            }
        }
    }

    /// Users can deadlock by joins alone: on every worker, or round a cycle of ordered keys.
    fn end_a_join(&mut self) -> bool {
        let may_hang = |thread: &Thread| match thread.blocked {
            Some(Blocked::Join(_)) => true,
            Some(Blocked::Turn(task)) => CONCURRENCY[self.tasks[task].flow.key] == 1,
            _ => false,
        };
        self.threads.iter().position(may_hang).and_then(|thread| self.unblock(thread)).is_some()
    }
}
