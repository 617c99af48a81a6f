//! Changing the settings under load. Here crossbeam-epoch runs on loom too.

use std::time::Duration;

use super::{asleep, build, busy, gated, reason, sized};
use crate::loom_tests::harness::{model, race, rest};
use crate::sync::Arc;
use crate::{Executor, Offer, Policy, Reason, RejectionHandler};

fn run_on_caller(_: &Executor, offer: Offer<'_>) {
    offer.take().run();
}

#[test]
fn a_refusal_meets_the_old_policy_or_the_new() {
    model(2, 1).with_epochs().reaches([(Ok(()), 1), (Err(Reason::Full), 0)], || {
        let (pool, _gate) = busy(sized(1, 1, 0).policy(Policy::custom(run_on_caller)));
        race();
        pool.beside(|pool| pool.reconfigure().policy(Policy::Abort).apply().unwrap());
        let result = reason(pool.execute(|| ()));
        rest();
        (result, pool.stats().returned)
    });
}

/// Old settings hold a weak reference to their handler, which shows when they are freed.
#[test]
fn old_settings_are_freed_but_not_while_a_reader_is_pinned() {
    model(1, 1).with_epochs().reaches(["freed", "held back"], || {
        let handler: Arc<dyn RejectionHandler> = Arc::new(run_on_caller);
        let (pool, _gate) = busy(sized(1, 1, 0).policy(Policy::Custom(Arc::clone(&handler))));
        let replace =
            || (0..2).for_each(|_| pool.reconfigure().policy(Policy::Discard).apply().unwrap());
        // A thread pins once more as it ends, so the reader is kept until the last check.
        let (_reader, linger) = gated();
        race();
        pool.beside(|pool| pool.execute(|| ()).map(|()| linger()).unwrap());
        replace();
        let outcome = if Arc::weak_count(&handler) == 0 { "freed" } else { "held back" };
        rest();
        replace();
        assert_eq!(Arc::weak_count(&handler), 0);
        outcome
    });
}

#[test]
fn a_larger_queue_lets_a_waiting_submitter_in() {
    model(2, 1).with_epochs().reaches([Ok(())], || {
        let (pool, _gate) = busy(sized(1, 1, 0).policy(Policy::Wait(Duration::MAX)));
        race();
        pool.beside(|pool| pool.reconfigure().queue_capacity(1).apply().unwrap());
        let result = reason(pool.execute(|| ()));
        rest();
        result
    });
}

#[test]
fn a_worker_in_excess_passes_on_the_task_that_woke_it() {
    model(1, 2).with_epochs().reaches([1, 2], || {
        let pool = asleep(sized(2, 2, 1));
        pool.reconfigure().threads(1).apply().unwrap();
        race();
        let task = pool.submit(crate::sync::thread_number).unwrap();
        rest();
        assert_eq!(pool.stats().threads, 1);
        task.join().unwrap()
    });
}

#[test]
fn a_worker_that_is_going_to_sleep_for_good_retires_when_core_is_lowered() {
    model(2, 1).with_epochs().reaches([0], || {
        let pool = build(sized(1, 2, 0).keep_alive(Duration::ZERO).prestart(true));
        race();
        pool.reconfigure().core_threads(0).apply().unwrap();
        rest();
        pool.stats().threads
    });
}

/// The idle worker may have been told to stay, just before the second thread made it surplus. The outcome
/// is how many threads have been started, and how many are left.
#[test]
fn an_idle_worker_retires_when_core_is_lowered_as_another_starts() {
    model(1, 1).with_epochs().reaches([(1, 1), (2, 1)], || {
        let pool = build(sized(2, 2, 1).keep_alive(Duration::ZERO));
        let (own, [(start, starts), (_gate, long)]) = (pool.executor(), [gated(), gated()]);
        let lower = move || (starts(), own.reconfigure().core_threads(1).apply().unwrap()).1;
        pool.execute(lower).unwrap();
        rest();
        drop(start);
        race();
        pool.execute(long).unwrap();
        rest();
        (pool.stats().largest_threads, pool.stats().threads)
    });
}
