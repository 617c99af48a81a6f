//! The command line.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pico_args::Arguments;

use crate::case::{self, Role, Section, Trial};
use crate::pools::{Adaptive, Mode};

pub const HELP: &str = "\
Usage: cargo bench -p ringpool-benches [-- OPTIONS]

  --cases A,B     only the cases whose names contain A or B
  --only A,B      only the contenders named A or B
  --baseline FILE a build from `benches/baseline COMMIT`, from the repository's root: its ringpool
                  runs beside this one as `baseline`, in the cases that both have
  --far NANOS     the CPUs are far apart if a cache line takes this long to pass (default 120)
  --brief         prints only the targets; report.md still has everything
  --rounds N      trials of each contender at each case (default 11); slow cases stop at 1 or 3
  --scale X       multiplies the length of each trial (default 1)
  --smoke         one very short round: shows that everything runs, and measures nothing
  --out FOLDER    for the plots and report.md, from the repository's root (default target/bench)
  --list          names the cases and their contenders

A few rows in seconds: --cases map/100-,scope/4- --rounds 5 --brief
";

pub enum Command {
    Help,
    List,
    Compare(Options),
    /// What the runner asks of each process that it starts.
    Trial {
        case: String,
        contender: String,
        trial: Trial,
    },
}

pub struct Options {
    cases: Vec<String>,
    contenders: Vec<String>,
    pub baseline: Option<PathBuf>,
    pub rounds: usize,
    pub scale: f64,
    pub far_from: f64,
    pub brief: bool,
    pub out: PathBuf,
}

impl Command {
    pub fn parse() -> Result<Self> {
        let mut args = Arguments::from_env();
        args.contains("--bench"); // Cargo adds it.
        let command = if args.contains(["-h", "--help"]) {
            Self::Help
        } else if args.contains("--list") {
            Self::List
        } else if args.contains("--trial") {
            Self::Trial {
                case: args.free_from_str()?,
                contender: args.free_from_str()?,
                trial: Trial {
                    span: Duration::from_nanos(args.free_from_str()?),
                    seed: args.free_from_str()?,
                    steps_per_micro: args.free_from_str()?,
                },
            }
        } else {
            Self::Compare(Options::parse(&mut args)?)
        };
        let rest = args.finish();
        ensure!(rest.is_empty(), "unknown arguments {rest:?}\n\n{HELP}");
        Ok(command)
    }
}

impl Options {
    fn parse(args: &mut Arguments) -> Result<Self> {
        let (rounds, scale) = if args.contains("--smoke") { (1, 0.03) } else { (11, 1.0) };
        let rounds = args.opt_value_from_str("--rounds").context("--rounds")?.unwrap_or(rounds);
        let scale = args.opt_value_from_str("--scale").context("--scale")?.unwrap_or(scale);
        let far_from = args.opt_value_from_str("--far").context("--far")?.unwrap_or(120.0);
        let brief = args.contains("--brief");
        ensure!(far_from > 0.0, "--far is {far_from}; it must be above 0");
        ensure!(rounds > 0, "--rounds must be at least 1");
        ensure!((0.01..=100.0).contains(&scale), "--scale is {scale}; it must be 0.01 to 100");

        // Cargo runs a benchmark in its package's folder, wherever the command was typed.
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no workspace root")?;
        let out = match args.opt_value_from_str::<_, PathBuf>("--out")? {
            Some(folder) => root.join(folder),
            None => Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench"),
        };
        let baseline = args.opt_value_from_str::<_, PathBuf>("--baseline")?;
        let baseline = baseline.map(|program| root.join(program));

        let mut list = |option| -> Result<Vec<String>> {
            let values: Vec<String> = args.values_from_str(option)?;
            Ok(values.iter().flat_map(|value| value.split(',')).map(String::from).collect())
        };
        let (cases, contenders) = (list("--cases")?, list("--only")?);
        Ok(Self { cases, contenders, baseline, rounds, scale, far_from, brief, out })
    }

    /// Removes the cases and contenders that were not asked for.
    pub fn select(&self, sections: &mut Vec<Section>) -> Result<()> {
        for part in &self.cases {
            let known = case::all(sections).any(|case| case.name.contains(part));
            ensure!(known, "no case's name contains {part:?}; --list names them");
        }
        for name in &self.contenders {
            let known = case::all(sections).any(|case| case.entry(name).is_some());
            ensure!(known, "no contender is named {name:?}; --list names them");
        }

        let (parts, names) = (&self.cases, &self.contenders);
        let named = |name: &str| names.is_empty() || names.iter().any(|n| n == name);
        for section in sections.iter_mut() {
            section.cases.retain_mut(|case| {
                case.entries
                    .retain(|e| named(e.name) || e.role == Role::Baseline && named(Adaptive::NAME));
                let wanted = parts.is_empty() || parts.iter().any(|part| case.name.contains(part));
                wanted && !case.entries.is_empty()
            });
        }
        sections.retain(|section| !section.cases.is_empty());
        ensure!(!sections.is_empty(), "none of those contenders takes part in those cases");
        Ok(())
    }
}
