//! Changing the live settings, and bringing the threads and the waiters into line with them.

use super::demand::runnable;
use super::hand_over::hand_over_everywhere;
use super::lane::{Lane, reported};
use super::spawn::{grow, prestart};
use super::{Executor, Pool, keys};
use crate::config::{Config, Growth, Settings, check_capacities};
use crate::error::BuildError;
use crate::state::mailbox::KeySpace;
use crate::sync::{Arc, Weak};

/// Makes all of the change, or none of it. What it says about threads is for the whole pool, and
/// the rest for the handle's lane.
pub(crate) fn reconfigure(executor: &Executor, change: Config) -> Result<(), BuildError> {
    let (pool, lane) = (&executor.pool, executor.target());
    let before = (pool.limits(), lane.settings.limits());
    let replaced = replace_settings(pool, lane, &change)?;
    pool.workers.notify_all();
    if (pool.limits(), lane.settings.limits()) != before {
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
    target: &Lane,
    change: &Config,
) -> Result<Vec<Settings>, BuildError> {
    let changing = pool.changing.lock();
    let change_of =
        |lane: &Lane| if lane.id == target.id { change.clone() } else { change.of_threads() };
    let new = pool.lanes.iter().map(|lane| change_of(lane).over(&lane.settings.current()));
    let new: Vec<Settings> = new.collect::<Result<_, _>>()?;
    check_capacities(new.iter())?;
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
