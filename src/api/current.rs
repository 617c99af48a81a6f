//! What a running task can learn about its own situation.
//!
//! Rust cannot interrupt a thread, so a task that should be stoppable asks. Outside a task, no
//! stop is ever requested.
//!
//! ```
//! use std::time::Duration;
//! use ringpool::current;
//!
//! # let pool = ringpool::Builder::fixed(1).build()?;
//! let poller = pool.submit(|| {
//!     while current::sleep(Duration::from_secs(60)).is_ok() {
//!         // Poll something.
//!     }
//! })?;
//! poller.cancel();
//! drop(pool); // Does not take a minute.
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::fmt;
use std::time::Duration;

use crate::pool::notify::Subscription;
use crate::pool::role::current_pool;
use crate::state::events::Event;
use crate::stats::RunState;
use crate::sync;
use crate::task::{Header, with_running};

/// Whether this task has been cancelled, or the task whose batch it is in, or its pool stopped by `shutdown_now`.
#[doc(alias("interrupted", "isInterrupted"))]
pub fn stop_requested() -> bool {
    with_running(|task| task.is_some_and(Header::stop_requested))
        || current_pool().is_some_and(|pool| pool.admission.was_stopped())
}

/// Whether this task's pool has been shut down, in either way.
pub fn shutdown_requested() -> bool {
    current_pool().is_some_and(|pool| pool.state() >= RunState::Shutdown)
}

/// Sleeps for `duration`, unless this task is, or has been, asked to stop.
///
/// # Errors
/// If the task is asked to stop before the time is up.
pub fn sleep(duration: Duration) -> Result<(), Stopped> {
    let until = sync::deadline_after(duration);
    // A request comes by one of two ways, and either unparks this thread.
    let stop = current_pool().map(|pool| Subscription::new(&pool, Event::Stopped));
    if let Some(stop) = &stop {
        stop.signal().subscribe();
    }
    with_running(|task| {
        if let Some(task) = task {
            task.set_sleeper(Some(sync::current_thread()));
        }
        let mut stopped = stop_requested();
        while !stopped && sync::park(until) {
            stopped = stop_requested();
        }
        if let Some(task) = task {
            task.set_sleeper(None);
        }
        if stopped { Err(Stopped) } else { Ok(()) }
    })
}

/// The task was asked to stop while it slept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "InterruptedException")]
pub struct Stopped;

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the task was asked to stop")
    }
}

impl std::error::Error for Stopped {}
