//! Threads, parking and the virtual clock.
//!
//! Loom's `unpark` synchronizes with its target at once, parked or not, and can end a `join`. So
//! it is used only on a thread that is blocked here. The park token is an atomic, as in std.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use loom::sync::atomic::AtomicBool;

use super::search::{Conflict, in_one_step};
use crate::sync::{Arc, Deadline};

/// In words. Loom's default is too small to build a pool on.
const STACK_SIZE: usize = 1 << 16;

/// What a blocked thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// The token of the thread with this number.
    Token(usize),
    /// The condition variable at this address.
    Notification(usize),
    /// Every other thread to block or end.
    Rest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Running,
    Blocked(Wait, Deadline),
    Ended,
}

struct Record {
    state: State,
    thread: Thread,
    modelled: loom::thread::Thread,
    /// Until it is joined.
    handle: Option<loom::thread::JoinHandle<()>>,
    farewells: Vec<Box<dyn FnOnce()>>,
    /// Released each time it stops running, for `await_rest` alone.
    stopped: Rc<AtomicBool>,
}

thread_local! {
    static THREADS: RefCell<Vec<Record>> = const { RefCell::new(Vec::new()) };
    static ELAPSED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static CLOCK: RefCell<Option<Rc<Conflict>>> = const { RefCell::new(None) };
}

loom::thread_local!(static NUMBER: Cell<usize> = Cell::new(0));

pub(crate) fn thread_number() -> usize {
    NUMBER.with(Cell::get)
}

fn with_record<R>(number: usize, access: impl FnOnce(&mut Record) -> R) -> R {
    THREADS.with_borrow_mut(|threads| access(&mut threads[number]))
}

#[derive(Clone)]
pub(crate) struct Thread {
    number: usize,
    token: Arc<AtomicBool>,
}

impl Thread {
    pub(crate) fn unpark(&self) {
        self.token.swap(true, Release);
        wake(|wait, _| wait == Wait::Token(self.number));
    }
}

pub(crate) fn current_thread() -> Thread {
    with_record(thread_number(), |record| record.thread.clone())
}

pub(crate) fn park(until: Deadline) -> bool {
    if until.is_some_and(|until| now() >= until) {
        return false;
    }
    let Thread { number, token } = current_thread();
    if !token.swap(false, Acquire) {
        block(Wait::Token(number), until);
        token.swap(false, Acquire);
    }
    true
}

/// Blocks until `wake` picks this thread, unless the deadline has passed.
pub(super) fn block(wait: Wait, until: Deadline) {
    if until.is_none_or(|until| time() < until) {
        stop_running(State::Blocked(wait, until));
        while with_record(thread_number(), |record| record.state != State::Running) {
            loom::thread::park();
        }
    }
}

fn stop_running(state: State) {
    with_record(thread_number(), |record| {
        record.state = state;
        in_one_step(|| record.stopped.swap(true, Release));
    });
    if THREADS.with_borrow(|threads| threads.iter().all(|record| record.state != State::Running)) {
        wake(|wait, _| wait == Wait::Rest);
    }
}

/// Wakes the blocked threads that `picks` accepts.
pub(super) fn wake(picks: impl Fn(Wait, Deadline) -> bool) {
    let me = thread_number();
    THREADS.with_borrow_mut(|threads| {
        for record in threads {
            if matches!(record.state, State::Blocked(wait, until) if picks(wait, until)) {
                record.state = State::Running;
                if record.thread.number != me {
                    record.modelled.unpark();
                }
            }
        }
    });
}

/// Blocks until every other thread has blocked or ended, and sees all that they have done.
pub(crate) fn await_rest() {
    block(Wait::Rest, None);
    THREADS.with_borrow(|threads| {
        in_one_step(|| threads.iter().for_each(|record| _ = record.stopped.swap(false, Acquire)));
    });
}

fn time() -> Instant {
    super::epoch() + ELAPSED.get()
}

fn touch_clock() {
    CLOCK.with_borrow_mut(|clock| clock.get_or_insert_default().clone()).touch();
}

pub(crate) fn now() -> Instant {
    touch_clock();
    time()
}

/// Moves the clock, and ends the waits that are then due. Those threads see all that the caller
/// has done, which a real timer does not promise: in a race, call it from a thread of its own.
pub(crate) fn advance_clock(by: Duration) {
    touch_clock();
    ELAPSED.set(ELAPSED.get() + by);
    wake(|_, until| until.is_some_and(|until| until <= time()));
}

/// Public because `Builder::thread_factory` names it.
#[derive(Debug)]
pub struct JoinHandle<T>(usize, std::marker::PhantomData<T>);

impl JoinHandle<()> {
    pub(crate) fn join(self) -> std::thread::Result<()> {
        join(self.0);
        Ok(())
    }
}

fn join(number: usize) {
    if let Some(handle) = with_record(number, |record| record.handle.take()) {
        handle.join().unwrap();
    }
}

pub(crate) fn spawn(
    _name: String,
    _stack_size: Option<usize>,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let number = THREADS.with_borrow(Vec::len);
    let (thread, stopped) = (Thread { number, token: Arc::default() }, Rc::default());
    let handle = loom::thread::Builder::new().stack_size(STACK_SIZE).spawn(move || {
        NUMBER.with(|mine| mine.set(number));
        body();
        let farewells = with_record(number, |record| std::mem::take(&mut record.farewells));
        farewells.into_iter().for_each(|farewell| farewell());
        stop_running(State::Ended);
    })?;
    let (modelled, handle) = (handle.thread().clone(), Some(handle));
    let record =
        Record { state: State::Running, thread, modelled, handle, farewells: Vec::new(), stopped };
    THREADS.with_borrow_mut(|threads| threads.push(record));
    Ok(JoinHandle(number, std::marker::PhantomData))
}

pub(crate) fn at_thread_exit(farewell: impl FnOnce() + 'static) {
    with_record(thread_number(), |record| record.farewells.push(Box::new(farewell)));
}

loom::thread_local!(static HOME: Cell<usize> = Cell::new(0));

pub(crate) fn set_thread_home(home: usize) {
    HOME.with(|mine| mine.set(home));
}

pub(crate) fn thread_home() -> usize {
    HOME.with(Cell::get)
}

/// One execution: runs `body` as thread 0, then joins every other thread, then runs `last`.
pub(crate) fn run_to_the_end(
    body: impl FnOnce() + Send + 'static,
    last: impl FnOnce() + Send + 'static,
) {
    THREADS.take();
    CLOCK.take();
    ELAPSED.take();
    let first = spawn(String::new(), None, || {
        body();
        await_rest();
        for number in 1..THREADS.with_borrow(Vec::len) {
            let state = with_record(number, |record| record.state);
            assert_eq!(state, State::Ended, "thread {number} never ends");
            join(number);
        }
        last();
    });
    first.unwrap().join().unwrap();
}
