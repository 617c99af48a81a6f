//! Small tools that know nothing of tasks: catching panics, spinning, and time.

pub(crate) mod panic;
pub(crate) mod spin;
pub(crate) mod time;
