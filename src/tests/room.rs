//! A place that comes free is given to the first waiter.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::task::Poll;

use super::*;
use crate::{Error, Scheduler};

/// What `buffer_unordered` does: it polls its window, and then nothing while the loop's body runs.
#[test]
fn a_window_of_futures_does_not_hold_up_a_run_in_the_loop_that_reads_it() {
    let pool = sized(2, 2, 4).build().unwrap();
    let gate = Gate::occupying(&pool, 2);
    let mut window: VecDeque<_> = (0..16).map(|n| Polled::pending(pool.run(move || n))).collect();
    gate.open();
    let mut sum = 0;
    while let Some(oldest) = window.pop_front() {
        let item = oldest.finish().unwrap();
        sum += block_on(pool.run(move || 2 * item)).unwrap();
    }
    assert_eq!(sum, 240);
}

#[test]
fn a_future_that_is_never_polled_again_runs_and_starves_no_timer() {
    let ((pool, gate), ran, ticks) =
        (blocked(sized(1, 1, 0)), Counter::default(), Counter::default());
    let _kept = Polled::pending(pool.run(ran.task()));
    let (scheduler, counted) = (Scheduler::new(&pool).unwrap(), ticks.clone());
    scheduler.at_fixed_rate(Duration::ZERO, A_MOMENT, move || _ = counted.bump()).unwrap();
    gate.open();
    eventually("the series runs", || ticks.get() >= 5);
    assert_eq!(ran.get(), 1);
}

#[test]
fn callers_that_retry_get_no_place_before_every_waiter_has_had_one() {
    let pool = sized(2, 2, 8).build().unwrap();
    let (scheduler, gates) = (Scheduler::new(&pool).unwrap(), [(); 19].map(|()| Gate::default()));
    gates[..10].iter().for_each(|gate| pool.execute(gate.task()).unwrap());
    let mut futures: Vec<_> =
        gates[10..14].iter().map(|it| Polled::pending(pool.run(it.task()))).collect();
    await_line(&scheduler.schedule(Duration::ZERO, gates[14].task()).unwrap());
    futures.extend(gates[15..].iter().map(|gate| Polled::pending(pool.run(gate.task()))));
    let (intruders, is_over) = (Counter::default(), AtomicBool::new(false));
    thread::scope(|s| {
        for _ in 0..2 {
            s.spawn(|| {
                while !is_over.load(SeqCst) {
                    let _ = pool.execute(intruders.task());
                    thread::yield_now();
                }
            });
        }
        // Each task that ends makes room for one waiter, and lets the next in order start.
        for (ended, gate) in gates[..9].iter().enumerate() {
            gate.open();
            gates[ended + 2].await_arrivals(1);
            pool.await_waiters(8 - ended);
        }
        is_over.store(true, SeqCst);
    });
    for gate in &gates[9..] {
        gate.await_arrivals(1);
        gate.open();
    }
    assert_eq!((drained(&pool).completed, intruders.get()), (19, 0));
}

#[test]
fn a_slow_start_blocks_no_poll() {
    for is_factory in [false, true] {
        let start = Gate::default();
        let slow = start.clone();
        let builder = match is_factory {
            false => sized(0, 2, 0).on_thread_start(start.start_hook()),
            true => sized(0, 2, 0).thread_factory(move |worker| {
                let wait = slow.task();
                Ok(thread::spawn(|| {
                    wait();
                    worker.run();
                }))
            }),
        };
        let pool = builder.build().unwrap();
        let seven = || 7;
        let futures = [pool.try_run(seven), pool.run(seven)].map(Polled::pending);
        assert_eq!(block_on(pool.try_run(|| 7)).unwrap_err().reason(), Some(Reason::Full));
        let dropped = Polled::pending(pool.run(|| 7));
        drop(dropped);
        start.await_arrivals(2);
        assert_eq!((pool.stats().waiting, pool.stats().accepted), (2, 0));
        start.open();
        assert_eq!(futures.map(|future| future.finish().unwrap()), [7, 7]);
    }
}

#[test]
fn a_thread_that_was_started_for_a_future_runs_its_task() {
    let (pool, gate) = blocked(sized(1, 2, 1).on_thread_start(|_| Ok(())));
    pool.execute(gate.task()).unwrap();
    assert_is!(block_on(pool.try_run(|| 7)), Ok(7));
    gate.open();
}

