//! A thread frozen in the ring or the queue withholds nothing: every other call ends within a few
//! steps, and the history, in which the frozen call lasts until its release, is linearizable.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use super::{Spot, Trap, at_each_step};
use crate::lockfree::queue::{Mark, Queue};
use crate::proptests::linearizable::history::{Call, Recorded, Subject};
use crate::proptests::linearizable::planted::{Flaw, TwoStepRing};
use crate::sync::STRIPES;
use crate::sync::stepped::{self, Step};
use crate::{PushError, Ring};

const VICTIMS: [Call; 3] = [Call::Push(0), Call::Pop, Call::Close];

/// A call has taken more steps than it could need, with nobody else running.
#[derive(Debug, PartialEq)]
struct Blocked;

fn unhindered<R>(call: impl FnOnce() -> R) -> Result<R, Blocked> {
    let mut allowance = 0..1000;
    stepped::before_each_step(move |_| {
        allowance.next().unwrap_or_else(|| panic::resume_unwind(Box::new(Blocked)));
    });
    let result = panic::catch_unwind(AssertUnwindSafe(call));
    stepped::remove_hook();
    result.map_err(|panic| *panic.downcast().unwrap_or_else(|other| panic::resume_unwind(other)))
}

/// What the others do, each ending in another state: a few calls, or whole laps past full and empty.
fn scripts(lap: usize) -> Vec<Vec<Call>> {
    let pushes = |first: u64| (first..).take(lap + 1).map(Call::Push).collect::<Vec<_>>();
    let pops = || vec![Call::Pop; lap + 1];
    vec![
        vec![Call::Push(100), Call::IsEmpty],
        vec![Call::Pop, Call::IsEmpty],
        [pops(), pushes(100), pops(), pushes(200)].concat(),
        [pushes(100), pops(), pushes(200), pops()].concat(),
        [pushes(100), vec![Call::Close, Call::IsClosed], pops(), pushes(200)].concat(),
    ]
}

/// Freezes `victim` at each step, from each filling up to `lap` and against each script.
fn survives<S: Subject + 'static>(
    new: impl Fn() -> S,
    lap: usize,
    victim: Call,
) -> Result<(), Blocked> {
    let mut verdict = Ok(());
    for filling in 0..=lap as u64 {
        for script in scripts(lap) {
            at_each_step(|spot| {
                let queue = Arc::new(Recorded::new(new()));
                (1..=filling).for_each(|value| _ = queue.call(Call::Push(value)));
                let trap = Trap::spring(spot, {
                    let queue = Arc::clone(&queue);
                    move || _ = queue.call(victim)
                });
                if script.iter().any(|&call| unhindered(|| queue.call(call)).is_err()) {
                    verdict = Err(Blocked);
                }
                let was_frozen = trap.release();
                if let Err(history) = queue.check() {
                    panic!(
                        "with {victim:?} frozen {spot:?}, this is not linearizable: {history:#?}"
                    );
                }
                was_frozen
            });
        }
    }
    verdict
}

#[test]
fn a_frozen_push_pop_or_close_holds_up_nobody() {
    for capacity in 1..=3 {
        for victim in VICTIMS {
            assert_eq!(survives(|| Ring::new(capacity), capacity, victim), Ok(()), "{victim:?}");
        }
    }
}

#[test]
fn a_thread_frozen_while_the_queue_grows_holds_up_nobody() {
    // The rings hold 1, 1 and 2, so the second push starts a chain, and the third adds to it.
    assert_eq!(survives(|| Queue::new(1), 3, Call::Push(0)), Ok(()));
}

#[test]
fn a_pop_frozen_on_its_way_to_the_next_ring_holds_up_nobody() {
    let outgrown = || {
        let queue = Queue::new(1);
        (0..3).for_each(|value| queue.push(value, || 0));
        // This leaves the head on the chain's first ring, which is closed and empty.
        assert_eq!((queue.pop(), queue.pop()), (Some(0), Some(1)));
        queue
    };
    at_each_step(|spot| {
        let (queue, taken) = (Arc::new(outgrown()), Arc::new(Ring::new(1)));
        let trap = Trap::spring(spot, {
            let (queue, taken) = (Arc::clone(&queue), Arc::clone(&taken));
            move || taken.push(queue.pop()).unwrap()
        });
        unhindered(|| (3..10).for_each(|value| queue.push(value, || 0))).unwrap();
        let rest: Vec<_> = unhindered(|| std::iter::from_fn(|| queue.pop()).collect()).unwrap();
        let was_frozen = trap.release();
        assert!(taken.pop().unwrap().into_iter().chain(rest).eq(2..10));
        was_frozen
    });
}

#[test]
fn a_frozen_look_at_a_queue_with_a_chain_holds_up_nobody() {
    for victim in [Call::Pop, Call::IsEmpty] {
        assert_eq!(survives(|| Queue::new(1), 3, victim), Ok(()), "{victim:?}");
    }
}

#[test]
fn a_thread_frozen_while_the_chain_ends_holds_up_nobody() {
    let drained = || {
        let queue = Queue::new(1);
        (0..2).for_each(|value| queue.push(value, || 0));
        // Nobody has found the chain empty yet, so the next call that looks will end it.
        assert!(queue.drain().eq(0..2));
        queue
    };
    for victim in [Call::Push(0), Call::Pop, Call::IsEmpty] {
        assert_eq!(survives(drained, 0, victim), Ok(()), "{victim:?}");
    }
}

