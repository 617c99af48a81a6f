//! Two owning atomic pointers. Unlike `OnceLock` and `Mutex<Option<_>>`, they never wait.

use std::marker::PhantomData;
use std::ptr;

use super::{AcqRel, Acquire, Arc, AtomicPtr, Relaxed, Release};

/// A box that is set once, and then stays for as long as the `OnceBox` does.
pub(crate) struct OnceBox<T> {
    pointer: AtomicPtr<T>,
    /// One thread may build the value, many read it and another drop it: an `Arc`'s bounds.
    owns: PhantomData<Arc<T>>,
}

impl<T> Default for OnceBox<T> {
    fn default() -> Self {
        Self { pointer: AtomicPtr::new(ptr::null_mut()), owns: PhantomData }
    }
}

impl<T> OnceBox<T> {
    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        // ORDERING: pairs with the exchange in `get_or_init`, so the value is seen whole.
        let pointer = self.pointer.load(Acquire);
        // SAFETY: the pointer is null or a leaked box, which only `drop` frees.
        unsafe { pointer.as_ref() }
    }

    /// Racing callers each build a value. One is kept, and all of them get that one.
    pub(crate) fn get_or_init(&self, build: impl FnOnce() -> T) -> &T {
        if let Some(value) = self.get() {
            return value;
        }
        let ours = Box::into_raw(Box::new(build()));
        // ORDERING: the winner releases its value to `get`, and to the losers here.
        match self.pointer.compare_exchange(ptr::null_mut(), ours, Release, Acquire) {
            // SAFETY: the `OnceBox` now owns the box, which only `drop` frees.
            Ok(_) => unsafe { &*ours },
            // SAFETY: nobody else has seen our box, and the `OnceBox` owns the winner's.
            Err(theirs) => unsafe {
                drop(Box::from_raw(ours));
                &*theirs
            },
        }
    }
}

impl<T> Drop for OnceBox<T> {
    fn drop(&mut self) {
        let pointer = self.pointer.load(Relaxed);
        if !pointer.is_null() {
            // SAFETY: it is a leaked box, and every reference to it borrowed the `OnceBox`.
            drop(unsafe { Box::from_raw(pointer) });
        }
    }
}

/// A place where one thread leaves an `Arc` for another to take.
pub(crate) struct Slot<T> {
    pointer: AtomicPtr<T>,
    owns: PhantomData<Arc<T>>,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { pointer: AtomicPtr::new(ptr::null_mut()), owns: PhantomData }
    }
}

impl<T> Slot<T> {
    /// It may miss a thread that is filling the slot at the same time.
    #[inline]
    pub(crate) fn is_filled(&self) -> bool {
        !self.pointer.load(Relaxed).is_null()
    }

    /// Swaps the content. The caller sees all that earlier callers did before their swaps.
    pub(crate) fn replace(&self, value: Option<Arc<T>>) -> Option<Arc<T>> {
        let new = value.map_or(ptr::null(), Arc::into_raw).cast_mut();
        // ORDERING: pairs with itself. A sleeper fills the slot and then checks for a signal; a
        // waker signals and then empties it. Whoever comes second sees what the first did.
        let old = self.pointer.swap(new, AcqRel);
        // SAFETY: it came from `Arc::into_raw`, and the swap gave that count to us alone.
        (!old.is_null()).then(|| unsafe { Arc::from_raw(old) })
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        if self.is_filled() {
            self.replace(None);
        }
    }
}
