//! The `tracing` feature, against the real registry of spans.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};

use tracing::subscriber::DefaultGuard;
use tracing::{Event, Metadata, Span, Subscriber, info, info_span, span};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::observe::propagate::Propagation;
use crate::tests::support::{Counter, Gate, PATIENCE, block_on, fail, sized};
use crate::{Builder, Executor, Policy, Stats};

/// Notes the spans around each event, as `outer/inner`, and each span that closes.
#[derive(Clone, Default)]
struct Log {
    events: Arc<Mutex<Vec<String>>>,
    closed: Arc<Mutex<Vec<&'static str>>>,
}

impl Log {
    /// Makes a new log this thread's subscriber, and no other thread's.
    fn install() -> (Self, DefaultGuard) {
        let log = Self::default();
        (log.clone(), tracing::subscriber::set_default(Registry::default().with(log)))
    }

    fn events(&self) -> Vec<String> {
        self.events.lock().unwrap().clone()
    }

    fn closed(&self) -> Vec<&'static str> {
        self.closed.lock().unwrap().clone()
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let spans = context.event_scope(event).into_iter().flat_map(|scope| scope.from_root());
        let names: Vec<_> = spans.map(|span| span.name()).collect();
        self.events.lock().unwrap().push(names.join("/"));
    }

    fn on_close(&self, id: span::Id, context: Context<'_, S>) {
        self.closed.lock().unwrap().push(context.span(&id).unwrap().name());
    }
}

fn work() {
    info_span!("task").in_scope(|| info!("working"));
}

#[test]
fn the_span_follows_a_task_however_it_is_submitted() {
    let (log, _installed) = Log::install();
    let pool = Builder::fixed(2).build().unwrap();
    let calls: [(Span, &dyn Fn()); 8] = [
        (info_span!("execute"), &|| pool.execute(work).unwrap()),
        (info_span!("submit"), &|| pool.submit(work).unwrap().join().unwrap()),
        (info_span!("force"), &|| pool.task().force().execute(work).unwrap()),
        (info_span!("run"), &|| block_on(pool.run(work)).unwrap()),
        (info_span!("try_run"), &|| block_on(pool.try_run(work)).unwrap()),
        (info_span!("map"), &|| pool.map([()], |()| work()).for_each(Result::unwrap)),
        (info_span!("scope"), &|| pool.scope(|s| _ = s.spawn(work))),
        (info_span!("invoke_any"), &|| {
            let task = || {
                work();
                Ok::<(), ()>(())
            };
            pool.invoke_any([task]).unwrap();
        }),
    ];
    for (done, (span, call)) in calls.into_iter().enumerate() {
        span.in_scope(call);
        pool.wait_idle(PATIENCE).unwrap();
        assert_eq!(log.events()[done..], [format!("{}/task", span.metadata().unwrap().name())]);
    }
}

#[test]
fn the_span_follows_a_task_that_no_worker_runs() {
    let (log, _installed) = Log::install();
    let pool = sized(1, 1, 1).policy(Policy::NewThread { limit: 1 }).build().unwrap();
    let gate = Gate::occupying(&pool, 1);
    info_span!("returned").in_scope(|| pool.execute(work)).unwrap();
    info_span!("overflow").in_scope(|| pool.submit(work)).unwrap().join().unwrap();
    pool.shutdown_now().remove(0).run();
    gate.open();
    assert_eq!(log.events(), ["overflow/task", "returned/task"]);
}

#[test]
fn spans_stay_open_while_the_task_waits_and_close_when_it_ends() {
    let (log, _installed) = Log::install();
    let pool = Builder::single().build().unwrap();
    let gate = Gate::occupying(&pool, 1);
    let submit = || info_span!("inner").in_scope(|| pool.submit(|| ())).unwrap();
    let handle = info_span!("outer").in_scope(submit);
    assert_eq!(log.closed(), [""; 0]);
    gate.open();
    handle.join().unwrap();
    assert_eq!(log.closed(), ["inner", "outer"]);
}

