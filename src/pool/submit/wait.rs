//! Joining the wait queue: as a task, as a future that wants a permit, or as a blocked thread.

use std::task::{Poll, Waker};
use std::time::Duration;

use super::acquire::{
    Decision, acquire_in_queue, acquire_quickly, decide, full, lacks_room, try_acquire,
};
use super::permit::{Permit, SubmitOptions};
use crate::config::{Growth, Idle};
use crate::error::Cause;
use crate::pool::finish::release;
use crate::pool::hand_over::{join, leave};
use crate::pool::notify::Subscription;
use crate::pool::role::{Role, caller_is};
use crate::pool::spawn::{grow, grow_by_one, start_in_background};
use crate::pool::watch::watch;
use crate::pool::{Executor, Pool};
use crate::state::admission::OnStart;
use crate::state::ctl::{Admit, MAX_WAITERS};
use crate::state::events::Event;
use crate::state::waiters::{Caller, Grant, Patience, Waiter};
use crate::sync::{self, Arc, Deadline};
use crate::task::{TaskRef, Timing};
use crate::util::time::Tick;

/// The least capacity at which a blocked thread is a [`Caller::Producer`], and how long its unpark
/// may be put off.
const LONG_QUEUE: usize = 64;
const LONGEST_DELAY: Duration = Duration::from_micros(500);

/// A thread spins this long before it joins. In a long queue it then goes on only if so many places
/// have come free, since otherwise it would spin through every task that it submits.
const PAUSE: Duration = Duration::from_micros(3);
const WORTH_A_PAUSE: usize = 16;

/// A permit taken in advance. Dropping it gives that back.
#[must_use]
pub(crate) struct Turn<'a> {
    executor: &'a Executor,
    patience: Patience,
}

impl<'a> Turn<'a> {
    pub(crate) fn take(executor: &'a Executor, patience: Patience) -> Result<Self, Cause> {
        let (lane, limits) = (executor.target(), executor.target().settings.limits());
        let is_impatient = patience == Patience::ForAStart;
        let bound = if is_impatient { limits.max + limits.capacity } else { MAX_WAITERS };
        lane.metrics.permit_is_provisional();
        let refusal = match executor.pool.admission.admit_ahead(bound) {
            Admit::Queue => return Ok(Self { executor, patience }),
            Admit::ShutDown => Cause::ShutDown,
            _ if is_impatient => full(executor, limits),
            _ => Cause::Limit("waiters", MAX_WAITERS),
        };
        lane.metrics.permit_is_settled();
        Err(refusal)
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

/// How a caller that must not block gets its task in.
pub(crate) enum Entry<'a> {
    Now(Permit<'a>),
    Later(Turn<'a>),
}

/// A permit, or else a turn. It waits for no hook, no factory's thread and no room.
#[inline]
pub(crate) fn enter(executor: &Executor, patience: Patience) -> Result<Entry<'_>, Cause> {
    match acquire_quickly(executor, 0) {
        Some(permit) => Ok(Entry::Now(permit)),
        None => enter_slowly(executor, patience),
    }
}

fn enter_slowly(executor: &Executor, patience: Patience) -> Result<Entry<'_>, Cause> {
    let (pool, lane) = (&executor.pool, executor.target());
    let (limits, is_patient) = (lane.settings.limits(), patience != Patience::ForAStart);
    if is_patient && lane.waiters.len() > 0 {
        return Turn::take(executor, patience).map(Entry::Later);
    }
    let starts_at_once = !pool.hooks.delays_starts() && !pool.retry.starts_fail();
    match decide(executor, limits, if starts_at_once { OnStart::Reserve } else { OnStart::Decline })
    {
        Decision::Now(Ok(permit)) => return Ok(Entry::Now(permit)),
        Decision::Now(Err(Cause::Full { .. })) if is_patient => {}
        Decision::Now(Err(failed @ Cause::SpawnFailed(_))) => {
            if !lacks_room(pool, &failed) {
                return Err(failed);
            }
            if !is_patient {
                return acquire_in_queue(executor, limits.capacity)
                    .map(Entry::Now)
                    .map_err(|_| failed);
            }
        }
        Decision::Now(Err(cause)) => return Err(cause),
        Decision::Later(_) => {
            // As for any other task, a pool below core starts a thread even if one is idle.
            if pool.options.growth == Growth::QueueFirst
                && !pool.retry.starts_fail()
                && pool.admission.ctl().started() > 0
            {
                start_in_background(pool, |_| limits.core);
            }
        }
    }
    Turn::take(executor, patience).map(Entry::Later)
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
        turn.join(Waiter::Caller(Arc::clone(&grant)));
        Ok(Self { executor: executor.clone(), grant: Some(grant) })
    }

