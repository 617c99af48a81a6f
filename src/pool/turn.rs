//! Running a task on the spot, within the caps of its lane and its key.

use super::desk::Visit;
use super::parker::Parker;
use super::parts::{Awaited, KeyRef, Picked, Taken, flow_of};
use super::role::{Hold, Holding, caller, depends_on_caller};
use super::{Executor, Pool};
use crate::dispatch::Id;
use crate::sync::{Arc, Mutex};

/// The calling thread's right to run one task. Dropping it gives that back.
#[must_use]
pub(crate) struct Turn<'a> {
    pool: &'a Pool,
    /// `None` if no cap applies to the task.
    held: Option<(Id, Holding)>,
    pub(super) has_run: bool,
}

impl<'a> Turn<'a> {
    /// Takes up a turn that the dispatcher has given.
    pub(super) fn enter(pool: &'a Pool, id: Option<Id>) -> Self {
        Self { pool, held: id.map(|id| (id, Holding::new(pool, Hold::Turn(id)))), has_run: true }
    }

    /// A free or lent turn for a task that has no place, if there is one now.
    pub(super) fn take(executor: &'a Executor, key: Option<&KeyRef>) -> Option<Self> {
        match Self::take_as_guest(executor, key) {
            Ok(turn) => Some(turn),
            Err(guest) => {
                Visit::to(&executor.pool).run(|dispatcher| dispatcher.withdraw(guest)).and(None)
            }
        }
    }

    /// A turn for a task that has no place and no key. It waits for one if it must.
    pub(crate) fn wait_for(executor: &'a Executor) -> Self {
        Self::take_as_guest(executor, None).unwrap_or_else(|guest| {
            let picked = await_turn(&executor.pool, executor.target().id, guest);
            Self::enter(&executor.pool, Some(picked.expect("nobody else knows the guest").id))
        })
    }

    /// The error is the entry that waits for a turn.
    fn take_as_guest(executor: &'a Executor, key: Option<&KeyRef>) -> Result<Self, Id> {
        let (pool, lane) = (&*executor.pool, executor.target().id);
        if key.is_none() && !pool.has_caps() {
            return Ok(Self::enter(pool, None));
        }
        let caller = caller(pool);
        Visit::to(pool).managing(key.is_some()).run(|dispatcher| {
            let flow = flow_of(dispatcher, lane, key);
            let guest = dispatcher.guest(flow);
            dispatcher
                .start_now(guest, caller, false)
                .map(|_| Self::enter(pool, Some(guest)))
                .ok_or(guest)
        })
    }

    /// A turn for a held task, and the task that may run on it: that one, or an earlier one of its key.
    ///
    /// If the pool may have no other thread, it waits until there is a turn or the task has been taken.
    pub(super) fn for_held(pool: &'a Pool, lane: u8, id: impl Fn() -> Id) -> Option<(Self, Taken)> {
        let (caller, is_needed) = (caller(pool), depends_on_caller(pool));
        let enter = |picked: Picked| Some(Self::enter(pool, Some(picked.id))).zip(picked.task);
        let (entered, unstarted) = Visit::to(pool).run(|dispatcher| {
            let entered =
                dispatcher.start_now(id(), caller, is_needed).map(Picked::from).and_then(enter);
            (entered, dispatcher.is_unstarted(id()) && !dispatcher.is_behind(id(), caller))
        });
        if entered.is_some() || !unstarted || !is_needed {
            return entered;
        }
        await_turn(pool, lane, id()).and_then(enter)
    }
}

/// Blocks until the dispatcher has started a task for this thread, or the entry has gone another way.
fn await_turn(pool: &Pool, lane: u8, entry: Id) -> Option<Picked> {
    let slot = Arc::new(Mutex::new(None));
    Parker::in_lane(pool, lane).0.sleep(Awaited::Turn(entry, Arc::clone(&slot)), None, false);
    slot.lock().take()
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some((id, holding)) = self.held.take() {
            drop(holding);
            Visit::to(self.pool).run(|dispatcher| dispatcher.finish(id, self.has_run));
        }
    }
}
