//! The real primitives, in the shapes that the models can imitate.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::{LazyLock, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use super::{Deadline, Tally};

pub(crate) use crossbeam_utils::Backoff;
pub(crate) use std::sync::MutexGuard;
pub(crate) use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, fence};
pub(crate) use std::thread::{JoinHandle, Thread, current as current_thread};
pub(crate) use std::thread_local;

/// How many threads can use a structure at once before they share cache lines in it.
pub(crate) const STRIPES: usize = 16;

/// How many wake-ups a pool keeps in flight: enough for every CPU, and for a few to be held up.
pub(crate) fn wake_up_bound() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).max(4)
}

pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}

/// A lock that ignores poisoning: no user code runs under one.
#[derive(Default)]
pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Condvar(std::sync::Condvar);

impl Condvar {
    /// Waits for a notification or the deadline. It may also return for no reason.
    pub(crate) fn wait<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        until: Deadline,
    ) -> MutexGuard<'a, T> {
        match until {
            None => self.0.wait(guard).unwrap_or_else(PoisonError::into_inner),
            Some(until) => {
                let left = until.saturating_duration_since(now());
                self.0.wait_timeout(guard, left).unwrap_or_else(PoisonError::into_inner).0
            }
        }
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}

/// A fixed moment, no later than the first pool's creation.
pub(crate) fn epoch() -> Instant {
    static EPOCH: LazyLock<Instant> = LazyLock::new(now);
    *EPOCH
}

/// Parks once, and may return for no reason. False, at once, if the deadline has passed.
pub(crate) fn park(until: Deadline) -> bool {
    match until.map(|until| until.saturating_duration_since(now())) {
        None => std::thread::park(),
        Some(Duration::ZERO) => return false,
        Some(left) => std::thread::park_timeout(left),
    }
    true
}

/// Polls `done` for about `limit`, and says whether it came true. It never yields: beside busy
/// threads a yield costs a whole time slice.
#[inline]
pub(crate) fn spin(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    const POLLS_PER_CLOCK_READ: usize = 16;
    let mut start = None;
    loop {
        for _ in 0..POLLS_PER_CLOCK_READ {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        let now = now();
        if now - *start.get_or_insert(now) >= limit {
            return false;
        }
    }
}

pub(crate) fn spawn(
    name: String,
    stack_size: Option<usize>,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let builder = std::thread::Builder::new().name(name);
    match stack_size {
        Some(size) => builder.stack_size(size).spawn(body),
        None => builder.spawn(body),
    }
}

/// Runs `farewell` as this thread ends, after the destructors of thread-locals first used later.
/// (That order is what the main platforms do. Under another, a timed join can overrun.)
pub(crate) fn at_thread_exit(farewell: impl FnOnce() + 'static) {
    struct Farewells(RefCell<Vec<Box<dyn FnOnce()>>>);

    impl Drop for Farewells {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(|farewell| farewell());
        }
    }

    thread_local!(static FAREWELLS: Farewells = const { Farewells(RefCell::new(Vec::new())) });
    FAREWELLS.with(|farewells| farewells.0.borrow_mut().push(Box::new(farewell)));
}

/// A small number that tells this thread from most others.
#[inline]
pub(crate) fn thread_number() -> usize {
    static THREADS: Tally = Tally::new();
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(THREADS.bump() as usize);
    }
    NUMBER.get()
}
