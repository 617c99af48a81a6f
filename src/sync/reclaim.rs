//! Epoch pinning, on a collector of the crate's own.
//!
//! Pinning runs deferred destructors. On the default collector those could be any crate's, and
//! could block or panic on a worker. Here they are only ours, which run no user code.

#[cfg(all(test, ringpool_loom))]
pub(crate) use super::native::pin;

#[cfg(not(all(test, ringpool_loom)))]
pub(crate) fn pin() -> crossbeam_epoch::Guard {
    use crossbeam_epoch::{Collector, LocalHandle};

    static COLLECTOR: std::sync::LazyLock<Collector> = std::sync::LazyLock::new(Collector::new);
    std::thread_local!(static HANDLE: LocalHandle = COLLECTOR.register());
    // A thread-local's destructor may call after the handle's has run.
    HANDLE.try_with(LocalHandle::pin).unwrap_or_else(|_| COLLECTOR.register().pin())
}
