//! A pool on a virtual clock: the shipped dispatcher, with threads that are only numbers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::time::Duration;

use super::Dispatcher;
use crate::dispatch::{Caller, Direct, Effect, Ends, Id, Kind, Patience, Request, Rules, World};
use crate::util::time::Tick;

/// How a caller submits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Call {
    /// It is refused at once, or expires at the target.
    TryRun,
    /// It is refused at once, or runs.
    TryExecute,
    /// It waits for room, and runs.
    Enqueue,
}

/// One call. Times are in milliseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival {
    pub(super) at: f64,
    pub(super) length: f64,
    pub(super) lane: usize,
    /// The key, and its concurrency.
    pub(super) key: Option<(usize, usize)>,
    pub(super) call: Call,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Refused,
    Expired,
    /// It started after waiting so long.
    Ran(f64),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    End(usize),
    Expiry(usize),
    Alarm,
    Arrival(usize),
}

struct Run<'a> {
    dispatcher: Dispatcher,
    rules: &'a Rules,
    arrivals: &'a [Arrival],
    agenda: BinaryHeap<Reverse<(Tick, Due)>>,
    alarm: Tick,
    now: Tick,
    threads: usize,
    running: usize,
    /// Direct tasks: those that are queued, and how many are running.
    ring: VecDeque<usize>,
    direct_running: usize,
    flows: BTreeMap<(usize, usize), Id>,
    /// Each task's entry, while it has one.
    entries: Vec<Option<Id>>,
    fates: Vec<Option<Fate>>,
}

fn millis(time: f64) -> Duration {
    Duration::from_secs_f64(time / 1000.0)
}

/// Each arrival's fate, and the most threads that the pool had.
pub(super) fn play(rules: &Rules, arrivals: &[Arrival]) -> (Vec<Fate>, usize) {
    let due = |(task, it): (usize, &Arrival)| {
        Reverse((Tick::START.after(millis(it.at)), Due::Arrival(task)))
    };
    let mut run = Run {
        dispatcher: Dispatcher::new(rules.clone()),
        rules,
        arrivals,
        agenda: arrivals.iter().enumerate().map(due).collect(),
        alarm: Tick::NEVER,
        now: Tick::START,
        threads: rules.core.max(1),
        running: 0,
        ring: VecDeque::new(),
        direct_running: 0,
        flows: BTreeMap::new(),
        entries: vec![None; arrivals.len()],
        fates: vec![None; arrivals.len()],
    };
    while let Some(Reverse((now, due))) = run.agenda.pop() {
        run.now = now;
        match due {
            Due::Arrival(task) => run.arrive(task),
            Due::End(task) => run.end(task),
            Due::Expiry(task) => run.expire(task),
            Due::Alarm => run.step(|_| ()),
        }
        while run.running < run.threads && run.start() {}
    }
    (run.fates.iter().map(|fate| fate.expect("every task meets a fate")).collect(), run.threads)
}

impl Run<'_> {
    fn step<R>(&mut self, events: impl FnOnce(&mut Dispatcher) -> R) -> R {
        let world = World {
            now: self.now,
            is_running: true,
            started: self.threads,
            starting: 0,
            starts_fail: false,
            direct: Direct { tasks: self.ring.len() + self.direct_running, ..Direct::default() },
            claimed: self.dispatcher.claims() + 1,
            resolving: 0,
        };
        let (result, outlook, effects) = self.dispatcher.step(world, events);
        for effect in effects {
            if let Effect::Release(task) = effect {
                self.entries[task] = None;
                self.ring.push_back(task);
            }
        }
        if outlook.alarm < self.alarm || (self.alarm <= self.now && outlook.alarm != Tick::NEVER) {
            self.alarm = outlook.alarm;
            self.agenda.push(Reverse((outlook.alarm, Due::Alarm)));
        }
        if outlook.wanted > self.threads {
            self.threads = outlook.wanted;
            self.agenda.push(Reverse((self.now, Due::Alarm)));
        }
        result
    }

    fn arrive(&mut self, task: usize) {
        let Arrival { lane, key, call, .. } = self.arrivals[task];
        let flow = match key {
            None => self.dispatcher.unkeyed(lane),
            Some((key, concurrency)) => {
                self.dispatcher.become_managed();
                let known = self.flows.entry((lane, key)).or_default();
                *known = self.dispatcher.keyed(*known, (lane, concurrency), || key);
                *known
            }
        };
        let patience = if call == Call::Enqueue { Patience::Endless } else { Patience::ForAStart };
        let (kind, caller) = (Kind::Task, Caller::default());
        let request = Request { flow, kind, patience, is_forced: false, is_polled: false, caller };
        let id = self.step(|dispatcher| dispatcher.offer(request, |_, _| Some(task)).ok());
        self.entries[task] = id.filter(|_| self.ring.back() != Some(&task));
        let expires = call == Call::TryRun && key.is_none_or(|(_, concurrency)| concurrency > 1);
        match (id, self.rules.lanes[lane].target.filter(|_| expires)) {
            (None, _) => self.fates[task] = Some(Fate::Refused),
            (_, Some(target)) => {
                self.agenda.push(Reverse((self.now.after(target), Due::Expiry(task))))
            }
            _ => {}
        }
    }

    fn start(&mut self) -> bool {
        let direct = self.ring.pop_front().inspect(|_| self.direct_running += 1);
        let held =
            || self.dispatcher.is_managed().then(|| self.step(Dispatcher::next)?.job).flatten();
        let Some(task) = direct.or_else(held) else { return false };
        let Arrival { at, length, .. } = self.arrivals[task];
        self.running += 1;
        self.fates[task] = Some(Fate::Ran(self.now.since(Tick::START).as_secs_f64() * 1000.0 - at));
        self.agenda.push(Reverse((self.now.after(millis(length)), Due::End(task))));
        true
    }

    fn end(&mut self, task: usize) {
        self.running -= 1;
        if let Some(id) = self.entries[task] {
            return self.step(|dispatcher| dispatcher.finish(id, true));
        }
        self.direct_running -= 1;
        let time =
            millis(self.arrivals[task].length).min(self.rules.lanes[0].target.unwrap_or_default());
        self.count_direct(Ends { ran: 1, time, expired: 0 });
    }

    fn expire(&mut self, task: usize) {
        if self.fates[task].is_some() {
            return;
        }
        self.fates[task] = Some(Fate::Expired);
        match self.entries[task] {
            Some(id) => _ = self.step(|dispatcher| dispatcher.expire(id)),
            None => {
                self.ring.retain(|&other| other != task);
                self.count_direct(Ends { expired: 1, ..Ends::default() });
            }
        }
    }

    fn count_direct(&mut self, ends: Ends) {
        self.step(|dispatcher| dispatcher.count_ends(dispatcher.unkeyed(0), ends));
    }
}
