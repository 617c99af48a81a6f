//! The scheduler. Its timers are behind a lock, but their hand-over to the pool is not.

use std::time::Duration;

use super::{Checked, asleep, busy, gated, reason, sized};
use crate::loom_tests::harness::{Plain, model, race, rest};
use crate::sync;
use crate::{Reason, Scheduler};

const DELAY: Duration = Duration::from_secs(1);

#[test]
fn a_timer_that_is_cancelled_as_it_falls_due_runs_or_is_cancelled() {
    model(3, 2).reaches([(true, 0), (false, 1)], || {
        let (pool, work) = (asleep(sized(1, 1, 1)), Plain::new());
        let scheduler = Scheduler::new(&pool).unwrap();
        let timer = scheduler.schedule(DELAY, work.task()).unwrap();
        rest();
        sync::advance_clock(DELAY);
        race();
        let cancelled = timer.cancel();
        rest();
        assert_eq!(timer.join().is_err(), cancelled);
        (cancelled, work.get())
    });
}

#[test]
fn a_timer_that_races_shutdown_is_refused_or_resolved() {
    model(1, 2).reaches([Ok(true), Ok(false), Err(Reason::ShutDown)], || {
        let pool = asleep(sized(1, 1, 1));
        let scheduler = Scheduler::new(&pool).unwrap();
        rest();
        let timer = pool.during_a_shutdown(|| reason(scheduler.schedule(Duration::ZERO, || ())));
        timer.map(|timer| timer.join().is_ok())
    });
}

#[test]
fn a_due_timer_gets_the_place_that_a_worker_frees() {
    model(2, 2).reaches([7], || {
        let (pool, gate) = busy(sized(1, 1, 0));
        let scheduler = Scheduler::new(&pool).unwrap();
        let timer = scheduler.schedule(Duration::ZERO, || 7).unwrap();
        drop(gate);
        race();
        rest();
        timer.join().unwrap()
    });
}

#[test]
fn a_series_that_is_cancelled_around_a_run_ends() {
    model(3, 2).reaches([0, 1], || {
        let (pool, runs) = (asleep(sized(1, 1, 1)), Plain::new());
        let (scheduler, counter) = (Scheduler::new(&pool).unwrap(), runs.clone());
        let series = scheduler.with_fixed_delay(DELAY, DELAY, move || counter.bump()).unwrap();
        rest();
        sync::advance_clock(DELAY);
        race();
        assert!(series.cancel());
        rest();
        series.join().unwrap();
        assert_eq!(scheduler.pending(), 0);
        runs.get()
    });
}

#[test]
fn an_earlier_timer_reaches_a_timer_thread_that_is_going_to_sleep() {
    model(4, 3).reaches([7], || {
        let pool = asleep(sized(1, 1, 1));
        let scheduler = Scheduler::new(&pool).unwrap();
        let _later = scheduler.schedule(DELAY, || unreachable!()).unwrap();
        race();
        let timer = scheduler.schedule(Duration::ZERO, || 7).unwrap();
        rest();
        timer.join().unwrap()
    });
}

#[test]
fn a_timer_whose_scheduler_is_dropped_as_it_falls_due_is_resolved() {
    model(4, 2).reaches([false, true], || {
        let pool = asleep(sized(1, 1, 1));
        let scheduler = Scheduler::new(&pool).unwrap();
        let timer = scheduler.schedule(Duration::ZERO, || ()).unwrap();
        race();
        drop(scheduler);
        rest();
        timer.join().is_ok()
    });
}

#[test]
fn a_due_timer_that_is_cancelled_gives_up_its_turn_for_room() {
    model(2, 1).reaches([true, false], || {
        let (pool, gate) = busy(sized(1, 1, 0));
        let scheduler = Scheduler::new(&pool).unwrap();
        let timer = scheduler.schedule(Duration::ZERO, || ()).unwrap();
        rest();
        drop(gate);
        race();
        let cancelled = timer.cancel();
        rest();
        pool.try_execute(|| ()).unwrap();
        cancelled
    });
}

/// The only worker joins a timer as that falls due, while `meanwhile` happens. Says whether the timer ran.
fn join_a_timer(capacity: usize, meanwhile: fn(&Checked, &mut Option<Scheduler>)) -> bool {
    let pool = asleep(sized(1, 1, capacity));
    let scheduler = Scheduler::new(&pool).unwrap();
    let (timer, (gate, wait)) = (scheduler.schedule(DELAY, || ()).unwrap(), gated());
    let joiner = pool.submit(move || (wait(), timer.join_or_run()).1).unwrap();
    rest();
    sync::advance_clock(DELAY);
    drop(gate);
    race();
    let mut scheduler = Some(scheduler);
    meanwhile(&pool, &mut scheduler);
    rest();
    joiner.join().unwrap().is_ok()
}

#[test]
fn the_only_worker_runs_the_timer_that_it_joins_though_there_is_no_room() {
    model(2, 1).reaches([true], || join_a_timer(0, |_, _| ()));
}

#[test]
fn a_worker_that_joins_a_timer_is_not_stranded_as_the_scheduler_is_dropped() {
    model(2, 1).reaches([true, false], || join_a_timer(1, |_, scheduler| *scheduler = None));
}

#[test]
fn a_worker_that_joins_a_timer_is_not_stranded_by_shutdown_now() {
    model(2, 1).reaches([true, false], || join_a_timer(1, |pool, _| drop(pool.shutdown_now())));
}
