//! Waiting for an [`Event`], and telling those who do.

use super::Pool;
use crate::lockfree::signal::Signal;
use crate::state::events::Event;
use crate::stats::RunState;
use crate::sync::{Arc, Deadline, SeqCst, fence};

/// An interest in one event.
pub(crate) struct Subscription {
    pool: Arc<Pool>,
    event: Event,
    signal: Arc<Signal>,
}

impl Subscription {
    pub(crate) fn new(pool: &Arc<Pool>, event: Event) -> Self {
        let signal = pool.events.of(event).subscribe();
        notify(pool, event);
        Self { pool: Arc::clone(pool), event, signal }
    }

    /// Fires once the event has come. `Idle` may have passed again by then.
    pub(crate) fn signal(&self) -> &Signal {
        &self.signal
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let _waker = self.pool.events.of(self.event).unsubscribe(&self.signal);
        notify(&self.pool, self.event);
    }
}

/// Wakes those who wait for `event`, if it has come. It must follow anything that can bring it
/// about.
#[inline(never)]
pub(super) fn notify(pool: &Pool, event: Event) {
    // ORDERING: pairs with itself, and with `notify_after_write`. Either we see the subscriber, or
    // the subscriber, which notifies after it has subscribed, sees what we did.
    fence(SeqCst);
    let listeners = pool.events.of(event);
    if listeners.has_listeners() && has_come(pool, event) {
        listeners.fire_all(|waiter| pool.guard(|| waiter.wake()));
    }
}

/// Notifies straight after a `SeqCst` write, which stands in for the fence.
#[inline]
pub(super) fn notify_after_write(pool: &Pool, event: Event) {
    if pool.events.of(event).has_listeners() {
        notify(pool, event);
    }
}

pub(crate) fn has_come(pool: &Pool, event: Event) -> bool {
    match event {
        Event::Idle => pool.admission.is_idle(|| pool.reserved.count() + pool.board.spare_claims()),
        Event::Shutdown => pool.state() >= RunState::Shutdown,
        Event::Stopped => pool.admission.was_stopped(),
        Event::Terminated => pool.state() == RunState::Terminated,
    }
}

/// Blocks until `event`, or until the deadline. False on time-out.
pub(super) fn wait_for(pool: &Arc<Pool>, event: Event, until: Deadline) -> bool {
    while !has_come(pool, event) {
        if !Subscription::new(pool, event).signal.wait(until) {
            return has_come(pool, event);
        }
    }
    true
}
