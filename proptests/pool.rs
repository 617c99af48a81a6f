//! A real pool and the reference model take the same random steps, and must agree after each.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::model::{End, Model, Rule, Sizes, Terms};
use super::stage::Stage;
use crate::tests::support::{PATIENCE, outcomes, settles_on, sized};
use crate::{Config, Executor, Growth, Idle, JoinError, JoinHandle, Offer, Policy, Reason};

#[derive(Clone, Debug)]
enum Step {
    Offer(Terms),
    Finish { which: Index, panics: bool },
    Cancel(Index),
    JoinOrRun(Index),
    Reconfigure([Option<usize>; 3], Option<Rule>),
    Prestart,
    Shutdown,
    ShutdownNow { runs_them: bool },
}

fn rule() -> impl Strategy<Value = Rule> {
    use Rule::*;
    let refusing = [Abort, AbortWithReport, Wait(0), Wait(50), HandlerDeclines, NewThread(0)];
    let taking = [CallerRuns, Discard, DiscardOldest, NewThread(2), HandlerDrops, HandlerEvicts];
    select([&refusing[..], &taking].concat())
}

pub(super) fn policy(rule: Rule) -> Policy {
    let handler = |act: fn(Offer<'_>)| Policy::custom(move |_: &Executor, it: Offer<'_>| act(it));
    match rule {
        Rule::Abort => Policy::Abort,
        Rule::AbortWithReport => Policy::AbortWithReport,
        Rule::Wait(micros) => Policy::Wait(Duration::from_micros(micros)),
        Rule::CallerRuns => Policy::CallerRuns,
        Rule::Discard => Policy::Discard,
        Rule::DiscardOldest => Policy::DiscardOldest,
        Rule::NewThread(limit) => Policy::NewThread { limit },
        Rule::HandlerDeclines => handler(|_| ()),
        Rule::HandlerDrops => handler(|offer| drop(offer.take())),
        Rule::HandlerEvicts => handler(|offer| offer.apply(Policy::DiscardOldest)),
    }
}

fn sizes() -> impl Strategy<Value = Sizes> {
    (1..=3usize).prop_flat_map(|max| (0..=max, Just(max), 0..=3usize))
}

/// Any step that leaves the pool running.
fn step() -> impl Strategy<Value = Step> {
    let chance = proptest::bool::weighted;
    let terms = (chance(0.8), weighted(0.2, rule()), chance(0.12), chance(0.12));
    let change = (proptest::array::uniform3(weighted(0.5, 0..=4usize)), weighted(0.5, rule()));
    prop_oneof![
        16 => terms.prop_map(|(has_handle, rule, forced, late)| {
            Step::Offer(Terms { has_handle, rule, forced, late })
        }),
        6 => (any::<Index>(), chance(0.2)).prop_map(|(which, panics)| Step::Finish { which, panics }),
        5 => any::<Index>().prop_map(Step::Cancel),
        1 => any::<Index>().prop_map(Step::JoinOrRun),
        3 => change.prop_map(|(sizes, rule)| Step::Reconfigure(sizes, rule)),
        1 => Just(Step::Prestart),
    ]
}

fn script() -> impl Strategy<Value = Vec<Step>> {
    let late_step = prop_oneof![
        8 => step(),
        1 => Just(Step::Shutdown),
        1 => any::<bool>().prop_map(|runs_them| Step::ShutdownNow { runs_them }),
    ];
    (prop::collection::vec(step(), 0..60), prop::collection::vec(late_step, 0..15))
        .prop_map(|(early, late)| [early, late].concat())
}

struct Pair<'a> {
    pool: &'a Executor,
    stage: Stage,
    model: Model,
    /// Of the tasks that have not ended.
    handles: BTreeMap<usize, JoinHandle<usize>>,
    long_ago: Instant,
}

