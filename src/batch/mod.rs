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

use crate::error::JoinError;
use crate::error::{Cause, Rejected};
use crate::pool::Pool;
use crate::pool::parker::Parker;
use crate::pool::role::depends_on_caller;
use crate::pool::submit::{self, SubmitOptions};
use crate::sync::Arc;
use crate::task::{Job, JoinHandle, Standing, Timing};

/// Submits one task of a batch. `erase` is called if it is accepted.
fn submit<T>(
    pool: &Arc<Pool>,
    erase: impl FnOnce(Timing, Standing) -> (Job, JoinHandle<T>),
) -> Result<JoinHandle<T>, Rejected<()>> {
    let helps = depends_on_caller(pool);
    match if helps {
        submit::try_acquire(pool)
    } else {
        submit::wait_for_permit(pool, Duration::MAX)
    } {
        Ok(place) => {
            Ok(place.send(SubmitOptions::NO_SHED, |timing| erase(timing, Standing::Placed)))
        }
        Err(cause @ (Cause::Full { .. } | Cause::SpawnFailed(_))) if helps => {
            pool.guard(|| drop(cause));
            let (job, handle) = erase(Timing::NONE, Standing::Unplaced);
            submit::run_on_caller(pool, job);
            Ok(handle)
        }
        Err(cause) => Err(submit::refuse(pool, cause)),
    }
}

/// Waits for one task of a batch.
fn join<T>(pool: &Arc<Pool>, mut handle: JoinHandle<T>) -> Result<T, JoinError> {
    if !depends_on_caller(pool) {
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
