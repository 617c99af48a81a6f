//! A pool to freeze a thread in, and the check of what that withholds.

use std::time::Duration;

use super::{Spot, Trap};
use crate::task::Tombstone;
use crate::tests::support::{Counter, Gate, PATIENCE, eventually, sized};
use crate::{Builder, Executor, Idle, Policy, ThreadPool};

pub(super) const THREADS: usize = 3;
pub(super) const WAIT: Policy = Policy::Wait(Duration::MAX);

/// What a task panics with on purpose.
pub(super) const PLANNED: &str = "planned";

/// A pool with all of its threads. Starting and ending them is outside the promise.
pub(super) struct Rig {
    pub(super) pool: ThreadPool,
    places: usize,
    /// For each worker that is kept busy: its gate, and a watch on it.
    busy: Vec<(Gate, Trap)>,
    /// Such as a gate's time-out, which frees a worker and so could hide a fault.
    stray_panics: Counter,
    uncounted: u64,
}

impl Rig {
    pub(super) fn occupied(capacity: usize, idle: Idle, busy: usize) -> Self {
        Self::with(|builder| builder, capacity, idle, busy)
    }

    /// The same, with whatever `feature` adds to the pool.
    pub(super) fn with(
        feature: impl FnOnce(Builder) -> Builder,
        capacity: usize,
        idle: Idle,
        busy: usize,
    ) -> Self {
        let stray_panics = Counter::default();
        let strays = stray_panics.clone();
        let builder = feature(sized(THREADS, THREADS, capacity)).idle(idle).prestart(true);
        let builder = builder.on_panic(move |panic| {
            if panic.to_string() != PLANNED {
                strays.bump();
            }
        });
        let (pool, places) = (builder.build().unwrap(), THREADS + capacity);
        Self { pool, places, busy: Vec::new(), stray_panics, uncounted: 0 }.occupy(busy)
    }

    /// Its workers are all asleep.
    pub(super) fn idle(capacity: usize) -> Self {
        Self::occupied(capacity, Idle::Park, THREADS).vacated()
    }

    pub(super) fn full(capacity: usize) -> Self {
        Self::occupied(capacity, Idle::Park, THREADS).filled()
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

    /// For each place, a submitter that takes one or waits for one.
    pub(super) fn crowd(&self) -> Crowd {
        let mut crowd = Crowd::default();
        for _ in 0..self.places {
            let (task, admitted) = (crowd.task(), crowd.admitted.clone());
            crowd.submitters.push(self.spring(Spot::Nowhere, move |pool| {
                pool.task().policy(WAIT).execute(task).unwrap();
                admitted.bump();
            }));
        }
        crowd
    }

    /// Checks the pool with the thread frozen, and again once it has been released. Says whether it
    /// was frozen at all.
    pub(super) fn check(mut self, trap: Trap) -> bool {
        self.vacate();
        if !trap.is_frozen() {
            return trap.release();
        }
        let hasty = Crowd::default();
        self.check_all_but(1, &hasty, || {
            while self.pool.try_execute(hasty.task()).is_ok() {
                hasty.admitted.bump();
            }
        });
        let patient = self.crowd();
        self.check_with(patient, trap)
    }

    /// The same, against a crowd that is already there.
    pub(super) fn check_with(mut self, crowd: Crowd, trap: Trap) -> bool {
        self.busy.drain(..).for_each(|(gate, _)| gate.open());
        self.check_all_but(1, &crowd, || ());
        let was_frozen = trap.release();
        crowd.disperse();
        self.pool.wait_idle(PATIENCE).unwrap();

        self.uncounted = 0;
        let crowd = self.crowd();
        self.check_all_but(0, &crowd, || ());
        crowd.disperse();
        assert_eq!(self.stray_panics.get(), 0);
        was_frozen
    }

    /// Requires that the crowd gets all but `withheld` of the places and of the workers, and then
    /// that all but so many tasks finish.
    fn check_all_but(&self, withheld: usize, crowd: &Crowd, offer_more: impl Fn()) {
        let reaches = |count: usize, all: usize| {
            offer_more();
            count + withheld >= all
        };
        // A waiter that the frozen thread was about to serve may be queued among the crowd.
        let queue = &self.pool.pool.queue;
        let queued = || queue.len().saturating_sub(queue.tombstones(Tombstone::Lingering));
        let filled = || crowd.admitted.get().max(crowd.started.get() + queued());
        eventually("the places are filled", || reaches(filled(), self.places));
        eventually("the workers are busy", || reaches(crowd.started.get(), THREADS));
        crowd.gate.open();
        eventually("the tasks finish", || self.unfinished() <= withheld as u64 + self.uncounted);
    }

    fn unfinished(&self) -> u64 {
        let stats = self.pool.stats();
        let shed = stats.discarded + stats.cancelled + stats.expired;
        stats.accepted.saturating_sub(stats.completed + stats.panicked + shed)
    }
}

/// Tasks that hold their workers until they have been counted.
#[derive(Default)]
pub(super) struct Crowd {
    gate: Gate,
    admitted: Counter,
    started: Counter,
    submitters: Vec<Trap>,
}

impl Crowd {
    pub(super) fn has_started(&self) -> bool {
        self.started.get() > 0
    }

    fn task(&self) -> impl FnOnce() + Send + use<> {
        let (gate, started) = (self.gate.clone(), self.started.clone());
        move || {
            started.bump();
            gate.pass();
        }
    }

    fn disperse(self) {
        eventually("every waiter gets in", || self.admitted.get() == self.submitters.len());
        self.submitters.into_iter().for_each(|submitter| _ = submitter.release());
    }
}
