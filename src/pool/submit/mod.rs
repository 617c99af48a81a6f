//! Taking a task in: first a place for it, and only then the closure.
//!
//! A closure is erased into a [`Job`] only once it is accepted, so a refused one goes back to the
//! caller untouched.

mod options;

mod job;
mod permit;

mod direct;

mod entry;

mod wait;

mod future;
mod overload;

pub(crate) use direct::acquire_quickly;
pub(crate) use entry::{line_up_timer, try_acquire, try_reserve};
pub(crate) use future::{submit_or_line_up, submit_or_wait};
pub(crate) use job::{joinable_job, joinable_job_with, plain_job};
pub(crate) use options::SubmitOptions;
pub use overload::Offer;
pub(crate) use overload::{refuse, run_on_caller};
pub(crate) use permit::{Permit, Reservation};
#[cfg(feature = "tower")]
pub(crate) use wait::poll_service;
pub(crate) use wait::{Spot, poll_acquire, poll_reserve, wait_for_permit};

use super::Executor;
use crate::config::{Limits, Policy};
use crate::error::{Reason, Rejected};
use crate::task::{Job, Standing, Timing};
use direct::full;
use overload::tell_on_reject;
use permit::{Accept, accepting};

/// Offers `closure` to the pool. If it is accepted, `erase` makes the job and a receipt.
#[inline]
pub(crate) fn offer<F, R>(
    executor: &Executor,
    closure: F,
    options: &SubmitOptions<'_>,
    erase: impl Fn(&Executor, F, Timing, Standing) -> (Job, R),
) -> Result<R, Rejected<F>> {
    if let Some(permit) = options.key.is_none().then(|| acquire_quickly(executor, 0)).flatten() {
        return Ok(permit.send(*options, |timing, it| erase(executor, closure, timing, it)));
    }
    // A full plain pool under `Abort` refuses here, without the cost of the slow path.
    if let Some(limits) = refuse_if_full(executor, options) {
        let subject = executor.target().subject.clone();
        return Err(Rejected::new(subject, full(&executor.pool, limits), None).with(closure));
    }
    let erase = |closure, timing, standing| erase(executor, closure, timing, standing);
    match accepting(closure, erase, |accept| offer_slowly(executor, options, accept)) {
        Ok(((), receipt)) => Ok(receipt),
        Err((rejected, closure)) => Err(rejected.with(closure)),
    }
}

/// If a plain pool is full and the policy is `Abort`, records the refusal and returns the limits.
#[inline(never)]
fn refuse_if_full(executor: &Executor, options: &SubmitOptions<'_>) -> Option<Limits> {
    let settings = &executor.target().settings;
    let aborts = options.policy.map_or(settings.aborts(), |policy| matches!(policy, Policy::Abort));
    let limits =
        settings.plain_limits().filter(|_| aborts && !options.forced && options.key.is_none());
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
    overload::admit(executor, options, accept).map_err(|cause| refuse(executor, options.key, cause))
}
