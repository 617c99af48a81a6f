//! Many tasks at a time: `map`, `scope` and `invoke_any`.
//!
//! No item of a batch is lost to a policy or to `max_queue_wait`. From outside the pool a batch
//! waits for room. On one of the pool's workers, waiting could be for ever, so it does the work
//! itself instead: it runs a task that finds no room, and one that it needs and finds still queued.

mod any;
mod map;
mod scope;

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

pub use any::{Failure, NoSuccess};
pub use map::Map;
pub use scope::{Scope, ScopedJoinHandle};

use crate::error::{Cause, Rejected};
use crate::pool::{Parker, Pool, Terms};
use crate::sync::Arc;
use crate::task::{Job, JoinError, JoinHandle, Standing, Timing};

/// Submits one task of a batch. `erase` is called if it is accepted.
fn submit<T>(
    pool: &Arc<Pool>,
    erase: impl FnOnce(Timing, Standing) -> (Job, JoinHandle<T>),
) -> Result<JoinHandle<T>, Rejected<()>> {
    let helps = pool.depends_on_caller();
    match if helps { pool.try_place() } else { pool.wait_for_place(Duration::MAX) } {
        Ok(place) => Ok(pool.fill(place, Terms::PATIENT, |timing| erase(timing, Standing::Placed))),
        Err(cause @ (Cause::Full { .. } | Cause::SpawnFailed(_))) if helps => {
            pool.guard(|| drop(cause));
            let (job, handle) = erase(Timing::NONE, Standing::Unplaced);
            pool.run_on_caller(job);
            Ok(handle)
        }
        Err(cause) => Err(pool.refuse(cause)),
    }
}

/// Waits for one task of a batch.
fn join<T>(pool: &Arc<Pool>, mut handle: JoinHandle<T>) -> Result<T, JoinError> {
    if !pool.depends_on_caller() {
        return handle.join();
    }
    handle.run_if_queued();
    if handle.finishes_soon(None) {
        return handle.join();
    }
    let (parker, waker) = Parker::new(pool);
    loop {
        match Pin::new(&mut handle).poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return result,
            Poll::Pending => parker.park(),
        }
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests;
