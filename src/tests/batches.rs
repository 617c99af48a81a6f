//! `map`, `scope` and `invoke_any`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::*;
use crate::{Error, Failure, Scope};

type Attempt = Box<dyn FnOnce() -> Result<u32, &'static str> + Send>;

/// Each kind of batch, run on `pool` to give the sum of `0..10`.
const SUMS: [fn(&Executor) -> usize; 5] = [
    |pool| pool.map(0..10, |n| n).window(8).map(Result::unwrap).sum(),
    |pool| {
        let mut parts = [0; 10];
        pool.scope(|s| (0..).zip(&mut parts).for_each(|(n, part)| _ = s.spawn(move || *part = n)));
        parts.iter().sum()
    },
    |pool| {
        pool.invoke_any((36..=45).map(|n| move || if n == 45 { Ok(n) } else { Err(n) })).unwrap()
    },
    |pool| pool.map(0..10, |n| n).unordered().window(8).map(Result::unwrap).sum(),
    |pool| {
        let mut set = pool.task_set();
        (0..10).for_each(|n| set.spawn(move || n).unwrap());
        std::iter::from_fn(|| set.join_next()).map(Result::unwrap).sum()
    },
];

fn panic_of(code: impl FnOnce()) -> String {
    crate::util::panic::catch(code).unwrap_err().to_string()
}

#[test]
fn no_item_is_lost_to_a_policy_or_to_the_queue_wait() {
    for policy in [Policy::Abort, Policy::Discard, Policy::DiscardOldest, Policy::CallerRuns] {
        let pool =
            sized(1, 1, 1).policy(policy).max_queue_wait(Duration::from_nanos(1)).build().unwrap();
        assert_eq!(SUMS.map(|sum| sum(&pool)), [45; 5]);
        assert_eq!(drained(&pool).completed, 50);
    }
}

#[test]
fn no_item_is_evicted_by_another_submitter() {
    for sum in SUMS {
        let (pool, gate) = blocked(sized(1, 1, 1).policy(Policy::DiscardOldest));
        thread::scope(|s| {
            s.spawn(|| assert_eq!(sum(&pool), 45));
            eventually("an item is queued", || pool.stats().queued == 1);
            pool.execute(|| ()).unwrap();
            gate.open();
        });
    }
}

#[test]
fn batches_nest_in_each_other_on_the_pool_s_own_threads() {
    for (core, max, capacity) in [(1, 1, 0), (1, 1, 1), (1, 1, 64), (2, 2, 1), (0, 3, 4)] {
        let pool = sized(core, max, capacity).build().unwrap();
        for sum in SUMS {
            let own = pool.executor().clone();
            let nested = pool.map(0..3, move |_| {
                let inner = own.clone();
                own.scope(|s| s.spawn(|| own.invoke_any([move || Ok::<_, ()>(sum(&inner))])).join())
            });
            assert!(nested.map(|sum| sum.unwrap().unwrap().unwrap()).eq([45; 3]));
        }
        drained(&pool);
    }
}

#[test]
fn map_keeps_the_input_s_order_when_tasks_finish_in_another() {
    let (pool, first) = (sized(3, 3, 0).build().unwrap(), Gate::default());
    let results = pool.map(0..3, move |n| {
        match n {
            0 => first.pass(),
            2 => first.open(),
            _ => {}
        }
        n
    });
    assert_eq!(results.size_hint(), (3, Some(3)));
    assert!(results.map(Result::unwrap).eq(0..3));
}

#[test]
fn map_keeps_to_an_explicit_window_however_short_its_items_are() {
    let pool = sized(2, 2, 100).build().unwrap();
    for (window, ahead) in [(20, 20), (3, 3), (0, 1)] {
        let read = Counter::default();
        let results = pool.map(std::iter::repeat_with(|| read.bump()), |n| n).window(window);
        assert_eq!(read.get(), 0);
        for (n, result) in results.take(rounds(2000)).enumerate() {
            assert_eq!((result.unwrap(), read.get()), (n, n + ahead));
        }
    }
}

