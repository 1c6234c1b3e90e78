//! Attempts, retries and metrics count as Spark counts them.

use serde_json::json;
use spillgate_events::*;

use crate::support::*;

#[test]
fn stage_attempts_keep_their_own_totals() {
    let mut events = start();
    events.push(stage_event("Submitted", 0, 4, None));
    events.extend((0..4).flat_map(|index| {
        task(0, index.into(), index, if index == 3 { "FetchFailed" } else { "Success" }, 100)
    }));
    events
        .extend([stage_event("Completed", 0, 4, Some("fetch failed")), stage_event("Submitted", 1, 1, None)]);
    events.extend(task(1, 4, 0, "Success", 7));
    events.push(stage_event("Completed", 1, 1, None));
    let app = read(&text(&events));
    let rows: Vec<_> = app
        .attempts_of(0)
        .map(|stage| (stage.status, stage.tasks.len(), stage.metrics.memory_bytes_spilled))
        .collect();
    assert_eq!(rows, [(StageStatus::Failed, 4, 400), (StageStatus::Complete, 1, 7)]);
}

#[test]
fn retries_copies_and_resubmissions() {
    let mut events = start();
    events.push(stage_event("Submitted", 0, 2, None));
    for (id, index, reason) in [
        (0, 0, "ExceptionFailure"),
        (1, 0, "Success"),
        (2, 0, "Success"),
        (3, 1, "TaskKilled"),
        (4, 1, "TaskCommitDenied"),
    ] {
        events.extend(task(0, id, index, reason, 10));
    }
    let [still_running, _] = task(0, 5, 1, "Success", 10);
    let [_, resubmitted] = task(0, 1, 0, "Resubmitted", 10);
    events.extend([still_running, resubmitted]);
    let app = read(&text(&events));
    let stage = &app.stages[&StageKey::new(0, 0)];
    let TaskCounts { active, succeeded, failed, killed, .. } = stage.counts;
    assert_eq!((active, succeeded, failed, killed, stage.completed_indices), (1, 2, 2, 2, 1));
    assert_eq!((stage.tasks.len(), stage.metrics.memory_bytes_spilled, app.totals.tasks), (6, 50, 6));
    assert!(stage.partition_tasks().map(|task| task.id).eq([1]));
}

#[test]
fn peak_memory_before_spark_3_comes_from_the_accumulator() {
    let [task_start, mut task_end] = task(0, 0, 0, "Success", 0);
    let read_with = |task_end: &serde_json::Value| {
        read(&text(&[start(), vec![task_start.clone(), task_end.clone()]].concat()))
    };
    assert!(!read_with(&task_end).records_peak_memory);

    task_end["Task Info"]["Accumulables"] = json!([{"ID": 9, "Name": "internal.metrics.peakExecutionMemory", "Update": 2_098_176, "Internal": true}]);
    let app = read_with(&task_end);
    assert_eq!((app.records_peak_memory, app.totals.metrics.peak_execution_memory), (true, 2_098_176));
}

#[test]
fn metrics_of_every_plan_version_stay_tied_to_their_operators() {
    let mut events = run(0);
    let metrics = json!([{"name": "spill size", "accumulatorId": 6, "metricType": "size"}]);
    events.push(sql(
        "SQLAdaptiveExecutionUpdate",
        json!({"sparkPlanInfo": {"nodeName": "Window", "metrics": metrics}}),
    ));
    for (id, update) in [(0, "64"), (1, "-1"), (2, "9007199254740993")] {
        let [start, mut end] = task(0, id, id as u32, "Success", 0);
        end["Task Info"]["Accumulables"] = json!([
            {"ID": 5, "Update": update, "Value": "999", "Internal": true, "Metadata": "sql"},
            {"ID": 7, "Name": "mine", "Update": "[a]", "Value": 3},
        ]);
        events.extend([start, end]);
    }
    let app = read(&text(&events));
    let (execution, stage) = (&app.executions[&0], &app.stages[&StageKey::new(0, 0)]);
    assert!(
        execution
            .metrics
            .iter()
            .map(|(id, metric)| (*id, &*metric.operator))
            .eq([(5, "Sort"), (6, "Window")])
    );
    assert_eq!(&*execution.plan.nodes[0].name, "Window");
    assert!(stage.tasks[1].sql_updates().eq([(5, -1)]));
    assert_eq!(stage.sql_totals()[&5], 9_007_199_254_741_057);
    let mine = Accumulable { id: 7, name: "mine".into(), update: Some("[a]".into()), value: "3".into() };
    assert_eq!(stage.tasks[0].accumulables(), [mine]);
}
