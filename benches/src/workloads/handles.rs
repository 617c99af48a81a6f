//! Throughput where every result is wanted: through join handles, and from async code.

use std::hint::black_box;

use tokio::runtime::{Builder, Runtime};

use super::flood::RATE;
use super::{WORKERS, leak, of_24_bytes, rate, started, timed};
use crate::case::{Entry, Trial};
use crate::metric::Readings;
use crate::pools::{CAPACITY, Pool, Rayon, Ringpool, RustyPool, Task, Threadfin, Tokio};

const IN_FLIGHT: u64 = 64;

/// One thread submits a queue's worth of tasks, keeps their handles, and then joins them all.
pub fn kept() -> Vec<Entry> {
    vec![
        joining::<Ringpool>(|pool| {
            let handles = submit_batch(|index| pool.0.submit(task(index)).expect("refused"));
            handles.map(|handle| handle.join().expect("the task ran")).sum()
        }),
        joining::<Threadfin>(|pool| {
            submit_batch(|index| pool.0.execute(task(index))).map(|handle| handle.join()).sum()
        }),
        joining::<Rayon>(|pool| {
            let replies = submit_batch(|index| with_oneshot(pool, task(index)));
            replies.map(|reply| reply.recv().expect("the task ran")).sum()
        }),
        joining::<RustyPool>(|pool| {
            let handles = submit_batch(|index| pool.0.evaluate(task(index)));
            handles.map(|handle| handle.await_complete()).sum()
        }),
        // The runtime is entered once for the batch, not once for each handle.
        joining::<Tokio>(|pool| {
            pool.0.block_on(async {
                let mut sum = 0;
                for handle in submit_batch(|index| pool.0.spawn_blocking(task(index))) {
                    sum += handle.await.expect("the task ran");
                }
                sum
            })
        }),
    ]
}

/// Submits every task before it yields the first handle.
fn submit_batch<H>(submit: impl Fn(u64) -> H) -> impl Iterator<Item = H> {
    (0..CAPACITY as u64).map(submit).collect::<Vec<_>>().into_iter()
}

/// `batch` returns the sum of its tasks' results.
fn joining<P: Pool>(batch: fn(&P) -> u64) -> Entry {
    Entry::rust(P::NAME, P::ROLE, move |trial| {
        let (pool, _) = started::<P>(WORKERS);
        let expected: u64 = (0..CAPACITY as u64).map(|index| task(index)()).sum();
        let batches = rate(trial.span, |count| {
            timed(|| (0..count).for_each(|_| assert_eq!(batch(pool), expected)))
        });
        Readings::of([(RATE, batches * CAPACITY as f64)])
    })
}

/// Async callers on a tokio runtime with that many threads each await one call after another.
pub fn awaited(runtime_threads: usize) -> Vec<Entry> {
    vec![
        Entry::rust(<Ringpool>::NAME, <Ringpool>::ROLE, move |trial| {
            let (pool, _) = started::<Ringpool>(WORKERS);
            awaiting(runtime_threads, IN_FLIGHT, trial, move |index| async move {
                pool.0.run(task(index)).await.expect("the task ran")
            })
        }),
        Entry::rust(Rayon::NAME, Rayon::ROLE, move |trial| {
            let (pool, _) = started::<Rayon>(WORKERS);
            awaiting(runtime_threads, IN_FLIGHT, trial, move |index| async move {
                with_oneshot(pool, task(index)).await.expect("the task ran")
            })
        }),
        Entry::rust(Tokio::NAME, Tokio::ROLE, move |trial| {
            awaiting(runtime_threads, IN_FLIGHT, trial, |index| async move {
                tokio::task::spawn_blocking(task(index)).await.expect("the task ran")
            })
        }),
    ]
}

/// `call` must give back its argument.
pub fn awaiting<F: Future<Output = u64> + Send>(
    runtime_threads: usize,
    callers: u64,
    trial: Trial,
    call: impl Fn(u64) -> F + Copy + Send + 'static,
) -> Readings {
    let runtime = leak(runtime(runtime_threads));
    let per_caller = rate(trial.span, |each| {
        let caller = move || async move {
            for index in 0..each {
                assert_eq!(call(index).await, index);
            }
        };
        timed(|| {
            runtime.block_on(async {
                let callers: Vec<_> = (0..callers).map(|_| tokio::spawn(caller())).collect();
                for caller in callers {
                    caller.await.expect("the caller finished");
                }
            });
        })
    });
    Readings::of([(RATE, per_caller * callers as f64)])
}

fn runtime(threads: usize) -> Runtime {
    let mut builder =
        if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(threads).max_blocking_threads(WORKERS).build().expect("no runtime")
}

pub fn with_oneshot(pool: &Rayon, task: impl Task<u64>) -> oneshot::Receiver<u64> {
    let (sender, receiver) = oneshot::channel();
    pool.0.spawn(move || _ = sender.send(task()));
    receiver
}

/// Returns `index`.
fn task(index: u64) -> impl Task<u64> {
    let terms = black_box([index, 0, 0]);
    of_24_bytes(move || terms.iter().sum())
}
