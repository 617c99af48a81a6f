//! A plain pool to freeze a thread in, and the check of what that withholds.

use std::time::Duration;

use super::{Spot, Trap, at_each_step};
use crate::pool::desk::Visit;
use crate::tests::support::{Counter, Gate, PATIENCE, eventually, refusal, sized};
use crate::{Executor, Idle, Policy, Reason, ThreadPool};

pub(super) const THREADS: usize = 3;
pub(super) const WAIT: Policy = Policy::Wait(Duration::MAX);

/// What a task panics with on purpose.
pub(super) const PLANNED: &str = "planned";

/// So long that the queue's limit stays at its capacity, whatever is measured.
const TARGET_DELAY: Duration = Duration::from_secs(1 << 20);

#[derive(Clone, Copy, Debug)]
pub(super) struct Setup {
    pub(super) capacity: usize,
    pub(super) has_target: bool,
}

pub(super) const fn plain(capacity: usize) -> Setup {
    Setup { capacity, has_target: false }
}

pub(super) const fn with_a_target(capacity: usize) -> Setup {
    Setup { capacity, has_target: true }
}

/// Where a thread was when its pool was checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Frozen {
    /// It never came to the spot.
    Nowhere,
    OutsideTheLock,
    UnderTheLock,
}

/// Runs `case` at each step, for each setup.
pub(super) fn sweep(setups: &[Setup], case: impl Fn(Setup, Spot) -> Frozen) {
    setups.iter().for_each(|&setup| _ = steps_under_the_lock(setup, &case));
}

/// Runs `case` at each step, for each setup. Some of the steps must be under the dispatcher's lock.
pub(super) fn sweep_through_the_lock(setups: &[Setup], case: impl Fn(Setup, Spot) -> Frozen) {
    for &setup in setups {
        // Miri tries so few steps that it may miss those.
        assert!(steps_under_the_lock(setup, &case) > 0 || cfg!(miri), "{setup:?} took no lock");
    }
}

fn steps_under_the_lock(setup: Setup, case: impl Fn(Setup, Spot) -> Frozen) -> usize {
    let mut locked = 0;
    let steps = at_each_step(|spot| {
        let frozen = case(setup, spot);
        locked += usize::from(frozen == Frozen::UnderTheLock);
        frozen != Frozen::Nowhere
    });
    println!("{setup:?}: {steps} steps, {locked} under the lock");
    locked
}

/// A pool with all of its threads. Starting and ending them is outside the promise.
pub(super) struct Rig {
    pub(super) pool: ThreadPool,
    places: usize,
    /// For each worker that is kept busy: its gate, and a watch on it.
    busy: Vec<(Gate, Trap)>,
    /// Such as a gate's time-out, which frees a worker and so could hide a fault.
    stray_panics: Counter,
    uncounted: usize,
    waiters: usize,
}

impl Rig {
    pub(super) fn occupied(setup: Setup, idle: Idle, busy: usize) -> Self {
        let stray_panics = Counter::default();
        let strays = stray_panics.clone();
        let builder = sized(THREADS, THREADS, setup.capacity).idle(idle).prestart(true);
        let builder = if setup.has_target { builder.target_delay(TARGET_DELAY) } else { builder };
        let builder = builder.on_panic(move |panic| {
            if panic.to_string() != PLANNED {
                strays.bump();
            }
        });
        let (pool, places) = (builder.build().unwrap(), THREADS + setup.capacity);
        if setup.has_target {
            // A task with a handle has a deadline, so this starts the monitor thread.
            pool.submit(|| ()).unwrap();
            pool.wait_idle(PATIENCE).unwrap();
        }
        Self { pool, places, busy: Vec::new(), stray_panics, uncounted: 0, waiters: 0 }.occupy(busy)
    }

    /// Its workers are all asleep.
    pub(super) fn idle(setup: Setup) -> Self {
        Self::occupied(setup, Idle::Park, THREADS).vacated()
    }

    pub(super) fn full(setup: Setup) -> Self {
        Self::occupied(setup, Idle::Park, THREADS).filled()
    }

    pub(super) fn occupy(mut self, workers: usize) -> Self {
        for _ in 0..workers {
            let watch = Trap::new(Spot::Nowhere);
            self.busy.push((self.occupy_then(watch.bait()), watch));
        }
        self
    }

    pub(super) fn vacated(mut self) -> Self {
        self.vacate();
        self
    }

    /// Fills the queue. Every worker must be busy.
    pub(super) fn filled(self) -> Self {
        (THREADS..self.places).for_each(|_| self.pool.execute(|| ()).unwrap());
        self
    }

    pub(super) fn not_counting_the_callers_task(self) -> Self {
        Self { uncounted: 1, ..self }
    }

    /// Lets the frozen thread withhold so many waiters besides itself, and a place for each.
    pub(super) fn with_waiters(self, waiters: usize) -> Self {
        Self { waiters, ..self }
    }

