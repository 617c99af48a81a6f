//! Turns the input of a `map` into tasks: one for each item, or one for many while items are short.
//!
//! The items of a shared task wait in a [`Chunk`], where it leaves their results. Only the last item
//! that it starts is answered for by its handle, so an item's panic is its task's, and ends it.
//!
//! The map may [split](Chunk::split) a chunk off its task at any moment. It does so when the task has
//! ended, and before that if results are held up, since an item may have turned out to be long. Then
//! it splits every chunk, newest first, so that the items still start in their order.

use std::collections::VecDeque;
use std::iter::Fuse;
use std::mem;
use std::time::Duration;

use crate::error::{Error, JoinError};
use crate::pool::Executor;
use crate::pool::role::depends_on_caller;
use crate::stats::RunState;
use crate::sync::{self, Arc, Intent, Mutex};
use crate::util::panic::PanicSink;

/// Items that take less than this may share a task.
const SHORT: Duration = Duration::from_micros(20);

/// About how long a shared task should run.
const TASK_LENGTH: Duration = Duration::from_micros(300);

/// A task may have this many times as many items as the one before.
const GROWTH: usize = 32;

/// The caller spins for a task that should take less than this. For a longer one it leaves its CPU to a worker.
const WORTH_A_SPIN: Duration = Duration::from_micros(10);

/// How long results may be held up in shared tasks, before those are split.
const PATIENCE: Duration = Duration::from_millis(2);

/// The widest default window, for each thread. It holds two full tasks, so that a thread has one to
/// run while the other is replaced.
const ITEMS_PER_THREAD: usize = 256;
const ITEMS_PER_TASK: usize = ITEMS_PER_THREAD / 2;

/// What a task returns: its last item's result, unless it was split before it started one, and the
/// mean time of its items, if that was measured.
pub(super) type Timed<T> = (Option<T>, Option<Duration>);

/// What a task is to run.
pub(super) enum Work<A, T> {
    One(A),
    Many(Chunk<A, T>),
}

/// The items of a shared task, but for the one that it is running. No user code runs under the lock.
pub(super) struct Chunk<A, T>(Arc<Mutex<Parts<A, T>>>);

pub(super) struct Parts<A, T> {
    pub(super) done: VecDeque<T>,
    /// Whether the task has an item, which comes between the others.
    pub(super) has_started: bool,
    pub(super) unstarted: VecDeque<A>,
}

impl<A, T> Work<A, T> {
    pub(super) fn chunk(&self) -> Option<Chunk<A, T>> {
        match self {
            Self::One(_) => None,
            Self::Many(chunk) => Some(Chunk(Arc::clone(&chunk.0))),
        }
    }
}

impl<A, T> Chunk<A, T> {
    /// Takes everything out, which leaves a task of one item or none.
    pub(super) fn split(self) -> Parts<A, T> {
        let Parts { done, has_started, unstarted } = &mut *self.0.lock();
        Parts { done: mem::take(done), has_started: *has_started, unstarted: mem::take(unstarted) }
    }

    /// Trades the last item's result for the next item, if there is one.
    #[inline]
    fn next(&self, last: &mut Option<T>) -> Option<A> {
        let mut parts = self.0.lock();
        let item = parts.unstarted.pop_front()?;
        match last.take() {
            Some(result) => parts.done.push_back(result),
            None => {
                parts.has_started = true;
                prefetch(&parts.unstarted, Intent::Read);
                prefetch(&parts.done, Intent::Write);
            }
        }
        Some(item)
    }
}

/// Asks for the start of a buffer all at once. Between one lock and the next, the processor would
/// fetch it from the caller's core a line at a time.
fn prefetch<V>(buffer: &VecDeque<V>, intent: Intent) {
    let start = buffer.as_slices().0.as_ptr().cast::<u8>();
    for offset in (0..(buffer.capacity() * size_of::<V>()).min(2048)).step_by(64) {
        sync::prefetch(start.wrapping_add(offset), intent);
    }
}

/// The function that is mapped. It is apart from the input, which may borrow where a task may not.
pub(super) struct Mapper<F> {
    f: Arc<F>,
    is_timed: bool,
}

impl<F> Mapper<F> {
    pub(super) fn task<A, T>(
        &self,
        executor: &Executor,
        work: Work<A, T>,
    ) -> impl FnOnce() -> Timed<T> + use<A, F, T>
    where
        F: Fn(A) -> T,
    {
        let (f, is_timed) = (Arc::clone(&self.f), self.is_timed);
        let pool = matches!(work, Work::Many(_)).then(|| Arc::clone(&executor.pool));
        move || {
            let start = is_timed.then(sync::now);
            let (mut last, mut count) = (None, 0);
            match work {
                Work::One(item) => (last, count) = (Some(f(item)), 1),
                Work::Many(chunk) => {
                    while let Some(item) = chunk.next(&mut last) {
                        (last, count) = (Some(f(item)), count + 1);
                        if pool.as_ref().is_some_and(|pool| pool.admission.was_stopped()) {
                            break;
                        }
                    }
                }
            }
            // A clock that has not moved is too coarse to tell.
            let took = start.map(|start| sync::now() - start).filter(|took| !took.is_zero());
            (last, took.and_then(|took| took.checked_div(count)))
        }
    }
}

