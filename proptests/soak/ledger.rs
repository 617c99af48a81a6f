//! What became of each task of a wave, as its closure, its submitter and its handle saw it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU16, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::{fmt, panic};

use ringpool::{JoinError, Stats, Task};

use crate::support::eventually;
use crate::vitals::check_stack;

const PAGES: usize = 1 << 18;

/// A page of marks for each task. All is `Relaxed`, so that the ledger lends the pool no ordering.
static LEDGER: [AtomicU16; PAGES] = [const { AtomicU16::new(0) }; PAGES];
static PAGES_USED: AtomicUsize = AtomicUsize::new(0);

pub(crate) static PANICS_THROWN: Count = Count::new();
pub(crate) static PANICS_CAUGHT: Count = Count::new();
static RETURNED: Count = Count::new();

thread_local!(static CAUSE: Cell<Option<(Option<Id>, Mark)>> = const { Cell::new(None) });

pub(crate) struct Count(AtomicU64);

impl Count {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub(crate) fn bump(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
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
    /// The submitter cannot know if it was accepted, as with a timer or a future that was dropped.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
pub(crate) struct Probe {
    id: Id,
    may_be_shed: bool,
}

impl Probe {
    /// `None` when the ledger is full.
    pub(crate) fn new() -> Option<Self> {
        let page = PAGES_USED.fetch_add(1, Relaxed);
        (page < PAGES).then(|| Self { id: Id(page), may_be_shed: true })
    }

    /// For a timer, or a task of a batch. Any thread may cancel it, and nothing may shed it, so if
    /// it is dropped unrun the pool's figures must show a cancel.
    pub(crate) fn never_shed() -> Option<Self> {
        let mut probe = Self::new()?;
        probe.may_be_shed = false;
        Some(probe)
    }

    pub(crate) fn id(&self) -> Id {
        self.id
    }

    pub(crate) fn run(self) -> Id {
        self.id.mark(Mark::Ran);
        self.id
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        check_stack();
        let (id, has_run) = (self.id, self.id.has(Mark::Ran));
        let cause = CAUSE.get().filter(|(whom, _)| whom.is_none_or(|whom| whom == id));
        if cause.is_some() {
            CAUSE.set(None);
        }
        match cause {
            Some((_, Mark::Refused)) if has_run => {}
            Some((_, cause)) => id.mark(cause),
            None if has_run || self.may_be_shed || id.has(Mark::Refused) => {}
            None => id.mark(Mark::ByCancel),
        }
        id.mark(Mark::Dropped);
    }
}

/// Has a closure that ends on this thread during `call` marked with `cause`: that of `whom`, or
/// else the first.
pub(crate) fn blame<R>(whom: Option<Id>, cause: Mark, call: impl FnOnce() -> R) -> R {
    let outer = CAUSE.replace(Some((whom, cause)));
    let result = call();
    CAUSE.set(outer);
    result
}

/// Makes a call that may wait for room. Under an ordered key, `shutdown_now` may return the task before
/// the call has handed it over. If its holder has dropped it by then, the call drops the closure.
pub(crate) fn waiting<R>(id: Id, is_ordered: bool, call: impl FnOnce() -> R) -> R {
    if is_ordered { blame(Some(id), Mark::ByCancel, call) } else { call() }
}

/// Runs or drops a task that its pool has given up.
pub(crate) fn dispose(task: Task, run: bool) {
    RETURNED.bump();
    blame(None, Mark::ByHolder, || if run { task.run() } else { drop(task) });
}

/// Whether the closure that is about to run was given to [`dispose`].
pub(crate) fn is_with_holder() -> bool {
    CAUSE.get() == Some((None, Mark::ByHolder))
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
    let ([accepted, rejected, _], mut totals) = rises!(accepted, rejected, spawn_failed);
    let (outcomes, by_name) =
        rises!(completed, panicked, discarded, cancelled, expired, returned, ran_outside);
    let [completed, panicked, discarded, cancelled, expired, returned, ran_outside] = outcomes;
    totals.add(by_name);

    assert_eq!((after.active, after.queued), (0, 0), "a pool at rest holds tasks");
    assert_eq!(accepted, outcomes.iter().sum::<u64>(), "accepted is not the sum of the outcomes");
    assert_eq!(rejected, count(&[Refused], &[]), "rejected");
    assert_eq!(returned, RETURNED.take(), "returned");
    // A thread that no task needs any more may still be failing to start.
    eventually("each panic is seen once", || PANICS_THROWN.get() == PANICS_CAUGHT.get());

    assert_eq!(completed + panicked + ran_outside, count(&[Ran], &[ByHolder]), "tasks run");
    assert!(completed <= count(&[Ran], &[ByHolder, ByJoiner, Panicked]), "completed");
    assert!(panicked <= count(&[Panicked], &[ByHolder, ByJoiner]), "panicked");

    // A waiting future that is refused, and then dropped before it is polled, counts nowhere.
    let unused = [Refused, Ran, ByCancel, ByHolder];
    let unheard = count(&[], &unused).checked_sub(discarded + expired).expect("tasks shed");
    assert!(unheard <= count(&[Forsaken], &unused), "tasks shed");
    assert!(discarded >= count(&[SawDiscarded], &[]), "discarded");
    assert!(expired >= count(&[SawExpired], &[]), "expired");

    // Two kinds of task end in a cancel that the pool does not count: one that it had returned
    // already, and one whose future or timer was still waiting.
    let returned_first = returned - count(&[ByHolder], &[]);
    let never_accepted = count(&[], &[Refused]) - accepted - unheard;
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
