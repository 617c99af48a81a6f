//! The operations on permits. Each permit has an entry in the ledger, for the task that may use it.

use std::pin::Pin;
use std::task::Poll;

use super::dice::one_in;
use super::ledger::Via;
use super::results::{self, Pending};
use super::search::trace;
use super::stage::{Props, Stage};
use super::work::Work;
use crate::sync::scheduler::fail;
use crate::{Error, Permit, Reserve, RunState};

/// The place is dropped first, so the ledger never takes it for free too early.
pub(super) struct Reservation {
    place: Place,
    work: Work,
}

enum Place {
    Asked(Reserve),
    Held(Permit),
}

fn work(stage: &Stage) -> Work {
    Work::new(&stage.props.in_any_lane(), Via::Permit, 1)
}

/// Mostly polls it once. Later operations may poll it again, drop it, or leave it to the end.
pub(super) fn reserve(stage: &Stage) {
    let work = work(stage);
    let reservation = Reservation { place: Place::Asked(work.props().pool.reserve()), work };
    if one_in(8) { stage.permits.put(reservation) } else { advance(stage, reservation) }
}

pub(super) fn try_reserve(stage: &Stage) {
    let work = work(stage);
    stage.props.ledger.offer(work.id());
    answered(stage, work.props().pool.try_reserve(), work);
}

pub(super) fn use_permit(stage: &Stage) {
    if let Some(reservation) = stage.permits.take_any() {
        advance(stage, reservation);
    }
}

pub(super) fn drop_permit(stage: &Stage) {
    if let Some(reservation) = stage.permits.take_any() {
        trace(format_args!("the permit for task {} is dropped", reservation.work.id()));
    }
}

/// Once the pool has terminated, each must be refused.
pub(super) fn use_all(stage: &Stage) {
    for _ in 0..2 {
        stage.permits.take_all().into_iter().for_each(|it| advance(stage, it));
    }
    if let Some(Reservation { work, .. }) = stage.permits.take_any() {
        fail("shutdown voids every permit", format!("task {}", work.id()));
    }
}

/// Polls for the permit, or uses it.
fn advance(stage: &Stage, Reservation { place, work }: Reservation) {
    let (Props { pool, ledger, .. }, id) = (&stage.props, work.id());
    let permit = match place {
        Place::Held(permit) => permit,
        Place::Asked(mut future) => {
            return match results::poll_once(ledger, id, Pin::new(&mut future)) {
                Poll::Ready(answer) => answered(stage, answer, work),
                Poll::Pending => {
                    stage.permits.put(Reservation { place: Place::Asked(future), work })
                }
            };
        }
    };
    trace(format_args!("task {id} uses its permit"));
    ledger.entry(id, |entry| entry.via = Via::Call);
    let is_accepted = if one_in(2) {
        results::answer(ledger, id, permit.execute(move || _ = work.run())).is_some()
    } else if let Some(handle) = results::answer(ledger, id, permit.submit(move || work.run())) {
        results::must_expire(ledger, id);
        stage.pending.put(Pending::Handle(id, handle));
        true
    } else {
        false
    };
    if !is_accepted && pool.state() == RunState::Running {
        fail("a permit fails only after shutdown", format!("task {id}"));
    }
}

fn answered(stage: &Stage, answer: Result<Permit, Error>, work: Work) {
    let (ledger, id) = (&stage.props.ledger, work.id());
    match answer {
        Ok(permit) => {
            trace(format_args!("task {id} has a permit"));
            ledger.entry(id, |entry| entry.took_a_place = true);
            stage.permits.put(Reservation { place: Place::Held(permit), work });
        }
        Err(error) => results::check(ledger, id, Err(error)),
    }
}
