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

use std::time::Duration;

use super::Pool;
use super::chores::{Chore, Chores, Starter};
use super::parts::{Awaited, Dispatcher, Parts, Picked, Sleeper, Taken, Waiter};
use super::role::{Role, caller_is};
use crate::config::Idle;
use crate::dispatch::{Direct, Effect, Ends, Figures, Id, Outlook, Rules, Wait, Work, World};
use crate::lockfree::stack::Stack;
use crate::observe::metrics::Metrics;
use crate::state::board::{Gauges, Notice};
use crate::state::ctl::Snapshot;
use crate::sync::{self, Mutex, MutexGuard};
use crate::task::{Job, Standing, Tombstone};
use crate::util::time::Tick;

/// In a flood of tiny tasks, a thread that finds the lock taken stays away for this long. The holder then
/// takes many steps in a row, with the dispatcher in its cache.
const STAY_AWAY: Duration = Duration::from_micros(5);

/// See [`worker_is_free`]. With these, the workers have tasks to run while a step is being taken.
const RING_RESERVE: usize = 6;

pub(super) struct Desk {
    locked: Mutex<Locked>,
    /// Threads that have blocked, which the dispatcher has not heard of yet.
    sleepers: Stack<Wait<Sleeper>>,
}

/// Aligned, so that those who try the lock take no line of this from its holder.
#[repr(align(128))]
struct Locked {
    dispatcher: Dispatcher,
    /// The permits that it holds, and those of them that are for no task.
    claimed: usize,
    spare: usize,
    /// What was last posted.
    notice: Notice,
    /// The startable tasks for which a wake-up has been sent, and not used up.
    announced: u16,
    /// False once a managed pool has been seen to have no direct place, after which it can get none.
    may_have_direct: bool,
    /// If the last step left the pool calm, `ctl` as that step saw it.
    calm_at: Option<Snapshot>,
}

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

