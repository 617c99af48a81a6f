//! What a client thread can do to the pool. A new feature adds a function, and a row of [`OPS`].

use std::time::Duration;

use super::dice::{below, millis, one_in};
use super::events;
use super::gates::GATES;
use super::keys::{self, cancel_key, list_busiest};
use super::ledger::{self, Via};
use super::permits::{drop_permit, reserve, try_reserve, use_permit};
use super::plan::{LaneLive, Live, Plan, WhenFull};
use super::results::{self, Future, IdleWatch, Pending};
use super::search::trace;
use super::stage::{Props, Stage};
use super::work::{self, Batch, Levels, Work};
use crate::TaskBuilder;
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
    op!(3, enqueue),
    op!(3, poll),
    op!(2, wait),
    op!(3, submit_and_join),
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
    op!(1, watch_idle),
    op!(1, poll_idle),
    op!(1, list_running),
];

/// For the scenarios that use permits.
const PERMIT_OPS: &[Op] =
    &[op!(5, reserve), op!(2, try_reserve), op!(4, use_permit), op!(2, drop_permit)];

/// For the scenarios that use keys.
const KEY_OPS: &[Op] = &[op!(2, cancel_key), op!(1, list_busiest)];

pub(super) const SHUTDOWNS: [Op; 2] = [op!(1, shutdown), op!(1, shutdown_now)];

/// A lottery of operations, for one scenario. Each leaves some out, so that others meet more often,
/// and so that a state which one of them would repair can last.
pub(super) fn draw_mix(plan: Plan) -> Vec<Op> {
    let all = OPS.iter().chain(if plan.has_permits { PERMIT_OPS } else { &[] });
    let all = all.chain(if plan.has_keys { KEY_OPS } else { &[] });
    let chosen = all.enumerate().filter(|&(row, _)| row == 0 || !one_in(3));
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

fn offered(props: &Props, via: Via) -> (usize, impl FnOnce() -> usize + Send + use<>) {
    let work = Work::offered(props, via, LEVELS);
    (work.id(), move || work.run())
}

/// Draws a task, its lane and perhaps a key, and has `call` offer it.
fn with_task(stage: &Stage, via: Via, call: impl FnOnce(usize, TaskBuilder<'_>, Work)) {
    let props = stage.props.in_any_lane();
    let work = Work::new(&props, via, LEVELS);
    let id = work.id();
    let options = keys::options(&props, id);
    if !via.is_a_future() {
        props.ledger.offer(id);
    }
    let label = ledger::label(id).filter(|_| one_in(2));
    props.ledger.entry(id, |entry| entry.is_labelled = label.is_some());
    call(id, label.into_iter().fold(options, TaskBuilder::label), work);
}

fn maybe_with_deadline<'a>(stage: &Stage, id: usize, options: TaskBuilder<'a>) -> TaskBuilder<'a> {
    if !one_in(5) {
        return options;
    }
    let wait = millis(&[0, 2, 30]);
    trace(format_args!("task {id} must start within {wait:?}"));
    stage.props.ledger.entry(id, |it| (it.start_by, it.may_give_up) = (Some(time() + wait), true));
    options.start_by(time() + wait)
}

/// Under a policy of its own.
fn submit(stage: &Stage) {
    let (ledger, when_full) = (&stage.props.ledger, WhenFull::draw());
    with_task(stage, Via::Call, |id, options, work| {
        let options = maybe_with_deadline(stage, id, when_full.apply(ledger, id, options));
        if let Some(handle) = results::answer(ledger, id, options.submit(move || work.run())) {
            results::must_expire(ledger, id);
            // A task that has already expired may never have had a place.
            ledger.entry(id, |it| it.took_a_place = when_full.needs_a_place() && !it.is_dropped);
            stage.pending.put(Pending::Handle(id, handle));
        }
    });
}

/// Under the lane's policy.
fn execute(stage: &Stage) {
    with_task(stage, Via::Call, |id, options, work| {
        let mut books = stage.props.ledger.books();
        books.entries[id].may_give_up = books.lanes[work.props().lane].live.when_full.times_out();
        drop(books);
        results::answer(&stage.props.ledger, id, options.execute(move || _ = work.run()));
    });
}

pub(super) fn try_submit(stage: &Stage) {
    let ledger = &stage.props.ledger;
    with_task(stage, Via::Call, |id, options, work| {
        let answer = options.try_submit(move || work.run());
        if let Some(handle) = results::answer(ledger, id, answer) {
            results::must_expire(ledger, id);
            ledger.entry(id, |entry| entry.took_a_place = true);
            stage.pending.put(Pending::Handle(id, handle));
        }
    });
}

/// Offers enough tasks to fill a lane's queue, however long that is.
fn fill(stage: &Stage) {
    let props = stage.props.in_any_lane();
    let Props { ledger, lane, .. } = &props;
    let capacity = ledger.books().lanes[*lane].live.capacity;
    for _ in 0..capacity {
        let work = Work::new(&props, Via::Call, 0);
        let (id, options) = (work.id(), keys::options(&props, work.id()));
        ledger.offer(id);
        if results::answer(ledger, id, options.try_execute(move || _ = work.run())).is_some() {
            ledger.entry(id, |entry| entry.took_a_place = true);
        }
    }
}

