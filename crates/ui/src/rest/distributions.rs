//! `taskSummary` and the distributions of `withSummaries`. Each metric is sorted on its own.

use serde_json::{Value, json};
use spillgate_events::{
    Application, ExecutorMetrics, ExecutorWork, Stage, StageKey, Task, TaskMetrics, TaskStatus, quantile,
};

use super::as_reported;
use super::stages::executor_numbers;
use crate::reply::{Answer, Refusal, Reply};
use crate::request::{Request, bad_value};

const MAX_QUANTILES: usize = 1001;

pub(super) fn task_summary(app: &Application, key: StageKey, request: &Request) -> Answer {
    let mut quantiles = quantiles(request, "0.05,0.25,0.5,0.75,0.95")?;
    quantiles.sort_by(f64::total_cmp);
    let summary = app.stages.get(&key).and_then(|stage| of_tasks(app, stage, &quantiles));
    Reply::json(&summary.ok_or_else(|| {
        Refusal::not_found(format!("No tasks reported metrics for {} / {} yet.", key.id, key.attempt))
    })?)
}

pub(super) fn quantiles(request: &Request, default: &str) -> Result<Vec<f64>, Refusal> {
    let list = request.text("quantiles").unwrap_or(default).trim_end_matches(',').split(',');
    if list.clone().count() > MAX_QUANTILES {
        return Err(Refusal::bad_request(format!("at most {MAX_QUANTILES} quantiles can be asked for")));
    }
    let number = |text: &str| text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    list.map(|text| number(text).ok_or_else(|| Refusal::bad_request(bad_value("quantiles", "double", text))))
        .collect()
}

type Timing = fn(&Task) -> u64;
type Metric = fn(&TaskMetrics) -> u64;

/// Each metric's place in the answer.
const TASK_METRICS: [(&[&str], Metric); 35] = {
    const READ: &str = "shuffleReadMetrics";
    const PUSH: &str = "shufflePushReadMetricsDist";
    [
        (&["executorDeserializeTime"], |task| task.deserialize_time),
        (&["executorDeserializeCpuTime"], |task| task.deserialize_cpu_time_ns),
        (&["executorRunTime"], |task| task.run_time),
        (&["executorCpuTime"], |task| task.cpu_time_ns),
        (&["resultSize"], |task| task.result_size),
        (&["jvmGcTime"], |task| task.gc_time),
        (&["resultSerializationTime"], |task| task.result_serialization_time),
        (&["peakExecutionMemory"], |task| task.peak_execution_memory),
        (&["memoryBytesSpilled"], |task| task.memory_bytes_spilled),
        (&["diskBytesSpilled"], |task| task.disk_bytes_spilled),
        (&["inputMetrics", "bytesRead"], |task| task.input_bytes),
        (&["inputMetrics", "recordsRead"], |task| task.input_records),
        (&["outputMetrics", "bytesWritten"], |task| task.output_bytes),
        (&["outputMetrics", "recordsWritten"], |task| task.output_records),
        (&[READ, "readBytes"], TaskMetrics::shuffle_read_bytes),
        (&[READ, "readRecords"], |task| task.shuffle_read_records),
        (&[READ, "remoteBlocksFetched"], |task| task.shuffle_remote_blocks),
        (&[READ, "localBlocksFetched"], |task| task.shuffle_local_blocks),
        (&[READ, "fetchWaitTime"], |task| task.shuffle_fetch_wait_time),
        (&[READ, "remoteBytesRead"], |task| task.shuffle_remote_bytes),
        (&[READ, "remoteBytesReadToDisk"], |task| task.shuffle_remote_bytes_to_disk),
        (&[READ, "totalBlocksFetched"], |task| {
            task.shuffle_remote_blocks.saturating_add(task.shuffle_local_blocks)
        }),
        (&[READ, "remoteReqsDuration"], |task| task.shuffle_remote_requests_time),
        (&[READ, PUSH, "corruptMergedBlockChunks"], |task| task.merged_corrupt_chunks),
        (&[READ, PUSH, "mergedFetchFallbackCount"], |task| task.merged_fetch_fallbacks),
        (&[READ, PUSH, "remoteMergedBlocksFetched"], |task| task.merged_remote_blocks),
        (&[READ, PUSH, "localMergedBlocksFetched"], |task| task.merged_local_blocks),
        (&[READ, PUSH, "remoteMergedChunksFetched"], |task| task.merged_remote_chunks),
        (&[READ, PUSH, "localMergedChunksFetched"], |task| task.merged_local_chunks),
        (&[READ, PUSH, "remoteMergedBytesRead"], |task| task.merged_remote_bytes),
        (&[READ, PUSH, "localMergedBytesRead"], |task| task.merged_local_bytes),
        (&[READ, PUSH, "remoteMergedReqsDuration"], |task| task.merged_remote_requests_time),
        (&["shuffleWriteMetrics", "writeBytes"], |task| task.shuffle_write_bytes),
        (&["shuffleWriteMetrics", "writeRecords"], |task| task.shuffle_write_records),
        (&["shuffleWriteMetrics", "writeTime"], |task| task.shuffle_write_time_ns),
    ]
};
/// How many metrics are unpacked in one pass over the tasks: it trades time against memory.
const METRICS_PER_PASS: usize = 7;

