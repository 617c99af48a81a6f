//! What a pool saves under a flood, it saves unseen: turns that are passed on, and places that are given
//! several at a time.

use super::*;
use crate::{Keyed, Lane};

/// Enough empty tasks in a row for a worker to pass its turns on.
const WARM_UP: usize = 3000;

/// Each of `keys` has a backlog of empty tasks, behind a worker that is held at the gate.
fn backlog(threads: usize, keys: usize) -> (ThreadPool, Keyed<usize>, Gate) {
    let pool = sized(threads, threads, 4 * keys * WARM_UP).build().unwrap();
    let (keyed, gate) = (Keyed::new(&pool), Gate::occupying(&pool, threads));
    (0..keys * rounds(WARM_UP)).for_each(|n| keyed.task(n % keys).execute(|| ()).unwrap());
    (pool, keyed, gate)
}

#[test]
fn a_long_task_among_tiny_ones_holds_up_only_its_own_key() {
    let ((pool, keyed, gate), long, log) = (backlog(2, 3), Gate::default(), Journal::new());
    keyed.task(0).execute(long.task()).unwrap();
    (0..300).for_each(|n| keyed.task(n % 3).execute(log.task(n)).unwrap());
    gate.open();
    long.await_arrivals(1);
    settles_on("active and queued", (1, 100), || (pool.stats().active, pool.stats().queued));
    assert_eq!(log.take().len(), 200);
    long.open();
    drained(&pool);
    assert!(log.take().into_iter().eq((0..300).step_by(3)));
}

#[test]
fn tiny_tasks_behind_a_long_one_can_still_be_cancelled_or_returned() {
    for stops in [false, true] {
        let ((pool, keyed, gate), long, ran) = (backlog(1, 1), Gate::default(), Counter::default());
        keyed.task(0).execute(long.task()).unwrap();
        (0..100).for_each(|_| keyed.task(0).execute(ran.task()).unwrap());
        gate.open();
        long.await_arrivals(1);
        assert_eq!(if stops { pool.shutdown_now().len() } else { keyed.cancel(&0) }, 100);
        long.open();
        drained(&pool);
        assert_eq!(ran.get(), 0);
    }
}

#[test]
fn a_key_whose_tasks_turn_long_gives_up_its_turn_after_the_first() {
    let ((pool, keyed, gate), long, log) = (backlog(1, 1), Gate::default(), Journal::new());
    keyed.task(0).execute(long.task()).unwrap();
    keyed.task(0).execute(log.task("busy")).unwrap();
    gate.open();
    long.await_arrivals(1);
    keyed.task(1).execute(log.task("quiet")).unwrap();
    // It is the task's length that is under test.
    thread::sleep(A_MOMENT);
    long.open();
    drained(&pool);
    assert_eq!(log.take(), ["quiet", "busy"]);
}

#[test]
fn weights_hold_for_tasks_of_any_length() {
    for (length, tasks) in [(Duration::from_micros(200), 400), (Duration::ZERO, 20_000)] {
        let weighing = |weight| Lane::new().weight(weight).queue_capacity(tasks);
        let builder = sized(1, 1, 1).lane("light", weighing(1)).lane("heavy", weighing(1000));
        let ((pool, gate), log) = (blocked(builder), Journal::new());
        for name in ["light", "heavy"].repeat(rounds(tasks)) {
            let note = log.task(name);
            pool.lane(name).unwrap().execute(move || (thread::sleep(length), note()).1).unwrap();
        }
        gate.open();
        drained(&pool);
        // Equal weights would give each a half. The host's stalls are charged to whichever lane runs.
        let heavy = log.take()[..rounds(tasks)].iter().filter(|&&name| name == "heavy").count();
        assert!(heavy >= rounds(tasks) * 3 / 4, "{heavy} of {tasks}");
    }
}

#[test]
fn jobs_that_wait_behind_a_long_queue_keep_their_order_and_are_counted_as_queued() {
    const CAPACITY: usize = 40;
    let ((pool, gate), long, log) =
        (blocked(sized(1, 1, CAPACITY)), Gate::default(), Journal::new());
    (0..10).for_each(|_| pool.execute(|| ()).unwrap());
    pool.execute(long.task()).unwrap();
    (11..CAPACITY).for_each(|_| pool.execute(|| ()).unwrap());
    let _futures: Vec<_> = (0..100).map(|n| Polled::pending(pool.run(log.task(n)))).collect();
    gate.open();
    long.await_arrivals(1);
    assert_eq!((pool.stats().queued, pool.stats().waiting), (CAPACITY, 89));
    long.open();
    // Newcomers that never stop trying get in only behind the last of them.
    eventually("a newcomer gets in", || pool.try_execute(log.task(100)).is_ok());
    drained(&pool);
    assert!(log.take().into_iter().eq(0..=100));
}

#[test]
fn a_shutdown_runs_the_jobs_for_which_room_had_come() {
    let ((pool, gate), long) = (blocked(sized(1, 1, 40)), Gate::default());
    pool.execute(long.task()).unwrap();
    (1..40).for_each(|_| pool.execute(|| ()).unwrap());
    let futures: Vec<_> = (0..100).map(|_| Polled::pending(pool.run(|| ()))).collect();
    gate.open();
    long.await_arrivals(1);
    pool.shutdown();
    long.open();
    let have_run: Vec<_> = futures.into_iter().map(|future| future.finish().is_ok()).collect();
    assert!(have_run[0] && !have_run[1..].contains(&true));
}
