//! Recording what threads do to a queue, and asking whether a sequential one could have done it.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use todc_utils::{Action, History, Specification, WGLChecker};

use crate::lockfree::queue::Queue;
use crate::{PushError, Ring};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Call {
    Push(u64),
    Pop,
    IsEmpty,
    Close,
    IsClosed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reply {
    Done,
    Full,
    Closed,
    Value(u64),
    Empty,
    Is(bool),
}

/// A queue under test.
pub(crate) trait Subject: Send + Sync {
    fn capacity(&self) -> usize;

    /// `None` if this kind of queue has no such call.
    fn call(&self, call: Call) -> Option<Reply>;
}

impl Subject for Ring<u64> {
    fn capacity(&self) -> usize {
        self.capacity()
    }

    fn call(&self, call: Call) -> Option<Reply> {
        Some(match call {
            Call::Push(value) => match self.push(value) {
                Ok(()) => Reply::Done,
                Err(refusal) => {
                    assert_eq!(refusal.into_inner(), value, "another value was handed back");
                    if matches!(refusal, PushError::Full(_)) { Reply::Full } else { Reply::Closed }
                }
            },
            Call::Pop => self.pop().map_or(Reply::Empty, Reply::Value),
            Call::IsEmpty => Reply::Is(self.is_empty()),
            Call::IsClosed => Reply::Is(self.is_closed()),
            Call::Close => {
                self.close();
                Reply::Done
            }
        })
    }
}

impl Subject for Queue<u64> {
    fn capacity(&self) -> usize {
        usize::MAX
    }

    fn call(&self, call: Call) -> Option<Reply> {
        Some(match call {
            Call::Push(value) => {
                self.push(value, || 0);
                Reply::Done
            }
            Call::Pop => self.pop().map_or(Reply::Empty, Reply::Value),
            Call::IsEmpty => Reply::Is(self.is_empty()),
            Call::Close | Call::IsClosed => return None,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub(crate) call: Call,
    pub(crate) reply: Reply,
    pub(crate) began: usize,
    pub(crate) ended: usize,
}

/// A queue, and all that has been done to it.
pub(crate) struct Recorded<S> {
    subject: S,
    clock: AtomicUsize,
    operations: Mutex<Vec<Operation>>,
}

impl<S: Subject> Recorded<S> {
    /// The queue must be empty and open.
    pub(crate) fn new(subject: S) -> Self {
        Self { subject, clock: AtomicUsize::new(0), operations: Mutex::default() }
    }

    pub(crate) fn call(&self, call: Call) -> Option<Reply> {
        let began = self.clock.fetch_add(1, SeqCst);
        let reply = self.subject.call(call)?;
        let ended = self.clock.fetch_add(1, SeqCst);
        self.operations.lock().unwrap().push(Operation { call, reply, began, ended });
        Some(reply)
    }

    /// Empties the queue, so that a lost value shows, and gives the history. It is the error if it
    /// is not linearizable.
    pub(crate) fn check(&self) -> Result<Vec<Operation>, Vec<Operation>> {
        let calls = self.operations.lock().unwrap().len();
        (0..=calls).find(|_| self.call(Call::Pop) == Some(Reply::Empty));

        let operations = self.operations.lock().unwrap().clone();
        let mut events = Vec::new();
        for (client, operation) in operations.iter().enumerate() {
            let claim = (self.subject.capacity(), operation.call, operation.reply);
            events.push((operation.began, (client, Action::Call(claim))));
            events.push((operation.ended, (client, Action::Response(claim))));
        }
        events.sort_by_key(|&(time, _)| time);
        let history = History::from_actions(events.into_iter().map(|(_, event)| event).collect());
        if WGLChecker::<Sequential>::is_linearizable(history) {
            Ok(operations)
        } else {
            Err(operations)
        }
    }
}

/// What a queue should do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Sequential {
    values: VecDeque<u64>,
    is_closed: bool,
}

impl Specification for Sequential {
    type State = Self;
    /// A queue of this capacity gave this call this reply.
    type Operation = (usize, Call, Reply);

    fn init() -> Self {
        Self::default()
    }

    fn apply(&(capacity, call, reply): &Self::Operation, before: &Self) -> (bool, Self) {
        let mut queue = before.clone();
        let expected = match call {
            Call::Push(_) if queue.is_closed => Reply::Closed,
            Call::Push(_) if queue.values.len() == capacity => Reply::Full,
            Call::Push(value) => {
                queue.values.push_back(value);
                Reply::Done
            }
            Call::Pop => queue.values.pop_front().map_or(Reply::Empty, Reply::Value),
            Call::IsEmpty => Reply::Is(queue.values.is_empty()),
            Call::IsClosed => Reply::Is(queue.is_closed),
            Call::Close => {
                queue.is_closed = true;
                Reply::Done
            }
        };
        (reply == expected, queue)
    }
}
