//! `WorkerLocal`: which value a call gets, and when and where each value is dropped.

use std::cell::Cell;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::panic::catch_unwind;
use std::rc::Rc;
use std::thread::ThreadId;
use std::{io, mem};

use super::*;
use crate::{Keyed, Lane, WorkerLocal};

/// Numbered in the order of opening. It is not `Send`.
struct Value {
    number: usize,
    home: ThreadId,
    dropped: Journal<usize>,
    _not_send: PhantomData<Rc<()>>,
}

impl Drop for Value {
    fn drop(&mut self) {
        // A drop on another thread is left out, so every test that counts drops would fail.
        if thread::current().id() == self.home {
            self.dropped.note(self.number);
        }
    }
}

type Local = WorkerLocal<Value, Infallible>;

/// A handle, and the numbers of its values that have been dropped on their own threads.
fn numbered() -> (Local, Journal<usize>) {
    let (opened, dropped) = (Counter::default(), Journal::new());
    let journal = dropped.clone();
    let open = move || {
        let (number, home) = (opened.bump(), thread::current().id());
        Ok(Value { number, home, dropped: journal.clone(), _not_send: PhantomData })
    };
    (WorkerLocal::new(open), dropped)
}

/// The number of this thread's value.
fn number(local: &Local) -> usize {
    local.with(|value| Ok(value.number)).unwrap()
}

/// A task that gives the number of its thread's value.
fn ask(local: &Local) -> impl FnOnce() -> usize + Send + use<> {
    let task = local.bind(|value| Ok(value.number));
    || task().unwrap()
}

fn on<T: Send + 'static>(pool: &Executor, task: impl FnOnce() -> T + Send + 'static) -> T {
    pool.submit(task).unwrap().join().unwrap()
}

/// The number of each worker's value, in order.
fn ask_each(pool: &Executor, threads: usize, local: &Local) -> Vec<usize> {
    let gate = Gate::default();
    let submit = |_| {
        let (wait, ask) = (gate.task(), ask(local));
        pool.submit(|| (wait(), ask()).1).unwrap()
    };
    let handles: Vec<_> = (0..threads).map(submit).collect();
    gate.await_arrivals(threads);
    gate.open();
    sorted(handles.into_iter().map(|handle| handle.join().unwrap()).collect())
}

fn panic_with<E>(message: &'static str) -> Result<(), E> {
    fail(message);
    Ok(())
}

fn sorted(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort();
    numbers
}

#[test]
fn each_worker_opens_one_value_at_its_first_use_and_keeps_it() {
    let (pool, (local, dropped)) = (Builder::fixed(3).prestart(true).build().unwrap(), numbered());
    for _ in 0..3 {
        assert_eq!(ask_each(&pool, 3, &local), [0, 1, 2]);
    }
    assert!(dropped.take().is_empty());
}

#[test]
fn handles_of_one_type_keep_their_values_apart() {
    let pool = single();
    let totals = [0, 100].map(|first| WorkerLocal::<_, ()>::new(move || Ok(first)));
    let add = |total: &mut i32| Ok(mem::replace(total, *total + 1));
    let seen = [0, 1, 0, 1].map(|which| on(&pool, totals[which].bind(add)).unwrap());
    assert_eq!(seen, [0, 100, 1, 101]);
}

#[test]
fn an_open_that_fails_or_panics_is_tried_again_and_an_error_of_the_call_keeps_the_value() {
    let (pool, tries) = (single(), Counter::default());
    let local = WorkerLocal::new(move || match tries.bump() {
        0 => Err("closed"),
        1 => Ok((fail("open"), 1).1),
        number => Ok(number),
    });
    let read = || local.bind(|value| Ok(*value));
    assert_eq!(on(&pool, read()), Err("closed"));
    assert!(pool.submit(read()).unwrap().join().unwrap_err().is_panic());
    assert_eq!(on(&pool, local.bind(|_| Err::<(), _>("no row"))), Err("no row"));
    assert_eq!(on(&pool, read()), Ok(2));
}

#[test]
fn a_panic_drops_the_value_in_use_and_no_other() {
    let (pool, (local, dropped), (other, _)) = (single(), numbered(), numbered());
    on(&pool, ask(&other));
    let failed = pool.submit(local.bind(|_| panic_with("halfway"))).unwrap().join();
    assert_is!(failed, Err(JoinError::Panicked(panic)) if panic.message() == "halfway");
    assert_eq!(dropped.take(), [0]);
    assert_eq!([on(&pool, ask(&local)), on(&pool, ask(&other))], [1, 0]);
}

#[test]
fn a_panic_that_the_task_catches_drops_the_value_too() {
    let (local, _) = numbered();
    let after = on(&single(), move || {
        assert!(catch_unwind(|| local.with(|_| panic_with("halfway"))).is_err());
        number(&local)
    });
    assert_eq!(after, 1);
}

