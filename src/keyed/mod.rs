//! Tasks that belong to a key: in order for each, and fairly among them.
//!
//! This module only finds a key. The dispatcher has what happens to its tasks.

mod directory;

use std::fmt;
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::api::task_builder::TaskBuilder;
use crate::config::MAX_THREADS;
use crate::pool::Executor;
use crate::pool::desk::Visit;
use crate::pool::handle::cancel_key;
use crate::pool::parts::{Dispatcher, Key, KeyRef};
use crate::sync::Arc;
use directory::Directory;

/// Runs tasks on a pool by key: one at a time and in order for each key, and in parallel across keys.
///
/// Keep it and share it: only tasks that go through one `Keyed`, or its clones, share keys. Dropping
/// it leaves its tasks to run.
///
/// ```
/// use ringpool::{Builder, Keyed};
///
/// let pool = Builder::fixed(4).build()?;
/// let accounts = Keyed::<&str>::new(&pool);
/// let (log, entries) = std::sync::mpsc::channel();
/// for step in ["open", "deposit", "close"] {
///     let log = log.clone();
///     accounts.task("alice").execute(move || _ = log.send(step))?;
/// }
/// assert!(entries.iter().take(3).eq(["open", "deposit", "close"]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// - A key's tasks start in the order of their acceptance, also after a panic or a cancellation. With
///   concurrency 1, each sees all that the one before did.
/// - Keys with work share the threads' time equally. A busy key holds up no other, and holds no thread
///   while it waits.
/// - Each task holds a place in the pool. A key is full once it has as many tasks waiting as there are
///   places still free or, under a target delay, as it could start in time. It is then refused with
///   [`Reason::KeyFull`](crate::Reason::KeyFull). Callers that wait for a full key keep their order, and
///   hold up nobody else.
/// - With concurrency 1, nothing overtakes or leaves a gap unasked: only
///   [`start_by`](TaskBuilder::start_by) expires a task, and every policy but `Wait` and
///   `AbortWithReport` acts as `Abort`.
/// - A key is remembered for a few seconds after its last task. A pool remembers at most 4,096 idle keys.
pub struct Keyed<K> {
    executor: Executor,
    directory: Arc<Directory<K>>,
}

/// What one key is doing. See [`Keyed::busiest`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct KeyStats {
    /// Its tasks that are running.
    pub running: usize,
    /// Its tasks that have been accepted, and have not started.
    pub queued: usize,
    /// Its refusals, for as long as the key has been remembered.
    pub refused: u64,
}

/// How many keys `busiest` reads for each taking of the dispatcher's lock.
const KEYS_PER_VISIT: usize = 64;

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Keyed<K> {
    /// Keys that each run one task at a time, in `executor`'s lane.
    pub fn new(executor: &Executor) -> Self {
        Self::with_concurrency(executor, 1)
    }

    /// Keys that each run up to `tasks` at once. A large number gives fairness among tenants, without
    /// any order.
    ///
    /// # Panics
    /// If `tasks` is 0.
    #[track_caller]
    pub fn with_concurrency(executor: &Executor, tasks: usize) -> Self {
        assert!(tasks > 0, "a key's concurrency must be at least 1");
        let directory = Arc::new(Directory::new(tasks.min(MAX_THREADS)));
        Self { executor: executor.clone(), directory }
    }

    /// Options for one task of `key`. Then give it the task, as with `execute`, `try_run` or `enqueue`.
    ///
    /// # Panics
    /// If the key's `Hash` or `Eq` does. No other caller is harmed.
    pub fn task(&self, key: K) -> TaskBuilder<'_> {
        TaskBuilder::new(&self.executor, Some(self.directory.find_or_add(key)))
    }

    /// Cancels the key's tasks that have not started, and the calls that wait for room under it. Returns
    /// how many there were of both.
    ///
    /// A call that was waiting gets its closure back with [`Reason::Cancelled`](crate::Reason::Cancelled),
    /// or from `run` gives `Cancelled`. Running tasks go on, and later ones are accepted as usual. So a task
    /// that has failed can stop those behind it:
    ///
    /// ```
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    /// let accounts = ringpool::Keyed::new(&pool);
    /// let (own, (fail, has_failed)) = (accounts.clone(), std::sync::mpsc::channel());
    /// let first = accounts.task("alice").submit(move || has_failed.recv().map(|()| own.cancel(&"alice")))?;
    /// let second = accounts.task("alice").submit(|| "must not run")?;
    /// fail.send(())?;
    /// assert_eq!(first.join()?, Ok(1));
    /// assert!(second.join().unwrap_err().is_cancelled());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn cancel(&self, key: &K) -> usize {
        self.directory.find(key).map_or(0, |key| cancel_key(&self.executor, &(key as KeyRef)))
    }

    /// The `n` keys that have lately used the most thread time, running tasks included, the busiest first.
    ///
    /// Use fades over ten times the target delay, or else over two seconds. The call takes time for each
    /// key that is in use or remembered.
    ///
    /// ```
    /// # let pool = ringpool::Builder::fixed(2).build()?;
    /// let tenants = ringpool::Keyed::with_concurrency(&pool, 2);
    /// tenants.task("acme").submit(|| ())?.join()?;
    /// for (tenant, stats) in tenants.busiest(10) {
    ///     println!("{tenant}: {} running, {} queued, {} refused", stats.running, stats.queued, stats.refused);
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn busiest(&self, n: usize) -> Vec<(K, KeyStats)> {
        let (keys, mut found) = (self.directory.keys(), Vec::new());
        let read = |dispatcher: &Dispatcher, key: &Key<K>| {
            let (usage, running, queued) = dispatcher.key_figures(key.flow())?;
            Some((usage, KeyStats { running, queued, refused: key.refused.get() }))
        };
        for keys in keys.chunks(KEYS_PER_VISIT) {
            Visit::to(&self.executor.pool).run(|dispatcher| {
                found.extend(keys.iter().filter_map(|key| Some((key, read(dispatcher, key)?))));
            });
        }
        found.sort_by(|(_, one), (_, other)| {
            other.0.total_cmp(&one.0).then(other.1.queued.cmp(&one.1.queued))
        });
        found.into_iter().take(n).map(|(key, (_, stats))| (key.value.clone(), stats)).collect()
    }
}

impl<K> Clone for Keyed<K> {
    fn clone(&self) -> Self {
        Self { executor: self.executor.clone(), directory: Arc::clone(&self.directory) }
    }
}

impl<K> UnwindSafe for Keyed<K> {}
impl<K> RefUnwindSafe for Keyed<K> {}

impl<K> fmt::Debug for Keyed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed")
            .field("pool", &self.executor.name())
            .field("concurrency", &self.directory.concurrency)
            .finish_non_exhaustive()
    }
}
