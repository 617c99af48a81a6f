//! What tasks check as they run: the caps that they are under, and their worker's own value.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, ThreadId};

use ringpool::WorkerLocal;

use crate::ledger::is_with_holder;
use crate::submitter::Task;
use crate::support::OnDrop;

/// Counts the running tasks of one lane or one key, on whatever thread.
#[derive(Clone, Default)]
pub(crate) struct Cap(Arc<(AtomicUsize, AtomicUsize)>);

impl Cap {
    pub(crate) fn set(&self, most: usize) {
        self.0.1.store(most, Relaxed);
    }

    /// Call it before a reload. Tasks may run under either value until the wave ends.
    pub(crate) fn allow(&self, most: usize) {
        self.0.1.fetch_max(most, Relaxed);
    }

    pub(crate) fn around<T: Task>(&self, task: T) -> impl Task + use<T> {
        let cap = Arc::clone(&self.0);
        move || {
            // Whoever the pool gives a task back to is under no such rule.
            if is_with_holder() {
                return task();
            }
            let (others, most) = (cap.0.fetch_add(1, Relaxed), cap.1.load(Relaxed));
            let _done = OnDrop(|| _ = cap.0.fetch_sub(1, Relaxed));
            assert!(
                others < most,
                "a task has started beside {others} others, under a cap of {most}"
            );
            task()
        }
    }
}

/// A worker's value. Each holds a clone of the token, so those that are alive can be counted.
pub(crate) struct Value {
    thread: ThreadId,
    _token: Arc<()>,
}

impl Drop for Value {
    fn drop(&mut self) {
        assert_eq!(self.thread, thread::current().id(), "a value has left its thread");
    }
}

pub(crate) fn worker_local(token: &Arc<()>) -> WorkerLocal<Value, ()> {
    let token = Arc::downgrade(token);
    WorkerLocal::new(move || {
        Ok(Value { thread: thread::current().id(), _token: token.upgrade().ok_or(())? })
    })
}
