//! The one allocation behind `submit`: a closure, then its result, and who may touch them.
//!
//! 1. The closure belongs to whoever sets `CLAIMED`, and only one can. [`Claim`] is the proof.
//! 2. The claimant replaces the closure with the result, and keeps the cell until it fires `done`.
//!    [`Unpublished`] is the proof.
//! 3. After that the result belongs to the one [`Output`].
//! 4. An `Output` that is dropped closes `done`. Whichever of firing and closing comes second
//!    disposes of the result; the claimant may do so as soon as it sees `done` closed.

use std::cell::Cell;
use std::ptr;

use super::Outcome;
use crate::error::JoinError;
use crate::lockfree::latch::Latch;
use crate::lockfree::signal::{Signal, Unwanted};
use crate::sync::{self, AcqRel, Acquire, Arc, AtomicUsize, Release, Slot, Thread, UnsafeCell};
use crate::util::panic::{Panic, PanicSink, catch};

/// Somebody has taken the closure, to run it or to drop it.
const CLAIMED: usize = 1;
/// The task holds a place in its pool. Frozen once `CLAIMED` is set.
const PLACED: usize = 2;
/// The claimant gave up that place, though the queue still lists the task. Only with both above.
const FREED: usize = 4;
/// The task has been asked to stop.
const STOP: usize = 8;

sync::thread_local!(static RUNNING: Cell<*const Header> = const { Cell::new(ptr::null()) });

pub(crate) struct Header {
    state: AtomicUsize,
    done: Signal,
    /// The task's thread, while it is in `current::sleep`.
    sleeper: Slot<Thread>,
    /// The latch of the scope that the closure borrows from.
    latch: Slot<Latch>,
}

enum Stage<F, T> {
    Waiting(F),
    Done(Result<T, JoinError>),
    Empty,
}

struct TaskCell<F, T> {
    header: Header,
    stage: UnsafeCell<Stage<F, T>>,
}

// SAFETY: by the module's rules one thread at a time touches `stage`, whose content is `Send`.
unsafe impl<F: Send, T: Send> Sync for TaskCell<F, T> {}

/// A cell of any type. Each unsafe method requires the right to the stage, by the module's rules.
trait AnyCell: Send + Sync {
    fn header(&self) -> &Header;
    /// Replaces the closure with what it returns, or with its panic.
    unsafe fn run(&self) -> Outcome;
    /// Replaces the closure with `why`. The error is a panic of the closure's destructor.
    unsafe fn abandon(&self, why: JoinError) -> Result<(), Panic>;
    /// Drops the result, if it is still there. The error is a panic that nobody has seen.
    unsafe fn dispose(&self) -> Result<(), Panic>;
}

trait CellOf<T>: AnyCell {
    /// Takes the result, if it is still there. Like the others, it requires the right to the stage.
    unsafe fn take(&self) -> Option<Result<T, JoinError>>;
    /// Trait upcasting, which Rust 1.85 lacks.
    fn erase(self: Arc<Self>) -> Arc<dyn AnyCell>;
}

impl<F, T> TaskCell<F, T> {
    /// # Safety
    /// The caller must have the right to the stage.
    unsafe fn replace(&self, stage: Stage<F, T>) -> Stage<F, T> {
        // SAFETY: the caller's promise.
        self.stage.with_mut(|current| unsafe { current.replace(stage) })
    }
}

impl<F: FnOnce() -> T + Send, T: Send> AnyCell for TaskCell<F, T> {
    fn header(&self) -> &Header {
        &self.header
    }

    unsafe fn run(&self) -> Outcome {
        // SAFETY: the caller's promise.
        let Stage::Waiting(closure) = (unsafe { self.replace(Stage::Empty) }) else {
            unreachable!("a task is claimed once")
        };
        let result = catch(closure).map_err(JoinError::Panicked);
        let outcome = Outcome::of(&result);
        // SAFETY: the caller's promise.
        unsafe { self.replace(Stage::Done(result)) };
        outcome
    }

    unsafe fn abandon(&self, why: JoinError) -> Result<(), Panic> {
        // SAFETY: the caller's promise.
        let closure = unsafe { self.replace(Stage::Done(Err(why))) };
        catch(|| drop(closure))
    }

