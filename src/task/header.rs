//! The part of a task with a handle that does not depend on its closure: who has it, where it
//! stands with its pool, and whether it has been asked to stop.

use std::cell::Cell;
use std::ptr;

use super::cell::TaskRef;
use super::label::{Label, Name};
use crate::lockfree::inbox::{Inbox, Link, Number};
use crate::lockfree::signal::Signal;
use crate::sync::{self, AcqRel, Acquire, Arc, AtomicUsize, Mutex, OnceArc, Slot, Tally, Thread};
use crate::util::static_ref::StaticRef;
use crate::util::time::Tick;

/// The bits of the state that hold a [`Standing`]. They are frozen once `CLAIMED` is set.
const STANDING: usize = 7;
/// Somebody has taken the closure, to run it or to drop it.
const CLAIMED: usize = 8;
/// The claimant gave up the task's permit, though the queue still lists it. Only with `CLAIMED`.
const FREED: usize = 16;
/// The task has been asked to stop.
const STOP: usize = 32;
/// A scope, or one of the pool's own threads, waits for the task.
const AWAITED_BY_POOL: usize = 64;
/// A request to stop may have a sleeper or children to tell. Of this and `STOP`, the second sees the first.
const LISTENS: usize = 128;
/// It panicked or never ran.
const FAILED: usize = 256;
/// Its closure is gone, its handle has resolved, and a result that nobody wants has been dropped.
const ENDED: usize = 512;
/// `inbox` and `link` are set. Whoever sets the second of this and `ENDED` posts the task.
const REPORTS: usize = 1024;

sync::thread_local!(static RUNNING: Cell<*const Header> = const { Cell::new(ptr::null()) });

/// What a task that has not been claimed is to its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Nothing: it is a timer that is not due, or a policy has it.
    Unplaced,
    /// It is in line for a place, and has not been accepted yet.
    Waiting,
    /// It has been accepted, and the dispatcher has it.
    Held,
    /// It has been accepted, and is in the ring.
    Placed,
    /// It is in its scope's own list, and has not been counted yet.
    Deferred,
    /// `shutdown_now` has counted it, and given it up.
    Returned,
}

impl Standing {
    pub(crate) const ANY: [Self; 6] =
        [Self::Unplaced, Self::Waiting, Self::Held, Self::Placed, Self::Deferred, Self::Returned];

    fn of(state: usize) -> Self {
        Self::ANY[state & STANDING]
    }
}

/// What a queue finds where a task has been claimed through its handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tombstone {
    /// Its permit has been returned.
    Freed,
    /// It still holds its permit.
    Lingering,
}

/// A timer's position among its scheduler's: when it is due, and how many were set before it.
pub(crate) type TimerKey = (Tick, std::num::NonZero<u64>);

/// Where a task comes from, if that matters.
#[derive(Clone, Copy, Default)]
pub(crate) enum Origin {
    #[default]
    Call,
    /// A call at the first time, whose task expires at the second unless it has started.
    Expiring(Tick, Tick),
    /// With the ticket that finds it among the timers that are not due.
    Timer(TimerKey, u32),
}

/// With the counts of its `Arc` and a small closure, it fills two cache lines.
#[repr(C)]
pub(crate) struct Header {
    state: AtomicUsize,
    label: StaticRef<Name>,
    rare: OnceArc<Rare>,
    /// The dispatcher's name for it, which is used only under the dispatcher's lock.
    pub(crate) entry: Tally,
    /// Where the task's end is posted, for its batch.
    inbox: OnceArc<Inbox>,
    pub(crate) link: Link,
    pub(super) done: Signal,
}

/// What most tasks do without.
#[derive(Default)]
struct Rare {
    lane: u8,
    origin: Origin,
    /// The task's thread, while it is in `current::sleep`.
    sleeper: Slot<Thread>,
    children: OnceArc<Children>,
}

impl Header {
    #[inline]
    pub(crate) fn new(standing: Standing, lane: u8, origin: Origin) -> Self {
        let is_rare = lane != 0 || !matches!(origin, Origin::Call);
        Self {
            state: AtomicUsize::new(standing as usize),
            label: StaticRef::empty(),
            rare: OnceArc::new(is_rare.then(|| Arc::new(Rare { lane, origin, ..Rare::default() }))),
            entry: Tally::new(),
            inbox: OnceArc::default(),
            link: Link::new(),
            done: Signal::new(),
        }
    }

