//! The queue as it grows: a larger ring is linked and the old one closed, under pushes and pops.

use std::iter::from_fn;

use crate::lockfree::queue::Queue;
use crate::loom_tests::harness::{model, race, rest, share, spawn};
use crate::sync::Arc;

/// A queue whose only ring is full of the value 1.
fn full_queue() -> Arc<Queue<u8>> {
    let queue = share(Queue::new(1));
    push(&queue, 1);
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
    model(3, 2).reaches([vec![1, 2, 3], vec![1, 3, 2]], || {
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

/// A pop makes room in the old ring while another thread is closing it.
#[test]
fn a_push_that_races_the_closing_of_a_ring_is_not_left_behind() {
    model(3, 1).reaches([(2, vec![3]), (3, vec![2])], || {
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
