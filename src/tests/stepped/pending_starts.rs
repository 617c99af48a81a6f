//! Submitters that meet a thread which is still starting.

use crate::tests::*;

/// A pool with `busy` threads held at the first gate. Later ones wait at the second as they start.
fn slow_to_start(builder: Builder, busy: usize) -> (ThreadPool, Gate, Gate) {
    let (starts, start) = (Counter::default(), Gate::default());
    let in_hook = start.clone();
    let builder = builder.on_thread_start(move |_| {
        (starts.bump() >= busy).then(|| in_hook.pass());
        Ok(())
    });
    let pool = builder.build().unwrap();
    let work = Gate::occupying(&pool, busy);
    (pool, work, start)
}

/// Offers a task on a new thread, and returns once that thread has stopped taking steps.
fn offer_aside(pool: &Executor) -> thread::JoinHandle<Option<Reason>> {
    let (pool, steps) = (pool.clone(), Counter::default());
    let counted = steps.clone();
    let submitter = thread::spawn(move || {
        counted.count_steps();
        refusal(pool.execute(|| ()))
    });
    eventually("the submitter comes to rest", || {
        let before = steps.get();
        assert!(before < 1000, "the submitter spins");
        thread::sleep(A_MOMENT);
        before > 0 && steps.get() == before
    });
    submitter
}

#[test]
fn a_submitter_sleeps_until_a_prestarted_thread_has_room_for_it() {
    for busy in [0, 1] {
        let (pool, work, start) = slow_to_start(sized(busy + 1, busy + 1, 0), busy);
        thread::scope(|s| {
            s.spawn(|| assert_eq!(pool.prestart_core_threads(), 1));
            start.await_arrivals(1);
            let submitter = offer_aside(&pool);
            start.open();
            assert_eq!(submitter.join().unwrap(), None);
        });
        work.open();
    }
}

#[test]
fn a_submitter_sleeps_until_the_queue_has_a_thread() {
    let (pool, _, start) = slow_to_start(sized(1, 1, 1), 0);
    thread::scope(|s| {
        s.spawn(|| pool.execute(|| ()).unwrap());
        start.await_arrivals(1);
        let submitter = offer_aside(&pool);
        start.open();
        assert_eq!(submitter.join().unwrap(), None);
    });
}

#[test]
fn a_thread_that_brings_its_own_task_holds_up_no_refusal() {
    let (pool, work, start) = slow_to_start(sized(2, 2, 0), 1);
    thread::scope(|s| {
        s.spawn(|| pool.execute(|| ()).unwrap());
        start.await_arrivals(1);
        assert_eq!(pool.prestart_core_threads(), 0);
        assert_eq!(offer_aside(&pool).join().unwrap(), Some(Reason::Full));
        start.open();
    });
    work.open();
}