impl Pair<'_> {
    fn take(&mut self, step: &Step) {
        let Self { pool, stage, model, handles, .. } = self;
        let pick = |which: &Index, ids: Vec<usize>| (!ids.is_empty()).then(|| *which.get(&ids));
        match step {
            Step::Offer(terms) => assert_eq!(self.offer(*terms), self.model.offer(*terms)),
            Step::Finish { which, panics } => {
                pick(which, model.running()).inspect(|&id| self.finish(id, *panics));
            }
            Step::Cancel(which) => {
                let id = pick(which, handles.keys().copied().collect());
                id.inspect(|id| assert_eq!(handles[id].cancel(), model.cancel(*id)));
            }
            Step::JoinOrRun(which) => {
                let queued = pick(which, model.queued());
                if let Some((id, handle)) = queued.and_then(|id| handles.remove_entry(&id)) {
                    model.join_or_run(id);
                    assert_eq!(end_of(id, handle.join_or_run()), model.ends[&id]);
                }
            }
            &Step::Reconfigure(sizes @ [core_threads, max_threads, queue_capacity], rule) => {
                let config =
                    Config { core_threads, max_threads, queue_capacity, ..Config::default() };
                let applied = pool.reload(Config { policy: rule.map(policy), ..config });
                assert_eq!(applied.is_ok(), model.reconfigure(sizes, rule, pool.stats().threads));
            }
            Step::Prestart => assert_eq!(pool.prestart_core_threads(), model.prestart()),
            Step::Shutdown => {
                pool.shutdown();
                model.shutdown();
            }
            Step::ShutdownNow { runs_them } => {
                let (tasks, ids) = (pool.shutdown_now(), model.shutdown_now(*runs_them));
                assert_eq!(tasks.len(), ids.len());
                if *runs_them {
                    assert!(tasks.into_iter().map(|task| stage.identify(task)).eq(ids));
                }
            }
        }
    }

    fn offer(&mut self, terms: Terms) -> Result<(), Reason> {
        let id = self.model.records.len();
        let (task, mut call) = (self.stage.task(id), self.pool.task());
        if let Some(rule) = terms.rule {
            call = call.policy(policy(rule));
        }
        if terms.forced {
            call = call.force();
        }
        if terms.late {
            call = call.start_by(self.long_ago);
        }
        if !terms.has_handle {
            return call.execute(|| _ = task()).map_err(|refused| refused.reason());
        }
        self.handles.insert(id, call.submit(task).map_err(|refused| refused.reason())?);
        Ok(())
    }

    fn finish(&mut self, id: usize, panics: bool) {
        self.stage.end(id, panics);
        self.model.finish(id, panics);
    }

    /// Waits for the pool to come to rest where the model is.
    fn compare(&mut self, when: &str) {
        let Self { pool, stage, model, handles, .. } = self;
        let stats = model.stats();
        let expected = (stats, model.state(), model.running(), model.records.clone());
        let overflow = model.running().len() - stats.active;
        settles_on(when, (expected, (model.held(), model.freed(), overflow)), || {
            ((pool.stats(), pool.state(), stage.running(), stage.records()), pool.pool.tallies())
        });
        // A thread that has retired starts any that the next step makes lacking, if it is still there.
        settles_on(when, 0, || pool.pool.admission.ctl().starting());
        assert_eq!(stats.accepted, outcomes(&stats) + (stats.active + stats.queued) as u64);
        assert!(model.records.values().all(|record| record.runs <= 1 && record.drops <= 1));
        for (&id, &end) in &model.ends {
            if let Some(handle) = handles.remove(&id) {
                assert_eq!(end_of(id, handle.join_timeout(PATIENCE).unwrap()), end, "{when}");
            }
        }
        assert!(!handles.values().any(JoinHandle::is_finished), "{when}");
    }
}

fn end_of(id: usize, result: Result<usize, JoinError>) -> End {
    match result.inspect(|value| assert_eq!(*value, id)) {
        Ok(_) => End::Value,
        Err(JoinError::Panicked(_)) => End::Panicked,
        Err(JoinError::Cancelled) => End::Cancelled,
        Err(JoinError::Discarded) => End::Discarded,
        Err(JoinError::Expired) => End::Expired,
        Err(JoinError::WouldDeadlock) => panic!("no task has a key"),
    }
}

proptest! {
    // Each disagreement takes the whole of `PATIENCE` to show, which is too slow to shrink.
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..super::config(200) })]

    #[test]
    fn a_pool_does_what_the_model_does(
        (core, max, capacity) in sizes(),
        growth in select(&[Growth::QueueFirst, Growth::ThreadsFirst][..]),
        idle in select(&[Idle::Adaptive, Idle::Park][..]),
        rule in rule(),
        force_limit in 0..=2usize,
        script in script(),
    ) {
        let builder = sized(core, max, capacity).growth(growth).idle(idle).policy(policy(rule));
        let pool = builder.force_limit(force_limit).keep_alive(Duration::MAX).build().unwrap();
        let mut pair = Pair {
            long_ago: Instant::now() - Duration::from_millis(1),
            pool: &pool,
            stage: Stage::new(),
            model: Model::new((core, max, capacity), growth, rule, force_limit),
            handles: BTreeMap::new(),
        };
        for (number, step) in script.iter().chain([&Step::Shutdown]).enumerate() {
            pair.take(step);
            pair.compare(&format!("after step {number}, {step:?}"));
        }
        while let Some(&id) = pair.model.running().first() {
            pair.finish(id, false);
            pair.compare("while draining");
        }
        pool.await_termination(PATIENCE).unwrap();
        prop_assert!(pair.handles.is_empty());
        prop_assert!(pair.stage.records().values().all(|record| record.drops == 1));
    }
}
