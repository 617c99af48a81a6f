//! One taking of the dispatcher's lock.

use std::time::Duration;

use super::books::Books;
use crate::config::Idle;
use crate::dispatch::Id;
use crate::pool::Pool;
use crate::pool::chores::{Chores, Starter};
use crate::pool::parts::Dispatcher;
use crate::pool::role::{Role, caller_is};
use crate::state::board::Gauges;
use crate::sync::{self, MutexGuard};
use crate::task::Job;
use crate::util::time::Tick;

/// In a flood of tiny tasks, a thread that finds the lock taken stays away for this long. The holder then
/// takes many steps in a row, with the dispatcher in its cache.
const STAY_AWAY: Duration = Duration::from_micros(5);

/// What a visit needs before its step.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Needs {
    Nothing,
    /// A permit, for an entry that may be about to take a place or join a line.
    Place,
    /// A permit for this entry, unless it has a place already.
    #[cfg_attr(not(feature = "tower"), expect(dead_code))]
    PlaceFor(Id),
    /// To know that it uses up a wake-up, being a worker that has found a task on the board.
    Task,
}

/// One taking of the dispatcher's lock.
#[derive(Clone, Copy)]
#[must_use]
pub(crate) struct Visit<'a> {
    pool: &'a Pool,
    now: Tick,
    needs: Needs,
    needs_managing: bool,
    starter: Starter,
}

impl<'a> Visit<'a> {
    #[inline]
    pub(crate) fn to(pool: &'a Pool) -> Self {
        Self::at(pool, Tick::now())
    }

    /// For a caller that has just read the clock, or else gives [`Tick::START`] and starts and ends no task.
    #[inline]
    pub(in crate::pool) fn at(pool: &'a Pool, now: Tick) -> Self {
        Self { pool, now, needs: Needs::Nothing, needs_managing: false, starter: Starter::Monitor }
    }

    #[inline]
    pub(in crate::pool) fn started_by(self, starter: Starter) -> Self {
        Self { starter, ..self }
    }

    /// For events that may give out a place, or a spot in line.
    #[inline]
    pub(in crate::pool) fn for_a_place(self) -> Self {
        Self { needs: Needs::Place, starter: Starter::Caller, ..self }
    }

    /// Has the pool be managed first, if the events are about a key or a cap.
    #[inline]
    pub(in crate::pool) fn managing(self, needs_managing: bool) -> Self {
        Self { needs_managing, ..self }
    }

    /// For events that may give a place to an entry that holds no permit.
    #[cfg(feature = "tower")]
    pub(in crate::pool) fn for_the_place_of(self, entry: Id) -> Self {
        Self { needs: Needs::PlaceFor(entry), starter: Starter::Caller, ..self }
    }

    /// For a worker that may have been woken for the task that it is about to take.
    #[inline]
    pub(in crate::pool) fn for_a_task(self) -> Self {
        Self { needs: Needs::Task, ..self }
    }

    /// Has `events` happen. They must run no user code.
    #[inline]
    pub(crate) fn run<R>(self, events: impl FnOnce(&mut Dispatcher) -> R) -> R {
        debug_assert!(self.needs != Needs::Task, "a worker's visit is a routine one");
        self.run_on(self.lock(), events)
    }

    /// Like [`run`](Self::run), for tasks that come, start or end. In a calm pool it takes a short step.
    #[inline(always)]
    pub(in crate::pool) fn run_routine<R>(self, events: impl FnOnce(&mut Dispatcher) -> R) -> R {
        let (pool, mut books) = (self.pool, self.lock());
        if self.needs == Needs::Task {
            books.worker_has_come(pool);
        }
        if !books.is_calm(pool) {
            return self.run_on(books, events);
        }
        let (result, workers_to_wake) = books.settle_calmly(pool, self.now, events);
        let Some(workers_to_wake) = workers_to_wake else {
            self.run_on(books, |_| ());
            return result;
        };
        drop(books);
        (0..workers_to_wake).for_each(|_| pool.workers.wake_one());
        if pool.board.is_nudged() {
            self.leave(&mut Chores::default());
        }
        result
    }

