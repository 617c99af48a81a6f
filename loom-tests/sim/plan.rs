//! The pool that one scenario uses.

use std::io;
use std::time::Duration;

use super::dice::{below, millis, one_in, one_of};
use super::events;
use super::ledger::Ledger;
use super::search::trace;
use crate::config::MAX_THREADS;
use crate::{Builder, Config, Growth, Idle, Lane, Policy, TaskBuilder, ThreadPool};

pub(super) const NAME: &str = "pool";
pub(super) const LANE_NAMES: [&str; 3] = ["default", "second", "third"];

/// A policy, in a form that can be copied and compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WhenFull {
    Abort,
    Report,
    CallerRuns,
    Discard,
    DiscardOldest,
    NewThread,
    Wait(Duration),
    Handler,
}

impl WhenFull {
    pub(super) fn draw() -> Self {
        use WhenFull::*;
        match below(3) {
            0 => Wait(Duration::MAX),
            _ => {
                let wait = Wait(millis(&[3, 40]));
                one_of(&[
                    Abort,
                    Report,
                    CallerRuns,
                    Discard,
                    DiscardOldest,
                    NewThread,
                    Handler,
                    wait,
                ])
            }
        }
    }

    pub(super) fn policy(self) -> Policy {
        match self {
            Self::Abort => Policy::Abort,
            Self::Report => Policy::AbortWithReport,
            Self::CallerRuns => Policy::CallerRuns,
            Self::Discard => Policy::Discard,
            Self::DiscardOldest => Policy::DiscardOldest,
            Self::NewThread => Policy::NewThread { limit: 1 },
            Self::Wait(timeout) => Policy::Wait(timeout),
            Self::Handler => Policy::from_fn(|_, offer| offer.apply(Policy::CallerRuns)),
        }
    }

    /// Gives one task this policy, and notes that.
    pub(super) fn apply<'a>(
        self,
        ledger: &Ledger,
        id: usize,
        options: TaskBuilder<'a>,
    ) -> TaskBuilder<'a> {
        trace(format_args!("task {id} is under {self:?}"));
        let books = &mut *ledger.books();
        books.may_overflow |= self == Self::NewThread;
        books.entries[id].is_patient = self == Self::Wait(Duration::MAX);
        books.entries[id].may_give_up = self.times_out();
        options.policy(self.policy())
    }

    pub(super) fn times_out(self) -> bool {
        matches!(self, Self::Wait(timeout) if timeout != Duration::MAX)
    }

    /// Whether a call that succeeds has been given a free place.
    pub(super) fn needs_a_place(self) -> bool {
        matches!(self, Self::Abort | Self::Report | Self::Wait(_))
    }
}

/// The settings of the threads, which a reload may change.
#[derive(Clone, Copy, Debug)]
pub(super) struct Live {
    pub(super) core: usize,
    pub(super) max: usize,
    pub(super) keep_alive: Duration,
    pub(super) core_timeout: bool,
}

impl Live {
    pub(super) fn draw() -> Self {
        let max = 1 + below(5);
        Self {
            core: if one_in(3) { max } else { below(max + 1) },
            max,
            keep_alive: millis(&[0, 5, 50, 3_600_000]),
            core_timeout: one_in(4),
        }
    }

    pub(super) fn config(self, lane: LaneLive) -> Config {
        Config {
            core_threads: Some(self.core),
            max_threads: Some(self.max),
            keep_alive: Some(self.keep_alive),
            core_timeout: Some(self.core_timeout),
            queue_capacity: Some(lane.capacity),
            policy: Some(lane.when_full.policy()),
            max_queue_wait: Some(lane.max_queue_wait.unwrap_or(Duration::MAX)),
            target_delay: Some(lane.target_delay.unwrap_or(Duration::MAX)),
            weight: Some(lane.weight),
            max_running: Some(lane.max_running),
            ..Config::default()
        }
    }
}

/// The settings of one lane, which a reload on its handle may change.
#[derive(Clone, Copy, Debug)]
pub(super) struct LaneLive {
    pub(super) capacity: usize,
    pub(super) when_full: WhenFull,
    pub(super) max_queue_wait: Option<Duration>,
    pub(super) target_delay: Option<Duration>,
    pub(super) weight: u32,
    pub(super) max_running: usize,
}

