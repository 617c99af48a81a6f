//! Options for one task.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Instant;

use super::enqueue::Enqueue;
use super::future::Run;
use crate::config::Policy;
use crate::dispatch::Patience;
use crate::error::Rejected;
use crate::pool::Executor;
use crate::pool::parts::KeyRef;
use crate::pool::submit::{self, SubmitOptions};
use crate::task::{JoinHandle, Label, Name};

/// Options for one task. See [`Executor::task`] and [`Keyed::task`](crate::Keyed::task).
#[derive(Clone)]
#[must_use = "nothing happens until it is given its task"]
pub struct TaskBuilder<'a> {
    executor: &'a Executor,
    policy: Option<Policy>,
    options: TaskOptions,
}

/// Those that a future takes with it.
#[derive(Clone, Default)]
pub(crate) struct TaskOptions {
    start_by: Option<Instant>,
    forced: bool,
    key: Option<KeyRef>,
    label: Option<Label>,
}

impl TaskOptions {
    pub(super) fn under<'a>(&'a self, policy: Option<&'a Policy>) -> SubmitOptions<'a> {
        let Self { start_by, forced, ref key, label } = *self;
        SubmitOptions {
            policy,
            start_by,
            forced,
            key: key.as_ref(),
            label,
            ..SubmitOptions::DEFAULT
        }
    }
}

impl<'a> TaskBuilder<'a> {
    pub(crate) fn new(executor: &'a Executor, key: Option<KeyRef>) -> Self {
        Self { executor, policy: None, options: TaskOptions { key, ..TaskOptions::default() } }
    }

    /// Names the task, for [`Executor::running`] and the task hooks. The default is its closure's
    /// type name, which shows the function that made it.
    ///
    /// A label costs `execute` an allocation, and each distinct one is remembered for good.
    pub fn label(mut self, label: &'static str) -> Self {
        self.options.label = Some(Name::given(label));
        self
    }

    /// Uses `policy`, not the pool's, if the pool is full.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = Some(policy);
        self
    }

    /// Lets the task expire, unrun, if it has not started by `deadline`. A task with a handle then
    /// resolves within a few milliseconds, and its place is freed as on a cancel. One from
    /// `execute` holds its place until a worker reaches it.
    ///
    /// It also ends any wait for room. `execute`, `submit` and `enqueue` then hand the closure back, and
    /// `run` gives `Expired`.
    pub fn start_by(mut self, deadline: Instant) -> Self {
        self.options.start_by = Some(deadline);
        self
    }

    /// Queues the task, in order, even if the pool is full. It is never evicted, and expires only
    /// by its own [`start_by`](Self::start_by).
    ///
    /// Past the [`force_limit`](crate::Builder::force_limit) it is refused, whatever the pool's
    /// policy, unless it has a [`policy`](Self::policy) of its own. `run` and `enqueue` wait for room.
    pub fn force(mut self) -> Self {
        self.options.forced = true;
        self
    }

    /// See [`Executor::execute`].
    ///
    /// # Errors
    /// As there, or if the task's key is full.
    pub fn execute<F>(self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        let options = self.options.under(self.policy.as_ref());
        submit::offer(self.executor, task, &options, |executor, task, timing, standing| {
            let (job, ()) = submit::plain_job(executor, task, timing, standing);
            (if let Some(label) = options.label { job.labelled(label) } else { job }, ())
        })
    }

    /// See [`Executor::submit`].
    ///
    /// # Errors
    /// As there, or if the task's key is full.
    pub fn submit<F, T>(self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let options = self.options.under(self.policy.as_ref()).with_handle();
        submit::offer(self.executor, task, &options, |executor, task, timing, standing| {
            submit::joinable_job_with(executor, options, task, timing, standing)
        })
    }

    /// See [`Executor::try_execute`]. No [`policy`](Self::policy) applies.
    ///
    /// # Errors
    /// As there, or if the task's key is full.
    pub fn try_execute<F>(self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        self.policy(Policy::Abort).execute(task)
    }

    /// See [`Executor::try_submit`]. No [`policy`](Self::policy) applies.
    ///
    /// # Errors
    /// As there, or if the task's key is full.
    pub fn try_submit<F, T>(self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.policy(Policy::Abort).submit(task)
    }

    /// See [`Executor::enqueue`]. No [`policy`](Self::policy) applies.
    ///
    /// # Errors
    /// As there, or if its `start_by` passes, or its key is cancelled, while it waits for room.
    pub fn enqueue<F, T>(
        self,
        task: F,
    ) -> impl Future<Output = Result<JoinHandle<T>, Rejected<F>>> + Send + Unpin + fmt::Debug + use<F, T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        Enqueue::new(self.executor, task, self.options)
    }

    /// See [`Executor::run`]. No [`policy`](Self::policy) applies.
    pub fn run<F, T>(self, task: F) -> Run<F, T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        Run::new(self.executor, task, self.options, Patience::WhileThreadsExist)
    }

    /// See [`Executor::try_run`]. No [`policy`](Self::policy) applies.
    pub fn try_run<F, T>(self, task: F) -> Run<F, T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        Run::new(self.executor, task, self.options, Patience::ForAStart)
    }
}

impl fmt::Debug for TaskBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskBuilder")
            .field("executor", self.executor)
            .field("label", &self.options.label.map(Name::text))
            .field("policy", &self.policy)
            .field("start_by", &self.options.start_by)
            .field("forced", &self.options.forced)
            .field("has_key", &self.options.key.is_some())
            .finish()
    }
}

impl UnwindSafe for TaskOptions {}
impl RefUnwindSafe for TaskOptions {}
