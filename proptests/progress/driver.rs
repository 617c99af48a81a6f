//! Takes a script's steps on a real pool, keeps what they give, and checks each answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{io, thread};

use proptest::sample::Index;

use super::rest::{LaneView, Phase, TaskView, View};
use super::script::{AT_ONCE, LABEL, NEVER, Setup, Step, Terms, Way};
use crate::proptests::model::Rule;
use crate::proptests::pool::policy;
use crate::proptests::stage::Stage;
use crate::task::Tombstone;
use crate::tests::support::{Counter, PATIENCE, Polled, sized};
use crate::{
    Error, Executor, JoinError, JoinHandle, Keyed, Lane, Permit, Reason, Reserve, Run, RunState,
    Scheduler, Stats, TaskSet, ThreadPool, WorkerThread,
};

type Work = Box<dyn FnOnce() -> usize + Send>;

enum Receipt {
    Handle(JoinHandle<usize>),
    Future(Polled<Run<Work, usize>>),
}

struct Offered {
    lane: usize,
    terms: Terms,
    /// Its `start_by` or its lane's target delay leaves it no time.
    may_expire: bool,
    was_cancelled: bool,
    was_told_to_panic: bool,
    receipt: Option<Receipt>,
}

/// A lane's handle, and what has been made from it.
struct Client {
    executor: Executor,
    keyed: Option<Keyed<u8>>,
    scheduler: Option<Scheduler>,
    set: TaskSet<usize>,
    permits: Vec<Permit>,
    reservers: Vec<Polled<Reserve>>,
}

pub(super) struct Driver {
    // First, so that it ends every task before the pool waits for them.
    stage: Stage,
    setup: Setup,
    clients: Vec<Client>,
    tasks: Vec<Offered>,
    children: Counter,
    starts_fail: Arc<AtomicBool>,
    starts_have_failed: bool,
    long_ago: Instant,
    pool: ThreadPool,
}

fn lane_name(id: usize) -> &'static str {
    ["default", "second", "third"][id]
}

fn pick(which: &Index, ids: impl IntoIterator<Item = usize>) -> Option<usize> {
    let ids: Vec<_> = ids.into_iter().collect();
    (!ids.is_empty()).then(|| *which.get(&ids))
}

/// Each kind of batch, within the others. It counts 6 tasks.
fn nested_batches(executor: &Executor, children: &Counter) {
    executor.scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                children.bump();
                let mut set = executor.task_set();
                set.spawn(children.task()).unwrap();
                let children = children.clone();
                executor.map([()], move |()| children.bump()).for_each(|it| _ = it.unwrap());
                set.join_next().unwrap().unwrap();
            });
        }
    });
}

impl Driver {
    pub(super) fn new(setup: Setup) -> Self {
        let (core, max, capacity) = setup.sizes;
        let mut builder =
            sized(core, max, capacity).growth(setup.growth).keep_alive(setup.keep_alive);
        for (id, &(capacity, cap)) in (1..).zip(&setup.lanes) {
            let lane = Lane::new().queue_capacity(capacity).max_running(cap);
            builder = builder.lane(lane_name(id), lane);
        }
        let starts_fail = Arc::new(AtomicBool::new(false));
        if setup.has_factory {
            let fails = Arc::clone(&starts_fail);
            builder = builder.thread_factory(move |worker: WorkerThread| {
                if fails.load(SeqCst) {
                    return Err(io::Error::other("as scripted"));
                }
                thread::Builder::new().spawn(|| worker.run())
            });
        }
        let pool = builder.force_limit(2).build().unwrap();
        let client = |id| {
            let executor = pool.lane(lane_name(id)).unwrap();
            Client {
                keyed: setup.keys.map(|tasks| Keyed::with_concurrency(&executor, tasks)),
                scheduler: None,
                set: executor.task_set(),
                permits: Vec::new(),
                reservers: Vec::new(),
                executor,
            }
        };
        Self {
            stage: Stage::new(),
            clients: (0..=setup.lanes.len()).map(client).collect(),
            setup,
            tasks: Vec::new(),
            children: Counter::default(),
            starts_fail,
            starts_have_failed: false,
            long_ago: Instant::now() - Duration::from_millis(1),
            pool,
        }
    }

    /// Takes one step from rest to rest.
    pub(super) fn take(&mut self, step: &Step, when: &str) {
        let before = self.settle(when);
        let answer = self.act(step);
        let after = self.settle(when);
        if let Some((lane, terms, answer)) = answer {
            self.check_answer(lane, terms, answer, [&before, &after], when);
        }
        for (id, lane) in after.lanes.iter().enumerate() {
            let has_started_one = after.tasks.iter().enumerate().any(|(task, now)| {
                let was_pending =
                    before.tasks.get(task).is_none_or(|it| it.phase == Phase::Pending);
                was_pending && (now.lane, now.phase) == (id, Phase::Running)
            });
            let is_within =
                lane.stats.active <= lane.cap && after.active() <= lane.stats.max_threads;
            assert!(!has_started_one || is_within, "{when}: too many run: {after:#?}");
        }
    }

