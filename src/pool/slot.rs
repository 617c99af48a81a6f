//! Keeping to a lane's `max_running` when a thread runs one of its tasks on the spot.

use super::Pool;
use super::current::{InLane, enter_lane, is_in_a_capped_lane, is_in_lane};
use super::lane::Lane;
use super::notify::notify;
use super::parker::Parker;
use super::permits::wake_worker;
use super::role::{Role, caller_is, depends_on_caller};
use crate::state::events::Event;
use crate::sync::{Arc, SeqCst, fence};
use crate::task::{Standing, TaskRef};

/// The right to run one of a lane's tasks on this thread. The default is one that is not counted.
#[derive(Default)]
pub(crate) struct Slot<'a>(Option<(&'a Pool, &'a Lane, InLane)>);

impl<'a> Slot<'a> {
    /// `None` if the lane is at its cap.
    ///
    /// A task that itself counts against a cap lends its slot to those that it runs. If it waited for
    /// a second, two such tasks could wait for each other's.
    pub(crate) fn take(pool: &'a Pool, lane: &'a Lane) -> Option<Self> {
        let counts = lane.settings.is_capped() && !is_in_lane(lane) && !is_in_a_capped_lane();
        let cap = lane.settings.max_running().filter(|_| counts);
        let Some((shared, cap)) = lane.shared.as_ref().zip(cap) else { return Some(Self(None)) };
        let has_entered = shared.share.enter(Some(cap + shared.share.lent()));
        has_entered.then(|| {
            shared.share.begin_joined(!caller_is(pool, Role::Worker));
            Self(Some((pool, lane, enter_lane(lane, true))))
        })
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        if let Some((pool, lane, _)) = self.0 {
            lane.shared
                .iter()
                .for_each(|shared| shared.share.end_joined(!caller_is(pool, Role::Worker)));
            lane.leave_slot();
            if !lane.queue.is_empty() {
                wake_worker(pool, lane);
            }
            // Blocked workers may have been counting on this thread.
            notify(pool, Event::Deadlock);
        }
    }
}

/// A slot in which to run `task`, or `None` if it is to be left to a worker. If there may be no
/// other worker, it waits until there is a slot or the task has been taken.
pub(super) fn slot_for<'a>(
    pool: &'a Arc<Pool>,
    lane: &'a Lane,
    task: &TaskRef,
) -> Option<Slot<'a>> {
    loop {
        match (Slot::take(pool, lane), task.standing()) {
            (Some(slot), _) => return Some(slot),
            // No worker would ever find it.
            (None, Some(Standing::Deferred)) => return Some(Slot::default()),
            (None, Some(Standing::Placed)) if depends_on_caller(pool) => {
                let (parker, waker) = Parker::new(pool);
                lane.wake_when_a_slot_is_left(waker);
                // ORDERING: pairs with the fence in `Lane::task_is_taken_out`.
                fence(SeqCst);
                if task.standing() == Some(Standing::Placed) {
                    parker.park();
                }
            }
            (None, _) => return None,
        }
    }
}
