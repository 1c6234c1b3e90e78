//! Which buffers a stage's operators keep, and which metrics tell how much went into each.

use std::collections::BTreeMap;

use spillgate_events::PlanNode;

use super::buffer::{Buffer, Kind};
use crate::plan::{Fragment, OUTPUT_ROWS, Operator, RECORDS_READ, RECORDS_WRITTEN, SPILL_SIZE, Sums};
use crate::units::{MIB, ratio};

/// An object hash aggregate sorts its input once it has seen this many keys.
const OBJECT_AGGREGATE_KEYS: f64 = 128.0;
/// It then stores a copy of the key with each row: this much for a key of one or two numbers.
const KEY_BYTES: f64 = 28.0;
/// Rows on their way to a Python worker: two Arrow batches, and what the socket holds.
const PYTHON_BATCH_ROWS: f64 = 20_000.0;
const PYTHON_SOCKET_BYTES: f64 = (4 * MIB) as f64;

/// The rows that come out of an operator.
#[derive(Clone, Default)]
pub(super) struct Rows {
    /// The accumulator that counts them.
    pub counter: Option<u64>,
    /// Bytes in a row, from the nearest shuffle.
    pub width: Option<f64>,
    /// Whether no operator between that shuffle and here changes the columns.
    pub exact: bool,
    input: Option<usize>,
    saturation: Option<f64>,
    /// The buffers that are held while these rows are read.
    resident: Vec<usize>,
    first_buffer: usize,
}

/// A buffer, and where to read its size.
pub(super) struct Gauge {
    pub buffer: Buffer,
    pub rows: Rows,
    pub spill: Option<u64>,
    pub peak: Option<u64>,
}

/// `stage` sums this stage's metrics, and `query` those of all stages of its query.
pub(super) fn gauges(fragment: &Fragment, stage: &Sums, query: &Sums) -> Vec<Gauge> {
    let mut walk = Walk { fragment, stage, query, inputs: fragment.inputs(), gauges: Vec::new() };
    let mut finished: BTreeMap<usize, Rows> = BTreeMap::new();
    for (index, node) in fragment.members() {
        let children = fragment.children(index).filter_map(|child| finished.remove(&child)).collect();
        finished.insert(index, walk.visit(index, node, children));
    }
    walk.gauges
}

struct Walk<'a> {
    fragment: &'a Fragment<'a>,
    stage: &'a Sums,
    query: &'a Sums,
    inputs: Vec<usize>,
    gauges: Vec<Gauge>,
}

