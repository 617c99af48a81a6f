//! What the dispatcher holds for a real pool: jobs, wakers, sleeping threads and keys.

use std::task::Waker;

use crate::dispatch::{self, Id, Started, Target};
use crate::state::bell::{Bell, Sleep};
use crate::sync::{Arc, Mutex, Tally};
use crate::task::{Claimed, Header, Job, TaskRef, Timing};

pub(crate) struct Parts;

pub(crate) type Dispatcher = dispatch::Dispatcher<Parts>;

impl dispatch::Parts for Parts {
    type Job = Job;
    type Waker = Waiter;
    type Sleeper = Sleeper;
    type Key = KeyRef;

    fn is_protected(job: &Job) -> bool {
        job.timing.is_protected()
    }

    fn target_of(sleeper: &Sleeper) -> Option<Target> {
        sleeper.bell.is_in(sleeper.sleep).then(|| sleeper.target())
    }

    fn other_targets_of(sleeper: &Sleeper) -> impl Iterator<Item = Target> {
        let tasks = if let Awaited::AnyOf(tasks) = &sleeper.awaited { &tasks[..] } else { &[] };
        tasks.iter().skip(1).map(|task| sleeper.target_for(Some(task)))
    }
}

/// Whom to wake when a wait for room is over.
pub(crate) enum Waiter {
    Future(Waker),
    Thread(Arc<Bell>),
    /// A thread that will soon wake by itself, so that its wake-up may be put off.
    Producer(Arc<Bell>),
}

/// One sleep of a thread that waits for a task.
pub(crate) struct Sleeper {
    pub(super) bell: Arc<Bell>,
    pub(super) sleep: Sleep,
    pub(super) lane: u8,
    pub(super) awaited: Awaited,
}

pub(super) enum Awaited {
    /// The end of any of these tasks or, if none is named, of some task of the lane.
    AnyOf(Vec<TaskRef>),
    /// A turn for this entry, which the dispatcher leaves in the slot.
    Turn(Id, Arc<Mutex<Option<Picked>>>),
}

impl Sleeper {
    pub(super) fn target(&self) -> Target {
        match &self.awaited {
            Awaited::Turn(id, _) => Target::Turn(*id),
            Awaited::AnyOf(tasks) => self.target_for(tasks.first()),
        }
    }

    /// A task may come to the dispatcher, or leave it, while it is awaited.
    fn target_for(&self, task: Option<&TaskRef>) -> Target {
        let entry = task.map(|task| entry_of(task)).filter(|&id| id != Id::default());
        entry.map_or(Target::Lane(self.lane.into()), Target::Task)
    }
}

pub(super) fn entry_of(task: &Header) -> Id {
    Id::from_bits(task.entry.get())
}

/// A turn that the dispatcher has given, and its task unless the caller has that already.
pub(crate) struct Picked {
    pub(super) id: Id,
    pub(super) task: Option<Taken>,
}

impl From<Started<Job>> for Picked {
    #[inline]
    fn from(started: Started<Job>) -> Self {
        Self { id: started.id, task: started.job.map(Taken::from) }
    }
}

/// A task that has been taken from the dispatcher.
pub(super) struct Taken {
    pub(super) task: Claimed,
    pub(super) timing: Timing,
}

impl From<Job> for Taken {
    /// Call it under the dispatcher's lock, so that a handle never finds its task gone but unclaimed.
    #[inline]
    fn from(job: Job) -> Self {
        let timing = job.timing;
        Self { task: job.claim().expect("a held task is claimed only under the lock"), timing }
    }
}

/// A key that is in use, or remembered. Dropping the last reference drops the user's value.
pub(crate) struct Key<K: ?Sized> {
    pub(crate) concurrency: usize,
    /// Its flow's [`Id`], which changes only under the dispatcher's lock.
    flow: Tally,
    pub(crate) refused: Tally,
    pub(crate) value: K,
}

pub(crate) type KeyRef = Arc<Key<dyn Send + Sync>>;

impl<K> Key<K> {
    pub(crate) fn new(value: K, concurrency: usize) -> Self {
        Self { concurrency, flow: Tally::new(), refused: Tally::new(), value }
    }
}

impl<K: ?Sized> Key<K> {
    /// Its flow, which the dispatcher may have forgotten or never had.
    #[inline]
    pub(crate) fn flow(&self) -> Id {
        Id::from_bits(self.flow.get())
    }
}

/// The flow of a task in this lane that has this key, or none.
#[inline]
pub(super) fn flow_of(dispatcher: &mut Dispatcher, lane: u8, key: Option<&KeyRef>) -> Id {
    let Some(key) = key else { return dispatcher.unkeyed(lane.into()) };
    let flow = dispatcher.keyed(key.flow(), (lane.into(), key.concurrency), || Arc::clone(key));
    if flow != key.flow() {
        key.flow.set(flow.to_bits());
    }
    flow
}
