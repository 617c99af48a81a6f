//! What can go wrong in building a pool, offering it a task or waiting for it.

use std::num::NonZero;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{error, fmt, io};

use crate::stats::{RunState, Stats};
use crate::util::panic::{Panic, PanicSink};

/// Why a pool refused a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Every place was taken.
    Full,
    /// The pool has been shut down.
    ShutDown,
    /// The task needed a new thread, which did not start.
    SpawnFailed,
    /// A [`Scheduler`](crate::Scheduler) was asked to repeat the task with a period of zero.
    ZeroPeriod,
    /// The task's [key](crate::Keyed) has its share of the places, though the pool has room.
    KeyFull,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Full => "full",
            Self::ShutDown => "shut down",
            Self::SpawnFailed => "spawn failed",
            Self::ZeroPeriod => "zero period",
            Self::KeyFull => "key full",
        })
    }
}

/// A [`Reason`], and the facts behind it.
#[derive(Clone, Debug)]
pub(crate) enum Cause {
    Full {
        threads: usize,
        capacity: usize,
        dead: DeadTasks,
    },
    /// With this many of the key's tasks waiting.
    KeyFull(usize),
    Report(Box<Report>),
    /// Some other bound was reached: what it counts, and its value.
    Limit(&'static str, usize),
    ShutDown,
    SpawnFailed(SpawnError),
    ZeroPeriod,
}

impl Cause {
    #[inline]
    pub(crate) fn reason(&self) -> Reason {
        match self {
            Self::Full { .. } | Self::Limit(..) => Reason::Full,
            Self::KeyFull(_) => Reason::KeyFull,
            Self::Report(report) => report.reason,
            Self::ShutDown => Reason::ShutDown,
            Self::SpawnFailed(_) => Reason::SpawnFailed,
            Self::ZeroPeriod => Reason::ZeroPeriod,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full { threads, capacity, dead } => {
                write!(f, "is full (max_threads {threads}, queue_capacity {capacity}{dead})")
            }
            Self::KeyFull(tasks) => {
                write!(f, "is full for this key ({tasks} of its tasks are waiting)")
            }
            Self::Report(report) if report.reason == Reason::KeyFull => {
                write!(f, "is full for this key ({report})")
            }
            Self::Report(report) => write!(f, "is full ({report})"),
            Self::Limit(what, limit) => write!(f, "is full (at its limit of {limit} {what})"),
            Self::ShutDown => f.write_str("is shut down"),
            Self::SpawnFailed(_) => f.write_str("could not start a thread"),
            Self::ZeroPeriod => f.write_str("cannot repeat a task with a period of zero"),
        }
    }
}

/// How many of a full pool's places are held by tasks that will never run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeadTasks(pub(crate) usize);

impl fmt::Display for DeadTasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => Ok(()),
            places => write!(
                f,
                "; cancelled or expired tasks hold {places} of the places until a worker is free"
            ),
        }
    }
}

/// Why a thread did not start. The error can be the user's own, and so can its destructor: dropping
/// this reports a panic there, and never unwinds.
#[derive(Clone)]
pub(crate) struct SpawnError(Arc<GuardedError>);

struct GuardedError {
    error: io::Error,
    panics: PanicSink,
}

impl SpawnError {
    pub(crate) fn new(error: io::Error, panics: &PanicSink) -> Self {
        Self(Arc::new(GuardedError { error, panics: panics.clone() }))
    }

    pub(crate) fn as_io(&self) -> &io::Error {
        &self.0.error
    }

    /// The error itself or, while it is shared, a copy of its kind and text.
    pub(crate) fn into_io(self) -> io::Error {
        match Arc::try_unwrap(self.0) {
            Ok(mut guarded) => guarded.take(),
            Err(shared) => io::Error::new(shared.error.kind(), shared.error.to_string()),
        }
    }
}

impl GuardedError {
    fn take(&mut self) -> io::Error {
        std::mem::replace(&mut self.error, io::ErrorKind::Other.into())
    }
}

impl Drop for GuardedError {
    fn drop(&mut self) {
        let error = self.take();
        self.panics.guard(|| drop(error));
    }
}

impl fmt::Debug for SpawnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_io().fmt(f)
    }
}

