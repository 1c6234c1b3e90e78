//! The applications that a server shows: one running job, or a set of logs.

mod logs;

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use spillgate_doctor::{Diagnosis, Totals, Verdict, diagnose};
use spillgate_events::{Application, LiveState, Log, StateGuard, find_logs};

pub(crate) use self::logs::Logs;
use crate::reply::Refusal;

pub(crate) enum Catalog {
    Live(LiveState),
    Logs(Logs),
}

/// What the list of applications needs, kept for every log.
#[derive(Clone)]
pub(crate) struct Summary {
    pub id: String,
    /// How many other logs of this attempt come before this one. The API lists only the first.
    pub copy: usize,
    pub attempt_id: Option<String>,
    pub name: String,
    pub user: String,
    pub spark_version: String,
    pub start_time: Option<i64>,
    pub end_time: Option<i64>,
    pub exit_code: Option<i32>,
    pub last_updated: i64,
    pub location: String,
    pub duration: Option<u64>,
    pub totals: Totals,
    pub cost_ms: u64,
    /// That of the costliest finding.
    pub verdict: Option<Verdict>,
    pub driver_failed: bool,
}

impl Summary {
    pub fn of(app: &Application, diagnosis: &Diagnosis, location: String, last_updated: i64) -> Self {
        Self {
            id: app.id.clone(),
            copy: 0,
            attempt_id: app.attempt_id.clone(),
            name: app.name.clone(),
            user: app.user.clone(),
            spark_version: app.spark_version.clone(),
            start_time: app.start_time,
            end_time: app.end_time,
            exit_code: app.exit_code,
            last_updated,
            location,
            duration: app.duration(),
            totals: Totals::of(app),
            cost_ms: diagnosis.cost_ms,
            verdict: diagnosis.findings.first().map(|finding| finding.verdict),
            driver_failed: !diagnosis.driver_failures.is_empty(),
        }
    }

    /// The id in URLs: that of a second log of the same attempt ends in `~2`.
    pub fn unique_id(&self) -> String {
        if self.copy == 0 { self.id.clone() } else { format!("{}~{}", self.id, self.copy + 1) }
    }
}

#[derive(Default)]
pub(crate) struct Listing {
    pub applications: Vec<Summary>,
    /// Why each of the other logs cannot be read.
    pub failures: Vec<String>,
    /// How many logs have been found and not yet read.
    pub unread: usize,
}

/// An application's state, for as long as one request needs it.
pub(crate) enum Held<'a> {
    Live(StateGuard<'a>),
    Read(Arc<Diagnosed>),
}

pub(crate) struct Diagnosed {
    app: Application,
    diagnosis: Diagnosis,
}

impl Held<'_> {
    pub fn diagnosis(&self) -> Cow<'_, Diagnosis> {
        match self {
            Self::Live(state) => Cow::Owned(diagnose(state)),
            Self::Read(read) => Cow::Borrowed(&read.diagnosis),
        }
    }
}

impl Deref for Held<'_> {
    type Target = Application;

    fn deref(&self) -> &Application {
        match self {
            Self::Live(state) => state,
            Self::Read(read) => &read.app,
        }
    }
}

impl Catalog {
    /// Waits until every log has been read, or for `patience` if that is shorter.
    pub fn listing(&self, patience: Option<Duration>) -> Listing {
        match self {
            Self::Live(state) => {
                let app = state.read();
                // No page lists a running job, so it needs no verdict here.
                let summary = Summary::of(&app, &Diagnosis::default(), String::new(), app.last_event_time);
                Listing { applications: vec![summary], ..Listing::default() }
            }
            Self::Logs(logs) => logs.listing(patience),
        }
    }

    pub fn open(&self, id: &str, attempt: Option<&str>) -> Result<Held<'_>, Refusal> {
        let held = match self {
            Self::Live(state) => {
                Some(Held::Live(state.read())).filter(|app| app.id == id && attempt.is_none())
            }
            Self::Logs(logs) => logs.open_application(id, attempt)?.map(Held::Read),
        };
        held.ok_or_else(|| no_such_app(id, attempt))
    }

    /// The logs of one attempt, or of all.
    pub fn logs_of(&self, id: &str, attempt: Option<&str>) -> Result<Vec<Log>, Refusal> {
        match self {
            Self::Live(state) => {
                drop(self.open(id, attempt)?);
                let logs = state.log_path().and_then(|path| find_logs(path.to_str()?).ok());
                logs.ok_or_else(|| {
                    Refusal::not_found("this application writes no event log: start it with --event-log")
                })
            }
            Self::Logs(logs) => Some(logs.logs_of(id, attempt))
                .filter(|logs| !logs.is_empty())
                .ok_or_else(|| no_such_app(id, attempt)),
        }
    }
}

fn no_such_app(id: &str, attempt: Option<&str>) -> Refusal {
    Refusal::not_found(format!(
        "no such app: {id}{}",
        attempt.map(|attempt| format!("/{attempt}")).unwrap_or_default()
    ))
}
