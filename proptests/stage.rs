//! Numbered tasks that run until a script ends them, so that a pool comes to rest after each step.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, ThreadId};

use crate::tests::support::fail;
use crate::{Task, current};

/// Dropping it ends every task, so declare it after the pool.
pub(super) struct Stage(Arc<Mutex<State>>);

struct State {
    script: ThreadId,
    is_over: bool,
    /// Each is told whether to panic as it ends.
    running: BTreeMap<usize, mpsc::Sender<bool>>,
    records: BTreeMap<usize, Record>,
}

/// What has happened to one closure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Record {
    pub(super) runs: usize,
    pub(super) drops: usize,
    pub(super) ran_on_caller: bool,
    /// Whether it had been asked to stop when it ended.
    pub(super) saw_stop: bool,
}

impl Stage {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(State {
            script: thread::current().id(),
            is_over: false,
            running: BTreeMap::new(),
            records: BTreeMap::new(),
        })))
    }

    /// A task that returns `id`: at once on the script's thread, and elsewhere when it is ended.
    pub(super) fn task(&self, id: usize) -> impl FnOnce() -> usize + Send + use<> {
        self.0.lock().unwrap().records.insert(id, Record::default());
        let actor = Actor { state: Arc::clone(&self.0), id };
        move || actor.act()
    }

    pub(super) fn end(&self, id: usize, panics: bool) {
        let cue = self.0.lock().unwrap().running.remove(&id).expect("it is running");
        cue.send(panics).unwrap();
    }

    /// Runs a task that its pool has given back, and says which it was.
    pub(super) fn identify(&self, task: Task) -> usize {
        let before = self.records();
        task.run();
        let is_it = |(id, record): &(usize, Record)| record.ran_on_caller && before[id].runs == 0;
        self.records().into_iter().find(is_it).expect("the task has run").0
    }

    pub(super) fn running(&self) -> Vec<usize> {
        self.0.lock().unwrap().running.keys().copied().collect()
    }

    pub(super) fn records(&self) -> BTreeMap<usize, Record> {
        self.0.lock().unwrap().records.clone()
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let mut state = self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        state.is_over = true;
        state.running.clear();
    }
}

struct Actor {
    state: Arc<Mutex<State>>,
    id: usize,
}

impl Actor {
    fn act(self) -> usize {
        let (cue, cues) = mpsc::channel();
        let mut state = self.state.lock().unwrap();
        let on_caller = state.script == thread::current().id();
        if on_caller || state.is_over {
            drop(cue);
        } else {
            state.running.insert(self.id, cue);
        }
        drop(state);
        self.record(|record| (record.runs, record.ran_on_caller) = (record.runs + 1, on_caller));
        let panics = cues.recv().unwrap_or(false);
        self.record(|record| record.saw_stop = current::stop_requested());
        if panics {
            fail("as scripted");
        }
        self.id
    }

    fn record(&self, change: impl FnOnce(&mut Record)) {
        change(self.state.lock().unwrap().records.entry(self.id).or_default());
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        self.record(|record| record.drops += 1);
    }
}
