//! ringpool measured beside other thread pools. Linux only; `-- --help` lists the options.
//!
//! [`suite`] lists the cases and their targets. A *trial* is one contender's turn at one case, in
//! a fresh process, so that no pool inherits another's heap or threads. A *round* gives every
//! contender one trial at every case, and the next round starts with the next contender.
//! Slow cases take part in the first rounds only.

mod baseline;
mod case;
mod distance;
mod heap;
mod java;
mod metric;
mod options;
mod os;
mod plot;
mod pools;
mod report;
mod runner;
mod suite;
mod target;
mod workloads;

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::options::{Command, Options};

fn main() -> Result<()> {
    let mut sections = suite::sections();
    match Command::parse()? {
        Command::Help => print!("{}", options::HELP),
        Command::List => {
            for case in case::all(&sections) {
                let names: Vec<_> = case.entries.iter().map(|entry| entry.name).collect();
                println!("{:23} {}", case.name, names.join(" "));
            }
        }
        Command::Trial { case, contender, trial } => {
            runner::be_trial(&sections, &case, &contender, trial)?;
        }
        Command::Compare(options) => {
            if let Some(program) = &options.baseline {
                baseline::enter(program, &mut sections)?;
            }
            options.select(&mut sections)?;
            compare(&mut sections, &options)?;
        }
    }
    Ok(())
}

fn compare(sections: &mut [case::Section], options: &Options) -> Result<()> {
    let out = &options.out;
    fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;

    let hand_overs = runner::run(sections, options)?;

    let report = report::markdown(sections, options, &hand_overs);
    print!("{}", if options.brief { report::brief(sections) } else { report.clone() });
    fs::write(out.join("report.md"), report)?;
    plot::draw_all(sections, out)?;
    eprintln!("The report and the plots are in {}", out.display());

    let failed = case::entries(sections).any(|e| e.role.is_ringpool() && e.failures > 0);
    ensure!(!failed, "a trial of ringpool failed");
    Ok(())
}
