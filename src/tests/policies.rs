//! What a full pool does.

use super::*;

#[test]
fn try_calls_ignore_the_policy() {
    for policy in policies() {
        let ((pool, gate), ran) = (blocked(sized(1, 1, 1).policy(policy)), Counter::default());
        pool.execute(|| ()).unwrap();
        assert_eq!(refusal(pool.try_execute(ran.task())), Some(Reason::Full));
        assert_eq!(refusal(pool.try_submit(ran.task())), Some(Reason::Full));
        assert_eq!(block_on(pool.try_run(ran.task())).unwrap_err().reason(), Some(Reason::Full));
        gate.open();
        let stats = drained(&pool);
        assert_eq!((stats.accepted, stats.completed, stats.rejected, ran.get()), (2, 2, 3, 0));
    }
}

#[test]
fn no_policy_applies_after_shutdown() {
    for policy in policies() {
        let (pool, gate) = blocked(sized(1, 1, 0).policy(policy));
        pool.shutdown();
        assert_eq!(refusal(pool.execute(|| ())), Some(Reason::ShutDown));
        assert_eq!(refusal(pool.task().force().execute(|| ())), Some(Reason::ShutDown));
        assert_eq!(pool.submit(|| 7).unwrap_err().into_inner()(), 7);
        gate.open();
    }
}

#[test]
fn caller_runs_catches_panics_and_skips_the_task_hooks() {
    let (panics, hooked) = (Journal::new(), Journal::new());
    let builder = sized(1, 1, 0).policy(Policy::CallerRuns).on_panic(panics.panics());
    let (pool, gate) =
        blocked(builder.before_task(hooked.hook(|_| ())).after_task(hooked.hook(|_| ())));
    hooked.take();
    pool.execute(|| fail("unseen")).unwrap();
    assert_is!(pool.submit(|| fail("seen")).unwrap().join(), Err(JoinError::Panicked(_)));
    assert_eq!((panics.take(), hooked.take()), (vec!["unseen".into()], vec![]));
    assert_eq!((pool.stats().ran_outside, pool.stats().panicked), (2, 0));
    gate.open();
}

#[test]
fn a_victim_s_destructor_may_panic_or_submit() {
    let panics = Journal::new();
    let (pool, gate) =
        blocked(sized(1, 1, 1).policy(Policy::DiscardOldest).on_panic(panics.panics()));
    let own = pool.executor().clone();
    let (resubmit, bomb) = (OnDrop(move || own.execute(|| ()).unwrap()), Bomb(()));
    pool.execute(|| drop(resubmit)).unwrap();
    pool.execute(|| drop(bomb)).unwrap();
    gate.open();
    assert_eq!((drained(&pool).discarded, panics.take()), (2, vec!["bomb".into()]));
}

#[test]
fn forced_tasks_queue_in_order_up_to_their_limit_and_are_never_evicted() {
    let (pool, gate) = blocked(sized(1, 1, 1).force_limit(2).policy(Policy::DiscardOldest));
    let ran = Journal::new();
    pool.execute(ran.task(0)).unwrap();
    (1..=2).for_each(|n| pool.task().force().execute(ran.task(n)).unwrap());
    let refused = pool.task().force().execute(ran.task(3)).unwrap_err();
    assert_eq!(refused.reason(), Reason::Full);
    assert!(refused.to_string().contains("limit of 2 forced tasks"), "{refused}");
    // The oldest task goes, until the oldest is a forced one.
    pool.execute(ran.task(4)).unwrap();
    assert_is!(pool.submit(ran.task(5)).unwrap().join(), Err(JoinError::Discarded));
    gate.open();
    assert_eq!((drained(&pool).discarded, ran.take()), (2, vec![1, 2, 4]));
}

#[test]
fn racing_evictions_never_take_a_forced_task() {
    let pool = sized(1, 1, 2).policy(Policy::DiscardOldest).build().unwrap();
    together(3, |number| {
        for _ in 0..rounds(1_000) {
            match number {
                0 => pool.task().force().submit(|| ()).unwrap().join().unwrap(),
                _ => (0..5).for_each(|_| pool.execute(|| ()).unwrap()),
            }
        }
    });
    assert_eq!(drained(&pool).accepted, 11 * rounds(1_000) as u64);
}

