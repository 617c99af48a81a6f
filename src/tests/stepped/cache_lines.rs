//! The cache lines that each operation touches, which must not grow in number with the workers.
//!
//! Every worker is held inside a task, and one thread moves at a time, so no step is retried. Only
//! the stepped atomics are seen. `docs/scaling.md` has the figures, and lists the other writes.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Mutex;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, ThreadId};
use std::time::Duration;

use crate::sync::stepped::{self, Access};
use crate::tests::support::{PATIENCE, Polled, refusal};
use crate::{Builder, Executor, Idle, Reason};

const LINE_BYTES: usize = 64;
const WORKERS: [usize; 3] = [2, 64, 512];
const CAPACITY: usize = 256;
const SUBMITTERS: usize = 4;
/// Enough for every worker to finish a task.
const CALLS: usize = 512;
/// A push or a pop does not look ahead in a ring's last slots, and a ring's size follows the
/// workers. That moves the mean by a part of one load.
const OPTIONAL_LOADS: f64 = 0.5;
/// So long that no worker reports its times, however slowly the test runs.
const TARGET_DELAY: Duration = Duration::from_secs(7 * 24 * 3600);

/// What one thread touched in one operation.
struct Trace {
    thread: ThreadId,
    accesses: Vec<Access>,
}

thread_local!(static ACCESSES: RefCell<Vec<Access>> = const { RefCell::new(Vec::new()) });

impl Trace {
    fn begin() {
        stepped::on_each_access(|access| ACCESSES.with_borrow_mut(|all| all.push(access)));
    }

    fn end() -> Self {
        stepped::remove_access_hook();
        Self { thread: thread::current().id(), accesses: ACCESSES.take() }
    }

    /// The line of each write, or else of each load.
    fn lines(&self, writes: bool) -> impl Iterator<Item = usize> {
        let chosen = self.accesses.iter().filter(move |access| access.writes == writes);
        chosen.map(|access| access.address / LINE_BYTES)
    }
}

/// Means for one operation.
#[derive(Clone, Copy, Debug)]
struct Cost {
    writes: f64,
    /// Those to a line that another thread also wrote during the run.
    shared_writes: f64,
    /// The lines that nearly every such operation writes, whichever thread does it.
    hot_lines: usize,
    loads: f64,
    lines_read: f64,
}

