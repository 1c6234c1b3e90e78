//! Works out how much each task put into each buffer.
//!
//! A buffer's size is its rows times the row width that a shuffle recorded. Each task's own spill and peak
//! bound that size from both sides; where no shuffle gives the width, those bounds are all that is known.

use spillgate_events::{PlanNode, TaskMetrics};

use super::Model;
use super::buffer::{Fill, Kind};
use super::load::{Load, RANGE_VARIATION, Spread, median};
use super::operators::Gauge;
use super::sample::Sample;
use super::source::{Count, Shuffle};
use crate::memory::MemoryLayout;
use crate::plan::{BYTES_WRITTEN, Operator, RECORDS_READ, RECORDS_WRITTEN};
use crate::units::ratio;

/// The log cannot tell what a task that died would have needed. It is taken to be this many shares.
const SHARES_OF_A_DEAD_TASK: f64 = 2.0;
/// A task's rows count as wider or narrower than the stage's once they differ by this factor.
const UNUSUAL_WIDTH: f64 = 1.5;

impl Model<'_> {
    /// Sets the model's buffers, loads and spread.
    pub(super) fn measure(&mut self, gauges: &[Gauge], samples: &[Sample], layout: &MemoryLayout) {
        let (inputs, own_engine) = (self.input_bytes(samples), self.executors.own_engine);
        let blank =
            |(task, inputs): (&Sample, Vec<f64>)| Load { count: task.count, inputs, ..Load::default() };
        self.loads = samples.iter().zip(inputs).map(blank).collect();
        self.buffers = gauges.iter().map(|gauge| gauge.buffer.clone()).collect();
        for (index, gauge) in gauges.iter().enumerate() {
            let rows = self.rows(gauge, samples);
            let bounds: Vec<_> = samples
                .iter()
                .zip(&rows)
                .map(|(task, &rows)| bounds(gauges, index, task, rows, layout, own_engine))
                .collect();
            let widths = || rows.iter().zip(&bounds).filter(|(rows, _)| **rows > 0.0);
            let low = widths().map(|(rows, bounds)| bounds.0 / rows).fold(0.0, f64::max);
            let high = widths().map(|(rows, bounds)| bounds.1 / rows).fold(f64::INFINITY, f64::min);
            let recorded = gauge.rows.width.map(|width| width + gauge.buffer.kind.row_overhead());
            let width = match recorded {
                Some(width) if gauge.rows.exact || (low..=high).contains(&width) => width,
                _ if high.is_finite() => (low + high) / 2.0,
                _ => low,
            };
            if !(gauge.rows.exact && recorded.is_some()) && high.is_finite() && width > 0.0 {
                self.buffers[index].range = (low.min(high) / width, high.max(low) / width);
            }
            let unusual = self.width_factors(gauge, samples);
            for (((load, rows), bounds), factor) in self.loads.iter_mut().zip(rows).zip(bounds).zip(unusual) {
                let bytes = (rows * width * factor).min(bounds.1).max(bounds.0);
                load.fills.push(if rows > 0.0 { Fill { rows, bytes } } else { Fill::default() });
            }
        }
        let (held, empty) = self.partitions_held(gauges, samples);
        let by_range = self.source.shuffle().is_some_and(|shuffle| shuffle.by_range);
        self.spread =
            Spread::measure(&mut self.loads, &held, empty, if by_range { RANGE_VARIATION } else { 0.0 });
        self.spread.even = self.spread.even.times(self.scale);
        if self.source.shuffle().is_some_and(|shuffle| shuffle.count == Count::Single) {
            self.loads.iter_mut().for_each(|load| load.largest_key = 1.0);
        }
    }

    /// Each task's compressed bytes from each shuffle. A dead task is given its part of what no task read.
    fn input_bytes(&self, samples: &[Sample]) -> Vec<Vec<f64>> {
        let sums = self.facts.query_sums;
        let shuffles: Vec<_> = self
            .fragment
            .iter()
            .flat_map(|fragment| fragment.inputs().into_iter().map(|input| &fragment.nodes[input]))
            .collect();
        let stage = self.facts.stage;
        let first_attempt = self.fragment.as_ref().filter(|_| stage.key.attempt == 0);
        let read: f64 = stage.partition_tasks().map(|task| task.metrics().shuffle_read_bytes() as f64).sum();
        let unread = first_attempt.map_or(0.0, |fragment| Shuffle::written_bytes(fragment, sums) - read);
        let unread = ratio(unread, f64::from(stage.num_tasks) - stage.completed_indices as f64);
        let of_task = |task: &Sample| {
            let bytes = (task.metrics.shuffle_read_bytes() as f64).max(if task.died { unread } else { 0.0 });
            let estimate = |shuffle: &&PlanNode| {
                let written = |metric| shuffle.sum(metric, sums).unwrap_or(1.0);
                let rows = task.update(shuffle.metric_id(RECORDS_READ));
                rows.map_or(written(BYTES_WRITTEN), |rows| {
                    rows * ratio(written(BYTES_WRITTEN), written(RECORDS_WRITTEN))
                })
            };
            let total: f64 = shuffles.iter().map(estimate).sum();
            if shuffles.len() < 2 {
                vec![bytes]
            } else {
                shuffles.iter().map(|shuffle| bytes * ratio(estimate(shuffle), total)).collect()
            }
        };
        samples.iter().map(of_task).collect()
    }

    /// An opaque buffer counts compressed bytes as its rows, where it reads a shuffle: they show wide rows too.
    fn rows(&self, gauge: &Gauge, samples: &[Sample]) -> Vec<f64> {
        let counted = samples.iter().any(|task| task.update(gauge.rows.counter).is_some());
        let by_bytes =
            gauge.buffer.kind == Kind::Opaque && self.loads.iter().any(|load| load.input_bytes() > 0.0);
        let rows =
            samples.iter().zip(&self.loads).map(|(task, load)| match task.update(gauge.rows.counter) {
                _ if by_bytes => load.input_bytes(),
                Some(rows) => rows,
                None if counted && !task.updates.is_empty() => 0.0,
                None => task.records(),
            });
        let rows: Vec<f64> = rows.collect();
        // A task that failed may have no count at all, and is then taken to be like the others.
        let usual =
            median(rows.iter().filter(|&&rows| rows > 0.0).map(|&rows| (rows, 1.0)).collect()).max(1.0);
        let uncounted =
            |task: &Sample| task.died || (gauge.buffer.kind == Kind::Opaque && task.metrics.spilled());
        rows.into_iter()
            .zip(samples)
            .map(
                |(rows, task)| {
                    if uncounted(task) && (rows == 0.0 || task.died) { rows.max(usual) } else { rows }
                },
            )
            .collect()
    }

    /// How much wider than the stage's rows those of each task are, as with collected lists.
    fn width_factors(&self, gauge: &Gauge, samples: &[Sample]) -> Vec<f64> {
        let metrics = &self.facts.stage.metrics;
        let width = |metrics: &TaskMetrics| {
            ratio(metrics.shuffle_read_bytes() as f64, metrics.shuffle_read_records as f64)
        };
        let factor = |task: &Sample| match ratio(width(&task.metrics), width(metrics)) {
            factor if gauge.buffer.input.is_none() || self.map_tasks.len() != 1 || factor == 0.0 => 1.0,
            factor if factor.max(factor.recip()) > UNUSUAL_WIDTH => factor,
            _ => 1.0,
        };
        samples.iter().map(factor).collect()
    }
}

