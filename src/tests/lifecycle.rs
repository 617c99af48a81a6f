//! Shutting down, in each way, and waiting for it.

use std::cell::RefCell;

use super::*;
use crate::{RunningTask, Stopped, Task};

#[test]
fn shutdown_runs_what_was_accepted_and_refuses_running_tasks_too() {
    let (pool, gate) = blocked(sized(1, 1, 2));
    let own = pool.executor().clone();
    let flags = || (current::shutdown_requested(), current::stop_requested());
    let queued = pool.submit(move || (refusal(own.execute(|| ())), flags())).unwrap();
    pool.shutdown();
    assert_eq!(pool.await_termination(A_MOMENT), Err(WaitError::TimedOut));
    assert_eq!(pool.state(), RunState::Shutdown);
    gate.open();
    assert_eq!(queued.join().unwrap(), (Some(Reason::ShutDown), (true, false)));
    pool.await_termination(PATIENCE).unwrap();
    assert_eq!((pool.state(), pool.stats().threads), (RunState::Terminated, 0));
}

#[test]
fn shutdown_now_returns_the_queue_in_order() {
    let ((pool, gate), ran) = (blocked(sized(1, 1, 5)), Journal::new());
    let handles = [0, 1, 2, 3, 4].map(|n| pool.submit(ran.task(n)).unwrap());
    assert!(handles[1].cancel());
    pool.shutdown();
    let mut tasks = pool.shutdown_now();
    pool.shutdown();
    assert_eq!((tasks.len(), pool.shutdown_now().len(), pool.state()), (4, 0, RunState::Stop));

    // A task that has been given back can still be dropped, or cancelled.
    tasks.pop();
    assert!(handles[2].cancel());
    tasks.into_iter().for_each(Task::run);
    assert_eq!(ran.take(), [0, 3]);
    let cancelled = handles.map(|handle| matches!(handle.join(), Err(JoinError::Cancelled)));
    assert_eq!(cancelled, [false, true, true, false, true]);
    gate.open();
    let stats = drained(&pool);
    assert_eq!((stats.returned, stats.cancelled), (4, 1));
}

#[test]
fn shutdown_now_stops_running_tasks_without_letting_the_next_start() {
    for _ in 0..rounds(50) {
        let builder = sized(1, 1, 20).policy(Policy::NewThread { limit: 1 });
        let (pool, started) = (builder.build().unwrap(), Counter::default());
        let sleeper = || {
            let begin = started.task();
            pool.submit(|| {
                begin();
                current::sleep(FOR_EVER)
            })
            .unwrap()
        };
        let on_worker = sleeper();
        (0..20).for_each(|_| pool.execute(|| ()).unwrap());
        let on_overflow = sleeper();
        eventually("both start", || started.get() == 2);
        assert_eq!(pool.shutdown_now().len(), 20);
        assert_eq!([on_worker, on_overflow].map(|h| h.join().unwrap()), [Err(Stopped); 2]);
    }
}

#[test]
fn each_returned_closure_is_dropped_once_though_a_destructor_panics() {
    let (panics, drops) = (Journal::new(), Counter::default());
    let (pool, gate) = blocked(sized(1, 1, 3).on_panic(panics.panics()));
    let (first, second, third) = (drops.token(), Bomb(drops.token()), drops.token());
    pool.execute(|| drop(first)).unwrap();
    pool.execute(|| drop(second)).unwrap();
    pool.execute(|| drop(third)).unwrap();
    drop(pool.shutdown_now());
    gate.open();
    drop(pool);
    assert_eq!((drops.get(), panics.take()), (3, vec!["bomb".into()]));
}

#[test]
fn either_shutdown_wakes_and_refuses_the_threads_and_futures_that_wait_for_room() {
    for shut_down in SHUTDOWNS {
        let (pool, gate) = blocked(sized(1, 1, 0).policy(Policy::Wait(FOR_EVER)));
        let futures = [(); 3].map(|()| Polled::pending(pool.run(|| ())));
        together(4, |number| {
            if number > 0 {
                return assert_eq!(refusal(pool.execute(|| ())), Some(Reason::ShutDown));
            }
            pool.await_waiters(6);
            shut_down(&pool);
        });
        for future in futures {
            assert_eq!(future.wakes.get(), 1);
            assert_eq!(future.finish().unwrap_err().reason(), Some(Reason::ShutDown));
        }
        gate.open();
    }
}

