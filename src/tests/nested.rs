//! Work that submits to its own pool, and waits for it.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::*;
use crate::Scope;

#[test]
fn a_crawl_that_never_joins_does_not_overflow_the_stack() {
    fn visit<'s>(scope: &'s Scope<'s, '_>, page: usize, pages: usize, seen: &'s Counter) {
        seen.bump();
        // One link leads on to the next page, so the chain is as long as the site.
        for link in [page + 3, page + 1, page + 2] {
            if page % 3 == 0 && link < pages {
                scope.spawn(move || visit(scope, link, pages, seen));
            }
        }
    }

    for builder in [Builder::new(), sized(1, 1, 0), sized(2, 2, 2)] {
        let (pool, seen, pages) =
            (builder.stack_size(256 << 10).build().unwrap(), Counter::default(), rounds(30_000));
        pool.scope(|scope| _ = scope.spawn(|| visit(scope, 0, pages, &seen)));
        assert_eq!((seen.get(), drained(&pool).accepted), (pages, pages as u64));
    }
}

#[test]
fn a_spawn_that_was_put_off_can_be_joined_or_stopped() {
    fn depth<'s>(scope: &'s Scope<'s, '_>, left: usize) -> usize {
        if left == 0 { 0 } else { 1 + scope.spawn(move || depth(scope, left - 1)).join().unwrap() }
    }

    fn stop_at<'s>(scope: &'s Scope<'s, '_>, pool: &'s Executor, left: usize, ran: &'s Counter) {
        ran.bump();
        scope.spawn(move || stop_at(scope, pool, left.wrapping_sub(1), ran));
        if left == 0 {
            drop(pool.shutdown_now());
        }
    }

    let (pool, ran) = (sized(1, 1, 0).build().unwrap(), Counter::default());
    assert_eq!(pool.scope(|scope| depth(scope, 30)), 30);
    // The ninth task is the eighth within a `spawn`, so its own spawn is put off.
    let stopped =
        std::panic::catch_unwind(|| pool.scope(|s| _ = s.spawn(|| stop_at(s, &pool, 8, &ran))));
    assert!(stopped.is_err());
    assert_eq!((ran.get(), drained(&pool).cancelled), (9, 1));
}

#[test]
fn recursion_by_join_or_run_is_never_refused() {
    fn fibonacci(pool: &Executor, n: u64) -> u64 {
        if n < 2 {
            return n;
        }
        let own = pool.clone();
        let first = pool.submit(move || fibonacci(&own, n - 1)).unwrap();
        fibonacci(pool, n - 2) + first.join_or_run().unwrap()
    }

    // Each of four threads has at most 11 tasks pending, or 22 while it runs one that it joined.
    let pool = sized(4, 4, 100).build().unwrap();
    let (own, n, expected) = (
        pool.executor().clone(),
        if cfg!(miri) { 5 } else { 22 },
        if cfg!(miri) { 5 } else { 17_711 },
    );
    assert_eq!(pool.submit(move || fibonacci(&own, n)).unwrap().join().unwrap(), expected);
}

#[test]
fn a_worker_frees_its_place_while_another_is_stuck_in_a_compaction() {
    let (pool, stuck, steps) =
        (sized(2, 2, 2).build().unwrap(), Gate::default(), Counter::default());
    let (go, own, hold) = (Gate::default(), pool.executor().clone(), stuck.clone());
    let wait = go.task();
    let busy = pool.submit(move || {
        wait();
        (0..100).all(|n| own.submit(move || n).is_ok_and(|it| it.join_or_run().unwrap() == n))
    });
    let own = pool.executor().clone();
    let compactor = move || {
        let watched = own.clone();
        crate::sync::stepped::before_each_step(move |_| {
            if watched.pool.queue.compactions().is_compacting() && steps.bump() == 0 {
                hold.pass();
            }
        });
        (0..3).for_each(|_| _ = own.submit(|| ()).unwrap().cancel());
        crate::sync::stepped::remove_hook();
    };
    pool.execute(compactor).unwrap();
    stuck.await_arrivals(1);
    go.open();
    assert!(busy.unwrap().join().unwrap());
    stuck.open();
}

#[test]
fn a_stop_cancels_the_returned_children_that_a_task_waits_for() {
    static STARTED: AtomicU64 = AtomicU64::new(0);

    fn child() -> Result<(), crate::Stopped> {
        STARTED.fetch_add(1, SeqCst);
        current::sleep(FOR_EVER)
    }

    let parents: [fn(&Executor); 6] = [
        |pool| _ = pool.map(0..6, |_| child()).unordered().count(),
        |pool| {
            let mut set = pool.task_set();
            (0..6).for_each(|_| set.spawn(child).unwrap());
            while set.join_next().is_some() {}
        },
        |pool| _ = pool.map(0..6, |_| child()).count(),
        |pool| _ = pool.invoke_any([child; 6]),
        |pool| {
            [(); 6]
                .map(|()| pool.submit(child).unwrap())
                .into_iter()
                .for_each(|it| _ = it.join_or_run())
        },
        |pool| {
            [(); 6]
                .map(|()| pool.submit(child).unwrap())
                .into_iter()
                .rev()
                .for_each(|it| _ = it.join())
        },
    ];
    for (parent, least_queued) in parents.into_iter().zip([4, 4, 4, 1, 4, 5]) {
        let pool = sized(2, 2, 64).build().unwrap();
        let (own, executor) = (pool.executor().clone(), pool.executor().clone());
        // Hold the other worker, or it could take the child that the parent is to run itself.
        let other = Gate::occupying(&pool, 1);
        pool.execute(move || parent(&own)).unwrap();
        let ran_outside = u64::from(least_queued != 5);
        settles_on("children that the parent runs", ran_outside, || STARTED.load(SeqCst));
        other.open();
        settles_on("the children", (2, least_queued, ran_outside), || {
            let stats = pool.stats();
            (stats.active, stats.queued, stats.ran_outside)
        });
        settles_on("children that run", 1 + ran_outside, || STARTED.load(SeqCst));
        STARTED.store(0, SeqCst);
        let report = pool.shutdown_timeout(Duration::ZERO, PATIENCE);
        assert!(report.terminated);
        let stats = drained(&executor);
        assert_eq!(
            (report.unrun.len(), stats.returned, stats.cancelled),
            (least_queued, least_queued as u64, 0)
        );
    }
}

