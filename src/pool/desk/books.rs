//! The dispatcher, and all else that its lock guards: what it has been told, and what has been posted for it.

use super::adoption::adopt_the_ring_if_capped;
use crate::dispatch::{Direct, Effect, Figures, Outlook, Rules, Work, World};
use crate::observe::metrics::Metrics;
use crate::pool::Pool;
use crate::pool::chores::{Chore, Chores};
use crate::pool::parts::{Awaited, Dispatcher, Parts, Picked, Sleeper, Taken, Waiter};
use crate::state::board::Notice;
use crate::state::ctl::Snapshot;
use crate::task::{Job, Standing, Tombstone};
use crate::util::time::Tick;

/// Aligned, so that those who try the lock take no line of this from its holder.
#[repr(align(128))]
pub(super) struct Books {
    pub(super) dispatcher: Dispatcher,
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

impl Books {
    pub(super) fn new(rules: Rules) -> Self {
        let dispatcher = Dispatcher::new(rules);
        let (notice, may_have_direct) = (Notice::default(), !dispatcher.is_managed());
        Self {
            dispatcher,
            claimed: 0,
            spare: 0,
            notice,
            announced: 0,
            may_have_direct,
            calm_at: None,
        }
    }

    /// A worker has come for a task, and so has used up any wake-up that it was sent.
    #[inline]
    pub(super) fn worker_has_come(&mut self, pool: &Pool) {
        self.announced = self.announced.saturating_sub(1);
        // A task that was cancelled on its way to the ring gets there with no permit.
        self.may_have_direct |= !pool.queue.is_empty();
    }

    /// Takes what the first rule asks for one more entry. After shutdown it gets nothing, as the step will see.
    #[inline]
    pub(super) fn claim_one_more(&mut self, pool: &Pool) {
        self.claim(pool, if self.dispatcher.is_managed() { 1 } else { self.claimed + 1 });
    }

    /// Whether the last step left the pool calm, and nothing has happened without the lock since.
    #[inline]
    pub(super) fn is_calm(&self, pool: &Pool) -> bool {
        self.calm_at == Some(pool.admission.ctl())
            && !self.may_have_direct
            && pool.desk.sleepers.is_empty()
    }

    /// A short step. Also returns how many workers to wake, unless a full step must follow.
    #[inline(always)]
    pub(super) fn settle_calmly<R>(
        &mut self,
        pool: &Pool,
        now: Tick,
        events: impl FnOnce(&mut Dispatcher) -> R,
    ) -> (R, Option<usize>) {
        let show = |lane: usize, tasks| pool.lanes[lane].gauges.set_active_and_queued(tasks);
        let (result, work) = self.dispatcher.short_step(now, events, show);
        (result, work.map(|work| self.post_notice(pool, work, self.notice)))
    }

    /// Takes permits until it holds so many. False if the pool has been shut down.
    #[inline]
    pub(super) fn claim(&mut self, pool: &Pool, permits: usize) -> bool {
        let lacking = permits.saturating_sub(self.claimed);
        let take = || pool.admission.claim(lacking).then_some(()).ok_or(());
        let has_them = lacking == 0 || pool.metrics().provisionally(lacking, take).is_ok();
        self.claimed += if has_them { lacking } else { 0 };
        has_them
    }

    /// A step in which `events` happen, and any further ones that it calls for.
    #[inline]
    pub(super) fn settle<R>(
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
                job.set_entry(0);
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
        let [startable, demand] = [work.startable, work.demand].map(|count| count.min(most) as u16);
        let new = Notice { startable, demand, ..notice };
        if new != self.notice {
            self.notice = new;
            pool.board.post(new);
        }
        // No worker goes to sleep while a task is startable, so each needs only one wake-up.
        startable.saturating_sub(std::mem::replace(&mut self.announced, startable)).into()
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
    adopt_the_ring_if_capped(pool, dispatcher);
}
