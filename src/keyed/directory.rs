//! Finding the one shared [`Key`] for a user's value.
//!
//! The dispatcher owns the keys that it remembers, and the directory only points to them. So a key's `Eq`
//! runs under a shard's lock, which only submitters take, and never under the dispatcher's.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher};

use crossbeam_utils::CachePadded;

use crate::pool::parts::Key;
use crate::sync::{self, Arc, Mutex, Weak};

#[cfg(not(ringpool_loom))]
type KeyHasher = std::hash::RandomState;
/// A model or a simulation must take the same steps each time.
#[cfg(ringpool_loom)]
type KeyHasher = BuildHasherDefault<std::hash::DefaultHasher>;

/// The keys that have each hash.
type Shard<K> = HashMap<u64, Vec<Weak<Key<K>>>, BuildHasherDefault<AlreadyHashed>>;

pub(super) struct Directory<K> {
    pub(super) concurrency: usize,
    hasher: KeyHasher,
    shards: Box<[CachePadded<Mutex<Shard<K>>>]>,
}

impl<K> Directory<K> {
    pub(super) fn new(concurrency: usize) -> Self {
        let shards = (0..sync::STRIPES).map(|_| CachePadded::default()).collect();
        Self { concurrency, hasher: KeyHasher::default(), shards }
    }

    /// Every key that is in use, or remembered.
    pub(super) fn keys(&self) -> Vec<Arc<Key<K>>> {
        let mut keys = Vec::new();
        for shard in &self.shards {
            keys.extend(shard.lock().values().flatten().filter_map(Weak::upgrade));
        }
        keys
    }
}

impl<K: Hash + Eq> Directory<K> {
    pub(super) fn find(&self, value: &K) -> Option<Arc<Key<K>>> {
        let (hash, mut others) = (self.hasher.hash_one(value), Vec::new());
        look_up(&self.shard(hash).lock(), hash, value, &mut others)
    }

    pub(super) fn find_or_add(&self, value: K) -> Arc<Key<K>> {
        let (hash, mut others) = (self.hasher.hash_one(&value), Vec::new());
        let mut shard = self.shard(hash).lock();
        if let Some(key) = look_up(&shard, hash, &value, &mut others) {
            return key;
        }
        if shard.len() == shard.capacity() {
            // Room is made for as many again, so that sweeping costs little for each key.
            shard.retain(|_, keys| keys.iter().any(|key| key.strong_count() > 0));
            let alive = shard.len();
            shard.shrink_to(2 * alive);
            shard.reserve(alive);
        }
        let key = Arc::new(Key::new(value, self.concurrency));
        let keys = shard.entry(hash).or_insert_with(|| Vec::with_capacity(1));
        keys.retain(|key| key.strong_count() > 0);
        keys.push(Arc::downgrade(&key));
        key
    }

    fn shard(&self, hash: u64) -> &Mutex<Shard<K>> {
        // The map itself uses the lowest bits and the highest.
        &self.shards[(hash >> 32) as usize % self.shards.len()]
    }
}

/// Keys that only share the hash go to `others`, to be dropped outside the lock.
fn look_up<K: Eq>(
    shard: &Shard<K>,
    hash: u64,
    value: &K,
    others: &mut Vec<Arc<Key<K>>>,
) -> Option<Arc<Key<K>>> {
    for key in shard.get(&hash)?.iter().filter_map(Weak::upgrade) {
        if key.value == *value {
            return Some(key);
        }
        others.push(key);
    }
    None
}

#[derive(Default)]
struct AlreadyHashed(u64);

impl Hasher for AlreadyHashed {
    fn write(&mut self, _: &[u8]) {
        unreachable!("only a u64 is hashed")
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