#[test]
fn a_nested_map_gets_a_second_value_and_the_first_stays_first() {
    let (pool, (local, dropped)) = (single(), numbered());
    for _ in 0..2 {
        let (executor, inner) = (pool.executor().clone(), local.clone());
        let task = local.bind(move |outer| {
            let numbers = executor.map(0..3, move |_| number(&inner));
            Ok((outer.number, numbers.map(Result::unwrap).collect::<Vec<_>>()))
        });
        assert_eq!(on(&pool, task), Ok((0, vec![1, 1, 1])));
    }
    drop(pool);
    assert_eq!(sorted(dropped.take()), [0, 1]);
}

#[test]
fn lanes_and_keys_share_their_workers_value() {
    let (local, _) = numbered();
    let pool = Builder::single().lane("batch", Lane::new().max_running(1)).build().unwrap();
    for lane in [pool.executor(), &pool.lane("batch").unwrap()] {
        assert_eq!(on(lane, ask(&local)), 0);
        let keyed = Keyed::new(lane);
        for key in ["a", "b"] {
            assert_eq!(block_on(keyed.task(key).run(ask(&local))).unwrap(), 0);
        }
    }
}

#[test]
fn one_handle_serves_several_pools_and_outlives_them() {
    let ([one, other], (local, dropped)) = ([single(), single()], numbered());
    assert_eq!([on(&one, ask(&local)), on(&other, ask(&local))], [0, 1]);
    drop(one);
    assert_eq!((dropped.take(), on(&other, ask(&local))), (vec![0], 1));
}

#[test]
fn on_a_caller_the_value_lasts_only_for_the_call() {
    let (local, dropped) = numbered();
    assert_eq!((number(&local), dropped.take()), (0, vec![0]));

    let (pool, gate) = blocked(sized(1, 1, 0).policy(Policy::CallerRuns));
    for expected in [1, 2] {
        assert_eq!((on(&pool, ask(&local)), dropped.take()), (expected, vec![expected]));
    }
    gate.open();
}

#[test]
fn an_overflow_thread_has_dropped_its_value_by_its_stop_hook() {
    let (local, dropped) = numbered();
    let (at_stop, seen) = (Journal::new(), dropped.clone());
    let noted = at_stop.clone();
    let builder = sized(1, 1, 0).policy(Policy::NewThread { limit: 1 });
    let (pool, gate) = blocked(builder.on_thread_stop(move |_| noted.note(seen.take())));
    assert_eq!(on(&pool, ask(&local)), 0);
    settles_on("drops before the stop hook", vec![vec![0]], || at_stop.take());
    gate.open();
}

#[test]
fn a_worker_that_retires_drops_its_value_and_the_next_opens_another() {
    let pool = sized(0, 1, 1).keep_alive(A_MOMENT).build().unwrap();
    let (local, dropped) = numbered();
    for expected in 0..3 {
        assert_eq!(on(&pool, ask(&local)), expected);
        settles_on("dropped values", vec![expected], || dropped.take());
    }
}

#[test]
fn either_shutdown_drops_the_values_before_the_stop_hook_and_termination() {
    for shut_down in SHUTDOWNS {
        let events = Journal::new();
        let (stop, end, drops) = (events.clone(), events.clone(), events.clone());
        let builder = Builder::single().on_thread_stop(move |_| stop.note("stop hook"));
        let pool = builder.on_terminated(move || end.note("terminated")).build().unwrap();
        let local = WorkerLocal::<_, ()>::new(move || {
            let drops = drops.clone();
            Ok(OnDrop(move || drops.note("dropped")))
        });
        on(&pool, local.bind(|_| Ok(()))).unwrap();
        shut_down(&pool);
        pool.await_termination(PATIENCE).unwrap();
        assert_eq!(events.take(), ["dropped", "stop hook", "terminated"]);
    }
}

#[test]
fn a_value_that_the_start_hook_opens_is_kept_unless_the_start_fails() {
    let (local, dropped) = numbered();
    let build = || {
        let local = local.clone();
        let hook = move |_: &_| match number(&local) {
            0 => Err(io::Error::other("not yet")),
            _ => Ok(()),
        };
        Builder::single().on_thread_start(hook).prestart(true).build()
    };
    assert!(build().is_err());
    assert_eq!(dropped.take(), [0]);
    assert_eq!(on(&build().unwrap(), ask(&local)), 1);
}

#[test]
fn after_a_reset_each_worker_drops_its_value_and_opens_another() {
    let (pool, (local, dropped)) = (Builder::fixed(2).build().unwrap(), numbered());
    assert_eq!(ask_each(&pool, 2, &local), [0, 1]);
    local.clone().reset();
    assert_eq!(ask_each(&pool, 2, &local), [2, 3]);
    assert_eq!(sorted(dropped.take()), [0, 1]);
}

#[test]
fn a_stale_value_is_dropped_before_its_successor_is_opened() {
    let (pool, drops) = (single(), Counter::default());
    let local = WorkerLocal::<_, ()>::new(move || Ok((drops.get(), drops.token())));
    for drops_before in 0..3 {
        assert_eq!(on(&pool, local.bind(|value| Ok(value.0))), Ok(drops_before));
        local.reset();
    }
}

