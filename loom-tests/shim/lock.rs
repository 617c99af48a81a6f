//! Loom's mutex, and a condition variable that the virtual clock can time out.

use std::ops::{Deref, DerefMut};

use super::search::Conflict;
use super::thread::{self, Wait};
use crate::sync::Deadline;

#[derive(Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

pub(crate) struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    held: loom::sync::MutexGuard<'a, T>,
}

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard { mutex: self, held: self.0.lock().unwrap() }
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok().map(|held| MutexGuard { mutex: self, held })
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
