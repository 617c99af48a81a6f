//! Sizes worked out from what a running pool has measured.

use std::time::Duration;
use std::{error, fmt};

use crate::api::builder::Builder;
use crate::config::{Config, Limits, MAX_PLACES, MAX_THREADS, cpus};
use crate::observe::sampler::{Mark, Sampler};
use crate::pool::Executor;
use crate::pool::stats::total_stats;

const FEWEST_SAMPLES: u64 = 30;

/// A pool that keeps up is advised at most this many times the threads that its peak load needs.
const HEADROOM: f64 = 2.0;

/// # Sizing advice
impl Builder {
    /// Whether workers sample their tasks, for [`Executor::advice`]. By default they do not.
    ///
    /// A busy worker measures one task every few milliseconds, with a few system calls. The other
    /// tasks cost it a random number each.
    pub fn advice(mut self, sample: bool) -> Self {
        self.hooks.sampler = sample.then(Sampler::new);
        self
    }
}

/// # Sizing advice
impl Executor {
    /// Suggests sizes from the pool's latest minute or so of work. The pool must have been built
    /// with [`advice(true)`](Builder::advice).
    ///
    /// Do not apply it in a loop. If tasks wait for a lock or a saturated server, more threads make
    /// each wait longer, and so each round would advise more still.
    ///
    /// ```
    /// let pool = ringpool::Builder::cpu_bound().advice(true).build()?;
    /// // After some real work:
    /// match pool.advice() {
    ///     Ok(advice) => {
    ///         println!("{advice}");
    ///         pool.reconfigure().config(advice).apply()?;
    ///     }
    ///     Err(why) => println!("{why}"),
    /// }
    /// # Ok::<(), ringpool::BuildError>(())
    /// ```
    ///
    /// # Errors
    /// If the pool does not sample its tasks, or has not measured enough yet.
    pub fn advice(&self) -> Result<Advice, NoAdvice> {
        let marks = self
            .pool
            .hooks
            .sampler
            .as_ref()
            .ok_or(NoAdvice::NotSampling)?
            .marks(|| total_stats(&self.pool));
        Advice::new(&marks, cpus(), self.pool.limits())
    }

    /// Forgets what has been measured for [`advice`](Self::advice), such as a warm-up.
    pub fn reset_advice(&self) {
        if let Some(sampler) = &self.pool.hooks.sampler {
            sampler.forget_marks(|| total_stats(&self.pool));
        }
    }
}

/// What a pool measured, and the sizes that follow. See [`Executor::advice`].
///
/// As a [`Config`] it sets core threads, maximum threads and queue capacity. It assumes that the
/// pool has the CPUs to itself, and that what its tasks wait for can serve more of them at once.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Advice {
    /// How many tasks were measured.
    pub samples: u64,
    /// The time that the figures cover.
    pub window: Duration,
    /// The CPUs, as [`Builder::cpu_bound`] counts them, on the thread that asked for the advice.
    pub cpus: usize,
    /// The mean CPU time of a task.
    pub cpu_time: Duration,
    /// The mean time that a task was blocked.
    pub blocked_time: Duration,
    /// Blocked time, over blocked time plus CPU time.
    pub blocking_share: f64,
    /// Whether waiting for a CPU was told apart from blocking, as it is on Linux. If not, the share
    /// may be too high, and a pool with more threads than CPUs is never advised to grow.
    pub excludes_cpu_wait: bool,
    /// Tasks accepted or refused.
    pub offered_per_second: f64,
    /// Tasks that workers ran.
    pub served_per_second: f64,
    /// Tasks accepted or refused in the busiest second or so.
    pub peak_per_second: f64,
    /// False if the workers were mostly busy, and tasks were mostly queued behind them. The true
    /// load may then be higher than what was offered, since callers may have been held up.
    pub keeps_up: bool,

    /// The suggested threads: see [`threads`](super::threads). If the pool
    /// [keeps up](Self::keeps_up), no more than twice what its peak load needs.
    pub threads: usize,
    /// The most tasks that so many threads could serve.
    pub attainable_per_second: f64,
    /// The suggested capacity: the longest backlog that the measured arrivals would have left with
    /// so many threads. If the pool [is overloaded](Self::is_overloaded), its present capacity.
    pub queue_capacity: usize,
    /// How long the last task in such a queue would wait.
    pub worst_queue_wait: Duration,
}

