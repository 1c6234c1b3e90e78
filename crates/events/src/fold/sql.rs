//! SQL executions, the versions of their plans, and the fixes that the engine applied.

use super::jobs::stage;
use super::without_secrets;
use crate::parse::wire::{ExecutionEnd, FixApplied};
use crate::redact::{Redactor, redact_text};
use crate::state::*;

pub(super) fn execution(app: &mut Application, id: u64) -> &mut Execution {
    let submission_time = app.last_event_time;
    app.executions.entry(id).or_insert_with(|| Execution { id, submission_time, ..Execution::default() })
}

pub(super) fn start(app: &mut Application, mut started: Execution, redactor: &Redactor) {
    app.saw(started.submission_time);
    redactor.properties(&mut started.modified_configs);
    index_metrics(&mut started);
    let execution = execution(app, started.id);
    *execution = Execution { job_ids: std::mem::take(&mut execution.job_ids), ..started };
}

pub(super) fn plan_update(app: &mut Application, update: Execution) {
    let execution = execution(app, update.id);
    execution.plan_text = update.plan_text;
    execution.plan = update.plan;
    execution.plan_updates += 1;
    index_metrics(execution);
}

fn index_metrics(execution: &mut Execution) {
    for node in &execution.plan.nodes {
        execution
            .metrics
            .extend(node.metrics.iter().map(|metric| (metric.accumulator_id, owned_by(node, metric))));
    }
}

pub(super) fn plan_metrics(app: &mut Application, id: u64, metrics: Vec<PlanMetric>) {
    let execution = execution(app, id);
    let no_node = PlanNode::default();
    for metric in metrics {
        execution.metrics.entry(metric.accumulator_id).or_insert_with(|| owned_by(&no_node, &metric));
    }
}

fn owned_by(node: &PlanNode, metric: &PlanMetric) -> OperatorMetric {
    OperatorMetric {
        operator: node.name.clone(),
        operator_description: node.description.clone(),
        name: metric.name.clone(),
        kind: metric.kind,
    }
}

pub(super) fn driver_updates(app: &mut Application, id: u64, updates: Vec<(u64, i64)>) {
    let execution = execution(app, id);
    for (metric, value) in &updates {
        let total = execution.driver_updates.entry(*metric).or_default();
        *total = total.saturating_add((*value).max(0));
    }
    execution.driver_values.extend(updates);
}

pub(super) fn end(app: &mut Application, event: ExecutionEnd) {
    app.saw(event.time);
    let execution = execution(app, event.id);
    execution.completion_time = Some(event.time);
    execution.error_message = event.error_message.map(without_secrets);
}

pub(super) fn fix_applied(app: &mut Application, mut event: FixApplied) {
    redact_text(&mut event.applied.reason);
    match (event.stage_id, event.execution_id) {
        (Some(id), _) => {
            stage(&mut app.stages, StageKey::new(id, event.stage_attempt)).applied_fixes.push(event.applied)
        }
        (None, Some(id)) => execution(app, id).applied_fixes.push(event.applied),
        (None, None) => {}
    }
}
