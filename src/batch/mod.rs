//! Many tasks at a time: `map`, `scope`, `task_set` and `invoke_any`.
//!
//! No item of a batch is lost to a policy or to `max_queue_wait`. From outside the pool a batch
//! waits for room. On one of the pool's workers, waiting could be for ever, so it does the work
//! itself instead: it runs a task that finds no room, and one that it needs and finds still queued.

mod any;
mod head_start;
mod map;
mod roster;
mod scope;
mod set;

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

pub use any::{Failure, NoSuccess};
pub use map::{Map, Unordered};
pub use scope::{Scope, ScopedJoinHandle};
pub use set::TaskSet;

use crate::error::{Cause, JoinError, Rejected};
use crate::pool::parker::Parker;
use crate::pool::role::{depends_on_caller, is_in_a_task};
use crate::pool::slot::Slot;
use crate::pool::submit::{self, Permit, SubmitOptions};
use crate::pool::{Executor, Pool};
use crate::sync::Arc;
use crate::task::{Children, Job, JoinHandle, Standing, Timing, with_running};

/// Who runs the next task of a batch.
enum Runner<'a> {
    Pool(Permit<'a>),
    Caller(Slot<'a>),
}

/// Waits for room, unless the pool depends on the caller.
#[inline]
fn find_runner(executor: &Executor) -> Result<Runner<'_>, Rejected<()>> {
    if let Some(permit) = submit::acquire_quickly(executor, 0) {
        return Ok(Runner::Pool(permit));
    }
    let acquired = if depends_on_caller(&executor.pool) {
        submit::try_acquire(executor)
    } else {
        submit::wait_for_permit(executor, Duration::MAX)
    };
    runner_for(executor, acquired).map_err(|cause| submit::refuse(executor, cause))
}

fn runner_for<'a>(
    executor: &'a Executor,
    acquired: Result<Permit<'a>, Cause>,
) -> Result<Runner<'a>, Cause> {
    let pool = &executor.pool;
    match acquired {
        Ok(permit) => Ok(Runner::Pool(permit)),
        // A graceful shutdown lets an accepted task finish, and its batch is part of it.
        Err(Cause::ShutDown) if is_in_a_task(pool) && !pool.admission.was_stopped() => {
            Ok(Runner::Caller(Slot::take(pool, executor.target()).unwrap_or_default()))
        }
        Err(Cause::Full { .. } | Cause::SpawnFailed(_)) if depends_on_caller(pool) => {
            Ok(match Slot::take(pool, executor.target()) {
                Some(slot) => Runner::Caller(slot),
                // The lane's running tasks will make room, unless every worker waits.
                None => submit::wait_for_permit(executor, Duration::MAX)
                    .map_or_else(|_| Runner::Caller(Slot::default()), Runner::Pool),
            })
        }
        Err(cause) => Err(cause),
    }
}

impl Runner<'_> {
    /// Queues or runs the task that `erase` makes. It is asked to stop when `parent`'s task is.
    fn start<T>(
        self,
        executor: &Executor,
        parent: Option<&Children>,
        erase: impl FnOnce(Timing, Standing) -> (Job, JoinHandle<T>),
    ) -> JoinHandle<T> {
        let erase = |timing, standing| {
            let (job, handle) = erase(timing, standing);
            if let Some((parent, task)) = parent.zip(job.task()) {
                parent.add(task);
            }
            (job, handle)
        };
        match self {
            Self::Pool(permit) => {
                permit.send(SubmitOptions::NO_SHED, |timing| erase(timing, Standing::Placed))
            }
            Self::Caller(_slot) => {
                let (job, handle) = erase(Timing::NONE, Standing::Unplaced);
                submit::run_on_caller(executor, job);
                handle
            }
        }
    }
}

/// The children of the task that this thread is running, if that task can be cancelled.
fn parent() -> Option<Children> {
    with_running(|task| task.map(|task| task.children().clone()))
}

/// Waits for one task of a batch.
fn join<T>(pool: &Arc<Pool>, mut handle: JoinHandle<T>) -> Result<T, JoinError> {
    if !depends_on_caller(pool) && !handle.is_deferred() {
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
