//! State for each worker. All that a pool does for it is to hold a [`Keeper`] on each of its threads.

mod store;

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::sync::Arc;
pub(crate) use store::Keeper;
use store::{Generation, Loan};

/// A value for each worker, such as a database connection, that is opened at its first use.
///
/// The handle is cheap to clone, is `Send` and `Sync`, and works with any pool. A value never leaves
/// the thread that opened it, so it need not be `Send`.
///
/// ```
/// use std::fs::File;
/// use std::io::{Read, Seek, SeekFrom};
/// use ringpool::{Builder, WorkerLocal};
///
/// let pool = Builder::fixed(4).build()?;
/// let manifest = WorkerLocal::new(|| File::open("Cargo.toml"));
/// let word = pool.submit(manifest.bind(|file| {
///     let mut word = [0; 7];
///     file.seek(SeekFrom::Start(1))?;
///     file.read_exact(&mut word)?;
///     Ok(word)
/// }))?;
/// assert_eq!(&word.join()??, b"package");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # When a value is dropped
///
/// A value is always dropped on its own thread:
///
/// - at once, if the closure that is using it panics;
/// - when its worker ends, before [`on_thread_stop`](crate::Builder::on_thread_stop), and so before
///   the pool has terminated;
/// - after [`reset`](Self::reset), or once the last handle has gone, when its worker next uses any
///   `WorkerLocal`. No worker is woken for that;
/// - at the end of the call, on a thread that is no pool's worker.
///
/// A panic in a value's destructor is caught. On a worker it goes to the pool's
/// [`on_panic`](crate::Builder::on_panic).
#[doc(alias = "ThreadLocal")]
pub struct WorkerLocal<S, E> {
    shared: Arc<Shared<S, E>>,
}

struct Shared<S, E> {
    open: Box<dyn Fn() -> Result<S, E> + Send + Sync>,
    generation: Arc<Generation>,
}

impl<S: 'static, E: 'static> WorkerLocal<S, E> {
    /// Makes a handle. Each thread calls `open` when it first needs a value.
    pub fn new(open: impl Fn() -> Result<S, E> + Send + Sync + 'static) -> Self {
        Self { shared: Arc::new(Shared { open: Box::new(open), generation: Generation::first() }) }
    }

    /// Calls `f` with this thread's value. Once a worker has one, this takes no lock and allocates
    /// nothing.
    ///
    /// A nested call gets a second value, which the worker keeps for later nested calls.
    ///
    /// # Errors
    /// The error of `open`, which the next call tries again. Or that of `f`, after which the value
    /// is kept.
    pub fn with<T>(&self, f: impl FnOnce(&mut S) -> Result<T, E>) -> Result<T, E> {
        let mut loan = Loan::take(&self.shared.generation);
        let value = match &mut loan.value {
            Some(value) => value,
            none => none.insert(Box::new((self.shared.open)()?)),
        };
        let result = f(value.downcast_mut().expect("one handle's values have one type"));
        loan.put_back();
        result
    }

    /// Makes a task that calls [`with`](Self::with) on whichever thread runs it. The task holds a
    /// clone of this handle.
    pub fn bind<T, F>(
        &self,
        f: F,
    ) -> impl FnOnce() -> Result<T, E> + Send + 'static + use<S, E, T, F>
    where
        F: FnOnce(&mut S) -> Result<T, E> + Send + 'static,
    {
        let local = self.clone();
        move || local.with(f)
    }

    /// Has each thread drop its value, and open another at its next use.
    ///
    /// It does not wait. A call that is under way finishes with its old value, and then drops it.
    pub fn reset(&self) {
        self.shared.generation.end();
    }
}

impl<S, E> Drop for Shared<S, E> {
    fn drop(&mut self) {
        self.generation.end();
    }
}

impl<S, E> Clone for WorkerLocal<S, E> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared) }
    }
}

// A value that a panic may have left half changed is dropped, so no later call sees it.
impl<S, E> UnwindSafe for WorkerLocal<S, E> {}
impl<S, E> RefUnwindSafe for WorkerLocal<S, E> {}

impl<S, E> fmt::Debug for WorkerLocal<S, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerLocal").finish_non_exhaustive()
    }
}
