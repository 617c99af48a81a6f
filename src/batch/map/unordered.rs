//! Submits the tasks of a `map`, and takes their results in the order in which they finish.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::feed::{Chunk, Feed, Parts, Timed, Work, discard};
use super::ordered::{Entry, InOrder};
use crate::batch::{TaskSet, find_runner};
use crate::error::{Error, JoinError};
use crate::lockfree::inbox::Number;
use crate::pool::Executor;
use crate::sync;
use crate::util::panic::PanicSink;

pub(super) struct AsFinished<A, T> {
    set: TaskSet<Timed<T>>,
    /// Those of the tasks in the set, oldest first.
    chunks: VecDeque<Sent<A, T>>,
    /// Tasks in the set that were split before they started, and so have no item.
    emptied: BTreeSet<Number>,
    /// Results and items that have been split off their tasks.
    pub(super) ready: VecDeque<T>,
    unsent: VecDeque<A>,
    refusals: VecDeque<Error>,
    panics: PanicSink,
}

struct Sent<A, T> {
    task: Number,
    at: Instant,
    chunk: Chunk<A, T>,
}

impl<A, T> AsFinished<A, T> {
    /// Takes over all that an ordered map has begun.
    pub(super) fn new(executor: &Executor, mut begun: InOrder<A, T>) -> Self {
        let (chunks, emptied, unsent, refusals) = Default::default();
        let (set, panics) = (executor.task_set(), executor.pool.hooks.panics.clone());
        let mut this = Self {
            set,
            chunks,
            emptied,
            ready: mem::take(&mut begun.ready),
            unsent,
            refusals,
            panics,
        };
        for entry in mem::take(&mut begun.entries) {
            match entry {
                Entry::Task(Ok(handle), chunk) => {
                    this.keep_for_next_task(chunk);
                    this.set.adopt(handle);
                }
                Entry::Task(Err(refusal), chunk) => this.refused(refusal, chunk),
                Entry::Done(results) => this.ready.extend(results),
                Entry::Unsent(item) => this.unsent.push_back(item),
            }
        }
        this
    }

    fn keep_for_next_task(&mut self, chunk: Option<Chunk<A, T>>) {
        let task = self.set.next_number();
        self.chunks.extend(chunk.map(|chunk| Sent { task, at: sync::now(), chunk }));
    }

    /// The items of a shared task are each refused in their turn.
    fn refused(&mut self, refusal: Error, chunk: Option<Chunk<A, T>>) {
        match chunk {
            Some(chunk) => self.unsent.extend(chunk.split().unstarted),
            None => self.refusals.push_back(refusal),
        }
    }

    fn split(&mut self, sent: Sent<A, T>) {
        let Parts { mut done, has_started, unstarted } = sent.chunk.split();
        self.ready.append(&mut done);
        if !has_started {
            self.emptied.insert(sent.task);
        }
        for item in unstarted.into_iter().rev() {
            self.unsent.push_front(item);
        }
    }

    fn split_all(&mut self) {
        while let Some(newest) = self.chunks.pop_back() {
            self.split(newest);
        }
    }

    /// Splits a task that has ended, and all the others if it has overtaken an old one. A long item
    /// there would otherwise hold up its neighbours for as long as other results kept coming.
    fn split_after_end_of(&mut self, task: Number, patience: Duration) {
        let position = self.chunks.binary_search_by_key(&task, |sent| sent.task).ok();
        if let Some(sent) = position.and_then(|position| self.chunks.remove(position)) {
            self.split(sent);
        }
        if self.chunks.front().is_some_and(|it| it.task < task && sync::now() - it.at > patience) {
            self.split_all();
        }
    }
}

impl<A: Send + 'static, T: Send + 'static> AsFinished<A, T> {
    /// The next result, once `ready` is empty.
    pub(super) fn next<I, F>(&mut self, feed: &mut Feed<I, F>) -> Option<Result<T, Error>>
    where
        I: Iterator<Item = A>,
        F: Fn(A) -> T + Send + Sync + 'static,
    {
        loop {
            self.fill(feed);
            if let Some(value) = self.ready.pop_front() {
                return Some(Ok(value));
            }
            let joined = if !self.refusals.is_empty() {
                // A refusal has finished too, but goes after the results that are ready. Otherwise
                // an endless input on a pool that is shut down would never yield them.
                let Poll::Ready(Some(joined)) = self.set.look() else {
                    return self.refusals.pop_front().map(Err);
                };
                joined
            } else if self.chunks.is_empty() {
                self.set.join_numbered()?
            } else {
                if feed.spin_pays() {
                    self.set.spin_for_oldest();
                }
                match self.set.join_within(feed.patience()) {
                    Ok(joined) => joined?,
                    Err(_) => {
                        feed.stalled();
                        self.split_all();
                        continue;
                    }
                }
            };
            let (task, result) = joined;
            self.split_after_end_of(task, feed.patience());
            if !self.emptied.remove(&task) {
                return Some(feed.result_of(result));
            } else if let Err(JoinError::Panicked(panic)) = result {
                self.panics.report(panic);
            }
        }
    }

    /// Submits tasks until the window is full.
    fn fill<I, F>(&mut self, feed: &mut Feed<I, F>)
    where
        I: Iterator<Item = A>,
        F: Fn(A) -> T + Send + Sync + 'static,
    {
        while self.set.len() + self.refusals.len() < feed.most_tasks() {
            let unsent = self.unsent.pop_front().map(Work::One);
            let Some(work) = unsent.or_else(|| feed.read()) else { break };
            let (chunk, task) = (work.chunk(), feed.mapper.task(&feed.executor, work));
            match find_runner(&feed.executor) {
                Ok(runner) => {
                    self.keep_for_next_task(chunk);
                    self.set.start::<F>(runner, task);
                }
                Err(rejected) => self.refused(rejected.into(), chunk),
            }
        }
    }
}

impl<A, T> Drop for AsFinished<A, T> {
    fn drop(&mut self) {
        self.split_all();
        self.set.cancel_all();
        discard(&self.panics, self.unsent.drain(..));
        discard(&self.panics, self.ready.drain(..));
    }
}
