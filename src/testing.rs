//! What the tests share: ways to hold a task, wait for a condition and count drops.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::{Builder, Executor};

/// How long a test waits for something that must happen, before it calls that a hang.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// A builder with these sizes.
pub(crate) fn sized(core: usize, max: usize, capacity: usize) -> Builder {
    Builder::new().core_threads(core).max_threads(max).queue_capacity(capacity)
}

/// Waits for a state that the pool reaches by itself, and that nothing announces.
#[track_caller]
pub(crate) fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::yield_now();
    }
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
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        thread::park();
    }
}
