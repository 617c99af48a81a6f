//! `cargo loom`: builds the library's tests on loom, and runs each model in a process of its own.
//!
//! An alias alone could not add to `RUSTFLAGS`, nor fail when no model ran.

mod compile;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::time::Instant;
use std::{env, thread};

use compile::Result;

const USAGE: &str = "usage: cargo loom [FILTER]...   run the models whose names contain a filter
       cargo loom --build        only build them, and print the program's path";

const CFGS: &str = "--cfg ringpool_loom --cfg crossbeam_loom";
const MODULE: &str = "loom_tests::";

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let result = match &args[..] {
        [flag] if flag == "--build" => build().map(|program| println!("{}", program.display())),
        _ if args.iter().any(|arg| arg.starts_with('-')) => Err(USAGE.into()),
        filters => build().and_then(|program| run_all(&program, filters)),
    };
    result
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn build() -> Result<PathBuf> {
    compile::tests("loom", CFGS)
}

fn run_all(program: &Path, filters: &[String]) -> Result<()> {
    let list = String::from_utf8(Command::new(program).arg("--list").output()?.stdout)?;
    let models: Vec<&str> = list
        .lines()
        .filter_map(|line| line.strip_prefix(MODULE)?.strip_suffix(": test"))
        .filter(|model| filters.is_empty() || filters.iter().any(|filter| model.contains(filter)))
        .collect();
    if models.is_empty() {
        return Err(format!("no model ran: none matches {filters:?}").into());
    }

    let start = Instant::now();
    let (waiting, results) = (Mutex::new(models.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(|| {
                while let Some(model) = next() {
                    let executions = run(program, model)
                        .inspect_err(|error| println!("FAILED {model}\n{error}"));
                    results.lock().unwrap().push(executions.ok());
                }
            });
        }
    });

    let results = results.into_inner()?;
    let failed = results.iter().filter(|result| result.is_none()).count();
    let executions: u64 = results.iter().flatten().sum();
    let (passed, time) = (models.len() - failed, start.elapsed());
    println!("{passed} models passed, in {executions} executions and {time:.0?}");
    if failed > 0 { Err(format!("{failed} models failed").into()) } else { Ok(()) }
}

/// Returns how many executions the model explored.
fn run(program: &Path, model: &str) -> Result<u64> {
    let start = Instant::now();
    let output = Command::new(program)
        .args(["--exact", "--nocapture", &format!("{MODULE}{model}")])
        .output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        return Err(format!("{log}{}", output.status).into());
    }
    let counts =
        log.lines().filter_map(|line| line.strip_prefix("executions: ")?.parse::<u64>().ok());
    let executions = counts.reduce(|a, b| a + b).ok_or("it explored nothing")?;
    println!("ok {executions:>8} {:>5.1} s  {model}", start.elapsed().as_secs_f64());
    Ok(executions)
}