#[test]
fn a_graceful_shutdown_lets_an_accepted_task_finish_its_batch() {
    let ((pool, gate), sums) = (blocked(sized(1, 1, 4)), Journal::new());
    let (own, noted) = (pool.executor().clone(), sums.clone());
    let batches = move || {
        noted.note(own.map(1..=4, |n| n).map(Result::unwrap).sum());
        noted.note(own.scope(|s| s.spawn(|| 4).join().unwrap() + s.spawn(|| 6).join().unwrap()));
        noted.note(own.invoke_any([Err(()), Ok(10)].map(|result| move || result)).unwrap());
        noted.note(own.map(1..=4, |n| n).unordered().map(Result::unwrap).sum());
        let mut set = own.task_set();
        set.spawn(|| 10).unwrap();
        assert_eq!(refusal(set.try_spawn(|| 0)), Some(Reason::ShutDown));
        noted.note(set.join_next().unwrap().unwrap());
    };
    pool.execute(batches).unwrap();
    pool.shutdown();
    assert_eq!(pool.map([1], |n| n).next().unwrap().unwrap_err().reason(), Some(Reason::ShutDown));
    gate.open();
    assert_eq!((drained(&pool).ran_outside, sums.take()), (13, vec![10; 5]));
}

#[test]
fn cancelling_a_task_asks_the_tasks_of_its_batches_to_stop() {
    fn leaf(started: &Counter) -> Result<(), crate::Stopped> {
        started.bump();
        current::sleep(FOR_EVER)
    }

    fn by_map(pool: &Executor, started: &Counter) {
        let started = started.clone();
        assert!(pool.map(0..6, move |_| leaf(&started)).all(|result| result.unwrap().is_err()));
    }

    let parents: [fn(&Executor, &Counter); 5] = [
        by_map,
        |pool, started| {
            let mut set = pool.task_set();
            for started in [(); 6].map(|()| started.clone()) {
                set.spawn(move || leaf(&started)).unwrap();
            }
            while set.join_next().is_some() {}
        },
        |pool, started| pool.scope(|s| (0..6).for_each(|_| _ = s.spawn(|| leaf(started)))),
        |pool, started| pool.scope(|s| _ = s.spawn(|| _ = s.spawn(|| by_map(pool, started)))),
        |pool, started| {
            _ = pool.invoke_any([(); 6].map(|()| started.clone()).map(|it| move || leaf(&it)))
        },
    ];
    for parent in parents {
        let (pool, started) = (sized(4, 4, 8).build().unwrap(), Counter::default());
        let (own, counted) = (pool.executor().clone(), started.clone());
        let parent = pool.submit(move || parent(&own, &counted)).unwrap();
        eventually("children run", || started.get() >= 2);
        assert!(!parent.cancel());
        assert_is!(parent.join_timeout(PATIENCE), Ok(Ok(())));
        assert_eq!(started.get(), 6);
    }
}

#[test]
fn a_deep_scope_on_an_overflow_thread_finishes_after_shutdown() {
    fn chain<'scope>(scope: &'scope crate::Scope<'scope, '_>, depth: usize, joins: bool) {
        let next = (depth > 0).then(|| scope.spawn(move || chain(scope, depth - 1, joins)));
        next.filter(|_| joins).into_iter().for_each(|next| next.join().unwrap());
    }

    for (capacity, joins) in [(0, false), (2, true)] {
        let (pool, gate) = blocked(sized(1, 1, capacity).policy(Policy::NewThread { limit: 1 }));
        (0..capacity).for_each(|_| pool.execute(|| ()).unwrap());
        let (own, shut_down) = (pool.executor().clone(), Gate::default());
        let wait = shut_down.task();
        let batch = pool.submit(move || {
            wait();
            own.scope(|scope| chain(scope, 30, joins));
        });
        pool.shutdown();
        gate.open();
        settles_on("workers", 0, || pool.stats().threads);
        shut_down.open();
        batch.unwrap().join_timeout(PATIENCE).unwrap().unwrap();
    }
}

#[test]
fn a_task_does_not_wait_for_room_that_only_its_joiner_could_make() {
    let pool = sized(2, 2, 0).policy(Policy::Wait(PATIENCE)).build().unwrap();
    let (outer, inner) = (pool.executor().clone(), pool.executor().clone());
    let child = move || refusal(inner.execute(|| ()));
    let parent = pool.submit(move || outer.submit(child).unwrap().join().unwrap()).unwrap();
    assert_is!(parent.join_timeout(PATIENCE / 2), Ok(Ok(Some(Reason::Full))));
}

#[test]
fn a_task_waits_for_the_room_that_a_timed_joiner_will_make() {
    let pool = sized(2, 2, 0).policy(Policy::Wait(PATIENCE)).build().unwrap();
    let (outer, inner) = (pool.executor().clone(), pool.executor().clone());
    let parent = pool.submit(move || {
        let child = outer.submit(move || refusal(inner.execute(|| ()))).unwrap();
        outer.await_waiters(1);
        child.join_timeout(10 * A_MOMENT).unwrap_err()
    });
    assert_eq!(parent.unwrap().join().unwrap().join().unwrap(), None);
}
