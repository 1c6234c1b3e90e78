//! SQL executions and their plans.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{AppliedFix, Properties};

#[derive(Debug, Clone, Default)]
pub struct Execution {
    pub id: u64,
    /// Executions nest, so their durations must not be added up.
    pub root_id: Option<u64>,
    pub query_id: Option<String>,
    /// The SQL text, a job description or the short call site.
    pub description: String,
    /// The long call site: a stack trace.
    pub details: String,
    /// The latest plan, as text and as a tree.
    pub plan_text: String,
    pub plan: Plan,
    /// How many times AQE replaced the plan.
    pub plan_updates: u32,
    /// The metrics of every version of the plan, by accumulator id.
    pub metrics: BTreeMap<u64, OperatorMetric>,
    /// Metrics that the driver set, such as `size of files read` and a broadcast's `data size`.
    pub driver_updates: BTreeMap<u64, i64>,
    /// The values that were summed into `driver_updates`. AQE gives a `partition data size` per partition.
    pub driver_values: Vec<(u64, i64)>,
    /// The session's settings that differ from the application's, from Spark 3.3.
    pub modified_configs: Properties,
    pub job_ids: Vec<u32>,
    pub submission_time: i64,
    pub completion_time: Option<i64>,
    /// From Spark 3.4; empty after a success.
    pub error_message: Option<String>,
    /// What spillgate's engine did by itself for the query as a whole.
    pub applied_fixes: Vec<AppliedFix>,
}

/// A tree kept flat, so that depth costs no stack. Nodes are in pre-order: the root is `nodes[0]`, and
/// a node's descendants follow it directly.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    pub nodes: Vec<PlanNode>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct PlanNode {
    /// Such as `Sort` or `SortMergeJoin(skew=true)`.
    pub name: Arc<str>,
    /// Spark's `simpleString`: the name and the arguments.
    pub description: Arc<str>,
    /// For a scan: `Location`, `ReadSchema`, `PushedFilters` and more.
    pub metadata: Properties,
    pub metrics: Vec<PlanMetric>,
    /// Indices into `Plan::nodes`.
    pub parent: Option<usize>,
    pub children: Vec<usize>,
}

impl PlanNode {
    /// The accumulator id of the metric with this name, such as `spill size`.
    pub fn metric_id(&self, name: &str) -> Option<u64> {
        self.metrics.iter().find(|metric| &*metric.name == name).map(|metric| metric.accumulator_id)
    }
}

#[derive(Debug, Clone, Default, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanMetric {
    pub name: Arc<str>,
    pub accumulator_id: u64,
    #[serde(rename = "metricType")]
    pub kind: MetricKind,
}

/// A metric together with the operator that it belongs to, which may be gone from the latest plan.
#[derive(Debug, Clone, PartialEq)]
pub struct OperatorMetric {
    /// Empty where the log names no operator, as for the metrics that AQE adds for subqueries.
    pub operator: Arc<str>,
    pub operator_description: Arc<str>,
    pub name: Arc<str>,
    pub kind: MetricKind,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[serde(into = "&str")]
pub enum MetricKind {
    #[default]
    Sum,
    /// Bytes.
    Size,
    /// Milliseconds.
    Timing,
    NsTiming,
    /// Stored multiplied by ten.
    Average,
}

impl MetricKind {
    /// Spark's `metricType`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Size => "size",
            Self::Timing => "timing",
            Self::NsTiming => "nsTiming",
            Self::Average => "average",
        }
    }

    /// A connector's or vendor's own type is read as a sum.
    pub(crate) fn from_name(name: &str) -> Self {
        let kinds = [Self::Size, Self::Timing, Self::NsTiming, Self::Average];
        kinds.into_iter().find(|kind| kind.name() == name).unwrap_or_default()
    }
}

impl From<MetricKind> for &str {
    fn from(kind: MetricKind) -> Self {
        kind.name()
    }
}
