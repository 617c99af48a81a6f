//! The scenario's own record of what it has asked of the pool, and of what has come of it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::keys::{KEYS, Key};
use super::plan::{LaneLive, Live, Plan, WhenFull};
use crate::sync::scheduler::{self, time};

/// How a closure was offered to the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Via {
    /// `execute`, `submit` or one of their relatives.
    #[default]
    Call,
    Forced,
    Run,
    TryRun,
    /// `enqueue`, and then the handle that it gives.
    Enqueue,
    /// A batch, from a thread outside the pool.
    Batch,
    /// A batch that may hold the closure back: one in a task, which may run it itself, or
    /// `invoke_any`, which submits no more than can run.
    HeldBatch,
    /// A map, which may also put several items in one task.
    Item,
    /// A permit that is waited for, or held. Once it is used, it is a `Call`.
    Permit,
    Timer,
    Series,
}

/// What is known of one closure.
#[derive(Debug, Default)]
pub(super) struct Entry {
    pub(super) via: Via,
    pub(super) lane: usize,
    pub(super) key: Option<Key>,
    pub(super) start_by: Option<Instant>,
    /// The delay settings apply to it, unless its key is strictly ordered.
    pub(super) may_be_shed: bool,
    /// It was offered under `Wait`, with no time-out.
    pub(super) is_patient: bool,
    /// It was offered by a running task of its own key.
    pub(super) is_follow_up: bool,
    /// Its caller may stop waiting for room just as it is given a place.
    pub(super) may_give_up: bool,
    /// The [stamps](Books::stamp) before which it had no turn, and from which it surely had one.
    pub(super) offered_at: u64,
    pub(super) in_turn_at: Option<u64>,
    /// The stamp at which the call that offered it returned `Ok`.
    pub(super) accepted_at: Option<u64>,
    /// The thread that is running it.
    pub(super) thread: Option<usize>,
    /// The thread that has started it, and the stamp at which it did.
    pub(super) started: Option<(usize, u64)>,
    /// A worker has taken it from the pool, and is running it.
    pub(super) has_a_worker: bool,
    /// Somebody has begun to wait for its result.
    pub(super) is_awaited: bool,
    /// The stamp at which it last returned from a call that may block on the pool, or `u64::MAX` in one.
    pub(super) blocked_until: u64,
    /// It may have started on a lent turn of its lane, or before the lane had a cap.
    pub(super) may_exceed_lane: bool,
    /// It may have started on a lent turn of its key.
    pub(super) may_exceed_key: bool,
    /// The name of the worker or overflow thread that has taken it and is running it, and since when.
    pub(super) shown: Option<(String, Instant)>,
    /// It has been given its [`label`].
    pub(super) is_labelled: bool,
    pub(super) is_reported_as_slow: bool,
    /// The round in which it was offered. A future is offered by its first poll.
    pub(super) round: Option<usize>,
    /// When a timer is due, at the earliest and the latest: the clock may jump while it is set.
    pub(super) not_before: Option<Instant>,
    pub(super) due: Option<Instant>,
    /// When it expires, at the latest.
    pub(super) deadline: Option<Instant>,
    /// It is known to have been given a free place.
    pub(super) took_a_place: bool,
    /// Its future has been woken since the last poll.
    pub(super) is_woken: bool,
    /// The pool has said that it will never run.
    pub(super) is_ruled_out: bool,
    /// Its key has been cancelled since it was accepted.
    pub(super) is_cancelled: bool,
    pub(super) runs: u64,
    pub(super) panicked: bool,
    pub(super) is_dropped: bool,
}

impl Entry {
    /// Whether the pool has been offered it, and has neither started nor dropped it.
    pub(super) fn is_outstanding(&self) -> bool {
        self.round.is_some() && self.runs == 0 && !self.is_dropped
    }

    pub(super) fn is_accepted(&self) -> bool {
        self.accepted_at.is_some()
    }

    pub(super) fn is_ordered(&self) -> bool {
        self.key.is_some_and(|key| key.concurrency() == 1)
    }

    /// Ordered keys are like locks, so tasks must wait for them in one order, which this gives.
    pub(super) fn rank(&self) -> Option<usize> {
        self.key.filter(|_| self.is_ordered()).map(|key| self.lane * KEYS + key.index())
    }

    /// Whether a worker may have taken it out of turn, because somebody waits for it.
    pub(super) fn may_be_awaited(&self) -> bool {
        self.is_awaited || self.via.is_a_batch()
    }

