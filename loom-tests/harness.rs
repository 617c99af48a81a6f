//! How a model is written and run.
//!
//! A model sets its scene, calls [`race`], and returns what came of it. Loom tries the
//! interleavings from there to [`rest`], or to the end. The outcomes must be exactly those listed.

use std::any::Any;
use std::cell::RefCell;
use std::fmt::Debug;
use std::task::{Context, Poll, Wake, Waker};
use std::{env, panic, process};

use crate::sync::search::{self, Bounds};
use crate::sync::{self, Arc, Tally, Thread, UnsafeCell, weaken};

/// Far more steps than any execution takes. Going over is a livelock, and fails the model.
const MAX_STEPS: usize = 20_000;

thread_local!(static KEPT: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) });

pub(super) struct Model(Bounds);

/// A model with at most this many preemptions and stale loads in one execution.
pub(super) fn model(preemptions: usize, stale_loads: usize) -> Model {
    let by =
        |name| env::var(name).map_or(0, |by| by.parse().expect("it must be a small whole number"));
    let deeper: usize = by("RINGPOOL_LOOM_DEEPER");
    Model(Bounds {
        preemptions: preemptions + deeper + by("RINGPOOL_LOOM_PREEMPTIONS"),
        stale_loads: stale_loads + deeper,
        races_fences: deeper > 0,
        holds_locks: false,
        reclaims: false,
    })
}

impl Model {
    /// Also stops threads just before a `SeqCst` fence. Loom by itself never does, so a later fence
    /// can hide that a write was not yet visible.
    pub(super) fn with_racing_fences(self) -> Self {
        Self(Bounds { races_fences: true, ..self.0 })
    }

    /// Also stops threads while they hold a lock, so that `try_lock` fails. Loom by itself does that
    /// only by chance, and never lets it fail on a stale value.
    pub(super) fn with_held_locks(self) -> Self {
        Self(Bounds { holds_locks: true, ..self.0 })
    }

    /// Runs crossbeam-epoch on loom too. A model that reconfigures a pool must.
    pub(super) fn with_epochs(self) -> Self {
        Self(Bounds { reclaims: true, ..self.0 })
    }

    /// Explores `body`. Fails if it has an outcome that is not `expected`, or misses one that is.
    pub(super) fn reaches<T, const N: usize>(
        self,
        expected: [T; N],
        body: impl Fn() -> T + Copy + Send + Sync + 'static,
    ) where
        T: Debug + PartialEq + Send + Sync + 'static,
    {
        exit_on_panic();
        let outcomes = Arc::new(expected.map(|outcome| (outcome, Tally::new())));
        let tallies = Arc::clone(&outcomes);
        self.search().check(move || {
            let tallies = Arc::clone(&tallies);
            let execution = move || {
                let outcome = body();
                let listed = tallies.iter().find(|(expected, _)| *expected == outcome);
                listed.unwrap_or_else(|| panic!("unexpected outcome: {outcome:?}")).1.bump();
                search::set_branching(false);
            };
            search::begin(self.0);
            sync::run_to_the_end(execution, || drop(KEPT.take()));
        });
        for (outcome, tally) in outcomes.iter() {
            // A weakening counts as caught only if it makes something go wrong.
            assert!(tally.get() > 0 || weaken::is_active(), "never reached: {outcome:?}");
        }
        eprintln!("executions: {}", outcomes.iter().map(|(_, tally)| tally.get()).sum::<u64>());
    }

