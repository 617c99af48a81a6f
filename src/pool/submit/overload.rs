//! What a full pool does: the policies, and forcing.

use std::fmt;
use std::time::Duration;

use super::acquire::{acquire_in_queue, lacks_room, try_acquire};
use super::job::plain_job;
use super::keyed::{acquire_under, wait_under};
use super::permit::{Permit, SubmitOptions};
use super::wait::wait_for_permit;
use crate::config::{MAX_THREADS, Policy, RejectionHandler};
use crate::error::{Cause, JoinError, Reason, Rejected, Report};
use crate::pool::finish::{PermitGoes, finish, remove_tombstone, while_resolving};
use crate::pool::hand_over::hand_over_if_waited_for;
use crate::pool::handle::drop_token;
use crate::pool::keys;
use crate::pool::role::{Role, act_as};
use crate::pool::spawn::overflow;
use crate::pool::stats::executor_stats;
use crate::pool::{Executor, Pool};
use crate::state::mailbox::Mailbox;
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
    executor: &Executor,
    options: SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Cause> {
    if options.forced {
        match force(executor) {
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
        return admit_under(executor, policy, options, accept);
    }
    let policy = executor.target().settings.policy();
    let verdict = admit_under(executor, &policy, options, accept);
    // If the policy has just been replaced, this drops its handler.
    executor.pool.guard(|| drop(policy));
    verdict
}

fn force(executor: &Executor) -> Result<Permit<'_>, Cause> {
    let (limits, extra) = (executor.target().settings.limits(), executor.pool.options.force_limit);
    let refusal = match try_acquire(executor) {
        Err(Cause::Full { .. }) => Cause::Limit("forced tasks", extra),
        Err(failed @ Cause::SpawnFailed(_)) => failed,
        decided => return decided,
    };
    // It passes the waiters, whose permits are taken but not in use.
    match acquire_in_queue(executor, limits.capacity + extra + executor.target().waiters.len()) {
        Err(Cause::Full { .. }) => Err(refusal),
        decided => decided,
    }
}