impl Advice {
    /// `marks` are in order, and there is at least one.
    fn new(marks: &[Mark], cpus: usize, present: Limits) -> Result<Self, NoAdvice> {
        let (first, last) = (marks[0], marks[marks.len() - 1]);
        let (samples, window) = (last.sums.samples - first.sums.samples, last.at - first.at);
        if samples < FEWEST_SAMPLES {
            return Err(NoAdvice::TooFewSamples { taken: samples, needed: FEWEST_SAMPLES });
        }
        let per_task = |seconds: f64| seconds / (last.sums.tasks - first.sums.tasks) as f64;
        let per_second = |tasks: u64| tasks as f64 / window.as_secs_f64().max(1e-9);

        // A coarse clock may have seen no CPU time at all.
        let cpu = per_task(last.sums.cpu - first.sums.cpu).max(1e-9);
        let blocked = per_task(last.sums.blocked - first.sums.blocked).max(0.0);
        let blocking_share = blocked / (blocked + cpu);
        let excludes_cpu_wait = last.sums.blind == first.sums.blind;

        let offered_per_second = per_second(last.offered.saturating_sub(first.offered));
        let peak_per_second = peak_rate(marks, cpu + blocked).max(offered_per_second);
        let served_per_second = per_second(last.served - first.served);
        let busy_threads = served_per_second * per_task(last.sums.wall - first.sums.wall);
        let keeps_up = busy_threads < present.max as f64 / 2.0 || !is_mostly_backlogged(marks);

        let may_grow = excludes_cpu_wait || present.max <= cpus;
        let mut most = if may_grow { MAX_THREADS } else { present.max };
        if keeps_up {
            let needed = peak_per_second * (cpu + blocked);
            most = ((HEADROOM * needed).round() as usize).clamp(1, most);
        }
        let threads = super::threads(cpus, blocking_share).map_or(most, |wanted| wanted.min(most));
        let attainable_per_second = (threads as f64 / (cpu + blocked)).min(cpus as f64 / cpu);

        let queue_capacity = if offered_per_second > attainable_per_second {
            present.capacity
        } else {
            (longest_backlog(marks, attainable_per_second).round() as usize).min(MAX_PLACES)
        };
        let wait = Duration::try_from_secs_f64(queue_capacity as f64 / attainable_per_second);
        Ok(Self {
            samples,
            window,
            cpus,
            cpu_time: Duration::from_secs_f64(cpu),
            blocked_time: Duration::from_secs_f64(blocked),
            blocking_share,
            excludes_cpu_wait,
            offered_per_second,
            served_per_second,
            peak_per_second,
            keeps_up,
            threads,
            attainable_per_second,
            queue_capacity,
            worst_queue_wait: wait.unwrap_or(Duration::MAX),
        })
    }

    /// Whether more was offered, over the whole window, than even the suggested threads could
    /// serve. No queue is long enough for that.
    pub fn is_overloaded(&self) -> bool {
        self.offered_per_second > self.attainable_per_second
    }
}

/// Whether tasks were queued at more than half of the marks that workers made, which are all but
/// the first and the last.
fn is_mostly_backlogged(marks: &[Mark]) -> bool {
    let by_workers = marks.get(1..marks.len() - 1).unwrap_or_default();
    2 * by_workers.iter().filter(|mark| mark.has_backlog).count() > by_workers.len()
}

/// The most tasks offered in any one second.
///
/// Marks are made as tasks end, so for long tasks the rate is taken over several of their lengths.
fn peak_rate(marks: &[Mark], task_seconds: f64) -> f64 {
    let stretch = (4.0 * task_seconds).max(1.0);
    let offered_in_stretch_to = |end: &Mark| {
        let inside = marks.partition_point(|mark| (end.at - mark.at).as_secs_f64() >= stretch);
        end.offered.saturating_sub(marks[inside.saturating_sub(1)].offered)
    };
    marks.iter().map(offered_in_stretch_to).max().unwrap_or(0) as f64 / stretch
}

/// The formula of [`queue_capacity`](super::queue_capacity), for the worst burst in `marks`. What
/// arrived between two marks is taken to have come all at once.
fn longest_backlog(marks: &[Mark], served_per_second: f64) -> f64 {
    let backlogs = marks.windows(2).scan(0.0, |backlog: &mut f64, pair| {
        let served = served_per_second * (pair[1].at - pair[0].at).as_secs_f64();
        let arrived = pair[1].offered.saturating_sub(pair[0].offered);
        *backlog = (*backlog - served).max(0.0) + arrived as f64;
        Some(*backlog)
    });
    backlogs.fold(0.0, f64::max)
}

impl From<Advice> for Config {
    fn from(advice: Advice) -> Self {
        Self {
            core_threads: Some(advice.threads),
            max_threads: Some(advice.threads),
            queue_capacity: Some(advice.queue_capacity),
            ..Self::default()
        }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { samples, window, cpus, cpu_time, blocked_time, blocking_share, .. } = self;
        let Self { offered_per_second, served_per_second, attainable_per_second, .. } = self;
        let Self { threads, queue_capacity, worst_queue_wait, .. } = self;
        write!(
            f,
            "measured  {samples} samples in {window:.1?}, on {cpus} CPUs\n\
             a task    {cpu_time:.2?} of CPU, {blocked_time:.2?} blocked: \
                       blocking share {blocking_share:.2}\n\
             load      {offered_per_second:.1} tasks/s offered, {served_per_second:.1} served\n\
             threads   {threads}, for up to {attainable_per_second:.1} tasks/s\n\
             queue     {queue_capacity}, for a wait of up to {worst_queue_wait:.1?}"
        )?;
        if self.keeps_up {
            let peak = self.peak_per_second;
            write!(f, "\nnote      the pool keeps up with its peak of {peak:.1} tasks/s")?;
        }
        if self.is_overloaded() {
            f.write_str("\nnote      no queue can absorb this load, so the capacity is unchanged")?;
        }
        if !self.excludes_cpu_wait {
            f.write_str("\nnote      on this system, waiting for a CPU counts as blocked")?;
        }
        Ok(())
    }
}

/// Why a pool has no [`Advice`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NoAdvice {
    /// It was built without [`advice(true)`](Builder::advice).
    NotSampling,
    /// It has not measured enough tasks yet.
    #[non_exhaustive]
    TooFewSamples {
        /// How many it has measured.
        taken: u64,
        /// How many it needs.
        needed: u64,
    },
}

impl fmt::Display for NoAdvice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSampling => f.write_str("the pool was built without `advice(true)`"),
            Self::TooFewSamples { taken, needed } => {
                write!(f, "too few samples for advice: {taken} of the {needed} needed")
            }
        }
    }
}

impl error::Error for NoAdvice {}

#[cfg(all(test, not(ringpool_loom)))]
mod tests;
