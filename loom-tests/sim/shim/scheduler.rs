//! One execution: its threads, its virtual clock, and the loop that runs one thread at a time.

use std::cell::RefCell;
use std::time::{Duration, Instant};
use std::{mem, ptr};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use crossbeam_epoch::{Collector, Guard, LocalHandle};
use fastrand::Rng;

use super::local::Locals;
use super::strategy::Strategy;
use crate::sync::Deadline;

const STACK_BYTES: usize = 256 << 10;

/// Far more steps than any execution takes. Going over is a livelock.
const MAX_STEPS: u64 = 2_000_000;

/// What a blocked thread waits for, besides its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// The park token of the thread with this number.
    Token(usize),
    /// The end of the thread with this number.
    End(usize),
    /// The mutex at this address.
    Lock(usize),
    /// The condition variable at this address.
    Notification(usize),
    /// Every other thread to block or end.
    Rest,
    /// Nothing but the deadline.
    Time,
}

/// Why an execution was given up.
#[derive(Debug)]
pub(crate) struct Failure {
    /// The rule that was broken, in the same words each time.
    pub(crate) rule: &'static str,
    pub(crate) detail: String,
}

/// What an execution that ran to its end took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Summary {
    pub(crate) strategy: Strategy,
    pub(crate) steps: u64,
    /// The most threads that were alive at once.
    pub(crate) most_threads: usize,
}

pub(super) struct Record {
    name: String,
    priority: i64,
    has_ended: bool,
    /// `None` while it runs, and once it has ended.
    coroutine: Option<Coroutine<(), (), ()>>,
    /// On the coroutine's own stack. Null until it has begun.
    yielder: *const Yielder<(), ()>,
    pub(super) has_token: bool,
    pub(super) locals: Locals,
    pub(super) farewells: Vec<Box<dyn FnOnce()>>,
}

impl Record {
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }
}

struct World {
    rng: Rng,
    summary: Summary,
    threads: Vec<Record>,
    current: usize,
    /// The current thread is among these, unless it has just blocked.
    runnable: Vec<usize>,
    blocked: Vec<(usize, Wait, Deadline)>,
    time: Instant,
    lulls: u64,
    /// The step at which the current thread must give way.
    gives_way_at: u64,
    /// Whether to pick a thread at the next step.
    must_pick: bool,
    failure: Option<Failure>,
    /// Of this execution's own collector, so that it runs no other execution's destructors.
    epochs: Option<LocalHandle>,
}

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

fn with_world<R>(access: impl FnOnce(&mut World) -> R) -> R {
    WORLD.with_borrow_mut(|world| access(world.as_mut().expect("no execution is running")))
}

impl World {
    fn wake(&mut self, picks: impl Fn(Wait, Deadline) -> bool) {
        self.blocked.retain(|&(number, wait, until)| {
            let is_woken = picks(wait, until);
            if is_woken {
                self.runnable.push(number);
                self.must_pick |= self.summary.strategy.preempts_on_wake();
            }
            !is_woken
        });
    }

    fn set_time(&mut self, time: Instant) {
        self.time = time;
        self.wake(|_, until| until.is_some_and(|until| until <= time));
    }

    fn demote_current(&mut self) {
        self.threads[self.current].priority = -(self.summary.steps as i64);
        self.gives_way_at = self.summary.steps + self.summary.strategy.next_gap(&mut self.rng);
        self.must_pick = true;
    }

    /// Chooses the next thread. With all blocked, that is one that waits for rest, or else the one
    /// with the first deadline. `None` if no thread will ever run again.
    fn pick(&mut self) -> Option<usize> {
        if self.runnable.is_empty() {
            self.lulls += 1;
            self.wake(|wait, _| wait == Wait::Rest);
        }
        if self.runnable.is_empty() {
            self.set_time(self.blocked.iter().filter_map(|&(_, _, until)| until).min()?);
        }
        self.must_pick = false;
        let priority = |number: usize| self.threads[number].priority;
        self.summary.strategy.pick(&self.runnable, priority, &mut self.rng)
    }

