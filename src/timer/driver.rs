//! The timer thread: it sleeps until a timer is due, and puts it in the pool's line. It runs no
//! task, and waits for no room and no start hook.

use std::time::Duration;

use super::queue::TimerQueue;
use crate::config::Idle;
use crate::error::Cause;
use crate::pool::submit::line_up_timer;
use crate::pool::watch::retry_monitor;
use crate::sync;
use crate::util::time::Tick;

/// Under `Idle::Spin`, how long before a due time a sleep is set to end. Linux lets one overrun by
/// 50 µs, to merge wake-ups, and then takes a moment to run the thread. What is left is spun away.
const LEAD: Duration = Duration::from_micros(140);

/// How long timers are held back when the line itself is at its limit.
const PAUSE: Duration = Duration::from_millis(100);

/// Hands timers to the pool as they fall due, until the queue is closed.
pub(super) fn work(queue: &TimerQueue) {
    let spins = queue.executor.pool.options.idle == Idle::Spin;
    let lead = if spins { LEAD } else { Duration::ZERO };
    while let Some(due) = queue.watch() {
        let now = Tick::now();
        let left = due.since(now);
        if left.is_zero() {
            hand_over(queue, now);
        } else if left > lead {
            let wake = due.deadline().map(|due| due - lead);
            sync::park(sync::earlier(wake, retry_monitor(&queue.executor.pool)));
        } else {
            sync::spin(left, || due.has_passed());
        }
    }
}

fn hand_over(queue: &TimerQueue, now: Tick) {
    // The spot comes first, so that no timer is taken that the pool would refuse.
    match line_up_timer(&queue.executor) {
        Ok(spot) => {
            if let Some((key, task)) = queue.take_due(now) {
                spot.send_existing(task);
                queue.has_handed_over(key);
            }
        }
        // That closes the queue.
        Err(Cause::ShutDown) => {}
        Err(_) => _ = sync::park(now.after(PAUSE).deadline()),
    }
}
