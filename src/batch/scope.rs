//! Tasks that borrow from their caller.
//!
//! A scope lists each task until it has seen that the task has ended, whether it ran or not, and
//! `scope` does not return before the list is empty. No user code ever owns such a task, so
//! forgetting a handle or a [`Task`](crate::Task) changes nothing.
//!
//! A worker writes only to the task that it runs. It is the spawners who take tasks off the list, so
//! each task's memory is freed by a thread that is about to need it again.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::task::Waker;
use std::{fmt, mem, ptr};

use super::Runner;
use crate::error::JoinError;
use crate::lockfree::inbox::Inbox;
use crate::pool::parker::Parker;
use crate::pool::role::depends_on_caller;
use crate::pool::submit;
use crate::pool::{Executor, Pool};
use crate::sync::{self, Arc, AtomicUsize, Mutex, Relaxed};
use crate::task::{
    Children, Header, Job, JoinHandle, Name, Origin, Owner, Standing, TaskRef, Timing,
};
use crate::util::panic::catch;

/// A spawner leaves this many of the newest tasks alone, since workers may be about to write to them.
const LAG: usize = 32;

/// How many of a scope's tasks one thread runs within one another's `spawn`.
const MAX_DEPTH: usize = 8;

sync::thread_local! {
    /// The address of the scope of each task that this thread is running within a `spawn`.
    static NESTED: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

impl Executor {
    /// Runs tasks that borrow from the caller, and returns when all of them have ended. It is
    /// shaped like [`std::thread::scope`].
    ///
    /// [`Scope::spawn`] waits for room, and no policy applies. If the caller is a task, and is
    /// asked to stop, so are the tasks of its scope.
    ///
    /// ```
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    /// let mut numbers = [1, 2, 3, 4];
    /// pool.scope(|s| {
    ///     for half in numbers.chunks_mut(2) {
    ///         s.spawn(|| half.reverse());
    ///     }
    /// });
    /// assert_eq!(numbers, [2, 1, 4, 3]);
    /// # Ok::<(), ringpool::BuildError>(())
    /// ```
    ///
    /// # Panics
    /// Once all tasks have ended: if `f` panicked, or if a task that was not joined panicked or
    /// never ran because the pool was shut down. Join a task to handle its failure yourself.
    ///
    /// # Borrows
    /// A task cannot borrow what ends before the scope does:
    ///
    /// ```compile_fail,E0373
    /// # let pool = ringpool::Builder::fixed(2).build().unwrap();
    /// pool.scope(|s| {
    ///     let local = 1;
    ///     s.spawn(|| println!("{local}"));
    /// });
    /// ```
    ///
    /// Nor can a handle leave it:
    ///
    /// ```compile_fail
    /// # let pool = ringpool::Builder::fixed(2).build().unwrap();
    /// let handle = pool.scope(|s| s.spawn(|| 1));
    /// ```
    #[track_caller]
    pub fn scope<'env, F, T>(&self, f: F) -> T
    where
        F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
    {
        let (parker, waker) = Parker::new(self);
        let scope = Scope {
            executor: self.clone(),
            parent: super::parent(),
            deferred: Mutex::new(Vec::new()),
            open: Mutex::new(VecDeque::new()),
            failed: AtomicUsize::new(0),
            helper: depends_on_caller(&self.pool).then(|| waker.clone()),
            lifetimes: PhantomData,
        };
        let result = catch(|| f(&scope));
        scope.wait(&parker, &waker);
        match (result, scope.failed.load(Relaxed)) {
            (Err(panic), _) => panic.resume(),
            (Ok(value), 0) => value,
            (Ok(_), failed) => {
                panic!("{failed} scoped task(s) of pool {:?} panicked or never ran", self.name())
            }
        }
    }
}

/// Spawns tasks that may borrow anything that outlives it. See [`Executor::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    executor: Executor,
    /// If a task owns the scope: where a request to stop that task is passed on.
    parent: Option<Children>,
    /// Tasks that found no room, on a thread too deep in other tasks to run them.
    deferred: Mutex<Vec<TaskRef>>,
    /// Tasks that may not have ended, roughly oldest first. `wait` moves them to a list of its own.
    open: Mutex<VecDeque<TaskRef>>,
    /// Failures seen, less those that were joined. A join may come first, so meanwhile it may wrap.
    failed: AtomicUsize,
    /// If the scope's owner is a worker: wakes it for each task, which it may have to run itself.
    helper: Option<Waker>,
    /// Both are invariant, so that neither can shrink to fit a shorter borrow.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope> Scope<'scope, '_> {
    /// Runs `task` on the pool, waiting for room if it is full. On one of the pool's own workers
    /// it runs the task at once instead, so tasks that wait for each other need room for all. Past
    /// eight such tasks within one another, it keeps the task in a list of its own, outside the
    /// pool's bound, and starts it as soon as the stack has unwound.
    ///
    /// After a graceful shutdown, a task of the pool runs what it spawns on its own thread.
    ///
    /// If the pool refuses it, being shut down or unable to start any thread, the handle gives
    /// [`JoinError::Cancelled`].
    ///
    /// What the task captures must be `Send`, and so must its result:
    ///
    /// ```compile_fail,E0277
    /// # let pool = ringpool::Builder::fixed(2).build().unwrap();
    /// let count = std::rc::Rc::new(1);
    /// pool.scope(|s| drop(s.spawn(move || drop(count))));
    /// ```
    ///
    /// ```compile_fail,E0277
    /// # let pool = ringpool::Builder::fixed(2).build().unwrap();
    /// pool.scope(|s| drop(s.spawn(|| std::rc::Rc::new(1))));
    /// ```
    pub fn spawn<F, T>(&'scope self, task: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let pool = &self.executor.pool;
        let erase = |timing: Timing, standing| {
            let header = Header::new(standing, self.executor.target().id, Origin::Call);
            let (task, owner) = (pool.hooks.propagation.wrap(task), Arc::clone(pool));
            // SAFETY: the task is listed below, with no chance to unwind before, and 'scope lasts
            // until `wait` has seen every listed task end. The handle is bound to 'scope.
            let (task, handle) =
                unsafe { JoinHandle::borrowing(task, Name::of::<F>(), header, owner) };
            task.set_awaited_by_pool(true);
            (Job::of(task, timing), handle)
        };
        let mut has_nested = false;
        let handle = super::find_runner(&self.executor).ok().map(|runner| match runner {
            Runner::Pool(_) => runner.start(&self.executor, self.parent.as_ref(), erase),
            Runner::Caller(_) if self.depth() < MAX_DEPTH => {
                has_nested = true;
                self.nested(|| runner.start(&self.executor, self.parent.as_ref(), erase))
            }
            Runner::Caller(_) => self.defer(erase(Timing::NONE, Standing::Deferred).1),
        });
        match handle.as_ref().and_then(JoinHandle::task) {
            Some(task) => self.list(task),
            None => _ = self.failed.fetch_add(1, Relaxed),
        }
        if has_nested {
            self.start_deferred();
        }
        ScopedJoinHandle { handle, pool, failed: &self.failed }
    }

    /// How many of this scope's tasks this thread is running within one another's `spawn`.
    fn depth(&self) -> usize {
        let is_mine = |&&scope: &&usize| scope == ptr::from_ref(self).addr();
        NESTED.try_with(|scopes| scopes.borrow().iter().filter(is_mine).count()).unwrap_or(0)
    }

    /// `run` must not unwind.
    fn nested<R>(&self, run: impl FnOnce() -> R) -> R {
        let _ = NESTED.try_with(|scopes| scopes.borrow_mut().push(ptr::from_ref(self).addr()));
        let result = run();
        let _ = NESTED.try_with(|scopes| scopes.borrow_mut().pop());
        result
    }

    /// Leaves a task for the outermost `spawn` on this thread to start, once the stack has unwound.
    fn defer<T>(&self, handle: JoinHandle<T>) -> JoinHandle<T> {
        let task = handle.task().expect("the handle is new");
        if let Some(parent) = &self.parent {
            parent.add(&task);
        }
        self.deferred.lock().push(task);
        handle
    }

    fn start_deferred(&self) {
        if self.depth() > 0 {
            return;
        }
        let pool = &self.executor.pool;
        let next = || self.deferred.lock().pop();
        while let Some(task) = next() {
            match super::runner_for(&self.executor, submit::try_acquire(&self.executor)) {
                Ok(Runner::Pool(permit)) => permit.send_existing(task),
                Ok(Runner::Caller(mut turn)) => {
                    self.nested(|| Arc::clone(pool).run_here(&task));
                    turn.end(true);
                }
                Err(_) => _ = pool.cancel(&task),
            }
        }
    }

    /// Adds a task to the open ones, and takes off some that have ended. Their cells are empty, so
    /// no user code runs under the lock.
    fn list(&self, task: TaskRef) {
        let mut open = self.open.lock();
        if open.len() > LAG && self.sees_end_of(&open[0]) {
            open.pop_front();
            open[8].prefetch();
        } else if open.len() == open.capacity() {
            // The oldest task may be a long one, with any number behind it that have ended.
            open.retain(|task| !self.sees_end_of(task));
            let left = open.len();
            open.reserve(left + 2 * LAG);
        }
        open.push_back(task);
        drop(open);
        if let Some(owner) = &self.helper {
            owner.wake_by_ref();
        }
    }

    /// Whether a task has ended. If so, its failure is counted, and the caller must unlist it.
    fn sees_end_of(&self, task: &TaskRef) -> bool {
        let has_ended = task.has_ended();
        if has_ended && task.has_failed() {
            self.failed.fetch_add(1, Relaxed);
        }
        has_ended
    }

    /// It must not unwind, or tasks would outlive what they borrow.
    fn wait(&self, parker: &Parker<'_>, waker: &Waker) {
        let (pool, inbox) = (&self.executor.pool, Inbox::new());
        let mut awaited = Vec::<TaskRef>::new();
        loop {
            // A task lists what it spawns before it ends. So once all that were known have ended,
            // an empty list stays empty.
            let new = mem::take(&mut *self.open.lock());
            match awaited.last() {
                _ if !new.is_empty() => {}
                None => return,
                // The newest is likely to end last.
                Some(newest) => {
                    inbox.subscribe(waker);
                    newest.report_to(&inbox, 0);
                    if !newest.has_ended() {
                        parker.park(None, || vec![newest.clone()]);
                    }
                }
            }
            for task in new {
                if self.helper.is_some() {
                    pool.guard(|| Arc::clone(pool).run_here(&task));
                }
                awaited.push(task);
            }
            awaited.retain(|task| !self.sees_end_of(task));
        }
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("pool", &self.executor.name()).finish_non_exhaustive()
    }
}

/// A scoped task's result. Dropping it lets the task run.
pub struct ScopedJoinHandle<'scope, T> {
    /// `None` if the task was refused.
    handle: Option<JoinHandle<T>>,
    pool: &'scope Arc<Pool>,
    failed: &'scope AtomicUsize,
}

impl<T> ScopedJoinHandle<'_, T> {
    /// Waits for the task. A failure that is returned here does not make the scope panic.
    ///
    /// # Errors
    /// If the task panicked, or never ran because the pool refused it or gave it up.
    pub fn join(self) -> Result<T, JoinError> {
        let result =
            self.handle.map_or(Err(JoinError::Cancelled), |handle| super::join(self.pool, handle));
        if result.is_err() {
            self.failed.fetch_sub(1, Relaxed);
        }
        result
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.handle.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedJoinHandle")
            .field("finished", &self.is_finished())
            .finish_non_exhaustive()
    }
}
