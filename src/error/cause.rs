//! The facts behind a refusal, and its wording. Making one allocates nothing.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Reason, SpawnError};
use crate::stats::{RunState, Stats};

/// The pool that refuses, and the lane if it has several.
#[derive(Clone)]
pub(crate) struct Subject(Arc<(Arc<str>, Option<Arc<str>>)>);

impl Subject {
    pub(crate) fn new(pool: Arc<str>, lane: Option<Arc<str>>) -> Self {
        Self(Arc::new((pool, lane)))
    }

    pub(super) fn pool(&self) -> &str {
        &self.0.0
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Quoted and escaped, so that no name can forge a line in a log.
        write!(f, "pool {:?}", self.pool())?;
        self.0.1.as_ref().map_or(Ok(()), |lane| write!(f, " (lane {lane:?})"))
    }
}

/// A [`Reason`], and the facts behind it.
#[derive(Clone, Debug)]
pub(crate) enum Cause {
    Full(Bounds),
    KeyFull(KeyFull),
    Report(Box<Report>),
    Limit(Limit),
    Cancelled,
    ShutDown,
    SpawnFailed(SpawnError),
    ZeroPeriod,
}

/// A lane's bounds, and the places in it that no task is using.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    threads: u16,
    /// Whether `threads` is `max_running`, and not `max_threads`.
    is_capped: bool,
    capacity: u32,
    /// The target delay's limit on the queue, if that is the bound that was met, and otherwise 0.
    limit: u32,
    permits: u32,
    dead: u32,
    target: Nanos,
}

/// A bound that was reached, other than one on a lane's places.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit {
    of: Counted,
    value: usize,
    permits: u32,
    target: Nanos,
}

/// What a [`Limit`] counts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Counted {
    ForcedTasks,
    OverflowThreads,
    PendingTimers,
    Waiters,
}

/// The rule that keeps a key's task out of a lane that has room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyBound {
    /// The key has as many tasks waiting as there are places free.
    Share,
    /// Tasks that wait behind others of their own keys fill the queue's capacity.
    Capacity,
    /// The key's backlog is all that it could start within the target delay.
    Target,
    /// Under a lasting overload, the heavy keys have their part of the queue.
    Heavy,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyFull {
    bound: KeyBound,
    waiting: u32,
    capacity: u32,
    permits: u32,
    target: Nanos,
    retry_after: Nanos,
}

/// What [`Policy::AbortWithReport`](crate::Policy::AbortWithReport) adds to a refusal.
#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub(crate) cause: Cause,
    pub(crate) state: RunState,
    pub(crate) stats: Stats,
}

/// An `Option<Duration>` in half the room, which keeps an [`Error`](super::Error) within a cache line.
#[derive(Clone, Copy, Debug)]
struct Nanos(u64);

impl Nanos {
    #[inline]
    fn new(time: Option<Duration>) -> Self {
        Self(time.map_or(0, |time| time.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    fn get(self) -> Option<Duration> {
        (self.0 > 0).then(|| Duration::from_nanos(self.0))
    }
}

impl Bounds {
    #[inline]
    pub(crate) fn new(
        (max, cap): (usize, usize),
        capacity: usize,
        target: Option<Duration>,
    ) -> Self {
        let (threads, capacity, target) =
            (max.min(cap) as u16, capacity as u32, Nanos::new(target));
        Self { threads, is_capped: cap < max, capacity, limit: 0, permits: 0, dead: 0, target }
    }

    #[inline]
    pub(crate) fn at_limit(self, limit: Option<usize>) -> Self {
        Self { limit: limit.unwrap_or(0) as u32, ..self }
    }

    #[inline]
    pub(crate) fn set_aside(self, permits: usize, dead: usize) -> Self {
        Self { permits: permits as u32, dead: dead as u32, ..self }
    }

    /// What a plain pool with only live tasks would not have to say.
    fn particulars(self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.target.get(), self.limit) {
            (None, _) => {}
            (Some(target), 0) => write!(f, ", target_delay {target:?}")?,
            (Some(target), limit) => {
                write!(f, ", queue_limit {limit} for target_delay {target:?}")?
            }
        }
        unused_permits(f, self.permits)?;
        match self.dead {
            0 => Ok(()),
            dead => write!(
                f,
                "; cancelled or expired tasks hold {dead} of the places until a worker is free"
            ),
        }
    }
}

fn unused_permits(f: &mut fmt::Formatter<'_>, permits: u32) -> fmt::Result {
    if permits == 0 { Ok(()) } else { write!(f, "; unused permits hold {permits} of the places") }
}

impl fmt::Display for KeyFull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of its tasks are waiting", self.waiting)?;
        match (self.bound, self.target.get()) {
            (KeyBound::Target, Some(target)) => {
                write!(f, ", which is all that could start within target_delay {target:?}")?
            }
            (KeyBound::Heavy, Some(target)) => write!(
                f,
                ", and the busiest keys fill their part of the queue for target_delay {target:?}"
            )?,
            (bound, target) => {
                let why = match bound {
                    KeyBound::Capacity => "and the keys' backlogs fill",
                    _ => "which is its share of",
                };
                write!(f, ", {why} queue_capacity {}", self.capacity)?;
                target.map_or(Ok(()), |target| write!(f, "; target_delay {target:?}"))?;
            }
        }
        unused_permits(f, self.permits)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.of {
            Counted::ForcedTasks => "forced tasks",
            Counted::OverflowThreads => "overflow threads",
            Counted::PendingTimers => "pending timers",
            Counted::Waiters => "waiters",
        };
        write!(f, "at its limit of {} {what}", self.value)?;
        self.target.get().map_or(Ok(()), |target| write!(f, "; target_delay {target:?}"))?;
        unused_permits(f, self.permits)
    }
}

