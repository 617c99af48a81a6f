//! The shipped dispatcher, driven with no threads: by any events in any order, and by traffic on a
//! virtual clock.

mod cases;
mod events;
mod grid;
mod rules;
mod script;
mod traffic;

use std::cell::Cell;
use std::rc::Rc;

use crate::dispatch::{self, Target};

/// Numbers stand for jobs, wakers and keys.
struct Numbers;

/// The one job that is exempt from eviction.
const PROTECTED: usize = usize::MAX;

/// A blocked thread's number, and what it waits for until it is woken.
type Sleeper = (usize, Rc<Cell<Option<Target>>>);

impl dispatch::Parts for Numbers {
    type Job = usize;
    type Waker = usize;
    type Sleeper = Sleeper;
    type Key = usize;

    fn is_protected(&job: &usize) -> bool {
        job == PROTECTED
    }

    fn target_of(sleeper: &Sleeper) -> Option<Target> {
        sleeper.1.get()
    }

    fn other_targets_of(_: &Sleeper) -> impl Iterator<Item = Target> {
        std::iter::empty()
    }
}

type Dispatcher = dispatch::Dispatcher<Numbers>;
