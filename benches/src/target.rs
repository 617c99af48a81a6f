//! What ringpool aims for, and whether a run shows it.

use crate::case::{Case, Column};
use crate::distance::Distance;
use crate::metric::{Figure, Metric};

/// Fewer trials than this say nothing about their own noise.
const LEAST_TRIALS: usize = 3;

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
    /// Behind the rival by no more than a twentieth.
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
    pub outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Met,
    Missed,
    /// The goal lies within the figure's margin of error.
    TooNoisy,
    TooFewTrials,
}

pub struct Comparison {
    pub rival: &'static str,
    pub theirs: Figure,
    pub advantage: f64,
}

impl Target {
    /// `None` if a contender that the target speaks of was not measured.
    pub fn judge(&self, case: &Case, distance: Option<Distance>) -> Option<Verdict> {
        let column = Column { case, metric: &self.metric, distance };
        let ours = column.figure(self.contender)?;
        // `holds` says whether the goal is met if the measurement is off by a factor.
        let outcome = |trials: usize, error: f64, holds: &dyn Fn(f64) -> bool| match (
            holds(1.0 + error),
            holds(1.0 / (1.0 + error)),
        ) {
            _ if trials < LEAST_TRIALS.min(case.most_rounds) => Outcome::TooFewTrials,
            (true, true) => Outcome::Met,
            (false, false) => Outcome::Missed,
            _ => Outcome::TooNoisy,
        };
        let alone = |sign, limit, holds: &dyn Fn(f64) -> bool| Verdict {
            ours,
            comparison: None,
            goal: format!("{sign} {}", self.metric.unit.show(limit)),
            outcome: outcome(ours.readings, ours.error(), &|off| holds(ours.value * off)),
        };

        let (rival, least, why) = match self.goal {
            Goal::Beat(rival, times) => (rival, times, String::new()),
            Goal::Within(rival, times) => {
                (rival, 1.0 / times, format!(" (at most {times}× theirs)"))
            }
            Goal::Level(rival) => (rival, 0.95, " (level)".into()),
            Goal::AtLeast(limit) => return Some(alone('≥', limit, &|value| value >= limit)),
            Goal::AtMost(limit) => return Some(alone('≤', limit, &|value| value <= limit)),
        };
        let (rival, theirs, trials) = match rival {
            // A peer that has had too few trials may be the best one.
            Rival::BestPeer => {
                let (name, figure) = column.best_peer()?;
                (name, figure, column.fewest_trials_of_a_peer())
            }
            Rival::Named(name) => column.figure(name).map(|it| (name, it, it.readings))?,
        };
        let advantage = self.metric.advantage(ours.value, theirs.value);
        let error = ours.error().hypot(theirs.error());
        Some(Verdict {
            ours,
            comparison: Some(Comparison { rival, theirs, advantage }),
            goal: format!("≥ {least:.2}×{why}"),
            outcome: outcome(trials.min(ours.readings), error, &|off| advantage * off >= least),
        })
    }
}
