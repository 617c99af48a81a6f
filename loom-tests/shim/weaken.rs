//! Weakening one ordering in `src/` at run time, for `.ci/weaken`.
//!
//! An ordering is named `FILE:LINE:COLUMN:N`: the place of the call, and which of its orderings.

use std::cell::RefCell;
use std::collections::HashSet;
use std::env;
use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};

struct Weakening {
    name: String,
    line: u32,
    /// A fence that is made `Relaxed` is left out.
    to: Ordering,
}

/// Given as `NAME=ORDERING`.
static WEAKENING: LazyLock<Option<Weakening>> = LazyLock::new(|| {
    let text = env::var("RINGPOOL_LOOM_WEAKEN").ok()?;
    Some(parse(&text).expect("RINGPOOL_LOOM_WEAKEN must be like src/signal.rs:90:20:0=Relaxed"))
});

/// Whether to print each ordering when a model first uses it.
static SURVEYS: LazyLock<bool> = LazyLock::new(|| env::var_os("RINGPOOL_LOOM_SURVEY").is_some());

thread_local!(static USED: RefCell<HashSet<(*const Location<'static>, usize)>> = RefCell::default());

fn parse(text: &str) -> Option<Weakening> {
    let (name, to) = text.split_once('=')?;
    let to = [Relaxed, Acquire, Release, AcqRel].into_iter().find(|it| format!("{it:?}") == to)?;
    Some(Weakening { name: name.to_owned(), line: name.split(':').nth(1)?.parse().ok()?, to })
}

pub(crate) fn is_active() -> bool {
    WEAKENING.is_some()
}

/// What the caller's `nth` ordering, written as `order`, is to be in this run.
#[track_caller]
pub(super) fn ordering(nth: usize, order: Ordering) -> Ordering {
    let call = Location::caller();
    if *SURVEYS && order != Relaxed && USED.with_borrow_mut(|used| used.insert((call, nth))) {
        eprintln!("uses: {call}:{nth}");
    }
    match &*WEAKENING {
        Some(it) if it.line == call.line() && it.name == format!("{call}:{nth}") => it.to,
        _ => order,
    }
}
