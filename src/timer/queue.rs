//! The pending timers of one scheduler, as its callers, its handles and its thread share them.
//!
//! 1. A pending timer is a task with a handle and no permit. It has not been accepted.
//! 2. When it is due it joins the pool's line, and it stays pending until it is given room.
//! 3. Until it is due it is cancelled, or moved, only under the lock. So a cancel knows whether the
//!    task is still the scheduler's, or is the pool's to cancel.
//! 4. No user code runs under the lock.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::task::{Wake, Waker};

use super::heap::Heap;
use crate::error::{Cause, Counted, JoinError};
use crate::observe::propagate::Context;
use crate::pool::Executor;
use crate::pool::handle::cancel_if;
use crate::pool::parker::Parker;
use crate::pool::role::depends_on_caller;
use crate::stats::RunState;
use crate::sync::{self, Arc, Mutex, Thread};
use crate::task::{
    Claimed, Header, JoinHandle, Label, Origin, Owner, Standing, TaskRef, TimerKey, Tombstone,
};
use crate::util::panic::PanicSink;
use crate::util::time::Tick;

/// The most timers that one call takes off the list of those that were due, to keep that call short.
const PRUNED_AT_A_TIME: usize = 64;

pub(crate) struct TimerQueue {
    pub(super) executor: Executor,
    /// `None` once it is closed.
    state: Mutex<Option<State>>,
    /// The pool's own threads that wait to run a timer on the spot. They outlast the closing, as a timer
    /// may still be handed over then.
    helpers: Mutex<BTreeMap<TimerKey, Waker>>,
}

struct State {
    /// Timers that are not due.
    early: Heap<TimerKey, TaskRef>,
    /// Timers that have joined the line. The oldest of them may have been given room since.
    due: BTreeMap<TimerKey, TaskRef>,
    last_number: NonZero<u64>,
    /// The timer thread and the time that it sleeps until, unless it has been woken since.
    driver: Option<(Thread, Tick)>,
}

impl State {
    /// Forgets up to `most` of the timers that have been given room.
    fn prune(&mut self, most: usize) {
        for _ in 0..most {
            match self.due.first_entry() {
                Some(first) if !is_pending(first.get()) => first.remove(),
                _ => return,
            };
        }
    }

    /// It can be too high, until `prune` has caught up.
    fn pending(&self) -> usize {
        self.early.len() + self.due.len()
    }
}

impl TimerQueue {
    pub(super) fn new(executor: Executor) -> Self {
        let state = State {
            early: Heap::new(),
            due: BTreeMap::new(),
            last_number: NonZero::<u64>::MIN,
            driver: None,
        };
        Self { executor, state: Mutex::new(Some(state)), helpers: Mutex::default() }
    }

