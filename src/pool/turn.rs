//! Running a task on the spot, within the caps of its lane and its key.

use super::desk::Visit;
use super::parker::Parker;
use super::parts::{Awaited, KeyRef, Picked, Taken, flow_of};
use super::role::{Hold, Holding, Role, act_as, caller, depends_on_caller};
use super::{Executor, Pool};
use crate::dispatch::{Caller, Id};
use crate::sync::{Arc, Mutex};
use crate::task::Claimed;

/// The calling thread's right to run one task. Dropping it gives that back.
#[must_use]
pub(crate) struct Turn<'a> {
    pool: &'a Arc<Pool>,
    /// `None` if no cap applies to the task.
    held: Option<(Id, Holding)>,
}

impl<'a> Turn<'a> {
    /// Takes up a turn that the dispatcher has given.
    pub(super) fn enter(pool: &'a Arc<Pool>, id: Option<Id>) -> Self {
        Self { pool, held: id.map(|id| (id, Holding::new(pool, Hold::Turn(id)))) }
    }

    /// A free or lent turn for a task that has no place, if there is one now.
    pub(super) fn take(executor: &'a Executor, key: Option<&KeyRef>) -> Option<Self> {
        ask_for(executor, key, caller(&executor.pool), |id| Self::enter(&executor.pool, id))
    }

    /// A turn for a task that has no place and no key. It waits for one if it must.
    pub(crate) fn wait_for(executor: &'a Executor) -> Self {
        Self::take(executor, None).unwrap_or_else(|| {
            let (pool, lane) = (&executor.pool, executor.target().id);
            let guest = Visit::to(pool).run(|it| it.guest(it.unkeyed(lane.into())));
            let picked = await_turn(pool, lane, guest).expect("nobody else knows the guest");
            Self::enter(pool, Some(picked.id))
        })
    }

    /// A turn for a held task, and the task that may run on it: that one, or an earlier one of its key.
    ///
    /// If the pool may have no other thread, it waits until there is a turn or the task has been taken.
    pub(super) fn for_held(
        pool: &'a Arc<Pool>,
        lane: u8,
        id: impl Fn() -> Id,
    ) -> Option<(Self, Taken)> {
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

    /// Runs a task here. The turn is free again before anybody knows that the task has ended.
    pub(super) fn run(mut self, task: Claimed) {
        let (ended, _) = act_as(self.pool, Role::Outside, || task.run());
        self.end(true);
        ended.publish(&self.pool.hooks.panics);
    }

    /// If no task `has_run` on it, the turn costs its key and its lane nothing.
    pub(crate) fn end(&mut self, has_run: bool) {
        if let Some((id, holding)) = self.held.take() {
            drop(holding);
            Visit::to(self.pool).run(|dispatcher| dispatcher.finish(id, has_run));
        }
    }
}

/// Gets a turn that is free, or that `lender` may lend, for a task that has no place. `take` is given it before
/// any user code can run, or `None` if no cap applies to the task.
pub(super) fn ask_for<R>(
    executor: &Executor,
    key: Option<&KeyRef>,
    lender: Caller,
    take: impl FnOnce(Option<Id>) -> R,
) -> Option<R> {
    let (pool, lane) = (&*executor.pool, executor.target().id);
    if key.is_none() && !pool.has_caps() {
        return Some(take(None));
    }
    Visit::to(pool).managing(key.is_some()).run(|dispatcher| {
        let flow = flow_of(dispatcher, lane, key);
        dispatcher.try_turn(flow, lender).map(|id| take(Some(id)))
    })
}

/// Blocks until the dispatcher has started a task for this thread, or the entry has gone another way.
fn await_turn(pool: &Pool, lane: u8, entry: Id) -> Option<Picked> {
    let slot = Arc::new(Mutex::new(None));
    Parker::in_lane(pool, lane).0.sleep(None, false, || Awaited::Turn(entry, Arc::clone(&slot)));
    slot.lock().take()
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.end(false);
    }
}
