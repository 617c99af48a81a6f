//! What a full pool does: the policies, and forcing.

use std::fmt;
use std::time::Duration;

use super::admission::{Accept, Margin};
use super::hooks::Reentrant;
use super::launch::{Duty, Presence};
use super::ledger::Fate;
use super::role::Role;
use super::{Event, Executor, Place, Policy, Pool, RejectionHandler, Terms};
use crate::ctl::{Limits, MAX_THREADS};
use crate::error::{Cause, Reason, Rejected, Report};
use crate::sync::{self, Arc, Relaxed};
use crate::task::{Claimed, Job, JoinError, Owner, Standing, Task, Tombstone};

impl Pool {
    /// Admits a task that missed the fast path, or says why not.
    pub(super) fn admit(
        self: &Arc<Self>,
        terms: Terms<'_>,
        accept: Accept<'_>,
    ) -> Result<(), Cause> {
        if terms.forced {
            match self.force() {
                Ok(place) => {
                    self.accept_into(place, terms, accept);
                    return Ok(());
                }
                // The pool's own policy might drop the task, which its submitter has ruled out.
                Err(Cause::Limit(..)) if terms.policy.is_some() => {}
                Err(cause) => return Err(cause),
            }
        }
        if let Some(policy) = terms.policy {
            return self.admit_under(policy, self.limits(), terms, accept);
        }
        let (limits, policy) = self.settings.rules();
        let verdict = self.admit_under(&policy, limits, terms, accept);
        // If the policy has just been replaced, this drops its handler.
        self.guard(|| drop(policy));
        verdict
    }

    fn force(self: &Arc<Self>) -> Result<Place, Cause> {
        let (limits, extra) = (self.limits(), self.options.force_limit);
        let refusal = match self.reserve(limits, Margin::Kept) {
            Err(Cause::Full { .. }) => Cause::Limit("forced tasks", extra),
            Err(failed @ Cause::SpawnFailed(_)) => failed,
            decided => return decided,
        };
        match self.reserve_in_queue(limits.capacity + extra, Margin::Places(0)) {
            Err(Cause::Full { .. }) => Err(refusal),
            decided => {
                self.guard(|| drop(refusal));
                decided
            }
        }
    }

    fn admit_under(
        self: &Arc<Self>,
        policy: &Policy,
        limits: Limits,
        terms: Terms<'_>,
        accept: Accept<'_>,
    ) -> Result<(), Cause> {
        let place = match policy {
            Policy::Wait(timeout) => self.wait_for_place(*timeout),
            _ => self.reserve(limits, Margin::Kept),
        };
        let full = match place {
            Ok(place) => {
                self.accept_into(place, terms, accept);
                return Ok(());
            }
            Err(cause) if self.lacks_room(&cause) => cause,
            Err(cause) => return Err(cause),
        };
        let verdict = match policy {
            Policy::AbortWithReport if full.reason() == Reason::Full => {
                Err(Cause::Report(Box::new(Report { state: self.state(), stats: self.stats() })))
            }
            Policy::Abort | Policy::AbortWithReport | Policy::Wait(_) => return Err(full),
            Policy::Custom(handler) => return self.ask(&**handler, full, terms, accept),
            Policy::CallerRuns => {
                self.run_on_caller(self.unplaced(terms, accept));
                Ok(())
            }
            Policy::Discard => {
                self.discard(self.unplaced(terms, accept));
                Ok(())
            }
            Policy::DiscardOldest => self.discard_oldest(limits, terms, accept),
            Policy::NewThread { limit } => self.overflow((*limit).min(MAX_THREADS), terms, accept),
        };
        self.guard(|| drop(full));
        verdict
    }

    fn unplaced(&self, terms: Terms<'_>, accept: Accept<'_>) -> Job {
        accept(self.timing(terms, false), Standing::Unplaced)
    }

    fn discard(&self, job: Job) {
        self.count_unplaced(Fate::Discarded);
        job.abandon(JoinError::Discarded, self);
    }

    /// Accepts a job that has no place, and runs it here.
    pub(crate) fn run_on_caller(self: &Arc<Self>, job: Job) {
        if let Some(task) = self.accept_outside(job) {
            self.act_as(Role::Outside, || task.run()).0.publish(&**self);
        }
    }

    /// Counts a job that is to run outside the pool, and claims it unless it has expired.
    fn accept_outside(&self, job: Job) -> Option<Claimed> {
        if job.timing.expires.has_passed() {
            self.count_unplaced(Fate::Expired);
            job.abandon(JoinError::Expired, self);
            return None;
        }
        self.count_unplaced(Fate::RanOutside);
        Some(job.claim().expect("nobody has its handle yet"))
    }

    fn discard_oldest(
        self: &Arc<Self>,
        limits: Limits,
        terms: Terms<'_>,
        accept: Accept<'_>,
    ) -> Result<(), Cause> {
        // With no capacity, whatever is in the queue is already a worker's.
        let evicted = if limits.capacity == 0 { None } else { self.evict_oldest() };
        let Some(victim) = evicted else {
            // The workers may have emptied the queue since it was found full.
            return self.admit_under(&Policy::Discard, limits, terms, accept);
        };
        // The new task takes over the victim's ticket, so no other submitter can get between.
        self.while_settling(|| {
            self.count_unticketed();
            self.accept_into(Place::Queue, terms, accept);
            if let Some(victim) = victim {
                self.meter.dequeued();
                self.count(Fate::Discarded);
                victim.abandon(JoinError::Discarded, &**self).publish(&**self);
            }
        });
        Ok(())
    }

