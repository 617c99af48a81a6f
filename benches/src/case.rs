//! Cases, the contenders entered in them, and their results.

use std::path::PathBuf;
use std::time::Duration;

use crate::distance::Distance;
use crate::metric::{Figure, Metric, Readings, Unit};
use crate::target::Target;

/// Cases that share a method.
pub struct Section {
    pub name: &'static str,
    pub title: &'static str,
    pub method: &'static str,
    pub cases: Vec<Case>,
}

pub struct Case {
    pub name: String,
    pub title: String,
    /// About how long one trial measures.
    pub span: Duration,
    /// A slow case whose figures vary little sits out the rounds after so many.
    pub most_rounds: usize,
    pub metrics: &'static [Metric],
    pub entries: Vec<Entry>,
    pub targets: Vec<Target>,
}

/// One contender in one case.
pub struct Entry {
    pub name: &'static str,
    pub role: Role,
    pub job: Job,
    /// From all rounds so far.
    pub readings: Readings,
    /// Those of the trials that began and ended at each [`Distance`].
    pub by_distance: [Readings; 2],
    pub failures: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// ringpool as the targets have it.
    Subject,
    /// ringpool in another build of this program, such as that of an earlier commit.
    Baseline,
    /// ringpool with a setting changed.
    Variant,
    /// Another Rust library.
    Peer,
    /// Shown beside the others, but never "the best peer".
    Reference,
}

pub enum Job {
    Rust(Box<dyn Fn(Trial) -> Readings>),
    /// The program to ask for a trial of its `ringpool`.
    Baseline(PathBuf),
    JavaFlood {
        submitters: usize,
        workers: usize,
    },
}

/// What all contenders are given alike, in one round of one case.
#[derive(Clone, Copy)]
pub struct Trial {
    pub span: Duration,
    pub seed: u64,
    /// How many steps of a task's computation this machine does in a microsecond.
    pub steps_per_micro: u64,
}

/// One metric of one case: a column of a table, or a panel of a plot.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub case: &'a Case,
    pub metric: &'a Metric,
    /// `None` for all the trials together.
    pub distance: Option<Distance>,
}

pub fn all(sections: &[Section]) -> impl Iterator<Item = &Case> {
    sections.iter().flat_map(|section| &section.cases)
}

pub fn entries(sections: &[Section]) -> impl Iterator<Item = &Entry> {
    all(sections).flat_map(|case| &case.entries)
}

impl Section {
    /// The cases side by side where they fit, or else a table each.
    pub fn tables(&self, distance: Option<Distance>) -> Vec<Vec<Column<'_>>> {
        let cases = self.cases.iter().filter(|case| case.distances().contains(&distance));
        let at_distance = |column| Column { distance, ..column };
        let apart: Vec<Vec<_>> =
            cases.map(|case| case.columns().map(at_distance).collect()).collect();
        let together = apart.concat();
        let fits = together.len() <= 6 || apart.iter().all(|columns| columns.len() == 1);
        if fits && !together.is_empty() { vec![together] } else { apart }
    }
}

impl Case {
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name == name)
    }

    pub fn columns(&self) -> impl Iterator<Item = Column<'_>> {
        self.metrics.iter().map(|metric| Column { case: self, metric, distance: None })
    }

    /// How its trials are grouped. Timings are split by the distances that were seen, unless the
    /// case is slow: it has too few trials for that, and its tasks sleep.
    pub fn distances(&self) -> Vec<Option<Distance>> {
        let is_timed = self.metrics.iter().any(|m| matches!(m.unit, Unit::PerSecond | Unit::Nanos));
        let was_seen = |&distance: &Distance| {
            let mut columns = self.columns().map(|it| Column { distance: Some(distance), ..it });
            columns.any(|column| !column.ranking().is_empty())
        };
        let seen: Vec<_> = Distance::BOTH.into_iter().filter(was_seen).map(Some).collect();
        if is_timed && self.most_rounds == usize::MAX && !seen.is_empty() {
            seen
        } else {
            vec![None]
        }
    }
}

impl Entry {
    pub fn new(name: &'static str, role: Role, job: Job) -> Self {
        let (readings, by_distance) = Default::default();
        Self { name, role, job, readings, by_distance, failures: 0 }
    }

    pub fn rust(name: &'static str, role: Role, run: impl Fn(Trial) -> Readings + 'static) -> Self {
        Self::new(name, role, Job::Rust(Box::new(run)))
    }
}

impl Role {
    pub fn is_ringpool(self) -> bool {
        matches!(self, Self::Subject | Self::Variant)
    }
}

impl<'a> Column<'a> {
    pub fn figure(self, contender: &str) -> Option<Figure> {
        let entry = self.case.entry(contender)?;
        let readings = self.distance.map_or(&entry.readings, |it| &entry.by_distance[it as usize]);
        readings.figure(self.metric)
    }

    /// The contenders that have a figure, best first.
    pub fn ranking(self) -> Vec<(&'a Entry, Figure)> {
        let figure = |entry: &'a Entry| Some((entry, self.figure(entry.name)?));
        let mut ranking: Vec<_> = self.case.entries.iter().filter_map(figure).collect();
        ranking.sort_by(|(_, a), (_, b)| self.metric.best_first(a.value, b.value));
        ranking
    }

    pub fn best_peer(self) -> Option<(&'static str, Figure)> {
        let (entry, figure) = self.ranking().into_iter().find(|(e, _)| e.role == Role::Peer)?;
        Some((entry.name, figure))
    }

    pub fn fewest_trials_of_a_peer(self) -> usize {
        let peers = self.case.entries.iter().filter(|entry| entry.role == Role::Peer);
        peers.map(|peer| self.figure(peer.name).map_or(0, |it| it.readings)).min().unwrap_or(0)
    }
}
