//! The pools behind one trait. Calls are dispatched statically, so each pool sees the bare closure.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use qubit_executor::{ExecutorService, SubmissionError};
use ringpool::{Idle, Policy};

use crate::case::Role;

/// The queue's size, in every pool that can bound it.
pub const CAPACITY: usize = 1024;

/// `Clone`, because not every pool hands a refused task back.
pub trait Task<T = ()>: FnOnce() -> T + Clone + Send + 'static {}
impl<T, F: FnOnce() -> T + Clone + Send + 'static> Task<T> for F {}

/// The channel on which a peer's task sends its result.
#[derive(Clone, Copy)]
pub enum Reply {
    /// One for each call, which like a join handle serves any number of callers and tasks.
    Fresh,
    /// One for all calls: cheaper, where one caller waits for one task at a time.
    Reused(&'static (Sender<u64>, Receiver<u64>)),
}

pub trait Pool: Send + Sync + 'static {
    const NAME: &str;
    const ROLE: Role = Role::Peer;

    fn new(threads: usize, capacity: usize) -> Self;

    /// Waits for room if need be.
    fn execute(&self, task: impl Task);

    /// False if the pool is full. Pools without a bound keep this default.
    fn try_execute(&self, task: impl Task) -> bool {
        self.execute(task);
        true
    }

    /// Runs the task on the pool and waits for its result.
    fn call(&self, task: impl Task<u64>, reply: Reply) -> u64 {
        let result = match reply {
            Reply::Fresh => {
                let (sender, receiver) = bounded(1);
                self.execute(move || _ = sender.send(task()));
                receiver.recv()
            }
            Reply::Reused(channel) => {
                self.execute(move || _ = channel.0.send(task()));
                channel.1.recv()
            }
        };
        result.expect("the task ran")
    }
}

/// A pool that can start with no threads, and add one whenever a task finds none idle.
pub trait Elastic: Pool {
    /// The nearest that it comes to `Builder::cached`. Peers keep their queues, which only helps.
    fn cached() -> Self;
}

/// The most threads that `Builder::cached` starts.
const CACHED_THREADS: usize = 512;

pub struct Ringpool<M = Adaptive>(pub ringpool::ThreadPool, PhantomData<M>);

/// The settings in which ringpool's entries differ.
pub trait Mode: Send + Sync + 'static {
    const NAME: &str;
    const ROLE: Role = Role::Variant;
    const IDLE: Idle = Idle::Adaptive;
    /// Refuses through `execute` and `Policy::Abort`, rather than through `try_execute`.
    const ABORTS: bool = false;
}

pub struct Adaptive;
pub struct Spin;
pub struct Park;
pub struct Abort;

impl Mode for Adaptive {
    const NAME: &str = "ringpool";
    const ROLE: Role = Role::Subject;
}

impl Mode for Spin {
    const NAME: &str = "ringpool-spin";
    const IDLE: Idle = Idle::Spin;
}

impl Mode for Park {
    const NAME: &str = "ringpool-park";
    const IDLE: Idle = Idle::Park;
}

impl Mode for Abort {
    const NAME: &str = "ringpool-abort";
    const ABORTS: bool = true;
}

impl<M: Mode> Pool for Ringpool<M> {
    const NAME: &str = M::NAME;
    const ROLE: Role = M::ROLE;

    fn new(threads: usize, capacity: usize) -> Self {
        let policy = if M::ABORTS { Policy::Abort } else { Policy::Wait(Duration::MAX) };
        let builder = ringpool::ThreadPool::builder().threads(threads).queue_capacity(capacity);
        Self(builder.idle(M::IDLE).policy(policy).build().expect("no pool"), PhantomData)
    }

    fn execute(&self, task: impl Task) {
        self.0.execute(task).expect("refused");
    }

    fn try_execute(&self, task: impl Task) -> bool {
        if M::ABORTS { self.0.execute(task).is_ok() } else { self.0.try_execute(task).is_ok() }
    }

    fn call(&self, task: impl Task<u64>, _: Reply) -> u64 {
        self.0.submit(task).expect("refused").join().expect("the task ran")
    }
}

impl Elastic for Ringpool {
    fn cached() -> Self {
        let builder = ringpool::Builder::cached().policy(Policy::Wait(Duration::MAX));
        Self(builder.build().expect("no pool"), PhantomData)
    }
}

