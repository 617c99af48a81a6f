//! The first success among several tasks.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use std::{error, fmt};

use super::Runner;
use crate::error::JoinError;
use crate::error::{Cause, Error};
use crate::pool::Executor;
use crate::pool::parker::Parker;
use crate::pool::role::depends_on_caller;
use crate::pool::submit::{self, PermitWaiter};
use crate::sync::{self, Arc, Deadline, Mutex};
use crate::task::{CancelHandle, JoinHandle};

/// How long a worker that called `invoke_any` leaves a queued task to an idle worker.
const HEAD_START: Duration = Duration::from_millis(10);

impl Executor {
    /// Runs `tasks` until one returns `Ok`, and returns that value. The rest are cancelled: queued
    /// ones never run, and running ones are asked to stop, but not waited for.
    ///
    /// It waits for room, and no policy applies. It submits tasks only as fast as the pool takes
    /// them, so after a success, or a refusal, the rest of `tasks` is never read.
    ///
    /// ```
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    /// let attempts = ["eleven", "11", "XI"].map(|text| move || text.parse::<u32>());
    /// assert_eq!(pool.invoke_any(attempts)?, 11);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// A loser may outlive the call, so tasks must not borrow:
    ///
    /// ```compile_fail,E0373
    /// # let pool = ringpool::Builder::fixed(2).build().unwrap();
    /// let text = String::from("11");
    /// let _ = pool.invoke_any([|| text.parse::<u32>()]);
    /// ```
    #[doc(alias = "invokeAny")]
    pub fn invoke_any<F, T, E>(&self, tasks: impl IntoIterator<Item = F>) -> Result<T, NoSuccess<E>>
    where
        F: FnOnce() -> Result<T, E> + Send + 'static,
        T: Send + 'static,
        E: Send + 'static,
    {
        let mut tasks = tasks.into_iter().peekable();
        let mut race = Race::new(self);
        loop {
            if let Some(value) = race.collect() {
                race.report_panics();
                return Ok(value);
            }
            let has_more = !race.is_shut_out && tasks.peek().is_some();
            if !has_more && race.running.is_empty() {
                return Err(NoSuccess { failures: race.failures });
            }
            let place = if has_more { race.poll_runner() } else { Poll::Pending };
            match place {
                Poll::Ready(place) => {
                    race.enter(place, tasks.next().expect("it has been peeked at"))
                }
                Poll::Pending => race.help_or_park(),
            }
        }
    }
}

/// One call's tasks.
struct Race<'a, T, E> {
    executor: &'a Executor,
    helps: bool,
    /// When the head start ends, if one has been given.
    helps_at: Option<Deadline>,
    parker: Arc<Parker>,
    waker: Waker,
    turn: Option<PermitWaiter>,
    /// The pool has refused a task, and would refuse the rest.
    is_shut_out: bool,
    running: Vec<JoinHandle<Result<T, E>>>,
    /// If the caller helps: a task that it is running, for the winner to stop.
    helped: Arc<Mutex<Helped>>,
    failures: Vec<Failure<E>>,
}

#[derive(Default)]
struct Helped {
    task: Option<CancelHandle>,
    is_won: bool,
}

impl Helped {
    fn win(helped: &Mutex<Self>) {
        let won = Self { task: None, is_won: true };
        let before = std::mem::replace(&mut *helped.lock(), won);
        before.task.inspect(|task| _ = task.cancel());
    }
}

impl<'a, T: Send + 'static, E: Send + 'static> Race<'a, T, E> {
    fn new(executor: &'a Executor) -> Self {
        let pool = &executor.pool;
        let (parker, waker) = Parker::new(pool);
        Self {
            executor,
            helps: depends_on_caller(pool),
            helps_at: None,
            parker,
            waker,
            turn: None,
            is_shut_out: false,
            running: Vec::new(),
            helped: Arc::default(),
            failures: Vec::new(),
        }
    }

    /// Takes in the tasks that have ended. If any is a success, it cancels the rest.
    fn collect(&mut self) -> Option<T> {
        // An earlier task can have ended just after it was looked at, and before the one found.
        let success = std::iter::from_fn(|| self.oldest_success()).last()?;
        self.cancel_all_but(0);
        Some(success)
    }

