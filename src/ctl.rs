//! The control word: run state, threads and admitted tasks, changed together by one CAS.
//!
//! ```text
//! | state: 3 | started: 16 | starting: 16 | admitted: 29 |
//! ```
//!
//! Every task takes a *ticket* by raising `admitted`, and holds a *place* until it is counted as
//! finished, elsewhere. Threads come and go through the same word, so a decision about a task and
//! a decision about a thread can never cross. `docs/ctl.md` has the argument.

use std::fmt;

use crate::sync::{AtomicU64, SeqCst};

/// The most threads that a pool can have.
pub(crate) const MAX_THREADS: usize = (1 << THREAD_BITS) - 1;

/// The largest queue capacity, and the largest allowance for forced tasks.
pub(crate) const MAX_PLACES: usize = 1 << 24;

const THREAD_BITS: u32 = 16;
const TICKET_BITS: u32 = 29;
const TICKET_MASK: u64 = (1 << TICKET_BITS) - 1;
const STARTING_SHIFT: u32 = TICKET_BITS;
const STARTED_SHIFT: u32 = STARTING_SHIFT + THREAD_BITS;
const STATE_SHIFT: u32 = STARTED_SHIFT + THREAD_BITS;

// `held` tells a true count from a stale reading by the top bit of the wrapped difference.
const _: () = assert!(MAX_THREADS + 2 * MAX_PLACES < 1 << (TICKET_BITS - 1));

/// Where a pool is in its life. It only moves forward, and may skip `Shutdown` or `Stop`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RunState {
    /// Accepts tasks and runs them.
    Running,
    /// Refuses new tasks, and runs those it has accepted.
    Shutdown,
    /// Has given back its queue, and asks running tasks to stop.
    Stop,
    /// Has no task or thread left, and is running its `on_terminated` hook.
    Tidying,
    /// Is done.
    Terminated,
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Shutdown => "shutdown",
            Self::Stop => "stop",
            Self::Tidying => "tidying",
            Self::Terminated => "terminated",
        })
    }
}

/// Whether a busy pool first queues a task or first adds a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Growth {
    /// Java's order: a new core thread, the queue, a new thread up to the maximum, the policy.
    #[default]
    QueueFirst,
    /// Tomcat's order: an idle thread, a new thread up to the maximum, the queue, the policy.
    ThreadsFirst,
}

/// The sizes that a transition must respect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) core: usize,
    pub(crate) max: usize,
    pub(crate) capacity: usize,
}

/// What becomes of a task that is offered.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admit {
    /// It has a ticket, and goes to the queue.
    Queue,
    /// A thread is reserved for it. Its ticket comes when that thread has started.
    Start,
    /// There is room, but no thread yet: only one that may still fail to start.
    Pending,
    Full,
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
    /// A running pool with no thread, which has given out `tickets`.
    pub(crate) fn running(tickets: u64) -> Self {
        Self(tickets & TICKET_MASK)
    }

    #[inline]
    pub(crate) fn state(self) -> RunState {
        match self.0 >> STATE_SHIFT {
            0 => RunState::Running,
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

    /// Threads that take tasks. Only these count as room.
    #[inline]
    pub(crate) fn started(self) -> usize {
        (self.0 >> STARTED_SHIFT) as usize & MAX_THREADS
    }

    /// Threads that are reserved, and may yet fail to start.
    #[inline]
    pub(crate) fn starting(self) -> usize {
        (self.0 >> STARTING_SHIFT) as usize & MAX_THREADS
    }

    #[inline]
    pub(crate) fn threads(self) -> usize {
        self.started() + self.starting()
    }

    /// Places taken, given how many tasks have ever `finished`. An older figure for that gives too
    /// many. A figure newer than this snapshot gives too few, but never under 0.
    #[inline]
    pub(crate) fn held(self, finished: u64) -> usize {
        let held = self.0.wrapping_sub(finished) & TICKET_MASK;
        if held > TICKET_MASK / 2 { 0 } else { held as usize }
    }

    /// Tickets ever given out, from a figure for `finished` that was read before this snapshot.
    pub(crate) fn tickets(self, finished: u64) -> u64 {
        finished + (self.0.wrapping_sub(finished) & TICKET_MASK)
    }

    /// How many more tasks `admit` would take, in the queue or on new threads.
    pub(crate) fn room(self, held: usize, limits: Limits) -> usize {
        let threads = self.started().max(limits.max.saturating_sub(self.starting()));
        (threads + limits.capacity).saturating_sub(held)
    }

    /// Decides on one task, when `held` places are taken.
    #[inline]
    pub(crate) fn admit(self, held: usize, limits: Limits, growth: Growth) -> (Self, Admit) {
        if !self.is_running() {
            return (self, Admit::ShutDown);
        }
        let thread_first = match growth {
            Growth::QueueFirst => self.threads() < limits.core,
            Growth::ThreadsFirst => self.threads() < limits.max && held >= self.started(),
        };
        if !thread_first && held < self.started() + limits.capacity {
            if self.started() > 0 {
                return (self.with_ticket(), Admit::Queue);
            }
            if self.starting() > 0 {
                return (self, Admit::Pending);
            }
        }
        self.reserve_thread(limits.max).map_or((self, Admit::Full), |next| (next, Admit::Start))
    }

    /// Reserves a thread, if the pool is running and has fewer than `limit`.
    pub(crate) fn reserve_thread(self, limit: usize) -> Option<Self> {
        (self.is_running() && self.threads() < limit).then(|| Self(self.0 + (1 << STARTING_SHIFT)))
    }

    /// A reserved thread did not start.
    pub(crate) fn abandon_thread(self) -> Self {
        Self(self.0 - (1 << STARTING_SHIFT))
    }

    /// A reserved thread has started. If it brings a task and the pool still runs, that task gets
    /// its ticket; the second value says so.
    pub(crate) fn confirm_thread(self, with_task: bool) -> (Self, bool) {
        let next = Self(self.abandon_thread().0 + (1 << STARTED_SHIFT));
        if with_task && self.is_running() { (next.with_ticket(), true) } else { (next, false) }
    }

    /// An idle thread may leave only if every task in the pool has a thread without it. One in
    /// excess may always leave, since at least one other stays.
    pub(crate) fn retire(self, held: usize, why: Leave) -> Result<Self, Stay> {
        match why {
            Leave::Idle { keep: limit } | Leave::Excess { max: limit }
                if self.started() <= limit =>
            {
                Err(Stay::Wanted)
            }
            Leave::Idle { .. } if held >= self.started() => Err(Stay::Needed),
            _ => Ok(Self(self.0 - (1 << STARTED_SHIFT))),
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
    fn with_ticket(self) -> Self {
        Self((self.0 & !TICKET_MASK) + (self.0.wrapping_add(1) & TICKET_MASK))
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
        // it finished.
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
            // Loom cannot tell its failure from `Acquire`: there a failed exchange always reads the
            // newest value.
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
