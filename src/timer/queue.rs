//! The pending timers of one scheduler, as its callers, its handles and its thread share them.
//!
//! 1. A pending timer is a task with a handle and no place. The pool knows nothing of it.
//! 2. It stays listed until the timer thread has a place for it.
//! 3. It is cancelled, or marked as placed, only under the lock. So the count of pending timers is
//!    exact, and a cancel knows whether the task is the queue's or the pool's.
//! 4. No user code runs under the lock.

use std::task::Wake;

use super::timers::{Timer, Timers};
use crate::error::Cause;
use crate::error::JoinError;
use crate::pool::Pool;
use crate::stats::RunState;
use crate::sync::{self, Arc, Mutex, Thread};
use crate::task::{Claimed, Job, JoinHandle, Owner, Standing, TaskRef};
use crate::task::{Timing, Tombstone};
use crate::util::panic::PanicSink;
use crate::util::time::Tick;

pub(crate) struct TimerQueue {
    pub(super) pool: Arc<Pool>,
    /// `None` once it is closed.
    state: Mutex<Option<State>>,
}

struct State {
    timers: Timers<TaskRef>,
    /// The timer thread, unless it has been woken since it last looked.
    watcher: Option<Watcher>,
}

struct Watcher {
    thread: Thread,
    /// The due time that it saw. An earlier one wakes it.
    next_due: Tick,
    /// That time has come, so it may be in line for room. A cancel wakes it.
    is_overdue: bool,
}

impl Timer for TaskRef {
    fn is_cancelled(&self) -> bool {
        self.is_claimed()
    }
}

impl TimerQueue {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        Self { pool, state: Mutex::new(Some(State { timers: Timers::new(), watcher: None })) }
    }

    /// `None` if the queue is closed, or is about to be because its pool is shut down.
    #[inline]
    fn if_open<'a>(&self, state: &'a mut Option<State>) -> Option<&'a mut State> {
        state.as_mut().filter(|_| self.pool.state() == RunState::Running)
    }

    /// Runs `change` under the lock, if the queue is open, and then frees what it swept.
    fn with_state<R>(&self, change: impl FnOnce(&mut State) -> R) -> Option<R> {
        let mut guard = self.state.lock();
        let state = self.if_open(&mut guard)?;
        let (result, _swept) = (change(state), state.timers.take_swept());
        drop(guard);
        Some(result)
    }

    pub(super) fn pending(&self) -> usize {
        self.with_state(|state| state.timers.pending()).unwrap_or(0)
    }

    /// Adds a timer that will call `run(payload)` in the caller's context, unless `limit` are
    /// pending. `then` gets its handle under the lock, before it can start.
    #[inline]
    pub(super) fn add<P, T, R>(
        self: &Arc<Self>,
        due: Tick,
        limit: usize,
        payload: P,
        run: impl FnOnce(P) -> T + Send + 'static,
        then: impl FnOnce(JoinHandle<T>) -> R,
    ) -> Result<R, (Cause, P)>
    where
        P: Send + 'static,
        T: Send + 'static,
    {
        let context = self.pool.hooks.propagation.capture();
        let mut guard = self.state.lock();
        let Some(state) = self.if_open(&mut guard) else { return Err((Cause::ShutDown, payload)) };
        if state.timers.pending() >= limit {
            return Err((Cause::Limit("pending timers", limit), payload));
        }
        let (closure, owner) = (move || run(payload), Arc::clone(self));
        let (task, handle) = match context {
            None => TaskRef::unplaced(closure, owner),
            Some(context) => TaskRef::unplaced(|| context.around(closure), owner),
        };
        state.timers.push(due, task);
        let receipt = then(handle);
        let watcher = state.watcher.take_if(|watcher| due < watcher.next_due);
        drop(guard);
        wake(watcher);
        Ok(receipt)
    }

    /// When the first timer is due, or `None` if closed. The calling thread is unparked when it
    /// should look again.
    pub(super) fn watch(&self, now: Tick) -> Option<Tick> {
        let look = |state: &mut State| {
            let (next_due, thread) = (state.timers.next_due()?, sync::current_thread());
            state.watcher = Some(Watcher { thread, next_due, is_overdue: next_due <= now });
            Some(next_due)
        };
        loop {
            if let Some(next_due) = self.with_state(look)? {
                return Some(next_due);
            }
        }
    }

    /// Takes the first timer that is due at `now`, and marks it as placed.
    pub(super) fn place_due(&self, now: Tick) -> Option<TaskRef> {
        let take = |state: &mut State| {
            let task = state.timers.pop_due(now)?;
            task.set_standing(Standing::Placed).expect("a pending timer is not claimed");
            Some(task)
        };
        loop {
            let task = self.with_state(take)?;
            // One that is due may be behind more cancelled timers than a single look clears.
            if task.is_some() || self.watch(now)? > now {
                return task;
            }
        }
    }

    /// Cancels every pending timer, refuses new ones and ends the timer thread.
    pub(super) fn close(&self) {
        let Some(State { timers, watcher }) = self.state.lock().take() else { return };
        wake(watcher);
        for task in timers.into_all() {
            self.pool
                .guard(|| Job::of(task, Timing::NONE).abandon(JoinError::Cancelled, self.panics()));
        }
    }
}

#[inline]
fn wake(watcher: Option<Watcher>) {
    if let Some(watcher) = watcher {
        watcher.thread.unpark();
    }
}

/// A timer queue waits for its pool's shutdown as a future would.
impl Wake for TimerQueue {
    fn wake(self: Arc<Self>) {
        self.close();
    }
}

impl Owner for TimerQueue {
    fn panics(&self) -> &PanicSink {
        self.pool.panics()
    }

    fn cancel(&self, task: &TaskRef) -> bool {
        let withdrawn = self.with_state(|state| {
            if task.is_placed() {
                return None;
            }
            let (claimed, _) = Claimed::withdraw(task, Tombstone::Freed)?;
            state.timers.count_cancelled();
            Some((claimed, state.watcher.take_if(|watcher| watcher.is_overdue)))
        });
        let Some((claimed, watcher)) = withdrawn.flatten() else {
            return self.pool.cancel(task);
        };
        wake(watcher);
        claimed.abandon(JoinError::Cancelled, self.panics()).publish(self.panics());
        true
    }

    fn run_here(self: Arc<Self>, task: &TaskRef, expires: Tick) {
        Arc::clone(&self.pool).run_here(task, expires);
    }

    fn allows_spinning(&self) -> bool {
        self.pool.allows_spinning()
    }
}
