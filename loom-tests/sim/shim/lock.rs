//! A mutex and a condition variable that block a simulated thread.

use std::ops::{Deref, DerefMut};
use std::sync::TryLockError;

use super::scheduler::{Wait, block, step, wake};
use crate::sync::Deadline;

#[derive(Default)]
pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

pub(crate) struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    held: std::sync::MutexGuard<'a, T>,
}

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        step();
        let held = loop {
            match self.0.try_lock() {
                Ok(held) => break held,
                Err(TryLockError::Poisoned(poisoned)) => break poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => block(self.unlocking(), None),
            }
        };
        MutexGuard { mutex: self, held }
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        step();
        match self.0.try_lock() {
            Ok(held) => Some(MutexGuard { mutex: self, held }),
            Err(TryLockError::Poisoned(it)) => {
                Some(MutexGuard { mutex: self, held: it.into_inner() })
            }
            Err(TryLockError::WouldBlock) => None,
        }
    }

    fn unlocking(&self) -> Wait {
        Wait::Lock(std::ptr::from_ref(self).addr())
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    /// The woken threads run no sooner than the next step, when the lock is free.
    fn drop(&mut self) {
        wake(self.mutex.unlocking());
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

/// Not empty, so that each has an address of its own.
#[derive(Default)]
pub(crate) struct Condvar {
    _byte: u8,
}

impl Condvar {
    pub(crate) fn wait<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        until: Deadline,
    ) -> MutexGuard<'a, T> {
        let mutex = guard.mutex;
        step();
        drop(guard);
        block(self.notification(), until);
        mutex.lock()
    }

    pub(crate) fn notify_all(&self) {
        step();
        wake(self.notification());
    }

    fn notification(&self) -> Wait {
        Wait::Notification(std::ptr::from_ref(self).addr())
    }
}
