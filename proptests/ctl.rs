//! The control word under random transitions, against a struct of plain numbers.

use proptest::prelude::*;
use proptest::sample::select;

use crate::config::{Growth, Limits, MAX_PLACES, MAX_THREADS};
use crate::state::ctl::{Admit, Ctl, Leave, Snapshot, Stay};
use crate::stats::RunState;

const TICKETS: u64 = 1 << 29;

#[derive(Clone, Copy, Debug)]
enum Step {
    Admit(Limits, Growth),
    Reserve(usize),
    Abandon,
    Confirm { with_task: bool },
    Finish,
    Retire(Leave),
    Advance(RunState),
    Tidy,
}

#[derive(Clone, Copy, Debug)]
struct Plain {
    state: RunState,
    started: usize,
    starting: usize,
    admitted: u64,
    finished: u64,
}

impl Plain {
    fn in_flight(self) -> usize {
        (self.admitted - self.finished) as usize
    }

    fn admit(&mut self, limits: Limits, growth: Growth) -> Admit {
        let may_grow = self.started + self.starting < limits.max;
        let has_room = self.in_flight() < self.started + limits.capacity;
        let prefers_thread = match growth {
            Growth::QueueFirst => self.started + self.starting < limits.core,
            Growth::ThreadsFirst => self.in_flight() >= self.started,
        };
        if self.state != RunState::Running {
            Admit::ShutDown
        } else if may_grow && (prefers_thread || !has_room || self.started + self.starting == 0) {
            self.starting += 1;
            Admit::Start
        } else if has_room && self.started > 0 {
            self.admitted += 1;
            Admit::Queue
        } else if has_room && self.starting > 0 {
            Admit::Pending
        } else {
            Admit::Full
        }
    }

    fn retire(&mut self, why: Leave) -> Result<(), Stay> {
        let (Leave::Idle { keep: least } | Leave::Excess { max: least }) = why;
        if self.started <= least {
            return Err(Stay::Wanted);
        }
        if matches!(why, Leave::Idle { .. }) && self.in_flight() > self.started - 1 {
            return Err(Stay::Needed);
        }
        (self.started, self.starting) = (self.started - 1, self.starting + 1);
        Ok(())
    }

    /// Takes `step` on both sides, and compares the verdicts.
    fn take(&mut self, step: Step, ctl: &Ctl) {
        let (in_flight, is_running) = (self.in_flight(), self.state == RunState::Running);
        match step {
            Step::Admit(limits, growth) => {
                let verdict = ctl.update(|word| word.admit(in_flight, limits, growth));
                assert_eq!(verdict, self.admit(limits, growth));
            }
            Step::Reserve(limit) => {
                let allowed =
                    (is_running || self.started > 0) && self.started + self.starting < limit;
                assert_eq!(ctl.try_update(|word| word.reserve_thread(limit)), allowed);
                self.starting += usize::from(allowed);
            }
            Step::Abandon | Step::Confirm { .. } if self.starting == 0 => {}
            Step::Abandon => {
                ctl.update(|word| (word.abandon_thread(), ()));
                self.starting -= 1;
            }
            Step::Confirm { with_task } => {
                let has_permit = with_task && is_running;
                assert_eq!(ctl.update(|word| word.confirm_thread(with_task)), has_permit);
                (self.started, self.starting) = (self.started + 1, self.starting - 1);
                self.admitted += u64::from(has_permit);
            }
            Step::Finish => self.finished = self.admitted.min(self.finished + 1),
            Step::Retire(why) => {
                assert_eq!(ctl.load().retire(in_flight, why).map(drop), self.retire(why));
                ctl.try_update(|word| word.retire(in_flight, why).ok());
            }
            Step::Advance(state) => {
                ctl.update(|word| (word.advance(state), ()));
                self.state = self.state.max(state);
            }
            Step::Tidy => {
                let is_ending = !is_running && self.state < RunState::Tidying;
                let allowed = is_ending && self.started + self.starting == 0;
                assert_eq!(ctl.try_update(Snapshot::tidy), allowed);
                self.state = if allowed { RunState::Tidying } else { self.state };
            }
        }
    }
}

/// Sizes from `base` up.
fn limits(base: usize) -> impl Strategy<Value = Limits> {
    let sizes = (0..=4usize, 0..=4usize, prop_oneof![9 => 0..=3usize, 1 => Just(2 * MAX_PLACES)]);
    sizes.prop_map(move |(a, b, capacity)| Limits {
        core: base + a.min(b),
        max: base + a.max(b),
        capacity,
    })
}

fn growth() -> impl Strategy<Value = Growth> {
    select(&[Growth::QueueFirst, Growth::ThreadsFirst][..])
}

