//! Keys: order, turns, the key's line, and forgetting.

use std::hash::{Hash, Hasher};
use std::task::Waker;
use std::time::Duration;

use super::{
    Checked, FOR_EVER, Gate, asleep, build, busy, cancel_beside, gated, line_up, reason, sized,
};
use crate::loom_tests::harness::{Plain, block_on, model, poll, race, rest, spawn};
use crate::sync::{self, Arc};
use crate::{JoinHandle, Keyed, Policy, Reason};

/// A task that must be the `nth` to run, counted from 0, and must see what the earlier ones did.
fn nth(turns: &Plain, nth: u32) -> impl FnOnce() + Send + use<> {
    let turns = turns.clone();
    move || {
        assert_eq!(turns.get(), nth);
        turns.bump();
    }
}

/// A pool whose one worker is held, and a key that is full though a place is free. Cancelling the
/// key's one task makes room in it.
fn full_key() -> (Checked, Gate, Keyed<()>, JoinHandle<()>) {
    let (pool, gate) = busy(sized(1, 1, 2).policy(FOR_EVER));
    let keys = Keyed::new(&pool);
    let queued = keys.task(()).submit(|| ()).unwrap();
    (pool, gate, keys, queued)
}

/// The second task finds the key running, idle or forgotten, and either worker may run it.
#[test]
fn a_task_sees_all_that_the_one_before_it_did() {
    model(2, 1).reaches([2], || {
        let (pool, turns) = (asleep(sized(2, 2, 2)), Plain::new());
        let (keys, (gate, hold), first) = (Keyed::new(&pool), gated(), nth(&turns, 0));
        keys.task(()).execute(|| (hold(), first()).1).unwrap();
        rest();
        drop(gate);
        race();
        keys.task(()).execute(nth(&turns, 1)).unwrap();
        rest();
        turns.get()
    });
}

#[test]
fn a_task_that_arrives_as_the_key_takes_its_turn_is_not_stranded() {
    model(2, 1).reaches([2], || {
        let (pool, turns) = (asleep(sized(1, 1, 3)), Plain::new());
        let keys = Keyed::new(&pool);
        keys.task(()).execute(nth(&turns, 0)).unwrap();
        race();
        keys.task(()).execute(nth(&turns, 1)).unwrap();
        rest();
        turns.get()
    });
}

/// The outcome is whether the first task was cancelled, and how many ran.
#[test]
fn a_cancel_that_races_the_keys_turn_leaves_the_next_task_to_run() {
    model(2, 1).reaches([(true, 1), (false, 2)], || {
        let ((pool, gate), turns) = (busy(sized(1, 1, 4)), Plain::new());
        let keys = Keyed::new(&pool);
        let first = keys.task(()).submit(nth(&turns, 0)).unwrap();
        keys.task(()).execute(turns.task()).unwrap();
        drop(gate);
        race();
        let was_cancelled = first.cancel();
        rest();
        (was_cancelled, turns.get())
    });
}

/// The outcome is how many tasks were returned. They run here, after those that the worker took.
#[test]
fn shutdown_now_returns_in_order_the_tasks_that_a_turn_does_not_take() {
    model(2, 1).with_held_locks().reaches([0, 1, 2], || {
        let ((pool, gate), turns) = (busy(sized(1, 1, 4)), Plain::new());
        let keys = Keyed::new(&pool);
        (0..2).for_each(|n| keys.task(()).execute(nth(&turns, n)).unwrap());
        drop(gate);
        race();
        let unrun = pool.shutdown_now();
        rest();
        let returned = unrun.into_iter().map(crate::Task::run).count();
        assert_eq!(turns.get(), 2);
        returned
    });
}

#[test]
fn a_task_that_races_shutdown_runs_or_is_refused() {
    model(2, 1).reaches([(Ok(()), 1), (Err(Reason::ShutDown), 0)], || {
        let (pool, work) = (asleep(sized(1, 1, 1)), Plain::new());
        let keys = Keyed::new(&pool);
        let key = keys.task(());
        race();
        pool.beside(|pool| pool.shutdown());
        let result = reason(key.execute(work.task()));
        rest();
        (result, work.get())
    });
}

#[test]
fn a_future_that_joins_the_line_is_given_the_room_that_races_it() {
    model(1, 1).reaches([(1, 0)], || {
        let (pool, _gate, keys, queued) = full_key();
        let mut future = keys.task(()).run(|| ());
        race();
        cancel_beside(&queued);
        assert!(poll(&mut future, Waker::noop()).is_pending());
        rest();
        (pool.stats().queued, pool.stats().waiting)
    });
}

#[test]
fn a_thread_that_joins_the_line_is_given_the_room_that_races_it() {
    model(1, 1).reaches([Ok(())], || {
        let (_pool, _gate, keys, queued) = full_key();
        race();
        cancel_beside(&queued);
        let result = reason(keys.task(()).execute(|| ()));
        rest();
        result
    });
}

