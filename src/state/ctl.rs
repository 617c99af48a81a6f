//! The control word: run state, threads and admitted tasks, changed together by one CAS.
//!
//! ```text
//! | state: 3 | started: 16 | starting: 16 | admitted: 29 |
//! ```
//!
//! A task takes its *permit* by raising `admitted`, and is *in flight* until `Admission` counts it
//! as finished. Threads come and go through the same word, so a decision about a task and
//! a decision about a thread can never cross. `docs/ctl.md` has the argument.
//!
//! One value of `state` says that the pool is running and *managed*. While it stands, only the
//! dispatcher takes permits.

use crate::config::{Growth, Limits, MAX_PLACES, MAX_THREADS};
use crate::dispatch::MAX_WAITERS;
use crate::stats::RunState;
use crate::sync::{AtomicU64, SeqCst};

const THREAD_BITS: u32 = MAX_THREADS.count_ones();
const COUNT_BITS: u32 = 29;
const COUNT_MASK: u64 = (1 << COUNT_BITS) - 1;
const STARTING_SHIFT: u32 = COUNT_BITS;
const STARTED_SHIFT: u32 = STARTING_SHIFT + THREAD_BITS;
const STATE_SHIFT: u32 = STARTED_SHIFT + THREAD_BITS;
const MANAGED: u64 = 7;

// `in_flight` tells a true count from a stale reading by the top bit of the wrapped difference.
const _: () = {
    let most_in_flight = MAX_THREADS + 2 * MAX_PLACES + MAX_WAITERS;
    assert!(most_in_flight + MAX_THREADS < 1 << (COUNT_BITS - 1));
};

/// What becomes of a task that is offered.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admit {
    /// It has a permit, and goes to the queue.
    Queue,
    /// A thread is reserved for it. Its permit comes when that thread has started.
    Start,
    /// There is room, but no thread yet: only one that may still fail to start.
    Pending,
    Full,
    /// The dispatcher decides.
    Managed,
    ShutDown,
}

/// Why a thread wants to leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Leave {
    /// It has had no work, and the pool wants no fewer threads than this.
    Idle { keep: usize },
    /// The pool may have no more threads than this.
    Excess { max: usize },
}

/// Why a thread may not leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stay {
    /// The pool has no more threads than it wants.
    Wanted,
    /// A task in the pool has no other thread.
    Needed,
}

/// One value of the word. Transitions are pure: they return the next value, and change nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Snapshot(u64);

impl Snapshot {
    /// A running pool with no thread, which has given out `admitted`.
    pub(crate) fn running(admitted: u64) -> Self {
        Self(admitted & COUNT_MASK)
    }

    #[inline]
    pub(crate) fn state(self) -> RunState {
        match self.0 >> STATE_SHIFT {
            0 | MANAGED => RunState::Running,
            1 => RunState::Shutdown,
            2 => RunState::Stop,
            3 => RunState::Tidying,
            _ => RunState::Terminated,
        }
    }

    #[inline]
    pub(crate) fn is_running(self) -> bool {
        self.state() == RunState::Running
    }

    #[inline]
    pub(crate) fn is_managed(self) -> bool {
        self.0 >> STATE_SHIFT == MANAGED
    }

    /// Whether it is running, and tasks may take their own permits.
    #[inline]
    pub(crate) fn is_direct(self) -> bool {
        self.0 >> STATE_SHIFT == 0
    }

    /// Threads that take tasks. Only these count as room.
    #[inline]
    pub(crate) fn started(self) -> usize {
        (self.0 >> STARTED_SHIFT) as usize & MAX_THREADS
    }

    /// Threads that count against the maximum but take no task: they are reserved and may yet fail
    /// to start, or have retired and not yet run their stop hook.
    #[inline]
    pub(crate) fn starting(self) -> usize {
        (self.0 >> STARTING_SHIFT) as usize & MAX_THREADS
    }

    #[inline]
    pub(crate) fn threads(self) -> usize {
        self.started() + self.starting()
    }

    /// Permits in flight, given how many tasks have ever `finished`. An older figure for that gives too
    /// many. A figure newer than this snapshot gives too few, but never under 0.
    #[inline]
    pub(crate) fn in_flight(self, finished: u64) -> usize {
        let in_flight = self.0.wrapping_sub(finished) & COUNT_MASK;
        if in_flight > COUNT_MASK / 2 { 0 } else { in_flight as usize }
    }

    /// Permits ever given out, from a figure for `finished` that was read before this snapshot.
    pub(crate) fn admitted(self, finished: u64) -> u64 {
        finished + (self.0.wrapping_sub(finished) & COUNT_MASK)
    }

