//! What ringpool aims for, and whether a run shows it.

use crate::case::{Case, Column};
use crate::metric::{Figure, Metric};

pub struct Target {
    pub contender: &'static str,
    pub metric: Metric,
    pub goal: Goal,
}

#[derive(Clone, Copy)]
pub enum Goal {
    /// At least this many times better than the rival.
    Beat(Rival, f64),
    /// At most this many times the rival's cost.
    Within(Rival, f64),
    /// Behind the rival by no more than their two spreads together.
    Level(Rival),
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Clone, Copy)]
pub enum Rival {
    BestPeer,
    Named(&'static str),
}

pub struct Verdict {
    pub ours: Figure,
    pub comparison: Option<Comparison>,
    pub goal: String,
    pub met: bool,
}

pub struct Comparison {
    pub rival: &'static str,
    pub theirs: Figure,
    pub advantage: f64,
}

impl Target {
    /// `None` if a contender that the target speaks of was not measured.
    pub fn judge(&self, case: &Case) -> Option<Verdict> {
        let column = Column { case, metric: &self.metric };
        let ours = column.figure(self.contender)?;
        let compare = |rival| {
            let (rival, theirs) = match rival {
                Rival::BestPeer => column.best_peer()?,
                Rival::Named(name) => (name, column.figure(name)?),
            };
            let advantage = self.metric.advantage(ours.value, theirs.value);
            Some(Comparison { rival, theirs, advantage })
        };

        let (comparison, least, why) = match self.goal {
            Goal::Beat(rival, times) => (compare(rival)?, times, String::new()),
            Goal::Within(rival, times) => {
                (compare(rival)?, 1.0 / times, format!(" (at most {times}× theirs)"))
            }
            Goal::Level(rival) => {
                let comparison = compare(rival)?;
                let noise: f64 = [ours.spread, comparison.theirs.spread].iter().flatten().sum();
                (comparison, 1.0 - noise, " (level, within the spread)".into())
            }
            Goal::AtLeast(limit) => {
                let goal = format!("≥ {}", self.metric.unit.show(limit));
                return Some(Verdict { ours, comparison: None, goal, met: ours.value >= limit });
            }
            Goal::AtMost(limit) => {
                let goal = format!("≤ {}", self.metric.unit.show(limit));
                return Some(Verdict { ours, comparison: None, goal, met: ours.value <= limit });
            }
        };
        let met = comparison.advantage >= least;
        Some(Verdict {
            ours,
            comparison: Some(comparison),
            goal: format!("≥ {least:.2}×{why}"),
            met,
        })
    }
}