pub(super) struct Feed<I, F> {
    pub(super) executor: Executor,
    items: Fuse<I>,
    pub(super) mapper: Mapper<F>,
    window: Option<usize>,
    /// How many items the next task may have.
    per_task: usize,
    /// If the input is known to be short, low enough for each thread to get two tasks.
    most_per_task: usize,
    /// The latest measure of one item's time.
    each: Duration,
    /// Items that have been read, and whose results have not been yielded.
    pub(super) pending: usize,
}

impl<I: Iterator, F> Feed<I, F> {
    pub(super) fn new(executor: Executor, items: I, f: F) -> Self {
        let (items, mapper) = (items.fuse(), Mapper { f: Arc::new(f), is_timed: true });
        let share = |items: usize| items.div_ceil(2 * executor.target().limits().max);
        let most_per_task = items.size_hint().1.map_or(usize::MAX, share).clamp(1, ITEMS_PER_TASK);
        Self {
            executor,
            items,
            mapper,
            window: None,
            per_task: 1,
            most_per_task,
            each: Duration::ZERO,
            pending: 0,
        }
    }

    pub(super) fn set_window(&mut self, items: usize) {
        self.window = Some(items.max(1));
        self.mapper.is_timed = false;
    }

    /// How many tasks may be unjoined.
    pub(super) fn most_tasks(&self) -> usize {
        let limits = self.executor.target().limits();
        self.window.unwrap_or((4 * limits.max).min(limits.max + limits.capacity))
    }

    /// Reads the next task's items, if the window has room for them.
    pub(super) fn read<T>(&mut self) -> Option<Work<I::Item, T>> {
        // A worker may have to run the task itself, and then nobody could split it.
        if self.per_task > 1 && (self.window.is_some() || depends_on_caller(&self.executor.pool)) {
            self.per_task = 1;
        }
        let widest = ITEMS_PER_THREAD * self.executor.target().limits().max;
        let window = self.window.unwrap_or_else(|| widest.min(self.most_tasks() * self.per_task));
        if self.pending + self.per_task > window {
            return None;
        }
        let first = self.items.next()?;
        self.pending += 1;
        if self.per_task == 1 {
            return Some(Work::One(first));
        }
        let mut items = Vec::with_capacity(self.per_task);
        items.push(first);
        items.extend(self.items.by_ref().take(self.per_task - 1));
        self.pending += items.len() - 1;
        let done = VecDeque::with_capacity(items.len() - 1);
        let parts = Parts { done, has_started: false, unstarted: items.into() };
        Some(Work::Many(Chunk(Arc::new(Mutex::new(parts)))))
    }

    /// The result of a task's own item. Its time sizes the tasks to come.
    pub(super) fn result_of<T>(&mut self, task: Result<Timed<T>, JoinError>) -> Result<T, Error> {
        self.per_task = match task {
            Ok((_, None)) => self.per_task,
            Ok((_, Some(each))) if each < SHORT => {
                self.each = each;
                let fitting = TASK_LENGTH.div_duration_f64(each) as usize;
                fitting.min(GROWTH * self.per_task).min(self.most_per_task)
            }
            _ => 1,
        };
        Ok(task?.0.expect("the task has an item"))
    }

    /// How long results may be held up before the chunks are split. A pool that has been shut down
    /// would refuse items that it is now sure to run, unless the caller could run them.
    pub(super) fn patience(&self) -> Duration {
        let pool = &self.executor.pool;
        if pool.state() == RunState::Running || depends_on_caller(pool) {
            PATIENCE
        } else {
            Duration::MAX
        }
    }

    /// Whether a shared task should take less than [`WORTH_A_SPIN`].
    pub(super) fn spin_pays(&self) -> bool {
        self.each * (self.per_task as u32) < WORTH_A_SPIN
    }

    /// Results have stopped coming, so the next items get a task each.
    pub(super) fn stalled(&mut self) {
        self.per_task = 1;
    }

    pub(super) fn size_hint(&self) -> (usize, Option<usize>) {
        let (least, most) = self.items.size_hint();
        (least.saturating_add(self.pending), most.and_then(|most| most.checked_add(self.pending)))
    }
}

/// Drops items or results. As for any task, a destructor's panic goes to `on_panic`.
pub(super) fn discard(panics: &PanicSink, values: impl IntoIterator) {
    for value in values {
        panics.guard(|| drop(value));
    }
}
