//! Erasing a closure, once it has been accepted or is to wait for room.

use super::permit::SubmitOptions;
use crate::observe::propagate::Context;
use crate::pool::Executor;
use crate::pool::watch::watch;
use crate::sync::Arc;
use crate::task::{Header, Job, JoinHandle, Name, Origin, Standing, TaskRef, Timing};
use crate::util::time::Tick;

/// Erases a closure whose result nobody wants.
#[inline]
pub(crate) fn plain_job<F: FnOnce() + Send + 'static>(
    executor: &Executor,
    closure: F,
    timing: Timing,
    _: Standing,
) -> (Job, ()) {
    match executor.pool.hooks.propagation.capture() {
        None => (Job::plain::<F>(closure, timing), ()),
        Some(context) => {
            let both = WithContext(closure, context);
            (Job::plain::<F>(move || both.run(), timing), ())
        }
    }
}

/// The closure comes first, where it would be without a context. So the compiler can write it straight
/// into the queue either way.
#[repr(C)]
struct WithContext<F>(F, Context);

impl<F: FnOnce()> WithContext<F> {
    fn run(self) {
        self.1.around(self.0);
    }
}

/// Erases a closure, and makes its handle.
#[inline(always)]
pub(crate) fn joinable_job<T: Send + 'static>(
    executor: &Executor,
    closure: impl FnOnce() -> T + Send + 'static,
    timing: Timing,
    standing: Standing,
) -> (Job, JoinHandle<T>) {
    joinable_job_with(executor, SubmitOptions::DEFAULT, closure, timing, standing)
}

/// The same, with the key and the label in `options`.
#[inline(always)]
pub(crate) fn joinable_job_with<T: Send + 'static>(
    executor: &Executor,
    options: SubmitOptions<'_>,
    closure: impl FnOnce() -> T + Send + 'static,
    timing: Timing,
    standing: Standing,
) -> (Job, JoinHandle<T>) {
    let (task, handle) = joinable_task(executor, options, closure, timing, standing);
    if timing.expires != Tick::NEVER && standing == Standing::Placed {
        watch(&executor.pool, task.clone());
    }
    (Job::of(task, timing), handle)
}

/// The same, for a task that is not going straight to a queue.
#[inline(always)]
pub(super) fn joinable_task<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    executor: &Executor,
    options: SubmitOptions<'_>,
    closure: F,
    timing: Timing,
    standing: Standing,
) -> (TaskRef, JoinHandle<T>) {
    let mut header = Header::new(standing, executor.target().id, timing.expires);
    if let Some(key) = options.key.filter(|_| standing != Standing::Unplaced) {
        header.origin = Origin::Key(Arc::clone(key) as _);
    }
    let (label, owner) = (options.label.unwrap_or(Name::of::<F>()), Arc::clone(&executor.pool));
    TaskRef::new(executor.pool.hooks.propagation.wrap(closure), label, header, owner)
}
