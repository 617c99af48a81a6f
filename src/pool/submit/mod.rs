//! Taking a task in: first a permit for it, and only then the closure.
//!
//! A closure is erased into a [`Job`] only once it is accepted, so a refused one goes back to the
//! caller untouched.

mod permit;

mod acquire;
mod job;

mod wait;

mod keyed;

mod future;
mod overload;

pub(crate) use acquire::{acquire_quickly, try_acquire};
pub(crate) use future::submit_or_wait;
pub(crate) use job::{joinable_job, joinable_job_with, plain_job};
pub use overload::Offer;
pub(crate) use overload::{refuse, run_on_caller};
pub(crate) use permit::{Permit, SubmitOptions};
pub(crate) use wait::{PermitWaiter, Turn, poll_acquire, poll_reserve, wait_for_permit};

use super::Executor;
use crate::config::{Limits, Policy};
use crate::error::{Reason, Rejected};
use crate::sync::Arc;
use crate::task::{Job, Standing, Timing};
use acquire::full;
use overload::{Accept, tell_on_reject};

/// Offers `closure` to the pool. If it is accepted, `erase` makes the job and a receipt.
#[inline]
pub(crate) fn offer<F, R>(
    executor: &Executor,
    closure: F,
    options: &SubmitOptions<'_>,
    erase: impl Fn(&Executor, F, Timing, Standing) -> (Job, R),
) -> Result<R, Rejected<F>> {
    if let Some(permit) = options.key.is_none().then(|| acquire_quickly(executor, 0)).flatten() {
        return Ok(
            permit.send(*options, |timing| erase(executor, closure, timing, Standing::Placed))
        );
    }
    // A full plain pool under `Abort` refuses here, without the cost of the slow path.
    if let Some(limits) = refuse_if_full(executor, options) {
        let name = Arc::clone(&executor.pool.options.name);
        return Err(Rejected::new(name, full(executor, limits), None).with(closure));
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

/// If a plain pool is full and the policy is `Abort`, records the refusal and returns the limits.
#[inline(never)]
fn refuse_if_full(executor: &Executor, options: &SubmitOptions<'_>) -> Option<Limits> {
    let settings = &executor.target().settings;
    let aborts = options.policy.map_or(settings.aborts(), |policy| matches!(policy, Policy::Abort));
    let limits = settings.plain_limits().filter(|_| aborts && !options.forced);
    let limits = limits.filter(|&limits| executor.pool.admission.is_full(limits))?;
    executor.target().metrics.task_rejected(Reason::Full);
    tell_on_reject(&executor.pool, Reason::Full);
    Some(limits)
}

#[inline(never)]
fn offer_slowly(
    executor: &Executor,
    options: &SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Rejected<()>> {
    overload::admit(executor, *options, accept).map_err(|cause| refuse(executor, cause))
}
