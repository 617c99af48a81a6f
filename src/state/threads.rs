//! The pool's OS threads, from before they are spawned until they have been joined.
//!
//! Their list is behind a lock. Starting and ending threads is outside the lock-free promise, and
//! no task's path takes it.

use std::collections::{BTreeMap, BTreeSet};

use crate::sync::{self, AtomicUsize, Condvar, Deadline, JoinHandle, Mutex, Relaxed};
use crate::util::panic::shielded;

#[derive(Default)]
pub(crate) struct Threads {
    state: Mutex<State>,
    changed: Condvar,
    /// Overflow threads with a task to finish. A refusal reads it, and must not wait for the lock.
    overflow: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// Threads that may still run a task or a hook.
    present: usize,
    last_id: u64,
    /// How many indexes have ever been in use, and those of them that are not now.
    indexes: usize,
    vacant: BTreeSet<usize>,
    /// By id, threads that have not run their last destructor.
    alive: BTreeMap<u64, JoinHandle<()>>,
    /// Threads that have, and so can be joined without a real wait.
    gone: Vec<JoinHandle<()>>,
    joining: usize,
}

impl Threads {
    /// Counts one more overflow thread, unless there are `limit` already.
    pub(crate) fn add_overflow(&self, limit: usize) -> bool {
        let one_more = |threads| (threads < limit).then_some(threads + 1);
        self.overflow.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }

    pub(crate) fn remove_overflow(&self) {
        self.overflow.fetch_sub(1, Relaxed);
    }

    pub(crate) fn overflow(&self) -> usize {
        self.overflow.load(Relaxed)
    }

    /// Counts a thread that is about to be spawned.
    pub(crate) fn enter(&self) {
        self.state.lock().present += 1;
    }

    pub(crate) fn leave(&self) {
        self.state.lock().present -= 1;
    }

    /// A number from 1 that no thread of the pool has had, and the lowest index that none has now.
    pub(crate) fn take_id_and_index(&self) -> (u64, usize) {
        let mut state = self.state.lock();
        state.last_id += 1;
        let index = state.vacant.pop_first().unwrap_or(state.indexes);
        state.indexes = state.indexes.max(index + 1);
        (state.last_id, index)
    }

    pub(crate) fn free_index(&self, index: usize) {
        self.state.lock().vacant.insert(index);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().present == 0
    }

    pub(crate) fn keep_handle(&self, id: u64, handle: JoinHandle<()>) {
        self.state.lock().alive.insert(id, handle);
    }

    pub(crate) fn mark_gone(&self, id: u64) {
        let mut state = self.state.lock();
        let handle = state.alive.remove(&id);
        state.gone.extend(handle);
        self.changed.notify_all();
    }

    /// Joins the threads that are gone. Each thread does so as it ends, so few are ever left.
    pub(crate) fn reap(&self) {
        let gone = {
            let mut state = self.state.lock();
            state.joining += 1;
            std::mem::take(&mut state.gone)
        };
        for thread in gone {
            // Only a factory's own code can have panicked, and the panic hook has shown that.
            shielded(|| drop(thread.join()));
        }
        self.state.lock().joining -= 1;
        self.changed.notify_all();
    }

    /// Has those in `wait_until` check their condition again.
    pub(crate) fn notify(&self) {
        let _state = self.state.lock();
        self.changed.notify_all();
    }

    /// Waits for a condition that is followed by `notify` when it comes true. False on time-out.
    pub(crate) fn wait_until(&self, until: Deadline, condition: impl Fn() -> bool) -> bool {
        self.wait_for(until, |_| condition())
    }

    /// Joins every thread, once none is present. False on time-out.
    pub(crate) fn join_all(&self, until: Deadline) -> bool {
        self.wait_for(until, |state| state.alive.is_empty()) && {
            self.reap();
            // Whoever else is joining has only threads that are gone.
            self.wait_for(None, |state| state.joining == 0)
        }
    }

    fn wait_for(&self, until: Deadline, condition: impl Fn(&State) -> bool) -> bool {
        let mut state = self.state.lock();
        while !condition(&state) {
            if until.is_some_and(|until| sync::now() >= until) {
                return false;
            }
            state = self.changed.wait(state, until);
        }
        true
    }
}
