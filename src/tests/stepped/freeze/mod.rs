//! Lock-freedom: a thread is stopped before each of its atomic steps in turn, and the others must
//! carry on.

mod pool;
mod rig;
mod ring;
mod waiters;
mod wake_ups;

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use crate::sync::stepped::{self, Step};
use crate::tests::support::PATIENCE;

/// Where a thread is to be frozen.
#[derive(Clone, Copy, Debug)]
enum Spot {
    /// When it has taken this many steps.
    After(usize),
    Before(Step),
    /// The trap only tells when its thread parks or ends.
    Nowhere,
    /// The trap only tells when its thread parks, ends, or has to wait for a lock.
    NowhereButLocks,
}

/// Freezes one thread, and follows what it does until then. Dropping the trap lets the thread go.
struct Trap {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    spot: Spot,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    steps: usize,
    /// How often the thread has parked or ended.
    rests: usize,
    has_met_a_lock: bool,
    is_frozen: bool,
    is_released: bool,
}

impl Shared {
    fn step(&self, step: Step) {
        let mut state = self.state.lock().unwrap();
        let is_there = match self.spot {
            Spot::After(steps) => state.steps == steps,
            Spot::Before(kind) => step == kind,
            Spot::Nowhere | Spot::NowhereButLocks => false,
        };
        state.steps += 1;
        state.has_met_a_lock |= step == Step::Block;
        if is_there && !state.is_released {
            state.is_frozen = true;
            self.changed.notify_all();
            // If this times out, the test is waiting for a lock that we hold. `release` tells.
            state = self.wait(state, |state| state.is_released);
            state.is_released = true;
        }
        drop(state);
        if matches!((step, self.spot), (Step::Park, _) | (Step::Block, Spot::NowhereButLocks)) {
            self.rest();
        }
    }

    fn rest(&self) {
        self.state.lock().unwrap().rests += 1;
        self.changed.notify_all();
    }

    fn wait<'a>(
        &self,
        state: MutexGuard<'a, State>,
        until: impl Fn(&State) -> bool,
    ) -> MutexGuard<'a, State> {
        self.changed.wait_timeout_while(state, PATIENCE, |state| !until(state)).unwrap().0
    }
}

impl Trap {
    fn new(spot: Spot) -> Self {
        let shared = Shared { spot, state: Mutex::default(), changed: Condvar::new() };
        Self { shared: Arc::new(shared), thread: None }
    }

    /// A task that sets the trap for the thread that runs it.
    fn bait(&self) -> impl FnOnce() + Send + use<> {
        let shared = Arc::clone(&self.shared);
        || stepped::before_each_step(move |step| shared.step(step))
    }

    /// Runs `victim` on a new thread, until that freezes, parks or ends.
    fn spring(spot: Spot, victim: impl FnOnce() + Send + 'static) -> Self {
        let mut trap = Self::new(spot);
        let (bait, shared) = (trap.bait(), Arc::clone(&trap.shared));
        trap.thread = trap.provoke(|| {
            thread::spawn(move || {
                bait();
                victim();
                stepped::remove_hook();
                shared.rest();
            })
        });
        trap
    }

    /// Does what sets the thread going, and waits until it freezes, parks or ends. Does nothing if
    /// it is already frozen.
    fn provoke<R>(&self, action: impl FnOnce() -> R) -> Option<R> {
        let rests = self.state().rests;
        let result = (!self.is_frozen()).then(action)?;
        let is_still = |state: &State| state.is_frozen || state.rests > rests;
        let came_to_rest = is_still(&self.shared.wait(self.state(), is_still));
        assert!(came_to_rest, "the thread neither froze, parked nor ended");
        Some(result)
    }

    fn has_ended(&self) -> bool {
        self.thread.as_ref().is_some_and(JoinHandle::is_finished)
    }

    fn is_frozen(&self) -> bool {
        self.state().is_frozen
    }

    /// Lets the thread go on, and says whether it had been frozen.
    fn release(mut self) -> bool {
        let (was_frozen, gave_up) = self.open();
        assert!(!gave_up, "the others got on only when the frozen thread did");
        if let Some(thread) = self.thread.take() {
            thread.join().unwrap();
        }
        was_frozen
    }

    fn open(&self) -> (bool, bool) {
        let mut state = self.state();
        self.shared.changed.notify_all();
        (state.is_frozen, std::mem::replace(&mut state.is_released, true))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock().unwrap()
    }
}

impl Drop for Trap {
    fn drop(&mut self) {
        self.open();
        if thread::panicking() && self.is_frozen() {
            eprintln!("a thread was frozen {:?}", self.shared.spot);
        }
    }
}

/// Runs `case` with a trap at each step in turn, for as long as it says that the thread got so far.
/// Returns the number of steps.
fn at_each_step(mut case: impl FnMut(Spot) -> bool) -> usize {
    let stride = if cfg!(miri) { 37 } else { 1 };
    let steps = (0..).step_by(stride).take_while(|&steps| case(Spot::After(steps))).count();
    assert!(steps > 0, "the thread took no step");
    steps
}
