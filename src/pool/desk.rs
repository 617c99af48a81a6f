//! The dispatcher's lock, and the seam between the dispatcher and the lock-free path.
//!
//! A [`Visit`] takes the lock, gives the dispatcher one step, posts the outcome on the board, lets go, and
//! then does the [`Chores`]. Three rules tie the two sides together:
//!
//! 1. **Places.** In a direct pool the dispatcher holds a permit for each place that an entry has or waits
//!    for, taken *before* it decides. So a newcomer's one count already leaves room for everybody in line.
//!    In a managed pool `ctl` turns newcomers away, and one permit keeps the last thread from retiring.
//! 2. **News.** Whoever frees a direct place reads the board afterwards, and [`nudge`]s the dispatcher if it
//!    is watching. A step that begins to watch is followed by another, which sees what that thread missed.
//! 3. **No waiting.** In a direct pool a nudge only tries the lock. If that fails, the holder takes the step.

use super::Pool;
use super::chores::{Chore, Chores, Starter};
use super::parts::{Awaited, Dispatcher, Parts, Picked, Sleeper, Taken};
use super::role::{Role, caller_is};
use crate::dispatch::{Direct, Effect, Ends, Figures, Id, Outlook, Rules, Wait, World};
use crate::lockfree::stack::Stack;
use crate::observe::metrics::Metrics;
use crate::state::board::Notice;
use crate::sync::{Mutex, MutexGuard};
use crate::task::{Job, Standing, Tombstone};
use crate::util::time::Tick;

pub(super) struct Desk {
    locked: Mutex<Locked>,
    /// Threads that have blocked, which the dispatcher has not heard of yet.
    sleepers: Stack<Wait<Sleeper>>,
}

struct Locked {
    dispatcher: Dispatcher,
    /// The permits that it holds, and those of them that are for no task.
    claimed: usize,
    spare: usize,
    /// What was last posted.
    notice: Notice,
    /// False once a managed pool has been seen to have no direct place, after which it can get none.
    may_have_direct: bool,
}

/// What a visit needs before its step.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Needs {
    Nothing,
    /// A permit, for an entry that may be about to take a place or join a line.
    Place,
    /// A permit for this entry, unless it has a place already.
    PlaceFor(Id),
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

impl Desk {
    pub(super) fn new(rules: Rules) -> Self {
        let dispatcher = Dispatcher::new(rules);
        let may_have_direct = !dispatcher.is_managed();
        let notice = Notice::default();
        let locked = Locked { dispatcher, claimed: 0, spare: 0, notice, may_have_direct };
        Self { locked: Mutex::new(locked), sleepers: Stack::default() }
    }
}

/// Has the dispatcher take a step, since something has changed that it cannot see happen.
#[inline(never)]
pub(crate) fn nudge(pool: &Pool) {
    Visit::to(pool).nudge();
}

/// Follows the `SeqCst` write that has freed a direct place.
#[inline]
pub(super) fn place_is_free(pool: &Pool) {
    if pool.board.notice().watches_places {
        nudge(pool);
    }
}

/// Tells the dispatcher of direct tasks that have ended or expired under a target delay.
pub(super) fn report_ends(pool: &Pool, ends: Ends) {
    pool.board.add_ends(ends);
    nudge(pool);
}

/// Tells the dispatcher that the caller is about to sleep.
pub(super) fn report_sleep(pool: &Pool, wait: Wait<Sleeper>) {
    pool.desk.sleepers.push(wait);
    nudge(pool);
}

impl<'a> Visit<'a> {
    #[inline]
    pub(crate) fn to(pool: &'a Pool) -> Self {
        Self::at(pool, Tick::now())
    }

    /// For a caller that has read the clock, or whose events do not need it and so give `Tick::START`.
    #[inline]
    pub(super) fn at(pool: &'a Pool, now: Tick) -> Self {
        Self { pool, now, needs: Needs::Nothing, needs_managing: false, starter: Starter::Monitor }
    }

    #[inline]
    pub(super) fn started_by(self, starter: Starter) -> Self {
        Self { starter, ..self }
    }

    /// For events that may give out a place, or a spot in line.
    #[inline]
    pub(super) fn for_a_place(self) -> Self {
        Self { needs: Needs::Place, starter: Starter::Caller, ..self }
    }

