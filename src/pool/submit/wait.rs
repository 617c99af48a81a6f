//! Joining the wait queue: as a task, as a future that wants a permit, or as a blocked thread.

use std::cell::Cell;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::acquire::{acquire_quickly, full, lacks_room, try_acquire};
use super::permit::{Permit, SubmitOptions};
use crate::config::Idle;
use crate::error::Cause;
use crate::lockfree::signal::{self, Signal};
use crate::pool::current::{is_in_lane, while_blocked};
use crate::pool::demand::{deadlock_at, may_grow};
use crate::pool::finish::release;
use crate::pool::hand_over::{claim, join, leave};
use crate::pool::lane::Lane;
use crate::pool::notify::{Subscription, notify_after_write};
use crate::pool::permits::take_ahead;
use crate::pool::role::{holds_up_tasks, must_not_wait};
use crate::pool::spawn::{grow, grow_by_one};
use crate::pool::watch::watch;
use crate::pool::{Executor, Pool};
use crate::state::ctl::{Admit, MAX_WAITERS};
use crate::state::events::Event;
use crate::state::waiters::{Caller, Grant, Patience, Waiter};
use crate::sync::{self, Arc, Deadline};
use crate::task::{TaskRef, Timing};
use crate::util::time::Tick;

/// The least queue limit at which a blocked thread is a [`Caller::Producer`], and how long its unpark
/// may be put off.
const LONG_QUEUE: usize = 64;
const LONGEST_DELAY: Duration = Duration::from_micros(500);

/// A thread spins this long before it joins. In a long queue it then goes on only if so many places
/// have come free, since otherwise it would spin through every task that it submits.
const PAUSE: Duration = Duration::from_micros(3);
const WORTH_A_PAUSE: usize = 16;

sync::thread_local! {
    /// Whether this thread's last pause as a producer was worth it.
    static PAUSE_PAID: Cell<bool> = const { Cell::new(false) };
}

/// A permit taken in advance. Dropping it gives that back.
#[must_use]
pub(crate) struct Turn<'a> {
    executor: &'a Executor,
    patience: Patience,
}

impl<'a> Turn<'a> {
    pub(crate) fn take(executor: &'a Executor, patience: Patience) -> Result<Self, Cause> {
        let limits = executor.target().limits();
        let is_impatient = patience == Patience::ForAStart;
        let bound = if is_impatient { limits.max + limits.capacity } else { MAX_WAITERS };
        Err(match take_ahead(&executor.pool, executor.target(), bound) {
            Admit::Queue => return Ok(Self { executor, patience }),
            Admit::ShutDown => Cause::ShutDown,
            _ if is_impatient => full(executor, limits),
            _ => Cause::Limit("waiters", MAX_WAITERS),
        })
    }

    /// Has the task that `make` returns wait for room. Its standing must be `Waiting`.
    pub(crate) fn send<R>(
        self,
        options: SubmitOptions<'_>,
        make: impl FnOnce(Timing) -> (TaskRef, R),
    ) -> R {
        let timing = options.timing(self.executor, true);
        let (task, receipt) = make(timing);
        if timing.expires != Tick::NEVER {
            watch(&self.executor.pool, task.clone());
        }
        let patience = self.patience;
        self.join(Waiter::Task { task, timing, patience });
        receipt
    }

    fn join(self, waiter: Waiter) {
        let (pool, lane, patience) = (&self.executor.pool, self.executor.target(), self.patience);
        std::mem::forget(self);
        join(pool, lane, waiter);
        // While starts fail, one who would otherwise be refused still tries, at once.
        let faces_refusal = || match patience {
            Patience::ForAStart => lane.waiters.len() > 0,
            Patience::WhileThreadsExist => pool.admission.ctl().threads() == 0,
            Patience::Endless => false,
        };
        if pool.retry.starts_fail() && faces_refusal() {
            grow_by_one(pool);
        }
        grow(pool);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        release(&self.executor.pool, self.executor.target());
    }
}

/// A caller in the wait queue. Dropping it leaves the queue, or gives back a permit that has come.
pub(crate) struct PermitWaiter {
    executor: Executor,
    /// `None` once the answer has been taken.
    grant: Option<Arc<Grant>>,
}

