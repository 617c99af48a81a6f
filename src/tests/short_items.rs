//! A `map` whose items are short enough to share tasks.
//!
//! Whether they are depends on the clock. So each test runs empty items until the window has widened,
//! and only then picks the items that are to behave differently. Miri is too slow for it to widen.
#![cfg(not(miri))]

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use super::*;
use crate::Error;

type Results<'a, T> = Box<dyn Iterator<Item = Result<T, Error>> + 'a>;

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Kept,
    Dropped,
    /// The map turns unordered once it has widened.
    DroppedLater,
}

const ORDERS: [Order; 3] = [Order::Kept, Order::Dropped, Order::DroppedLater];

/// An endless map, far enough along that its items share tasks.
struct Widened<'a, T> {
    results: Results<'a, T>,
    /// How many items had been read when it had widened, and how many results taken.
    read: usize,
    taken: usize,
}

/// `work` gets each item's number and, for those read after the map has widened, how many such items
/// came before it. The input ends after `more` of them.
fn widened<'a, T: Send + 'static>(
    pool: &Executor,
    order: Order,
    more: usize,
    work: impl Fn(usize, Option<usize>) -> T + Send + Sync + 'static,
) -> Widened<'a, T> {
    let (read, mark) = (Counter::default(), Arc::new(OnceLock::<usize>::new()));
    let (reads, marked) = (read.clone(), Arc::clone(&mark));
    let items = (0..).map_while(move |n| {
        let since = marked.get().map(|mark| n - mark);
        since.is_none_or(|since| since < more).then(|| (reads.bump(), since))
    });
    let (wide, taken) = (100 * pool.stats().max_threads, Cell::new(0));
    let widen = |results: &mut dyn Iterator<Item = Result<T, Error>>| {
        eventually("the window widens", || {
            (0..64).for_each(|_| assert!(results.next().unwrap().is_ok()));
            taken.set(taken.get() + 64);
            read.get() - taken.get() > wide
        });
    };
    let mut map = pool.map(items, move |(n, since)| work(n, since));
    let results: Results<'a, T> = if order == Order::Dropped {
        let mut map = map.unordered();
        widen(&mut map);
        Box::new(map)
    } else {
        widen(&mut map);
        if order == Order::Kept { Box::new(map) } else { Box::new(map.unordered()) }
    };
    Widened { results, read: *mark.get_or_init(|| read.get()), taken: taken.get() }
}

#[test]
fn the_default_window_starts_narrow_and_never_passes_256_for_each_thread() {
    let pool = sized(2, 2, 100).build().unwrap();
    for is_ordered in [true, false] {
        let read = Counter::default();
        let map = pool.map(std::iter::repeat_with(|| read.bump()), |n| n);
        let results: Results<'_, _> =
            if is_ordered { Box::new(map) } else { Box::new(map.unordered()) };
        for (n, _) in results.take(50_000).enumerate() {
            assert!(read.get() - n <= if n == 0 { 8 } else { 512 }, "{} at {n}", read.get());
        }
    }
}

#[test]
fn each_item_keeps_its_own_result_and_its_own_panic() {
    for order in ORDERS {
        let pool = sized(2, 2, 100).build().unwrap();
        let map = widened(&pool, order, 3000, |n, since| match since {
            Some(since) if since % 500 >= 498 => std::panic::resume_unwind(Box::new(n)),
            _ => n,
        });
        let left = map.read + 3000 - map.taken;
        let number_of = |result| match result {
            Err(Error::Join(JoinError::Panicked(panic))) => {
                *panic.into_payload().downcast().unwrap()
            }
            result => result.unwrap(),
        };
        let numbers: Vec<usize> = map.results.map(number_of).collect();
        assert_eq!((numbers.len(), BTreeSet::from_iter(&numbers).len()), (left, left));
        assert!(order != Order::Kept || numbers.into_iter().eq(map.taken..map.read + 3000));
        assert_eq!(drained(&pool).panicked, 12);
    }
}

#[test]
fn items_that_turn_long_still_use_every_thread() {
    for order in ORDERS {
        let (pool, all) = (sized(4, 4, 100).build().unwrap(), Gate::default());
        let gate = all.clone();
        let map = widened(&pool, order, 4, move |_, since| since.map(|_| gate.pass()));
        thread::scope(|s| {
            s.spawn(|| (all.await_arrivals(4), all.open()));
            assert_eq!(map.results.filter_map(Result::unwrap).count(), 4);
        });
    }
}

