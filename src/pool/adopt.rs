//! Taking in a task that was made earlier, and has had a handle but no place: a timer's.

use super::launch::Duty;
use super::ledger::Fate;
use super::{Place, Pool, Terms};
use crate::task::{Job, TaskRef};

impl Pool {
    /// Puts in `place` a task that has just been marked as placed.
    pub(crate) fn adopt(&self, place: Place, task: TaskRef) {
        self.fill(place, Terms::PATIENT, |timing| (Job::of(task, timing), ()));
    }

    /// Gives back a place whose task was cancelled before it could take it. The ticket has been
    /// counted as accepted, so it needs an outcome.
    pub(crate) fn forfeit(&self, place: Place) {
        self.meter.accepted();
        self.count(Fate::Cancelled);
        self.release_place();
        if let Place::FirstOn(recruit) = place {
            recruit.assign(Duty::Work(None));
        }
    }
}
