//! Single cases with exact answers: what `rules` leaves open, and what `grid` holds only roughly.

mod books;
mod deadlocks;
mod direct_places;
mod growth;
mod measurements;
mod refusals;
mod services;
mod shortcuts;
mod turns;

use std::cell::Cell;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use super::Dispatcher;
use crate::config::Growth;
use crate::dispatch::{
    Caller, Declined, Direct, Effect, Ends, Figures, Id, Kind, LaneRules, Outlook, Patience,
    Request, Rules, Target, Wait, World,
};
use crate::error::Cause;
use crate::util::time::Tick;
use Told::{Cancelled, Forgot, Refused, Released, Woke};

const LANE: LaneRules = LaneRules { capacity: 100, cap: usize::MAX, weight: 1, target: None };
const TIMED: LaneRules = LaneRules { target: Some(millis(100)), ..LANE };

/// The places that the world keeps for the dispatcher.
const CLAIMED: usize = 1000;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn at(count: u64) -> Tick {
    Tick::START.after(millis(count))
}

fn room(capacity: usize) -> LaneRules {
    LaneRules { capacity, ..LANE }
}

fn rules(max: usize, lanes: &[LaneRules]) -> Rules {
    let (growth, key_memory) = (Growth::QueueFirst, millis(5000));
    Rules { core: 1, max, growth, force_limit: 3, key_memory, lanes: lanes.to_vec() }
}

fn call(flow: Id, kind: Kind, patience: Patience) -> Request {
    let (is_polled, caller) = (kind != Kind::Task, Caller::default());
    Request { flow, kind, patience, is_forced: false, is_polled, caller }
}

fn worker_in(task: Id) -> Caller {
    Caller { is_worker: true, turn: Some(task), resolving: 0 }
}

#[track_caller]
fn assert_near(seen: f64, expected: f64, tolerance: f64) {
    assert!((seen / expected - 1.0).abs() <= tolerance, "{seen} is not about {expected}");
}

/// An effect, with the number of its call or key.
#[derive(Debug, PartialEq)]
enum Told {
    Released(usize),
    Woke(usize),
    Refused(usize),
    Cancelled(usize),
    Forgot(usize),
}

/// A dispatcher whose world changes only as the test says. Calls are numbered from 0.
struct Pool {
    dispatcher: Dispatcher,
    world: World,
    calls: usize,
    told: Vec<Told>,
}

impl Pool {
    fn direct(started: usize, max: usize, lanes: &[LaneRules]) -> Self {
        let world = World {
            now: Tick::START,
            is_running: true,
            started,
            starting: 0,
            starts_fail: false,
            direct: Direct::default(),
            claimed: CLAIMED,
            resolving: 0,
        };
        Self { dispatcher: Dispatcher::new(rules(max, lanes)), world, calls: 0, told: Vec::new() }
    }

    fn managed(started: usize, max: usize, lanes: &[LaneRules]) -> Self {
        let mut pool = Self::direct(started, max, lanes);
        pool.dispatcher.become_managed();
        pool
    }

    fn step<R>(&mut self, events: impl FnOnce(&mut Dispatcher) -> R) -> (R, Outlook) {
        let (result, outlook, effects) = self.dispatcher.step(self.world, events);
        self.told.extend(effects.into_iter().filter_map(|effect| match effect {
            Effect::Release(call) => Some(Released(call)),
            Effect::Wake(call, _) => Some(Woke(call)),
            Effect::Refuse(call, _) => Some(Refused(call)),
            Effect::Cancel(call, _) => Some(Cancelled(call)),
            Effect::Forget(key) => Some(Forgot(key)),
            _ => None,
        }));
        (result, outlook)
    }

    fn with<R>(&mut self, events: impl FnOnce(&mut Dispatcher) -> R) -> R {
        self.step(events).0
    }

    fn outlook(&mut self) -> Outlook {
        self.step(|_| ()).1
    }

    fn pass(&mut self, time: u64) -> Outlook {
        self.world.now = self.world.now.after(millis(time));
        self.outlook()
    }

    /// The effects since the last call.
    fn told(&mut self) -> Vec<Told> {
        self.outlook();
        std::mem::take(&mut self.told)
    }

    fn figures(&mut self, lane: usize) -> Figures {
        self.with(|it| it.figures().nth(lane).unwrap())
    }

    fn plain(&self, lane: usize) -> Id {
        self.dispatcher.unkeyed(lane)
    }

    fn key(&mut self, key: usize, concurrency: usize) -> Id {
        self.with(|it| it.keyed(Id::default(), (0, concurrency), || key))
    }

    /// A task comes with its job, and a caller that polls leaves its waker.
    fn offer(&mut self, request: Request) -> Result<Id, Declined> {
        let number = self.calls;
        self.calls += 1;
        self.with(|it| {
            let id = it.offer(request, |_, _| (!request.is_polled).then_some(number))?;
            request.is_polled.then(|| it.poll(id, &mut Some(number)));
            Ok(id)
        })
    }

    fn try_add(&mut self, flow: Id) -> Result<Id, Declined> {
        self.offer(call(flow, Kind::Task, Patience::None))
    }

    /// Each call gets a place, or waits for one.
    fn ask<const N: usize>(&mut self, flow: Id, kind: Kind) -> [Id; N] {
        [(); N].map(|()| self.offer(call(flow, kind, Patience::Endless)).unwrap())
    }

    fn add<const N: usize>(&mut self, flow: Id) -> [Id; N] {
        self.ask(flow, Kind::Task)
    }

    fn start(&mut self) -> Id {
        self.with(Dispatcher::next).unwrap().id
    }

    fn run(&mut self, flow: Id) -> Id {
        self.add::<1>(flow);
        self.start()
    }

    fn finish(&mut self, id: Id) {
        self.with(|it| it.finish(id, true));
    }

    /// Starts and ends so many tasks in turn, and gives their entries.
    fn order<const N: usize>(&mut self, each: u64) -> [Id; N] {
        [(); N].map(|()| {
            let id = self.start();
            self.pass(each);
            self.finish(id);
            id
        })
    }

    fn block(&mut self, caller: Caller, target: Target) -> Outlook {
        let sleeper = Some((0, Rc::new(Cell::new(Some(target)))));
        self.step(|it| it.block(Wait { sleeper, caller, target, is_timed: false })).1
    }

    /// Whether a thread that blocks for room in a full flow is refused for it.
    fn deadlocks(&mut self, caller: Caller, flow: Id) -> bool {
        let request = Request { caller, ..call(flow, Kind::Task, Patience::Endless) };
        let id = self.offer(request).unwrap();
        assert!(!self.dispatcher.has_place(id));
        self.block(caller, Target::Room(id));
        self.told() == [Refused(self.calls - 1)]
    }
}
