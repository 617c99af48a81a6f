//! What a visit to the dispatcher leaves to be done once its lock has been let go.

use std::cell::{Cell, RefCell};
use std::task::Waker;

use super::Pool;
use super::notify::notify;
use super::parts::Parts;
use super::watch::{ask_for_threads, wake_monitor};
use crate::dispatch::{Effect, Id};
use crate::error::{Cause, JoinError};
use crate::state::bell::Bell;
use crate::state::events::Event;
use crate::stats::Fate;
use crate::sync::{self, Arc};
use crate::task::{Claimed, Job, NoValue, Task};

/// How deep wakers and destructors may nest, each freeing the place that the next is woken for.
const MAX_DEPTH: u8 = 8;

sync::thread_local! {
    static DEPTH: Cell<u8> = const { Cell::new(0) };
}

sync::thread_local! {
    /// What was too deep to do, for the level above.
    static PUT_OFF: RefCell<Vec<(Arc<Pool>, Vec<Chore>)>> = const { RefCell::new(Vec::new()) };
}

/// Who starts the threads that a visit finds lacking. That calls the user's factory, and takes time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Starter {
    Caller,
    Monitor,
    /// The caller sees to it afterwards, in a way of its own.
    Nobody,
}

#[derive(Default)]
pub(super) struct Chores {
    pub(super) workers_to_wake: usize,
    pub(super) threads_wanted: usize,
    pub(super) has_new_alarm: bool,
    /// Whether the dispatcher holds fewer permits for tasks than it did.
    pub(super) has_released: bool,
    /// Set for a new thread, which takes the first job that would have gone to the ring.
    pub(super) first_task: Option<Option<Job>>,
    /// Threads to wake, and how many tasks are queued ahead of each that is a producer.
    pub(super) bells: Vec<(Arc<Bell>, usize)>,
    /// All that may run user code.
    pub(super) list: Vec<Chore>,
}

pub(super) enum Chore {
    Wake(Waker),
    Refuse(Claimed, Cause),
    /// See [`Effect::Cancel`] and [`Effect::Late`].
    Cancel(Claimed, usize),
    Late(Job, usize, Id),
    /// A waiter's task has been accepted in this lane.
    Accepted(usize),
    /// A lane's gauges have moved: by so many waiters, and so many permits.
    Gauges(usize, isize, isize),
    Dispose(Effect<Parts>),
}

impl Chores {
    #[inline]
    pub(super) fn wake_threads(&mut self, pool: &Pool) {
        (0..std::mem::take(&mut self.workers_to_wake)).for_each(|_| pool.workers.wake_one());
        if !self.bells.is_empty() {
            self.bells.drain(..).for_each(|(bell, ahead)| pool.producers.wake_behind(bell, ahead));
        }
    }

    #[inline]
    pub(super) fn run(&mut self, pool: &Pool, starter: Starter) {
        self.wake_threads(pool);
        if self.has_new_alarm {
            wake_monitor(pool);
        }
        if self.has_released {
            permit_is_back(pool);
        }
        match starter {
            _ if !pool.lacks_threads(self.threads_wanted) => {}
            Starter::Caller => (pool.upcalls.grow)(&pool.shared(), self.threads_wanted),
            Starter::Monitor => ask_for_threads(pool),
            Starter::Nobody => {}
        }
        if !self.list.is_empty() {
            run_user_code(pool, std::mem::take(&mut self.list));
        }
    }
}

/// Tells those who wait for the pool to be idle, or to end, that a permit has been returned.
pub(super) fn permit_is_back(pool: &Pool) {
    if pool.events.of(Event::Idle).has_listeners() {
        notify(pool, Event::Idle);
    }
    // ORDERING: the `SeqCst` release pairs with the fence in `Worker::leave_or_wait`. Either we see
    // the shutdown, or a worker that has seen it sees the permit back.
    if !pool.admission.ctl().is_running() {
        pool.workers.notify_one();
    }
}

fn run_user_code(pool: &Pool, list: Vec<Chore>) {
    let (depth, mut list) = (DEPTH.with(Cell::get), Some(list));
    if depth >= MAX_DEPTH {
        let _ = PUT_OFF
            .try_with(|later| later.borrow_mut().extend(Some(pool.shared()).zip(list.take())));
    }
    let Some(list) = list else { return };
    DEPTH.with(|it| it.set(depth.saturating_add(1)));
    list.into_iter().for_each(|chore| chore.run(pool));
    let put_off = || PUT_OFF.try_with(|later| later.borrow_mut().pop()).ok().flatten();
    while let Some((pool, list)) = (depth + 1 == MAX_DEPTH).then(put_off).flatten() {
        list.into_iter().for_each(|chore| chore.run(&pool));
    }
    DEPTH.with(|it| it.set(depth));
}

impl Chore {
    fn run(self, pool: &Pool) {
        let panics = &pool.hooks.panics;
        match self {
            Self::Wake(waker) => pool.guard(|| waker.wake()),
            Self::Refuse(task, Cause::Cancelled) => task.abandon(JoinError::Cancelled, panics),
            Self::Refuse(task, cause) => task.abandon(NoValue::Refused(cause.into()), panics),
            Self::Cancel(task, lane) => {
                pool.lanes[lane].metrics.task_bypassed(Fate::Cancelled);
                task.abandon(JoinError::Cancelled, panics);
            }
            Self::Late(job, lane, id) => {
                pool.lanes[lane].metrics.task_bypassed(Fate::Returned);
                let stand_in = pool.late.lock().remove(&id).expect("it has a stand-in");
                stand_in.send(Task::new(job, pool.shared()));
            }
            Self::Accepted(lane) => pool.lanes[lane].metrics.task_queued(),
            Self::Gauges(lane, waiting, permits) => {
                let lane = &pool.lanes[lane];
                lane.metrics.waiting_changed(waiting);
                lane.metrics.reserved_changed(permits);
                lane.metrics.queue_limit_is(lane.queue_limit());
            }
            Self::Dispose(litter) => pool.guard(|| drop(litter)),
        }
    }
}