/// Unbounded.
pub struct Rayon(pub rayon::ThreadPool);

impl Pool for Rayon {
    const NAME: &str = "rayon";

    fn new(threads: usize, _: usize) -> Self {
        Self(rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("no pool"))
    }

    fn execute(&self, task: impl Task) {
        self.0.spawn(task);
    }
}

/// The blocking pool, which is unbounded, of a runtime with no threads of its own.
pub struct Tokio(pub tokio::runtime::Runtime);

impl Pool for Tokio {
    const NAME: &str = "tokio";

    fn new(threads: usize, _: usize) -> Self {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.max_blocking_threads(threads).thread_keep_alive(Duration::from_secs(3600));
        Self(builder.build().expect("no runtime"))
    }

    fn execute(&self, task: impl Task) {
        self.0.spawn_blocking(task);
    }
}

impl Elastic for Tokio {
    fn cached() -> Self {
        Self::new(CACHED_THREADS, CAPACITY)
    }
}

/// Unbounded.
pub struct Threadpool(threadpool::ThreadPool);

impl Pool for Threadpool {
    const NAME: &str = "threadpool";

    fn new(threads: usize, _: usize) -> Self {
        Self(threadpool::ThreadPool::new(threads))
    }

    fn execute(&self, task: impl Task) {
        self.0.execute(task);
    }
}

/// Unbounded.
pub struct RustyPool(pub rusty_pool::ThreadPool);

impl Pool for RustyPool {
    const NAME: &str = "rusty_pool";

    fn new(threads: usize, _: usize) -> Self {
        Self(rusty_pool::Builder::new().core_size(threads).max_size(threads).build())
    }

    fn execute(&self, task: impl Task) {
        self.0.execute(task);
    }
}

impl Elastic for RustyPool {
    fn cached() -> Self {
        Self(rusty_pool::Builder::new().core_size(0).max_size(CACHED_THREADS).build())
    }
}

pub struct Threadfin(pub threadfin::ThreadPool);

impl Pool for Threadfin {
    const NAME: &str = "threadfin";

    fn new(threads: usize, capacity: usize) -> Self {
        Self(threadfin::builder().size(threads).queue_limit(capacity).build())
    }

    fn execute(&self, task: impl Task) {
        self.0.execute(task);
    }

    fn try_execute(&self, task: impl Task) -> bool {
        self.0.try_execute(task).is_ok()
    }
}

impl Elastic for Threadfin {
    fn cached() -> Self {
        Self(threadfin::builder().size(0..=CACHED_THREADS).queue_limit(CAPACITY).build())
    }
}

/// The pool that `qubit-thread-pool` recommends for a fixed number of threads.
pub struct Qubit(qubit_thread_pool::FixedThreadPool);

impl Pool for Qubit {
    const NAME: &str = "qubit";

    fn new(threads: usize, capacity: usize) -> Self {
        let builder = qubit_thread_pool::FixedThreadPool::builder();
        Self(builder.pool_size(threads).queue_capacity(capacity).build().expect("no pool"))
    }

    /// It cannot wait for room, and leaves retrying to the caller.
    fn execute(&self, task: impl Task) {
        while !self.try_execute(task.clone()) {
            thread::yield_now();
        }
    }

    fn try_execute(&self, task: impl Task) -> bool {
        let mut task = Some(task);
        let result = self.0.submit(move || {
            task.take().expect("it runs once")();
            Ok::<(), Infallible>(())
        });
        match result {
            Ok(()) => true,
            Err(SubmissionError::Saturated) => false,
            Err(error) => panic!("{error}"),
        }
    }
}

/// Plain threads on a bounded crossbeam channel.
pub struct Crossbeam(Sender<Box<dyn FnOnce() + Send>>);

impl Pool for Crossbeam {
    const NAME: &str = "crossbeam";

    fn new(threads: usize, capacity: usize) -> Self {
        let (sender, receiver) = bounded::<Box<dyn FnOnce() + Send>>(capacity);
        for _ in 0..threads {
            let tasks = receiver.clone();
            thread::spawn(move || tasks.iter().for_each(|task| task()));
        }
        Self(sender)
    }

    fn execute(&self, task: impl Task) {
        self.0.send(Box::new(task)).expect("the workers live");
    }

    fn try_execute(&self, task: impl Task) -> bool {
        self.0.try_send(Box::new(task)).is_ok()
    }
}
