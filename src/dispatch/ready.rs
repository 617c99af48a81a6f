//! The keys of one lane that could start a task, in the order in which they are to.
//!
//! Most come in that order, and go in a list. Only the rest pay for a tree.

use std::collections::BTreeMap;

use super::flow::Flow;
use super::share::VirtualTime;
use super::slab::{Id, List, Slab};

/// A key's virtual time, and then the serial of its first task.
pub(super) type Rank = (VirtualTime, u64);

#[derive(Default)]
pub(super) struct Ready {
    in_order: List,
    /// The highest rank that has joined the list since it was last empty.
    highest: Rank,
    others: BTreeMap<Rank, Id>,
}

/// Where one key is among them.
#[derive(Clone, Copy)]
pub(super) struct Ranked {
    rank: Rank,
    is_listed: bool,
}

impl Ready {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.in_order.len() + self.others.len()
    }

    /// Moves a key to a new rank, or takes it out.
    #[inline]
    pub(super) fn rank<K>(&mut self, flows: &mut Slab<Flow<K>>, id: Id, rank: Option<Rank>) {
        match flows[id].ranked {
            old if old.map(|old| old.rank) == rank => return,
            Some(old) if old.is_listed => flows.unlink(&mut self.in_order, id),
            Some(old) => _ = self.others.remove(&old.rank),
            None => {}
        }
        flows[id].ranked = rank.map(|rank| {
            let is_listed = self.in_order.len() == 0 || rank > self.highest;
            if is_listed {
                self.highest = rank;
                flows.link(&mut self.in_order, id);
            } else {
                self.others.insert(rank, id);
            }
            Ranked { rank, is_listed }
        });
    }

    /// The first key that is `wanted`, and its rank.
    #[inline]
    pub(super) fn first<K>(
        &self,
        flows: &Slab<Flow<K>>,
        wanted: impl Fn(&Flow<K>) -> bool,
    ) -> Option<(Rank, Id)> {
        let listed = flows.values_of(self.in_order).find(|(_, flow)| wanted(flow));
        let listed = listed.and_then(|(id, flow)| Some((flow.ranked?.rank, id)));
        if self.others.is_empty() {
            return listed;
        }
        let other = self.others.iter().find(|&(_, &id)| wanted(&flows[id]));
        listed.into_iter().chain(other.map(|(&rank, &id)| (rank, id))).min()
    }
}