    #[inline(never)]
    fn run_on<R>(
        self,
        books: MutexGuard<'_, Books>,
        events: impl FnOnce(&mut Dispatcher) -> R,
    ) -> R {
        let mut chores = Chores::default();
        let result = self.step(books, &mut chores, events);
        self.leave(&mut chores);
        result
    }

    /// Has `confirm` count a new thread, and returns the task of the waiter whom that makes room for. As
    /// in Java, a thread that was started for a task then runs that task, and not the oldest in the ring.
    pub(in crate::pool) fn add_thread<R>(self, confirm: impl FnOnce() -> R) -> (R, Option<Job>) {
        let (books, mut chores) = (self.lock(), Chores::default());
        let result = confirm();
        chores.first_task = Some(None);
        self.step(books, &mut chores, |_| ());
        let first = chores.first_task.take().flatten();
        self.leave(&mut chores);
        (result, first)
    }

    /// Has a step taken, here or by whoever has the lock. Returns the threads that it wanted, if here.
    pub(in crate::pool) fn nudge(self) -> usize {
        if !self.pool.admission.ctl().is_managed() {
            return self.ask_for_a_step();
        }
        let mut chores = Chores::default();
        self.step(self.lock(), &mut chores, |_| ());
        self.leave(&mut chores)
    }

    /// A nudge that only tries the lock.
    pub(super) fn ask_for_a_step(self) -> usize {
        self.pool.board.nudge();
        self.leave(&mut Chores::default())
    }

    #[inline(always)]
    fn lock(self) -> MutexGuard<'a, Books> {
        let (pool, mutex) = (self.pool, &self.pool.desk.books);
        if pool.options.idle == Idle::Park || !pool.admission.ctl().is_managed() {
            return mutex.lock();
        }
        let is_flood = pool.board.is_flood();
        let books =
            sync::lock_with_backoff(mutex, if is_flood { STAY_AWAY } else { Duration::ZERO });
        if !is_flood {
            // Another core has probably had these last. To ask for all at once saves waiting for each in turn.
            sync::prefetch_whole(&*books);
            for (id, lane) in pool.lanes.iter().enumerate().take(4) {
                books.dispatcher.prefetch_lane(id);
                sync::prefetch_whole::<Gauges>(&lane.gauges);
            }
        }
        books
    }

    /// Has a managed pool that needs no managing be direct again.
    pub(super) fn become_direct(self) {
        let (pool, mut chores) = (self.pool, Chores::default());
        let mut books = self.lock();
        let claims = books.dispatcher.claims();
        if books.dispatcher.could_be_direct() && books.claim(pool, claims) {
            books.settle(pool, self.now, &mut chores, Dispatcher::become_direct);
            // Only now, or a newcomer could get into the ring ahead of the tasks that were queued.
            pool.admission.set_managed(false);
        }
        drop(books);
        self.leave(&mut chores);
    }

    /// Takes the steps that were asked for while the lock was held, and does the chores.
    #[inline]
    fn leave(self, chores: &mut Chores) -> usize {
        let (pool, mut starter) = (self.pool, self.starter);
        while let Some(books) = pool.board.is_nudged().then(|| pool.desk.books.try_lock()).flatten()
        {
            pool.board.take_nudge();
            if starter == Starter::Nobody && !caller_is(pool, Role::Monitor) {
                starter = Starter::Monitor;
            }
            Self::to(pool).step(books, chores, |_| ());
            chores.wake_threads(pool);
        }
        chores.run(pool, starter);
        chores.threads_wanted
    }

    #[inline]
    fn step<R>(
        self,
        mut books: MutexGuard<'_, Books>,
        chores: &mut Chores,
        events: impl FnOnce(&mut Dispatcher) -> R,
    ) -> R {
        if self.needs_managing && !books.dispatcher.is_managed() {
            self.pool.admission.set_managed(true);
            books.dispatcher.become_managed();
        }
        match self.needs {
            Needs::Nothing | Needs::Task => {}
            Needs::PlaceFor(entry) if books.dispatcher.has_place(entry) => {}
            Needs::Place | Needs::PlaceFor(_) => books.claim_one_more(self.pool),
        }
        let lacks_time = self.now == Tick::START && books.dispatcher.needs_the_time();
        books.settle(self.pool, if lacks_time { Tick::now() } else { self.now }, chores, events)
    }
}
