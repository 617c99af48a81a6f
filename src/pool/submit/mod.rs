//! Taking a task in: first a permit for it, and only then the closure.
//!
//! A closure is erased into a [`Job`] only once it is accepted, so a refused one goes back to the
//! caller untouched.

mod permit;

mod acquire;

mod wait;

mod overload;

pub(crate) use acquire::try_acquire;
pub use overload::Offer;
pub(crate) use overload::{refuse, run_on_caller};
pub(crate) use permit::{Permit, SubmitOptions};
pub(crate) use wait::{Entry, PermitWaiter, Turn, enter, poll_acquire, wait_for_permit};

use super::Executor;
use super::watch::watch;
use crate::error::Rejected;
use crate::sync::Arc;
use crate::task::{Header, Job, JoinHandle, Owner, Standing, TaskRef, Timing};
use crate::util::time::Tick;
use acquire::acquire_quickly;
use overload::Accept;

/// Offers `closure` to the pool. If it is accepted, `erase` makes the job and a receipt.
#[inline]
pub(crate) fn offer<F, R>(
    executor: &Executor,
    closure: F,
    options: SubmitOptions<'_>,
    erase: impl Fn(&Executor, F, Timing, Standing) -> (Job, R),
) -> Result<R, Rejected<F>> {
    if let Some(permit) = acquire_quickly(executor, 0) {
        return Ok(
            permit.send(options, |timing| erase(executor, closure, timing, Standing::Placed))
        );
    }
    let (mut closure, mut receipt) = (Some(closure), None);
    let verdict = offer_slowly(executor, options, &mut |timing, standing| {
        let closure = closure.take().expect("a task is accepted once");
        let (job, its_receipt) = erase(executor, closure, timing, standing);
        receipt = Some(its_receipt);
        job
    });
    match verdict {
        Ok(()) => Ok(receipt.expect("an accepted task has been erased")),
        Err(rejected) => Err(rejected.with(closure.expect("a refused task has not been erased"))),
    }
}

#[inline(never)]
fn offer_slowly(
    executor: &Executor,
    options: SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Rejected<()>> {
    executor.pool.admission.refresh();
    if let Some(permit) = acquire_quickly(executor, 0) {
        overload::send(permit, options, accept);
        return Ok(());
    }
    overload::admit(executor, options, accept).map_err(|cause| refuse(executor, cause))
}

/// Erases a closure whose result nobody wants.
#[inline]
pub(crate) fn plain_job(
    executor: &Executor,
    closure: impl FnOnce() + Send + 'static,
    timing: Timing,
    _: Standing,
) -> (Job, ()) {
    match executor.pool.hooks.propagation.capture() {
        None => (Job::plain(closure, timing), ()),
        Some(context) => (Job::plain(move || context.around(closure), timing), ()),
    }
}

/// Erases a closure, and makes its handle.
#[inline]
pub(crate) fn joinable_job<T: Send + 'static>(
    executor: &Executor,
    closure: impl FnOnce() -> T + Send + 'static,
    timing: Timing,
    standing: Standing,
) -> (Job, JoinHandle<T>) {
    let (task, handle) = joinable_task(executor, closure, timing, standing);
    if timing.expires != Tick::NEVER && standing == Standing::Placed {
        watch(&executor.pool, task.clone());
    }
    (Job::of(task, timing), handle)
}

/// The same, for a task that is not going straight to a queue.
#[inline]
pub(crate) fn joinable_task<T: Send + 'static>(
    executor: &Executor,
    closure: impl FnOnce() -> T + Send + 'static,
    timing: Timing,
    standing: Standing,
) -> (TaskRef, JoinHandle<T>) {
    let header = Header::new(standing, executor.target().id, timing.expires);
    let owner = Arc::clone(&executor.pool) as Arc<dyn Owner>;
    TaskRef::new(executor.pool.hooks.propagation.wrap(closure), header, owner)
}