#[test]
fn map_gives_one_result_for_each_item_through_panic_and_shutdown() {
    let pool = sized(1, 1, 0).build().unwrap();
    let mut results = pool.map(0..5, |n| (n == 1).then(|| fail("oops")));
    assert_is!(results.next(), Some(Ok(None)));
    assert_is!(results.next(), Some(Err(Error::Join(JoinError::Panicked(_)))));
    assert_is!(results.next(), Some(Ok(None)));
    pool.shutdown();
    assert!(results.map(|result| result.unwrap_err().reason()).eq([Some(Reason::ShutDown); 2]));
}

#[test]
fn dropping_a_map_cancels_the_rest() {
    let (pool, started) = (sized(1, 1, 8).build().unwrap(), Counter::default());
    let starts = started.clone();
    let sleep = move |n| (starts.bump(), n > 0 && current::sleep(Duration::MAX).is_ok());
    let mut results = pool.map(0.., sleep).window(5);
    results.next().unwrap().unwrap();
    eventually("the second starts", || started.get() == 2);
    drop(results);
    assert_eq!((drained(&pool).cancelled, started.get()), (3, 2));
}

#[test]
fn an_unordered_map_goes_on_past_a_slow_item_within_its_window() {
    let (pool, slow, read) =
        (sized(2, 2, 100).build().unwrap(), Gate::default(), Counter::default());
    let held = slow.clone();
    let work = move |n| if n == 0 { (held.pass(), n).1 } else { n };
    let items = (0..50).inspect(|_| _ = read.bump());
    let mut results = pool.map(items, work).window(3).unordered();
    for n in 1..50 {
        assert_eq!(results.size_hint(), (51 - n, Some(51 - n)));
        assert_eq!((results.next().unwrap().unwrap(), read.get()), (n, 50.min(n + 2)));
    }
    slow.open();
    assert!(results.map(Result::unwrap).eq([0]));
}

#[test]
fn a_map_that_has_begun_keeps_its_tasks_and_refusals_when_it_turns_unordered() {
    let (pool, slow) = (sized(2, 2, 8).build().unwrap(), Gate::default());
    let held = slow.clone();
    let items = (0..4).inspect(|&n| _ = (n == 3).then(|| pool.shutdown()));
    let mut results = pool.map(items, move |n| if n == 1 { (held.pass(), n).1 } else { n });
    assert_is!(results.next(), Some(Ok(0)));
    let mut rest = results.unordered();
    let mut two = [(); 2].map(|()| rest.next().unwrap().map_err(|error| error.reason()));
    two.sort_by_key(Result::is_err);
    assert_eq!(two, [Ok(2), Err(Some(Reason::ShutDown))]);
    slow.open();
    assert!(rest.map(Result::unwrap).eq([1]));
}

#[test]
fn an_endless_unordered_map_yields_its_results_among_the_refusals_of_a_closed_pool() {
    let pool = sized(1, 1, 8).build().unwrap();
    let mut results = pool.map(0.., |n| n).window(4).unordered();
    assert_is!(results.next(), Some(Ok(0)));
    pool.shutdown();
    drained(&pool);
    assert!(results.take(5).map(Result::ok).eq([Some(1), Some(2), Some(3), None, None]));
}

#[test]
fn invoke_any_takes_linear_time_on_a_pool_that_grows_by_queueing() {
    // To look at every queued task for each new one would take hours.
    let tasks = rounds(200_000);
    let (pool, gate) = blocked(sized(1, 2, tasks));
    let attempts = (1..=tasks).inspect(|&n| _ = (n == tasks).then(|| gate.open()));
    let error = pool.invoke_any(attempts.map(|n| move || Err::<(), _>(n))).unwrap_err();
    assert_eq!(error.failures.len(), tasks);
}

#[test]
fn a_failure_is_an_error_with_its_cause_s_message() {
    let pool = sized(1, 1, 0).name("any").build().unwrap();
    let failure = || pool.invoke_any([|| Err::<(), _>("no")]).unwrap_err().failures.remove(0);
    let returned: Box<dyn std::error::Error> = failure().into();
    pool.shutdown();
    assert_eq!(format!("{returned}; {}", failure()), r#"no; pool "any" is shut down"#);
}

#[test]
fn a_scope_waits_for_tasks_spawned_by_its_tasks() {
    fn branch<'scope>(s: &'scope Scope<'scope, '_>, leaves: &'scope Counter, depth: u32) {
        match depth {
            0 => _ = leaves.bump(),
            _ => (0..2).for_each(|_| _ = s.spawn(move || branch(s, leaves, depth - 1))),
        }
    }

    for (threads, capacity) in [(1, 0), (1, 2), (1, 1000), (3, 2)] {
        let pool = sized(threads, threads, capacity).build().unwrap();
        let own = pool.executor().clone();
        let count = move || {
            let leaves = Counter::default();
            own.scope(|s| branch(s, &leaves, rounds(7) as u32));
            leaves.get()
        };
        assert_eq!(count.clone()(), 1 << rounds(7));
        assert_eq!(block_on(pool.run(count)).unwrap(), 1 << rounds(7));
    }
}

