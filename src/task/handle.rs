//! Waiting for a task, and cancelling it.

use std::cell::Cell;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::cell::{self, Output};
use super::{Header, Label, NoValue, Owner, Standing, TaskRef};
use crate::error::JoinError;
use crate::sync::{self, Arc, Deadline};
use crate::util::spin::{self, AdaptiveSpin};

/// A task's result, to be waited for from a thread or awaited on any runtime.
///
/// A handle always resolves, whatever becomes of its task. Dropping it lets the task run.
///
/// ```
/// # let pool = ringpool::Builder::fixed(2).build()?;
/// let handle = pool.submit(|| 6 * 7)?;
/// assert_eq!(handle.join()?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "Future")]
pub struct JoinHandle<T> {
    /// `None` once the result has been taken.
    output: Option<Output<T>>,
    owner: Arc<dyn Owner>,
    on_drop: OnDrop,
}

/// A whole word, since to move a handle with a lone byte in it stalls the processor.
#[derive(PartialEq)]
#[repr(usize)]
enum OnDrop {
    Detach,
    Cancel,
}

impl<T> JoinHandle<T> {
    pub(super) fn new(output: Output<T>, owner: Arc<dyn Owner>) -> Self {
        Self { output: Some(output), owner, on_drop: OnDrop::Detach }
    }

    /// A task that may borrow, and its handle.
    ///
    /// # Safety
    /// What `closure` and `T` borrow must last until the task [has ended](Header::has_ended), and
    /// until the handle's last use.
    #[inline]
    pub(crate) unsafe fn borrowing(
        closure: impl FnOnce() -> T + Send,
        label: Label,
        header: Header,
        owner: Arc<dyn Owner>,
    ) -> (TaskRef, Self)
    where
        T: Send,
    {
        // SAFETY: the caller's promise. A handle takes its result, or releases it when it is dropped.
        let (task, output) = unsafe { cell::borrowing(closure, header, label) };
        (task, Self::new(output, owner))
    }

    /// Blocks until the task has ended. By then its place is free, and `stats` counts it.
    ///
    /// From a task of the same pool, use [`join_or_run`](Self::join_or_run). On the pool's own
    /// threads, either gives `Cancelled` for a task that `shutdown_now` has returned.
    ///
    /// # Errors
    /// If the task panicked or never ran, or is behind the caller's own under an ordered key.
    #[doc(alias = "get")]
    pub fn join(mut self) -> Result<T, JoinError> {
        if self.owner.is_behind_caller(self.output().header()) {
            return Err(JoinError::WouldDeadlock);
        }
        self.wait(None);
        self.take()
    }

    /// Like [`join`](Self::join), but gives the handle back if `timeout` passes first.
    ///
    /// # Errors
    /// The outer error is this handle, if the time ran out.
    pub fn join_timeout(mut self, timeout: Duration) -> Result<Result<T, JoinError>, Self> {
        if self.wait(sync::deadline_after(timeout)) { Ok(self.take()) } else { Err(self) }
    }

    /// Runs the task on this thread if it is still queued, and otherwise waits for it.
    ///
    /// A task that waits this way for another in its own pool needs no other thread for it. The task
    /// counts as `ran_outside`, and the task hooks do not see it. Called from outside a pool that is
    /// stuck, it frees places only as far as [`cancel`](Self::cancel) would.
    ///
    /// It keeps to a [key](crate::Keyed)'s order and concurrency, and to a lane's `max_running`, and
    /// otherwise waits. Called from one of the pool's tasks, it first runs any earlier tasks of an ordered
    /// key.
    ///
    /// # Errors
    /// As for [`join`](Self::join).
    pub fn join_or_run(self) -> Result<T, JoinError> {
        self.run_if_queued();
        self.join()
    }

    /// Whether [`join`](Self::join) would return at once.
    #[doc(alias = "isDone")]
    pub fn is_finished(&self) -> bool {
        self.output.as_ref().is_none_or(|output| output.done().is_fired())
    }

    /// Cancels the task. True if this call ensured that it never runs.
    ///
    /// The closure is dropped at once. The task's place is freed at once too, unless the queue
    /// already lists as many cancelled tasks as its capacity: then the next worker to be free frees
    /// it. A task that is running is asked to stop, and so are the tasks of its batches,
    /// which it can read from [`current::stop_requested`](crate::current::stop_requested).
    pub fn cancel(&self) -> bool {
        self.task().is_some_and(|task| self.owner.cancel(&task))
    }

    /// Makes dropping this handle [`cancel`](Self::cancel) the task.
    #[must_use = "dropping the handle now cancels the task"]
    pub fn cancel_on_drop(mut self) -> Self {
        self.on_drop = OnDrop::Cancel;
        self
    }

    /// A way to cancel the task from elsewhere, while this handle waits for it.
    pub fn cancel_handle(&self) -> CancelHandle {
        CancelHandle { task: self.task(), owner: Arc::clone(&self.owner) }
    }