    /// Has the pool be managed first, if the events are about a key or a cap.
    #[inline]
    pub(super) fn managing(self, needs_managing: bool) -> Self {
        Self { needs_managing, ..self }
    }

    /// For events that may give a place to an entry that holds no permit.
    #[cfg(feature = "tower")]
    pub(super) fn for_the_place_of(self, entry: Id) -> Self {
        Self { needs: Needs::PlaceFor(entry), starter: Starter::Caller, ..self }
    }

    /// Has `events` happen. They must run no user code.
    #[inline]
    pub(crate) fn run<R>(self, events: impl FnOnce(&mut Dispatcher) -> R) -> R {
        let mut chores = Chores::default();
        let result = self.step(self.pool.desk.locked.lock(), &mut chores, events);
        self.leave(chores);
        result
    }

    /// Has `confirm` count a new thread, and returns the task of the waiter whom that makes room for. As
    /// in Java, a thread that was started for a task then runs that task, and not the oldest in the ring.
    pub(super) fn add_thread<R>(self, confirm: impl FnOnce() -> R) -> (R, Option<Job>) {
        let (locked, mut chores) = (self.pool.desk.locked.lock(), Chores::default());
        let result = confirm();
        chores.first_task = Some(None);
        self.step(locked, &mut chores, |_| ());
        let first = chores.first_task.take().flatten();
        self.leave(chores);
        (result, first)
    }

    /// Has a step taken, here or by whoever has the lock. Returns the threads that it wanted, if here.
    pub(super) fn nudge(self) -> usize {
        let mut chores = Chores::default();
        if self.pool.admission.ctl().is_managed() {
            self.step(self.pool.desk.locked.lock(), &mut chores, |_| ());
        } else {
            self.pool.board.nudge();
        }
        self.leave(chores)
    }

    /// Has a managed pool that needs no managing be direct again. False if it stays managed.
    pub(super) fn become_direct(self) -> bool {
        let (pool, mut chores) = (self.pool, Chores::default());
        let mut locked = pool.desk.locked.lock();
        if !locked.dispatcher.is_managed() {
            return true;
        }
        let claims = locked.dispatcher.claims();
        let may = locked.dispatcher.could_be_direct() && locked.claim(pool, claims);
        if may {
            locked.may_have_direct = true;
            self.settle(&mut locked, &mut chores, Dispatcher::become_direct);
            // Only now, or a newcomer could get into the ring ahead of the tasks that were queued.
            pool.admission.set_managed(false);
        }
        drop(locked);
        self.leave(chores);
        may
    }

    /// Takes the steps that were asked for while the lock was held, and does the chores.
    #[inline]
    fn leave(self, mut chores: Chores) -> usize {
        let (pool, mut starter) = (self.pool, self.starter);
        while let Some(locked) =
            pool.board.is_nudged().then(|| pool.desk.locked.try_lock()).flatten()
        {
            pool.board.take_nudge();
            if starter == Starter::Nobody && !caller_is(pool, Role::Monitor) {
                starter = Starter::Monitor;
            }
            Self::to(pool).step(locked, &mut chores, |_| ());
        }
        let wanted = chores.threads_wanted;
        chores.run(pool, starter);
        wanted
    }

    #[inline]
    fn step<R>(
        self,
        mut locked: MutexGuard<'_, Locked>,
        chores: &mut Chores,
        events: impl FnOnce(&mut Dispatcher) -> R,
    ) -> R {
        if self.needs_managing && !locked.dispatcher.is_managed() {
            self.pool.admission.set_managed(true);
            locked.dispatcher.become_managed();
        }
        locked.prepare(self.pool, self.needs);
        self.settle(&mut locked, chores, events)
    }

    #[inline]
    fn settle<R>(
        self,
        locked: &mut Locked,
        chores: &mut Chores,
        events: impl FnOnce(&mut Dispatcher) -> R,
    ) -> R {
        let (mut events, mut result) = (Some(events), None);
        let mut once =
            |dispatcher: &mut _| result = events.take().map(|it| it(dispatcher)).or(result.take());
        while locked.step(self.pool, self.now, chores, &mut once) {}
        result.expect("the events have happened")
    }
}

