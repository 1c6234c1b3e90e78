//! The pages. Each view is a function from state to markup, used by the server and by the one-file report.
//!
//! maud escapes all text, so nothing from a log becomes markup. Pictures are SVG placed by percentages,
//! so that they follow the page's width while their text keeps its size.

mod applications;
mod charts;
mod compare;
mod fixes;
mod layout;
mod links;
mod memory;
mod overview;
mod plan;
mod report;
mod stage;
mod task_table;
mod what_if;
mod widgets;

use std::time::Duration;

use maud::{Markup, html};
use spillgate_doctor::{Diagnosis, Finding};
use spillgate_events::{Application, Stage, StageKey};

use self::layout::{Page, Tab};
use self::links::Links;
pub use self::report::{HtmlReport, html_comparison};
use crate::catalog::Catalog;
use crate::reply::{Answer, Refusal, Reply};
use crate::request::{Request, id};
use crate::rest::split_attempt;
use crate::site::Site;

const HTML: &str = "text/html; charset=utf-8";
/// How long the list of applications waits for logs that are still being read.
const LIST_PATIENCE: Duration = Duration::from_millis(600);

/// One application, as a view sees it.
struct View<'a> {
    app: &'a Application,
    diagnosis: &'a Diagnosis,
    links: Links,
}

impl View<'_> {
    fn finding(&self, key: StageKey) -> Option<&Finding> {
        self.diagnosis.findings.iter().find(|finding| key_of(finding) == key)
    }

    fn stage(&self, stage: &str, attempt: &str) -> Result<&Stage, Refusal> {
        let key = StageKey::new(id("stage", stage)?, id("attempt", attempt)?);
        self.app
            .stages
            .get(&key)
            .ok_or_else(|| Refusal::not_found(format!("unknown stage: {stage}, attempt {attempt}")))
    }
}

fn key_of(finding: &Finding) -> StageKey {
    StageKey::new(finding.stage_id, finding.attempt_id)
}

pub(crate) fn answer(site: &Site, path: &[&str], request: &Request) -> Answer {
    route(site, path, request).or_else(|refusal| {
        let body = html! { h1 { "This page cannot be shown" } p { (refusal.message) } p { a href=(site.base) { "All applications" } } };
        let mut reply = send(site, Page::new("Not shown", body))?;
        reply.status = refusal.status;
        Ok(reply)
    })
}

fn route(site: &Site, path: &[&str], request: &Request) -> Answer {
    match path {
        ["style.css"] => Reply::text("text/css; charset=utf-8", layout::STYLE),
        ["script.js"] => Reply::text("text/javascript; charset=utf-8", layout::SCRIPT),
        ["icon.svg"] => Reply::text("image/svg+xml", layout::ICON),
        [] => {
            let listing = site.catalog.listing(Some(LIST_PATIENCE));
            match (&site.catalog, listing.applications.first()) {
                (Catalog::Live(_), Some(only)) => route(site, &["app", &only.id], request),
                _ => send(site, applications::page(&site.base, listing, request)?),
            }
        }
        ["compare"] => send(site, compare::page(site, request)?),
        ["app", id, path @ ..] => {
            let (attempt, path) = split_attempt(path, &Tab::PATHS);
            let app = site.catalog.open(id, attempt)?;
            let links = Links::served(&site.base, id, attempt);
            of_application(site, &View { app: &app, diagnosis: &app.diagnosis(), links }, path, request)
        }
        _ => Err(Refusal::not_found("There is no such page.")),
    }
}

fn of_application(site: &Site, view: &View, path: &[&str], request: &Request) -> Answer {
    let (tab, title, body) = match *path {
        [] | ["stages"] => (Tab::Overview, "Overview".to_owned(), overview::view(view, request)?),
        ["stages", stage, attempt] => {
            let stage = view.stage(stage, attempt)?;
            (Tab::Overview, widgets::stage_name(stage.key), stage::view(view, stage, request)?)
        }
        ["stages", stage, attempt, "what-if"] => {
            let changes = crate::rest::changes(request)?;
            return Reply::text(
                HTML,
                &what_if::prediction(view, view.stage(stage, attempt)?, &changes).into_string(),
            );
        }
        ["fixes"] => (Tab::Fixes, "Fixes".to_owned(), fixes::view(view, request)?),
        ["memory"] => (Tab::Memory, "Memory".to_owned(), memory::view(view, request)?),
        ["queries"] => (Tab::Queries, "Queries".to_owned(), plan::list(view, request)?),
        ["queries", query] => {
            let execution = view.app.executions.get(&id("query", query)?);
            let execution = execution.ok_or_else(|| Refusal::not_found(format!("unknown query: {query}")))?;
            (Tab::Queries, format!("Query {query}"), plan::view(view, execution))
        }
        ["settings"] => (Tab::Settings, "Settings".to_owned(), overview::settings(view)),
        _ => return Err(Refusal::not_found("There is no such page.")),
    };
    let mut page = Page::new(&format!("{title} · {}", view.diagnosis.name), body);
    page.navigation = layout::tabs(view, tab, matches!(site.catalog, Catalog::Logs(_)).then_some(&site.base));
    page.refreshes = path.is_empty() && !view.app.is_complete();
    send(site, page)
}

fn send(site: &Site, page: Page) -> Answer {
    let document: Markup = page.served(&site.base);
    Reply::text(HTML, &document.into_string())
}
