//! The ring and the growing queue, against a `VecDeque`.

use std::collections::VecDeque;

use proptest::prelude::*;

use crate::lockfree::queue::{Mark, Queue};
use crate::lockfree::ring::{PushError, Ring, TryPopError};
use crate::tests::support::{Counter, rounds};

#[derive(Clone, Copy, Debug)]
enum Step {
    Push,
    Pop,
    /// A `pop_if` that says no.
    Decline,
    Close,
}

/// Runs of like steps, so that both ends are reached.
fn steps(longest_run: usize) -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        30 => Just(Step::Push),
        25 => Just(Step::Pop),
        5 => Just(Step::Decline),
        1 => Just(Step::Close),
    ];
    let run = (step, 1..=longest_run).prop_map(|(step, times)| vec![step; times]);
    prop::collection::vec(run, 0..40).prop_map(|runs| runs.concat())
}

/// The first lap, one just before the lap's top bit flips, or one just before it wraps.
fn lap() -> impl Strategy<Value = u64> {
    let under_a_power_of_two = (32..42u32, 1..4u64).prop_map(|(bits, less)| (1 << bits) - less);
    prop_oneof![Just(0), under_a_power_of_two, u64::MAX - 3..]
}

fn mark_of(value: usize) -> Mark {
    if value % 5 < 2 { Mark::Pinned } else { Mark::Plain }
}

proptest! {
    #![proptest_config(super::config(400))]

    #[test]
    fn a_ring_is_a_bounded_deque(capacity in 1..=9usize, lap in lap(), steps in steps(10)) {
        let (ring, drops) = (Ring::starting_at_lap(capacity, lap), Counter::default());
        let (mut model, mut closed, mut made) = (VecDeque::new(), false, 0);
        for step in steps {
            let nothing = if closed && model.is_empty() { TryPopError::Closed } else { TryPopError::Empty };
            prop_assert_eq!(ring.peek(), model.front().map(drop).ok_or(nothing));
            match step {
                Step::Push => {
                    made += 1;
                    let pushed = ring.push((made, drops.token())).map_err(|refusal| match refusal {
                        PushError::Full((value, _)) => ("full", value),
                        PushError::Closed((value, _)) => ("closed", value),
                    });
                    let expected = match (closed, model.len() == capacity) {
                        (true, _) => Err(("closed", made)),
                        (false, true) => Err(("full", made)),
                        (false, false) => Ok(()),
                    };
                    model.extend(expected.map(|()| made));
                    prop_assert_eq!(pushed, expected);
                }
                Step::Pop => {
                    let popped = ring.try_pop().map(|(value, _)| value);
                    prop_assert_eq!(popped, model.pop_front().ok_or(nothing));
                }
                Step::Decline => {
                    let popped = ring.pop_if(|_| false).map(|popped| popped.is_some());
                    prop_assert_eq!(popped, model.front().map(|_| false).ok_or(nothing));
                }
                Step::Close => {
                    ring.close();
                    closed = true;
                }
            }
            prop_assert_eq!(ring.is_full(), model.len() == capacity);
            prop_assert_eq!(
                (ring.len(), ring.is_empty(), ring.is_closed(), ring.capacity(), drops.get()),
                (model.len(), model.is_empty(), closed, capacity, made - model.len())
            );
        }
        drop(ring);
        prop_assert_eq!(drops.get(), made);
    }

    #[test]
    fn a_queue_keeps_order_as_it_grows(first in 0..6usize, bound in 0..200usize, steps in steps(20)) {
        let (queue, drops) = (Queue::new(first), Counter::default());
        let (mut model, mut made) = (VecDeque::new(), 0);
        for step in steps {
            match step {
                Step::Push => {
                    made += 1;
                    queue.push_with(mark_of(made), || (made, drops.token()), || bound);
                    model.push_back(made);
                }
                Step::Pop => prop_assert_eq!(queue.pop().map(|(value, _)| value), model.pop_front()),
                Step::Decline => {
                    let popped = queue.pop_if(|mark| mark == Mark::Plain);
                    let is_plain = model.front().is_some_and(|&n| mark_of(n) == Mark::Plain);
                    let expected = if is_plain { model.pop_front() } else { None };
                    prop_assert_eq!(popped.map(|(value, _)| value), expected);
                }
                Step::Close => prop_assert!(queue.pop_if(|_| false).is_none()),
            }
            prop_assert_eq!((queue.len(), queue.is_empty()), (model.len(), model.is_empty()));
        }
        drop(queue);
        prop_assert_eq!(drops.get(), made);
    }
}

#[test]
fn a_small_queue_grows_to_a_long_backlog_and_is_used_again() {
    let queue = Queue::new(16);
    for len in [rounds(200_000), 10, rounds(20_000)] {
        (0..len).for_each(|value| queue.push(value, || 0));
        for value in 0..len {
            assert_eq!((queue.len(), queue.pop()), (len - value, Some(value)));
        }
        assert!(queue.is_empty());
    }
}
