//! The whole pool, through its public calls. A stranded task or a lost wake-up is a deadlock.

mod admission;
mod batches;
mod blocked;
mod cancelling;
mod caps;
mod desk;
mod handles;
mod keys;
mod lanes;
mod local;
mod managed;
mod monitor;
mod permits;
mod room;
mod scheduler;
mod settings;
mod shedding;
mod shutdown;
mod threads;
mod waiting;

use std::io;
use std::ops::Range;
use std::task::Waker;
use std::time::Duration;

use super::harness::{Plain, Spawned, poll, race, rest, share, spawn};
use crate::sync::{self, Arc, Tally, handoff};
use crate::{Builder, Executor, Idle, JoinHandle, Policy, Reason, Rejected, RunState};

const FOR_EVER: Policy = Policy::Wait(Duration::MAX);
const KEEP_ALIVE: Duration = Duration::from_secs(1);

/// Workers do not spin, unless a model says so.
fn sized(core: usize, max: usize, capacity: usize) -> Builder {
    Builder::new().core_threads(core).max_threads(max).queue_capacity(capacity).idle(Idle::Park)
}

/// Has the factory fail for these threads, counted from 1.
fn failing(builder: Builder, failures: Range<u64>) -> Builder {
    let starts = Tally::new();
    builder.thread_factory(move |worker| {
        if failures.contains(&starts.bump()) {
            return Err(io::Error::other("no thread"));
        }
        sync::spawn(String::new(), None, || worker.run())
    })
}

/// A pool whose end is checked when this is dropped: it terminates, and its counters add up.
struct Checked(Arc<crate::ThreadPool>);

fn build(builder: Builder) -> Checked {
    Checked(share(builder.build().unwrap()))
}

/// A pool whose core threads have started and gone to sleep.
fn asleep(builder: Builder) -> Checked {
    let pool = build(builder.prestart(true));
    rest();
    pool
}

/// A pool with one worker, which is held inside a task until the gate is dropped.
fn busy(builder: Builder) -> (Checked, Gate) {
    let pool = build(builder);
    let gate = hold(&pool);
    (pool, gate)
}

type Gate = handoff::Sender<()>;

/// A task that blocks until its gate is dropped.
fn gated() -> (Gate, impl FnOnce() + Send) {
    let (gate, opened) = handoff::channel();
    (gate, || _ = opened.receive())
}

/// A task that must be the `nth` to run, counted from 0, and must see what the earlier ones did.
fn nth(turns: &Plain, nth: u32) -> impl FnOnce() + Send + use<> {
    let turns = turns.clone();
    move || {
        assert_eq!(turns.get(), nth);
        turns.bump();
    }
}

/// Holds a worker in one of the lane's tasks until the gate is dropped.
fn hold(lane: &Executor) -> Gate {
    let (gate, task) = gated();
    lane.execute(task).unwrap();
    rest();
    gate
}

fn cancel_beside(task: &JoinHandle<()>) {
    spawn(&task.cancel_handle(), |task| assert!(task.cancel()));
}

/// Polls a future once, which must leave it waiting.
fn line_up<F: Future + Unpin>(mut future: F) -> F {
    assert!(poll(&mut future, Waker::noop()).is_pending());
    future
}

fn reason<T, F>(result: Result<T, Rejected<F>>) -> Result<T, Reason> {
    result.map_err(|rejected| rejected.reason())
}

impl Checked {
    /// Runs `body` with the pool on a new thread.
    fn beside<T: Send + 'static>(
        &self,
        body: impl FnOnce(Executor) -> T + Send + 'static,
    ) -> Spawned<T> {
        spawn(self.0.executor(), body)
    }

    /// Races `call` against a shutdown on another thread, until all is at rest.
    fn during_a_shutdown<T>(&self, call: impl FnOnce() -> T) -> T {
        race();
        self.beside(|pool| pool.shutdown());
        let result = call();
        rest();
        result
    }

    fn executor(&self) -> Executor {
        self.0.executor().clone()
    }
}

impl std::ops::Deref for Checked {
    type Target = Executor;

    fn deref(&self) -> &Executor {
        &self.0
    }
}

impl Drop for Checked {
    fn drop(&mut self) {
        rest();
        // Before the shutdown, whose wake-up would rescue a stranded task.
        let stats = self.stats();
        assert_eq!((stats.active, stats.queued), (0, 0), "tasks are left: {stats:?}");
        let ran = stats.completed + stats.panicked + stats.ran_outside;
        let unrun = stats.discarded + stats.cancelled + stats.expired + stats.returned;
        assert_eq!(stats.accepted, ran + unrun, "{stats:?}");
        if self.state() == RunState::Running {
            self.shutdown();
            rest();
        }
        assert_eq!(self.state(), RunState::Terminated);
    }
}
