//! Floods in which some tasks must not overlap: ordered keys, and lanes capped at one thread.
//!
//! Each contender is a [`Pool`] that gives its tasks to the keys or lanes in turn.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::thread;

use crossbeam_channel::{Sender, bounded, unbounded};
use ringpool::{Executor, Keyed, Lane};

use super::flood::flood;
use super::service::cost::{build, next_turn, waiting};
use super::{WORKERS, leak};
use crate::case::{Entry, Role};
use crate::pools::{Adaptive, CAPACITY, Crossbeam, Mode, Pool, Task};

pub fn keys<const KEYS: usize>(micros: u64) -> Vec<Entry> {
    vec![
        entry::<Keys<KEYS>>(micros),
        entry::<Channels<KEYS>>(micros),
        entry::<LockedMap<KEYS>>(micros),
    ]
}

pub fn lanes(micros: u64) -> Vec<Entry> {
    vec![entry::<CappedLanes>(micros), entry::<Channels<WORKERS>>(micros)]
}

fn entry<P: Pool>(micros: u64) -> Entry {
    Entry::rust(P::NAME, P::ROLE, move |trial| {
        flood(leak(P::new(WORKERS, CAPACITY)), 1, micros, trial)
    })
}

struct Keys<const KEYS: usize>(Keyed<usize>);

impl<const KEYS: usize> Pool for Keys<KEYS> {
    const NAME: &str = Adaptive::NAME;
    const ROLE: Role = Role::Subject;

    fn new(threads: usize, capacity: usize) -> Self {
        Self(Keyed::new(build(waiting(threads, capacity))))
    }

    fn execute(&self, task: impl Task) {
        self.0.task(next_turn() % KEYS).execute(task).expect("refused");
    }
}

struct CappedLanes([Executor; 2]);

impl Pool for CappedLanes {
    const NAME: &str = Adaptive::NAME;
    const ROLE: Role = Role::Subject;

    fn new(threads: usize, capacity: usize) -> Self {
        let capped = || Lane::new().max_running(1);
        let pool = build(waiting(threads, capacity).lane("a", capped()).lane("b", capped()));
        Self(["a", "b"].map(|name| pool.lane(name).expect("no lane")))
    }

    fn execute(&self, task: impl Task) {
        self.0[next_turn() % 2].execute(task).expect("refused");
    }
}

/// Each thread has a channel, and each key always goes to the same one.
struct Channels<const KEYS: usize>(Vec<Crossbeam>);

impl<const KEYS: usize> Pool for Channels<KEYS> {
    const NAME: &str = "channels";

    fn new(threads: usize, capacity: usize) -> Self {
        Self((0..threads).map(|_| Crossbeam::new(1, capacity)).collect())
    }

    fn execute(&self, task: impl Task) {
        self.0[next_turn() % KEYS % self.0.len()].execute(task);
    }
}

type Queues = Mutex<HashMap<usize, VecDeque<Box<dyn FnOnce() + Send>>>>;

/// A queue for each busy key behind one lock, and a channel of the keys that could run.
struct LockedMap<const KEYS: usize> {
    queues: &'static Queues,
    ready: Sender<usize>,
    /// Holds a unit for each task, and so bounds them.
    places: Sender<()>,
}

impl<const KEYS: usize> Pool for LockedMap<KEYS> {
    const NAME: &str = "locked-map";

    fn new(threads: usize, capacity: usize) -> Self {
        let queues = leak(Queues::default());
        let ((ready, keys), (places, taken)) = (unbounded(), bounded(capacity));
        for _ in 0..threads {
            let (ready, keys, taken) = (ready.clone(), keys.clone(), taken.clone());
            thread::spawn(move || {
                for key in keys {
                    let task = queues.lock().unwrap().get_mut(&key).and_then(VecDeque::pop_front);
                    task.expect("a ready key has a task")();
                    taken.recv().expect("the task had a place");
                    let mut queues = queues.lock().unwrap();
                    if queues[&key].is_empty() {
                        queues.remove(&key);
                    } else {
                        drop(queues);
                        ready.send(key).expect("the workers live");
                    }
                }
            });
        }
        Self { queues, ready, places }
    }

    fn execute(&self, task: impl Task) {
        let (key, task) = (next_turn() % KEYS, Box::new(task));
        self.places.send(()).expect("the workers live");
        let mut queues = self.queues.lock().unwrap();
        match queues.entry(key) {
            Occupied(busy) => busy.into_mut().push_back(task),
            Vacant(idle) => {
                idle.insert(VecDeque::new()).push_back(task);
                drop(queues);
                self.ready.send(key).expect("the workers live");
            }
        }
    }
}
