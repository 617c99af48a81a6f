//! Starting threads, in such a way that a failed start strands nothing.
//!
//! The starter reserves a thread in `ctl`, spawns it, and waits to hear that it is alive. Only
//! then does the thread count as room, and only then does its first task get a permit. Until it
//! has its assignment the new thread does nothing else.

use std::io;

use super::Pool;
use super::notify::{break_deadlock, notify};
use super::role::{Role, act_as, caller_is, claim_calling_thread};
use super::shutdown::try_terminate;
use super::worker;
use crate::observe::hooks::{ThreadInfo, WorkerThread};
use crate::state::waiters::Event;
use crate::sync::{self, Arc, JoinHandle, handoff};
use crate::task::{Claimed, Job};
use crate::util::panic::catch;

/// What a new thread is to do.
pub(super) enum Assignment {
    /// Be a worker, beginning with this task.
    Work(Option<Job>),
    /// Run this one task, outside the pool's limits.
    Overflow(Claimed),
    /// Nothing: its start hook failed, or its task expired.
    None,
}

/// A thread that has started, and waits for its assignment.
pub(super) struct NewThread {
    handle: JoinHandle<()>,
    inbox: handoff::Sender<(JoinHandle<()>, Assignment)>,
}

impl NewThread {
    pub(super) fn assign(self, assignment: Assignment) {
        self.inbox.send((self.handle, assignment));
    }
}

/// A thread's entry in `Threads`. The pool cannot terminate while one exists.
pub(super) struct Presence {
    pool: Arc<Pool>,
    index: usize,
}

impl Presence {
    pub(super) fn new(pool: &Arc<Pool>) -> Self {
        Self { pool: Arc::clone(pool), index: pool.threads.enter() }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.pool.threads.leave(self.index);
        try_terminate(&self.pool);
    }
}

/// Starts the worker that the caller has reserved in `ctl`, and takes a permit for its first task
/// if asked to. `None` if there is no such permit; the worker then needs no assignment.
pub(super) fn start_worker(pool: &Arc<Pool>, with_task: bool) -> io::Result<Option<NewThread>> {
    let started = spawn(pool, Presence::new(pool)).map(|thread| {
        let (ctl, has_permit) = pool.admission.confirm_thread(with_task);
        pool.metrics.thread_started(ctl.started());
        if has_permit {
            return Some(thread);
        }
        thread.assign(Assignment::Work(None));
        None
    });
    pool.threads.set_starts_fail(started.is_err());
    if started.is_err() {
        pool.admission.abandon_thread();
        break_deadlock(pool);
        try_terminate(pool);
    }
    pool.threads.notify();
    notify(pool, Event::Room);
    started
}

/// Starts up to `most` workers with no first task, while the pool has fewer than `limit`. Returns
/// how many, and the error that cut it short.
pub(crate) fn prestart(pool: &Arc<Pool>, most: usize, limit: usize) -> (usize, io::Result<()>) {
    let (mut count, mut result) = (0, Ok(()));
    pool.admission.prestarting(|| {
        while count < most && result.is_ok() && pool.admission.reserve_thread(limit) {
            result = start_worker(pool, false).map(|_| count += 1);
        }
    });
    pool.threads.notify();
    (count, result)
}

/// Spawns a thread, and returns once it is known to have started.
pub(super) fn spawn(pool: &Arc<Pool>, presence: Presence) -> io::Result<NewThread> {
    let id = pool.threads.next_id();
    let name = format!("{}-{id}", pool.options.name);
    let info = ThreadInfo { name: name.clone(), index: presence.index };
    let (report, verdict) = handoff::channel();
    let (inbox, assignment) = handoff::channel();
    let body = Box::new(move || {
        let presence = presence;
        thread_main(&presence.pool, id, &info, report, assignment);
    });
    let thread = WorkerThread { name, stack_size: pool.options.stack_size, body };
    let spawned = start_step(pool, "starting a thread", || match &pool.hooks.thread_factory {
        Some(factory) => factory(thread),
        None => sync::spawn(thread.name, thread.stack_size, thread.body),
    });
    let started = spawned.and_then(|handle| {
        let thread = NewThread { handle, inbox };
        if pool.hooks.thread_factory.is_none() && pool.hooks.on_thread_start.is_none() {
            return Ok(thread);
        }
        match verdict.receive() {
            Some(Ok(())) => Ok(thread),
            Some(Err(error)) => {
                thread.assign(Assignment::None);
                Err(error)
            }
            None => {
                Err(io::Error::other("the thread factory did not run the worker on a new thread"))
            }
        }
    });
    started.inspect_err(|_| pool.metrics.spawn_failed())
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

/// The whole life of one of the pool's threads.
fn thread_main(
    pool: &Arc<Pool>,
    id: u64,
    info: &ThreadInfo,
    report: handoff::Sender<io::Result<()>>,
    assignment: handoff::Receiver<(JoinHandle<()>, Assignment)>,
) {
    if caller_is(pool, Role::Starting) {
        // The factory has called `run` itself, and would wait for its own return.
        return;
    }
    claim_calling_thread(pool);
    let threads = Arc::clone(&pool.threads);
    sync::at_thread_exit(move || threads.mark_gone(id));

    let start_hook = pool.hooks.on_thread_start.as_ref();
    let started =
        start_hook.map_or(Ok(()), |hook| start_step(pool, "on_thread_start", || hook(info)));
    let stop_hook = pool.hooks.on_thread_stop.as_ref().filter(|_| started.is_ok());
    report.send(started);

    if let Some((handle, assignment)) = assignment.receive() {
        pool.threads.keep_handle(id, handle);
        match assignment {
            Assignment::Work(first) => {
                act_as(pool, Role::Worker, || worker::work(pool, info.index, first))
            }
            Assignment::Overflow(task) => {
                let (mut ended, _) = act_as(pool, Role::Outside, || task.run());
                ended.clean_up(&pool.hooks.panics);
                end_overflow(pool, || ended.publish(&pool.hooks.panics));
            }
            Assignment::None => {}
        }
    }
    if let Some(hook) = stop_hook {
        pool.guard(|| hook(info));
    }
    pool.threads.reap();
}

/// Counts an overflow thread, unless there are `limit`. The pool is not idle until `end_overflow`.
pub(super) fn begin_overflow(pool: &Pool, limit: usize) -> bool {
    let has_room = pool.threads.add_overflow(limit);
    if has_room {
        pool.admission.stripe(0).begin_resolving();
    }
    has_room
}

/// Frees an overflow thread's share of the limit before `resolve` lets anybody know.
pub(super) fn end_overflow(pool: &Pool, resolve: impl FnOnce()) {
    pool.threads.remove_overflow();
    resolve();
    pool.admission.stripe(0).end_resolving();
    notify(pool, Event::Idle);
}
