//! A bounded thread pool on a lock-free ring, modelled on Java's `ThreadPoolExecutor`.
//!
//! ```
//! use ringpool::ThreadPool;
//!
//! let pool = ThreadPool::builder().name("api").threads(4).queue_capacity(1024).build()?;
//!
//! pool.execute(|| println!("fire and forget"))?; // An error, with the closure, if it is full.
//! assert_eq!(pool.submit(|| 6 * 7)?.join()?, 42);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Ways to submit
//!
//! Most programs need only the first three.
//!
//! | Call | For | Waits for room | Obeys the [`Policy`] | Can expire | Cancelled on drop | Key or label |
//! |---|---|---|---|---|---|---|
//! | **[`execute`](Executor::execute)** | No result | By policy | Yes | Not by the target | | Yes |
//! | **[`submit`](Executor::submit)** | A [`JoinHandle`] | By policy | Yes | Yes | No | Yes |
//! | **[`try_run`](Executor::try_run)** | Async: a result, or a quick refusal | No | No | Yes | Yes | Yes |
//! | [`run`](Executor::run) | Async: a result | Yes | No | Yes | Yes | Yes |
//! | [`enqueue`](Executor::enqueue) | Async: work that must be done | Yes | No | Only by `start_by` | Until accepted | Yes |
//! | [`try_execute`](Executor::try_execute) | No result | No | No | Not by the target | | Yes |
//! | [`try_submit`](Executor::try_submit) | A handle | No | No | Yes | No | Yes |
//! | [`Permit::execute`] | A place taken earlier | In [`reserve`](Executor::reserve) | No | Not by the target | | No |
//! | [`Permit::submit`] | A place taken earlier | In `reserve` | No | Yes | No | No |
//! | [`map`](Executor::map) | Each item of an iterator | Yes | No | No | Yes | No |
//! | [`Scope::spawn`] | Tasks that borrow | Yes | No | No | No | No |
//! | [`invoke_any`](Executor::invoke_any) | The first success | Yes | No | No | The losers are | No |
//! | [`TaskSet::spawn`], async [`enqueue`](TaskSet::enqueue) | Results as they finish | Yes | No | No | With the set | No |
//! | [`TaskSet::try_spawn`] | Results as they finish | No | No | No | With the set | No |
//! | [`Scheduler::schedule`], [`at_fixed_rate`](Scheduler::at_fixed_rate), [`with_fixed_delay`](Scheduler::with_fixed_delay) | Later, or repeatedly | Once due | No | No | With the scheduler, until due | No |
//! | `service` | tower | In `poll_ready` | No | Yes | Yes | No |
//!
//! For a key, a label, a deadline or forcing, make the call on a [`TaskBuilder`], from [`Keyed::task`] or
//! [`Executor::task`]. Tasks expire by [`Builder::target_delay`], [`Builder::max_queue_wait`] or
//! [`TaskBuilder::start_by`]; forced ones, and those of a key with concurrency 1, only by the last.
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | Make a pool, or start from a preset | [`Builder`], [`ThreadPool`] |
//! | Keep queueing delay short under overload | [`Builder::target_delay`] |
//! | Share the threads among kinds of work | [`Lane`] |
//! | Keep order for each account, or be fair to each tenant | [`Keyed`] |
//! | Give each worker a connection or a buffer | [`WorkerLocal`] |
//! | Find a task that hangs | [`Executor::running`], [`Builder::on_slow_task`] |
//! | Watch and resize a pool | [`Stats`], [`Executor::reconfigure`], [`sizing`] |
//! | End it | [`ThreadPool::shutdown_timeout`], [`Executor::shutdown_now`], [`current`] |
//! | Use the queue by itself | [`Ring`] |
//!
//! # The five promises
//!
//! 1. **Lock-free, without lanes or keys.** In a pool with no lanes, `max_running` or keys, with or
//!    without a target delay, accepting a task, refusing one, using a permit and taking a task never
//!    wait for a lock. Lanes, keys, and joining or leaving the line for room share one short lock,
//!    under which no user code runs and nobody sleeps.
//!
//!    In such a plain pool, a frozen thread withholds at most one task, one place and one worker, and
//!    another worker if it was waking one. Frozen under the lock, it also withholds the waiters and a
//!    place for each, while accepted tasks still run. A large pool has a wake-up in flight for each
//!    CPU, and at least 4: its other sleepers wait only if frozen threads hold them all. Starting and
//!    ending threads, the allocator, your own code, batches, timers and `shutdown_now` are not covered.
//! 2. **One fate.** A call either hands the closure back or accepts it. An accepted task runs at
//!    most once, exactly one outcome in [`Stats`] counts it, and its handle always resolves. A
//!    timer's task is accepted once it is due and has a place.
//! 3. **No early refusal.** While the settings stay the same and threads can start,
//!    [`Reason::Full`] means that at some instant of the call all of the lane's places were taken:
//!    `queue_capacity`, plus `max_threads` or a lower `max_running`. Under a target delay it may
//!    instead mean that no thread could take the task, and [`Stats::queue_limit`] runnable tasks were
//!    queued. A refusal that a lighter key would not have met is [`Reason::KeyFull`]. When `join`
//!    returns a result, that task's place is free.
//! 4. **No stranded task.** Once every submitting call has returned and every woken worker has run,
//!    no task that its lane and key allow to start is queued while a worker sleeps or while the
//!    pool has no thread. A worker that naps during a flood of tiny tasks wakes by itself within 1
//!    ms, and counts as woken.
//! 5. **No fault takes the pool down.** No unwinding panic in a task, hook, handler, waker or
//!    destructor, no failed thread start, and no call from the pool's own thread kills a worker or
//!    corrupts the pool.
//!
//! Promises 2 to 5 hold with every mix of features.
//!
//! # Features
//!
//! All are off by default.
//!
//! | Feature | Effect |
//! |---|---|
//! | `tracing` | The submitter's span follows its task. |
//! | `metrics` | Every figure of [`Stats`], and histograms of queue wait and run time, go to the `metrics` facade. |
//! | `serde` | [`Stats`] serializes, and [`Config`] goes both ways, for [`Executor::reload`] and [`Executor::config`]. |
//! | `tower` | `Executor::service` makes a tower service that is ready when the pool has room. |
//! | `advice` | A running pool can measure its tasks, and suggest its sizes. See [`sizing`]. |

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(not(target_has_atomic = "64"))]
compile_error!("ringpool needs 64-bit atomics, which this target does not have");

