//! Epoch pinning, on collectors of the crate's own.
//!
//! Pinning runs deferred destructors. On the default collector those could be any crate's, and
//! could block or panic on a worker. Here they are only ours, which run no user code.

#[cfg(not(all(test, ringpool_loom)))]
pub(crate) use real::{Pin, Reclaimer, pin};
#[cfg(all(test, ringpool_loom))]
pub(crate) use {
    super::native::pin,
    modelled::{Pin, Reclaimer},
};

#[cfg(not(all(test, ringpool_loom)))]
mod real {
    use std::marker::PhantomData;
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use crossbeam_epoch::{Collector, Guard, LocalHandle};

    /// Pins a collector that belongs to the place where this is written.
    macro_rules! pin_own_collector {
        () => {{
            static COLLECTOR: LazyLock<Collector> = LazyLock::new(Collector::new);
            std::thread_local!(static HANDLE: LocalHandle = COLLECTOR.register());
            // A thread-local's destructor may call after the handle's has run.
            HANDLE.try_with(LocalHandle::pin).unwrap_or_else(|_| COLLECTOR.register().pin())
        }};
    }

    /// Pins for reading or replacing the settings.
    pub(crate) fn pin() -> Guard {
        pin_own_collector!()
    }

    /// Rings have a collector to themselves, so whoever delays it also calls `collect` afterwards.
    fn pin_rings() -> Guard {
        pin_own_collector!()
    }

    // These only decide when to collect, and order nothing.
    static RETIRED: AtomicUsize = AtomicUsize::new(0);
    static FREED: AtomicUsize = AtomicUsize::new(0);
    /// Changes when a block is freed, or a thread gives up collecting.
    static PROGRESS: AtomicUsize = AtomicUsize::new(0);

    /// Frees large blocks as soon as nobody can be reading them.
    ///
    /// Left to itself, crossbeam-epoch keeps garbage in a bag of the thread that retired it, and
    /// frees it only after many more pins, which an idle pool never makes.
    pub(crate) struct Reclaimer;

    /// While it lives, nothing that is retired is freed.
    pub(crate) struct Pin<'a> {
        guard: Guard,
        retired_before: usize,
        reclaimer: PhantomData<&'a Reclaimer>,
    }

    impl Reclaimer {
        pub(crate) fn new() -> Self {
            Self
        }

        #[inline]
        pub(crate) fn pin(&self) -> Pin<'_> {
            let retired_before = RETIRED.load(Relaxed);
            Pin { guard: pin_rings(), retired_before, reclaimer: PhantomData }
        }

        /// Frees all that has been retired, unless a pinned thread is in the way. It never waits.
        #[cold]
        pub(crate) fn collect(&self) {
            /// A block is freed two epochs after the current one, and a flush advances by one.
            const FLUSHES: usize = 3;

            while FREED.load(Relaxed) != RETIRED.load(Relaxed) {
                let seen = PROGRESS.load(Relaxed);
                for _ in 0..FLUSHES {
                    pin_rings().flush();
                }
                // If another thread gave up meanwhile, our pins may have been what stopped it.
                if PROGRESS.compare_exchange(seen, seen.wrapping_add(1), Relaxed, Relaxed).is_ok() {
                    return;
                }
            }
        }
    }

    impl Pin<'_> {
        /// Frees `block` once every thread that is pinned now has unpinned.
        ///
        /// # Safety
        /// `block` must be a leaked box that no later pin can reach, and be retired only once.
        /// Dropping it must be sound on any thread, at any later time.
        pub(crate) unsafe fn retire<T>(&self, block: *mut T) {
            RETIRED.fetch_add(1, Relaxed);
            let free = move || {
                // SAFETY: the caller gave us the box, and the pins that could reach it have ended.
                drop_block(unsafe { Box::from_raw(block) });
                FREED.fetch_add(1, Relaxed);
                PROGRESS.fetch_add(1, Relaxed);
            };
            // SAFETY: the caller vouches for the thread and the time.
            unsafe { self.guard.defer_unchecked(free) };
            // Out of this thread's bag, to where any thread can free it.
            self.guard.flush();
        }

        /// Unpins, and says whether any thread retired a block meanwhile.
        #[inline]
        pub(crate) fn unpin_and_saw_retirement(self) -> bool {
            drop(self.guard);
            RETIRED.load(Relaxed) != self.retired_before
        }
    }

    #[cfg(not(test))]
    use drop as drop_block;

    /// A test counts its threads' atomic steps, and must not be charged for another's garbage. So
    /// the destructor runs on a thread that has no hook.
    #[cfg(test)]
    fn drop_block<T>(block: Box<T>) {
        struct Sendable<T>(#[expect(dead_code, reason = "only dropped")] Box<T>);
        // SAFETY: the caller of `retire` allows it to be dropped on any thread.
        unsafe impl<T> Send for Sendable<T> {}

        let block = Sendable(block);
        std::thread::scope(|scope| _ = scope.spawn(move || drop(block)));
    }
}

/// Under loom a pin is a full fence, which could stand in for a missing one. So the models do not
/// pin, and what they retire is freed with the reclaimer.
#[cfg(all(test, ringpool_loom))]
mod modelled {
    use std::sync::Mutex;
    use std::sync::atomic::AtomicPtr;

    /// A block, and the function that frees it.
    type Retired = (AtomicPtr<()>, unsafe fn(*mut ()));

    pub(crate) struct Reclaimer(Mutex<Vec<Retired>>);

    pub(crate) struct Pin<'a>(&'a Reclaimer);

    impl Reclaimer {
        pub(crate) fn new() -> Self {
            Self(Mutex::default())
        }

        pub(crate) fn pin(&self) -> Pin<'_> {
            Pin(self)
        }

        pub(crate) fn collect(&self) {}
    }

    impl Pin<'_> {
        /// # Safety
        /// As for the real one.
        pub(crate) unsafe fn retire<T>(&self, block: *mut T) {
            unsafe fn free<T>(block: *mut ()) {
                // SAFETY: it is the box that was given to `retire`.
                drop(unsafe { Box::from_raw(block.cast::<T>()) });
            }

            let (block, mut retired) = (block.cast(), self.0.0.lock().unwrap());
            assert!(retired.iter_mut().all(|(old, _)| *old.get_mut() != block), "retired twice");
            retired.push((AtomicPtr::new(block), free::<T>));
        }

        pub(crate) fn unpin_and_saw_retirement(self) -> bool {
            false
        }
    }

    impl Drop for Reclaimer {
        fn drop(&mut self) {
            for (block, free) in self.0.get_mut().unwrap().drain(..) {
                // SAFETY: the function was made for this block, and no pin is left.
                unsafe { free(block.into_inner()) };
            }
        }
    }
}
