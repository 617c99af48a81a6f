//! Moving the ring's tasks to the dispatcher. Those that were accepted before the pool was given a cap have
//! to keep to it too.

use crate::pool::Pool;
use crate::pool::parts::Dispatcher;
use crate::pool::role::is_in_a_task;
use crate::task::{Job, Standing, Tombstone};

pub(super) fn adopt_the_ring_if_capped(pool: &Pool, dispatcher: &mut Dispatcher) {
    if !dispatcher.has_a_cap() || pool.queue.is_empty() {
        return;
    }
    // A lone worker must not be about to pop one more, which would then be out of its order. A task
    // that runs outside has broken that order already.
    let is_alone = pool.admission.ctl().started() == 1;
    if !is_alone || is_in_a_task(pool) || dispatcher.has_a_blocked_worker() {
        dispatcher
            .adopt(|it| pool.queue.take_all().into_iter().for_each(|job| adopt(pool, it, job)));
    }
}

/// Moves a job from the ring to the dispatcher, with its permit if it has one.
fn adopt(pool: &Pool, dispatcher: &mut Dispatcher, job: Job) {
    if let Err(tombstone) = job.set_standing(Standing::Held) {
        pool.queue.remove_tombstone(tombstone);
        if tombstone == Tombstone::Lingering {
            dispatcher.free_dead_place();
        }
        return;
    }
    let id = dispatcher.take_over_direct_place(dispatcher.unkeyed(0));
    job.set_entry(id.to_bits());
    dispatcher.fill(id, job);
}
