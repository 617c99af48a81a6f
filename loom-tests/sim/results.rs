//! Handles and futures, and checking what the pool answers against the ledger.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use super::dice::millis;
use super::events;
use super::ledger::{Entry, Ledger, Via};
use super::search::trace;
use crate::sync::scheduler::{fail, time};
use crate::sync::{self, Arc, Thread};
use crate::{Error, Executor, JoinError, JoinHandle, Reason, Rejected, WhenIdle};

pub(super) type Future = Pin<Box<dyn std::future::Future<Output = Result<usize, Error>> + Send>>;

/// The result of the task with this id, which nobody has taken yet.
pub(super) enum Pending {
    Handle(usize, JoinHandle<usize>),
    Future(usize, Future),
}

/// Notes when a task must expire, at the latest, if it has been accepted by now. A deadline that
/// passed while its caller waited for room counts from now.
pub(super) fn must_expire(ledger: &Ledger, id: usize) {
    let books = &mut *ledger.books();
    let entry = &mut books.entries[id];
    // After a reload, the task may have had either setting.
    let applies = !events::is_protected(entry) && books.reloads.last().copied() < entry.round;
    let wait = books.lanes[entry.lane].live.longest_wait().filter(|_| applies);
    let by_pool = wait.map(|wait| time() + wait);
    entry.deadline = by_pool.into_iter().chain(entry.start_by).min().map(|it| it.max(time()));
}

/// Checks a submitting call's answer, and drops the closure if that was handed back.
pub(super) fn answer<T, F>(
    ledger: &Ledger,
    id: usize,
    answer: Result<T, Rejected<F>>,
) -> Option<T> {
    let receipt = answer.map_err(|refusal| refused(ledger, id, refusal.reason())).ok()?;
    let mut books = ledger.books();
    books.entries[id].accepted_at = Some(books.stamp());
    books.has_a_turn(id);
    Some(receipt)
}

fn refused(ledger: &Ledger, id: usize, reason: Reason) {
    trace(format_args!("task {id} is refused: {reason}"));
    let books = &mut *ledger.books();
    events::task_ruled_out(books, id);
    let Entry { is_patient, start_by, key, .. } = books.entries[id];
    if matches!(reason, Reason::Full | Reason::KeyFull) && is_patient && start_by.is_none() {
        events::refused_as_deadlocked(books, id);
    }
    match reason {
        Reason::Full => events::refused_as_full(books, id),
        Reason::ShutDown if books.was_shut_down => {}
        Reason::SpawnFailed if books.last_failed_start.is_some() => {}
        Reason::KeyFull | Reason::Cancelled if key.is_some() => {}
        _ => fail("a refusal has its cause", format!("task {id}: {reason}")),
    }
}

/// Checks what a handle or future has resolved to.
pub(super) fn check(ledger: &Ledger, id: usize, result: Result<usize, Error>) {
    trace(format_args!("task {id} resolves to {result:?}"));
    let (runs, panicked, is_ordered) =
        ledger.entry(id, |it| (it.runs, it.panicked, it.is_ordered()));
    let is_true = match &result {
        Ok(value) => *value == id && runs == 1 && !panicked,
        Err(Error::Join(JoinError::Panicked(_))) => panicked,
        Err(Error::Rejected(refusal)) => return refused(ledger, id, refusal.reason()),
        Err(Error::Join(JoinError::Expired)) if !events::may_expire(&ledger.books(), id) => {
            fail("only a task with a deadline expires", format!("task {id}"))
        }
        Err(Error::Join(JoinError::Discarded)) if is_ordered => {
            fail("an ordered key has no gap", format!("task {id}"))
        }
        Err(Error::Join(JoinError::WouldDeadlock)) => {
            is_ordered && ledger.books().is_within_a_peer(id)
        }
        Err(_) => return events::task_ruled_out(&mut ledger.books(), id),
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

/// Polls the future of this entry once. Its first poll offers it.
pub(super) fn poll_once<T>(
    ledger: &Ledger,
    id: usize,
    future: Pin<&mut (impl std::future::Future<Output = T> + ?Sized)>,
) -> Poll<T> {
    ledger.entry(id, |entry| entry.is_woken = false);
    ledger.offer(id);
    let alarm = Alarm { ledger: ledger.clone(), id, thread: sync::current_thread() };
    let waker = Waker::from(Arc::new(alarm));
    let polled = events::without_sleeping(id, || future.poll(&mut Context::from_waker(&waker)));
    if polled.is_pending() {
        ledger.books().has_a_turn(id);
    }
    polled
}

/// Polls a task's future once. True if it has resolved.
pub(super) fn poll(ledger: &Ledger, id: usize, future: &mut Future) -> bool {
    let is_first = ledger.entry(id, |entry| entry.round.is_none());
    let polled = poll_once(ledger, id, future.as_mut());
    if is_first {
        must_expire(ledger, id);
    }
    let Poll::Ready(result) = polled else { return false };
    check(ledger, id, result);
    true
}

/// Joins in one of the ways that cannot hang a pool. A handle comes back if its time has run out.
pub(super) fn join(
    ledger: &Ledger,
    id: usize,
    handle: JoinHandle<usize>,
    is_timed: bool,
) -> Option<JoinHandle<usize>> {
    trace(format_args!("task {id} is joined {}", if is_timed { "for a while" } else { "or run" }));
    ledger.entry(id, |entry| entry.is_awaited = true);
    let joined =
        if is_timed { handle.join_timeout(millis(&[0, 2])) } else { Ok(handle.join_or_run()) };
    joined.map(|result| check(ledger, id, result.map_err(Into::into))).err()
}

/// A future from `idle`, and the tasks that had been accepted when it was made.
pub(super) struct IdleWatch {
    future: WhenIdle,
    accepted: Vec<usize>,
    woken: Arc<Flag>,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl IdleWatch {
    pub(super) fn new(pool: &Executor, ledger: &Ledger) -> Self {
        let books = ledger.books();
        let is_in_pool = |&id: &usize| {
            let entry = &books.entries[id];
            entry.is_accepted() && matches!(entry.via, Via::Call | Via::Forced)
        };
        let accepted = (0..books.entries.len()).filter(is_in_pool).collect();
        drop(books);
        Self { future: pool.idle(), accepted, woken: Arc::default() }
    }

    /// Gives itself back if it is pending.
    pub(super) fn poll(mut self, ledger: &Ledger) -> Option<Self> {
        self.woken.0.store(false, Ordering::Relaxed);
        let waker = Waker::from(Arc::clone(&self.woken));
        if Pin::new(&mut self.future).poll(&mut Context::from_waker(&waker)).is_pending() {
            return Some(self);
        }
        events::said_to_be_idle(&ledger.books(), &self.accepted);
        None
    }

    pub(super) fn is_woken(&self) -> bool {
        self.woken.0.load(Ordering::Relaxed)
    }
}

impl Pending {
    pub(super) fn id(&self) -> usize {
        let (Self::Handle(id, _) | Self::Future(id, _)) = self;
        *id
    }

    /// Blocks for the result, and checks it. A future is polled again only once it is woken.
    pub(super) fn wait(self, ledger: &Ledger) {
        ledger.entry(self.id(), |entry| entry.is_awaited = true);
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
