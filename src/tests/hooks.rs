//! Hooks, panics and context: user code that the pool calls, and must survive.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::*;
use crate::{Outcome, TaskInfo};

/// Sets every hook to call `hook` with its own name.
fn all_hooks(builder: Builder, hook: impl Fn(&'static str) + Send + Sync + 'static) -> Builder {
    let hook = Arc::new(hook);
    let [start, stop, before, after, reject, end] = std::array::from_fn(|_| Arc::clone(&hook));
    builder
        .on_thread_start(move |_| {
            start("start");
            Ok(())
        })
        .on_thread_stop(move |_| stop("stop"))
        .before_task(move |_| before("before"))
        .after_task(move |_| after("after"))
        .on_reject(move |_| reject("reject"))
        .on_terminated(move || end("terminated"))
}

#[test]
fn hooks_run_in_order_on_the_right_thread() {
    let calls = Journal::new();
    let note = calls.hook(|hook: &&str| format!("{hook} on {}", thread_name()));
    let pool = all_hooks(sized(1, 1, 0).name("w"), move |hook| note(&hook)).build().unwrap();
    pool.submit(calls.task("task".into())).unwrap().join().unwrap();
    assert_eq!(calls.take(), ["start on w-1", "before on w-1", "task", "after on w-1"]);
    let executor = pool.executor().clone();
    drop(pool);
    let ending = calls.take();
    assert!(ending.len() == 2 && ending[0] == "stop on w-1" && ending[1].starts_with("terminated"));
    executor.execute(|| ()).unwrap_err();
    assert_eq!(calls.take(), [format!("reject on {}", thread_name())]);
}

#[test]
fn task_hooks_see_the_wait_the_run_time_and_the_outcome() {
    let infos = Journal::new();
    let note = || infos.hook(|info: &TaskInfo| *info);
    let born = Instant::now();
    let (pool, gate) = blocked(sized(1, 1, 3).before_task(note()).after_task(note()));
    pool.execute(|| fail("oops")).unwrap();
    pool.task().start_by(born).execute(|| ()).unwrap();
    assert!(pool.submit(|| ()).unwrap().cancel());
    let start = Instant::now();
    eventually("time passes", || start.elapsed() > A_MOMENT);
    gate.open();
    drained(&pool);

    let [before_gated, gated, before_queued, queued] = infos.take().try_into().unwrap();
    assert_eq!((before_gated.run_time(), before_gated.outcome()), (None, None));
    assert_eq!(
        [gated.outcome(), queued.outcome()],
        [Outcome::Completed, Outcome::Panicked].map(Some)
    );
    assert_eq!(before_queued.queue_wait(), queued.queue_wait());
    for time in [gated.run_time().unwrap(), queued.queue_wait()] {
        assert!((A_MOMENT..born.elapsed()).contains(&time), "{time:?}");
    }
}

#[test]
fn on_reject_hears_each_refusal_and_nothing_else() {
    let reasons = Journal::new();
    let note = reasons.hook(|reason: &Reason| *reason);
    let (pool, gate) = blocked(sized(1, 1, 0).on_reject(move |reason| note(&reason)));
    pool.execute(|| ()).unwrap_err();
    pool.task().policy(Policy::Discard).execute(|| ()).unwrap();
    block_on(pool.try_run(|| ())).unwrap_err();
    pool.shutdown();
    pool.submit(|| ()).unwrap_err();
    assert_eq!(reasons.take(), [Reason::Full, Reason::Full, Reason::ShutDown]);
    gate.open();
}

#[test]
fn on_terminated_runs_once_in_tidying() {
    for threads in (0..3).cycle().take(rounds(30)) {
        let states = Journal::new();
        let note = states.hook(|own: &Own| (own.pool().state(), own.pool().stats().threads));
        let pool =
            self_aware(|own| sized(threads, 3, 0).prestart(true).on_terminated(move || note(&own)));
        together(3, |number| if number == 0 { drop(pool.shutdown_now()) } else { pool.shutdown() });
        pool.await_termination(PATIENCE).unwrap();
        drop(pool);
        assert_eq!(states.take(), [(RunState::Tidying, 0)]);
    }
}

#[test]
fn hooks_that_panic_break_nothing() {
    let panics = Journal::new();
    let (note, hooks) = (panics.panics(), |hook| {
        if hook != "start" {
            fail(hook)
        }
    });
    let builder = all_hooks(sized(1, 1, 0), hooks).on_panic(move |it| {
        note(it);
        fail("again")
    });
    let pool = builder.build().unwrap();
    for _ in 0..2 {
        assert_eq!(pool.submit(thread_name).unwrap().join().unwrap(), "ringpool-1");
        assert_eq!(panics.take(), ["before", "after"]);
    }
    pool.shutdown();
    pool.await_termination(PATIENCE).unwrap();
    assert_eq!(refusal(pool.execute(|| ())), Some(Reason::ShutDown));
    assert_eq!(panics.take(), ["stop", "terminated", "reject"]);
}

#[test]
fn hooks_that_call_back_into_the_pool_break_nothing() {
    let calls: [fn(&Executor); 9] = [
        |pool| drop(pool.execute(|| ())),
        |pool| drop(pool.task().force().execute(|| ())),
        |pool| drop(pool.map(0..3, |n| n).collect::<Vec<_>>()),
        |pool| drop(pool.invoke_any([|| Ok::<_, ()>(())])),
        |pool| pool.reconfigure().threads(2).queue_capacity(3).apply().unwrap(),
        |pool| _ = pool.prestart_core_threads(),
        |pool| _ = (pool.wait_idle(A_MOMENT), pool.await_termination(A_MOMENT)),
        |pool| pool.shutdown(),
        |pool| drop(pool.shutdown_now()),
    ];
    for chosen in ["start", "before", "after", "panic", "reject", "stop", "terminated"] {
        for call in calls {
            let (times, returned) = (Counter::default(), Counter::default());
            let has_returned = returned.clone();
            let pool = self_aware(|own| {
                let hook = move |hook: &str| {
                    if hook == chosen && times.bump() == 0 {
                        call(&own.pool());
                        has_returned.bump();
                    }
                };
                let builder =
                    all_hooks(sized(1, 1, 1).policy(Policy::Wait(FOR_EVER)), hook.clone());
                builder.on_panic(move |_| hook("panic"))
            });
            drop(pool.execute(|| fail("oops")));
            drained(&pool);
            pool.shutdown();
            pool.execute(|| ()).unwrap_err();
            pool.await_termination(PATIENCE).unwrap();
            drained(&pool);
            assert_eq!(returned.get(), 1, "from the {chosen} hook");
        }
    }
}

#[test]
fn an_on_reject_that_is_itself_refused_comes_to_an_end() {
    let pool = self_aware(|own| sized(1, 1, 0).on_reject(move |_| drop(own.pool().execute(|| ()))));
    pool.shutdown();
    pool.execute(|| ()).unwrap_err();
    assert_eq!(pool.stats().rejected, 9);
}

#[test]
fn on_panic_sees_once_each_panic_that_no_join_does() {
    let panics = Journal::new();
    let (pool, gate) = blocked(sized(1, 1, 4).on_panic(panics.panics()));
    pool.execute(|| fail("no handle")).unwrap();
    drop(pool.submit(|| fail("dropped before")).unwrap());
    let [after, joined] =
        ["dropped after", "joined"].map(|m| pool.submit(move || fail(m)).unwrap());
    gate.open();
    assert_eq!((drained(&pool).panicked, pool.stats().threads), (4, 1));
    assert_eq!(panics.take(), ["no handle", "dropped before"]);
    drop((joined.join(), after));
    assert_eq!(panics.take(), ["dropped after"]);

    (0..rounds(1_000)).for_each(|_| {
        let handle = pool.task().policy(Policy::Wait(FOR_EVER)).submit(|| fail("racing"));
        drop(handle.unwrap());
    });
    drained(&pool);
    assert_eq!(panics.take().len(), rounds(1_000));
}

#[test]
fn a_panic_keeps_its_message_and_its_payload() {
    let pool = sized(1, 1, 0).build().unwrap();
    let caught = |payload: Box<dyn std::any::Any + Send>| match pool
        .submit(|| resume_unwind(payload))
        .unwrap()
        .join()
    {
        Err(JoinError::Panicked(panic)) => panic,
        other => panic!("{other:?}"),
    };
    assert_eq!(caught(Box::new("literal")).message(), "literal");
    assert_eq!(caught(Box::new(String::from("formatted"))).message(), "formatted");
    assert_eq!(caught(Box::new(7u8)).into_payload().downcast_ref(), Some(&7u8));
    let resumed = catch_unwind(AssertUnwindSafe(|| caught(Box::new(8u8)).resume()));
    assert_eq!(resumed.unwrap_err().downcast_ref(), Some(&8u8));
}

#[test]
fn a_result_a_payload_or_a_waker_that_panics_costs_no_thread() {
    let panics = Journal::new();
    let (pool, gate) = blocked(sized(1, 1, 3).on_panic(panics.panics()));
    drop(pool.submit(|| Bomb(())).unwrap());
    pool.execute(|| resume_unwind(Box::new(Bomb(())))).unwrap();
    let mut handle = pool.submit(|| 7).unwrap();
    assert!(poll_with(&mut handle, || fail("handle's waker")).is_pending());
    let mut waiter = pool.run(|| 8);
    assert!(poll_with(&mut waiter, || fail("waiter's waker")).is_pending());
    gate.open();
    drained(&pool);
    assert_eq!(handle.join().unwrap(), 7);
    assert_eq!(
        panics.take(),
        ["bomb", "a panic with no message", "handle's waker", "waiter's waker"]
    );
    assert_eq!(block_on(waiter).unwrap(), 8);
    assert_eq!(pool.submit(thread_name).unwrap().join().unwrap(), "ringpool-1");
}

#[test]
#[cfg_attr(miri, ignore = "the garbage is never collected")]
fn other_crates_epoch_garbage_is_not_run_on_a_worker() {
    let ran_on = Journal::new();
    let (guard, note) = (crossbeam_epoch::pin(), ran_on.hook(|(): &()| thread_name()));
    guard.defer(move || note(&()));
    guard.flush();
    drop(guard);
    (0..6).for_each(|_| sized(1, 1, 0).build().unwrap().execute(|| ()).unwrap());
    assert!(ran_on.take().iter().all(|thread| !thread.starts_with("ringpool")));
}

#[test]
fn context_follows_a_task_however_it_is_submitted() {
    let (pool, seen) = (carrying_request(sized(1, 1, 1)).build().unwrap(), Journal::new());
    let read = || REQUEST.get();
    REQUEST.set(7);
    let note = seen.hook(|(): &()| REQUEST.get());
    pool.execute(move || note(&())).unwrap();
    seen.note(pool.submit(read).unwrap().join().unwrap());
    seen.note(block_on(pool.run(read)).unwrap());
    seen.note(pool.map([()], move |()| read()).next().unwrap().unwrap());
    seen.note(pool.scope(|s| s.spawn(read).join().unwrap()));
    seen.note(pool.invoke_any([move || Ok::<_, ()>(read())]).unwrap());

    let (gate, queued) = (Gate::occupying(&pool, 1), pool.submit(read).unwrap());
    let on_overflow = pool.task().policy(Policy::NewThread { limit: 1 }).submit(read);
    seen.note(on_overflow.unwrap().join().unwrap());
    REQUEST.set(0);
    pool.shutdown_now().remove(0).run();
    seen.note(queued.join().unwrap());
    assert_eq!(seen.take(), [7; 8]);
    gate.open();
}

#[test]
fn layers_of_context_nest_and_run_the_task_exactly_once() {
    let calls = Journal::new();
    let layer = |builder: Builder, name: &'static str, times| {
        let calls = calls.clone();
        builder.propagate(
            || (),
            move |(), task| {
                calls.note(name);
                (0..times).for_each(|_| task());
            },
        )
    };
    let pool = layer(layer(sized(1, 1, 0), "outer", 2), "inner", 0).build().unwrap();
    pool.submit(calls.task("task")).unwrap().join().unwrap();
    assert_eq!(calls.take(), ["outer", "inner", "task"]);
}

#[test]
fn a_panic_in_carrying_context_is_the_task_s_own() {
    let in_capture = sized(1, 1, 0).propagate(|| fail("carrier"), |(), task| task());
    let in_enter = sized(1, 1, 0).propagate(|| (), |(), _| fail("carrier"));
    for builder in [in_capture, in_enter] {
        let (pool, ran) = (builder.build().unwrap(), Counter::default());
        let result = pool.submit(ran.task()).unwrap().join();
        assert_is!(result, Err(JoinError::Panicked(panic)) if panic.message() == "carrier");
        pool.execute(ran.task()).unwrap();
        assert_eq!((drained(&pool).panicked, ran.get()), (2, 0));
    }
}