#[test]
fn a_pool_with_no_thread_terminates_at_once() {
    let unused = Builder::new().build().unwrap();
    assert_eq!(unused.await_termination(Duration::ZERO), Err(WaitError::TimedOut));
    unused.shutdown();
    assert_eq!(unused.await_termination(Duration::ZERO), Ok(()));

    let timed_out = sized(0, 1, 0).keep_alive(Duration::ZERO).build().unwrap();
    timed_out.execute(|| ()).unwrap();
    eventually("its thread ends", || timed_out.pool.threads.is_empty());
    assert!(timed_out.shutdown_now().is_empty());
    // The thread may be the one to notice, on its way out.
    timed_out.await_termination(PATIENCE).unwrap();
}

#[test]
fn termination_waits_for_the_destructors_of_thread_locals() {
    struct Slow(Gate, Counter);

    impl Drop for Slow {
        fn drop(&mut self) {
            self.0.pass();
            self.1.bump();
        }
    }

    thread_local!(static LOCAL: RefCell<Option<Slow>> = const { RefCell::new(None) });

    // Windows runs these destructors under its loader lock, and so on one thread at a time.
    let at_once = if cfg!(windows) { 1 } else { 3 };

    // With no keep-alive, the threads have retired long before the shutdown.
    for keep_alive in [FOR_EVER, Duration::ZERO] {
        let pool = sized(3, 3, 0).core_timeout(true).keep_alive(keep_alive).build().unwrap();
        let (running, ending, done) = (Gate::default(), Gate::default(), Counter::default());
        for _ in 0..3 {
            let (slow, wait) = (Slow(ending.clone(), done.clone()), running.task());
            pool.execute(|| {
                LOCAL.set(Some(slow));
                wait()
            })
            .unwrap();
        }
        running.open();
        if keep_alive.is_zero() {
            ending.await_arrivals(at_once);
        }
        pool.shutdown();
        ending.await_arrivals(at_once);
        assert_eq!(pool.await_termination(A_MOMENT), Err(WaitError::TimedOut));
        ending.open();
        together(2, |_| assert_eq!((pool.await_termination(PATIENCE), done.get()), (Ok(()), 3)));
    }
}

#[test]
fn dropping_the_pool_runs_the_queue_and_leaves_handles_to_it_harmless() {
    let ((pool, gate), ran) = (blocked(sized(1, 1, 8)), Counter::default());
    let (executor, handle) = (pool.executor().clone(), pool.submit(|| 7).unwrap());
    (0..7).for_each(|_| pool.execute(ran.task()).unwrap());
    thread::scope(|s| {
        s.spawn(|| {
            eventually("the drop begins", || executor.state() == RunState::Shutdown);
            gate.open();
        });
        drop(pool);
        assert_eq!((ran.get(), executor.state()), (7, RunState::Terminated));
    });
    assert_eq!(refusal(executor.execute(|| ())), Some(Reason::ShutDown));
    assert_eq!(handle.join().unwrap(), 7);
}

#[test]
fn a_pool_that_is_gone_has_dropped_its_hooks_and_its_handler() {
    let drops = Counter::default();
    let (in_hook, in_handler) = (drops.token(), drops.token());
    let builder = sized(2, 2, 1).before_task(move |_| _ = &in_hook);
    let pool = builder.policy(handler(move |_, _| _ = &in_handler)).build().unwrap();
    pool.submit(|| current::sleep(Duration::ZERO)).unwrap().join().unwrap().unwrap();
    drop(pool.submit(|| ()));
    drop(pool);
    assert_eq!(drops.get(), 2);
}

#[test]
fn neither_a_drop_after_shutdown_now_nor_shutdown_background_waits() {
    let stop_and_drop = |pool: ThreadPool| pool.shutdown_now().into_iter().for_each(Task::run);
    for end in [stop_and_drop, ThreadPool::shutdown_background] {
        let (pool, gate) = blocked(sized(1, 1, 1));
        let (executor, queued) = (pool.executor().clone(), pool.submit(|| 7).unwrap());
        end(pool);
        assert_is!(executor.state(), RunState::Shutdown | RunState::Stop);
        gate.open();
        executor.await_termination(PATIENCE).unwrap();
        assert_eq!((queued.join().unwrap(), executor.stats().panicked), (7, 0));
    }
}