#[test]
fn a_scope_waits_though_its_closure_panics_or_forgets_a_handle() {
    for panics in [false, true] {
        let (pool, gate) = blocked(sized(1, 1, 1));
        let (left_closure, mut borrowed) = (Counter::default(), false);
        let opener = thread::spawn({
            let left_closure = left_closure.clone();
            move || {
                eventually("the closure ends", || left_closure.get() == 1);
                gate.open();
            }
        });
        let ended = catch_unwind(AssertUnwindSafe(|| {
            pool.scope(|s| {
                let _leaving = left_closure.token();
                let handle = s.spawn(|| borrowed = true);
                assert!(!handle.is_finished());
                if panics { fail("closure") } else { forget(handle) }
            });
        }));
        assert!(borrowed);
        assert_eq!(
            ended.err().map(|it| *it.downcast::<&str>().unwrap()),
            panics.then_some("closure")
        );
        opener.join().unwrap();
    }
}

#[test]
fn a_scoped_panic_reaches_its_joiner_or_else_the_scope_s_caller() {
    let pool = sized(1, 1, 1).build().unwrap();
    assert_is!(pool.scope(|s| s.spawn(|| fail("oops")).join()), Err(JoinError::Panicked(_)));
    let mut ran = false;
    let message =
        panic_of(|| pool.scope(|s| _ = (s.spawn(|| fail("oops")), s.spawn(|| ran = true))));
    assert!(ran && message.starts_with("1 scoped task"), "{message}");
}

#[test]
fn a_scope_counts_each_failure_once_among_many_tasks() {
    let (pool, tasks) = (sized(2, 2, 8).build().unwrap(), 3 * rounds(100));
    let message = panic_of(|| {
        pool.scope(|s| {
            for n in 0..tasks {
                let task = s.spawn(move || (n % 3 > 0).then(|| fail("oops")));
                if n % 3 == 1 {
                    task.join().unwrap_err();
                }
            }
        });
    });
    assert!(message.starts_with(&format!("{} scoped task", tasks / 3)), "{message}");
}

#[test]
fn a_panic_after_a_task_in_its_context_is_joined_though_the_result_s_destructor_panics() {
    let drops = Counter::default();
    let enter = |token, task: &mut dyn FnMut()| {
        task();
        std::panic::resume_unwind(Box::new(token))
    };
    let counted = drops.clone();
    let capture = move || std::sync::Arc::new(counted.token());
    let pool = sized(1, 1, 1).propagate(capture, enter).build().unwrap();
    let (scoped, plain) = (Bomb(drops.token()), Bomb(drops.token()));
    assert_is!(pool.scope(|s| s.spawn(|| scoped).join()), Err(JoinError::Panicked(_)));
    assert_is!(pool.submit(|| plain).unwrap().join(), Err(JoinError::Panicked(_)));
    assert_eq!(drops.get(), 4, "both results and both payloads are dropped");
}

#[test]
fn borrowed_closures_and_results_are_dropped_before_the_scope_ends() {
    let pool = sized(2, 2, 2).build().unwrap();
    for _ in 0..rounds(200) {
        let drops = Counter::default();
        let borrower = || {
            OnDrop(|| {
                thread::yield_now();
                drops.bump();
            })
        };
        let (captured, returned) = (borrower(), borrower());
        pool.scope(|s| _ = s.spawn(move || (_ = &captured, returned)));
        assert_eq!(drops.get(), 2);
    }
}

