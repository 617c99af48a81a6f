//! Which of several lanes a worker takes its next job from.

use crate::pool::Pool;
use crate::pool::lane::Lane;
use crate::state::share::{Share, pick};
use crate::task::Job;

#[inline]
pub(super) fn could_run(lane: &Lane) -> bool {
    !lane.queue.is_empty() && !lane.is_at_cap()
}

/// The job counts as running in its lane, until the caller leaves the share.
pub(super) fn take_job(pool: &Pool) -> Option<(&Lane, &Share, Job)> {
    loop {
        let lanes = pool.lanes.iter().filter_map(|lane| {
            let share = &*lane.shared.as_ref()?.share;
            Some(((lane, share), share, could_run(lane)))
        });
        let (lane, share) = pick(&pool.clock, lanes)?;
        if share.enter(lane.settings.max_running()) {
            match lane.queue.pop() {
                Some(job) => return Some((lane, share, job)),
                None => lane.leave_slot(),
            }
        }
    }
}
