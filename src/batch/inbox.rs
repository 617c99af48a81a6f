//! How the tasks of a set tell its owner that they have ended.
//!
//! Each task has a waker of its own, which posts the task's number and wakes the owner. So the owner
//! never searches its tasks, and a finishing worker takes no lock.
//!
//! No wake-up is lost. A task posts its number and then empties the `owner` slot; the owner fills
//! the slot and then looks for numbers. If the task reaches the slot second, it finds the owner's
//! waker, unless another task has taken that to wake it. If it is first, the owner sees its number.

use std::collections::VecDeque;
use std::task::{Wake, Waker};

use crate::lockfree::stack::Stack;
use crate::sync::{Arc, Slot};

/// A task's position in the order in which its set got them.
pub(super) type Number = u64;

/// The numbers of the tasks that have ended, in that order.
#[derive(Default)]
pub(super) struct Inbox {
    shared: Arc<Shared>,
    /// Taken from `posted`, and not yet given out. Oldest first.
    collected: VecDeque<Number>,
}

#[derive(Default)]
struct Shared {
    posted: Stack<Number>,
    owner: Slot<Waker>,
}

impl Inbox {
    /// A waker that posts `number`. It must be woken at most once.
    pub(super) fn waker_for(&self, number: Number) -> Waker {
        Arc::new(Notice { number, shared: Arc::clone(&self.shared) }).into()
    }

    pub(super) fn pop(&mut self) -> Option<Number> {
        if self.collected.is_empty() && !self.shared.posted.is_empty() {
            self.collected = self.shared.posted.take_all().into();
        }
        self.collected.pop_front()
    }

    /// Has the next post wake `waker`. Call `pop` afterwards, for a post that came just before.
    pub(super) fn subscribe(&self, waker: &Waker) {
        // ORDERING: `replace` acquires and releases, and pairs with the one in `Notice::wake`.
        self.shared.owner.replace(Some(Arc::new(waker.clone())));
    }
}

struct Notice {
    number: Number,
    shared: Arc<Shared>,
}

impl Wake for Notice {
    fn wake(self: Arc<Self>) {
        self.shared.posted.push(self.number);
        // ORDERING: pairs with `Inbox::subscribe`. Either we find its waker, or it sees our number.
        if let Some(owner) = self.shared.owner.replace(None) {
            owner.wake_by_ref();
        }
    }
}
