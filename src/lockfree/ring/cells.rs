//! The cells that hold a ring's values, and the supply of spare ones.
//!
//! Every cell has one owner at a time: an entry, a *seat*, or the thread that borrowed it from a
//! seat. A borrower gives back a cell, though rarely the same one. When every seat is bare, the
//! supply grows, so no thread ever waits for a spare.

use std::cell::Cell;
use std::iter::successors;
use std::mem::MaybeUninit;

use crossbeam_utils::CachePadded;

use super::layout::MAX_SPARES;
use crate::sync::{self, Acquire, AtomicUsize, Intent, OnceBox, Release, UnsafeCell};

/// What a seat holds while its cell is out on loan.
const BARE: usize = usize::MAX;

/// Blocks up to this size are written when built, so that no push meets a page fault. Larger ones
/// take up memory only as they are used.
const TOUCH_BYTES: usize = 1 << 20;

sync::thread_local! {
    /// How many seats this thread has moved along, in every ring, since it began.
    static MOVED: Cell<usize> = const { Cell::new(0) };
}

/// A block of cells and seats, and the chain of blocks added after it.
pub(super) struct Cells<T> {
    /// The number of this block's first cell.
    base: usize,
    cells: Box<[UnsafeCell<MaybeUninit<T>>]>,
    /// Each starts with one of the block's last cells. Their count is a power of two.
    seats: Box<[CachePadded<AtomicUsize>]>,
    next: OnceBox<Cells<T>>,
}

// SAFETY: only a cell's one owner touches it, so values move between threads but are never shared.
unsafe impl<T: Send> Sync for Cells<T> {}
// SAFETY: the blocks own their values, as a `Vec` would.
unsafe impl<T: Send> Send for Cells<T> {}

impl<T> Cells<T> {
    /// Cells `0..entries` belong to the ring's entries.
    pub(super) fn new(entries: usize) -> Self {
        Self::block(0, entries, sync::STRIPES)
    }

    fn block(base: usize, entries: usize, seats: usize) -> Self {
        let count = entries + seats;
        let cells = if count.saturating_mul(size_of::<T>()) <= TOUCH_BYTES {
            (0..count).map(|_| UnsafeCell::new(MaybeUninit::zeroed())).collect()
        } else {
            (0..count).map(|_| UnsafeCell::new(MaybeUninit::uninit())).collect()
        };
        let seats = (entries..count).map(|cell| AtomicUsize::new(base + cell).into()).collect();
        Self { base, cells, seats, next: OnceBox::default() }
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
    fn borrow_from<'a>(&'a self, block: &'a Self, seat: usize) -> Option<Spare<'a, T>> {
        let seat = &block.seats[seat & (block.seats.len() - 1)];
        // ORDERING: pairs with the store in `Spare::drop`: the last borrower is done with the cell.
        let number = seat.swap(BARE, Acquire);
        (number != BARE).then(|| Spare { cells: self, seat, number })
    }

    #[cold]
    fn borrow_elsewhere(&self, home: usize) -> Spare<'_, T> {
        // The borrower may have been preempted, and so keep the seat bare for a long time.
        MOVED.with(|moved| moved.set(moved.get().wrapping_add(1)));
        let mut block = self;
        loop {
            let seats = block.seats.len();
            let mut tries = (0..seats).map(|step| home.wrapping_add(step));
            if let Some(spare) = tries.find_map(|seat| self.borrow_from(block, seat)) {
                return spare;
            }
            // The blocks double, so all of them together have under twice the last one's seats.
            assert!(4 * seats <= MAX_SPARES, "too many threads are using one ring");
            block = block
                .next
                .get_or_init(|| Self::block(block.base + block.cells.len(), 0, 2 * seats));
        }
    }
}

/// The sole right to one cell. Dropping it returns the cell to the seat, forgetting any value.
pub(super) struct Spare<'a, T> {
    cells: &'a Cells<T>,
    seat: &'a AtomicUsize,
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
        // ORDERING: pairs with the swap in `Cells::borrow_from`.
        self.seat.store(self.number, Release);
    }
}
