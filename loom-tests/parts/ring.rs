//! The ring. It starts with one spare cell here, so any two calls that overlap grow the supply.

use std::iter::from_fn;

use crate::lockfree::ring::{PushError, Ring, TryPopError};
use crate::loom_tests::harness::{Plain, model, race, rest, share, spawn};
use crate::sync::Arc;

fn ring_of(capacity: usize, values: &[u8]) -> Arc<Ring<u8>> {
    let ring = share(Ring::new(capacity));
    values.iter().for_each(|&value| ring.push(value).unwrap());
    ring
}

fn drain(ring: &Ring<u8>) -> Vec<u8> {
    rest();
    from_fn(|| ring.pop()).collect()
}

#[test]
fn racing_pushes_keep_each_threads_order() {
    model(4, 3).reaches([vec![1, 2, 3], vec![1, 3, 2], vec![3, 1, 2]], || {
        let ring = ring_of(3, &[]);
        race();
        let other = spawn(&ring, |ring| ring.push(3).unwrap());
        ring.push(1).unwrap();
        ring.push(2).unwrap();
        other.join();
        drain(&ring)
    });
}

#[test]
fn racing_pops_take_each_value_once() {
    model(5, 4).reaches([(1, 2, 3), (1, 3, 2), (2, 3, 1)], || {
        let ring = ring_of(3, &[1, 2, 3]);
        race();
        let other = spawn(&ring, |ring| ring.pop().unwrap());
        (ring.pop().unwrap(), ring.pop().unwrap(), other.join())
    });
}

#[test]
fn one_of_two_pushes_gets_the_last_place() {
    model(5, 3).reaches([(vec![1, 2], 3), (vec![1, 3], 2)], || {
        let ring = ring_of(2, &[1]);
        race();
        let other = spawn(&ring, |ring| ring.push(3));
        let refused = match (ring.push(2), other.join()) {
            (Ok(()), Err(PushError::Full(value))) | (Err(PushError::Full(value)), Ok(())) => value,
            results => panic!("{results:?}"),
        };
        (drain(&ring), refused)
    });
}

#[test]
fn a_pop_after_its_own_push_is_never_empty_nor_the_push_full() {
    model(4, 3).reaches([(1, 2), (2, 1)], || {
        let ring = ring_of(2, &[]);
        let trade = |ring: Arc<Ring<u8>>, value| {
            ring.push(value).unwrap();
            ring.pop().unwrap()
        };
        race();
        let other = spawn(&ring, move |ring| trade(ring, 2));
        (trade(ring, 1), other.join())
    });
}

#[test]
fn a_value_arrives_with_all_that_was_done_before_its_push() {
    model(5, 3).reaches([None, Some(1)], || {
        let (ring, work) = (share(Ring::new(1)), Plain::new());
        race();
        spawn(&ring, move |ring| {
            work.bump();
            ring.push(work).unwrap();
        });
        ring.pop().map(|work| work.get())
    });
}

#[test]
fn a_ring_of_one_passes_values_in_order_as_its_laps_wrap() {
    model(5, 3).reaches([vec![1], vec![1, 2], vec![1, 3], vec![1, 2, 3]], || {
        let ring = share(Ring::starting_at_lap(1, u64::MAX));
        ring.push(1).unwrap();
        race();
        let producer = spawn(&ring, |ring| [2, 3].map(|value| ring.push(value).map(|()| value)));
        let mut popped: Vec<u8> = (0..2).filter_map(|_| ring.pop()).collect();
        let pushed = producer.join();
        popped.extend(drain(&ring));
        assert!(popped[1..].iter().eq(pushed.iter().flatten()));
        popped
    });
}

/// One push is held up while the ring goes round, and then stores a hint from a lap ago.
#[test]
fn a_stale_hint_makes_the_ring_neither_full_nor_empty() {
    model(3, 3).reaches(
        [vec![9, 1, 2, 3], vec![1, 9, 2, 3], vec![1, 2, 9, 3], vec![1, 2, 3, 9]],
        || {
            let ring = ring_of(2, &[]);
            race();
            let slow = spawn(&ring, |ring| ring.push(9).unwrap());
            let mut popped = Vec::new();
            for value in 1..=3 {
                ring.push(value).unwrap();
                popped.push(ring.pop().unwrap());
            }
            slow.join();
            assert_eq!(ring.len(), 1);
            popped.extend(drain(&ring));
            popped
        },
    );
}

#[test]
fn a_push_lands_before_the_close_or_is_handed_back() {
    model(5, 3).reaches(
        [(Ok(()), Ok(1)), (Err(PushError::Closed(1)), Err(TryPopError::Closed))],
        || {
            let ring = ring_of(2, &[]);
            race();
            let producer = spawn(&ring, |ring| ring.push(1));
            ring.close();
            let popped = ring.try_pop();
            (producer.join(), popped)
        },
    );
}

#[test]
fn a_pop_from_a_full_ring_does_not_undo_its_closing() {
    let outcomes = [Ok(()), Err(PushError::Full(2)), Err(PushError::Closed(2))];
    model(5, 3).reaches(outcomes, || {
        let ring = ring_of(1, &[1]);
        race();
        let consumer = spawn(&ring, |ring| ring.pop());
        let producer = spawn(&ring, |ring| ring.push(2));
        ring.close();
        let pushed = producer.join();
        assert_eq!(consumer.join(), Some(1));
        assert_eq!(drain(&ring).len(), usize::from(pushed.is_ok()));
        assert_eq!(ring.push(3), Err(PushError::Closed(3)));
        pushed
    });
}

/// With one push stopped on the only spare, two more race to add a block of them.
#[test]
fn the_supply_of_spares_grows_under_three_pushes() {
    model(2, 1).reaches([[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]], || {
        let ring = ring_of(3, &[]);
        race();
        for value in [2, 3] {
            spawn(&ring, move |ring| ring.push(value).unwrap());
        }
        ring.push(1).unwrap();
        drain(&ring).try_into().unwrap()
    });
}

/// Linearizability composes, so one of the pushes comes before the other thread's pop.
#[test]
fn two_rings_are_never_both_empty_after_a_push_to_each() {
    model(5, 3).reaches([(Some(2), Some(1)), (Some(2), None), (None, Some(1))], || {
        let (left, right) = (ring_of(1, &[]), ring_of(1, &[]));
        race();
        let other = spawn(&(left.clone(), right.clone()), |(left, right)| {
            right.push(2).unwrap();
            left.pop()
        });
        left.push(1).unwrap();
        (right.pop(), other.join())
    });
}
