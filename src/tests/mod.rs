//! The pool's behaviour, through its public calls.

pub(crate) mod support;

mod admission;
mod awaited_batches;
mod batches;
mod cancelling;
mod enqueue;
mod expiry;
mod failed_starts;
mod floods;
mod futures;
mod hooks;
mod keys;
mod lanes;
mod lifecycle;
mod local;
#[cfg(feature = "metrics")]
mod metrics;
mod modes;
mod nested;
mod permits;
mod policies;
mod refusals;
mod room;
mod running;
#[cfg(feature = "tower")]
mod service;
mod settings;
mod shedding;
mod short_items;
mod starts_and_stops;
mod stepped;
mod task_sets;
mod threads;
mod timers;
#[cfg(feature = "tracing")]
mod tracing;
mod turns;
mod types;

use std::cell::Cell;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::{Builder, Executor, Growth, Idle, JoinError, Offer, Policy, Reason, RunState};
use crate::{Lane, ThreadPool, WaitError, current};
use support::*;

const FOR_EVER: Duration = Duration::MAX;
const A_MOMENT: Duration = Duration::from_millis(2);
const SHUTDOWNS: [fn(&Executor); 2] = [Executor::shutdown, |pool| drop(pool.shutdown_now())];

impl Executor {
    /// Blocks until exactly this many wait for room.
    #[track_caller]
    pub(crate) fn await_waiters(&self, waiters: usize) {
        settles_on("waiters for room", waiters, || self.stats().waiting);
    }

    /// How many threads the dispatcher knows to be blocked on the pool.
    pub(crate) fn blocked(&self) -> usize {
        crate::pool::desk::Visit::to(&self.pool).run(|dispatcher| dispatcher.blocked())
    }
}

impl Counter {
    /// Adds one before each atomic step that this thread takes from now on.
    fn count_steps(&self) {
        let steps = self.clone();
        crate::sync::stepped::before_each_step(move |_| _ = steps.bump());
    }
}

/// How many atomic steps `call` takes.
fn steps_of(call: impl FnOnce()) -> usize {
    let steps = Counter::default();
    steps.count_steps();
    call();
    crate::sync::stepped::remove_hook();
    steps.get()
}

/// Blocks until the timer thread has put this timer in line.
fn await_line<T>(timer: &crate::JoinHandle<T>) {
    settles_on("its standing", Some(crate::task::Standing::Waiting), || timer.header().standing());
}

fn single() -> ThreadPool {
    Builder::single().build().unwrap()
}

/// A direct pool's builder, and a managed one's.
fn plain_and_with_lanes(builder: impl Fn() -> Builder) -> [Builder; 2] {
    [builder(), builder().lane("other", Lane::new())]
}

/// Has the starts fail for which `fails` is true, counting from 0.
fn failing_starts(
    builder: Builder,
    fails: impl Fn(usize) -> bool + Send + Sync + 'static,
) -> Builder {
    let starts = Counter::default();
    builder.on_thread_start(move |_| {
        if fails(starts.bump()) { Err(io::Error::other("no thread")) } else { Ok(()) }
    })
}

/// Every policy that ends a call without waiting, and one that waits.
fn policies() -> [Policy; 8] {
    [
        Policy::Abort,
        Policy::AbortWithReport,
        Policy::CallerRuns,
        Policy::Discard,
        Policy::DiscardOldest,
        Policy::NewThread { limit: 2 },
        Policy::Wait(FOR_EVER),
        handler(|_, offer| drop(offer.take())),
    ]
}

fn handler(act: impl Fn(&Executor, Offer<'_>) + Send + Sync + 'static) -> Policy {
    Policy::custom(act)
}

fn thread_name() -> String {
    thread::current().name().unwrap_or_default().to_owned()
}

thread_local!(static REQUEST: Cell<u32> = const { Cell::new(0) });

/// Has each task run with the `REQUEST` of its submitter.
fn carrying_request(builder: Builder) -> Builder {
    builder.propagate(
        || REQUEST.get(),
        |request, task| {
            let before = REQUEST.replace(request);
            task();
            REQUEST.set(before);
        },
    )
}

/// Builds a pool whose hooks can reach it.
fn self_aware(configure: impl FnOnce(Own) -> Builder) -> ThreadPool {
    let own = Own::default();
    let pool = configure(own.clone()).build().unwrap();
    own.0.set(std::sync::Arc::downgrade(&pool.pool)).unwrap();
    pool
}

#[derive(Clone, Default)]
struct Own(std::sync::Arc<std::sync::OnceLock<std::sync::Weak<crate::pool::Pool>>>);

impl Own {
    fn pool(&self) -> Executor {
        Executor { pool: self.0.get().unwrap().upgrade().unwrap(), lane: None }
    }
}
