//! Loom's atomics, with four of its gaps closed and a bound on stale loads.
//!
//! 1. Loom remembers only the last access to an atomic. A thread that loads and then writes hides
//!    the loads of others, and their race with its write is never tried. Here each reader leaves a
//!    [`Conflict`], which the next writer touches.
//! 2. A plain store that races a read-modify-write gives impossible histories. Here it lands
//!    after the newest write: see [`Atomic::store`].
//! 3. Loom orders `SeqCst` fences among themselves, but not against `SeqCst` loads and writes. Here
//!    all three are in one order, that in which they are run: see [`Memory::rules_out_stale`].
//! 4. Loom makes each `SeqCst` fence happen before the next, which hides data races. Here loom is
//!    given an `AcqRel` fence, and the order of the fences only limits what a load may return.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed, SeqCst};

use loom::MAX_THREADS;

use super::search::{self, Conflict};
use super::{thread_number, weaken};

pub(crate) type AtomicU64 = Atomic<u64>;
pub(crate) type AtomicUsize = Atomic<usize>;
pub(crate) type AtomicPtr<T> = Atomic<*mut T>;

/// Comparing with this makes an exchange fail, and a failed exchange is a load of the newest value.
const NEVER_HELD: u64 = 0xDEAD_10AD_DEAD_10AD;

#[track_caller]
pub(crate) fn fence(order: Ordering) {
    let order = weaken::ordering(0, order);
    if order == SeqCst {
        if search::bounds().races_fences {
            MEMORY.with_borrow_mut(|memory| memory.fences.get_or_insert_default().clone()).touch();
        }
        MEMORY.with_borrow_mut(|memory| memory.note_fence(thread_number()));
        loom::sync::atomic::fence(AcqRel);
    } else if order != Relaxed {
        loom::sync::atomic::fence(order);
    }
}

/// What an atomic can hold.
pub(crate) trait Word: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

impl Word for u64 {
    fn to_bits(self) -> u64 {
        self
    }

    fn from_bits(bits: u64) -> Self {
        bits
    }
}

impl Word for usize {
    fn to_bits(self) -> u64 {
        self as u64
    }

    fn from_bits(bits: u64) -> Self {
        bits as usize
    }
}

impl<T> Word for *mut T {
    fn to_bits(self) -> u64 {
        self.expose_provenance() as u64
    }

    fn from_bits(bits: u64) -> Self {
        ptr::with_exposed_provenance_mut(bits as usize)
    }
}

struct Write {
    bits: u64,
    thread: usize,
    time: u64,
    is_seq_cst: bool,
}

/// What the shim knows about one atomic.
#[derive(Default)]
struct History {
    initial: u64,
    writes: Vec<Write>,
    /// By thread, how many of those writes it is known to have seen.
    seen: [usize; MAX_THREADS],
    /// By thread, its last load since the last write.
    loads: [Option<Rc<Conflict>>; MAX_THREADS],
}

impl History {
    /// Whether thread `me` could have read these bits from a write that is not the newest.
    fn had_before(&self, bits: u64, me: usize) -> bool {
        let values = std::iter::once(self.initial).chain(self.writes.iter().map(|it| it.bits));
        values.take(self.writes.len()).skip(self.seen[me]).any(|value| value == bits)
    }
}

#[derive(Default)]
struct Memory {
    atomics: Vec<History>,
    /// How many writes there have been.
    time: u64,
    /// By thread, the time of its last `SeqCst` fence.
    fenced: [u64; MAX_THREADS],
    /// By thread, what `fenced` was at its last `SeqCst` fence: the fences that precede that one.
    earlier_fences: [[u64; MAX_THREADS]; MAX_THREADS],
    fences: Option<Rc<Conflict>>,
}

impl Memory {
    fn note_fence(&mut self, me: usize) {
        self.fenced[me] = self.time;
        self.earlier_fences[me] = self.fenced;
    }

    /// Whether a load by thread `me` must return the newest value, though loom may not know it.
    fn rules_out_stale(&self, atomic: usize, me: usize, order: Ordering) -> bool {
        let history = &self.atomics[atomic];
        history.writes[history.seen[me]..].iter().any(|write| {
            let precedes_fence_of = |thread: usize| write.time < self.fenced[thread];
            let is_ordered = match order {
                SeqCst => write.is_seq_cst || precedes_fence_of(write.thread),
                _ => write.is_seq_cst && precedes_fence_of(me),
            };
            let is_fenced_on_both_sides = write.time < self.earlier_fences[me][write.thread];
            is_ordered || is_fenced_on_both_sides || !search::may_load_stale()
        })
    }
}

