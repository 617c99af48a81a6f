//! The live settings: read without a lock, and replaced as a whole.
//!
//! The sizes are also packed into one word, so that neither the fast path nor a plain refusal
//! has to pin an epoch.

use std::time::Duration;

use crossbeam_epoch::{Atomic, Owned};

use crate::config::{Config, Limits, MAX_THREADS, Policy, RejectionHandler, Settings};
use crate::error::BuildError;
use crate::sync::{self, Acquire, Arc, AtomicU64, Mutex, Relaxed, Release, SeqCst, Weak};

const MAX_SHIFT: u32 = 16;
const CAPACITY_SHIFT: u32 = 32;
/// Set in the packed word while the policy is `Abort`.
const ABORTS: u64 = 1 << 63;

/// A policy that owns no user code. The epoch drops what has been replaced at a time, and on a
/// thread, of its own choosing; a handler must not be dropped like that.
enum WeakPolicy {
    Stock(Policy),
    Custom(Weak<dyn RejectionHandler>),
}

pub(crate) struct LiveSettings {
    packed: AtomicU64,
    /// In nanoseconds, and `u64::MAX` for none.
    max_queue_wait: AtomicU64,
    published: Atomic<Settings<WeakPolicy>>,
    /// Owns the handler, and makes changes take turns. No reader locks it.
    master: Mutex<Settings>,
}

impl LiveSettings {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            packed: AtomicU64::new(pack(&settings)),
            max_queue_wait: AtomicU64::new(nanos(settings.max_queue_wait)),
            published: Atomic::new(weaken(&settings)),
            master: Mutex::new(settings),
        }
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        unpack(self.packed.load(Relaxed))
    }

    /// Whether core and the maximum are still as in `limits`.
    #[inline]
    pub(crate) fn has_threads_of(&self, limits: Limits) -> bool {
        // ORDERING: follows a `SeqCst` write to `ctl`, and pairs with the fence that follows
        // `replace`. Either we see the change, or its maker sees that write.
        let now = unpack(self.packed.load(SeqCst));
        (now.core, now.max) == (limits.core, limits.max)
    }

    #[inline]
    pub(crate) fn max_queue_wait(&self) -> Option<Duration> {
        let nanos = self.max_queue_wait.load(Relaxed);
        (nanos != u64::MAX).then(|| Duration::from_nanos(nanos))
    }

    /// The limits and the policy that belong together.
    pub(crate) fn rules(&self) -> (Limits, Policy) {
        let packed = self.packed.load(Relaxed);
        if packed & ABORTS != 0 {
            return (unpack(packed), Policy::Abort);
        }
        loop {
            let rules = self.read(|settings| match &settings.policy {
                WeakPolicy::Stock(policy) => Some((settings.limits, policy.clone())),
                WeakPolicy::Custom(handler) => {
                    Some((settings.limits, Policy::Custom(handler.upgrade()?)))
                }
            });
            // A handler is dropped only after its successor has been published.
            if let Some(rules) = rules {
                return rules;
            }
        }
    }

    /// All but the policy.
    pub(crate) fn for_workers(&self) -> Settings<()> {
        self.read(|settings| settings.with(()))
    }

    fn read<R>(&self, look: impl FnOnce(&Settings<WeakPolicy>) -> R) -> R {
        let guard = sync::pin();
        // ORDERING: pairs with the swap in `replace`, so that the settings are seen whole.
        let settings = self.published.load(Acquire, &guard);
        // SAFETY: it is never null, and is not destroyed while a guard that could see it lives.
        look(unsafe { settings.deref() })
    }

    /// Returns the old settings, to be dropped outside the lock, and the new limits.
    pub(crate) fn replace(&self, change: &Config) -> Result<(Settings, Limits), BuildError> {
        let mut master = self.master.lock();
        let new = change.clone().over(&master)?;
        let guard = sync::pin();
        // ORDERING: releases the new settings to `read`. The lock has acquired the old ones.
        let old = self.published.swap(Owned::new(weaken(&new)), Release, &guard);
        self.packed.store(pack(&new), Relaxed);
        self.max_queue_wait.store(nanos(new.max_queue_wait), Relaxed);
        let limits = new.limits;
        let replaced = std::mem::replace(&mut *master, new);
        drop(master);
        // SAFETY: the swap unlinked it, so no later guard can reach it, and it is `Send`.
        unsafe { guard.defer_destroy(old) };
        guard.flush();
        Ok((replaced, limits))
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

fn pack(settings: &Settings) -> u64 {
    let Limits { core, max, capacity } = settings.limits;
    let aborts = if matches!(settings.policy, Policy::Abort) { ABORTS } else { 0 };
    core as u64 + ((max as u64) << MAX_SHIFT) + ((capacity as u64) << CAPACITY_SHIFT) + aborts
}

#[inline]
fn unpack(packed: u64) -> Limits {
    Limits {
        core: packed as usize & MAX_THREADS,
        max: (packed >> MAX_SHIFT) as usize & MAX_THREADS,
        capacity: ((packed & !ABORTS) >> CAPACITY_SHIFT) as usize,
    }
}
