//! The first success among several tasks.

use std::task::{Poll, Waker, ready};
use std::{error, fmt};

use super::head_start::HeadStart;
use super::{Runner, TaskSet};
use crate::error::{Cause, Error, JoinError};
use crate::pool::Executor;
use crate::pool::parker::Parker;
use crate::pool::role::depends_on_caller;
use crate::pool::submit::{self, Spot};
use crate::sync::{Arc, AtomicUsize, Relaxed, Slot};
use crate::task::CancelHandle;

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
    /// # Errors
    /// If no task returns `Ok`, or there is none. The error lists every failure.
    ///
    /// # Borrows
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
                race.end();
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
    head_start: HeadStart,
    parker: Parker<'a>,
    waker: Waker,
    spot: Option<Spot>,
    /// Whether it has stayed out of line, having a task to run.
    has_work: bool,
    /// The pool has refused a task, and would refuse the rest.
    is_shut_out: bool,
    running: TaskSet<Result<T, E>>,
    /// `None` unless the caller helps.
    helped: Option<Arc<Helped>>,
    failures: Vec<Failure<E>>,
}

/// Lets a winner stop the loser that the caller is running, which would hold up the answer.
struct Helped {
    task: Slot<CancelHandle>,
    wins: AtomicUsize,
}

impl Helped {
    fn new() -> Arc<Self> {
        Arc::new(Self { task: Slot::default(), wins: AtomicUsize::new(0) })
    }

    fn win(&self) {
        self.wins.fetch_add(1, Relaxed);
        // ORDERING: pairs with `enter`. Either we find its task, or it sees our win.
        if let Some(task) = self.task.replace(None) {
            task.cancel();
        }
    }

    /// Names the task that the caller is about to run. Check `is_won` afterwards.
    fn enter(&self, task: CancelHandle) {
        // ORDERING: `replace` acquires and releases, and pairs with the one in `win`.
        self.task.replace(Some(Arc::new(task)));
    }

    fn is_won(&self) -> bool {
        self.wins.load(Relaxed) > 0
    }
}

impl<'a, T: Send + 'static, E: Send + 'static> Race<'a, T, E> {
    fn new(executor: &'a Executor) -> Self {
        let pool = &executor.pool;
        let (parker, waker) = Parker::new(executor);
        Self {
            executor,
            head_start: HeadStart::NotGiven,
            parker,
            waker,
            spot: None,
            has_work: false,
            is_shut_out: false,
            running: executor.task_set(),
            helped: depends_on_caller(pool).then(Helped::new),
            failures: Vec::new(),
        }
    }

    /// Takes in the tasks that have ended, until one is a success.
    fn collect(&mut self) -> Option<T> {
        while let Poll::Ready(Some(ended)) = self.running.poll_next(&self.waker) {
            match ended {
                Ok(Ok(value)) => return Some(value),
                Ok(Err(error)) => self.failures.push(Failure::Returned(error)),
                Err(error) => self.failures.push(Failure::Pool(error.into())),
            }
        }
        None
    }

    fn poll_runner(&mut self) -> Poll<Result<Runner<'a>, Cause>> {
        // More than this could only queue, unless queueing is how the pool grows.
        let limits = self.executor.target().limits();
        if limits.core == limits.max && self.running.len() > limits.max {
            self.spot = None;
            return Poll::Pending;
        }
        // A helper stands in line only while it has nothing to run, or its place would go unused meanwhile.
        self.has_work = self.helped.is_some()
            && (self.running.is_empty() || self.running.oldest_queued().is_some());
        let acquired = if self.has_work {
            self.spot = None;
            submit::try_acquire(self.executor)
        } else {
            ready!(submit::poll_acquire(self.executor, &mut self.spot, &self.waker))
        };
        let falls_to_caller = |cause| super::falls_to_caller(&self.executor.pool, cause);
        if acquired.as_ref().is_err_and(falls_to_caller) && !self.running.is_empty() {
            // To run a task here would delay the answer of one that is on its way.
            return Poll::Pending;
        }
        Poll::Ready(super::runner_for(self.executor, acquired))
    }

    fn enter<F>(&mut self, runner: Result<Runner<'a>, Cause>, task: F)
    where
        F: FnOnce() -> Result<T, E> + Send + 'static,
    {
        let helped = self.helped.clone();
        let task = move || {
            let result = task();
            if let (Ok(_), Some(helped)) = (&result, helped) {
                helped.win();
            }
            result
        };
        match runner {
            Ok(runner) => self.running.start::<F>(runner, task),
            Err(cause) => {
                self.is_shut_out = true;
                self.failures
                    .push(Failure::Pool(submit::refuse(self.executor, None, cause).into()));
            }
        }
    }

    fn help_or_park(&mut self) {
        let queued = self.helped.as_ref().and_then(|it| Some((it, self.running.oldest_queued()?)));
        let Some((helped, queued)) = queued else {
            if std::mem::take(&mut self.has_work) {
                // A worker has just taken that task.
                return;
            }
            // In line, a helper may also be woken by the end of a task that is not its own.
            let is_any = self.helped.is_some() && self.spot.is_some();
            return self
                .parker
                .park(None, || if is_any { Vec::new() } else { self.running.awaited() });
        };
        // Running a loser would delay the answer. So if there is a winner, or an idle worker that
        // should be on its way, give it a head start.
        let was_won = helped.is_won();
        let can_wait = was_won || self.executor.pool.has_a_worker_for_each(self.executor.target());
        if can_wait && self.head_start.wait() {
            return;
        }
        self.head_start = HeadStart::NotGiven;
        helped.enter(queued.cancel_handle());
        // A winner that has come since the first look may have missed the task, and cannot stop it.
        if was_won || !helped.is_won() {
            queued.run_if_queued();
        }
    }

    /// Cancels the losers, and passes the panics that the caller will not see to `on_panic`.
    fn end(self) {
        drop((self.spot, self.running));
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

impl<E: fmt::Display> fmt::Display for Failure<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Returned(error) => error.fmt(f),
            Self::Pool(error) => error.fmt(f),
        }
    }
}

/// `E` need not be an `Error` itself, so a returned error gives its message but no source.
impl<E: fmt::Debug + fmt::Display> error::Error for Failure<E> {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        match self {
            Self::Returned(_) => None,
            Self::Pool(error) => error.source(),
        }
    }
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
        let Some(last) = self.failures.last() else {
            return f.write_str("there was no task to run");
        };
        match self.failures.len() {
            1 => write!(f, "the only task failed: {last}"),
            tasks => write!(f, "none of {tasks} tasks succeeded; the last failure: {last}"),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> error::Error for NoSuccess<E> {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        self.failures.last()?.source()
    }
}