    unsafe fn dispose(&self) -> Result<(), Panic> {
        // SAFETY: the caller's promise.
        match unsafe { self.replace(Stage::Empty) } {
            Stage::Done(Err(JoinError::Panicked(panic))) => Err(panic),
            stage => catch(|| drop(stage)),
        }
    }
}

impl<F: FnOnce() -> T + Send + 'static, T: Send + 'static> CellOf<T> for TaskCell<F, T> {
    unsafe fn take(&self) -> Option<Result<T, JoinError>> {
        // SAFETY: the caller's promise.
        match unsafe { self.replace(Stage::Empty) } {
            Stage::Done(result) => Some(result),
            _ => None,
        }
    }

    fn erase(self: Arc<Self>) -> Arc<dyn AnyCell> {
        self
    }
}

/// Where a new task starts out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It has a place in its pool.
    Placed,
    /// It has none: it waits on a timer, or a policy has it.
    Unplaced,
}

pub(super) fn new<F, T>(closure: F, standing: Standing) -> (TaskRef, Output<T>)
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let state = flag(PLACED, standing == Standing::Placed);
    let header = Header {
        state: AtomicUsize::new(state),
        done: Signal::new(),
        sleeper: Slot::default(),
        latch: Slot::default(),
    };
    let cell = Arc::new(TaskCell { header, stage: UnsafeCell::new(Stage::Waiting(closure)) });
    (TaskRef(Arc::clone(&cell).erase()), Output(cell))
}

fn flag(bit: usize, set: bool) -> usize {
    if set { bit } else { 0 }
}

/// What a queue finds where a task has been claimed through its handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tombstone {
    /// Its place has been given up.
    Freed,
    /// It still holds its place.
    Lingering,
}

impl Header {
    pub(crate) fn stop_requested(&self) -> bool {
        self.load() & STOP != 0
    }

    /// Names the thread to unpark on a stop request. Check for one afterwards.
    pub(crate) fn set_sleeper(&self, thread: Option<Thread>) {
        self.sleeper.replace(thread.map(Arc::new));
    }

    fn load(&self) -> usize {
        // ORDERING: pairs with `update` and `request_stop`: a task that is asked to stop sees
        // what the asker did first.
        self.state.load(Acquire)
    }

