//! Two owning atomic pointers. Unlike `OnceLock` and `Mutex<Option<_>>`, they never wait.

use std::marker::PhantomData;
use std::ptr;

use super::{AcqRel, Acquire, Arc, AtomicPtr, Relaxed, Release};

/// An `Arc` that is set once, and then stays for as long as the `OnceArc` does.
pub(crate) struct OnceArc<T>(Slot<T>);

impl<T> Default for OnceArc<T> {
    fn default() -> Self {
        Self::new(None)
    }
}

impl<T> OnceArc<T> {
    /// One that is set already, if there is a `value`.
    #[inline]
    pub(crate) fn new(value: Option<Arc<T>>) -> Self {
        let pointer = AtomicPtr::new(value.map_or(ptr::null(), Arc::into_raw).cast_mut());
        Self(Slot { pointer, owns: PhantomData })
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        // ORDERING: pairs with the exchange in `get_or_init`, so the value is seen whole.
        let pointer = self.0.pointer.load(Acquire);
        // SAFETY: the pointer is null or holds a count of an `Arc`, which only `drop` gives up.
        unsafe { pointer.as_ref() }
    }

    /// Racing callers each build a value. One is kept, and all of them get that one.
    #[inline]
    pub(crate) fn get_or_init<A: Into<Arc<T>>>(&self, build: impl FnOnce() -> A) -> &T {
        if let Some(value) = self.get() {
            return value;
        }
        let ours = Arc::into_raw(build().into()).cast_mut();
        // ORDERING: the winner releases its value to `get`, and to the losers here.
        match self.0.pointer.compare_exchange(ptr::null_mut(), ours, Release, Acquire) {
            // SAFETY: the `OnceArc` now holds our count, which only `drop` gives up.
            Ok(_) => unsafe { &*ours },
            // SAFETY: our count is still ours, and the `OnceArc` holds the winner's.
            Err(theirs) => unsafe {
                drop(Arc::from_raw(ours));
                &*theirs
            },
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
