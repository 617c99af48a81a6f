//! What a service feels: requests arrive in an open loop, and are answered, refused or dropped.
//!
//! [`traffic`] sends the requests to one of the [`servers`], and [`log`] says what became of them.
//! [`shed`], [`lanes`] and [`keys`] are the scenarios. Tasks sleep rather than compute, so that
//! four threads can work at once on any machine.

pub mod cost;
pub mod keys;
pub mod lanes;
pub mod log;
mod servers;
pub mod shed;
mod traffic;

use std::time::Duration;

/// The threads that run tasks, in every contender.
const THREADS: usize = 4;

/// The mean time of an ordinary task.
const TASK: Duration = Duration::from_millis(1);
