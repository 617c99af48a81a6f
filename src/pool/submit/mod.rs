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
pub(crate) use wait::{poll_acquire, wait_for_permit};

use super::Pool;
use crate::error::Rejected;
use crate::sync::Arc;
use crate::task::{Job, JoinHandle, Owner, Standing, Timing};
use acquire::acquire_quickly;
use overload::Accept;

/// Offers `closure` to the pool. If it is accepted, `erase` makes the job and a receipt.
#[inline]
pub(crate) fn offer<F, R>(
    pool: &Arc<Pool>,
    closure: F,
    options: SubmitOptions<'_>,
    erase: impl Fn(&Arc<Pool>, F, Timing, Standing) -> (Job, R),
) -> Result<R, Rejected<F>> {
    if let Some(permit) = acquire_quickly(pool) {
        return Ok(permit.send(options, |timing| erase(pool, closure, timing, Standing::Placed)));
    }
    let (mut closure, mut receipt) = (Some(closure), None);
    let verdict = offer_slowly(pool, options, &mut |timing, standing| {
        let closure = closure.take().expect("a task is accepted once");
        let (job, its_receipt) = erase(pool, closure, timing, standing);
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
    pool: &Arc<Pool>,
    options: SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Rejected<()>> {
    pool.admission.refresh();
    if let Some(permit) = acquire_quickly(pool) {
        overload::send(permit, options, accept);
        return Ok(());
    }
    overload::admit(pool, options, accept).map_err(|cause| refuse(pool, cause))
}

/// Erases a closure whose result nobody wants.
#[inline]
pub(crate) fn plain_job(
    pool: &Arc<Pool>,
    closure: impl FnOnce() + Send + 'static,
    timing: Timing,
    _: Standing,
) -> (Job, ()) {
    match pool.hooks.propagation.capture() {
        None => (Job::plain(closure, timing), ()),
        Some(context) => (Job::plain(move || context.around(closure), timing), ()),
    }
}

/// Erases a closure, and makes its handle.
#[inline]
pub(crate) fn joinable_job<T: Send + 'static>(
    pool: &Arc<Pool>,
    closure: impl FnOnce() -> T + Send + 'static,
    timing: Timing,
    standing: Standing,
) -> (Job, JoinHandle<T>) {
    let owner = Arc::clone(pool) as Arc<dyn Owner>;
    Job::joinable(pool.hooks.propagation.wrap(closure), timing, standing, owner)
}
