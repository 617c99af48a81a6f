//! How many threads a pool needs, and how long a queue.
//!
//! The two formulas here take figures that you know. With the feature `advice`, a running pool
//! measures them itself: see `Executor::advice`.
//!
//! ```
//! use std::time::Duration;
//! use ringpool::{Builder, sizing};
//!
//! // Tasks compute for 1 ms and wait for 4 ms, on four CPUs.
//! let threads = sizing::threads(4, 0.8)?;
//! // The pool serves 4,000 a second. For two seconds at a time, 5,000 a second arrive.
//! let capacity = sizing::queue_capacity(5000.0, 4000.0, Duration::from_secs(2))?;
//! assert_eq!((threads, capacity), (20, 2000));
//!
//! let pool = Builder::fixed(threads).queue_capacity(capacity).build()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "advice")]
mod advice;

use std::time::Duration;
use std::{error, fmt};

#[cfg(feature = "advice")]
pub use advice::{Advice, NoAdvice};

use crate::config::{MAX_PLACES, MAX_THREADS};

/// The threads that keep `cpus` busy: `cpus / (1 − blocking_share)`, to the nearest whole thread.
///
/// The share is the time that a task is blocked, over that plus its CPU time.
///
/// # Errors
/// If the share is not at least 0 and below 1, or no pool can have the result.
pub fn threads(cpus: usize, blocking_share: f64) -> Result<usize, OutOfRange> {
    let allowed = || format!("from 1 to {MAX_THREADS}");
    if !(1..=MAX_THREADS).contains(&cpus) {
        return Err(OutOfRange::new("cpus", cpus, allowed()));
    }
    if !(0.0..1.0).contains(&blocking_share) {
        return Err(OutOfRange::new("blocking_share", blocking_share, "at least 0 and below 1"));
    }
    let threads = (cpus as f64 / (1.0 - blocking_share)).round();
    if threads > MAX_THREADS as f64 {
        return Err(OutOfRange::new("cpus / (1 - blocking_share)", threads, allowed()));
    }
    Ok(threads as usize)
}

/// The queue that holds a burst: `(peak_per_second − served_per_second) × burst`, rounded up.
///
/// It is 0 if the pool keeps up with the peak.
///
/// # Errors
/// If a rate is not finite and at least 0, or no pool can have the result.
pub fn queue_capacity(
    peak_per_second: f64,
    served_per_second: f64,
    burst: Duration,
) -> Result<usize, OutOfRange> {
    /// More than binary fractions get wrong, as a share of the tasks that arrive.
    const ROUNDING_ERROR: f64 = 4.0 * f64::EPSILON;

    let rates = [("peak_per_second", peak_per_second), ("served_per_second", served_per_second)];
    for (name, rate) in rates {
        if !(0.0..f64::INFINITY).contains(&rate) {
            return Err(OutOfRange::new(name, rate, "finite and at least 0"));
        }
    }
    let excess = peak_per_second * (1.0 - ROUNDING_ERROR) - served_per_second;
    let places = (excess.max(0.0) * burst.as_secs_f64()).ceil();
    if places > MAX_PLACES as f64 {
        let name = "(peak_per_second - served_per_second) * burst";
        return Err(OutOfRange::new(name, places, format!("at most {MAX_PLACES}")));
    }
    Ok(places as usize)
}

/// A formula's input, or its result, is out of range. The text says which, and what is allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutOfRange {
    name: &'static str,
    value: String,
    allowed: String,
}

impl OutOfRange {
    fn new(name: &'static str, value: impl fmt::Debug, allowed: impl Into<String>) -> Self {
        Self { name, value: format!("{value:?}"), allowed: allowed.into() }
    }
}

impl fmt::Display for OutOfRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {}, but must be {}", self.name, self.value, self.allowed)
    }
}

impl error::Error for OutOfRange {}

#[cfg(all(test, not(ringpool_loom)))]
mod tests;
