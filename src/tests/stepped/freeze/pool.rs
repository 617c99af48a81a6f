//! A thread frozen in the pool withholds at most one task, one place and one worker.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Instant;

use super::rig::{PLANNED, Rig, THREADS, WAIT};
use super::{Spot, Trap, at_each_step};
use crate::tests::support::{Gate, PATIENCE, Polled, eventually};
use crate::{Executor, Idle, Policy};

/// Runs `case` at each step, for each of these queue capacities.
pub(super) fn sweep(capacities: &[usize], case: impl Fn(usize, Spot) -> bool) {
    for &capacity in capacities {
        println!("capacity {capacity}: {} steps", at_each_step(|spot| case(capacity, spot)));
    }
}

/// Freezes `call` on a pool that `rig` sets up.
pub(super) fn sweep_call(capacities: &[usize], rig: fn(usize) -> Rig, call: fn(&Executor)) {
    sweep(capacities, |capacity, spot| {
        let rig = rig(capacity);
        let trap = rig.spring(spot, call);
        rig.check(trap)
    });
}

#[test]
fn frozen_in_execute() {
    sweep_call(&[0, 1, 4], Rig::idle, |pool| pool.execute(|| ()).unwrap());
}

#[test]
fn frozen_in_submit_or_join() {
    sweep(&[0, 1], |capacity, spot| {
        let (rig, gate) = (Rig::idle(capacity), Gate::default());
        let task = gate.task();
        let trap = rig.spring(spot, |pool| pool.submit(task).unwrap().join().unwrap());
        trap.provoke(|| gate.open());
        gate.open();
        rig.check(trap)
    });
}

#[test]
fn frozen_while_being_refused() {
    sweep_call(&[1], Rig::full, |pool| drop(pool.execute(|| ())));
}

#[test]
fn frozen_while_evicting() {
    let evict = |pool: &Executor| pool.task().policy(Policy::DiscardOldest).execute(|| ()).unwrap();
    // Besides the task that it evicts it holds its own, which `stats` counts before the call ends.
    sweep_call(&[1], |capacity| Rig::full(capacity).not_counting_the_callers_task(), evict);
}

#[test]
fn frozen_while_forcing_a_task_and_growing_the_queue() {
    // The first ring has one entry for each place, and the last of these tasks finds it full.
    let brimming = |capacity| {
        let rig = Rig::full(capacity);
        (0..THREADS).for_each(|_| rig.pool.task().force().execute(|| ()).unwrap());
        rig
    };
    sweep_call(&[1], brimming, |pool| pool.task().force().execute(|| ()).unwrap());
}

#[test]
fn frozen_while_waiting_for_room() {
    sweep(&[0, 1], |capacity, spot| {
        let mut rig = Rig::full(capacity);
        let trap = rig.spring(spot, |pool| pool.task().policy(WAIT).execute(|| ()).unwrap());
        trap.provoke(|| rig.vacate());
        rig.check(trap)
    });
}

#[test]
fn frozen_while_a_future_waits_for_room() {
    let await_room = |pool: &Executor| {
        let mut future = pool.run(|| ());
        let mut context = Context::from_waker(Waker::noop());
        // It joins the wait queue, and leaves it again.
        let _ = Pin::new(&mut future).poll(&mut context);
    };
    sweep_call(&[1], Rig::full, await_room);
}

#[test]
fn frozen_in_cancel() {
    sweep(&[1, 2], |capacity, spot| {
        let rig = Rig::occupied(capacity, Idle::Park, THREADS);
        let handle = rig.pool.submit(|| ()).unwrap();
        let cancel = handle.cancel_handle();
        let trap = rig.spring(spot, move |_| _ = cancel.cancel());
        let was_frozen = rig.check(trap);
        assert!(handle.is_finished());
        was_frozen
    });
}

#[test]
fn frozen_in_reconfigure() {
    let change = |pool: &Executor| pool.reconfigure().policy(Policy::Discard).apply().unwrap();
    sweep_call(&[1], Rig::idle, change);
}

/// Freezes the one worker that is not at the gate, somewhere in the work that `feed` gives it.
fn sweep_worker(capacities: &[usize], idle: Idle, feed: fn(&Rig, &Trap)) {
    sweep(capacities, |capacity, spot| {
        let (rig, trap) = (Rig::occupied(capacity, idle, THREADS - 1), Trap::new(spot));
        trap.provoke(|| rig.pool.execute(trap.bait()).unwrap());
        feed(&rig, &trap);
        rig.check(trap)
    });
}

pub(super) fn each_kind_of_task(Rig { pool, .. }: &Rig, trap: &Trap) {
    trap.provoke(|| pool.execute(|| ()).unwrap());
    trap.provoke(|| pool.submit(|| ()).unwrap());
    trap.provoke(|| pool.execute(|| resume_unwind(Box::new(PLANNED))).unwrap());
    trap.provoke(|| pool.task().start_by(Instant::now()).submit(|| ()).unwrap());
    trap.provoke(|| pool.reconfigure().policy(Policy::Discard).apply().unwrap());
}

#[test]
fn frozen_in_the_worker_loop() {
    sweep_worker(&[0, 1], Idle::Park, each_kind_of_task);
}

#[test]
fn frozen_as_the_spinning_worker() {
    sweep_worker(&[1], Idle::Adaptive, |rig, trap| _ = trap.provoke(|| rig.pool.execute(|| ())));
}

#[test]
fn frozen_as_a_worker_that_removes_tombstones_and_serves_waiters() {
    sweep(&[1], |capacity, spot| {
        let (rig, trap) = (Rig::occupied(capacity, Idle::Park, THREADS - 1), Trap::new(spot));
        let gate = rig.occupy_then(trap.bait());
        // The first tombstone gives up its place, and the second keeps it.
        (0..2).for_each(|_| assert!(rig.pool.submit(|| ()).unwrap().cancel()));
        let crowd = rig.crowd();
        // The worker ends up in one of the crowd's tasks, unless it freezes first.
        gate.open();
        eventually("the worker stops", || trap.is_frozen() || crowd.has_started());
        rig.check_with(crowd, trap)
    });
}

#[test]
fn frozen_while_handing_a_place_to_a_future() {
    sweep(&[1, 2], |capacity, spot| {
        let rig = Rig::occupied(capacity, Idle::Park, THREADS);
        let queued: Vec<_> = (0..capacity).map(|_| rig.pool.submit(|| ()).unwrap()).collect();
        let futures = [(); 3].map(|()| Polled::pending(rig.pool.run(|| ())));
        let cancel = queued[0].cancel_handle();
        let trap = rig.spring(spot, move |_| _ = cancel.cancel());
        // Besides the task that it cancels, it may have the waiter's in hand.
        let was_frozen = rig.not_counting_the_callers_task().check(trap);
        futures.into_iter().for_each(|future| future.finish().unwrap());
        was_frozen
    });
}

#[test]
fn frozen_while_submitting_a_task_with_a_deadline() {
    fn submit(pool: &Executor) {
        pool.task().start_by(Instant::now() + PATIENCE).submit(|| ()).unwrap();
    }

    let watched = |capacity| {
        let rig = Rig::idle(capacity);
        // Starting the monitor thread is outside the promise.
        submit(&rig.pool);
        rig.pool.wait_idle(PATIENCE).unwrap();
        rig
    };
    sweep_call(&[1], watched, submit);
}
