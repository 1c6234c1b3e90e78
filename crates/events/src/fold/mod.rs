//! Folds events into an `Application`, counting as Spark's own status listener counts.
//!
//! Any event may be missing from a log, so whatever an event names is created on first mention.

mod executors;
mod jobs;
mod retention;
mod sql;
mod tasks;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::parse::{Event, wire};
use crate::redact::{Redactor, redact_text};
use crate::{Application, Environment, StageKey, TaskFailure};

/// The bookkeeping that folding needs and readers of the state do not.
#[derive(Default)]
pub(crate) struct Folder {
    lines: u64,
    redactor: Redactor,
    running_jobs: BTreeSet<u32>,
    /// Each running task's stage, and its place in that stage's `tasks`.
    running_tasks: HashMap<u64, (StageKey, usize)>,
    /// The task indices that have succeeded, for each unfinished stage attempt.
    stage_indices: HashMap<StageKey, HashSet<u32>>,
    /// The same for each unfinished job, as pairs of stage id and index.
    job_indices: HashMap<u32, HashSet<(u32, u32)>>,
    /// Recent failures, shared because thousands of tasks may end with one stack trace.
    failures: HashSet<Arc<TaskFailure>>,
}

impl Folder {
    /// How many lines have been folded, malformed ones included.
    pub fn lines(&self) -> u64 {
        self.lines
    }

    pub fn fold(&mut self, app: &mut Application, event: Event) {
        self.lines += 1;
        match event {
            Event::TaskStart(event) => self.task_start(app, event),
            Event::TaskGettingResult(event) => self.task_getting_result(app, &event.task),
            Event::TaskEnd(event) => self.task_end(app, event),
            Event::JobStart(event) => self.job_start(app, *event),
            Event::JobEnd(event) => self.job_end(app, *event),
            Event::StageSubmitted(event) => self.stage_submitted(app, *event),
            Event::StageCompleted(event) => self.stage_completed(app, *event),

            Event::LogStart(event) => app.spark_version = event.spark_version,
            Event::ApplicationStart(event) => application_start(app, *event),
            Event::ApplicationEnd(event) => {
                (app.end_time, app.exit_code) = (Some(app.saw(event.time)), event.exit_code)
            }
            Event::Environment(environment) => self.environment(app, *environment),
            Event::ResourceProfile(profile) => drop(app.resource_profiles.insert(profile.id, *profile)),

            Event::ExecutorAdded(event) => executors::added(app, *event, &self.redactor),
            Event::ExecutorRemoved(event) => executors::removed(app, *event),
            Event::BlockManagerAdded(event) => executors::block_manager_added(app, *event),
            Event::BlockUpdated(event) => executors::block_updated(app, event.info),
            Event::Unpersist(event) => executors::unpersist(app, event.rdd),
            Event::Excluded(event) => executors::exclude(app, &event, true),
            Event::Unexcluded(event) => executors::exclude(app, &event, false),
            Event::ExecutorPeaks(event) => executors::peaks(app, &event),
            Event::ProcessAdded(event) => executors::process_added(app, *event),

            Event::ExecutionStart(execution) => sql::start(app, *execution, &self.redactor),
            Event::PlanUpdate(update) => sql::plan_update(app, *update),
            Event::PlanMetrics(id, metrics) => sql::plan_metrics(app, id, metrics),
            Event::DriverUpdates(event) => sql::driver_updates(app, event.id, event.updates),
            Event::ExecutionEnd(event) => sql::end(app, *event),
            Event::FixApplied(event) => sql::fix_applied(app, *event),

            Event::Unknown => app.gaps.unknown_events += 1,
            Event::Malformed => {
                app.gaps.skipped_lines += 1;
                app.gaps.first_skipped_line.get_or_insert(self.lines);
            }
        }
    }

    fn environment(&mut self, app: &mut Application, mut environment: Environment) {
        self.redactor = Redactor::for_application(&environment.spark);
        let Environment { spark, hadoop, system, metrics, classpath, .. } = &mut environment;
        for properties in [spark, hadoop, system, metrics] {
            self.redactor.properties(properties);
        }
        *classpath = std::mem::take(classpath)
            .into_iter()
            .map(|(path, source)| (without_secrets(path), source))
            .collect();
        app.environment = environment;
    }
}

fn application_start(app: &mut Application, event: wire::ApplicationStart) {
    app.start_time = Some(app.saw(event.time));
    app.name = without_secrets(event.name);
    app.id = event.id.unwrap_or_default();
    app.attempt_id = event.attempt_id;
    app.user = event.user;
    if let Some(driver) = app.executors.get_mut("driver").filter(|_| !event.driver_logs.is_empty()) {
        driver.log_urls = event.driver_logs;
        driver.attributes = event.driver_attributes;
        driver.log_urls.values_mut().for_each(redact_text);
    }
}

fn without_secrets(mut text: String) -> String {
    redact_text(&mut text);
    text
}

impl Application {
    /// Notes an event's time, and returns it.
    fn saw(&mut self, time: i64) -> i64 {
        self.last_event_time = self.last_event_time.max(time);
        time
    }
}
