//! Random choices, all of which follow from the execution's seed.

use std::time::Duration;

pub(super) use crate::sync::scheduler::below;

pub(super) fn one_in(chances: usize) -> bool {
    below(chances) == 0
}

pub(super) fn one_of<T: Copy>(choices: &[T]) -> T {
    choices[below(choices.len())]
}

pub(super) fn millis(choices: &[u64]) -> Duration {
    Duration::from_millis(one_of(choices))
}

/// Takes any one item out of `items`.
pub(super) fn take_any<T>(items: &mut Vec<T>) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(below(items.len())))
}