impl Desk {
    pub(super) fn new(rules: Rules) -> Self {
        let dispatcher = Dispatcher::new(rules);
        let may_have_direct = !dispatcher.is_managed();
        let notice = Notice::default();
        let locked = Locked {
            dispatcher,
            claimed: 0,
            spare: 0,
            notice,
            announced: 0,
            may_have_direct,
            calm_at: None,
        };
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

/// Like [`place_is_free`], for a worker whose task has completed. While only jobs wait, it may leave the
/// step to the next submitter, or to a later task's end. That takes a ring so long that no worker can run dry
/// first, and a line so long that the pool stays full for newcomers.
#[inline]
pub(super) fn worker_is_free(pool: &Pool) {
    let may_put_off = || {
        let (queued, limits) = (pool.queue.len(), pool.limits());
        queued > limits.max + RING_RESERVE
            && queued + pool.board.claims() >= limits.max + limits.capacity
    };
    let notice = pool.board.notice();
    if notice.watches_places && !(notice.only_jobs_wait && may_put_off()) {
        nudge(pool);
    }
}

/// Takes any step that [`worker_is_free`] has put off, for a caller that could tell the difference.
pub(crate) fn catch_up(pool: &Pool) {
    if pool.board.notice().only_jobs_wait && pool.queue.len() > RING_RESERVE {
        nudge(pool);
    }
}

/// Whether a task with no key is to take the direct path. If nothing needs managing any more, this is what
/// makes the pool direct again.
#[inline]
pub(super) fn is_direct(pool: &Pool) -> bool {
    let is_managed = || pool.admission.ctl().is_managed();
    if is_managed() && !pool.has_caps() && pool.board.could_be_direct() {
        Visit::to(pool).become_direct();
    }
    !is_managed()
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

    /// For a caller that has just read the clock, or else gives [`Tick::START`] and starts and ends no task.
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

    /// For a worker that may have been woken for the task that it is about to take.
    #[inline]
    pub(super) fn for_a_task(self) -> Self {
        Self { needs: Needs::Task, ..self }
    }

    /// Has `events` happen. They must run no user code.
    #[inline]
    pub(crate) fn run<R>(self, events: impl FnOnce(&mut Dispatcher) -> R) -> R {
        self.run_locked(self.lock(), events)
    }

    /// Like [`run`](Self::run), for tasks that come, start or end. In a calm pool it takes a short step.
    #[inline(always)]
    pub(super) fn run_routine<R>(mut self, events: impl FnOnce(&mut Dispatcher) -> R) -> R {
        let (pool, mut locked) = (self.pool, self.lock());
        if self.needs == Needs::Task {
            locked.prepare(self);
            self.needs = Needs::Nothing;
        }
        if locked.calm_at != Some(pool.admission.ctl())
            || locked.may_have_direct
            || !pool.desk.sleepers.is_empty()
        {
            return self.run_locked(locked, events);
        }
        let show = |lane: usize, tasks| pool.lanes[lane].gauges.set_active_and_queued(tasks);
        let (result, work) = locked.dispatcher.short_step(self.now, events, show);
        let Some(work) = work else {
            self.run_locked(locked, |_| ());
            return result;
        };
        let notice = locked.notice;
        let workers_to_wake = locked.post_notice(pool, work, notice);
        drop(locked);
        (0..workers_to_wake).for_each(|_| pool.workers.wake_one());
        if pool.board.is_nudged() {
            self.leave(&mut Chores::default());
        }
        result
    }

    #[inline(never)]
    fn run_locked<R>(
        self,
        locked: MutexGuard<'_, Locked>,
        events: impl FnOnce(&mut Dispatcher) -> R,
    ) -> R {
        let mut chores = Chores::default();
        let result = self.step(locked, &mut chores, events);
        self.leave(&mut chores);
        result
    }

    /// Has `confirm` count a new thread, and returns the task of the waiter whom that makes room for. As
    /// in Java, a thread that was started for a task then runs that task, and not the oldest in the ring.
    pub(super) fn add_thread<R>(self, confirm: impl FnOnce() -> R) -> (R, Option<Job>) {
        let (locked, mut chores) = (self.lock(), Chores::default());
        let result = confirm();
        chores.first_task = Some(None);
        self.step(locked, &mut chores, |_| ());
        let first = chores.first_task.take().flatten();
        self.leave(&mut chores);
        (result, first)
    }

    /// Has a step taken, here or by whoever has the lock. Returns the threads that it wanted, if here.
    pub(super) fn nudge(self) -> usize {
        let mut chores = Chores::default();
        if self.pool.admission.ctl().is_managed() {
            self.step(self.lock(), &mut chores, |_| ());
        } else {
            self.pool.board.nudge();
        }
        self.leave(&mut chores)
    }

    #[inline(always)]
    fn lock(self) -> MutexGuard<'a, Locked> {
        let (pool, mutex) = (self.pool, &self.pool.desk.locked);
        if pool.options.idle == Idle::Park || !pool.admission.ctl().is_managed() {
            return mutex.lock();
        }
        let is_flood = pool.board.is_flood();
        let locked =
            sync::lock_with_backoff(mutex, if is_flood { STAY_AWAY } else { Duration::ZERO });
        if !is_flood {
            // Another core has probably had these last. To ask for all at once saves waiting for each in turn.
            sync::prefetch_whole(&*locked);
            for (id, lane) in pool.lanes.iter().enumerate().take(4) {
                locked.dispatcher.prefetch_lane(id);
                sync::prefetch_whole::<Gauges>(&lane.gauges);
            }
        }
        locked
    }

    /// Has a managed pool that needs no managing be direct again.
    fn become_direct(self) {
        let (pool, mut chores) = (self.pool, Chores::default());
        let mut locked = self.lock();
        let claims = locked.dispatcher.claims();
        if locked.dispatcher.could_be_direct() && locked.claim(pool, claims) {
            locked.settle(pool, self.now, &mut chores, Dispatcher::become_direct);
            // Only now, or a newcomer could get into the ring ahead of the tasks that were queued.
            pool.admission.set_managed(false);
        }
        drop(locked);
        self.leave(&mut chores);
    }

    /// Takes the steps that were asked for while the lock was held, and does the chores.
    #[inline]
    fn leave(self, chores: &mut Chores) -> usize {
        let (pool, mut starter) = (self.pool, self.starter);
        while let Some(locked) =
            pool.board.is_nudged().then(|| pool.desk.locked.try_lock()).flatten()
        {
            pool.board.take_nudge();
            if starter == Starter::Nobody && !caller_is(pool, Role::Monitor) {
                starter = Starter::Monitor;
            }
            Self::to(pool).step(locked, chores, |_| ());
            chores.wake_threads(pool);
        }
        chores.run(pool, starter);
        chores.threads_wanted
    }

    #[inline]
    fn step<R>(
        self,
        mut locked: MutexGuard<'_, Locked>,
        chores: &mut Chores,
        events: impl FnOnce(&mut Dispatcher) -> R,
    ) -> R {
        locked.prepare(self);
        let lacks_time = self.now == Tick::START && locked.dispatcher.needs_the_time();
        locked.settle(self.pool, if lacks_time { Tick::now() } else { self.now }, chores, events)
    }
}

/// Tells the dispatcher what others have left for it without taking its lock.
fn take_in_news(pool: &Pool, dispatcher: &mut Dispatcher) {
    if !pool.desk.sleepers.is_empty() {
        pool.desk.sleepers.take_all().into_iter().for_each(|wait| dispatcher.block(wait));
    }
    if !pool.has_lanes() && pool.lanes[0].settings.target_delay().is_some() {
        dispatcher.count_ends(dispatcher.unkeyed(0), pool.board.take_ends());
    }
    // Tasks that were accepted before the pool was given a cap have to keep to it too.
    if !dispatcher.has_a_cap() || pool.queue.is_empty() || pool.workers.version().has_drain() {
        return;
    }
    // A lone worker must not be about to pop one more, which would then be out of its order.
    let is_alone = pool.admission.ctl().started() == 1;
    if !is_alone || caller_is(pool, Role::Worker) || dispatcher.has_a_blocked_worker() {
        dispatcher
            .adopt(|it| pool.queue.take_all().into_iter().for_each(|job| adopt(pool, it, job)));
    }
}

/// Moves a job from the ring to the dispatcher, with its permit if it has one.
fn adopt(pool: &Pool, dispatcher: &mut Dispatcher, job: Job) {
    if let Err(tombstone) = job.set_standing(Standing::Held) {
        pool.queue.remove_tombstone(tombstone);
        if tombstone == Tombstone::Lingering {
            dispatcher.free_dead_place();
        }
        return;
    }
    let id = dispatcher.take_over_direct_place(dispatcher.unkeyed(0));
    if let Some(task) = job.task() {
        task.entry.set(id.to_bits());
    }
    let is_protected = job.timing.is_protected();
    dispatcher.fill(id, job, is_protected);
}

impl Locked {
    #[inline]
    fn prepare(&mut self, visit: Visit<'_>) {
        if visit.needs_managing && !self.dispatcher.is_managed() {
            visit.pool.admission.set_managed(true);
            self.dispatcher.become_managed();
        }
        match visit.needs {
            Needs::Nothing => {}
            Needs::Task => {
                self.announced = self.announced.saturating_sub(1);
                // A task that was cancelled on its way to the ring gets there with no permit.
                self.may_have_direct |= !visit.pool.queue.is_empty();
            }
            Needs::PlaceFor(entry) if self.dispatcher.has_place(entry) => {}
            // If this fails the pool is shut down, which the step will see.
            Needs::Place | Needs::PlaceFor(_) if self.dispatcher.is_managed() => {
                _ = self.claim(visit.pool, 1)
            }
            Needs::Place | Needs::PlaceFor(_) => _ = self.claim(visit.pool, self.claimed + 1),
        }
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

    /// A step in which `events` happen, and any further ones that it calls for.
    #[inline]
    fn settle<R>(
        &mut self,
        pool: &Pool,
        now: Tick,
        chores: &mut Chores,
        events: impl FnOnce(&mut Dispatcher) -> R,
    ) -> R {
        let (had_direct, world) = (self.may_have_direct, self.world(pool, now));
        let (result, outlook, effects) = self.dispatcher.step(world, |dispatcher| {
            if had_direct || !pool.desk.sleepers.is_empty() {
                take_in_news(pool, dispatcher);
            }
            events(dispatcher)
        });
        if self.post(pool, &outlook, effects, chores) {
            self.settle_again(pool, now, chores);
        }
        result
    }

    #[cold]
    fn settle_again(&mut self, pool: &Pool, now: Tick, chores: &mut Chores) {
        self.settle(pool, now, chores, |_| ());
    }

    /// Tells everybody what has come of a step. True if another must follow.
    fn post(
        &mut self,
        pool: &Pool,
        outlook: &Outlook,
        effects: Vec<Effect<Parts>>,
        chores: &mut Chores,
    ) -> bool {
        self.may_have_direct |= !self.dispatcher.is_managed();
        self.calm_at.take_if(|_| !outlook.is_calm);
        let lacked_permits = self.keep_claims(pool, outlook, chores);
        if !effects.is_empty() {
            effects.into_iter().for_each(|effect| self.carry_out(pool, effect, chores));
        }
        self.post_figures(pool, chores);
        chores.threads_wanted = outlook.wanted;
        if outlook.alarm < pool.board.alarm_after(self.dispatcher.now()) {
            pool.board.set_alarm(outlook.alarm);
            chores.has_new_alarm = true;
        }
        let (old, is_managed) = (self.notice, self.dispatcher.is_managed());
        let new = Notice {
            has_waiters: outlook.has_waiters && !is_managed,
            watches_places: self.may_have_direct && (outlook.wants_places || is_managed),
            watches_handles: outlook.may_deadlock,
            only_jobs_wait: outlook.only_jobs_wait,
            ..old
        };
        chores.workers_to_wake += self.post_notice(pool, outlook.work, new);
        // A step that begins to watch something is followed by another, by the second rule.
        lacked_permits
            || (new.watches_places && !old.watches_places)
            || (new.watches_handles && !old.watches_handles)
            || (new.watches_places && old.only_jobs_wait && !new.only_jobs_wait)
    }

    #[inline]
    fn world(&mut self, pool: &Pool, now: Tick) -> World {
        let mut direct = Direct::default();
        let ctl = if self.may_have_direct {
            // A place that is given up meanwhile must not be taken off twice, or a running task
            // would go uncounted, and a waiter for its place seem deadlocked.
            let set_aside = || (pool.reserved.count(), pool.queue.tombstones(Tombstone::Lingering));
            let (before, load, after) = (set_aside(), pool.admission.load(), set_aside());
            let (permits, dead) = (before.0.min(after.0), before.1.min(after.1));
            let tasks = load.in_flight.saturating_sub(self.claimed + permits + dead);
            direct = Direct { tasks, dead, permits };
            // A tombstone that holds no permit may still be in the ring.
            self.may_have_direct = !self.dispatcher.is_managed()
                || direct != Direct::default()
                || !pool.queue.is_empty();
            load.ctl
        } else {
            pool.admission.ctl()
        };
        self.calm_at = Some(ctl);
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
        let spare = self.claimed.saturating_sub(outlook.work.tasks);
        if spare != self.spare {
            pool.board.set_spare_claims(spare);
        }
        if surplus > 0 {
            pool.admission.release(surplus);
        }
        chores.has_released |= surplus > 0 || spare > self.spare;
        self.spare = spare;
        pool.board.set_claims(self.claimed);
        lacked
    }

    /// Does the part of an effect that has to be done under the lock.
    #[inline(never)]
    fn carry_out(&mut self, pool: &Pool, effect: Effect<Parts>, chores: &mut Chores) {
        let set_standing = |job: &Job, standing| {
            job.set_standing(standing).expect("a held task is claimed only under the lock")
        };
        chores.list.push(match effect {
            Effect::Accepted(id, lane) => {
                if let Some(job) = self.dispatcher.job(id) {
                    set_standing(job, Standing::Held);
                }
                pool.lanes[lane].metrics.count_accepted();
                Chore::Accepted(lane)
            }
            Effect::Release(job) => {
                if let Some(task) = job.task() {
                    task.entry.set(0);
                }
                set_standing(&job, Standing::Placed);
                if let Some(first @ None) = &mut chores.first_task {
                    *first = Some(job);
                } else {
                    chores.workers_to_wake += 1;
                    pool.push_with(job.timing, || job);
                }
                return;
            }
            Effect::Wake(Waiter::Future(waker), _) => Chore::Wake(waker),
            Effect::Wake(Waiter::Thread(bell), _) => return chores.bells.push((bell, 0)),
            Effect::Wake(Waiter::Producer(bell), ahead) => return chores.bells.push((bell, ahead)),
            Effect::Cancel(job, lane) => Chore::Cancel(Taken::from(job).task, lane),
            Effect::Late(job, lane, id) => {
                set_standing(&job, Standing::Returned);
                Chore::Late(job, lane, id)
            }
            Effect::Refuse(job, cause) => Chore::Refuse(Taken::from(job).task, cause),
            Effect::Resume(Sleeper { bell, awaited, .. }, started) => {
                if let Awaited::Turn(_, slot) = awaited {
                    *slot.lock() = started.map(Picked::from);
                }
                return chores.bells.push((bell, 0));
            }
            litter @ (Effect::Forget(_) | Effect::DropWaker(_) | Effect::DropCause(_)) => {
                Chore::Dispose(litter)
            }
        });
    }

    #[inline]
    fn post_figures(&self, pool: &Pool, chores: &mut Chores) {
        for (lane, new) in pool.lanes.iter().zip(self.dispatcher.figures()) {
            let old = Metrics::TIMES_TASKS.then(|| lane.gauges.get());
            lane.gauges.set(new);
            let shown = |figures: &Figures| (figures.waiting, figures.permits, figures.limit);
            if let Some(old) = old.filter(|old| shown(old) != shown(&new)) {
                let change = |old: usize, new: usize| new.wrapping_sub(old) as isize;
                let (waiting, permits) =
                    (change(old.waiting, new.waiting), change(old.permits, new.permits));
                chores.list.push(Chore::Gauges(lane.id.into(), waiting, permits));
            }
        }
    }

    /// Posts `work`, beside the flags of `notice`. Returns how many workers to wake.
    #[inline(always)]
    fn post_notice(&mut self, pool: &Pool, work: Work, notice: Notice) -> usize {
        pool.board.set_could_be_direct(self.dispatcher.could_be_direct());
        let most = if self.dispatcher.is_managed() { pool.limits().max } else { 0 };
        let [startable, demand, tasks] =
            [work.startable, work.demand, work.tasks].map(|count| count.min(most) as u16);
        let new = Notice { startable, demand, tasks, ..notice };
        if new != self.notice {
            self.notice = new;
            pool.board.post(new);
        }
        // No worker goes to sleep while a task is startable, so each needs only one wake-up.
        startable.saturating_sub(std::mem::replace(&mut self.announced, startable)).into()
    }
}