#[test]
fn overflow_threads_are_capped_counted_and_waited_for() {
    let (pool, gate) = blocked(sized(1, 1, 0).policy(Policy::NewThread { limit: 2 }));
    // A joined task has given its share of the limit back.
    for _ in 0..5 {
        assert_is!(pool.submit(|| fail("oops")).unwrap().join(), Err(JoinError::Panicked(_)));
    }
    let overflow = Gate::occupying(&pool, 2);
    let refused = pool.execute(|| ()).unwrap_err();
    assert_eq!(refused.reason(), Reason::Full);
    assert!(refused.to_string().contains("limit of 2 overflow threads"), "{refused}");
    assert_eq!((pool.stats().threads, pool.stats().ran_outside), (1, 7));

    gate.open();
    pool.shutdown();
    eventually("the worker leaves", || pool.stats().threads == 0);
    assert_eq!(pool.wait_idle(A_MOMENT), Err(WaitError::TimedOut));
    assert_eq!(pool.await_termination(A_MOMENT), Err(WaitError::TimedOut));
    assert_eq!(pool.state(), RunState::Shutdown);
    overflow.open();
    pool.await_termination(PATIENCE).unwrap();
}

#[test]
fn the_report_gives_the_pool_s_figures() {
    let pool = sized(1, 2, 3).name("api").policy(Policy::AbortWithReport).build().unwrap();
    (0..4).for_each(|_| pool.submit(|| ()).unwrap().join().unwrap());
    let gate = Gate::occupying(&pool, 1);
    (0..4).for_each(|_| pool.execute(gate.task()).unwrap());
    let refused = pool.execute(|| ()).unwrap_err();
    assert_eq!((refused.reason(), refused.report()), (Reason::Full, Some(&pool.stats())));
    assert_eq!(
        refused.to_string(),
        "pool \"api\" is full (state running; threads 2: active 2, core 1, max 2, largest 2; \
         queued 3, capacity 3; accepted 9, completed 4, rejected 1)"
    );
    gate.open();
}

#[test]
fn a_wait_that_runs_out_is_a_refusal() {
    let (pool, gate) = blocked(sized(1, 1, 0).policy(Policy::Wait(A_MOMENT)));
    let start = Instant::now();
    assert_eq!(refusal(pool.execute(|| ())), Some(Reason::Full));
    assert!(start.elapsed() >= A_MOMENT);
    gate.open();
}

#[test]
fn a_task_that_got_in_as_its_wait_ran_out_is_not_also_refused() {
    let pool = sized(1, 1, 1).policy(Policy::Wait(Duration::from_micros(20))).build().unwrap();
    let (accepted, ran) = (Counter::default(), Counter::default());
    together(4, |_| {
        for _ in 0..rounds(1_000) {
            let _ = pool.execute(ran.task()).map(|()| accepted.bump());
        }
    });
    let stats = drained(&pool);
    assert_eq!((ran.get(), stats.accepted as usize), (accepted.get(), accepted.get()));
    assert_eq!(stats.accepted + stats.rejected, 4 * rounds(1_000) as u64);
}

#[test]
fn the_last_worker_to_wait_for_room_in_its_own_pool_is_refused() {
    for threads in 1..=3 {
        let pool = sized(threads, threads, 0).policy(Policy::Wait(FOR_EVER)).build().unwrap();
        let gate = Gate::default();
        let submit_from_worker = |_| {
            let (gate, own) = (gate.clone(), pool.executor().clone());
            pool.submit(move || {
                gate.pass();
                refusal(own.execute(|| ()))
            })
            .unwrap()
        };
        let handles: Vec<_> = (0..threads).map(submit_from_worker).collect();
        gate.open();
        let refusals: Vec<_> = handles.into_iter().filter_map(|h| h.join().unwrap()).collect();
        assert_eq!(refusals, [Reason::Full]);
    }
}