    /// Ends every task of a pool that has been shut down, and checks each result.
    pub(super) fn drain(mut self) {
        while let Some(&id) = self.stage.running().first() {
            self.stage.end(id, false);
            self.settle("while draining");
        }
        self.pool.await_termination(PATIENCE).unwrap();
        (0..self.tasks.len()).for_each(|id| self.collect(id));
        assert!(self.stage.records().values().all(|record| record.runs <= 1 && record.drops == 1));
    }

    /// Gives the answer to a call that asked for a place.
    fn act(&mut self, step: &Step) -> Option<(usize, Terms, Result<(), Reason>)> {
        let lanes = self.clients.len();
        let with_receipt = (0..self.tasks.len()).filter(|&id| self.tasks[id].receipt.is_some());
        match step {
            Step::Offer(lane, terms) => {
                let key = terms.key.filter(|_| self.setup.keys.is_some());
                let (lane, terms) = (lane.index(lanes), Terms { key, ..*terms });
                return Some((lane, terms, self.offer(lane, terms)?));
            }
            Step::Finish { which, panics } => {
                let id = pick(which, self.stage.running())?;
                self.tasks[id].was_told_to_panic = *panics;
                self.stage.end(id, *panics);
            }
            Step::Nest { which, lane } => {
                // A task that has been asked to stop has its batches cancelled.
                let goes_on = |&id: &usize| {
                    !self.tasks[id].was_cancelled && self.pool.state() < RunState::Stop
                };
                let id = pick(which, self.stage.running().into_iter().filter(goes_on))?;
                // A batch waits for a lane at its cap, whose tasks end only when the script says. And it
                // may start the thread that takes a queued task of that lane.
                let (view, lane) = (self.view(), lane.index(lanes));
                let is_capped = |lane: &LaneView| lane.cap < lane.stats.max_threads;
                let (own, target) = (self.tasks[id].lane, &view.lanes[lane]);
                let Stats { active, queued, waiting, .. } = target.stats;
                if own != lane && is_capped(target) && active + queued + waiting >= target.cap {
                    return None;
                }
                let executor = self.clients[lane].executor.clone();
                let children = self.children.clone();
                self.stage.within(id, move || nested_batches(&executor, &children));
            }
            Step::Cancel(which) => {
                let id = pick(which, with_receipt)?;
                let task = &mut self.tasks[id];
                task.was_cancelled = true;
                match &task.receipt {
                    Some(Receipt::Handle(handle)) => _ = handle.cancel(),
                    _ => task.receipt = None,
                }
            }
            Step::Poll(which) => self.collect(pick(which, with_receipt)?),
            Step::DropSet(lane) => {
                let lane = lane.index(lanes);
                self.clients[lane].set = self.clients[lane].executor.task_set();
                let is_in_it = |it: &&mut Offered| (it.lane, it.terms.way) == (lane, Way::InSet);
                self.tasks.iter_mut().filter(is_in_it).for_each(|task| task.was_cancelled = true);
            }
            Step::Reserve { lane, waits: true } => {
                let client = &mut self.clients[lane.index(lanes)];
                let mut reserver = Polled::new(client.executor.reserve());
                match reserver.poll() {
                    Poll::Ready(answer) => client.permits.extend(answer),
                    Poll::Pending => client.reservers.push(reserver),
                }
            }
            Step::Reserve { lane, waits: false } => {
                let (way, lane) = (Way::Execute, lane.index(lanes));
                let client = &mut self.clients[lane];
                let answer = client.executor.try_reserve().map(|it| client.permits.push(it));
                let terms = Terms { way, key: None, rule: Rule::Abort, forced: false, late: false };
                return Some((lane, terms, answer.map_err(|error| error.reason().unwrap())));
            }
            Step::Release(lane) => {
                let client = &mut self.clients[lane.index(lanes)];
                if client.permits.pop().is_none() {
                    client.reservers.pop();
                }
            }
            Step::Reload(lane, change) => {
                // A change that makes no sense is refused whole, which the exact model checks.
                let executor = &self.clients[lane.index(lanes)].executor;
                let _ = executor.reconfigure().config((**change).clone()).apply();
            }
            Step::StartsFail(fail) => {
                let fail = *fail && self.setup.has_factory;
                self.starts_fail.store(fail, SeqCst);
                self.starts_have_failed |= fail;
            }
            Step::Shutdown => self.pool.shutdown(),
            Step::ShutdownNow => drop(self.pool.shutdown_now()),
        }
        None
    }

