//! Calls from async code, through a bounded number of places.
//!
//! To time another way of calling the pool, add an entry to [`Calls::run`]. If the baseline's
//! library lacks the call, leave the entry out under the `baseline` feature.

use std::num::NonZero;

use ringpool::ThreadPool;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tower::{Service, ServiceBuilder, ServiceExt};

use super::flood::Work;
use super::handles::{awaiting, with_oneshot};
use super::{WORKERS, leak, started};
use crate::case::{Entry, Role};
use crate::pools::{Adaptive, Mode, Pool, Rayon, Tokio};

/// Callers on a runtime of one thread each await one call after another.
#[derive(Clone, Copy)]
pub struct Calls {
    pub callers: u64,
    /// How many tasks may be running or queued.
    pub places: usize,
    /// How long each task computes.
    pub micros: u64,
}

impl Calls {
    pub fn run(self) -> Vec<Entry> {
        vec![
            self.on_ringpool(Adaptive::NAME, Role::Subject, |pool, work, n| async move {
                pool.run(move || work.on(n)).await.expect("the task ran")
            }),
            #[cfg(not(feature = "baseline"))]
            self.with_worker_local(),
            #[cfg(not(feature = "baseline"))]
            self.on_ringpool("ringpool-enqueue", Role::Variant, |pool, work, n| async move {
                let accepted = pool.enqueue(move || work.on(n)).await.expect("it is running");
                accepted.await.expect("the task ran")
            }),
            self.behind_a_semaphore(
                Tokio::NAME,
                || (),
                |(), work, n| async move {
                    spawn_blocking(move || work.on(n)).await.expect("the task ran")
                },
            ),
            self.behind_a_semaphore(
                Rayon::NAME,
                || started::<Rayon>(WORKERS).0,
                |pool, work, n| async move {
                    with_oneshot(pool, move || work.on(n)).await.expect("the task ran")
                },
            ),
            self.behind_a_semaphore(
                "affinitypool",
                || leak(affinitypool::Threadpool::new(WORKERS)),
                |pool, work, n| pool.spawn(move || work.on(n)),
            ),
            self.behind_a_semaphore(
                "blocking",
                || blocking::set_max_blocking_threads(NonZero::new(WORKERS).expect("not zero")),
                |(), work, n| blocking::unblock(move || work.on(n)),
            ),
        ]
    }

    /// Each call goes to a fresh clone of a tower service, as in a server.
    pub fn service(self) -> Vec<Entry> {
        vec![
            self.on_service(Adaptive::NAME, Role::Subject, move |work| {
                self.pool().service(move |n| work.on(n))
            }),
            self.on_service("tower-limit", Role::Peer, move |work| {
                let limit = ServiceBuilder::new().concurrency_limit(self.places);
                limit.service_fn(move |n| spawn_blocking(move || work.on(n)))
            }),
        ]
    }

    /// Each task counts itself in its worker's state.
    #[cfg(not(feature = "baseline"))]
    fn with_worker_local(self) -> Entry {
        let calls = leak(ringpool::WorkerLocal::<u64, ()>::new(|| Ok(0)));
        self.on_ringpool("ringpool-local", Role::Variant, move |pool, work, n| async move {
            let task = calls.bind(move |calls| {
                *calls += 1;
                Ok(work.on(n))
            });
            pool.run(task).await.expect("the task ran").expect("the state opened")
        })
    }

    fn pool(self) -> &'static ThreadPool {
        let builder = ringpool::Builder::fixed(WORKERS).queue_capacity(self.places - WORKERS);
        leak(builder.prestart(true).build().expect("no pool"))
    }

    fn on_ringpool<F: Future<Output = u64> + Send>(
        self,
        name: &'static str,
        role: Role,
        call: impl Fn(&'static ThreadPool, Work, u64) -> F + Copy + Send + 'static,
    ) -> Entry {
        Entry::rust(name, role, move |trial| {
            let (pool, work) = (self.pool(), Work::new(self.micros, trial));
            awaiting(1, self.callers, trial, move |n| call(pool, work, n))
        })
    }

    /// The peers have no bound of their own.
    fn behind_a_semaphore<P: Copy + Send + 'static, F: Future<Output = u64> + Send>(
        self,
        name: &'static str,
        new: fn() -> P,
        call: impl Fn(P, Work, u64) -> F + Copy + Send + 'static,
    ) -> Entry {
        Entry::rust(name, Role::Peer, move |trial| {
            let (pool, work) = (new(), Work::new(self.micros, trial));
            let places = leak(Semaphore::new(self.places));
            awaiting(1, self.callers, trial, move |n| async move {
                let _place = places.acquire().await.expect("it is never closed");
                call(pool, work, n).await
            })
        })
    }

    fn on_service<S>(
        self,
        name: &'static str,
        role: Role,
        new: impl Fn(Work) -> S + 'static,
    ) -> Entry
    where
        S: Service<u64, Response = u64, Error: std::fmt::Debug, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        Entry::rust(name, role, move |trial| {
            let service = leak(new(Work::new(self.micros, trial)));
            awaiting(1, self.callers, trial, move |n| async move {
                service.clone().oneshot(n).await.expect("the task ran")
            })
        })
    }
}