#[test]
fn a_long_item_holds_up_no_earlier_result_and_unordered_no_later_one() {
    const SLOW: usize = 5;
    for order in ORDERS {
        let (pool, slow) = (sized(2, 2, 100).build().unwrap(), Gate::default());
        let gate = slow.clone();
        let map = widened(&pool, order, usize::MAX, move |_, since| {
            since.inspect(|&since| _ = (since == SLOW).then(|| gate.pass()))
        });
        let mut wanted: BTreeSet<_> = (0..if order == Order::Kept { SLOW } else { 200 }).collect();
        wanted.remove(&SLOW);
        let mut results = map.results.filter_map(Result::unwrap);
        while !wanted.is_empty() {
            wanted.remove(&results.next().unwrap());
        }
        slow.open();
    }
}

#[test]
fn items_that_wait_for_earlier_ones_all_end() {
    for order in ORDERS {
        let (pool, turn) = (sized(2, 2, 100).build().unwrap(), Counter::default());
        let splits = Gate::default();
        let (own, held) = (pool.executor().clone(), splits.clone());
        let map = widened(&pool, order, 1000, move |_, since| {
            let since = since?;
            if since == 0 {
                // No result can come until the map has split this task, and submitted its next item.
                held.pass();
            }
            eventually("it is this item's turn", || turn.get() == since);
            Some(turn.bump())
        });
        thread::scope(|s| {
            s.spawn(|| {
                splits.await_arrivals(1);
                eventually("items have a task each", || own.stats().queued >= 5);
                splits.open();
            });
            assert_eq!(map.results.filter_map(Result::unwrap).count(), 1000);
        });
    }
}

#[test]
fn dropping_the_map_starts_no_further_item_and_stops_those_that_run() {
    for order in ORDERS {
        let (pool, started) = (sized(2, 2, 100).build().unwrap(), Counter::default());
        let starts = started.clone();
        let mut map = widened(&pool, order, usize::MAX, move |_, since| {
            since.map(|_| (starts.bump(), current::sleep(FOR_EVER)))
        });
        // Taking the short items' results has the long ones read.
        (map.taken..map.read).for_each(|_| assert_is!(map.results.next(), Some(Ok(None))));
        eventually("a long item starts", || started.get() > 0);
        drop(map);
        drained(&pool);
        assert!(started.get() <= 2, "{} long items started", started.get());
    }
}

#[test]
fn shutdown_now_starts_no_further_item_of_a_shared_task() {
    for order in ORDERS {
        let pool = sized(1, 1, 100).build().unwrap();
        let own = pool.executor().clone();
        let stop = move || {
            // A task that has its place, and is not in the queue yet, would miss the list and run.
            own.shutdown();
            settles_on("tasks in the queue", true, || {
                own.pool.admission.load().in_flight == own.pool.queue.len() + 1
            });
            drop(own.shutdown_now());
        };
        let map = widened(&pool, order, 50, move |_, since| since.map(|_| stop()));
        let (ran, failed): (Vec<_>, Vec<_>) =
            map.results.filter(|result| !matches!(result, Ok(None))).partition(Result::is_ok);
        // Short items that had been split off their task may be among those that never ran.
        assert!(ran.len() == 1 && failed.len() >= 49, "{ran:?}, {}", failed.len());
    }
}

#[test]
fn a_destructor_s_panic_in_a_dropped_map_goes_to_on_panic() {
    for order in ORDERS {
        let (made, panics) = (Counter::default(), Journal::new());
        let pool = sized(2, 2, 100).on_panic(panics.panics()).build().unwrap();
        let makes = made.clone();
        let mut map =
            widened(&pool, order, 1000, move |_, since| since.map(|_| Bomb(makes.bump())));
        forget(map.results.find(|result| !matches!(result, Ok(None))));
        drained(&pool);
        drop(map);
        assert_eq!(panics.take().len(), made.get() - 1);
    }
}

#[test]
fn items_that_turn_long_still_run_side_by_side_when_a_worker_maps_them() {
    let (pool, all) = (sized(3, 3, 100).build().unwrap(), Gate::default());
    let (own, gate) = (pool.executor().clone(), all.clone());
    let work = move |n| (n >= 5000).then(|| gate.pass());
    let mapper = pool.submit(move || own.map(0..5003, work).filter_map(Result::unwrap).count());
    // The mapping worker may be waiting for an item that another runs.
    all.await_arrivals(2);
    all.open();
    assert_eq!(mapper.unwrap().join().unwrap(), 3);
}