#[test]
fn a_handler_may_decline_take_or_apply_another_policy() {
    let ((pool, gate), taken) = (blocked(sized(1, 1, 0).name("api")), Journal::new());
    let under = |policy| pool.task().policy(policy).submit(thread_name);

    let (names, keeper) = (Journal::new(), taken.clone());
    let note_name = names.hook(|pool: &Executor| pool.name().to_owned());
    assert_eq!(refusal(under(handler(move |pool, _| note_name(pool)))), Some(Reason::Full));
    assert_eq!(names.take(), ["api"]);

    let handle = under(handler(move |_, offer| keeper.note(offer.take()))).unwrap();
    assert!(!handle.is_finished());
    taken.take().remove(0).run();
    assert_eq!(handle.join().unwrap(), thread_name());

    let handle = under(handler(|_, offer| offer.apply(Policy::Discard))).unwrap();
    assert_is!(handle.join(), Err(JoinError::Discarded));
    let refused = under(handler(|_, offer| offer.apply(Policy::AbortWithReport))).unwrap_err();
    assert!(refused.report().is_some());

    gate.open();
    let stats = drained(&pool);
    assert_eq!((stats.rejected, stats.returned, stats.discarded), (2, 1, 1));
}

#[test]
fn a_handler_spills_to_a_second_pool_until_that_is_full() {
    let backup = sized(1, 1, 0).name("backup").build().unwrap();
    let second = backup.executor().clone();
    let (pool, gate) =
        blocked(sized(1, 1, 0).policy(handler(move |_, it| drop(it.spill_to(&second)))));
    assert_eq!(pool.submit(thread_name).unwrap().join().unwrap(), "backup-1");
    drained(&backup);
    pool.execute(gate.task()).unwrap();
    assert_eq!(refusal(pool.execute(|| ())), Some(Reason::Full));
    gate.open();
    assert_eq!((drained(&pool).returned, drained(&backup).completed), (2, 2));
}

#[test]
fn a_handler_that_panics_loses_no_task() {
    let panics = Journal::new();
    let (pool, gate) = blocked(sized(1, 1, 0).on_panic(panics.panics()));
    let before = pool.task().policy(handler(|_, _| fail("before"))).submit(|| 7);
    assert_eq!(before.unwrap_err().into_inner()(), 7);
    let after = pool.task().policy(handler(|_, offer| _ = (offer.take(), fail("after"))));
    assert_is!(after.submit(|| 7).unwrap().join(), Err(JoinError::Cancelled));
    assert_eq!(panics.take(), ["before", "after"]);
    gate.open();
}

#[test]
fn a_handler_that_submits_to_its_own_pool_comes_to_an_end() {
    let (pool, gate) = blocked(sized(1, 1, 0).policy(handler(|pool, _| drop(pool.execute(|| ())))));
    assert_eq!(refusal(pool.execute(|| ())), Some(Reason::Full));
    assert_eq!(pool.stats().rejected, 9);
    gate.open();
}

#[test]
fn a_caller_stuck_in_a_handler_holds_up_nobody() {
    let (threads, refusals) = (rounds(200), rounds(100_000));
    let (pool, stuck) = (sized(threads, threads, 0).build().unwrap(), Gate::default());
    let (gate, in_handler) = (Gate::occupying(&pool, threads), stuck.clone());
    pool.reconfigure().policy(handler(move |_, _| in_handler.pass())).apply().unwrap();
    thread::scope(|s| {
        s.spawn(|| assert_eq!(refusal(pool.execute(|| ())), Some(Reason::Full)));
        stuck.await_arrivals(1);
        pool.reconfigure().policy(Policy::Abort).apply().unwrap();
        assert!((0..refusals).all(|_| refusal(pool.execute(|| ())) == Some(Reason::Full)));
        gate.open();
        assert_eq!(drained(&pool).rejected, refusals as u64);
        pool.submit(|| ()).unwrap().join().unwrap();
        stuck.open();
    });
}