/// The figures that [`Policy::AbortWithReport`](crate::Policy::AbortWithReport) gives.
#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub(crate) reason: Reason,
    pub(crate) dead: DeadTasks,
    pub(crate) state: RunState,
    pub(crate) stats: Stats,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stats { threads, active, core_threads, max_threads, largest_threads, .. } = self.stats;
        let Stats { queued, queue_capacity, accepted, completed, rejected, .. } = self.stats;
        write!(
            f,
            "state {}; threads {threads}: active {active}, core {core_threads}, max {max_threads}, \
             largest {largest_threads}; queued {queued}, capacity {queue_capacity}; \
             accepted {accepted}, completed {completed}, rejected {rejected}{}",
            self.state, self.dead
        )
    }
}

/// A task that was refused, with its closure.
///
/// ```
/// use ringpool::{Builder, Reason};
///
/// let pool = Builder::single().name("mail").build()?;
/// pool.shutdown();
///
/// let refused = pool.submit(|| "sent").unwrap_err();
/// assert_eq!(refused.reason(), Reason::ShutDown);
/// assert_eq!(refused.reason().to_string(), "shut down");
/// assert_eq!(refused.to_string(), r#"pool "mail" is shut down"#);
/// assert_eq!(refused.into_inner()(), "sent");
/// # Ok::<(), ringpool::BuildError>(())
/// ```
#[doc(alias = "RejectedExecutionException")]
pub struct Rejected<F> {
    /// Never locked: the mutex only makes a closure that is not `Sync` safe to share.
    closure: Mutex<F>,
    pool: Arc<str>,
    cause: Cause,
    /// In nanoseconds, which keeps an [`Error`] within a cache line.
    retry_after: Option<NonZero<u64>>,
}

impl Rejected<()> {
    #[inline]
    pub(crate) fn new(pool: Arc<str>, cause: Cause, retry_after: Option<Duration>) -> Self {
        let nanos = |wait: Duration| wait.as_nanos().try_into().unwrap_or(u64::MAX).max(1);
        let retry_after = retry_after.map(nanos).and_then(NonZero::new);
        Self { closure: Mutex::new(()), pool, cause, retry_after }
    }
}

impl<F> Rejected<F> {
    /// The same refusal, for another closure.
    #[inline]
    pub(crate) fn with<G>(self, closure: G) -> Rejected<G> {
        Rejected {
            closure: Mutex::new(closure),
            pool: self.pool,
            cause: self.cause,
            retry_after: self.retry_after,
        }
    }

    /// Why the task was refused.
    pub fn reason(&self) -> Reason {
        self.cause.reason()
    }

    /// About how long the present backlog will take, if the pool is full and has a
    /// [`target_delay`](crate::Builder::target_delay). It suits a `Retry-After` header.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after.map(|nanos| Duration::from_nanos(nanos.get()))
    }

    /// The pool's figures, if its policy is [`AbortWithReport`](crate::Policy::AbortWithReport).
    pub fn report(&self) -> Option<&Stats> {
        match &self.cause {
            Cause::Report(report) => Some(&report.stats),
            _ => None,
        }
    }

    /// The closure, which has not run.
    pub fn into_inner(self) -> F {
        self.closure.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<F> fmt::Debug for Rejected<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected").field("pool", &self.pool).field("cause", &self.cause).finish()
    }
}

impl<F> fmt::Display for Rejected<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Quoted and escaped, so that no name can forge a line in a log.
        write!(f, "pool {:?} {}", self.pool, self.cause)
    }
}

impl<F> error::Error for Rejected<F> {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        match &self.cause {
            Cause::SpawnFailed(source) => Some(source.as_io()),
            _ => None,
        }
    }
}

/// Why a task gave no result.
#[derive(Debug)]
#[non_exhaustive]
#[doc(alias("ExecutionException", "CancellationException"))]
pub enum JoinError {
    /// It panicked.
    Panicked(Panic),
    /// It was cancelled before it started, or given up by its pool and then dropped.
    Cancelled,
    /// A rejection policy dropped it.
    Discarded,
    /// It did not start in time.
    Expired,
}

impl JoinError {
    /// Whether the task panicked.
    pub fn is_panic(&self) -> bool {
        matches!(self, Self::Panicked(_))
    }

