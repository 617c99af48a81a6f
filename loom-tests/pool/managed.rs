//! A pool that becomes managed for a keyed task, and direct again for a plain one, beside other callers.

use std::time::Duration;

use super::{
    Checked, FOR_EVER, Gate, asleep, build, busy, cancel_beside, line_up, nth, reason, sized,
};
use crate::loom_tests::harness::{Plain, model, race, rest, spawn};
use crate::{Executor, JoinHandle, Keyed, Reason};

/// Makes the pool managed, and returns the keyed task that keeps it so. Its worker must be busy.
fn pin_managed(pool: &Checked) -> JoinHandle<()> {
    Keyed::new(pool).task(()).submit(|| ()).unwrap()
}

/// A pool whose worker is held, and that the next plain call makes direct. `before` has it while it must
/// be managed.
fn about_to_be_direct<T>(
    capacity: usize,
    before: impl FnOnce(&Checked) -> T,
) -> (Checked, Gate, T) {
    let (pool, gate) = busy(sized(1, 1, capacity));
    let keyed = pin_managed(&pool);
    let made = before(&pool);
    assert!(keyed.cancel());
    assert!(pool.pool.admission.ctl().is_managed());
    (pool, gate, made)
}

/// How many more tasks the pool has room for.
fn free_places(pool: &Checked) -> usize {
    std::iter::from_fn(|| pool.try_reserve().ok()).collect::<Vec<_>>().len()
}

/// The outcome is whether each got in.
fn plain_and_keyed_race_for_the_last_place(scene: fn() -> (Checked, Gate)) {
    model(3, 2).reaches([(true, false), (false, true)], move || {
        let (pool, _gate) = scene();
        race();
        let keyed = spawn(&Keyed::new(&pool), |keys| keys.task(()).execute(|| ()).is_ok());
        let plain = pool.execute(|| ()).is_ok();
        rest();
        (plain, keyed.join())
    });
}

#[test]
fn the_last_place_goes_to_one_caller_as_a_pool_becomes_managed() {
    plain_and_keyed_race_for_the_last_place(|| busy(sized(1, 1, 1)));
}

#[test]
fn the_last_place_goes_to_one_caller_as_a_pool_becomes_direct() {
    plain_and_keyed_race_for_the_last_place(|| {
        let (pool, gate, ()) = about_to_be_direct(1, |_| ());
        (pool, gate)
    });
}

/// The outcome is how many tasks ran, and how many places are then free.
#[test]
fn a_plain_task_and_the_first_keyed_one_both_run() {
    model(2, 1).reaches([(2, 3)], || {
        let (pool, work) = (asleep(sized(1, 1, 2)), Plain::new());
        let task = work.task();
        race();
        spawn(&Keyed::new(&pool), |keys| keys.task(()).execute(task).unwrap());
        pool.execute(work.task()).unwrap();
        rest();
        (work.get(), free_places(&pool))
    });
}

#[test]
fn a_task_whose_thread_starts_as_the_pool_becomes_managed_runs() {
    model(1, 1).reaches([2], || {
        let (pool, work) = (build(sized(1, 1, 2)), Plain::new());
        let task = work.task();
        race();
        spawn(&Keyed::new(&pool), |keys| keys.task(()).execute(task).unwrap());
        pool.execute(work.task()).unwrap();
        rest();
        work.get()
    });
}

#[test]
fn the_first_keyed_waiter_gets_the_place_of_a_direct_task_that_ends() {
    model(2, 1).with_held_locks().reaches([1], || {
        let ((pool, gate), work) = (busy(sized(1, 1, 0)), Plain::new());
        let keys = Keyed::new(&pool);
        drop(gate);
        race();
        keys.task(()).policy(FOR_EVER).execute(work.task()).unwrap();
        rest();
        work.get()
    });
}

/// The outcome is how many tasks are queued, and how many wait.
#[test]
fn a_waiter_is_served_first_as_the_pool_becomes_managed() {
    model(3, 1).with_held_locks().reaches([(1, 0)], || {
        let (pool, _gate) = busy(sized(1, 1, 1));
        let (permit, _future) = (pool.try_reserve().unwrap(), line_up(pool.run(|| ())));
        race();
        pool.beside(|_| drop(permit));
        assert_eq!(reason(Keyed::new(&pool).task(()).execute(|| ())), Err(Reason::Full));
        rest();
        (pool.stats().queued, pool.stats().waiting)
    });
}

/// The outcome is how many tasks are queued, and how many wait.
#[test]
fn a_waiter_is_served_first_as_the_pool_becomes_direct() {
    model(2, 1).with_held_locks().reaches([(1, 0)], || {
        let (pool, _gate) = busy(sized(1, 1, 1));
        let permit = pool.try_reserve().unwrap();
        let keyed = line_up(Keyed::new(&pool).task(()).run(|| ()));
        let _future = line_up(pool.run(|| ()));
        drop(keyed);
        race();
        pool.beside(|_| drop(permit));
        assert_eq!(reason(pool.execute(|| ())), Err(Reason::Full));
        rest();
        (pool.stats().queued, pool.stats().waiting)
    });
}

#[test]
fn no_newcomer_passes_a_task_that_is_on_its_way_to_the_ring() {
    model(2, 1).reaches([3], || {
        let turns = Plain::new();
        let (pool, gate, ()) = about_to_be_direct(3, |pool| pool.execute(nth(&turns, 0)).unwrap());
        let task = turns.task();
        race();
        pool.beside(|pool| pool.execute(task).unwrap());
        pool.execute(turns.task()).unwrap();
        rest();
        drop(gate);
        rest();
        turns.get()
    });
}

