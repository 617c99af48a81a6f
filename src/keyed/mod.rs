//! Tasks that belong to a key: in order for each, and fairly among them.
//!
//! This module finds a key's mailbox. `state::mailbox` has what happens there.

mod directory;

use std::fmt;
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::api::task_builder::TaskBuilder;
use crate::config::MAX_THREADS;
use crate::pool::Executor;
use crate::pool::resize::add_key_space;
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
/// - Keys with work take turns, and a key whose tasks run long gets fewer. A busy key holds up no
///   other, and holds no thread while it waits.
/// - Each task holds a place in the pool. A key is full once it has as many tasks waiting as there
///   are places still free, and is then refused with [`Reason::KeyFull`](crate::Reason::KeyFull).
///   Callers that wait for a full key keep their order, and hold up nobody else.
/// - With concurrency 1, nothing overtakes or leaves a gap unasked: only
///   [`start_by`](TaskBuilder::start_by) expires a task, `join_or_run` only waits, and every policy
///   but `Wait` and `AbortWithReport` acts as `Abort`.
/// - An idle key takes no memory. Finding a key takes a short lock. No worker, and no submitter
///   without a key, waits for it.
pub struct Keyed<K> {
    executor: Executor,
    directory: Arc<Directory<K>>,
}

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
        let directory =
            Arc::new(Directory::new(tasks.min(MAX_THREADS), executor.pool.hooks.panics.clone()));
        add_key_space(executor, Arc::downgrade(&directory) as _);
        Self { executor: executor.clone(), directory }
    }

    /// Options for one task of `key`. Then call `execute`, `submit`, `run` or `try_run`.
    ///
    /// # Panics
    /// If the key's `Hash` or `Eq` does. No other caller is harmed.
    pub fn task(&self, key: K) -> TaskBuilder<'_> {
        TaskBuilder::new(&self.executor, Some(self.directory.find(key)))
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