    /// Takes the oldest place in the queue, and its task unless that was cancelled.
    fn evict_oldest(&self) -> Option<Option<Claimed>> {
        loop {
            let job = self.backlog.evict()?;
            match job.claim() {
                Ok(task) => return Some(Some(task)),
                Err(tombstone) => {
                    self.ledger.remove_tombstone(tombstone);
                    if tombstone == Tombstone::Lingering {
                        return Some(None);
                    }
                }
            }
        }
    }

    fn overflow(
        self: &Arc<Self>,
        limit: usize,
        terms: Terms<'_>,
        accept: Accept<'_>,
    ) -> Result<(), Cause> {
        let one_more = |threads| (threads < limit).then_some(threads + 1);
        if self.rare.overflow.fetch_update(Relaxed, Relaxed, one_more).is_err() {
            return Err(Cause::Limit("overflow threads", limit));
        }
        let stripe = self.ledger.stripe(0);
        stripe.begin_settling();
        // Present first: either termination waits for this thread, or we see the shutdown.
        let presence = Presence::new(self);
        let launched = if self.ctl.load().is_running() {
            self.launch(presence).map_err(Cause::SpawnFailed)
        } else {
            Err(Cause::ShutDown)
        };
        let verdict =
            launched.map(|recruit| match self.accept_outside(self.unplaced(terms, accept)) {
                Some(task) => recruit.assign(Duty::Overflow(task)),
                None => {
                    recruit.assign(Duty::None);
                    self.end_overflow(|| ());
                }
            });
        verdict.inspect_err(|_| self.end_overflow(|| ()))
    }

    /// The work of an overflow thread.
    pub(super) fn run_overflow(self: &Arc<Self>, task: Claimed) {
        let (mut ended, _) = self.act_as(Role::Outside, || task.run());
        ended.tidy(&**self);
        self.end_overflow(|| ended.publish(&**self));
    }

    /// Frees an overflow thread's share of the limit before `publish` lets anybody know.
    fn end_overflow(&self, publish: impl FnOnce()) {
        self.rare.overflow.fetch_sub(1, Relaxed);
        publish();
        self.ledger.stripe(0).end_settling();
        self.serve(Event::Idle);
    }

    fn ask(
        self: &Arc<Self>,
        handler: &dyn RejectionHandler,
        full: Cause,
        terms: Terms<'_>,
        accept: Accept<'_>,
    ) -> Result<(), Cause> {
        let mut verdict = Err(full);
        let offer = Offer { pool: self, terms, accept, verdict: &mut verdict };
        let executor = Executor { pool: Arc::clone(self) };
        self.absorb(Reentrant::Handler.call(|| handler.rejected(&executor, offer)));
        verdict
    }

    /// Logs a refusal, unless this pool has logged one within the last second.
    pub(super) fn warn_now_and_then(&self, rejected: &Rejected<()>) {
        let now = sync::now().saturating_duration_since(sync::epoch());
        let next = (now + Duration::from_secs(1)).as_nanos() as u64;
        let if_due = |due| (now.as_nanos() >= u128::from(due)).then_some(next);
        if self.rare.next_warning.fetch_update(Relaxed, Relaxed, if_due).is_ok() {
            self.guard(|| log::warn!(target: "ringpool", "{rejected}"));
        }
    }
}

/// A task that a full pool has not accepted, shown to a [`RejectionHandler`].
///
/// Dropping the offer hands the closure back to its submitter, with `Reason::Full`.
pub struct Offer<'a> {
    pool: &'a Arc<Pool>,
    terms: Terms<'a>,
    accept: Accept<'a>,
    verdict: &'a mut Result<(), Cause>,
}

impl Offer<'_> {
    /// Takes charge of the task. The submitter's call succeeds, and the pool counts it as
    /// `returned`.
    pub fn take(self) -> Task {
        *self.verdict = Ok(());
        self.pool.count_unplaced(Fate::Returned);
        let job = self.pool.unplaced(self.terms, self.accept);
        Task::new(job, Arc::clone(self.pool) as Arc<dyn Owner>)
    }

    /// Offers the task to the pool again, under `policy`. What comes of that is what the
    /// submitter sees.
    pub fn apply(self, policy: Policy) {
        *self.verdict = self.pool.admit_under(&policy, self.pool.limits(), self.terms, self.accept);
    }

    /// Takes the task and queues it in `other`, if that has room now. If not, the offer stands.
    ///
    /// Should `other` drop the task, its handle resolves as `Cancelled`.
    pub fn spill_to(self, other: &Executor) -> Result<(), Self> {
        let spill = |other: &Arc<Pool>, offer: Self, timing, _| {
            let task = offer.take();
            other.plain_job(move || task.run_unless_late(), timing, Standing::Placed)
        };
        other.pool.offer(self, Terms::TRY, spill).map_err(Rejected::into_inner)
    }
}

impl fmt::Debug for Offer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offer").field("pool", &self.pool.options.name).finish_non_exhaustive()
    }
}
