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

pub use any::{Failure, NoSuccess};
pub use map::{Map, Unordered};
pub use scope::{Scope, ScopedJoinHandle};
pub use set::TaskSet;

use crate::error::{Cause, JoinError, Rejected};
use crate::pool::role::{depends_on_caller, is_in_a_task};
use crate::pool::submit::{self, Permit, SubmitOptions};
use crate::pool::turn::Turn;
use crate::pool::{Executor, Pool};
use crate::task::{Children, Job, JoinHandle, Standing, Timing, with_running};

/// Who runs the next task of a batch.
enum Runner<'a> {
    Pool(Permit<'a>),
    Caller(Turn<'a>),
}

/// Waits for room, unless the pool depends on the caller.
#[inline(always)]
fn find_runner(executor: &Executor) -> Result<Runner<'_>, Rejected<()>> {
    match submit::acquire_quickly(executor, 0) {
        Some(permit) => Ok(Runner::Pool(permit)),
        None => find_runner_slowly(executor),
    }
}

#[inline(never)]
fn find_runner_slowly(executor: &Executor) -> Result<Runner<'_>, Rejected<()>> {
    let acquired = if depends_on_caller(&executor.pool) {
        submit::try_acquire(executor)
    } else {
        submit::wait_for_permit(executor)
    };
    runner_for(executor, acquired).map_err(|cause| submit::refuse(executor, None, cause))
}

fn runner_for<'a>(
    executor: &'a Executor,
    acquired: Result<Permit<'a>, Cause>,
) -> Result<Runner<'a>, Cause> {
    match acquired {
        Ok(permit) => Ok(Runner::Pool(permit)),
        Err(cause) if falls_to_caller(&executor.pool, &cause) => {
            Ok(Runner::Caller(Turn::wait_for(executor)))
        }
        Err(cause) => Err(cause),
    }
}

/// Whether the caller is to run a task of its batch that the pool has refused.
fn falls_to_caller(pool: &Pool, cause: &Cause) -> bool {
    match cause {
        // A graceful shutdown lets an accepted task finish, and its batch is part of it.
        Cause::ShutDown => is_in_a_task(pool) && !pool.admission.was_stopped(),
        Cause::Full(_) | Cause::SpawnFailed(_) => depends_on_caller(pool),
        _ => false,
    }
}

impl Runner<'_> {
    /// Queues or runs the task that `erase` makes. It is asked to stop when `parent`'s task is.
    #[inline(always)]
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
            Self::Pool(permit) => permit.send(SubmitOptions::NO_SHED, erase),
            Self::Caller(turn) => {
                let (job, handle) = erase(Timing::NONE, Standing::Unplaced);
                submit::run_on_caller(executor, turn, job);
                handle
            }
        }
    }
}

/// The children of the task that this thread is running, if that task can be cancelled.
#[inline]
fn parent() -> Option<Children> {
    with_running(|task| task.map(|task| task.children().clone()))
}

/// Waits for one task of a batch.
fn join<T>(pool: &Pool, handle: JoinHandle<T>) -> Result<T, JoinError> {
    if depends_on_caller(pool) || handle.is_deferred() {
        handle.join_or_run()
    } else {
        handle.join()
    }
}