thread_local!(static MEMORY: RefCell<Memory> = RefCell::default());

pub(super) fn forget_all() {
    MEMORY.take();
}

pub(crate) struct Atomic<T> {
    bits: loom::sync::atomic::AtomicU64,
    number: usize,
    holds: PhantomData<fn(T) -> T>,
}

impl<T: Word + Default> Default for Atomic<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

/// Read-modify-writes that always write, each with the value that it leaves.
macro_rules! writes {
    ($($name:ident => $result:expr,)*) => {$(
        #[track_caller]
        pub(crate) fn $name(&self, value: T, order: Ordering) -> T {
            let order = weaken::ordering(0, order);
            let old = self.bits.$name(value.to_bits(), order);
            self.note_write($result(old, value.to_bits()), order);
            T::from_bits(old)
        }
    )*};
}

impl<T: Word> Atomic<T> {
    pub(crate) fn new(value: T) -> Self {
        let number = MEMORY.with_borrow_mut(|memory| {
            memory.atomics.push(History { initial: value.to_bits(), ..History::default() });
            memory.atomics.len() - 1
        });
        Self { bits: value.to_bits().into(), number, holds: PhantomData }
    }

    writes! {
        swap => |_, new| new,
        fetch_add => u64::wrapping_add,
        fetch_sub => u64::wrapping_sub,
        fetch_max => u64::max,
        fetch_and => std::ops::BitAnd::bitand,
        fetch_or => std::ops::BitOr::bitor,
    }

    /// Loom puts a store after the writes that its thread has seen, so this first looks at the
    /// newest. A swap would do that too, but would continue a release sequence, which a store ends.
    #[track_caller]
    pub(crate) fn store(&self, value: T, order: Ordering) {
        let order = weaken::ordering(0, order);
        self.newest(Relaxed);
        search::in_one_step(|| self.bits.store(value.to_bits(), order));
        self.note_write(value.to_bits(), order);
    }

    #[track_caller]
    pub(crate) fn load(&self, order: Ordering) -> T {
        self.read(weaken::ordering(0, order))
    }

    #[track_caller]
    pub(crate) fn compare_exchange(
        &self,
        current: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        let (success, failure) = (weaken::ordering(0, success), weaken::ordering(1, failure));
        let result = self.bits.compare_exchange(current.to_bits(), new.to_bits(), success, failure);
        match result {
            Ok(_) => self.note_write(new.to_bits(), success),
            Err(actual) => self.note_read(actual, true),
        }
        result.map(T::from_bits).map_err(T::from_bits)
    }

    #[track_caller]
    pub(crate) fn fetch_update(
        &self,
        success: Ordering,
        failure: Ordering,
        mut change: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let mut current = self.read(weaken::ordering(1, failure));
        while let Some(new) = change(current) {
            match self.compare_exchange(current, new, success, failure) {
                Ok(old) => return Ok(old),
                Err(actual) => current = actual,
            }
        }
        Err(current)
    }

    fn read(&self, order: Ordering) -> T {
        let me = thread_number();
        let is_newest = MEMORY.with_borrow(|memory| memory.rules_out_stale(self.number, me, order));
        let bits = if is_newest { self.newest(order) } else { self.bits.load(order) };
        self.note_read(bits, is_newest);
        T::from_bits(bits)
    }

    fn newest(&self, order: Ordering) -> u64 {
        let failed = self.bits.compare_exchange(NEVER_HELD, NEVER_HELD, Relaxed, order);
        failed.expect_err("no atomic holds this value")
    }

    fn note_read(&self, bits: u64, is_newest: bool) {
        let me = thread_number();
        MEMORY.with_borrow_mut(|memory| {
            let history = &mut memory.atomics[self.number];
            if history.writes.last().is_some_and(|newest| newest.bits != bits) {
                search::count_stale_load();
            } else if is_newest || !history.had_before(bits, me) {
                history.seen[me] = history.writes.len();
            }
            if search::is_branching() {
                search::in_one_step(|| history.loads[me].get_or_insert_default().touch());
            }
        });
    }

    fn note_write(&self, bits: u64, order: Ordering) {
        let me = thread_number();
        MEMORY.with_borrow_mut(|Memory { atomics, time, .. }| {
            let history = &mut atomics[self.number];
            history.writes.push(Write {
                bits,
                thread: me,
                time: *time,
                is_seq_cst: order == SeqCst,
            });
            *time += 1;
            history.seen[me] = history.writes.len();
            history.loads[me] = None;
            for load in history.loads.iter_mut().filter_map(Option::take) {
                search::in_one_step(|| load.touch());
            }
        });
    }
}
