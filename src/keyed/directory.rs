//! Finding a key's mailbox, and forgetting it once the key is idle.
//!
//! Submitters take a shard's lock. Whoever lets go of a key last, often a worker, only tries it. If
//! that fails it leaves the key on a list, which every holder of the lock clears after unlocking.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};

use crossbeam_utils::CachePadded;

use crate::lockfree::stack::Stack;
use crate::state::mailbox::{KeyRef, KeySpace, Mailbox};
use crate::sync::{self, Arc, Mutex, SeqCst, Tally, fence};
use crate::util::panic::PanicSink;

const SHARDS: usize = 4 * sync::STRIPES;

#[cfg(not(ringpool_loom))]
type Hasher = std::hash::RandomState;
/// A model or a simulation must take the same steps each time.
#[cfg(ringpool_loom)]
type Hasher = std::hash::BuildHasherDefault<std::hash::DefaultHasher>;

/// By the key's hash and its mailbox's address. So to forget a key runs neither `Hash` nor `Eq`, and
/// memory follows the keys down as well as up.
type Keys<K> = BTreeMap<(u64, usize), (K, Arc<Mailbox>)>;

pub(super) struct Directory<K> {
    pub(super) concurrency: usize,
    hasher: Hasher,
    shards: Box<[CachePadded<Shard<K>>]>,
    mean: CachePadded<Tally>,
    /// For a key's destructor.
    panics: PanicSink,
}

struct Shard<K> {
    keys: Mutex<Keys<K>>,
    /// Keys that have fallen idle, and are still in `keys`.
    idle: Stack<Arc<Mailbox>>,
}

fn position(mailbox: &Arc<Mailbox>) -> (u64, usize) {
    (mailbox.hash, Arc::as_ptr(mailbox).addr())
}

/// Clears a shard's idle keys when it is dropped, even if the user's `Eq` has panicked.
struct Visit<'a, K>(&'a Directory<K>, &'a Shard<K>);

impl<K> Drop for Visit<'_, K> {
    fn drop(&mut self) {
        let Self(directory, shard) = *self;
        loop {
            // ORDERING: pairs with itself. Either the holder of the lock, having let go, sees the
            // idle key, or whoever listed that key finds the lock free.
            fence(SeqCst);
            let Some(mut keys) = (!shard.idle.is_empty()).then(|| shard.keys.try_lock()).flatten()
            else {
                return;
            };
            let idle = shard.idle.take_all().into_iter().filter(|mailbox| !mailbox.is_in_use());
            let forgotten: Vec<_> =
                idle.filter_map(|mailbox| keys.remove(&position(&mailbox))).collect();
            drop(keys);
            forgotten.into_iter().for_each(|key| directory.panics.guard(|| drop(key)));
        }
    }
}

impl<K> Directory<K> {
    pub(super) fn new(concurrency: usize, panics: PanicSink) -> Self {
        let shard = |_| Shard { keys: Mutex::new(Keys::new()), idle: Stack::default() }.into();
        Self {
            concurrency,
            hasher: Hasher::default(),
            shards: (0..SHARDS).map(shard).collect(),
            mean: CachePadded::default(),
            panics,
        }
    }

    fn visit(&self, hash: u64) -> Visit<'_, K> {
        Visit(self, &self.shards[hash as usize % SHARDS])
    }
}

impl<K: Hash + Eq + Send + 'static> Directory<K> {
    pub(super) fn find(self: &Arc<Self>, key: K) -> KeyRef {
        let hash = self.hasher.hash_one(&key);
        let visit = self.visit(hash);
        let mut keys = visit.1.keys.lock();
        if let Some((_, (_, mailbox))) =
            keys.range((hash, 0)..=(hash, usize::MAX)).find(|(_, (known, _))| *known == key)
        {
            return KeyRef::new(mailbox);
        }
        let mailbox = Arc::new(Mailbox::new(Arc::clone(self) as _, hash, self.concurrency));
        let found = KeyRef::new(&mailbox);
        keys.insert(position(&mailbox), (key, mailbox));
        found
    }
}

impl<K: Send> KeySpace for Directory<K> {
    fn forget(&self, mailbox: &Arc<Mailbox>) {
        let visit = self.visit(mailbox.hash);
        match visit.1.keys.try_lock() {
            Some(mut keys) => {
                let forgotten = (!mailbox.is_in_use()).then(|| keys.remove(&position(mailbox)));
                drop(keys);
                self.panics.guard(|| drop(forgotten));
            }
            None => visit.1.idle.push(Arc::clone(mailbox)),
        }
    }

    fn mailboxes(&self) -> Vec<Arc<Mailbox>> {
        let mut all = Vec::new();
        for shard in &self.shards {
            let _visit = Visit(self, shard);
            all.extend(shard.keys.lock().values().map(|(_, mailbox)| Arc::clone(mailbox)));
        }
        all
    }

    fn mean(&self) -> &Tally {
        &self.mean
    }
}
