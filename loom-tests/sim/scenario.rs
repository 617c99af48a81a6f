//! One scenario: rounds in which clients race, a checked rest after each, and then the pool's end.

use std::time::Duration;

use super::dice::{below, millis, one_in, one_of};
use super::keys::{KEYS, Spaces};
use super::ledger::{Books, Ledger};
use super::ops::{self, Op};
use super::oracles::Rest;
use super::plan::{LaneLive, Live, Plan};
use super::results::Pending;
use super::search::trace;
use super::stage::{Props, Shelf, Stage};
use super::{events, permits};
use crate::lockfree::compacting::Progress;
use crate::sync::scheduler::{await_rest, fail, sleep, time};
use crate::sync::{self, Arc, JoinHandle};
use crate::{RunState, Scheduler, Stats, ThreadPool};

/// The most client threads at once. One may stay blocked for many rounds.
const CLIENTS: usize = 7;

/// Longer than the longest pause before a failed start is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(260);

/// The pool may put off an unpark, and a worker may nap, for less than this.
const MOMENT: Duration = Duration::from_millis(1);

/// A worker that finds a thread lacking tells the monitor, which looks this often.
const MONITOR_TICK: Duration = Duration::from_millis(4);

struct Scenario {
    stage: Arc<Stage>,
    mix: Vec<Op>,
    clients: Vec<JoinHandle<()>>,
    /// The ring's compactions, and the ledger's stamp when they were last seen to have moved on.
    compacted: (Progress, u64),
}

pub(super) fn play() {
    let (plan, live) = (Plan::draw(), Live::draw());
    let lanes: Vec<_> = (0..plan.lanes).map(|_| LaneLive::draw(plan)).collect();
    trace(format_args!("{plan:?}, {live:?}, {lanes:?}"));
    let ledger = Ledger::new(plan, live, &lanes);
    let pool = plan.build(live, &lanes, &ledger);
    let keys = Arc::new(Spaces::new(plan));
    let props = Props {
        pool: pool.executor().clone(),
        lane: 0,
        ledger,
        gates: Arc::default(),
        keys,
        rank: None,
    };
    let timers = one_in(2).then(|| props.in_any_lane());
    let stage = Arc::new(Stage {
        props,
        timers: timers
            .map(|it| (Scheduler::new(&it.pool).expect("a simulated spawn never fails"), it)),
        permits: Shelf::default(),
        idle_watches: Shelf::default(),
        pending: Shelf::default(),
        series: Shelf::default(),
        reloading: sync::Mutex::default(),
    });
    let compacted = (stage.props.pool.pool.queue.compactions(), 0);
    let mut scenario = Scenario { stage, mix: ops::draw_mix(plan), clients: Vec::new(), compacted };

    scenario.race(CLIENTS, None);
    for _ in 0..1 + below(4) {
        scenario.race(one_of(&[1, 2, 4, CLIENTS]), None);
    }
    if one_in(2) {
        scenario.race(CLIENTS, Some(one_of(&ops::SHUTDOWNS)));
    }
    scenario.end(pool);
}

fn lane_stats(props: &Props) -> Vec<Stats> {
    let lanes = props.ledger.books().plan.lanes;
    (0..lanes).map(|lane| props.in_lane(lane).pool.stats()).collect()
}

