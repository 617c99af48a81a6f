//! Loom's mutex, and a condition variable that the virtual clock can time out.

use std::ops::{Deref, DerefMut};

use super::AtomicUsize;
use super::search::{self, Conflict};
use super::thread::{self, Wait};
use crate::sync::{Deadline, Relaxed};

pub(crate) struct Mutex<T> {
    inner: loom::sync::Mutex<T>,
    /// 1 while the lock is held, in a model that asks for it. A `try_lock` that fails is a relaxed
    /// load of this, which loom races against the unlock and may find stale.
    is_held: Option<AtomicUsize>,
}

pub(crate) struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    held: loom::sync::MutexGuard<'a, T>,
}

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        let is_held = search::bounds().holds_locks.then(|| AtomicUsize::new(0));
        Self { inner: loom::sync::Mutex::new(value), is_held }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.guard(self.inner.lock().unwrap())
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        if self.is_held.as_ref().is_some_and(|is_held| is_held.load(Relaxed) == 1) {
            return None;
        }
        self.inner.try_lock().ok().map(|held| self.guard(held))
    }

    fn guard<'a>(&'a self, held: loom::sync::MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.set_held(1);
        MutexGuard { mutex: self, held }
    }

    fn set_held(&self, value: usize) {
        if let Some(is_held) = &self.is_held {
            is_held.store(value, Relaxed);
        }
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        self.mutex.set_held(0);
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.held
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.held
    }
}

#[derive(Default)]
pub(crate) struct Condvar(Conflict);

impl Condvar {
    pub(crate) fn wait<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        until: Deadline,
    ) -> MutexGuard<'a, T> {
        let mutex = guard.mutex;
        self.0.touch();
        drop(guard);
        thread::block(self.notification(), until);
        mutex.lock()
    }

    pub(crate) fn notify_all(&self) {
        self.0.touch();
        thread::wake(|wait, _| wait == self.notification());
    }

    fn notification(&self) -> Wait {
        Wait::Notification(std::ptr::from_ref(self).addr())
    }
}
