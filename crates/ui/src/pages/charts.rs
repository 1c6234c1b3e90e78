//! The two charts of a stage, and the fills that all pictures share.

use std::collections::HashSet;

use maud::{Markup, Render, html};
use spillgate_doctor::units::size;
use spillgate_events::{Stage, TaskMetrics, quantile};

use super::widgets::along;
use crate::units::with_commas;

/// More tasks than this share bars, each showing its largest.
const MAX_BARS: usize = 100;
/// Points that fall in the same cell of a grid this fine are drawn once.
const GRID: f64 = 60.0;

#[derive(Clone, Copy)]
pub(super) enum Fill {
    /// Striped.
    Spill,
    /// Solid.
    Shuffle,
    /// Hollow.
    Plain,
    /// A class of the style sheet.
    Named(&'static str),
}

impl Fill {
    /// A figure, and beside it a bar whose length is `part` of `whole`.
    pub fn measured(self, figure: &str, part: u64, whole: u64) -> Markup {
        html! { div.measured { span { (figure) } svg.bar aria-hidden="true" { (self.rect("0", "0", along(part, whole), "100%")) } } }
    }

    pub fn rect(self, x: impl Render, y: impl Render, width: impl Render, height: impl Render) -> Markup {
        let class = match self {
            Self::Spill => "spilled",
            Self::Shuffle => "shuffled",
            Self::Plain => "plain",
            Self::Named(class) => class,
        };
        html! { rect.(class) x=(x) y=(y) width=(width) height=(height) fill=[matches!(self, Self::Spill).then_some("url(#stripes)")] {} }
    }
}

pub(super) fn legend(entries: &[(Fill, impl Render)]) -> Markup {
    html! { ul.legend { @for (fill, meaning) in entries { li { svg aria-hidden="true" { (fill.rect("0", "0", "100%", "100%")) } span { (meaning) } } } } }
}

/// What tells the size of this stage's tasks.
#[derive(Clone, Copy)]
pub(super) struct Measure {
    pub name: &'static str,
    pub of: fn(&TaskMetrics) -> u64,
    pub show: fn(u64) -> String,
}

impl Measure {
    /// Scans are measured in records, since Parquet's byte count can be far too low.
    pub fn of_stage(stage: &Stage) -> Option<Self> {
        let measures = [
            Self { name: "Shuffle Read", of: TaskMetrics::shuffle_read_bytes, show: size },
            Self { name: "Input Records", of: |task| task.input_records, show: with_commas },
            Self { name: "Input Size", of: |task| task.input_bytes, show: size },
            Self { name: "Shuffle Write", of: |task| task.shuffle_write_bytes, show: size },
        ];
        measures.into_iter().find(|measure| (measure.of)(&stage.metrics) > 0)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Point {
    size: u64,
    spill: u64,
    spilled: bool,
}

pub(super) fn of_stage(stage: &Stage, task_share: Option<u64>) -> Markup {
    let Some(measure) = Measure::of_stage(stage) else { return html! {} };
    let point = |task: TaskMetrics| Point {
        size: (measure.of)(&task),
        spill: task.memory_bytes_spilled,
        spilled: task.spilled(),
    };
    // A partition that never succeeded is often the one to see, so its last attempt stands for it.
    let mut seen = HashSet::new();
    let tasks = stage.partition_tasks().chain(stage.tasks.iter().rev().filter(|task| task.has_metrics()));
    let mut points: Vec<Point> =
        tasks.filter(|task| seen.insert(task.index)).map(|task| point(task.metrics())).collect();
    points.sort_unstable();
    html! {
        @if !points.is_empty() {
            div.charts { (sizes(&points, measure)) @if stage.metrics.memory_bytes_spilled > 0 { (spill(&points, measure, task_share)) } }
        }
    }
}

/// The height of `value` from the top, as an SVG length.
fn down(value: u64, top: u64) -> String {
    along(top.saturating_sub(value), top)
}

fn axes(top: u64, show: fn(u64) -> String, left: &str, right: &str) -> Markup {
    html! {
        @for value in [0, top / 2, top] {
            line.grid x1="0" x2="100%" y1=(down(value, top)) y2=(down(value, top)) {}
            text x="-8" y=(down(value, top)) dy="4" text-anchor="end" { (show(value)) }
        }
        text x="0" y="100%" dy="18" { (left) }
        text x="100%" y="100%" dy="18" text-anchor="end" { (right) }
    }
}

fn level(value: u64, top: u64, label: &str) -> Markup {
    html! {
        line.level x1="0" x2="100%" y1=(down(value, top)) y2=(down(value, top)) {}
        text.level x="4" y=(down(value, top)) dy="-6" { (label) }
    }
}

fn sizes(ascending: &[Point], measure: Measure) -> Markup {
    let (median, top) = (quantile(ascending, 0.5).size, quantile(ascending, 1.0).size.max(1));
    let bars = ascending.len().min(MAX_BARS);
    let median_label = format!("median {}", (measure.show)(median));
    html! {
        figure {
            figcaption { strong { "Task sizes" } " by " (measure.name) ". One bar far above the rest is skew." }
            svg.chart role="img" aria-label={ "Task sizes: " (median_label) ", largest " ((measure.show)(top)) } {
                (axes(top, measure.show, "smallest task", "largest task"))
                @for bar in 0..bars {
                    @let tasks = &ascending[bar * ascending.len() / bars..(bar + 1) * ascending.len() / bars];
                    @let height = quantile(tasks, 1.0).size;
                    @let fill = if tasks.iter().any(|task| task.spilled) { Fill::Spill } else { Fill::Shuffle };
                    @let (slot, slots) = (10 * bar as u64, 10 * bars as u64);
                    (fill.rect(along(slot + 1, slots), down(height, top), along(8, slots), along(height, top)))
                }
                (level(median, top, &median_label))
            }
            (legend(&[(Fill::Spill, "spilled"), (Fill::Shuffle, "fitted in memory")]))
        }
    }
}

fn spill(ascending: &[Point], measure: Measure, task_share: Option<u64>) -> Markup {
    let (right, most) =
        (quantile(ascending, 1.0).size.max(1), ascending.iter().map(|point| point.spill).max().unwrap_or(0));
    let top = most.max(task_share.unwrap_or(0)).max(1);
    let cell = |value: u64, whole: u64| (GRID * value as f64 / whole as f64) as u32;
    let mut drawn = HashSet::new();
    let points = ascending
        .iter()
        .rev()
        .filter(|point| drawn.insert((cell(point.size, right), cell(point.spill, top), point.spilled)));
    html! {
        figure {
            figcaption { strong { "Spill (Memory)" } " against " (measure.name) ". A task spills up to one share each time that it runs out." }
            svg.chart role="img" aria-label={ "Spill against " (measure.name) ": the most that a task spilled is " (size(most)) } {
                (axes(top, size, "0", &format!("{} {}", measure.name, (measure.show)(right))))
                @if let Some(share) = task_share { (level(share, top, &format!("one task's memory share, {}", size(share)))) }
                @for point in points {
                    circle.(if point.spilled { "spilled" } else { "fitted" }) cx=(along(point.size, right)) cy=(down(point.spill, top)) r="5" {
                        title { (measure.name) " " ((measure.show)(point.size)) ", spill " (size(point.spill)) }
                    }
                }
            }
            ul.legend { li { span.spill aria-hidden="true" { "●" } "spilled" } li { span.fitted aria-hidden="true" { "○" } "fitted in memory" } }
        }
    }
}