    /// Decides on one task, when `in_flight` permits are out.
    #[inline]
    pub(crate) fn admit(self, in_flight: usize, limits: Limits, growth: Growth) -> (Self, Admit) {
        if !self.is_direct() {
            return (self, if self.is_managed() { Admit::Managed } else { Admit::ShutDown });
        }
        let thread_first = match growth {
            Growth::QueueFirst => self.threads() < limits.core,
            Growth::ThreadsFirst => self.threads() < limits.max && in_flight >= self.started(),
        };
        if !thread_first && in_flight < self.started() + limits.capacity {
            if self.started() > 0 {
                return (self.with_permits(1), Admit::Queue);
            }
            if self.starting() > 0 {
                return (self, Admit::Pending);
            }
        }
        self.reserve_thread(limits.max).map_or((self, Admit::Full), |next| (next, Admit::Start))
    }

    /// Permits for the dispatcher, room or not, if the pool is running.
    pub(crate) fn claim(self, permits: usize) -> Option<Self> {
        self.is_running().then(|| self.with_permits(permits as u64))
    }

    /// Has a running pool be managed, or direct.
    pub(crate) fn set_managed(self, is_managed: bool) -> Self {
        let state = if is_managed { MANAGED << STATE_SHIFT } else { 0 };
        if self.is_running() { Self(state + (self.0 & ((1 << STATE_SHIFT) - 1))) } else { self }
    }

    /// Whether a thread may be added. After a shutdown an accepted task may still need one, but only a
    /// worker keeps the pool from terminating meanwhile.
    #[inline]
    pub(crate) fn may_grow(self) -> bool {
        self.is_running() || self.started() > 0
    }

    /// Reserves a thread, if the pool may grow and has fewer than `limit`.
    pub(crate) fn reserve_thread(self, limit: usize) -> Option<Self> {
        (self.may_grow() && self.threads() < limit).then(|| Self(self.0 + (1 << STARTING_SHIFT)))
    }

    /// A reserved thread did not start, or a retired one has run its stop hook.
    pub(crate) fn abandon_thread(self) -> Self {
        Self(self.0 - (1 << STARTING_SHIFT))
    }

    /// A reserved thread has started. If it brings a task and the pool is still direct, that task gets
    /// its permit; the second value says so.
    pub(crate) fn confirm_thread(self, with_task: bool) -> (Self, bool) {
        let next = Self(self.abandon_thread().0 + (1 << STARTED_SHIFT));
        if with_task && self.is_direct() { (next.with_permits(1), true) } else { (next, false) }
    }

    /// An idle thread may leave only if every task in the pool has a thread without it. One in
    /// excess may always leave, since at least one other stays. It is `starting` until it is
    /// abandoned.
    pub(crate) fn retire(self, in_flight: usize, why: Leave) -> Result<Self, Stay> {
        match why {
            Leave::Idle { keep: limit } | Leave::Excess { max: limit }
                if self.started() <= limit =>
            {
                Err(Stay::Wanted)
            }
            Leave::Idle { .. } if in_flight >= self.started() => Err(Stay::Needed),
            _ => Ok(Self(self.0 - (1 << STARTED_SHIFT) + (1 << STARTING_SHIFT))),
        }
    }

    /// Moves on to `state`, unless the pool is already there or beyond.
    pub(crate) fn advance(self, state: RunState) -> Self {
        let rest = self.0 & ((1 << STATE_SHIFT) - 1);
        Self(((self.state().max(state) as u64) << STATE_SHIFT) + rest)
    }

    /// Moves on to `Tidying`, if the pool has been shut down and has no thread. As only one caller
    /// can do so, a pool terminates once.
    pub(crate) fn tidy(self) -> Option<Self> {
        let ending = matches!(self.state(), RunState::Shutdown | RunState::Stop);
        (ending && self.threads() == 0).then(|| self.advance(RunState::Tidying))
    }

    #[inline]
    fn with_permits(self, permits: u64) -> Self {
        Self((self.0 & !COUNT_MASK) + (self.0.wrapping_add(permits) & COUNT_MASK))
    }
}

pub(crate) struct Ctl(AtomicU64);

impl Ctl {
    pub(crate) fn new(initial: Snapshot) -> Self {
        Self(AtomicU64::new(initial.0))
    }

    #[inline]
    pub(crate) fn load(&self) -> Snapshot {
        // ORDERING: pairs with `update`. A thread that sees another leave also sees the tasks that
        // it finished. Callers rely on `SeqCst` in place of a fence.
        Snapshot(self.0.load(SeqCst))
    }

    /// Applies `transition` atomically, and returns its verdict. It may be called several times.
    #[inline]
    pub(crate) fn update<V>(&self, mut transition: impl FnMut(Snapshot) -> (Snapshot, V)) -> V {
        let mut current = self.load();
        loop {
            let (next, verdict) = transition(current);
            if next == current {
                return verdict;
            }
            // ORDERING: pairs with `load`, and with itself.
            match self.0.compare_exchange(current.0, next.0, SeqCst, SeqCst) {
                Ok(_) => return verdict,
                Err(actual) => current = Snapshot(actual),
            }
        }
    }

    /// Applies a transition that may decline, and says whether it went through.
    pub(crate) fn try_update(&self, transition: impl Fn(Snapshot) -> Option<Snapshot>) -> bool {
        self.update(|ctl| transition(ctl).map_or((ctl, false), |next| (next, true)))
    }
}
