//! Tasks that repeat. Each run is a timer of its own, which adds the next one as it ends. So runs
//! never overlap, and the pool counts, times and reports each like any other task.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe, resume_unwind};
use std::time::Duration;

use super::cadence::Cadence;
use super::queue::TimerQueue;
use crate::error::Cause;
use crate::error::JoinError;
use crate::lockfree::signal::Signal;
use crate::observe::propagate::SeriesContext;
use crate::sync::{self, Arc, Deadline, Mutex};
use crate::task::{JoinHandle, Name, Owner};
use crate::util::panic::{Panic, Shown, catch};
use crate::util::time::Tick;

/// A series of runs of one task. Dropping it lets the series go on.
///
/// A series ends when it is cancelled, when its scheduler is dropped or its pool shut down, or
/// when a run panics. The pool's [`on_panic`](crate::Builder::on_panic) is told of that at once, and
/// [`join`](Self::join) returns it.
///
/// ```
/// use std::time::Duration;
/// # let pool = ringpool::Builder::single().build()?;
/// # let scheduler = ringpool::Scheduler::new(&pool)?;
///
/// let mut fuel = 3;
/// let series = scheduler.with_fixed_delay(Duration::ZERO, Duration::from_millis(1), move || {
///     assert!(fuel > 0, "out of fuel");
///     fuel -= 1;
/// })?;
/// assert_eq!(series.join().unwrap_err().message(), "out of fuel");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "ScheduledFuture")]
pub struct Periodic {
    series: Arc<Series>,
}

struct Series {
    /// May be locked under the queue's lock, and never the other way round.
    progress: Mutex<Progress>,
    /// Fires once the task has been dropped.
    ended: Signal,
}

#[derive(Default)]
struct Progress {
    /// The handle of the newest run, which is the only one that can have panicked.
    latest: Option<JoinHandle<()>>,
    is_cancelled: bool,
    /// The panic that ended the series.
    panic: Option<Panic>,
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(panic) = self.panic.take() {
            panic.dispose();
        }
    }
}

/// What one run passes on to the next.
struct NextRun<F> {
    task: F,
    /// That of the call that began the series.
    context: SeriesContext,
    due: Tick,
    cadence: Cadence,
    queue: Arc<TimerQueue>,
    /// Last, so that it is dropped after the task.
    series: EndOnDrop,
}

struct EndOnDrop(Arc<Series>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        if let Ok(joiner) = self.0.ended.fire() {
            joiner.wake();
        }
    }
}

impl<F: FnMut() + Send + 'static> NextRun<F> {
    /// Adds the timer of the next run.
    fn pass(self, limit: usize) -> Result<(), (Cause, Self)> {
        let (queue, series) = (Arc::clone(&self.queue), Arc::clone(&self.series.0));
        let (due, payload) = (self.due, (self, Name::of::<F>()));
        let (_previous, too_late) = queue.add((due, limit), None, payload, Self::run, |run| {
            let mut progress = series.progress.lock();
            let too_late = progress.is_cancelled.then(|| run.cancel_handle());
            (progress.latest.replace(run), too_late)
        })?;
        if let Some(run) = too_late {
            run.cancel();
        }
        Ok(())
    }

    fn run(mut self) {
        if self.is_cancelled() {
            return;
        }
        let Self { context, task, .. } = &mut self;
        let ran = catch(|| match context.context() {
            Some(context) => context.around(task),
            None => task(),
        });
        if let Err(panic) = ran {
            let panics = self.queue.panics().clone();
            // Nobody may ever join a series, so the hook is told now. The panic is kept for `join`.
            panics.show(&panic);
            self.series.0.progress.lock().panic = Some(panic);
            // Not while unwinding, when a panic in the task's destructor would abort.
            panics.guard(|| drop(self));
            resume_unwind(Box::new(Shown));
        }
        if !self.is_cancelled() {
            self.due = self.cadence.next(self.due, Tick::now());
            // The bound never ends a series. Any other refusal is meant to.
            drop(self.pass(usize::MAX));
        }
    }

    fn is_cancelled(&self) -> bool {
        self.series.0.progress.lock().is_cancelled
    }
}

impl Periodic {
    pub(super) fn start<F: FnMut() + Send + 'static>(
        queue: Arc<TimerQueue>,
        limit: usize,
        due: Tick,
        cadence: Cadence,
        task: F,
    ) -> Result<Self, (Cause, F)> {
        let context = queue.executor.pool.hooks.propagation.capture_for_series();
        let progress = Mutex::new(Progress::default());
        let series = Arc::new(Series { progress, ended: Signal::new() });
        let next =
            NextRun { task, context, due, cadence, queue, series: EndOnDrop(Arc::clone(&series)) };
        next.pass(limit).map_err(|(cause, next)| (cause, next.task))?;
        Ok(Self { series })
    }

    /// Ends the series. False if it had ended, or been cancelled, before.
    ///
    /// A run in progress is [asked to stop](crate::current::stop_requested), and is the last.
    /// Otherwise the closure is dropped at once.
    pub fn cancel(&self) -> bool {
        let had_ended = self.is_finished();
        let mut progress = self.series.progress.lock();
        let was_cancelled = std::mem::replace(&mut progress.is_cancelled, true);
        let latest = progress.latest.as_ref().map(JoinHandle::cancel_handle);
        drop(progress);
        if let Some(run) = latest {
            run.cancel();
        }
        !had_ended && !was_cancelled
    }

    /// Whether the series has ended, and its closure has been dropped.
    #[doc(alias = "isDone")]
    pub fn is_finished(&self) -> bool {
        self.series.ended.is_fired()
    }

    /// Blocks until the series has ended. The error is the panic that ended it.
    ///
    /// # Errors
    /// The panic that ended the series, if one did.
    pub fn join(self) -> Result<(), Panic> {
        self.join_until(None).expect("a wait with no deadline does not time out")
    }

    /// Like [`join`](Self::join), but gives the handle back if `timeout` passes first.
    ///
    /// # Errors
    /// The outer error is this handle, if the time ran out.
    pub fn join_timeout(self, timeout: Duration) -> Result<Result<(), Panic>, Self> {
        self.join_until(sync::deadline_after(timeout))
    }

    fn join_until(self, until: Deadline) -> Result<Result<(), Panic>, Self> {
        if !self.series.ended.wait(until) {
            return Err(self);
        }
        let last = self.series.progress.lock().latest.take().expect("a series has a run");
        match last.join_timeout(sync::time_left(until)) {
            Ok(last) => Ok(match (self.series.progress.lock().panic.take(), last) {
                // The second is a panic of the task's destructor.
                (Some(panic), _) | (None, Err(JoinError::Panicked(panic))) => Err(panic),
                (None, _) => Ok(()),
            }),
            Err(last) => {
                self.series.progress.lock().latest = Some(last);
                Err(self)
            }
        }
    }
}

impl UnwindSafe for Periodic {}
impl RefUnwindSafe for Periodic {}

impl fmt::Debug for Periodic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Periodic").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
