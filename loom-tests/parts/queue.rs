//! The queue as its chain of rings starts, grows and ends, under pushes and pops.

use std::iter::from_fn;

use crate::lockfree::queue::{Mark, Queue};
use crate::loom_tests::harness::{Plain, model, race, rest, share, spawn};
use crate::sync::{Arc, AtomicUsize, Relaxed, SeqCst, fence};

/// A queue whose only ring is full of the value 1.
fn full_queue() -> Arc<Queue<u8>> {
    let queue = share(Queue::new(1));
    push(&queue, 1);
    queue
}

/// A queue whose first ring is empty, and whose chain is one ring that is full of the value 2.
fn chained_queue() -> Arc<Queue<u8>> {
    let queue = full_queue();
    push(&queue, 2);
    assert_eq!(queue.pop(), Some(1));
    queue
}

/// An empty queue whose chain the next pop will end.
fn drained_queue() -> Arc<Queue<u8>> {
    let queue = chained_queue();
    assert_eq!(queue.pop(), Some(2));
    queue
}

fn push(queue: &Queue<u8>, value: u8) {
    queue.push(value, || 0);
}

fn drain(queue: &Queue<u8>) -> Vec<u8> {
    rest();
    let len = queue.len();
    let values: Vec<u8> = from_fn(|| queue.pop()).collect();
    assert_eq!(values.len(), len);
    values
}

#[test]
fn two_pushes_grow_it_together() {
    model(5, 4).reaches([vec![1, 2, 3], vec![1, 3, 2]], || {
        let queue = full_queue();
        race();
        spawn(&queue, |queue| push(&queue, 3));
        push(&queue, 2);
        drain(&queue)
    });
}

#[test]
fn pops_follow_it_into_the_new_ring_in_order() {
    model(3, 2).reaches([1, 2, 3], || {
        let queue = full_queue();
        race();
        spawn(&queue, |queue| [2, 3].map(|value| push(&queue, value)));
        let popped: Vec<u8> = (0..3).filter_map(|_| queue.pop()).collect();
        assert_eq!([popped.clone(), drain(&queue)].concat(), [1, 2, 3]);
        popped.len()
    });
}

/// A pop makes room in the first ring while another thread is starting a chain.
#[test]
fn a_push_that_races_the_start_of_a_chain_is_not_left_behind() {
    model(5, 3).reaches([(2, vec![3]), (3, vec![2])], || {
        let queue = full_queue();
        race();
        spawn(&queue, |queue| push(&queue, 3));
        assert_eq!(queue.pop(), Some(1));
        push(&queue, 2);
        assert!(!queue.is_empty());
        (queue.pop().unwrap(), drain(&queue))
    });
}

#[test]
fn a_pop_finds_the_ring_that_another_has_moved_on_to() {
    model(2, 2).reaches([None, Some(1), Some(2)], || {
        let queue = full_queue();
        race();
        let other = spawn(&queue, |queue| queue.pop());
        let mover = spawn(&queue, |queue| {
            push(&queue, 2);
            queue.pop()
        });
        let mine = queue.pop();
        let (other, mover) = (other.join(), mover.join());
        let mut all: Vec<u8> = [mine, other, mover].into_iter().flatten().collect();
        all.sort_unstable();
        assert_eq!(all, [1, 2]);
        mine
    });
}

#[test]
fn two_pushes_add_to_the_chain_together() {
    model(3, 1).reaches([vec![2, 3, 4], vec![2, 4, 3]], || {
        let queue = chained_queue();
        race();
        spawn(&queue, |queue| push(&queue, 4));
        push(&queue, 3);
        drain(&queue)
    });
}

#[test]
fn two_pops_leave_a_ring_of_the_chain_together() {
    model(3, 1).reaches([(Some(3), None), (None, Some(3))], || {
        let queue = chained_queue();
        push(&queue, 3);
        assert_eq!(queue.pop(), Some(2));
        race();
        let other = spawn(&queue, |queue| queue.pop());
        (queue.pop(), other.join())
    });
}

#[test]
fn pushes_that_race_the_end_of_the_chain_are_kept_in_order() {
    model(3, 1).reaches([None, Some(3)], || {
        let queue = drained_queue();
        race();
        spawn(&queue, |queue| [3, 4].map(|value| push(&queue, value)));
        let popped = queue.pop();
        assert!(popped.into_iter().chain(drain(&queue)).eq([3, 4]));
        popped
    });
}

