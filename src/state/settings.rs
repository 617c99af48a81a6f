//! The live settings, as they are read without a lock. `Pool::settings` has the originals.
//!
//! The sizes are packed into one word, so that they are always seen together. Only a policy that is
//! not in that word needs an epoch to be pinned.

use std::time::Duration;

use crossbeam_epoch::{Atomic, Owned};

use crate::config::{Limits, MAX_THREADS, Policy, RejectionHandler, Settings};
use crate::sync::{self, Acquire, Arc, AtomicU64, Relaxed, Release, SeqCst, Weak};

const MAX_SHIFT: u32 = 16;
const CAPACITY_SHIFT: u32 = 32;
const CAPACITY_MASK: u64 = (1 << 28) - 1;
/// Set in the packed word while the policy is `Abort`.
const ABORTS: u64 = 1 << 63;
/// Set while there is a target delay.
const SHEDS: u64 = 1 << 62;
/// Set while the policy is to wait.
const WAITS: u64 = 1 << 61;
/// Set while core threads time out too.
const CORE_TIMEOUT: u64 = 1 << 60;

/// A policy that owns no user code. The epoch drops what has been replaced at a time, and on a
/// thread, of its own choosing; a handler must not be dropped like that.
enum WeakPolicy {
    Stock(Policy),
    Custom(Weak<dyn RejectionHandler>),
}

pub(crate) struct LiveSettings {
    packed: AtomicU64,
    /// These three are in nanoseconds, and `u64::MAX` for none.
    keep_alive: AtomicU64,
    max_queue_wait: AtomicU64,
    target_delay: AtomicU64,
    max_running: AtomicU64,
    policy: Atomic<WeakPolicy>,
}

impl LiveSettings {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            packed: AtomicU64::new(pack(settings)),
            keep_alive: AtomicU64::new(nanos(settings.keep_alive)),
            max_queue_wait: AtomicU64::new(nanos(settings.max_queue_wait)),
            target_delay: AtomicU64::new(nanos(settings.target_delay)),
            max_running: AtomicU64::new(settings.max_running as u64),
            policy: Atomic::new(weaken(&settings.policy)),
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

    /// How many threads stay, however long they are idle.
    pub(crate) fn kept_threads(&self) -> usize {
        let packed = self.packed.load(Relaxed);
        if packed & CORE_TIMEOUT == 0 { unpack(packed).core } else { 0 }
    }

    /// How long an idle worker waits before it asks to leave, or `None` if none may.
    pub(crate) fn keep_alive(&self) -> Option<Duration> {
        from_nanos(self.keep_alive.load(Relaxed))
            .filter(|_| self.kept_threads() < self.limits().max)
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
        // `publish`. Either we see the change, or its maker sees that write.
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
            let guard = sync::pin();
            // ORDERING: pairs with the swap in `publish`, so that the policy is seen whole.
            let policy = self.policy.load(Acquire, &guard);
            // SAFETY: it is never null, and is not destroyed while a guard that could see it lives.
            match unsafe { policy.deref() } {
                WeakPolicy::Stock(policy) => return policy.clone(),
                // A handler is dropped only after its successor has been published.
                WeakPolicy::Custom(handler) => {
                    if let Some(handler) = handler.upgrade() {
                        return Policy::Custom(handler);
                    }
                }
            }
        }
    }

    /// Call it under the lock of the originals, before the old ones are dropped.
    pub(crate) fn publish(&self, new: &Settings) {
        let guard = sync::pin();
        // ORDERING: releases the new policy to `policy`. The lock has acquired the old one.
        let old = self.policy.swap(Owned::new(weaken(&new.policy)), Release, &guard);
        self.packed.store(pack(new), Relaxed);
        self.keep_alive.store(nanos(new.keep_alive), Relaxed);
        self.target_delay.store(nanos(new.target_delay), Relaxed);
        self.max_running.store(new.max_running as u64, Relaxed);
        self.max_queue_wait.store(nanos(new.max_queue_wait), Relaxed);
        // SAFETY: the swap unlinked it, so no later guard can reach it, and it is `Send`.
        unsafe { guard.defer_destroy(old) };
        guard.flush();
    }
}

impl Drop for LiveSettings {
    fn drop(&mut self) {
        let policy = std::mem::replace(&mut self.policy, Atomic::null());
        // SAFETY: it is never null, and every reader borrowed `self`.
        drop(unsafe { policy.into_owned() });
    }
}

fn weaken(policy: &Policy) -> WeakPolicy {
    match policy {
        Policy::Custom(handler) => WeakPolicy::Custom(Arc::downgrade(handler)),
        stock => WeakPolicy::Stock(stock.clone()),
    }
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
    let flag = |flag: u64, is_set: bool| flag * u64::from(is_set);
    core as u64
        + ((max as u64) << MAX_SHIFT)
        + ((capacity as u64) << CAPACITY_SHIFT)
        + flag(ABORTS, matches!(settings.policy, Policy::Abort))
        + flag(SHEDS, nanos(settings.target_delay) != u64::MAX)
        + flag(WAITS, settings.policy.waits())
        + flag(CORE_TIMEOUT, settings.core_timeout)
}

#[inline]
fn unpack(packed: u64) -> Limits {
    Limits {
        core: packed as usize & MAX_THREADS,
        max: (packed >> MAX_SHIFT) as usize & MAX_THREADS,
        capacity: ((packed >> CAPACITY_SHIFT) & CAPACITY_MASK) as usize,
    }
}