    /// Takes in the tasks that have ended until one is a success, and cancels those after it.
    fn oldest_success(&mut self) -> Option<T> {
        let (mut success, mut earlier) = (None, 0);
        self.running.retain_mut(|handle| {
            if success.is_some() {
                return true;
            }
            match Pin::new(handle).poll(&mut Context::from_waker(&self.waker)) {
                Poll::Pending => {
                    earlier += 1;
                    return true;
                }
                Poll::Ready(Ok(Ok(value))) => success = Some(value),
                Poll::Ready(Ok(Err(error))) => self.failures.push(Failure::Returned(error)),
                Poll::Ready(Err(error)) => self.failures.push(Failure::Pool(error.into())),
            }
            false
        });
        self.cancel_all_but(earlier);
        success
    }

    fn cancel_all_but(&mut self, oldest: usize) {
        // Newest first: a running task that stops would free its worker for one not yet cancelled.
        self.running.drain(oldest..).rev().for_each(drop);
    }

    fn poll_runner(&mut self) -> Poll<Result<Runner<'a>, Cause>> {
        // More than this could only queue, unless queueing is how the pool grows.
        let limits = self.executor.pool.limits();
        if limits.core == limits.max && self.running.len() > limits.max {
            self.turn = None;
            return Poll::Pending;
        }
        let acquired = if self.helps {
            submit::try_acquire(self.executor)
        } else {
            ready!(submit::poll_acquire(self.executor, &mut self.turn, &self.waker))
        };
        match super::runner_for(self.executor, acquired) {
            // To run a task here would delay the answer of one that is on its way.
            Ok(Runner::Caller) if !self.running.is_empty() => Poll::Pending,
            decided => Poll::Ready(decided),
        }
    }

    fn enter(
        &mut self,
        runner: Result<Runner<'a>, Cause>,
        task: impl FnOnce() -> Result<T, E> + Send + 'static,
    ) {
        let (executor, helped) = (self.executor, Arc::clone(&self.helped));
        let task = move || task().inspect(|_| Helped::win(&helped));
        match runner {
            Ok(runner) => {
                let erase =
                    |timing, standing| submit::joinable_job(executor, task, timing, standing);
                self.running
                    .push(runner.start(executor, super::parent().as_ref(), erase).cancel_on_drop());
            }
            Err(cause) => {
                self.is_shut_out = true;
                self.failures.push(Failure::Pool(submit::refuse(executor, cause).into()));
            }
        }
    }

    fn help_or_park(&mut self) {
        let is_queued =
            |handle: &&JoinHandle<_>| handle.task().is_some_and(|task| !task.is_claimed());
        let Some(queued) = self.running.iter().find(is_queued).filter(|_| self.helps) else {
            return self.parker.park();
        };
        // Running a loser would delay the answer. So if there is a winner, or an idle worker that
        // should be on its way, give it a head start.
        let can_wait =
            self.helped.lock().is_won || self.executor.pool.tasks_without_a_thread() == 0;
        if can_wait
            && sync::park(*self.helps_at.get_or_insert_with(|| sync::deadline_after(HEAD_START)))
        {
            return;
        }
        self.helps_at = None;
        let mut helped = self.helped.lock();
        if helped.is_won && !can_wait {
            return;
        }
        let _earlier = helped.task.replace(queued.cancel_handle());
        drop(helped);
        queued.run_if_queued();
    }

    /// Passes the panics among the failures, which the caller will not see, to `on_panic`.
    fn report_panics(self) {
        for failure in self.failures {
            if let Failure::Pool(Error::Join(JoinError::Panicked(panic))) = failure {
                self.executor.pool.hooks.panics.report(panic);
            }
        }
    }
}

/// Why one of the tasks given to [`Executor::invoke_any`] was not a success.
#[derive(Debug)]
#[non_exhaustive]
pub enum Failure<E> {
    /// It returned this error.
    Returned(E),
    /// It panicked, or did not get to run.
    Pool(Error),
}

/// None of the tasks given to [`Executor::invoke_any`] succeeded.
#[derive(Debug)]
#[non_exhaustive]
pub struct NoSuccess<E> {
    /// One for each task that was read, in the order in which they were seen to fail.
    pub failures: Vec<Failure<E>>,
}

impl<E: fmt::Display> fmt::Display for NoSuccess<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let last: &dyn fmt::Display = match self.failures.last() {
            None => return f.write_str("there was no task to run"),
            Some(Failure::Returned(error)) => error,
            Some(Failure::Pool(error)) => error,
        };
        match self.failures.len() {
            1 => write!(f, "the only task failed: {last}"),
            tasks => write!(f, "none of {tasks} tasks succeeded; the last failure: {last}"),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> error::Error for NoSuccess<E> {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        match self.failures.last()? {
            Failure::Returned(_) => None,
            Failure::Pool(error) => error.source(),
        }
    }
}
