//! The part of a query's plan that one stage ran, found through the accumulators that its tasks updated.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use spillgate_events::{PlanNode, Stage};

pub(crate) const OUTPUT_ROWS: &str = "number of output rows";
pub(crate) const SPILL_SIZE: &str = "spill size";
pub(crate) const RECORDS_READ: &str = "records read";
pub(crate) const RECORDS_WRITTEN: &str = "shuffle records written";
pub(crate) const BYTES_WRITTEN: &str = "shuffle bytes written";
pub(crate) const DATA_SIZE: &str = "data size";

/// A wider union is not taken apart, which keeps the time linear.
const MOST_BRANCHES: usize = 64;

/// Each SQL metric's sum, by accumulator id.
pub(crate) type Sums = BTreeMap<u64, u64>;

/// Questions about one operator.
pub(crate) trait Operator {
    /// The name without arguments or markers: `SortMergeJoin` for `SortMergeJoin(skew=true)`.
    fn kind(&self) -> &str;
    fn is_shuffle(&self) -> bool;
    /// Whether it only wraps another operator, and passes its rows on untouched.
    fn is_wrapper(&self) -> bool;
    fn is_shuffled_join(&self) -> bool;
    /// Whether the optimiser cannot see what it does with the rows.
    fn is_user_code(&self) -> bool;
    fn sum(&self, metric: &str, sums: &Sums) -> Option<f64>;
    /// The bytes of one row in memory, for a shuffle.
    fn row_width(&self, sums: &Sums) -> Option<f64>;
    /// The partition count of a shuffle.
    fn partition_count(&self) -> Option<f64>;
}

impl Operator for PlanNode {
    fn kind(&self) -> &str {
        kind_of(&self.name)
    }

    fn is_shuffle(&self) -> bool {
        let kind = self.kind();
        kind.ends_with("Exchange") && !kind.contains("Broadcast") && !kind.starts_with("Reused")
    }

    fn is_wrapper(&self) -> bool {
        let wrappers = [
            "AdaptiveSparkPlan",
            "AQEShuffleRead",
            "ColumnarToRow",
            "CustomShuffleReader",
            "InputAdapter",
            "ReusedExchange",
            "RowToColumnar",
            "WholeStageCodegen",
        ];
        wrappers.contains(&self.kind()) || self.kind().ends_with("QueryStage")
    }

    fn is_shuffled_join(&self) -> bool {
        matches!(self.kind(), "SortMergeJoin" | "ShuffledHashJoin") && self.children.len() >= 2
    }

    fn is_user_code(&self) -> bool {
        let kind = self.kind();
        ["Python", "InPandas", "InArrow"].iter().any(|part| kind.contains(part))
            || matches!(kind, "MapPartitions" | "MapElements" | "MapGroups" | "DeserializeToObject")
    }

    fn sum(&self, metric: &str, sums: &Sums) -> Option<f64> {
        sums.get(&self.metric_id(metric)?).map(|&sum| sum as f64)
    }

    fn row_width(&self, sums: &Sums) -> Option<f64> {
        let rows = self.sum(RECORDS_WRITTEN, sums).filter(|&rows| rows > 0.0)?;
        Some(self.sum(DATA_SIZE, sums).filter(|&bytes| bytes > 0.0)? / rows)
    }

    fn partition_count(&self) -> Option<f64> {
        if self.description.contains("SinglePartition") {
            return Some(1.0);
        }
        // The count is the last argument of the partitioning, and no later argument has brackets.
        let arguments = &self.description[..self.description.rfind(')')?];
        let count = arguments.rsplit(['(', ' ', ',']).next()?.parse::<u32>().ok();
        count.filter(|&count| count > 0).map(f64::from)
    }
}

pub(crate) fn kind_of(name: &str) -> &str {
    name.split([' ', '(']).next().unwrap_or(name)
}

/// Operators joined without a shuffle. Indices are into `nodes`, the whole plan.
#[derive(Clone)]
pub(crate) struct Fragment<'a> {
    pub nodes: &'a [PlanNode],
    /// The shuffle that the stage writes, or the top of the plan.
    pub root: usize,
    /// Branches of a union that are left to another fragment, and plans of caches that were only read.
    left_out: BTreeSet<usize>,
}