    #[inline]
    pub(crate) fn lane(&self) -> u8 {
        self.rare.get().map_or(0, |rare| rare.lane)
    }

    #[inline]
    pub(crate) fn origin(&self) -> Origin {
        self.rare.get().map_or(Origin::Call, |rare| rare.origin)
    }

    /// When the task expires, unless it has started.
    #[inline]
    pub(crate) fn deadline(&self) -> Tick {
        if let Origin::Expiring(_, deadline) = self.origin() { deadline } else { Tick::NEVER }
    }

    fn rare(&self) -> &Rare {
        self.rare.get_or_init(Rare::default)
    }

    #[inline]
    pub(crate) fn label(&self) -> Label {
        self.label.get().expect("a task is labelled when it is made")
    }

    #[inline]
    pub(crate) fn set_label(&self, label: Label) {
        self.label.set(Some(label));
    }

    pub(crate) fn is_claimed(&self) -> bool {
        self.load() & CLAIMED != 0
    }

    /// Whether it has been accepted, and waits for a worker.
    pub(crate) fn is_queued(&self) -> bool {
        matches!(self.standing(), Some(Standing::Held | Standing::Placed))
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.done.is_fired()
    }

    /// `None` once it has been claimed.
    pub(crate) fn standing(&self) -> Option<Standing> {
        let state = self.load();
        (state & CLAIMED == 0).then(|| Standing::of(state))
    }

    /// Fails if the task has been claimed.
    pub(crate) fn set_standing(&self, standing: Standing) -> Result<(), Tombstone> {
        self.update(|state| Some((state & !STANDING) | standing as usize)).map(drop)
    }

    /// Only `TaskRef::claim` may call this.
    pub(super) fn set_claimed(&self) -> Result<(), Tombstone> {
        self.update(|state| Some(state | CLAIMED)).map(drop)
    }

    /// Claims the task from under whatever holds it, if it has this `standing`. If it is placed, it
    /// leaves `tombstone`. Only `TaskRef::withdraw` may call this.
    pub(super) fn set_withdrawn(&self, standing: Standing, tombstone: Tombstone) -> bool {
        let freed = if tombstone == Tombstone::Freed { FREED } else { 0 };
        self.update(|state| (Standing::of(state) == standing).then_some(state | CLAIMED | freed))
            .is_ok()
    }

    /// Records whether a scope or a thread of the pool waits for the task. Of this and a change to
    /// `Returned`, the second sees the first.
    pub(crate) fn set_awaited_by_pool(&self, is_awaited: bool) {
        let flag = if is_awaited { AWAITED_BY_POOL } else { 0 };
        let _claimed = self.update(|state| Some((state & !AWAITED_BY_POOL) | flag));
    }

    /// Whether somebody who must not be kept waiting needs the task to end: a scope, or one of the
    /// pool's own threads.
    pub(super) fn holds_up_its_pool(&self) -> bool {
        self.load() & AWAITED_BY_POOL != 0
    }

    #[inline]
    fn load(&self) -> usize {
        // ORDERING: pairs with `update` and `set`: a task that is asked to stop sees what the asker
        // did first.
        self.state.load(Acquire)
    }

    /// Changes the state of a task that is not claimed, and returns the old one.
    fn update(&self, change: impl Fn(usize) -> Option<usize>) -> Result<usize, Tombstone> {
        let unclaimed = |state| if state & CLAIMED == 0 { change(state) } else { None };
        // ORDERING: pairs with itself. Whoever meets a tombstone sees it counted, and so takes it
        // off the count after it was put on.
        let before = self.state.fetch_update(AcqRel, Acquire, unclaimed);
        before.map_err(
            |state| if state & FREED != 0 { Tombstone::Freed } else { Tombstone::Lingering },
        )
    }

    /// Sets a flag, and returns the old state.
    #[inline]
    fn set(&self, flag: usize) -> usize {
        // ORDERING: pairs with `load`, and with itself: whoever sees a flag sees what it announces.
        self.state.fetch_or(flag, AcqRel)
    }
}

