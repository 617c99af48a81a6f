//! What the threads of one scenario share.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::dice::{below, one_in};
use super::gates::Gates;
use super::keys::Spaces;
use super::ledger::Ledger;
use super::permits::Reservation;
use super::plan::LANE_NAMES;
use super::results::{IdleWatch, Pending};
use crate::sync::{self, Arc};
use crate::{Executor, Periodic, Scheduler};

/// What a task needs.
#[derive(Clone)]
pub(super) struct Props {
    /// A handle that submits to `lane`.
    pub(super) pool: Executor,
    pub(super) lane: usize,
    pub(super) ledger: Ledger,
    pub(super) gates: Arc<Gates>,
    pub(super) keys: Arc<Spaces>,
    /// The highest [rank](super::ledger::Entry::rank) among the tasks that may be waiting for this one.
    pub(super) rank: Option<usize>,
}

impl Props {
    pub(super) fn in_lane(&self, lane: usize) -> Self {
        let pool = self.pool.lane(LANE_NAMES[lane]).expect("the pool has this lane");
        Self { pool, lane, ..self.clone() }
    }

    /// Often the same handle, so that the pool's own is used too.
    pub(super) fn in_any_lane(&self) -> Self {
        let lanes = self.ledger.books().plan.lanes;
        if lanes == 1 || one_in(4) { self.clone() } else { self.in_lane(below(lanes)) }
    }
}

pub(super) struct Stage {
    /// With the pool's own handle.
    pub(super) props: Props,
    /// A scheduler, and the lane that it submits to.
    pub(super) timers: Option<(Scheduler, Props)>,
    pub(super) permits: Shelf<Reservation>,
    pub(super) idle_watches: Shelf<IdleWatch>,
    /// Handles and futures that any client may take up.
    pub(super) pending: Shelf<Pending>,
    pub(super) series: Shelf<Periodic>,
    /// Held during a reload, so that the ledger knows which was the last.
    pub(super) reloading: sync::Mutex<()>,
}

/// A list that takes no step to reach. Take an item off it before using or dropping the item.
pub(super) struct Shelf<T>(Mutex<Vec<T>>);

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Shelf<T> {
    pub(super) fn put(&self, item: T) {
        self.items().push(item);
    }

    pub(super) fn take_any(&self) -> Option<T> {
        super::dice::take_any(&mut self.items())
    }

    pub(super) fn take_all(&self) -> Vec<T> {
        std::mem::take(&mut self.items())
    }

    fn items(&self) -> MutexGuard<'_, Vec<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
