//! Tasks, from the erased closure to the handle. Nothing here knows what a pool is.
//!
//! A [`Job`] is what a queue holds. It is [`Claimed`] by whoever gets to decide its fate, has
//! [`Ended`] once it has run or been dropped, and is then published to its handle.

mod cell;
mod handle;
mod header;
mod label;
mod thunk;
mod timing;

use std::fmt;

pub(crate) use cell::{NoValue, TaskRef};
pub use handle::{CancelHandle, JoinHandle};
pub(crate) use header::{Children, Header, Origin, Standing, TimerKey, Tombstone, with_running};
pub(crate) use label::{Label, Name};
pub(crate) use timing::Timing;

use crate::error::JoinError;
use crate::stats::Fate;
use crate::sync::{Arc, Deadline};
use crate::util::panic::{Panic, PanicSink, catch};
use thunk::Thunk;

/// What tasks and their handles need from the pool that accepted them.
pub(crate) trait Owner: Send + Sync {
    /// Where a panic goes that no `join` will see.
    fn panics(&self) -> &PanicSink;

    /// Ensures that the task never runs, or else asks it to stop and returns false.
    fn cancel(&self, task: &TaskRef) -> bool;

    /// Runs the task on this thread, if it is still queued.
    fn run_here(self: Arc<Self>, task: &TaskRef);

    /// Whether the caller is one of the pool's own threads.
    fn owns_calling_thread(&self) -> bool;

    /// Blocks until a task is done, and says whether that was before the deadline.
    fn wait_for(self: Arc<Self>, task: TaskRef, until: Deadline) -> bool;

    /// Whether the task cannot start until one that this thread is running has ended.
    fn is_behind_caller(&self, task: &Header) -> bool;

    /// Whether `join` may spin before it sleeps.
    fn allows_spinning(&self) -> bool;
}

/// How a task that ran came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It returned.
    Completed,
    /// It panicked.
    Panicked,
}

impl Outcome {
    #[inline]
    fn of<T, E>(result: &Result<T, E>) -> Self {
        if result.is_ok() { Self::Completed } else { Self::Panicked }
    }
}

impl From<Outcome> for Fate {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Completed => Self::Completed,
            Outcome::Panicked => Self::Panicked,
        }
    }
}

/// An accepted task. It fits in one cache line.
#[repr(C)]
pub(crate) struct Job {
    body: Body,
    pub(crate) timing: Timing,
}

const _: () = assert!(size_of::<Job>() <= 64);

/// With only two variants, it is no larger than a `Thunk`.
enum Body {
    Plain(Thunk),
    OnHeap(OnHeap),
}

enum OnHeap {
    Joinable(TaskRef),
    Labelled(Box<Thunk>, Label),
}

impl Job {
    /// A task with no handle, labelled with the name of `N`.
    #[inline]
    pub(crate) fn plain<N>(closure: impl FnOnce() + Send + 'static, timing: Timing) -> Self {
        Self { body: Body::Plain(Thunk::new::<N, _>(closure)), timing }
    }

    /// This task under another label.
    pub(crate) fn labelled(self, label: Label) -> Self {
        let body = match self.body {
            Body::Plain(thunk) => Body::OnHeap(OnHeap::Labelled(Box::new(thunk), label)),
            body => body,
        };
        let job = Self { body, timing: self.timing };
        if let Some(task) = job.task() {
            task.set_label(label);
        }
        job
    }

    /// The job of a task that has a handle.
    #[inline]
    pub(crate) fn of(task: TaskRef, timing: Timing) -> Self {
        Self { body: Body::OnHeap(OnHeap::Joinable(task)), timing }
    }

    /// The shared part of a task that has a handle.
    pub(crate) fn task(&self) -> Option<&TaskRef> {
        match &self.body {
            Body::OnHeap(OnHeap::Joinable(task)) => Some(task),
            _ => None,
        }
    }

    /// Whether its handle has claimed the task, which makes this a tombstone.
    pub(crate) fn is_dead(&self) -> bool {
        self.task().is_some_and(|task| task.is_claimed())
    }

    /// Records that the task has gained or lost its place. Fails if its handle has claimed it.
    pub(crate) fn set_standing(&self, standing: Standing) -> Result<(), Tombstone> {
        self.task().map_or(Ok(()), |task| task.set_standing(standing))
    }

    /// Tells its handle, if it has one, which of the dispatcher's entries has it. 0 is none.
    #[inline]
    pub(crate) fn set_entry(&self, entry: u64) {
        if let Some(task) = self.task() {
            task.entry.set(entry);
        }
    }

    /// Claims a task that is stored inline, and hands any other back. Knowing its kind, the compiler
    /// can then leave the closure where it is.
    #[inline(always)]
    pub(crate) fn claim_if_plain(self) -> Result<Claimed, Self> {
        match self.body {
            Body::Plain(thunk) => Ok(Claimed(ClaimedBody::Plain(thunk.label(), thunk))),
            body => Err(Self { body, timing: self.timing }),
        }
    }

    #[inline(always)]
    pub(crate) fn claim(self) -> Result<Claimed, Tombstone> {
        Ok(Claimed(match self.body {
            Body::Plain(thunk) => ClaimedBody::Plain(thunk.label(), thunk),
            Body::OnHeap(OnHeap::Labelled(thunk, label)) => ClaimedBody::Plain(label, *thunk),
            Body::OnHeap(OnHeap::Joinable(task)) => ClaimedBody::Joinable(task.claim()?),
        }))
    }

    /// Drops a task that holds no place, and resolves its handle with `why`.
    pub(crate) fn abandon(self, why: JoinError, panics: &PanicSink) {
        if let Ok(task) = self.claim() {
            task.abandon(why, panics);
        }
    }
}

