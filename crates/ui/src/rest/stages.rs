//! `/stages`.

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};
use spillgate_events::{Application, ExecutorWork, Stage, StageKey, StageStatus, TaskCounts, TaskMetrics};

use super::{as_reported, date, distributions, peaks, tasks, without_nulls};
use crate::reply::{Answer, Each, Refusal, Reply};
use crate::request::{Choices, Request};

pub(super) fn list(app: &Application, request: &Request) -> Answer {
    let statuses = request.choices("status", &["ACTIVE", "COMPLETE", "FAILED", "PENDING", "SKIPPED"])?;
    let options = Options::read(request, false)?;
    let stages = app.stages.values().rev().filter(|stage| statuses.admit(status(stage)));
    Reply::json(&Each(stages.map(|stage| StageData { app, stage, options: &options })))
}

pub(super) fn attempts(app: &Application, id: u32, request: &Request) -> Answer {
    let options = Options::read(request, true)?;
    let attempts: Vec<_> =
        app.attempts_of(id).map(|stage| StageData { app, stage, options: &options }).collect();
    if attempts.is_empty() { Err(unknown(app, id)) } else { Reply::json(&attempts) }
}

pub(super) fn one(app: &Application, key: StageKey, request: &Request) -> Answer {
    let options = Options::read(request, true)?;
    Reply::json(&StageData {
        app,
        stage: app.stages.get(&key).ok_or_else(|| unknown(app, key.id))?,
        options: &options,
    })
}

fn unknown(app: &Application, id: u32) -> Refusal {
    let attempts: Vec<String> = app.attempts_of(id).map(|stage| stage.key.attempt.to_string()).collect();
    Refusal::not_found(match attempts.is_empty() {
        true => format!("unknown stage: {id}"),
        false => format!("unknown attempt for stage {id}.  Found attempts: [{}]", attempts.join(",")),
    })
}

struct Options {
    details: bool,
    task_statuses: Choices,
    /// Set if distributions are wanted.
    quantiles: Option<Vec<f64>>,
}

impl Options {
    fn read(request: &Request, details_by_default: bool) -> Result<Self, Refusal> {
        let mut quantiles = distributions::quantiles(request, "0.0,0.25,0.5,0.75,1.0")?;
        quantiles.sort_by(f64::total_cmp);
        Ok(Self {
            details: request.flag("details", details_by_default),
            task_statuses: request.choices("taskStatus", &tasks::STATUSES)?,
            quantiles: request.flag("withSummaries", false).then_some(quantiles),
        })
    }
}

/// A stage, whose tasks are turned into JSON one at a time.
struct StageData<'a> {
    app: &'a Application,
    stage: &'a Stage,
    options: &'a Options,
}

impl Serialize for StageData<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { app, stage, options } = *self;
        let mut map = serializer.serialize_map(None)?;
        for part in [identity(stage), sums(&as_reported(app, stage.metrics))] {
            part.as_object()
                .into_iter()
                .flatten()
                .try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        }
        if let Some(summary) = speculation(&stage.speculative_counts).filter(|_| options.details) {
            map.serialize_entry("speculationSummary", &summary)?;
        }
        if options.details {
            let wanted = stage.tasks.iter().filter(|task| options.task_statuses.admit(tasks::status(task)));
            map.serialize_entry("tasks", &Members(wanted.map(|task| (task.id, tasks::task(app, task)))))?;
            map.serialize_entry(
                "executorSummary",
                &Members(stage.executors.iter().map(|(id, work)| (id, executor_summary(work)))),
            )?;
        }
        if let Some(quantiles) = &options.quantiles {
            if let Some(of_tasks) = distributions::of_tasks(app, stage, quantiles) {
                map.serialize_entry("taskMetricsDistributions", &of_tasks)?;
            }
            if !stage.executors.is_empty() {
                map.serialize_entry(
                    "executorMetricsDistributions",
                    &distributions::of_executors(stage, quantiles),
                )?;
            }
        }
        map.end()
    }
}

struct Members<I>(I);

impl<K: Serialize, I: Iterator<Item = (K, Value)> + Clone> Serialize for Members<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone())
    }
}

fn status(stage: &Stage) -> &'static str {
    match stage.status {
        StageStatus::Pending => "PENDING",
        StageStatus::Active => "ACTIVE",
        StageStatus::Complete => "COMPLETE",
        StageStatus::Failed => "FAILED",
        StageStatus::Skipped => "SKIPPED",
    }
}

