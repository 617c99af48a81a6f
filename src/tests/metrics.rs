use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use metrics::{Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn};
use metrics::{Key, KeyName, Metadata, Recorder, SharedString, Unit};

use crate::tests::support::{self, Gate, PATIENCE, eventually, sized};
use crate::{Builder, Executor, Offer, Policy, Stats, ThreadPool};

/// Every value that one metric was given.
#[derive(Default)]
struct Series {
    values: Mutex<Vec<f64>>,
    is_broken: bool,
}

impl Series {
    fn push(&self, value: f64) {
        self.fail_if_broken();
        self.values.lock().unwrap().push(value);
    }

    fn fail_if_broken(&self) {
        if self.is_broken {
            break_down();
        }
    }
}

/// Panics without printing.
fn break_down() -> ! {
    std::panic::resume_unwind(Box::new("the recorder is broken"))
}

impl Drop for Series {
    fn drop(&mut self) {
        self.fail_if_broken();
    }
}

impl CounterFn for Series {
    fn increment(&self, value: u64) {
        self.push(value as f64);
    }

    fn absolute(&self, _: u64) {
        unreachable!("counters are only raised");
    }
}

/// Like the gauges of statsd's and OpenTelemetry's exporters, it supports only `set`.
impl GaugeFn for Series {
    fn increment(&self, _: f64) {}

    fn decrement(&self, _: f64) {}

    fn set(&self, value: f64) {
        self.push(value);
    }
}

impl HistogramFn for Series {
    fn record(&self, value: f64) {
        self.push(value);
    }
}

#[derive(Clone, Copy)]
enum Fault {
    Registering,
    UpdatingAndDropping,
}

#[derive(Default)]
struct Tape {
    series: Mutex<BTreeMap<Key, Arc<Series>>>,
    descriptions: Mutex<BTreeMap<String, (Option<Unit>, SharedString)>>,
    fault: Option<Fault>,
}

impl Tape {
    fn build(&self, builder: Builder) -> ThreadPool {
        metrics::with_local_recorder(self, || builder.build().unwrap())
    }

    fn describe(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.descriptions.lock().unwrap().insert(name.as_str().into(), (unit, help));
    }

    fn register(&self, key: &Key) -> Arc<Series> {
        match self.fault {
            None => Arc::clone(self.series.lock().unwrap().entry(key.clone()).or_default()),
            Some(Fault::Registering) => break_down(),
            Some(Fault::UpdatingAndDropping) => {
                Arc::new(Series { values: Mutex::default(), is_broken: true })
            }
        }
    }

    fn values(&self, name: &str, pool: &str) -> Vec<f64> {
        let key = Key::from_parts(format!("ringpool_{name}"), &[("pool", pool.to_owned())]);
        self.series.lock().unwrap()[&key].values.lock().unwrap().clone()
    }

    /// The figures, as the recorder has them.
    fn stats(&self, pool: &str) -> Stats {
        let sum = |name: &str| self.values(name, pool).iter().sum::<f64>() as i64;
        let latest = |name| self.values(name, pool).pop().expect("every gauge is set") as i64;
        let gauge = |name| usize::try_from(latest(name)).expect("no gauge is negative");
        let counter = |name| sum(&format!("{name}_total")) as u64;
        Stats {
            threads: gauge("threads"),
            active: gauge("active"),
            queued: gauge("queued"),
            waiting: gauge("waiting"),
            reserved: gauge("reserved"),
            largest_threads: gauge("largest_threads"),
            core_threads: gauge("core_threads"),
            max_threads: gauge("max_threads"),
            queue_capacity: gauge("queue_capacity"),
            queue_limit: gauge("queue_limit"),
            accepted: counter("accepted"),
            rejected: counter("rejected"),
            spawn_failed: counter("spawn_failed"),
            slow: counter("slow"),
            completed: counter("completed"),
            panicked: counter("panicked"),
            discarded: counter("discarded"),
            cancelled: counter("cancelled"),
            expired: counter("expired"),
            returned: counter("returned"),
            ran_outside: counter("ran_outside"),
        }
    }

    #[track_caller]
    fn assert_agrees_with(&self, pool: &Executor) {
        assert_eq!(self.stats(pool.name()), pool.stats());
    }
}

