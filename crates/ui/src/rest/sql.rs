//! `/sql`.

use serde_json::{Value, json};
use spillgate_events::{Application, Execution, JobStatus, elapsed, now, rest_date};

use super::sql_graph::Graph;
use super::{sql_metrics, without_nulls};
use crate::reply::{Answer, Each, Refusal, Reply};
use crate::request::Request;

pub(super) fn list(app: &Application, request: &Request) -> Answer {
    let (offset, length) = match (request.number("offset", 0_i32)?, request.number("length", 20_i32)?) {
        (_, ..=0) => (0, usize::MAX),
        (offset, length) => (offset.max(0) as usize, length as usize),
    };
    Reply::json(&Each(
        app.executions.values().skip(offset).take(length).map(|each| execution(app, each, request)),
    ))
}

pub(super) fn one(app: &Application, id: u64, request: &Request) -> Answer {
    let found = app
        .executions
        .get(&id)
        .ok_or_else(|| Refusal::not_found(format!("unknown query execution id: {id}")))?;
    Reply::json(&execution(app, found, request))
}

fn execution(app: &Application, execution: &Execution, request: &Request) -> Value {
    let jobs = |status| -> Vec<u32> {
        execution
            .job_ids
            .iter()
            .copied()
            .filter(|id| app.jobs.get(id).is_some_and(|job| job.status == status))
            .collect()
    };
    let failed_jobs = jobs(JobStatus::Failed);
    let has_failed =
        execution.error_message.as_ref().map_or(!failed_jobs.is_empty(), |message| !message.is_empty());
    let (nodes, edges) =
        if request.flag("details", true) { graph(app, execution) } else { (json!([]), json!([])) };
    let mut json = without_nulls(json!({
        "id": execution.id,
        "status": execution.completion_time.map_or("RUNNING", |_| if has_failed { "FAILED" } else { "COMPLETED" }),
        "description": execution.description,
        "planDescription": if request.flag("planDescription", true) { &execution.plan_text } else { "" },
        "submissionTime": rest_date(execution.submission_time),
        "duration": elapsed(execution.submission_time, execution.completion_time.unwrap_or_else(now)),
        "runningJobIds": jobs(JobStatus::Running),
        "successJobIds": jobs(JobStatus::Succeeded),
        "failedJobIds": failed_jobs,
        "queryId": execution.query_id,
        "errorMessage": execution.error_message,
        "rootExecutionId": execution.root_id.unwrap_or(execution.id),
        "modifiedConfigs": execution.modified_configs,
    }));
    (json["nodes"], json["edges"]) = (nodes, edges);
    json
}

fn graph(app: &Application, execution: &Execution) -> (Value, Value) {
    let graph = Graph::of(&execution.plan);
    let values = sql_metrics::texts(app, execution);
    let nodes = graph.nodes.iter().enumerate().rev().map(|(id, node)| {
        let metrics = node.operator.metrics.iter().filter_map(|metric| {
            Some(json!({"name": metric.name.trim(), "value": values.get(&metric.accumulator_id)?}))
        });
        without_nulls(json!({
            "nodeId": id,
            "nodeName": node.operator.name.trim(),
            "wholeStageCodegenId": node.codegen_id,
            "metrics": metrics.collect::<Value>(),
            "desc": node.operator.description,
        }))
    });
    (nodes.collect(), graph.edges.iter().map(|(from, to)| json!({"fromId": from, "toId": to})).collect())
}
