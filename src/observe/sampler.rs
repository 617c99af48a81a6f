//! Measuring where tasks spend their time, for sizing advice.
//!
//! A sample takes several system calls, so each worker draws one task in a *stride*, which it sets
//! to give a sample about every [`SPACING`]. The draw is random and a sample counts for its whole
//! stride, so no pattern in the tasks can skew the sums.

use std::cell::Cell;
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;

use crate::stats::Stats;
use crate::sync;

const SPACING: Duration = Duration::from_millis(2);
const LONGEST_STRIDE: u32 = 4096;

/// The totals are noted this often while tasks run, and this many notes are kept: a minute's.
const MARK_EVERY: Duration = Duration::from_millis(20);
const MARKS: usize = 3000;

/// Where one task's time went.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) wall: Duration,
    pub(crate) cpu: Duration,
    /// `None` where the system does not tell.
    pub(crate) waits: Option<Waits>,
}

/// What the kernel knows of a thread's time off the CPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waits {
    /// Time spent ready to run.
    pub(crate) for_cpu: Duration,
    /// How often it gave up the CPU because it could not go on.
    pub(crate) blocks: u64,
}

/// The totals up to one moment. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pub(crate) at: Instant,
    /// Tasks accepted or refused.
    pub(crate) offered: u64,
    /// Tasks that ran on a worker.
    pub(crate) served: u64,
    /// Whether a task was queued at this moment.
    pub(crate) has_backlog: bool,
    pub(crate) sums: Sums,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sums {
    pub(crate) samples: u64,
    /// Samples whose wait for a CPU is not known, and so passes for blocking.
    pub(crate) blind: u64,
    /// The tasks that the samples stand for, and their times.
    pub(crate) tasks: u64,
    pub(crate) wall: f64,
    pub(crate) cpu: f64,
    /// One sample may add less than nothing, so that the errors of a coarse clock cancel out.
    pub(crate) blocked: f64,
}

impl Sums {
    pub(crate) fn add(&mut self, sample: Sample, stride: u32) {
        let cpu = sample.cpu.as_secs_f64();
        let off_cpu = sample.wall.as_secs_f64() - cpu;
        let blocked = match sample.waits {
            // Whatever kept it from the CPU, be that a quota or a hypervisor, it was not blocked.
            Some(Waits { blocks: 0, .. }) => 0.0,
            Some(Waits { for_cpu, .. }) => off_cpu - for_cpu.as_secs_f64(),
            None => off_cpu,
        };
        self.samples += 1;
        self.blind += u64::from(sample.waits.is_none());
        self.tasks += u64::from(stride);
        self.wall += f64::from(stride) * sample.wall.as_secs_f64();
        self.cpu += f64::from(stride) * cpu;
        self.blocked += f64::from(stride) * blocked;
    }
}

/// A worker only ever tries this lock, and drops its sample if it is taken.
pub(crate) struct Sampler(Mutex<Record>);

struct Record {
    sums: Sums,
    /// Oldest first, and never empty.
    marks: VecDeque<Mark>,
}

impl Sampler {
    pub(crate) fn new() -> Self {
        let sums = Sums::default();
        let start = Mark { at: sync::now(), offered: 0, served: 0, has_backlog: false, sums };
        Self(Mutex::new(Record { sums, marks: [start].into() }))
    }

