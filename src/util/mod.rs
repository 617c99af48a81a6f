//! Small tools that know nothing of tasks: CPU affinity, catching panics, spinning, and time.

pub(crate) mod affinity;
pub(crate) mod panic;
pub(crate) mod spin;
pub(crate) mod time;
