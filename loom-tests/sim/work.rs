//! What tasks do, batches included.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::dice::{below, millis, one_in, one_of};
use super::gates::GATES;
use super::ledger::{Ticket, Via};
use super::plan::{Plan, WhenFull};
use super::search::trace;
use super::stage::Props;
use super::{events, keys, results};
use crate::pool::parker::Parker;
use crate::pool::role::{Role, caller_is, is_in_a_task};
use crate::sync::scheduler::fail;
use crate::{JoinError, TaskSet};

#[derive(Clone, Copy, Debug)]
enum Body {
    Return,
    Panic,
    Gated(usize),
    /// Sleeps a little, unless it is asked to stop.
    Nap,
    /// Runs a batch on its own pool. The children may do so too, while there are levels left.
    Nest(Batch, Levels),
    /// Submits another task to its own pool, in any lane and under any key, and may join it.
    Parent(Levels),
}

/// How many more levels of tasks a task may start.
pub(super) type Levels = u8;

impl Body {
    fn draw(plan: Plan, levels: Levels) -> Self {
        match below(12) {
            ..9 if plan.nests && levels > 0 => Self::Parent(levels - 1),
            0..5 => Self::Gated(below(GATES)),
            5 => Self::Nap,
            6 if one_in(4) => Self::Panic,
            7 if levels > 0 => Self::Nest(Batch::draw(), levels - 1),
            8 | 9 if levels > 0 => Self::Parent(levels - 1),
            _ => Self::Return,
        }
    }
}

/// A closure's contents.
pub(super) struct Work {
    props: Props,
    body: Body,
    ticket: Ticket,
}

impl Work {
    /// Work that has not been offered yet.
    pub(super) fn new(props: &Props, via: Via, levels: Levels) -> Self {
        let body = Body::draw(props.ledger.books().plan, levels);
        let ticket = props.ledger.ticket(via, props.lane);
        trace(format_args!("task {} is {body:?}, by {via:?} in lane {}", ticket.id, props.lane));
        Self { props: props.clone(), body, ticket }
    }

    /// Work that the caller is about to offer.
    pub(super) fn offered(props: &Props, via: Via, levels: Levels) -> Self {
        let work = Self::new(props, via, levels);
        props.ledger.offer(work.id());
        work
    }

    pub(super) fn props(&self) -> &Props {
        &self.props
    }

    pub(super) fn id(&self) -> usize {
        self.ticket.id
    }

    /// Returns the task's id, so that a result which reaches the wrong handle shows.
    pub(super) fn run(&self) -> usize {
        let (Props { ledger, gates, .. }, id) = (&self.props, self.id());
        trace(format_args!("task {id} starts"));
        let is_on_a_worker = caller_is(&self.props.pool.pool, Role::Worker);
        events::task_started(&mut ledger.books(), id, is_on_a_worker);
        let rank = self.props.rank.max(ledger.entry(id, |entry| entry.rank()));
        let for_children = || Props { rank, ..self.props.in_any_lane() };
        match self.body {
            Body::Return => {}
            Body::Panic => self.panic(),
            Body::Gated(gate) => gates.pass(gate),
            Body::Nap => {
                ledger.while_asleep(|| _ = crate::current::sleep(Duration::from_millis(6)))
            }
            Body::Nest(batch, levels) => {
                ledger.while_blocked(id, || batch.run(&for_children(), Via::HeldBatch, levels))
            }
            Body::Parent(levels) => {
                ledger.while_blocked(id, || submit_child(&for_children(), levels))
            }
        }
        trace(format_args!("task {id} ends"));
        events::task_ended(&mut ledger.books(), id);
        id
    }

