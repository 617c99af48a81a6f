//! Starting threads, in such a way that a failed start strands nothing.
//!
//! The starter reserves a thread in `ctl`, spawns it, and waits to hear that it is alive. Only
//! then does the thread count as room, and only then does its first task get a ticket. Until it
//! has its orders the new thread does nothing else.

use std::{fmt, io};

use super::role::Role;
use super::{Event, Pool, ThreadInfo};
use crate::panic::catch;
use crate::sync::{self, Arc, JoinHandle, Relaxed, handoff};
use crate::task::{Claimed, Job, Owner};

/// A thread for a [`thread_factory`](crate::Builder::thread_factory) to start.
#[must_use = "dropping it is a failed start"]
pub struct WorkerThread {
    name: String,
    stack_size: Option<usize>,
    body: Box<dyn FnOnce() + Send>,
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

/// What a new thread is to do.
pub(super) enum Duty {
    /// Be a worker, beginning with this task.
    Work(Option<Job>),
    /// Run this one task, outside the pool's limits.
    Overflow(Claimed),
    /// Nothing: its start hook failed, or its task expired.
    None,
}

/// A thread that has started, and waits for its duty.
pub(crate) struct Recruit {
    handle: JoinHandle<()>,
    orders: handoff::Sender<(JoinHandle<()>, Duty)>,
}

impl Recruit {
    pub(super) fn assign(self, duty: Duty) {
        self.orders.send((self.handle, duty));
    }
}

/// A thread's entry in the roster. The pool cannot terminate while one exists.
pub(super) struct Presence {
    pool: Arc<Pool>,
    index: usize,
}

impl Presence {
    pub(super) fn new(pool: &Arc<Pool>) -> Self {
        Self { pool: Arc::clone(pool), index: pool.roster.enter() }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.pool.roster.leave(self.index);
        self.pool.try_terminate();
    }
}

impl Pool {
    /// Starts the worker that the caller has reserved in `ctl`, and takes a ticket for its first
    /// task if asked to. `None` if there is no such ticket; the worker then needs no orders.
    pub(super) fn start_worker(self: &Arc<Self>, with_task: bool) -> io::Result<Option<Recruit>> {
        let started = self.launch(Presence::new(self)).map(|recruit| {
            let (threads, has_ticket) = self.ctl.update(|ctl| {
                let (next, has_ticket) = ctl.confirm_thread(with_task);
                (next, (next.started(), has_ticket))
            });
            self.count_start(threads);
            if has_ticket {
                return Some(recruit);
            }
            recruit.assign(Duty::Work(None));
            None
        });
        self.rare.starts_fail.store(started.is_err().into(), Relaxed);
        if started.is_err() {
            self.ctl.update(|ctl| (ctl.abandon_thread(), ()));
            self.break_deadlock();
            self.try_terminate();
        }
        self.roster.notify();
        self.serve(Event::Room);
        started
    }

    /// Starts up to `most` workers with no first task, while the pool has fewer than `limit`.
    /// Returns how many, and the error that cut it short.
    pub(crate) fn start_bare_workers(
        self: &Arc<Self>,
        most: usize,
        limit: usize,
    ) -> (usize, io::Result<()>) {
        let (mut count, mut result) = (0, Ok(()));
        // ORDERING: the reservation in `ctl` publishes this to `Pool::decide`.
        self.rare.bare_starts.fetch_add(1, Relaxed);
        while count < most && result.is_ok() && self.ctl.try_update(|ctl| ctl.reserve_thread(limit))
        {
            result = self.start_worker(false).map(|_| count += 1);
        }
        // ORDERING: pairs with the load in `Pool::decide`, which then sees the starts ended.
        // Loom cannot tell it from `Relaxed`, for the reason given there.
        self.rare.bare_starts.fetch_sub(1, sync::Release);
        self.roster.notify();
        (count, result)
    }

    /// Spawns a thread, and returns once it is known to have started.
    pub(super) fn launch(self: &Arc<Self>, presence: Presence) -> io::Result<Recruit> {
        let birth = self.rare.births.bump();
        let name = format!("{}-{birth}", self.options.name);
        let info = ThreadInfo { name: name.clone(), index: presence.index };
        let (report, verdict) = handoff::channel();
        let (orders, inbox) = handoff::channel();
        let body = Box::new(move || {
            let presence = presence;
            presence.pool.live(birth, &info, report, inbox);
        });
        let thread = WorkerThread { name, stack_size: self.options.stack_size, body };

        let started = self.spawn(thread).and_then(|handle| {
            let recruit = Recruit { handle, orders };
            if self.hooks.thread_factory.is_none() && self.hooks.on_thread_start.is_none() {
                return Ok(recruit);
            }
            match verdict.receive() {
                Some(Ok(())) => Ok(recruit),
                Some(Err(error)) => {
                    recruit.assign(Duty::None);
                    Err(error)
                }
                None => Err(io::Error::other(
                    "the thread factory did not run the worker on a new thread",
                )),
            }
        });
        started.inspect_err(|_| self.count_failed_start())
    }

    fn spawn(self: &Arc<Self>, thread: WorkerThread) -> io::Result<JoinHandle<()>> {
        let spawn = || match &self.hooks.thread_factory {
            Some(factory) => factory(thread),
            None => sync::spawn(thread.name, thread.stack_size, thread.body),
        };
        self.start_step("starting a thread", spawn)
    }

    /// Runs code that a start waits on. A panic in it is a failed start.
    fn start_step<R>(
        self: &Arc<Self>,
        what: &str,
        code: impl FnOnce() -> io::Result<R>,
    ) -> io::Result<R> {
        self.act_as(Role::Starting, || {
            catch(code).unwrap_or_else(|panic| {
                let error = io::Error::other(format!("{what} panicked: {panic}"));
                self.report(panic);
                Err(error)
            })
        })
    }

    /// The whole life of one of the pool's threads.
    fn live(
        self: &Arc<Self>,
        birth: u64,
        info: &ThreadInfo,
        report: handoff::Sender<io::Result<()>>,
        inbox: handoff::Receiver<(JoinHandle<()>, Duty)>,
    ) {
        if self.caller_is(Role::Starting) {
            // The factory has called `run` itself. Waiting for orders would be waiting for itself.
            return;
        }
        self.claim_calling_thread();
        let roster = Arc::clone(&self.roster);
        sync::at_thread_exit(move || roster.mark_gone(birth));

        let start_hook = self.hooks.on_thread_start.as_ref();
        let started =
            start_hook.map_or(Ok(()), |hook| self.start_step("on_thread_start", || hook(info)));
        let stop_hook = self.hooks.on_thread_stop.as_ref().filter(|_| started.is_ok());
        report.send(started);

        if let Some((handle, duty)) = inbox.receive() {
            self.roster.keep_handle(birth, handle);
            match duty {
                Duty::Work(first) => self.act_as(Role::Worker, || self.work(info.index, first)),
                Duty::Overflow(task) => self.run_overflow(task),
                Duty::None => {}
            }
        }
        if let Some(hook) = stop_hook {
            self.guard(|| hook(info));
        }
        self.roster.reap();
    }
}
