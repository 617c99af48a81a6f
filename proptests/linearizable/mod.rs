//! Concurrent histories of the ring and the queue, checked against a sequential queue.
//!
//! Few cores seldom interleave calls this short. So most histories come from threads that take
//! turns, and change over between atomic steps as a seed dictates.

pub(crate) mod history;
pub(crate) mod planted;

use std::collections::HashSet;
use std::sync::{Arc, Barrier, Condvar, Mutex};
use std::{hint, thread};

use fastrand::Rng;

use crate::Ring;
use crate::lockfree::queue::Queue;
use crate::sync::stepped;
use history::{Call, Operation, Recorded, Reply, Subject};
use planted::{Flaw, TwoStepRing};

const CALLS_EACH: u64 = 5;

#[derive(Clone, Copy)]
enum Pace {
    /// One thread runs at a time.
    InTurns,
    /// All run at once, and dawdle between steps.
    Free,
}

/// The right to run, which passes from thread to thread.
struct NextRun {
    race: Mutex<Race>,
    passed: Condvar,
}

struct Race {
    /// The threads with calls left. The first has the baton.
    runners: Vec<usize>,
    rng: Rng,
    /// The mean number of steps between two draws.
    stint: u32,
}

impl NextRun {
    fn new(threads: usize, mut rng: Rng) -> Self {
        let race = Race { runners: (0..threads).collect(), stint: rng.u32(1..12), rng };
        Self { race: Mutex::new(race), passed: Condvar::new() }
    }

    /// Perhaps passes the baton on. Returns when `me` has it.
    fn step(&self, me: usize) {
        let mut race = self.race.lock().unwrap();
        let Race { runners, rng, stint } = &mut *race;
        if runners[0] == me && rng.u32(..*stint) == 0 {
            rng.shuffle(runners);
            self.passed.notify_all();
        }
        drop(race);
        self.take(me);
    }

    fn take(&self, me: usize) {
        drop(self.passed.wait_while(self.race.lock().unwrap(), |race| race.runners[0] != me));
    }
}

/// A thread's part in a race. It passes the baton on when dropped, even by a panic.
struct Runner(Arc<NextRun>, usize);

impl Drop for Runner {
    fn drop(&mut self) {
        self.0.race.lock().unwrap().runners.retain(|&runner| runner != self.1);
        self.0.passed.notify_all();
    }
}

fn script(thread: usize, rng: &mut Rng) -> Vec<Call> {
    let call = |number| match rng.u8(..32) {
        0 => Call::Close,
        1 => Call::IsClosed,
        2..5 => Call::IsEmpty,
        5..18 => Call::Pop,
        _ => Call::Push(thread as u64 * CALLS_EACH + number),
    };
    (0..CALLS_EACH).map(call).collect()
}

/// Has a few threads make random calls, and checks the history.
fn race(subject: impl Subject, pace: Pace, seed: u64) -> Result<Vec<Operation>, Vec<Operation>> {
    let (recorded, mut rng) = (Recorded::new(subject), Rng::with_seed(seed));
    let threads = rng.usize(2..=4);
    let (baton, start) = (Arc::new(NextRun::new(threads, rng.fork())), Barrier::new(threads));
    thread::scope(|s| {
        for me in 0..threads {
            let (script, mut rng) = (script(me, &mut rng), rng.fork());
            let (recorded, start, runner) = (&recorded, &start, Runner(Arc::clone(&baton), me));
            s.spawn(move || {
                let (baton, _runner) = (Arc::clone(&runner.0), runner);
                match pace {
                    Pace::InTurns => {
                        baton.take(me);
                        stepped::before_each_step(move |_| baton.step(me));
                    }
                    Pace::Free => {
                        start.wait();
                        stepped::before_each_step(move |_| {
                            (0..1 << rng.u32(..9)).for_each(|_| hint::spin_loop());
                        });
                    }
                }
                script.into_iter().for_each(|call| _ = recorded.call(call));
            });
        }
    });
    recorded.check()
}

fn seeds(usual: u32) -> std::ops::Range<u64> {
    let asked = std::env::var("PROPTEST_CASES").ok().map(|cases| cases.parse().unwrap());
    0..asked.unwrap_or(super::config(usual).cases).into()
}

/// Checks a history for each seed. Returns the replies that were given during another call.
fn check_all<S: Subject>(pace: Pace, cases: u32, new: impl Fn(u64) -> S) -> HashSet<Reply> {
    let mut contested = HashSet::new();
    for seed in seeds(cases) {
        let history = race(new(seed), pace, seed)
            .unwrap_or_else(|history| panic!("seed {seed} is not linearizable: {history:#?}"));
        contested.extend(history.iter().filter(|op| op.ended > op.began + 1).map(|op| op.reply));
    }
    contested
}

/// Of capacity 1 to 3. Every other one has its lap count wrap.
fn small_ring(seed: u64) -> Ring<u64> {
    Ring::starting_at_lap(1 + (seed % 3) as usize, 0u64.wrapping_sub(seed % 2))
}

#[test]
fn the_ring_is_linearizable_however_its_steps_interleave() {
    let contested = check_all(Pace::InTurns, 1500, small_ring);
    for reply in [Reply::Done, Reply::Full, Reply::Closed, Reply::Empty, Reply::Is(true)] {
        assert!(cfg!(miri) || contested.contains(&reply), "no race ended in {reply:?}");
    }
}

#[test]
fn the_ring_is_linearizable_on_threads_that_run_at_once() {
    check_all(Pace::Free, 500, small_ring);
}

#[test]
fn the_queue_is_linearizable_while_it_grows_and_shrinks() {
    let contested = check_all(Pace::InTurns, 400, |_| Queue::new(1));
    assert!(cfg!(miri) || contested.contains(&Reply::Empty));
}

#[test]
#[cfg_attr(miri, ignore = "it takes hundreds of histories")]
fn a_ring_that_calls_a_half_done_slot_full_or_empty_is_caught() {
    let is_caught = |flaw, seed| race(TwoStepRing::new(2, flaw), Pace::InTurns, seed).is_err();
    assert!((0..200).any(|seed| is_caught(Flaw::GivesUp, seed)));
    // The fault is found, and not just any difference: the same ring passes if it waits instead.
    assert!(!(0..200).any(|seed| is_caught(Flaw::Waits, seed)));
}
