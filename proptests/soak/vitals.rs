//! The health of the process: no hang, and no growth in memory, threads or stack.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::{fmt, fs, ptr, thread};

use ringpool::Executor;

use crate::chaos::Rig;
use crate::support::{PATIENCE, eventually};

/// The most heap that may be in use between waves, however long the run. A pool whose queue has
/// grown as far as these sizes let it, and that remembers all the keys it may, takes up to 6 MiB.
const HEAP_LIMIT: usize = 9 << 20;

/// How much deeper in its thread's stack one closure may end than another.
const STACK_LIMIT: usize = if cfg!(debug_assertions) { 256 << 10 } else { 64 << 10 };

static HEAP: AtomicUsize = AtomicUsize::new(0);
static DEEPEST: AtomicUsize = AtomicUsize::new(0);

thread_local!(static SHALLOWEST: Cell<usize> = const { Cell::new(0) });

#[global_allocator]
static ALLOCATOR: Metered = Metered;

struct Metered;

// SAFETY: it passes each call on to `System`.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Fails the run if a wave does not end.
pub(crate) struct Watchdog(Sender<Executor>);

impl Watchdog {
    pub(crate) fn start() -> Self {
        let (sender, waves) = mpsc::channel();
        thread::spawn(move || {
            let mut pool = None;
            loop {
                match waves.recv_timeout(2 * PATIENCE) {
                    Ok(next) => pool = Some(next),
                    Err(RecvTimeoutError::Timeout) => panic!("a wave hangs: {pool:#?}"),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        Self(sender)
    }

    /// Says that a wave begins on `pool`.
    pub(crate) fn feed(&self, pool: &Executor) {
        self.0.send(pool.clone()).unwrap();
    }
}

/// Fails the run if the caller is too deep in its stack, which is taken to grow downwards.
pub(crate) fn check_stack() {
    // AddressSanitizer moves locals off the stack.
    if option_env!("RUSTFLAGS").is_some_and(|flags| flags.contains("sanitizer=address")) {
        return;
    }
    let local = 0u8;
    let here = ptr::from_ref(std::hint::black_box(&local)).addr();
    SHALLOWEST.set(SHALLOWEST.get().max(here));
    let depth = SHALLOWEST.get() - here;
    if depth > DEEPEST.load(Relaxed) {
        DEEPEST.fetch_max(depth, Relaxed);
        assert!(depth <= STACK_LIMIT, "a task ended {depth} bytes down the stack");
    }
}

/// The threads of this process. Only Linux is asked.
fn os_threads() -> Option<usize> {
    cfg!(target_os = "linux").then(|| fs::read_dir("/proc/self/task").unwrap().count())
}

pub(crate) struct Vitals {
    own_threads: Option<usize>,
    /// Bytes of heap at each check. It is allocated beforehand, so as not to measure itself.
    samples: Vec<u32>,
    own_heap: usize,
}

impl Vitals {
    /// Call it before any pool exists.
    pub(crate) fn new() -> Self {
        let samples = Vec::with_capacity(1 << 16);
        Self { own_threads: os_threads(), samples, own_heap: HEAP.load(Relaxed) }
    }

    /// Call it when `survivor` is the only pool, and at rest.
    pub(crate) fn check(&mut self, survivor: &Rig) {
        self.await_threads(|| survivor.pool.stats().threads + survivor.helpers);
        let heap = HEAP.load(Relaxed).saturating_sub(self.own_heap);
        assert!(heap <= HEAP_LIMIT, "{heap} bytes of heap are in use. Before that:\n{self}");
        if self.samples.len() < self.samples.capacity() {
            self.samples.push(heap as u32);
        }
    }

    pub(crate) fn check_no_thread_is_left(&self) {
        self.await_threads(|| 0);
    }

    /// The OS can list a thread for a moment after it has been joined.
    fn await_threads(&self, workers: impl Fn() -> usize) {
        eventually("no thread is left over", || {
            os_threads() <= self.own_threads.map(|own| own + workers())
        });
    }
}

impl fmt::Display for Vitals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "deepest stack, in KiB: {}", DEEPEST.load(Relaxed) / 1024)?;
        f.write_str("most heap between waves, in KiB, by tenth of the run:")?;
        let mut tenths = self.samples.chunks(self.samples.len().div_ceil(10).max(1));
        tenths.try_for_each(|tenth| write!(f, " {}", tenth.iter().max().unwrap() / 1024))
    }
}
