//! What a visit to the dispatcher leaves to be done once its lock has been let go.

use std::cell::{Cell, RefCell};
use std::task::Wake;

use super::Pool;
use super::notify::notify;
use super::parts::{Parts, Waiter};
use super::watch::{ask_for_threads, wake_monitor};
use crate::dispatch::Effect;
use crate::error::{Cause, JoinError};
use crate::state::bell::Bell;
use crate::state::events::Event;
use crate::state::producers::Producers;
use crate::sync::{self, Arc};
use crate::task::{Claimed, Job, NoValue};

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
    pub(super) list: Vec<Chore>,
}

pub(super) enum Chore {
    Ring(Arc<Bell>),
    Wake(Waiter, usize),
    Refuse(Claimed, Cause),
    /// A waiter's task has been accepted in this lane.
    Accepted(usize),
    /// A lane's gauges have moved: by so many waiters, and so many permits.
    Gauges(usize, isize, isize),
    Dispose(Effect<Parts>),
}

impl Chores {
    #[inline]
    pub(super) fn run(self, pool: &Pool, starter: Starter) {
        (0..self.workers_to_wake).for_each(|_| pool.workers.wake_one());
        if self.has_new_alarm {
            wake_monitor(pool);
        }
        if self.has_released {
            permit_is_back(pool);
        }
        let list = if self.list.is_empty() { self.list } else { wake_threads(pool, self.list) };
        match starter {
            _ if !pool.lacks_threads(self.threads_wanted) => {}
            Starter::Caller => (pool.upcalls.grow)(&pool.shared(), self.threads_wanted),
            Starter::Monitor => ask_for_threads(pool),
            Starter::Nobody => {}
        }
        if !list.is_empty() {
            run_user_code(pool, list);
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

/// Does the chores that run no user code, and so cannot be held up. Returns the others.
fn wake_threads(pool: &Pool, mut list: Vec<Chore>) -> Vec<Chore> {
    list.retain(|chore| {
        match chore {
            Chore::Ring(bell) => bell.wake_by_ref(),
            &Chore::Wake(Waiter::Producer(ref thread), ahead) if ahead >= Producers::LONG_QUEUE => {
                pool.producers.wake_later(thread.clone(), ahead)
            }
            Chore::Wake(Waiter::Producer(thread) | Waiter::Thread(thread), _) => thread.unpark(),
            _ => return true,
        }
        false
    });
    list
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
            Self::Wake(Waiter::Future(waker), _) => pool.guard(|| waker.wake()),
            Self::Refuse(task, Cause::Cancelled) => {
                task.abandon(JoinError::Cancelled, panics).publish(panics)
            }
            Self::Refuse(task, cause) => {
                task.abandon(NoValue::Refused(cause.into()), panics).publish(panics)
            }
            Self::Accepted(lane) => pool.lanes[lane].metrics.task_queued(),
            Self::Gauges(lane, waiting, permits) => {
                let lane = &pool.lanes[lane];
                lane.metrics.waiting_changed(waiting);
                lane.metrics.reserved_changed(permits);
                lane.metrics.queue_limit_is(lane.queue_limit());
            }
            Self::Dispose(litter) => pool.guard(|| drop(litter)),
            Self::Ring(_) | Self::Wake(..) => unreachable!("threads have been woken"),
        }
    }
}