    /// Changes the state of a task that is not claimed, and returns the old one.
    fn update(&self, change: impl Fn(usize) -> usize) -> Result<usize, Tombstone> {
        let unclaimed = |state| (state & CLAIMED == 0).then(|| change(state));
        // ORDERING: pairs with itself. Whoever meets a tombstone sees it counted, and so takes it
        // off the count after it was put on. Loom cannot tell it from `Relaxed`: it applies writes
        // in the order in which they are run. Loom cannot tell its failure from `Relaxed` either.
        let before = self.state.fetch_update(AcqRel, Acquire, unclaimed);
        before.map_err(
            |state| if state & FREED != 0 { Tombstone::Freed } else { Tombstone::Lingering },
        )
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

/// A shared reference to a task that has a handle.
#[derive(Clone)]
pub(crate) struct TaskRef(Arc<dyn AnyCell>);

impl TaskRef {
    pub(crate) fn is_claimed(&self) -> bool {
        self.0.header().load() & CLAIMED != 0
    }

    pub(crate) fn is_placed(&self) -> bool {
        self.0.header().load() & PLACED != 0
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.0.header().done.is_fired()
    }

    /// Counts the task in `latch` until its closure is gone and its handle has resolved. Nobody
    /// else may have the task yet.
    pub(crate) fn hold_open(&self, latch: Arc<Latch>) {
        latch.count_up();
        self.0.header().latch.replace(Some(latch));
    }

    pub(super) fn holds_a_latch(&self) -> bool {
        self.0.header().latch.is_filled()
    }

    /// Records that the task has gained or lost its place. Fails if it has been claimed.
    pub(crate) fn set_standing(&self, standing: Standing) -> Result<(), Tombstone> {
        let placed = flag(PLACED, standing == Standing::Placed);
        self.0.header().update(|state| (state & !PLACED) | placed).map(drop)
    }

    /// Claims the task on behalf of whatever held it.
    pub(super) fn claim(self) -> Result<Claim, Tombstone> {
        self.0.header().update(|state| state | CLAIMED).map(|_| Claim(self))
    }

    /// Claims the task from under whatever holds it. If it is placed, it leaves `tombstone`.
    pub(super) fn withdraw(&self, tombstone: Tombstone) -> Option<(Claim, Standing)> {
        let freed = |state| flag(FREED, state & PLACED != 0 && tombstone == Tombstone::Freed);
        let before = self.0.header().update(|state| state | CLAIMED | freed(state)).ok()?;
        let standing = if before & PLACED != 0 { Standing::Placed } else { Standing::Unplaced };
        Some((Claim(self.clone()), standing))
    }

    pub(crate) fn request_stop(&self) {
        let header = self.0.header();
        // ORDERING: pairs with `Header::load`.
        header.state.fetch_or(STOP, Release);
        header.sleeper.replace(None).inspect(|thread| thread.unpark());
    }
}

/// The right to a task's closure.
pub(super) struct Claim(TaskRef);

impl Claim {
    pub(super) fn run(self) -> (Unpublished, Outcome) {
        let cell = &self.0.0;
        // SAFETY: rule 1.
        let outcome = running_as(Some(cell.header()), || unsafe { cell.run() });
        (Unpublished(self.0), outcome)
    }

    pub(super) fn abandon(self, why: JoinError, panics: &PanicSink) -> Unpublished {
        // SAFETY: rule 1.
        panics.absorb(unsafe { self.0.0.abandon(why) });
        Unpublished(self.0)
    }
}

/// A task whose result is written, but not yet visible to its handle.
pub(super) struct Unpublished(TaskRef);

impl Unpublished {
    /// Disposes of the result now if the handle is gone.
    pub(super) fn dispose_if_unwanted(&mut self, panics: &PanicSink) {
        if self.0.0.header().done.is_closed() {
            // SAFETY: rule 2.
            panics.absorb(unsafe { self.0.0.dispose() });
        }
    }

    pub(super) fn publish(self, panics: &PanicSink) {
        match self.0.0.header().done.fire() {
            Ok(None) => {}
            Ok(Some(waiter)) => panics.absorb(catch(|| waiter.wake())),
            // SAFETY: rule 4.
            Err(Unwanted) => panics.absorb(unsafe { self.0.0.dispose() }),
        }
        if self.0.holds_a_latch() {
            self.0.0.header().latch.replace(None).inspect(|latch| latch.count_down());
        }
    }
}

/// The right to a task's result.
pub(super) struct Output<T>(Arc<dyn CellOf<T>>);

impl<T> Output<T> {
    pub(super) fn task(&self) -> TaskRef {
        TaskRef(Arc::clone(&self.0).erase())
    }

    /// Fires when the result is there.
    pub(super) fn done(&self) -> Done<'_> {
        Done(&self.0.header().done)
    }

    /// The result, once, if it is there.
    pub(super) fn take(&mut self) -> Option<Result<T, JoinError>> {
        // SAFETY: rule 3. `release` has not been called, as it consumes the output.
        if self.done().is_fired() { unsafe { self.0.take() } } else { None }
    }

    /// Gives up the result.
    pub(super) fn release(self, panics: &PanicSink) {
        let (fired, waiter) = self.0.header().done.close();
        if fired {
            // SAFETY: rule 4.
            panics.absorb(unsafe { self.0.dispose() });
        }
        drop(waiter);
    }
}

/// The waiting side of a task's signal. Firing and closing it stay within this module.
pub(super) struct Done<'a>(&'a Signal);

impl Done<'_> {
    pub(super) fn is_fired(&self) -> bool {
        self.0.is_fired()
    }

    pub(super) fn poll(&self, waker: &std::task::Waker) -> bool {
        self.0.poll(waker)
    }

    pub(super) fn wait(&self, until: sync::Deadline) -> bool {
        self.0.wait(until)
    }
}
