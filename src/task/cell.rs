//! The one allocation behind `submit`: a closure, then its result, and who may touch them.
//!
//! 1. The closure belongs to whoever claims the task in its [`Header`], and only one can. [`Claim`] is the proof.
//! 2. The claimant replaces the closure with the result, and keeps the cell until it fires `done`.
//!    [`Unpublished`] is the proof.
//! 3. After that the result belongs to the one [`Output`].
//! 4. An `Output` that is dropped closes `done`. Whichever of firing and closing comes second
//!    disposes of the result; the claimant may do so as soon as it sees `done` closed.

use std::mem;
use std::ops::Deref;

use super::header::{Header, Standing, Tombstone, running_as};
use super::{Label, Outcome};
use crate::error::{Cause, JoinError};
use crate::lockfree::signal::{Signal, Unwanted};
use crate::sync::{self, Arc, Intent, UnsafeCell};
use crate::util::panic::{Panic, PanicSink, catch};

/// Why a task has no value.
pub(crate) enum NoValue {
    Join(JoinError),
    /// It was made to wait for room, and was refused in the end.
    Refused(Box<Cause>),
}

impl From<JoinError> for NoValue {
    fn from(error: JoinError) -> Self {
        Self::Join(error)
    }
}

enum Stage<F, T> {
    Waiting(F),
    Done(Result<T, NoValue>),
    Empty,
}

#[repr(C)]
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
    unsafe fn abandon(&self, why: NoValue) -> Result<(), Panic>;
    /// Drops the result, if it is still there. The error is a panic that nobody has seen.
    unsafe fn dispose(&self) -> Result<(), Panic>;
}

trait CellOf<T>: AnyCell {
    /// Takes the result, if it is still there. Like the others, it requires the right to the stage.
    unsafe fn take(&self) -> Option<Result<T, NoValue>>;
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
        let result = catch(closure).map_err(|panic| {
            self.header.set_failed();
            JoinError::Panicked(panic).into()
        });
        let outcome = Outcome::of(&result);
        // SAFETY: the caller's promise.
        unsafe { self.replace(Stage::Done(result)) };
        outcome
    }

    unsafe fn abandon(&self, why: NoValue) -> Result<(), Panic> {
        self.header.set_failed();
        // SAFETY: the caller's promise.
        let closure = unsafe { self.replace(Stage::Done(Err(why))) };
        catch(|| drop(closure))
    }

    unsafe fn dispose(&self) -> Result<(), Panic> {
        // SAFETY: the caller's promise.
        match unsafe { self.replace(Stage::Empty) } {
            Stage::Done(Err(NoValue::Join(JoinError::Panicked(panic)))) => Err(panic),
            stage => catch(|| drop(stage)),
        }
    }
}

impl<F: FnOnce() -> T + Send, T: Send> CellOf<T> for TaskCell<F, T> {
    unsafe fn take(&self) -> Option<Result<T, NoValue>> {
        // SAFETY: the caller's promise.
        match unsafe { self.replace(Stage::Empty) } {
            Stage::Done(result) => Some(result),
            _ => None,
        }
    }

    fn erase(self: Arc<Self>) -> Arc<dyn AnyCell> {
        // SAFETY: only the lifetime changes, and the caller of `borrowing` answers for that.
        unsafe { mem::transmute::<Arc<dyn AnyCell + '_>, Arc<dyn AnyCell>>(self) }
    }
}

#[inline]
pub(super) fn new<F, T>(closure: F, header: Header, label: Label) -> (TaskRef, Output<T>)
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    // SAFETY: neither type borrows.
    unsafe { borrowing(closure, header, label) }
}

