//! What the threads of one scenario share.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::gates::Gates;
use super::ledger::Ledger;
use super::results::Pending;
use crate::sync::{self, Arc};
use crate::{Executor, Periodic, Scheduler};

/// What a task needs.
#[derive(Clone)]
pub(super) struct Props {
    pub(super) pool: Executor,
    pub(super) ledger: Ledger,
    pub(super) gates: Arc<Gates>,
}

pub(super) struct Stage {
    pub(super) props: Props,
    pub(super) timers: Option<Scheduler>,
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
