//! Many tasks from one call: `map`, `scope` and `TaskSet`. Every result is checked.

use std::hint::black_box;
use std::thread;

use crossbeam_channel::bounded;
use pariter::IteratorExt;
use rayon::iter::{ParallelBridge, ParallelIterator};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use super::flood::{RATE, Work};
use super::{WORKERS, leak, rate, started, timed};
use crate::case::{Entry, Role, Trial};
use crate::metric::Readings;
use crate::pools::{Pool, Rayon, Ringpool, Tokio};

/// Calls that each have so many tasks, which compute for so long.
#[derive(Clone, Copy)]
pub struct Batch {
    pub tasks: u64,
    pub micros: u64,
}

impl Batch {
    pub fn map(self) -> Vec<Entry> {
        let items = move || 0..self.tasks;
        vec![
            self.on::<Ringpool>(move |pool, work| {
                in_order(pool.0.map(items(), move |n| work.on(n)).map(Result::unwrap))
            }),
            self.on::<Rayon>(move |pool, work| {
                let bridged = items().enumerate().par_bridge();
                let mut results: Vec<_> =
                    pool.0.install(|| bridged.map(|(index, n)| (index, work.on(n))).collect());
                results.sort_unstable_by_key(|&(index, _)| index);
                in_order(results.into_iter().map(|(_, result)| result))
            }),
            Entry::rust("pariter", Role::Peer, move |trial| {
                self.repeat(trial, |work| {
                    let map = move |n| work.on(n);
                    in_order(items().parallel_map_custom(|it| it.threads(WORKERS), map))
                })
            }),
        ]
    }

    pub fn unordered_map(self) -> Vec<Entry> {
        let items = move || 0..self.tasks;
        vec![
            self.on::<Ringpool>(move |pool, work| {
                pool.0.map(items(), move |n| work.on(n)).unordered().map(Result::unwrap).sum()
            }),
            self.on::<Rayon>(move |pool, work| {
                let results = items().par_bridge().map(|n| work.on(n));
                pool.0.install(|| results.collect::<Vec<_>>()).into_iter().sum()
            }),
        ]
    }

    /// Each task writes its result to an element that it borrows.
    pub fn scope(self) -> Vec<Entry> {
        let filled = move |fill: &dyn Fn(&mut [u64])| {
            let mut results = vec![0; self.tasks as usize];
            fill(&mut results);
            in_order(results.into_iter())
        };
        vec![
            self.on::<Ringpool>(move |pool, work| {
                filled(&|results| {
                    pool.0.scope(|scope| {
                        for (n, result) in (0..).zip(results) {
                            scope.spawn(move || *result = work.on(n));
                        }
                    });
                })
            }),
            self.on::<Rayon>(move |pool, work| {
                filled(&|results| {
                    pool.0.in_place_scope(|scope| {
                        for (n, result) in (0..).zip(results) {
                            scope.spawn(move |_| *result = work.on(n));
                        }
                    });
                })
            }),
        ]
    }

    /// Once `in_flight` tasks have been spawned, each further one waits for a result.
    pub fn task_set(self, in_flight: u64) -> Vec<Entry> {
        // Each step may take a result, and then may spawn a task.
        let steps = move || {
            (0..self.tasks + in_flight)
                .map(move |n| (n >= in_flight, (n < self.tasks).then_some(n)))
        };
        let join_set = move |runtime: &Runtime, spawn: &dyn Fn(&mut JoinSet<u64>, u64)| {
            runtime.block_on(async {
                let (mut set, mut sum) = (JoinSet::new(), 0);
                for (takes, next) in steps() {
                    if takes {
                        sum += set.join_next().await.expect("one is left").expect("it ran");
                    }
                    if let Some(n) = next {
                        spawn(&mut set, n);
                    }
                }
                sum
            })
        };
        vec![
            self.on::<Ringpool>(move |pool, work| {
                let (mut set, mut sum) = (pool.0.task_set(), 0);
                for (takes, next) in steps() {
                    if takes {
                        sum += set.join_next().expect("one is left").expect("it ran");
                    }
                    if let Some(n) = next {
                        set.spawn(move || work.on(n)).expect("refused");
                    }
                }
                sum
            }),
            self.on::<Tokio>(move |pool, work| {
                join_set(&pool.0, &|set, n| _ = set.spawn_blocking(move || work.on(n)))
            }),
            Entry::rust("tokio-async", Role::Peer, move |trial| {
                let runtime = Builder::new_multi_thread().worker_threads(WORKERS).build();
                let runtime = leak(runtime.expect("no runtime"));
                self.repeat(trial, |work| {
                    join_set(runtime, &|set, n| _ = set.spawn(async move { work.on(n) }))
                })
            }),
            Entry::rust("two-channels", Role::Peer, move |trial| {
                let (tasks, queue) = bounded::<Box<dyn FnOnce() -> u64 + Send>>(in_flight as usize);
                let (replies, results) = bounded(in_flight as usize);
                for _ in 0..WORKERS {
                    let (queue, replies) = (queue.clone(), replies.clone());
                    thread::spawn(move || queue.iter().try_for_each(|task| replies.send(task())));
                }
                self.repeat(trial, |work| {
                    let mut sum = 0;
                    for (takes, next) in steps() {
                        if takes {
                            sum += results.recv().expect("the workers live");
                        }
                        if let Some(n) = next {
                            tasks.send(Box::new(move || work.on(n))).expect("the workers live");
                        }
                    }
                    sum
                })
            }),
        ]
    }

    fn on<P: Pool>(self, call: impl Fn(&P, Work) -> u64 + 'static) -> Entry {
        Entry::rust(P::NAME, P::ROLE, move |trial| {
            let (pool, _) = started::<P>(WORKERS);
            self.repeat(trial, |work| call(pool, work))
        })
    }

    /// `call` returns the sum of its tasks' results.
    fn repeat(self, trial: Trial, call: impl Fn(Work) -> u64) -> Readings {
        let (work, sum) = (Work::new(self.micros, trial), (0..self.tasks).sum::<u64>());
        let calls = rate(trial.span, |count| {
            timed(|| (0..count).for_each(|_| assert_eq!(call(black_box(work)), sum)))
        });
        Readings::of([(RATE, calls * self.tasks as f64)])
    }
}

/// Adds up results that must count from zero.
fn in_order(results: impl Iterator<Item = u64>) -> u64 {
    results.zip(0..).inspect(|(result, n)| assert_eq!(result, n)).map(|(result, _)| result).sum()
}
