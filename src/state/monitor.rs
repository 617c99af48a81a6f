//! The inbox and the wake-up of a pool's monitor thread. `pool::monitor` has its work.

use crate::lockfree::stack::Stack;
use crate::sync::{self, AtomicUsize, Deadline, OnceArc, SeqCst, Thread, Weak, fence};
use crate::task::TaskRef;
use crate::util::time::Tick;

/// No thread has been needed yet.
const UNSTARTED: usize = 0;
/// The thread did not start.
const FAILED: usize = 1;
/// The thread will look again at once, or is starting.
const WOKEN: usize = 2;
/// It will look again within a few milliseconds, so it need not be told of routine news.
const TICKING: usize = 3;
const ASLEEP: usize = 4;

/// Something that must be seen to at a certain time.
pub(crate) enum Watched {
    /// A task that has a deadline, and the time at which it expires even if a start excuses it.
    Task(TaskRef, Tick),
    #[cfg_attr(not(feature = "tower"), allow(dead_code))]
    Alarm(Tick, Weak<dyn Alarm>),
}

pub(crate) trait Alarm: Send + Sync {
    /// Is given the time for which it was set, and returns the next, or `NEVER`.
    fn ring(&self, at: Tick) -> Tick;
}

#[derive(Default)]
pub(crate) struct Monitor {
    /// What the thread has not seen yet.
    inbox: Stack<Watched>,
    /// Every access is `SeqCst`.
    state: AtomicUsize,
    thread: OnceArc<Thread>,
}

/// The caller must start the thread, or else call [`Monitor::start_failed`].
#[must_use]
pub(crate) struct MustStart {
    pub(crate) is_first_try: bool,
}

impl Monitor {
    /// Call [`wake_soon`](Self::wake_soon) afterwards.
    pub(crate) fn watch(&self, watched: Watched) {
        self.inbox.push(watched);
    }

    /// Has the thread look, within a tick, at what a `SeqCst` write has just published.
    #[inline]
    pub(crate) fn wake_soon(&self) -> Option<MustStart> {
        // ORDERING: pairs with the fence in `begin_round`. Either we see that the thread may go to
        // sleep, or it sees the news.
        if matches!(self.state.load(SeqCst), WOKEN | TICKING) { None } else { self.wake() }
    }

    pub(crate) fn wake(&self) -> Option<MustStart> {
        // ORDERING: pairs with `begin_round`, so that we see the thread and it sees the news.
        match self.state.swap(WOKEN, SeqCst) {
            before @ (UNSTARTED | FAILED) => {
                return Some(MustStart { is_first_try: before == UNSTARTED });
            }
            WOKEN => {}
            _ => self.thread.get().expect("the thread has begun a round").unpark(),
        }
        None
    }

    pub(crate) fn is_running(&self) -> bool {
        // ORDERING: pairs with `wake`. Either termination sees a monitor that is starting, or that monitor
        // sees the pool's new state.
        self.state.load(SeqCst) >= WOKEN
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.state.load(SeqCst) == FAILED
    }

    pub(crate) fn start_failed(&self) {
        // With nobody to empty it, the inbox would keep every task that has run.
        let is_over = |it: &Watched| matches!(it, Watched::Task(task, _) if task.is_claimed());
        for watched in self.inbox.take_all().into_iter().filter(|it| !is_over(it)) {
            self.inbox.push(watched);
        }
        self.state.store(FAILED, SeqCst);
    }
}

/// # For the thread itself
impl Monitor {
    /// Says whether the coming sleep will last no longer than a tick. Returns what is new to
    /// watch, and whether there has been any other news.
    pub(crate) fn begin_round(&self, ticks: bool) -> (Vec<Watched>, bool) {
        self.thread.get_or_init(sync::current_thread);
        let before = self.state.swap(if ticks { TICKING } else { ASLEEP }, SeqCst);
        // ORDERING: pairs with `wake_soon`.
        fence(SeqCst);
        (self.inbox.take_all(), before == WOKEN)
    }

    pub(crate) fn sleep(&self, until: Deadline) {
        // User code may have used up an unpark during the round, so only the state is a signal.
        while self.state.load(SeqCst) != WOKEN && sync::park(until) {}
    }
}
