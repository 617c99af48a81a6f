//! Changing the live settings, and bringing the threads and the waiters into line with them.

use super::Pool;
use super::notify::notify;
use super::spawn::prestart;
use crate::config::{Config, Growth};
use crate::error::BuildError;
use crate::state::waiters::Event;
use crate::sync::Arc;

/// Makes all of the change, or none of it.
pub(crate) fn reconfigure(pool: &Arc<Pool>, change: Config) -> Result<(), BuildError> {
    let (old, limits) = pool.settings.replace(&change)?;
    pool.metrics.limits_changed(old.limits, limits);
    pool.workers.notify_all();
    let wanted = match pool.options.growth {
        Growth::QueueFirst => limits.core,
        Growth::ThreadsFirst => limits.max,
    };
    if limits != old.limits {
        // A failed start is counted, and the backlog still has the threads it had.
        let _ = prestart(pool, pool.tasks_without_a_thread(), wanted);
    }
    notify(pool, Event::Room);
    pool.guard(|| drop(old));
    Ok(())
}
