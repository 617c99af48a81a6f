//! Playing the scenario under many seeds, and reporting those that fail.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Instant;
use std::{env, fmt, panic, process};

use super::scenario;
use crate::sync::scheduler::{self, Failure};
use crate::sync::{epoch, thread_number};

/// A failed execution leaks its pool, so the search stops at this many.
const MOST_FAILURES: usize = 10_000;

thread_local! {
    static SEED: Cell<u64> = const { Cell::new(0) };
    static IS_TRACING: Cell<bool> = const { Cell::new(false) };
}

/// Prints a line of the story, when one seed is being replayed.
pub(super) fn trace(event: fmt::Arguments<'_>) {
    if IS_TRACING.get() {
        let (time, name) = (scheduler::time() - epoch(), scheduler::thread_name());
        println!("{:>9.3} ms  {name} ({}): {event}", time.as_secs_f64() * 1e3, thread_number());
    }
}

/// The runner passes its options this way.
fn option(name: &str) -> u64 {
    env::var(name).ok().and_then(|text| text.parse().ok()).expect("run this with `cargo sim`")
}

/// The pool catches panics, and would swallow one of its own assertions. So any panic ends the
/// process. A task that is meant to panic uses `resume_unwind`, which calls no hook.
fn exit_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        println!("FAILED: a panic\n  replay: cargo sim --seed {}", SEED.get());
        process::exit(101);
    }));
}

#[test]
fn pool_keeps_its_rules() {
    let (first, schedules) = (option("RINGPOOL_SIM_SEED"), option("RINGPOOL_SIM_SCHEDULES"));
    IS_TRACING.set(schedules == 1);
    exit_on_panic();

    let start = Instant::now();
    let (mut passed, mut steps, mut fewest_threads, mut most_threads) = (0, 0, usize::MAX, 0);
    let mut failures: BTreeMap<&str, Vec<(u64, String)>> = BTreeMap::new();
    for seed in (0..schedules).map(|offset| first.wrapping_add(offset)) {
        SEED.set(seed);
        match scheduler::execute(seed, scenario::play) {
            Ok(summary) => {
                passed += 1;
                steps += summary.steps;
                fewest_threads = fewest_threads.min(summary.most_threads);
                most_threads = most_threads.max(summary.most_threads);
                if seed % 256 == 0 && !IS_TRACING.get() {
                    let again = scheduler::execute(seed, scenario::play).ok();
                    assert_eq!(again, Some(summary), "the seed does not decide the execution");
                }
            }
            Err(Failure { rule, detail }) => {
                failures.entry(rule).or_default().push((seed, detail));
                if failures.values().map(Vec::len).sum::<usize>() == MOST_FAILURES {
                    break;
                }
            }
        }
    }

    for (rule, cases) in &failures {
        let (seed, detail) = &cases[0];
        println!("FAILED in {} schedules: {rule}\n  {detail}", cases.len());
        println!("  replay: cargo sim --seed {seed}");
        let others: Vec<_> = cases[1..].iter().take(10).map(|case| case.0).collect();
        if !others.is_empty() {
            println!("  among the other seeds: {others:?}");
        }
    }
    if passed > 0 {
        let threads = format!("{fewest_threads} to {most_threads} threads at once");
        println!(
            "{passed} schedules passed, with {threads}, in {steps} steps and {:.1?}",
            start.elapsed()
        );
    }
    if !failures.is_empty() {
        process::exit(1);
    }
}
