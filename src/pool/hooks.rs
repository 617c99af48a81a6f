//! The user's callbacks, and how they are called so that none can harm the pool.

use std::cell::Cell;
use std::io;
use std::time::Duration;

#[cfg(feature = "tracing")]
use super::span::current_span;
use super::{Pool, WorkerThread};
use crate::error::{Cause, Reason, Rejected};
use crate::panic::{Panic, catch};
use crate::sync::{self, Arc, JoinHandle, Mutex};
use crate::task::{Outcome, Owner};

/// How deep a callback may nest within itself, by calling back into a pool, before it is skipped.
const MAX_NESTING: u8 = 8;

type Hook<A, R = ()> = Option<Box<dyn Fn(&A) -> R + Send + Sync>>;
type Factory = Box<dyn Fn(WorkerThread) -> io::Result<JoinHandle<()>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) thread_factory: Option<Factory>,
    pub(crate) on_thread_start: Hook<ThreadInfo, io::Result<()>>,
    pub(crate) on_thread_stop: Hook<ThreadInfo>,
    pub(crate) before_task: Hook<TaskInfo>,
    pub(crate) after_task: Hook<TaskInfo>,
    pub(crate) on_panic: Hook<Panic>,
    pub(crate) on_reject: Option<Box<dyn Fn(Reason) + Send + Sync>>,
    pub(crate) on_terminated: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    /// One for each call to `propagate`, outermost first.
    pub(crate) carriers: Vec<Box<dyn Fn() -> Context + Send + Sync>>,
    #[cfg(feature = "advice")]
    pub(crate) sampler: Option<super::sampler::Sampler>,
}

/// The thread that a hook runs on.
#[derive(Clone, Debug)]
pub struct ThreadInfo {
    pub(super) name: String,
    pub(super) index: usize,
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
    pub(super) queue_wait: Duration,
    pub(super) ended: Option<(Duration, Outcome)>,
}

impl TaskInfo {
    /// From when the task was accepted until a worker took it.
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

/// Something captured from a submitter, ready to be wrapped around its task.
pub(crate) struct Context(Box<Enter>);

type Enter = dyn FnOnce(&mut dyn FnMut()) + Send;

impl Context {
    pub(crate) fn new(enter: impl FnOnce(&mut dyn FnMut()) + Send + 'static) -> Self {
        Self(Box::new(enter))
    }

    /// Runs `task` exactly once, whether the context calls it never, once or twice.
    pub(crate) fn around<T>(self, task: impl FnOnce() -> T) -> T {
        let (mut task, mut result) = (Some(task), None);
        let mut run = || {
            if let Some(task) = task.take() {
                result = Some(task());
            }
        };
        self.0(&mut run);
        run();
        result.expect("the task panicked, and `propagate`'s `enter` caught the panic")
    }

    fn enclosing(self, inner: Self) -> Self {
        Self::new(|task| self.around(|| inner.around(task)))
    }
}

/// The callbacks that can cause themselves to be called again.
#[derive(Clone, Copy)]
pub(super) enum Reentrant {
    OnPanic,
    OnReject,
    Handler,
}

impl Reentrant {
    /// Runs `callback`, unless too many of its kind are already running on this thread.
    pub(super) fn call(self, callback: impl FnOnce()) -> Result<(), Panic> {
        sync::thread_local!(static DEPTHS: [Cell<u8>; 3] = const { [const { Cell::new(0) }; 3] });
        DEPTHS.with(|depths| {
            let depth = &depths[self as usize];
            if depth.get() == MAX_NESTING {
                return Ok(());
            }
            depth.set(depth.get() + 1);
            let result = catch(callback);
            depth.set(depth.get() - 1);
            result
        })
    }
}

impl Pool {
    /// Runs user code, and sends any panic to `on_panic`.
    pub(crate) fn guard(&self, code: impl FnOnce()) {
        self.absorb(catch(code));
    }

    /// Runs a task on a worker. With the feature `advice`, it may be measured.
    #[cfg(not(feature = "advice"))]
    #[inline]
    pub(super) fn sampled<R>(&self, run: impl FnOnce() -> R) -> R {
        run()
    }

    pub(super) fn call_on_panic(&self, panic: Panic) {
        if let Some(on_panic) = &self.hooks.on_panic {
            Reentrant::OnPanic.call(|| on_panic(&panic)).unwrap_or_else(Panic::dispose);
        }
        panic.dispose();
    }

    /// Counts a refusal, tells the hook, and words the error.
    pub(crate) fn refuse(&self, mut cause: Cause) -> Rejected<()> {
        self.count_rejection();
        if let Cause::Report(report) = &mut cause {
            // The report was drawn up a moment ago. It should include its own refusal.
            report.stats.rejected += 1;
        }
        let rejected = Rejected::new(Arc::clone(&self.options.name), cause);
        if rejected.report().is_some() {
            self.warn_now_and_then(&rejected);
        }
        if let Some(on_reject) = &self.hooks.on_reject {
            self.absorb(Reentrant::OnReject.call(|| on_reject(rejected.reason())));
        }
        rejected
    }

    /// The caller's context, if there is any to carry.
    #[inline]
    pub(crate) fn capture(&self) -> Option<Context> {
        (cfg!(feature = "tracing") || !self.hooks.carriers.is_empty())
            .then(|| self.capture_all())?
    }

    fn capture_all(&self) -> Option<Context> {
        let carried = self.hooks.carriers.iter().map(|capture| capture());
        let all = || current_span().into_iter().chain(carried).reduce(Context::enclosing);
        // A task must not run without its context, so a panic here becomes the task's own.
        catch(all).unwrap_or_else(|panic| Some(Context::new(|_| panic.resume())))
    }
}

#[cfg(not(feature = "tracing"))]
fn current_span() -> Option<Context> {
    None
}
