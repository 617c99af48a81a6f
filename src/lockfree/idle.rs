//! Who spins, who sleeps, and who is woken.
//!
//! A worker with nothing to do *enlists*, as the one spinner or as a sleeper. Whoever adds a task
//! *claims* one enlisted worker by striking it from the set. A worker leaves the set before it
//! looks for a task, so each claim is followed by a pop of its own. `docs/waking.md` has the
//! argument.

use std::iter::successors;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::sync::{
    self, Acquire, Arc, AtomicU64, AtomicUsize, Deadline, OnceBox, Relaxed, Release,
};
use crate::sync::{SeqCst, Slot, Thread, fence};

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
}

/// All that a submitter reads while every worker is busy.
struct Summary {
    /// The spinner's number.
    spinner: AtomicUsize,
    /// At least the number of bits set in the pages.
    sleepers: AtomicUsize,
}

/// Sixty-four workers, and the chain of later ones.
struct Page {
    asleep: AtomicU64,
    threads: [Slot<Thread>; PAGE],
    next: OnceBox<Page>,
}

impl Page {
    fn new() -> Self {
        let threads = std::array::from_fn(|_| Slot::default());
        Self { asleep: AtomicU64::new(0), threads, next: OnceBox::default() }
    }
}

impl IdleSet {
    pub(crate) fn new() -> Self {
        let summary = Summary { spinner: AtomicUsize::new(NOBODY), sleepers: AtomicUsize::new(0) };
        Self { summary: summary.into(), first: Page::new() }
    }

    /// The calling thread's way into the set. No two threads may use one number at a time.
    pub(crate) fn handle(&self, number: usize) -> IdleHandle<'_> {
        let page = (0..number / PAGE).fold(&self.first, |page, _| page.next.get_or_init(Page::new));
        IdleHandle { set: self, page, number, thread: Arc::new(sync::current_thread()) }
    }

    /// Claims one worker, if any is idle, for work that a `SeqCst` write has just made visible.
    /// The spinner goes first, as that takes no system call; then the lowest sleeper, so that the
    /// highest can reach their keep-alive.
    #[inline]
    pub(crate) fn wake_one(&self) {
        // ORDERING: pairs with the fence in `IdleHandle::sees_work`. Either we see the worker enlisted,
        // or it sees our work.
        // ORDERING: `SeqCst` is what implies that fence.
        if !self.claim_spinner() && self.summary.sleepers.load(SeqCst) > 0 {
            self.wake_sleeper();
        }
    }

    /// Claims every idle worker, and rouses those that nap.
    pub(crate) fn wake_all(&self) {
        // ORDERING: as in `wake_one`. It also releases our work to the fence in `IdleHandle::woken`.
        fence(SeqCst);
        self.claim_spinner();
        for page in self.pages() {
            let mut asleep = page.asleep.load(Relaxed);
            while asleep != 0 {
                self.wake(page, asleep.trailing_zeros() as usize);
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

    fn wake_sleeper(&self) {
        // ORDERING: as in `wake_one`, for the loads below. It also releases our work, through
        // `strike`, to the fence in `IdleHandle::woken`.
        fence(SeqCst);
        for page in self.pages() {
            loop {
                let asleep = page.asleep.load(Relaxed);
                if asleep == 0 {
                    break;
                }
                if self.wake(page, asleep.trailing_zeros() as usize) {
                    return;
                }
            }
        }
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
        let struck = page.asleep.fetch_and(!(1 << index), Acquire) & (1 << index) != 0;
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
        let saw_work = Self::sees_work(has_work);
        // Tasks may park and unpark this thread themselves, so only the bit is a signal.
        let is_enlisted = || page.asleep.load(Relaxed) & (1 << index) != 0;
        while !saw_work && is_enlisted() {
            page.threads[index].replace(Some(Arc::clone(&self.thread)));
            if !is_enlisted() || !sync::park(until) {
                break;
            }
        }
        let claimed = !self.set.strike(page, index);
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
        // ORDERING: pairs with the fences in `wake_one` and `wake_all`.
        fence(SeqCst);
        has_work()
    }

    fn woken(for_work: bool) -> Woken {
        // ORDERING: pairs with the claim in `claim_spinner`, and the fence before a `strike`.
        fence(Acquire);
        if for_work { Woken::ForWork } else { Woken::TimedOut }
    }
}
