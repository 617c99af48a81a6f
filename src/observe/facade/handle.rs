//! A recorder's handles, guarded against its panics.

use std::time::Duration;

use metrics::{Counter, Histogram};

use crate::util::panic::{Panic, catch, shielded};

/// What a recorder gave for one metric, or `None` if it panicked instead.
///
/// Making, using and dropping it all run user code. A panic there costs only that one update. It
/// does not go to `on_panic`, which may itself record a metric or submit a task.
pub(super) struct Handle<H>(Option<H>);

impl<H> Handle<H> {
    pub(super) fn register(register: impl FnOnce() -> H) -> Self {
        Self(catch(register).map_err(Panic::dispose).ok())
    }

    pub(super) fn update(&self, update: impl FnOnce(&H)) {
        if let Some(handle) = &self.0 {
            shielded(|| update(handle));
        }
    }
}

impl<H> Drop for Handle<H> {
    fn drop(&mut self) {
        shielded(|| drop(self.0.take()));
    }
}

impl Handle<Counter> {
    pub(super) fn bump(&self) {
        self.update(|counter| counter.increment(1));
    }
}

impl Handle<Histogram> {
    pub(super) fn record(&self, time: Duration) {
        self.update(|histogram| histogram.record(time));
    }
}