    pub(crate) fn task(&self) -> Option<TaskRef> {
        self.output.as_ref().map(Output::task)
    }

    pub(crate) fn header(&self) -> &Header {
        self.output().header()
    }

    pub(crate) fn prefetch(&self) {
        self.output().prefetch();
    }

    /// Whether the task waits in its scope's own list, where no worker will find it.
    pub(crate) fn is_deferred(&self) -> bool {
        self.output.as_ref().is_some_and(|it| it.header().standing() == Some(Standing::Deferred))
    }

    pub(crate) fn run_if_queued(&self) {
        if let Some(task) = self.task() {
            Arc::clone(&self.owner).run_here(&task);
        }
    }

    fn output(&self) -> &Output<T> {
        self.output.as_ref().expect("this `JoinHandle` has already given its result")
    }

    /// Blocks until the task has finished, and says whether that was before the deadline.
    pub(crate) fn wait(&self, until: Deadline) -> bool {
        self.finishes_soon(until) || self.sleep(until)
    }

    /// Like [`wait`](Self::wait), with no spin first.
    pub(crate) fn sleep(&self, until: Deadline) -> bool {
        let is_own_thread = self.announce_own_thread();
        let is_done = Arc::clone(&self.owner).wait_for(self.output().task(), until);
        if is_own_thread && !is_done {
            self.output().header().set_awaited_by_pool(false);
        }
        is_done
    }

    /// If the caller is one of the pool's threads, has the task cancelled when `shutdown_now`
    /// returns it. Otherwise the pool could not terminate until somebody dropped that list.
    pub(crate) fn announce_own_thread(&self) -> bool {
        let (header, is_own_thread) = (self.output().header(), self.owner.owns_calling_thread());
        if is_own_thread {
            header.set_awaited_by_pool(true);
            if header.standing() == Some(Standing::Returned) {
                self.cancel();
            }
        }
        is_own_thread
    }

    /// Like `Future::poll`, but it tells a refusal from a cancellation.
    pub(crate) fn poll_outcome(&mut self, waker: &Waker) -> Poll<Result<T, NoValue>> {
        if !self.output().done().is_fired() {
            self.announce_own_thread();
            if !self.output().done().poll(waker) {
                return Poll::Pending;
            }
        }
        Poll::Ready(self.take_outcome())
    }

    /// Whether the task has ended, or ends during a spin.
    pub(crate) fn finishes_soon(&self, until: Deadline) -> bool {
        let done = self.output().done();
        done.is_fired() || self.spin(until, || done.is_fired())
    }

    fn spin(&self, until: Deadline, is_done: impl Fn() -> bool) -> bool {
        sync::thread_local!(static SPIN: Cell<AdaptiveSpin> = const { Cell::new(AdaptiveSpin::new()) });
        if !self.owner.allows_spinning() || sync::time_left(until) < spin::LIMIT {
            return false;
        }
        let mut adaptive = SPIN.with(Cell::get);
        let done = adaptive.should_spin() && {
            let done = sync::spin(spin::LIMIT, is_done);
            adaptive.record(done);
            done
        };
        SPIN.with(|saved| saved.set(adaptive));
        done
    }

    fn take(&mut self) -> Result<T, JoinError> {
        self.take_outcome().map_err(join_error)
    }

    fn take_outcome(&mut self) -> Result<T, NoValue> {
        let result = self.output.take().and_then(|mut output| output.take());
        result.expect("a finished task has a result")
    }
}

/// Only a timer can have a handle and be refused: its pool was shut down while it waited for room.
fn join_error(why: NoValue) -> JoinError {
    match why {
        NoValue::Join(error) => error,
        NoValue::Refused(_) => JoinError::Cancelled,
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_outcome(cx.waker()).map_err(join_error)
    }
}

impl<T> Drop for JoinHandle<T> {
    fn drop(&mut self) {
        if self.on_drop == OnDrop::Cancel && !self.is_finished() {
            self.cancel();
        }
        if let Some(output) = self.output.take() {
            output.release(self.owner.panics());
        }
    }
}

impl<T> UnwindSafe for JoinHandle<T> {}
impl<T> RefUnwindSafe for JoinHandle<T> {}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}

/// Cancels one task. See [`JoinHandle::cancel_handle`].
#[derive(Clone)]
pub struct CancelHandle {
    task: Option<TaskRef>,
    owner: Arc<dyn Owner>,
}

impl CancelHandle {
    /// Cancels the task, as [`JoinHandle::cancel`] does. True if this call ensured that it never runs.
    pub fn cancel(&self) -> bool {
        self.task.as_ref().is_some_and(|task| self.owner.cancel(task))
    }

    /// Whether the task has ended, in any way.
    pub fn is_finished(&self) -> bool {
        self.task.as_ref().is_none_or(|task| task.is_finished())
    }
}

impl fmt::Debug for CancelHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelHandle")
            .field("finished", &self.is_finished())
            .finish_non_exhaustive()
    }
}
