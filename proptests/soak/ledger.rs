//! What became of each task of a wave, as its closure, its submitter and its handle saw it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU16, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::{fmt, panic};

use ringpool::{JoinError, Stats, Task};

const PAGES: usize = 1 << 18;

/// A page of marks for each task. All is `Relaxed`, so that the ledger lends the pool no ordering.
static LEDGER: [AtomicU16; PAGES] = [const { AtomicU16::new(0) }; PAGES];
static PAGES_USED: AtomicUsize = AtomicUsize::new(0);

pub(crate) static PANICS_THROWN: Count = Count::new();
pub(crate) static PANICS_CAUGHT: Count = Count::new();
pub(crate) static FAILED_STARTS: Count = Count::new();
static RETURNED: Count = Count::new();

thread_local!(static CAUSE: Cell<Option<Mark>> = const { Cell::new(None) });

pub(crate) struct Count(AtomicU64);

impl Count {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub(crate) fn bump(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn take(&self) -> u64 {
        self.0.swap(0, Relaxed)
    }
}

/// Something that may be said of a task, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    // By the submitter.
    Accepted,
    Refused,
    /// Its future was dropped unfinished, so the submitter cannot know if it was accepted.
    Forsaken,

    // By the closure.
    Ran,
    Panicked,
    Dropped,

    // By the closure, of the call in which it met its end.
    ByCancel,
    ByHolder,
    ByJoiner,

    // By the handle.
    SawValue,
    SawPanic,
    SawCancelled,
    SawDiscarded,
    SawExpired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Id(usize);

impl Id {
    pub(crate) fn mark(self, mark: Mark) {
        let before = Page(LEDGER[self.0].fetch_or(1 << mark as u16, Relaxed));
        assert!(!before.has(mark), "{self:?} is {mark:?} twice");
    }

    pub(crate) fn has(self, mark: Mark) -> bool {
        Page(LEDGER[self.0].load(Relaxed)).has(mark)
    }

    /// Records what the task's handle gave.
    pub(crate) fn resolve(self, result: Result<Self, JoinError>) {
        assert!(self.has(Mark::Dropped), "{self:?} resolved before its closure was gone");
        self.mark(match result {
            Ok(value) => {
                assert_eq!(value, self, "a handle gave another task's result");
                Mark::SawValue
            }
            Err(JoinError::Panicked(_)) => {
                PANICS_CAUGHT.bump();
                Mark::SawPanic
            }
            Err(JoinError::Cancelled) => Mark::SawCancelled,
            Err(JoinError::Discarded) => Mark::SawDiscarded,
            Err(JoinError::Expired) => Mark::SawExpired,
            Err(other) => panic!("the ledger has no mark for {other:?}"),
        });
    }
}

/// What each closure owns, to report that it ran and that it was dropped.
pub(crate) struct Probe(Id);

impl Probe {
    /// `None` when the ledger is full.
    pub(crate) fn new() -> Option<Self> {
        let page = PAGES_USED.fetch_add(1, Relaxed);
        (page < PAGES).then(|| Self(Id(page)))
    }

    pub(crate) fn id(&self) -> Id {
        self.0
    }

    pub(crate) fn run(self) -> Id {
        self.0.mark(Mark::Ran);
        self.0
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.0.mark(Mark::Dropped);
        CAUSE.take().inspect(|&cause| self.0.mark(cause));
    }
}

/// Has the first closure that ends on this thread during `call` marked with `cause`.
pub(crate) fn blame<R>(cause: Mark, call: impl FnOnce() -> R) -> R {
    CAUSE.set(Some(cause));
    let result = call();
    CAUSE.set(None);
    result
}

/// Runs or drops a task that its pool has given up.
pub(crate) fn dispose(task: Task, run: bool) {
    RETURNED.bump();
    blame(Mark::ByHolder, || if run { task.run() } else { drop(task) });
}

/// Panics, without the panic hook.
pub(crate) fn throw() -> ! {
    PANICS_THROWN.bump();
    panic::resume_unwind(Box::new("planned"))
}

#[derive(Clone, Copy)]
struct Page(u16);

impl Page {
    fn has(self, mark: Mark) -> bool {
        self.0 & (1 << mark as u16) != 0
    }