impl PermitWaiter {
    fn join(executor: &Executor, caller: Caller) -> Result<Self, Cause> {
        let turn = Turn::take(executor, Patience::WhileThreadsExist)?;
        let grant = Arc::new(Grant::new(caller));
        if caller == Caller::Reserver {
            executor.target().reserved.begin_waiting();
            notify_after_write(&executor.pool, Event::Idle);
        }
        turn.join(Waiter::Caller(Arc::clone(&grant)));
        Ok(Self { executor: executor.clone(), grant: Some(grant) })
    }

    fn grant(&self) -> &Grant {
        self.grant.as_ref().expect("the answer has not been taken")
    }

    /// The answer if it has come. If not, it leaves the queue.
    fn end(&mut self) -> Option<Result<(), Cause>> {
        let (pool, lane, grant) = (&self.executor.pool, self.executor.target(), self.grant.take()?);
        if claim(pool, lane, &grant) {
            let _waker = grant.answered.close();
            leave(pool, lane);
            return None;
        }
        let (is_answered, _waker) = grant.answered.close();
        is_answered.then(|| grant.answer())
    }
}

impl Drop for PermitWaiter {
    fn drop(&mut self) {
        let reserves = self.grant.as_ref().is_some_and(|grant| grant.reserves());
        match self.end() {
            Some(Ok(())) if reserves => drop(Permit::take_reserved(&self.executor)),
            Some(Ok(())) => drop(Permit::granted(&self.executor)),
            _ => {}
        }
    }
}

/// Waits for a permit, as a future that is sure to be polled. `waiter` keeps its turn between polls.
pub(crate) fn poll_acquire<'a>(
    executor: &'a Executor,
    waiter: &mut Option<PermitWaiter>,
    waker: &Waker,
) -> Poll<Result<Permit<'a>, Cause>> {
    if let Some(permit) = waiter.is_none().then(|| provisional_now(executor)).flatten() {
        return Poll::Ready(Ok(permit));
    }
    poll_grant(executor, Caller::Other, waiter, waker).map_ok(|()| Permit::granted(executor))
}

/// Waits for a permit that is set aside, as any future.
pub(crate) fn poll_reserve(
    executor: &Executor,
    waiter: &mut Option<PermitWaiter>,
    waker: &Waker,
) -> Poll<Result<(), Cause>> {
    if let Some(permit) = waiter.is_none().then(|| provisional_now(executor)).flatten() {
        return Poll::Ready(permit.set_aside().then_some(()).ok_or(Cause::ShutDown));
    }
    poll_grant(executor, Caller::Reserver, waiter, waker)
}

fn provisional_now(executor: &Executor) -> Option<Permit<'_>> {
    let acquire = |executor| {
        acquire_quickly(executor, 0).or_else(|| {
            executor.pool.admission.refresh();
            acquire_quickly(executor, 0)
        })
    };
    Permit::provisional(executor, |executor| acquire(executor).ok_or(())).ok()
}

fn poll_grant(
    executor: &Executor,
    caller: Caller,
    waiter: &mut Option<PermitWaiter>,
    waker: &Waker,
) -> Poll<Result<(), Cause>> {
    let waiting = match waiter {
        Some(waiting) => waiting,
        None => waiter.insert(PermitWaiter::join(executor, caller)?),
    };
    if !waiting.grant().answered.poll(waker) {
        return Poll::Pending;
    }
    Poll::Ready(waiter.take().and_then(|mut waiter| waiter.end()).expect("it has been answered"))
}

