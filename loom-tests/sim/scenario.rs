//! One scenario: rounds in which clients race, a checked rest after each, and then the pool's end.

use std::time::Duration;

use super::dice::{below, millis, one_in, one_of};
use super::ledger::Ledger;
use super::ops::{self, Op};
use super::oracles::{self, Rest};
use super::plan::{Live, Plan};
use super::results::Pending;
use super::search::trace;
use super::stage::{Props, Shelf, Stage};
use crate::sync::scheduler::{await_rest, fail, sleep};
use crate::sync::{self, Arc, JoinHandle};
use crate::{RunState, Scheduler, ThreadPool};

/// The most client threads at once. One may stay blocked for many rounds.
const CLIENTS: usize = 7;

/// Longer than the longest pause before a failed start is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(260);

/// The pool may put off an unpark, and a worker may nap, for less than this.
const MOMENT: Duration = Duration::from_millis(1);

struct Scenario {
    stage: Arc<Stage>,
    mix: Vec<Op>,
    clients: Vec<JoinHandle<()>>,
}

pub(super) fn play() {
    let (plan, live) = (Plan::draw(), Live::draw());
    trace(format_args!("{plan:?}, {live:?}"));
    let ledger = Ledger::new(plan, live);
    let pool = plan.build(live, &ledger);
    let stage = Arc::new(Stage {
        props: Props { pool: pool.executor().clone(), ledger, gates: Arc::default() },
        timers: one_in(2).then(|| Scheduler::new(&pool).expect("a simulated spawn never fails")),
        pending: Shelf::default(),
        series: Shelf::default(),
        reloading: sync::Mutex::default(),
    });
    let mut scenario = Scenario { stage, mix: ops::draw_mix(), clients: Vec::new() };

    scenario.race(CLIENTS, None);
    for _ in 0..1 + below(4) {
        scenario.race(one_of(&[1, 2, 4, CLIENTS]), None);
    }
    if one_in(2) {
        scenario.race(CLIENTS, Some(one_of(&ops::SHUTDOWNS)));
    }
    scenario.end(pool);
}

impl Scenario {
    fn ledger(&self) -> &Ledger {
        &self.stage.props.ledger
    }

    fn spawn_client(&mut self, body: impl FnOnce(&Stage) + Send + 'static) {
        let stage = Arc::clone(&self.stage);
        let client = sync::spawn("client".into(), None, move || body(&stage));
        self.clients.push(client.expect("a simulated spawn never fails"));
    }

    /// One round: up to `clients` new threads begin together, and one more if there is an `extra`.
    fn race(&mut self, clients: usize, extra: Option<Op>) {
        let start = Arc::new(sync::Mutex::new(()));
        let held = start.lock();
        let mut scripts: Vec<Vec<Op>> = (0..clients
            .min(CLIENTS.saturating_sub(self.clients.len())))
            .map(|_| (0..1 + below(3)).map(|_| one_of(&self.mix)).collect())
            .collect();
        scripts.extend(extra.map(|op| vec![op]));
        for script in scripts {
            let start = Arc::clone(&start);
            self.spawn_client(move |stage| {
                drop(start.lock());
                for op in script {
                    op.perform(stage);
                }
            });
        }
        drop(held);
        self.rest(millis(&[0, 0, 1, 20, 80]));

        // A lone call to a pool whose state is known. It must not be refused early, or pass anyone.
        if one_in(3) {
            trace(format_args!("a lone try_submit"));
            ops::try_submit(&self.stage);
            self.rest(Duration::ZERO);
        }
    }

