//! The pool's OS threads, from before they are spawned until they have been joined.
//!
//! This is behind a lock. Starting and ending threads is outside the lock-free promise, and
//! nothing else comes here.

use std::collections::{BTreeMap, BTreeSet};

use crate::panic::shielded;
use crate::sync::{self, Condvar, Deadline, JoinHandle, Mutex};

#[derive(Default)]
pub(super) struct Roster {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Threads that may still run a task or a hook. Each has an index.
    present: usize,
    /// Indexes given back. With those in use, they run from 0 without a gap.
    vacant: BTreeSet<usize>,
    /// By birth number, threads that have not run their last destructor.
    alive: BTreeMap<u64, JoinHandle<()>>,
    /// Threads that have, and so can be joined without a real wait.
    gone: Vec<JoinHandle<()>>,
    joining: usize,
}

impl Roster {
    /// Counts a thread that is about to be spawned, and gives it the lowest free index.
    pub(super) fn enter(&self) -> usize {
        let mut state = self.state.lock();
        let index = state.vacant.pop_first().unwrap_or(state.present);
        state.present += 1;
        index
    }

    pub(super) fn leave(&self, index: usize) {
        let mut state = self.state.lock();
        state.vacant.insert(index);
        state.present -= 1;
    }

    pub(super) fn is_deserted(&self) -> bool {
        self.state.lock().present == 0
    }

    pub(super) fn keep_handle(&self, birth: u64, handle: JoinHandle<()>) {
        self.state.lock().alive.insert(birth, handle);
    }

    pub(super) fn mark_gone(&self, birth: u64) {
        let mut state = self.state.lock();
        let handle = state.alive.remove(&birth);
        state.gone.extend(handle);
        self.changed.notify_all();
    }

    /// Joins the threads that are gone. Each thread does so as it ends, so few are ever left.
    pub(super) fn reap(&self) {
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
    pub(super) fn notify(&self) {
        let _state = self.state.lock();
        self.changed.notify_all();
    }

    /// Waits for a condition that is followed by `notify` when it comes true. False on time-out.
    pub(super) fn wait_until(&self, until: Deadline, condition: impl Fn() -> bool) -> bool {
        self.wait_for(until, |_| condition())
    }

    /// Joins every thread, once none is present. False on time-out.
    pub(super) fn join_all(&self, until: Deadline) -> bool {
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
