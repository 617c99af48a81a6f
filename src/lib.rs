//! A bounded, lock-free thread pool modelled on Java's `ThreadPoolExecutor`.

#[cfg(not(target_has_atomic = "64"))]
compile_error!("ringpool needs 64-bit atomics, which this target does not have");

// The layers. Each uses only those listed before it.
mod sync;

mod latch;
mod panic;
mod ring;
mod signal;
mod spin;

mod ctl;
mod idle;
mod queue;
mod task;

mod error;
mod line;
mod stats;

mod pool;

mod batch;
mod builder;
pub mod current;
mod executor;
mod future;
mod reconfigure;
mod scheduler;
#[cfg(feature = "serde")]
mod serde;
pub mod sizing;
mod thread_pool;

#[cfg(all(test, not(ringpool_loom)))]
#[path = "../proptests/mod.rs"]
mod proptests;
#[cfg(all(test, not(ringpool_loom)))]
mod testing;

pub use batch::{Failure, Map, NoSuccess, Scope, ScopedJoinHandle};
pub use builder::Builder;
pub use ctl::{Growth, RunState};
pub use current::Stopped;
pub use error::{BuildError, Error, Reason, Rejected, WaitError};
pub use executor::TaskBuilder;
pub use future::{Run, Terminated};
pub use idle::Idle;
pub use panic::Panic;
pub use pool::{Config, Executor, Offer, Policy, RejectionHandler};
pub use pool::{TaskInfo, ThreadInfo, WorkerThread};
pub use reconfigure::Reconfigure;
pub use ring::{PushError, Ring};
pub use scheduler::{MissedTicks, Periodic, Scheduler};
pub use stats::Stats;
pub use task::{CancelHandle, JoinError, JoinHandle, Outcome, Task};
pub use thread_pool::{ShutdownReport, ThreadPool};

#[cfg(doctest)]
#[doc = include_str!("../docs/from-java.md")]
struct FromJava;

#[cfg(doctest)]
#[doc = include_str!("../docs/from-rust-pools.md")]
struct FromRustPools;

#[cfg(all(doctest, feature = "serde"))]
#[doc = include_str!("../docs/integrations.md")]
struct Integrations;
