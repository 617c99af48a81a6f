//! What submitters need of a lane without the dispatcher: its settings and its figures. Most pools have
//! one.

use crossbeam_utils::CachePadded;

use crate::config::{LaneSettings, Limits};
use crate::error::Subject;
use crate::observe::metrics::Metrics;
use crate::state::board::Gauges;
use crate::state::settings::LiveSettings;
use crate::sync::Arc;

pub(crate) struct Lane {
    pub(crate) id: u8,
    pub(crate) name: Arc<str>,
    pub(crate) subject: Subject,
    /// Each lane's has a copy of the settings about threads.
    pub(crate) settings: LiveSettings,
    pub(crate) metrics: Metrics,
    pub(super) gauges: CachePadded<Gauges>,
}

/// The part of a lane's limits that its metrics show. Those of threads are the default lane's.
pub(super) fn reported(id: u8, limits: Limits) -> Limits {
    if id == 0 { limits } else { Limits { core: 0, max: 0, ..limits } }
}

impl Lane {
    pub(super) fn new(pool: &Arc<str>, id: u8, lane: &LaneSettings, has_others: bool) -> Self {
        let (name, settings): (Arc<str>, _) = (lane.0.as_str().into(), &lane.1);
        Self {
            id,
            subject: Subject::new(Arc::clone(pool), has_others.then(|| Arc::clone(&name))),
            metrics: Metrics::new(pool, has_others.then_some(&name), reported(id, settings.limits)),
            settings: LiveSettings::new(settings),
            gauges: Gauges::new().into(),
            name,
        }
    }

    /// Its sizes, with no more threads than its `max_running`.
    pub(crate) fn limits(&self) -> Limits {
        let (limits, cap) =
            (self.settings.limits(), self.settings.max_running().unwrap_or(usize::MAX));
        Limits { core: limits.core.min(cap), max: limits.max.min(cap), ..limits }
    }

    /// How many tasks may queue at present.
    pub(super) fn queue_limit(&self) -> usize {
        self.gauges.get().limit.min(self.settings.limits().capacity)
    }
}
