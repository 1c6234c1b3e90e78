//! The same views as one file, to attach to a ticket.

use std::collections::BTreeSet;

use maud::{Markup, html};
use spillgate_doctor::{Comparison, Diagnosis};
use spillgate_events::Application;

use super::applications::{rank, ranking, unreadable};
use super::layout::Page;
use super::links::Links;
use super::{View, compare, key_of, memory, overview, plan, stage, what_if};
use crate::catalog::Summary;
use crate::request::Request;

/// The other applications get a row in the ranking, and the other stages one in the timeline.
const APPLICATIONS_IN_FULL: usize = 10;
const STAGES_IN_FULL: usize = 5;

/// Collects applications one at a time, so that their states need not be in memory together.
#[derive(Default)]
pub struct HtmlReport {
    /// The costliest first, each with its views if it is among the first few.
    applications: Vec<(Summary, Option<Markup>)>,
}

impl HtmlReport {
    pub fn add(&mut self, app: &Application, diagnosis: &Diagnosis) {
        // The location is the application's anchor here: a ticket has no use for a path.
        let summary = Summary::of(app, diagnosis, format!("run-{}", self.applications.len() + 1), 0);
        let place = self.applications.partition_point(|(other, _)| rank(other) <= rank(&summary));
        let views = (place < APPLICATIONS_IN_FULL).then(|| views(app, diagnosis, &summary.location));
        self.applications.insert(place, (summary, views));
        if let Some((_, views)) = self.applications.get_mut(APPLICATIONS_IN_FULL) {
            *views = None;
        }
    }

    /// The whole HTML document. `failures` says why each log that is not in it could not be read.
    pub fn finish(self, failures: &[String]) -> String {
        let (summaries, views): (Vec<Summary>, Vec<Option<Markup>>) = self.applications.into_iter().unzip();
        let in_full = &summaries[..summaries.len().min(APPLICATIONS_IN_FULL)];
        let link = |summary: &Summary| {
            in_full
                .iter()
                .any(|full| full.location == summary.location)
                .then(|| format!("#{}", summary.location))
        };
        let body = html! {
            @if summaries.len() != 1 { h1 { "Applications" } p.muted { "Ranked by the time that spill cost." } (ranking(&summaries, false, link)) }
            (unreadable(failures))
            @for views in views.into_iter().flatten() { (views) }
        };
        let title = if let [only] = summaries.as_slice() { &only.name } else { "Applications" };
        Page::new(title, body).standalone().into_string()
    }
}

/// A comparison as a whole HTML document.
pub fn html_comparison(comparison: &Comparison) -> String {
    Page::new("Comparison", compare::view(comparison, [None, None])).standalone().into_string()
}

fn views(app: &Application, diagnosis: &Diagnosis, prefix: &str) -> Markup {
    let stages: Vec<_> = diagnosis
        .findings
        .iter()
        .take(STAGES_IN_FULL)
        .filter_map(|finding| app.stages.get(&key_of(finding)))
        .collect();
    let queries: BTreeSet<u64> =
        stages.iter().filter_map(|stage| Some(app.execution_of(stage)?.id)).collect();
    let links = Links::InReport {
        prefix: prefix.to_owned(),
        stages: stages.iter().map(|stage| stage.key).collect(),
        queries: queries.clone(),
    };
    let (view, first_page) = (View { app, diagnosis, links }, Request::default());
    let sections = [
        overview::view(&view, &first_page),
        Ok(diagnosis.what_if.as_ref().map(what_if::of_application).unwrap_or_default()),
    ]
    .into_iter()
    .chain(stages.iter().map(|each| stage::view(&view, each, &first_page)))
    .chain(queries.iter().map(|id| Ok(plan::view(&view, &app.executions[id]))))
    .chain([memory::view(&view, &first_page)]);
    // Only a bad parameter is refused, and a report has none.
    html! { @for section in sections.flatten().filter(|section| !section.0.is_empty()) { article { (section) } } }
}
