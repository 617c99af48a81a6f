//! A binary heap from which any entry can be removed.
//!
//! Most timers are cancelled, and few of them were near the top. So on average, setting or cancelling
//! one moves only an entry or two, however many are pending.

use std::mem;
use std::ops::{Index, IndexMut};

/// Finds an entry wherever it has moved. Once the entry has left, its ticket is given out again.
pub(super) type Ticket = u32;

/// The least key comes first. Keys must be unique.
pub(super) struct Heap<K, V> {
    entries: Paged<Entry<K, V>>,
    /// For each ticket, the position of its entry or, if it is free, the next free ticket.
    tickets: Paged<u32>,
    /// The first free ticket, which may be one past the last.
    free: Ticket,
}

struct Entry<K, V> {
    key: K,
    value: V,
    ticket: Ticket,
}

impl<K: Ord + Copy, V> Heap<K, V> {
    /// The most entries that it can hold.
    pub(super) const MAX_LEN: usize = Ticket::MAX as usize;

    pub(super) fn new() -> Self {
        Self { entries: Paged::new(), tickets: Paged::new(), free: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len
    }

    /// The ticket that the next `push` will use.
    pub(super) fn next_ticket(&self) -> Ticket {
        self.free
    }

    pub(super) fn push(&mut self, key: K, value: V) {
        let ticket = self.free;
        if ticket as usize == self.tickets.len {
            self.tickets.push(ticket + 1);
        }
        self.free = self.tickets[ticket as usize];
        self.entries.push(Entry { key, value, ticket });
        self.settle(self.len() - 1);
    }

    pub(super) fn first_key(&self) -> Option<K> {
        self.key_at(0)
    }

    pub(super) fn pop(&mut self) -> Option<(K, V)> {
        (self.len() > 0).then(|| self.remove_at(0))
    }

    /// Removes the entry that was pushed with this ticket and key, if it is still there.
    pub(super) fn remove(&mut self, ticket: Ticket, key: K) -> Option<V> {
        let position = self.tickets[ticket as usize] as usize;
        (self.key_at(position) == Some(key)).then(|| self.remove_at(position).1)
    }

    fn remove_at(&mut self, position: usize) -> (K, V) {
        let mut entry = self.entries.pop();
        if position < self.len() {
            mem::swap(&mut entry, &mut self.entries[position]);
            self.settle(position);
        }
        self.tickets[entry.ticket as usize] = mem::replace(&mut self.free, entry.ticket);
        (entry.key, entry.value)
    }

    /// Moves the entry at `position` up or down to where it belongs.
    fn settle(&mut self, mut position: usize) {
        let key = self.entries[position].key;
        loop {
            let is_before = |other| self.key_at(other).is_some_and(|other| other < key);
            let (left, right) = (2 * position + 1, 2 * position + 2);
            let next = if position > 0 && !is_before((position - 1) / 2) {
                (position - 1) / 2
            } else if is_before(right) && self.key_at(right) < self.key_at(left) {
                right
            } else if is_before(left) {
                left
            } else {
                return self.record(position);
            };
            self.entries.swap(position.min(next), position.max(next));
            self.record(position);
            position = next;
        }
    }

    fn key_at(&self, position: usize) -> Option<K> {
        (position < self.len()).then(|| self.entries[position].key)
    }

    /// Points the ticket of the entry at `position` to it.
    fn record(&mut self, position: usize) {
        self.tickets[self.entries[position].ticket as usize] = position as u32;
    }
}

const PAGE: usize = 256;

/// A vector in pages, so that no call copies or frees all of it.
struct Paged<T> {
    pages: Vec<Vec<T>>,
    len: usize,
}

impl<T> Paged<T> {
    fn new() -> Self {
        Self { pages: Vec::new(), len: 0 }
    }

    fn push(&mut self, value: T) {
        if self.len / PAGE == self.pages.len() {
            self.pages.push(Vec::with_capacity(PAGE));
        }
        self.pages[self.len / PAGE].push(value);
        self.len += 1;
    }

    fn pop(&mut self) -> T {
        self.len -= 1;
        // One empty page stays, for a length that hovers at the end of a page.
        self.pages.truncate(self.len / PAGE + 2);
        self.pages[self.len / PAGE].pop().expect("the last page has a value")
    }

    fn swap(&mut self, lower: usize, higher: usize) {
        match &mut self.pages[lower / PAGE..=higher / PAGE] {
            [page] => page.swap(lower % PAGE, higher % PAGE),
            [first, .., last] => mem::swap(&mut first[lower % PAGE], &mut last[higher % PAGE]),
            [] => unreachable!("the positions are in order"),
        }
    }
}

impl<T> Index<usize> for Paged<T> {
    type Output = T;

    fn index(&self, position: usize) -> &T {
        &self.pages[position / PAGE][position % PAGE]
    }
}

impl<T> IndexMut<usize> for Paged<T> {
    fn index_mut(&mut self, position: usize) -> &mut T {
        &mut self.pages[position / PAGE][position % PAGE]
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_sorted_map_as_it_grows_and_shrinks() {
        let steps = if cfg!(miri) { 300 } else { 40 * PAGE };
        let mut random = fastrand::Rng::with_seed(1);
        let (mut heap, mut map, mut pushed) = (Heap::new(), BTreeMap::new(), Vec::new());
        for step in 0..steps {
            let pushes = if step < steps / 2 { 7 } else { 1 };
            if pushed.is_empty() || random.u8(..10) < pushes {
                let key = (random.u8(..), step);
                pushed.push((heap.next_ticket(), key));
                heap.push(key, step);
                map.insert(key, step);
            } else if random.bool() {
                assert_eq!(heap.pop(), map.pop_first());
            } else {
                // The entry may have left, and its ticket may be another's by now.
                let (ticket, key) = pushed[random.usize(..pushed.len())];
                assert_eq!(heap.remove(ticket, key), map.remove(&key));
            }
            assert_eq!((heap.len(), heap.first_key()), (map.len(), map.keys().next().copied()));
            assert!(heap.entries.pages.len() <= heap.len() / PAGE + 2);
        }
    }
}