    /// Lets `length` pass and the pool come to rest, checks the rules, and begins the next round.
    fn rest(&mut self, length: Duration) {
        await_rest();
        sleep(length);
        // A rule is broken only if it stays so for longer than the pool may put things off.
        for looks_left in (0..3).rev() {
            self.settle();
            let pool = &self.stage.props.pool;
            let (stats, state, unresolved) = (pool.stats(), pool.state(), self.unresolved());
            let mut books = self.ledger().books();
            let rest = Rest { stats, state, books: &books, unresolved: &unresolved };
            match rest.broken_rule() {
                Some(rule) if looks_left == 0 => fail(rule, rest.describe()),
                Some(_) => drop(books),
                None => {
                    trace(format_args!("at rest: {stats:?}"));
                    let (dead, withdrawn) = (rest.dead_places(), rest.withdrawn());
                    let alive =
                        books.entries.iter().filter(|it| it.round.is_some() && !it.is_dropped);
                    books.most_places = dead + alive.map(|it| it.via.most_places()).sum::<usize>();
                    books.withdrawn_before = withdrawn - dead as u64;
                    books.round += 1;
                    break;
                }
            }
            // Until a start succeeds, the pool may leave even a later task's thread to a retry.
            let may_retry = looks_left == 1 && self.ledger().books().last_failed_start.is_some();
            sleep(if may_retry { RETRY_PAUSE } else { MOMENT });
        }
        self.clients.retain(|client| !client.is_finished());
    }

    /// Waits out slow hooks and naps, and the pause after a failed start.
    fn settle(&self) {
        let mut failed_starts = None;
        loop {
            await_rest();
            let mut books = self.ledger().books();
            books.starts_to_fail = 0;
            let has_failed = books.last_failed_start == Some(books.round);
            let sleepers = books.sleepers;
            drop(books);
            if sleepers > 0 {
                sleep(2 * MOMENT);
                continue;
            }
            let failed = Some(self.stage.props.pool.stats().spawn_failed);
            if !has_failed || std::mem::replace(&mut failed_starts, failed) == failed {
                return;
            }
            sleep(RETRY_PAUSE);
        }
    }

    /// See [`Rest::unresolved`].
    fn unresolved(&self) -> Vec<usize> {
        let mut ids = Vec::new();
        for pending in self.stage.pending.take_all() {
            let is_unresolved = match &pending {
                Pending::Handle(_, handle) => !handle.is_finished(),
                Pending::Future(id, _) => {
                    self.ledger().entry(*id, |entry| entry.round.is_some() && !entry.is_woken)
                }
            };
            ids.extend(is_unresolved.then(|| pending.id()));
            self.stage.pending.put(pending);
        }
        ids
    }

    /// With the gates open, all work must get done. Then, or meanwhile, the pool is ended.
    fn end(mut self, pool: ThreadPool) {
        let mut pool = Some(pool);
        if one_in(3) {
            self.end_pool(pool.take());
            self.rest(millis(&[0, 20]));
        }
        trace(format_args!("the gates open for good"));
        self.stage.props.gates.open_for_good();
        self.drain();
        self.end_pool(pool);
        self.spawn_client(|stage| {
            for pending in stage.pending.take_all() {
                pending.wait(&stage.props.ledger);
            }
            for series in stage.series.take_all() {
                drop(series.join());
            }
        });
        self.drain();

        let Props { pool, ledger, .. } = self.stage.props.clone();
        if pool.state() != RunState::Terminated {
            fail("a pool that is shut down terminates", format!("{pool:?}"));
        }
        drop(self);
        await_rest();
        let stats = pool.stats();
        oracles::at_the_end(&stats, &ledger.books());
    }

    fn end_pool(&mut self, pool: Option<ThreadPool>) {
        let Some(pool) = pool else { return };
        self.spawn_client(move |_| {
            if one_in(2) {
                trace(format_args!("the pool is dropped"));
                drop(pool);
            } else {
                trace(format_args!("shutdown_timeout"));
                drop(pool.shutdown_timeout(millis(&[0, 3]), millis(&[0, 3])));
            }
        });
    }

    /// Rests until every client has ended and no task is left. Nothing is gated any more, so a long
    /// rest in which nothing happens is a hang.
    fn drain(&mut self) {
        loop {
            let before = self.ledger().books().last_activity;
            self.rest(Duration::from_millis(80));
            let stats = self.stage.props.pool.stats();
            if self.clients.is_empty() && stats.active + stats.queued == 0 {
                return;
            }
            if self.ledger().books().last_activity == before {
                let detail = format!("{} clients are blocked, {stats:?}", self.clients.len());
                fail("with no task gated, all work gets done", detail);
            }
        }
    }
}