    fn lock(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

sync::thread_local! {
    static STRIDE: Cell<u32> = const { Cell::new(1) };
}

sync::thread_local! {
    static LAST_SAMPLE: Cell<Option<Instant>> = const { Cell::new(None) };
}

impl Sampler {
    /// Runs a task on a worker, and now and then measures it.
    #[inline]
    pub(crate) fn measure<R>(&self, run: impl FnOnce() -> R, stats: impl Fn() -> Stats) -> R {
        let start = is_drawn().then(Start::now).flatten();
        let result = run();
        if let Some(start) = start {
            self.record(start, &stats);
        }
        result
    }

    #[cold]
    fn record(&self, start: Start, stats: &dyn Fn() -> Stats) {
        let Some(sample) = start.finish() else { return };
        let now = sync::now();
        let stride = STRIDE.with(Cell::get);
        if let Some(last) = LAST_SAMPLE.with(|last| last.replace(Some(now))) {
            STRIDE.with(|next| next.set(next_stride(stride, now - last)));
        }

        let Ok(mut record) = self.0.try_lock() else { return };
        record.sums.add(sample, stride);
        if record.marks.back().is_some_and(|last| now - last.at >= MARK_EVERY) {
            if record.marks.len() == MARKS {
                record.marks.pop_front();
            }
            let mark = Mark::now(record.sums, stats());
            record.marks.push_back(mark);
        }
    }

    /// The marks that are kept, and one for this moment.
    pub(crate) fn marks(&self, stats: impl Fn() -> Stats) -> Vec<Mark> {
        let record = self.lock();
        record.marks.iter().copied().chain([Mark::now(record.sums, stats())]).collect()
    }

    pub(crate) fn forget_marks(&self, stats: impl Fn() -> Stats) {
        let mut record = self.lock();
        record.marks = [Mark::now(record.sums, stats())].into();
    }
}

impl Mark {
    fn now(sums: Sums, stats: Stats) -> Self {
        let (offered, served) = (stats.accepted + stats.rejected, stats.completed + stats.panicked);
        Self { at: sync::now(), offered, served, has_backlog: stats.queued > 0, sums }
    }
}

fn is_drawn() -> bool {
    // Not `fastrand`'s own thread-local generator, which tasks may seed and draw from.
    sync::thread_local!(static SEED: Cell<Option<u64>> = const { Cell::new(None) });

    SEED.with(|seed| {
        let state = seed.get().unwrap_or_else(|| RandomState::new().hash_one(()));
        let mut generator = fastrand::Rng::with_seed(state);
        let is_drawn = generator.u32(..STRIDE.with(Cell::get)) == 0;
        seed.set(Some(generator.get_seed()));
        is_drawn
    })
}

/// The stride after one that `took` this long. It falls at once, but rises only by doubling.
fn next_stride(stride: u32, took: Duration) -> u32 {
    let fitting = f64::from(stride) * SPACING.div_duration_f64(took);
    (fitting as u32).clamp(1, LONGEST_STRIDE.min(2 * stride))
}

/// The clocks as a task begins. The wall clock is read closest to the task, so that the cost of
/// reading the others never looks like blocking.
struct Start {
    waits: Option<Waits>,
    cpu: ThreadTime,
    wall: Instant,
}

impl Start {
    #[cold]
    fn now() -> Option<Self> {
        Some(Self { waits: Waits::so_far(), cpu: ThreadTime::try_now().ok()?, wall: sync::now() })
    }

    fn finish(self) -> Option<Sample> {
        let wall = sync::now() - self.wall;
        let cpu = self.cpu.try_elapsed().ok()?;
        let waits = self.waits.zip(Waits::so_far()).map(|(before, after)| Waits {
            for_cpu: after.for_cpu.saturating_sub(before.for_cpu),
            blocks: after.blocks.saturating_sub(before.blocks),
        });
        Some(Sample { wall, cpu, waits })
    }
}

impl Waits {
    #[cfg(target_os = "linux")]
    fn so_far() -> Option<Self> {
        use nix::sys::resource::{UsageWho, getrusage};
        use procfs_core::FromRead;
        use procfs_core::process::Schedstat;

        let stat = Schedstat::from_file("/proc/thread-self/schedstat").ok()?;
        let blocks = getrusage(UsageWho::RUSAGE_THREAD).ok()?.voluntary_context_switches() as u64;
        // A kernel that keeps no count says that this thread has never run.
        (stat.pcount > 0).then(|| Self { for_cpu: Duration::from_nanos(stat.run_delay), blocks })
    }

    #[cfg(not(target_os = "linux"))]
    fn so_far() -> Option<Self> {
        None
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_draw_neither_follows_nor_disturbs_a_task_that_seeds_fastrand() {
        STRIDE.with(|stride| stride.set(2));
        let draw_after_seeding = |_| {
            fastrand::seed(7);
            let is_drawn = is_drawn();
            assert_eq!(fastrand::get_seed(), 7);
            is_drawn
        };
        let draws: Vec<_> = (0..200).map(draw_after_seeding).collect();
        assert!(draws.contains(&true) && draws.contains(&false));
    }

    #[test]
    fn the_stride_rises_slowly_for_tiny_tasks_and_falls_at_once_for_long_ones() {
        assert_eq!(next_stride(1, Duration::ZERO), 2);
        assert_eq!(next_stride(100, SPACING / 50), 200);
        assert_eq!(next_stride(LONGEST_STRIDE, SPACING / 50), LONGEST_STRIDE);
        assert_eq!(next_stride(100, SPACING * 4), 25);
        assert_eq!(next_stride(LONGEST_STRIDE, Duration::MAX), 1);
    }
}