    /// Holds a worker at a new gate, after which it does `next`.
    pub(super) fn occupy_then(&self, next: impl FnOnce() + Send + 'static) -> Gate {
        let gate = Gate::default();
        let hold = gate.task();
        let task = || {
            hold();
            next();
        };
        self.pool.execute(task).unwrap();
        gate.await_arrivals(1);
        gate
    }

    /// Lets the busy workers go, one by one, and waits until each sleeps. A lost wake-up only shows
    /// on workers that do.
    pub(super) fn vacate(&mut self) {
        self.busy.drain(..).for_each(|(gate, watch)| _ = watch.provoke(|| gate.open()));
    }

    /// Freezes a thread that makes `call`.
    pub(super) fn spring(&self, spot: Spot, call: impl FnOnce(&Executor) + Send + 'static) -> Trap {
        let pool = self.pool.executor().clone();
        Trap::spring(spot, move || call(&pool))
    }

    /// Checks the pool with the thread frozen, and again once it has been released.
    pub(super) fn check(mut self, trap: Trap) -> Frozen {
        self.vacate();
        if !trap.is_frozen() {
            return if trap.release() { Frozen::OutsideTheLock } else { Frozen::Nowhere };
        }
        self.check_calls_that_never_wait(1);

        let probe = self.spring(Spot::NowhereButLocks, |it| Visit::to(&it.pool).run(|_| ()));
        let is_locked = probe.state().has_met_a_lock;
        if !is_locked {
            self.check_later_waiters();
        }
        trap.release();
        probe.release();
        self.pool.wait_idle(PATIENCE).unwrap();

        (self.uncounted, self.waiters) = (0, 0);
        self.check_calls_that_never_wait(0);
        assert_eq!(self.stray_panics.get(), 0);
        if is_locked { Frozen::UnderTheLock } else { Frozen::OutsideTheLock }
    }

    /// Requires that more submitters than there are places all get in, one after another.
    fn check_later_waiters(&self) {
        let crowd = Crowd::default();
        let submit = |_| {
            let task = crowd.task();
            self.spring(Spot::Nowhere, |pool| pool.task().policy(WAIT).execute(task).unwrap())
        };
        let submitters: Vec<_> = (0..=self.places).map(submit).collect();
        crowd.gate.open();
        eventually("later waiters get in", || submitters.iter().all(Trap::has_ended));
        submitters.into_iter().for_each(|submitter| _ = submitter.release());
        self.await_all_but(1);
    }

    /// Requires that each `frozen` thread keeps at most a place, a worker and a task from a crowd
    /// that never waits for room, and each waiter at most a place and its own task.
    fn check_calls_that_never_wait(&self, frozen: usize) {
        let (crowd, places) = (Crowd::default(), self.places - frozen - self.waiters);
        let reaches = |count: &Counter, least: usize| {
            while crowd.offer(&self.pool, crowd.admitted.get()).is_none() {
                crowd.admitted.bump();
            }
            count.get() >= least
        };
        eventually("the places are filled", || reaches(&crowd.admitted, places));
        eventually("the workers are busy", || {
            reaches(&crowd.started, places.min(THREADS - frozen))
        });
        for way in 0..Crowd::WAYS {
            // A place may have come free since.
            while crowd.offer(&self.pool, way).inspect(|&it| assert_eq!(it, Reason::Full)).is_none()
            {
                crowd.admitted.bump();
            }
        }
        assert!(crowd.admitted.get() <= self.places, "the pool is over its capacity");
        self.pool.task().force().execute(crowd.task()).unwrap();
        crowd.gate.open();
        self.await_all_but(frozen);
    }

    /// Waits until the tasks have finished, but for those that may be withheld.
    fn await_all_but(&self, frozen: usize) {
        let withheld = frozen + self.waiters + self.uncounted;
        eventually("the tasks finish", || self.unfinished() <= withheld as u64);
    }

    fn unfinished(&self) -> u64 {
        let stats = self.pool.stats();
        let shed = stats.discarded + stats.cancelled + stats.expired;
        stats.accepted.saturating_sub(stats.completed + stats.panicked + shed)
    }
}

/// Tasks that hold their workers until they have been counted.
#[derive(Default)]
struct Crowd {
    gate: Gate,
    admitted: Counter,
    started: Counter,
}

impl Crowd {
    const WAYS: usize = 4;

    fn task(&self) -> impl FnOnce() + Send + use<> {
        let (gate, started) = (self.gate.clone(), self.started.clone());
        move || {
            started.bump();
            gate.pass();
        }
    }

    /// Offers a task in one of the ways that never wait for room, and says why if it is refused.
    fn offer(&self, pool: &Executor, way: usize) -> Option<Reason> {
        match way % Self::WAYS {
            0 => refusal(pool.try_execute(self.task())),
            1 => match pool.try_reserve() {
                Ok(permit) => refusal(permit.execute(self.task())),
                Err(error) => error.reason(),
            },
            2 => refusal(pool.try_submit(self.task())),
            _ => refusal(pool.task().policy(Policy::Abort).execute(self.task())),
        }
    }
}