/// `None` until a task has succeeded.
pub(super) fn of_tasks(app: &Application, stage: &Stage, quantiles: &[f64]) -> Option<Value> {
    let successes = || stage.tasks.iter().filter(|task| task.succeeded());
    let count = Some(successes().count()).filter(|&count| count > 0)?;
    let mut summary = json!({"quantiles": quantiles});

    // For these three, Spark applies the successes' positions to a list that holds every ended task.
    let delay = |task: &Task| task.scheduler_delay(&task.metrics());
    let timings: [(_, Timing); 3] = [
        ("duration", Task::duration),
        ("gettingResultTime", Task::result_fetch_time),
        ("schedulerDelay", delay),
    ];
    for (name, timing) in timings {
        let mut values: Vec<u64> =
            stage.tasks.iter().filter(|task| task.status != TaskStatus::Running).map(timing).collect();
        values.sort_unstable();
        values.truncate(count);
        summary[name] = pick(values, quantiles);
    }
    for metrics in TASK_METRICS.chunks(METRICS_PER_PASS) {
        let mut columns: Vec<Vec<u64>> = metrics.iter().map(|_| Vec::with_capacity(count)).collect();
        for task in successes().map(|task| as_reported(app, task.metrics())) {
            columns.iter_mut().zip(metrics).for_each(|(column, (_, metric))| column.push(metric(&task)));
        }
        for ((path, _), column) in metrics.iter().zip(columns) {
            *path.iter().fold(&mut summary, |json, name| &mut json[name]) = pick(column, quantiles);
        }
    }
    Some(summary)
}

pub(super) fn of_executors(stage: &Stage, quantiles: &[f64]) -> Value {
    let mut summary = json!({"quantiles": quantiles});
    let numbers: Vec<_> = stage.executors.values().map(|work| executor_numbers(work)).collect();
    for (index, (name, _)) in executor_numbers(&ExecutorWork::default()).into_iter().enumerate() {
        summary[name] = pick(numbers.iter().map(|numbers| numbers[index].1).collect(), quantiles);
    }
    for (index, name) in ExecutorMetrics::NAMES.into_iter().enumerate() {
        let peaks =
            stage.executors.values().map(|work| work.peaks.as_ref().map_or(0, |peaks| peaks.0[index]));
        summary["peakMemoryMetrics"][name] = pick(peaks.collect(), quantiles);
    }
    summary
}

fn pick(mut values: Vec<u64>, quantiles: &[f64]) -> Value {
    values.sort_unstable();
    quantiles.iter().map(|&q| quantile(&values, q) as f64).collect()
}