    /// `None` if the call is not one that the pool answers at once.
    fn offer(&mut self, lane: usize, terms: Terms) -> Option<Result<(), Reason>> {
        let id = self.tasks.len();
        let Client { executor, keyed, scheduler, set, permits, .. } = &mut self.clients[lane];
        if terms.way == Way::WithPermit && permits.is_empty() {
            return None;
        }

        let work: Work = Box::new(self.stage.task(id));
        let mut call =
            keyed.as_ref().zip(terms.key).map_or(executor.task(), |(it, key)| it.task(key));
        call = call.policy(policy(terms.rule)).label(LABEL);
        if terms.forced {
            call = call.force();
        }
        if terms.late {
            call = call.start_by(self.long_ago);
        }
        let handle = |handle| Some(Receipt::Handle(handle));
        let future = |run| Ok(Some(Receipt::Future(Polled::new(run))));
        let answer = match terms.way {
            Way::Execute => call.execute(|| _ = work()).map(|()| None).map_err(|it| it.reason()),
            Way::Submit => call.submit(work).map(handle).map_err(|it| it.reason()),
            Way::Run => future(call.run(work)),
            Way::TryRun => future(call.try_run(work)),
            Way::DueTimer | Way::DistantTimer => {
                let delay = if terms.way == Way::DueTimer { Duration::ZERO } else { NEVER };
                let scheduler = scheduler.get_or_insert_with(|| Scheduler::new(executor).unwrap());
                scheduler.schedule(delay, work).map(handle).map_err(|it| it.reason())
            }
            Way::InSet => set.try_spawn(work).map(|()| None).map_err(|it| it.reason()),
            Way::WithPermit => permits.pop()?.submit(work).map(handle).map_err(|it| it.reason()),
        };

        let is_ordered = terms.key.is_some() && self.setup.keys == Some(1);
        let is_sheddable =
            matches!(terms.way, Way::Submit | Way::Run | Way::TryRun | Way::WithPermit)
                && !(terms.forced || is_ordered);
        let has_no_time = executor.config().target_delay == Some(AT_ONCE);
        let (mut verdict, receipt) = match answer {
            Ok(receipt) => (Ok(()), receipt),
            Err(reason) => (Err(reason), None),
        };
        self.tasks.push(Offered {
            lane,
            terms,
            may_expire: terms.late || (is_sheddable && has_no_time),
            was_cancelled: false,
            was_told_to_panic: false,
            receipt,
        });
        if let Some(Receipt::Future(future)) = &mut self.tasks[id].receipt {
            match future.poll() {
                Poll::Pending => return None,
                Poll::Ready(Err(Error::Rejected(refusal))) => verdict = Err(refusal.reason()),
                Poll::Ready(result) => self.check_result(id, result),
            }
            self.tasks[id].receipt = None;
        }
        Some(verdict)
    }

    /// Each refusal was true, and nobody was let into a full lane.
    fn check_answer(
        &self,
        id: usize,
        terms: Terms,
        answer: Result<(), Reason>,
        views @ [before, _]: [&View; 2],
        when: &str,
    ) {
        let lane = &before.lanes[id];
        let takes_a_place = matches!(terms.way, Way::Execute | Way::Submit | Way::InSet)
            && matches!(terms.rule, Rule::Abort | Rule::Wait(_));
        let can_be_refused =
            terms.way != Way::Run && terms.way.has_options() || terms.way == Way::InSet;
        let is_true = match answer {
            _ if before.state > RunState::Running => answer == Err(Reason::ShutDown),
            // A new thread brings its own place, even if the queue is over a lowered capacity.
            Ok(()) if self.setup.is_plain() && lane.stats.threads < lane.cap => true,
            Ok(()) if takes_a_place && !terms.forced => {
                // Threads in excess count as places, until they have left.
                let threads = if self.setup.lanes.is_empty() { lane.stats.threads } else { 0 };
                lane.live() < lane.cap.max(threads) + lane.stats.queue_capacity
            }
            Ok(()) => true,
            Err(Reason::SpawnFailed) => self.starts_have_failed,
            Err(Reason::Full) if can_be_refused => {
                before.starts_fail || views.iter().any(|view| view.lanes[id].is_full())
            }
            Err(Reason::KeyFull) if can_be_refused => {
                terms.key.is_some_and(|key| views.iter().any(|view| view.key_is_full(id, key)))
            }
            Err(_) => false,
        };
        assert!(is_true, "{when}: {answer:?} is untrue of {before:#?}");
    }