    /// Explores a `body` that is wrong on purpose. Passes only if loom finds a data race in it.
    pub(super) fn finds_a_data_race(self, body: impl Fn() + Copy + Send + Sync + 'static) {
        static EXECUTIONS: Tally = Tally::new();
        // Loom cannot unwind out of a failed execution, so the verdict is given in the hook.
        panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}\nexecutions: {}", EXECUTIONS.get());
            process::exit(if panic.to_string().contains("Causality violation") { 0 } else { 101 });
        }));
        self.search().check(move || {
            EXECUTIONS.bump();
            search::begin(self.0);
            sync::run_to_the_end(body, || drop(KEPT.take()));
        });
        panic!("the data race was not found");
    }

    /// Overrides each `LOOM_*` variable that could end a search early, as a pass.
    fn search(&self) -> loom::model::Builder {
        let mut search = loom::model::Builder::new();
        search.preemption_bound = Some(self.0.preemptions);
        search.max_branches = MAX_STEPS;
        search.max_duration = None;
        search.max_permutations = None;
        search.checkpoint_file = None;
        search.expect_explicit_explore = true;
        search
    }
}

/// The pool catches panics, and would swallow a failed check inside a task. So any panic ends the
/// process. A task that is meant to panic uses `resume_unwind`, which calls no hook.
fn exit_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(101);
    }));
}

/// The scene is set: from here on, interleavings are explored.
pub(super) fn race() {
    search::set_branching(true);
}

/// Waits until every other thread has blocked or ended. The race, if one was on, is then over.
pub(super) fn rest() {
    sync::await_rest();
    search::set_branching(false);
}

/// Shares `value` until every thread has been joined. Loom does not see the ordering that std's
/// `Arc` gives, so a destructor that ran earlier would seem to race.
pub(super) fn share<T: 'static>(value: T) -> Arc<T> {
    let shared = Arc::new(value);
    KEPT.with_borrow_mut(|kept| kept.push(Box::new(Arc::clone(&shared))));
    shared
}

/// One of a model's own threads.
pub(super) struct Spawned<T> {
    thread: sync::JoinHandle<()>,
    result: std::sync::mpsc::Receiver<T>,
}

/// Runs `body` with `shared` on a new thread.
pub(super) fn spawn<S, T>(shared: &S, body: impl FnOnce(S) -> T + Send + 'static) -> Spawned<T>
where
    S: Clone + Send + 'static,
    T: Send + 'static,
{
    let (shared, (sender, result)) = (shared.clone(), std::sync::mpsc::sync_channel(1));
    let thread = sync::spawn(String::new(), None, move || drop(sender.send(body(shared))));
    Spawned { thread: thread.unwrap(), result }
}

impl<T> Spawned<T> {
    pub(super) fn join(self) -> T {
        self.thread.join().unwrap();
        self.result.try_recv().unwrap()
    }
}

/// A number in plain memory. Loom fails the model if two accesses to it are not ordered.
#[derive(Clone)]
pub(super) struct Plain(Arc<UnsafeCell<u32>>);

// SAFETY: loom runs one thread at a time, and reports each access that could have raced.
unsafe impl Send for Plain {}
// SAFETY: as above.
unsafe impl Sync for Plain {}

impl Plain {
    #[expect(clippy::arc_with_non_send_sync, reason = "`Plain` itself is both")]
    pub(super) fn new() -> Self {
        Self(Arc::new(UnsafeCell::new(0)))
    }

    #[track_caller]
    pub(super) fn bump(&self) {
        // SAFETY: as above.
        self.0.with_mut(|number| unsafe { *number += 1 });
    }

    #[track_caller]
    pub(super) fn get(&self) -> u32 {
        // SAFETY: as above.
        self.0.with(|number| unsafe { *number })
    }

    /// A closure that calls `bump`.
    pub(super) fn task(&self) -> impl FnOnce() + Send + 'static + use<> {
        let plain = self.clone();
        move || plain.bump()
    }
}

/// A waker that unparks the calling thread.
pub(super) fn unparker() -> Waker {
    struct Unparker(Thread);

    impl Wake for Unparker {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    Arc::new(Unparker(sync::current_thread())).into()
}

pub(super) fn poll<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    std::pin::Pin::new(future).poll(&mut Context::from_waker(waker))
}

pub(super) fn block_on<F: Future + Unpin>(mut future: F) -> F::Output {
    loop {
        match poll(&mut future, &unparker()) {
            Poll::Ready(output) => return output,
            Poll::Pending => _ = sync::park(None),
        }
    }
}
