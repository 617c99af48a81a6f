//! The scheduler's logic, on a clock that the test moves.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::timer::timers::{BATCH, Cadence, MissedTicks, SLACK, Timer, Timers};
use crate::util::time::Tick;

fn tick(nanos: u64) -> Tick {
    Tick::START.after(Duration::from_nanos(nanos))
}

/// Its number, and whether it is cancelled.
type Fake = (usize, Rc<Cell<bool>>);

impl Timer for Fake {
    fn is_cancelled(&self) -> bool {
        self.1.get()
    }
}

/// How many timers the last call took off the list.
fn freed(timers: &mut Timers<Fake>) -> usize {
    let swept = timers.take_swept();
    assert!(swept.len() <= BATCH && swept.iter().all(Timer::is_cancelled), "{swept:?}");
    swept.len()
}

#[derive(Clone, Debug)]
enum Step {
    /// A timer for each of these delays.
    Schedule(Vec<u64>),
    Cancel(Vec<Index>),
    /// Moves the clock, and takes at most so many due timers, as a pool with that much room does.
    Advance(u64, usize),
}

fn step() -> impl Strategy<Value = Step> {
    let delay = prop_oneof![0..8u64, 0..1000u64, Just(u64::MAX)];
    prop_oneof![
        vec(delay, 0..60).prop_map(Step::Schedule),
        vec(any::<Index>(), 0..80).prop_map(Step::Cancel),
        (0..100u64, 0..40usize).prop_map(|(by, room)| Step::Advance(by, room)),
    ]
}

/// The due times and ends of a series' runs, each of which ends so long after it could start.
fn runs(cadence: Cadence, first: u64, lengths: &[u64]) -> Vec<(u64, u64)> {
    let (mut due, mut now) = (first, 0);
    let run = |length: &u64| {
        now = now.max(due) + length;
        let next = cadence.next(tick(due), tick(now)).since(Tick::START).as_nanos() as u64;
        (std::mem::replace(&mut due, next), now)
    };
    lengths.iter().map(run).collect()
}

fn lengths() -> impl Strategy<Value = Vec<u64>> {
    vec(prop_oneof![4 => 0..20u64, 1 => 0..2000u64], 2..50)
}

#[test]
fn cancelled_timers_are_freed_as_the_pending_ones_before_them_run() {
    let mut timers = Timers::new();
    for number in 0..1000 {
        let is_cancelled = number > 500;
        timers.push(tick(number as u64), (number, Rc::new(Cell::new(is_cancelled))));
        is_cancelled.then(|| timers.count_cancelled());
    }
    for number in 0..500 {
        assert_eq!(timers.pop_due(tick(500)).unwrap().0, number);
        freed(&mut timers);
    }
    assert!(timers.into_all().count() <= 2 + SLACK);
}

proptest! {
    #![proptest_config(super::config(128))]

    #[test]
    fn timers_behave_as_a_stably_sorted_list(steps in vec(step(), 0..40)) {
        let (mut timers, mut model) = (Timers::new(), Vec::new());
        let (mut now, mut scheduled, mut released) = (Tick::START, 0, 0);
        for step in steps {
            match step {
                Step::Schedule(delays) => {
                    for delay in delays {
                        let due = now.after(Duration::from_nanos(delay));
                        let timer = (scheduled, Rc::new(Cell::new(false)));
                        timers.push(due, timer.clone());
                        model.push((due, timer));
                        scheduled += 1;
                    }
                    model.sort_by_key(|&(due, _)| due);
                }
                Step::Cancel(picks) => {
                    for pick in picks.into_iter().take(model.len()) {
                        let (_, (_, is_cancelled)) = model.remove(pick.index(model.len()));
                        is_cancelled.set(true);
                        timers.count_cancelled();
                        released += freed(&mut timers);
                        prop_assert!(scheduled - released <= 2 * model.len() + SLACK);
                    }
                }
                Step::Advance(by, room) => {
                    now = now.after(Duration::from_nanos(by));
                    for _ in 0..room {
                        let first = model.first().map_or(Tick::NEVER, |&(due, _)| due);
                        let mut found = None;
                        while found.is_none() {
                            found = timers.next_due();
                            released += freed(&mut timers);
                        }
                        prop_assert_eq!(found, Some(first));
                        let is_due = first <= now;
                        prop_assert_eq!(timers.pop_due(now), is_due.then(|| model.remove(0).1));
                        released += usize::from(is_due) + freed(&mut timers);
                        prop_assert!(scheduled - released <= 2 * model.len() + SLACK);
                    }
                }
            }
            prop_assert_eq!(timers.pending(), model.len());
        }
        prop_assert_eq!(released + timers.into_all().count(), scheduled);
    }

    #[test]
    fn a_rate_that_skips_runs_at_the_first_tick_it_has_not_missed(
        first in 0..100u64, period in 1..50u64, lengths in lengths(),
    ) {
        let cadence = Cadence::Rate(Duration::from_nanos(period), MissedTicks::Skip);
        for pair in runs(cadence, first, &lengths).windows(2) {
            let (due, ended) = pair[0];
            let mut ticks = (first..).step_by(period as usize);
            prop_assert_eq!(Some(pair[1].0), ticks.find(|&tick| tick > due && tick >= ended));
        }
    }

    #[test]
    fn a_rate_that_catches_up_runs_for_every_tick(
        first in 0..100u64, period in 1..50u64, lengths in lengths(),
    ) {
        let cadence = Cadence::Rate(Duration::from_nanos(period), MissedTicks::CatchUp);
        for (number, (due, _)) in (0..).zip(runs(cadence, first, &lengths)) {
            prop_assert_eq!(due, first + number * period);
        }
    }

    #[test]
    fn a_fixed_delay_counts_from_the_end_of_a_run(delay in 1..50u64, lengths in lengths()) {
        for pair in runs(Cadence::Delay(Duration::from_nanos(delay)), 0, &lengths).windows(2) {
            prop_assert_eq!(pair[1].0, pair[0].1 + delay);
        }
    }

    #[test]
    fn a_period_too_long_for_the_clock_means_never(due: u32, length: u64, seconds in 1u64 << 34..) {
        let period = Duration::new(seconds, 999_999_999);
        let due = tick(due.into());
        let ended = due.after(Duration::from_nanos(length));
        let [skip, catch_up] =
            [MissedTicks::Skip, MissedTicks::CatchUp].map(|missed| Cadence::Rate(period, missed));
        for cadence in [skip, catch_up, Cadence::Delay(period)] {
            prop_assert_eq!(cadence.next(due, ended), Tick::NEVER);
        }
    }
}
