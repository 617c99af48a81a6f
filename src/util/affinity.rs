//! Which CPUs a thread may run on.
//!
//! On Linux a new thread inherits that from the thread that spawns it. A pool's threads are spawned
//! by whoever submits, so one pinned submitter would pin them all.

#[cfg(all(target_os = "linux", not(miri)))]
mod system {
    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
    use nix::unistd::Pid;

    pub(super) type Cpus = CpuSet;

    const THIS_THREAD: Pid = Pid::from_raw(0);

    pub(super) fn get() -> Option<Cpus> {
        sched_getaffinity(THIS_THREAD).ok()
    }

    pub(super) fn set(cpus: &Cpus) {
        // It fails if the process has since lost all of those CPUs. The thread then keeps its own.
        let _ = sched_setaffinity(THIS_THREAD, cpus);
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod system {
    pub(super) type Cpus = std::convert::Infallible;

    pub(super) fn get() -> Option<Cpus> {
        None
    }

    pub(super) fn set(cpus: &Cpus) {
        match *cpus {}
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Affinity(Option<system::Cpus>);

impl Affinity {
    pub(crate) fn of_this_thread() -> Self {
        Self(system::get())
    }

    /// Gives the calling thread this affinity, if it still has the one that it `inherited`. If not,
    /// a thread factory has chosen one for it.
    pub(crate) fn replace(self, inherited: Self) {
        match self.0 {
            Some(cpus) if self != inherited && Self::of_this_thread() == inherited => {
                system::set(&cpus)
            }
            _ => {}
        }
    }
}
