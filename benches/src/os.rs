//! What the workloads need from Linux: pinning, threads' CPU clocks, and freezing a thread.

use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use nix::libc;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::pthread::{Pthread, pthread_kill, pthread_self};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::time::ClockId;
use nix::unistd::Pid;

const CALLER: Pid = Pid::from_raw(0);

/// The CPUs that the calling thread may use.
pub fn cpus() -> Vec<usize> {
    let set = sched_getaffinity(CALLER).expect("cannot read the CPU set");
    (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect()
}

/// Confines the calling thread, and those that it starts from now on.
pub fn pin(cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu).and_then(|()| sched_setaffinity(CALLER, &set)).expect("cannot pin the thread");
}

/// Ends the calling thread's sleeps on time, rather than up to 50 µs late.
pub fn sleep_precisely() {
    nix::sys::prctl::set_timerslack(1).expect("cannot set the timer slack");
}

/// Waits without taking a core from what is being measured.
pub fn sleep_until(condition: impl Fn() -> bool) {
    while !condition() {
        thread::sleep(Duration::from_micros(50));
    }
}

/// The CPU time of every thread but the caller, those that have ended included.
pub fn others_cpu_time() -> Duration {
    let own = Thread::current().cpu_time();
    let all = ClockId::CLOCK_PROCESS_CPUTIME_ID.now().expect("cannot read a CPU clock");
    Duration::from(all).saturating_sub(own)
}

/// A thread that lives as long as the trial.
#[derive(Clone, Copy)]
pub struct Thread(Pthread);

impl Thread {
    pub fn current() -> Self {
        Self(pthread_self())
    }

    pub fn cpu_time(self) -> Duration {
        let mut clock = 0;
        // SAFETY: the thread is alive, and `clock` is valid to write.
        let error = unsafe { libc::pthread_getcpuclockid(self.0, &mut clock) };
        assert_eq!(error, 0, "the thread has no CPU clock");
        ClockId::from_raw(clock).now().expect("cannot read a CPU clock").into()
    }

    /// Stops the thread wherever it is, for as long as `meanwhile` runs. That must not allocate:
    /// the thread may hold the allocator's lock.
    pub fn freeze<T>(self, meanwhile: impl FnOnce() -> T) -> T {
        static HANDLER: Once = Once::new();
        static HOLD: AtomicBool = AtomicBool::new(false);
        static HELD: AtomicBool = AtomicBool::new(false);

        extern "C" fn hold(_: libc::c_int) {
            HELD.store(true, SeqCst);
            sleep_until(|| !HOLD.load(SeqCst));
            HELD.store(false, SeqCst);
        }
        HANDLER.call_once(|| {
            // SAFETY: the handler only uses atomics and sleeps, which is safe in a signal handler.
            unsafe { signal(Signal::SIGUSR1, SigHandler::Handler(hold)) }.expect("no handler set");
        });

        HOLD.store(true, SeqCst);
        pthread_kill(self.0, Signal::SIGUSR1).expect("cannot signal the thread");
        sleep_until(|| HELD.load(SeqCst));
        let result = meanwhile();
        HOLD.store(false, SeqCst);
        sleep_until(|| !HELD.load(SeqCst));
        result
    }
}
