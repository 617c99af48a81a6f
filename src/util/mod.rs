//! Small tools that know nothing of tasks: CPU affinity, catching panics, spinning, time.

pub(crate) mod affinity;
pub(crate) mod panic;
pub(crate) mod spin;
pub(crate) mod static_ref;
pub(crate) mod time;
