//! Erasing a closure, once it has been accepted or is to wait for room.

use crate::pool::Executor;
use crate::pool::watch::watch;
use crate::state::mailbox::KeyRef;
use crate::sync::Arc;
use crate::task::{Header, Job, JoinHandle, Origin, Owner, Standing, TaskRef, Timing};
use crate::util::time::Tick;

/// Erases a closure whose result nobody wants.
#[inline]
pub(crate) fn plain_job(
    executor: &Executor,
    closure: impl FnOnce() + Send + 'static,
    timing: Timing,
    _: Standing,
) -> (Job, ()) {
    match executor.pool.hooks.propagation.capture() {
        None => (Job::plain(closure, timing), ()),
        Some(context) => (Job::plain(move || context.around(closure), timing), ()),
    }
}

/// Erases a closure, and makes its handle.
#[inline]
pub(crate) fn joinable_job<T: Send + 'static>(
    executor: &Executor,
    closure: impl FnOnce() -> T + Send + 'static,
    timing: Timing,
    standing: Standing,
) -> (Job, JoinHandle<T>) {
    keyed_job(executor, None, closure, timing, standing)
}

/// The same, for a task that may have a key.
#[inline]
pub(crate) fn keyed_job<T: Send + 'static>(
    executor: &Executor,
    key: Option<&KeyRef>,
    closure: impl FnOnce() -> T + Send + 'static,
    timing: Timing,
    standing: Standing,
) -> (Job, JoinHandle<T>) {
    let (task, handle) = joinable_task(executor, key, closure, timing, standing);
    if timing.expires != Tick::NEVER && standing == Standing::Placed {
        watch(&executor.pool, task.clone());
    }
    (Job::of(task, timing), handle)
}

/// The same, for a task that is not going straight to a queue.
#[inline]
pub(super) fn joinable_task<T: Send + 'static>(
    executor: &Executor,
    key: Option<&KeyRef>,
    closure: impl FnOnce() -> T + Send + 'static,
    timing: Timing,
    standing: Standing,
) -> (TaskRef, JoinHandle<T>) {
    let mut header = Header::new(standing, executor.target().id, timing.expires);
    if let Some(key) = key.filter(|_| standing != Standing::Unplaced) {
        header.origin = Origin::Key(Arc::clone(key) as _);
    }
    let owner = Arc::clone(&executor.pool) as Arc<dyn Owner>;
    TaskRef::new(executor.pool.hooks.propagation.wrap(closure), header, owner)
}