fn force(stage: &Stage) {
    with_task(stage, Via::Forced, |id, options, work| {
        let answer = options.force().submit(move || work.run());
        if let Some(handle) = results::answer(&stage.props.ledger, id, answer) {
            stage.pending.put(Pending::Handle(id, handle));
        }
    });
}

fn run(stage: &Stage) {
    with_task(stage, Via::Run, |id, options, work| {
        let options = maybe_with_deadline(stage, id, options);
        begin_future(stage, id, Box::pin(options.run(move || work.run())));
    });
}

pub(super) fn try_run(stage: &Stage) {
    with_task(stage, Via::TryRun, |id, options, work| {
        begin_future(stage, id, Box::pin(options.try_run(move || work.run())));
    });
}

fn enqueue(stage: &Stage) {
    with_task(stage, Via::Enqueue, |id, options, work| {
        let accepted = maybe_with_deadline(stage, id, options).enqueue(move || work.run());
        begin_future(stage, id, Box::pin(async { Ok(accepted.await?.await?) }));
    });
}

fn submit_and_join(stage: &Stage) {
    work::submit_child(&stage.props.in_any_lane(), LEVELS);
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
        Some(Pending::Handle(id, handle)) => {
            if let Some(handle) = results::join(ledger, id, handle, true) {
                stage.pending.put(Pending::Handle(id, handle));
            }
        }
        None => {}
    }
}

fn wait(stage: &Stage) {
    let ledger = &stage.props.ledger;
    match stage.pending.take_any() {
        Some(Pending::Handle(id, handle)) if one_in(2) => {
            drop(results::join(ledger, id, handle, false))
        }
        Some(pending) => pending.wait(ledger),
        None => {}
    }
}

/// Cancels through a handle, or drops a future.
fn cancel(stage: &Stage) {
    let Some(pending) = stage.pending.take_any() else { return };
    trace(format_args!("task {} is cancelled", pending.id()));
    if let Pending::Handle(id, handle) = &pending {
        if handle.cancel() {
            events::task_ruled_out(&mut stage.props.ledger.books(), *id);
        }
        stage.pending.put(pending);
    }
}

fn batch(stage: &Stage) {
    let batch = Batch::draw();
    trace(format_args!("{batch:?}"));
    batch.run(&stage.props.in_any_lane(), Via::Batch, LEVELS - 1);
}

fn schedule(stage: &Stage) {
    let (Some((timers, props)), ledger) = (&stage.timers, &stage.props.ledger) else { return };
    let (delay, (id, task)) = (millis(&[0, 2, 30]), offered(props, Via::Timer));
    ledger.entry(id, |entry| entry.not_before = Some(time() + delay));
    if let Some(handle) = results::answer(ledger, id, timers.schedule(delay, task)) {
        ledger.entry(id, |entry| entry.due = Some(time() + delay));
        stage.pending.put(Pending::Handle(id, handle));
    }
}

/// It ends itself after a few runs, so that the pool can come to rest.
fn start_series(stage: &Stage) {
    let (Some((timers, props)), ledger) = (&stage.timers, &stage.props.ledger) else { return };
    let work = Work::offered(props, Via::Series, 0);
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
    reload_threads(stage, |live| if one_in(4) { live } else { Live::draw() });
}

/// Draws new settings for a lane, and has `change` choose those of the threads.
pub(super) fn reload_threads(stage: &Stage, change: impl FnOnce(Live) -> Live) {
    let _one_at_a_time = stage.reloading.lock();
    let Props { pool, ledger, lane, .. } = stage.props.in_any_lane();
    let mut books = ledger.books();
    let (live, of_lane) = (change(books.live), LaneLive::draw(books.plan));
    books.reload(live, lane, of_lane);
    drop(books);
    trace(format_args!("{live:?}, and for lane {lane} {of_lane:?}"));
    pool.reconfigure().config(live.config(of_lane)).apply().expect("the settings are valid");
}

fn watch_idle(stage: &Stage) {
    let Props { pool, ledger, .. } = &stage.props;
    if let Some(watch) = IdleWatch::new(pool, ledger).poll(ledger) {
        stage.idle_watches.put(watch);
    }
}

fn poll_idle(stage: &Stage) {
    if let Some(watch) = stage.idle_watches.take_any().and_then(|it| it.poll(&stage.props.ledger)) {
        stage.idle_watches.put(watch);
    }
}

fn list_running(stage: &Stage) {
    for task in stage.props.pool.running() {
        events::said_to_be_running(&stage.props.ledger.books(), &task);
    }
}

fn prestart(stage: &Stage) {
    stage.props.pool.prestart_core_threads();
}

fn shutdown(stage: &Stage) {
    stage.props.ledger.books().was_shut_down = true;
    stage.props.pool.shutdown();
}

fn shutdown_now(stage: &Stage) {
    stage.props.ledger.books().stop();
    drop(stage.props.pool.shutdown_now());
}
