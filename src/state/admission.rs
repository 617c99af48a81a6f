//! The permits: how many have been given out, and how many have come back.
//!
//! The first count is in `ctl`. The second is spread over cache lines, so that workers do not
//! contend, and is summed only when a cached sum no longer shows room. The two cannot be read at
//! one instant, and the order of reading decides which way the difference errs:
//!
//! | Read first | `in_flight` may be too | So it can prove that |
//! |---|---|---|
//! | The finished count: [`Admission::load`] | high | there is room, or the pool is idle |
//! | `ctl`: [`Admission::update`] | low | the pool was full |

use crossbeam_utils::CachePadded;

use super::ctl::{Admit, Ctl, Leave, Snapshot, Stay};
use crate::config::{Growth, Limits};
use crate::stats::RunState;
use crate::sync::{self, Acquire, AtomicU64, AtomicUsize, Relaxed, Release, SeqCst, Tally};

const STRIPES: usize = 2 * sync::STRIPES;

pub(crate) struct Admission {
    ctl: CachePadded<Ctl>,
    stripes: [CachePadded<Stripe>; STRIPES],
    /// A past value of `finished`. Since that never falls, this is always safe to admit on.
    cached: CachePadded<AtomicU64>,
    slow_path: CachePadded<SlowPath>,
}

#[derive(Default)]
struct SlowPath {
    /// Permits that came back other than by their task's completing.
    released: AtomicU64,
    /// Starting threads that will bring a first task, which has no permit yet. It is never too high.
    first_tasks: AtomicUsize,
    /// Calls to `shutdown_now`.
    stops: Tally,
}

/// The counts of the few workers that share one cache line.
#[derive(Default)]
pub(crate) struct Stripe {
    /// One addition both counts the usual outcome and returns its permit.
    completed: AtomicU64,
    /// Tasks whose permit may be back, but whose handle may not have resolved.
    resolving: AtomicU64,
}

impl Stripe {
    #[inline]
    pub(crate) fn complete(&self) {
        // ORDERING: pairs with `Admission::finished`: whoever sees the permit back sees the task's
        // work. It is `SeqCst` so that the caller can look for waiters without a fence.
        self.completed.fetch_add(1, SeqCst);
    }

    /// Keeps the pool from seeming idle until `end_resolving`. Call it before the permit returns.
    #[inline]
    pub(crate) fn begin_resolving(&self) {
        self.resolving.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(crate) fn end_resolving(&self) {
        // ORDERING: pairs with `Admission::resolving`: whoever sees the count fall sees the handle
        // resolved. It is `SeqCst` so that the caller can look for waiters without a fence.
        self.resolving.fetch_sub(1, SeqCst);
    }
}

/// What [`Admission::admit`] does where the task needs a new thread.
#[derive(Clone, Copy)]
pub(crate) enum OnStart {
    /// Reserves it. While others wait, it says `Pending` or `Full` instead.
    Reserve,
    /// Says `Pending`, for a caller that cannot wait for the start.
    Decline,
}

/// `ctl`, and the permits that were in flight then or a moment before.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) ctl: Snapshot,
    pub(crate) in_flight: usize,
    /// Permits ever given out.
    pub(crate) admitted: u64,
}

impl Admission {
    pub(crate) fn new(is_managed: bool) -> Self {
        Self {
            ctl: Ctl::new(Snapshot::running(0).set_managed(is_managed)).into(),
            stripes: std::array::from_fn(|_| CachePadded::default()),
            cached: CachePadded::default(),
            slow_path: CachePadded::default(),
        }
    }

    #[inline]
    pub(crate) fn ctl(&self) -> Snapshot {
        self.ctl.load()
    }

    pub(crate) fn load(&self) -> Load {
        let (finished, ctl) = (self.finished(), self.ctl.load());
        Load { ctl, in_flight: ctl.in_flight(finished), admitted: ctl.admitted(finished) }
    }

    /// Permits ever given out. It reads no worker's cache line.
    pub(crate) fn admitted(&self) -> u64 {
        // ORDERING: pairs with `refresh`. `ctl` must be no older than the count, or it would wrap.
        let finished = self.cached.load(Acquire);
        self.ctl.load().admitted(finished)
    }

