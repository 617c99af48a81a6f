//! Taking a task in: first a place for it, and only then the closure.
//!
//! A task that has a place cannot be refused any more. So a closure is erased only once it is
//! accepted, and a refused one goes back to the caller untouched.

use std::io;
use std::time::Instant;

use super::launch::{Duty, Recruit};
use super::meter::Meter;
use super::role::Role;
use super::{Policy, Pool};
use crate::ctl::{Admit, Limits, Snapshot};
use crate::error::{Cause, Rejected};
use crate::sync::{Acquire, Arc, Relaxed};
use crate::task::{Job, JoinHandle, Owner, Standing, Tick, Timing};

/// What is particular about one task.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    /// Instead of the pool's.
    pub(crate) policy: Option<&'a Policy>,
    pub(crate) start_by: Option<Instant>,
    pub(crate) forced: bool,
    /// Exempt from `max_queue_wait` and from eviction.
    pub(crate) patient: bool,
}

impl Terms<'static> {
    pub(crate) const USUAL: Self =
        Self { policy: None, start_by: None, forced: false, patient: false };
    pub(crate) const TRY: Self = Self { policy: Some(&Policy::Abort), ..Self::USUAL };
    pub(crate) const PATIENT: Self = Self { patient: true, ..Self::USUAL };
}

/// A ticket, and where its task goes. It must be passed to [`Pool::fill`].
#[must_use]
pub(crate) enum Place {
    Queue,
    FirstOn(Recruit),
}

/// The room that a caller must leave for others.
#[derive(Clone, Copy)]
pub(super) enum Margin {
    Places(usize),
    /// The places that are kept for threads in line. Those are as good as taken.
    Kept,
}

/// Erases the closure that is being offered. Calling it accepts the task.
pub(super) type Accept<'a> = &'a mut dyn FnMut(Timing, Standing) -> Job;

impl Pool {
    /// Offers `closure` on `terms`. If it is accepted, `erase` makes the job and a receipt.
    #[inline]
    pub(crate) fn offer<F, R>(
        self: &Arc<Self>,
        closure: F,
        terms: Terms<'_>,
        erase: impl Fn(&Arc<Self>, F, Timing, Standing) -> (Job, R),
    ) -> Result<R, Rejected<F>> {
        if self.take_ticket() {
            return Ok(self.fill(Place::Queue, terms, |timing| {
                erase(self, closure, timing, Standing::Placed)
            }));
        }
        let (mut closure, mut receipt) = (Some(closure), None);
        let verdict = self.offer_slowly(terms, &mut |timing, standing| {
            let closure = closure.take().expect("a task is accepted once");
            let (job, its_receipt) = erase(self, closure, timing, standing);
            receipt = Some(its_receipt);
            job
        });
        match verdict {
            Ok(()) => Ok(receipt.expect("an accepted task has been erased")),
            Err(rejected) => {
                Err(rejected.with(closure.expect("a refused task has not been erased")))
            }
        }
    }

    /// The fast path: a place in the queue, if there is one beyond those that others wait for.
    #[inline]
    fn take_ticket(&self) -> bool {
        let (limits, waiting) = (self.settings.limits(), self.lines.room.len());
        self.ctl.update(|ctl| {
            match ctl.admit(
                ctl.held(self.ledger.finished_cached()) + waiting,
                limits,
                self.options.growth,
            ) {
                (next, Admit::Queue) => (next, true),
                _ => (ctl, false),
            }
        })
    }

    #[inline(never)]
    fn offer_slowly(
        self: &Arc<Self>,
        terms: Terms<'_>,
        accept: Accept<'_>,
    ) -> Result<(), Rejected<()>> {
        self.ledger.refresh();
        if self.take_ticket() {
            self.accept_into(Place::Queue, terms, accept);
            return Ok(());
        }
        self.admit(terms, accept).map_err(|cause| self.refuse(cause))
    }

    /// Finds a place, in the queue or on a new thread, leaving `margin` for others.
    pub(super) fn reserve(
        self: &Arc<Self>,
        limits: Limits,
        margin: Margin,
    ) -> Result<Place, Cause> {
        match self.reserve_once(limits, margin) {
            // A thread that did not start is no loss if there is another, and room in the queue.
            Err(failed @ Cause::SpawnFailed(_)) => {
                match self.reserve_in_queue(limits.capacity, margin) {
                    Err(Cause::Full { .. }) => Err(failed),
                    other => {
                        self.guard(|| drop(failed));
                        other
                    }
                }
            }
            other => other,
        }
    }

    /// Whether `cause` only means that the threads there are have enough to do. A pool that cannot
    /// grow is as full as one that may not.
    pub(super) fn lacks_room(&self, cause: &Cause) -> bool {
        match cause {
            Cause::Full { .. } => true,
            Cause::SpawnFailed(_) => self.ctl.load().started() > 0,
            _ => false,
        }
    }

    /// Finds a place without starting a thread, as if the queue had this `capacity`.
    pub(super) fn reserve_in_queue(
        self: &Arc<Self>,
        capacity: usize,
        margin: Margin,
    ) -> Result<Place, Cause> {
        self.reserve_once(Limits { core: 0, max: 0, capacity }, margin)
    }