#[test]
fn spans_close_when_the_task_never_runs() {
    let (log, _installed) = Log::install();
    let pool = sized(1, 1, 1).build().unwrap();
    let gate = Gate::occupying(&pool, 1);
    let queued = info_span!("cancelled").in_scope(|| pool.submit(work)).unwrap();
    info_span!("refused").in_scope(|| pool.execute(work)).unwrap_err();
    assert!(queued.cancel());
    assert_eq!(log.closed(), ["refused", "cancelled"]);

    // This one is dropped on the worker, which has no subscriber of its own.
    let late = pool.task().start_by(std::time::Instant::now());
    let submit = || info_span!("expired").in_scope(|| late.submit(work)).unwrap();
    let expiring = info_span!("parent").in_scope(submit);
    gate.open();
    expiring.join().unwrap_err();
    assert_eq!(log.closed()[2..], ["expired", "parent"]);
}

#[test]
fn neither_span_nor_subscriber_reaches_the_next_task_even_after_a_panic() {
    let (log, installed) = Log::install();
    let pool = Builder::single().build().unwrap();
    let panicking = || std::panic::resume_unwind(Box::new(()));
    info_span!("first").in_scope(|| pool.submit::<_, ()>(panicking)).unwrap().join().unwrap_err();
    assert_eq!(log.closed(), ["first"]);
    info_span!("second").in_scope(|| pool.submit(work)).unwrap().join().unwrap();

    drop(installed);
    let is_clean = || tracing::dispatcher::get_default(|it| !it.is::<Log>());
    assert!(pool.submit(move || is_clean() && Span::current().is_none()).unwrap().join().unwrap());
    assert_eq!(log.events(), ["second/task"]);
}

#[test]
fn each_task_reports_to_the_subscriber_of_its_own_submitter() {
    let pool = Builder::single().build().unwrap();
    let logs = [(); 2].map(|()| {
        let (log, _installed) = Log::install();
        info_span!("request").in_scope(|| pool.execute(work)).unwrap();
        log
    });
    pool.wait_idle(PATIENCE).unwrap();
    assert_eq!(logs.map(|log| log.events()), [["request/task"]; 2]);
}

#[test]
fn propagated_context_is_entered_inside_the_span() {
    let (log, _installed) = Log::install();
    let enter = |(), task: &mut dyn FnMut()| info_span!("layer").in_scope(task);
    let pool = Builder::single().propagate(|| (), enter).build().unwrap();
    info_span!("request").in_scope(|| pool.submit(work)).unwrap().join().unwrap();
    assert_eq!(log.events(), ["request/layer/task"]);
}

#[test]
fn the_context_of_a_series_has_the_subscriber_but_does_not_hold_the_span_open() {
    let (log, _installed) = Log::install();
    let series = info_span!("request").in_scope(|| Propagation::default().capture_for_series());
    assert_eq!(log.closed(), ["request"]);
    let two_runs = move || (0..2).for_each(|_| series.context().unwrap().around(work));
    std::thread::spawn(two_runs).join().unwrap();
    assert_eq!(log.events(), ["task"; 2]);
}

/// Runs `steps` tasks, each submitted by the one before from inside `span()`, and logs in each.
fn relay(pool: &Executor, steps: usize, span: fn() -> Span) {
    fn step(pool: Executor, left: usize, span: fn() -> Span, done: mpsc::Sender<()>) {
        let _entered = span().entered();
        info!("step");
        match left {
            1 => done.send(()).unwrap(),
            _ => pool.clone().execute(move || step(pool, left - 1, span, done)).unwrap(),
        }
    }
    let ((done, finished), own) = (mpsc::channel(), pool.clone());
    info_span!("request").in_scope(|| pool.execute(move || step(own, steps, span, done))).unwrap();
    finished.recv_timeout(PATIENCE).unwrap();
    pool.wait_idle(PATIENCE).unwrap();
}

