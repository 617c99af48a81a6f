//! What a full pool does: the policies, and forcing.

use std::fmt;
use std::time::Duration;

use super::entry::{try_acquire, try_submit};
use super::job::plain_job;
use super::options::SubmitOptions;
use super::permit::{Accept, Permit, Place, reuse_direct_place};
use super::wait::{keep_pace, lacks_room, wait};
use crate::config::{MAX_THREADS, Policy, RejectionHandler};
use crate::error::{Cause, JoinError, Reason, Rejected, Report};
use crate::pool::desk::{Visit, is_direct};
use crate::pool::finish::Resolving;
use crate::pool::handle::compact;
use crate::pool::parts::{KeyRef, Taken, flow_of};
use crate::pool::spawn::overflow;
use crate::pool::stats::executor_stats;
use crate::pool::turn::Turn;
use crate::pool::{Executor, Pool};
use crate::stats::Fate;
use crate::sync::Arc;
use crate::task::{Claimed, Job, Owner, Standing, Task, Tombstone};
use crate::util::panic::Reentrant;

/// Admits a task that missed the fast path, or says why not.
pub(super) fn admit(
    executor: &Executor,
    options: &SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Cause> {
    if options.forced {
        return match try_submit(executor, options, accept) {
            // The pool's own policy might drop the task, which its submitter has ruled out.
            Err(Cause::Limit(..) | Cause::Full(_) | Cause::KeyFull(_))
                if options.policy.is_some() =>
            {
                let unforced = SubmitOptions { forced: false, no_shed: true, ..*options };
                admit(executor, &unforced, accept)
            }
            decided => decided,
        };
    }
    if let Some(permit) =
        options.key.is_none().then(|| keep_pace(executor, options.policy)).flatten()
    {
        permit.accept(*options, accept);
        return Ok(());
    }
    let full = match try_submit(executor, options, accept) {
        Err(cause) if lacks_room(&executor.pool, &cause) => cause,
        decided => return decided,
    };
    if let Some(policy) = options.policy {
        return apply(executor, policy, full, *options, accept);
    }
    let policy = executor.target().settings.policy();
    let verdict = apply(executor, &policy, full, *options, accept);
    // If the policy has just been replaced, this drops its handler.
    executor.pool.guard(|| drop(policy));
    verdict
}

/// Offers a task once more, under `policy`.
fn admit_under(
    executor: &Executor,
    policy: &Policy,
    options: SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Cause> {
    admit(executor, &SubmitOptions { policy: Some(policy), ..options }, accept)
}

/// Applies a policy to a task that has just been refused as `full`.
fn apply(
    executor: &Executor,
    policy: &Policy,
    full: Cause,
    options: SubmitOptions<'_>,
    accept: Accept<'_>,
) -> Result<(), Cause> {
    match policy {
        Policy::Wait(timeout) => wait(executor, options, *timeout, full)?.accept(options, accept),
        Policy::AbortWithReport if full.reason() != Reason::SpawnFailed => {
            let lane = Executor::of_lane(&executor.pool, executor.target().id);
            let (state, stats) = (executor.pool.state(), executor_stats(&lane));
            return Err(Cause::Report(Box::new(Report { cause: full, state, stats })));
        }
        // Any other would have a task overtake, or leave a gap.
        _ if options.is_ordered() => return Err(full),
        Policy::Abort | Policy::AbortWithReport => return Err(full),
        Policy::Custom(handler) => return ask(executor, &**handler, full, options, accept),
        Policy::CallerRuns => match Turn::take(executor, options.key) {
            Some(turn) => run_on_caller(executor, turn, unplaced(executor, options, accept)),
            None => wait(executor, options, Duration::MAX, full)?.accept(options, accept),
        },
        Policy::Discard => discard(executor, unplaced(executor, options, accept)),
        Policy::DiscardOldest => return discard_oldest(executor, &full, options, accept),
        Policy::NewThread { limit } => {
            let accept = || accept_outside(executor, unplaced(executor, options, accept));
            return overflow(executor, options.key, (*limit).min(MAX_THREADS), accept).map_err(
                |cause| {
                    match cause {
                        // The pool itself has room.
                        Some(Cause::Limit(..)) if full.reason() == Reason::KeyFull => full,
                        cause => cause.unwrap_or(full),
                    }
                },
            );
        }
    }
    Ok(())
}

fn unplaced(executor: &Executor, options: SubmitOptions<'_>, accept: Accept<'_>) -> Job {
    accept(options.timing(executor, false), Standing::Unplaced)
}

fn discard(executor: &Executor, job: Job) {
    executor.target().metrics.task_bypassed(Fate::Discarded);
    job.abandon(JoinError::Discarded, &executor.pool.hooks.panics);
}

/// Accepts a job that has no place, and runs it here.
pub(crate) fn run_on_caller(executor: &Executor, turn: Turn<'_>, job: Job) {
    if let Some(task) = accept_outside(executor, job) {
        turn.run(task);
    }
}

/// Counts a job that is to run outside the pool, and claims it unless it has expired.
fn accept_outside(executor: &Executor, job: Job) -> Option<Claimed> {
    if job.timing.expires.has_passed() {
        executor.target().metrics.task_expired(job.timing.accepted());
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
    let (pool, lane) = (&*executor.pool, executor.target());
    // Dead tasks give up their places before a live one does. A lone worker could overtake the task that a
    // compaction has in hand, so there the order of tasks comes first.
    if pool.queue.tombstones(Tombstone::Lingering) > 0 && pool.limits().max > 1 && compact(pool) {
        match try_submit(executor, &options, accept) {
            Err(cause) if lacks_room(pool, &cause) => {}
            decided => return decided,
        }
    }
    let resolving = Resolving::new(pool);
    let Some((place, victim)) = evict(executor, options.key, full.reason()) else {
        drop(resolving);
        // The workers may have emptied the queue since it was found full.
        return admit_under(executor, &Policy::Discard, options, accept);
    };
    // The new task takes over the victim's place, so no other submitter can get between.
    Permit::new(executor, place).accept(options, accept);
    if let Some(victim) = victim {
        lane.metrics.task_removed(Fate::Discarded);
        victim.abandon(JoinError::Discarded, pool.panics());
    }
    Ok(())
}

/// Takes the place of the oldest task that may be evicted, and that task unless it was dead already.
fn evict(
    executor: &Executor,
    key: Option<&KeyRef>,
    why: Reason,
) -> Option<(Place, Option<Claimed>)> {
    let (pool, lane) = (&*executor.pool, executor.target().id);
    let evict_held = |only_own| {
        Visit::to(pool).for_a_place().managing(key.is_some()).run(|dispatcher| {
            let flow = flow_of(dispatcher, lane, key);
            let (id, job) = dispatcher.evict(flow, only_own)?;
            Some((Place::Entry(id), Some(Taken::from(job).task)))
        })
    };
    let own = key.and_then(|_| evict_held(true));
    if own.is_some() || why == Reason::KeyFull {
        return own;
    }
    // Tasks in the ring are older than any that the dispatcher holds.
    match evict_from_ring(pool) {
        Some(victim) => Some((reuse_direct_place(executor, key), victim.ok())),
        None if !pool.queue.is_empty() || (key.is_none() && is_direct(pool)) => None,
        None => evict_held(false),
    }
}

/// Takes the oldest place in the ring. The error is that its task was dead.
fn evict_from_ring(pool: &Pool) -> Option<Result<Claimed, Tombstone>> {
    // With no capacity, whatever is in the ring is already a worker's.
    while pool.limits().capacity > 0 {
        let claimed = pool.queue.evict()?.claim();
        if let Err(tombstone) = claimed {
            pool.queue.remove_tombstone(tombstone);
        }
        if !matches!(claimed, Err(Tombstone::Freed)) {
            return Some(claimed);
        }
    }
    None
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

/// Counts a refusal, calls `on_reject`, and builds the error.
pub(crate) fn refuse(executor: &Executor, key: Option<&KeyRef>, mut cause: Cause) -> Rejected<()> {
    let (pool, reason) = (&executor.pool, cause.reason());
    executor.target().metrics.task_rejected(reason);
    if let Some(key) = key {
        key.refused.add(1);
    }
    let lane = executor.target();
    match &mut cause {
        // The report was drawn up a moment ago. It should include its own refusal.
        Cause::Report(report) => report.stats.rejected += 1,
        Cause::Limit(limit) => limit.note(lane.settings.target_delay(), pool.unused_permits(lane)),
        _ => {}
    }
    let of_lane = || {
        lane.settings.target_delay().map(|target| lane.gauges.get().retry_after.unwrap_or(target))
    };
    let retry_after = if reason == Reason::Full { of_lane() } else { cause.keys_retry_after() };
    let rejected = Rejected::new(lane.subject.clone(), cause, retry_after);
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
        // The place comes first, since taking the task runs user code.
        let Ok(permit) = try_acquire(other).map_err(|cause| refuse(other, None, cause)) else {
            return Err(self);
        };
        let task = self.take();
        let label = task.label();
        permit.send(SubmitOptions::DEFAULT, |timing, standing| {
            let (job, ()) = plain_job(other, || task.run_unless_late(), timing, standing);
            (if let Some(label) = label { job.labelled(label) } else { job }, ())
        });
        Ok(())
    }
}

impl fmt::Debug for Offer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offer")
            .field("pool", &self.executor.pool.options.name)
            .finish_non_exhaustive()
    }
}
