//! The keys of one lane that are full and have a waiter.
//!
//! A key is full while it has as many tasks waiting as the lane has places free. So the end of any
//! task may give it room, and the keys with the fewest tasks get room first.

use std::collections::BTreeMap;

use super::mailbox::Mailbox;
use crate::lockfree::combiner::Combiner;
use crate::lockfree::stack::Stack;
use crate::sync::{Arc, AtomicUsize, Mutex, SeqCst};

#[derive(Default)]
pub(crate) struct FullKeys {
    /// Keys that have joined or left, or whose tasks have changed.
    news: Stack<Arc<Mailbox>>,
    /// The news that has not been read, and the keys that are listed.
    len: AtomicUsize,
    /// Only its thread takes the lock below, so nobody ever waits for that.
    server: Combiner,
    listed: Mutex<Listed>,
}

#[derive(Default)]
struct Listed {
    /// By the tasks that were waiting, and then by the key's hash and address.
    keys: BTreeMap<(usize, Identity), Arc<Mailbox>>,
    waiting: BTreeMap<Identity, usize>,
}

type Identity = (u64, usize);

impl Listed {
    fn update(&mut self, mailbox: Arc<Mailbox>) {
        let identity = (mailbox.hash, Arc::as_ptr(&mailbox).addr());
        if let Some(waiting) = self.waiting.remove(&identity) {
            self.keys.remove(&(waiting, identity));
        }
        if mailbox.line().is_some_and(|line| line.is_stalled()) {
            let waiting = mailbox.waiting();
            self.waiting.insert(identity, waiting);
            self.keys.insert((waiting, identity), mailbox);
        }
    }

    fn pop_if(&mut self, has_room: impl Fn(usize) -> bool) -> Option<Arc<Mailbox>> {
        let first = self.keys.first_entry().filter(|first| has_room(first.key().0))?;
        self.waiting.remove(&first.key().1);
        Some(first.remove())
    }
}

impl FullKeys {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        // ORDERING: pairs with `post`. Either whoever frees a place sees the key, or whoever posted
        // it sees the place as it serves.
        self.len.load(SeqCst) == 0
    }

    /// Has the key listed, moved or removed, according to its line. Call [`serve`](Self::serve)
    /// afterwards.
    pub(crate) fn post(&self, mailbox: Arc<Mailbox>) {
        // ORDERING: pairs with `is_empty`.
        self.len.fetch_add(1, SeqCst);
        self.news.push(mailbox);
    }

    /// Takes out each key that `has_room`, given its waiting tasks, and gives it to `advance`. If
    /// another thread is already at it, that one does the work.
    pub(crate) fn serve(
        &self,
        has_room: impl Fn(usize) -> bool,
        mut advance: impl FnMut(&Arc<Mailbox>),
    ) {
        self.server.run(|| {
            while let Some(mailbox) = self.next(&has_room) {
                advance(&mailbox);
            }
        });
    }

    fn next(&self, has_room: impl Fn(usize) -> bool) -> Option<Arc<Mailbox>> {
        let (mut listed, news) = (self.listed.lock(), self.news.take_all());
        let counted = listed.keys.len() + news.len();
        news.into_iter().for_each(|mailbox| listed.update(mailbox));
        let first = listed.pop_if(has_room);
        // ORDERING: pairs with `is_empty`.
        self.len.fetch_sub(counted - listed.keys.len(), SeqCst);
        first
    }
}
