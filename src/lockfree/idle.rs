//! Who spins, who sleeps, and who is woken.
//!
//! A worker with nothing to do *enlists*, as the one spinner or as a sleeper. Whoever adds a task
//! *claims* one enlisted worker by striking it from the set. A worker leaves the set before it
//! looks for a task, so each claim is followed by a pop of its own.
//!
//! A wake-up is *in flight* from just before a sleeper is claimed until that sleeper runs. With
//! enough in flight to occupy every CPU, a further one is *deferred*: the workers on their way each
//! *relay* a wake-up to the next sleeper, for as long as there is work. `docs/waking.md` has the
//! arguments.

use std::iter::successors;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::sync::{self, AcqRel, Acquire, Arc, AtomicU64, AtomicUsize, Deadline, OnceArc};
use crate::sync::{Relaxed, Release, SeqCst, Slot, Tally, Thread, fence};

const PAGE: usize = u64::BITS as usize;
const NOBODY: usize = usize::MAX;

/// How a wait in the idle set ended.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Woken {
    /// The worker was claimed, or saw work. It must pop, or else pass the wake-up on.
    ForWork,
    TimedOut,
}

pub(crate) struct IdleSet {
    summary: CachePadded<Summary>,
    first: Page,
    /// How many handles have been made, and how many dropped.
    joined: Tally,
    left: Tally,
}

/// All that a submitter reads while every worker is busy.
struct Summary {
    /// The spinner's number.
    spinner: AtomicUsize,
    /// At least the number of bits set in the pages.
    sleepers: AtomicUsize,
    /// A `WakeUps`.
    wake_ups: AtomicUsize,
    /// With this many wake-ups in flight, further ones are deferred.
    bound: usize,
}

/// The wake-ups in flight. The word is `| count | must_relay: 1 |`.
#[derive(Clone, Copy)]
struct WakeUps {
    count: usize,
    /// Whether deferred work may depend on them. It is cleared only when the last one ends, so each
    /// of them learns of it, and no one thread is relied on.
    must_relay: bool,
}

impl WakeUps {
    #[inline]
    fn unpack(word: usize) -> Self {
        Self { count: word >> 1, must_relay: word & 1 != 0 }
    }

    fn pack(self) -> usize {
        (self.count << 1) | usize::from(self.must_relay)
    }
}

/// Why a sleeper is woken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// For one piece of work.
    Direct,
    /// For any amount of deferred work, so the sleeper must relay in its turn.
    Relay,
}

/// Sixty-four workers, and the chain of later ones.
struct Page {
    asleep: AtomicU64,
    threads: [Slot<Thread>; PAGE],
    next: OnceArc<Page>,
}

impl Page {
    fn new() -> Self {
        let threads = std::array::from_fn(|_| Slot::default());
        Self { asleep: AtomicU64::new(0), threads, next: OnceArc::default() }
    }
}

impl IdleSet {
    /// While it has more than `bound` workers, the set defers wake-ups beyond that many in flight.
    pub(crate) fn new(bound: usize) -> Self {
        debug_assert!(bound > 0, "a deferred wake-up needs one in flight to relay it");
        let summary = Summary {
            spinner: AtomicUsize::new(NOBODY),
            sleepers: AtomicUsize::new(0),
            wake_ups: AtomicUsize::new(0),
            bound,
        };
        Self {
            summary: summary.into(),
            first: Page::new(),
            joined: Tally::new(),
            left: Tally::new(),
        }
    }

