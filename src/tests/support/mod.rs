//! What the tests share: ways to hold a task, wait for a condition and count drops.

use std::fmt::Debug;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::task::{Context, Poll, Wake};
use std::thread;
use std::time::{Duration, Instant};

use crate::{Builder, Executor, Panic, Reason, Rejected, Stats, ThreadPool};

/// How long a test waits for something that must happen, before it calls that a hang.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// A builder with these sizes.
pub(crate) fn sized(core: usize, max: usize, capacity: usize) -> Builder {
    Builder::new().core_threads(core).max_threads(max).queue_capacity(capacity)
}

/// A pool whose one thread is held at the gate.
pub(crate) fn blocked(builder: Builder) -> (ThreadPool, Gate) {
    let pool = builder.build().unwrap();
    let gate = Gate::occupying(&pool, 1);
    (pool, gate)
}

/// Why a call was refused, if it was.
pub(crate) fn refusal<T, F>(result: Result<T, Rejected<F>>) -> Option<Reason> {
    result.err().map(|refused| refused.reason())
}

/// Asserts that a value fits a pattern, and shows it if not.
macro_rules! assert_is {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            other => panic!("{other:?} is not {}", stringify!($pattern $(if $guard)?)),
        }
    };
}
pub(crate) use assert_is;

/// Waits for a state that the pool reaches by itself, and that nothing announces.
#[track_caller]
pub(crate) fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::yield_now();
    }
}

/// Like [`eventually`], for a value. A failure shows the last one seen.
#[track_caller]
pub(crate) fn settles_on<T: PartialEq + Debug>(what: &str, expected: T, observe: impl Fn() -> T) {
    let start = Instant::now();
    let mut seen = observe();
    while seen != expected && start.elapsed() < PATIENCE {
        thread::yield_now();
        seen = observe();
    }
    assert_eq!(seen, expected, "{what}");
}

/// How often to repeat something: `times`, or a few times under Miri.
pub(crate) fn rounds(times: usize) -> usize {
    if cfg!(miri) { times.min(5) } else { times }
}

/// Waits until the pool is idle, checks that one outcome counts each task, and gives the figures.
#[track_caller]
pub(crate) fn drained(pool: &Executor) -> Stats {
    pool.wait_idle(PATIENCE).unwrap();
    let stats = pool.stats();
    assert_eq!((outcomes(&stats), stats.active, stats.queued), (stats.accepted, 0, 0), "{stats:?}");
    stats
}

/// The sum of the seven outcomes.
pub(crate) fn outcomes(stats: &Stats) -> u64 {
    let Stats { completed, panicked, discarded, cancelled, expired, returned, .. } = *stats;
    completed + panicked + discarded + cancelled + expired + returned + stats.ran_outside
}

/// Panics, without a word on standard error.
pub(crate) fn fail(message: &'static str) {
    std::panic::resume_unwind(Box::new(message));
}

/// Like `mem::forget`, but the value stays reachable, so that leak checkers let it be.
pub(crate) fn forget<T>(value: T) {
    static FORGOTTEN: Mutex<Vec<AtomicPtr<()>>> = Mutex::new(Vec::new());
    FORGOTTEN.lock().unwrap().push(Box::into_raw(Box::new(value)).cast::<()>().into());
}

/// Holds the threads that come to it until it is opened.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<(Mutex<GateState>, Condvar)>);

#[derive(Default)]
struct GateState {
    arrived: usize,
    is_open: bool,
}

impl Gate {
    /// Blocks until the gate is open.
    pub(crate) fn pass(&self) {
        self.change(|state| state.arrived += 1);
        self.wait("the gate is opened", |state| state.is_open);
    }

    /// A task that blocks until the gate is open.
    pub(crate) fn task(&self) -> impl FnOnce() + Send + 'static + use<> {
        let gate = self.clone();
        move || gate.pass()
    }

    /// A start hook that blocks until the gate is open.
    pub(crate) fn start_hook(&self) -> impl Fn(&crate::ThreadInfo) -> std::io::Result<()> + use<> {
        let gate = self.clone();
        move |_| {
            gate.pass();
            Ok(())
        }
    }

    /// Blocks `threads` of the pool's threads at a new gate.
    pub(crate) fn occupying(pool: &Executor, threads: usize) -> Self {
        let gate = Self::default();
        (0..threads).for_each(|_| pool.execute(gate.task()).unwrap());
        gate.await_arrivals(threads);
        gate
    }

    /// Blocks until this many threads have come to the gate, in all.
    pub(crate) fn await_arrivals(&self, threads: usize) {
        self.wait("the threads reach the gate", |state| state.arrived >= threads);
    }

    pub(crate) fn open(&self) {
        self.change(|state| state.is_open = true);
    }

    fn change(&self, change: impl FnOnce(&mut GateState)) {
        change(&mut self.0.0.lock().unwrap());
        self.0.1.notify_all();
    }

    fn wait(&self, what: &str, condition: impl Fn(&GateState) -> bool) {
        let (state, changed) = &*self.0;
        let waited =
            changed.wait_timeout_while(state.lock().unwrap(), PATIENCE, |state| !condition(state));
        let timed_out = waited.unwrap().1.timed_out();
        assert!(!timed_out, "gave up waiting until {what}");
    }
}

