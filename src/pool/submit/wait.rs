//! Waiting in line for a place, as a future or as a blocked thread.

use std::cell::Cell;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use super::direct::{NoPlace, acquire_quickly};
use super::entry::{Ask, WaitsAs, enter, provisional_now, try_place};
use super::options::SubmitOptions;
use super::permit::{Permit, Place, Reservation};
use crate::config::{Idle, Policy};
use crate::dispatch::{Id, Kind};
use crate::error::{Cause, JoinError};
use crate::pool::desk::Visit;
use crate::pool::parts::{Dispatcher, Taken, Waiter};
use crate::pool::role::{caller, must_not_wait};
use crate::pool::spawn::start_in_background;
use crate::pool::{Executor, Pool};
use crate::state::bell::Bell;
use crate::state::producers::Producers;
use crate::sync::{self, Arc, Deadline};

/// The longest that a producer's wake-up is put off.
const LONGEST_DELAY: Duration = Duration::from_micros(500);

/// A thread spins this long before it joins a direct pool's line. In a long queue it then goes on only if
/// so many places have come free, since otherwise it would spin through every task that it submits.
const PAUSE: Duration = Duration::from_micros(3);
const WORTH_A_PAUSE: usize = 16;

sync::thread_local! {
    /// Whether this thread's last pause as a producer was worth it.
    static PAUSE_PAID: Cell<bool> = const { Cell::new(false) };
}

/// A future's spot in line. Dropping it leaves the line, or gives back a place that has come for it.
pub(crate) struct Spot {
    executor: Executor,
    /// `None` once the answer has been taken.
    entry: Option<Id>,
}

impl Spot {
    pub(super) fn new(executor: &Executor, entry: Id) -> Self {
        Self { executor: executor.clone(), entry: Some(entry) }
    }

    /// Drops a spot whose entry has been answered.
    fn forget(spot: &mut Option<Self>) {
        if let Some(mut spot) = spot.take() {
            spot.entry = None;
        }
    }

    /// Whether the job that waits here has been accepted.
    pub(crate) fn poll_accepted(&mut self, waker: &Waker) -> Poll<Result<(), Cause>> {
        let (id, mut waiter) = (self.entry.expect("it has not been answered"), future(waker));
        let answer = ready!(Visit::to(&self.executor.pool).run(|it| it.poll(id, &mut waiter)));
        self.entry = None;
        Poll::Ready(answer)
    }

    /// Leaves the line. True if it was a job that waited here, and that has been accepted.
    pub(crate) fn leave(&mut self) -> bool {
        let (Some(id), pool) = (self.entry.take(), &self.executor.pool) else { return false };
        let (was_accepted, taken) = Visit::to(pool).run(|dispatcher| {
            let was_accepted = dispatcher.was_accepted(id);
            let removed = if was_accepted { None } else { dispatcher.withdraw(id) };
            (was_accepted, removed.map(|removed| Taken::from(removed.job)))
        });
        if let Some(Taken { task, .. }) = taken {
            task.abandon(JoinError::Cancelled, &pool.hooks.panics);
        }
        was_accepted
    }
}

impl Drop for Spot {
    fn drop(&mut self) {
        self.leave();
    }
}

fn future(waker: &Waker) -> Option<Waiter> {
    Some(Waiter::Future(waker.clone()))
}

/// Polls an entry that has no job. In a direct pool its place is handed out, so that using it takes no lock.
fn poll_place(
    dispatcher: &mut Dispatcher,
    id: Id,
    waiter: &mut Option<Waiter>,
) -> Poll<Result<Place, Cause>> {
    ready!(dispatcher.poll(id, waiter))?;
    let is_direct = dispatcher.hand_out(id);
    Poll::Ready(Ok(if is_direct { Place::Provisional } else { Place::Entry(id) }))
}

/// Waits for a task's place, as a future that is sure to be polled. `spot` keeps its turn between polls.
pub(crate) fn poll_acquire<'a>(
    executor: &'a Executor,
    spot: &mut Option<Spot>,
    waker: &Waker,
) -> Poll<Result<Permit<'a>, Cause>> {
    poll_for(executor, Kind::Task, spot, waker)
}

