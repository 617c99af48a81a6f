//! Threads that do not start, in every way that they can fail to.

use std::error::Error;
use std::io;

use super::*;
use crate::BuildError;

#[derive(Clone, Copy, Debug)]
enum Fault {
    FactoryErrs,
    FactoryPanics,
    FactoryDropsWorker,
    FactoryRunsWorkerItself,
    FactoryErrsAfterSpawning,
    HookErrs,
    HookPanics,
}

use Fault::*;

const FAULTS: [Fault; 7] = [
    FactoryErrs,
    FactoryPanics,
    FactoryDropsWorker,
    FactoryRunsWorkerItself,
    FactoryErrsAfterSpawning,
    HookErrs,
    HookPanics,
];

/// Has the starts for which `fails` is true, counting from 0, suffer `fault`.
fn failing(builder: Builder, fault: Fault, fails: fn(usize) -> bool) -> Builder {
    let (starts, error) = (Counter::default(), || io::Error::other("no thread for you"));
    if let HookErrs | HookPanics = fault {
        return builder.on_thread_start(move |_| match fault {
            _ if !fails(starts.bump()) => Ok(()),
            HookErrs => Err(error()),
            _ => {
                fail("no thread for you");
                Ok(())
            }
        });
    }
    builder.thread_factory(move |worker| {
        match fault {
            _ if !fails(starts.bump()) => return Ok(thread::spawn(|| worker.run())),
            FactoryErrs => return Err(error()),
            FactoryPanics => fail("no thread for you"),
            FactoryDropsWorker => drop(worker),
            FactoryRunsWorkerItself => worker.run(),
            _ => {
                thread::spawn(|| worker.run());
                return Err(error());
            }
        }
        Ok(thread::spawn(|| ()))
    })
}

#[test]
fn with_no_thread_the_task_comes_back_and_growth_resumes() {
    for (fault, core) in FAULTS.into_iter().flat_map(|fault| [(fault, 0), (fault, 1)]) {
        let pool = failing(sized(core, 1, 8), fault, |start| start == 0).build().unwrap();
        let refused = pool.submit(|| 7).unwrap_err();
        assert_eq!(refused.reason(), Reason::SpawnFailed, "{fault:?}");
        let source = refused.source().unwrap().to_string();
        assert!(source.contains("no thread for you") || source.contains("factory did not run"));
        assert_eq!(pool.submit(refused.into_inner()).unwrap().join().unwrap(), 7);
        let stats = drained(&pool);
        assert_eq!((stats.spawn_failed, stats.rejected, stats.largest_threads), (1, 1, 1));
    }
}

#[test]
fn a_pool_that_can_never_start_a_thread_refuses_and_terminates() {
    for (fault, policy) in FAULTS.into_iter().cycle().zip(policies()) {
        let pool = failing(sized(2, 2, 8).policy(policy), fault, |_| true).build().unwrap();
        together(3, |_| {
            assert_eq!(refusal(pool.execute(|| ())), Some(Reason::SpawnFailed));
            assert_eq!(refusal(pool.task().force().execute(|| ())), Some(Reason::SpawnFailed));
        });
        assert_eq!((pool.prestart_core_threads(), drained(&pool).accepted), (0, 0));
        pool.shutdown();
        pool.await_termination(PATIENCE).unwrap();
    }
}

#[test]
fn with_one_busy_thread_the_task_queues_if_there_is_room() {
    for growth in [Growth::QueueFirst, Growth::ThreadsFirst] {
        for fault in FAULTS {
            let (pool, gate) =
                blocked(failing(sized(2, 2, 1).growth(growth), fault, |start| start > 0));
            pool.execute(|| ()).unwrap();
            assert_eq!(refusal(pool.execute(|| ())), Some(Reason::SpawnFailed));
            pool.task().force().execute(|| ()).unwrap();
            gate.open();
            let stats = drained(&pool);
            // Each call tries a start, and the monitor may have tried again since.
            assert_eq!((stats.completed, stats.threads), (3, 1), "{fault:?}");
            assert!(stats.spawn_failed >= 3, "{fault:?}: {stats:?}");
        }
    }
}

#[test]
fn racing_submitters_and_failing_starts_strand_nothing() {
    for fault in [FactoryErrs, HookErrs] {
        let builder = sized(0, 2, 2).keep_alive(Duration::ZERO).policy(Policy::Wait(FOR_EVER));
        let pool = failing(builder, fault, |start| start % 3 > 0).build().unwrap();
        together(4, |_| {
            for _ in 0..rounds(200) {
                match pool.submit(|| ()) {
                    Ok(handle) => handle.join_timeout(PATIENCE).unwrap().unwrap(),
                    Err(refused) => assert_eq!(refused.reason(), Reason::SpawnFailed),
                }
            }
        });
        assert!(drained(&pool).spawn_failed > 0);
    }
}

