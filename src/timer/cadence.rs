//! When a series runs again. No clock, lock or thread is used here.

use std::time::Duration;

use crate::util::time::Tick;

/// What a [fixed rate](crate::Scheduler::at_fixed_rate) does about the ticks that passed while a
/// run was late or still going.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MissedTicks {
    /// Leaves them out, and runs at the next tick to come.
    #[default]
    Skip,
    /// Runs once for each, back to back, as Java does.
    CatchUp,
}

/// How the runs of a series are spaced. The duration is never zero.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cadence {
    Rate(Duration, MissedTicks),
    Delay(Duration),
}

impl Cadence {
    /// When the next run is due, if the one that was `due` has `ended`.
    pub(crate) fn next(self, due: Tick, ended: Tick) -> Tick {
        match self {
            Self::Delay(delay) => ended.after(delay),
            Self::Rate(period, MissedTicks::CatchUp) => due.after(period),
            Self::Rate(period, MissedTicks::Skip) => {
                let periods = ended.since(due).as_nanos().div_ceil(period.as_nanos()).max(1);
                let nanos = u64::try_from(periods * period.as_nanos()).unwrap_or(u64::MAX);
                due.after(Duration::from_nanos(nanos))
            }
        }
    }
}