    fn reserve_once(self: &Arc<Self>, limits: Limits, margin: Margin) -> Result<Place, Cause> {
        loop {
            match self.decide(limits, margin) {
                (_, Admit::Queue) => return Ok(Place::Queue),
                (_, Admit::Start) => {
                    let recruit = self.start_worker(true).map_err(Cause::SpawnFailed)?;
                    return recruit.map(Place::FirstOn).ok_or(Cause::ShutDown);
                }
                (seen, Admit::Pending) => self.await_start(seen)?,
                (_, Admit::Full) => return Err(Cause::full(limits)),
                (_, Admit::ShutDown) => return Err(Cause::ShutDown),
            }
        }
    }

    /// Applies `admit`, and returns its verdict with the snapshot that it was reached on.
    fn decide(&self, limits: Limits, margin: Margin) -> (Snapshot, Admit) {
        loop {
            // The counts are read after `ctl`, so they cannot make the pool seem fuller than it
            // was.
            let (seen, verdict) = self.ctl.update(|ctl| {
                let held = ctl.held(self.ledger.refresh());
                let margin = match margin {
                    Margin::Places(places) => places,
                    Margin::Kept => self.kept_places(),
                };
                let (next, verdict) = ctl.admit(held + margin, limits, self.options.growth);
                (next, (ctl, verdict))
            });
            if verdict != Admit::Full {
                return (seen, verdict);
            }
            // A thread that starts without a task is room to come, so "full" would be early.
            // ORDERING: pairs with `start_bare_workers`. If its starts have ended, `ctl` shows so.
            // Loom cannot tell it from `Relaxed`: there a `SeqCst` load of `ctl` is never stale.
            if seen.starting() > 0 && self.rare.bare_starts.load(Acquire) > 0 {
                return (seen, Admit::Pending);
            }
            if self.ctl.load() == seen {
                return (seen, Admit::Full);
            }
        }
    }

    /// Waits until a thread that was starting in `seen` has started or failed.
    #[cold]
    fn await_start(&self, seen: Snapshot) -> Result<(), Cause> {
        if self.caller_is(Role::Starting) {
            let error =
                io::Error::other("the task was submitted from the start of a thread that it needs");
            return Err(Cause::SpawnFailed(error));
        }
        let no_bare_start = || seen.started() > 0 && self.rare.bare_starts.load(Relaxed) == 0;
        self.roster.wait_until(None, || self.ctl.load() != seen || no_bare_start());
        Ok(())
    }

    /// Puts the job that `make` returns in its place.
    #[inline(always)]
    pub(crate) fn fill<R>(
        &self,
        place: Place,
        terms: Terms<'_>,
        make: impl FnOnce(Timing) -> (Job, R),
    ) -> R {
        let (job, receipt) = make(self.timing(terms, matches!(place, Place::Queue)));
        self.meter.accepted();
        self.meter.enqueued();
        match place {
            Place::Queue => self.enqueue(job),
            Place::FirstOn(recruit) => recruit.assign(Duty::Work(Some(job))),
        }
        receipt
    }

    pub(super) fn accept_into(&self, place: Place, terms: Terms<'_>, accept: Accept<'_>) {
        self.fill(place, terms, |timing| (accept(timing, Standing::Placed), ()));
    }

    #[inline(always)]
    fn enqueue(&self, job: Job) {
        self.backlog.push(job, || {
            let limits = self.limits();
            limits.max + limits.capacity
        });
        self.idle.wake_one();
    }

    /// Whether anybody wants to know how long tasks wait and run.
    #[inline]
    pub(super) fn times_tasks(&self) -> bool {
        Meter::TIMES_TASKS || self.hooks.before_task.is_some() || self.hooks.after_task.is_some()
    }

    /// Reads the clock only if something needs it.
    #[inline]
    pub(super) fn timing(&self, terms: Terms<'_>, queues: bool) -> Timing {
        let max_wait = self.options.max_queue_wait.filter(|_| queues && !terms.patient);
        let now = if max_wait.is_some() || self.times_tasks() { Tick::now() } else { Tick::START };
        let too_long = max_wait.map_or(Tick::NEVER, |wait| now.after(wait));
        let too_late = terms.start_by.map_or(Tick::NEVER, Tick::at);
        Timing::new(now, too_long.min(too_late), terms.forced || terms.patient)
    }

    /// Erases a closure whose result nobody wants.
    #[inline]
    pub(crate) fn plain_job(
        self: &Arc<Self>,
        closure: impl FnOnce() + Send + 'static,
        timing: Timing,
        _: Standing,
    ) -> (Job, ()) {
        match self.capture() {
            None => (Job::plain(closure, timing), ()),
            Some(context) => (Job::plain(move || context.around(closure), timing), ()),
        }
    }

    /// Erases a closure, and makes its handle.
    #[inline]
    pub(crate) fn joinable_job<T: Send + 'static>(
        self: &Arc<Self>,
        closure: impl FnOnce() -> T + Send + 'static,
        timing: Timing,
        standing: Standing,
    ) -> (Job, JoinHandle<T>) {
        let owner = Arc::clone(self) as Arc<dyn Owner>;
        Job::joinable(self.in_context(closure), timing, standing, owner)
    }

    /// Wraps a closure in the caller's context.
    #[inline]
    pub(crate) fn in_context<F: FnOnce() -> T, T>(
        &self,
        closure: F,
    ) -> impl FnOnce() -> T + use<F, T> {
        let context = self.capture();
        move || match context {
            None => closure(),
            Some(context) => context.around(closure),
        }
    }
}