impl Recorder for Tape {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(name, unit, help);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(name, unit, help);
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(name, unit, help);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.register(key).into()
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        self.register(key).into()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.register(key).into()
    }
}

/// Takes a pool through every fate, and calls `check` whenever it is at rest.
fn meet_every_fate(tape: &Tape, check: impl Fn(&Executor)) -> Stats {
    let pool = tape.build(super::failing_starts(sized(1, 1, 3), |start| start == 0));
    pool.execute(|| ()).unwrap_err();
    check(&pool);

    let gate = Gate::occupying(&pool, 1);
    assert!(pool.submit(|| ()).unwrap().cancel());
    pool.submit(|| ()).unwrap().join_or_run().unwrap();
    pool.execute(|| unreachable!("it is evicted")).unwrap();
    pool.execute(|| break_down()).unwrap();
    let due = Instant::now();
    pool.task().start_by(due).execute(|| unreachable!("it expires")).unwrap();
    check(&pool);

    pool.execute(|| ()).unwrap_err();
    let take = Policy::custom(|_: &Executor, offer: Offer<'_>| drop(offer.take()));
    let overflow = Policy::NewThread { limit: 1 };
    for policy in [Policy::Discard, Policy::DiscardOldest, Policy::CallerRuns, overflow, take] {
        pool.task().policy(policy).execute(|| ()).unwrap();
        check(&pool);
    }
    pool.task().force().execute(|| ()).unwrap();
    eventually("the deadline has passed", || Instant::now() > due);
    gate.open();
    pool.wait_idle(PATIENCE).unwrap();
    check(&pool);

    pool.reconfigure().core_threads(2).max_threads(5).queue_capacity(2).apply().unwrap();
    let gate = Gate::occupying(&pool, 2);
    pool.execute(|| ()).unwrap();
    check(&pool);
    assert_eq!(pool.shutdown_now().len(), 1);
    gate.open();
    pool.await_termination(PATIENCE).unwrap();
    check(&pool);
    pool.stats()
}

const AFTER_EVERY_FATE: Stats = Stats {
    threads: 0,
    active: 0,
    queued: 0,
    waiting: 0,
    reserved: 0,
    largest_threads: 2,
    core_threads: 2,
    max_threads: 5,
    queue_capacity: 2,
    queue_limit: 2,
    accepted: 15,
    rejected: 2,
    spawn_failed: 1,
    slow: 0,
    completed: 5,
    panicked: 1,
    discarded: 2,
    cancelled: 1,
    expired: 1,
    returned: 2,
    ran_outside: 3,
};

#[test]
fn metrics_equal_stats_through_every_fate() {
    let tape = Tape::default();
    assert_eq!(meet_every_fate(&tape, |pool| tape.assert_agrees_with(pool)), AFTER_EVERY_FATE);
    let ran_on_workers = (AFTER_EVERY_FATE.completed + AFTER_EVERY_FATE.panicked) as usize;
    let waited = ran_on_workers + AFTER_EVERY_FATE.expired as usize;
    assert_eq!(tape.values("run_time_seconds", "ringpool").len(), ran_on_workers);
    assert_eq!(tape.values("queue_wait_seconds", "ringpool").len(), waited);
}

#[test]
fn a_recorder_that_panics_changes_no_fate() {
    for fault in [Fault::Registering, Fault::UpdatingAndDropping] {
        let tape = Tape { fault: Some(fault), ..Tape::default() };
        assert_eq!(meet_every_fate(&tape, |_| ()), AFTER_EVERY_FATE);
    }
}

#[test]
fn metrics_equal_stats_after_submitters_race_cancels_and_resizes() {
    let tape = Tape::default();
    let pool = tape.build(sized(1, 3, 4).policy(Policy::DiscardOldest).keep_alive(Duration::ZERO));
    let churn = || {
        for round in 0..if cfg!(miri) { 10 } else { 1000 } {
            let handle = pool.submit(|| ()).unwrap();
            match round % 8 {
                0 => pool.reconfigure().max_threads(1 + round % 3).apply().unwrap(),
                1 | 2 => _ = handle.cancel(),
                3 => _ = handle.join_or_run(),
                _ => {}
            }
        }
    };
    std::thread::scope(|s| (0..3).for_each(|_| _ = s.spawn(churn)));
    pool.shutdown();
    pool.await_termination(PATIENCE).unwrap();
    tape.assert_agrees_with(&pool);
}

#[test]
fn histograms_have_in_seconds_the_times_that_hooks_see() {
    let (tape, (sender, seen)) = (Tape::default(), std::sync::mpsc::channel());
    let pool = tape.build(Builder::single().after_task(move |task| sender.send(*task).unwrap()));
    pool.submit(|| ()).unwrap().join().unwrap();
    let task = seen.recv().unwrap();
    assert_eq!(tape.values("queue_wait_seconds", "ringpool"), [task.queue_wait().as_secs_f64()]);
    let run_time = task.run_time().unwrap();
    assert_eq!(tape.values("run_time_seconds", "ringpool"), [run_time.as_secs_f64()]);
}

#[test]
fn pools_of_one_name_add_up_and_take_their_gauges_with_them() {
    let tape = Tape::default();
    let [first, second, other] = [("a", 1), ("a", 2), ("b", 4)]
        .map(|(name, size)| tape.build(sized(size, size, size).name(name).prestart(true)));
    first.reconfigure().queue_capacity(10).apply().unwrap();
    let sum = tape.stats("a");
    assert_eq!((sum.threads, sum.max_threads, sum.queue_capacity), (3, 3, 12));

    drop(first);
    tape.assert_agrees_with(&second);
    second.execute(|| ()).unwrap();
    drop(second);
    assert_eq!(tape.stats("a"), Stats { accepted: 1, completed: 1, ..Stats::default() });
    tape.assert_agrees_with(&other);
}

#[test]
fn pools_of_one_name_do_not_add_up_across_recorders() {
    let tapes = [Tape::default(), Tape::default()];
    let pools = [0, 1].map(|index| tapes[index].build(Builder::fixed(index + 1)));
    tapes[0].assert_agrees_with(&pools[0]);
    tapes[1].assert_agrees_with(&pools[1]);
}

#[test]
fn gauges_are_exact_after_pools_of_one_name_race() {
    let tape = Tape::default();
    let builder = || sized(2, 2, 8).prestart(true).policy(Policy::Wait(PATIENCE));
    let pools = [(); 3].map(|()| tape.build(builder()));
    support::together(3, |index| {
        (0..support::rounds(1000)).for_each(|_| pools[index].execute(|| ()).unwrap());
        pools[index].wait_idle(PATIENCE).unwrap();
    });
    let sum = tape.stats("ringpool");
    assert_eq!((sum.threads, sum.active, sum.queued, sum.queue_capacity), (6, 0, 0, 24));
}

#[test]
fn the_manual_names_the_version_of_metrics() {
    let manifest: toml::Table = include_str!("../../Cargo.toml").parse().unwrap();
    let version = manifest["dependencies"]["metrics"]["version"].as_str().unwrap();
    assert!(include_str!("../../docs/integrations.md").contains(&format!("`metrics` {version}")));
}

#[test]
fn every_metric_is_described_and_in_the_manual() {
    let tape = Tape::default();
    tape.build(Builder::single());
    let (series, descriptions) = (tape.series.lock().unwrap(), tape.descriptions.lock().unwrap());
    assert_eq!(series.len(), 28);
    for name in series.keys().map(Key::name) {
        let (unit, help) = &descriptions[name];
        let expected = if name.ends_with("_seconds") { Unit::Seconds } else { Unit::Count };
        assert_eq!((*unit, help.ends_with('.')), (Some(expected), true), "{name}");
        let manual = include_str!("../../docs/integrations.md");
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}

#[test]
fn each_refusal_is_counted_under_its_reason() {
    let tape = Tape::default();
    let pool = tape.build(sized(1, 1, 0).name("why"));
    let gate = Gate::occupying(&pool, 1);
    (0..2).for_each(|_| drop(pool.execute(|| ())));
    pool.shutdown();
    drop(pool.execute(|| ()));
    gate.open();
    let count = |reason: &str| {
        let labels = [("pool", "why".to_owned()), ("reason", reason.to_owned())];
        let key = Key::from_parts("ringpool_rejected_by_reason_total", &labels);
        tape.series.lock().unwrap()[&key].values.lock().unwrap().iter().sum::<f64>()
    };
    assert_eq!(["full", "key_full", "shut_down", "spawn_failed"].map(count), [2., 0., 1., 0.]);
}
