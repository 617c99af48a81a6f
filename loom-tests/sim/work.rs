//! What tasks do, batches included.

use std::panic::resume_unwind;
use std::time::Duration;

use super::dice::{below, one_in, one_of};
use super::gates::GATES;
use super::ledger::{Ticket, Via};
use super::search::trace;
use super::stage::Props;
use super::{oracles, results};

#[derive(Clone, Copy, Debug)]
pub(super) enum Body {
    Return,
    Panic,
    Gated(usize),
    /// Sleeps a little, unless it is asked to stop.
    Nap,
    /// Runs a batch on its own pool. The children may do so too, while there are levels left.
    Nest(Batch, Levels),
}

/// How many more levels of batches a task may start.
pub(super) type Levels = u8;

impl Body {
    pub(super) fn draw(levels: Levels) -> Self {
        match below(12) {
            0..5 => Self::Gated(below(GATES)),
            5 => Self::Nap,
            6 if one_in(4) => Self::Panic,
            7 if levels > 0 => Self::Nest(Batch::draw(), levels - 1),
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
    pub(super) fn new(props: &Props, via: Via, body: Body) -> Self {
        let ticket = props.ledger.ticket(via);
        trace(format_args!("task {} is {body:?}, by {via:?}", ticket.id));
        Self { props: props.clone(), body, ticket }
    }

    /// Work that the caller is about to offer.
    pub(super) fn offered(props: &Props, via: Via, body: Body) -> Self {
        let work = Self::new(props, via, body);
        props.ledger.offer(work.id());
        work
    }

    pub(super) fn id(&self) -> usize {
        self.ticket.id
    }

    /// Returns the task's id, so that a result which reaches the wrong handle shows.
    pub(super) fn run(&self) -> usize {
        let (Props { ledger, gates, .. }, id) = (&self.props, self.id());
        trace(format_args!("task {id} starts"));
        oracles::task_started(&mut ledger.books(), id);
        match self.body {
            Body::Return => {}
            Body::Panic => self.panic(),
            Body::Gated(gate) => gates.pass(gate),
            Body::Nap => {
                ledger.while_asleep(|| _ = crate::current::sleep(Duration::from_millis(6)))
            }
            Body::Nest(batch, levels) => batch.run(&self.props, Via::HeldBatch, levels),
        }
        trace(format_args!("task {id} ends"));
        ledger.note_activity();
        id
    }

    /// Calls no panic hook, which would take it for a fault.
    pub(super) fn panic(&self) -> ! {
        self.props.ledger.entry(self.id(), |entry| entry.panicked = true);
        self.props.ledger.note_activity();
        resume_unwind(Box::new("a task that was meant to panic"))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Batch {
    Scope,
    Map,
    /// Takes one result, and drops the rest.
    AbandonedMap,
    InvokeAny,
    JoinOrRun,
}

impl Batch {
    pub(super) fn draw() -> Self {
        one_of(&[Self::Scope, Self::Map, Self::AbandonedMap, Self::InvokeAny, Self::JoinOrRun])
    }

    pub(super) fn run(self, props: &Props, via: Via, levels: Levels) {
        let (pool, ledger) = (&props.pool, &props.ledger);
        let via = if matches!(self, Self::InvokeAny) { Via::HeldBatch } else { via };
        let children = (0..2 + below(2)).map(|_| Work::offered(props, via, Body::draw(levels)));
        match self {
            Self::Scope => pool.scope(|scope| {
                let spawn = |work: Work| (work.id(), scope.spawn(move || work.run()));
                for (id, handle) in children.map(spawn).collect::<Vec<_>>() {
                    results::check(ledger, id, handle.join().map_err(Into::into));
                }
            }),
            Self::Map => pool.map(children, |work| work.run()).for_each(drop),
            Self::AbandonedMap => drop(pool.map(children, |work| work.run()).next()),
            Self::InvokeAny => {
                let attempt = |work: Work| move || (work.run() % 2 == 0).then_some(()).ok_or(());
                drop(pool.invoke_any(children.map(attempt)));
            }
            Self::JoinOrRun => {
                let submit = |work: Work| {
                    let id = work.id();
                    results::may_expire(ledger, id, None);
                    results::answer(ledger, id, pool.try_submit(move || work.run())).zip(Some(id))
                };
                for (handle, id) in children.filter_map(submit).collect::<Vec<_>>() {
                    results::check(ledger, id, handle.join_or_run().map_err(Into::into));
                }
            }
        }
    }
}
