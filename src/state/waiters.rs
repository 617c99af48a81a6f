//! Who waits for room.
//!
//! A waiter takes its permit from `Admission` *in advance*, as it joins, and may not use it yet. So
//! the one count that newcomers check already leaves room for everybody ahead of them. A waiter is
//! *granted* its permit once the permits in use leave a place for it.

use crate::error::Cause;
use crate::lockfree::signal::{self, Signal};
use crate::lockfree::stack::Stack;
use crate::lockfree::wait_queue::WaitQueue;
use crate::sync::{AcqRel, Arc, AtomicUsize, OnceBox, Relaxed};
use crate::task::{Standing, TaskRef, Timing};

pub(crate) struct Waiters {
    pub(crate) queue: WaitQueue<Waiter>,
    /// Threads that have been granted a permit, and whose unpark has been put off.
    unwoken: Stack<signal::Waiter>,
}

pub(crate) enum Waiter {
    /// A thread or a future that will use the permit itself.
    Caller(Arc<Grant>),
    /// A task that is queued as soon as it is granted its permit, by whoever grants it.
    Task { task: TaskRef, timing: Timing, patience: Patience },
}

/// What a waiter does when a thread fails to start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    /// It waits only for that start, and is refused.
    ForAStart,
    /// It is refused if the pool has no thread at all.
    WhileThreadsExist,
    /// It waits on. Nobody would be told of a refusal.
    Endless,
}

impl Waiter {
    pub(crate) fn has_left(&self) -> bool {
        match self {
            Self::Caller(grant) => grant.is_claimed.load(Relaxed) == 1,
            Self::Task { task, .. } => task.standing() != Some(Standing::Waiting),
        }
    }

    pub(crate) fn patience(&self) -> Patience {
        match self {
            Self::Caller(_) => Patience::WhileThreadsExist,
            Self::Task { patience, .. } => *patience,
        }
    }
}

/// Who a waiting caller is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caller {
    /// One of the pool's workers, or a joiner that holds a lane's slot. It counts as blocked until it
    /// is granted its permit.
    Worker,
    /// The same, and its task belongs to the lane that it waits in, which counts it as blocked too.
    WorkerOfLane,
    /// Any other thread that finds a long queue full. Its unpark may be put off.
    Producer,
    /// A future that will keep the permit for later, which makes it `Reserved`.
    Reserver,
    Other,
}

/// The answer to a waiting caller.
///
/// 1. A giver that [`claim`](Self::claim)s it takes the caller off the count, and fires `answered`.
/// 2. A caller that gives up claims it too. If that fails, it closes `answered`.
/// 3. A permit that was granted goes back by whichever of firing and closing comes second.
pub(crate) struct Grant {
    pub(crate) caller: Caller,
    /// 1 while the caller counts as a blocked worker.
    is_blocked: AtomicUsize,
    is_claimed: AtomicUsize,
    /// 1 while the caller will wake by itself soon.
    wakes_soon: AtomicUsize,
    /// Set before `answered` fires, if the answer is no.
    refusal: OnceBox<Cause>,
    pub(crate) answered: Signal,
}

impl Grant {
    pub(crate) fn new(caller: Caller) -> Self {
        Self {
            caller,
            is_blocked: AtomicUsize::new(usize::from(matches!(
                caller,
                Caller::Worker | Caller::WorkerOfLane
            ))),
            is_claimed: AtomicUsize::new(0),
            wakes_soon: AtomicUsize::new(usize::from(caller == Caller::Producer)),
            refusal: OnceBox::default(),
            answered: Signal::new(),
        }
    }

    pub(crate) fn reserves(&self) -> bool {
        self.caller == Caller::Reserver
    }

    /// True for the first caller only.
    pub(crate) fn claim(&self) -> bool {
        self.is_claimed.swap(1, Relaxed) == 0
    }

    /// True, once, for a worker. Whoever gets that takes it off the count of blocked workers.
    pub(crate) fn take_blocked(&self) -> bool {
        self.is_blocked.swap(0, Relaxed) == 1
    }

    pub(crate) fn set_refusal(&self, cause: &Cause) {
        self.refusal.get_or_init(|| cause.clone());
    }

    /// Meaningful once `answered` has fired.
    pub(crate) fn answer(&self) -> Result<(), Cause> {
        self.refusal.get().cloned().map_or(Ok(()), Err)
    }

    /// The giver calls this after it has fired the signal, and may put off the unpark if it is
    /// true. The caller calls it before it sleeps for good, and then checks the signal.
    pub(crate) fn take_wakes_soon(&self) -> bool {
        // ORDERING: pairs with itself. If the giver is first, the caller sees the signal fired.
        self.wakes_soon.swap(0, AcqRel) == 1
    }
}

impl Waiters {
    pub(crate) fn new() -> Self {
        Self { queue: WaitQueue::new(), unwoken: Stack::default() }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.queue.len()
    }

    pub(crate) fn wake_later(&self, thread: signal::Waiter) {
        self.unwoken.push(thread);
    }

    #[inline]
    pub(crate) fn has_unwoken(&self) -> bool {
        !self.unwoken.is_empty()
    }

    pub(crate) fn wake_unwoken(&self) {
        self.unwoken.take_all().into_iter().for_each(signal::Waiter::wake);
    }
}
