//! Another build of this program, whose `ringpool` takes its turns among the contenders.
//! The script `benches/baseline` makes one from any commit's library.
//!
//! The two builds talk through `--list` and `--trial`, so those must keep their form. They match
//! cases by name, so a case whose workload changes needs a new name.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::case::{Entry, Job, Role, Section};
use crate::pools::{Adaptive, Mode};

pub const NAME: &str = "baseline";

/// Enters `program` in every case that it has too.
pub fn enter(program: &Path, sections: &mut [Section]) -> Result<()> {
    let listing = list(program).with_context(|| format!("--baseline {}", program.display()))?;
    let theirs: Vec<&str> = listing.lines().filter_map(case_with_ringpool).collect();
    ensure!(!theirs.is_empty(), "--baseline {} lists no case of ringpool", program.display());

    for case in sections.iter_mut().flat_map(|section| &mut section.cases) {
        if theirs.contains(&case.name.as_str()) {
            case.entries.push(Entry::new(NAME, Role::Baseline, Job::Baseline(program.into())));
            case.entries.sort_by_key(|entry| entry.role as u8);
        }
    }
    Ok(())
}

fn list(program: &Path) -> Result<String> {
    let output = Command::new(program).arg("--list").output()?;
    ensure!(output.status.success(), "its --list failed with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// A line of `--list` is a case's name and then its contenders.
fn case_with_ringpool(line: &str) -> Option<&str> {
    let mut words = line.split_whitespace();
    let case = words.next()?;
    words.any(|contender| contender == Adaptive::NAME).then_some(case)
}
