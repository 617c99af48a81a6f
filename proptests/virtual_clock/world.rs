//! Workers, queues and Poisson arrivals as discrete events, around the shipped rules.
//!
//! It calls `DelayLimit`, `Share` and `Mailbox` where a worker or a submitter would. The pool's own
//! overhead takes no time here.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::state::delay::{DelayLimit, Work};
use crate::state::mailbox::{Effect, KeySpace, Mailbox, is_full};
use crate::state::share::{Charge, Clock, Share, pick};
use crate::sync::Tally;
use crate::task::{Job, Timing};
use crate::util::time::Tick;

/// All times are milliseconds.
pub(super) type Ms = f64;

pub(super) const ALWAYS: Range<Ms> = 0.0..Ms::INFINITY;

const CAPACITY: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct LaneSpec {
    pub(super) weight: u32,
    pub(super) max_running: usize,
    /// Only for a pool's sole lane, which can count on every worker.
    pub(super) target_delay: Option<Ms>,
}

pub(super) const PLAIN: LaneSpec =
    LaneSpec { weight: 1, max_running: usize::MAX, target_delay: None };

/// A stream of tasks with handles, whose times are exponential.
#[derive(Clone)]
pub(super) struct Source {
    pub(super) lane: usize,
    /// The work that it offers, as a multiple of what all the workers can do.
    pub(super) load: f64,
    pub(super) mean: Ms,
    pub(super) during: Range<Ms>,
    /// Each task has one of these keys, if there are any.
    pub(super) keys: Range<usize>,
}

impl Source {
    pub(super) fn new(load: f64, mean: Ms) -> Self {
        Self { lane: 0, load, mean, during: ALWAYS, keys: 0..0 }
    }
}

/// What became of one source's tasks.
#[derive(Default)]
pub(super) struct Log {
    /// When each of these arrived.
    pub(super) refused: Vec<Ms>,
    pub(super) expired: Vec<Ms>,
    pub(super) runs: Vec<Run>,
}

#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) arrived: Ms,
    pub(super) started: Ms,
    pub(super) ended: Ms,
}

struct Task {
    source: usize,
    arrived: Ms,
}

enum Entry {
    Task(Task),
    Token(usize),
}

struct Lane {
    spec: LaneSpec,
    queue: VecDeque<Entry>,
    in_flight: usize,
    delay: DelayLimit,
    share: Share,
}

/// The mailbox holds empty jobs, which stand for `tasks`.
struct Key {
    mailbox: Arc<Mailbox>,
    tasks: VecDeque<Task>,
}

struct Space(Tally);

impl KeySpace for Space {
    fn forget(&self, _: &Arc<Mailbox>) {}

    fn mailboxes(&self) -> Vec<Arc<Mailbox>> {
        unreachable!("only a shutdown asks")
    }

    fn mean(&self) -> &Tally {
        &self.0
    }
}

struct Busy {
    lane: usize,
    key: Option<usize>,
    charge: Charge,
    takes: Duration,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival { source: usize },
    End { worker: usize },
}

pub(super) struct World {
    /// How many tasks of one key may run at once.
    pub(super) concurrency: usize,
    /// Tasks that start in this time take so many times as long.
    pub(super) slowdown: (Range<Ms>, f64),
    rng: Rng,
    now: Ms,
    /// By the bits of their times, which sort as the times do.
    events: BinaryHeap<Reverse<(u64, Event)>>,
    workers: Vec<Option<Busy>>,
    idle: Vec<usize>,
    clock: Clock,
    lanes: Vec<Lane>,
    space: Arc<Space>,
    keys: Vec<Option<Key>>,
    sources: Vec<Source>,
    logs: Vec<Log>,
}

fn duration(time: Ms) -> Duration {
    Duration::from_nanos((time * 1e6) as u64)
}

impl World {
    pub(super) fn new(workers: usize, lanes: &[LaneSpec], sources: &[Source]) -> Self {
        let lane = |spec: &LaneSpec| Lane {
            spec: LaneSpec { max_running: spec.max_running.min(workers), ..*spec },
            queue: VecDeque::new(),
            in_flight: 0,
            delay: DelayLimit::new(),
            share: Share::default(),
        };
        let keys = sources.iter().map(|source| source.keys.end).max().unwrap_or(0);
        Self {
            concurrency: 1,
            slowdown: (ALWAYS, 1.0),
            rng: Rng::with_seed(0x5EED),
            now: 0.0,
            events: BinaryHeap::new(),
            workers: (0..workers).map(|_| None).collect(),
            idle: (0..workers).collect(),
            clock: Clock::default(),
            lanes: lanes.iter().map(lane).collect(),
            space: Arc::new(Space(Tally::new())),
            keys: (0..keys).map(|_| None).collect(),
            sources: sources.to_vec(),
            logs: sources.iter().map(|_| Log::default()).collect(),
        }
    }

    /// Gives a log for each source.
    pub(super) fn run(mut self, length: Ms) -> Vec<Log> {
        (0..self.sources.len()).for_each(|source| self.plan_arrival(source));
        while let Some(Reverse((at, event))) = self.events.pop() {
            self.now = Ms::from_bits(at);
            if self.now > length {
                break;
            }
            self.expire();
            match event {
                Event::Arrival { source } => self.arrive(source),
                Event::End { worker } => self.end(worker),
            }
            while !self.idle.is_empty() && self.take_entry() {}
        }
        self.logs
    }