    /// `None` if the queue is closed, or is about to be because its pool is shut down.
    #[inline]
    fn if_open<'a>(&self, state: &'a mut Option<State>) -> Option<&'a mut State> {
        state.as_mut().filter(|_| self.executor.pool.state() == RunState::Running)
    }

    fn with_state<R>(&self, change: impl FnOnce(&mut State) -> R) -> Option<R> {
        self.if_open(&mut self.state.lock()).map(change)
    }

    pub(super) fn pending(&self) -> usize {
        let count = |state: &mut State| {
            state.prune(usize::MAX);
            state.pending()
        };
        self.with_state(count).unwrap_or(0)
    }

    /// Adds a timer that will call `run(payload)` in `context`, unless `limit` are pending. `then`
    /// gets its handle under the lock, before it can start.
    #[inline]
    pub(super) fn add<P, T, R>(
        self: &Arc<Self>,
        (due, limit): (Tick, usize),
        context: Option<Context>,
        (payload, label): (P, Label),
        run: impl FnOnce(P) -> T + Send + 'static,
        then: impl FnOnce(JoinHandle<T>) -> R,
    ) -> Result<R, (Cause, P)>
    where
        P: Send + 'static,
        T: Send + 'static,
    {
        let mut guard = self.state.lock();
        let Some(state) = self.if_open(&mut guard) else { return Err((Cause::ShutDown, payload)) };
        state.prune(PRUNED_AT_A_TIME);
        let limit = limit.min(Heap::<TimerKey, TaskRef>::MAX_LEN);
        if state.pending() >= limit {
            return Err((Cause::limit(Counted::PendingTimers, limit), payload));
        }
        state.last_number = state.last_number.saturating_add(1);
        let key = (due, state.last_number);
        let origin = Origin::Timer(key, state.early.next_ticket());
        let header = Header::new(Standing::Unplaced, self.executor.target().id, origin);
        let (closure, owner) = (move || run(payload), Arc::clone(self));
        let (task, handle) = match context {
            None => TaskRef::new(closure, label, header, owner),
            Some(context) => TaskRef::new(|| context.around(closure), label, header, owner),
        };
        state.early.push(key, task);
        let receipt = then(handle);
        let driver = state.driver.take_if(|(_, until)| due < *until);
        drop(guard);
        wake(driver);
        Ok(receipt)
    }

    /// When the first timer is due, or `None` if closed. The calling thread is unparked when it
    /// should look again.
    pub(super) fn watch(&self) -> Option<Tick> {
        self.with_state(|state| {
            state.prune(PRUNED_AT_A_TIME);
            let next_due = state.early.first_key().map_or(Tick::NEVER, |(due, _)| due);
            state.driver = Some((sync::current_thread(), next_due));
            next_due
        })
    }

    /// Takes the first timer that is due at `now`, for the caller to put in line.
    pub(super) fn take_due(&self, now: Tick) -> Option<(TimerKey, TaskRef)> {
        self.with_state(|state| {
            state.early.first_key().filter(|&(due, _)| due <= now)?;
            let (key, task) = state.early.pop()?;
            state.due.insert(key, task.clone());
            Some((key, task))
        })?
    }

    /// A timer has been put in line, so any helper that waits for it may run it now.
    pub(super) fn has_handed_over(&self, key: TimerKey) {
        let helper = self.helpers.lock().remove(&key);
        if let Some(helper) = helper {
            helper.wake();
        }
    }

    /// Blocks until a timer has been put in line or has ended. From then on the caller answers for it.
    fn await_hand_over(&self, task: &TaskRef) {
        let ((key, _), (parker, waker)) = (key_and_ticket(task), Parker::new(&self.executor));
        self.helpers.lock().insert(key, waker.clone());
        while !task.done().poll(&waker) && task.standing() == Some(Standing::Unplaced) {
            parker.park_for_a_timer(task);
        }
        self.helpers.lock().remove(&key);
        self.with_state(|state| state.due.remove(&key));
    }

    /// Cancels every pending timer, refuses new ones and ends the timer thread.
    pub(super) fn close(&self) {
        let Some(State { mut early, due, driver, .. }) = self.state.lock().take() else { return };
        wake(driver);
        let early = std::iter::from_fn(|| early.pop()).map(|(_, task)| task);
        for task in due.into_values().chain(early) {
            cancel_if(&self.executor.pool, &task, &[Standing::Unplaced, Standing::Waiting]);
        }
    }
}

fn key_and_ticket(task: &Header) -> (TimerKey, u32) {
    let Origin::Timer(key, ticket) = task.origin() else {
        unreachable!("only timers have this owner")
    };
    (key, ticket)
}

fn is_pending(task: &TaskRef) -> bool {
    matches!(task.standing(), Some(Standing::Unplaced | Standing::Waiting))
}

#[inline]
fn wake(driver: Option<(Thread, Tick)>) {
    if let Some((thread, _)) = driver {
        thread.unpark();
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
        self.executor.pool.panics()
    }

    fn cancel(&self, task: &TaskRef) -> bool {
        let (key, ticket) = key_and_ticket(task);
        let withdrawn = self.with_state(|state| {
            if state.early.remove(ticket, key).is_none() {
                state.due.remove(&key);
            }
            Claimed::withdraw(task, Standing::Unplaced, Tombstone::Freed)
        });
        let Some(claimed) = withdrawn.flatten() else {
            return self.executor.pool.cancel(task);
        };
        claimed.abandon(JoinError::Cancelled, self.panics());
        true
    }

    fn run_here(self: Arc<Self>, task: &TaskRef) {
        // The pool may have no other thread for it when it is due.
        if depends_on_caller(&self.executor.pool) {
            self.await_hand_over(task);
        }
        Arc::clone(&self.executor.pool).run_here(task);
    }

    fn owns_calling_thread(&self) -> bool {
        self.executor.pool.owns_calling_thread()
    }

    fn wait_for(self: Arc<Self>, task: TaskRef, until: sync::Deadline) -> bool {
        Arc::clone(&self.executor.pool).wait_for(task, until)
    }

    fn is_behind_caller(&self, _: &Header) -> bool {
        false
    }

    fn allows_spinning(&self) -> bool {
        self.executor.pool.allows_spinning()
    }
}
