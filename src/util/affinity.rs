//! Which CPUs a pool's new threads may run on.
//!
//! On Linux a new thread inherits its mask of CPUs from the thread that spawns it. A pool's threads
//! are spawned by whoever submits, so one pinned submitter would pin them all. They get the mask
//! of the thread that built the pool instead, until an operator moves the process to other CPUs.
//!
//! A process has no mask of its own: `taskset -a -p` sets that of each thread. So the process's
//! CPUs are taken to be those that its threads have between them. A program that pins every one of
//! its threads cannot be told from one that was confined, and is treated as confined.

#[cfg(all(target_os = "linux", not(miri), not(ringpool_loom)))]
mod system {
    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
    use nix::unistd::{Pid, getpid, gettid};

    pub(super) type Cpus = CpuSet;

    const THIS_THREAD: Pid = Pid::from_raw(0);

    /// Only so many of the oldest threads are asked, which bounds the cost of starting one more.
    const MOST_THREADS_ASKED: usize = 1024;

    pub(super) fn of_this_thread() -> Option<Cpus> {
        sched_getaffinity(THIS_THREAD).ok()
    }

    pub(super) fn of_main_thread() -> Option<Cpus> {
        sched_getaffinity(getpid()).ok()
    }

    /// The CPUs that the other threads have between them. The calling thread may be pinned, even
    /// outside those, so its own mask counts only if it is wider.
    pub(super) fn of_process() -> Option<Cpus> {
        let (own, caller, main) = (of_this_thread()?, gettid(), getpid());
        let threads = std::fs::read_dir("/proc/self/task").ok()?.take(MOST_THREADS_ASKED);
        let ids = threads.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut others = CpuSet::new();
        for thread in ids.map(Pid::from_raw).filter(|&thread| thread != caller) {
            // A thread may have ended since it was listed.
            let Ok(cpus) = sched_getaffinity(thread) else { continue };
            // One that the caller has just spawned has the caller's mask until it gets to run.
            let may_be_inherited = cpus == own && thread != main;
            if !may_be_inherited && cpus != others {
                members(&cpus).try_for_each(|cpu| others.set(cpu)).ok()?;
            }
        }
        Some(if members(&own).count() > members(&others).count() { own } else { others })
    }

    fn members(cpus: &Cpus) -> impl Iterator<Item = usize> {
        (0..CpuSet::count()).filter(|&cpu| cpus.is_set(cpu) == Ok(true))
    }

    pub(super) fn set(cpus: &Cpus) {
        // It fails if the process has since lost all of those CPUs. The thread then keeps its own.
        let _ = sched_setaffinity(THIS_THREAD, cpus);
    }
}

#[cfg(not(all(target_os = "linux", not(miri), not(ringpool_loom))))]
mod system {
    pub(super) use {unknown as of_main_thread, unknown as of_process, unknown as of_this_thread};

    pub(super) type Cpus = std::convert::Infallible;

    pub(super) fn unknown() -> Option<Cpus> {
        None
    }

    pub(super) fn set(cpus: &Cpus) {
        match *cpus {}
    }
}

/// A mask of CPUs, if the system tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Affinity(Option<system::Cpus>);

impl Affinity {
    pub(crate) fn of_this_thread() -> Self {
        Self(system::of_this_thread())
    }
}

/// The masks as they were when a pool was built.
pub(crate) struct Placement {
    builder: Affinity,
    process: Affinity,
}

impl Placement {
    pub(crate) fn of_builder() -> Self {
        Self { builder: Affinity::of_this_thread(), process: Affinity(system::of_process()) }
    }

    /// Chooses the CPUs of a thread that the caller is about to spawn.
    pub(crate) fn choose(&self) -> Choice {
        let inherited = Affinity::of_this_thread();
        // Most programs pin nothing and are never moved. They are spared the list of threads.
        let is_unchanged = inherited == self.builder && system::of_main_thread() == self.builder.0;
        let process = if is_unchanged { None } else { system::of_process() };
        let moved_to = process.filter(|&now| Some(now) != self.process.0);
        Choice { inherited, wanted: Affinity(moved_to.or(self.builder.0)) }
    }
}

/// The mask that a new thread starts with, and the one that it should have.
#[derive(Clone, Copy)]
pub(crate) struct Choice {
    inherited: Affinity,
    wanted: Affinity,
}

impl Choice {
    /// Gives the calling thread the wanted mask, if it still has the one that it inherited. If not,
    /// a thread factory or an operator has just chosen one for it.
    pub(crate) fn apply(self) {
        let Self { inherited, wanted } = self;
        match wanted.0 {
            Some(cpus) if wanted != inherited && Affinity::of_this_thread() == inherited => {
                system::set(&cpus)
            }
            _ => {}
        }
    }
}
