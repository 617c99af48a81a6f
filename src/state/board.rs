//! What the dispatcher posts for threads that do not take its lock, and what they post for it.

use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::dispatch::{Ends, Figures};
use crate::sync::{AtomicU64, AtomicUsize, Relaxed, SeqCst, Tally, fence};
use crate::util::time::Tick;

#[derive(Default)]
pub(crate) struct Board {
    notice: CachePadded<AtomicU64>,
    /// 1 if the dispatcher is owed a step, which whoever has its lock must see to.
    nudged: CachePadded<AtomicUsize>,
    claims: CachePadded<Claims>,
    /// 1 if a managed pool may have nothing left that needs managing. It is only a hint.
    could_be_direct: CachePadded<Tally>,
    /// 1 if a managed pool's tasks have lately been tiny. It is only a hint.
    is_flood: CachePadded<Tally>,
    /// When the dispatcher needs its next step.
    alarm: Tally,
    /// When a submitter is next to give it one, so that it sees the queue drain.
    next_sample: CachePadded<Tally>,
    /// Direct tasks that it has not heard of: how many ran, for how many nanoseconds, how many expired.
    ends: CachePadded<[Tally; 3]>,
}

#[derive(Default)]
struct Claims {
    /// The permits that the dispatcher holds, and those of them that are for no task.
    all: Tally,
    spare: AtomicUsize,
}

/// What workers and submitters must know of the dispatcher, in one word. No count is above the pool's
/// maximum, so the word does not change while there is a backlog.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Notice {
    /// Tasks that a worker could start now.
    pub(crate) startable: u16,
    /// The threads that its tasks need.
    pub(crate) demand: u16,
    pub(crate) has_waiters: bool,
    /// Whether it must be nudged when a direct place comes free, and when a handle has resolved.
    pub(crate) watches_places: bool,
    pub(crate) watches_handles: bool,
    /// See [`Outlook::only_jobs_wait`](crate::dispatch::Outlook::only_jobs_wait).
    pub(crate) only_jobs_wait: bool,
}

impl Notice {
    #[inline]
    fn pack(self) -> u64 {
        u64::from(self.startable)
            | (u64::from(self.demand) << 16)
            | (u64::from(self.has_waiters) << 32)
            | (u64::from(self.watches_places) << 33)
            | (u64::from(self.watches_handles) << 34)
            | (u64::from(self.only_jobs_wait) << 35)
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        Self {
            startable: word as u16,
            demand: (word >> 16) as u16,
            has_waiters: word & (1 << 32) != 0,
            watches_places: word & (1 << 33) != 0,
            watches_handles: word & (1 << 34) != 0,
            only_jobs_wait: word & (1 << 35) != 0,
        }
    }
}

impl Board {
    /// Read it after the `SeqCst` write that the dispatcher may be watching for.
    #[inline]
    pub(crate) fn notice(&self) -> Notice {
        Notice::unpack(self.notice.load(SeqCst))
    }

    pub(crate) fn post(&self, notice: Notice) {
        // ORDERING: pairs with `notice`, and with the fence in `IdleHandle::sees_work`. Either a thread
        // sees the notice, or the poster's next step or wake-up sees what that thread did.
        self.notice.store(notice.pack(), SeqCst);
        fence(SeqCst);
    }

    /// Asks for a step. The caller must then try the lock.
    pub(crate) fn nudge(&self) {
        self.nudged.swap(1, SeqCst);
    }

    /// Whether a step is owed. Call it without the lock.
    #[inline]
    pub(crate) fn is_nudged(&self) -> bool {
        // ORDERING: pairs with itself. Either whoever has let go of the lock sees the nudge, or the
        // nudger finds the lock free.
        fence(SeqCst);
        self.nudged.load(Relaxed) == 1
    }

    /// Call it under the lock, before the step reads anything.
    pub(crate) fn take_nudge(&self) {
        // ORDERING: pairs with `nudge`, so that the step sees what each nudger did.
        self.nudged.swap(0, SeqCst);
    }