    /// The first rule that the marks break.
    fn fault(self) -> Option<&'static str> {
        use Mark::*;
        let has = |mark| self.has(mark);
        let untouched = !has(Ran) && !has(ByCancel) && !has(ByHolder);
        let rules = [
            (has(Dropped), "was lost"),
            (has(Accepted) || has(Refused) || has(Forsaken), "was never answered"),
            (!has(Refused) || untouched, "was refused, yet used"),
            (!has(ByCancel) || !has(Ran), "was cancelled, yet ran"),
            (!has(SawValue) || (has(Ran) && !has(Panicked)), "gave a value it never made"),
            (!has(SawPanic) || has(Panicked), "gave a panic it never threw"),
            (!has(SawCancelled) || !has(Ran), "ran, yet resolved as cancelled"),
            (!has(SawCancelled) || has(ByCancel) || has(ByHolder), "was cancelled by nobody"),
            (!(has(SawDiscarded) || has(SawExpired)) || untouched, "was shed, yet used"),
        ];
        rules.into_iter().find_map(|(holds, fault)| (!holds).then_some(fault))
    }
}

/// Checks a wave's pages against each other and against the pool's figures, and clears them. The
/// pool must be at rest.
pub(crate) fn audit(before: &Stats, after: &Stats) -> Totals {
    use Mark::*;
    let mut kinds = vec![0; 1 << (SawExpired as u16 + 1)];
    for page in &LEDGER[..PAGES_USED.swap(0, Relaxed).min(PAGES)] {
        kinds[usize::from(page.swap(0, Relaxed))] += 1;
    }
    let pages: Vec<_> = (0..).map(Page).zip(kinds).filter(|&(_, tasks)| tasks > 0).collect();
    for (page, tasks) in &pages {
        if let Some(fault) = page.fault() {
            panic!("a task {fault}: {tasks} have the marks {:#b}", page.0);
        }
    }
    let count = |with: &[Mark], without: &[Mark]| -> u64 {
        let fits = |page: Page| {
            with.iter().all(|&mark| page.has(mark)) && !without.iter().any(|&mark| page.has(mark))
        };
        pages.iter().filter(|(page, _)| fits(*page)).map(|(_, tasks)| tasks).sum()
    };

    macro_rules! rises {
        ($($counter:ident),*) => {{
            $(let $counter = after.$counter - before.$counter;)*
            ([$($counter),*], Totals([$((stringify!($counter), $counter)),*].into()))
        }};
    }
    let ([accepted, rejected, spawn_failed], mut totals) = rises!(accepted, rejected, spawn_failed);
    let (outcomes, by_name) =
        rises!(completed, panicked, discarded, cancelled, expired, returned, ran_outside);
    let [completed, panicked, discarded, cancelled, expired, returned, ran_outside] = outcomes;
    totals.add(by_name);

    assert_eq!((after.active, after.queued), (0, 0), "a pool at rest holds tasks");
    assert_eq!(accepted, outcomes.iter().sum(), "accepted is not the sum of the outcomes");
    assert_eq!(rejected, count(&[Refused], &[]), "rejected");
    assert_eq!(spawn_failed, FAILED_STARTS.take(), "spawn_failed");
    assert_eq!(returned, RETURNED.take(), "returned");
    assert_eq!(PANICS_THROWN.take(), PANICS_CAUGHT.take(), "each panic is seen once");

    assert_eq!(completed + panicked + ran_outside, count(&[Ran], &[ByHolder]), "tasks run");
    assert!(completed <= count(&[Ran], &[ByHolder, ByJoiner, Panicked]), "completed");
    assert!(panicked <= count(&[Panicked], &[ByHolder, ByJoiner]), "panicked");

    assert_eq!(discarded + expired, count(&[], &[Refused, Ran, ByCancel, ByHolder]), "tasks shed");
    assert!(discarded >= count(&[SawDiscarded], &[]), "discarded");
    assert!(expired >= count(&[SawExpired], &[]), "expired");

    // Two kinds of task end in a cancel that the pool does not count: one that it had returned
    // already, and one whose future was still waiting for room.
    let returned_first = returned - count(&[ByHolder], &[]);
    let never_accepted = count(&[], &[Refused]) - accepted;
    assert!(never_accepted <= count(&[Forsaken, ByCancel], &[]), "accepted");
    assert_eq!(cancelled + returned_first + never_accepted, count(&[ByCancel], &[]), "cancelled");
    totals
}

/// By name, how far the pools' counters have risen.
#[derive(Default)]
pub(crate) struct Totals(BTreeMap<&'static str, u64>);

impl Totals {
    pub(crate) fn add(&mut self, more: Self) {
        for (counter, rise) in more.0 {
            *self.0.entry(counter).or_default() += rise;
        }
    }

    pub(crate) fn accepted(&self) -> u64 {
        self.0.get("accepted").copied().unwrap_or(0)
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(counter, total)| writeln!(f, "{total:>12} {counter}"))
    }
}
