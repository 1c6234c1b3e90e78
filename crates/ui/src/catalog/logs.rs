//! Reads a set of logs in the background, and reads again those that change.
//!
//! A summary of every log is kept, but the whole state of only the last few that were used. The locations
//! are looked at again only when a request comes, and at most a tenth of the time goes to that.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::{Condvar, Mutex, MutexGuard};
use spillgate_doctor::diagnose;
use spillgate_events::{Error, Log, find_logs};

use super::{Diagnosed, Listing, Summary};
use crate::reply::Refusal;

const KEPT_STATES: usize = 16;
/// About 200 MiB. The two latest states are kept whatever their size, so that two runs can be compared.
const KEPT_TASKS: u64 = 1_000_000;
const MIN_PAUSE: Duration = Duration::from_millis(500);
/// How long a request waits for a new look at the logs before it is answered from the last.
const FRESHNESS_PATIENCE: Duration = Duration::from_millis(500);
const MAX_READERS: usize = 4;

pub(crate) struct Logs(Arc<Shared>);

struct Shared {
    locations: Vec<String>,
    inner: Mutex<Inner>,
    changed: Condvar,
}

#[derive(Default)]
struct Inner {
    /// By location.
    entries: BTreeMap<String, Entry>,
    /// Why a location could not be listed.
    failures: Vec<String>,
    /// The most recently used first.
    states: VecDeque<(String, Arc<Diagnosed>)>,
    unread: usize,
    /// When the next look may start; `None` during one.
    next_look: Option<Instant>,
    has_read_all: bool,
}

struct Entry {
    log: Log,
    summary: Result<Summary, String>,
}

impl Logs {
    pub fn open(locations: Vec<String>) -> Result<Self, Error> {
        let started = Instant::now();
        let (logs, mut errors) = find_all(&locations);
        if !errors.is_empty()
            && errors.len() == locations.len()
            && !errors.iter().any(|error| matches!(error, Error::NoLogs { .. }))
        {
            return Err(errors.swap_remove(0));
        }
        let inner = Mutex::new(Inner { unread: logs.len(), ..Inner::default() });
        let shared = Arc::new(Shared { locations, inner, changed: Condvar::new() });
        let reader = Arc::clone(&shared);
        thread::spawn(move || reader.take_in(logs, &errors, started));
        Ok(Self(shared))
    }

    pub fn listing(&self, patience: Option<Duration>) -> Listing {
        let mut inner = self.fresh();
        let is_reading = |inner: &mut Inner| !inner.has_read_all;
        match patience {
            Some(patience) => drop(self.0.changed.wait_while_for(&mut inner, is_reading, patience)),
            None => self.0.changed.wait_while(&mut inner, is_reading),
        }
        let unreadable = inner.entries.values().filter_map(|entry| entry.summary.as_ref().err());
        Listing {
            applications: inner.summaries().map(|(_, summary)| summary.clone()).collect(),
            failures: inner.failures.iter().chain(unreadable).cloned().collect(),
            unread: if inner.has_read_all { 0 } else { inner.unread },
        }
    }

    pub fn open_application(
        &self,
        id: &str,
        attempt: Option<&str>,
    ) -> Result<Option<Arc<Diagnosed>>, Refusal> {
        let find = |inner: &Inner| {
            let is_wanted = |summary: &Summary| {
                id.starts_with(&summary.id)
                    && summary.unique_id() == id
                    && summary.attempt_id.as_deref() == attempt
            };
            inner.summaries().find(|(_, summary)| is_wanted(summary)).map(|(log, _)| log.clone())
        };
        let mut inner = self.fresh();
        self.0.changed.wait_while(&mut inner, |inner| !inner.has_read_all && find(inner).is_none());
        let Some(log) = find(&inner) else { return Ok(None) };
        let kept = inner
            .states
            .iter()
            .find(|(location, _)| location == log.location())
            .map(|(_, app)| Arc::clone(app));
        let app = match kept {
            Some(app) => app,
            None => {
                let read = MutexGuard::unlocked(&mut inner, || read_and_diagnose(&log));
                Arc::new(read.map_err(|reason| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, reason))?)
            }
        };
        inner.keep(log.location(), Arc::clone(&app));
        Ok(Some(app))
    }

    pub fn logs_of(&self, id: &str, attempt: Option<&str>) -> Vec<Log> {
        let mut inner = self.fresh();
        self.0.changed.wait_while(&mut inner, |inner| !inner.has_read_all);
        let is_wanted = |summary: &Summary| {
            summary.unique_id() == id && (attempt.is_none() || summary.attempt_id.as_deref() == attempt)
        };
        inner.summaries().filter(|(_, summary)| is_wanted(summary)).map(|(log, _)| log.clone()).collect()
    }

    /// Starts a new look at the locations if one is due, and gives it a moment.
    fn fresh(&self) -> MutexGuard<'_, Inner> {
        let mut inner = self.0.inner.lock();
        let now = Instant::now();
        if inner.next_look.take_if(|due| *due <= now).is_some() {
            let reader = Arc::clone(&self.0);
            thread::spawn(move || {
                let (logs, errors) = find_all(&reader.locations);
                reader.take_in(logs, &errors, now);
            });
            self.0.changed.wait_while_for(&mut inner, |inner| inner.next_look.is_none(), FRESHNESS_PATIENCE);
        }
        inner
    }
}

