//! Jobs and stage attempts, counted as Spark counts them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::{Accumulable, ExecutorMetrics, Properties, StorageLevel, Task, TaskMetrics, elapsed};

#[derive(Debug, Clone, Default)]
pub struct Job {
    pub id: u32,
    /// The name of its last stage.
    pub name: String,
    pub description: Option<String>,
    pub group: Option<String>,
    pub tags: Vec<String>,
    pub execution_id: Option<u64>,
    /// The `spark.sql.*` settings of the job that differ from the application's.
    pub sql_properties: Properties,
    pub status: JobStatus,
    pub failure: Option<String>,
    pub submission_time: Option<i64>,
    pub completion_time: Option<i64>,
    pub stage_ids: Vec<u32>,
    pub num_tasks: u64,
    pub counts: TaskCounts,
    pub skipped_tasks: u64,
    pub completed_indices: u64,
    pub active_stages: u32,
    pub failed_stages: u32,
    pub completed_stages: BTreeSet<u32>,
    pub skipped_stages: BTreeSet<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum JobStatus {
    #[default]
    Running,
    Succeeded,
    Failed,
}

/// Task attempts by outcome. A `Resubmitted` end adds a failure to a task that had succeeded.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TaskCounts {
    pub active: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub killed: u64,
    pub kill_reasons: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StageKey {
    pub id: u32,
    pub attempt: u32,
}

impl StageKey {
    pub const fn new(id: u32, attempt: u32) -> Self {
        Self { id, attempt }
    }
}

/// One attempt of a stage. A later attempt normally runs only the missing partitions.
#[derive(Debug, Clone, Default)]
pub struct Stage {
    pub key: StageKey,
    /// The short call site, such as `save at job.py:12`.
    pub name: String,
    /// The long call site: a stack trace.
    pub details: String,
    pub description: Option<String>,
    pub status: StageStatus,
    pub failure_reason: Option<String>,
    /// How many tasks the attempt was to run.
    pub num_tasks: u32,
    pub parent_ids: Vec<u32>,
    pub job_ids: Vec<u32>,
    pub execution_id: Option<u64>,
    /// The stage's last RDD comes first.
    pub rdds: Vec<RddInfo>,
    pub resource_profile_id: u32,
    pub scheduling_pool: Option<String>,
    pub shuffle_push_enabled: bool,
    pub shuffle_mergers: u32,

    pub submission_time: Option<i64>,
    pub first_launch_time: Option<i64>,
    pub completion_time: Option<i64>,

    /// Every task attempt, in the order in which it first appeared.
    pub tasks: Vec<Task>,
    /// Tasks that a live state has dropped to bound its memory. The counts and sums still include them.
    pub dropped_tasks: u64,
    pub counts: TaskCounts,
    pub speculative_counts: TaskCounts,
    /// How many distinct task indices succeeded.
    pub completed_indices: u64,
    /// The sum over all task attempts, failed and killed ones included.
    pub metrics: TaskMetrics,
    pub executors: BTreeMap<String, Box<ExecutorWork>>,
    pub peak_executor_metrics: Option<Box<ExecutorMetrics>>,
    pub accumulables: Vec<Accumulable>,
    /// What spillgate's engine did by itself to keep this stage from spilling.
    pub applied_fixes: Vec<AppliedFix>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum StageStatus {
    #[default]
    Pending,
    Active,
    Complete,
    Failed,
    Skipped,
}

impl Stage {
    /// The first success of each task index: the tasks from which to judge sizes and skew.
    pub fn partition_tasks(&self) -> impl Iterator<Item = &Task> {
        let mut seen = HashSet::with_capacity(self.tasks.len());
        self.tasks.iter().filter(move |task| task.succeeded() && seen.insert(task.index))
    }

    /// Each SQL metric's sum over `partition_tasks`, by accumulator id. The ids are also what ties plan
    /// nodes to this stage. Takes one pass over the tasks.
    pub fn sql_totals(&self) -> BTreeMap<u64, u64> {
        let mut totals = BTreeMap::new();
        for (id, value) in self.partition_tasks().flat_map(Task::sql_updates) {
            let total: &mut u64 = totals.entry(id).or_default();
            *total = total.saturating_add(value.max(0) as u64);
        }
        totals
    }

    /// Milliseconds from submission to completion, or to `now` for a stage that has not completed.
    pub fn duration(&self, now: i64) -> Option<u64> {
        Some(elapsed(self.submission_time.or(self.first_launch_time)?, self.completion_time.unwrap_or(now)))
    }
}

/// What one executor did, for one stage or for the whole application.
#[derive(Debug, Clone, Default)]
pub struct ExecutorWork {
    pub counts: TaskCounts,
    /// The sum of the tasks' durations.
    pub task_time: u64,
    pub metrics: TaskMetrics,
    pub peaks: Option<Box<ExecutorMetrics>>,
    pub excluded: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct RddInfo {
    #[serde(rename = "RDD ID")]
    pub id: u32,
    #[serde(rename = "Name")]
    pub name: String,
    /// The operation that made it, such as `Exchange`, `WholeStageCodegen (2)` or `groupByKey`.
    #[serde(rename = "Scope", deserialize_with = "crate::parse::scope_name")]
    pub scope: Option<String>,
    #[serde(rename = "Callsite")]
    pub call_site: Option<String>,
    #[serde(rename = "Parent IDs")]
    pub parent_ids: Vec<u32>,
    #[serde(rename = "Storage Level")]
    pub storage_level: StorageLevel,
    #[serde(rename = "Number of Partitions")]
    pub num_partitions: u32,
}

/// One of the seven fixes, applied by spillgate's engine while the query ran.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AppliedFix {
    /// The doctor's name for it: `partitions`, `cores`, `skew`, `less-data`, `broadcast` or `cache`.
    pub fix: String,
    /// What was done and why, as a sentence with numbers.
    pub reason: String,
}
