//! Values that are named by a number, and lists of them from which any one is removed in O(1).

use std::ops::{Index, IndexMut};

use crate::sync::prefetch_whole;

const NONE: u32 = u32::MAX;

/// Names one value of a [`Slab`]. Once that value is removed, the name finds nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id {
    index: u32,
    /// Never 0 for a value, so the default finds nothing.
    generation: u32,
}

impl Id {
    pub(crate) fn to_bits(self) -> u64 {
        (u64::from(self.generation) << 32) | u64::from(self.index)
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self { index: bits as u32, generation: (bits >> 32) as u32 }
    }
}

/// Some of a slab's values, in order. A value is in at most one list.
#[derive(Clone, Copy)]
pub(super) struct List {
    first: u32,
    last: u32,
    len: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { first: NONE, last: NONE, len: 0 }
    }
}

impl List {
    pub(super) fn len(self) -> usize {
        self.len as usize
    }
}

pub(super) struct Slab<T> {
    slots: Vec<Slot<T>>,
    /// The first vacant slot. The others follow it through `next`.
    vacant: u32,
    len: usize,
    generation: u32,
}

#[repr(align(64))]
struct Slot<T> {
    value: Option<T>,
    generation: u32,
    previous: u32,
    next: u32,
}

impl<T> Slab<T> {
    pub(super) fn new() -> Self {
        Self { slots: Vec::new(), vacant: NONE, len: 0, generation: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn insert(&mut self, value: T) -> Id {
        self.generation = self.generation.wrapping_add(1).max(1);
        self.len += 1;
        let generation = self.generation;
        let slot = Slot { value: Some(value), generation, previous: NONE, next: NONE };
        let index = self.vacant;
        if index == NONE {
            self.slots.push(slot);
            return Id { index: self.slots.len() as u32 - 1, generation };
        }
        self.vacant = std::mem::replace(&mut self.slots[index as usize], slot).next;
        self.prefetch(self.vacant);
        Id { index, generation }
    }

    /// The value must be in no list.
    #[inline]
    pub(super) fn remove(&mut self, id: Id) -> T {
        let slot = &mut self.slots[id.index as usize];
        debug_assert_eq!(slot.generation, id.generation);
        slot.next = std::mem::replace(&mut self.vacant, id.index);
        self.len -= 1;
        slot.value.take().expect("a value is removed once")
    }

    /// Gives memory back if it has room for over `spare` more than its first `kept` values, which are
    /// never removed, and holds no other.
    #[inline]
    pub(super) fn shrink(&mut self, kept: usize, spare: usize) {
        if self.len == kept && self.slots.len() > kept + spare {
            self.slots.truncate(kept);
            self.slots.shrink_to_fit();
            self.vacant = NONE;
        }
    }

    #[inline]
    pub(super) fn get(&self, id: Id) -> Option<&T> {
        let slot = self.slots.get(id.index as usize)?;
        slot.value.as_ref().filter(|_| slot.generation == id.generation)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        (0..self.slots.len() as u32).filter_map(|index| self.at(index))
    }

    #[inline]
    fn at(&self, index: u32) -> Option<(Id, &T)> {
        let slot = self.slots.get(index as usize)?;
        Some((Id { index, generation: slot.generation }, slot.value.as_ref()?))
    }

    #[inline]
    pub(super) fn first(&self, list: List) -> Option<(Id, &T)> {
        self.at(list.first)
    }

    pub(super) fn values_of(&self, list: List) -> impl Iterator<Item = (Id, &T)> {
        let mut next = list.first;
        std::iter::from_fn(move || {
            let value = self.at(next)?;
            next = self.slots[next as usize].next;
            Some(value)
        })
    }

    /// Puts `id` last in the list.
    #[inline]
    pub(super) fn link(&mut self, list: &mut List, id: Id) {
        let previous = std::mem::replace(&mut list.last, id.index);
        *self.link_on_from(list, previous) = id.index;
        let slot = &mut self.slots[id.index as usize];
        (slot.previous, slot.next) = (previous, NONE);
        list.len += 1;
    }

    #[inline]
    pub(super) fn unlink(&mut self, list: &mut List, id: Id) {
        let Slot { previous, next, .. } = self.slots[id.index as usize];
        *self.link_on_from(list, previous) = next;
        *self.slots.get_mut(next as usize).map_or(&mut list.last, |slot| &mut slot.previous) =
            previous;
        list.len -= 1;
        if let Some(next) = self.slots.get(next as usize) {
            self.prefetch(next.next);
        }
    }

    /// Asks early for the first value of a list.
    #[inline]
    pub(super) fn prefetch_first(&self, list: List) {
        self.prefetch(list.first);
    }

    /// Asks early for a slot that will soon be used. Another core has usually had it last.
    #[inline]
    fn prefetch(&self, index: u32) {
        if let Some(slot) = self.slots.get(index as usize) {
            prefetch_whole(slot);
        }
    }

    #[inline]
    fn link_on_from<'a>(&'a mut self, list: &'a mut List, index: u32) -> &'a mut u32 {
        self.slots.get_mut(index as usize).map_or(&mut list.first, |slot| &mut slot.next)
    }
}

impl<T> Index<Id> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id) -> &T {
        self.get(id).expect("the value has not been removed")
    }
}

impl<T> IndexMut<Id> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut T {
        let slot = &mut self.slots[id.index as usize];
        debug_assert_eq!(slot.generation, id.generation);
        slot.value.as_mut().expect("the value has not been removed")
    }
}