/// Even a fault of ours in one log must not keep the others from being served.
fn read_and_diagnose(log: &Log) -> Result<Diagnosed, String> {
    let read = || {
        log.read().map(|app| Diagnosed { diagnosis: diagnose(&app), app }).map_err(|error| error.to_string())
    };
    let read = std::panic::catch_unwind(std::panic::AssertUnwindSafe(read));
    read.unwrap_or_else(|_| Err(format!("reading {} hit a fault in spillgate", log.location())))
}

fn find_all(locations: &[String]) -> (Vec<Log>, Vec<Error>) {
    let (mut logs, mut errors) = (Vec::new(), Vec::new());
    for location in locations {
        match find_logs(location) {
            Ok(found) => logs.extend(found),
            Err(error) => errors.push(error),
        }
    }
    (logs, errors)
}

impl Shared {
    /// Reads the logs that are new or changed, newest first, and forgets those that are gone.
    fn take_in(&self, logs: Vec<Log>, errors: &[Error], started: Instant) {
        let mut logs: HashMap<String, Log> =
            logs.into_iter().map(|log| (log.location().to_owned(), log)).collect();
        let mut inner = self.inner.lock();
        inner.failures = errors.iter().map(Error::to_string).collect();
        // While a location cannot be listed, as when a live UI has closed, its logs stay as they were.
        let is_whole = errors.iter().all(|error| matches!(error, Error::NoLogs { .. }));
        let gone: Vec<String> = inner
            .entries
            .keys()
            .filter(|location| is_whole && !logs.contains_key(*location))
            .cloned()
            .collect();
        let version = |log: &Log| (log.size(), log.modified());
        logs.retain(|location, log| {
            inner.entries.get(location).is_none_or(|entry| version(&entry.log) != version(log))
        });
        inner.unread = logs.len();
        let is_first = !inner.has_read_all;
        drop(inner);

        let mut pending: Vec<Log> = logs.into_values().collect();
        pending.sort_by_key(Log::modified);
        let readers =
            thread::available_parallelism().map_or(1, usize::from).min(MAX_READERS).min(pending.len());
        let pending = Mutex::new(pending);
        let listed = Instant::now();
        thread::scope(|scope| {
            for _ in 0..readers {
                scope.spawn(|| std::iter::from_fn(|| pending.lock().pop()).for_each(|log| self.read(log)));
            }
        });

        let mut inner = self.inner.lock();
        inner.entries.retain(|location, _| !gone.contains(location));
        inner.states.retain(|(location, _)| !gone.contains(location));
        inner.number_copies();
        inner.has_read_all = true;
        let cost = if is_first { listed - started } else { started.elapsed() };
        inner.next_look = Some(Instant::now() + MIN_PAUSE.max(9 * cost));
        self.changed.notify_all();
    }

    fn read(&self, log: Log) {
        let read = read_and_diagnose(&log);
        let mut inner = self.inner.lock();
        let location = log.location().to_owned();
        let summary = read.map(|read| {
            let mut summary = Summary::of(&read.app, &read.diagnosis, location.clone(), log.modified());
            let before = inner.entries.get(&location).and_then(|entry| entry.summary.as_ref().ok());
            summary.copy = before.map_or(0, |before| before.copy);
            if inner.states.len() < KEPT_STATES || inner.states.iter().any(|(kept, _)| *kept == location) {
                inner.keep(&location, Arc::new(read));
            }
            summary
        });
        inner.entries.insert(location, Entry { log, summary });
        inner.unread -= 1;
        self.changed.notify_all();
    }
}

impl Inner {
    fn summaries(&self) -> impl Iterator<Item = (&Log, &Summary)> {
        self.entries.values().filter_map(|entry| Some((&entry.log, entry.summary.as_ref().ok()?)))
    }

    fn keep(&mut self, location: &str, app: Arc<Diagnosed>) {
        self.states.retain(|(kept, _)| kept != location);
        self.states.push_front((location.to_owned(), app));
        let mut tasks = 0;
        let fitting = self.states.iter().take(KEPT_STATES).take_while(|(_, app)| {
            tasks += app.app.totals.tasks;
            tasks <= KEPT_TASKS
        });
        self.states.truncate(fitting.count().max(2));
    }

    /// Tells apart logs of the same attempt, the complete ones first.
    fn number_copies(&mut self) {
        let mut summaries: Vec<&mut Summary> =
            self.entries.values_mut().filter_map(|entry| entry.summary.as_mut().ok()).collect();
        summaries.sort_by_key(|summary| summary.end_time.is_none());
        let mut counts = HashMap::new();
        for summary in summaries {
            let count = counts.entry((summary.id.clone(), summary.attempt_id.clone())).or_insert(0);
            summary.copy = std::mem::replace(count, *count + 1);
        }
    }
}