#[test]
fn a_value_that_is_reset_while_in_use_is_dropped_after_that_call() {
    let (pool, (local, dropped), gate) = (single(), numbered(), Gate::default());
    let wait = gate.task();
    let call = pool.submit(local.bind(|value| Ok((wait(), value.number).1))).unwrap();
    gate.await_arrivals(1);
    local.reset();
    assert!(dropped.take().is_empty());
    gate.open();
    assert_eq!(call.join().unwrap(), Ok(0));
    assert_eq!((dropped.take(), on(&pool, ask(&local))), (vec![0], 1));
}

#[test]
fn a_value_that_is_reset_while_it_opens_serves_only_that_call() {
    let (pool, gate, opened) = (single(), Gate::default(), Counter::default());
    let opening = gate.clone();
    let local = WorkerLocal::<_, ()>::new(move || Ok((opening.pass(), opened.bump()).1));
    let first = pool.submit(local.bind(|value| Ok(*value))).unwrap();
    gate.await_arrivals(1);
    local.reset();
    gate.open();
    assert_eq!([first.join().unwrap(), on(&pool, local.bind(|value| Ok(*value)))], [Ok(0), Ok(1)]);
}

#[test]
fn values_do_not_pile_up_on_a_worker_once_their_handles_have_gone() {
    let pool = single();
    let (_, mut previous) = numbered();
    for round in 0..rounds(100) {
        let (local, dropped) = numbered();
        let task = ask(&local);
        drop(local);
        assert_eq!(on(&pool, task), 0);
        assert_eq!(mem::replace(&mut previous, dropped).take().len(), round.min(1));
    }
}

#[test]
fn a_destructor_that_panics_is_reported_and_kills_no_worker() {
    let (panics, drops, stops) = (Journal::new(), Counter::default(), Counter::default());
    let (tokens, stopped) = (drops.clone(), stops.clone());
    let builder = Builder::single().on_thread_stop(move |_| _ = stopped.bump());
    let pool = builder.on_panic(panics.panics()).build().unwrap();
    let local = WorkerLocal::<_, ()>::new(move || Ok(Bomb(tokens.token())));
    let open_two = || {
        let inner = local.bind(|_| Ok(thread_name()));
        on(&pool, local.bind(|_| inner())).unwrap()
    };

    // While the call's own panic unwinds.
    let failed = pool.submit(local.bind(|_| panic_with("call"))).unwrap().join();
    assert_is!(failed, Err(JoinError::Panicked(panic)) if panic.message() == "call");
    assert_eq!((panics.take(), drops.get()), (vec!["bomb".into()], 1));

    open_two();
    local.reset();
    assert_eq!(open_two(), "ringpool-1");
    assert_eq!((panics.take().len(), drops.get()), (2, 3));

    drop(pool);
    assert_eq!((panics.take().len(), drops.get(), stops.get()), (2, 5, 1));
    assert_eq!((local.with(|_| Ok("result")), drops.get()), (Ok("result"), 6));
}

#[test]
fn an_open_and_a_destructor_may_use_another_worker_local() {
    let (pool, (inner, dropped), seen) = (single(), numbered(), Journal::new());
    let noted = seen.clone();
    let outer = WorkerLocal::<_, ()>::new(move || {
        let (inner, noted) = (inner.clone(), noted.clone());
        noted.note(number(&inner));
        Ok(OnDrop(move || noted.note(number(&inner))))
    });
    for _ in 0..2 {
        outer.reset();
        on(&pool, outer.bind(|_| Ok(()))).unwrap();
    }
    assert_eq!(seen.take(), [0, 0, 0]);
    // A worker that is ending keeps nothing more.
    drop(pool);
    assert_eq!((seen.take(), sorted(dropped.take())), (vec![1], vec![0, 1]));
}

#[test]
fn a_thread_locals_destructor_may_use_a_worker_local() {
    type Farewell = OnDrop<Box<dyn FnMut()>>;
    thread_local!(static LAST: Cell<Option<Farewell>> = const { Cell::new(None) });

    let (pool, (local, dropped)) = (single(), numbered());
    on(&pool, move || {
        number(&local);
        LAST.set(Some(OnDrop(Box::new(move || _ = number(&local)))));
    });
    drop(pool);
    assert_eq!(dropped.take(), [0, 1]);
}

#[test]
fn a_destructor_does_not_wait_for_the_thread_that_would_replace_its_own() {
    let pool = sized(0, 1, 0).keep_alive(Duration::ZERO).policy(Policy::Wait(FOR_EVER));
    let (pool, answers) = (pool.build().unwrap(), Journal::new());
    let (executor, noted) = (pool.executor().clone(), answers.clone());
    let local = WorkerLocal::<_, ()>::new(move || {
        let (executor, noted) = (executor.clone(), noted.clone());
        Ok(OnDrop(move || noted.note(executor.execute(|| ()).is_err())))
    });
    on(&pool, local.bind(|_| Ok(()))).unwrap();
    settles_on("the destructor's call is refused", vec![true], || answers.take());
}
