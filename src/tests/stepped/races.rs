//! Races between those who wait, each made to happen at every step of one of its sides.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::sync::stepped;
use crate::tests::support::*;
use crate::{Executor, Policy, Reason, Task};

const WAIT: Policy = Policy::Wait(Duration::MAX);

/// Runs `code`, and `intruder` just before its nth step. False if it has no such step.
fn intrude(nth: usize, intruder: impl FnOnce() + 'static, code: impl FnOnce()) -> bool {
    let (steps, mut intruder) = (Counter::default(), Some(intruder));
    let taken = steps.clone();
    stepped::before_each_step(move |_| {
        if let Some(intruder) = intruder.take_if(|_| taken.bump() == nth) {
            intruder();
        }
    });
    code();
    stepped::remove_hook();
    steps.get() > nth
}

fn at_each_step(case: impl FnMut(&usize) -> bool) {
    let steps = (0..rounds(usize::MAX)).take_while(case).count();
    assert!(steps >= rounds(10), "only {steps} steps were tried");
}

fn on_another_thread(code: impl FnOnce() + Send) {
    thread::scope(|s| _ = s.spawn(code));
}

#[track_caller]
fn await_blocked(pool: &Executor, workers: usize) {
    settles_on("blocked workers", workers, || pool.blocked());
}

#[test]
fn worker_waits_for_room_while_another_is_starting() {
    for starts in [true, false] {
        let (gate, count) = (Gate::default(), Counter::default());
        let slow = gate.clone();
        let builder = sized(2, 2, 0).policy(WAIT).on_thread_start(move |_| match count.bump() {
            0 => Ok(()),
            _ => {
                slow.pass();
                starts.then_some(()).ok_or(std::io::ErrorKind::OutOfMemory.into())
            }
        });
        let pool = builder.build().unwrap();
        let (own, second) = (pool.executor().clone(), gate.clone());
        let decided = Gate::default();
        let keep_place = decided.task();
        let first = pool.submit(move || {
            second.await_arrivals(1);
            let refusal = refusal(own.execute(|| ()));
            // Or the caller whose start has failed could be given this task's place.
            keep_place();
            refusal
        });
        thread::scope(|s| {
            s.spawn(|| assert_eq!(pool.try_execute(|| ()).is_ok(), starts));
            await_blocked(&pool, 1);
            gate.open();
        });
        decided.open();
        assert_eq!(first.unwrap().join().unwrap().is_none(), starts);
    }
}

#[test]
fn freed_place_belongs_to_the_waiter_before_it_has_woken_or_been_polled() {
    let (pool, gate) = blocked(sized(1, 1, 1).policy(WAIT));
    let (queued, asleep) = (pool.submit(|| ()).unwrap(), Gate::default());
    thread::scope(|s| {
        s.spawn(|| {
            let slow = asleep.clone();
            stepped::before_each_step(move |step| {
                if step == stepped::Step::Park {
                    slow.pass();
                }
            });
            pool.execute(|| ()).unwrap();
        });
        asleep.await_arrivals(1);
        queued.cancel();
        let refused = refusal(pool.try_execute(|| ()));
        asleep.open();
        gate.open();
        assert_eq!(refused, Some(Reason::Full));
    });

    let (pool, gate) = blocked(sized(1, 1, 1));
    let queued = pool.submit(|| ()).unwrap();
    let _future = Polled::pending(pool.run(|| ()));
    queued.cancel();
    let (refused, stats) = (refusal(pool.try_execute(|| ())), pool.stats());
    gate.open();
    assert_eq!((refused, stats.queued, stats.waiting), (Some(Reason::Full), 1, 0));
}