impl<'a> Fragment<'a> {
    pub fn of_stage(nodes: &'a [PlanNode], stage: &Stage, sums: &Sums) -> Option<Self> {
        let scopes: BTreeSet<&str> = stage.rdds.iter().filter_map(|rdd| rdd.scope.as_deref()).collect();
        let (mut owners, mut scores) = (vec![0; nodes.len()], vec![0_usize; nodes.len()]);
        let mut ran = vec![false; nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            let above = node.parent.map_or(0, |parent| owners[parent]);
            owners[index] = if starts_fragment(node) { index } else { above };
            for metric in node.metrics.iter().filter(|metric| sums.contains_key(&metric.accumulator_id)) {
                // A shuffle's plain row count may be updated from either side.
                if node.is_shuffle() && &*metric.name == OUTPUT_ROWS {
                    continue;
                }
                let reads = node.is_shuffle() && !is_write_metric(&metric.name);
                scores[if reads { above } else { owners[index] }] += 1;
                ran[index] |= reads || !node.is_shuffle();
            }
            // Tasks that fail report no SQL metrics, but code generation names its stages uniquely.
            if sums.is_empty() && node.name.starts_with("WholeStageCodegen (") && scopes.contains(&*node.name)
            {
                scores[owners[index]] += 1;
            }
        }
        let (root, _) =
            scores.iter().enumerate().rev().filter(|(_, score)| **score > 0).max_by_key(|pair| pair.1)?;
        let caches = nodes.iter().filter(|node| node.kind() == "InMemoryTableScan");
        let cached_plans = caches.flat_map(|scan| scan.children.iter().copied());
        let left_out = cached_plans.filter(|&plan| !ran[subtree(nodes, plan)].contains(&true)).collect();
        Some(Self { nodes, root, left_out })
    }

    /// The children of a node of this fragment. A shuffle that it reads has none.
    pub fn children(&self, index: usize) -> impl DoubleEndedIterator<Item = usize> {
        let node = &self.nodes[index];
        let inside = if index != self.root && starts_fragment(node) { &[][..] } else { &node.children };
        inside.iter().copied().filter(|child| !self.left_out.contains(child))
    }

    /// `top` and everything that feeds it, in the order in which they finish: inputs first, left to right.
    pub fn below(&self, top: usize) -> Vec<usize> {
        let (mut order, mut pending) = (Vec::new(), vec![top]);
        while let Some(index) = pending.pop() {
            order.push(index);
            pending.extend(self.children(index));
        }
        order.reverse();
        order
    }

    pub fn members(&self) -> impl Iterator<Item = (usize, &'a PlanNode)> + use<'a> {
        let nodes = self.nodes;
        self.below(self.root).into_iter().map(move |index| (index, &nodes[index]))
    }

    /// The operators that consume a node's rows, nearest first, up to the top of the whole plan.
    pub fn above(&self, index: usize) -> impl Iterator<Item = (usize, &'a PlanNode)> + use<'a> {
        let nodes = self.nodes;
        let parents = std::iter::successors(nodes[index].parent, move |&index| nodes[index].parent);
        parents.map(move |index| (index, &nodes[index])).filter(|(_, node)| !node.is_wrapper())
    }

    /// The shuffles that the stage reads, left to right.
    pub fn inputs(&self) -> Vec<usize> {
        let shuffles = self.members().filter(|&(index, node)| index != self.root && node.is_shuffle());
        shuffles.map(|(index, _)| index).collect()
    }

    pub fn output(&self) -> Option<&'a PlanNode> {
        Some(&self.nodes[self.root]).filter(|node| node.is_shuffle())
    }

    /// Each branch of a union has tasks of its own. Gives a fragment for each, with the accumulators that
    /// only its tasks update; nothing if the stage has no union.
    pub fn branches(&self) -> Vec<(Self, BTreeSet<u64>)> {
        let Some(union) = self.members().filter(|(_, node)| node.kind() == "Union").map(|pair| pair.0).min()
        else {
            return Vec::new();
        };
        if self.children(union).count() > MOST_BRANCHES {
            return Vec::new();
        }
        let branch = |top: usize| {
            let mut fragment = self.clone();
            fragment.left_out.extend(self.children(union).filter(|&other| other != top));
            let metrics = self.below(top).into_iter().flat_map(|index| &self.nodes[index].metrics);
            (fragment, metrics.map(|metric| metric.accumulator_id).collect())
        };
        self.children(union).map(branch).collect()
    }
}

fn starts_fragment(node: &PlanNode) -> bool {
    let kind = node.kind();
    (kind.ends_with("Exchange") || kind.starts_with("Subquery")) && !kind.starts_with("Reused")
}

fn is_write_metric(name: &str) -> bool {
    name.starts_with(DATA_SIZE) || name.contains("writ")
}

/// A node and its descendants, which follow it directly.
pub(crate) fn subtree(nodes: &[PlanNode], top: usize) -> Range<usize> {
    let last = std::iter::successors(Some(top), |&index| nodes[index].children.last().copied()).last();
    top..last.unwrap_or(top) + 1
}
