//! Joining the pool's wait queues, and notifying those in them.

use std::cell::Cell;
use std::ptr;

use super::Pool;
use crate::lockfree::signal::{Signal, Waiter};
use crate::lockfree::wait_queue::WaitQueue;
use crate::state::waiters::Event;
use crate::stats::RunState;
use crate::sync::{self, Arc, Deadline, SeqCst, fence};

sync::thread_local! {
    /// The queue for which this thread is running a waker.
    static WAKING: Cell<*const WaitQueue> = const { Cell::new(ptr::null()) };
}

/// A position in one of the wait queues. Dropping it passes on any notification that it had.
pub(crate) struct Waiting {
    pool: Arc<Pool>,
    event: Event,
    signal: Arc<Signal>,
    is_redeemed: bool,
    keeps_permit: bool,
}

impl Waiting {
    pub(crate) fn new(pool: &Arc<Pool>, event: Event, at_front: bool) -> Self {
        let waiting = Self::quietly(pool, event, at_front);
        notify(pool, event);
        waiting
    }

    /// The caller must `notify` before it waits.
    pub(super) fn quietly(pool: &Arc<Pool>, event: Event, at_front: bool) -> Self {
        let signal = pool.waiters.of(event).join(at_front);
        Self { pool: Arc::clone(pool), event, signal, is_redeemed: false, keeps_permit: false }
    }

    /// Fires when this waiter is notified.
    pub(crate) fn signal(&self) -> &Signal {
        &self.signal
    }

    /// Keeps a permit from callers that do not wait. Only for a waiter that is sure to answer.
    pub(crate) fn keep_permit(&mut self) {
        if !std::mem::replace(&mut self.keeps_permit, true) {
            self.pool.waiters.add_kept();
        }
    }

    /// Leaves in order to take a permit, so the notification is not passed on.
    pub(super) fn redeem(mut self) {
        self.is_redeemed = true;
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let (pool, queue) = (&self.pool, self.pool.waiters.of(self.event));
        if self.keeps_permit {
            pool.waiters.remove_kept();
        }
        let was_notified = self.signal.is_fired();
        let _waker = queue.leave(&self.signal);
        if self.is_redeemed {
            return;
        }
        if ptr::eq(WAKING.with(Cell::get), queue) {
            // A waker has dropped its future. The call that ran it goes on notifying; to do so here
            // would take stack for every waiter.
            // ORDERING: stands in for the fence in `notify`.
            fence(SeqCst);
        } else {
            notify(pool, self.event);
        }
        if self.event == Event::Room && !was_notified {
            // Leaving may have swept the queue, and hidden a waiter from another such call.
            break_deadlock(pool);
        }
    }
}

/// Notifies those whose wait is over. It must follow anything that can bring `event` about.
#[inline(never)]
pub(super) fn notify(pool: &Pool, event: Event) {
    // ORDERING: pairs with itself, and with `notify_if_waited_for`. Either we see the waiter, or
    // the waiter, which notifies after it has joined, sees what we did.
    fence(SeqCst);
    pool.waiters.of(event).serve(|| available(pool, event), |waiter| wake(pool, event, waiter));
}

/// The same, straight after a `SeqCst` write, which stands in for the fence.
#[inline]
pub(super) fn notify_if_waited_for(pool: &Pool, event: Event) {
    if pool.waiters.of(event).has_uncalled() {
        notify(pool, event);
    }
}

/// Room is made by workers. If every one of them is blocked, has those who wait for it try again.
pub(super) fn break_deadlock(pool: &Pool) {
    // ORDERING: pairs with the fence in `Workers::block`.
    fence(SeqCst);
    if all_blocked_but(pool, 0) {
        pool.waiters.of(Event::Room).call_everyone(|waiter| wake(pool, Event::Room, waiter));
        notify(pool, Event::Room);
    }
}

/// Counts the calling worker as blocked, and says whether every worker now is.
pub(super) fn block_worker(pool: &Pool) -> bool {
    pool.workers.block() >= pool.admission.ctl().threads() as isize
}

/// Whether every worker is blocked, apart from this many that are known not to be.
pub(super) fn all_blocked_but(pool: &Pool, workers: isize) -> bool {
    let threads = pool.admission.ctl().threads().max(1);
    pool.workers.blocked() + workers >= threads as isize
}

/// Blocks until `event`, or until the deadline. False on time-out.
pub(super) fn wait_for(pool: &Arc<Pool>, event: Event, until: Deadline) -> bool {
    while available(pool, event) == 0 {
        if !Waiting::new(pool, event, false).signal.wait(until) {
            return available(pool, event) > 0;
        }
    }
    true
}

fn wake(pool: &Pool, event: Event, waiter: Waiter) {
    let outer = WAKING.with(|waking| waking.replace(pool.waiters.of(event)));
    pool.guard(|| waiter.wake());
    WAKING.with(|waking| waking.set(outer));
}

/// How many of those who wait for `event` can stop.
fn available(pool: &Pool, event: Event) -> usize {
    let for_all = match event {
        Event::Room => return available_permits(pool),
        Event::Idle => pool.admission.is_idle(),
        Event::Shutdown => pool.state() >= RunState::Shutdown,
        Event::Stopped => pool.admission.was_stopped(),
        Event::Terminated => pool.state() == RunState::Terminated,
    };
    if for_all { usize::MAX } else { 0 }
}

fn available_permits(pool: &Pool) -> usize {
    let load = pool.admission.load();
    if !load.ctl.is_running() {
        return usize::MAX;
    }
    let mut limits = pool.limits();
    if load.ctl.started() > 0 && pool.threads.starts_fail() {
        limits.max = 0;
    }
    let available = load.ctl.available(load.in_flight, limits);
    if available < limits.capacity / 4 && pool.waiters.all_are_batching() { 0 } else { available }
}