#[test]
fn error_of_a_failed_start_cannot_unwind_into_a_waiter() {
    #[derive(Debug)]
    struct Explosive(Bomb<()>);

    impl std::fmt::Display for Explosive {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("explosive")
        }
    }

    impl std::error::Error for Explosive {}

    let (starts, panics) = (Counter::default(), Journal::new());
    let builder = sized(1, 2, 0).on_panic(panics.panics()).on_thread_start(move |_| {
        if starts.bump() == 0 { Ok(()) } else { Err(std::io::Error::other(Explosive(Bomb(())))) }
    });
    let (pool, gate) = blocked(builder);
    pool.task().policy(Policy::CallerRuns).execute(|| ()).unwrap();
    assert_eq!(panics.take(), ["bomb"]);

    let scheduler = crate::Scheduler::new(&pool).unwrap();
    let timer = scheduler.schedule(Duration::ZERO, || 7).unwrap();
    pool.await_waiters(1);
    gate.open();
    assert_is!(timer.join_timeout(PATIENCE), Ok(Ok(7)));
}

#[test]
fn wakers_that_drop_their_futures_do_not_nest() {
    let (pool, gate) = blocked(sized(1, 1, 0));
    let (entered, left, depths) = (Counter::default(), Counter::default(), Journal::new());
    for _ in 0..20 {
        let (mut future, slot) = (pool.run(|| ()), Arc::new(Mutex::new(None)));
        let (entered, left, depths) = (entered.clone(), left.clone(), depths.clone());
        let its_slot = Arc::clone(&slot);
        let polled = poll_with(&mut future, move || {
            depths.note(entered.bump() - left.get());
            drop(its_slot.lock().unwrap().take());
            left.bump();
        });
        assert!(polled.is_pending());
        *slot.lock().unwrap() = Some(future);
    }
    gate.open();
    settles_on("wakers that have run", 20, || left.get());
    assert_eq!(depths.take(), [0; 20]);
}

/// Has the one worker compact a queue of the tasks 0 to 4 for a second time, and `intruder` run at
/// that `step`. Gives the order in which tasks ran, or `None` if there is no such step.
fn order_after_compacting(
    step: usize,
    intruder: fn(&Executor, &Journal<u8>) -> Vec<Task>,
) -> Option<Vec<u8>> {
    let pool = sized(1, 1, 6).policy(Policy::DiscardOldest).build().unwrap();
    let (ran, unrun) = (Journal::new(), Journal::new());
    let (own, its_ran, its_unrun) = (pool.executor().clone(), ran.clone(), unrun.clone());
    let raced = pool.submit(move || {
        (0..5).for_each(|n| own.execute(its_ran.task(n)).unwrap());
        (0..13).for_each(|_| _ = own.submit(|| ()).unwrap().cancel());
        let last = own.submit(|| ()).unwrap();
        let intruder = move || on_another_thread(|| its_unrun.note(intruder(&own, &its_ran)));
        intrude(step, intruder, || _ = last.cancel())
    });
    let raced = raced.unwrap().join().unwrap();
    drained(&pool);
    // The task that was being moved counts as taken by the worker.
    let by_worker = ran.take();
    let unrun: Vec<_> = unrun.take().into_iter().flatten().collect();
    let was_stopped = !unrun.is_empty();
    unrun.into_iter().for_each(Task::run);
    assert!(!was_stopped || by_worker.len() <= 1, "{by_worker:?} ran after the stop");
    raced.then(|| if was_stopped { ran.take() } else { by_worker })
}

#[test]
fn compaction_keeps_the_order_under_eviction_and_shutdown_now() {
    let evict = |pool: &Executor, ran: &Journal<u8>| {
        pool.execute(ran.task(5)).unwrap();
        Vec::new()
    };
    for intruder in [evict, |pool: &Executor, _: &Journal<u8>| pool.shutdown_now()] {
        at_each_step(|&step| {
            let order = order_after_compacting(step, intruder);
            order
                .inspect(|order| {
                    assert!(order.len() >= 4 && order.is_sorted(), "{order:?} at step {step}")
                })
                .is_some()
        });
    }
}
