//! A thread frozen in a plain pool withholds at most one task, one place and one worker.

use std::panic::resume_unwind;
use std::time::{Duration, Instant};

use super::Trap;
use super::rig::{PLANNED, Rig, Setup, THREADS};
use super::rig::{plain, sweep, sweep_through_the_lock, with_a_target};
use crate::tests::support::{Gate, OnDrop, PATIENCE, eventually};
use crate::{Executor, Idle, Policy};

/// Freezes `call` on a pool that `rig` sets up.
fn sweep_call(setups: &[Setup], rig: fn(Setup) -> Rig, call: fn(&Executor)) {
    sweep(setups, |setup, spot| {
        let rig = rig(setup);
        let trap = rig.spring(spot, call);
        rig.check(trap)
    });
}

#[test]
fn frozen_in_execute() {
    sweep_call(&[0, 1, 4].map(plain), Rig::idle, |pool| pool.execute(|| ()).unwrap());
}

#[test]
fn frozen_in_submit_or_join() {
    sweep(&[0, 1].map(plain), |setup, spot| {
        let (rig, gate) = (Rig::idle(setup), Gate::default());
        let task = gate.task();
        let trap = rig.spring(spot, |pool| pool.submit(task).unwrap().join().unwrap());
        trap.provoke(|| gate.open());
        gate.open();
        rig.check(trap)
    });
}

#[test]
fn frozen_as_a_submitter_that_gives_the_dispatcher_a_step() {
    /// Under a target delay, the first submitter after so long does that.
    const GAP: Duration = Duration::from_millis(1);
    sweep_through_the_lock(&[with_a_target(1)], |setup, spot| {
        let (rig, last_call) = (Rig::idle(setup), Instant::now());
        eventually("a step is due", || last_call.elapsed() > GAP);
        let trap = rig.spring(spot, |pool| drop(pool.submit(|| ()).unwrap()));
        rig.check(trap)
    });
}

#[test]
fn frozen_while_being_refused() {
    sweep_call(&[plain(1), with_a_target(1)], Rig::full, |pool| drop(pool.execute(|| ())));
}

#[test]
fn frozen_while_taking_and_using_a_permit() {
    let call = |pool: &Executor| pool.try_reserve().unwrap().execute(|| ()).unwrap();
    sweep_call(&[plain(0), plain(1), with_a_target(1)], Rig::idle, call);
}

#[test]
fn frozen_while_evicting() {
    let evict = |pool: &Executor| pool.task().policy(Policy::DiscardOldest).execute(|| ()).unwrap();
    // Besides the task that it evicts it holds its own, which `stats` counts before the call ends.
    sweep_call(&[plain(1)], |setup| Rig::full(setup).not_counting_the_callers_task(), evict);
}

#[test]
fn frozen_while_forcing_a_task_and_growing_the_queue() {
    // The first ring has one entry for each place, and the last of these tasks finds it full.
    let brimming = |setup| {
        let rig = Rig::full(setup);
        (0..THREADS).for_each(|_| rig.pool.task().force().execute(|| ()).unwrap());
        rig
    };
    sweep_call(&[plain(1)], brimming, |pool| pool.task().force().execute(|| ()).unwrap());
}

#[test]
fn frozen_in_cancel() {
    sweep(&[plain(1), plain(2), with_a_target(1)], |setup, spot| {
        let rig = Rig::occupied(setup, Idle::Park, THREADS);
        let handle = rig.pool.submit(|| ()).unwrap();
        let cancel = handle.cancel_handle();
        let trap = rig.spring(spot, move |_| _ = cancel.cancel());
        let frozen = rig.check(trap);
        assert!(handle.is_finished());
        frozen
    });
}

#[test]
fn frozen_in_reconfigure() {
    sweep_through_the_lock(&[plain(1), with_a_target(1)], |setup, spot| {
        let rig = Rig::idle(setup);
        let trap = rig.spring(spot, |it| it.reconfigure().policy(Policy::Discard).apply().unwrap());
        rig.check(trap)
    });
}

/// A pool with one worker that is not at the gate, and a trap that is set for that worker.
fn with_a_baited_worker(setup: Setup, idle: Idle, trap: Trap) -> (Rig, Trap) {
    let rig = Rig::occupied(setup, idle, THREADS - 1);
    trap.provoke(|| rig.pool.execute(trap.bait()).unwrap());
    (rig, trap)
}

#[test]
fn frozen_in_the_worker_loop() {
    sweep(&[0, 1].map(plain), |setup, spot| {
        let (rig, trap) = with_a_baited_worker(setup, Idle::Park, Trap::new(spot));
        let pool = &rig.pool;
        trap.provoke(|| pool.execute(|| ()).unwrap());
        trap.provoke(|| pool.submit(|| ()).unwrap());
        trap.provoke(|| pool.execute(|| resume_unwind(Box::new(PLANNED))).unwrap());
        trap.provoke(|| pool.task().start_by(Instant::now()).submit(|| ()).unwrap());
        trap.provoke(|| pool.reconfigure().policy(Policy::Discard).apply().unwrap());
        rig.check(trap)
    });
}

#[test]
fn frozen_as_a_worker_that_reports_its_times() {
    sweep_through_the_lock(&[with_a_target(1)], |setup, spot| {
        let (rig, trap) = with_a_baited_worker(setup, Idle::Park, Trap::new(spot));
        trap.provoke(|| rig.pool.submit(|| ()).unwrap());
        rig.check(trap)
    });
}

#[test]
fn frozen_as_the_spinning_worker() {
    sweep(&[plain(1)], |setup, spot| {
        let (rig, trap) = with_a_baited_worker(setup, Idle::Adaptive, Trap::new(spot));
        trap.provoke(|| rig.pool.execute(|| ()).unwrap());
        rig.check(trap)
    });
}

#[test]
fn frozen_while_submitting_a_task_with_a_deadline() {
    fn submit(pool: &Executor) {
        pool.task().start_by(Instant::now() + PATIENCE).submit(|| ()).unwrap();
    }

    let watched = |setup| {
        let rig = Rig::idle(setup);
        // Starting the monitor thread is outside the promise.
        submit(&rig.pool);
        rig.pool.wait_idle(PATIENCE).unwrap();
        rig
    };
    sweep_call(&[plain(1)], watched, submit);
}

#[test]
fn frozen_as_the_monitor() {
    sweep_through_the_lock(&[plain(1), with_a_target(1)], |setup, spot| {
        let (rig, trap) = (Rig::occupied(setup, Idle::Park, THREADS), Trap::new(spot));
        // The monitor drops the closure of a task that expires while every worker is busy.
        let mut bait = Some(trap.bait());
        let bait = OnDrop(move || bait.take().unwrap()());
        trap.provoke(|| rig.pool.task().start_by(Instant::now()).submit(|| drop(bait)).unwrap());
        rig.check(trap)
    });
}
