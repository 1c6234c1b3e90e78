//! Two runs side by side.

use maud::{Markup, html};
use spillgate_doctor::units::{duration, size};
use spillgate_doctor::{Comparison, Outcome, Run, StageRun, compare};

use super::charts::Fill;
use super::layout::Page;
use super::links::Links;
use super::widgets::table;
use crate::catalog::Catalog;
use crate::reply::Refusal;
use crate::request::Request;
use crate::site::Site;
use crate::units::with_commas;

const STAGES_SHOWN: usize = 200;

pub(super) fn page(site: &Site, request: &Request) -> Result<Page, Refusal> {
    // The live state can be held only once at a time, and is one run in any case.
    if matches!(site.catalog, Catalog::Live(_)) {
        return Err(Refusal::not_found("To compare runs, give their event logs to spillgate ui."));
    }
    let open = |side| {
        let run = Request::new(request.text(side).unwrap_or_default(), "");
        let path = run.path();
        let id = path.first().ok_or_else(|| {
            Refusal::bad_request("Choose one run as before and one as after, in the list of applications.")
        })?;
        Ok((
            site.catalog.open(id, path.get(1).copied())?,
            Links::served(&site.base, id, path.get(1).copied()).page(""),
        ))
    };
    let ((before, before_link), (after, after_link)) = (open("before")?, open("after")?);
    Ok(Page::new("Comparison", view(&compare(&before, &after), [Some(before_link), Some(after_link)])))
}

pub(super) fn view(comparison: &Comparison, links: [Option<String>; 2]) -> Markup {
    let runs = [&comparison.before, &comparison.after];
    let is_good = matches!(comparison.outcome, Outcome::NoSpill | Outcome::Fixed | Outcome::Better);
    let row = |name: &str, fill: Fill, show: fn(u64) -> String, of: fn(&Run) -> u64| {
        let values = runs.map(of);
        html! { tr { th scope="row" { (name) } @for value in values {
            td { (fill.measured(&show(value), value, values[0].max(values[1]))) }
        } } }
    };
    html! {
        h1 { "Two runs" }
        section.verdict.(if is_good { "good" } else { "bad" }) aria-label="Verdict" {
            p.headline { span aria-hidden="true" { @if is_good { "✓ " } @else { "▲ " } } (comparison.outcome.title()) }
        }
        (table("The two runs", html! {
            thead { tr { td {} @for ((side, run), link) in ["Before", "After"].into_iter().zip(runs).zip(&links) {
                th.name.half { (side) ": " a href=[link] { (run.name) } small { (run.id) @if run.out_of_memory { ", ran out of memory" } } }
            } } }
            tbody {
                (row("Spill (Memory)", Fill::Spill, size, |run| run.totals.memory_bytes_spilled))
                (row("Spill (Disk)", Fill::Spill, size, |run| run.totals.disk_bytes_spilled))
                (row("Shuffle write", Fill::Shuffle, size, |run| run.totals.shuffle_write_bytes))
                (row("Task time", Fill::Plain, duration, |run| run.totals.task_time_ms))
                (row("Duration", Fill::Plain, duration, |run| run.duration_ms.unwrap_or(0)))
                (row("Tasks", Fill::Plain, with_commas, |run| run.totals.tasks))
                @for change in &comparison.settings { tr {
                    th.wraps scope="row" { code { (change.key) } }
                    @for value in [&change.before, &change.after] { td { @if let Some(value) = value { code { (value) } } @else { span.muted { "not set" } } } }
                } }
            }
        }))
        @if !comparison.stages.is_empty() { (stages(comparison)) }
    }
}

fn stages(comparison: &Comparison) -> Markup {
    html! {
        h2 { "Stages that spilled in either run, matched by plan" }
        (table("Stages", html! {
            thead { tr { th { "Operators" } th { "Outcome" } @for name in ["Stage", "Tasks", "Spill (Memory)", "Task time"] { th.number { (name) } } } }
            tbody { @for stage in comparison.stages.iter().take(STAGES_SHOWN) {
                @let change = |show: fn(&StageRun) -> String| [&stage.before, &stage.after].map(|run| run.as_ref().map_or("none".to_owned(), show)).join(" → ");
                tr {
                    th.name scope="row" { (stage.operators) }
                    td { (stage.outcome.description()) @if !stage.same_plan { small { "the plan changed" } } }
                    td.number { (change(|run| run.stage_id.to_string())) }
                    td.number { (change(|run| with_commas(run.tasks))) }
                    td.number { (change(|run| size(run.memory_bytes_spilled))) }
                    td.number { (change(|run| duration(run.task_time_ms))) }
                }
            } }
        }))
    }
}
