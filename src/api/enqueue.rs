//! Waiting for room from async code, for a task that must then run.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::task_builder::TaskOptions;
use crate::error::Rejected;
use crate::pool::Executor;
use crate::pool::submit::{self, Spot, SubmitOptions};
use crate::sync::{Arc, Mutex};
use crate::task::{JoinHandle, Name, Standing};

impl Executor {
    /// Waits in turn for room, and gives the task's handle once it has been accepted.
    ///
    /// Use it where [`run`](Self::run) would lose work: once accepted, the task outlives a caller that
    /// goes away, and only its own [`start_by`](crate::TaskBuilder::start_by) expires it. It never applies
    /// the policy. To bound the wait for room alone, drop the future at a timeout.
    ///
    /// The future does nothing until it is polled. From then on the task is accepted in its turn, whether
    /// or not the future is polled again. Dropping the future withdraws a task that is still waiting, and
    /// dropping the handle lets the task run.
    ///
    /// ```
    /// async fn save(pool: &ringpool::Executor, line: String) -> Result<(), ringpool::Error> {
    ///     let written = pool.enqueue(move || println!("{line}")).await?;
    ///     Ok(written.await?) // It is written even if this second wait is given up.
    /// }
    /// ```
    ///
    /// # Errors
    /// If the pool is shut down, or has no thread and cannot start one. The error holds `task`.
    pub fn enqueue<F, T>(
        &self,
        task: F,
    ) -> impl Future<Output = Result<JoinHandle<T>, Rejected<F>>> + Send + Unpin + fmt::Debug + use<F, T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        Enqueue::new(self, task, TaskOptions::default())
    }
}

pub(crate) struct Enqueue<F, T> {
    executor: Executor,
    options: TaskOptions,
    stage: Stage<F, T>,
}

enum Stage<F, T> {
    Unpolled(F),
    /// The job in line takes the closure from here when it runs, unless a refusal has taken it back.
    InLine(Spot, Arc<Mutex<Option<F>>>, JoinHandle<T>),
    Gone,
}

// The closure is moved out before it is called, and never pinned.
impl<F, T> Unpin for Enqueue<F, T> {}

impl<F: FnOnce() -> T + Send + 'static, T: Send + 'static> Enqueue<F, T> {
    pub(crate) fn new(executor: &Executor, task: F, options: TaskOptions) -> Self {
        Self { executor: executor.clone(), options, stage: Stage::Unpolled(task) }
    }

    /// The task's handle, if it is accepted at once.
    fn submit(&mut self, task: F) -> Result<Option<JoinHandle<T>>, Rejected<F>> {
        let (executor, options, mut shared) = (&self.executor, self.options.under(None), None);
        let label = options.label.or(Some(Name::of::<F>()));
        let options = SubmitOptions { no_shed: true, label, ..options };
        let erase = |task, timing, standing| {
            if standing != Standing::Waiting {
                return submit::joinable_job_with(executor, options, task, timing, standing);
            }
            let lent = Arc::clone(shared.insert(Arc::new(Mutex::new(Some(task)))));
            let task = move || {
                let task: Option<F> = lent.lock().take();
                task.expect("an accepted task is not taken back")()
            };
            submit::joinable_job_with(executor, options, task, timing, standing)
        };
        let (spot, handle) = submit::submit_or_line_up(executor, task, options, erase)
            .map_err(|(cause, task)| submit::refuse(executor, options.key, cause).with(task))?;
        let Some((spot, shared)) = spot.zip(shared) else { return Ok(Some(handle)) };
        self.stage = Stage::InLine(spot, shared, handle);
        Ok(None)
    }
}

impl<F, T> Enqueue<F, T> {
    /// Leaves the line. Returns the task's handle if it has been accepted since the last poll.
    pub(crate) fn abandon(&mut self) -> Option<JoinHandle<T>> {
        let Stage::InLine(mut spot, _, handle) = std::mem::replace(&mut self.stage, Stage::Gone)
        else {
            return None;
        };
        spot.leave().then_some(handle)
    }
}

impl<F: FnOnce() -> T + Send + 'static, T: Send + 'static> Future for Enqueue<F, T> {
    type Output = Result<JoinHandle<T>, Rejected<F>>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let mut answer = Ok(());
        if let Stage::InLine(spot, ..) = &mut this.stage {
            answer = ready!(spot.poll_accepted(cx.waker()));
        }
        match std::mem::replace(&mut this.stage, Stage::Gone) {
            Stage::Unpolled(task) => match this.submit(task)? {
                Some(handle) => Poll::Ready(Ok(handle)),
                None => Pin::new(this).poll(cx),
            },
            Stage::InLine(_, shared, handle) => {
                Poll::Ready(answer.map(|()| handle).map_err(|cause| {
                    let task = shared.lock().take().expect("a refused task has not run");
                    submit::refuse(&this.executor, this.options.under(None).key, cause).with(task)
                }))
            }
            Stage::Gone => panic!("this future has already given its result"),
        }
    }
}

impl<F, T> fmt::Debug for Enqueue<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_waiting = matches!(self.stage, Stage::InLine(..));
        f.debug_struct("Enqueue").field("is_waiting", &is_waiting).finish_non_exhaustive()
    }
}
