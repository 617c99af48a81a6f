//! The reference model: what a pool does, one step at a time and with no threads.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::stage::Record;
use crate::{Growth, Reason, RunState, Stats};

/// A policy, as plain data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    Abort,
    AbortWithReport,
    /// For so many microseconds. Nothing makes room during a step, so the wait always runs out.
    Wait(u64),
    CallerRuns,
    Discard,
    DiscardOldest,
    NewThread(usize),
    HandlerDeclines,
    HandlerDrops,
    HandlerEvicts,
}

/// How one task is offered.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) has_handle: bool,
    pub(super) rule: Option<Rule>,
    pub(super) forced: bool,
    /// Its `start_by` has passed.
    pub(super) late: bool,
}

/// Core, max and capacity.
pub(super) type Sizes = (usize, usize, usize);

/// What a handle gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Value,
    Panicked,
    Cancelled,
    Discarded,
    Expired,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    Task(usize),
    /// A task that its handle has taken out. Until a worker comes by, the queue still lists it.
    Tombstone {
        of: usize,
        has_place: bool,
    },
}

pub(super) struct Model {
    growth: Growth,
    force_limit: usize,
    rule: Rule,
    state: RunState,
    /// All but `active` and `queued`.
    stats: Stats,
    queue: VecDeque<Entry>,
    on_workers: BTreeSet<usize>,
    on_overflow: BTreeSet<usize>,
    asked_to_stop: BTreeSet<usize>,
    terms: Vec<Terms>,
    pub(super) records: BTreeMap<usize, Record>,
    pub(super) ends: BTreeMap<usize, End>,
}

impl Model {
    pub(super) fn new(sizes: Sizes, growth: Growth, rule: Rule, force_limit: usize) -> Self {
        let (core_threads, max_threads, queue_capacity) = sizes;
        Self {
            growth,
            force_limit,
            rule,
            state: RunState::Running,
            stats: Stats { core_threads, max_threads, queue_capacity, ..Stats::default() },
            queue: VecDeque::new(),
            on_workers: BTreeSet::new(),
            on_overflow: BTreeSet::new(),
            asked_to_stop: BTreeSet::new(),
            terms: Vec::new(),
            records: BTreeMap::new(),
            ends: BTreeMap::new(),
        }
    }

    pub(super) fn state(&self) -> RunState {
        let is_over = self.state > RunState::Running && self.running().is_empty();
        if is_over { RunState::Terminated } else { self.state }
    }

    pub(super) fn stats(&self) -> Stats {
        Stats {
            active: self.on_workers.len(),
            queued: self.queued().len(),
            queue_limit: self.stats.queue_capacity,
            ..self.stats
        }
    }

    pub(super) fn running(&self) -> Vec<usize> {
        self.on_workers.union(&self.on_overflow).copied().collect()
    }

    pub(super) fn queued(&self) -> Vec<usize> {
        let task = |entry: &Entry| if let Entry::Task(id) = *entry { Some(id) } else { None };
        self.queue.iter().filter_map(task).collect()
    }

    /// Places taken.
    pub(super) fn held(&self) -> usize {
        self.on_workers.len() + self.queue.len() - self.freed()
    }

    /// Tombstones that have given up their places.
    pub(super) fn freed(&self) -> usize {
        self.queue.iter().filter(|e| matches!(e, Entry::Tombstone { has_place: false, .. })).count()
    }

    /// Offers the next task. They are numbered from 0.
    pub(super) fn offer(&mut self, terms: Terms) -> Result<(), Reason> {
        let id = self.terms.len();
        self.terms.push(terms);
        self.records.insert(id, Record::default());
        let verdict = self.admit(id, terms);
        if verdict.is_ok() {
            self.stats.accepted += 1;
        } else {
            self.stats.rejected += 1;
            self.record(id).drops += 1;
        }
        self.settle();
        // No worker has reached it, so the monitor does.
        if terms.late && terms.has_handle && self.withdraw(id) {
            self.expires(id);
        }
        verdict
    }