    /// Whether the only permits in flight are `reserved`, and the handles of the tasks that had one
    /// have resolved.
    pub(crate) fn is_idle(&self, reserved: impl FnOnce() -> usize) -> bool {
        // In this order, every permit that is counted as reserved is counted as in flight.
        let (finished, reserved) = (self.finished(), reserved());
        self.ctl.load().in_flight(finished) == reserved && self.resolving() == 0
    }

    /// Tasks whose permit may be back, and whose handle may not have resolved. Read it after the permits.
    pub(crate) fn resolving(&self) -> usize {
        // ORDERING: pairs with `Stripe::end_resolving`.
        self.stripes.iter().map(|stripe| stripe.resolving.load(Acquire)).sum::<u64>() as usize
    }

    /// The fast path: a permit for the queue, if the cached count shows one.
    #[inline]
    pub(crate) fn try_admit(&self, limits: Limits, growth: Growth) -> bool {
        self.ctl.update(|ctl| {
            match ctl.admit(ctl.in_flight(self.cached.load(Relaxed)), limits, growth) {
                (next, Admit::Queue) if ctl.started() <= limits.max => (next, true),
                _ => (ctl, false),
            }
        })
    }

    /// Whether the pool is running, has all its threads, and was full at some instant of the call.
    #[inline]
    pub(crate) fn is_full(&self, limits: Limits) -> bool {
        let ctl = self.ctl.load();
        (ctl.is_direct() && ctl.started() == limits.max && ctl.starting() == 0)
            && ctl.in_flight(self.refresh()) >= limits.max + limits.capacity
            && self.ctl.load() == ctl
    }

    /// Decides on one task by fresh counts. Returns the snapshot that the verdict was reached on.
    pub(crate) fn admit(
        &self,
        limits: Limits,
        growth: Growth,
        on_start: OnStart,
        has_waiters: impl Fn() -> bool,
    ) -> (Snapshot, Admit) {
        self.decide(|ctl, in_flight| {
            let has_place = || in_flight + self.first_tasks() < limits.max + limits.capacity;
            let has_excess = (1..ctl.started()).contains(&limits.max);
            match (ctl.admit(in_flight, limits, growth), on_start) {
                // A new thread is owed to the first waiter.
                ((_, Admit::Start), _) if has_waiters() => {
                    (ctl, if has_place() { Admit::Pending } else { Admit::Full })
                }
                // Threads in excess are about to leave, and the first waiter may not have got their room.
                ((_, Admit::Queue), _) if has_excess && !has_place() && has_waiters() => {
                    (ctl, Admit::Full)
                }
                ((_, Admit::Start), OnStart::Decline) => (ctl, Admit::Pending),
                // A thread that is starting or stopping will add capacity.
                ((_, Admit::Full), _) if ctl.starting() > 0 && has_place() => (ctl, Admit::Pending),
                (decided, _) => decided,
            }
        })
    }

    /// See [`Snapshot::claim`].
    #[inline]
    pub(crate) fn claim(&self, permits: usize) -> bool {
        self.ctl.try_update(|ctl| ctl.claim(permits))
    }

    pub(crate) fn set_managed(&self, is_managed: bool) {
        // A managed pool can go without this for so long that the cached count would wrap.
        self.refresh();
        self.ctl.update(|ctl| (ctl.set_managed(is_managed), ()));
    }

    fn decide(&self, rule: impl Fn(Snapshot, usize) -> (Snapshot, Admit)) -> (Snapshot, Admit) {
        loop {
            let (seen, verdict) = self.update(|ctl, in_flight| {
                let (next, verdict) = rule(ctl, in_flight);
                (next, (ctl, verdict))
            });
            // The counts were read after `ctl`. If it is unchanged, the pool was full at that time.
            if verdict != Admit::Full || self.ctl.load() == seen {
                return (seen, verdict);
            }
        }
    }

    /// Returns permits, other than by completing their tasks.
    pub(crate) fn release(&self, permits: usize) {
        // ORDERING: as in `Stripe::complete`.
        self.slow_path.released.fetch_add(permits as u64, SeqCst);
    }

