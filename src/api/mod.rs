//! The public calls, and their documentation. Each is a thin layer over `pool`.

pub(crate) mod builder;
pub mod current;
pub(crate) mod enqueue;
pub(crate) mod executor;
pub(crate) mod future;
pub(crate) mod permit;
pub(crate) mod reconfigure;
#[cfg(feature = "tower")]
pub(crate) mod service;
pub(crate) mod task_builder;
pub(crate) mod thread_pool;