#[test]
fn shutdown_now_cancels_scoped_tasks_instead_of_handing_out_their_borrows() {
    let ((pool, gate), ran, drops) =
        (blocked(sized(1, 1, 2)), Counter::default(), Counter::default());
    let mut returned = Vec::new();
    let message = panic_of(|| {
        pool.scope(|s| {
            let spawn = || {
                let (token, ran) = (drops.token(), &ran);
                s.spawn(move || (token, ran.bump()))
            };
            let (joined, _unjoined) = (spawn(), spawn());
            returned = pool.shutdown_now();
            assert_is!(joined.join(), Err(JoinError::Cancelled));
            assert_is!(spawn().join(), Err(JoinError::Cancelled));
        });
    });
    assert!(message.starts_with("1 scoped task"), "{message}");
    assert_eq!(drops.get(), 3);
    returned.into_iter().for_each(crate::Task::run);
    assert_eq!(ran.get(), 0);
    gate.open();
}

#[test]
fn invoke_any_gives_the_first_success_and_stops_the_rest() {
    let (pool, gate) = (sized(2, 2, 8).build().unwrap(), Gate::default());
    let (open, wait) = (gate.clone(), gate.task());
    let sleep = || current::sleep(Duration::MAX).map(|()| 0).map_err(|_| "stopped");
    let first: [Attempt; 4] = [
        Box::new(|| Err("no")),
        Box::new(|| panic!("oops")),
        Box::new(move || {
            open.open();
            sleep()
        }),
        Box::new(|| {
            wait();
            Ok(7)
        }),
    ];
    let endless = std::iter::repeat_with(|| Box::new(sleep) as Attempt);
    assert_eq!(pool.invoke_any(first.into_iter().chain(endless)).unwrap(), 7);
    drained(&pool);
}

#[test]
fn invoke_any_on_a_worker_is_not_held_up_by_a_loser_that_it_runs() {
    let pool = sized(2, 2, 8).build().unwrap();
    for _ in 0..rounds(20) {
        let own = pool.executor().clone();
        let attempts: [Attempt; 2] = [
            Box::new(|| Ok(7)),
            Box::new(|| current::sleep(PATIENCE).map_or(Err("stopped"), |()| Ok(0))),
        ];
        assert_eq!(
            pool.submit(move || own.invoke_any(attempts)).unwrap().join().unwrap().unwrap(),
            7
        );
        drained(&pool);
    }
}

#[test]
fn invoke_any_without_a_success_gives_every_failure() {
    let pool = sized(1, 1, 0).build().unwrap();
    let attempts: [Attempt; 2] = [Box::new(|| panic!("oops")), Box::new(|| Err("no"))];
    let error = pool.invoke_any(attempts).unwrap_err();
    assert_is!(&error.failures[..], [Failure::Pool(Error::Join(_)), Failure::Returned("no")]);
    assert_eq!(error.to_string(), "none of 2 tasks succeeded; the last failure: no");
    let error = pool.invoke_any(Vec::<Attempt>::new()).unwrap_err();
    assert_eq!(error.to_string(), "there was no task to run");

    pool.shutdown();
    let error = pool.invoke_any(std::iter::repeat(|| Ok::<_, ()>(()))).unwrap_err();
    assert_is!(&error.failures[..], [Failure::Pool(why)] if why.reason() == Some(Reason::ShutDown));
}

#[test]
fn a_panic_before_the_success_of_invoke_any_goes_to_on_panic() {
    let panics = Journal::new();
    let pool = sized(1, 1, 0).on_panic(panics.panics()).build().unwrap();
    let attempts = [true, false].map(|panics| move || Ok::<_, ()>(panics.then(|| fail("oops"))));
    assert_eq!((pool.invoke_any(attempts).unwrap(), panics.take()), (None, vec!["oops".into()]));
}

#[test]
fn a_scoped_task_does_not_wait_for_room_that_only_the_scope_s_owner_could_make() {
    for owner_waits_last in [false, true] {
        let pool = sized(2, 2, 1).policy(Policy::Wait(Duration::MAX)).build().unwrap();
        let own = pool.executor().clone();
        let owner = pool.submit(move || {
            let started = Counter::default();
            own.scope(|s| {
                let task = s.spawn(|| {
                    started.bump();
                    [(); 2].map(|()| refusal(own.execute(|| ())))
                });
                eventually("the other worker has it", || started.get() == 1);
                if owner_waits_last {
                    own.await_waiters(1);
                }
                task.join().unwrap()
            })
        });
        assert_is!(owner.unwrap().join_timeout(PATIENCE), Ok(Ok([None, Some(Reason::Full)])));
        drained(&pool);
    }
}
