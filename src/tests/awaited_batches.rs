//! A thread that waits for a batch is treated like one that joins a task: its tasks are lent turns, its
//! deadlocks are found, and it keeps nobody from a cap.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;
use crate::Keyed;

type Work = Arc<dyn Fn() + Send + Sync>;

/// Queues one task, calls its last argument, and waits for the task.
type Batch = fn(&Executor, Work, &dyn Fn());

const BATCHES: [Batch; 4] = [
    |pool, work, then| pool.scope(|scope| (drop(scope.spawn(|| work())), then()).1),
    |pool, work, then| {
        let mut set = pool.task_set();
        set.spawn(move || work()).unwrap();
        then();
        set.join_next().unwrap().unwrap();
    },
    |pool, work, then| {
        let items = [()].into_iter().chain(std::iter::from_fn(|| (then(), None).1));
        pool.map(items, move |()| work()).window(2).unordered().for_each(Result::unwrap);
    },
    |pool, work, then| {
        let task = move || (work(), Ok::<_, ()>(())).1;
        pool.invoke_any([task].into_iter().chain(std::iter::from_fn(|| (then(), None).1))).unwrap();
    },
];

#[test]
fn a_batch_that_is_awaited_from_outside_is_lent_the_turn_of_a_blocked_holder() {
    for batch in BATCHES {
        let pool = Builder::fixed(4).lane("capped", Lane::new().max_running(1)).build().unwrap();
        let (capped, gate, ran) =
            (pool.lane("capped").unwrap(), Gate::default(), Counter::default());
        let long = pool.submit(gate.task()).unwrap();
        let holder = capped.submit(|| long.join()).unwrap();
        settles_on("blocked", 1, || pool.blocked());
        let counted = ran.clone();
        batch(&capped, Arc::new(move || _ = counted.bump()), &|| ());
        assert_eq!((ran.get(), holder.is_finished()), (1, false));
        gate.open();
    }
}

#[test]
fn unrelated_work_does_not_hide_a_deadlock_that_goes_through_a_batch() {
    for batch in BATCHES {
        let pool = sized(4, 4, 1).policy(Policy::Wait(FOR_EVER)).build().unwrap();
        let (keys, started, outcome) = (Keyed::new(&pool), Counter::default(), Journal::new());
        let (own, inner, counted, noted) =
            (pool.executor().clone(), keys.clone(), started.clone(), outcome.clone());
        let gate = Gate::default();
        let unrelated = pool.submit(gate.task()).unwrap();
        let feed = move || {
            counted.bump();
            noted.note(refusal(inner.task(1).execute(|| ())));
        };
        let same = keys.clone();
        let parent = keys.task(1).submit(move || {
            same.task(1).execute(|| ()).unwrap();
            batch(&own, Arc::new(feed), &|| settles_on("starts", 1, || started.get()));
        });
        parent.unwrap().join().unwrap();
        assert_eq!((outcome.take(), unrelated.is_finished()), (vec![Some(Reason::KeyFull)], false));
        gate.open();
    }
}

#[test]
fn a_set_with_one_task_that_will_end_is_no_deadlock() {
    let pool = sized(4, 4, 1).policy(Policy::Wait(FOR_EVER)).build().unwrap();
    let (keys, gate, started) = (Keyed::new(&pool), Gate::default(), Counter::default());
    let (own, inner, other) = (pool.executor().clone(), keys.clone(), gate.clone());
    let parent = keys.task(1).submit(move || {
        inner.task(1).execute(|| ()).unwrap();
        let (mut set, counted) = (own.task_set(), started.clone());
        set.spawn(move || (counted.bump(), inner.task(1).execute(|| ()).unwrap()).1).unwrap();
        set.spawn(other.task()).unwrap();
        other.await_arrivals(1);
        settles_on("starts", 1, || started.get());
        set.join_next().unwrap().unwrap();
    });
    settles_on("blocked", 2, || pool.blocked());
    gate.open();
    parent.unwrap().join().unwrap();
    assert_eq!(drained(&pool).rejected, 0);
}

#[test]
fn tasks_that_run_their_own_in_a_capped_lane_do_not_starve_its_queue() {
    for helpers in [1, 2] {
        let pool = Builder::fixed(4).prestart(true).lane("capped", Lane::new().max_running(1));
        let pool = pool.build().unwrap();
        let capped = pool.lane("capped").unwrap();
        let (ran, is_over) = (Counter::default(), Arc::new(AtomicBool::new(false)));
        for _ in 0..helpers {
            let (capped, ran, is_over) = (capped.clone(), ran.clone(), Arc::clone(&is_over));
            let help = move || {
                while !is_over.load(SeqCst) {
                    let count = ran.task();
                    capped
                        .submit(|| (thread::sleep(A_MOMENT), count()))
                        .unwrap()
                        .join_or_run()
                        .unwrap();
                }
            };
            pool.execute(help).unwrap();
        }
        eventually("they are at it", || ran.get() > 4);
        let seen = ran.clone();
        let queued = capped.submit(move || seen.get()).unwrap();
        let before = ran.get();
        let at_its_start = queued.join_timeout(PATIENCE / 2);
        is_over.store(true, SeqCst);
        // Only what each had submitted already may come first.
        assert!(at_its_start.unwrap().unwrap() <= before + helpers);
    }
}

#[test]
fn a_race_inside_a_task_takes_up_room_that_comes_later() {
    let pool = sized(3, 3, 0).build().unwrap();
    let (gate, own) = (Gate::occupying(&pool, 1), pool.executor().clone());
    let started = Counter::default();
    let runner = move |earlier: usize| {
        settles_on("starts", earlier, || started.get());
        let count = started.task();
        move || if (count(), earlier).1 == 1 { Ok(7) } else { current::sleep(PATIENCE).map(|()| 0) }
    };
    let race = pool.submit(move || own.invoke_any((0..2).map(runner)).ok()).unwrap();
    pool.await_waiters(1);
    gate.open();
    assert_is!(race.join(), Ok(Some(7)));
}