/// A shared count.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counter(Arc<AtomicUsize>);

impl Counter {
    /// Adds one, and returns the count before.
    pub(crate) fn bump(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    pub(crate) fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    /// A task that adds one.
    pub(crate) fn task(&self) -> impl FnOnce() + Send + 'static + use<> {
        let counter = self.clone();
        move || _ = counter.bump()
    }

    /// A value that adds one when it is dropped.
    pub(crate) fn token(&self) -> Token {
        Token(self.clone())
    }
}

#[derive(Debug)]
pub(crate) struct Token(Counter);

impl Drop for Token {
    fn drop(&mut self) {
        self.0.bump();
    }
}

/// The least of async runtimes.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    loop {
        let thread = thread::current();
        if let Poll::Ready(output) = poll_with(&mut future, move || thread.unpark()) {
            return output;
        }
        thread::park();
    }
}

/// Calls its closure when it is dropped.
pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Panics with "bomb" when it is dropped, and then drops what it holds.
#[derive(Debug)]
pub(crate) struct Bomb<T>(pub(crate) T);

impl<T> Drop for Bomb<T> {
    fn drop(&mut self) {
        fail("bomb");
    }
}

/// A shared list of what has happened, in order.
#[derive(Debug)]
pub(crate) struct Journal<T>(Arc<Mutex<Vec<T>>>);

impl<T: Send + 'static> Journal<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn note(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    /// A task that notes `entry`.
    pub(crate) fn task(&self, entry: T) -> impl FnOnce() + Send + 'static + use<T> {
        let journal = self.clone();
        move || journal.note(entry)
    }

    /// A hook that notes what `describe` makes of its argument.
    pub(crate) fn hook<A>(&self, describe: fn(&A) -> T) -> impl Fn(&A) + Send + Sync + use<A, T> {
        let journal = self.clone();
        move |argument| journal.note(describe(argument))
    }

    /// The entries since the last call.
    pub(crate) fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<T> Clone for Journal<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl Journal<String> {
    /// A hook for `on_panic` that notes each message.
    pub(crate) fn panics(&self) -> impl Fn(&Panic) + Send + Sync + use<> {
        self.hook(Panic::to_string)
    }
}

/// A future that the test polls itself, with a waker that counts.
pub(crate) struct Polled<F> {
    future: F,
    pub(crate) wakes: Counter,
}

impl<F: Future + Unpin> Polled<F> {
    pub(crate) fn new(future: F) -> Self {
        Self { future, wakes: Counter::default() }
    }

    /// Polls `future` once, which must leave it pending.
    #[track_caller]
    pub(crate) fn pending(future: F) -> Self {
        let mut polled = Self::new(future);
        assert!(polled.poll().is_pending(), "the future was ready at once");
        polled
    }

    pub(crate) fn poll(&mut self) -> Poll<F::Output> {
        let wakes = self.wakes.clone();
        poll_with(&mut self.future, move || _ = wakes.bump())
    }

    /// Blocks until the future is ready.
    pub(crate) fn finish(self) -> F::Output {
        block_on(self.future)
    }
}

/// Polls `future` once, with a waker that calls `on_wake`.
pub(crate) fn poll_with<F: Future + Unpin>(
    future: &mut F,
    on_wake: impl Fn() + Send + Sync + 'static,
) -> Poll<F::Output> {
    struct Call<W>(W);

    impl<W: Fn()> Wake for Call<W> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }

    Pin::new(future).poll(&mut Context::from_waker(&Arc::new(Call(on_wake)).into()))
}

/// Runs `work` on this many threads, which set off together, and gives each its number.
pub(crate) fn together(threads: usize, work: impl Fn(usize) + Sync) {
    let (start, work) = (&std::sync::Barrier::new(threads), &work);
    thread::scope(|s| {
        for number in 0..threads {
            s.spawn(move || {
                start.wait();
                work(number);
            });
        }
    });
}