#[test]
fn a_worker_takes_a_task_once_as_it_moves_to_the_ring() {
    model(2, 1).reaches([2], || {
        let turns = Plain::new();
        let (pool, gate, ()) = about_to_be_direct(2, |pool| pool.execute(nth(&turns, 0)).unwrap());
        drop(gate);
        race();
        pool.execute(nth(&turns, 1)).unwrap();
        rest();
        turns.get()
    });
}

#[test]
fn a_cancel_finds_a_task_that_is_moving_to_the_ring() {
    model(3, 2).reaches([1], || {
        let (pool, _gate, task) = about_to_be_direct(2, |it| it.submit(|| unreachable!()).unwrap());
        race();
        cancel_beside(&task);
        pool.execute(|| ()).unwrap();
        rest();
        free_places(&pool)
    });
}

#[test]
fn join_or_run_finds_a_task_that_is_moving_to_the_ring() {
    model(3, 2).reaches([7], || {
        let (pool, _gate, task) = about_to_be_direct(2, |pool| pool.submit(|| 7).unwrap());
        race();
        pool.beside(|pool| pool.execute(|| ()).unwrap());
        let result = task.join_or_run().unwrap();
        rest();
        result
    });
}

/// The outcome is how many tasks were returned. The first always is.
#[test]
fn shutdown_now_finds_a_task_that_is_moving_to_the_ring() {
    model(3, 2).reaches([1, 2], || {
        let (pool, _gate, ()) = about_to_be_direct(2, |it| it.execute(|| unreachable!()).unwrap());
        race();
        pool.beside(|pool| drop(pool.execute(|| ())));
        let returned = pool.shutdown_now().len();
        rest();
        returned
    });
}

/// The outcome is how many places are free afterwards.
#[test]
fn a_permit_is_used_as_the_pool_becomes_managed() {
    model(5, 4).reaches([1], || {
        let (pool, _gate) = busy(sized(1, 1, 3));
        let permit = pool.try_reserve().unwrap();
        race();
        pool.beside(|_| permit.execute(|| ()).unwrap());
        let _keyed = pin_managed(&pool);
        rest();
        free_places(&pool)
    });
}

/// The outcome is how many places are free afterwards.
#[test]
fn a_permit_is_used_as_the_pool_becomes_direct() {
    model(3, 2).reaches([1], || {
        let (pool, _gate, permit) = about_to_be_direct(3, |pool| pool.try_reserve().unwrap());
        race();
        pool.beside(|_| permit.execute(|| ()).unwrap());
        pool.execute(|| ()).unwrap();
        rest();
        free_places(&pool)
    });
}

/// The outcome is what `wait_idle` says while the worker is still held.
fn is_never_idle_beside(scene: fn() -> (Checked, Gate), call: fn(Executor)) {
    model(3, 2).reaches([false], move || {
        let (pool, _gate) = scene();
        race();
        pool.beside(call);
        let is_idle = pool.wait_idle(Duration::ZERO).is_ok();
        rest();
        is_idle
    });
}

#[test]
fn wait_idle_does_not_miss_a_task_as_the_pool_becomes_managed() {
    let refused = |pool| drop(Keyed::new(&pool).task(()).execute(|| ()).unwrap_err());
    is_never_idle_beside(|| busy(sized(1, 1, 0)), refused);
}

#[test]
fn wait_idle_does_not_miss_a_task_as_a_waiter_for_a_permit_comes_and_goes() {
    is_never_idle_beside(|| busy(sized(1, 1, 0)), |pool| drop(line_up(pool.reserve())));
}

/// The dispatcher has a task and a permit, which share one of its places and then need one each.
#[test]
fn wait_idle_waits_for_a_task_and_no_permit_as_the_pool_becomes_direct() {
    model(1, 1).reaches([1], || {
        let work = Plain::new();
        let (pool, gate, _permit) = about_to_be_direct(4, |pool| {
            pool.execute(work.task()).unwrap();
            pool.try_reserve().unwrap()
        });
        drop(gate);
        race();
        pool.beside(|pool| drop(pool.try_reserve().unwrap()));
        pool.wait_idle(Duration::MAX).unwrap();
        let done = work.get();
        rest();
        done
    });
}

/// The dispatcher's one place stands for the task and the permit, and then only for the permit.
#[test]
fn wait_idle_waits_for_a_keyed_task_and_no_permit() {
    model(4, 3).with_racing_fences().reaches([1], || {
        let (pool, work) = (asleep(sized(1, 1, 2)), Plain::new());
        Keyed::new(&pool).task(()).execute(work.task()).unwrap();
        let _permit = pool.try_reserve().unwrap();
        race();
        pool.wait_idle(Duration::MAX).unwrap();
        let done = work.get();
        rest();
        done
    });
}

#[test]
fn wait_idle_returns_with_a_keyed_tasks_handle_resolved() {
    model(3, 2).with_racing_fences().reaches([1], || {
        let (pool, work) = (asleep(sized(1, 1, 1)), Plain::new());
        let handle = Keyed::new(&pool).task(()).submit(work.task()).unwrap();
        race();
        pool.wait_idle(Duration::MAX).unwrap();
        assert!(handle.is_finished());
        work.get()
    });
}

/// The outcome is whether the permit was still good.
#[test]
fn a_direct_permit_that_is_used_in_a_managed_pool_races_a_shutdown() {
    model(2, 1).reaches([0, 1], || {
        let ((pool, gate), work) = (busy(sized(1, 1, 2)), Plain::new());
        let (permit, _keyed) = (pool.try_reserve().unwrap(), pin_managed(&pool));
        let is_accepted = pool.during_a_shutdown(|| permit.execute(work.task()).is_ok());
        drop(gate);
        rest();
        assert_eq!(work.get(), u32::from(is_accepted));
        work.get()
    });
}
