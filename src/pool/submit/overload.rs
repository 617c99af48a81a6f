//! What a full pool does: the policies, and forcing.

use std::fmt;

use super::acquire::{Margin, acquire, acquire_in_queue, lacks_room};
use super::permit::{Permit, SubmitOptions};
use super::wait::wait_for_permit;
use crate::config::{Limits, MAX_THREADS, Policy, RejectionHandler};
use crate::error::{Cause, JoinError, Reason, Rejected, Report};
use crate::pool::finish::{PermitGoes, finish, while_resolving};
use crate::pool::role::{Role, act_as};
use crate::pool::spawn::{Assignment, Presence, begin_overflow, end_overflow, spawn};
use crate::pool::{Executor, Pool};
use crate::stats::Fate;
use crate::sync::Arc;
use crate::task::{Claimed, Job, Owner, Standing, Task, Timing, Tombstone};
use crate::util::panic::Reentrant;

/// Erases the closure that is being offered. Calling it accepts the task.
pub(super) type Accept<'a> = &'a mut dyn FnMut(Timing, Standing) -> Job;

pub(super) fn send(permit: Permit<'_>, options: SubmitOptions<'_>, accept: Accept<'_>) {
    permit.send(options, |timing| (accept(timing, Standing::Placed), ()));
}

/// Admits a task that missed the fast path, or says why not.
pub(super) fn admit(
    pool: &Arc<Pool>,
    options: SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Cause> {
    if options.forced {
        match force(pool) {
            Ok(permit) => {
                send(permit, options, accept);
                return Ok(());
            }
            // The pool's own policy might drop the task, which its submitter has ruled out.
            Err(Cause::Limit(..)) if options.policy.is_some() => {}
            Err(cause) => return Err(cause),
        }
    }
    if let Some(policy) = options.policy {
        return admit_under(pool, policy, pool.limits(), options, accept);
    }
    let (limits, policy) = pool.settings.rules();
    let verdict = admit_under(pool, &policy, limits, options, accept);
    // If the policy has just been replaced, this drops its handler.
    pool.guard(|| drop(policy));
    verdict
}

fn force(pool: &Arc<Pool>) -> Result<Permit<'_>, Cause> {
    let (limits, extra) = (pool.limits(), pool.options.force_limit);
    let refusal = match acquire(pool, limits, Margin::Kept) {
        Err(Cause::Full { .. }) => Cause::Limit("forced tasks", extra),
        Err(failed @ Cause::SpawnFailed(_)) => failed,
        decided => return decided,
    };
    match acquire_in_queue(pool, limits.capacity + extra, Margin::Permits(0)) {
        Err(Cause::Full { .. }) => Err(refusal),
        decided => {
            pool.guard(|| drop(refusal));
            decided
        }
    }
}