fn identity(stage: &Stage) -> Value {
    without_nulls(json!({
        "status": status(stage),
        "stageId": stage.key.id,
        "attemptId": stage.key.attempt,
        "numTasks": stage.num_tasks,
        "numActiveTasks": stage.counts.active,
        "numCompleteTasks": stage.counts.succeeded,
        "numFailedTasks": stage.counts.failed,
        "numKilledTasks": stage.counts.killed,
        "numCompletedIndices": stage.completed_indices,
        "submissionTime": date(stage.submission_time),
        "firstTaskLaunchedTime": date(stage.first_launch_time),
        "completionTime": date(stage.completion_time),
        "failureReason": stage.failure_reason,
        "name": stage.name,
        "description": stage.description,
        "details": stage.details,
        "schedulingPool": stage.scheduling_pool.as_deref().unwrap_or("default"),
        "rddIds": stage.rdds.iter().map(|rdd| rdd.id).collect::<Value>(),
        "accumulatorUpdates": stage.accumulables.iter().map(tasks::accumulable).collect::<Value>(),
        "killedTasksSummary": stage.counts.kill_reasons,
        "resourceProfileId": stage.resource_profile_id,
        "peakExecutorMetrics": peaks(stage.peak_executor_metrics.as_deref(), &stage.counts),
        "isShufflePushEnabled": stage.shuffle_push_enabled,
        "shuffleMergersCount": stage.shuffle_mergers,
    }))
}

fn sums(sums: &TaskMetrics) -> Value {
    Value::from_iter([
        ("executorDeserializeTime", sums.deserialize_time),
        ("executorDeserializeCpuTime", sums.deserialize_cpu_time_ns),
        ("executorRunTime", sums.run_time),
        ("executorCpuTime", sums.cpu_time_ns),
        ("resultSize", sums.result_size),
        ("jvmGcTime", sums.gc_time),
        ("resultSerializationTime", sums.result_serialization_time),
        ("memoryBytesSpilled", sums.memory_bytes_spilled),
        ("diskBytesSpilled", sums.disk_bytes_spilled),
        ("peakExecutionMemory", sums.peak_execution_memory),
        ("inputBytes", sums.input_bytes),
        ("inputRecords", sums.input_records),
        ("outputBytes", sums.output_bytes),
        ("outputRecords", sums.output_records),
        ("shuffleRemoteBlocksFetched", sums.shuffle_remote_blocks),
        ("shuffleLocalBlocksFetched", sums.shuffle_local_blocks),
        ("shuffleFetchWaitTime", sums.shuffle_fetch_wait_time),
        ("shuffleRemoteBytesRead", sums.shuffle_remote_bytes),
        ("shuffleRemoteBytesReadToDisk", sums.shuffle_remote_bytes_to_disk),
        ("shuffleLocalBytesRead", sums.shuffle_local_bytes),
        ("shuffleReadBytes", sums.shuffle_read_bytes()),
        ("shuffleReadRecords", sums.shuffle_read_records),
        ("shuffleCorruptMergedBlockChunks", sums.merged_corrupt_chunks),
        ("shuffleMergedFetchFallbackCount", sums.merged_fetch_fallbacks),
        ("shuffleMergedRemoteBlocksFetched", sums.merged_remote_blocks),
        ("shuffleMergedLocalBlocksFetched", sums.merged_local_blocks),
        ("shuffleMergedRemoteChunksFetched", sums.merged_remote_chunks),
        ("shuffleMergedLocalChunksFetched", sums.merged_local_chunks),
        ("shuffleMergedRemoteBytesRead", sums.merged_remote_bytes),
        ("shuffleMergedLocalBytesRead", sums.merged_local_bytes),
        ("shuffleRemoteReqsDuration", sums.shuffle_remote_requests_time),
        ("shuffleMergedRemoteReqsDuration", sums.merged_remote_requests_time),
        ("shuffleWriteBytes", sums.shuffle_write_bytes),
        ("shuffleWriteTime", sums.shuffle_write_time_ns),
        ("shuffleWriteRecords", sums.shuffle_write_records),
    ])
}

fn speculation(counts: &TaskCounts) -> Option<Value> {
    let tasks = counts.active + counts.succeeded + counts.failed + counts.killed;
    (tasks > 0).then(|| {
        json!({
            "numTasks": tasks,
            "numActiveTasks": counts.active,
            "numCompletedTasks": counts.succeeded,
            "numFailedTasks": counts.failed,
            "numKilledTasks": counts.killed,
        })
    })
}

/// The numbers of one executor's work for a stage, which also have distributions.
pub(super) fn executor_numbers(work: &ExecutorWork) -> [(&'static str, u64); 14] {
    let sums = &work.metrics;
    [
        ("taskTime", work.task_time),
        ("failedTasks", work.counts.failed),
        ("succeededTasks", work.counts.succeeded),
        ("killedTasks", work.counts.killed),
        ("inputBytes", sums.input_bytes),
        ("inputRecords", sums.input_records),
        ("outputBytes", sums.output_bytes),
        ("outputRecords", sums.output_records),
        ("shuffleRead", sums.shuffle_read_bytes()),
        ("shuffleReadRecords", sums.shuffle_read_records),
        ("shuffleWrite", sums.shuffle_write_bytes),
        ("shuffleWriteRecords", sums.shuffle_write_records),
        ("memoryBytesSpilled", sums.memory_bytes_spilled),
        ("diskBytesSpilled", sums.disk_bytes_spilled),
    ]
}

fn executor_summary(work: &ExecutorWork) -> Value {
    let mut summary = Value::from_iter(executor_numbers(work));
    summary["isBlacklistedForStage"] = work.excluded.into();
    summary["peakMemoryMetrics"] = peaks(work.peaks.as_deref(), &work.counts).into();
    summary["isExcludedForStage"] = work.excluded.into();
    without_nulls(summary)
}
