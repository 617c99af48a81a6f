//! Real atomics and cells. Before each atomic access, another thread may take over.

use std::ops::Deref;
use std::sync::atomic::{self, Ordering};

use super::scheduler::step;

pub(crate) type AtomicPtr<T> = Atomic<atomic::AtomicPtr<T>>;
pub(crate) type AtomicU64 = Atomic<atomic::AtomicU64>;
pub(crate) type AtomicUsize = Atomic<atomic::AtomicUsize>;

/// An atomic whose every method is one step.
#[derive(Default)]
pub(crate) struct Atomic<A>(A);

impl<A> Atomic<A> {
    pub(crate) fn new<V>(value: V) -> Self
    where
        A: From<V>,
    {
        Self(value.into())
    }
}

impl<A> Deref for Atomic<A> {
    type Target = A;

    fn deref(&self) -> &A {
        step();
        &self.0
    }
}

/// Every load here reads the newest value, so a fence has nothing to order.
pub(crate) fn fence(_: Ordering) {
    step();
}

pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
