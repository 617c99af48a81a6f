//! Erasing a closure, once it has been accepted or is to wait for room.

use super::options::SubmitOptions;
use crate::observe::propagate::Context;
use crate::pool::Executor;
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

/// Erases a closure under the label in `options`, and makes its handle.
#[inline(always)]
pub(crate) fn joinable_job_with<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    executor: &Executor,
    options: SubmitOptions<'_>,
    closure: F,
    timing: Timing,
    standing: Standing,
) -> (Job, JoinHandle<T>) {
    let lane = executor.target();
    let target = timing.is_targeted().then(|| lane.settings.target_delay()).flatten();
    let deadline = target.map_or(Tick::NEVER, |target| timing.accepted().after(target));
    let origin = match deadline.min(timing.expires) {
        Tick::NEVER => Origin::Call,
        deadline => Origin::Expiring(timing.accepted(), deadline),
    };
    let header = Header::new(standing, lane.id, origin);
    let (label, owner) = (options.label.unwrap_or(Name::of::<F>()), Arc::clone(&executor.pool));
    let closure = executor.pool.hooks.propagation.wrap(closure);
    let (task, handle) = TaskRef::new(closure, label, header, owner);
    (Job::of(task, timing), handle)
}