    fn admit(&mut self, id: usize, terms: Terms) -> Result<(), Reason> {
        if self.state > RunState::Running {
            return Err(Reason::ShutDown);
        }
        let Stats { threads, core_threads, max_threads, queue_capacity, .. } = self.stats;
        let has_room = |extra| threads > 0 && self.held() < threads + queue_capacity + extra;
        let prefers_thread = match self.growth {
            Growth::QueueFirst => threads < core_threads,
            Growth::ThreadsFirst => self.on_workers.len() == threads,
        };
        if threads < max_threads && (prefers_thread || !has_room(0)) {
            self.add_threads(1);
            self.start(id);
        } else if has_room(if terms.forced { self.force_limit } else { 0 }) {
            self.queue.push_back(Entry::Task(id));
        } else {
            let usual = if terms.forced { Rule::Abort } else { self.rule };
            let (rule, held) = (terms.rule.unwrap_or(usual), self.held());
            if matches!(rule, Rule::DiscardOldest | Rule::HandlerEvicts) && max_threads > 1 {
                self.compact();
            }
            return if self.held() < held {
                self.admit(id, terms)
            } else {
                self.overload(id, rule)
            };
        }
        Ok(())
    }

    fn overload(&mut self, id: usize, rule: Rule) -> Result<(), Reason> {
        match rule {
            Rule::CallerRuns => self.run_on_caller(id),
            Rule::DiscardOldest | Rule::HandlerEvicts if self.evict() => {
                self.queue.push_back(Entry::Task(id));
            }
            Rule::Discard | Rule::DiscardOldest | Rule::HandlerEvicts => self.discard(id),
            Rule::NewThread(limit) if self.on_overflow.len() < limit => {
                if !self.expires(id) {
                    self.stats.ran_outside += 1;
                    self.record(id).runs += 1;
                    self.on_overflow.insert(id);
                }
            }
            Rule::HandlerDrops => {
                self.stats.returned += 1;
                self.end(id, End::Cancelled);
            }
            _ => return Err(Reason::Full),
        }
        Ok(())
    }

    /// Frees the oldest place in the queue, if that is allowed.
    fn evict(&mut self) -> bool {
        if self.stats.queue_capacity == 0 {
            return false;
        }
        while let Some(&entry @ (Entry::Task(id) | Entry::Tombstone { of: id, .. })) =
            self.queue.front()
        {
            if self.terms[id].forced {
                return false;
            }
            self.queue.pop_front();
            match entry {
                Entry::Task(oldest) => self.discard(oldest),
                Entry::Tombstone { has_place: true, .. } => {}
                Entry::Tombstone { has_place: false, .. } => continue,
            }
            return true;
        }
        false
    }

    pub(super) fn finish(&mut self, id: usize, panics: bool) {
        self.record(id).saw_stop = self.asked_to_stop.contains(&id) || self.state == RunState::Stop;
        self.end(id, if panics { End::Panicked } else { End::Value });
        self.on_overflow.remove(&id);
        if self.on_workers.remove(&id) {
            *if panics { &mut self.stats.panicked } else { &mut self.stats.completed } += 1;
            self.compact();
        }
        self.settle();
    }

    pub(super) fn cancel(&mut self, id: usize) -> bool {
        self.asked_to_stop.insert(id);
        let was_queued = self.withdraw(id);
        if was_queued {
            self.stats.cancelled += 1;
            self.end(id, End::Cancelled);
        }
        was_queued
    }

    /// The task must be queued.
    pub(super) fn join_or_run(&mut self, id: usize) {
        assert!(self.withdraw(id));
        self.run_on_caller(id);
    }

    fn withdraw(&mut self, id: usize) -> bool {
        let has_place = self.freed() >= self.stats.queue_capacity;
        let entry = self.queue.iter_mut().find(|entry| **entry == Entry::Task(id));
        entry.map(|entry| *entry = Entry::Tombstone { of: id, has_place }).is_some()
    }

