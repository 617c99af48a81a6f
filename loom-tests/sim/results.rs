//! Handles and futures, and checking what the pool answers against the ledger.

use std::pin::Pin;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use super::ledger::{Ledger, Via};
use super::oracles;
use super::search::trace;
use crate::sync::scheduler::{fail, time};
use crate::sync::{self, Arc, Thread};
use crate::{Error, JoinError, JoinHandle, Reason, Rejected};

pub(super) type Future = Pin<Box<dyn std::future::Future<Output = Result<usize, Error>> + Send>>;

/// The result of the task with this id, which nobody has taken yet.
pub(super) enum Pending {
    Handle(usize, JoinHandle<usize>),
    Future(usize, Future),
}

/// Notes when a task must expire, at the latest, if it has been accepted by now. A deadline that
/// passed while its caller waited for room counts from now.
pub(super) fn may_expire(ledger: &Ledger, id: usize, start_by: Option<Instant>) {
    let wait = ledger.books().plan.max_queue_wait;
    ledger.entry(id, |entry| {
        let by_pool = wait.filter(|_| entry.via != Via::Forced).map(|wait| time() + wait);
        entry.deadline = by_pool.into_iter().chain(start_by).min().map(|it| it.max(time()));
    });
}

/// Checks a submitting call's answer, and drops the closure if that was handed back.
pub(super) fn answer<T, F>(
    ledger: &Ledger,
    id: usize,
    answer: Result<T, Rejected<F>>,
) -> Option<T> {
    answer.map_err(|refusal| refused(ledger, id, refusal.reason())).ok()
}

fn refused(ledger: &Ledger, id: usize, reason: Reason) {
    trace(format_args!("task {id} is refused: {reason}"));
    oracles::task_ruled_out(&mut ledger.books(), id);
    if reason == Reason::Full {
        oracles::refused_as_full(&ledger.books(), id);
    }
}

/// Checks what a handle or future has resolved to.
pub(super) fn check(ledger: &Ledger, id: usize, result: Result<usize, Error>) {
    trace(format_args!("task {id} resolves to {result:?}"));
    let (runs, panicked, deadline) = ledger.entry(id, |it| (it.runs, it.panicked, it.deadline));
    let is_true = match &result {
        Ok(value) => *value == id && runs == 1 && !panicked,
        Err(Error::Join(JoinError::Panicked(_))) => panicked,
        Err(Error::Rejected(refusal)) => return refused(ledger, id, refusal.reason()),
        Err(Error::Join(JoinError::Expired)) if deadline.is_none() => {
            fail("only a task with a deadline expires", format!("task {id}"))
        }
        Err(_) => return oracles::task_ruled_out(&mut ledger.books(), id),
    };
    if !is_true {
        fail("a result is the task's own", format!("task {id} ran {runs} times: {result:?}"));
    }
}

/// Notes the wake-up in the ledger, and unparks the thread that polled.
struct Alarm {
    ledger: Ledger,
    id: usize,
    thread: Thread,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.ledger.entry(self.id, |entry| entry.is_woken = true);
        self.thread.unpark();
    }
}

/// Polls once. True if the future has resolved.
pub(super) fn poll(ledger: &Ledger, id: usize, future: &mut Future) -> bool {
    let is_first = ledger.entry(id, |entry| {
        entry.is_woken = false;
        entry.round.is_none()
    });
    ledger.offer(id);
    let alarm = Alarm { ledger: ledger.clone(), id, thread: sync::current_thread() };
    let waker = Waker::from(Arc::new(alarm));
    let polled =
        oracles::without_sleeping(id, || future.as_mut().poll(&mut Context::from_waker(&waker)));
    if is_first {
        may_expire(ledger, id, None);
    }
    let Poll::Ready(result) = polled else { return false };
    check(ledger, id, result);
    true
}

impl Pending {
    pub(super) fn id(&self) -> usize {
        let (Self::Handle(id, _) | Self::Future(id, _)) = self;
        *id
    }

    /// Blocks for the result, and checks it. A future is polled again only once it is woken.
    pub(super) fn wait(self, ledger: &Ledger) {
        match self {
            Self::Handle(id, handle) => check(ledger, id, handle.join().map_err(Into::into)),
            Self::Future(id, mut future) => {
                while !poll(ledger, id, &mut future) {
                    while !ledger.entry(id, |entry| entry.is_woken) {
                        sync::park(None);
                    }
                }
            }
        }
    }
}
