//! The results as Markdown.

use std::collections::HashSet;

use crate::baseline;
use crate::case::{self, Case, Column, Section};
use crate::distance::Distance;
use crate::metric::{Figure, Metric, quantiles};
use crate::options::Options;
use crate::os;
use crate::pools::{Adaptive, CAPACITY, Mode};
use crate::target::{Outcome, Target};

pub fn markdown(sections: &[Section], options: &Options, hand_overs: &[f64]) -> String {
    let rounds = options.rounds;
    let mut blocks = vec![format!(
        "CPUs: {}. Rounds: {rounds}. Figures are medians, ± half the interquartile range. A ratio \
         above 1 is in ringpool's favour. Tasks capture 24 bytes. Queues hold {CAPACITY}, but \
         those of rayon, rusty_pool, threadpool and tokio have no bound.",
        os::cpus().len(),
    )];
    blocks.extend(distances(hand_overs, options.far_from));
    for section in sections {
        blocks.extend([format!("## {}", section.title), section.method.into()]);
        blocks.extend(fewer_rounds(section, rounds));
        for distance in [Some(Distance::Near), Some(Distance::Far), None] {
            let tables = section.tables(distance);
            if let (Some(distance), false) = (distance, tables.is_empty()) {
                blocks.push(format!("With the CPUs {distance}:"));
            }
            blocks.extend(tables.iter().map(|columns| results(columns)));
        }
    }
    blocks.push(brief(sections));
    blocks.join("\n\n")
}

/// The targets, and any trials that failed.
pub fn brief(sections: &[Section]) -> String {
    [targets(sections), failures(sections)].concat().join("\n\n") + "\n"
}

/// What near and far meant in this run.
fn distances(hand_overs: &[f64], far_from: f64) -> Option<String> {
    let describe = |distance| {
        let seen = hand_overs.iter().filter(|&&nanos| Distance::of(nanos, far_from) == distance);
        let count = seen.clone().count();
        let [median] = quantiles(seen.map(|&nanos| nanos as u64), [0.5]);
        (count > 0).then(|| format!("{distance} {count} times, with a median of {median} ns"))
    };
    let seen: Vec<_> = Distance::BOTH.into_iter().filter_map(describe).collect();
    (!seen.is_empty()).then(|| {
        format!(
            "Between trials a cache line is passed between two CPUs, which count as far from \
             {far_from} ns. They were {}. Timings leave out a trial during which that changed.",
            seen.join(", and ")
        )
    })
}

/// Names the cases that sat out some of the rounds.
fn fewer_rounds(section: &Section, rounds: usize) -> Option<String> {
    let counts: Vec<_> = (section.cases.iter())
        .filter(|case| case.most_rounds < rounds)
        .map(|case| format!("{} of `{}`", case.most_rounds, case.name))
        .collect();
    (!counts.is_empty()).then(|| format!("Rounds: {}.", counts.join(", ")))
}

/// A row for each contender, and then the ratios.
fn results(columns: &[Column]) -> String {
    let first = columns[0].case;
    let one_case = columns.iter().all(|column| column.case.name == first.name);
    let heading = |column: &Column| match (one_case, column.case.metrics.len()) {
        (true, _) => column.metric.name.into(),
        (false, 1) => column.case.title.clone(),
        (false, _) => format!("{}, {}", column.case.title, column.metric.name),
    };
    let row = |label: &str, cell: &dyn Fn(&Column) -> Option<String>| {
        let cells = columns.iter().map(|column| cell(column).unwrap_or_default());
        [label.into()].into_iter().chain(cells).collect::<Vec<String>>()
    };

    let corner = match (one_case, first.metrics) {
        (true, _) => &first.title,
        (false, [only]) => only.name,
        (false, _) => "",
    };
    let mut rows = vec![row(corner, &|column| Some(heading(column)))];
    for name in contenders(columns) {
        rows.push(row(name, &|column| Some(show(column.metric, column.figure(name)?))));
    }
    rows.push(row("ratio to the best peer", &|column| ratio(column, column.best_peer()?.1)));
    rows.push(row("ratio to the baseline", &|column| {
        ratio(column, column.figure(baseline::NAME)?)
    }));
    rows.retain(|row| row[1..].iter().any(|cell| !cell.is_empty()));
    table(&rows)
}

/// Those in any of the columns, by role.
fn contenders(columns: &[Column]) -> Vec<&'static str> {
    let mut entries: Vec<_> = columns.iter().flat_map(|column| &column.case.entries).collect();
    entries.sort_by_key(|entry| entry.role as u8);
    let mut seen = HashSet::new();
    entries.iter().map(|entry| entry.name).filter(|&name| seen.insert(name)).collect()
}

fn ratio(column: &Column, theirs: Figure) -> Option<String> {
    let ours = column.figure(Adaptive::NAME)?;
    let comparable = ours.value > 0.0 && theirs.value > 0.0;
    comparable.then(|| format!("**{:.2}×**", column.metric.advantage(ours.value, theirs.value)))
}

fn targets(sections: &[Section]) -> Vec<String> {
    let mut rows = vec![
        ["case", "CPUs", "measure", "ringpool", "rival", "ratio", "target", "result"]
            .map(String::from)
            .into(),
    ];
    let mut met = 0;
    for case in case::all(sections) {
        let at_each_distance = |target| case.distances().into_iter().map(move |it| (target, it));
        for (target, distance) in case.targets.iter().flat_map(at_each_distance) {
            let Some(verdict) = target.judge(case, distance) else { continue };
            let [rival, ratio] = verdict.comparison.map_or_else(Default::default, |it| {
                let theirs = show(&target.metric, it.theirs);
                [format!("{} {theirs}", it.rival), format!("{:.2}×", it.advantage)]
            });
            let ours = show(&target.metric, verdict.ours);
            let result = match verdict.outcome {
                Outcome::Met => "met",
                Outcome::Missed => "**missed**",
                Outcome::TooNoisy => "too noisy to judge",
                Outcome::TooFewTrials => "too few trials to judge",
            };
            rows.push(vec![
                case.name.clone(),
                distance.map(|it| it.to_string()).unwrap_or_default(),
                measure(target),
                ours,
                rival,
                ratio,
                verdict.goal,
                result.into(),
            ]);
            met += usize::from(verdict.outcome == Outcome::Met);
        }
    }
    match rows.len() - 1 {
        0 => Vec::new(),
        judged => vec!["## Targets".into(), table(&rows), format!("Met: {met} of {judged}.")],
    }
}

fn measure(target: &Target) -> String {
    match target.contender {
        Adaptive::NAME => target.metric.name.into(),
        variant => format!("{} of {variant}", target.metric.name),
    }
}

fn failures(sections: &[Section]) -> Vec<String> {
    let of_case = |case: &Case| -> Vec<String> {
        let failed = case.entries.iter().filter(|entry| entry.failures > 0);
        failed
            .map(|e| format!("**Failed trials** of {} at {}: {}.", e.name, case.name, e.failures))
            .collect()
    };
    case::all(sections).flat_map(of_case).collect()
}

fn show(metric: &Metric, figure: Figure) -> String {
    let value = metric.unit.show(figure.value);
    match figure.spread {
        Some(spread) => format!("{value} ±{:.0}%", 100.0 * spread),
        None => value,
    }
}

/// The first row is the heading. Cells are padded, so that the table reads in a terminal too.
fn table(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max);
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|"
    };
    let mut lines: Vec<String> = rows.iter().map(line).collect();
    lines.insert(1, line(&widths.iter().map(|&width| "-".repeat(width)).collect()));
    lines.join("\n")
}
