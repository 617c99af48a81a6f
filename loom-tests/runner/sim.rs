//! `cargo sim`: builds the library on the seeded scheduler, and plays the scenario.

mod compile;

use std::env;
use std::process::{Command, ExitCode};

use compile::Result;

const USAGE: &str = "usage: cargo sim                         play the default number of schedules
       cargo sim --schedules N           play seeds 0 to N - 1
       cargo sim --seed S                replay one seed, and print what happens
       cargo sim --seed S --schedules N  play N seeds from S on";

const CFGS: &str = "--cfg ringpool_loom --cfg ringpool_sim";
const TEST: &str = "sim::search::pool_keeps_its_rules";
const DEFAULT_SCHEDULES: u64 = 30_000;

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let (mut seed, mut schedules) = (None, None);
    let mut args = env::args().skip(1);
    while let Some(flag) = args.next() {
        let value: u64 = args.next().and_then(|value| value.parse().ok()).ok_or(USAGE)?;
        match flag.as_str() {
            "--seed" => seed = Some(value),
            "--schedules" if value > 0 => schedules = Some(value),
            _ => return Err(USAGE.into()),
        }
    }
    let schedules = schedules.unwrap_or(if seed.is_some() { 1 } else { DEFAULT_SCHEDULES });

    let program = compile::tests("sim", CFGS)?;
    let list = String::from_utf8(Command::new(&program).arg("--list").output()?.stdout)?;
    if !list.contains(&format!("{TEST}: test")) {
        return Err(format!("nothing ran: there is no test {TEST}").into());
    }
    let status = Command::new(&program)
        .args(["--nocapture", "--quiet", "--test-threads=1", "sim::"])
        .env("RINGPOOL_SIM_SEED", seed.unwrap_or(0).to_string())
        .env("RINGPOOL_SIM_SCHEDULES", schedules.to_string())
        .status()?;
    if status.success() { Ok(()) } else { Err(format!("the simulation failed: {status}").into()) }
}
