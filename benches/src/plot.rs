//! The results as SVG, on a solid background so that they read on dark pages too.
//!
//! The plots are for the manual, so they leave the baseline out.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::case::{self, Case, Column, Entry, Role, Section};
use crate::metric::{Figure, Metric, Unit};
use crate::workloads::delay::{P50, P90, P99, P999};
use crate::workloads::flood::RATE;
use crate::workloads::round_trip::TIME;
use crate::workloads::service::lanes::BUSY_ALONE;
use crate::workloads::service::log::WAIT_P99;
use crate::workloads::service::shed::{DROPPED, GOODPUT, RECOVERY};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: u32 = 880;
const ROW: i32 = 22;

const INK: RGBColor = RGBColor(0x1F, 0x23, 0x28);
const FAINT: RGBColor = RGBColor(0x59, 0x63, 0x6E);
const GRID: RGBColor = RGBColor(0xE2, 0xE6, 0xEA);
const SUBJECT: RGBColor = RGBColor(0xD5, 0x4E, 0x00);
const VARIANT: RGBColor = RGBColor(0xF2, 0xA9, 0x6B);
const PEER: RGBColor = RGBColor(0x8C, 0x9B, 0xAB);
const REFERENCE: RGBColor = RGBColor(0xC5, 0xCD, 0xD6);
const PEER_LINES: [RGBColor; 7] = [
    RGBColor(0x00, 0x72, 0xB2),
    RGBColor(0x00, 0x9E, 0x73),
    RGBColor(0xCC, 0x79, 0xA7),
    RGBColor(0x56, 0xB4, 0xE9),
    RGBColor(0x6F, 0x42, 0xC1),
    RGBColor(0x9A, 0x9A, 0x20),
    RGBColor(0x44, 0x4C, 0x56),
];

/// The cost of a hand-off: the plainest flood and the hardest, a start and a round trip.
const HEADLINE: [(&str, Metric, &str); 4] = [
    ("flood/1x1", RATE, "Throughput: 1 submitter, 1 worker"),
    ("flood/1x8", RATE, "Throughput: 1 submitter, 8 workers"),
    ("delay/25us", P50, "Median start delay: one task per 25 µs"),
    ("join/free", TIME, "Submit and join"),
];

/// What a service feels: overload, lanes and keys.
const SERVICE: [(&str, Metric, &str); 10] = [
    ("shed/10x", GOODPUT, "Ten times the load: useful work"),
    ("shed/10x", WAIT_P99, "Ten times the load: waiting"),
    ("shed/slowdown", GOODPUT, "Tasks slow tenfold: useful work"),
    ("shed/slowdown", WAIT_P99, "Tasks slow tenfold: waiting"),
    ("shed/slowdown", DROPPED, "Tasks slow tenfold: late failures"),
    ("shed/slowdown", RECOVERY, "Tasks speed up again: recovery"),
    ("lanes/capped", WAIT_P99, "Short tasks beside a batch"),
    ("lanes/weighted", BUSY_ALONE, "Short tasks while the batch is idle"),
    ("keys/20-noisy", WAIT_P99, "Quiet tenants beside 20 noisy ones"),
    ("keys/ordered", WAIT_P99, "Ordered keys beside 8 hot ones"),
];

pub fn draw_all(sections: &[Section], folder: &Path) -> Result<()> {
    let file = |name: &str| folder.join(name.replace('/', "-")).with_extension("svg");
    for section in sections {
        let (curves, rest): (Vec<_>, Vec<_>) =
            section.cases.iter().partition(|case| case.metrics.iter().any(|m| m.name == P999.name));
        for case in curves {
            percentiles(&file(&case.name), &format!("{}: {}", section.title, case.title), case)?;
        }
        let title = |c: Column| format!("{}: {}", section.title, c.case.title);
        let panels: Vec<_> =
            rest.into_iter().flat_map(Case::columns).map(|c| (title(c), c)).collect();
        if !panels.is_empty() {
            bar_panels(&file(section.name), &panels)?;
        }
    }

    summary(&file("headline"), &HEADLINE, sections)?;
    summary(&file("service"), &SERVICE, sections)
}

/// A panel for each case, metric and title; or no plot, unless all of those cases ran.
fn summary(file: &Path, panels: &[(&str, Metric, &str)], sections: &[Section]) -> Result<()> {
    let panels = panels.iter().map(|(name, metric, title)| {
        let case = case::all(sections).find(|case| case.name == *name)?;
        Some((title.to_string(), Column { case, metric, distance: None }))
    });
    match panels.collect::<Option<Vec<_>>>() {
        Some(panels) => bar_panels(file, &panels),
        None => Ok(()),
    }
}