/// Waits for a place to keep for later.
pub(crate) fn poll_reserve(
    executor: &Executor,
    spot: &mut Option<Spot>,
    waker: &Waker,
) -> Poll<Result<Reservation, Cause>> {
    poll_for(executor, Kind::Permit, spot, waker).map(|it| it?.set_aside().ok_or(Cause::ShutDown))
}

/// Like [`poll_reserve`], for a tower service. `None` if it has answered a wake-up too late, and has
/// lost its spot.
#[cfg(feature = "tower")]
pub(crate) fn poll_service(
    executor: &Executor,
    spot: &mut Option<Spot>,
    waker: &Waker,
) -> Option<Poll<Result<Reservation, Cause>>> {
    let polled = match spot.as_ref().and_then(|spot| spot.entry) {
        None => poll_for(executor, Kind::Service, spot, waker),
        Some(id) => {
            let mut waiter = future(waker);
            let polled = Visit::to(&executor.pool).for_the_place_of(id).run(|dispatcher| {
                dispatcher.service_answers(id).then(|| poll_place(dispatcher, id, &mut waiter))
            });
            if !matches!(polled, Some(Poll::Pending)) {
                Spot::forget(spot);
            }
            polled?.map_ok(|place| Permit::new(executor, place))
        }
    };
    Some(polled.map(|permit| permit?.set_aside().ok_or(Cause::ShutDown)))
}

fn poll_for<'a>(
    executor: &'a Executor,
    kind: Kind,
    spot: &mut Option<Spot>,
    waker: &Waker,
) -> Poll<Result<Permit<'a>, Cause>> {
    let known = spot.as_ref().and_then(|spot| spot.entry);
    if let Some(permit) = known.is_none().then(|| provisional_now(executor)).flatten() {
        return Poll::Ready(Ok(permit));
    }
    let mut waiter = future(waker);
    let (id, polled) = match known {
        Some(id) => (id, Visit::to(&executor.pool).run(|it| poll_place(it, id, &mut waiter))),
        None => {
            let ask = Ask::in_line(kind, WaitsAs::Future);
            enter(executor, SubmitOptions::DEFAULT, ask, |it, id| {
                (id, poll_place(it, id, &mut waiter))
            })
            .map_err(NoPlace::into_cause)?
        }
    };
    if polled.is_pending() {
        spot.get_or_insert_with(|| Spot::new(executor, id));
    } else {
        Spot::forget(spot);
    }
    polled.map_ok(|place| Permit::new(executor, place))
}

/// Whether `cause` only means that the threads there are have enough to do. A pool that cannot grow
/// is as full as one that may not.
pub(super) fn lacks_room(pool: &Pool, cause: &Cause) -> bool {
    match cause {
        Cause::Full(_) | Cause::KeyFull(_) => true,
        Cause::SpawnFailed(_) => pool.admission.ctl().started() > 0,
        _ => false,
    }
}

/// Waits for a place for a task of a batch, as a thread.
pub(crate) fn wait_for_permit(executor: &Executor) -> Result<Permit<'_>, Cause> {
    let options = SubmitOptions::NO_SHED;
    if let Some(permit) = acquire_quickly(executor, 0)
        .or_else(|| keep_pace(executor, Some(&Policy::Wait(Duration::MAX))))
    {
        return Ok(permit);
    }
    match try_place(executor, options, Kind::Task) {
        Err(cause) if lacks_room(&executor.pool, &cause) => {
            wait(executor, options, Duration::MAX, cause)
        }
        decided => decided,
    }
}

/// Whether the caller is an outside thread that feeds a long queue.
fn is_producer(executor: &Executor) -> bool {
    executor.target().queue_limit() > Producers::LONG_QUEUE && !caller(&executor.pool).is_inside()
}

