//! The keys that tasks may be given.

use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use super::dice::{below, one_of};
use super::ledger::Ledger;
use super::plan::Plan;
use super::search::trace;
use super::stage::{Props, Stage};
use crate::sync::scheduler::fail;
use crate::{Keyed, TaskBuilder};

/// In each lane, two keys of a strictly ordered space, and two of one with concurrency 2.
pub(super) const KEYS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key(usize);

impl Key {
    pub(super) fn index(self) -> usize {
        self.0
    }

    pub(super) fn concurrency(self) -> usize {
        1 + self.0 / 2
    }
}

/// A key as the pool has it. The ledger lists it until it is dropped.
struct Listed {
    lane: usize,
    key: Key,
    ledger: Ledger,
}

impl Listed {
    fn new(lane: usize, key: Key, ledger: &Ledger) -> Self {
        ledger.books().live_keys.push((lane, key));
        Self { lane, key, ledger: ledger.clone() }
    }
}

impl Clone for Listed {
    fn clone(&self) -> Self {
        Self::new(self.lane, self.key, &self.ledger)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let keys = &mut self.ledger.books().live_keys;
        let at = keys.iter().position(|&it| it == (self.lane, self.key));
        keys.swap_remove(at.expect("it is listed"));
    }
}

impl PartialEq for Listed {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Listed {}

impl Hash for Listed {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.key.hash(hasher);
    }
}

/// Each is made when it is first used, so a pool may get its first while it is busy.
pub(super) struct Spaces {
    /// By lane, and then by concurrency.
    spaces: Vec<[OnceLock<Keyed<Listed>>; 2]>,
    /// A scenario may use few keys, so that their tasks meet often.
    in_use: Vec<Key>,
    /// Of eight tasks, how many get a key. With few, the pool often goes back to its ring.
    share: usize,
}

impl Spaces {
    pub(super) fn new(plan: Plan) -> Self {
        let count = if plan.has_keys { 1 + below(3) } else { 0 };
        Self {
            spaces: (0..plan.lanes).map(|_| Default::default()).collect(),
            in_use: (0..count).map(|_| Key(below(KEYS))).collect(),
            share: one_of(&[2, 6, 8]),
        }
    }
}

/// One of the keys in use, and its space in the lane.
fn draw(props: &Props) -> Option<(&Keyed<Listed>, Listed)> {
    let Props { pool, lane, ledger, keys, .. } = props;
    let key = (!keys.in_use.is_empty()).then(|| one_of(&keys.in_use))?;
    let slot = &keys.spaces[*lane][key.concurrency() - 1];
    // To make one takes steps, and so cannot be done under the slot's lock.
    if slot.get().is_none() {
        drop(slot.set(Keyed::with_concurrency(pool, key.concurrency())));
    }
    Some((slot.get().expect("it has been set"), Listed::new(*lane, key, ledger)))
}

/// The options for the task with this id, which may have a key.
pub(super) fn options(props: &Props, id: usize) -> TaskBuilder<'_> {
    let Some((space, listed)) = (below(8) < props.keys.share).then(|| draw(props)).flatten() else {
        return props.pool.task();
    };
    trace(format_args!("task {id} has {:?}", listed.key));
    props.ledger.entry(id, |entry| entry.key = Some(listed.key));
    space.task(listed)
}

pub(super) fn cancel_key(stage: &Stage) {
    let props = stage.props.in_any_lane();
    let Some((space, listed)) = draw(&props) else { return };
    trace(format_args!("{:?} is cancelled in lane {}", listed.key, props.lane));
    let its_key = (props.lane, Some(listed.key));
    for entry in &mut props.ledger.books().entries {
        entry.is_cancelled |= (entry.lane, entry.key) == its_key && entry.is_accepted();
    }
    let count = space.cancel(&listed);
    if count > props.ledger.books().count(|it| (it.lane, it.key) == its_key && it.runs == 0) {
        fail("a key's figures count its own tasks", format!("{count} were cancelled"));
    }
}

pub(super) fn list_busiest(stage: &Stage) {
    let props = stage.props.in_any_lane();
    let Some((space, _)) = draw(&props) else { return };
    for (listed, stats) in space.busiest(2) {
        let most = props.ledger.books().lanes[props.lane].most_of_key[listed.key.index()];
        if stats.running + stats.queued > most {
            fail("a key's figures count its own tasks", format!("{:?}: {stats:?}", listed.key));
        }
    }
}