    fn stop_current(&mut self) {
        self.runnable.retain(|&number| number != self.current);
    }

    fn describe_blocked(&self) -> String {
        let describe = |&(number, wait, _): &(usize, Wait, Deadline)| {
            let what = match wait {
                Wait::Token(_) => "an unpark".into(),
                Wait::End(other) => format!("the end of thread {other}"),
                Wait::Lock(_) => "a lock".into(),
                Wait::Notification(_) => "a condition variable".into(),
                Wait::Rest => "rest".into(),
                Wait::Time => "the clock".into(),
            };
            format!("{} ({number}) waits for {what}", self.threads[number].name)
        };
        self.blocked.iter().map(describe).collect::<Vec<_>>().join(", ")
    }
}

/// Runs `body` as the first thread, until every thread has ended.
pub(crate) fn execute(seed: u64, body: impl FnOnce() + 'static) -> Result<Summary, Failure> {
    let mut rng = Rng::with_seed(seed);
    let strategy = Strategy::draw(&mut rng);
    WORLD.set(Some(World {
        summary: Summary { strategy, steps: 0, most_threads: 0 },
        gives_way_at: strategy.next_gap(&mut rng),
        rng,
        threads: Vec::new(),
        current: 0,
        runnable: Vec::new(),
        blocked: Vec::new(),
        time: super::epoch(),
        lulls: 0,
        must_pick: false,
        failure: None,
        epochs: Some(Collector::new().register()),
    }));
    add_thread("main".into(), body);
    run_threads();
    if with_world(|world| world.failure.is_none() && world.blocked.is_empty()) {
        // The collector's deferred destructors may take steps, so they too need a thread.
        add_thread("collector".into(), || drop(with_world(|world| world.epochs.take())));
        run_threads();
    }
    let mut world = WORLD.take().expect("it was set above");
    let deadlock = || Failure { rule: "every thread ends", detail: world.describe_blocked() };
    let deadlock = (!world.blocked.is_empty()).then(deadlock);
    let Some(failure) = world.failure.take().or(deadlock) else { return Ok(world.summary) };
    // Unwinding the threads that are left would run the pool's destructors with no scheduler.
    for mut coroutine in world.threads.iter_mut().filter_map(|thread| thread.coroutine.take()) {
        // SAFETY: only this execution's threads point into the stack, and none of them runs again.
        unsafe { coroutine.force_reset() };
        SPARE_STACKS.with_borrow_mut(|stacks| stacks.push(coroutine.into_stack()));
    }
    mem::forget(world);
    Err(failure)
}

fn run_threads() {
    let mut next = with_world(World::pick);
    while let Some(number) = next {
        let mut coroutine = with_world(|world| {
            world.current = number;
            world.threads[number].coroutine.take().expect("a thread that can run has not ended")
        });
        let result = coroutine.resume(());
        next = with_world(|world| {
            if result == CoroutineResult::Yield(()) {
                world.threads[number].coroutine = Some(coroutine);
            } else {
                SPARE_STACKS.with_borrow_mut(|stacks| stacks.push(coroutine.into_stack()));
                world.threads[number].has_ended = true;
                world.stop_current();
                world.wake(|wait, _| wait == Wait::End(number));
            }
            if world.failure.is_some() { None } else { world.pick() }
        });
    }
}

/// Returns the new thread's number.
pub(super) fn add_thread(name: String, body: impl FnOnce() + 'static) -> usize {
    let stack = SPARE_STACKS.with_borrow_mut(Vec::pop);
    let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK_BYTES).expect("out of memory"));
    let coroutine = Coroutine::with_stack(stack, |yielder, ()| {
        with_current(|thread| thread.yielder = yielder);
        body();
    });
    with_world(|world| {
        let number = world.threads.len();
        world.threads.push(Record {
            name,
            priority: world.rng.i64(1..),
            has_ended: false,
            coroutine: Some(coroutine),
            yielder: ptr::null(),
            has_token: false,
            locals: Locals::default(),
            farewells: Vec::new(),
        });
        world.runnable.push(number);
        world.must_pick |= world.summary.strategy.preempts_on_wake();
        let alive = world.runnable.len() + world.blocked.len();
        world.summary.most_threads = world.summary.most_threads.max(alive);
        number
    })
}

