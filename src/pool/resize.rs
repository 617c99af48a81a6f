//! Changing the live settings, and bringing the threads and the dispatcher into line with them.

use super::chores::Starter;
use super::desk::Visit;
use super::lane::{Lane, reported};
use super::spawn::prestart;
use super::{Executor, Pool, rules_of};
use crate::config::{Config, Growth, LaneSettings, Settings, reloaded};
use crate::dispatch::Rules;
use crate::error::BuildError;

/// Each lane's settings, with no change half made.
pub(crate) fn settings(pool: &Pool) -> Vec<LaneSettings> {
    let _changing = pool.changes.lock();
    current(pool)
}

fn current(pool: &Pool) -> Vec<LaneSettings> {
    pool.lanes.iter().map(|lane| (lane.name.to_string(), lane.settings.current())).collect()
}

/// Makes all of the change, or none of it.
pub(crate) fn reconfigure(executor: &Executor, change: Config) -> Result<(), BuildError> {
    let (pool, before) = (&executor.pool, executor.pool.limits());
    let (rules, replaced) = replace_settings(pool, executor.lane, &change)?;
    pool.workers.notify_all();
    let visit = Visit::to(pool).managing(rules.needs_managing()).started_by(Starter::Nobody);
    let demand = visit.run(|dispatcher| dispatcher.reconfigure(rules));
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
    pool.guard(|| drop(replaced));
    Ok(())
}

/// Also returns the old settings, whose handler is user code and must be dropped outside the lock.
fn replace_settings(
    pool: &Pool,
    handle: Option<u8>,
    change: &Config,
) -> Result<(Rules, Vec<Settings>), BuildError> {
    let mut changes = pool.changes.lock();
    let new = reloaded(&current(pool), &pool.options, handle, change)?;
    *changes += 1;
    let rules = rules_of(&pool.options, new.iter(), *changes);
    let replace = |(lane, new): (&Lane, Settings)| (new.limits, lane.settings.replace(new));
    let replaced: Vec<_> = pool.lanes.iter().zip(new).map(replace).collect();
    drop(changes);
    for (lane, (new, old)) in pool.lanes.iter().zip(&replaced) {
        lane.metrics.limits_changed(reported(lane.id, old.limits), reported(lane.id, *new));
        lane.metrics.queue_limit_is(lane.queue_limit());
    }
    Ok((rules, replaced.into_iter().map(|(_, old)| old).collect()))
}