/// `withdrawn` is [`Rest::withdrawn`].
fn begin_round(books: &mut Books, withdrawn: &[(u64, usize)]) {
    for (lane, &(withdrawn, dead)) in books.lanes.iter_mut().zip(withdrawn) {
        (lane.most_places, lane.most_of_key) = (dead, [0; KEYS]);
        lane.withdrawn_before = withdrawn - dead as u64;
        lane.loosest_cap = lane.live.max_running;
    }
    for id in 0..books.entries.len() {
        if books.entries[id].round.is_some() && !books.entries[id].is_dropped {
            books.count_places(id);
        }
        if books.entries[id].is_patient {
            books.has_a_turn(id);
        }
    }
    (books.round, books.round_began) = (books.round + 1, books.stamp());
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

        if one_in(3) {
            self.call_alone();
        }
    }

    /// A lone call to a pool whose state is known. It must not be refused early, or pass anyone.
    fn call_alone(&mut self) {
        let pool = self.stage.props.pool.clone();
        let (before, began, id) = (pool.stats(), time(), self.ledger().books().entries.len());
        trace(format_args!("a lone call"));
        one_of(&[ops::try_submit, ops::try_submit, ops::try_run])(&self.stage);
        self.rest(Duration::ZERO);
        let has_grown = pool.stats().threads > before.threads;
        let books = self.ledger().books();
        let Plan { lanes, has_caps, has_keys, sheds, .. } = books.plan;
        let is_plain = lanes == 1 && !(has_caps || has_keys || sheds);
        let is_alone =
            before.waiting == 0 && self.stage.timers.is_none() && time() < began + MOMENT;
        if is_plain && is_alone && has_grown && books.entries[id].is_outstanding() {
            fail("a thread that is started for a task runs that task", format!("task {id}"));
        }
    }

    /// A round for a pool with no work, in which core goes to 1 and at once to 0. The second reload
    /// meets a worker that is acting on the first, and no task follows to wake it if it misses that.
    fn wind_down(&mut self) {
        self.spawn_client(|stage| {
            for core in [1, 0] {
                let live = Live { core, max: 2, keep_alive: Duration::ZERO, core_timeout: false };
                ops::reload_threads(stage, |_| live);
                stage.props.pool.prestart_core_threads();
            }
            stage.props.ledger.note_activity();
        });
        self.rest(Duration::from_millis(20));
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
            let (lanes, awaits_idle) = (&lane_stats(&self.stage.props), self.awaits_idle());
            let (running, compactions) = (&pool.running(), pool.pool.queue.compactions());
            if compactions != self.compacted.0 {
                let stamp = self.ledger().books().stamp();
                self.compacted = (compactions, stamp);
            }
            let mut books = self.ledger().books();
            let rest = Rest {
                stats,
                lanes,
                running,
                state,
                books: &books,
                unresolved: &unresolved,
                awaits_idle,
                compacted_by: self.compacted.1,
            };
            match rest.broken_rule() {
                Some(rule) if looks_left == 0 => fail(rule, rest.describe()),
                Some(_) => drop(books),
                None => {
                    trace(format_args!("at rest: {stats:?}"));
                    let withdrawn = rest.withdrawn();
                    begin_round(&mut books, &withdrawn);
                    break;
                }
            }
            // Until a start succeeds, the pool may leave even a later task's thread to a retry.
            let Books { last_failed_start, plan, .. } = *self.ledger().books();
            sleep(match looks_left {
                1 if last_failed_start.is_some() => RETRY_PAUSE,
                1 if plan.lanes > 1 || plan.has_caps || plan.has_keys || plan.sheds => MONITOR_TICK,
                _ => MOMENT,
            });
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

    /// See [`Rest::awaits_idle`].
    fn awaits_idle(&self) -> bool {
        let mut awaits = false;
        for watch in self.stage.idle_watches.take_all() {
            awaits |= !watch.is_woken();
            self.stage.idle_watches.put(watch);
        }
        awaits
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
        if self.stage.props.pool.state() == RunState::Running {
            (0..4).for_each(|_| self.wind_down());
        }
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

        let props = self.stage.props.clone();
        let Props { pool, ledger, .. } = &props;
        if pool.state() != RunState::Terminated {
            fail("a pool that is shut down terminates", format!("{pool:?}"));
        }
        permits::use_all(&self.stage);
        drop(self);
        await_rest();
        let lanes = lane_stats(&props);
        events::at_the_end(&lanes, &ledger.books());
    }

    fn end_pool(&mut self, pool: Option<ThreadPool>) {
        let Some(pool) = pool else { return };
        self.spawn_client(move |stage| {
            stage.props.ledger.books().stop();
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
            // Permits can fill a pool for good, but must not keep it from terminating.
            let is_running = self.stage.props.pool.state() == RunState::Running;
            let has_freed = is_running && !self.stage.permits.take_all().is_empty();
            if !has_freed && self.ledger().books().last_activity == before {
                let detail = format!("{} clients are blocked, {stats:?}", self.clients.len());
                fail("with no task gated, all work gets done", detail);
            }
        }
    }
}