#[test]
fn the_length_can_be_read_while_the_chain_grows_and_shrinks() {
    model(3, 3).reaches([0, 1, 2], || {
        let queue = chained_queue();
        race();
        spawn(&queue, |queue| {
            push(&queue, 3);
            assert_eq!((queue.pop(), queue.pop(), queue.pop()), (Some(2), Some(3), None));
        });
        queue.len()
    });
}

/// Makes the queue that a model starts from.
type Scene = fn() -> Arc<Queue<u8>>;

fn is_never_empty_while_it_holds_a_value(scene: Scene) {
    model(3, 1).reaches([false], move || {
        let queue = scene();
        race();
        spawn(&queue, |queue| {
            push(&queue, 3);
            queue.pop().unwrap();
        });
        queue.is_empty()
    });
}

#[test]
fn it_is_not_empty_while_its_value_passes_to_a_new_chain() {
    is_never_empty_while_it_holds_a_value(full_queue);
}

#[test]
fn it_is_not_empty_while_its_value_passes_along_the_chain() {
    is_never_empty_while_it_holds_a_value(chained_queue);
}

/// The pairing that waking relies on: the push sees the sleeper, or the sleeper sees the value.
fn push_and_sleeper_do_not_miss_each_other(scene: Scene) {
    let outcomes = [(true, true), (true, false), (false, true)];
    model(3, 2).with_racing_fences().reaches(outcomes, move || {
        let (queue, asleep) = (scene(), share(AtomicUsize::new(0)));
        let held = queue.len();
        race();
        let pusher = spawn(&(queue.clone(), asleep.clone()), |(queue, asleep)| {
            push(&queue, 9);
            asleep.load(SeqCst) == 1
        });
        assert_eq!((0..held).filter_map(|_| queue.pop()).count(), held);
        asleep.store(1, Relaxed);
        fence(SeqCst);
        let sees_value = !queue.is_empty();
        (pusher.join(), sees_value)
    });
}

#[test]
fn a_sleeper_does_not_miss_a_push_that_starts_a_chain() {
    push_and_sleeper_do_not_miss_each_other(full_queue);
}

#[test]
fn a_sleeper_does_not_miss_a_push_that_links_a_ring() {
    push_and_sleeper_do_not_miss_each_other(chained_queue);
}

#[test]
fn a_sleeper_that_ends_the_chain_does_not_miss_a_push() {
    push_and_sleeper_do_not_miss_each_other(drained_queue);
}

/// The racing push comes after `held` others.
fn push_publishes_earlier_writes(held: usize) {
    model(3, 2).reaches([None, Some(1)], move || {
        let (queue, work) = (share(Queue::new(1)), Plain::new());
        (0..held).for_each(|_| queue.push(Plain::new(), || 0));
        race();
        spawn(&queue, move |queue| {
            work.bump();
            queue.push(work, || 0);
        });
        from_fn(|| queue.pop()).nth(held).map(|work| work.get())
    });
}

#[test]
fn a_value_that_starts_a_chain_arrives_with_all_that_was_done_before() {
    push_publishes_earlier_writes(1);
}

#[test]
fn a_value_that_links_a_ring_arrives_with_all_that_was_done_before() {
    push_publishes_earlier_writes(2);
}

fn pinned_value_is_not_evicted(scene: Scene) {
    model(3, 1).reaches([true, false], move || {
        let queue = scene();
        queue.push_with(Mark::Pinned, || 9, || 0);
        race();
        let other = spawn(&queue, |queue| queue.pop());
        let evicted = queue.pop_if(|mark| mark == Mark::Plain);
        assert_ne!(evicted, Some(9));
        assert_eq!(other.join() == Some(9), evicted.is_some());
        evicted.is_some()
    });
}

#[test]
fn a_pop_that_loses_the_first_ring_s_value_is_shown_the_next_mark() {
    pinned_value_is_not_evicted(full_queue);
}

#[test]
fn a_pop_that_loses_the_chain_s_value_is_shown_the_next_mark() {
    pinned_value_is_not_evicted(chained_queue);
}