    /// Whether it was cancelled. One that was discarded, or that expired, was not.
    pub fn is_cancelled(&self) -> bool {
        matches!(self, Self::Cancelled)
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panicked(panic) => write!(f, "the task panicked: {panic}"),
            Self::Cancelled => f.write_str("the task was cancelled before it started"),
            Self::Discarded => f.write_str("the task was discarded because its pool was full"),
            Self::Expired => f.write_str("the task expired before it could start"),
        }
    }
}

impl std::error::Error for JoinError {}

/// Why a task gave no result: it was refused, or it was accepted and did not complete.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The pool refused the task, whose closure has been dropped.
    Rejected(Rejected<()>),
    /// The pool accepted the task.
    Join(JoinError),
}

impl Error {
    /// Why the task was refused, if it was.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Rejected(rejected) => Some(rejected.reason()),
            Self::Join(_) => None,
        }
    }

    /// See [`Rejected::retry_after`].
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Rejected(rejected) => rejected.retry_after(),
            Self::Join(_) => None,
        }
    }
}

impl<F> From<Rejected<F>> for Error {
    fn from(rejected: Rejected<F>) -> Self {
        Self::Rejected(rejected.with(()))
    }
}

impl From<JoinError> for Error {
    fn from(error: JoinError) -> Self {
        Self::Join(error)
    }
}

/// Its kind is `Other`, and [`io::Error::downcast`] gives this error back.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// Its kind is `Other`, and [`io::Error::downcast`] gives this error back.
impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> Self {
        Self::other(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejected) => rejected.fmt(f),
            Self::Join(error) => error.fmt(f),
        }
    }
}

impl error::Error for Error {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        match self {
            Self::Rejected(rejected) => rejected.source(),
            Self::Join(error) => error.source(),
        }
    }
}

/// Why a wait for the pool ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WaitError {
    /// The time ran out.
    TimedOut,
    /// The caller is one of the pool's own threads, and would wait for itself.
    OwnThread,
}

impl fmt::Display for WaitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TimedOut => "timed out waiting for the pool",
            Self::OwnThread => "a pool's own thread cannot wait for the pool",
        })
    }
}

impl error::Error for WaitError {}

/// Why settings were refused, or why a pool could not start its threads.
#[derive(Debug)]
#[non_exhaustive]
#[doc(alias = "IllegalArgumentException")]
pub enum BuildError {
    /// A setting is out of range.
    #[non_exhaustive]
    Invalid {
        /// The name of the builder's method.
        setting: &'static str,
        /// What it was given.
        value: String,
        /// What it takes.
        allowed: String,
    },
    /// A thread asked for by [`prestart`](crate::Builder::prestart) did not start.
    Prestart(io::Error),
    /// The thread for [`on_slow_task`](crate::Builder::on_slow_task) did not start.
    Watchdog(io::Error),
}

impl BuildError {
    pub(crate) fn invalid(setting: &'static str, value: impl fmt::Debug, allowed: String) -> Self {
        Self::Invalid { setting, value: format!("{value:?}"), allowed }
    }

    /// The same fault, said to be in this lane.
    pub(crate) fn in_lane(mut self, lane: &str) -> Self {
        if let Self::Invalid { value, .. } = &mut self {
            *value = format!("{value} in lane {lane:?}");
        }
        self
    }

    /// Passes a `value` from `least` to `most`.
    pub(crate) fn check(
        setting: &'static str,
        value: usize,
        least: usize,
        most: usize,
    ) -> Result<(), Self> {
        if (least..=most).contains(&value) {
            return Ok(());
        }
        Err(Self::invalid(setting, value, format!("from {least} to {most}")))
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid { setting, value, allowed } => {
                write!(f, "{setting} is {value}, but must be {allowed}")
            }
            Self::Prestart(_) => f.write_str("prestart could not start a core thread"),
            Self::Watchdog(_) => f.write_str("on_slow_task could not start its thread"),
        }
    }
}

impl error::Error for BuildError {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        match self {
            Self::Invalid { .. } => None,
            Self::Prestart(source) | Self::Watchdog(source) => Some(source),
        }
    }
}
