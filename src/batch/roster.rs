//! The handles of a set's tasks, by number, and which of them have ended.

use std::collections::VecDeque;
use std::iter::successors;
use std::task::Waker;

use crate::lockfree::inbox::{Inbox, Number};
use crate::sync::Arc;
use crate::task::JoinHandle;

/// How many entries of joined tasks may stay, beyond one for each task that is left.
const SLACK: usize = 32;

pub(super) struct Roster<T> {
    /// In the order of their numbers. A task that has been joined leaves `None` for a while.
    entries: Vec<(Number, Option<JoinHandle<T>>)>,
    len: usize,
    next_number: Number,
    inbox: Arc<Inbox>,
    /// The positions of the tasks that have been taken from the inbox, in the order of their ends.
    ended: VecDeque<usize>,
}

impl<T> Roster<T> {
    pub(super) fn new() -> Self {
        let (entries, ended) = Default::default();
        Self { entries, len: 0, next_number: 0, inbox: Inbox::new(), ended }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn next_number(&self) -> Number {
        self.next_number
    }

    /// Has a task report its end under the next number. It must be pushed next.
    pub(super) fn expect(&self, handle: &JoinHandle<T>) {
        handle.header().report_to(&self.inbox, self.next_number);
    }

    pub(super) fn push(&mut self, handle: JoinHandle<T>) {
        self.entries.push((self.next_number, Some(handle.cancel_on_drop())));
        self.next_number += 1;
        self.len += 1;
    }

    /// The tasks from this number on.
    pub(super) fn from(
        &self,
        first: Number,
    ) -> impl DoubleEndedIterator<Item = (Number, &JoinHandle<T>)> {
        let entries = self.entries[self.position(first)..].iter();
        entries.filter_map(|(number, handle)| Some((*number, handle.as_ref()?)))
    }

    /// Has the next task that ends wake `waker`. Call `pop_ended` afterwards.
    pub(super) fn subscribe(&self, waker: &Waker) {
        self.inbox.subscribe(waker);
    }

    /// Removes the task that ended first.
    pub(super) fn pop_ended(&mut self) -> Option<(Number, JoinHandle<T>)> {
        if self.ended.is_empty() {
            self.collect(self.inbox.take()?);
        }
        let (number, handle) = &mut self.entries[self.ended.pop_front()?];
        self.len -= 1;
        Some((*number, handle.take().expect("a task is posted once")))
    }

    fn collect(&mut self, newest: Number) {
        if self.entries.len() > 2 * self.len + SLACK {
            self.entries.retain(|(_, handle)| handle.is_some());
        }
        let mut ended = std::mem::take(&mut self.ended);
        let earlier = |&position: &usize| {
            // Tasks end roughly in order, so this one is likely to come up soon.
            if let Some((_, Some(handle))) = self.entries.get(position.wrapping_sub(4)) {
                handle.prefetch();
            }
            let handle = self.entries[position].1.as_ref().expect("a task is posted once");
            Some(self.position(handle.header().link.get()?))
        };
        for position in successors(Some(self.position(newest)), earlier) {
            ended.push_front(position);
        }
        self.ended = ended;
    }

    fn position(&self, number: Number) -> usize {
        // Unless later entries have been removed, a task is as far from the end as its number is.
        let from_end = usize::try_from(self.next_number - number).unwrap_or(usize::MAX);
        let earliest = self.entries.len().saturating_sub(from_end);
        match self.entries.get(earliest) {
            Some(&(found, _)) if found == number => earliest,
            _ => self.entries.partition_point(|&(other, _)| other < number),
        }
    }
}

impl<T> Drop for Roster<T> {
    fn drop(&mut self) {
        // The waker is user code, and the inbox may last until a step of the dispatcher drops it.
        self.inbox.unsubscribe();
        // Newest first: a running task that stops would free its worker for one not yet cancelled.
        while self.entries.pop().is_some() {}
    }
}
