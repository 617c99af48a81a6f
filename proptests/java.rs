//! Replays scripts that `Record.java` recorded from the JDK's `ThreadPoolExecutor`.
//!
//! The header of `traces.txt` gives the format. To replay another recording:
//!
//! ```text
//! java proptests/Record.java 7 50 12 > target/traces.txt
//! RINGPOOL_TRACES=target/traces.txt cargo test --lib java
//! ```

use std::time::Duration;

use super::stage::Stage;
use crate::tests::support::{rounds, settles_on, sized};
use crate::{Executor, Policy, Reason, Stats, ThreadPool};

#[test]
fn every_recorded_step_has_the_same_result() {
    let traces = match std::env::var("RINGPOOL_TRACES") {
        Ok(path) => std::fs::read_to_string(&path).unwrap_or_else(|why| panic!("{path}: {why}")),
        Err(_) => include_str!("traces.txt").to_owned(),
    };
    let lines: Vec<_> =
        (1..).zip(traces.lines()).filter(|(_, l)| !l.is_empty() && !l.starts_with('#')).collect();
    let scripts: Vec<_> = lines.chunk_by(|_, (_, next)| !next.starts_with("pool")).collect();
    let promised = format!(", {} scripts,", scripts.len());
    assert!(traces.contains(&promised), "the header does not promise {} scripts", scripts.len());

    for script in &scripts[..rounds(scripts.len())] {
        let (pool, stage) = (build(script[0].1), Stage::new());
        for (number, line) in &script[1..] {
            let step = line.split(" | ").next().unwrap();
            let result = perform(step, &pool, &stage);
            settles_on(&format!("line {number}"), line.to_string(), || {
                let Stats { queued, threads, completed, .. } = pool.stats();
                let (running, state) = (list(stage.running()), pool.state());
                format!("{step} | {result} | {running} | {queued} {threads} {completed} {state}")
            });
        }
    }
}

fn build(line: &str) -> ThreadPool {
    let ["pool", core, max, capacity, policy] = words(line)[..] else {
        panic!("a script cannot open with {line:?}")
    };
    let policy = match policy {
        "abort" => Policy::Abort,
        "caller_runs" => Policy::CallerRuns,
        "discard" => Policy::Discard,
        "discard_oldest" => Policy::DiscardOldest,
        _ => panic!("unknown policy {policy:?}"),
    };
    let builder = sized(number(core), number(max), number(capacity));
    builder.keep_alive(Duration::from_secs(3600)).policy(policy).build().unwrap()
}

/// Takes one step, and words its result as the recorder does.
fn perform(step: &str, pool: &Executor, stage: &Stage) -> String {
    match words(step)[..] {
        ["execute", id] => {
            let task = stage.task(number(id));
            match pool.execute(|| _ = task()).map_err(|refused| refused.reason()) {
                Ok(()) if stage.records()[&number(id)].ran_on_caller => return "caller".into(),
                Ok(()) => {}
                Err(Reason::ShutDown) => return "shut_down".into(),
                Err(reason) => return format!("{reason:?}").to_lowercase(),
            }
        }
        ["finish", id] => stage.end(number(id), false),
        ["prestart"] => return pool.prestart_core_threads().to_string(),
        ["resize", core, max] => {
            pool.reconfigure().core_threads(number(core)).max_threads(number(max)).apply().unwrap();
        }
        ["shutdown"] => pool.shutdown(),
        ["shutdown_now"] => {
            return list(pool.shutdown_now().into_iter().map(|task| stage.identify(task)));
        }
        _ => panic!("unknown step {step:?}"),
    }
    "ok".into()
}

fn words(text: &str) -> Vec<&str> {
    text.split(' ').collect()
}

fn number(word: &str) -> usize {
    word.parse().unwrap_or_else(|_| panic!("{word:?} is not a number"))
}

fn list(ids: impl IntoIterator<Item = usize>) -> String {
    let ids: Vec<_> = ids.into_iter().map(|id| id.to_string()).collect();
    if ids.is_empty() { "-".into() } else { ids.join(" ") }
}
