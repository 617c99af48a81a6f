//! What a client thread can do to the pool. A new feature adds a function, and a row of [`OPS`].

use std::time::Duration;

use super::dice::{below, millis, one_in};
use super::gates::GATES;
use super::ledger::Via;
use super::oracles;
use super::plan::{Live, WhenFull};
use super::results::{self, Future, Pending};
use super::search::trace;
use super::stage::{Props, Stage};
use super::work::{Batch, Body, Levels, Work};
use crate::sync::scheduler::{self, time};

const LEVELS: Levels = 2;

#[derive(Clone, Copy)]
pub(super) struct Op {
    name: &'static str,
    /// How often it is drawn, compared with the others.
    weight: usize,
    act: fn(&Stage),
}

macro_rules! op {
    ($weight:literal, $act:ident) => {
        Op { name: stringify!($act), weight: $weight, act: $act }
    };
}

const OPS: &[Op] = &[
    op!(8, submit),
    op!(3, execute),
    op!(3, try_submit),
    op!(1, fill),
    op!(2, force),
    op!(7, run),
    op!(2, try_run),
    op!(3, poll),
    op!(2, wait),
    op!(3, cancel),
    op!(3, batch),
    op!(2, schedule),
    op!(1, start_series),
    op!(1, cancel_series),
    op!(4, open_gate),
    op!(2, jump_clock),
    op!(2, fail_starts),
    op!(2, reload),
    op!(1, prestart),
];

pub(super) const SHUTDOWNS: [Op; 2] = [op!(1, shutdown), op!(1, shutdown_now)];

/// A lottery of operations, for one scenario. Each leaves some out, so that others meet more often,
/// and so that a state which one of them would repair can last.
pub(super) fn draw_mix() -> Vec<Op> {
    let chosen = OPS.iter().enumerate().filter(|&(row, _)| row == 0 || !one_in(3));
    chosen.flat_map(|(_, &op)| std::iter::repeat_n(op, op.weight)).collect()
}

impl Op {
    pub(super) fn perform(self, stage: &Stage) {
        trace(format_args!("{}", self.name));
        stage.props.ledger.note_activity();
        (self.act)(stage);
        stage.props.ledger.note_activity();
    }
}

fn offered(stage: &Stage, via: Via) -> (usize, impl FnOnce() -> usize + Send + use<>) {
    let work = Work::offered(&stage.props, via, Body::draw(LEVELS));
    (work.id(), move || work.run())
}

/// Under a policy of its own, and sometimes with a deadline.
fn submit(stage: &Stage) {
    let Props { pool, ledger, .. } = &stage.props;
    let (when_full, start_by) = (WhenFull::draw(), one_in(5).then(|| time() + millis(&[0, 2, 30])));
    trace(format_args!("{when_full:?}, with a deadline: {}", start_by.is_some()));
    ledger.books().may_overflow |= when_full == WhenFull::NewThread;
    let mut options = pool.task().policy(when_full.policy());
    if let Some(deadline) = start_by {
        options = options.start_by(deadline);
    }
    let (id, task) = offered(stage, Via::Call);
    if let Some(handle) = results::answer(ledger, id, options.submit(task)) {
        results::may_expire(ledger, id, start_by);
        // A task that has already expired may never have had a place.
        ledger.entry(id, |it| it.took_a_place = when_full.needs_a_place() && !it.is_dropped);
        stage.pending.put(Pending::Handle(id, handle));
    }
}

/// Under the pool's policy.
fn execute(stage: &Stage) {
    let (id, task) = offered(stage, Via::Call);
    results::answer(&stage.props.ledger, id, stage.props.pool.execute(move || _ = task()));
}

pub(super) fn try_submit(stage: &Stage) {
    let Props { pool, ledger, .. } = &stage.props;
    let (id, task) = offered(stage, Via::Call);
    if let Some(handle) = results::answer(ledger, id, pool.try_submit(task)) {
        results::may_expire(ledger, id, None);
        ledger.entry(id, |entry| entry.took_a_place = true);
        stage.pending.put(Pending::Handle(id, handle));
    }
}

/// Offers enough tasks to fill the queue, however long that is.
fn fill(stage: &Stage) {
    let Props { pool, ledger, .. } = &stage.props;
    let capacity = ledger.books().live.capacity;
    for _ in 0..capacity {
        let work = Work::offered(&stage.props, Via::Call, Body::Return);
        let id = work.id();
        if results::answer(ledger, id, pool.try_execute(move || _ = work.run())).is_some() {
            ledger.entry(id, |entry| entry.took_a_place = true);
        }
    }
}

fn force(stage: &Stage) {
    let Props { pool, ledger, .. } = &stage.props;
    let (id, task) = offered(stage, Via::Forced);
    if let Some(handle) = results::answer(ledger, id, pool.task().force().submit(task)) {
        stage.pending.put(Pending::Handle(id, handle));
    }
}

