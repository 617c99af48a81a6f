use std::panic::catch_unwind;
use std::sync::mpsc;
use std::thread;

use super::*;
use crate::tests::support::{Bomb, Counter, Journal, PATIENCE, rounds, together};

#[test]
#[should_panic = "capacity must be from 1 to 1073741824, not 0"]
fn a_ring_needs_a_capacity() {
    Ring::<u8>::new(0);
}

#[test]
#[should_panic = "capacity must be from 1 to 1073741824"]
fn a_ring_cannot_be_larger_than_its_entries_can_count() {
    Ring::<u8>::new(usize::MAX);
}

#[test]
fn capacity_and_order_are_exact_while_the_lap_wraps() {
    for capacity in [1, 2, 3, 256] {
        let ring = Ring::starting_at_lap(capacity, u64::MAX - 1);
        for _ in 0..4 {
            (0..capacity).for_each(|n| ring.push(n).unwrap());
            assert_eq!((ring.push(0), ring.len()), (Err(PushError::Full(0)), capacity));
            assert!(std::iter::from_fn(|| ring.pop()).eq(0..capacity));
            // Start the next filling one slot later.
            assert_eq!((ring.push(9), ring.pop()), (Ok(()), Some(9)));
        }
    }
}

#[test]
fn a_hint_from_any_earlier_moment_is_harmless_and_is_mended() {
    for (capacity, lap) in [(1, 0), (3, 0), (4, u64::MAX - 1)] {
        for held in 0..=capacity {
            let (ring, mut past) = (Ring::starting_at_lap(capacity, lap), Vec::new());
            let hints = || [&ring.head, &ring.tail].map(|hint| hint.load(SeqCst));
            for n in 0..3 * capacity + 1 + held {
                past.push(hints());
                ring.push(n).unwrap();
                (n <= 3 * capacity).then(|| ring.pop());
            }
            let present = hints();
            for [head, tail] in past {
                ring.head.store(head, SeqCst);
                ring.tail.store(tail, SeqCst);
                assert_eq!((ring.len(), hints()), (held, present));
            }
        }
    }
}

#[test]
fn a_length_read_in_a_race_stays_within_the_capacity() {
    let layout = Layout::new(3);
    let at = |lap, slot| Position(layout.start_of(lap).0 + slot);
    let distances = [at(0, 0), at(4, 2), at(5, 0), at(5, 2), at(6, 0), at(6, 2), at(99, 0)]
        .map(|tail| layout.distance(at(5, 1), tail));
    assert_eq!(distances, [0, 0, 0, 1, 2, 3, 3]);
}

#[test]
fn the_ring_works_while_any_number_of_spares_are_on_loan() {
    let ring = Ring::new(2);
    let mut on_loan = Vec::new();
    for n in 0..rounds(150) {
        let mut spare = ring.cells.borrow();
        spare.write_with(|| n);
        on_loan.push(spare);
        assert_eq!((ring.push(1000), ring.push(1001)), (Ok(()), Ok(())));
        assert_eq!((ring.pop(), ring.pop()), (Some(1000), Some(1001)));
    }
    for (n, spare) in on_loan.iter_mut().enumerate() {
        // SAFETY: it was written above.
        assert_eq!(unsafe { spare.read() }, n);
    }
}

#[test]
fn a_pop_after_a_push_is_never_told_that_the_ring_is_empty() {
    let each = rounds(2_000);
    let (ring, (post, permits)) = (Ring::new(10 * each), mpsc::channel());
    thread::scope(|s| {
        for _ in 0..10 {
            s.spawn(|| (0..each).for_each(|n| post.send(ring.push(n)).unwrap()));
        }
        for _ in 0..10 * each {
            let pushed = permits.recv_timeout(PATIENCE).unwrap();
            assert!(pushed.is_ok() && !ring.is_empty() && ring.pop().is_some());
        }
    });
}

#[test]
fn threads_that_each_hold_one_place_never_find_it_full_or_empty() {
    let ring = Ring::starting_at_lap(4, u64::MAX - 100);
    together(4, |_| {
        assert!((0..rounds(20_000)).all(|n| ring.push(n).is_ok() && ring.pop().is_some()));
    });
    assert!(ring.is_empty());
}

