//! What each of a pool's threads is running.
//!
//! A thread writes only its own [`Display`], with plain stores, and never waits for a reader. Nothing
//! in the pool acts on what is read here, so no model needs to see it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::sync::{Acquire, Relaxed, Release};
use crate::task::{Label, Name};
use crate::util::static_ref::StaticRef;
use crate::util::time::Tick;

/// By thread index. The lock is for a thread that starts or ends, and for readers.
#[derive(Default)]
pub(crate) struct Running(Mutex<BTreeMap<usize, Arc<Display>>>);

#[repr(align(128))]
pub(crate) struct Display {
    pub(crate) thread: Arc<str>,
    /// `None` between tasks.
    label: StaticRef<Name>,
    /// The rest change only between tasks, and this counts the changes.
    serial: AtomicU64,
    lane: AtomicU8,
    began: AtomicU64,
    /// The serial of the last task that was reported as slow.
    reported: AtomicU64,
}

/// One task on a [`Display`].
#[derive(Clone, Copy)]
pub(crate) struct Shown {
    pub(crate) label: Label,
    pub(crate) lane: u8,
    /// `NEVER` if it is not timed.
    pub(crate) began: Tick,
    serial: u64,
}

impl Running {
    /// Lists a thread while it runs `work`, which must not unwind.
    pub(crate) fn with_display(&self, index: usize, thread: &str, work: impl FnOnce(&Display)) {
        let display = Arc::new(Display {
            thread: thread.into(),
            label: StaticRef::empty(),
            serial: AtomicU64::new(0),
            lane: AtomicU8::new(0),
            began: AtomicU64::new(Tick::NEVER.to_bits()),
            reported: AtomicU64::new(0),
        });
        self.lock().insert(index, Arc::clone(&display));
        work(&display);
        self.lock().remove(&index);
    }

    pub(crate) fn displays(&self) -> Vec<Arc<Display>> {
        self.lock().values().cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<usize, Arc<Display>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Display {
    /// Sets the lane and the start of the tasks that are shown next. Call it between tasks.
    #[inline]
    pub(crate) fn prepare(&self, lane: u8, began: Tick) {
        // ORDERING: all three pair with `read`, which on seeing any of them sees the label cleared.
        self.lane.store(lane, Release);
        self.began.store(began.to_bits(), Release);
        self.serial.store(self.serial.load(Relaxed) + 1, Release);
    }

    #[inline]
    pub(crate) fn show(&self, label: Label) {
        self.label.set(Some(label));
    }

    #[inline]
    pub(crate) fn clear(&self) {
        self.label.set(None);
    }

    pub(crate) fn read(&self) -> Option<Shown> {
        loop {
            // ORDERING: these pair with `prepare`. If the lane or the start is a later task's, then
            // by the second look the label is clear, or the serial has moved on.
            let serial = self.serial.load(Acquire);
            let label = self.label.get()?;
            let (lane, began) = (self.lane.load(Acquire), self.began.load(Acquire));
            self.label.get()?;
            if self.serial.load(Acquire) == serial {
                return Some(Shown { label, lane, began: Tick::from_bits(began), serial });
            }
        }
    }

    /// True the first time that it is called for a timed task. Only one thread may call it.
    pub(crate) fn mark_as_slow(&self, task: Shown) -> bool {
        self.reported.swap(task.serial, Relaxed) != task.serial
    }
}
