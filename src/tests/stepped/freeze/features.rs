//! Lanes, a target delay and permits do not add to what a frozen thread withholds.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use super::Trap;
use super::pool::{each_kind_of_task, sweep, sweep_call};
use super::rig::{Rig, THREADS, WAIT};
use crate::tests::support::{Gate, PATIENCE, Polled, block_on, eventually};
use crate::{Builder, Idle, Lane};

/// The rig's tasks go to the default lane.
fn with_lanes(capacity: usize, busy: usize) -> Rig {
    Rig::with(|builder| builder.lane("other", Lane::new()), capacity, Idle::Park, busy)
}

/// The target is so long that the limit stays at the capacity, whatever is measured.
fn with_a_target(capacity: usize, busy: usize) -> Rig {
    let target = |builder: Builder| builder.target_delay(Duration::from_secs(1 << 20));
    let rig = Rig::with(target, capacity, Idle::Park, 0);
    // A task with a handle has a deadline, and starting the monitor thread is outside the promise.
    rig.pool.submit(|| ()).unwrap();
    rig.pool.wait_idle(PATIENCE).unwrap();
    rig.occupy(busy)
}

/// Freezes the one worker that is not at the gate.
fn sweep_worker(rig: fn(usize, usize) -> Rig, feed: fn(&Rig, &Trap)) {
    sweep(&[1], |capacity, spot| {
        let (rig, trap) = (rig(capacity, THREADS - 1), Trap::new(spot));
        trap.provoke(|| rig.pool.execute(trap.bait()).unwrap());
        feed(&rig, &trap);
        rig.check(trap)
    });
}

fn sweep_waiter(rig: fn(usize, usize) -> Rig) {
    sweep(&[1], |capacity, spot| {
        let mut rig = rig(capacity, THREADS).filled();
        let trap = rig.spring(spot, |pool| pool.task().policy(WAIT).execute(|| ()).unwrap());
        trap.provoke(|| rig.vacate());
        rig.check(trap)
    });
}

#[test]
fn frozen_in_execute_on_a_lane() {
    let idle = |capacity| with_lanes(capacity, THREADS).vacated();
    sweep_call(&[0, 1], idle, |pool| pool.execute(|| ()).unwrap());
}

#[test]
fn frozen_while_waiting_for_room_in_a_lane() {
    sweep_waiter(with_lanes);
}

#[test]
fn frozen_as_a_worker_that_serves_two_lanes() {
    sweep_worker(with_lanes, |Rig { pool, .. }, trap| {
        trap.provoke(|| pool.lane("other").unwrap().execute(|| ()).unwrap());
        trap.provoke(|| pool.submit(|| ()).unwrap());
    });
}

/// It may hold one of the cap's turns. The lane's backlog must drain through the other.
#[test]
fn frozen_as_a_worker_in_a_capped_lane() {
    const BACKLOG: usize = 4;
    sweep(&[1], |capacity, spot| {
        let capped = Lane::new().max_running(2).queue_capacity(BACKLOG);
        let rig = Rig::with(|it| it.lane("capped", capped), capacity, Idle::Park, 0);
        let (lane, trap) = (rig.pool.lane("capped").unwrap(), Trap::new(spot));
        let (gate, bait) = (Gate::default(), trap.bait());
        let hold = gate.task();
        lane.execute(|| (hold(), bait()).1).unwrap();
        gate.await_arrivals(1);
        let other = Gate::occupying(&lane, 1);
        (0..BACKLOG).for_each(|_| lane.execute(|| ()).unwrap());
        trap.provoke(|| gate.open());
        other.open();
        eventually("the backlog drains", || lane.stats().completed > BACKLOG as u64);
        rig.check(trap)
    });
}

#[test]
fn frozen_in_submit_under_a_target_delay() {
    let idle = |capacity| with_a_target(capacity, THREADS).vacated();
    sweep_call(&[1], idle, |pool| drop(pool.submit(|| ()).unwrap()));
}

#[test]
fn frozen_while_waiting_for_room_under_a_target_delay() {
    sweep_waiter(with_a_target);
}

#[test]
fn frozen_as_a_worker_that_measures_its_tasks() {
    sweep_worker(with_a_target, each_kind_of_task);
}

#[test]
fn frozen_while_taking_and_using_a_permit() {
    sweep_call(&[0, 1], Rig::idle, |pool| pool.try_reserve().unwrap().execute(|| ()).unwrap());
}

#[test]
fn frozen_while_waiting_for_a_permit() {
    sweep_call(&[1], Rig::full, |pool| {
        // It joins the wait queue, and leaves it again.
        let mut context = Context::from_waker(Waker::noop());
        let _ = pin!(pool.reserve()).poll(&mut context);
    });
}

#[test]
fn frozen_while_passing_a_permit_to_a_waiter() {
    sweep(&[1], |capacity, spot| {
        let rig = Rig::occupied(capacity, Idle::Park, THREADS);
        let permit = block_on(rig.pool.reserve()).unwrap();
        let waiter = Polled::pending(rig.pool.reserve());
        let trap = rig.spring(spot, |_| drop(permit));
        // Whether or not it has been served, it must leave no more than one place with the giver.
        drop(waiter);
        rig.check(trap)
    });
}
