//! Changing the live settings, and bringing the threads and the dispatcher into line with them.

use super::chores::Starter;
use super::desk::Visit;
use super::lane::reported;
use super::spawn::prestart;
use super::{Executor, Pool, rules_of};
use crate::config::{Config, Growth, LaneSettings, reloaded};
use crate::error::BuildError;

/// Each lane's settings, with no change half made.
pub(crate) fn settings(pool: &Pool) -> Vec<LaneSettings> {
    pool.settings.lock().clone()
}

/// Makes all of the change, or none of it.
pub(crate) fn reconfigure(executor: &Executor, change: Config) -> Result<(), BuildError> {
    let (pool, before) = (&executor.pool, executor.pool.limits());
    let mut current = pool.settings.lock();
    let mut new = reloaded(&current, &pool.options, executor.lane, &change)?;
    let rules = rules_of(&pool.options, new.iter());
    let limits: Vec<_> = new.iter().map(|it| it.limits).collect();
    let visit = Visit::to(pool).managing(rules.needs_managing()).started_by(Starter::Nobody);
    // All under the dispatcher's lock, so that a worker that has seen a cap finds it there too.
    let (replaced, demand) = visit.run(|dispatcher| {
        for ((lane, (_, current)), new) in pool.lanes.iter().zip(&mut *current).zip(&mut new) {
            lane.settings.publish(new);
            std::mem::swap(current, new);
        }
        drop(current);
        pool.workers.notify_all();
        (new, dispatcher.reconfigure(rules))
    });
    for ((lane, old), new) in pool.lanes.iter().zip(&replaced).zip(limits) {
        lane.metrics.limits_changed(reported(lane.id, old.limits), reported(lane.id, new));
        lane.metrics.queue_limit_is(lane.queue_limit());
    }
    if pool.limits() != before {
        // As in Java, the call itself starts the core threads that a backlog can use.
        let wanted = match pool.options.growth {
            Growth::QueueFirst => pool.limits().core,
            Growth::ThreadsFirst => pool.limits().max,
        };
        // A failed start is counted, and tried again.
        let _ = prestart(pool, wanted.min(demand), wanted.min(demand));
    }
    Visit::to(pool).started_by(Starter::Caller).run(|_| ());
    // An old handler is user code.
    pool.guard(|| drop(replaced));
    Ok(())
}
