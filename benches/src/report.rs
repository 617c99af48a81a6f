//! The results as Markdown.

use std::collections::HashSet;

use crate::baseline;
use crate::case::{self, Case, Column, Section};
use crate::metric::{Figure, Metric};
use crate::os;
use crate::pools::{Adaptive, CAPACITY, Mode};
use crate::target::Target;

pub fn markdown(sections: &[Section], rounds: usize) -> String {
    let mut blocks = vec![format!(
        "CPUs: {}. Rounds: {rounds}. Figures are medians, ± half the interquartile range. A ratio \
         above 1 is in ringpool's favour. Tasks capture 24 bytes. Queues hold {CAPACITY}, but \
         those of rayon, rusty_pool, threadpool and tokio have no bound.",
        os::cpus().len(),
    )];
    for section in sections {
        blocks.extend([format!("## {}", section.title), section.method.into()]);
        blocks.extend(fewer_rounds(section, rounds));
        blocks.extend(section.tables().iter().map(|columns| results(columns)));
    }
    blocks.extend(targets(sections));
    blocks.extend(failures(sections));
    blocks.join("\n\n") + "\n"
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
        ["case", "measure", "ringpool", "rival", "ratio", "target", "result"]
            .map(String::from)
            .into(),
    ];
    let mut met = 0;
    for case in case::all(sections) {
        for target in &case.targets {
            let Some(verdict) = target.judge(case) else { continue };
            let [rival, ratio] = verdict.comparison.map_or_else(Default::default, |it| {
                let theirs = show(&target.metric, it.theirs);
                [format!("{} {theirs}", it.rival), format!("{:.2}×", it.advantage)]
            });
            let ours = show(&target.metric, verdict.ours);
            let result = if verdict.met { "met" } else { "**missed**" }.into();
            rows.push(vec![
                case.name.clone(),
                measure(target),
                ours,
                rival,
                ratio,
                verdict.goal,
                result,
            ]);
            met += usize::from(verdict.met);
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