/// A direct permit for a producer that is in a flood. To take each place as it comes free would pull the
/// workers' cache lines for every task, so it pauses unless several are free.
pub(super) fn keep_pace<'a>(executor: &'a Executor, policy: Option<&Policy>) -> Option<Permit<'a>> {
    let (pool, ctl) = (&executor.pool, executor.pool.admission.ctl());
    let waits = policy.map_or(executor.target().settings.waits(), Policy::waits);
    if !waits
        || !PAUSE_PAID.with(Cell::get)
        || !ctl.is_direct()
        || ctl.threads() < pool.limits().max
    {
        return None;
    }
    pool.admission.refresh();
    acquire_quickly(executor, WORTH_A_PAUSE).or_else(|| acquire_after_pause(executor))
}

fn acquire_after_pause(executor: &Executor) -> Option<Permit<'_>> {
    let pool = &executor.pool;
    let is_futile = pool.board.notice().has_waiters || !pool.admission.ctl().is_direct();
    if is_futile || pool.options.idle == Idle::Park {
        return None;
    }
    sync::spin(PAUSE, || false);
    pool.admission.refresh();
    let is_producer = is_producer(executor);
    let permit = acquire_quickly(executor, if is_producer { WORTH_A_PAUSE } else { 0 });
    PAUSE_PAID.with(|paid| paid.set(is_producer && permit.is_some()));
    permit
}

/// Waits for a place as a thread that has just been refused for `cause`.
pub(super) fn wait<'a>(
    executor: &'a Executor,
    options: SubmitOptions<'_>,
    timeout: Duration,
    cause: Cause,
) -> Result<Permit<'a>, Cause> {
    let (pool, until) =
        (&executor.pool, sync::earlier(sync::deadline_after(timeout), options.start_by));
    if sync::time_left(until).is_zero() || must_not_wait(pool) {
        return Err(cause);
    }
    if let Some(permit) = options.key.is_none().then(|| acquire_after_pause(executor)).flatten() {
        return Ok(permit);
    }
    if pool.retry.starts_fail() && pool.admission.ctl().is_managed() && caller(pool).is_inside() {
        // An old failure must not have it refused for a deadlock that a thread could end.
        start_in_background(pool, pool.admission.ctl().threads() + 1);
    }
    match wait_in_line(executor, options, until) {
        // While starts fail, it is refused only if it cannot start the thread that it needs.
        Err(Cause::Full(_)) if pool.retry.starts_fail() => try_place(executor, options, Kind::Task),
        answer => answer.map(|place| Permit::new(executor, place)),
    }
}

fn wait_in_line(
    executor: &Executor,
    options: SubmitOptions<'_>,
    until: Deadline,
) -> Result<Place, Cause> {
    let (pool, bell) = (&executor.pool, Arc::new(Bell::for_this_thread()));
    // At first a producer wakes by itself, so that whoever gives it a place may put off the wake-up.
    let soon =
        is_producer(executor).then(|| sync::earlier(until, sync::deadline_after(LONGEST_DELAY)));
    let as_waiter = if soon.is_some() { Waiter::Producer } else { Waiter::Thread };
    let (mut waiter, ask) =
        (Some(as_waiter(Arc::clone(&bell))), Ask::in_line(Kind::Task, WaitsAs::Thread));
    let (id, mut polled) =
        enter(executor, options, ask, |it, id| (id, poll_place(it, id, &mut waiter)))
            .map_err(NoPlace::into_cause)?;
    if let (Some(soon), Poll::Ready(Ok(Place::Provisional))) = (soon, &polled) {
        // Its place came too quickly for it to sleep. If it went on, it would spin through every task.
        if !pool.has_room_for_a_batch() {
            pool.producers.wake_behind(Arc::clone(&bell), pool.queue.len());
            bell.wait(soon, drop);
        }
    }
    let mut wake = soon.unwrap_or(until);
    loop {
        if let Poll::Ready(answer) = polled {
            return answer;
        }
        bell.wait(std::mem::replace(&mut wake, until), drop);
        let (is_over, mut waiter) =
            (sync::time_left(until).is_zero(), Some(Waiter::Thread(Arc::clone(&bell))));
        polled = Visit::to(pool).run(|dispatcher| {
            if is_over {
                dispatcher.give_up(id);
            }
            poll_place(dispatcher, id, &mut waiter)
        });
    }
}
