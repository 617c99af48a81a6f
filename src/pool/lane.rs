//! A queue, and all that goes with it: its settings, those who wait for room in it, its figures.
//! Most pools have one.

use std::task::Waker;

use crossbeam_utils::CachePadded;

use crate::config::{LaneSettings, Limits};
use crate::error::DeadTasks;
use crate::lockfree::queue::Queue;
use crate::lockfree::stack::Stack;
use crate::observe::metrics::Metrics;
use crate::state::admission::Admission;
use crate::state::delay::DelayLimit;
use crate::state::full_keys::FullKeys;
use crate::state::lane_places::LanePlaces;
use crate::state::mailbox::{KeyCounts, KeySpace, Mailbox};
use crate::state::reserved::Reserved;
use crate::state::run_queue::RunQueue;
use crate::state::settings::LiveSettings;
use crate::state::share::Share;
use crate::state::waiters::Waiters;
use crate::sync::{Arc, Mutex, SeqCst, Weak, fence};
use crate::task::{Job, Timing, Tombstone};

pub(crate) struct Lane {
    pub(crate) id: u8,
    pub(crate) name: Arc<str>,
    pub(crate) settings: LiveSettings,
    pub(crate) queue: RunQueue,
    pub(crate) waiters: Waiters,
    pub(crate) metrics: Metrics,
    pub(super) delay: CachePadded<DelayLimit>,
    pub(crate) reserved: CachePadded<Reserved>,
    pub(super) keys: CachePadded<KeyCounts>,
    pub(super) full_keys: FullKeys,
    /// For shutdown to find their tasks and waiters.
    pub(super) key_spaces: Mutex<Vec<Weak<dyn KeySpace>>>,
    /// `None` if it is the pool's only lane.
    pub(super) shared: Option<Box<Shared>>,
}

/// What a lane needs in order to share the threads with others.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) places: LanePlaces,
    pub(super) share: CachePadded<Share>,
    /// Workers that would run a task of their own batch, were the lane not at its cap.
    helpers: Stack<Waker>,
}

/// The part of a lane's limits that its gauges show. Those of threads are the default lane's.
pub(super) fn reported(id: u8, limits: Limits) -> Limits {
    if id == 0 { limits } else { Limits { core: 0, max: 0, ..limits } }
}

impl Lane {
    pub(super) fn new(
        pool: &str,
        id: u8,
        (name, settings): LaneSettings,
        has_others: bool,
    ) -> Self {
        let (limits, places) = (settings.limits, settings.limits.max + settings.limits.capacity);
        let settings = LiveSettings::new(settings);
        if has_others {
            settings.make_indirect();
        }
        Self {
            id,
            queue: RunQueue::new(if id == 0 { Queue::new(places) } else { Queue::lazy(places) }),
            waiters: Waiters::new(),
            metrics: Metrics::new(pool, has_others.then_some(&name), reported(id, limits)),
            delay: DelayLimit::new().into(),
            reserved: CachePadded::default(),
            keys: CachePadded::default(),
            full_keys: FullKeys::default(),
            key_spaces: Mutex::default(),
            shared: has_others.then(Box::default),
            name: name.into(),
            settings,
        }
    }

    /// How many tasks may be in the run queue at present.
    #[inline]
    pub(super) fn queue_limit(&self) -> usize {
        let capacity = self.settings.limits().capacity;
        self.settings.target_delay().map_or(capacity, |_| self.delay.limit().min(capacity))
    }

    /// The limits that admission goes by. Tasks in a mailbox are outside the queue's limit.
    #[inline]
    pub(super) fn limits(&self) -> Limits {
        let mut limits = self.settings.limits();
        if self.settings.target_delay().is_some() {
            limits.capacity =
                limits.capacity.min(self.delay.limit().saturating_add(self.keys.unseen()));
        }
        limits
    }

    /// The lane's permits in flight. `of_pool` gives those of all lanes.
    #[inline]
    pub(super) fn in_flight(&self, of_pool: impl FnOnce() -> usize) -> usize {
        self.shared.as_ref().map_or_else(of_pool, |shared| shared.places.in_flight())
    }

    /// The same, but only this can prove that the lane was full.
    pub(super) fn in_flight_at_least(&self, admission: &Admission) -> usize {
        let of_lane = |shared: &Shared| shared.places.in_flight_at_least();
        self.shared.as_deref().map_or_else(|| admission.in_flight_at_least(), of_lane)
    }

    /// Whether `max_running` keeps any more of its tasks from starting.
    #[inline]
    pub(super) fn is_at_cap(&self) -> bool {
        let is_at = |shared: &Shared| {
            self.settings.max_running().is_some_and(|cap| shared.share.running() >= cap)
        };
        self.shared.as_deref().is_some_and(is_at)
    }

    /// One of its tasks no longer counts as running.
    #[inline]
    pub(super) fn leave_slot(&self) {
        if let Some(shared) = &self.shared {
            shared.share.leave();
            self.wake_helpers();
        }
    }

    pub(super) fn wake_when_a_slot_is_left(&self, helper: Waker) {
        let Some(shared) = &self.shared else { return };
        shared.helpers.push(helper);
        self.wake_helpers_if_a_slot_is_free();
    }

    pub(super) fn wake_helpers_if_a_slot_is_free(&self) {
        let Some(shared) = &self.shared else { return };
        let has_slot = |cap| shared.share.running() < cap + shared.share.lent();
        if !self.settings.is_capped() || self.settings.max_running().is_none_or(has_slot) {
            self.wake_helpers();
        }
    }

    /// A task has left the queue unrun, and a helper may be waiting for it.
    pub(super) fn task_is_taken_out(&self) {
        if self.shared.is_some() {
            // ORDERING: pairs with the fence in `slot_for`.
            fence(SeqCst);
            self.wake_helpers();
        }
    }

    #[inline]
    pub(super) fn wake_helpers(&self) {
        if let Some(shared) = self.shared.as_ref().filter(|shared| !shared.helpers.is_empty()) {
            shared.helpers.take_all().into_iter().for_each(Waker::wake);
        }
    }

    /// Its places, whatever a target delay allows.
    pub(super) fn places(&self) -> usize {
        let limits = self.settings.limits();
        limits.max + limits.capacity
    }

    /// Queues the job that `make` returns. The caller must then wake a worker.
    #[inline(always)]
    pub(super) fn push_with(&self, timing: Timing, make: impl FnOnce() -> Job) {
        self.queue.push_with(timing, make, || self.places());
    }

    /// Whether a quarter of the queue is free, which makes it worth waking a producer.
    pub(super) fn has_room_for_a_batch(&self) -> bool {
        let limit = self.queue_limit();
        self.queue.len() + self.keys.unseen() <= limit - limit / 4
    }

    #[inline]
    pub(super) fn dead_tasks(&self) -> DeadTasks {
        DeadTasks(self.queue.tombstones(Tombstone::Lingering))
    }
}

impl Drop for Lane {
    /// A key's dead entries and its mailbox keep each other alive until a worker takes its token,
    /// and the last worker may have left first.
    fn drop(&mut self) {
        if self.settings.is_indirect() {
            let tokens = self.queue.take_all().into_iter().filter_map(Job::into_mailbox);
            tokens.for_each(|mailbox| drop(Mailbox::from_any(mailbox).take_all()));
        }
    }
}
