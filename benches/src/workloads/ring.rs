//! The queues by themselves: producers push numbers, and as many consumers pop them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::Backoff;
use lfqueue::AllocBoundedQueue;
use ringpool::Ring;

use super::{rate, together};
use crate::case::{Entry, Role, Trial};
use crate::metric::{Metric, Readings, Unit};
use crate::pools::CAPACITY;

pub const RATE: Metric = Metric::median("values per second", Unit::PerSecond);

pub fn entries(pairs: usize) -> Vec<Entry> {
    vec![
        Entry::rust("ringpool", Role::Subject, move |trial| {
            let queue = Ring::new(CAPACITY);
            run(trial, pairs, |value| queue.push(value).is_ok(), || queue.pop())
        }),
        Entry::rust("ArrayQueue", Role::Peer, move |trial| {
            let queue = ArrayQueue::new(CAPACITY);
            run(trial, pairs, |value| queue.push(value).is_ok(), || queue.pop())
        }),
        Entry::rust("lfqueue", Role::Peer, move |trial| {
            let queue = AllocBoundedQueue::new(CAPACITY);
            run(trial, pairs, |value| queue.enqueue(value).is_ok(), || queue.dequeue())
        }),
    ]
}

fn run(
    trial: Trial,
    pairs: usize,
    push: impl Fn(u64) -> bool + Sync,
    pop: impl Fn() -> Option<u64> + Sync,
) -> Readings {
    let per_pair = rate(trial.span, |each| {
        let total = AtomicU64::new(0);
        let start = together(2 * pairs, |index| {
            if index % 2 == 0 {
                (0..each).for_each(|value| retry(|| push(value).then_some(())));
            } else {
                total.fetch_add((0..each).map(|_| retry(&pop)).sum(), Relaxed);
            }
        });
        let took = start.elapsed();
        assert_eq!(total.into_inner(), pairs as u64 * (0..each).sum::<u64>(), "values changed");
        took
    });
    Readings::of([(RATE, per_pair * pairs as f64)])
}

/// Every queue waits out "full" and "empty" alike: a few spins, then yields.
fn retry<T>(attempt: impl Fn() -> Option<T>) -> T {
    let backoff = Backoff::new();
    loop {
        match attempt() {
            Some(value) => return value,
            None => backoff.snooze(),
        }
    }
}
