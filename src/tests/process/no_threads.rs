//! A system that has no thread to give, not even for the monitor. It is a process of its own, since
//! it lowers a limit, and the C library would reuse the stacks of other tests' threads.
#![cfg(all(target_os = "linux", target_arch = "x86_64", not(ringpool_loom), not(miri)))]

#[allow(unused, reason = "this test needs only some helpers")]
#[path = "../support/mod.rs"]
mod support;

use std::process::Command;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ringpool::*;
use support::*;

/// So large that a limit can refuse a stack, and leave plenty for whatever else is being mapped: a
/// thread that is still starting needs a signal stack and an arena, and aborts without them.
const STACK: u64 = 512 << 20;

/// Runs `code` with too little address space for another stack.
fn without_threads<R>(code: impl FnOnce() -> R) -> R {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = statm.split(' ').next().unwrap().parse().unwrap();
    let (soft, hard) = getrlimit(Resource::RLIMIT_AS).unwrap();
    setrlimit(Resource::RLIMIT_AS, pages * 4096 + STACK / 2, hard).unwrap();
    let result = code();
    setrlimit(Resource::RLIMIT_AS, soft, hard).unwrap();
    result
}

#[test]
fn timers_and_joined_tasks_run_once_threads_can_start_again() {
    // The default stack size is read once, and the test harness has already done so.
    if std::env::var("RUST_MIN_STACK") != Ok(STACK.to_string()) {
        let mut again = Command::new(std::env::current_exe().unwrap());
        return assert!(again.env("RUST_MIN_STACK", STACK.to_string()).status().unwrap().success());
    }

    let (busy, gate) = blocked(Builder::fixed(2));
    let task = without_threads(|| busy.submit(|| ()).unwrap());
    assert!(busy.stats().spawn_failed > 0);
    task.join_timeout(PATIENCE / 2).unwrap().unwrap();

    let empty = Builder::cached().build().unwrap();
    let (scheduler, ran) = (Scheduler::new(&empty).unwrap(), Counter::default());
    without_threads(|| {
        scheduler.schedule(Duration::ZERO, ran.task()).unwrap();
        eventually("a start fails", || empty.stats().spawn_failed > 0);
        // Long enough for the monitor's start to fail as well.
        std::thread::sleep(Duration::from_millis(50));
    });
    settles_on("runs of the timer", 1, || ran.get());
    gate.open();
}
