//! The doctor's fixes, with settings to copy.

use std::collections::BTreeMap;

use maud::{Markup, html};
use spillgate_doctor::units::{count, size};
use spillgate_doctor::{Finding, Fix, Verdict};

use super::overview::headline;
use super::widgets::{Badge, Pager, stage_name};
use super::{View, key_of, what_if};
use crate::reply::Refusal;
use crate::request::Request;

/// One finding to a page, so that the what-if controls below it are plainly its own.
pub(super) fn view(view: &View, request: &Request) -> Result<Markup, Refusal> {
    let findings: Vec<&Finding> =
        view.diagnosis.findings.iter().filter(|finding| finding.verdict != Verdict::Harmless).collect();
    let pager = Pager::new(request, true, "main", 1, findings.len())?;
    Ok(html! {
        h1 { "Fixes" }
        @for failure in &view.diagnosis.driver_failures { p.notice { (failure) } }
        @if findings.is_empty() { p { "No stage needs a fix: " @if view.diagnosis.findings.is_empty() { "nothing spilled." } @else { "the spill is harmless." } } }
        (pager)
        @for finding in &findings[pager.range()] {
            @let key = key_of(finding);
            p.headline { (Badge::of_verdict(finding.verdict)) " " a href=[view.links.stage(key)] { (stage_name(key)) } ": " (headline(finding)) }
            (of_finding(view, finding))
            @if let Some(stage) = view.app.stages.get(&key) { (what_if::controls(view, stage, &finding.evidence.memory, request)?) }
        }
    })
}

pub(super) fn of_finding(view: &View, finding: &Finding) -> Markup {
    html! {
        @if finding.verdict == Verdict::Harmless { p { "Nothing needs to change." } } @else {
            p.muted { @if finding.fixes.is_empty() { "No single fix ends this spill." } @else { "Each is meant to work by itself. Start at the top." } }
            ol.fixes { @for prescribed in &finding.fixes { li { (fix(view, finding, prescribed)) } } }
            @if !finding.rejected_fixes.is_empty() {
                details open[finding.fixes.is_empty()] {
                    summary { "Why not the other " (finding.rejected_fixes.len()) "?" }
                    ul { @for rejected in &finding.rejected_fixes { li { strong { (rejected.fix.title()) } ": " (rejected.reason) "." } } }
                }
            }
        }
    }
}

fn fix(view: &View, finding: &Finding, fix: &Fix) -> Markup {
    let query =
        format!("?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&fix.conf).finish());
    let can_try = view.links.is_served()
        && !fix.conf.is_empty()
        && fix.conf.iter().all(|(key, value)| spillgate_doctor::Change::new(key, value).is_ok());
    html! {
        h3 { (fix.fix.title()) }
        p { (fix.action) }
        @if let Some(code) = &fix.code { (copyable(code)) } @else { (settings(&fix.conf)) }
        p.muted {
            @if let Some(left) = fix.predicted_memory_bytes_spilled {
                "Predicted: " strong { @if left == 0 { "no spill" } @else { (size(left)) " of spill" } }
                " · " (count(fix.tasks, "task")) " with " (size(fix.task_share)) " each"
                @if fix.margin_percent > 0 { " · holds for tasks " (fix.margin_percent) "% larger" }
                @if let Some(all) = fix.predicted_total_memory_bytes_spilled.filter(|&all| all > left) { " · all stages together would spill " (size(all)) }
                ". "
            }
            @for doubt in &fix.doubts { (doubt) " " }
            @if can_try { a href=[view.links.stage_section(key_of(finding), &query, "what-if")] { "Open it in What if" } }
        }
    }
}

/// Settings as arguments of `spark-submit`.
pub(super) fn settings(conf: &BTreeMap<String, String>) -> Markup {
    let arguments: Vec<String> = conf.iter().map(|(key, value)| format!("--conf {key}={value}")).collect();
    html! { @if !arguments.is_empty() { (copyable(&arguments.join(" \\\n"))) } }
}

fn copyable(code: &str) -> Markup {
    html! { div.copyable { pre tabindex="0" { code { (code) } } button type="button" data-copies { "Copy" } } }
}
