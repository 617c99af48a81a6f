//! The real primitives, in the shapes that the models can imitate.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::{LazyLock, PoisonError, TryLockError};
use std::thread::LocalKey;
use std::time::{Duration, Instant};

use super::{Deadline, Tally};

pub(crate) use crossbeam_utils::Backoff;
pub(crate) use std::sync::MutexGuard;
pub(crate) use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, fence};
pub(crate) use std::thread::{JoinHandle, Thread, current as current_thread};
pub(crate) use std::thread_local;

/// How many threads can use a structure at once before they share cache lines in it.
pub(crate) const STRIPES: usize = 16;

/// How long a pool remembers a key that has no task.
pub(crate) const KEY_MEMORY: Duration = Duration::from_secs(2);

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

/// A lock that ignores poisoning. No panic leaves what one guards half changed.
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

/// What a thread keeps until its other thread-locals have been destroyed.
///
/// The standard library promises no order for that, and has two ways of doing it:
///
/// - With native thread-locals, it destroys them in the reverse order of their first use on *this
///   thread*, but for those with no destructor. One that has been destroyed cannot be used again.
/// - With thread-locals built on the system's keys, as on `x86_64-pc-windows-gnu`, it destroys all
///   of them, in an order that is the same for the whole process. One that has been destroyed is
///   made anew if it is used again, and is then destroyed in a further pass over the keys.
///
/// So the luggage starts on `FIRST_SHELF`, whose destructor moves it to `SECOND_SHELF`, whose
/// destructor moves it back. The first way, that move fails, and everything used after the shelf is
/// gone by then. The second way, the shelf is destroyed again only after a whole pass has ended.
#[derive(Default)]
struct Luggage {
    /// A copy of `HOME`, for when that has been destroyed.
    home: usize,
    farewells: Vec<Box<dyn FnOnce()>>,
    moves: usize,
}

struct Shelf(RefCell<Option<Luggage>>);

thread_local! {
    static HOME: Cell<usize> = const { Cell::new(0) };
    static FIRST_SHELF: Shelf = const { Shelf(RefCell::new(None)) };
    static SECOND_SHELF: Shelf = const { Shelf(RefCell::new(None)) };
}

impl Drop for Shelf {
    fn drop(&mut self) {
        let Some(mut luggage) = self.0.take() else { return };
        let route = [&SECOND_SHELF, &FIRST_SHELF];
        match route.get(luggage.moves).filter(|next| next.try_with(|_| ()).is_ok()) {
            Some(next) => {
                luggage.moves += 1;
                next.with(|next| next.0.replace(Some(luggage)));
            }
            None => luggage.farewells.into_iter().for_each(|farewell| farewell()),
        }
    }
}

fn pack(change: impl FnOnce(&mut Luggage)) {
    FIRST_SHELF.with(|shelf| change(shelf.0.borrow_mut().get_or_insert_default()));
}

/// Runs `farewell` as this thread ends, after the destructors of the thread-locals that it goes on
/// to use. It may come before those of ones that it has used already, or first uses as it ends.
pub(crate) fn at_thread_exit(farewell: impl FnOnce() + 'static) {
    pack(|luggage| luggage.farewells.push(Box::new(farewell)));
}

/// Gives this thread an address, which `thread_home` tells even to a thread-local's destructor.
pub(crate) fn set_thread_home(home: usize) {
    HOME.set(home);
    pack(|luggage| luggage.home = home);
}

/// What `set_thread_home` was given on this thread, or else zero.
pub(crate) fn thread_home() -> usize {
    let on = |shelf: &'static LocalKey<Shelf>| {
        shelf.try_with(|shelf| shelf.0.borrow().as_ref().map(|luggage| luggage.home)).ok()?
    };
    match HOME.get() {
        0 => on(&FIRST_SHELF).or_else(|| on(&SECOND_SHELF)).unwrap_or(0),
        home => home,
    }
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
