//! Threads and futures that wait for one event, and are all woken together, in no order.

use super::signal::{Signal, Waiter};
use super::stack::Stack;
use crate::sync::{Arc, AtomicUsize, Relaxed};

/// Whoever brings the event about, subscribes or unsubscribes must then check for the event, after
/// a `SeqCst` fence, and [`fire_all`](Self::fire_all) if it has come.
#[derive(Default)]
pub(crate) struct Broadcast {
    signals: Stack<Arc<Signal>>,
    subscribers: AtomicUsize,
    /// How many have unsubscribed since `signals` was last swept.
    closed: AtomicUsize,
}

impl Broadcast {
    #[inline]
    pub(crate) fn has_listeners(&self) -> bool {
        !self.signals.is_empty()
    }

    pub(crate) fn subscribe(&self) -> Arc<Signal> {
        let signal = Arc::new(Signal::new());
        self.subscribers.fetch_add(1, Relaxed);
        self.signals.push(Arc::clone(&signal));
        signal
    }

    /// Returns the subscriber's waker, to be dropped.
    pub(crate) fn unsubscribe(&self, signal: &Signal) -> Waiter {
        let (_, waiter) = signal.close();
        let others = self.subscribers.fetch_sub(1, Relaxed) - 1;
        // Closed signals would pile up while the event does not come.
        if self.closed.fetch_add(1, Relaxed) >= others {
            self.closed.store(0, Relaxed);
            for open in self.signals.take_all().into_iter().filter(|signal| !signal.is_closed()) {
                self.signals.push(open);
            }
        }
        waiter
    }

    pub(crate) fn fire_all(&self, wake: impl Fn(Waiter)) {
        for signal in self.signals.take_all() {
            if let Ok(waiter) = signal.fire() {
                wake(waiter);
            }
        }
    }
}