/// Returns to `run_threads`, until that picks this thread again.
fn suspend() {
    let yielder = with_current(|thread| thread.yielder);
    // SAFETY: it is the running coroutine's own yielder, which lives until that returns.
    unsafe { &*yielder }.suspend(());
}

/// A point at which another thread may take over.
pub(super) fn step() {
    let (must_pick, steps) = with_world(|world| {
        world.summary.steps += 1;
        if world.summary.steps >= world.gives_way_at {
            world.demote_current();
        }
        (world.must_pick, world.summary.steps)
    });
    if steps > MAX_STEPS {
        fail("no thread runs for ever", format!("{} is still running", thread_name()));
    }
    if must_pick {
        suspend();
    }
}

/// A step of a thread that is waiting for others, and so must not keep them from running.
pub(super) fn give_way() {
    with_world(World::demote_current);
    step();
}

/// Blocks until `wake` is called for `wait`, or the clock reaches `until`.
pub(super) fn block(wait: Wait, until: Deadline) {
    if until.is_none_or(|until| time() < until) {
        with_world(|world| {
            world.stop_current();
            world.blocked.push((world.current, wait, until));
        });
        suspend();
    }
}

pub(super) fn wake(event: Wait) {
    with_world(|world| world.wake(|wait, _| wait == event));
}

pub(super) fn with_thread<R>(number: usize, access: impl FnOnce(&mut Record) -> R) -> R {
    with_world(|world| access(&mut world.threads[number]))
}

pub(super) fn with_current<R>(access: impl FnOnce(&mut Record) -> R) -> R {
    with_world(|world| access(&mut world.threads[world.current]))
}

pub(crate) fn thread_number() -> usize {
    with_world(|world| world.current)
}

pub(crate) fn thread_name() -> String {
    with_current(|thread| thread.name.clone())
}

/// All threads share one handle, so nothing is freed while any of them is pinned.
pub(crate) fn pin() -> Guard {
    step();
    // Pinning may run destructors, which take steps. So the world must not be borrowed.
    let handle = with_world(|world| world.epochs.as_ref().map(ptr::from_ref));
    // SAFETY: the world stays in its place, and keeps the handle, until these threads have ended.
    handle.map_or_else(|| Collector::new().register().pin(), |handle| unsafe { &*handle }.pin())
}

/// Reads the clock without taking a step.
pub(crate) fn time() -> Instant {
    with_world(|world| world.time)
}

/// Moves the clock at once, so that the waits which end race with whatever is running.
pub(crate) fn advance_clock(by: Duration) {
    with_world(|world| world.set_time(world.time + by));
}

/// Blocks for `length`. The clock stops at each deadline on the way, until all threads are blocked.
pub(crate) fn sleep(length: Duration) {
    block(Wait::Time, Some(time() + length));
}

/// Blocks until every other thread has blocked or ended.
pub(crate) fn await_rest() {
    block(Wait::Rest, None);
}

/// How often all threads have been blocked at once.
pub(crate) fn lulls() -> u64 {
    with_world(|world| world.lulls)
}

/// A number below `bound`, from the execution's seed.
pub(crate) fn below(bound: usize) -> usize {
    with_world(|world| world.rng.u32(..bound as u32) as usize)
}

/// Gives the execution up. No thread runs again.
pub(crate) fn fail(rule: &'static str, detail: String) -> ! {
    with_world(|world| world.failure = Some(Failure { rule, detail }));
    suspend();
    unreachable!("a failed execution is not resumed")
}
