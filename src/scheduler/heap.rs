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
    pub(super) fn new(items: Vec<T>) -> Self {
        let mut heap = Self(items);
        (0..heap.len().div_ceil(CHILDREN)).rev().for_each(|parent| heap.sink(parent));
        heap
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn peek(&self) -> Option<&T> {
        self.0.first()
    }

    #[inline]
    pub(super) fn push(&mut self, item: T) {
        let (key, mut at) = (item.key(), self.len());
        self.0.push(item);
        while at > 0 && key < self.0[(at - 1) / CHILDREN].key() {
            let parent = (at - 1) / CHILDREN;
            self.0.swap(at, parent);
            at = parent;
        }
    }

    /// Takes the least item, and gives memory back as the heap empties.
    pub(super) fn pop(&mut self) -> Option<T> {
        self.peek()?;
        let least = self.0.swap_remove(0);
        self.sink(0);
        if self.0.capacity() > 4 * self.len() + SPARE {
            self.0.shrink_to(2 * self.len());
        }
        Some(least)
    }

    /// Every item, in no order.
    pub(super) fn take_all(&mut self) -> Vec<T> {
        std::mem::take(&mut self.0)
    }

    fn sink(&mut self, mut at: usize) {
        loop {
            let first = at * CHILDREN + 1;
            let children = first..self.len().min(first + CHILDREN);
            let least = children.min_by_key(|&child| self.0[child].key());
            match least.filter(|&child| self.0[child].key() < self.0[at].key()) {
                Some(child) => self.0.swap(std::mem::replace(&mut at, child), child),
                None => return,
            }
        }
    }
}