/// Freezes a push of 1 just before it lands in the first ring, and starts a chain with 2 behind its
/// back. That takes a thread that found the ring full earlier, and was held up.
fn late_push_behind_a_chain() -> (Arc<Recorded<Queue<u64>>>, Trap) {
    let queue = Arc::new(Recorded::new(Queue::new(1)));
    let push = |value| {
        let queue = Arc::clone(&queue);
        Trap::spring(Spot::Before(Step::Exchange), move || _ = queue.call(Call::Push(value)))
    };
    queue.call(Call::Push(0));
    let starter = push(2);
    queue.call(Call::Pop);
    let late = push(1);
    assert!(starter.release() && late.is_frozen());
    (queue, late)
}

#[test]
fn a_late_push_to_the_first_ring_is_neither_overtaken_nor_overlooked() {
    let overtake = [Call::Push(3), Call::IsEmpty];
    for victim in [Call::Pop, Call::IsEmpty] {
        for (pops_before, after) in [(1, &overtake[..]), (0, &[Call::Pop, Call::Pop]), (0, &[])] {
            at_each_step(|spot| {
                let (queue, late) = late_push_behind_a_chain();
                let trap = Trap::spring(spot, {
                    let queue = Arc::clone(&queue);
                    move || _ = queue.call(victim)
                });
                (0..pops_before).for_each(|_| _ = queue.call(Call::Pop));
                late.release();
                after.iter().for_each(|&call| _ = unhindered(|| queue.call(call)).unwrap());
                let was_frozen = trap.release();
                (0..3).for_each(|_| _ = queue.call(Call::Pop));
                if let Err(history) = queue.check() {
                    panic!("with {victim:?} frozen {spot:?}, not linearizable: {history:#?}");
                }
                was_frozen
            });
        }
    }
}

#[test]
fn a_frozen_pop_never_takes_a_value_whose_mark_it_refuses() {
    for capacity in [1, 2] {
        at_each_step(|spot| {
            let queue = Arc::new(Queue::new(capacity));
            queue.push(Mark::Plain, || 0);
            let trap = Trap::spring(spot, {
                let queue = Arc::clone(&queue);
                move || assert_ne!(queue.pop_if(|mark| mark == Mark::Plain), Some(Mark::Pinned))
            });
            (0..2).for_each(|_| queue.push_with(Mark::Pinned, || Mark::Pinned, || 0));
            queue.pop_if(|mark| mark == Mark::Plain);
            let was_frozen = trap.release();
            assert!(queue.drain().eq([Mark::Pinned; 2]));
            was_frozen
        });
    }
}

#[test]
fn a_ring_that_waits_for_a_half_done_slot_is_caught() {
    for victim in [Call::Push(0), Call::Pop] {
        assert_eq!(survives(|| TwoStepRing::new(1, Flaw::Waits), 1, victim), Err(Blocked));
    }
}

/// Freezes `threads` pushes, each holding a spare cell, in an empty ring.
fn crowd(ring: &Arc<Ring<usize>>, threads: usize) -> Vec<Trap> {
    let freeze = |value| {
        let ring = Arc::clone(ring);
        let trap = Trap::spring(Spot::Before(Step::Exchange), move || {
            assert_eq!(ring.push(value), Err(PushError::Closed(value)), "its cell was used");
        });
        assert!(trap.is_frozen());
        trap
    };
    (1000..).take(threads).map(freeze).collect()
}

/// Uses all of the ring for a few laps, and closes it.
fn use_up(ring: &Ring<usize>) {
    unhindered(|| ring.pop()).unwrap();
    for lap in 0..3 {
        let values = || (10 * lap..).take(ring.capacity());
        values().for_each(|value| assert_eq!(unhindered(|| ring.push(value)), Ok(Ok(()))));
        assert_eq!(ring.push(99), Err(PushError::Full(99)));
        values().for_each(|value| assert_eq!(unhindered(|| ring.pop()), Ok(Some(value))));
        assert_eq!(ring.pop(), None);
    }
    ring.close();
}

#[test]
fn more_frozen_threads_than_spares_hold_up_nobody() {
    // The supply starts with `STRIPES` spares, and grows to 3, 7 and 15 times that.
    let threads = if cfg!(miri) { STRIPES + 1 } else { 7 * STRIPES + 1 };
    for capacity in [1, 3] {
        let ring = Arc::new(Ring::new(capacity));
        let crowd = crowd(&ring, threads);
        use_up(&ring);
        crowd.into_iter().for_each(|trap| _ = trap.release());
    }
}

#[test]
fn a_thread_frozen_while_it_adds_spares_holds_up_nobody() {
    let steps = at_each_step(|spot| {
        let ring = Arc::new(Ring::new(1));
        let crowd = crowd(&ring, STRIPES);
        let trap = Trap::spring(spot, {
            let ring = Arc::clone(&ring);
            move || _ = ring.push(0)
        });
        use_up(&ring);
        crowd.into_iter().for_each(|trap| _ = trap.release());
        trap.release()
    });
    assert!(cfg!(miri) || steps > STRIPES, "it should have found every spare slot empty");
}