#[test]
fn a_task_cannot_wait_for_its_own_pool_but_can_for_another() {
    let (pool, other) = (sized(1, 1, 0).build().unwrap(), sized(1, 1, 0).build().unwrap());
    let waits = |pool: &Executor| {
        let pool = pool.clone();
        move || [pool.wait_idle(FOR_EVER), pool.await_termination(FOR_EVER)]
    };
    other.shutdown();
    assert_eq!(pool.submit(waits(&other)).unwrap().join().unwrap(), [Ok(()); 2]);
    assert_eq!(pool.submit(waits(&pool)).unwrap().join().unwrap(), [Err(WaitError::OwnThread); 2]);

    let gate = Gate::occupying(&pool, 1);
    let on_overflow = pool.task().policy(Policy::NewThread { limit: 1 }).submit(waits(&pool));
    assert_eq!(on_overflow.unwrap().join().unwrap(), [Err(WaitError::OwnThread); 2]);
    gate.open();
}

#[test]
fn a_task_can_end_its_own_pool() {
    let timed = |pool: ThreadPool| assert!(!pool.shutdown_timeout(FOR_EVER, FOR_EVER).terminated);
    for end in [drop, timed] {
        let pool = sized(2, 2, 1).prestart(true).build().unwrap();
        let executor = pool.executor().clone();
        executor.submit(move || end(pool)).unwrap().join().unwrap();
        executor.await_termination(PATIENCE).unwrap();
    }
}

#[test]
fn wait_idle_waits_for_running_and_queued_tasks() {
    let (pool, gate) = blocked(sized(1, 1, 1));
    let queued = pool.submit(|| ()).unwrap();
    assert_eq!(pool.wait_idle(Duration::ZERO), Err(WaitError::TimedOut));
    assert_eq!(pool.wait_idle(A_MOMENT), Err(WaitError::TimedOut));
    together(3, |number| match number {
        0 => gate.open(),
        _ => assert!(pool.wait_idle(FOR_EVER).is_ok() && queued.is_finished()),
    });
    assert_eq!((pool.wait_idle(Duration::ZERO), pool.state()), (Ok(()), RunState::Running));
}

#[test]
fn shutdown_timeout_lets_the_queue_drain_within_the_grace() {
    let (pool, ran) = (sized(1, 1, 9).build().unwrap(), Counter::default());
    (0..9).for_each(|_| pool.execute(ran.task()).unwrap());
    let report = pool.shutdown_timeout(FOR_EVER, FOR_EVER);
    assert_eq!((report.terminated, report.unrun.len(), report.still_running), (true, 0, 0));
    assert_eq!(ran.get(), 9);
}

#[test]
fn shutdown_timeout_stops_tasks_once_the_grace_is_over() {
    let pool = sized(1, 1, 2).build().unwrap();
    let sleeper = pool.submit(|| current::sleep(FOR_EVER)).unwrap();
    (0..2).for_each(|_| pool.execute(|| ()).unwrap());
    let start = Instant::now();
    let report = pool.shutdown_timeout(A_MOMENT, FOR_EVER);
    assert!(start.elapsed() >= A_MOMENT);
    assert_eq!((report.terminated, report.unrun.len(), report.still_running), (true, 2, 0));
    assert_eq!(sleeper.join().unwrap(), Err(Stopped));
}

#[test]
fn shutdown_timeout_names_and_leaves_behind_tasks_that_will_not_stop() {
    for grace in [Duration::ZERO, A_MOMENT] {
        let pool = sized(1, 1, 1).policy(Policy::NewThread { limit: 1 }).build().unwrap();
        let gate = Gate::default();
        for label in ["on a worker", "queued", "overflow"] {
            pool.task().label(label).execute(gate.task()).unwrap();
        }
        gate.await_arrivals(2);
        let start = Instant::now();
        let report = pool.shutdown_timeout(grace, grace);
        assert!(start.elapsed() >= 2 * grace);
        assert_eq!((report.terminated, report.unrun.len(), report.still_running), (false, 1, 2));
        let labels: Vec<_> = report.running.iter().map(RunningTask::label).collect();
        assert_eq!(labels, ["on a worker", "overflow"]);
        gate.open();
    }
}