impl Locked {
    #[inline]
    fn prepare(&mut self, pool: &Pool, needs: Needs) {
        match needs {
            Needs::Nothing => return,
            Needs::PlaceFor(entry) if self.dispatcher.has_place(entry) => return,
            _ => {}
        }
        // If this fails the pool is shut down, which the step will see.
        self.claim(pool, if self.dispatcher.is_managed() { 1 } else { self.claimed + 1 });
    }

    /// Takes permits until it holds so many. False if the pool has been shut down.
    #[inline]
    fn claim(&mut self, pool: &Pool, permits: usize) -> bool {
        let lacking = permits.saturating_sub(self.claimed);
        let take = || pool.admission.claim(lacking).then_some(()).ok_or(());
        let has_them = lacking == 0 || pool.metrics().provisionally(lacking, take).is_ok();
        self.claimed += if has_them { lacking } else { 0 };
        has_them
    }

    /// One step. True if another must follow.
    fn step(
        &mut self,
        pool: &Pool,
        now: Tick,
        chores: &mut Chores,
        events: &mut dyn FnMut(&mut Dispatcher),
    ) -> bool {
        let adopted = self.adopt(pool);
        let (world, has_direct) = (self.world(pool, now), self.may_have_direct);
        let ((), outlook, effects) = self.dispatcher.step(world, |dispatcher| {
            let unkeyed = dispatcher.unkeyed(0);
            for job in adopted {
                let id = dispatcher.take_over_direct_place(unkeyed);
                job.task().inspect(|task| task.entry.set(id.to_bits()));
                let is_protected = job.timing.is_protected();
                let _accepted = dispatcher.fill(id, job, is_protected);
            }
            if !pool.desk.sleepers.is_empty() {
                pool.desk.sleepers.take_all().into_iter().for_each(|wait| dispatcher.block(wait));
            }
            if has_direct && pool.lanes[0].settings.target_delay().is_some() {
                dispatcher.count_ends(unkeyed, pool.board.take_ends());
            }
            events(dispatcher);
        });
        let lacked_permits = self.keep_claims(pool, &outlook, chores);
        for effect in effects {
            self.carry_out(pool, effect, chores);
        }
        self.post_figures(pool, chores);
        chores.threads_wanted = outlook.wanted;
        if outlook.alarm < pool.board.alarm_after(self.dispatcher.now()) {
            pool.board.set_alarm(outlook.alarm);
            chores.has_new_alarm = true;
        }
        self.post_notice(pool, &outlook, chores) || lacked_permits
    }

    /// Takes the ring's tasks, if the pool has been given a cap since they were accepted.
    #[inline]
    fn adopt(&mut self, pool: &Pool) -> Vec<Job> {
        if !self.may_have_direct
            || !self.dispatcher.has_a_cap()
            || pool.workers.version().has_drain()
        {
            return Vec::new();
        }
        let mut jobs = pool.queue.take_all();
        jobs.retain(|job| {
            let standing = job.set_standing(Standing::Held);
            if let Err(tombstone) = standing {
                pool.queue.remove_tombstone(tombstone);
            }
            self.claimed += usize::from(standing == Err(Tombstone::Lingering));
            standing.is_ok()
        });
        jobs
    }

    #[inline]
    fn world(&mut self, pool: &Pool, now: Tick) -> World {
        let mut direct = Direct::default();
        let ctl = if self.may_have_direct {
            let (permits, dead) =
                (pool.reserved.count(), pool.queue.tombstones(Tombstone::Lingering));
            let load = pool.admission.load();
            let tasks = load.in_flight.saturating_sub(self.claimed + permits + dead);
            direct = Direct { tasks, dead, permits };
            self.may_have_direct = !self.dispatcher.is_managed() || direct != Direct::default();
            load.ctl
        } else {
            pool.admission.ctl()
        };
        // A thread that brings its own task is no help to anybody else.
        let helpful = |starting: usize| starting.saturating_sub(pool.admission.first_tasks());
        World {
            now,
            is_running: ctl.is_running(),
            started: ctl.started(),
            starting: if ctl.starting() > 0 { helpful(ctl.starting()) } else { 0 },
            starts_fail: pool.retry.starts_fail(),
            direct,
            claimed: self.claimed,
            resolving: if self.notice.watches_handles {
                pool.admission.resolving()
            } else {
                usize::MAX
            },
        }
    }

