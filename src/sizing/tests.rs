//! The formulas, and the presets that stand in for them.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::{OutOfRange, queue_capacity, threads};
use crate::tests::support::{Gate, PATIENCE};
use crate::{Builder, Reason};

const TEN_SECONDS: Duration = Duration::from_secs(10);

fn text(result: Result<usize, OutOfRange>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn threads_are_rounded_to_the_nearest() {
    let found = [0.0, 0.01, 0.3, 0.5, 0.8, 0.9].map(|share| threads(4, share).unwrap());
    assert_eq!(found, [4, 4, 6, 8, 20, 40]);
    assert_eq!(threads(65_535, 0.0), Ok(65_535));
}

#[test]
fn a_queue_holds_the_whole_burst_and_no_more() {
    assert_eq!(queue_capacity(20.0, 10.0, TEN_SECONDS), Ok(100));
    assert_eq!(queue_capacity(10.01, 10.0, TEN_SECONDS), Ok(1));
    assert_eq!(queue_capacity(0.4, 0.1, TEN_SECONDS), Ok(3));
    assert_eq!(queue_capacity(20.0, 0.0, Duration::ZERO), Ok(0));
    assert_eq!(queue_capacity(10.0, 20.0, Duration::MAX), Ok(0));
    assert_eq!(queue_capacity(10.0, 10.0, Duration::MAX), Ok(0));
    assert_eq!(queue_capacity(1_677_721.6, 0.0, TEN_SECONDS), Ok(16_777_216));
}

#[test]
fn a_bad_input_is_named() {
    assert_eq!(text(threads(0, 0.5)), "cpus is 0, but must be from 1 to 65535");
    for share in [f64::NAN, -0.1, 1.0, f64::INFINITY] {
        let expected = format!("blocking_share is {share:?}, but must be at least 0 and below 1");
        assert_eq!(text(threads(4, share)), expected);
    }
    for rate in [f64::NAN, -1.0, f64::INFINITY] {
        let fault = format!("per_second is {rate:?}, but must be finite and at least 0");
        assert_eq!(text(queue_capacity(rate, 1.0, TEN_SECONDS)), format!("peak_{fault}"));
        assert_eq!(text(queue_capacity(1.0, rate, TEN_SECONDS)), format!("served_{fault}"));
    }
}

#[test]
fn a_result_that_no_pool_can_have_is_an_error() {
    assert!(text(threads(4, 0.99999)).starts_with("cpus / (1 - blocking_share) is 400000.0,"));
    assert!(text(queue_capacity(f64::MAX, 0.0, Duration::MAX)).ends_with("at most 16777216"));
}

#[test]
fn each_preset_has_its_sizes() {
    let cpus = thread::available_parallelism().unwrap().get();
    let presets = [
        (Builder::fixed(3), (3, 3, 1024)),
        (Builder::single(), (1, 1, 1024)),
        (Builder::cached(), (0, 512, 0)),
        (Builder::cpu_bound(), (cpus, cpus, 1024)),
        (Builder::io_bound(), (2 * cpus, 2 * cpus, 1024)),
    ];
    for (preset, sizes) in presets {
        let stats = preset.build().unwrap().stats();
        assert_eq!((stats.core_threads, stats.max_threads, stats.queue_capacity), sizes);
    }
    assert!(Builder::fixed(0).build().unwrap_err().to_string().starts_with("threads is 0"));
}

#[test]
fn single_keeps_its_order_and_its_thread_through_a_panic_and_is_bounded() {
    let pool = Builder::single().build().unwrap();
    let (gate, (send, ran)) = (Gate::occupying(&pool, 1), mpsc::channel());
    for number in 0..1024 {
        let send = send.clone();
        pool.execute(move || {
            send.send(number).unwrap();
            assert_ne!(number, 100, "on purpose");
        })
        .unwrap();
    }
    assert_eq!(pool.execute(|| ()).unwrap_err().reason(), Reason::Full);
    gate.open();
    pool.wait_idle(PATIENCE).unwrap();
    assert!(ran.try_iter().eq(0..1024));
    assert_eq!((pool.stats().largest_threads, pool.stats().panicked), (1, 1));
}

#[test]
fn cached_reuses_an_idle_thread() {
    let pool = Builder::cached().build().unwrap();
    (0..20).for_each(|_| pool.submit(|| ()).unwrap().join().unwrap());
    assert_eq!(pool.stats().largest_threads, 1);
}

#[test]
#[cfg_attr(miri, ignore = "512 threads")]
fn cached_gives_each_task_a_thread_up_to_its_bound() {
    let pool = Builder::cached().build().unwrap();
    let gate = Gate::occupying(&pool, 512);
    assert_eq!(pool.execute(|| ()).unwrap_err().reason(), Reason::Full);
    assert_eq!((pool.stats().threads, pool.stats().queued), (512, 0));
    gate.open();
}