fn steps(base: usize) -> impl Strategy<Value = Vec<Step>> {
    use RunState::*;
    let step = prop_oneof![
        30 => (limits(base), growth()).prop_map(|(limits, growth)| Step::Admit(limits, growth)),
        4 => (base..=base + 4).prop_map(Step::Reserve),
        5 => Just(Step::Abandon),
        12 => any::<bool>().prop_map(|with_task| Step::Confirm { with_task }),
        18 => Just(Step::Finish),
        8 => (base..base + 3).prop_map(|keep| Step::Retire(Leave::Idle { keep })),
        3 => (base + 1..base + 4).prop_map(|max| Step::Retire(Leave::Excess { max })),
        2 => select(&[Running, Shutdown, Stop, Tidying, Terminated][..]).prop_map(Step::Advance),
        5 => Just(Step::Tidy),
    ];
    prop::collection::vec(step, 0..100)
}

/// Brings the word to where `plain` is, and then takes `steps` on both.
fn check(mut plain: Plain, steps: Vec<Step>) {
    let reserve = |word: Snapshot| word.reserve_thread(MAX_THREADS).unwrap();
    let word = Snapshot::running(plain.admitted);
    let word = (0..plain.started).fold(word, |word, _| reserve(word).confirm_thread(false).0);
    let ctl = Ctl::new((0..plain.starting).fold(word, |word, _| reserve(word)));
    for step in steps {
        let before = ctl.load();
        plain.take(step, &ctl);
        let (word, Plain { state, started, starting, admitted, finished }) = (ctl.load(), plain);
        assert!(word.state() >= before.state());
        assert_eq!((word.state(), word.is_running()), (state, state == RunState::Running));
        assert_eq!((word.started(), word.starting()), (started, starting));
        assert_eq!(word.threads(), started + starting);
        assert_eq!(
            (word.in_flight(finished), word.admitted(finished)),
            (plain.in_flight(), admitted)
        );
    }
}

/// A count of tasks: none, or just under a wrap of the word's field.
fn history() -> impl Strategy<Value = u64> {
    let wraps = select(&[1, 2, 1 << 30][..]);
    prop_oneof![Just(0), (wraps, 1..8u64).prop_map(|(wraps, less)| wraps * TICKETS - less)]
}

fn at_rest(finished: u64, started: usize, starting: usize) -> Plain {
    Plain { state: RunState::Running, started, starting, admitted: finished, finished }
}

proptest! {
    #![proptest_config(super::config(400))]

    #[test]
    fn transitions_only_go_forward_and_counts_wrap_safely(past in history(), steps in steps(0)) {
        check(at_rest(past, 0, 0), steps);
    }

    #[test]
    fn room_is_how_many_tasks_would_get_in(
        limits in limits(0).prop_filter("a small, valid pool", |l| l.max > 0 && l.capacity < 9),
        growth in growth(),
        (started, starting, mut in_flight) in (1..=4usize, 0..=2usize, 0..=9usize),
    ) {
        let reserve = |word: Snapshot| word.reserve_thread(MAX_THREADS).unwrap();
        let word = (0..started + starting).fold(Snapshot::running(0), |word, _| reserve(word));
        let mut word = (0..started).fold(word, |word, _| word.confirm_thread(false).0);
        // More than the threads and the queue can hold is possible only after a change of sizes.
        in_flight = in_flight.min(started + limits.capacity);
        let threads = started.max(limits.max.saturating_sub(starting));
        for left in (0..=threads + limits.capacity - in_flight).rev() {
            let (next, verdict) = word.admit(in_flight, limits, growth);
            prop_assert_eq!(verdict == Admit::Full, left == 0);
            word = if verdict == Admit::Start { next.confirm_thread(true).0 } else { next };
            in_flight += 1;
        }
    }

    #[test]
    fn a_stale_count_of_finished_tasks_errs_on_a_known_side(past in history(), by in 1..1u64 << 27) {
        let (admitted, word) = (past + TICKETS, Snapshot::running(past));
        prop_assert_eq!(word.in_flight(admitted - by), by as usize);
        prop_assert_eq!(word.in_flight(admitted + by), 0);
    }
}

proptest! {
    #![proptest_config(super::config(24))]

    #[test]
    #[cfg_attr(miri, ignore = "counts to 65,535")]
    fn full_fields_do_not_spill(past in history(), started: bool, steps in steps(MAX_THREADS - 4)) {
        let most = MAX_THREADS - 4;
        check(if started { at_rest(past, most, 0) } else { at_rest(past, 0, most) }, steps);
    }
}

#[test]
fn half_the_permit_range_tells_a_full_pool_from_a_stale_reading() {
    assert_eq!(Snapshot::running(TICKETS / 2 - 1).in_flight(0) as u64, TICKETS / 2 - 1);
    assert_eq!(Snapshot::running(TICKETS / 2).in_flight(0), 0);
}