impl LaneLive {
    pub(super) fn draw(plan: Plan) -> Self {
        let is_capped = plan.has_caps && one_in(2);
        Self {
            // Waiters for a long queue are woken in batches.
            capacity: if one_in(24) { 64 } else { one_of(&[0, 0, 1, 2, 4]) },
            when_full: WhenFull::draw(),
            max_queue_wait: (plan.expires && !one_in(3)).then(|| millis(&[2, 30])),
            target_delay: (plan.sheds && !one_in(3)).then(|| millis(&[2, 30, 400])),
            weight: one_of(&[1, 3, 10_000]),
            max_running: if is_capped { 1 + below(2) } else { MAX_THREADS },
        }
    }

    /// How long a task with a handle may queue.
    pub(super) fn longest_wait(self) -> Option<Duration> {
        self.max_queue_wait.into_iter().chain(self.target_delay).min()
    }

    fn lane(self) -> Lane {
        Lane::new()
            .queue_capacity(self.capacity)
            .policy(self.when_full.policy())
            .max_queue_wait(self.max_queue_wait.unwrap_or(Duration::MAX))
            .target_delay(self.target_delay.unwrap_or(Duration::MAX))
            .weight(self.weight)
            .max_running(self.max_running)
    }
}

/// The settings that stay, and the features that the scenario uses.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) growth: Growth,
    pub(super) idle: Idle,
    pub(super) prestart: bool,
    /// How long the start hook and the stop hook take. Without them, no start fails.
    pub(super) hooks: Option<(Duration, Duration)>,
    pub(super) lanes: usize,
    /// Whether a lane may be given a `max_running`. A reload may add it, or lift it.
    pub(super) has_caps: bool,
    pub(super) has_keys: bool,
    /// With `propagate`, a task has its place before its job has been made.
    pub(super) propagates: bool,
    pub(super) has_permits: bool,
    /// Whether most tasks submit another, so that all who hold a cap are often blocked at once.
    pub(super) nests: bool,
    /// Whether a lane may be given a `max_queue_wait`.
    pub(super) expires: bool,
    /// Whether a lane may be given a `target_delay`.
    pub(super) sheds: bool,
    /// The threshold of `on_slow_task`.
    pub(super) slow_after: Option<Duration>,
}

impl Plan {
    pub(super) fn draw() -> Self {
        let is_plain = one_in(3);
        let uses = || !is_plain && one_in(2);
        Self {
            growth: one_of(&[Growth::QueueFirst, Growth::ThreadsFirst]),
            idle: one_of(&[Idle::Adaptive, Idle::Park]),
            prestart: one_in(4),
            hooks: one_in(2).then(|| (millis(&[0, 0, 4]), millis(&[0, 0, 20]))),
            lanes: if uses() { one_of(&[2, 2, 3]) } else { 1 },
            has_caps: uses(),
            has_keys: uses(),
            propagates: one_in(6),
            has_permits: uses(),
            nests: one_in(4),
            expires: one_in(4),
            sheds: uses(),
            slow_after: (uses() && one_in(3)).then(|| millis(&[5, 50])),
        }
    }

    pub(super) fn build(self, live: Live, lanes: &[LaneLive], ledger: &Ledger) -> ThreadPool {
        let mut builder = Builder::new()
            .name(NAME)
            .config(live.config(lanes[0]))
            .growth(self.growth)
            .idle(self.idle)
            .prestart(self.prestart)
            .force_limit(2)
            .on_panic(|_| {});
        for (name, lane) in LANE_NAMES.into_iter().zip(lanes).skip(1) {
            builder = builder.lane(name, lane.lane());
        }
        if self.propagates {
            builder = builder.propagate(|| (), |(), task| task());
        }
        if let Some(threshold) = self.slow_after {
            let ledger = ledger.clone();
            builder = builder.on_slow_task(threshold, move |task| {
                events::reported_as_slow(&mut ledger.books(), task)
            });
        }
        if let Some((starting, stopping)) = self.hooks {
            let (start, stop) = (ledger.clone(), ledger.clone());
            builder = builder
                .on_thread_start(move |thread| {
                    start.take_time(starting);
                    let mut books = start.books();
                    if books.starts_to_fail > 0 {
                        books.starts_to_fail -= 1;
                        books.last_failed_start = Some(books.round);
                        return Err(io::Error::other("a start that was meant to fail"));
                    }
                    books.hooked_threads += 1;
                    events::thread_started(&books, thread.index());
                    Ok(())
                })
                .on_thread_stop(move |_| {
                    stop.take_time(stopping);
                    stop.books().hooked_threads -= 1;
                });
        }
        builder.build().expect("the settings are valid, and no start fails yet")
    }
}