    fn exponential(&mut self, mean: Ms) -> Ms {
        -mean * (1.0 - self.rng.f64()).ln()
    }

    fn plan_arrival(&mut self, source: usize) {
        let Source { load, mean, during, .. } = self.sources[source].clone();
        let gap = self.exponential(mean / load / self.workers.len() as f64);
        let at = self.now.max(during.start) + gap;
        if at < during.end {
            self.events.push(Reverse((at.to_bits(), Event::Arrival { source })));
        }
    }

    /// What the monitor does.
    fn expire(&mut self) {
        let lane = &mut self.lanes[0];
        let Some(target) = lane.spec.target_delay else { return };
        while let Some(&Entry::Task(Task { source, arrived })) = lane.queue.front() {
            if self.now - arrived <= target {
                break;
            }
            lane.queue.pop_front();
            lane.in_flight -= 1;
            self.logs[source].expired.push(arrived);
        }
    }

    fn arrive(&mut self, source: usize) {
        self.plan_arrival(source);
        let Source { lane: id, keys, .. } = self.sources[source].clone();
        let key = (!keys.is_empty()).then(|| self.rng.usize(keys));
        let known = key.and_then(|key| self.keys[key].as_ref());
        let lane = &mut self.lanes[id];
        let places = lane.spec.max_running + lane.delay.limit().min(CAPACITY);
        let free = places.saturating_sub(lane.in_flight);
        if free == 0 || known.is_some_and(|key| is_full(key.mailbox.waiting(), free)) {
            return self.logs[source].refused.push(self.now);
        }
        lane.in_flight += 1;
        let task = Task { source, arrived: self.now };
        let Some(key) = key else { return lane.queue.push_back(Entry::Task(task)) };
        let Key { mailbox, tasks } = self.keys[key].get_or_insert_with(|| Key {
            mailbox: Arc::new(Mailbox::new(self.space.clone(), 0, self.concurrency)),
            tasks: VecDeque::new(),
        });
        tasks.push_back(task);
        let _ = mailbox.add_task();
        let effect =
            mailbox.push(Job::plain::<()>(|| (), Timing::new(Tick::START, Tick::NEVER, false)));
        lane.apply(key, effect);
    }

    /// An idle worker pops an entry, if any could run.
    fn take_entry(&mut self) -> bool {
        let lanes =
            self.lanes.iter().enumerate().map(|(id, lane)| (id, &lane.share, lane.could_run()));
        let Some(id) = pick(&self.clock, lanes) else { return false };
        let lane = &mut self.lanes[id];
        let (Task { source, arrived }, key) = match lane.queue.pop_front().expect("it could run") {
            Entry::Task(task) => (task, None),
            Entry::Token(key) => {
                let Key { mailbox, tasks } = self.keys[key].as_mut().expect("it has a token");
                if !lane.queue.is_empty() && mailbox.skips_turn() {
                    lane.queue.push_back(Entry::Token(key));
                    return true;
                }
                let (job, effect) = mailbox.begin_turn();
                lane.apply(key, effect);
                (job.and_then(|_| tasks.pop_front()).expect("a token has a task"), Some(key))
            }
        };
        assert!(lane.share.enter(Some(lane.spec.max_running)));
        let charge = lane.share.task_started(&self.clock, lane.spec.weight);
        let factor = if self.slowdown.0.contains(&self.now) { self.slowdown.1 } else { 1.0 };
        let takes = self.exponential(self.sources[source].mean * factor);
        let (worker, ended) = (self.idle.pop().expect("one is idle"), self.now + takes);
        self.workers[worker] = Some(Busy { lane: id, key, charge, takes: duration(takes) });
        self.events.push(Reverse((ended.to_bits(), Event::End { worker })));
        self.logs[source].runs.push(Run { arrived, started: self.now, ended });
        true
    }

    fn end(&mut self, worker: usize) {
        let Busy { lane, key, charge, takes } = self.workers[worker].take().expect("it was busy");
        self.idle.push(worker);
        let is_alone = (0..).zip(&self.lanes).all(|(id, other)| id == lane || !other.could_run());
        let lane = &mut self.lanes[lane];
        lane.in_flight -= 1;
        lane.share.task_ended(charge, takes);
        if is_alone {
            lane.share.forgive(&self.clock);
        }
        lane.share.leave();
        if let Some(target) = lane.spec.target_delay {
            let work = Work { tasks: 1.0, seconds: takes.as_secs_f32() };
            let (threads, now) = (self.workers.len() as f32, Tick::START.after(duration(self.now)));
            lane.delay.record(work, duration(target), threads, now, lane.queue.is_empty());
        }
        if let Some(key) = key {
            let mailbox = &self.keys[key].as_ref().expect("it has a task").mailbox;
            mailbox.task_ran(takes);
            let _ = mailbox.remove_task();
            lane.apply(key, mailbox.end_turn());
            if !mailbox.is_in_use() {
                self.keys[key] = None;
            }
        }
    }
}

impl Lane {
    fn could_run(&self) -> bool {
        !self.queue.is_empty() && self.share.running() < self.spec.max_running
    }

    fn apply(&mut self, key: usize, effect: Effect) {
        if effect.token {
            self.queue.push_back(Entry::Token(key));
        }
    }
}
