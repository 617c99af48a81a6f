//! The values that one worker keeps between calls.
//!
//! A value is taken out of the store while it is in use, and is dropped only once it is out. So no
//! user code runs while the store is borrowed, and any of it may use a `WorkerLocal` in turn.

use std::any::Any;
use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};

use crate::sync::{self, Acquire, Arc, AtomicU64, Release, Tally};
use crate::util::panic::PanicSink;

/// How many generations have ended in the process. A worker looks for stale values when this moves.
/// It is only a hint: `Loan::take` checks the generation of the value that it hands out.
static ENDED: Tally = Tally::new();

sync::thread_local! {
    /// `None` on a thread that is no worker. It has no destructor, so those of other thread-locals
    /// can use it: `Keeper` empties it.
    static STORE: ManuallyDrop<RefCell<Option<Store>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

/// Numbers the generations of one `WorkerLocal`'s values. Its address identifies that `WorkerLocal`.
pub(super) struct Generation(AtomicU64);

impl Generation {
    pub(super) fn first() -> Arc<Self> {
        Arc::new(Self(AtomicU64::new(0)))
    }

    /// Makes every value that has been opened so far stale.
    pub(super) fn end(&self) {
        // ORDERING: pairs with the load in `current`. An `open` for the new generation sees what
        // was written before the reset.
        self.0.fetch_add(1, Release);
        ENDED.bump();
    }

    #[inline]
    fn current(&self) -> u64 {
        self.0.load(Acquire)
    }
}

struct Store {
    /// In the order in which they were made.
    slots: Vec<Slot>,
    /// `ENDED`, when stale values were last looked for.
    swept_at: u64,
    panics: PanicSink,
}

/// The idle values of one generation of one `WorkerLocal`.
struct Slot {
    owner: Arc<Generation>,
    generation: u64,
    /// A stack, so that each depth of nested calls gets the value that it had before.
    values: Vec<Box<dyn Any>>,
}

impl Store {
    #[inline]
    fn slot(&mut self, owner: &Arc<Generation>, generation: u64) -> Option<&mut Slot> {
        let mut slots = self.slots.iter_mut();
        slots.find(|slot| Arc::ptr_eq(&slot.owner, owner) && slot.generation == generation)
    }

    #[cold]
    fn add_slot(&mut self, owner: &Arc<Generation>, generation: u64, value: Box<dyn Any>) {
        self.slots.push(Slot { owner: Arc::clone(owner), generation, values: vec![value] });
    }
}

/// Returns `None` on a thread that is no worker.
#[inline]
fn with_store<R>(access: impl FnOnce(&mut Store) -> R) -> Option<R> {
    STORE.with(|store| store.borrow_mut().as_mut().map(access))
}

/// Drops this thread's values whose generation has ended.
#[cold]
fn sweep() {
    let taken = with_store(|store| {
        store.swept_at = ENDED.get();
        let is_stale = |slot: &Slot| slot.generation != slot.owner.current();
        let (stale, live) = mem::take(&mut store.slots).into_iter().partition(is_stale);
        store.slots = live;
        (stale, store.panics.clone())
    });
    if let Some((stale, panics)) = taken {
        drop_values(stale, &panics);
    }
}

/// Drops each value by itself, since a second panic during the first would abort the process.
fn drop_values(slots: Vec<Slot>, panics: &PanicSink) {
    for value in slots.into_iter().rev().flat_map(|slot| slot.values) {
        panics.guard(|| drop(value));
    }
}

/// Drops a value that is not in the store, and catches any panic in its destructor.
#[cold]
fn discard(value: Box<dyn Any>) {
    let panics = with_store(|store| store.panics.clone()).unwrap_or_default();
    panics.guard(|| drop(value));
}

/// One call's hold on a value. Dropping it drops the value, unless that has been put back.
pub(super) struct Loan<'a> {
    owner: &'a Arc<Generation>,
    generation: u64,
    /// `None` if the thread had no idle value, until the caller opens one.
    pub(super) value: Option<Box<dyn Any>>,
}

impl<'a> Loan<'a> {
    #[inline]
    pub(super) fn take(owner: &'a Arc<Generation>) -> Self {
        if with_store(|store| store.swept_at != ENDED.get()) == Some(true) {
            sweep();
        }
        let generation = owner.current();
        let value = with_store(|store| store.slot(owner, generation)?.values.pop()).flatten();
        Self { owner, generation, value }
    }

    /// Keeps the value for the next call, if this thread is a worker and the value is not stale.
    #[inline]
    pub(super) fn put_back(mut self) {
        let (owner, generation) = (self.owner, self.generation);
        if generation != owner.current() {
            return;
        }
        with_store(|store| {
            let Some(value) = self.value.take() else { return };
            match store.slot(owner, generation) {
                Some(slot) => slot.values.push(value),
                None => store.add_slot(owner, generation, value),
            }
        });
    }
}

impl Drop for Loan<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(value) = self.value.take() {
            discard(value);
        }
    }
}

/// While this lives, the thread that made it keeps its values between calls. Dropping it drops them.
pub(crate) struct Keeper {
    /// What the thread had before, if a factory has run one pool's worker inside another's.
    outer: Option<Store>,
}

impl Keeper {
    /// The panics of the values' destructors will go to `panics`.
    pub(crate) fn new(panics: &PanicSink) -> Self {
        let store = Store { slots: Vec::new(), swept_at: ENDED.get(), panics: panics.clone() };
        Self { outer: STORE.with(|current| current.replace(Some(store))) }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if let Some(store) = STORE.with(|current| current.replace(self.outer.take())) {
            drop_values(store.slots, &store.panics);
        }
    }
}
