//! The settings that are fixed for a pool's life.

use std::sync::Arc;

use super::limits::Growth;

/// How a worker with nothing to do waits for the next task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Idle {
    /// One worker spins for up to 50 µs before it sleeps, but only while spinning has been paying
    /// off. A pool with no work uses no CPU.
    #[default]
    Adaptive,
    /// Never spins, and neither does `join`.
    Park,
    /// One worker with nothing to do spins until it has. That takes a whole CPU, and starts tasks
    /// soonest.
    Spin,
}

/// Each field is the builder's method of that name.
#[derive(Debug)]
pub(crate) struct Options {
    pub(crate) name: Arc<str>,
    pub(crate) growth: Growth,
    pub(crate) prestart: bool,
    pub(crate) idle: Idle,
    pub(crate) force_limit: usize,
    pub(crate) stack_size: Option<usize>,
}