    /// The calling thread's way into the set. No two threads may use one number at a time.
    pub(crate) fn handle(&self, number: usize) -> IdleHandle<'_> {
        let page = (0..number / PAGE).fold(&self.first, |page, _| page.next.get_or_init(Page::new));
        self.joined.bump();
        IdleHandle { set: self, page, number, thread: Arc::new(sync::current_thread()) }
    }

    /// Claims one worker, if any is idle, for work that a `SeqCst` write has just made visible.
    /// The spinner goes first, as that takes no system call; then the lowest sleeper, so that the
    /// highest can reach their keep-alive.
    #[inline]
    pub(crate) fn wake_one(&self) {
        // ORDERING: pairs with the fence in `IdleHandle::sees_work`. Either we see the worker enlisted,
        // or it sees our work. `SeqCst` here stands in for a fence of our own.
        if !self.claim_spinner() && self.summary.sleepers.load(SeqCst) > 0 && !self.is_deferring() {
            self.wake_sleeper(Purpose::Direct);
        }
    }

    /// Claims every idle worker, whatever the bound, and rouses those that nap.
    pub(crate) fn wake_all(&self) {
        // ORDERING: as in `wake_one`. It also releases our work to the fence in `IdleHandle::woken`.
        fence(SeqCst);
        self.claim_spinner();
        for page in self.pages() {
            let mut asleep = page.asleep.load(Relaxed);
            while asleep != 0 {
                self.update_wake_ups(|old| WakeUps { count: old.count + 1, ..old });
                if !self.wake(page, asleep.trailing_zeros() as usize) && self.end_wake_up() {
                    self.wake_sleeper(Purpose::Relay);
                }
                asleep &= asleep - 1;
            }
            for napper in page.threads.iter().filter(|slot| slot.is_filled()) {
                napper.replace(None).inspect(|thread| thread.unpark());
            }
        }
    }

    #[inline]
    fn claim_spinner(&self) -> bool {
        let spinner = &self.summary.spinner;
        // ORDERING: pairs with the fence in `IdleHandle::woken`, so that the worker finds our work.
        // The load is `SeqCst` for the implied fence in `wake_one`.
        spinner.load(SeqCst) != NOBODY && spinner.swap(NOBODY, Release) != NOBODY
    }

    /// Whether the wake-ups in flight are at the bound, and already know that they must relay.
    /// During a flood this spares most submitters any write.
    #[inline]
    fn is_deferring(&self) -> bool {
        // ORDERING: `SeqCst` for the implied fence in `wake_one`, whose partner here is the fence
        // that follows `end_wake_up`. Either we see that a wake-up has ended, or it sees our work.
        let wake_ups = WakeUps::unpack(self.summary.wake_ups.load(SeqCst));
        wake_ups.must_relay && wake_ups.count >= self.summary.bound
    }

    /// Wakes the lowest sleeper, if there is one, or leaves that to the wake-ups in flight.
    fn wake_sleeper(&self, mut purpose: Purpose) {
        loop {
            // ORDERING: as in `wake_one` and `is_deferring`, for the reads below. It also releases
            // our work, through `strike`, to the fence in `IdleHandle::woken`.
            fence(SeqCst);
            let Some((page, index)) = self.lowest_sleeper() else { return };
            if !self.begin_wake_up(purpose) || self.wake(page, index) {
                return;
            }
            // The sleeper has gone, but others may have deferred to our wake-up meanwhile.
            if self.end_wake_up() {
                purpose = Purpose::Relay;
            }
        }
    }

    fn lowest_sleeper(&self) -> Option<(&Page, usize)> {
        self.pages().find_map(|page| {
            let asleep = page.asleep.load(Relaxed);
            (asleep != 0).then(|| (page, asleep.trailing_zeros() as usize))
        })
    }

    /// Counts one more wake-up in flight. False if it has been deferred instead.
    fn begin_wake_up(&self, purpose: Purpose) -> bool {
        let bound = self.summary.bound;
        let is_large = self.joined.get().saturating_sub(self.left.get()) > bound as u64;
        let must_defer = |old: WakeUps| is_large && old.count >= bound;
        !must_defer(self.update_wake_ups(|old| {
            if must_defer(old) {
                WakeUps { must_relay: true, ..old }
            } else {
                let must_relay = old.must_relay || purpose == Purpose::Relay;
                WakeUps { count: old.count + 1, must_relay }
            }
        }))
    }

    /// Counts one fewer. If true, the caller must issue a `SeqCst` fence, and then relay unless it
    /// sees that there is no work.
    #[must_use]
    fn end_wake_up(&self) -> bool {
        let one_fewer = |old: WakeUps| WakeUps {
            count: old.count - 1,
            must_relay: old.must_relay && old.count > 1,
        };
        self.update_wake_ups(one_fewer).must_relay
    }

    /// Returns the value that was replaced.
    fn update_wake_ups(&self, change: impl Fn(WakeUps) -> WakeUps) -> WakeUps {
        let change = |word| Some(change(WakeUps::unpack(word)).pack());
        let (Ok(old) | Err(old)) = self.summary.wake_ups.fetch_update(Relaxed, Relaxed, change);
        WakeUps::unpack(old)
    }

    /// False if the sleeper had already left, or been claimed.
    fn wake(&self, page: &Page, index: usize) -> bool {
        let claimed = self.strike(page, index);
        if claimed {
            // An empty slot means that the sleeper is awake, or that an earlier waker has it.
            page.threads[index].replace(None).inspect(|thread| thread.unpark());
        }
        claimed
    }

    /// Takes a sleeper out of the set. True for the one caller that does so.
    fn strike(&self, page: &Page, index: usize) -> bool {
        // ORDERING: pairs with the enlisting in `IdleHandle::sleep`, so that the count never falls short.
        // A waker's strike also pairs with the sleeper's own, so a wake-up ends after it has begun.
        let struck = page.asleep.fetch_and(!(1 << index), AcqRel) & (1 << index) != 0;
        if struck {
            self.summary.sleepers.fetch_sub(1, Relaxed);
        }
        struck
    }

    fn pages(&self) -> impl Iterator<Item = &Page> {
        successors(Some(&self.first), |page| page.next.get())
    }
}

