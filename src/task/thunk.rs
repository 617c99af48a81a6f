//! A `Box<dyn FnOnce() + Send>` that needs no box when the closure is small.

use std::mem::{ManuallyDrop, MaybeUninit};

use super::label::{Label, Name};

type Storage = MaybeUninit<[u64; 5]>;

#[derive(Clone, Copy)]
enum Action {
    Call,
    Drop,
}

/// It is `Send`, as only `Send` closures get in, and `Sync`, as `&Thunk` allows nothing.
///
/// The storage comes first, so that the closure is read in the same pieces as it was copied in.
#[repr(C)]
pub(super) struct Thunk {
    storage: Storage,
    vtable: &'static VTable,
}

struct VTable {
    /// [`consume`] for the type that the storage holds.
    consume: unsafe fn(&mut Storage, Action),
    label: Label,
}

impl Thunk {
    /// It is labelled with the name of `N`.
    #[inline]
    pub(super) fn new<N, F: FnOnce() + Send + 'static>(closure: F) -> Self {
        if size_of::<F>() <= size_of::<Storage>() {
            Self::inline::<N, _>(closure)
        } else {
            Self::inline::<N, _>(Box::new(closure))
        }
    }

    #[inline]
    pub(super) fn label(&self) -> Label {
        self.vtable.label
    }

    #[inline]
    fn inline<N, F: FnOnce() + Send + 'static>(closure: F) -> Self {
        assert!(size_of::<F>() <= size_of::<Storage>());
        let mut storage = Storage::uninit();
        // SAFETY: it fits. It is only ever moved out whole, so its alignment does not matter.
        unsafe { storage.as_mut_ptr().cast::<F>().write_unaligned(closure) };
        Self {
            storage,
            vtable: const { &VTable { consume: consume::<F>, label: Name::of::<N>() } },
        }
    }

    #[inline]
    pub(super) fn call(self) {
        let this = &mut *ManuallyDrop::new(self);
        // SAFETY: the function matches the storage, and `drop` will not use it again.
        unsafe { (this.vtable.consume)(&mut this.storage, Action::Call) }
    }
}

impl Drop for Thunk {
    fn drop(&mut self) {
        // SAFETY: the function matches the storage, which `call` has not used.
        unsafe { (self.vtable.consume)(&mut self.storage, Action::Drop) }
    }
}

/// # Safety
/// `storage` must hold an `F`, and holds nothing afterwards.
unsafe fn consume<F: FnOnce()>(storage: &mut Storage, action: Action) {
    // SAFETY: the caller's promise.
    let closure = unsafe { storage.as_ptr().cast::<F>().read_unaligned() };
    match action {
        Action::Call => closure(),
        Action::Drop => drop(closure),
    }
}