#[test]
fn a_close_in_mid_flow_loses_nothing_and_keeps_each_producer_s_order() {
    for capacity in [1, 3, 64] {
        let (ring, pushed, popped) = (Ring::new(capacity), Journal::new(), Journal::new());
        let produce = |producer| {
            let mut value: (usize, usize) = (producer, 0);
            while !ring.is_closed() {
                match ring.push(value) {
                    Ok(()) => {
                        pushed.note(value);
                        value.1 += 1;
                    }
                    Err(_) => thread::yield_now(),
                }
                (value.1 == rounds(300)).then(|| ring.close());
            }
        };
        let consume = || {
            let mut last = [None; 2];
            while ring.peek() != Err(TryPopError::Closed) {
                let Some(value @ (producer, n)) = ring.pop() else {
                    thread::yield_now();
                    continue;
                };
                assert!(last[producer].replace(n) < Some(n));
                popped.note(value);
            }
        };
        together(4, |number| if number < 2 { produce(number) } else { consume() });
        let [mut pushed, mut popped] = [pushed.take(), popped.take()];
        pushed.sort();
        popped.sort();
        assert_eq!(pushed, popped);
    }
}

#[test]
fn dropping_a_ring_drops_each_value_once_though_one_panics() {
    let (ring, drops) = (Ring::new(3), Counter::default());
    for armed in [false, true, false] {
        ring.push((armed.then(|| Bomb(())), drops.token())).unwrap();
    }
    assert!(catch_unwind(|| drop(ring)).is_err());
    assert_eq!(drops.get(), 3);
}

#[test]
fn an_iterator_gives_the_values_in_order_and_drops_the_rest() {
    let (ring, drops) = (Ring::new(4), Counter::default());
    (0..3).for_each(|n| ring.push((n, drops.token())).unwrap());
    let mut values = ring.into_iter().map(|(n, _)| n);
    assert_eq!(
        (values.len(), values.next(), values.next(), values.len()),
        (3, Some(0), Some(1), 1)
    );
    drop(values);
    assert_eq!(drops.get(), 3);
}

/// Only an optimized build can fail this: a debug build writes to every cell as it makes it.
#[test]
#[cfg(all(target_os = "linux", not(miri)))]
fn filling_a_new_ring_of_a_megabyte_takes_no_page_faults() {
    fn faults() -> usize {
        let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        // The count of minor faults is the eighth field after the thread's name.
        stat.rsplit_once(')').unwrap().1.split_whitespace().nth(7).unwrap().parse().unwrap()
    }

    fn faults_in_filling<T: Copy>(value: T) -> usize {
        // Several, since the allocator may give the first ones pages that have been used before.
        let rings = [(); 3].map(|()| Ring::new(1_000_000 / size_of::<T>() - sync::STRIPES));
        let before = faults();
        rings.iter().for_each(|ring| while ring.push(value).is_ok() {});
        faults() - before
    }

    // Untouched, the cells take over 700. A few come from running this code for the first time.
    let faults =
        [faults_in_filling(1u64), faults_in_filling([1u8; 100]), faults_in_filling([1u8; 10_000])];
    assert!(faults.iter().all(|&faults| faults < 60), "{faults:?}");
}

#[test]
fn a_ring_was_not_empty_throughout_if_a_value_passed_through_it() {
    let ring = Ring::new(2);
    assert_eq!((ring.is_empty_while(|| true), ring.is_empty_while(|| false)), (true, false));
    assert!(!ring.is_empty_while(|| ring.push(1).is_ok() && ring.pop().is_some()));
}

#[test]
fn values_may_have_no_size_or_a_great_one() {
    let (none, great) = (Ring::new(1), Ring::new(300));
    assert_eq!((none.push(()), none.push(())), (Ok(()), Err(PushError::Full(()))));
    great.push([7u8; 4096]).unwrap();
    assert_eq!((none.pop(), great.pop()), (Some(()), Some([7; 4096])));
}

#[test]
fn a_ring_and_its_errors_describe_themselves() {
    let ring = Ring::new(2);
    ring.push(1).unwrap();
    assert_eq!(format!("{ring:?}"), "Ring { len: 1, capacity: 2, closed: false }");
    let texts = [PushError::Full(7), PushError::Closed(8)]
        .map(|error| format!("{error} {error:?} {}", error.into_inner()));
    assert_eq!(texts, ["the ring is full Full(..) 7", "the ring is closed Closed(..) 8"]);
    let texts = [TryPopError::Empty, TryPopError::Closed].map(|error| error.to_string());
    assert_eq!(texts, ["the ring is empty", "the ring is closed and empty"]);
}
