//! Rebuilds a `sparkPlanInfo` from the nodes and edges that `/sql` gives.
//!
//! There an operator's metric is only text, such as `56.0 MiB (0.0 B, 0.0 B, 56.0 MiB (stage 2.0: task 25))`.
//! That gives the total, the stage and the largest task; the other tasks are given equal parts of the rest.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::rest_events::each;
use crate::{MetricKind, StageKey};

#[derive(Default)]
pub(super) struct RebuiltPlan {
    pub json: String,
    pub stage_metrics: Vec<StageMetric>,
    /// The metrics whose text names no stage, by accumulator id.
    pub totals: Vec<(u64, u64)>,
}

pub(super) struct StageMetric {
    pub id: u64,
    pub stage: StageKey,
    total: u64,
    largest: u64,
    largest_task: u64,
}

impl StageMetric {
    pub fn part_of(&self, task: u64, tasks: u64) -> u64 {
        if task == self.largest_task {
            return self.largest;
        }
        self.total.saturating_sub(self.largest) / tasks.saturating_sub(1).max(1)
    }
}

pub(super) fn rebuild(execution: &Value, next_metric: &mut u64) -> RebuiltPlan {
    let is_operator =
        |node: &&Value| !node["nodeName"].as_str().is_some_and(|name| name.starts_with("WholeStageCodegen"));
    let operators = each(&execution["nodes"]).filter(is_operator);
    let nodes: HashMap<u64, &Value> =
        operators.filter_map(|node| Some((node["nodeId"].as_u64()?, node))).collect();
    let mut children: HashMap<u64, Vec<u64>> = HashMap::new();
    let mut placed = HashSet::new();
    let root = nodes.keys().min().copied();
    for (child, parent) in
        each(&execution["edges"]).filter_map(|edge| edge["fromId"].as_u64().zip(edge["toId"].as_u64()))
    {
        // A reused exchange has two parents, and stays with the first.
        if Some(child) != root && nodes.contains_key(&child) && placed.insert(child) {
            children.entry(parent).or_default().push(child);
        }
    }

    let mut plan = RebuiltPlan::default();
    // `None` closes a node.
    let mut pending: Vec<Option<u64>> = root.into_iter().map(Some).collect();
    while let Some(step) = pending.pop() {
        let Some(id) = step else {
            plan.json.push_str("]}");
            continue;
        };
        let node = nodes[&id];
        let metrics: Value =
            each(&node["metrics"]).filter_map(|metric| plan.metric(metric, next_metric)).collect();
        let (name, description) = (&node["nodeName"], node.get("desc").unwrap_or(&node["nodeName"]));
        let comma = if plan.json.ends_with('}') { "," } else { "" };
        plan.json += &format!(
            r#"{comma}{{"nodeName":{name},"simpleString":{description},"metrics":{metrics},"children":["#
        );
        pending.push(None);
        pending.extend(children.remove(&id).into_iter().flatten().rev().map(Some));
    }
    if plan.json.is_empty() {
        plan.json.push_str("null");
    }
    plan
}

impl RebuiltPlan {
    fn metric(&mut self, metric: &Value, next_metric: &mut u64) -> Option<Value> {
        let text = metric["value"].as_str()?.lines().last()?;
        let (total, spread) = text.split_once(" (").unwrap_or((text, ""));
        let (total, kind) = amount(total)?;
        let id = *next_metric;
        *next_metric += 1;
        let largest_task = || {
            let (largest, place) =
                spread.rsplit(", ").next()?.trim_end_matches(')').split_once(" (stage ")?;
            let (stage, task) = place.split_once(": task ")?;
            let (stage, attempt) = stage.split_once('.')?;
            let stage = StageKey::new(stage.parse().ok()?, attempt.parse().ok()?);
            Some(StageMetric {
                id,
                stage,
                total,
                largest: amount(largest)?.0,
                largest_task: task.parse().ok()?,
            })
        };
        match largest_task() {
            Some(metric) => self.stage_metrics.push(metric),
            None => self.totals.push((id, total)),
        }
        Some(json!({"name": metric["name"], "accumulatorId": id, "metricType": kind}))
    }
}

/// Reads `1,000`, `5.7 MiB` or `3.8 s`.
fn amount(text: &str) -> Option<(u64, MetricKind)> {
    let (number, unit) = text.split_once(' ').unwrap_or((text, ""));
    let (scale, kind) = match unit {
        "" => (1, MetricKind::Sum),
        "ms" => (1, MetricKind::Timing),
        "s" => (1000, MetricKind::Timing),
        "m" => (60_000, MetricKind::Timing),
        "h" => (3_600_000, MetricKind::Timing),
        _ => (
            1_u64 << (10 * ["B", "KiB", "MiB", "GiB", "TiB", "PiB"].iter().position(|size| *size == unit)?),
            MetricKind::Size,
        ),
    };
    Some(((number.replace(',', "").parse::<f64>().ok()? * scale as f64) as u64, kind))
}