    /// False if the change is refused.
    /// `real_threads` settles one race. A new worker may clear a tombstone just as the pool counts its
    /// tasks, which then takes that place for a task, and starts a thread for it.
    pub(super) fn reconfigure(
        &mut self,
        sizes: [Option<usize>; 3],
        rule: Option<Rule>,
        real_threads: usize,
    ) -> bool {
        let Stats { core_threads, max_threads, queue_capacity, threads, .. } = self.stats;
        let old = [core_threads, max_threads, queue_capacity];
        let new @ [core, max, capacity] = [0, 1, 2].map(|i| sizes[i].unwrap_or(old[i]));
        if max == 0 || core > max {
            return false;
        }
        self.stats =
            Stats { core_threads: core, max_threads: max, queue_capacity: capacity, ..self.stats };
        self.rule = rule.unwrap_or(self.rule);
        if new != old {
            let wanted = if self.growth == Growth::QueueFirst { core } else { max };
            let has_place =
                |entry: &&Entry| matches!(entry, Entry::Tombstone { has_place: true, .. });
            let (live, dead) = (self.queued().len(), self.queue.iter().filter(has_place).count());
            let needed = real_threads.saturating_sub(threads).clamp(live, live + dead);
            self.add_threads(wanted.saturating_sub(threads).min(needed));
        }
        self.settle();
        true
    }

    pub(super) fn prestart(&mut self) -> usize {
        let started = self.add_threads(self.stats.core_threads.saturating_sub(self.stats.threads));
        self.settle();
        started
    }

    pub(super) fn shutdown(&mut self) {
        self.state = self.state.max(RunState::Shutdown);
        self.settle();
    }

    /// Returns the queue, whose tasks the caller then runs or drops.
    pub(super) fn shutdown_now(&mut self, runs_them: bool) -> Vec<usize> {
        let unrun = self.queued();
        self.state = RunState::Stop;
        self.queue.clear();
        for &id in &unrun {
            self.stats.returned += 1;
            (self.record(id).runs, self.record(id).ran_on_caller) = (runs_them.into(), runs_them);
            self.end(id, if runs_them { End::Value } else { End::Cancelled });
        }
        self.settle();
        unrun
    }

    /// What idle workers do: leave if there are too many, take tasks, and leave after a shutdown.
    fn settle(&mut self) {
        let allowed = self.stats.max_threads.max(self.on_workers.len());
        self.stats.threads = self.stats.threads.min(allowed);
        while self.on_workers.len() < self.stats.threads {
            self.compact();
            match self.queue.pop_front() {
                Some(Entry::Task(id)) => self.start(id),
                Some(Entry::Tombstone { .. }) => {}
                None => break,
            }
        }
        if self.state > RunState::Running {
            self.stats.threads = self.on_workers.len();
        }
    }

    /// What a worker does between tasks, if a tombstone holds a place.
    fn compact(&mut self) {
        if self.queue.iter().any(|entry| matches!(entry, Entry::Tombstone { has_place: true, .. }))
        {
            self.queue.retain(|entry| matches!(entry, Entry::Task(_)));
        }
    }

    fn add_threads(&mut self, wanted: usize) -> usize {
        let started = if self.state == RunState::Running { wanted } else { 0 };
        self.stats.threads += started;
        self.stats.largest_threads = self.stats.largest_threads.max(self.stats.threads);
        started
    }

    fn start(&mut self, id: usize) {
        if !self.expires(id) {
            self.record(id).runs += 1;
            self.on_workers.insert(id);
        }
    }

    fn run_on_caller(&mut self, id: usize) {
        if !self.expires(id) {
            self.stats.ran_outside += 1;
            (self.record(id).runs, self.record(id).ran_on_caller) = (1, true);
            self.end(id, End::Value);
        }
    }

    fn expires(&mut self, id: usize) -> bool {
        if self.terms[id].late {
            self.stats.expired += 1;
            self.end(id, End::Expired);
        }
        self.terms[id].late
    }

    fn discard(&mut self, id: usize) {
        self.stats.discarded += 1;
        self.end(id, End::Discarded);
    }

    fn end(&mut self, id: usize, end: End) {
        self.record(id).drops += 1;
        self.ends.insert(id, end);
    }

    fn record(&mut self, id: usize) -> &mut Record {
        self.records.get_mut(&id).unwrap()
    }
}
