//! A queue that is compacted beside pops, sleepers and `take_all`. The value 0 is dead.

use std::iter::from_fn;
use std::ops::ControlFlow::{Break, Continue};

use crate::lockfree::compacting::CompactingQueue;
use crate::lockfree::queue::{Mark, Queue};
use crate::loom_tests::harness::{Plain, model, race, rest, share, spawn};
use crate::sync::{Arc, AtomicUsize, Relaxed, SeqCst, Tally, fence};

fn sift(value: u8) -> Option<(u8, Mark)> {
    (value != 0).then_some((value, Mark::Plain))
}

fn compact(queue: &CompactingQueue<u8>) -> bool {
    queue.compact(sift, || Continue(()))
}

fn push(queue: &CompactingQueue<u8>, values: &[u8]) {
    values.iter().for_each(|&value| queue.push_with(Mark::Plain, || value, || 0));
}

/// A queue of `values`, which have been through so many `compactions`.
fn queue_of(values: &[u8], compactions: usize) -> Arc<CompactingQueue<u8>> {
    let queue = share(CompactingQueue::new(Queue::new(4)));
    push(&queue, values);
    (0..compactions).for_each(|_| assert!(compact(&queue)));
    queue
}

/// A pop that wrongly noted the fronts as drained would hide them from all later pops. The outcome is
/// what the racing pop got.
fn pop_races_a_compaction(earlier_compactions: usize) {
    model(2, 2).reaches([Some(1), Some(2), None], move || {
        let queue = queue_of(&[], earlier_compactions);
        push(&queue, &[1, 2]);
        race();
        spawn(&queue, |queue| assert!(compact(&queue)));
        let popped = queue.pop();
        rest();
        assert!(!queue.is_empty());
        let left = [1, 2].into_iter().filter(|&value| Some(value) != popped);
        assert!(from_fn(|| queue.pop()).eq(left));
        popped
    });
}

#[test]
fn a_pop_does_not_hide_what_the_first_compaction_moves() {
    pop_races_a_compaction(0);
}

#[test]
fn a_pop_does_not_hide_what_a_later_compaction_moves() {
    pop_races_a_compaction(1);
}

/// The outcome is whether the compaction saw the sleeper after its move, and whether the sleeper saw the value.
#[test]
fn a_sleeper_and_a_compaction_do_not_miss_each_other() {
    model(5, 4).with_racing_fences().reaches([(true, true), (true, false), (false, true)], || {
        let (queue, asleep) = (queue_of(&[1], 0), share(AtomicUsize::new(0)));
        race();
        let compactor = spawn(&(queue.clone(), asleep.clone()), |(queue, asleep)| {
            let mut sees_sleeper = false;
            queue.compact(sift, || (sees_sleeper = asleep.load(SeqCst) == 1, Continue(())).1);
            sees_sleeper
        });
        asleep.store(1, Relaxed);
        fence(SeqCst);
        let sees_value = !queue.is_empty();
        (compactor.join(), sees_value)
    });
}

#[test]
fn take_all_keeps_the_order_as_a_compaction_changes_fronts() {
    model(4, 2).reaches([vec![1, 2], vec![1], vec![2]], || {
        let (queue, stop) = (queue_of(&[1, 2], 1), share(AtomicUsize::new(0)));
        race();
        spawn(&(queue.clone(), stop.clone()), |(queue, stop)| {
            queue.compact(sift, || if stop.load(SeqCst) == 1 { Break(()) } else { Continue(()) })
        });
        stop.store(1, SeqCst);
        queue.take_all()
    });
}

#[test]
fn a_compaction_sees_what_one_that_gave_way_to_it_had_seen() {
    model(4, 3).reaches([None, Some(1)], || {
        let (queue, work, gave_way) = (queue_of(&[], 0), Plain::new(), share(Tally::new()));
        let task = work.task();
        race();
        spawn(&(queue.clone(), gave_way.clone()), |(queue, gave_way)| {
            task();
            gave_way.add((!compact(&queue)).into());
        });
        (compact(&queue) && gave_way.get() == 1).then(|| work.get())
    });
}
