//! The real primitives, with a hook before each use. Only the library's own tests have them.
//!
//! A thread that has set a hook can be stopped, or made to give way, between any two of its steps.
//! The hook of any other thread does nothing, and orders nothing. A second hook is told which memory
//! each step touches.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::atomic::Ordering;

use super::{Deadline, MutexGuard, native};

/// What a thread is about to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// A compare-and-swap of a 64-bit word, such as a ring's entry.
    Exchange,
    Park,
    /// A wait for a lock that another thread holds.
    Block,
    /// Any other atomic access, a fence, or the first thing under a lock.
    Other,
}

type Hook = Box<dyn FnMut(Step)>;

thread_local!(static HOOK: Cell<Option<Hook>> = const { Cell::new(None) });

/// Calls `hook` before each later step of this thread, until the hook panics.
pub(crate) fn before_each_step(hook: impl FnMut(Step) + 'static) {
    HOOK.set(Some(Box::new(hook)));
}

pub(crate) fn remove_hook() {
    HOOK.take();
}

fn announce(step: Step) {
    // Steps are also taken by the destructors of other thread-locals.
    if let Ok(Some(mut hook)) = HOOK.try_with(Cell::take) {
        hook(step);
        HOOK.set(Some(hook));
    }
}

/// One use of an atomic or a lock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub(crate) address: usize,
    /// A compare-and-swap that fails counts too, since it takes the cache line all the same.
    pub(crate) writes: bool,
}

type AccessHook = Box<dyn FnMut(Access)>;

thread_local!(static ACCESS_HOOK: Cell<Option<AccessHook>> = const { Cell::new(None) });

/// Tells `hook` of each later access by this thread.
pub(crate) fn on_each_access(hook: impl FnMut(Access) + 'static) {
    ACCESS_HOOK.set(Some(Box::new(hook)));
}

pub(crate) fn remove_access_hook() {
    ACCESS_HOOK.take();
}

fn report<T>(place: &T, writes: bool) {
    if let Ok(Some(mut hook)) = ACCESS_HOOK.try_with(Cell::take) {
        hook(Access { address: std::ptr::from_ref(place).addr(), writes });
        ACCESS_HOOK.set(Some(hook));
    }
}

/// An atomic whose every method is one step. Those reached through `Deref` count as writes.
#[derive(Default)]
pub(crate) struct Stepped<A>(A);

pub(crate) type AtomicPtr<T> = Stepped<native::AtomicPtr<T>>;
pub(crate) type AtomicU64 = Stepped<native::AtomicU64>;
pub(crate) type AtomicUsize = Stepped<native::AtomicUsize>;

impl<A> Stepped<A> {
    pub(crate) fn new<V>(value: V) -> Self
    where
        A: From<V>,
    {
        Self(value.into())
    }
}

impl<A> Deref for Stepped<A> {
    type Target = A;

    fn deref(&self) -> &A {
        announce(Step::Other);
        report(self, true);
        &self.0
    }
}

impl<T> AtomicPtr<T> {
    pub(crate) fn load(&self, ordering: Ordering) -> *mut T {
        announce(Step::Other);
        report(self, false);
        self.0.load(ordering)
    }
}

/// The methods of an integer that may leave it unwritten.
macro_rules! reading_methods {
    ($atomic:ty, $value:ty) => {
        impl $atomic {
            pub(crate) fn load(&self, ordering: Ordering) -> $value {
                announce(Step::Other);
                report(self, false);
                self.0.load(ordering)
            }

            #[allow(dead_code, reason = "without it, a later use would always count as a write")]
            pub(crate) fn fetch_update(
                &self,
                set: Ordering,
                fetch: Ordering,
                change: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                announce(Step::Other);
                report(self, false);
                self.0.fetch_update(set, fetch, change).inspect(|_| report(self, true))
            }
        }
    };
}

reading_methods!(AtomicU64, u64);
reading_methods!(AtomicUsize, usize);

impl AtomicU64 {
    pub(crate) fn compare_exchange(
        &self,
        current: u64,
        new: u64,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        announce(Step::Exchange);
        report(self, true);
        self.0.compare_exchange(current, new, success, failure)
    }
}

/// A lock whose holder takes a step, so that it can be stopped there.
#[derive(Default)]
pub(crate) struct Mutex<T>(native::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(native::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        let guard = self.0.try_lock().unwrap_or_else(|| {
            announce(Step::Block);
            self.0.lock()
        });
        announce(Step::Other);
        report(self, true);
        guard
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let guard = self.0.try_lock();
        announce(Step::Other);
        report(self, true);
        guard
    }
}

pub(crate) fn fence(ordering: Ordering) {
    announce(Step::Other);
    native::fence(ordering);
}

pub(crate) fn park(until: Deadline) -> bool {
    announce(Step::Park);
    native::park(until)
}