    /// Takes the task's result, if there is one yet.
    fn collect(&mut self, id: usize) {
        let result = match self.tasks[id].receipt.take() {
            None => return,
            Some(Receipt::Handle(handle)) => {
                handle.join_timeout(Duration::ZERO).map(|it| Ok(it?)).map_err(Receipt::Handle)
            }
            Some(Receipt::Future(mut future)) => match future.poll() {
                Poll::Ready(result) => Ok(result),
                Poll::Pending => Err(Receipt::Future(future)),
            },
        };
        match result {
            Ok(result) => self.check_result(id, result),
            Err(receipt) => {
                assert_eq!(self.stage.records()[&id].drops, 0, "task {id} is over, with no result");
                self.tasks[id].receipt = Some(receipt);
            }
        }
    }

    /// A task ends unrun only for a reason that the script has given.
    fn check_result(&self, id: usize, result: Result<usize, Error>) {
        let (task, record, state) = (&self.tasks[id], self.stage.records()[&id], self.pool.state());
        let is_ordered = task.terms.key.is_some() && self.setup.keys == Some(1);
        let is_timer = matches!(task.terms.way, Way::DueTimer | Way::DistantTimer);
        let is_true = match &result {
            Ok(value) => *value == id && !(task.terms.late || (is_ordered && record.ran_on_caller)),
            Err(Error::Join(JoinError::Panicked(_))) => task.was_told_to_panic,
            Err(Error::Join(JoinError::Cancelled)) => {
                task.was_cancelled
                    || self.pool.pool.admission.was_stopped()
                    || (is_timer && state > RunState::Running)
            }
            Err(Error::Join(JoinError::Expired)) => task.may_expire,
            Err(Error::Join(JoinError::Discarded)) => {
                let evicts =
                    |it: &Offered| (it.lane, it.terms.rule) == (task.lane, Rule::DiscardOldest);
                !is_ordered
                    && (task.terms.rule == Rule::Discard || self.tasks[id..].iter().any(evicts))
            }
            Err(Error::Rejected(refusal)) => match refusal.reason() {
                Reason::ShutDown => state > RunState::Running,
                reason => reason == Reason::SpawnFailed && self.starts_have_failed,
            },
        };
        let has_run = matches!(result, Ok(_) | Err(Error::Join(JoinError::Panicked(_))));
        assert!(is_true && record.runs == usize::from(has_run), "task {id} gave {result:?}");
    }

    /// Waits until the pool is at rest.
    fn settle(&mut self, when: &str) -> View {
        let start = Instant::now();
        loop {
            let view = self.view();
            let Err(fault) = view.check(&self.setup) else { return view };
            assert!(start.elapsed() < PATIENCE, "{when}: {fault}: {view:#?}");
            thread::yield_now();
        }
    }

    fn view(&mut self) -> View {
        let (state, records) = (self.pool.state(), self.stage.records());
        let (running, openers) = (self.stage.running(), self.stage.openers());
        let task = |(id, task): (usize, &Offered)| TaskView {
            lane: task.lane,
            terms: task.terms,
            phase: match (records[&id].runs, records[&id].drops) {
                (0, 0) => Phase::Pending,
                (0, _) => Phase::Dropped,
                (_, 0) if running.contains(&id) => Phase::Running,
                (_, 0) => Phase::Moving,
                _ if records[&id].ran_on_caller => Phase::RanOnCaller,
                _ => Phase::Ran,
            },
            is_doomed: task.may_expire && task.terms.way != Way::Execute,
            opened_a_thread: openers.contains(&id),
            is_awaited: match &task.receipt {
                None => false,
                Some(Receipt::Handle(handle)) => !handle.is_finished(),
                Some(Receipt::Future(future)) => future.wakes.get() == 0,
            },
        };
        View {
            state,
            starts_fail: self.starts_fail.load(SeqCst),
            children: self.children.get() as u64,
            tasks: self.tasks.iter().enumerate().map(task).collect(),
            lanes: self.clients.iter_mut().map(Client::view).collect(),
        }
    }
}

impl Client {
    fn view(&mut self) -> LaneView {
        while self.set.try_join_next().is_some() {}
        self.reservers.retain_mut(|reserver| {
            let answer = if reserver.wakes.get() > 0 { reserver.poll() } else { Poll::Pending };
            answer.map(|answer| self.permits.extend(answer)).is_pending()
        });
        let (lane, is_running) =
            (self.executor.target(), self.executor.state() == RunState::Running);
        let running = self.executor.running();
        LaneView {
            stats: self.executor.stats(),
            cap: lane.settings.limits().max,
            permits: if is_running { self.permits.len() } else { 0 },
            reservers: self.reservers.len(),
            waiters: lane.waiters.len(),
            dead: lane.queue.tombstones(Tombstone::Lingering),
            in_set: self.set.len(),
            listed: running
                .iter()
                .filter(|it| it.lane() == &*lane.name)
                .map(|it| it.label())
                .collect(),
        }
    }
}