fn bar_panels(file: &Path, panels: &[(String, Column)]) -> Result<()> {
    let bars_in_tallest =
        panels.iter().map(|(_, column)| plotted(*column).len()).fold(0, usize::max);
    let names = panels.iter().flat_map(|(_, column)| plotted(*column)).map(|(entry, _)| entry.name);
    let left = 24 + 7 * names.map(str::len).fold(13, usize::max) as i32;
    let rows = panels.len().div_ceil(2);
    let height = rows * (bars_in_tallest + 3) * ROW as usize + 10;
    let page = SVGBackend::new(file, (WIDTH, height as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, (title, column)) in
        page.margin(0, 10, 0, 0).split_evenly((rows, 2)).iter().zip(panels)
    {
        bars(area, title, *column, left)?;
    }
    Ok(page.present()?)
}

/// A bar for each contender, from zero and best first. Bars start at `left`.
fn bars(area: &Area, title: &str, column: Column, left: i32) -> Result<()> {
    let unit = column.metric.unit;
    let better = if unit.more_is_better() { "more is better" } else { "less is better" };
    area.draw_text(title, &text(17, INK, HPos::Left, true), (16, 22))?;
    let subtitle = format!("{}; {better}", column.metric.name);
    area.draw_text(&subtitle, &text(14, FAINT, HPos::Left, false), (16, 41))?;

    let ranking = plotted(column);
    let largest = ranking.iter().map(|(_, figure)| figure.value).fold(f64::MIN_POSITIVE, f64::max);
    let room = f64::from(WIDTH as i32 / 2 - left - 84);
    for ((entry, figure), row) in ranking.into_iter().zip(3..) {
        let (y, right) = (row * ROW, left + 1 + (room * figure.value / largest) as i32);
        let bold = entry.role == Role::Subject;
        area.draw_text(entry.name, &text(16, INK, HPos::Right, bold), (left - 8, y))?;
        area.draw(&Rectangle::new([(left, y - 8), (right, y + 8)], colour(entry.role).filled()))?;
        area.draw_text(&unit.show(figure.value), &text(16, INK, HPos::Left, bold), (right + 6, y))?;
    }
    Ok(())
}

/// A line for each contender through its percentiles, on a logarithmic scale.
fn percentiles(file: &Path, title: &str, case: &Case) -> Result<()> {
    const STOPS: [Metric; 4] = [P50, P90, P99, P999];
    let lines: Vec<_> = (case.entries.iter())
        .filter(|entry| entry.role != Role::Baseline)
        .filter_map(|entry| {
            let point = |(x, stop)| Some((x, entry.readings.figure(stop)?.value.max(1.0).log10()));
            Some((entry, (0..).zip(&STOPS).map(point).collect::<Option<Vec<(i32, f64)>>>()?))
        })
        .collect();
    let heights = || lines.iter().flat_map(|(_, points)| points).map(|point| point.1);
    let (Some(low), Some(high)) = (heights().reduce(f64::min), heights().reduce(f64::max)) else {
        return Ok(());
    };
    let (low, high) = (low.floor(), high.floor() + 1.0);

    let page = SVGBackend::new(file, (WIDTH, 440)).into_drawing_area();
    page.fill(&WHITE)?;
    page.draw_text(title, &text(19, INK, HPos::Left, true), (16, 24))?;
    page.draw_text("less is better; logarithmic", &text(14, FAINT, HPos::Left, false), (16, 44))?;
    let (plot, legend) = page.margin(68, 8, 8, 0).split_horizontally(WIDTH - 170);
    let mut chart = ChartBuilder::on(&plot)
        .margin_right(28)
        .x_label_area_size(32)
        .y_label_area_size(64)
        .build_cartesian_2d(0..3, low..high)?;
    chart
        .configure_mesh()
        .max_light_lines(1)
        .light_line_style(TRANSPARENT)
        .bold_line_style(GRID)
        .axis_style(FAINT)
        .label_style(("sans-serif", 16, &INK))
        .x_label_formatter(&|&x| STOPS[x as usize].name.into())
        .y_labels((high - low) as usize + 1)
        .y_label_formatter(&|&y| Unit::Nanos.show(10_f64.powf(y).round()))
        .draw()?;

    // Backwards, so that ringpool is drawn last, on top.
    let mut peer_colours = PEER_LINES.into_iter().cycle();
    for (row, (entry, points)) in lines.iter().enumerate().rev() {
        let style = match entry.role {
            Role::Peer => peer_colours.next().expect("it cycles").stroke_width(2),
            role => colour(role).stroke_width(4),
        };
        chart.draw_series(LineSeries::new(points.iter().copied(), style))?;
        let (y, bold) = (8 + row as i32 * ROW, entry.role == Role::Subject);
        legend.draw(&PathElement::new([(0, y), (28, y)], style))?;
        legend.draw_text(entry.name, &text(16, INK, HPos::Left, bold), (36, y))?;
    }
    Ok(page.present()?)
}

fn plotted(column: Column<'_>) -> Vec<(&Entry, Figure)> {
    let mut ranking = column.ranking();
    ranking.retain(|(entry, _)| entry.role != Role::Baseline);
    ranking
}

fn colour(role: Role) -> RGBColor {
    match role {
        Role::Subject => SUBJECT,
        Role::Baseline | Role::Variant => VARIANT,
        Role::Peer => PEER,
        Role::Reference => REFERENCE,
    }
}

fn text(size: u32, colour: RGBColor, side: HPos, bold: bool) -> TextStyle<'static> {
    let weight = if bold { FontStyle::Bold } else { FontStyle::Normal };
    ("sans-serif", size, weight).into_font().color(&colour).pos(Pos::new(side, VPos::Center))
}
