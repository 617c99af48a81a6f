//! The contenders: ringpool's settings, and what a service would otherwise write.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::Pin;
use std::time::Duration;

use little_loadshedder::{LoadShed, LoadShedResponse};
use ringpool::{Builder, Error, Executor, JoinError, Keyed, Lane, ThreadPool};
use tokio::task::{AbortHandle, spawn_blocking};
use tower::load_shed::error::Overloaded;
use tower::{ServiceBuilder, ServiceExt, service_fn};

use super::THREADS;
use super::log::{Class, Outcome};
use super::traffic::Request;
use crate::case::{Entry, Role, Trial};
use crate::metric::Readings;
use crate::pools::{Adaptive, CAPACITY, Mode};
use crate::workloads::leak;

pub const TARGET_DELAY: Duration = Duration::from_millis(20);

/// Runs a request's task, or does not. Dropping the answer withdraws the request.
pub type Server = Box<dyn Fn(Request) -> Answer + Send + Sync>;
type Answer = Pin<Box<dyn Future<Output = Outcome> + Send>>;

#[derive(Clone, Copy)]
pub struct Contender {
    name: &'static str,
    role: Role,
    new: fn() -> Server,
}

pub const DEFAULT_QUEUE: Contender =
    Contender { name: "default-queue", role: Role::Reference, new: default_queue };
pub const TOWER: Contender = Contender::peer("tower-limit", tower_limit);
pub const LOADSHEDDER: Contender = Contender::peer("little-loadshedder", loadshedder);
pub const TWO_POOLS: Contender = Contender::peer("two-pools", two_pools);
pub const HASHED_POOLS: Contender = Contender::peer("hashed-pools", hashed_pools);

impl Contender {
    pub const fn ringpool(new: fn() -> Server) -> Self {
        Self { name: Adaptive::NAME, role: Role::Subject, new }
    }

    const fn peer(name: &'static str, new: fn() -> Server) -> Self {
        Self { name, role: Role::Peer, new }
    }
}

/// Enters each of the contenders in one scenario.
pub fn entries(
    contenders: &[Contender],
    scenario: impl Fn(fn() -> Server, Trial) -> Readings + Copy + 'static,
) -> Vec<Entry> {
    let entry =
        |&Contender { name, role, new }| Entry::rust(name, role, move |trial| scenario(new, trial));
    contenders.iter().map(entry).collect()
}

pub fn target_delay() -> Server {
    one_pool(Builder::fixed(THREADS).target_delay(TARGET_DELAY))
}

/// It starts with one thread, and may grow to as many as the others have.
pub fn elastic() -> Server {
    one_pool(Builder::new().core_threads(1).max_threads(THREADS).target_delay(TARGET_DELAY))
}

pub fn lanes(watched: Lane, noisy: Lane) -> Server {
    let pool = start(Builder::fixed(THREADS).lane("watched", watched).lane("noisy", noisy));
    let [watched, noisy] = ["watched", "noisy"].map(|name| leak(pool.lane(name).expect("no lane")));
    by_class(watched, noisy)
}

/// Up to `concurrency` tasks of one key run at once.
pub fn keys(concurrency: usize) -> Server {
    by_key(Builder::fixed(THREADS), concurrency)
}

/// Under a target delay, each tenant may use all the threads but one.
pub fn tenants_under_a_target() -> Server {
    by_key(Builder::fixed(THREADS).target_delay(TARGET_DELAY), THREADS - 1)
}

fn by_key(builder: Builder, concurrency: usize) -> Server {
    let keyed = Keyed::<u64>::with_concurrency(start(builder), concurrency);
    Box::new(move |request| answer(keyed.task(request.record.key).try_run(move || request.work())))
}

fn default_queue() -> Server {
    one_pool(Builder::fixed(THREADS))
}

/// Three threads for the watched requests, and one for the others.
fn two_pools() -> Server {
    by_class(start(Builder::fixed(THREADS - 1)), start(Builder::fixed(1)))
}

/// A pool of one thread keeps its keys in order. Together they queue as much as one pool does.
fn hashed_pools() -> Server {
    let pools = [(); THREADS].map(|()| start(Builder::fixed(1).queue_capacity(CAPACITY / THREADS)));
    Box::new(move |request| {
        let mut hasher = DefaultHasher::new();
        request.record.key.hash(&mut hasher);
        try_run(pools[hasher.finish() as usize % THREADS], request)
    })
}

/// The limit is tuned for ordinary tasks: ten in the queue for each thread keep it busy, and wait
/// about as long as under ringpool's target delay.
fn tower_limit() -> Server {
    let layers = ServiceBuilder::new().load_shed().concurrency_limit(11 * THREADS);
    let service = layers.service_fn(blocking);
    Box::new(move |request| {
        let response = service.clone().oneshot(request);
        Box::pin(async {
            match response.await {
                Ok(()) => Outcome::Answered,
                Err(error) if error.is::<Overloaded>() => Outcome::Refused,
                Err(error) => panic!("{error}"),
            }
        })
    })
}

/// The settings that gave it the best goodput. Its target is a mean, where ringpool's is a limit.
/// Half the target would shorten its waits, but leave threads idle once tasks slow down.
fn loadshedder() -> Server {
    const SMOOTHING: f64 = 0.25;
    let service = LoadShed::new(service_fn(blocking), SMOOTHING, TARGET_DELAY);
    Box::new(move |request| {
        let response = service.clone().oneshot(request);
        Box::pin(async {
            match response.await.expect("the task ran") {
                LoadShedResponse::Inner(()) => Outcome::Answered,
                LoadShedResponse::Overload => Outcome::Refused,
            }
        })
    })
}

/// `spawn_blocking`, but a task whose caller has left does not start, just as in ringpool.
async fn blocking(request: Request) -> Result<(), tokio::task::JoinError> {
    struct AbortOnDrop(AbortHandle);

    impl Drop for AbortOnDrop {
        fn drop(&mut self) {
            self.0.abort();
        }
    }

    let task = spawn_blocking(move || request.work());
    let _abort = AbortOnDrop(task.abort_handle());
    task.await
}

fn start(builder: Builder) -> &'static ThreadPool {
    leak(builder.prestart(true).build().expect("no pool"))
}

fn one_pool(builder: Builder) -> Server {
    let pool = start(builder);
    Box::new(move |request| try_run(pool, request))
}

fn by_class(watched: &'static Executor, noisy: &'static Executor) -> Server {
    Box::new(move |request| match request.record.class {
        Class::Watched => try_run(watched, request),
        Class::Noisy => try_run(noisy, request),
    })
}

fn try_run(executor: &Executor, request: Request) -> Answer {
    answer(executor.try_run(move || request.work()))
}

fn answer(run: impl Future<Output = Result<(), Error>> + Send + 'static) -> Answer {
    Box::pin(async {
        match run.await {
            Ok(()) => Outcome::Answered,
            Err(Error::Rejected(_)) => Outcome::Refused,
            Err(Error::Join(JoinError::Expired)) => Outcome::Expired,
            Err(error) => panic!("{error}"),
        }
    })
}
