//! A min-heap with eight children to a node.
//!
//! In a binary heap half of all pushes move an item, which no branch predictor can guess, and
//! the parents of a million items do not stay in the cache. Here one push in eight moves one.

const CHILDREN: usize = 8;

/// Room that a heap keeps however empty it is.
const SPARE: usize = 32;

pub(super) trait Keyed {
    type Key: Ord;

    fn key(&self) -> Self::Key;
}

pub(super) struct Heap<T>(Vec<T>);

impl<T: Keyed> Heap<T> {
    pub(super) fn new() -> Self {
        Self(Vec::new())
    }

    /// The least is first, and the others are in no order.
    pub(super) fn items(&self) -> &[T] {
        &self.0
    }

    pub(super) fn into_items(self) -> Vec<T> {
        self.0
    }

    #[inline]
    pub(super) fn push(&mut self, item: T) {
        self.0.push(item);
        self.rise(self.0.len() - 1);
    }

    /// Takes the item at that index, and gives memory back as the heap empties.
    pub(super) fn remove(&mut self, at: usize) -> T {
        let item = self.0.swap_remove(at);
        if at < self.0.len() {
            self.rise(at);
            self.sink(at);
        }
        if self.0.capacity() > 4 * self.0.len() + SPARE {
            self.0.shrink_to(2 * self.0.len());
        }
        item
    }

    #[inline]
    fn rise(&mut self, mut at: usize) {
        let key = self.0[at].key();
        while at > 0 && key < self.0[(at - 1) / CHILDREN].key() {
            let parent = (at - 1) / CHILDREN;
            self.0.swap(at, parent);
            at = parent;
        }
    }

    fn sink(&mut self, mut at: usize) {
        loop {
            let first = at * CHILDREN + 1;
            let children = first..self.0.len().min(first + CHILDREN);
            let least = children.min_by_key(|&child| self.0[child].key());
            match least.filter(|&child| self.0[child].key() < self.0[at].key()) {
                Some(child) => self.0.swap(std::mem::replace(&mut at, child), child),
                None => return,
            }
        }
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// A key, and a count of how often keys are read.
    impl Keyed for (u32, &Cell<u32>) {
        type Key = u32;

        fn key(&self) -> u32 {
            self.1.set(self.1.get() + 1);
            self.0
        }
    }

    #[test]
    fn a_push_or_a_removal_reads_only_a_few_keys_on_each_level() {
        let (levels, reads) = (if cfg!(miri) { 2 } else { 5 }, Cell::new(0));
        let (items, mut heap) = (8_u32.pow(levels), Heap::new());
        for key in (0..items).rev() {
            heap.push((key, &reads));
            assert!(reads.take() <= levels + 1);
        }
        for key in 0..items {
            assert_eq!(heap.remove(0).0, key);
            assert!(reads.take() <= 10 * levels + 1);
        }
        assert!(heap.0.capacity() <= SPARE);
    }
}
