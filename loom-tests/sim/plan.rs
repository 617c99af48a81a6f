//! The pool that one scenario uses.

use std::io;
use std::time::Duration;

use super::dice::{below, millis, one_in, one_of};
use super::ledger::Ledger;
use super::oracles;
use crate::{Builder, Config, Growth, Idle, Policy, ThreadPool};

pub(super) const NAME: &str = "pool";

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

    /// Whether a call that succeeds has been given a free place.
    pub(super) fn needs_a_place(self) -> bool {
        matches!(self, Self::Abort | Self::Report | Self::Wait(_))
    }
}

/// The settings that a reload may change.
#[derive(Clone, Copy, Debug)]
pub(super) struct Live {
    pub(super) core: usize,
    pub(super) max: usize,
    pub(super) capacity: usize,
    pub(super) keep_alive: Duration,
    pub(super) core_timeout: bool,
    pub(super) when_full: WhenFull,
}

impl Live {
    pub(super) fn draw() -> Self {
        let max = 1 + below(5);
        Self {
            core: if one_in(3) { max } else { below(max + 1) },
            max,
            // Waiters for a long queue are woken in batches.
            capacity: if one_in(24) { 64 } else { one_of(&[0, 0, 1, 2, 4]) },
            keep_alive: millis(&[0, 5, 50, 3_600_000]),
            core_timeout: one_in(4),
            when_full: WhenFull::draw(),
        }
    }

    pub(super) fn config(self) -> Config {
        Config {
            core_threads: Some(self.core),
            max_threads: Some(self.max),
            queue_capacity: Some(self.capacity),
            keep_alive: Some(self.keep_alive),
            core_timeout: Some(self.core_timeout),
            policy: Some(self.when_full.policy()),
            ..Config::default()
        }
    }
}

/// The settings that stay.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) growth: Growth,
    pub(super) idle: Idle,
    pub(super) prestart: bool,
    pub(super) max_queue_wait: Option<Duration>,
    /// How long the start hook and the stop hook take. Without them, no start fails.
    pub(super) hooks: Option<(Duration, Duration)>,
}

impl Plan {
    pub(super) fn draw() -> Self {
        Self {
            growth: one_of(&[Growth::QueueFirst, Growth::ThreadsFirst]),
            idle: one_of(&[Idle::Adaptive, Idle::Park]),
            prestart: one_in(4),
            max_queue_wait: one_in(4).then(|| millis(&[2, 30])),
            hooks: one_in(2).then(|| (millis(&[0, 0, 4]), millis(&[0, 0, 20]))),
        }
    }

    pub(super) fn build(self, live: Live, ledger: &Ledger) -> ThreadPool {
        let mut builder = Builder::new()
            .name(NAME)
            .config(live.config())
            .growth(self.growth)
            .idle(self.idle)
            .prestart(self.prestart)
            .force_limit(2)
            .on_panic(|_| {});
        if let Some(wait) = self.max_queue_wait {
            builder = builder.max_queue_wait(wait);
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
                    oracles::thread_started(&books, thread.index());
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
