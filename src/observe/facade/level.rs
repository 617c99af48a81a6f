//! Gauges that are only ever `set`, since many exporters ignore `increment` and `decrement`.
//!
//! So the sum is kept here, in a [`Total`] that all pools of one name share. A thread that changes
//! it then *reports*: it reads the sum, and sets the gauge. Reports that overlap may reach the
//! recorder out of order, so the last of them to end reports once more. No thread waits for
//! another, and at rest the latest report is one that overlapped no other, and so is exact.

use std::collections::HashMap;
use std::ptr;
use std::sync::atomic::{AtomicIsize, AtomicU64};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use crossbeam_utils::CachePadded;
use metrics::{Gauge, Label, Unit};

use super::handle::Handle;
use crate::sync::{AcqRel, Relaxed};

/// One pool's way to move a gauge.
pub(super) struct Level {
    gauge: Handle<Gauge>,
    total: Arc<CachePadded<Total>>,
    /// The part of the total that dropping takes back.
    lasting: AtomicIsize,
}

impl Level {
    /// Registers with the calling thread's recorder, and reports the gauge's present value.
    pub(super) fn new(name: &'static str, help: &'static str, labels: &[Label]) -> Self {
        let gauge = Handle::register(|| {
            metrics::describe_gauge!(name, Unit::Count, help);
            metrics::gauge!(target: "ringpool", name, labels.iter())
        });
        let level = Self { gauge, total: shared_total(name, labels), lasting: AtomicIsize::new(0) };
        level.add(0);
        level
    }

    /// For a figure that returns to zero by itself, such as the number of queued tasks.
    pub(super) fn add(&self, delta: isize) {
        self.total.sum.fetch_add(delta, Relaxed);
        // A task may be counted out of the queue just before it is counted in.
        self.total.report(|sum| self.gauge.update(|gauge| gauge.set(sum.max(0) as f64)));
    }

    /// For a figure that does not return to zero by itself, such as a setting.
    pub(super) fn add_until_dropped(&self, delta: isize) {
        self.lasting.fetch_add(delta, Relaxed);
        self.add(delta);
    }

    /// Sets this pool's whole part of a figure that does not return to zero by itself.
    pub(super) fn set_until_dropped(&self, part: isize) {
        self.add(part - self.lasting.swap(part, Relaxed));
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        self.add(-self.lasting.load(Relaxed));
    }
}

#[derive(Default)]
struct Total {
    sum: AtomicIsize,
    /// The low half counts the reports in progress. The high half counts those begun, and wraps.
    reports: AtomicU64,
}

const ONE_BEGUN: u64 = 1 << 32;
const IN_PROGRESS: u64 = ONE_BEGUN - 1;

impl Total {
    /// Calls `set` with the sum, and again if that call may have left an old value behind.
    fn report(&self, set: impl Fn(isize)) {
        loop {
            // ORDERING: both changes of `reports` pair with those of every other report. So one that
            // overlaps no other sees all earlier changes of the sum, and its `set` follows theirs.
            let before = self.reports.fetch_add(ONE_BEGUN + 1, AcqRel);
            set(self.sum.load(Relaxed));
            let after = self.reports.fetch_sub(1, AcqRel);

            let is_last_to_end = after & IN_PROGRESS == 1;
            let overlapped =
                before & IN_PROGRESS > 0 || after != before.wrapping_add(ONE_BEGUN + 1);
            if !(is_last_to_end && overlapped) {
                return;
            }
        }
    }
}

/// What makes two gauges the same one.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    /// The recorder's address. Pools that report to different recorders do not add up.
    recorder: usize,
    name: &'static str,
    labels: Vec<Label>,
}

/// The total of this gauge in the calling thread's recorder. Only building a pool takes the lock.
fn shared_total(name: &'static str, labels: &[Label]) -> Arc<CachePadded<Total>> {
    type Totals = HashMap<Identity, Weak<CachePadded<Total>>>;
    static TOTALS: LazyLock<Mutex<Totals>> = LazyLock::new(Mutex::default);

    let recorder = metrics::with_recorder(|recorder| ptr::from_ref(recorder).addr());
    let mut totals = TOTALS.lock().unwrap_or_else(PoisonError::into_inner);
    if totals.len() == totals.capacity() {
        // Forget the gauges of pools that are gone, before the table grows.
        totals.retain(|_, total| total.strong_count() > 0);
    }
    let entry = totals.entry(Identity { recorder, name, labels: labels.to_vec() }).or_default();
    let total = entry.upgrade().unwrap_or_default();
    *entry = Arc::downgrade(&total);
    total
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use std::thread;

    use super::*;
    use crate::tests::support::{Gate, Journal};

    #[test]
    fn overlapping_reports_wait_for_nobody_and_end_on_the_exact_sum() {
        for order_of_ending in [[0, 1], [1, 0]] {
            let (total, values) = (Total::default(), Journal::new());
            let gates = [Gate::default(), Gate::default()];
            thread::scope(|s| {
                let mut stalled = gates.each_ref().map(|gate| {
                    total.sum.fetch_add(1, Relaxed);
                    let report = s.spawn(|| {
                        total.report(|sum| {
                            gate.pass();
                            values.note(sum);
                        });
                    });
                    gate.await_arrivals(1);
                    Some(report)
                });
                total.sum.fetch_add(1, Relaxed);
                total.report(|sum| values.note(sum));
                for index in order_of_ending {
                    gates[index].open();
                    stalled[index].take().unwrap().join().unwrap();
                }
            });
            let [first, second] = order_of_ending.map(|index| index as isize + 1);
            assert_eq!(values.take(), [3, first, second, 3]);
        }
    }
}
