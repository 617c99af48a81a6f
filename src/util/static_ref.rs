//! An `Option<&'static T>` that threads share.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::AtomicPtr;

use crate::sync::{AcqRel, Acquire, Release};

/// No protocol of the pool depends on one, so no model needs to see it.
pub(crate) struct StaticRef<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

impl<T: Sync> StaticRef<T> {
    pub(crate) const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&'static T> {
        // ORDERING: pairs with `set` and `get_or_leak`, so that the value is seen whole.
        // SAFETY: the pointer is null, or came from a `&'static T`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[inline]
    pub(crate) fn set(&self, value: Option<&'static T>) {
        // ORDERING: pairs with `get`.
        self.0.store(value.map_or(ptr::null(), ptr::from_ref).cast_mut(), Release);
    }

    /// Racing callers each build a value. One is kept for good, and all of them get that one.
    pub(crate) fn get_or_leak(&self, build: impl Fn() -> T) -> &'static T {
        loop {
            if let Some(value) = self.get() {
                return value;
            }
            let ours = Box::into_raw(Box::new(build()));
            // ORDERING: pairs with `get`.
            if self.0.compare_exchange(ptr::null_mut(), ours, AcqRel, Acquire).is_err() {
                // SAFETY: nobody else has seen the box.
                drop(unsafe { Box::from_raw(ours) });
            }
        }
    }
}
