//! Threads that are slow to start or to stop, or that start only at a later try.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;

/// Has the starts fail for which `fails` is true, counting from 0, and notes when each was tried.
fn failing(builder: Builder, fails: fn(usize) -> bool) -> (Builder, Journal<Instant>) {
    let tries = Journal::new();
    let noted = tries.clone();
    let builder = failing_starts(builder, move |start| {
        noted.note(Instant::now());
        fails(start)
    });
    (builder, tries)
}

#[test]
fn a_failed_start_is_tried_again_though_no_further_call_comes() {
    let calls: [fn(&Executor) -> u8; 3] = [
        |pool| block_on(pool.run(|| 7)).unwrap(),
        |pool| pool.task().policy(Policy::Wait(FOR_EVER)).submit(|| 7).unwrap().join().unwrap(),
        |pool| pool.task().force().submit(|| 7).unwrap().join().unwrap(),
    ];
    for preset in [Builder::cached, || Builder::fixed(8)] {
        for call in calls {
            let (builder, tries) = failing(preset(), |start| (1..=5).contains(&start));
            let (pool, gate) = blocked(builder);
            assert_eq!(call(&pool), 7);
            gate.open();
            let tries = tries.take();
            for (pair, pause) in tries[1..].windows(2).zip([1, 2, 4, 8, 16]) {
                assert!(pair[1] - pair[0] >= Duration::from_millis(pause), "{tries:?}");
            }
            assert_eq!((tries.len(), drained(&pool).threads), (7, 2));
        }
    }
}

#[test]
fn while_starts_fail_a_call_that_finds_an_idle_worker_uses_it() {
    let (builder, tries) = failing(Builder::fixed(4), |start| start > 0);
    let pool = builder.build().unwrap();
    (0..21).for_each(|_| pool.try_submit(|| ()).unwrap().join().unwrap());
    assert_eq!(tries.take().len(), 2);
}

#[test]
fn a_stopping_worker_counts_against_the_maximum() {
    let (present, most, highest_index) = [(); 3].map(|()| Arc::new(AtomicUsize::new(0))).into();
    let (entered, left, its_most, its_index) =
        (Arc::clone(&present), present, Arc::clone(&most), Arc::clone(&highest_index));
    let builder = Builder::fixed(2).core_timeout(true).keep_alive(Duration::ZERO);
    let builder = builder.on_thread_start(move |thread| {
        its_most.fetch_max(entered.fetch_add(1, SeqCst) + 1, SeqCst);
        its_index.fetch_max(thread.index(), SeqCst);
        Ok(())
    });
    let builder = builder.on_thread_stop(move |_| {
        thread::sleep(A_MOMENT);
        left.fetch_sub(1, SeqCst);
    });
    let pool = builder.build().unwrap();
    together(2, |number| {
        for _ in 0..rounds(40) {
            match number {
                0 => pool.try_submit(|| ()).unwrap().join().unwrap(),
                _ => block_on(pool.try_run(|| ())).unwrap(),
            }
            thread::sleep(A_MOMENT / 4);
        }
    });
    assert!(most.load(SeqCst) <= 2 && highest_index.load(SeqCst) < 2);
}

#[test]
fn a_task_that_queued_while_a_worker_was_stopping_gets_a_new_thread() {
    let stopping = Gate::default();
    let in_hook = stopping.clone();
    let builder = sized(1, 2, 4).growth(Growth::ThreadsFirst).keep_alive(Duration::ZERO);
    let (pool, gate) = blocked(builder.on_thread_stop(move |_| in_hook.pass()));
    pool.execute(|| ()).unwrap();
    stopping.await_arrivals(1);
    let queued = pool.try_submit(|| 7).unwrap();
    stopping.open();
    assert_is!(queued.join_timeout(PATIENCE), Ok(Ok(7)));
    gate.open();
}

#[test]
fn a_stop_hook_that_needs_its_own_threads_place_is_refused() {
    let refusals = Journal::new();
    let submit = refusals.hook(|own: &Own| refusal(own.pool().execute(|| ())));
    let builder = sized(0, 1, 1).keep_alive(Duration::ZERO);
    let pool = self_aware(|own| builder.on_thread_stop(move |_| submit(&own)));
    pool.execute(|| ()).unwrap();
    eventually("the thread ends", || pool.pool.threads.is_empty());
    assert_eq!(refusals.take(), [Some(Reason::SpawnFailed)]);
}

#[test]
fn try_run_is_refused_though_failing_starts_keep_overlapping() {
    let gates = <[Gate; 3]>::default();
    let held = gates.clone();
    let builder = failing_starts(sized(0, 8, 0), move |start| {
        held[start.min(2)].pass();
        true
    });
    let pool = builder.build().unwrap();
    let [first, ..] = &mut [0, 1, 2].map(|start| {
        let call = Polled::pending(pool.try_run(|| ()));
        gates[start].await_arrivals(1);
        call
    });
    gates[..2].iter().for_each(Gate::open);
    eventually("the first call is answered", || first.wakes.get() > 0);
    assert_is!(first.poll(), std::task::Poll::Ready(Err(error)) if error.reason() == Some(Reason::SpawnFailed));
    gates[2].open();
}
