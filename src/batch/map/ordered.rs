//! Submits the tasks of a `map`, and takes their results in the order of the input.

use std::collections::VecDeque;
use std::mem;

use super::feed::{Chunk, Feed, Parts, Timed, Work, discard};
use crate::batch::{find_runner, join, parent};
use crate::error::Error;
use crate::pool::Executor;
use crate::pool::submit::{self, SubmitOptions};
use crate::sync;
use crate::task::JoinHandle;
use crate::util::panic::PanicSink;

/// One or more neighbouring items.
pub(super) enum Entry<A, T> {
    Task(Result<JoinHandle<Timed<T>>, Error>, Option<Chunk<A, T>>),
    /// Results that have been split off their task.
    Done(VecDeque<T>),
    /// An item that has been split off its task.
    Unsent(A),
}

pub(super) struct InOrder<A, T> {
    /// The results that come before those of any entry.
    pub(super) ready: VecDeque<T>,
    pub(super) entries: VecDeque<Entry<A, T>>,
    /// How many entries have a chunk, and how many are unsent.
    chunks: usize,
    unsent: usize,
    panics: PanicSink,
}

impl<A, T> InOrder<A, T> {
    pub(super) fn new(executor: &Executor) -> Self {
        let (ready, entries) = Default::default();
        Self { ready, entries, chunks: 0, unsent: 0, panics: executor.pool.hooks.panics.clone() }
    }

    /// Splits the tasks among the first `count` entries, newest first.
    fn split(&mut self, count: usize) {
        let first: Vec<_> = self.entries.drain(..count).collect();
        for entry in first.into_iter().rev() {
            let Entry::Task(task, Some(chunk)) = entry else {
                self.entries.push_front(entry);
                continue;
            };
            let Parts { done, has_started, unstarted } = chunk.split();
            self.chunks -= 1;
            self.unsent += unstarted.len();
            for item in unstarted.into_iter().rev() {
                self.entries.push_front(Entry::Unsent(item));
            }
            if has_started {
                self.entries.push_front(Entry::Task(task, None));
                self.entries.push_front(Entry::Done(done));
            }
        }
    }
}

impl<A: Send + 'static, T: Send + 'static> InOrder<A, T> {
    /// The next result, once `ready` is empty.
    pub(super) fn next<I, F>(&mut self, feed: &mut Feed<I, F>) -> Option<Result<T, Error>>
    where
        I: Iterator<Item = A>,
        F: Fn(A) -> T + Send + Sync + 'static,
    {
        loop {
            self.fill(feed);
            if let Some(Entry::Task(Ok(oldest), _)) = self.entries.front() {
                let is_held_up = || {
                    let until = sync::deadline_after(feed.patience());
                    !if feed.spin_pays() { oldest.wait(until) } else { oldest.sleep(until) }
                };
                if self.chunks > 0 && !oldest.is_finished() && is_held_up() {
                    feed.stalled();
                    self.split(self.entries.len());
                    continue;
                }
            }
            if let Entry::Task(_, Some(_)) = self.entries.front()? {
                self.split(1);
            }
            match self.entries.pop_front()? {
                Entry::Task(Ok(task), _) => {
                    return Some(feed.result_of(join(&feed.executor.pool, task)));
                }
                Entry::Task(Err(refusal), _) => return Some(Err(refusal)),
                Entry::Done(results) => self.ready = results,
                // Its task never ran.
                unsent @ Entry::Unsent(_) => self.entries.push_front(unsent),
            }
            if let Some(value) = self.ready.pop_front() {
                return Some(Ok(value));
            }
        }
    }

    /// Submits tasks until the window is full.
    fn fill<I, F>(&mut self, feed: &mut Feed<I, F>)
    where
        I: Iterator<Item = A>,
        F: Fn(A) -> T + Send + Sync + 'static,
    {
        let most = feed.most_tasks();
        for position in 0..most.min(self.entries.len()) {
            if self.unsent == 0 {
                break;
            }
            let entry = &mut self.entries[position];
            *entry = match mem::replace(entry, Entry::Done(VecDeque::new())) {
                Entry::Unsent(item) => {
                    self.unsent -= 1;
                    send(feed, Work::One(item))
                }
                other => other,
            };
        }
        while self.entries.len() < most {
            let Some(work) = feed.read() else { break };
            self.chunks += usize::from(matches!(work, Work::Many(_)));
            self.entries.push_back(send(feed, work));
        }
    }
}

fn send<I, F, T>(feed: &Feed<I, F>, work: Work<I::Item, T>) -> Entry<I::Item, T>
where
    I: Iterator<Item: Send + 'static>,
    F: Fn(I::Item) -> T + Send + Sync + 'static,
    T: Send + 'static,
{
    let (executor, chunk) = (&feed.executor, work.chunk());
    let task = feed.mapper.task(executor, work);
    let handle = find_runner(executor).map(|runner| {
        runner.start(executor, parent().as_ref(), |timing, standing| {
            let options = SubmitOptions::DEFAULT.named_after::<F>();
            submit::joinable_job_with(executor, options, task, timing, standing)
        })
    });
    Entry::Task(handle.map_err(Error::from), chunk)
}

impl<A, T> Drop for InOrder<A, T> {
    fn drop(&mut self) {
        if self.chunks > 0 {
            self.split(self.entries.len());
        }
        // Newest first: a running task that stops would free its worker for one not yet cancelled.
        while let Some(entry) = self.entries.pop_back() {
            match entry {
                Entry::Done(results) => discard(&self.panics, results),
                Entry::Task(task, _) => drop(task.map(JoinHandle::cancel_on_drop)),
                Entry::Unsent(item) => discard(&self.panics, [item]),
            }
        }
        discard(&self.panics, self.ready.drain(..));
    }
}
