//! Changing the live settings, and bringing the threads and the waiters into line with them.

use super::demand::runnable;
use super::hand_over::hand_over_everywhere;
use super::lane::{Lane, reported};
use super::spawn::{grow, prestart};
use super::{Executor, Pool, keys};
use crate::config::{Config, Growth, LaneSettings, Settings, reloaded};
use crate::error::BuildError;
use crate::state::mailbox::KeySpace;
use crate::sync::{Arc, Weak};

/// Each lane's settings, with no change half made.
pub(crate) fn settings(pool: &Pool) -> Vec<LaneSettings> {
    let _changing = pool.changing.lock();
    current(pool)
}

fn current(pool: &Pool) -> Vec<LaneSettings> {
    pool.lanes.iter().map(|lane| (lane.name.to_string(), lane.settings.current())).collect()
}

/// Makes all of the change, or none of it.
pub(crate) fn reconfigure(executor: &Executor, change: Config) -> Result<(), BuildError> {
    let pool = &executor.pool;
    let of_lanes = || pool.lanes.iter().map(|lane| lane.settings.limits()).collect::<Vec<_>>();
    let before = (pool.limits(), of_lanes());
    let replaced = replace_settings(pool, executor.lane, &change)?;
    pool.workers.notify_all();
    if (pool.limits(), of_lanes()) != before {
        let wanted = match pool.options.growth {
            Growth::QueueFirst => pool.limits().core,
            Growth::ThreadsFirst => pool.limits().max,
        };
        let wanted = wanted.min(runnable(pool, pool.admission.load().in_flight));
        // A failed start is counted, and tried again.
        let _ = prestart(pool, wanted, wanted);
        for lane in &pool.lanes {
            lane.wake_helpers();
            keys::mailboxes(lane).iter().for_each(|mailbox| _ = keys::send_on(pool, lane, mailbox));
        }
    }
    hand_over_everywhere(pool);
    grow(pool);
    pool.guard(|| drop(replaced));
    Ok(())
}

/// Returns the old settings, whose handler is user code and must be dropped outside the lock.
fn replace_settings(
    pool: &Pool,
    handle: Option<u8>,
    change: &Config,
) -> Result<Vec<Settings>, BuildError> {
    let changing = pool.changing.lock();
    let new = reloaded(&current(pool), &pool.options, handle, change)?;
    pool.settings.replace(Pool::thread_settings(&new[0], pool.has_lanes()));
    let mut changes = Vec::new();
    for (lane, new) in pool.lanes.iter().zip(new) {
        let (limits, target_delay) = (new.limits, new.target_delay);
        let old = lane.settings.replace(new);
        if old.target_delay != target_delay {
            lane.delay.reset();
        }
        changes.push((old, limits));
    }
    drop(changing);
    let report = |(lane, (old, limits)): (&Lane, (Settings, _))| {
        lane.metrics.limits_changed(reported(lane.id, old.limits), reported(lane.id, limits));
        lane.metrics.queue_limit_is(lane.queue_limit());
        old
    };
    Ok(pool.lanes.iter().zip(changes).map(report).collect())
}

/// Lets the handle's lane take tasks under the keys of `space`.
pub(crate) fn add_key_space(executor: &Executor, space: Weak<dyn KeySpace>) {
    let (pool, lane): (&Arc<Pool>, _) = (&executor.pool, executor.target());
    {
        let mut spaces = lane.key_spaces.lock();
        if spaces.len() == spaces.capacity() {
            spaces.retain(|space| space.strong_count() > 0);
            let alive = spaces.len();
            spaces.reserve(alive);
        }
        spaces.push(space);
    }
    if !lane.settings.is_indirect() {
        lane.settings.make_indirect();
        pool.workers.notify_all();
        hand_over_everywhere(pool);
        grow(pool);
    }
}
