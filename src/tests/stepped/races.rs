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
    settles_on("blocked workers", workers, || pool.pool.workers.blocked() as usize);
}

#[test]
fn sweeping_the_line_does_not_hide_a_deadlock() {
    at_each_step(|&step| {
        let (pool, gate) = (sized(2, 2, 0).policy(WAIT).build().unwrap(), Gate::default());
        let (own, hold) = (pool.executor().clone(), gate.task());
        let outer = pool.submit(move || {
            own.scope(|s| {
                let inner = s.spawn(|| refusal(own.execute(|| ())));
                hold();
                inner.join().unwrap()
            })
        });
        await_blocked(&pool, 1);
        let sweeper = Polled::pending(pool.run(|| ()));
        (0..18).for_each(|_| drop(Polled::pending(pool.run(|| ()))));
        let (own, opener) = (pool.executor().clone(), gate.clone());
        let block_the_last = move || {
            opener.open();
            eventually("it blocks", || {
                own.pool.workers.blocked() != 1 || own.stats().completed > 0
            });
        };
        let raced = intrude(step, block_the_last, || drop(sweeper));
        gate.open();
        let refused = outer.unwrap().join_timeout(PATIENCE);
        pool.shutdown();
        assert_is!(refused, Ok(Ok(Some(Reason::Full))));
        raced
    });
}

#[test]
fn worker_whose_batch_has_ended_is_no_longer_blocked() {
    for _ in 0..rounds(100) {
        let (pool, gate) = (sized(2, 2, 1).policy(WAIT).build().unwrap(), Gate::default());
        let (own, inner) = (pool.executor().clone(), gate.clone());
        let batch = move || {
            own.scope(|s| {
                s.spawn(inner.task());
                inner.await_arrivals(1);
            });
        };
        pool.execute(batch).unwrap();
        await_blocked(&pool, 1);
        let own = pool.executor().clone();
        let next = pool.submit(move || [(); 2].map(|()| refusal(own.execute(|| ())))).unwrap();
        gate.open();
        assert_eq!(next.join().unwrap(), [None, None]);
    }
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

/// A future that leaves sweeps the wait queue, and at each step of that a place comes free.
#[test]
fn sweeping_the_wait_queue_lets_nobody_pass_the_first_waiter() {
    at_each_step(|&step| {
        let ((pool, gate), ran) = (blocked(sized(1, 1, 1)), Journal::new());
        let queued = pool.submit(|| ()).unwrap();
        let waiters = [0, 1, 2].map(|n| Polled::pending(pool.run(ran.task(n))));
        (0..19).for_each(|_| drop(Polled::pending(pool.run(|| ()))));
        let sweeper = Polled::pending(pool.run(|| ()));
        let free_a_place = move || on_another_thread(|| assert!(queued.cancel()));
        let raced = intrude(step, free_a_place, || drop(sweeper));
        assert_eq!(pool.stats().waiting, 3 - usize::from(raced), "at step {step}");
        gate.open();
        waiters.into_iter().for_each(|waiter| waiter.finish().unwrap());
        assert_eq!(ran.take(), [0, 1, 2], "at step {step}");
        assert!(raced || step > 100, "the queue was not swept");
        raced
    });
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

#[test]
fn room_that_was_judged_for_one_waiter_is_not_given_to_a_later_one() {
    for step in 0.. {
        let (pool, gate) = blocked(sized(1, 1, 0));
        let first = Polled::pending(pool.run(|| ()));
        let (own, later) = (pool.executor().clone(), Journal::new());
        let keep = later.clone();
        let replace_the_waiter = move || {
            drop(first);
            drop(own.try_execute(|| ()));
            keep.note(Polled::pending(own.run(|| ())));
        };
        let make_room = || pool.reconfigure().queue_capacity(1).apply().unwrap();
        let raced = intrude(step, replace_the_waiter, make_room);
        assert!(pool.stats().queued <= 1, "step {step}: {:?}", pool.stats());
        gate.open();
        if !raced {
            break;
        }
    }
}

#[test]
fn a_waiter_that_stops_while_it_joins_does_not_use_up_the_turn_of_the_next() {
    let stops_at = |&step: &usize| {
        let queue = Arc::new(crate::lockfree::wait_queue::WaitQueue::new());
        let shared = Arc::clone(&queue);
        let joins_and_is_served = move || {
            let mut served = Vec::new();
            shared.join("second");
            let give = |waiter, (): &()| {
                served.push(waiter);
                true
            };
            shared.serve(|_, _| Some(()), give);
            assert!(served.contains(&"second"), "step {step}");
        };
        intrude(step, joins_and_is_served, || queue.join("first"))
    };
    assert!((0..).take_while(stops_at).count() >= 2, "joining both counts and lists");
}