#[test]
fn a_chain_of_spans_is_cut_before_it_grows_long() {
    let (log, _installed) = Log::install();
    let steps = if cfg!(miri) { 70 } else { 10_000 };
    // One thread: where two let go of a span at once, the registry can fail to close its ancestors.
    relay(&Builder::single().build().unwrap(), steps, || info_span!("step"));

    let depths: Vec<_> = log.events().iter().map(|path| path.split('/').count()).collect();
    // The request is the first span of the first chain.
    assert_eq!(depths, (1..=33).cycle().skip(1).take(steps).collect::<Vec<_>>());
    assert_eq!(log.closed().len(), steps + 1);
}

#[test]
fn a_chain_that_opens_no_span_keeps_the_one_it_began_in() {
    let (log, _installed) = Log::install();
    relay(&Builder::fixed(2).build().unwrap(), 100, Span::none);
    assert_eq!(log.events(), ["request"; 100]);
}

/// Once armed, it panics, without printing, in each of the calls that it names.
#[derive(Clone)]
struct Broken {
    calls: &'static [&'static str],
    is_armed: Arc<AtomicBool>,
}

impl Broken {
    fn fail_in(&self, call: &'static str) {
        if self.calls.contains(&call) && self.is_armed.load(Relaxed) {
            std::panic::resume_unwind(Box::new(call));
        }
    }
}

impl<S: Subscriber> Layer<S> for Broken {
    fn on_enter(&self, _: &span::Id, _: Context<'_, S>) {
        self.fail_in("enter");
    }

    fn on_exit(&self, _: &span::Id, _: Context<'_, S>) {
        self.fail_in("exit");
    }

    fn on_close(&self, _: span::Id, _: Context<'_, S>) {
        self.fail_in("close");
    }
}

#[test]
fn a_subscriber_that_panics_changes_no_fate() {
    for calls in [&["enter"][..], &["exit"], &["close"], &["enter", "exit", "close"]] {
        let broken = Broken { calls, is_armed: Arc::default() };
        let _installed = tracing::subscriber::set_default(Registry::default().with(broken.clone()));
        let pool = Builder::single().build().unwrap();
        let (gate, ran) = (Gate::occupying(&pool, 1), Counter::default());

        info_span!("plain").in_scope(|| pool.execute(ran.task())).unwrap();
        let failing = info_span!("failing").in_scope(|| pool.submit(|| fail("its own"))).unwrap();
        let cancelled = info_span!("cancelled").in_scope(|| pool.submit(|| ())).unwrap();
        let answer = info_span!("answer").in_scope(|| pool.submit(|| 42)).unwrap();
        broken.is_armed.store(true, Relaxed);
        assert!(cancelled.cancel());
        gate.open();

        assert_eq!(answer.join().ok(), Some(42), "{calls:?}");
        assert_eq!(failing.join().unwrap_err().to_string(), "the task panicked: its own");
        assert_eq!(ran.get(), 1);
        let Stats { threads, completed, panicked, cancelled, .. } = pool.stats();
        assert_eq!((threads, completed, panicked, cancelled), (1, 3, 1, 1));
    }
}

/// Panics when asked for the current span, which no layer can do.
struct Lost;

impl Subscriber for Lost {
    fn current_span(&self) -> tracing_core::span::Current {
        std::panic::resume_unwind(Box::new(()))
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        unreachable!("its test makes no span")
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn a_task_runs_even_if_the_subscriber_panics_over_the_current_span() {
    let _installed = tracing::subscriber::set_default(Lost);
    let pool = Builder::single().build().unwrap();
    assert_eq!(pool.submit(|| 42).unwrap().join().ok(), Some(42));
}

#[test]
fn a_series_does_not_hold_open_the_span_in_which_it_began() {
    let (log, _installed) = Log::install();
    let pool = Builder::single().build().unwrap();
    let scheduler = crate::Scheduler::new(&pool).unwrap();
    let ((ran, runs), period) = (mpsc::channel(), std::time::Duration::from_millis(1));
    let tick = move || {
        info!("tick");
        let _ = ran.send(());
    };
    info_span!("request").in_scope(|| scheduler.at_fixed_rate(period, period, tick)).unwrap();
    assert_eq!(log.closed(), ["request"]);
    assert_eq!(runs.iter().take(2).count(), 2);
    assert_eq!(log.events()[..2], ["", ""]);
}