impl Limit {
    /// Adds what every refusal for want of room tells of its lane.
    pub(crate) fn note(&mut self, target: Option<Duration>, permits: usize) {
        (self.target, self.permits) = (Nanos::new(target), permits as u32);
    }
}

impl Cause {
    pub(crate) fn limit(of: Counted, value: usize) -> Self {
        Self::Limit(Limit { of, value, permits: 0, target: Nanos::new(None) })
    }

    pub(crate) fn key_full(
        lane: Bounds,
        bound: KeyBound,
        waiting: usize,
        retry_after: Option<Duration>,
    ) -> Self {
        let (Bounds { capacity, permits, target, .. }, retry_after) =
            (lane, Nanos::new(retry_after));
        Self::KeyFull(KeyFull {
            bound,
            waiting: waiting as u32,
            capacity,
            permits,
            target,
            retry_after,
        })
    }

    #[inline]
    pub(crate) fn reason(&self) -> Reason {
        match self {
            Self::Full(_) | Self::Limit(..) => Reason::Full,
            Self::KeyFull(_) => Reason::KeyFull,
            Self::Report(report) => report.cause.reason(),
            Self::Cancelled => Reason::Cancelled,
            Self::ShutDown => Reason::ShutDown,
            Self::SpawnFailed(_) => Reason::SpawnFailed,
            Self::ZeroPeriod => Reason::ZeroPeriod,
        }
    }

    /// How long the backlog of a full key will take, under a target delay.
    pub(crate) fn keys_retry_after(&self) -> Option<Duration> {
        match self {
            Self::KeyFull(key) => key.retry_after.get(),
            Self::Report(report) => report.cause.keys_retry_after(),
            _ => None,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full(bounds) => {
                let name = if bounds.is_capped { "max_running" } else { "max_threads" };
                write!(
                    f,
                    "is full ({name} {}, queue_capacity {}",
                    bounds.threads, bounds.capacity
                )?;
                bounds.particulars(f)?;
                f.write_str(")")
            }
            Self::KeyFull(key) => write!(f, "is full for this key ({key})"),
            Self::Report(report) => report.fmt(f),
            Self::Limit(limit) => write!(f, "is full ({limit})"),
            Self::Cancelled => f.write_str("had this key cancelled while the call waited for room"),
            Self::ShutDown => f.write_str("is shut down"),
            Self::SpawnFailed(_) => f.write_str("could not start a thread"),
            Self::ZeroPeriod => f.write_str("cannot repeat a task with a period of zero"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stats { threads, active, core_threads, max_threads, largest_threads, .. } = self.stats;
        let Stats { queued, queue_capacity, accepted, completed, rejected, .. } = self.stats;
        let subject = if self.cause.reason() == Reason::KeyFull { " for this key" } else { "" };
        write!(
            f,
            "is full{subject} (state {}; threads {threads}: active {active}, core {core_threads}, \
             max {max_threads}, largest {largest_threads}; queued {queued}, capacity {queue_capacity}",
            self.state
        )?;
        match &self.cause {
            Cause::Full(bounds) if bounds.is_capped => {
                write!(f, ", max_running {}", bounds.threads)?
            }
            _ => {}
        }
        write!(f, "; accepted {accepted}, completed {completed}, rejected {rejected}")?;
        match &self.cause {
            Cause::Full(bounds) => bounds.particulars(f)?,
            Cause::KeyFull(key) => write!(f, "; {key}")?,
            _ => {}
        }
        f.write_str(")")
    }
}
