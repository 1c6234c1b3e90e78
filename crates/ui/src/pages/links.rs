//! Where a view's links lead: to other pages of the server, or to places in the one-file report.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use spillgate_events::StageKey;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'~').remove(b'.');

pub(super) enum Links {
    Served {
        base: String,
        application: String,
    },
    /// A report holds only some stages and queries. `prefix` tells its applications apart.
    InReport {
        prefix: String,
        stages: BTreeSet<StageKey>,
        queries: BTreeSet<u64>,
    },
}

/// An application attempt as it appears in URLs.
pub(super) fn application_path(id: &str, attempt: Option<&str>) -> String {
    let pieces =
        [id].into_iter().chain(attempt).map(|piece| utf8_percent_encode(piece, RESERVED).to_string());
    pieces.collect::<Vec<_>>().join("/")
}

impl Links {
    pub fn served(base: &str, id: &str, attempt: Option<&str>) -> Self {
        Self::Served { base: base.to_owned(), application: application_path(id, attempt) }
    }

    pub fn is_served(&self) -> bool {
        matches!(self, Self::Served { .. })
    }

    /// A page of this application; `path` is empty or starts with a slash.
    pub fn page(&self, path: &str) -> String {
        match self {
            Self::Served { base, application } => format!("{base}/app/{application}{path}"),
            Self::InReport { .. } => format!("#{}", self.anchor(path)),
        }
    }

    /// The `id` of the element that stands for `path` in a report.
    pub fn anchor(&self, path: &str) -> String {
        match self {
            Self::Served { .. } => path.rsplit('/').next().unwrap_or_default().to_owned(),
            Self::InReport { prefix, .. } => format!("{prefix}{}", path.replace('/', "-")),
        }
    }

    pub fn stage(&self, key: StageKey) -> Option<String> {
        match self {
            Self::InReport { stages, .. } if !stages.contains(&key) => None,
            _ => Some(self.page(&stage_path(key))),
        }
    }

    /// A section of a stage's page, under the settings in `query`.
    pub fn stage_section(&self, key: StageKey, query: &str, section: &str) -> Option<String> {
        let page = self.stage(key)?;
        Some(if self.is_served() { format!("{page}{query}#{section}") } else { format!("{page}-{section}") })
    }

    pub fn section_anchor(&self, key: StageKey, section: &str) -> String {
        self.anchor(&format!("{}/{section}", stage_path(key)))
    }

    pub fn query(&self, id: u64) -> Option<String> {
        match self {
            Self::InReport { queries, .. } if !queries.contains(&id) => None,
            _ => Some(self.page(&format!("/queries/{id}"))),
        }
    }

    pub fn api(&self, resource: &str) -> Option<String> {
        match self {
            Self::Served { base, application } => {
                Some(format!("{base}/api/v1/applications/{application}/{resource}"))
            }
            Self::InReport { .. } => None,
        }
    }
}

pub(super) fn stage_path(key: StageKey) -> String {
    format!("/stages/{}/{}", key.id, key.attempt)
}