fn admit_under(
    pool: &Arc<Pool>,
    policy: &Policy,
    limits: Limits,
    options: SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Cause> {
    let permit = match policy {
        Policy::Wait(timeout) => wait_for_permit(pool, *timeout),
        _ => acquire(pool, limits, Margin::Kept),
    };
    let full = match permit {
        Ok(permit) => {
            send(permit, options, accept);
            return Ok(());
        }
        Err(cause) if lacks_room(pool, &cause) => cause,
        Err(cause) => return Err(cause),
    };
    let verdict = match policy {
        Policy::AbortWithReport if full.reason() == Reason::Full => {
            Err(Cause::Report(Box::new(Report { state: pool.state(), stats: pool.stats() })))
        }
        Policy::Abort | Policy::AbortWithReport | Policy::Wait(_) => return Err(full),
        Policy::Custom(handler) => return ask(pool, &**handler, full, options, accept),
        Policy::CallerRuns => {
            run_on_caller(pool, unplaced(pool, options, accept));
            Ok(())
        }
        Policy::Discard => {
            discard(pool, unplaced(pool, options, accept));
            Ok(())
        }
        Policy::DiscardOldest => discard_oldest(pool, limits, options, accept),
        Policy::NewThread { limit } => overflow(pool, (*limit).min(MAX_THREADS), options, accept),
    };
    pool.guard(|| drop(full));
    verdict
}

fn unplaced(pool: &Pool, options: SubmitOptions<'_>, accept: Accept<'_>) -> Job {
    accept(options.timing(pool, false), Standing::Unplaced)
}

fn discard(pool: &Pool, job: Job) {
    pool.metrics.task_bypassed(Fate::Discarded);
    job.abandon(JoinError::Discarded, &pool.hooks.panics);
}

/// Accepts a job that has no place, and runs it here.
pub(crate) fn run_on_caller(pool: &Arc<Pool>, job: Job) {
    if let Some(task) = accept_outside(pool, job) {
        act_as(pool, Role::Outside, || task.run()).0.publish(&pool.hooks.panics);
    }
}

/// Counts a job that is to run outside the pool, and claims it unless it has expired.
fn accept_outside(pool: &Pool, job: Job) -> Option<Claimed> {
    if job.timing.expires.has_passed() {
        pool.metrics.task_bypassed(Fate::Expired);
        job.abandon(JoinError::Expired, &pool.hooks.panics);
        return None;
    }
    pool.metrics.task_bypassed(Fate::RanOutside);
    Some(job.claim().expect("nobody has its handle yet"))
}

fn discard_oldest(
    pool: &Arc<Pool>,
    limits: Limits,
    options: SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Cause> {
    // With no capacity, whatever is in the queue is already a worker's.
    let evicted = if limits.capacity == 0 { None } else { evict_oldest(pool) };
    let Some(victim) = evicted else {
        // The workers may have emptied the queue since it was found full.
        return admit_under(pool, &Policy::Discard, limits, options, accept);
    };
    // The new task takes over the victim's permit, so no other submitter can get between.
    while_resolving(pool, || {
        pool.metrics.permit_reused();
        send(Permit::new(pool, None), options, accept);
        if let Some(victim) = victim {
            pool.metrics.task_dequeued();
            let panics = &pool.hooks.panics;
            let discard = || victim.abandon(JoinError::Discarded, panics).publish(panics);
            finish(pool, Fate::Discarded, PermitGoes::Elsewhere, discard);
        }
    });
    Ok(())
}

/// Takes the oldest place in the queue, and its task unless that was cancelled.
fn evict_oldest(pool: &Pool) -> Option<Option<Claimed>> {
    loop {
        let job = pool.queue.evict()?;
        match job.claim() {
            Ok(task) => return Some(Some(task)),
            Err(tombstone) => {
                pool.queue.remove_tombstone(tombstone);
                if tombstone == Tombstone::Lingering {
                    return Some(None);
                }
            }
        }
    }
}

fn overflow(
    pool: &Arc<Pool>,
    limit: usize,
    options: SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Cause> {
    if !begin_overflow(pool, limit) {
        return Err(Cause::Limit("overflow threads", limit));
    }
    // Present first: either termination waits for this thread, or we see the shutdown.
    let presence = Presence::new(pool);
    let launched = if pool.admission.ctl().is_running() {
        spawn(pool, presence).map_err(Cause::SpawnFailed)
    } else {
        Err(Cause::ShutDown)
    };
    let verdict =
        launched.map(|thread| match accept_outside(pool, unplaced(pool, options, accept)) {
            Some(task) => thread.assign(Assignment::Overflow(task)),
            None => {
                thread.assign(Assignment::None);
                end_overflow(pool, || ());
            }
        });
    verdict.inspect_err(|_| end_overflow(pool, || ()))
}

fn ask(
    pool: &Arc<Pool>,
    handler: &dyn RejectionHandler,
    full: Cause,
    options: SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Cause> {
    let mut verdict = Err(full);
    let offer = Offer { pool, options, accept, verdict: &mut verdict };
    let executor = Executor { pool: Arc::clone(pool) };
    pool.hooks.panics.absorb(Reentrant::Handler.call(|| handler.rejected(&executor, offer)));
    verdict
}

/// Counts a refusal, calls `on_reject`, and builds the error.
pub(crate) fn refuse(pool: &Pool, mut cause: Cause) -> Rejected<()> {
    pool.metrics.task_rejected();
    if let Cause::Report(report) = &mut cause {
        // The report was drawn up a moment ago. It should include its own refusal.
        report.stats.rejected += 1;
    }
    let rejected = Rejected::new(Arc::clone(&pool.options.name), cause);
    if rejected.report().is_some() && pool.metrics.may_warn() {
        pool.guard(|| log::warn!(target: "ringpool", "{rejected}"));
    }
    if let Some(on_reject) = &pool.hooks.on_reject {
        pool.hooks.panics.absorb(Reentrant::OnReject.call(|| on_reject(rejected.reason())));
    }
    rejected
}

/// A task that a full pool has not accepted, shown to a [`RejectionHandler`].
///
/// Dropping the offer hands the closure back to its submitter, with `Reason::Full`.
pub struct Offer<'a> {
    pool: &'a Arc<Pool>,
    options: SubmitOptions<'a>,
    accept: Accept<'a>,
    verdict: &'a mut Result<(), Cause>,
}

impl Offer<'_> {
    /// Takes charge of the task. The submitter's call succeeds, and the pool counts it as
    /// `returned`.
    pub fn take(self) -> Task {
        *self.verdict = Ok(());
        self.pool.metrics.task_bypassed(Fate::Returned);
        let job = unplaced(self.pool, self.options, self.accept);
        Task::new(job, Arc::clone(self.pool) as Arc<dyn Owner>)
    }

    /// Offers the task to the pool again, under `policy`. What comes of that is what the
    /// submitter sees.
    pub fn apply(self, policy: Policy) {
        *self.verdict =
            admit_under(self.pool, &policy, self.pool.limits(), self.options, self.accept);
    }

    /// Takes the task and queues it in `other`, if that has room now. If not, the offer stands.
    ///
    /// Should `other` drop the task, its handle resolves as `Cancelled`.
    pub fn spill_to(self, other: &Executor) -> Result<(), Self> {
        let spill = |other: &Arc<Pool>, offer: Self, timing, _| {
            let task = offer.take();
            super::plain_job(other, move || task.run_unless_late(), timing, Standing::Placed)
        };
        super::offer(&other.pool, self, SubmitOptions::TRY, spill).map_err(Rejected::into_inner)
    }
}

impl fmt::Debug for Offer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offer").field("pool", &self.pool.options.name).finish_non_exhaustive()
    }
}
