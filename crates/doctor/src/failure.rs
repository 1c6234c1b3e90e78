//! Failures that were for want of memory. An application's exit code does not show them.

use std::collections::BTreeSet;

use serde::Serialize;
use spillgate_events::{Application, Stage, Task};

use crate::report::excerpt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureKind {
    /// The JVM ran out, on objects that Spark does not track.
    Heap,
    /// Spark could not get a page, and had nothing left to spill.
    Pool,
    /// The cluster manager or the kernel killed the process for its size.
    Container,
    Gpu,
}

impl FailureKind {
    fn in_text(text: &str) -> Option<Self> {
        let signs: [(Self, &[&str]); 4] = [
            (Self::Gpu, &["GPU OutOfMemory", "RetryOOM", "std::bad_alloc"]),
            (Self::Pool, &["SparkOutOfMemoryError", "UNABLE_TO_ACQUIRE_MEMORY", "to build hash relation"]),
            (
                Self::Container,
                &[
                    "exceeding memory limits",
                    "exceeding physical memory",
                    "OOMKilled",
                    "code 137",
                    "code is 137",
                    "status: 137",
                    "Direct buffer memory",
                    "OutOfDirectMemoryError",
                ],
            ),
            (
                Self::Heap,
                &["OutOfMemoryError", "code 52", "status: 52", "Not enough memory to build and broadcast"],
            ),
        ];
        signs
            .into_iter()
            .find(|(_, signs)| signs.iter().any(|sign| text.contains(sign)))
            .map(|(kind, _)| kind)
    }

    fn of_task(task: &Task) -> Option<Self> {
        // A fetch fails for what happened on another executor, and a kill for what happened to another task.
        let failure = task
            .failure
            .as_ref()
            .filter(|failure| !["FetchFailed", "TaskKilled"].contains(&&*failure.reason))?;
        failure.class_name.as_deref().and_then(Self::in_text).or_else(|| Self::in_text(&failure.message))
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::Heap => "The heap ran out, on objects that cannot spill, such as one group's rows.",
            Self::Pool => "An operator could not get a page of memory, and had nothing left to spill.",
            Self::Container => {
                "The process was killed for its size, which counts memory outside the heap too."
            }
            Self::Gpu => "The GPU's memory ran out.",
        }
    }
}

/// The tasks of one stage attempt that ran out of memory.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub kind: FailureKind,
    pub attempts: u64,
    /// The first line of the first one's error.
    pub message: String,
    /// Whether the stage failed, rather than get through on a retry.
    pub fatal: bool,
    pub lost_time_ms: u64,
    #[serde(skip)]
    pub(crate) indices: BTreeSet<u32>,
}

impl Failure {
    pub(crate) fn of(stage: &Stage) -> Option<Self> {
        let dead: Vec<_> =
            stage.tasks.iter().filter_map(|task| Some((task, FailureKind::of_task(task)?))).collect();
        let &(first, kind) = dead.first()?;
        let finished: BTreeSet<u32> = stage.partition_tasks().map(|task| task.index).collect();
        Some(Self {
            kind,
            attempts: dead.len() as u64,
            message: first_line(&first.failure.as_ref()?.message),
            fatal: dead.iter().any(|(task, _)| !finished.contains(&task.index)),
            lost_time_ms: dead.iter().map(|(task, _)| task.duration()).fold(0, u64::saturating_add),
            indices: dead.iter().map(|(task, _)| task.index).collect(),
        })
    }
}

/// Jobs and queries that failed for want of memory while none of their tasks did.
pub(crate) fn driver_failures(app: &Application) -> Vec<String> {
    let in_a_task =
        |stages: &mut dyn Iterator<Item = &Stage>| stages.filter_map(Failure::of).next().is_some();
    let queries = app.executions.values().filter_map(|query| {
        let error = query.error_message.as_deref().filter(|error| FailureKind::in_text(error).is_some())?;
        (!in_a_task(&mut app.stages_of(query).into_iter())).then(|| (format!("Query {}", query.id), error))
    });
    let jobs = app.jobs.values().filter_map(|job| {
        let error = job.failure.as_deref().filter(|error| FailureKind::in_text(error).is_some())?;
        let query = job.execution_id.and_then(|id| app.executions.get(&id));
        let told = query.and_then(|query| FailureKind::in_text(query.error_message.as_deref()?)).is_some();
        let mut stages = job.stage_ids.iter().flat_map(|&id| app.attempts_of(id));
        (!told && !in_a_task(&mut stages)).then(|| (format!("Job {}", job.id), error))
    });
    let sentence = |(what, error): (String, &str)| {
        let advice = if error.contains("broadcast") {
            "Drop the broadcast hint or lower spark.sql.autoBroadcastJoinThreshold, or raise spark.driver.memory."
        } else {
            "No task in the log did, which points at the driver: collect less, or raise spark.driver.memory."
        };
        format!("{what} ran out of memory ({}). {advice}", first_line(error))
    };
    queries.chain(jobs).map(sentence).collect()
}

fn first_line(message: &str) -> String {
    excerpt(message.lines().next().unwrap_or_default(), 200)
}