impl TaskRef {
    /// A task and its handle.
    #[inline]
    pub(crate) fn new<T: Send + 'static>(
        closure: impl FnOnce() -> T + Send + 'static,
        label: Label,
        header: Header,
        owner: Arc<dyn Owner>,
    ) -> (Self, JoinHandle<T>) {
        let (task, output) = cell::new(closure, header, label);
        (task, JoinHandle::new(output, owner))
    }
}

/// A task whose fate is the holder's to decide.
#[must_use]
pub(crate) struct Claimed(ClaimedBody);

enum ClaimedBody {
    Plain(Label, Thunk),
    Joinable(cell::Claim),
}

impl Claimed {
    /// Claims a task through its handle, if it has this `standing`. If it is placed, that leaves
    /// `tombstone` in the queue.
    pub(crate) fn withdraw(
        task: &TaskRef,
        standing: Standing,
        tombstone: Tombstone,
    ) -> Option<Self> {
        task.withdraw(standing, tombstone).map(|claim| Self(ClaimedBody::Joinable(claim)))
    }

    #[inline]
    pub(crate) fn label(&self) -> Label {
        match &self.0 {
            ClaimedBody::Plain(label, _) => label,
            ClaimedBody::Joinable(claim) => claim.header().label(),
        }
    }

    #[inline]
    pub(crate) fn header(&self) -> Option<&Header> {
        match &self.0 {
            ClaimedBody::Plain(..) => None,
            ClaimedBody::Joinable(claim) => Some(claim.header()),
        }
    }

    #[inline(always)]
    pub(crate) fn run(self) -> (Ended, Outcome) {
        match self.0 {
            ClaimedBody::Plain(_, thunk) => {
                let ran = header::running_as(None, || catch(|| thunk.call()));
                let outcome = Outcome::of(&ran);
                (Ended { result: None, unseen: ran.err() }, outcome)
            }
            ClaimedBody::Joinable(claim) => {
                let (result, outcome) = claim.run();
                (Ended { result: Some(result), unseen: None }, outcome)
            }
        }
    }

    /// Drops the closure, and resolves the handle with `why`.
    pub(crate) fn abandon(self, why: impl Into<NoValue>, panics: &PanicSink) {
        self.end_unrun(why, panics).publish(panics);
    }

    pub(crate) fn end_unrun(self, why: impl Into<NoValue>, panics: &PanicSink) -> Ended {
        match self.0 {
            ClaimedBody::Plain(_, thunk) => {
                Ended { result: None, unseen: catch(|| drop(thunk)).err() }
            }
            ClaimedBody::Joinable(claim) => {
                Ended { result: Some(claim.abandon(why.into(), panics)), unseen: None }
            }
        }
    }
}

/// A task whose closure is gone, and whose handle does not know yet.
#[must_use]
pub(crate) struct Ended {
    result: Option<cell::Unpublished>,
    unseen: Option<Panic>,
}

impl Ended {
    #[inline]
    pub(crate) fn has_handle(&self) -> bool {
        self.result.is_some()
    }

    /// Runs the user code that is left: drops a result that nobody wants, reports a panic.
    #[inline]
    pub(crate) fn clean_up(&mut self, panics: &PanicSink) {
        if let Some(panic) = self.unseen.take() {
            panics.report(panic);
        }
        if let Some(result) = &mut self.result {
            result.dispose_if_unwanted(panics);
        }
    }

    /// Resolves the handle.
    #[inline]
    pub(crate) fn publish(self, panics: &PanicSink) {
        if let Some(panic) = self.unseen {
            panics.report(panic);
        }
        if let Some(result) = self.result {
            result.publish(panics);
        }
    }
}

/// An accepted task that has not run, and that its pool has given up.
///
/// [`Executor::shutdown_now`](crate::Executor::shutdown_now) returns these, and a
/// [`RejectionHandler`](crate::RejectionHandler) can take one. Dropping it resolves its handle as
/// [`JoinError::Cancelled`].
#[doc(alias = "Runnable")]
pub struct Task {
    job: Option<Job>,
    owner: Arc<dyn Owner>,
}

impl Task {
    /// The job must hold no place. It is cancelled here if a scope or one of the pool's threads
    /// waits for it, since nobody could run it while they do.
    pub(crate) fn new(job: Job, owner: Arc<dyn Owner>) -> Self {
        if job.task().is_some_and(|task| task.holds_up_its_pool()) {
            job.abandon(JoinError::Cancelled, owner.panics());
            return Self { job: None, owner };
        }
        Self { job: Some(job), owner }
    }

    /// Runs the task on this thread, unless it has been cancelled, and resolves its handle.
    ///
    /// A panic is caught as on a worker: it goes to the handle, or else to the pool's `on_panic`.
    pub fn run(mut self) {
        if let Some(Ok(task)) = self.job.take().map(Job::claim) {
            task.run().0.publish(self.owner.panics());
        }
    }

    pub(crate) fn label(&self) -> Option<Label> {
        Some(match &self.job.as_ref()?.body {
            Body::Plain(thunk) => thunk.label(),
            Body::OnHeap(OnHeap::Labelled(_, label)) => label,
            Body::OnHeap(OnHeap::Joinable(task)) => task.label(),
        })
    }

    /// Like `run`, but a task that is past its `start_by` expires.
    pub(crate) fn run_unless_late(mut self) {
        match self.job.take_if(|job| job.timing.expires.has_passed()) {
            Some(late) => late.abandon(JoinError::Expired, self.owner.panics()),
            None => self.run(),
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some(job) = self.job.take() {
            job.abandon(JoinError::Cancelled, self.owner.panics());
        }
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}