/// The outcome is how many tasks were cancelled. The dropped future's counts if it got in first.
#[test]
fn a_future_that_leaves_the_line_as_room_comes_passes_it_on() {
    model(2, 1).reaches([1, 2], || {
        let (pool, gate, keys, queued) = full_key();
        let first = line_up(keys.task(()).run(|| unreachable!()));
        let second = line_up(keys.task(()).run(|| ()));
        race();
        cancel_beside(&queued);
        drop(first);
        rest();
        assert_eq!((pool.stats().queued, pool.stats().waiting), (1, 0));
        drop(gate);
        block_on(second).unwrap();
        pool.stats().cancelled
    });
}

#[test]
fn a_thread_whose_time_runs_out_in_the_line_passes_the_room_on() {
    const TIMEOUT: Duration = Duration::from_secs(1);
    model(2, 1).reaches([(Ok(()), 1), (Err(Reason::KeyFull), 0), (Err(Reason::Full), 0)], || {
        let (pool, gate, keys, queued) = full_key();
        let hasty =
            spawn(&keys, |keys| reason(keys.task(()).policy(Policy::Wait(TIMEOUT)).execute(|| ())));
        rest();
        let future = line_up(keys.task(()).run(|| ()));
        sync::advance_clock(TIMEOUT);
        race();
        assert!(queued.cancel());
        rest();
        assert_eq!(pool.stats().queued, 1);
        let outcome = (hasty.join(), pool.stats().waiting);
        drop(gate);
        block_on(future).unwrap();
        outcome
    });
}

#[test]
fn a_newcomer_does_not_pass_one_who_waits_in_the_line() {
    model(2, 1).reaches([2], || {
        let ((_pool, gate, keys, queued), turns) = (full_key(), Plain::new());
        let _first = line_up(keys.task(()).run(nth(&turns, 0)));
        race();
        cancel_beside(&queued);
        let _second = line_up(keys.task(()).run(nth(&turns, 1)));
        rest();
        drop(gate);
        rest();
        turns.get()
    });
}

#[test]
fn a_future_that_joins_the_line_during_a_shutdown_is_refused() {
    model(2, 1).reaches([Some(Reason::ShutDown)], || {
        let (pool, _gate, keys, _queued) = full_key();
        race();
        pool.beside(|pool| pool.shutdown());
        let result = block_on(keys.task(()).run(|| ()));
        rest();
        result.unwrap_err().reason()
    });
}

#[test]
fn a_future_in_the_line_that_races_room_and_shutdown_runs_or_is_refused() {
    model(2, 1).reaches([Ok(7), Err(Some(Reason::ShutDown))], || {
        let (pool, gate, keys, queued) = full_key();
        let future = line_up(keys.task(()).run(|| 7));
        race();
        cancel_beside(&queued);
        pool.shutdown();
        rest();
        assert_eq!(pool.stats().waiting, 0);
        drop(gate);
        block_on(future).map_err(|error| error.reason())
    });
}

/// A key that was forgotten while in use would get a second mailbox, which is not full.
#[test]
fn a_key_that_is_found_as_it_falls_idle_is_not_forgotten() {
    model(3, 1).with_held_locks().reaches([Err(Reason::KeyFull)], || {
        let (pool, _gate) = busy(sized(1, 1, 2));
        let keys = Keyed::new(&pool);
        let idle = keys.task(());
        race();
        let finder = spawn(&keys, |keys| keys.task(()).execute(|| ()).unwrap());
        drop(idle);
        rest();
        finder.join();
        reason(keys.task(()).execute(|| ()))
    });
}

/// The outcome is how many hold the key, which the directory does until it forgets it.
#[test]
fn a_key_that_falls_idle_while_another_is_being_found_is_forgotten() {
    /// All of these have one hash, and so are found under one lock.
    #[derive(Clone, PartialEq, Eq)]
    struct Key(Arc<u8>);

    impl Hash for Key {
        fn hash<H: Hasher>(&self, _: &mut H) {}
    }

    model(3, 2).with_held_locks().with_racing_fences().reaches([1], || {
        let (pool, key) = (build(sized(1, 1, 0)), Key(Arc::new(1)));
        let keys = Keyed::new(&pool);
        let idle = keys.task(key.clone());
        // It keeps its own key, since to let go of that would clear the shard once more.
        let (_gate, linger) = gated();
        race();
        spawn(&keys, |keys| {
            let _kept = keys.task(Key(Arc::new(2)));
            linger();
        });
        drop(idle);
        rest();
        Arc::strong_count(&key.0)
    });
}

/// A key that is full beside another task. The end of that one gives it room.
#[test]
fn a_future_that_joins_the_line_is_given_the_room_that_another_task_frees() {
    model(2, 1).reaches([(2, 0)], || {
        let (pool, _gate) = busy(sized(1, 1, 3));
        let (keys, other) = (Keyed::new(&pool), pool.submit(|| ()).unwrap());
        keys.task(()).execute(|| ()).unwrap();
        let mut future = keys.task(()).run(|| ());
        race();
        cancel_beside(&other);
        assert!(poll(&mut future, Waker::noop()).is_pending());
        rest();
        (pool.stats().queued, pool.stats().waiting)
    });
}
