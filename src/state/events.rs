//! Those who wait for something other than room. All who wait for one event are woken together.

use crate::lockfree::broadcast::Broadcast;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    /// The pool holds no task.
    Idle,
    /// The pool has been shut down, in either way.
    Shutdown,
    Stopped,
    Terminated,
}

/// Indexed by `Event`.
#[derive(Default)]
pub(crate) struct Events([Broadcast; Event::Terminated as usize + 1]);

impl Events {
    #[inline]
    pub(crate) fn of(&self, event: Event) -> &Broadcast {
        &self.0[event as usize]
    }
}
