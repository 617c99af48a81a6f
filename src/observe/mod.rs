//! What a pool tells its user: hooks, figures, and the context that follows a task.

mod facade;
pub(crate) mod hooks;
pub(crate) mod metrics;
pub(crate) mod propagate;
#[cfg(feature = "advice")]
pub(crate) mod sampler;
#[cfg(feature = "tracing")]
mod tracing;