/// The least and the most bytes that a task can have put into a buffer, by its spill and peak.
fn bounds(
    gauges: &[Gauge],
    index: usize,
    task: &Sample,
    rows: f64,
    layout: &MemoryLayout,
    own_engine: bool,
) -> (f64, f64) {
    let (gauge, page, share) = (&gauges[index], layout.page_size as f64, layout.task_share as f64);
    let held = if task.peak() > 0.0 { task.peak() } else { share };
    match (gauge.buffer.kind, task.update(gauge.spill), task.update(gauge.peak)) {
        (Kind::Opaque, ..) if task.died => {
            ((task.spilled() + held).max(SHARES_OF_A_DEAD_TASK * share), f64::INFINITY)
        }
        // The engine spills in its shuffle's format, so equal bytes mean that no rows stayed in memory.
        (Kind::Opaque, ..) if own_engine && task.spilled_all_it_read() => {
            (task.spilled(), 1.05 * task.spilled())
        }
        (Kind::Opaque, ..) if task.metrics.spilled() => (task.spilled(), task.spilled() + held),
        (Kind::Opaque, ..) if task.peak() > 0.0 => (0.9 * task.peak().min(share), task.peak()),
        (Kind::Sorter { .. } | Kind::HashMap, Some(spill), peak) if spill > 0.0 => {
            // The metric also counts what this operator made the others spill, and a map's counts its arrays.
            let others: f64 =
                gauge.buffer.alongside.iter().filter_map(|&other| task.update(gauges[other].peak)).sum();
            let own = if gauge.buffer.kind == Kind::HashMap { 0.5 } else { 0.9 };
            (own * (spill - others).max(0.0), spill + peak.unwrap_or(held))
        }
        (kind @ (Kind::Sorter { .. } | Kind::HashMap), _, Some(peak)) if peak > 0.0 => {
            let array = kind.array_bytes(rows);
            ((peak - 2.0 * array - 2.0 * page).max(0.0), (peak - array / 2.0).max(peak / 4.0))
        }
        _ => (0.0, f64::INFINITY),
    }
}
