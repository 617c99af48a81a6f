//! Runs the rounds, each trial in a process of its own.

use std::io::{self, Write};
use std::mem;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::alarm;

use crate::case::{self, Job, Section, Trial};
use crate::distance::{self, Distance};
use crate::java::Jvm;
use crate::metric::Readings;
use crate::options::Options;
use crate::pools::{Adaptive, Mode};
use crate::workloads::flood;

/// Unlike its path, this names the running program even if it is rebuilt meanwhile.
const THIS_PROGRAM: &str = "/proc/self/exe";

/// Returns every time that it measured for a cache line to pass between two CPUs.
pub fn run(sections: &mut [Section], options: &Options) -> Result<Vec<f64>> {
    let started = Instant::now();
    let steps_per_micro = flood::steps_per_micro();
    let wants_java = case::entries(sections).any(|e| matches!(e.job, Job::JavaFlood { .. }));
    let mut jvm = if wants_java { Jvm::start(options.scale)? } else { None };
    let mut hand_overs = Vec::new();
    let mut measure_distance = || {
        let nanos = distance::hand_over()?;
        hand_overs.push(nanos);
        Some(Distance::of(nanos, options.far_from))
    };
    let mut distance = measure_distance();

    for round in 0..options.rounds {
        for case in sections.iter_mut().flat_map(|section| &mut section.cases) {
            if round >= case.most_rounds {
                continue;
            }
            let seconds = started.elapsed().as_secs_f64();
            eprintln!("{seconds:6.1} s  round {} of {}  {}", round + 1, options.rounds, case.name);

            let span = case.span.mul_f64(options.scale);
            let trial = Trial { span, seed: round as u64, steps_per_micro };
            let count = case.entries.len();
            for turn in 0..count {
                let entry = &mut case.entries[(round + turn) % count];
                let reply = match (&entry.job, &mut jvm) {
                    (Job::Rust(_), _) => {
                        start_trial(Path::new(THIS_PROGRAM), &case.name, entry.name, trial)
                    }
                    (Job::Baseline(program), _) => {
                        start_trial(program, &case.name, Adaptive::NAME, trial)
                    }
                    (&Job::JavaFlood { submitters, workers }, Some(jvm)) => jvm
                        .flood(submitters, workers, span)
                        .map(|rate| Readings::of([(flood::RATE, rate)]).to_string()),
                    (Job::JavaFlood { .. }, None) => continue,
                };
                let before = mem::replace(&mut distance, measure_distance());
                let record = |text: String| {
                    if let Some(steady) = before.filter(|_| before == distance) {
                        entry.by_distance[steady as usize].extend_from_text(&text)?;
                    }
                    entry.readings.extend_from_text(&text)
                };
                if let Err(error) = reply.and_then(record) {
                    eprintln!("{} failed at {}: {error:#}", entry.name, case.name);
                    entry.failures += 1;
                }
            }
        }
    }
    eprintln!("{:6.1} s  done", started.elapsed().as_secs_f64());
    Ok(hand_overs)
}

/// Has a build of this program call [`be_trial`], and returns what it prints.
fn start_trial(program: &Path, case: &str, contender: &str, trial: Trial) -> Result<String> {
    let numbers = [trial.span.as_nanos() as u64, trial.seed, trial.steps_per_micro];
    let output = Command::new(program)
        .args(["--trial", case, contender])
        .args(numbers.map(|number| number.to_string()))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "{} (SIGALRM means that it hung)", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

pub fn be_trial(sections: &[Section], case: &str, contender: &str, trial: Trial) -> Result<()> {
    let case = case::all(sections).find(|c| c.name == case).context("no such case")?;
    let Job::Rust(run) = &case.entry(contender).context("no such contender")?.job else {
        bail!("{contender} does not run in this process");
    };
    // Some trials make millions of calls whatever their span, which is slow on a busy machine.
    alarm::set(120 + (trial.span * 10).as_secs() as u32);
    io::stdout().write_all(run(trial).to_string().as_bytes())?;
    // Pools are never shut down: their threads end here.
    process::exit(0)
}
