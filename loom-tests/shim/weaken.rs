//! Weakening orderings in `src/` at run time, for `.ci/weaken`.
//!
//! An ordering is named `FILE:LINE:COLUMN:N`: the place of the call, and which of its orderings.

use std::cell::RefCell;
use std::collections::HashSet;
use std::env;
use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};

struct Weakening {
    file: String,
    /// The line, the column, and which of the call's orderings.
    place: [u32; 3],
    /// A fence that is made `Relaxed` is left out.
    to: Ordering,
}

/// Given as `NAME=ORDERING`, with spaces between them.
static WEAKENINGS: LazyLock<Vec<Weakening>> = LazyLock::new(|| {
    let text = env::var("RINGPOOL_LOOM_WEAKEN").unwrap_or_default();
    let all: Option<_> = text.split_whitespace().map(parse).collect();
    all.expect("RINGPOOL_LOOM_WEAKEN must be like src/signal.rs:90:20:0=Relaxed")
});

/// Whether to print each ordering when a model first uses it.
static SURVEYS: LazyLock<bool> = LazyLock::new(|| env::var_os("RINGPOOL_LOOM_SURVEY").is_some());

thread_local!(static USED: RefCell<HashSet<(*const Location<'static>, usize)>> = RefCell::default());

fn parse(text: &str) -> Option<Weakening> {
    let (name, to) = text.split_once('=')?;
    let to = [Relaxed, Acquire, Release, AcqRel].into_iter().find(|it| format!("{it:?}") == to)?;
    let (file, place) = name.split_once(':')?;
    let place: Vec<u32> = place.split(':').map(|it| it.parse().ok()).collect::<Option<_>>()?;
    Some(Weakening { file: file.to_owned(), place: place.try_into().ok()?, to })
}

pub(crate) fn is_active() -> bool {
    !WEAKENINGS.is_empty()
}

/// What the caller's `nth` ordering, written as `order`, is to be in this run.
#[track_caller]
pub(super) fn ordering(nth: usize, order: Ordering) -> Ordering {
    let call = Location::caller();
    if *SURVEYS && order != Relaxed && USED.with_borrow_mut(|used| used.insert((call, nth))) {
        eprintln!("uses: {call}:{nth}");
    }
    let place = [call.line(), call.column(), nth as u32];
    WEAKENINGS
        .iter()
        .find(|it| it.place == place && it.file == call.file())
        .map_or(order, |it| it.to)
}