    /// Holds as many permits as the first rule says. True if that took more.
    #[inline]
    fn keep_claims(&mut self, pool: &Pool, outlook: &Outlook, chores: &mut Chores) -> bool {
        let wanted =
            if self.dispatcher.is_managed() { outlook.claims.min(1) } else { outlook.claims };
        self.claimed = outlook.claimed;
        let lacked = self.claimed < wanted && self.claim(pool, wanted);
        let surplus = self.claimed.saturating_sub(wanted);
        self.claimed -= surplus;
        let spare = self.claimed.saturating_sub(outlook.tasks);
        if spare != self.spare {
            pool.board.set_spare_claims(spare);
        }
        if surplus > 0 {
            pool.admission.release(surplus);
        }
        chores.has_released |= surplus > 0 || spare > self.spare;
        self.spare = spare;
        if pool.board.claims() != self.claimed {
            pool.board.set_claims(self.claimed);
        }
        lacked
    }

    /// Does the part of an effect that has to be done under the lock.
    fn carry_out(&mut self, pool: &Pool, effect: Effect<Parts>, chores: &mut Chores) {
        let set_standing = |job: &Job, standing| {
            job.set_standing(standing).expect("a held task is claimed only under the lock")
        };
        chores.list.push(match effect {
            Effect::Accepted(id, lane) => {
                self.dispatcher.job(id).inspect(|job| set_standing(job, Standing::Held));
                pool.lanes[lane].metrics.count_accepted();
                Chore::Accepted(lane)
            }
            Effect::Release(job) => {
                job.task().inspect(|task| task.entry.set(0));
                set_standing(&job, Standing::Placed);
                if let Some(first @ None) = &mut chores.first_task {
                    *first = Some(job);
                } else {
                    chores.workers_to_wake += 1;
                    pool.push_with(job.timing, || job);
                }
                return;
            }
            Effect::Wake(waiter, ahead) => Chore::Wake(waiter, ahead),
            Effect::Refuse(job, cause) => Chore::Refuse(Taken::from(job).task, cause),
            Effect::Resume(Sleeper { bell, awaited, .. }, started) => {
                if let Awaited::Turn(_, slot) = awaited {
                    *slot.lock() = started.map(Picked::from);
                }
                Chore::Ring(bell)
            }
            litter @ (Effect::Forget(_) | Effect::DropWaker(_) | Effect::DropCause(_)) => {
                Chore::Dispose(litter)
            }
        });
    }

    #[inline]
    fn post_figures(&self, pool: &Pool, chores: &mut Chores) {
        for (lane, new) in pool.lanes.iter().zip(self.dispatcher.figures()) {
            let old = lane.gauges.get();
            lane.gauges.set(new);
            let shown = |figures: &Figures| (figures.waiting, figures.permits, figures.limit);
            if Metrics::TIMES_TASKS && shown(&old) != shown(&new) {
                let change = |old: usize, new: usize| new.wrapping_sub(old) as isize;
                let (waiting, permits) =
                    (change(old.waiting, new.waiting), change(old.permits, new.permits));
                chores.list.push(Chore::Gauges(lane.id.into(), waiting, permits));
            }
        }
    }

    /// True if the dispatcher has begun to watch something.
    #[inline]
    fn post_notice(&mut self, pool: &Pool, outlook: &Outlook, chores: &mut Chores) -> bool {
        let dispatcher = &self.dispatcher;
        let threads =
            |count: usize| if dispatcher.is_managed() { count.min(pool.limits().max) } else { 0 };
        let is_concerned =
            outlook.claims > 0 || (dispatcher.is_managed() && dispatcher.has_waits());
        let new = Notice {
            startable: threads(outlook.startable) as u16,
            demand: threads(outlook.demand) as u16,
            tasks: threads(outlook.tasks) as u16,
            has_waiters: outlook.has_waiters && !dispatcher.is_managed(),
            watches_places: self.may_have_direct && is_concerned,
            watches_handles: outlook.may_deadlock,
        };
        let old = std::mem::replace(&mut self.notice, new);
        if new != old {
            pool.board.post(new);
        }
        // Each task that was startable before has had its wake-up, and no worker sleeps while there is one.
        chores.workers_to_wake += usize::from(new.startable.saturating_sub(old.startable));
        (new.watches_places && !old.watches_places) || (new.watches_handles && !old.watches_handles)
    }
}