#[test]
fn a_future_whose_start_fails_is_refused_unless_it_can_wait_for_another_thread() {
    // The monitor may try a start beside the caller's, so the one that works cannot be told by its number.
    let (may_work, worked) = (Counter::default(), Counter::default());
    let seen = may_work.clone();
    let fails = move |_| seen.get() == 0 || worked.bump() > 0;
    let pool = failing_starts(sized(0, 2, 0), fails).build().unwrap();
    let refused = |result: Result<u8, Error>| result.unwrap_err().reason();
    assert_eq!(refused(block_on(pool.run(|| 7))), Some(Reason::SpawnFailed));
    assert_eq!(refused(block_on(pool.try_run(|| 7))), Some(Reason::SpawnFailed));
    may_work.bump();
    let gate = Gate::occupying(&pool, 1);
    assert_eq!(refused(block_on(pool.try_run(|| 7))), Some(Reason::SpawnFailed));
    let patient = Polled::pending(pool.run(|| 7));
    gate.open();
    assert_is!(patient.finish(), Ok(7));
    assert_eq!((drained(&pool).accepted, pool.stats().rejected), (2, 3));
}

#[test]
fn the_wait_for_room_counts_as_queue_wait() {
    let waits = Journal::new();
    let (pool, gate) = blocked(sized(1, 1, 0).before_task(waits.hook(crate::TaskInfo::queue_wait)));
    let future = Polled::pending(pool.run(|| ()));
    let polled = Instant::now();
    eventually("time passes", || polled.elapsed() > 5 * A_MOMENT);
    gate.open();
    future.finish().unwrap();
    assert!(waits.take()[1] > 5 * A_MOMENT);
}

#[test]
fn waiting_futures_show_in_the_figures_and_expire_there() {
    let pool = sized(2, 2, 4).build().unwrap();
    let gate = Gate::occupying(&pool, 2);
    let patient: Vec<_> = (0..rounds(500)).map(|_| Polled::pending(pool.run(|| ()))).collect();
    assert_eq!((pool.stats().queued, pool.stats().waiting), (4, patient.len() - 4));

    pool.reconfigure().max_queue_wait(A_MOMENT).apply().unwrap();
    let mut hasty: Vec<_> = (0..rounds(500)).map(|_| pool.run(|| ())).collect();
    let expired = hasty.len() as u64;
    hasty.retain_mut(|future| poll_with(future, || ()).is_pending());
    for future in hasty {
        assert_is!(block_on(future), Err(Error::Join(JoinError::Expired)));
    }
    assert_eq!((pool.stats().expired, pool.stats().accepted), (expired, 6 + expired));
    gate.open();
    patient.into_iter().for_each(|future| future.finish().unwrap());
}

#[test]
fn context_is_that_of_the_first_poll() {
    let (pool, gate) = blocked(carrying_request(sized(1, 1, 0)));
    REQUEST.set(1);
    let mut future = Polled::pending(pool.run(|| REQUEST.get()));
    REQUEST.set(2);
    assert_is!(future.poll(), Poll::Pending);
    gate.open();
    assert_is!(future.finish(), Ok(1));
}

#[test]
fn a_forced_task_passes_the_waiters_and_they_do_not_use_up_its_limit() {
    let ((pool, gate), ran) = (blocked(sized(1, 1, 0).force_limit(1)), Journal::new());
    let futures = [1, 2].map(|n| Polled::pending(pool.run(ran.task(n))));
    pool.task().force().execute(ran.task(0)).unwrap();
    assert_eq!(refusal(pool.task().force().execute(|| ())), Some(Reason::Full));
    gate.open();
    futures.into_iter().for_each(|future| future.finish().unwrap());
    assert_eq!(ran.take(), [0, 1, 2]);
}

#[test]
fn a_producer_gets_its_place_though_no_worker_moves_again() {
    let (pool, gate) = blocked(sized(1, 1, 64).policy(Policy::Wait(FOR_EVER)));
    let queued: Vec<_> = (0..64).map(|_| pool.submit(|| ()).unwrap()).collect();
    let (done, is_done) = mpsc::channel();
    thread::scope(|s| {
        s.spawn(|| queued.iter().for_each(|_| done.send(pool.execute(|| ()).is_ok()).unwrap()));
        for task in &queued {
            pool.await_waiters(1);
            assert!(task.cancel() && is_done.recv_timeout(PATIENCE).unwrap());
        }
    });
    gate.open();
}

#[test]
fn accepted_never_falls_while_waiters_come_and_go() {
    let pool = sized(1, 1, 1).build().unwrap();
    together(3, |number| {
        let mut highest = 0;
        for _ in 0..rounds(5_000) {
            if number > 0 {
                let _ = poll_with(&mut pool.run(|| ()), || ());
            }
            let accepted = pool.stats().accepted;
            assert!(accepted >= std::mem::replace(&mut highest, accepted));
        }
    });
    drained(&pool);
}
