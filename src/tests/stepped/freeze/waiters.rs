//! A thread frozen under the dispatcher's lock of a plain pool withholds the waiters, and one place for
//! each. No call that does not wait for room is held up.

use std::pin::pin;
use std::task::{Context, Waker};

use super::rig::{Rig, THREADS, WAIT, plain, sweep_through_the_lock, with_a_target};
use super::{Spot, Trap};
use crate::tests::support::{Counter, Polled, eventually};
use crate::{Executor, Idle};

fn wait_for_room(pool: &Executor) {
    pool.task().policy(WAIT).execute(|| ()).unwrap();
}

/// Joins the line, and leaves it again.
fn poll_and_drop(future: impl Future) {
    _ = pin!(future).poll(&mut Context::from_waker(Waker::noop()));
}

#[test]
fn frozen_while_waiting_for_room() {
    sweep_through_the_lock(&[plain(0), with_a_target(1)], |setup, spot| {
        let mut rig = Rig::full(setup);
        let trap = rig.spring(spot, wait_for_room);
        trap.provoke(|| rig.vacate());
        rig.check(trap)
    });
}

#[test]
fn frozen_while_a_future_joins_the_line_and_leaves() {
    sweep_through_the_lock(&[plain(1)], |setup, spot| {
        let rig = Rig::full(setup);
        let trap = rig.spring(spot, |pool| poll_and_drop(pool.run(|| ())));
        rig.check(trap)
    });
}

#[test]
fn frozen_while_waiting_for_a_permit() {
    sweep_through_the_lock(&[plain(1)], |setup, spot| {
        let rig = Rig::full(setup);
        let trap = rig.spring(spot, |pool| poll_and_drop(pool.reserve()));
        rig.check(trap)
    });
}

#[test]
fn frozen_as_a_worker_that_removes_tombstones_and_serves_waiters() {
    sweep_through_the_lock(&[plain(1)], |setup, spot| {
        let (rig, trap) = (Rig::occupied(setup, Idle::Park, THREADS - 1), Trap::new(spot));
        let gate = rig.occupy_then(trap.bait());
        // The first tombstone gives up its place, and the second keeps it.
        (0..2).for_each(|_| assert!(rig.pool.submit(|| ()).unwrap().cancel()));
        let future = Polled::pending(rig.pool.run(|| ()));
        let thread = rig.spring(Spot::Nowhere, wait_for_room);
        trap.provoke(|| gate.open());
        let frozen = rig.with_waiters(2).check(trap);
        thread.release();
        future.finish().unwrap();
        frozen
    });
}

#[test]
fn frozen_while_handing_a_place_to_a_future() {
    sweep_through_the_lock(&[plain(2), with_a_target(2)], |setup, spot| {
        let rig = Rig::occupied(setup, Idle::Park, THREADS);
        let queued = [(); 2].map(|()| rig.pool.submit(|| ()).unwrap());
        let futures = [(); 2].map(|()| Polled::pending(rig.pool.run(|| ())));
        let cancel = queued[0].cancel_handle();
        let trap = rig.spring(spot, move |_| _ = cancel.cancel());
        let frozen = rig.with_waiters(futures.len()).check(trap);
        futures.into_iter().for_each(|future| future.finish().unwrap());
        frozen
    });
}

#[test]
fn frozen_while_passing_a_permits_place_to_a_waiter() {
    sweep_through_the_lock(&[plain(1)], |setup, spot| {
        let rig = Rig::occupied(setup, Idle::Park, THREADS);
        let permit = rig.pool.try_reserve().unwrap();
        let waiter = rig.spring(Spot::Nowhere, wait_for_room);
        let trap = rig.spring(spot, |_| drop(permit));
        let frozen = rig.with_waiters(1).check(trap);
        waiter.release();
        frozen
    });
}

#[test]
fn a_permit_that_was_waited_for_is_used_without_the_lock() {
    sweep_through_the_lock(&[plain(1), with_a_target(1)], |setup, spot| {
        let (mut rig, ran) = (Rig::occupied(setup, Idle::Park, THREADS), Counter::default());
        let (first, waiter) =
            (rig.pool.try_reserve().unwrap(), Polled::pending(rig.pool.reserve()));
        drop(first);
        let permit = waiter.finish().unwrap();
        let trap = rig.spring(spot, wait_for_room);
        rig.vacate();
        permit.execute(ran.task()).unwrap();
        eventually("the permit's task runs", || ran.get() == 1);
        rig.check(trap)
    });
}