fn run(stage: &Stage) {
    let work = Work::new(&stage.props, Via::Run, Body::draw(LEVELS));
    begin_future(stage, work.id(), Box::pin(stage.props.pool.run(move || work.run())));
}

fn try_run(stage: &Stage) {
    let work = Work::new(&stage.props, Via::TryRun, Body::draw(LEVELS));
    begin_future(stage, work.id(), Box::pin(stage.props.pool.try_run(move || work.run())));
}

/// Mostly polls it once. Later operations may poll it again, drop it, or leave it to the end.
fn begin_future(stage: &Stage, id: usize, mut future: Future) {
    if one_in(8) || !results::poll(&stage.props.ledger, id, &mut future) {
        stage.pending.put(Pending::Future(id, future));
    }
}

fn poll(stage: &Stage) {
    let ledger = &stage.props.ledger;
    match stage.pending.take_any() {
        Some(Pending::Future(id, mut future)) => {
            let has_resolved = results::poll(ledger, id, &mut future);
            if !has_resolved {
                stage.pending.put(Pending::Future(id, future));
            }
        }
        Some(Pending::Handle(id, handle)) => match handle.join_timeout(millis(&[0, 2])) {
            Ok(result) => results::check(ledger, id, result.map_err(Into::into)),
            Err(handle) => stage.pending.put(Pending::Handle(id, handle)),
        },
        None => {}
    }
}

fn wait(stage: &Stage) {
    if let Some(pending) = stage.pending.take_any() {
        pending.wait(&stage.props.ledger);
    }
}

/// Cancels through a handle, or drops a future.
fn cancel(stage: &Stage) {
    let Some(pending) = stage.pending.take_any() else { return };
    trace(format_args!("task {} is cancelled", pending.id()));
    if let Pending::Handle(id, handle) = &pending {
        if handle.cancel() {
            oracles::task_ruled_out(&mut stage.props.ledger.books(), *id);
        }
        stage.pending.put(pending);
    }
}

fn batch(stage: &Stage) {
    let batch = Batch::draw();
    trace(format_args!("{batch:?}"));
    batch.run(&stage.props, Via::Batch, LEVELS - 1);
}

fn schedule(stage: &Stage) {
    let (Some(timers), ledger) = (&stage.timers, &stage.props.ledger) else { return };
    let (delay, (id, task)) = (millis(&[0, 2, 30]), offered(stage, Via::Timer));
    ledger.entry(id, |entry| entry.not_before = Some(time() + delay));
    if let Some(handle) = results::answer(ledger, id, timers.schedule(delay, task)) {
        ledger.entry(id, |entry| entry.due = Some(time() + delay));
        stage.pending.put(Pending::Handle(id, handle));
    }
}

/// It ends itself after a few runs, so that the pool can come to rest.
fn start_series(stage: &Stage) {
    let (Some(timers), ledger) = (&stage.timers, &stage.props.ledger) else { return };
    let work = Work::offered(&stage.props, Via::Series, Body::draw(0));
    let (id, period, mut runs_left) = (work.id(), millis(&[1, 7, 40]), 3);
    ledger.entry(id, |entry| entry.not_before = Some(time() + period));
    let task = move || {
        work.run();
        runs_left -= 1;
        if runs_left == 0 {
            work.panic();
        }
    };
    let started = match one_in(2) {
        true => timers.at_fixed_rate(period, period, task),
        false => timers.with_fixed_delay(period, period, task),
    };
    if let Some(series) = results::answer(ledger, id, started) {
        ledger.entry(id, |entry| entry.due = Some(time() + period));
        stage.series.put(series);
    }
}

fn cancel_series(stage: &Stage) {
    if let Some(series) = stage.series.take_any() {
        series.cancel();
    }
}

fn open_gate(stage: &Stage) {
    stage.props.gates.open(below(GATES));
}

fn jump_clock(_: &Stage) {
    scheduler::advance_clock(millis(&[1, 5, 50]) + Duration::from_micros(1));
}

fn fail_starts(stage: &Stage) {
    stage.props.ledger.books().starts_to_fail = 1 + below(3);
}

fn reload(stage: &Stage) {
    let _one_at_a_time = stage.reloading.lock();
    let live = Live::draw();
    trace(format_args!("{live:?}"));
    let mut books = stage.props.ledger.books();
    books.live = live;
    books.last_reload = Some(books.round);
    books.highest_max = books.highest_max.max(live.max);
    books.may_overflow |= live.when_full == WhenFull::NewThread;
    drop(books);
    stage.props.pool.reload(live.config()).expect("the settings are valid");
}

fn prestart(stage: &Stage) {
    stage.props.pool.prestart_core_threads();
}

fn shutdown(stage: &Stage) {
    stage.props.pool.shutdown();
}

fn shutdown_now(stage: &Stage) {
    drop(stage.props.pool.shutdown_now());
}