#[test]
fn a_failed_overflow_thread_gives_its_share_of_the_limit_back() {
    for fault in FAULTS {
        let builder = sized(1, 1, 0).policy(Policy::NewThread { limit: 1 });
        let (pool, gate) = blocked(failing(builder, fault, |start| start == 1));
        assert_eq!(refusal(pool.execute(|| ())), Some(Reason::SpawnFailed));
        pool.submit(|| ()).unwrap().join().unwrap();
        gate.open();
        drained(&pool);
    }
}

#[test]
fn a_failed_prestart_fails_the_build_and_ends_the_other_threads() {
    for fault in [FactoryErrs, HookPanics] {
        let stopped = Journal::new();
        let builder = Builder::fixed(3).prestart(true).on_thread_stop(stopped.hook(|_| ()));
        let error = failing(builder, fault, |start| start == 2).build().unwrap_err();
        assert!(error.source().unwrap().to_string().contains("no thread for you"));
        assert_is!(error, BuildError::Prestart(_));
        assert_eq!(stopped.take().len(), 2);
    }
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64", not(miri)))]
fn a_stack_that_the_system_refuses_is_a_failed_start() {
    let pool = Builder::fixed(1).stack_size(1 << 60).build().unwrap();
    assert_eq!(refusal(pool.execute(|| ())), Some(Reason::SpawnFailed));
}

#[test]
fn shutdown_during_a_start_hands_the_task_back() {
    let gate = Gate::default();
    let pool = sized(1, 1, 4).on_thread_start(gate.start_hook()).build().unwrap();
    thread::scope(|s| {
        for _ in 0..2 {
            s.spawn(|| assert_eq!(refusal(pool.execute(|| ())), Some(Reason::ShutDown)));
        }
        gate.await_arrivals(1);
        pool.shutdown();
        assert_eq!(pool.state(), RunState::Shutdown);
        gate.open();
    });
    pool.await_termination(PATIENCE).unwrap();
}

#[test]
fn a_pool_that_cannot_grow_is_as_full_as_one_that_may_not() {
    let (pool, gate) = blocked(failing(sized(1, 4, 0), FactoryErrs, |start| start > 0));
    let under = |policy| pool.task().policy(policy).submit(thread_name);
    assert_eq!(refusal(under(Policy::Abort)), Some(Reason::SpawnFailed));
    assert_eq!(under(Policy::CallerRuns).unwrap().join().unwrap(), thread_name());
    thread::scope(|s| {
        s.spawn(|| under(Policy::Wait(FOR_EVER)).unwrap());
        s.spawn(|| assert!(pool.map(0..6, |n| n).window(3).map(Result::unwrap).eq(0..6)));
        pool.await_waiters(2);
        gate.open();
    });
    let stats = drained(&pool);
    assert_eq!(stats.completed, 8);
    assert!(stats.spawn_failed < 100, "the waiters spun: {stats:?}");
}

#[test]
fn on_panic_may_submit_while_it_is_told_of_a_failed_start() {
    for fault in [FactoryPanics, HookPanics] {
        let refusals = Journal::new();
        let submit = refusals.hook(|own: &Own| refusal(own.pool().execute(|| ())));
        let builder = failing(sized(1, 1, 4), fault, |_| true);
        let pool = self_aware(|own| builder.on_panic(move |_| submit(&own)));
        assert_eq!(refusal(pool.execute(|| ())), Some(Reason::SpawnFailed));
        assert_eq!(refusals.take(), [Some(Reason::SpawnFailed)]);
    }
}

#[test]
fn an_old_failed_start_is_no_reason_to_refuse_a_wait_for_room() {
    for builder in plain_and_with_lanes(|| sized(1, 2, 1).policy(Policy::Wait(FOR_EVER))) {
        let fails = Counter::default();
        let seen = fails.clone();
        let (pool, gate) = blocked(failing_starts(builder, move |_| seen.get() == 1));
        fails.bump();
        (0..2).for_each(|_| _ = pool.try_execute(|| ()));
        eventually("a start fails", || pool.stats().spawn_failed > 0);
        gate.open();
        drained(&pool);
        fails.bump();
        settles_on("starts", 0, || pool.pool.admission.ctl().starting());
        let own = pool.executor().clone();
        let feeder = pool.submit(move || (0..3).all(|_| own.execute(|| ()).is_ok()));
        assert!(feeder.unwrap().join().unwrap());
    }
}

#[test]
fn after_a_failed_start_a_futures_new_thread_still_runs_its_task() {
    let builder = failing_starts(sized(1, 2, 1), |start| start == 1);
    let slow_capture = || thread::sleep(A_MOMENT);
    let (pool, gate) = blocked(builder.propagate(slow_capture, |(), task| task()));
    pool.execute(gate.task()).unwrap();
    assert_eq!(refusal(pool.execute(|| ())), Some(Reason::SpawnFailed));
    assert_is!(block_on(pool.try_run(|| 7)), Ok(7));
    gate.open();
}