    pub(crate) fn could_be_direct(&self) -> bool {
        self.could_be_direct.get() == 1
    }

    #[inline]
    pub(crate) fn set_could_be_direct(&self, could: bool) {
        self.could_be_direct.change_to(could.into());
    }

    #[inline]
    pub(crate) fn is_flood(&self) -> bool {
        self.is_flood.get() == 1
    }

    #[inline]
    pub(crate) fn set_is_flood(&self, is_flood: bool) {
        self.is_flood.change_to(is_flood.into());
    }

    pub(crate) fn claims(&self) -> usize {
        self.claims.all.get() as usize
    }

    pub(crate) fn set_claims(&self, permits: usize) {
        self.claims.all.change_to(permits as u64);
    }

    pub(crate) fn spare_claims(&self) -> usize {
        self.claims.spare.load(SeqCst)
    }

    /// It must never be more than the dispatcher holds, even for a moment.
    pub(crate) fn set_spare_claims(&self, permits: usize) {
        // ORDERING: pairs with `spare_claims`. Both are in one order with the counts of `Admission`,
        // which `Admission::is_idle` relies on.
        self.claims.spare.store(permits, SeqCst);
    }

    /// `NEVER` if there is none, or it has passed.
    pub(crate) fn alarm_after(&self, now: Tick) -> Tick {
        Some(Tick::from_bits(self.alarm.get())).filter(|&alarm| alarm > now).unwrap_or(Tick::NEVER)
    }

    pub(crate) fn set_alarm(&self, alarm: Tick) {
        self.alarm.set(alarm.to_bits());
    }

    /// Whether a sample is due. If so, the next is due after `gap`.
    #[inline]
    pub(crate) fn claim_sample(&self, now: Tick, gap: impl FnOnce() -> Duration) -> bool {
        let is_due = now.to_bits() >= self.next_sample.get();
        if is_due {
            self.next_sample.set(now.after(gap()).to_bits());
        }
        is_due
    }

    pub(crate) fn add_ends(&self, ends: Ends) {
        let amounts = [ends.ran as u64, ends.time.as_nanos() as u64, ends.expired as u64];
        for (tally, amount) in self.ends.iter().zip(amounts).filter(|&(_, amount)| amount > 0) {
            tally.add(amount);
        }
    }

    pub(crate) fn take_ends(&self) -> Ends {
        let [ran, nanos, expired] = self.ends.each_ref().map(Tally::take);
        Ends { ran: ran as usize, time: Duration::from_nanos(nanos), expired: expired as usize }
    }
}

/// One lane's latest [`Figures`].
pub(crate) struct Gauges([Tally; 6]);

impl Gauges {
    pub(crate) fn new() -> Self {
        let gauges = Self(Default::default());
        gauges.set(Figures { limit: usize::MAX, ..Figures::default() });
        gauges
    }

    #[inline]
    pub(crate) fn get(&self) -> Figures {
        let [active, queued, waiting, permits, limit, retry_after] =
            self.0.each_ref().map(Tally::get);
        Figures {
            active: active as usize,
            queued: queued as usize,
            waiting: waiting as usize,
            permits: permits as usize,
            limit: limit as usize,
            retry_after: (retry_after > 0).then(|| Duration::from_nanos(retry_after)),
        }
    }

    #[inline]
    pub(crate) fn set(&self, figures: Figures) {
        let [.., waiting, permits, limit, retry_after] = &self.0;
        self.set_active_and_queued((figures.active, figures.queued));
        waiting.change_to(figures.waiting as u64);
        permits.change_to(figures.permits as u64);
        limit.change_to(figures.limit as u64);
        let nanos = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        retry_after.change_to(figures.retry_after.map_or(0, nanos));
    }

    #[inline]
    pub(crate) fn set_active_and_queued(&self, (active, queued): (usize, usize)) {
        self.0[0].change_to(active as u64);
        self.0[1].change_to(queued as u64);
    }
}
