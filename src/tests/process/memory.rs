//! How often the pool allocates, and that nothing piles up.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ringpool::{Builder, Executor, Offer, Policy, Ring, current};

use crate::alone;
use crate::support::{Gate, Polled, blocked, drained, eventually, rounds, sized};

/// Counts memory for the process, and memory and calls for each thread, so that the test harness's own
/// threads cannot disturb an exact count.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static BYTES_IN_USE: AtomicUsize = AtomicUsize::new(0);
static BLOCKS_IN_USE: AtomicUsize = AtomicUsize::new(0);
static LARGEST_BLOCK: AtomicUsize = AtomicUsize::new(0);
thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });
thread_local!(static OWN_BYTES: Cell<isize> = const { Cell::new(0) });

// SAFETY: it passes every call on to `System`, and its counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        OWN_BYTES.set(OWN_BYTES.get().wrapping_add_unsigned(layout.size()));
        BYTES_IN_USE.fetch_add(layout.size(), Relaxed);
        LARGEST_BLOCK.fetch_max(layout.size(), Relaxed);
        BLOCKS_IN_USE.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        OWN_BYTES.set(OWN_BYTES.get().wrapping_sub_unsigned(layout.size()));
        BYTES_IN_USE.fetch_sub(layout.size(), Relaxed);
        BLOCKS_IN_USE.fetch_sub(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

fn allocations(code: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    code();
    ALLOCATIONS.get() - before
}

fn bytes_kept<T>(code: impl FnOnce() -> T) -> usize {
    let before = BYTES_IN_USE.load(Relaxed);
    let _kept = code();
    BYTES_IN_USE.load(Relaxed).saturating_sub(before)
}

/// Fails if 10,000 more `step`s keep as much as a pointer each.
#[track_caller]
fn assert_flat(mut step: impl FnMut(usize)) {
    (0..rounds(500)).for_each(&mut step);
    let kept = bytes_kept(|| (0..rounds(10_000)).for_each(step));
    assert!(kept < 10_000 * size_of::<usize>(), "{kept} bytes have piled up");
}

fn capturing<const BYTES: usize>() -> impl FnOnce() + Send {
    let bytes = [0u8; BYTES];
    move || _ = black_box(bytes)
}

#[test]
fn execute_allocates_only_above_40_bytes_and_submit_once() {
    let (_alone, (pool, gate)) = (alone(), blocked(sized(1, 1, 1024)));
    pool.execute(|| ()).unwrap();
    let on_worker = || pool.submit(|| ALLOCATIONS.get()).unwrap();
    let before = on_worker();
    for _ in 0..rounds(200) {
        assert_eq!(allocations(|| pool.execute(capturing::<40>()).unwrap()), 0);
        assert_eq!(allocations(|| pool.execute(capturing::<41>()).unwrap()), 1);
        assert_eq!(allocations(|| drop(pool.submit(capturing::<8>()).unwrap())), 1);
        assert_eq!(allocations(|| drop(pool.submit(capturing::<500>()).unwrap())), 1);
    }
    let after = on_worker();
    gate.open();
    assert_eq!(after.join().unwrap(), before.join().unwrap());
}

#[test]
fn sleeping_waking_and_joining_allocate_nothing() {
    let (_alone, pool) = (alone(), sized(1, 1, 1).build().unwrap());
    let on_worker = || pool.submit(|| ALLOCATIONS.get()).unwrap().join().unwrap();
    let (_, before) = (on_worker(), on_worker());
    for _ in 0..rounds(500) {
        assert_eq!(allocations(|| assert_eq!(on_worker(), before)), 1);
    }
}

#[test]
fn a_refusal_allocates_nothing() {
    let (_alone, (pool, gate)) = (alone(), blocked(sized(1, 1, 0)));
    assert_eq!(allocations(|| drop(pool.execute(capturing::<500>()).unwrap_err())), 0);
    assert_eq!(allocations(|| drop(pool.try_submit(|| ()).unwrap_err())), 0);
    gate.open();
}

#[test]
fn a_ring_allocates_only_when_it_is_built() {
    let (_alone, ring) = (alone(), Ring::new(3));
    assert_eq!(allocations(|| (0..100).for_each(|n| _ = (ring.push(n), ring.pop()))), 0);
}

#[test]
fn a_pool_is_small_until_a_backlog_needs_its_queue() {
    let _alone = alone();
    for capacity in [1024, 1 << 24] {
        assert!(bytes_kept(|| Builder::new().queue_capacity(capacity).build()) < 512 << 10);
    }
    let places = rounds(50_000);
    let backlog = bytes_kept(|| {
        let (pool, gate) = blocked(sized(1, 8, places));
        (0..places).for_each(|_| pool.execute(|| ()).unwrap());
        gate.open();
        pool
    });
    assert!(backlog < 160 * 50_000, "{backlog}");
}

#[test]
fn a_default_pool_takes_under_100_kib() {
    // It starts no thread yet, so all of its memory is allocated on this one.
    let (_alone, before) = (alone(), OWN_BYTES.get());
    let _pool = Builder::new().threads(2).build().unwrap();
    let kept = OWN_BYTES.get() - before;
    assert!((64 << 10..100 << 10).contains(&kept), "{kept}");
}

#[test]
#[cfg_attr(miri, ignore = "it takes a long backlog")]
fn memory_follows_a_backlog_up_and_down() {
    const TASKS: usize = 200_000;
    let (_alone, (pool, gate)) = (alone(), blocked(sized(1, 1, 1 << 24)));
    let before = BYTES_IN_USE.load(Relaxed);
    let grown = move || BYTES_IN_USE.load(Relaxed).saturating_sub(before);
    let fill = || (0..TASKS / 2).for_each(|_| pool.execute(|| ()).unwrap());

    LARGEST_BLOCK.store(0, Relaxed);
    fill();
    let halfway = pool.submit(grown).unwrap();
    fill();
    let peak = grown();
    assert!((60 * TASKS..80 * TASKS).contains(&peak), "{peak}");
    assert!(LARGEST_BLOCK.load(Relaxed) < 512 << 10);

    gate.open();
    let halfway = halfway.join().unwrap();
    assert!(halfway < peak / 2 + (1 << 20), "{halfway} of {peak}");
    drained(&pool);
    assert!(grown() < 1 << 20, "{}", grown());
}

#[test]
#[cfg_attr(miri, ignore = "it takes a long backlog")]
fn workers_that_drain_a_backlog_together_give_its_memory_back() {
    let (_alone, pool) = (alone(), sized(8, 8, 1 << 24).build().unwrap());
    let gate = Gate::default();
    for hold in vec![gate.clone(); 8] {
        pool.execute(move || hold.pass()).unwrap();
    }
    gate.await_arrivals(8);
    let before = BYTES_IN_USE.load(Relaxed);
    (0..200_000).for_each(|_| pool.execute(|| ()).unwrap());
    gate.open();
    drained(&pool);
    // A worker may still be in its last pop. No further call is made.
    eventually("the memory is back", || BYTES_IN_USE.load(Relaxed) < before + (1 << 20));
}

#[test]
#[cfg_attr(miri, ignore = "it takes a long backlog")]
fn a_backlog_of_many_keys_gives_its_memory_back() {
    let (_alone, (pool, gate)) = (alone(), blocked(sized(1, 1, 1 << 24)));
    let (before, keys) = (BYTES_IN_USE.load(Relaxed), ringpool::Keyed::new(&pool));
    (0..50_000).for_each(|key| keys.task(key).execute(|| ()).unwrap());
    // The directory is swept only as keys are added, and goes with the last handle.
    drop(keys);
    gate.open();
    drained(&pool);
    eventually("the memory is back", || BYTES_IN_USE.load(Relaxed) < before + (1 << 20));
}

#[test]
fn once_a_backlog_has_drained_the_queue_allocates_nothing() {
    let (_alone, (pool, gate)) = (alone(), blocked(sized(1, 1, 1 << 24)));
    let before = BYTES_IN_USE.load(Relaxed);
    (0..rounds(20_000)).for_each(|_| pool.execute(|| ()).unwrap());
    gate.open();
    drained(&pool);
    // The backlog ends only when the worker next finds the queue empty, and frees its last ring.
    eventually("the memory is back", || BYTES_IN_USE.load(Relaxed) < before + (128 << 10));
    for _ in 0..20 {
        assert_eq!(allocations(|| (0..rounds(1000)).for_each(|_| pool.execute(|| ()).unwrap())), 0);
        drained(&pool);
    }
}

#[test]
fn endless_cancelling_on_a_blocked_pool_keeps_memory_flat() {
    let _alone = alone();
    for policy in [Policy::Abort, Policy::DiscardOldest] {
        let (pool, gate) = blocked(sized(1, 1, 16).policy(policy));
        assert_flat(|_| drop(pool.submit(capturing::<100>()).map(|handle| handle.cancel())));
        gate.open();
        assert!(drained(&pool).cancelled > 0);
    }
}

#[test]
fn waits_that_time_out_or_are_dropped_keep_memory_flat() {
    let _alone = alone();
    let (pool, gate) = blocked(sized(1, 1, 0).policy(Policy::Wait(Duration::ZERO)));
    let patient = Polled::pending(pool.run(|| 7));
    assert_flat(|_| {
        pool.execute(|| ()).unwrap_err();
        pool.wait_idle(Duration::ZERO).unwrap_err();
        drop((Polled::pending(pool.run(|| ())), Polled::pending(pool.terminated())));
    });
    gate.open();
    assert_eq!(patient.finish().unwrap(), 7);
    let sleeper = pool.submit(|| assert_flat(|_| current::sleep(Duration::ZERO).unwrap()));
    sleeper.unwrap().join().unwrap();
}

#[test]
fn repeated_reconfiguring_keeps_memory_flat() {
    let (_alone, (pool, gate)) = (alone(), blocked(sized(1, 1, 0)));
    assert_flat(|n| {
        let ballast = [0u8; 100];
        let handler = Policy::custom(move |_: &Executor, _: Offer<'_>| _ = black_box(ballast));
        pool.reconfigure().queue_capacity(n % 2 * 1_000_000).policy(handler).apply().unwrap();
        if n % 2 == 0 {
            pool.execute(|| ()).unwrap_err();
        }
    });
    gate.open();
}

#[test]
fn endless_batches_keep_memory_flat() {
    let (_alone, pool) = (alone(), sized(2, 2, 4).build().unwrap());
    let mut squares = pool.map(0u64.., |n| n * n);
    assert_flat(|_| _ = squares.next().unwrap().unwrap());
    drop(squares);
    let own = pool.executor().clone();
    let scope = move || own.scope(|s| assert_flat(|_| drop(s.spawn(|| ()))));
    scope.clone()();
    drained(&pool);
    pool.submit(scope).unwrap().join().unwrap();
}

#[test]
fn threads_and_pools_that_have_ended_leave_nothing_behind() {
    let _alone = alone();
    let (pool, gate) = blocked(sized(1, 1, 0).policy(Policy::NewThread { limit: 1 }));
    // The epoch keeps a few large blocks for a while, so count blocks: a leak is one a thread.
    let before = BLOCKS_IN_USE.load(Relaxed);
    for _ in 0..rounds(500) {
        pool.submit(|| ()).unwrap().join().unwrap();
        sized(1, 1, 1).build().unwrap().execute(|| ()).unwrap();
    }
    assert!(BLOCKS_IN_USE.load(Relaxed) < before + 250);
    gate.open();
}