/// A cell whose closure and result may borrow. Whatever outlives the borrows finds it empty.
///
/// # Safety
/// What `F` and `T` borrow must last until the task [has ended](Header::has_ended), and until the
/// output's last use. The result must be taken or released, or else the output leaked.
#[inline]
pub(super) unsafe fn borrowing<'a, F, T>(
    closure: F,
    header: Header,
    label: Label,
) -> (TaskRef, Output<T>)
where
    F: FnOnce() -> T + Send + 'a,
    T: Send + 'a,
{
    let cell = Arc::new(TaskCell { header, stage: UnsafeCell::new(Stage::Waiting(closure)) });
    cell.header.set_label(label);
    let task = TaskRef(Arc::clone(&cell).erase());
    // SAFETY: only the lifetime changes, and the caller answers for that.
    (task, Output(unsafe { mem::transmute::<Arc<dyn CellOf<T> + 'a>, Arc<dyn CellOf<T>>>(cell) }))
}

/// Asks for the cache lines of a small cell all at once. Another thread has just written them.
#[inline]
fn prefetch<C: ?Sized>(cell: &Arc<C>) {
    let counts = Arc::as_ptr(cell).cast::<usize>().wrapping_sub(2).cast::<[u8; 64]>();
    // A line beyond the cell would be taken from the thread that is about to make the next.
    let lines = (counts.addr() % 64 + 2 * size_of::<usize>() + size_of_val::<C>(cell)).div_ceil(64);
    (0..lines.min(4)).for_each(|line| sync::prefetch(counts.wrapping_add(line), Intent::Write));
}

/// A shared reference to a task that has a handle.
#[derive(Clone)]
pub(crate) struct TaskRef(Arc<dyn AnyCell>);

impl Deref for TaskRef {
    type Target = Header;

    #[inline]
    fn deref(&self) -> &Header {
        self.0.header()
    }
}

impl TaskRef {
    #[inline]
    pub(crate) fn prefetch(&self) {
        prefetch(&self.0);
    }

    /// Only its handle's owner may wait on this.
    pub(crate) fn done(&self) -> Done<'_> {
        Done(&self.0.header().done)
    }

    /// Claims the task on behalf of whatever held it.
    pub(super) fn claim(self) -> Result<Claim, Tombstone> {
        self.set_claimed().map(|()| Claim(self))
    }

    /// See [`Header::set_withdrawn`].
    pub(super) fn withdraw(&self, standing: Standing, tombstone: Tombstone) -> Option<Claim> {
        self.set_withdrawn(standing, tombstone).then(|| Claim(self.clone()))
    }
}

/// The right to a task's closure.
pub(super) struct Claim(TaskRef);

impl Claim {
    #[inline]
    pub(super) fn header(&self) -> &Header {
        &self.0
    }

    #[inline]
    pub(super) fn run(self) -> (Unpublished, Outcome) {
        let cell = &self.0.0;
        // SAFETY: rule 1.
        let outcome = running_as(Some(cell.header()), || unsafe { cell.run() });
        (Unpublished(self.0), outcome)
    }

    pub(super) fn abandon(self, why: NoValue, panics: &PanicSink) -> Unpublished {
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

    #[inline]
    pub(super) fn publish(self, panics: &PanicSink) {
        match self.0.0.header().done.fire() {
            Ok(waiter) => panics.absorb(catch(|| waiter.wake())),
            // SAFETY: rule 4.
            Err(Unwanted) => panics.absorb(unsafe { self.0.0.dispose() }),
        }
        panics.absorb(catch(|| self.0.set_ended()));
    }
}

/// The right to a task's result.
pub(super) struct Output<T>(Arc<dyn CellOf<T>>);

impl<T> Output<T> {
    pub(super) fn header(&self) -> &Header {
        self.0.header()
    }

    pub(super) fn task(&self) -> TaskRef {
        TaskRef(Arc::clone(&self.0).erase())
    }

    pub(super) fn prefetch(&self) {
        prefetch(&self.0);
    }

    /// Fires when the result is there.
    pub(super) fn done(&self) -> Done<'_> {
        Done(&self.0.header().done)
    }

    /// The result, once, if it is there.
    pub(super) fn take(&mut self) -> Option<Result<T, NoValue>> {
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
pub(crate) struct Done<'a>(&'a Signal);

impl Done<'_> {
    #[inline]
    pub(crate) fn is_fired(&self) -> bool {
        self.0.is_fired()
    }

    pub(crate) fn poll(&self, waker: &std::task::Waker) -> bool {
        self.0.poll(waker)
    }

    pub(crate) fn wait(&self, until: sync::Deadline) -> bool {
        self.0.wait(until)
    }
}