    #[inline]
    pub(crate) fn stripe(&self, number: usize) -> &Stripe {
        &self.stripes[number % STRIPES]
    }

    #[inline]
    pub(crate) fn completed(&self) -> u64 {
        // ORDERING: see `finished`.
        self.stripes.iter().map(|stripe| stripe.completed.load(Acquire)).sum()
    }

    /// Sums the permits that have come back, and caches that for the fast path.
    #[inline]
    pub(crate) fn refresh(&self) -> u64 {
        let finished = self.finished();
        if finished > self.cached.load(Relaxed) {
            // ORDERING: pairs with `admitted`.
            self.cached.fetch_max(finished, Release);
        }
        finished
    }

    #[inline]
    fn finished(&self) -> u64 {
        // ORDERING: pairs with `Stripe::complete` and `release`. Each permit counted here was given
        // out before, so a later reading of `ctl` includes it.
        self.completed() + self.slow_path.released.load(Acquire)
    }

    /// Applies a transition that depends on the permits in flight.
    fn update<V>(&self, transition: impl Fn(Snapshot, usize) -> (Snapshot, V)) -> V {
        self.ctl.update(|ctl| transition(ctl, ctl.in_flight(self.refresh())))
    }
}

/// # Threads and the run state
impl Admission {
    /// Runs `start`, which starts a thread that the caller has reserved for its own task.
    pub(crate) fn with_first_task<R>(&self, start: impl FnOnce() -> R) -> R {
        self.slow_path.first_tasks.fetch_add(1, Relaxed);
        let result = start();
        // ORDERING: the change to `ctl` that follows publishes this to `first_tasks`.
        self.slow_path.first_tasks.fetch_sub(1, Relaxed);
        result
    }

    pub(crate) fn first_tasks(&self) -> usize {
        self.slow_path.first_tasks.load(Relaxed)
    }

    /// Reserves a thread, if the pool has fewer than `limit`.
    pub(crate) fn reserve_thread(&self, limit: impl Fn() -> usize) -> bool {
        self.ctl.try_update(|ctl| ctl.reserve_thread(limit()))
    }

    /// See [`Snapshot::confirm_thread`].
    pub(crate) fn confirm_thread(&self, with_task: bool) -> (Snapshot, bool) {
        self.ctl.update(|ctl| {
            let confirmed = ctl.confirm_thread(with_task);
            (confirmed.0, confirmed)
        })
    }

    pub(crate) fn abandon_thread(&self) {
        self.ctl.update(|ctl| (ctl.abandon_thread(), ()));
    }

    /// `why` is asked after `ctl` is read, so its limits are no older than the threads there.
    /// `busy` says how many threads the permits in flight need.
    pub(crate) fn retire(
        &self,
        why: impl Fn() -> Leave,
        busy: impl Fn(usize) -> usize,
    ) -> Result<(), Stay> {
        self.update(|ctl, in_flight| match ctl.retire(busy(in_flight), why()) {
            Ok(next) => (next, Ok(())),
            Err(stay) => (ctl, Err(stay)),
        })
    }

    pub(crate) fn advance(&self, state: RunState) {
        if state == RunState::Stop {
            self.slow_path.stops.bump();
        }
        self.ctl.update(|ctl| (ctl.advance(state), ()));
    }

    /// Whether `shutdown_now` has taken effect.
    pub(crate) fn was_stopped(&self) -> bool {
        self.ctl.load().state() >= RunState::Stop && self.slow_path.stops.get() > 0
    }

    /// See [`Snapshot::tidy`].
    pub(crate) fn begin_tidying(&self) -> bool {
        self.ctl.try_update(Snapshot::tidy)
    }
}

#[cfg(all(test, not(ringpool_loom)))]
impl Admission {
    /// Makes a new pool seem to have completed this many tasks.
    pub(crate) fn skip_to(&self, completed: u64) {
        self.ctl.update(|_| (Snapshot::running(completed), ()));
        self.stripe(0).completed.store(completed, Relaxed);
        self.refresh();
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests;