fn admit_under(
    executor: &Executor,
    policy: &Policy,
    options: SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Cause> {
    let acquired = match (policy, options.key) {
        (Policy::Wait(timeout), None) => {
            wait_for_permit(executor, *timeout).map(|permit| (permit, None))
        }
        (_, None) => try_acquire(executor).map(|permit| (permit, None)),
        (Policy::Wait(timeout), Some(key)) => {
            wait_under(executor, key, *timeout).map(|(permit, pass)| (permit, Some(pass)))
        }
        (_, Some(key)) => acquire_under(executor, key).map(|(permit, pass)| (permit, Some(pass))),
    };
    let full = match acquired {
        Ok((permit, _pass)) => {
            send(permit, options, accept);
            return Ok(());
        }
        Err(cause) if lacks_room(&executor.pool, &cause) => cause,
        Err(cause) => return Err(cause),
    };
    match policy {
        Policy::AbortWithReport if full.reason() != Reason::SpawnFailed => {
            let (state, stats, dead) =
                (executor.pool.state(), executor_stats(executor), executor.target().dead_tasks());
            Err(Cause::Report(Box::new(Report { reason: full.reason(), state, stats, dead })))
        }
        // Any other would have a task overtake, or leave a gap.
        _ if options.is_ordered() => Err(full),
        Policy::Abort | Policy::AbortWithReport | Policy::Wait(_) => Err(full),
        Policy::Custom(handler) => ask(executor, &**handler, full, options, accept),
        Policy::CallerRuns => {
            run_on_caller(executor, unplaced(executor, options, accept));
            Ok(())
        }
        Policy::Discard => {
            discard(executor, unplaced(executor, options, accept));
            Ok(())
        }
        Policy::DiscardOldest => discard_oldest(executor, &full, options, accept),
        Policy::NewThread { limit } => overflow(executor, (*limit).min(MAX_THREADS), || {
            accept_outside(executor, unplaced(executor, options, accept))
        })
        .map_err(|cause| match (cause, full) {
            // The pool itself has room.
            (Cause::Limit(..), full @ Cause::KeyFull(_)) => full,
            (cause, _) => cause,
        }),
    }
}

fn unplaced(executor: &Executor, options: SubmitOptions<'_>, accept: Accept<'_>) -> Job {
    accept(options.timing(executor, false), Standing::Unplaced)
}

fn discard(executor: &Executor, job: Job) {
    executor.target().metrics.task_bypassed(Fate::Discarded);
    job.abandon(JoinError::Discarded, &executor.pool.hooks.panics);
}

/// Accepts a job that has no place, and runs it here.
pub(crate) fn run_on_caller(executor: &Executor, job: Job) {
    if let Some(task) = accept_outside(executor, job) {
        act_as(&executor.pool, Role::Outside, || task.run()).0.publish(&executor.pool.hooks.panics);
    }
}

/// Counts a job that is to run outside the pool, and claims it unless it has expired.
fn accept_outside(executor: &Executor, job: Job) -> Option<Claimed> {
    if job.timing.expires.has_passed() {
        executor.target().metrics.task_bypassed(Fate::Expired);
        job.abandon(JoinError::Expired, &executor.pool.hooks.panics);
        return None;
    }
    executor.target().metrics.task_bypassed(Fate::RanOutside);
    Some(job.claim().expect("nobody has its handle yet"))
}

fn discard_oldest(
    executor: &Executor,
    full: &Cause,
    options: SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Cause> {
    let evicted = match options.key {
        // A key that is over its share takes no place from another.
        Some(key) if key.waiting() > 0 || full.reason() == Reason::KeyFull => {
            evict_from_key(executor, key)
        }
        // With no capacity, whatever is in the queue is already a worker's.
        _ if executor.target().settings.limits().capacity == 0 => None,
        _ => evict_oldest(executor),
    };
    let Some(victim) = evicted else {
        // The workers may have emptied the queue since it was found full.
        return admit_under(executor, &Policy::Discard, options, accept);
    };
    // The new task takes over the victim's permit, so no other submitter can get between.
    while_resolving(&executor.pool, || {
        executor.target().metrics.permit_reused();
        send(Permit::new(executor, None), options, accept);
        if let Some(victim) = victim {
            executor.target().metrics.task_dequeued();
            executor.target().task_is_taken_out();
            let panics = &executor.pool.hooks.panics;
            let discard = || victim.abandon(JoinError::Discarded, panics).publish(panics);
            finish(
                &executor.pool,
                executor.target(),
                Fate::Discarded,
                PermitGoes::Elsewhere,
                discard,
            );
        }
    });
    Ok(())
}

/// The same for a key's oldest task.
fn evict_from_key(executor: &Executor, key: &Arc<Mailbox>) -> Option<Option<Claimed>> {
    let (jobs, effect) = key.evict();
    keys::apply(&executor.pool, executor.target(), key, effect);
    let victim = jobs.into_iter().find_map(|job| job.claim().ok())?;
    keys::task_is_gone(&executor.pool, executor.target(), key);
    hand_over_if_waited_for(&executor.pool, executor.target());
    Some(Some(victim))
}

/// Takes the oldest place in the queue, and its task unless that was cancelled.
fn evict_oldest(executor: &Executor) -> Option<Option<Claimed>> {
    let (pool, lane) = (&executor.pool, executor.target());
    loop {
        let job = lane.queue.evict()?;
        let tombstone = if job.is_token() {
            let mailbox = Mailbox::from_any(job.into_mailbox()?);
            let victim = evict_from_key(executor, &mailbox);
            let tombstone = drop_token(pool, lane, &mailbox);
            // If it has another token, to go on would only meet that.
            if victim.is_some() || mailbox.waiting() > 0 || mailbox.has_token() {
                tombstone.into_iter().for_each(|it| remove_tombstone(pool, lane, it));
                return victim;
            }
            let Some(tombstone) = tombstone else { continue };
            tombstone
        } else {
            match job.claim() {
                Ok(task) => return Some(Some(task)),
                Err(tombstone) => tombstone,
            }
        };
        lane.queue.remove_tombstone(tombstone);
        if tombstone == Tombstone::Lingering {
            return Some(None);
        }
    }
}

fn ask(
    executor: &Executor,
    handler: &dyn RejectionHandler,
    full: Cause,
    options: SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Cause> {
    let mut verdict = Err(full);
    let offer = Offer { executor, options, accept, verdict: &mut verdict };
    executor
        .pool
        .hooks
        .panics
        .absorb(Reentrant::Handler.call(|| handler.rejected(executor, offer)));
    verdict
}

/// How long the backlog of a full lane will take, if it has a target delay.
#[inline]
fn retry_after(executor: &Executor) -> Option<Duration> {
    let lane = executor.target();
    let target = lane.settings.target_delay()?;
    let backlog = lane.queue.len() + lane.keys.unseen() + lane.waiters.len();
    Some(lane.delay.time_for(backlog.max(1)).unwrap_or(target))
}

/// Counts a refusal, calls `on_reject`, and builds the error.
pub(crate) fn refuse(executor: &Executor, mut cause: Cause) -> Rejected<()> {
    let (pool, reason) = (&executor.pool, cause.reason());
    executor.target().metrics.task_rejected(reason);
    if let Cause::Report(report) = &mut cause {
        // The report was drawn up a moment ago. It should include its own refusal.
        report.stats.rejected += 1;
    }
    let retry_after = retry_after(executor).filter(|_| reason == Reason::Full);
    let rejected = Rejected::new(Arc::clone(&pool.options.name), cause, retry_after);
    if rejected.report().is_some() && executor.target().metrics.may_warn() {
        pool.guard(|| log::warn!(target: "ringpool", "{rejected}"));
    }
    tell_on_reject(pool, reason);
    rejected
}

#[inline]
pub(super) fn tell_on_reject(pool: &Pool, reason: Reason) {
    if let Some(on_reject) = &pool.hooks.on_reject {
        pool.hooks.panics.absorb(Reentrant::OnReject.call(|| on_reject(reason)));
    }
}

/// A task that a full pool has not accepted, shown to a [`RejectionHandler`].
///
/// Dropping the offer hands the closure back to its submitter, with the reason that the pool refused
/// it for: `Full`, `KeyFull` or `SpawnFailed`.
pub struct Offer<'a> {
    executor: &'a Executor,
    options: SubmitOptions<'a>,
    accept: Accept<'a>,
    verdict: &'a mut Result<(), Cause>,
}

impl Offer<'_> {
    /// Takes charge of the task. The submitter's call succeeds, and the pool counts it as
    /// `returned`.
    pub fn take(self) -> Task {
        *self.verdict = Ok(());
        self.executor.target().metrics.task_bypassed(Fate::Returned);
        let job = unplaced(self.executor, self.options, self.accept);
        Task::new(job, Arc::clone(&self.executor.pool) as Arc<dyn Owner>)
    }

    /// Offers the task to the pool again, under `policy`. What comes of that is what the
    /// submitter sees.
    pub fn apply(self, policy: Policy) {
        *self.verdict = admit_under(self.executor, &policy, self.options, self.accept);
    }

    /// Takes the task and queues it in `other`, if that has room now. If not, the offer stands.
    ///
    /// Should `other` drop the task, its handle resolves as `Cancelled`.
    ///
    /// # Errors
    /// This offer, if `other` refuses.
    pub fn spill_to(self, other: &Executor) -> Result<(), Self> {
        let spill = |other: &Executor, offer: Self, timing, _| {
            let task = offer.take();
            let label = task.label();
            let (job, ()) = plain_job(other, || task.run_unless_late(), timing, Standing::Placed);
            (if let Some(label) = label { job.labelled(label) } else { job }, ())
        };
        super::offer(other, self, &SubmitOptions::TRY, spill).map_err(Rejected::into_inner)
    }
}

impl fmt::Debug for Offer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offer")
            .field("pool", &self.executor.pool.options.name)
            .finish_non_exhaustive()
    }
}