impl Walk<'_> {
    fn visit(&mut self, index: usize, node: &PlanNode, mut children: Vec<Rows>) -> Rows {
        if let Some(input) = self.inputs.iter().position(|&input| input == index) {
            let (counter, width) = (node.metric_id(RECORDS_READ), node.row_width(self.query));
            let first_buffer = self.gauges.len();
            return Rows { counter, width, exact: true, input: Some(input), first_buffer, ..Rows::default() };
        }
        if node.kind() == "ShuffledHashJoin" && children.len() >= 2 {
            let build = &mut children[usize::from(!node.description.contains("BuildLeft"))];
            build.resident = vec![self.add(Kind::HashTable, index, build.clone())];
        }
        let mut rows = self.merge(children);
        let counter = node.metric_id(OUTPUT_ROWS);
        if node.metrics.iter().any(|metric| self.stage.contains_key(&metric.accumulator_id)) {
            self.add_buffers(index, node, &mut rows);
        }
        rows.exact &= node.is_wrapper() || matches!(node.kind(), "Sort" | "Filter" | "Union");
        rows.counter = counter.or(rows.counter);
        rows
    }

    /// The sides of a join are held together, and its rows are about as wide as both.
    fn merge(&mut self, children: Vec<Rows>) -> Rows {
        let mut children = children.into_iter();
        let mut rows = children.next().unwrap_or(Rows { first_buffer: self.gauges.len(), ..Rows::default() });
        for other in children {
            for gauge in &mut self.gauges[other.first_buffer..] {
                gauge
                    .buffer
                    .alongside
                    .extend(rows.resident.iter().filter(|&&held| held < other.first_buffer));
            }
            rows.resident.extend(other.resident);
            rows.width = rows.width.zip(other.width).map(|(left, right)| left + right);
            rows.input = rows.input.xor(other.input);
            rows.exact = false;
        }
        rows
    }

    fn add_buffers(&mut self, index: usize, node: &PlanNode, rows: &mut Rows) {
        let sum = |metric| node.sum(metric, self.stage).unwrap_or(0.0);
        match node.kind() {
            "Sort" => {
                let radix = node.description.matches(" NULLS ").count() <= 1;
                rows.resident = vec![self.add(Kind::Sorter { radix }, index, rows.clone())];
            }
            "HashAggregate" if !node.description.contains("keys=[]") => {
                if node.description.contains("partial_") || self.feeds_shuffle(index) && !rows.exact {
                    let input_rows =
                        rows.counter.and_then(|id| self.stage.get(&id)).map_or(0.0, |&n| n as f64);
                    rows.saturation = Some(ratio(sum(OUTPUT_ROWS), input_rows)).filter(|&kept| kept > 0.0);
                    let written = self.fragment.output().and_then(|shuffle| shuffle.row_width(self.query));
                    (rows.width, rows.exact) = (written.or(rows.width), self.feeds_shuffle(index));
                }
                let groups = Rows { counter: node.metric_id(OUTPUT_ROWS), ..rows.clone() };
                rows.resident = vec![self.add(Kind::HashMap, index, groups)];
            }
            "ObjectHashAggregate" => {
                let fallbacks = node.sum("number of sort fallback tasks", self.stage);
                if sum(SPILL_SIZE) > 0.0
                    || fallbacks.map_or(sum(OUTPUT_ROWS) > OBJECT_AGGREGATE_KEYS, |n| n > 0.0)
                {
                    let keyed = Rows { width: rows.width.map(|width| width + KEY_BYTES), ..rows.clone() };
                    rows.resident = vec![self.add(Kind::Sorter { radix: false }, index, keyed)];
                }
            }
            "Window" | "WindowInPandas" | "ArrowWindowPython" => {
                let window = self.add(Kind::WindowRows, index, rows.clone());
                rows.resident.push(window);
            }
            "ArrowEvalPython" | "BatchEvalPython" => {
                let sent_per_row = ratio(sum("data sent to Python workers"), sum(OUTPUT_ROWS)).max(1.0);
                let kind = Kind::PythonQueue { rows: PYTHON_BATCH_ROWS + PYTHON_SOCKET_BYTES / sent_per_row };
                let queue = self.add(kind, index, rows.clone());
                rows.resident.push(queue);
            }
            _ if node.is_shuffle() => {
                let (counter, width) = (node.metric_id(RECORDS_WRITTEN), node.row_width(self.query));
                let mut written = Rows { counter, width, exact: true, ..rows.clone() };
                // Round robin sorts its rows first, so that a retry deals them out in the same way.
                if node.description.contains("RoundRobin") && node.partition_count() != Some(1.0) {
                    written.resident = vec![self.add(Kind::Sorter { radix: false }, index, written.clone())];
                }
                self.add(Kind::ShuffleWriter, index, written);
            }
            _ => {}
        }
    }

    fn feeds_shuffle(&self, index: usize) -> bool {
        self.fragment.above(index).next().is_some_and(|(_, consumer)| consumer.is_shuffle())
    }

    fn add(&mut self, kind: Kind, index: usize, rows: Rows) -> usize {
        let node = &self.fragment.nodes[index];
        let buffer = Buffer {
            kind,
            node: Some(index),
            input: rows.input,
            alongside: rows.resident.clone(),
            range: (1.0, 1.0),
            saturation: rows.saturation,
        };
        self.gauges.push(Gauge {
            buffer,
            rows,
            spill: node.metric_id(SPILL_SIZE),
            peak: node.metric_id("peak memory"),
        });
        self.gauges.len() - 1
    }
}
