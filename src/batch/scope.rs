//! Tasks that borrow from their caller.
//!
//! Each task holds the scope's [`Latch`] open until its closure is gone, whether it ran or not, and
//! `scope` does not return before the latch is shut. No user code ever owns such a task, so
//! forgetting a handle or a [`Task`](crate::Task) changes nothing.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::{fmt, mem, ptr};

use super::Runner;
use crate::error::JoinError;
use crate::lockfree::latch::Latch;
use crate::lockfree::queue::Queue;
use crate::pool::parker::Parker;
use crate::pool::role::depends_on_caller;
use crate::pool::submit::{self, Permit, SubmitOptions};
use crate::pool::{Executor, Pool};
use crate::sync::{self, Arc, AtomicUsize, Mutex, Relaxed};
use crate::task::{Children, Job, JoinHandle, Owner, Standing, TaskRef, Timing};
use crate::util::panic::catch;

/// How many tasks that have started a scope may go on listing, beyond twice those that are open.
const SLACK: usize = 16;

/// How many of a scope's tasks one thread runs within one another's `spawn`.
const MAX_DEPTH: usize = 8;

sync::thread_local! {
    /// The address of the scope of each task that this thread is running within a `spawn`.
    static NESTED: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

type Work<'a> = Box<dyn FnOnce() + Send + 'a>;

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
        let (parker, waker) = Parker::new(&self.pool);
        let scope = Scope {
            executor: self.clone(),
            parent: super::parent(),
            deferred: Mutex::new(Vec::new()),
            latch: Arc::new(Latch::new(waker)),
            failed: AtomicUsize::new(0),
            to_help: depends_on_caller(&self.pool).then(|| Queue::new(SLACK)),
            lifetimes: PhantomData,
        };
        let result = catch(|| f(&scope));
        scope.wait(&parker);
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
    latch: Arc<Latch>,
    /// Tasks that have neither completed nor had their failure joined.
    failed: AtomicUsize,
    /// If the scope's owner is a worker: the tasks that it may have to run itself.
    to_help: Option<Queue<TaskRef>>,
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
        // The value has a place of its own, so that the task's cell holds nothing that borrows once
        // `work` is gone. If the handle has been dropped, `work` drops the value.
        let value = Arc::new(Mutex::new(None));
        let its_place = Arc::clone(&value);
        self.failed.fetch_add(1, Relaxed);
        let work: Work<'scope> = Box::new(move || {
            let result = task();
            *its_place.lock() = Some(result);
            drop(its_place);
            self.failed.fetch_sub(1, Relaxed);
        });
        let erase = |timing, standing| {
            // SAFETY: the task holds the latch open until `work` has been consumed or dropped, and
            // 'scope does not end before `Scope::wait` has seen the latch shut.
            let work = unsafe { mem::transmute::<Work<'scope>, Work<'static>>(work) };
            let options = SubmitOptions::DEFAULT.named_after::<F>();
            let (job, handle) =
                submit::joinable_job_with(&self.executor, options, work, timing, standing);
            job.task().expect("the job has a handle").hold_open(Arc::clone(&self.latch));
            (job, handle)
        };
        let handle = super::find_runner(&self.executor).ok().map(|runner| match runner {
            Runner::Pool(_) => runner.start(&self.executor, self.parent.as_ref(), erase),
            Runner::Caller(_) if self.depth() < MAX_DEPTH => {
                let handle =
                    self.nested(|| runner.start(&self.executor, self.parent.as_ref(), erase));
                self.start_deferred();
                handle
            }
            Runner::Caller(_) => self.defer(erase(Timing::NONE, Standing::Deferred).1),
        });
        if let Some(handle) = &handle {
            self.offer_to_owner(handle);
        }
        ScopedJoinHandle { handle, value, pool: &self.executor.pool, failed: &self.failed }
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
    fn defer(&self, handle: JoinHandle<()>) -> JoinHandle<()> {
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
            let acquired = Permit::provisional(&self.executor, submit::try_acquire);
            match super::runner_for(&self.executor, acquired) {
                Ok(Runner::Pool(permit)) => {
                    if task.set_standing(Standing::Placed).is_ok() {
                        permit.send(SubmitOptions::NO_SHED, |timing| (Job::of(task, timing), ()));
                    }
                }
                Ok(Runner::Caller(_slot)) => self.nested(|| Arc::clone(pool).run_here(&task)),
                Err(_) => _ = pool.cancel(&task),
            }
        }
    }

    fn offer_to_owner(&self, handle: &JoinHandle<()>) {
        let (Some(tasks), Some(task)) = (&self.to_help, handle.task()) else { return };
        tasks.push(task, || 0);
        // Look at two old entries for each new one, so that the list keeps to the open tasks.
        if tasks.len() > 2 * self.latch.count() + SLACK {
            let old = (0..2).map_while(|_| tasks.pop());
            old.filter(|task| !task.is_claimed()).for_each(|task| tasks.push(task, || 0));
        }
        self.latch.wake_owner();
    }

    /// It must not unwind, or tasks would outlive what they borrow.
    fn wait(&self, parker: &Parker) {
        while self.latch.count() > 0 {
            match self.to_help.as_ref().and_then(Queue::pop) {
                Some(task) => {
                    self.executor.pool.guard(|| Arc::clone(&self.executor.pool).run_here(&task))
                }
                None => parker.park(),
            }
        }
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("open", &self.latch.count()).finish_non_exhaustive()
    }
}

/// A scoped task's result. Dropping it lets the task run.
pub struct ScopedJoinHandle<'scope, T> {
    /// `None` if the task was refused.
    handle: Option<JoinHandle<()>>,
    value: Arc<Mutex<Option<T>>>,
    pool: &'scope Arc<Pool>,
    failed: &'scope AtomicUsize,
}

impl<T> ScopedJoinHandle<'_, T> {
    /// Waits for the task. A failure that is returned here does not make the scope panic.
    ///
    /// # Errors
    /// If the task panicked, or never ran because the pool refused it or gave it up.
    pub fn join(self) -> Result<T, JoinError> {
        let ended =
            self.handle.map_or(Err(JoinError::Cancelled), |handle| super::join(self.pool, handle));
        let value = self.value.lock().take();
        if value.is_none() {
            self.failed.fetch_sub(1, Relaxed);
        }
        ended.map(|()| value.expect("a task that completed has left its value"))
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
