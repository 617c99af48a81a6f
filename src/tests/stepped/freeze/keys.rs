//! A thread frozen in one key holds up no task outside that key, and no worker or call without a key
//! waits for the lock under which keys are found.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Trap;
use super::pool::sweep;
use super::rig::{Rig, THREADS, WAIT};
use crate::tests::support::{Gate, PATIENCE, Polled, block_on, settles_on};
use crate::{Idle, Keyed};

/// All of these have one hash, and so are found under one lock.
#[derive(Clone, PartialEq, Eq)]
struct Key(Arc<u8>);

impl Hash for Key {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

fn key(number: u8) -> Key {
    Key(Arc::new(number))
}

#[test]
fn frozen_in_execute_under_a_key() {
    sweep(&[0, 1], |capacity, spot| {
        let mut rig = Rig::occupied(capacity, Idle::Park, THREADS);
        let keys = Keyed::new(&rig.pool);
        rig.vacate();
        let trap = rig.spring(spot, move |_| keys.task(key(1)).execute(|| ()).unwrap());
        rig.check(trap)
    });
}

#[test]
fn frozen_while_cancelling_a_keys_task() {
    sweep(&[1], |capacity, spot| {
        let rig = Rig::occupied(capacity, Idle::Park, THREADS);
        let cancel = Keyed::new(&rig.pool).task(key(1)).submit(|| ()).unwrap().cancel_handle();
        let trap = rig.spring(spot, move |_| _ = cancel.cancel());
        rig.check(trap)
    });
}

#[test]
fn frozen_while_waiting_in_a_keys_line() {
    sweep(&[2], |capacity, spot| {
        let mut rig = Rig::occupied(capacity, Idle::Park, THREADS);
        let keys = Keyed::new(&rig.pool);
        // The key is now full, though a place is free.
        keys.task(key(1)).execute(|| ()).unwrap();
        let wait = move |_: &_| keys.task(key(1)).policy(WAIT).execute(|| ()).unwrap();
        let trap = rig.spring(spot, wait);
        trap.provoke(|| rig.vacate());
        rig.check(trap)
    });
}

#[test]
fn frozen_as_a_worker_that_takes_a_keys_turn_and_forgets_the_key() {
    sweep(&[1], |capacity, spot| {
        let (rig, trap) = (Rig::occupied(capacity, Idle::Park, THREADS - 1), Trap::new(spot));
        let keys = Keyed::new(&rig.pool);
        let gate = rig.occupy_then(trap.bait());
        keys.task(key(1)).execute(|| ()).unwrap();
        trap.provoke(|| gate.open());
        rig.check(trap)
    });
}

#[test]
fn frozen_while_sending_a_future_on_from_a_keys_line() {
    sweep(&[2], |capacity, spot| {
        let rig = Rig::occupied(capacity, Idle::Park, THREADS);
        let keys = Keyed::new(&rig.pool);
        let cancel = keys.task(key(1)).submit(|| ()).unwrap().cancel_handle();
        let future = Polled::pending(keys.task(key(1)).run(|| ()));
        let trap = rig.spring(spot, move |_| _ = cancel.cancel());
        // Besides the task that it cancels, it may have the waiter's in hand.
        let was_frozen = rig.not_counting_the_callers_task().check(trap);
        future.finish().unwrap();
        was_frozen
    });
}

#[test]
fn no_worker_and_no_call_without_a_key_waits_for_a_thread_that_is_finding_a_key() {
    sweep(&[2], |capacity, spot| {
        let (rig, gate, busy) = (Rig::idle(capacity), Gate::default(), key(1));
        let keys = Keyed::new(&rig.pool);
        keys.task(busy.clone()).execute(gate.task()).unwrap();
        gate.await_arrivals(1);
        let queued = keys.task(busy.clone()).submit(|| ()).unwrap();
        let trap = rig.spring(spot, move |_| drop(keys.task(key(2))));

        // The worker lets go of its key last, and the pool is not idle before it has.
        assert!(queued.cancel());
        gate.open();
        assert_eq!(block_on(rig.pool.run(|| 7)).unwrap(), 7);
        rig.pool.wait_idle(PATIENCE).unwrap();
        let was_frozen = rig.check(trap);
        settles_on("holders of the key", 1, || Arc::strong_count(&busy.0));
        was_frozen
    });
}
