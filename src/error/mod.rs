//! What can go wrong in building a pool, offering it a task or waiting for it.

mod cause;

use std::num::NonZero;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{error, fmt, io};

pub(crate) use cause::{Bounds, Cause, Counted, KeyBound, Report, Subject};

use crate::stats::Stats;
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
    /// The call was waiting for room when its key was [cancelled](crate::Keyed::cancel).
    Cancelled,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Full => "full",
            Self::ShutDown => "shut down",
            Self::SpawnFailed => "spawn failed",
            Self::ZeroPeriod => "zero period",
            Self::KeyFull => "key full",
            Self::Cancelled => "cancelled",
        })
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
    subject: Subject,
    cause: Cause,
    /// In nanoseconds, which keeps an [`Error`] within a cache line.
    retry_after: Option<NonZero<u64>>,
}

impl Rejected<()> {
    #[inline]
    pub(crate) fn new(subject: Subject, cause: Cause, retry_after: Option<Duration>) -> Self {
        let nanos = |wait: Duration| wait.as_nanos().try_into().unwrap_or(u64::MAX).max(1);
        let retry_after = retry_after.map(nanos).and_then(NonZero::new);
        Self { closure: Mutex::new(()), subject, cause, retry_after }
    }
}

impl<F> Rejected<F> {
    /// This refusal, for another closure.
    #[inline]
    pub(crate) fn with<G>(self, closure: G) -> Rejected<G> {
        Rejected {
            closure: Mutex::new(closure),
            subject: self.subject,
            cause: self.cause,
            retry_after: self.retry_after,
        }
    }

    /// Why the task was refused.
    pub fn reason(&self) -> Reason {
        self.cause.reason()
    }

    /// About how long the present backlog will take, if the pool or the key is full under a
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
        f.debug_struct("Rejected")
            .field("pool", &self.subject.pool())
            .field("cause", &self.cause)
            .finish()
    }
}

impl<F> fmt::Display for Rejected<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.subject, self.cause)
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
    /// It is behind the joiner's own task under an ordered [key](crate::Keyed), so the join could never
    /// end. The task still runs, unless its handle was [`cancel_on_drop`](crate::JoinHandle::cancel_on_drop).
    WouldDeadlock,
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
            Self::WouldDeadlock => f.write_str(
                "the task cannot start until the caller's task of the same key has ended",
            ),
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

    /// Whether the pool or the key was full, or the task expired: the cases for a 429 or a 503.
    /// The 429 is [`Reason::KeyFull`]. [`retry_after`](Self::retry_after) may say when to try again.
    pub fn is_overload(&self) -> bool {
        matches!(self.reason(), Some(Reason::Full | Reason::KeyFull))
            || matches!(self, Self::Join(JoinError::Expired))
    }

    /// A refusal's [`retry_after`](Rejected::retry_after), and `None` for a task that was accepted.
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

    /// This fault, said to be in a lane.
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
