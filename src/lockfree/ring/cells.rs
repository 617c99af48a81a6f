//! The cells that hold a ring's values, and the supply of spare ones.
//!
//! Every cell has one owner at a time: an entry, a [`SpareSlot`], or the thread that borrowed it
//! from a slot. A borrower gives back a cell, though rarely the same one. When every slot is empty,
//! the supply grows, so no thread ever waits for a spare.

use std::cell::Cell;
use std::iter::successors;
use std::mem::MaybeUninit;

use crossbeam_utils::CachePadded;

use super::layout::MAX_SPARES;
use crate::sync::{self, Acquire, AtomicUsize, Intent, OnceArc, Release, UnsafeCell};

/// Cells up to this size in all can be touched when built, so that no push meets a page fault.
/// Larger ones take up memory only as they are used.
const TOUCH_BYTES: usize = 1 << 20;

/// The smallest page of any supported system.
const PAGE_BYTES: usize = 4096;

sync::thread_local! {
    /// How many slots this thread has moved along, in every ring, since it began.
    static MOVED: Cell<usize> = const { Cell::new(0) };
}

/// A block of cells and slots, and the chain of blocks added after it.
pub(super) struct Cells<T> {
    /// The number of this block's first cell.
    base: usize,
    cells: Box<[UnsafeCell<MaybeUninit<T>>]>,
    /// Each starts with one of the block's last cells. Their count is a power of two.
    slots: Box<[SpareSlot]>,
    next: OnceArc<Cells<T>>,
}

// SAFETY: only a cell's one owner touches it, so values move between threads but are never shared.
unsafe impl<T: Send> Sync for Cells<T> {}
// SAFETY: the blocks own their values, as a `Vec` would.
unsafe impl<T: Send> Send for Cells<T> {}

impl<T> Cells<T> {
    /// Cells `0..entries` belong to the ring's entries.
    pub(super) fn new(entries: usize, spares: usize) -> Self {
        Self::block(0, entries, spares)
    }

    fn block(base: usize, entries: usize, spares: usize) -> Self {
        debug_assert!(spares.is_power_of_two());
        let count = entries + spares;
        let cells = (0..count).map(|_| UnsafeCell::new(MaybeUninit::uninit())).collect();
        let slots = (entries..count).map(|cell| SpareSlot::holding(base + cell)).collect();
        Self { base, cells, slots, next: OnceArc::default() }
    }

    /// Writes to every page of the cells, if they are within [`TOUCH_BYTES`].
    ///
    /// # Safety
    /// No cell may hold a value.
    pub(super) unsafe fn touch(&mut self) {
        let size = size_of::<T>();
        if size == 0 || self.cells.len() * size > TOUCH_BYTES {
            return;
        }
        let one_a_page = self.cells.iter().step_by((PAGE_BYTES / size).max(1));
        for cell in one_a_page.chain(self.cells.last()) {
            for offset in (0..size).step_by(PAGE_BYTES).chain([size - 1]) {
                // Volatile, because the compiler turns plain zeroing into `calloc`, which maps no
                // page.
                // SAFETY: the cell is ours alone and holds no value, and the byte lies within it.
                cell.with_mut(|cell| unsafe { cell.cast::<u8>().add(offset).write_volatile(0) });
            }
        }
    }

    #[inline]
    fn cell(&self, number: usize) -> &UnsafeCell<MaybeUninit<T>> {
        self.cells.get(number).unwrap_or_else(|| self.added_cell(number))
    }

    #[cold]
    fn added_cell(&self, number: usize) -> &UnsafeCell<MaybeUninit<T>> {
        successors(self.next.get(), |block| block.next.get())
            .find_map(|block| block.cells.get(number - block.base))
            .expect("a cell's block is linked before its number is used")
    }

    #[inline]
    pub(super) fn prefetch(&self, number: usize, intent: Intent) {
        sync::prefetch(self.cells.as_ptr().wrapping_add(number), intent);
    }

    /// Borrows a cell that holds no value.
    #[inline]
    pub(super) fn borrow(&self) -> Spare<'_, T> {
        let home = sync::thread_number().wrapping_add(MOVED.with(Cell::get));
        self.borrow_from(self, home).unwrap_or_else(|| self.borrow_elsewhere(home))
    }

    #[inline]
    fn borrow_from<'a>(&'a self, block: &'a Self, slot: usize) -> Option<Spare<'a, T>> {
        let slot = &block.slots[slot & (block.slots.len() - 1)];
        slot.take().map(|number| Spare { cells: self, slot, number })
    }

    #[cold]
    fn borrow_elsewhere(&self, home: usize) -> Spare<'_, T> {
        // The borrower may have been preempted, and so keep the slot empty for a long time.
        MOVED.with(|moved| moved.set(moved.get().wrapping_add(1)));
        let mut block = self;
        loop {
            let slots = block.slots.len();
            let mut tries = (0..slots).map(|step| home.wrapping_add(step));
            if let Some(spare) = tries.find_map(|slot| self.borrow_from(block, slot)) {
                return spare;
            }
            // The blocks double, so all of them together have under twice the last one's slots.
            assert!(4 * slots <= MAX_SPARES, "too many threads are using one ring");
            block = block
                .next
                .get_or_init(|| Self::block(block.base + block.cells.len(), 0, 2 * slots));
        }
    }
}

/// Where a spare cell rests between calls. Each has its own cache line, and usually one user.
struct SpareSlot(CachePadded<AtomicUsize>);

impl SpareSlot {
    /// What a slot holds while its cell is out on loan.
    const EMPTY: usize = usize::MAX;

    fn holding(cell: usize) -> Self {
        Self(AtomicUsize::new(cell).into())
    }

    #[inline]
    fn take(&self) -> Option<usize> {
        // ORDERING: pairs with `put`: the last borrower is done with the cell.
        let cell = self.0.swap(Self::EMPTY, Acquire);
        (cell != Self::EMPTY).then_some(cell)
    }

    /// Only the thread that emptied the slot may fill it.
    #[inline]
    fn put(&self, cell: usize) {
        // ORDERING: pairs with `take`.
        self.0.store(cell, Release);
    }
}

/// The sole right to one cell. Dropping it returns the cell to the slot, forgetting any value.
pub(super) struct Spare<'a, T> {
    cells: &'a Cells<T>,
    slot: &'a SpareSlot,
    number: usize,
}

impl<T> Spare<'_, T> {
    #[inline]
    pub(super) fn number(&self) -> usize {
        self.number
    }

    /// The cell's address is found first, so that the compiler can build the value in it.
    #[inline(always)]
    pub(super) fn write_with(&mut self, make: impl FnOnce() -> T) {
        // SAFETY: a spare is its cell's only owner.
        self.cells.cell(self.number).with_mut(|cell| unsafe { cell.cast::<T>().write(make()) });
    }

    /// # Safety
    /// The cell must hold a value, and holds none afterwards.
    #[inline]
    pub(super) unsafe fn read(&mut self) -> T {
        // SAFETY: a spare is its cell's only owner, and the caller vouches for the value.
        self.cells.cell(self.number).with_mut(|cell| unsafe { cell.cast::<T>().read() })
    }

    /// # Safety
    /// The caller must have given this spare's cell away, and have become the owner of `number`.
    #[inline]
    pub(super) unsafe fn trade_for(&mut self, number: usize) {
        self.number = number;
    }
}

impl<T> Drop for Spare<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.slot.put(self.number);
    }
}
