//! Changing the live settings, and bringing the threads and the waiters into line with them.

use super::Pool;
use super::hand_over::hand_over;
use super::spawn::{grow, prestart};
use crate::config::{Config, Growth};
use crate::error::BuildError;
use crate::sync::Arc;

/// Makes all of the change, or none of it.
pub(crate) fn reconfigure(pool: &Arc<Pool>, change: Config) -> Result<(), BuildError> {
    let (old, limits) = pool.lane.settings.replace(&change)?;
    pool.lane.metrics.limits_changed(old.limits, limits);
    pool.workers.notify_all();
    let wanted = match pool.options.growth {
        Growth::QueueFirst => limits.core,
        Growth::ThreadsFirst => limits.max,
    };
    if limits != old.limits {
        // A failed start is counted, and tried again.
        let _ = prestart(pool, pool.tasks_without_a_thread(), wanted);
    }
    hand_over(pool, &pool.lane);
    grow(pool);
    pool.guard(|| drop(old));
    Ok(())
}