/// # Telling a batch of the task's end
impl Header {
    /// Whether the task is done with all that it borrowed. That is a little later than `is_finished`.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.load() & ENDED != 0
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.load() & FAILED != 0
    }

    /// Has the task posted to `inbox` once it has ended, which may be now. Only the first call counts, and
    /// only the batch's owner makes one.
    #[inline]
    pub(crate) fn report_to(&self, inbox: &Arc<Inbox>, number: Number) {
        if self.inbox.get().is_none() {
            self.inbox.get_or_init(|| Arc::clone(inbox));
            self.link.set(number);
            if self.set(REPORTS) & ENDED != 0 {
                inbox.post(&self.link);
            }
        }
    }

    pub(super) fn set_failed(&self) {
        self.set(FAILED);
    }

    /// It may call a waker, which may panic.
    #[inline]
    pub(super) fn set_ended(&self) {
        if self.set(ENDED) & REPORTS != 0 {
            self.inbox.get().expect("the flag follows the inbox").post(&self.link);
        }
    }
}

/// # Asking a task to stop
impl Header {
    pub(crate) fn stop_requested(&self) -> bool {
        self.load() & STOP != 0
    }

    /// Names the thread to unpark on a stop request. Check for one afterwards.
    pub(crate) fn set_sleeper(&self, thread: Option<Thread>) {
        self.rare().sleeper.replace(thread.map(Arc::new));
        self.set(LISTENS);
    }

    /// Asks the task to stop, and the tasks of its batches, and theirs.
    pub(crate) fn request_stop(&self) {
        let mut descendants = self.stop_alone();
        while let Some(task) = descendants.pop() {
            descendants.extend(task.stop_alone());
        }
    }

    /// Returns the children, to be stopped next.
    fn stop_alone(&self) -> Vec<TaskRef> {
        if self.set(STOP) & LISTENS == 0 {
            return Vec::new();
        }
        let Rare { sleeper, children, .. } = self.rare();
        if let Some(thread) = sleeper.replace(None) {
            thread.unpark();
        }
        children.get().map_or_else(Vec::new, Children::close)
    }

    /// The list in which this task's batches enter their tasks.
    pub(crate) fn children(&self) -> &Children {
        if let Some(children) = self.rare().children.get() {
            return children;
        }
        let children =
            self.rare().children.get_or_init(|| Children(Arc::new(Mutex::new(Some(Vec::new())))));
        if self.set(LISTENS) & STOP != 0 {
            children.close();
        }
        children
    }
}

/// The tasks that are asked to stop when their parent is. `None` once it has been.
#[derive(Clone)]
pub(crate) struct Children(Arc<Mutex<Option<Vec<TaskRef>>>>);

impl Children {
    pub(crate) fn add(&self, child: &TaskRef) {
        let mut list = self.0.lock();
        let Some(children) = &mut *list else {
            drop(list);
            return child.request_stop();
        };
        let mut finished = Vec::new();
        if children.len() == children.capacity() {
            (finished, *children) = children.drain(..).partition(|child| child.is_finished());
            children.reserve(children.len());
        }
        children.push(child.clone());
        drop(list);
        drop(finished);
    }

    fn close(&self) -> Vec<TaskRef> {
        self.0.lock().take().unwrap_or_default()
    }
}

/// Shows `look` the header of the task that this thread is running, if that task has a handle.
pub(crate) fn with_running<R>(look: impl FnOnce(Option<&Header>) -> R) -> R {
    // SAFETY: `running_as` keeps the pointer valid while it is set, and we are within that call.
    look(unsafe { RUNNING.with(Cell::get).as_ref() })
}

/// Makes `header` this thread's running task during `run`.
#[inline(always)]
pub(super) fn running_as<R>(header: Option<&Header>, run: impl FnOnce() -> R) -> R {
    struct Restore(*const Header);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            RUNNING.with(|running| running.set(self.0));
        }
    }

    let header = header.map_or(ptr::null(), ptr::from_ref);
    let _outer = Restore(RUNNING.with(|running| running.replace(header)));
    run()
}
