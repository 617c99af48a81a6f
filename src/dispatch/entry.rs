//! One call's claim on the pool, from its arrival until its task has ended.

use super::Parts;
use super::share::Charge;
use super::slab::Id;
use crate::error::Cause;
use crate::util::time::Tick;

/// What a caller wants a place for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Task,
    /// To keep for later. It does not count against the target's limit until it is used.
    Permit,
    /// A permit for a tower service, which may have been shed and may never poll again.
    Service,
}

/// How long a caller stays if it finds no place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    /// It joins no line.
    None,
    /// It waits for a thread to start, but not for room.
    ForAStart,
    /// It waits for room, unless the pool has no thread and cannot start one.
    WhileThreadsExist,
    /// It waits until shutdown. Nobody would be told of a refusal.
    Endless,
}

/// What the calling thread holds of the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Caller {
    pub(crate) is_worker: bool,
    /// The innermost task that it is running, if the dispatcher started that.
    pub(crate) turn: Option<Id>,
    /// How many of [`World::resolving`](super::World::resolving) are this thread's.
    pub(crate) resolving: usize,
}

impl Caller {
    /// Whether the pool's other tasks may have to wait for this thread.
    pub(crate) fn is_inside(self) -> bool {
        self != Self::default()
    }
}

/// A call for a place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) flow: Id,
    pub(crate) kind: Kind,
    pub(crate) patience: Patience,
    pub(crate) is_forced: bool,
    /// Whether the caller will poll to learn of a place. If not, its job tells of a refusal.
    pub(crate) is_polled: bool,
    pub(crate) caller: Caller,
}

pub(super) enum State {
    /// In its flow's line, or in its lane's line of services.
    Waiting,
    /// A service that was woken at this time. It holds neither a place nor a spot in the line.
    Called(Tick),
    /// It holds a place. It is queued once it has its job or, under an ordered key, at once.
    Placed,
    /// It wants no place, only a turn in which its caller can run it.
    Guest,
    Running(Turn),
    /// It holds nothing, and stays until its caller has been told.
    Refused(Box<Cause>),
    /// `shutdown_now` has returned it, though its job has yet to come.
    Late,
}

/// A running task's hold on the caps of its key and its lane.
#[derive(Clone, Copy, Debug)]
pub(super) struct Turn {
    pub(super) began: Tick,
    /// False for a guest, which says nothing about how fast the queue drains.
    pub(super) was_queued: bool,
    /// Whether a worker took it from the queue. Only then does it keep its place.
    pub(super) is_active: bool,
    /// The task within which its thread runs it.
    pub(super) outer: Option<Id>,
    /// Each is `None` where it runs on the turn of an outer task.
    pub(super) of_flow: Option<Charge>,
    pub(super) of_lane: Option<Charge>,
}

pub(super) struct Entry<P: Parts> {
    /// It comes after the place, since making it may run user code.
    pub(super) job: Option<P::Job>,
    pub(super) waker: Option<P::Waker>,
    pub(super) state: State,
    pub(super) flow: Id,
    /// Rises with the order of arrival in a line, and then in a queue.
    pub(super) serial: u64,
    pub(super) kind: Kind,
    pub(super) patience: Patience,
    /// Set from a wait in line until the caller has been told of its place.
    pub(super) is_polled: bool,
    /// Whether a running task of its own key submitted it.
    pub(super) is_follow_up: bool,
}

impl<P: Parts> Entry<P> {
    pub(super) fn new(flow: Id, serial: u64, state: State) -> Self {
        Self {
            job: None,
            waker: None,
            state,
            flow,
            serial,
            kind: Kind::Task,
            patience: Patience::None,
            is_polled: false,
            is_follow_up: false,
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting)
    }

    /// Whether it is an accepted task that only needs a turn and a thread.
    pub(super) fn is_queued(&self) -> bool {
        matches!(self.state, State::Placed) && self.job.is_some()
    }
}
