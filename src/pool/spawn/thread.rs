//! One OS thread, from its spawning to its last hook.
//!
//! Whether a thread has started is known to the spawner if the pool has no factory and no start
//! hook. Otherwise only the new thread knows, and it may take long to. So the spawner never waits:
//! it leaves a [`Report`], which is sent exactly once by whichever side learns the answer.

use std::io;

use crate::error::SpawnError;
use crate::local::Keeper;
use crate::observe::hooks::{ThreadInfo, WorkerThread};
use crate::pool::Pool;
use crate::pool::role::{Role, act_as, caller_is, claim_calling_thread};
use crate::pool::shutdown::try_terminate;
use crate::state::running::Display;
use crate::sync::{self, Arc, JoinHandle, handoff};
use crate::util::panic::catch;

type Work = dyn FnOnce(&Arc<Pool>, usize, &Display) + Send;
type OnStarted = dyn FnOnce(Started) + Send;

/// What a new thread is to do.
pub(super) struct Assignment {
    /// Is given the thread's index, and the place to show its tasks.
    pub(super) work: Box<Work>,
    /// Runs after the stop hook, once the index is free again.
    pub(super) last: fn(&Arc<Pool>),
}

/// A thread that has started, and waits for its assignment. Dropping this ends it.
pub(in crate::pool) struct NewThread(handoff::Sender<Assignment>);

impl NewThread {
    pub(super) fn assign(self, assignment: Assignment) {
        self.0.send(assignment);
    }
}

pub(super) type Started = Result<NewThread, SpawnError>;

/// Keeps the pool from terminating, for as long as a thread may still run a task or a hook.
pub(super) struct Presence(Arc<Pool>);

impl Presence {
    pub(super) fn new(pool: &Arc<Pool>) -> Self {
        pool.threads.enter();
        Self(Arc::clone(pool))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.threads.leave();
        try_terminate(&self.0);
    }
}

/// Tells whether a thread started. Dropping it unsent says that the thread never ran.
struct Report {
    pool: Arc<Pool>,
    index: usize,
    unsent: Option<(NewThread, Box<OnStarted>)>,
}

impl Report {
    fn send(&mut self, started: io::Result<()>) {
        let Some((thread, then)) = self.unsent.take() else { return };
        then(started.map(|()| thread).map_err(|error| {
            self.pool.threads.free_index(self.index);
            self.pool.metrics().spawn_failed();
            SpawnError::new(error, &self.pool.hooks.panics)
        }));
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        if self.unsent.is_some() {
            self.send(Err(io::Error::other(
                "the thread factory did not run the worker on a new thread",
            )));
        }
    }
}

/// Spawns a thread, and has `then` told whether it started: here, or later on that thread.
pub(super) fn spawn(presence: Presence, then: impl FnOnce(Started) + Send + 'static) {
    let pool = &Arc::clone(&presence.0);
    let (id, index) = pool.threads.take_id_and_index();
    let info = ThreadInfo { name: format!("{}-{id}", pool.options.name), index };
    let (thread, assignment) = handoff::channel();
    let unsent = Some((NewThread(thread), Box::new(then) as Box<_>));
    let mut report = Report { pool: Arc::clone(pool), index: info.index, unsent };

    let (spawned, launch) = handoff::channel();
    let (name, cpus) = (info.name.clone(), pool.placement.choose());
    let body = Box::new(move || {
        let presence = presence;
        let pool = &presence.0;
        // If the factory has called `run` itself, this would wait for its own return.
        if !caller_is(pool, Role::Starting) {
            if let Some((handle, report)) = launch.receive() {
                cpus.apply();
                settle_in(pool, id, handle);
                live(pool, &info, report, assignment);
                pool.threads.reap();
            }
        }
    });
    let thread = WorkerThread { name, stack_size: pool.options.stack_size, body };
    let handle = start_step(pool, "starting a thread", || match &pool.hooks.thread_factory {
        Some(factory) => factory(thread),
        None => sync::spawn(thread.name, thread.stack_size, thread.body),
    });
    match handle {
        Ok(handle) if pool.hooks.delays_starts() => spawned.send((handle, Some(report))),
        Ok(handle) => {
            spawned.send((handle, None));
            report.send(Ok(()));
        }
        Err(error) => report.send(Err(error)),
    }
}

/// Spawns a thread, and waits to hear whether it started.
pub(super) fn spawn_and_wait(presence: Presence) -> Started {
    let (report, started) = handoff::channel();
    spawn(presence, |started| report.send(started));
    started.receive().expect("a report is always sent")
}

/// Runs code that a start waits on. A panic in it is a failed start.
fn start_step<R>(
    pool: &Arc<Pool>,
    what: &str,
    code: impl FnOnce() -> io::Result<R>,
) -> io::Result<R> {
    act_as(pool, Role::Starting, || {
        catch(code).unwrap_or_else(|panic| {
            let error = io::Error::other(format!("{what} panicked: {panic}"));
            pool.hooks.panics.report(panic);
            Err(error)
        })
    })
}

/// Makes the calling thread one of the pool's, to be joined by it.
fn settle_in(pool: &Pool, id: u64, handle: JoinHandle<()>) {
    claim_calling_thread(pool);
    pool.threads.keep_handle(id, handle);
    let threads = Arc::clone(&pool.threads);
    sync::at_thread_exit(move || threads.mark_gone(id));
}

/// The start hook, the assignment and the stop hook. `WorkerLocal` values last through the first two.
fn live(
    pool: &Arc<Pool>,
    info: &ThreadInfo,
    report: Option<Report>,
    assignment: handoff::Receiver<Assignment>,
) {
    let locals = Keeper::new(&pool.hooks.panics);
    // Their destructors are user code that the next start waits for, as it does for the stop hook.
    let drop_locals = || act_as(pool, Role::Starting, || drop(locals));
    if let Some(mut report) = report {
        let hook = pool.hooks.on_thread_start.as_ref();
        let started =
            hook.map_or(Ok(()), |hook| start_step(pool, "on_thread_start", || hook(info)));
        if started.is_err() {
            drop_locals();
            return report.send(started);
        }
        report.send(started);
    }
    let last = assignment.receive().map(|assignment| {
        // A factory may have given the thread another name.
        let renamed = pool.hooks.thread_factory.as_ref().map(|_| std::thread::current());
        let name = renamed.as_ref().and_then(|thread| thread.name()).unwrap_or(&info.name);
        let work = |display: &Display| (assignment.work)(pool, info.index, display);
        pool.running.with_display(info.index, name, work);
        assignment.last
    });
    drop_locals();
    if let Some(hook) = &pool.hooks.on_thread_stop {
        act_as(pool, Role::Starting, || pool.guard(|| hook(info)));
    }
    pool.threads.free_index(info.index);
    if let Some(last) = last {
        last(pool);
    }
}