    /// Whether both have the same lane, and the same key or none.
    pub(super) fn is_peer_of(&self, other: &Self) -> bool {
        (self.lane, self.key) == (other.lane, other.key)
    }
}

/// A label whose length tells the entry.
pub(super) fn label(id: usize) -> Option<&'static str> {
    const MARKS: &[u8] = &[b'#'; 256];
    std::str::from_utf8(MARKS.get(..=id)?).ok()
}

pub(super) fn id_of(label: &str) -> Option<usize> {
    label.starts_with('#').then(|| label.len() - 1)
}

pub(super) struct LaneBooks {
    pub(super) live: LaneLive,
    /// The highest `max_running` of this round.
    pub(super) loosest_cap: usize,
    /// The last round in which a reload replaced settings that let tasks expire.
    pub(super) last_expiry: Option<usize>,
    pub(super) has_had_a_target: bool,
    /// The most places that can have been taken at any instant of this round.
    pub(super) most_places: usize,
    /// The most tasks that each key can have had at any instant of this round.
    pub(super) most_of_key: [usize; KEYS],
    /// Tasks that may have been joined, and run, by a thread that is not a worker.
    pub(super) joined_outside: u64,
    /// How many tasks had left the queue unrun when it was last known to list none of them.
    pub(super) withdrawn_before: u64,
}

impl LaneBooks {
    fn new(live: LaneLive) -> Self {
        Self {
            live,
            loosest_cap: live.max_running,
            last_expiry: None,
            has_had_a_target: live.target_delay.is_some(),
            most_places: 0,
            most_of_key: [0; KEYS],
            joined_outside: 0,
            withdrawn_before: 0,
        }
    }
}

pub(super) struct Books {
    pub(super) plan: Plan,
    pub(super) live: Live,
    pub(super) lanes: Vec<LaneBooks>,
    /// The lane and the key of each copy of a key that has not been dropped.
    pub(super) live_keys: Vec<(usize, Key)>,
    pub(super) was_shut_down: bool,
    pub(super) was_stopped: bool,
    stamps: u64,
    pub(super) entries: Vec<Entry>,
    /// How many rests have been checked.
    pub(super) round: usize,
    /// The stamp at which this round began.
    pub(super) round_began: u64,
    /// The rounds in which the settings changed.
    pub(super) reloads: Vec<usize>,
    pub(super) last_failed_start: Option<usize>,
    pub(super) starts_to_fail: usize,
    pub(super) highest_max: usize,
    /// Whether any call could have started an overflow thread.
    pub(super) may_overflow: bool,
    /// Threads between their start and stop hooks.
    pub(super) hooked_threads: usize,
    /// Hooks and tasks that are taking time, and will go on by themselves.
    pub(super) sleepers: usize,
    /// When anything last happened that may renew a thread's keep-alive.
    pub(super) last_activity: Instant,
}

impl Books {
    /// A number that is higher than all before it.
    pub(super) fn stamp(&mut self) -> u64 {
        self.stamps += 1;
        self.stamps
    }

    /// The most threads that may run the lane's tasks.
    pub(super) fn threads_of(&self, lane: usize) -> usize {
        self.live.max.min(self.lanes[lane].live.max_running)
    }

    pub(super) fn count(&self, picks: impl Fn(&Entry) -> bool) -> usize {
        self.entries.iter().filter(|entry| picks(entry)).count()
    }

    /// Whether the calling thread is running a task with the same lane and key as this one.
    pub(super) fn is_within_a_peer(&self, id: usize) -> bool {
        let thread = Some(scheduler::thread_number());
        self.count(|it| it.thread == thread && it.is_peer_of(&self.entries[id])) > 0
    }

    /// Notes that the pool is about to be stopped.
    pub(super) fn stop(&mut self) {
        (self.was_shut_down, self.was_stopped) = (true, true);
    }

    /// Notes settings that are about to be applied.
    pub(super) fn reload(&mut self, live: Live, lane: usize, of_lane: LaneLive) {
        self.live = live;
        self.reloads.push(self.round);
        self.highest_max = self.highest_max.max(live.max);
        self.may_overflow |= of_lane.when_full == WhenFull::NewThread;
        let lane = &mut self.lanes[lane];
        if lane.live.longest_wait().is_some() {
            lane.last_expiry = Some(self.round);
        }
        lane.live = of_lane;
        lane.loosest_cap = lane.loosest_cap.max(of_lane.max_running);
        lane.has_had_a_target |= of_lane.target_delay.is_some();
    }

