//! When a series runs, on a clock that the test moves.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::timer::cadence::{Cadence, MissedTicks};
use crate::util::time::Tick;

fn tick(nanos: u64) -> Tick {
    Tick::START.after(Duration::from_nanos(nanos))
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

proptest! {
    #![proptest_config(super::config(128))]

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