    /// Calls no panic hook, which would take it for a fault.
    pub(super) fn panic(&self) -> ! {
        self.props.ledger.entry(self.id(), |entry| entry.panicked = true);
        events::task_ended(&mut self.props.ledger.books(), self.id());
        resume_unwind(Box::new("a task that was meant to panic"))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Batch {
    Scope,
    Map,
    /// Takes one result, and drops the rest.
    AbandonedMap,
    Unordered,
    /// Spawns into a task set, and joins in every way. It may drop the set before it is empty.
    Set,
    InvokeAny,
}

impl Batch {
    pub(super) fn draw() -> Self {
        one_of(&[
            Self::Scope,
            Self::Map,
            Self::AbandonedMap,
            Self::Unordered,
            Self::Set,
            Self::InvokeAny,
        ])
    }

    pub(super) fn run(self, props: &Props, via: Via, levels: Levels) {
        let (pool, ledger) = (&props.pool, &props.ledger);
        let via = match self {
            Self::Map | Self::AbandonedMap | Self::Unordered => Via::Item,
            Self::InvokeAny => Via::HeldBatch,
            _ => via,
        };
        let children = (0..2 + below(2)).map(|_| Work::offered(props, via, levels));
        match self {
            Self::Scope => pool.scope(|scope| {
                let spawn = |work: Work| (work.id(), scope.spawn(move || work.run()));
                for (id, handle) in children.map(spawn).collect::<Vec<_>>() {
                    results::check(ledger, id, handle.join().map_err(Into::into));
                }
            }),
            Self::Map => pool.map(children, |work| work.run()).for_each(drop),
            Self::AbandonedMap => drop(pool.map(children, |work| work.run()).next()),
            Self::Unordered => {
                let expected = children.len();
                let results = pool.map(children, |work| work.run()).unordered().count();
                if results != expected {
                    fail("each item gives one result", format!("{results} of {expected}"));
                }
            }
            Self::Set => run_set(props, children),
            Self::InvokeAny => {
                let attempt = |work: Work| move || (work.run() % 2 == 0).then_some(()).ok_or(());
                drop(pool.invoke_any(children.map(attempt)));
            }
        }
    }
}

/// Submits a task under any policy, and mostly joins it.
pub(super) fn submit_child(props: &Props, levels: Levels) {
    let (ledger, work) = (&props.ledger, Work::new(props, Via::Call, levels));
    let (id, options) = (work.id(), keys::options(props, work.id()));
    let when_full = if one_in(2) { WhenFull::Wait(Duration::MAX) } else { WhenFull::draw() };
    let options = when_full.apply(ledger, id, options);
    ledger.offer(id);
    ledger.entry(id, |entry| entry.may_give_up = true);
    let Some(handle) = results::answer(ledger, id, options.submit(move || work.run())) else {
        return;
    };
    let (rank, is_follow_up) = ledger.entry(id, |entry| (entry.rank(), entry.is_follow_up));
    // A join under the caller's own ordered key must give `WouldDeadlock`.
    let is_safe = rank.is_none() || rank > props.rank || is_follow_up;
    match below(4) {
        0 => {}
        1.. if is_safe && !one_in(4) => drop(results::join(ledger, id, handle, false)),
        _ => ledger.while_asleep(|| drop(results::join(ledger, id, handle, true))),
    }
}

fn run_set(props: &Props, children: impl Iterator<Item = Work>) {
    let (ledger, mut set, mut unjoined) = (&props.ledger, props.pool.task_set(), Vec::new());
    for work in children {
        let (id, task) = (work.id(), move || work.run());
        let answer = match below(4) {
            0 => set.try_spawn(task),
            1 if may_await(props) => block_on(props, set.enqueue(task)),
            _ => set.spawn(task),
        };
        if results::answer(ledger, id, answer).is_some() {
            unjoined.push(id);
        }
    }
    if one_in(6) {
        set.cancel_all();
    }
    let (accepted, abandoned) = (unjoined.clone(), if one_in(4) { below(3) } else { 0 });
    // A failure may not say whose it is, so its id stays in the list.
    let mut failures = 0;
    while set.len() > abandoned {
        match join_somehow(props, &mut set, &accepted) {
            Some(Ok(id)) => {
                unjoined.retain(|&other| other != id);
                results::check(ledger, id, Ok(id));
            }
            Some(Err(JoinError::Panicked(_) | JoinError::Cancelled)) => failures += 1,
            Some(Err(error)) => fail("no task of a batch is shed", error.to_string()),
            None => {}
        }
        if set.len() + failures != unjoined.len() {
            fail("each item gives one result", format!("{set:?} for tasks {unjoined:?}"));
        }
    }
}

fn join_somehow(
    props: &Props,
    set: &mut TaskSet<usize>,
    accepted: &[usize],
) -> Option<Result<usize, JoinError>> {
    match below(5) {
        0 => set.try_join_next(),
        // It goes on by itself, so the pool is not at rest meanwhile.
        1 => {
            let mut joined = None;
            let wait = || joined = set.join_next_timeout(millis(&[0, 2])).ok().flatten();
            props.ledger.while_asleep(wait);
            joined
        }
        2 if may_await(props) => block_on(props, set.join_next_async()),
        3 => {
            let (index, result) = set.join_next_indexed()?;
            if result.as_ref().is_ok_and(|&id| id != accepted[index]) {
                fail(
                    "a result is the task's own",
                    format!("{result:?} at {index} of {accepted:?}"),
                );
            }
            Some(result)
        }
        _ => set.join_next(),
    }
}

/// A poll runs no task and lends no turn, so a task must not wait by it.
fn may_await(props: &Props) -> bool {
    !is_in_a_task(&props.pool.pool)
}

fn block_on<T>(props: &Props, mut future: impl Future<Output = T> + Unpin) -> T {
    let (parker, waker) = Parker::new(&props.pool);
    loop {
        match Pin::new(&mut future).poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => parker.park(None, Vec::new),
        }
    }
}
