//! The user's callbacks, and what they are shown.

use std::time::Duration;
use std::{fmt, io};

use super::propagate::Propagation;
use crate::error::Reason;
use crate::stats::Stats;
use crate::sync::{Arc, JoinHandle, Mutex};
use crate::task::Outcome;
use crate::util::panic::PanicSink;

type Hook<A, R = ()> = Option<Box<dyn Fn(&A) -> R + Send + Sync>>;
type Factory = Box<dyn Fn(WorkerThread) -> io::Result<JoinHandle<()>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) thread_factory: Option<Factory>,
    pub(crate) on_thread_start: Hook<ThreadInfo, io::Result<()>>,
    pub(crate) on_thread_stop: Hook<ThreadInfo>,
    pub(crate) before_task: Hook<TaskInfo>,
    pub(crate) after_task: Hook<TaskInfo>,
    pub(crate) on_slow_task: Option<SlowTaskHook>,
    pub(crate) panics: PanicSink,
    pub(crate) on_reject: Option<Box<dyn Fn(Reason) + Send + Sync>>,
    pub(crate) on_terminated: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    pub(crate) propagation: Propagation,
    #[cfg(feature = "advice")]
    pub(crate) sampler: Option<super::sampler::Sampler>,
}

pub(crate) struct SlowTaskHook {
    pub(crate) threshold: Duration,
    pub(crate) hook: Box<dyn Fn(&RunningTask) + Send + Sync>,
}

impl Hooks {
    /// Whether user code has to run on a new thread before it is known to have started.
    pub(crate) fn delays_starts(&self) -> bool {
        self.thread_factory.is_some() || self.on_thread_start.is_some()
    }

    /// Runs a task on a worker. With the feature `advice`, it may be measured.
    #[inline]
    pub(crate) fn sampled<R>(&self, run: impl FnOnce() -> R, _stats: impl Fn() -> Stats) -> R {
        #[cfg(feature = "advice")]
        if let Some(sampler) = &self.sampler {
            return sampler.measure(run, _stats);
        }
        run()
    }

    pub(crate) fn samples_tasks(&self) -> bool {
        #[cfg(feature = "advice")]
        return self.sampler.is_some();
        #[cfg(not(feature = "advice"))]
        false
    }
}

/// The thread that a hook runs on.
#[derive(Clone, Debug)]
pub struct ThreadInfo {
    pub(crate) name: String,
    pub(crate) index: usize,
}

impl ThreadInfo {
    /// The pool's name and the thread's number, as in `api-3`. Numbers are never reused.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The lowest number, from 0, that no other thread of the pool had when this one started. Use
    /// it to pick a core or a slot in a table.
    pub fn index(&self) -> usize {
        self.index
    }
}

/// The task that a hook runs before or after.
#[derive(Clone, Copy, Debug)]
pub struct TaskInfo {
    pub(crate) label: &'static str,
    pub(crate) queue_wait: Duration,
    pub(crate) ended: Option<(Duration, Outcome)>,
}

impl TaskInfo {
    /// The task's [label](crate::TaskBuilder::label).
    pub fn label(&self) -> &'static str {
        self.label
    }

    /// From when the task was accepted, or began to wait for room as a future, until a worker took
    /// it.
    pub fn queue_wait(&self) -> Duration {
        self.queue_wait
    }

    /// How long the task ran. `None` before it has.
    pub fn run_time(&self) -> Option<Duration> {
        self.ended.map(|(run_time, _)| run_time)
    }

    /// How the task ended. `None` before it has.
    pub fn outcome(&self) -> Option<Outcome> {
        self.ended.map(|(_, outcome)| outcome)
    }
}

/// A task that one of the pool's threads was running. See
/// [`Executor::running`](crate::Executor::running).
///
/// It displays as in `"resize" on thread "api-3" in lane "default", for 5.2s`.
#[derive(Clone, Debug)]
pub struct RunningTask {
    pub(crate) label: &'static str,
    pub(crate) thread: Arc<str>,
    pub(crate) lane: Arc<str>,
    pub(crate) elapsed: Option<Duration>,
}

impl RunningTask {
    /// The task's [label](crate::TaskBuilder::label).
    pub fn label(&self) -> &'static str {
        self.label
    }

    /// The name of its thread.
    pub fn thread(&self) -> &str {
        &self.thread
    }

    /// The name of its lane.
    pub fn lane(&self) -> &str {
        &self.lane
    }

    /// How long it had run when it was seen, if the pool times its tasks. It does with
    /// [`on_slow_task`](crate::Builder::on_slow_task), a task hook, a target delay, lanes, keys or the
    /// feature `metrics`.
    pub fn elapsed(&self) -> Option<Duration> {
        self.elapsed
    }
}

impl fmt::Display for RunningTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Quoted and escaped, so that no name can forge a line in a log.
        write!(f, "{:?} on thread {:?} in lane {:?}", self.label, self.thread, self.lane)?;
        self.elapsed.map_or(Ok(()), |elapsed| write!(f, ", for {elapsed:.1?}"))
    }
}

/// A thread for a [`thread_factory`](crate::Builder::thread_factory) to start.
#[must_use = "dropping it is a failed start"]
pub struct WorkerThread {
    pub(crate) name: String,
    pub(crate) stack_size: Option<usize>,
    pub(crate) body: Box<dyn FnOnce() + Send>,
}

impl WorkerThread {
    /// The name that the pool would give the thread.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The [stack size](crate::Builder::stack_size) that the pool would give the thread.
    pub fn stack_size(&self) -> Option<usize> {
        self.stack_size
    }

    /// Works for the pool until the thread is no longer needed. Call it on the new thread.
    pub fn run(self) {
        (self.body)();
    }
}

impl fmt::Debug for WorkerThread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerThread").field("name", &self.name).finish_non_exhaustive()
    }
}
