//! The frame around every page.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::View;

pub(super) const STYLE: &str = include_str!("../../assets/style.css");
pub(super) const SCRIPT: &str = include_str!("../../assets/script.js");
pub(super) const ICON: &str = include_str!("../../assets/icon.svg");

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tab {
    Overview,
    Fixes,
    Memory,
    Queries,
    Settings,
}

impl Tab {
    /// What can follow an application's id in a page's URL.
    pub const PATHS: [&str; 5] = ["stages", "fixes", "memory", "queries", "settings"];
}

pub(super) struct Page {
    title: String,
    body: Markup,
    pub navigation: Markup,
    /// Whether the script fetches the page again every few seconds.
    pub refreshes: bool,
}

impl Page {
    pub fn new(title: &str, body: Markup) -> Self {
        Self { title: title.to_owned(), body, navigation: html! {}, refreshes: false }
    }

    pub fn served(self, base: &str) -> Markup {
        let head = html! {
            link rel="stylesheet" href={ (base) "/style.css" };
            link rel="icon" href={ (base) "/icon.svg" };
            script defer src={ (base) "/script.js" } {}
        };
        self.document(head, base, html! {})
    }

    /// One file that needs no other, and may load none.
    pub fn standalone(self) -> Markup {
        let nonce = uuid::Uuid::new_v4().simple().to_string();
        let policy = format!(
            "default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; base-uri 'none'; form-action 'none'"
        );
        let head = html! {
            meta http-equiv="Content-Security-Policy" content=(policy);
            style nonce=(nonce) { (PreEscaped(STYLE)) }
        };
        self.document(head, "#main", html! { script nonce=(nonce) { (PreEscaped(SCRIPT)) } })
    }

    fn document(self, head: Markup, home: &str, foot: Markup) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · spillgate" }
                    (head)
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header { div { a.brand href=(home) { "spillgate" } (self.navigation) } }
                    main #main data-refreshes[self.refreshes] { (self.body) }
                    (patterns())
                    (foot)
                }
            }
        }
    }
}

/// Stripes always mean spill, so that it is never told by colour alone.
fn patterns() -> Markup {
    html! {
        svg.patterns aria-hidden="true" { defs {
            pattern #stripes width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)" {
                rect.stripe-ground width="6" height="6" {}
                rect.stripe width="3.5" height="6" {}
            }
        } }
    }
}

/// `list` is the address of the list of applications, if there is one.
pub(super) fn tabs(view: &View, current: Tab, list: Option<&str>) -> Markup {
    let tabs = [
        (Tab::Overview, "Overview", ""),
        (Tab::Fixes, "Fixes", "/fixes"),
        (Tab::Memory, "Memory", "/memory"),
        (Tab::Queries, "Queries", "/queries"),
        (Tab::Settings, "Settings", "/settings"),
    ];
    html! {
        @if let Some(list) = list { a href=(list) { "All runs" } }
        span.application { (view.diagnosis.name) }
        nav aria-label="This application" {
            @for (tab, name, path) in tabs {
                a href=(view.links.page(path)) aria-current=[(tab == current).then_some("page")] { (name) }
            }
        }
    }
}
