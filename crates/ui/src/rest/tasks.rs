//! One task, and `taskList`.

use serde_json::{Value, json};
use spillgate_events::{Accumulable, Application, StageKey, Task, TaskStatus, elapsed, now, rest_date};

use super::{as_reported, date, without_nulls};
use crate::reply::{Answer, Each, Refusal, Reply};
use crate::request::{Request, bad_value};

pub(super) const STATUSES: [&str; 5] = ["RUNNING", "KILLED", "FAILED", "SUCCESS", "UNKNOWN"];

pub(super) fn list(app: &Application, key: StageKey, request: &Request) -> Answer {
    let offset = request.number("offset", 0_i32)?.max(0) as usize;
    let length = request.number("length", 20_i32)?;
    if length <= 0 {
        return Err(Refusal::bad_request(bad_value("length", "positive number", &length.to_string())));
    }
    let statuses = request.choices("status", &STATUSES)?;
    let order = request
        .choices("sortBy", &["ID", "INCREASING_RUNTIME", "DECREASING_RUNTIME", "runtime", "-runtime"])?;

    let all = app.stages.get(&key).into_iter().flat_map(|stage| &stage.tasks);
    let mut tasks: Vec<&Task> = all.filter(|task| statuses.admit(status(task))).collect();
    match order.0.first().copied() {
        None | Some("ID") => tasks.sort_by_key(|task| task.id),
        Some(order) => {
            tasks.sort_by_cached_key(|task| (stored_run_time(task), task.id));
            if matches!(order, "DECREASING_RUNTIME" | "-runtime") {
                tasks.reverse();
            }
        }
    }
    Reply::json(&Each(tasks.iter().skip(offset).take(length as usize).map(|each| task(app, each))))
}

/// Spark stores the metrics of unsuccessful tasks negated, and sorts by what it stored.
fn stored_run_time(task: &Task) -> i64 {
    let run_time = task.metrics().run_time as i64;
    if task.succeeded() { run_time } else { -1 - run_time }
}

pub(super) fn status(task: &Task) -> &'static str {
    match task.status {
        TaskStatus::Running if task.getting_result_time > 0 => "GET RESULT",
        TaskStatus::Running => "RUNNING",
        TaskStatus::Success => "SUCCESS",
        TaskStatus::Failed => "FAILED",
        TaskStatus::Killed => "KILLED",
    }
}

pub(super) fn task(app: &Application, task: &Task) -> Value {
    let has_ended = task.status != TaskStatus::Running;
    let metrics = as_reported(app, task.metrics());
    without_nulls(json!({
        "taskId": task.id,
        "index": task.index,
        "attempt": task.attempt,
        "partitionId": task.partition_id,
        "launchTime": rest_date(task.launch_time),
        "resultFetchStart": date(Some(task.getting_result_time).filter(|&time| time > 0)),
        "duration": Some(if has_ended { task.duration() } else { elapsed(task.launch_time, now()) }).filter(|&time| time > 0),
        "executorId": task.executor_id(),
        "host": task.placement.host,
        "status": status(task),
        "taskLocality": task.placement.locality,
        "speculative": task.speculative,
        "accumulatorUpdates": task.accumulables().iter().map(accumulable).collect::<Value>(),
        "errorMessage": task.failure.as_ref().map(|failure| &failure.message),
        "taskMetrics": has_ended.then(|| metrics.to_rest_json()),
        "executorLogs": app.executors.get(task.executor_id()).map_or(json!({}), |executor| json!(executor.log_urls)),
        "schedulerDelay": task.scheduler_delay(&metrics),
        "gettingResultTime": task.result_fetch_time(),
    }))
}

pub(super) fn accumulable(accumulable: &Accumulable) -> Value {
    let Accumulable { id, name, update, value } = accumulable;
    without_nulls(json!({"id": id, "name": name, "update": update, "value": value}))
}