    fn grant(&self) -> &Grant {
        self.grant.as_ref().expect("the answer has not been taken")
    }

    /// The answer if it has come. If not, it leaves the queue.
    fn end(&mut self) -> Option<Result<(), Cause>> {
        let (pool, lane, grant) = (&self.executor.pool, self.executor.target(), self.grant.take()?);
        if grant.claim() {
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
        if let Some(Ok(())) = self.end() {
            drop(Permit::granted(&self.executor));
        }
    }
}

/// Waits for a permit, as a future. `waiter` keeps its turn between polls.
pub(crate) fn poll_acquire<'a>(
    executor: &'a Executor,
    waiter: &mut Option<PermitWaiter>,
    waker: &Waker,
) -> Poll<Result<Permit<'a>, Cause>> {
    let waiting = match waiter {
        Some(waiting) => waiting,
        None => match Permit::provisional(executor, |it| acquire_quickly(it, 0).ok_or(())) {
            Ok(permit) => return Poll::Ready(Ok(permit)),
            Err(()) => waiter.insert(PermitWaiter::join(executor, Caller::Other)?),
        },
    };
    if !waiting.grant().answered.poll(waker) {
        return Poll::Pending;
    }
    let answer = waiter.take().and_then(|mut waiter| waiter.end()).expect("it has been answered");
    Poll::Ready(answer.map(|()| Permit::granted(executor)))
}

/// Waits for a permit, as a thread.
pub(crate) fn wait_for_permit(executor: &Executor, timeout: Duration) -> Result<Permit<'_>, Cause> {
    let (pool, lane) = (&executor.pool, executor.target());
    if timeout.is_zero() || caller_is(pool, Role::Starting) {
        return try_acquire(executor);
    }
    let caller = match lane.settings.limits().capacity {
        _ if caller_is(pool, Role::Worker) => Caller::Worker,
        LONG_QUEUE.. => Caller::Producer,
        _ => Caller::Other,
    };
    if lane.waiters.len() == 0 {
        match try_acquire(executor) {
            Err(cause) if lacks_room(pool, &cause) => {}
            decided => return decided,
        }
    }
    let until = sync::deadline_after(timeout);
    if pool.options.idle != Idle::Park && lane.waiters.len() == 0 {
        sync::spin(PAUSE, || false);
        pool.admission.refresh();
        let spare = if caller == Caller::Producer { WORTH_A_PAUSE } else { 0 };
        if let Some(permit) = acquire_quickly(executor, spare) {
            return Ok(permit);
        }
    }
    let mut waiter = PermitWaiter::join(executor, caller)?;
    let grant = waiter.grant();
    match caller {
        Caller::Worker => wait_unless_deadlocked(pool, grant, until),
        Caller::Producer => {
            grant.answered.wait(sync::deadline_after(timeout.min(LONGEST_DELAY)));
            // If this thread has woken by itself, the list may still name it.
            if !grant.take_wakes_soon() && lane.waiters.has_unwoken() {
                lane.waiters.wake_unwoken();
            }
            grant.answered.wait(until);
        }
        Caller::Other => _ = grant.answered.wait(until),
    }
    match waiter.end() {
        Some(answer) => answer.map(|()| Permit::granted(executor)),
        // It is refused only if the pool is full now, or cannot start the thread that it needs.
        None => try_acquire(executor),
    }
}

/// Room is made by workers, so they must not all wait for it. When all are blocked, one gives up.
fn wait_unless_deadlocked(pool: &Arc<Pool>, grant: &Grant, until: Deadline) {
    pool.workers.block();
    loop {
        let deadlock = Subscription::new(pool, Event::Deadlock);
        if grant.answered.subscribe() {
            return;
        }
        if pool.workers.unblock_if_all(pool.admission.ctl().threads()) {
            if !grant.take_blocked() {
                // A giver has taken this worker off the count as well.
                pool.workers.block();
            }
            return;
        }
        if !deadlock.signal().subscribe() && !sync::park(until) {
            if grant.take_blocked() {
                pool.workers.unblock();
            }
            return;
        }
    }
}