impl Cost {
    fn of(traces: &[Trace], others: &[Trace]) -> Self {
        let mut writers = HashMap::<usize, HashSet<ThreadId>>::new();
        for trace in traces.iter().chain(others) {
            trace
                .lines(true)
                .for_each(|line| _ = writers.entry(line).or_default().insert(trace.thread));
        }
        let mut uses = HashMap::<usize, usize>::new();
        for line in traces.iter().flat_map(|trace| trace.lines(true).collect::<HashSet<_>>()) {
            *uses.entry(line).or_default() += 1;
        }
        let mean = |count: &dyn Fn(&Trace) -> usize| {
            traces.iter().map(count).sum::<usize>() as f64 / traces.len().max(1) as f64
        };
        Self {
            writes: mean(&|trace| trace.lines(true).count()),
            shared_writes: mean(&|trace| {
                trace.lines(true).filter(|line| writers[line].len() > 1).count()
            }),
            hot_lines: uses.values().filter(|&&uses| 10 * uses >= 9 * traces.len()).count(),
            loads: mean(&|trace| trace.lines(false).count()),
            lines_read: mean(&|trace| trace.lines(false).collect::<HashSet<_>>().len()),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Execute,
    Submit,
    /// The pool is full, and each call waits for room.
    Wait,
    Refusal,
    TargetDelay,
}

/// From a task that has begun: what its worker touched since the last, and a way to end the task.
type Arrival = (Trace, Sender<()>);

struct Submitter {
    case: Case,
    executor: Executor,
    arrivals: Sender<Arrival>,
    handles: Vec<Box<dyn Send>>,
}

impl Submitter {
    fn call(&mut self) -> Trace {
        let arrivals = self.arrivals.clone();
        let task = move || {
            let (end, ended) = mpsc::channel();
            if arrivals.send((Trace::end(), end)).is_ok() && ended.recv().is_ok() {
                Trace::begin();
            }
        };
        Trace::begin();
        match self.case {
            Case::Submit => self.handles.push(Box::new(self.executor.submit(task).unwrap())),
            Case::Wait => self.handles.push(Box::new(Polled::pending(self.executor.run(task)))),
            _ => self.executor.execute(task).unwrap(),
        }
        Trace::end()
    }

    fn be_refused(&self) -> Trace {
        Trace::begin();
        assert_eq!(refusal(self.executor.try_execute(|| ())), Some(Reason::Full));
        Trace::end()
    }
}

/// The cost of a call, and that of finishing one task and taking the next.
fn measure(case: Case, workers: usize) -> [Cost; 2] {
    let builder = Builder::fixed(workers).queue_capacity(CAPACITY).idle(Idle::Park).prestart(true);
    let builder =
        if case == Case::TargetDelay { builder.target_delay(TARGET_DELAY) } else { builder };
    let pool = builder.build().unwrap();
    let executor = pool.executor().clone();
    let (arrivals, arrived) = mpsc::channel();
    let mut submitter = Submitter { case, executor, arrivals, handles: Vec::new() };
    let arrived = Mutex::new(arrived);
    let next_arrival = || arrived.lock().unwrap().recv_timeout(PATIENCE).expect("a task begins");

    let mut running = VecDeque::new();
    for _ in 0..workers {
        submitter.call();
        running.push_back(next_arrival().1);
    }
    let backlog = if matches!(case, Case::Wait | Case::Refusal) { CAPACITY } else { 1 };
    (0..backlog).for_each(|_| _ = submitter.call());

    let (mut calls, mut finishes) = (Vec::new(), Vec::new());
    // Under a target, one call in a millisecond gives the dispatcher a step. Of several in a row, most do not.
    let burst = if case == Case::TargetDelay { 4 } else { 1 };
    let mut round = || {
        if case == Case::Refusal {
            return calls.push(submitter.be_refused());
        }
        calls.extend((0..burst).map(|_| submitter.call()));
        for _ in 0..burst {
            running.pop_front().unwrap().send(()).unwrap();
            let (trace, end) = next_arrival();
            finishes.push(trace);
            running.push_back(end);
        }
    };
    for _ in 0..SUBMITTERS {
        thread::scope(|s| _ = s.spawn(|| (0..CALLS / burst / SUBMITTERS).for_each(|_| round())));
    }
    if case == Case::TargetDelay {
        // The clock decides which calls give the dispatcher a step, and those write more.
        let fewest = calls.iter().map(|call| call.lines(true).count()).min();
        calls.retain(|call| Some(call.lines(true).count()) == fewest);
    }
    [Cost::of(&calls, &finishes), Cost::of(&finishes, &calls)]
}

/// Prints the costs, and checks those with many workers against those with two.
///
/// Shared writes are bounded by all the writes with two workers: a striped line is private until
/// there are more threads than stripes, but is written no more often after that. Loads bound
/// the lines read, and unlike them do not depend on where the allocator puts things.
fn check(case: Case, names: &[&str]) {
    let costs = WORKERS.map(|workers| measure(case, workers));
    for (operation, name) in names.iter().enumerate() {
        for (workers, costs) in WORKERS.iter().zip(&costs) {
            let Cost { writes, shared_writes, hot_lines, loads, lines_read } = costs[operation];
            println!(
                "{name:<28} {workers:>3} workers: {writes:5.2} writes, {shared_writes:5.2} shared, \
                 {hot_lines} hot lines, {loads:6.2} loads, {lines_read:5.2} lines read"
            );
        }
    }
    for (operation, name) in names.iter().enumerate() {
        let [few, more @ ..] = costs.map(|costs| costs[operation]);
        assert!(few.loads > 0.0 && (few.writes > 0.0 || case == Case::Refusal), "{name}: {few:?}");
        for many in more {
            let is_level = many.writes <= few.writes && many.loads <= few.loads + OPTIONAL_LOADS;
            assert!(is_level, "{name} grows with the workers, from {few:?} to {many:?}");
        }
    }
}

macro_rules! cases {
    ($($test:ident: $case:ident, $names:expr;)*) => {$(
        #[test]
        #[cfg_attr(miri, ignore = "it starts hundreds of threads")]
        fn $test() {
            check(Case::$case, &$names);
        }
    )*};
}

cases! {
    execute_costs_no_more_with_more_workers: Execute, ["execute", "finish"];
    submit_costs_no_more_with_more_workers: Submit, ["submit", "finish, with a handle"];
    waiting_costs_no_more_with_more_workers: Wait, ["run, which waits", "finish, with a waiter"];
    refusal_costs_no_more_with_more_workers: Refusal, ["refusal"];
    target_delay_costs_no_more_with_more_workers: TargetDelay, ["execute, target delay", "finish, target delay"];
}
