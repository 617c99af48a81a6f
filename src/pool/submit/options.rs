//! What is particular about one task.

use std::time::Instant;

use crate::config::Policy;
use crate::pool::Executor;
use crate::pool::parts::KeyRef;
use crate::task::{Label, Name, Timing};
use crate::util::time::Tick;

#[derive(Clone, Copy)]
pub(crate) struct SubmitOptions<'a> {
    /// Instead of the pool's.
    pub(crate) policy: Option<&'a Policy>,
    pub(crate) start_by: Option<Instant>,
    pub(crate) forced: bool,
    /// Exempt from the delay settings and from eviction.
    pub(crate) no_shed: bool,
    /// Whether anybody would be told if it expired.
    pub(crate) has_handle: bool,
    pub(crate) key: Option<&'a KeyRef>,
    /// Instead of the closure's type name.
    pub(crate) label: Option<Label>,
}

impl SubmitOptions<'static> {
    pub(crate) const DEFAULT: Self = Self {
        policy: None,
        start_by: None,
        forced: false,
        no_shed: false,
        has_handle: false,
        key: None,
        label: None,
    };
    pub(crate) const TRY: Self = Self { policy: Some(&Policy::Abort), ..Self::DEFAULT };
    pub(crate) const NO_SHED: Self = Self { no_shed: true, ..Self::DEFAULT };
}

impl SubmitOptions<'_> {
    pub(crate) const fn with_handle(self) -> Self {
        Self { has_handle: true, ..self }
    }

    /// For a closure that only wraps the user's `F`.
    pub(crate) const fn named_after<F>(self) -> Self {
        Self { label: Some(Name::of::<F>()), ..self }
    }

    /// Whether its key runs tasks strictly in order, so that none may overtake or be left out.
    #[inline]
    pub(super) fn is_ordered(self) -> bool {
        self.key.is_some_and(|key| key.concurrency == 1)
    }

    /// Reads the clock only if something needs it. The delay settings apply only to a task that `queues`.
    #[inline(always)]
    pub(crate) fn timing(self, executor: &Executor, queues: bool) -> Timing {
        let settings = &executor.target().settings;
        let is_protected = self.forced || self.no_shed || self.is_ordered();
        let may_expire = queues && !is_protected;
        let max_wait = settings.max_queue_wait().filter(|_| may_expire);
        let has_target = may_expire && self.has_handle && settings.target_delay().is_some();
        let now = if max_wait.is_some() || has_target || executor.pool.times_tasks() {
            Tick::now()
        } else {
            Tick::START
        };
        let too_long = max_wait.map_or(Tick::NEVER, |wait| now.after(wait));
        let too_late = self.start_by.map_or(Tick::NEVER, Tick::at);
        Timing::new(now, too_long.min(too_late), is_protected, has_target)
    }
}