/// One worker's way into the idle set. It is in the set only during `spin` and `sleep`.
pub(crate) struct IdleHandle<'a> {
    set: &'a IdleSet,
    page: &'a Page,
    number: usize,
    thread: Arc<Thread>,
}

impl Drop for IdleHandle<'_> {
    fn drop(&mut self) {
        self.set.left.bump();
    }
}

impl IdleHandle<'_> {
    /// Spins until claimed, for at most `limit`. `None` if a lower worker is the spinner.
    /// `meanwhile` is called with each look at the claim.
    pub(crate) fn spin(
        &self,
        limit: Duration,
        has_work: impl Fn() -> bool,
        meanwhile: impl Fn(),
    ) -> Option<Woken> {
        let spinner = &self.set.summary.spinner;
        // A higher spinner makes way, as if claimed. It was probably woken to stand in for us, and
        // the OS may well have put it on a submitter's CPU.
        let if_lower = |current| (self.number < current).then_some(self.number);
        spinner.fetch_update(Relaxed, Relaxed, if_lower).ok()?;
        let saw_work = Self::sees_work(has_work);
        let is_claimed = || {
            meanwhile();
            spinner.load(Relaxed) != self.number
        };
        let claimed = (!saw_work && sync::spin(limit, is_claimed))
            || spinner.compare_exchange(self.number, NOBODY, Relaxed, Relaxed).is_err();
        Some(Self::woken(saw_work || claimed))
    }

    /// Sleeps until claimed, or until the deadline.
    pub(crate) fn sleep(&self, until: Deadline, has_work: impl Fn() -> bool) -> Woken {
        let (page, index) = (self.page, self.number % PAGE);
        self.set.summary.sleepers.fetch_add(1, Relaxed);
        // ORDERING: pairs with `strike`, whose subtraction must come after the addition above.
        page.asleep.fetch_add(1 << index, Release);
        let saw_work = Self::sees_work(&has_work);
        // Tasks may park and unpark this thread themselves, so only the bit is a signal.
        let is_enlisted = || page.asleep.load(Relaxed) & (1 << index) != 0;
        while !saw_work && is_enlisted() {
            page.threads[index].replace(Some(Arc::clone(&self.thread)));
            if !is_enlisted() || !sync::park(until) {
                break;
            }
        }
        let claimed = !self.set.strike(page, index);
        // Relay before the pop, as the task may block. The spinner would not carry the relay on.
        if claimed && self.set.end_wake_up() && Self::sees_work(has_work) {
            self.set.wake_sleeper(Purpose::Relay);
        }
        Self::woken(saw_work || claimed)
    }

    /// Parks outside the set, where no task claims it. Only `wake_all` may cut that short.
    pub(crate) fn nap(&self, until: Instant) {
        let slot = &self.page.threads[self.number % PAGE];
        slot.replace(Some(Arc::clone(&self.thread)));
        sync::park(Some(until));
        slot.replace(None);
    }

    fn sees_work(has_work: impl Fn() -> bool) -> bool {
        // ORDERING: pairs with the fences in `wake_one`, `wake_sleeper` and `wake_all`.
        fence(SeqCst);
        has_work()
    }

    fn woken(for_work: bool) -> Woken {
        // ORDERING: pairs with the claim in `claim_spinner`, and the fence before a `strike`.
        fence(Acquire);
        if for_work { Woken::ForWork } else { Woken::TimedOut }
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use super::*;

    /// Wakers that race for one sleeper can take even a small set's count to the bound.
    #[test]
    fn only_a_set_with_more_workers_than_the_bound_defers() {
        let set = IdleSet::new(2);
        let _workers = [0, 1].map(|number| set.handle(number));
        assert!((0..3).all(|_| set.begin_wake_up(Purpose::Direct)));
        let third = set.handle(2);
        assert!(!set.begin_wake_up(Purpose::Direct));
        drop(third);
        assert!(set.begin_wake_up(Purpose::Direct));
    }
}
