//! Spawning, joining and parking simulated threads.

use std::cell::Cell;
use std::marker::PhantomData;
use std::{io, mem};

use super::scheduler::{self, Wait, block, step, thread_number, wake, with_current, with_thread};
use super::{local, now};
use crate::sync::Deadline;

/// One park in this many returns for no reason, as a real one may.
const SPURIOUS_ONE_IN: usize = 64;

#[derive(Clone)]
pub(crate) struct Thread(usize);

impl Thread {
    pub(crate) fn unpark(&self) {
        step();
        with_thread(self.0, |thread| thread.has_token = true);
        wake(Wait::Token(self.0));
    }
}

pub(crate) fn current_thread() -> Thread {
    Thread(thread_number())
}

pub(crate) fn park(until: Deadline) -> bool {
    let now = now();
    if until.is_some_and(|until| now >= until) {
        return false;
    }
    let take_token = || with_current(|thread| mem::take(&mut thread.has_token));
    if !take_token() && scheduler::below(SPURIOUS_ONE_IN) != 0 {
        block(Wait::Token(thread_number()), until);
        take_token();
    }
    true
}

/// Public because `Builder::thread_factory` names it.
#[derive(Debug)]
pub struct JoinHandle<T>(usize, PhantomData<T>);

impl JoinHandle<()> {
    pub(crate) fn join(self) -> std::thread::Result<()> {
        step();
        if !self.is_finished() {
            block(Wait::End(self.0), None);
        }
        Ok(())
    }

    pub(crate) fn is_finished(&self) -> bool {
        with_thread(self.0, |thread| thread.has_ended())
    }
}

pub(crate) fn spawn(
    name: String,
    _stack_size: Option<usize>,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    step();
    let number = scheduler::add_thread(name, || {
        body();
        local::drop_all();
        for farewell in with_current(|thread| mem::take(&mut thread.farewells)) {
            farewell();
        }
        step();
    });
    Ok(JoinHandle(number, PhantomData))
}

pub(crate) fn at_thread_exit(farewell: impl FnOnce() + 'static) {
    with_current(|thread| thread.farewells.push(Box::new(farewell)));
}

local::simulated_thread_local!(static HOME: Cell<usize> = Cell::new(0));

pub(crate) fn set_thread_home(home: usize) {
    HOME.with(|mine| mine.set(home));
}

pub(crate) fn thread_home() -> usize {
    HOME.with(Cell::get)
}