    /// Counts the places that the closure may take.
    pub(super) fn count_places(&mut self, id: usize) {
        let Entry { lane, key, via, .. } = self.entries[id];
        self.lanes[lane].most_places += via.most_places();
        if let Some(key) = key {
            self.lanes[lane].most_of_key[key.index()] += 1;
        }
    }

    /// Notes that the closure now has a turn, if it has not been refused.
    pub(super) fn has_a_turn(&mut self, id: usize) {
        let stamp = self.stamp();
        self.entries[id].in_turn_at.get_or_insert(stamp);
    }
}

/// Its lock is not the shim's, so keeping the books takes no step. No step may be taken under it.
#[derive(Clone)]
pub(super) struct Ledger(Arc<Mutex<Books>>);

impl Ledger {
    pub(super) fn new(plan: Plan, live: Live, lanes: &[LaneLive]) -> Self {
        Self(Arc::new(Mutex::new(Books {
            plan,
            live,
            lanes: lanes.iter().copied().map(LaneBooks::new).collect(),
            live_keys: Vec::new(),
            was_shut_down: false,
            was_stopped: false,
            stamps: 0,
            entries: Vec::new(),
            round: 0,
            round_began: 0,
            reloads: Vec::new(),
            last_failed_start: None,
            starts_to_fail: 0,
            highest_max: live.max,
            may_overflow: lanes.iter().any(|lane| lane.when_full == WhenFull::NewThread),
            hooked_threads: 0,
            sleepers: 0,
            last_activity: time(),
        })))
    }

    pub(super) fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn entry<R>(&self, id: usize, access: impl FnOnce(&mut Entry) -> R) -> R {
        access(&mut self.books().entries[id])
    }

    /// Enters a closure that has not been offered yet.
    pub(super) fn ticket(&self, via: Via, lane: usize) -> Ticket {
        let mut books = self.books();
        let may_be_shed = matches!(via, Via::Call | Via::Run | Via::TryRun | Via::Permit);
        books.entries.push(Entry { via, lane, may_be_shed, ..Entry::default() });
        Ticket { id: books.entries.len() - 1, ledger: self.clone() }
    }

    /// Notes that the pool is about to be offered the closure, unless it already has been.
    pub(super) fn offer(&self, id: usize) {
        let books = &mut *self.books();
        if books.entries[id].round.is_none() {
            books.entries[id].round = Some(books.round);
            books.entries[id].offered_at = books.stamp();
            books.entries[id].is_follow_up = books.is_within_a_peer(id);
            books.count_places(id);
        }
    }

    pub(super) fn note_activity(&self) {
        self.books().last_activity = time();
    }

    /// Runs `wait`, which ends by itself. The pool is not at rest until then.
    pub(super) fn while_asleep(&self, wait: impl FnOnce()) {
        self.books().sleepers += 1;
        wait();
        self.books().sleepers -= 1;
        self.note_activity();
    }

    /// Runs `calls`, in which a task may block on its own pool, and so lend its turns.
    pub(super) fn while_blocked(&self, id: usize, calls: impl FnOnce()) {
        self.entry(id, |entry| entry.blocked_until = u64::MAX);
        calls();
        let books = &mut *self.books();
        books.entries[id].blocked_until = books.stamp();
    }

    pub(super) fn take_time(&self, length: Duration) {
        self.while_asleep(|| scheduler::sleep(length));
    }
}

impl Via {
    pub(super) fn is_a_batch(self) -> bool {
        matches!(self, Self::Batch | Self::HeldBatch | Self::Item)
    }

    pub(super) fn is_a_future(self) -> bool {
        matches!(self, Self::Run | Self::TryRun | Self::Enqueue)
    }

    /// A series may be given its next place before it has freed the last.
    pub(super) fn most_places(self) -> usize {
        if self == Self::Series { 2 } else { 1 }
    }
}

/// Goes wherever its closure goes, and tells the ledger when that is dropped.
pub(super) struct Ticket {
    pub(super) id: usize,
    pub(super) ledger: Ledger,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.ledger.entry(self.id, |entry| std::mem::replace(&mut entry.is_dropped, true)) {
            scheduler::fail("a closure is dropped once", format!("task {}", self.id));
        }
        self.ledger.note_activity();
    }
}
