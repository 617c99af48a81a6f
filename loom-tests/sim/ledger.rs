//! The scenario's own record of what it has asked of the pool, and of what has come of it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::plan::{Live, Plan, WhenFull};
use crate::sync::scheduler::{self, time};

/// How a closure was offered to the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Via {
    /// `execute`, `submit` or one of their relatives.
    Call,
    Forced,
    Run,
    TryRun,
    /// A batch, from a thread outside the pool.
    Batch,
    /// A batch that may hold the closure back: one in a task, which may run it itself, or
    /// `invoke_any`, which submits no more than can run.
    HeldBatch,
    Timer,
    Series,
}

/// What is known of one closure.
#[derive(Debug)]
pub(super) struct Entry {
    pub(super) via: Via,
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
    pub(super) runs: u64,
    pub(super) panicked: bool,
    pub(super) is_dropped: bool,
}

impl Entry {
    /// Whether the pool has been offered it, and has neither started nor dropped it.
    pub(super) fn is_outstanding(&self) -> bool {
        self.round.is_some() && self.runs == 0 && !self.is_dropped
    }
}

pub(super) struct Books {
    pub(super) plan: Plan,
    pub(super) live: Live,
    pub(super) entries: Vec<Entry>,
    /// How many rests have been checked.
    pub(super) round: usize,
    /// The last round in which the settings changed.
    pub(super) last_reload: Option<usize>,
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
    /// The most places that can have been taken at any instant of this round.
    pub(super) most_places: usize,
    /// Tasks of batches that may have run on a thread that is not a worker.
    pub(super) joined_outside: u64,
    /// How many tasks had left the queue unrun when it was last known to list none of them.
    pub(super) withdrawn_before: u64,
}

/// Its lock is not the shim's, so keeping the books takes no step. No step may be taken under it.
#[derive(Clone)]
pub(super) struct Ledger(Arc<Mutex<Books>>);

impl Ledger {
    pub(super) fn new(plan: Plan, live: Live) -> Self {
        Self(Arc::new(Mutex::new(Books {
            plan,
            live,
            entries: Vec::new(),
            round: 0,
            last_reload: None,
            last_failed_start: None,
            starts_to_fail: 0,
            highest_max: live.max,
            may_overflow: live.when_full == WhenFull::NewThread,
            hooked_threads: 0,
            sleepers: 0,
            last_activity: time(),
            most_places: 0,
            joined_outside: 0,
            withdrawn_before: 0,
        })))
    }

    pub(super) fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn entry<R>(&self, id: usize, access: impl FnOnce(&mut Entry) -> R) -> R {
        access(&mut self.books().entries[id])
    }

    /// Enters a closure that has not been offered yet.
    pub(super) fn ticket(&self, via: Via) -> Ticket {
        let mut books = self.books();
        books.entries.push(Entry {
            via,
            round: None,
            not_before: None,
            due: None,
            deadline: None,
            took_a_place: false,
            is_woken: false,
            is_ruled_out: false,
            runs: 0,
            panicked: false,
            is_dropped: false,
        });
        Ticket { id: books.entries.len() - 1, ledger: self.clone() }
    }

    /// Notes that the pool is about to be offered the closure, unless it already has been.
    pub(super) fn offer(&self, id: usize) {
        let books = &mut *self.books();
        if books.entries[id].round.is_none() {
            books.entries[id].round = Some(books.round);
            books.most_places += books.entries[id].via.most_places();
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

    pub(super) fn take_time(&self, length: Duration) {
        self.while_asleep(|| scheduler::sleep(length));
    }
}

impl Via {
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
