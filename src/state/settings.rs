//! The live settings: read without a lock, and replaced as a whole.
//!
//! The sizes are also packed into one word, so that neither the fast path nor a plain refusal
//! has to pin an epoch.

use std::time::Duration;

use crossbeam_epoch::{Atomic, Owned};

use crate::config::{Limits, MAX_THREADS, Policy, RejectionHandler, Settings};
use crate::sync::{self, Acquire, Arc, AtomicU64, Mutex, Relaxed, Release, SeqCst, Weak};

const MAX_SHIFT: u32 = 16;
const CAPACITY_SHIFT: u32 = 32;
const CAPACITY_MASK: u64 = (1 << 28) - 1;
/// Set in the packed word while the policy is `Abort`.
const ABORTS: u64 = 1 << 63;
/// Set while there is a target delay.
const SHEDS: u64 = 1 << 62;
/// Set while the policy is to wait.
const WAITS: u64 = 1 << 61;

/// A policy that owns no user code. The epoch drops what has been replaced at a time, and on a
/// thread, of its own choosing; a handler must not be dropped like that.
enum WeakPolicy {
    Stock(Policy),
    Custom(Weak<dyn RejectionHandler>),
}

pub(crate) struct LiveSettings {
    packed: AtomicU64,
    /// Both in nanoseconds, and `u64::MAX` for none.
    max_queue_wait: AtomicU64,
    target_delay: AtomicU64,
    max_running: AtomicU64,
    published: Atomic<Settings<WeakPolicy>>,
    /// Owns the handler. No reader locks it.
    master: Mutex<Settings>,
}

impl LiveSettings {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            packed: AtomicU64::new(pack(&settings)),
            max_queue_wait: AtomicU64::new(nanos(settings.max_queue_wait)),
            target_delay: AtomicU64::new(nanos(settings.target_delay)),
            max_running: AtomicU64::new(settings.max_running as u64),
            published: Atomic::new(weaken(&settings)),
            master: Mutex::new(settings),
        }
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        unpack(self.packed.load(Relaxed))
    }

    /// The limits, unless a target delay has a say in admission.
    #[inline]
    pub(crate) fn plain_limits(&self) -> Option<Limits> {
        let packed = self.packed.load(Relaxed);
        (packed & SHEDS == 0).then(|| unpack(packed))
    }

    /// `None` if it is not set.
    #[inline]
    pub(crate) fn max_running(&self) -> Option<usize> {
        Some(self.max_running.load(Relaxed) as usize).filter(|&most| most < MAX_THREADS)
    }

    #[inline]
    pub(crate) fn target_delay(&self) -> Option<Duration> {
        from_nanos(self.target_delay.load(Relaxed))
    }

    /// Whether what decides on threads is still as in `limits`. Under a target delay, their capacity
    /// is not the setting.
    #[inline]
    pub(crate) fn has_threads_of(&self, limits: Limits) -> bool {
        // ORDERING: follows a `SeqCst` write to `ctl`, and pairs with the fence that follows
        // `replace`. Either we see the change, or its maker sees that write.
        let packed = self.packed.load(SeqCst);
        let now = unpack(packed);
        (now.core, now.max) == (limits.core, limits.max)
            && (now.capacity == limits.capacity || packed & SHEDS != 0)
    }

    #[inline]
    pub(crate) fn max_queue_wait(&self) -> Option<Duration> {
        from_nanos(self.max_queue_wait.load(Relaxed))
    }

    #[inline]
    pub(crate) fn aborts(&self) -> bool {
        self.packed.load(Relaxed) & ABORTS != 0
    }

    #[inline]
    pub(crate) fn waits(&self) -> bool {
        self.packed.load(Relaxed) & WAITS != 0
    }

    pub(crate) fn policy(&self) -> Policy {
        if self.aborts() {
            return Policy::Abort;
        }
        loop {
            let policy = self.read(|settings| match &settings.policy {
                WeakPolicy::Stock(policy) => Some(policy.clone()),
                WeakPolicy::Custom(handler) => handler.upgrade().map(Policy::Custom),
            });
            // A handler is dropped only after its successor has been published.
            if let Some(policy) = policy {
                return policy;
            }
        }
    }

    pub(crate) fn current(&self) -> Settings {
        self.master.lock().clone()
    }

    /// All but the policy.
    pub(crate) fn without_policy(&self) -> Settings<()> {
        self.read(|settings| settings.with(()))
    }

    fn read<R>(&self, look: impl FnOnce(&Settings<WeakPolicy>) -> R) -> R {
        let guard = sync::pin();
        // ORDERING: pairs with the swap in `replace`, so that the settings are seen whole.
        let settings = self.published.load(Acquire, &guard);
        // SAFETY: it is never null, and is not destroyed while a guard that could see it lives.
        look(unsafe { settings.deref() })
    }

    /// Returns the old settings, to be dropped outside any lock.
    pub(crate) fn replace(&self, new: Settings) -> Settings {
        let mut master = self.master.lock();
        let guard = sync::pin();
        // ORDERING: releases the new settings to `read`. The lock has acquired the old ones.
        let old = self.published.swap(Owned::new(weaken(&new)), Release, &guard);
        self.packed.store(pack(&new), Relaxed);
        self.target_delay.store(nanos(new.target_delay), Relaxed);
        self.max_running.store(new.max_running as u64, Relaxed);
        self.max_queue_wait.store(nanos(new.max_queue_wait), Relaxed);
        let replaced = std::mem::replace(&mut *master, new);
        drop(master);
        // SAFETY: the swap unlinked it, so no later guard can reach it, and it is `Send`.
        unsafe { guard.defer_destroy(old) };
        guard.flush();
        replaced
    }
}

impl Drop for LiveSettings {
    fn drop(&mut self) {
        let published = std::mem::replace(&mut self.published, Atomic::null());
        // SAFETY: it is never null, and every reader borrowed `self`.
        drop(unsafe { published.into_owned() });
    }
}

fn weaken(settings: &Settings) -> Settings<WeakPolicy> {
    settings.with(match &settings.policy {
        Policy::Custom(handler) => WeakPolicy::Custom(Arc::downgrade(handler)),
        stock => WeakPolicy::Stock(stock.clone()),
    })
}

fn nanos(wait: Duration) -> u64 {
    wait.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[inline]
fn from_nanos(nanos: u64) -> Option<Duration> {
    (nanos != u64::MAX).then(|| Duration::from_nanos(nanos))
}

fn pack(settings: &Settings) -> u64 {
    let Limits { core, max, capacity } = settings.limits;
    let sheds = if nanos(settings.target_delay) == u64::MAX { 0 } else { SHEDS };
    let aborts = if matches!(settings.policy, Policy::Abort) { ABORTS } else { 0 };
    core as u64
        + ((max as u64) << MAX_SHIFT)
        + ((capacity as u64) << CAPACITY_SHIFT)
        + aborts
        + sheds
        + if settings.policy.waits() { WAITS } else { 0 }
}

#[inline]
fn unpack(packed: u64) -> Limits {
    Limits {
        core: packed as usize & MAX_THREADS,
        max: (packed >> MAX_SHIFT) as usize & MAX_THREADS,
        capacity: ((packed >> CAPACITY_SHIFT) & CAPACITY_MASK) as usize,
    }
}
