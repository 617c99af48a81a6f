//! The system allocator, counting on request.
//!
//! Until [`start_counting`], which no trial calls before its timed part is over, it only reads a
//! flag that nobody writes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};

use crossbeam_utils::CachePadded;

static COUNTING: CachePadded<AtomicBool> = CachePadded::new(AtomicBool::new(false));
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicIsize = AtomicIsize::new(0);

pub fn start_counting() {
    COUNTING.store(true, Relaxed);
}

pub fn allocations() -> usize {
    ALLOCATIONS.load(Relaxed)
}

/// Bytes asked for, less bytes given back.
pub fn bytes() -> isize {
    BYTES.load(Relaxed)
}

#[inline]
fn count(freed: usize, allocated: usize) {
    if COUNTING.load(Relaxed) {
        ALLOCATIONS.fetch_add(usize::from(allocated > 0), Relaxed);
        BYTES.fetch_add(allocated as isize - freed as isize, Relaxed);
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to `System` unchanged, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: as in `alloc`.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), size);
        // SAFETY: as in `alloc`; the block came from `System`.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        // SAFETY: as in `realloc`.
        unsafe { System.dealloc(block, layout) }
    }
}