/// Waits for a permit, as a thread.
pub(crate) fn wait_for_permit(executor: &Executor, timeout: Duration) -> Result<Permit<'_>, Cause> {
    let (pool, lane) = (&executor.pool, executor.target());
    if timeout.is_zero() || must_not_wait(pool) {
        return try_acquire(executor);
    }
    let caller = match lane.queue_limit() {
        _ if holds_up_tasks(pool) => Caller::Worker,
        LONG_QUEUE.. => Caller::Producer,
        _ => Caller::Other,
    };
    // In a flood, to take each place as it comes free would pull the workers' cache lines for every
    // task. So a producer pauses unless several are free.
    if caller == Caller::Producer && PAUSE_PAID.with(Cell::get) && !may_grow(pool) {
        pool.admission.refresh();
        let permit = acquire_quickly(executor, WORTH_A_PAUSE);
        if let Some(permit) = permit.or_else(|| acquire_after_pause(executor, caller)) {
            return Ok(permit);
        }
    }
    if lane.waiters.len() == 0 {
        match try_acquire(executor) {
            Err(cause) if lacks_room(pool, &cause) => {}
            decided => return decided,
        }
    }
    let until = sync::deadline_after(timeout);
    if let Some(permit) = acquire_after_pause(executor, caller) {
        return Ok(permit);
    }
    // Room in a lane is made by its own running tasks, so they must not all wait for it.
    let own = lane.shared.as_ref().filter(|_| is_in_lane(lane)).map(|shared| &shared.share);
    let caller = match own {
        Some(share) if !share.block(lane.settings.limits().max) => return try_acquire(executor),
        Some(_) => Caller::WorkerOfLane,
        None => caller,
    };
    let mut waiter = PermitWaiter::join(executor, caller)
        .inspect_err(|_| own.into_iter().for_each(|share| share.unblock()))?;
    let grant = waiter.grant();
    match caller {
        Caller::Worker | Caller::WorkerOfLane => {
            wait_unless_deadlocked(pool, &grant.answered, || grant.take_blocked(), until)
        }
        Caller::Producer => wait_as_producer(lane, grant, until),
        Caller::Other | Caller::Reserver => _ = grant.answered.wait(until),
    }
    match waiter.end() {
        Some(answer) => answer.map(|()| Permit::granted(executor)),
        // It is refused only if the pool is full now, or cannot start the thread that it needs.
        None => try_acquire(executor),
    }
}

fn acquire_after_pause(executor: &Executor, caller: Caller) -> Option<Permit<'_>> {
    if executor.pool.options.idle == Idle::Park || executor.target().waiters.len() > 0 {
        return None;
    }
    sync::spin(PAUSE, || false);
    executor.pool.admission.refresh();
    let is_producer = caller == Caller::Producer;
    let permit = acquire_quickly(executor, if is_producer { WORTH_A_PAUSE } else { 0 });
    PAUSE_PAID.with(|paid| paid.set(is_producer && permit.is_some()));
    permit
}

/// At first the thread wakes by itself, so that whoever answers it may put off the unpark.
pub(super) fn wait_as_producer(lane: &Lane, grant: &Grant, until: Deadline) {
    let soon = sync::earlier(until, sync::deadline_after(LONGEST_DELAY));
    let was_answered = grant.answered.subscribe();
    if !was_answered {
        grant.answered.wait(soon);
    } else if grant.answer().is_ok() && !lane.has_room_for_a_batch() {
        // It was too quick to be asleep. If it went on, it would spin through every task.
        lane.waiters.wake_later(signal::Waiter::Thread(sync::current_thread()));
        sync::park(soon);
    }
    // If this thread has woken by itself, the list may still name it.
    if (was_answered || !grant.take_wakes_soon()) && lane.waiters.has_unwoken() {
        lane.waiters.wake_unwoken();
    }
    grant.answered.wait(until);
}

/// Room is made by workers, so they must not all wait for it. When all are blocked, one gives up.
///
/// `take_blocked` says whether it falls to the caller to take itself off the count of blocked workers.
pub(super) fn wait_unless_deadlocked(
    pool: &Arc<Pool>,
    signal: &Signal,
    take_blocked: impl Fn() -> bool,
    until: Deadline,
) {
    while_blocked(pool, || {
        pool.workers.block();
        loop {
            let deadlock = Subscription::new(pool, Event::Deadlock);
            if signal.subscribe() {
                break;
            }
            if pool.workers.unblock_if_all(deadlock_at(pool)) {
                if !take_blocked() {
                    // A giver has taken this worker off the count as well.
                    pool.workers.block();
                }
                return;
            }
            if !deadlock.signal().subscribe() && !sync::park(until) {
                break;
            }
        }
        if take_blocked() {
            pool.workers.unblock();
        }
    });
}
