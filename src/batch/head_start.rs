//! The pause before a worker runs a queued task of its own batch.
//!
//! While it runs one task it cannot hand on the result of another. So if results are wanted as they
//! come, it first leaves the task to a worker that should be on its way.

use std::time::Duration;

use crate::sync::{self, Deadline};

const LENGTH: Duration = Duration::from_millis(10);

pub(super) enum HeadStart {
    NotGiven,
    Until(Deadline),
}

impl HeadStart {
    /// Blocks until the thread is unparked, and says so, or until the head start is over.
    pub(super) fn wait(&mut self) -> bool {
        let until = match *self {
            Self::NotGiven => sync::deadline_after(LENGTH),
            Self::Until(until) => until,
        };
        *self = Self::Until(until);
        sync::park(until)
    }
}