// The layers, from the bottom. A module uses only those before it, which `.ci/layers` checks.
mod sync;

mod util;

mod local;
mod lockfree;

mod stats;

mod error;

mod task;

mod config;

mod dispatch;

mod state;

mod observe;

mod pool;

mod api;

mod batch;
mod keyed;
pub mod sizing;
mod timer;

#[cfg(all(test, ringpool_loom, not(ringpool_sim)))]
#[path = "../loom-tests/mod.rs"]
mod loom_tests;
#[cfg(all(test, not(ringpool_loom)))]
#[path = "../proptests/mod.rs"]
mod proptests;
#[cfg(all(test, ringpool_sim))]
#[path = "../loom-tests/sim/mod.rs"]
mod sim;
#[cfg(all(test, not(ringpool_loom)))]
mod tests;

pub use api::builder::Builder;
pub use api::current::{self, Stopped};
pub use api::future::{Run, Terminated, WhenIdle};
pub use api::permit::{Permit, Reserve};
pub use api::reconfigure::Reconfigure;
#[cfg(feature = "tower")]
pub use api::service::{PoolService, ResponseFuture};
pub use api::task_builder::TaskBuilder;
pub use api::thread_pool::{ShutdownReport, ThreadPool};
pub use batch::{Failure, Map, NoSuccess, Scope, ScopedJoinHandle, TaskSet, Unordered};
pub use config::{Config, Growth, Idle, Lane, Policy, RejectionHandler};
pub use error::{BuildError, Error, JoinError, Reason, Rejected, WaitError};
pub use keyed::{KeyStats, Keyed};
pub use local::WorkerLocal;
pub use lockfree::ring::{IntoIter, PushError, Ring, TryPopError};
pub use observe::hooks::{RunningTask, TaskInfo, ThreadInfo, WorkerThread};
pub use pool::Executor;
pub use pool::submit::Offer;
pub use stats::{RunState, Stats};
pub use task::{CancelHandle, JoinHandle, Outcome, Task};
pub use timer::{MissedTicks, Periodic, Scheduler};
pub use util::panic::Panic;

/// The manual's code runs as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/from-java.md")]
    struct FromJava;
    #[doc = include_str!("../docs/from-rust-pools.md")]
    struct FromRustPools;
    #[cfg(feature = "serde")]
    #[doc = include_str!("../docs/integrations.md")]
    struct Integrations;
    #[doc = include_str!("../docs/lanes-and-keys.md")]
    struct LanesAndKeys;
    #[doc = include_str!("../docs/operating.md")]
    struct Operating;
    #[doc = include_str!("../docs/overload.md")]
    struct Overload;
    #[doc = include_str!("../docs/scheduler.md")]
    struct Scheduler;
    #[cfg(feature = "advice")]
    #[doc = include_str!("../docs/sizing.md")]
    struct Sizing;
    #[doc = include_str!("../docs/worker-state.md")]
    struct WorkerState;
}
