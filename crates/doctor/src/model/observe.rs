//! Builds the model of a stage from the tasks that ran.
//!
//! A buffer's size is its rows times the row width that a shuffle recorded. Each task's own spill and peak
//! bound that size from both sides; where no shuffle gives the width, those bounds are all that is known.

use std::collections::{BTreeMap, BTreeSet};

use spillgate_events::{Task, TaskMetrics};

use super::buffer::{Buffer, Fill, Kind};
use super::load::{Load, RANGE_VARIATION, Spread, median};
use super::operators::{Gauge, Rows, gauges};
use super::source::{Count, Shuffle, Source};
use super::{Arena, Model, Rewrite};
use crate::memory::MemoryLayout;
use crate::plan::{BYTES_WRITTEN, Fragment, Operator, RECORDS_READ, RECORDS_WRITTEN, SPILL_SIZE};
use crate::query::StageFacts;
use crate::units::ratio;

/// A large stage is modelled by its largest tasks and by an even sample of the rest.
const LARGEST_TASKS: usize = 64;
const SAMPLED_TASKS: usize = 192;
/// The log cannot tell what a task that died would have needed. It is taken to be this many shares.
const SHARES_OF_A_DEAD_TASK: f64 = 2.0;
/// A task's rows count as wider or narrower than the stage's once they differ by this factor.
const UNUSUAL_WIDTH: f64 = 1.5;

/// A task that stands for `count` tasks of its size.
struct Sample {
    count: f64,
    metrics: TaskMetrics,
    updates: BTreeMap<u64, f64>,
    died: bool,
}

impl Sample {
    fn update(&self, id: Option<u64>) -> Option<f64> {
        self.updates.get(&id?).copied()
    }

    fn records(&self) -> f64 {
        self.metrics.shuffle_read_records as f64 + self.metrics.input_records as f64
    }

    /// Old versions and some operators report the disk figure alone.
    fn spilled(&self) -> f64 {
        self.metrics.memory_bytes_spilled.max(self.metrics.disk_bytes_spilled) as f64
    }

    fn peak(&self) -> f64 {
        let metrics = &self.metrics;
        let true_peak = metrics.peak_on_heap_execution_memory.max(metrics.peak_off_heap_execution_memory);
        (if true_peak > 0 { true_peak } else { metrics.peak_execution_memory }) as f64
    }
}

/// One model, or one for each branch of a union, the one that spilled most first.
pub(crate) fn models<'a>(facts: &'a StageFacts<'a>) -> Vec<Model<'a>> {
    let finished: BTreeSet<u32> = facts.stage.partition_tasks().map(|task| task.index).collect();
    let mut unfinished = BTreeMap::new();
    for task in facts.stage.tasks.iter().filter(|task| !finished.contains(&task.index)) {
        if task.metrics().spilled() || facts.died(task.index) {
            unfinished.insert(task.index, task);
        }
    }
    let tasks: Vec<&Task> = facts.stage.partition_tasks().chain(unfinished.into_values()).collect();
    let mut parts: Vec<_> = facts
        .fragment
        .iter()
        .flat_map(Fragment::branches)
        .map(|(fragment, ids)| {
            let own =
                tasks.iter().copied().filter(|task| task.sql_updates().any(|(id, _)| ids.contains(&id)));
            (Some(fragment), own.collect::<Vec<_>>())
        })
        .collect();
    // A union of inputs that are partitioned alike runs every branch in each task.
    if parts.iter().map(|(_, tasks)| tasks.len()).sum::<usize>() != tasks.len() {
        parts = vec![(facts.fragment.clone(), tasks)];
    }
    parts.retain(|(_, tasks)| !tasks.is_empty());
    let whole = parts.len() == 1;
    let mut models: Vec<_> =
        parts.into_iter().map(|(fragment, tasks)| Model::observe(facts, fragment, &tasks, whole)).collect();
    models.sort_by(|a, b| b.spilled.total_cmp(&a.spilled));
    models
}

impl<'a> Model<'a> {
    fn observe(
        facts: &'a StageFacts<'a>,
        fragment: Option<Fragment<'a>>,
        tasks: &[&Task],
        whole: bool,
    ) -> Self {
        let samples = sample(facts, tasks);
        let (stage, settings) = (facts.stage, facts.settings.clone());
        let parallelism = facts.executors.parallelism(&settings);
        let task_count =
            if whole { f64::from(stage.num_tasks).max(tasks.len() as f64) } else { tasks.len() as f64 };
        let spilled = || tasks.iter().map(|task| task.metrics().memory_bytes_spilled as f64).sum();
        let mut model = Self {
            facts,
            source: Source::of(
                stage,
                task_count,
                fragment.as_ref(),
                facts.query_sums,
                &settings,
                parallelism,
            ),
            arena: Arena::of(stage, fragment.as_ref()),
            executors: facts.executors.clone(),
            settings,
            map_tasks: fragment
                .iter()
                .flat_map(Fragment::inputs)
                .map(|input| facts.map_tasks(input))
                .collect(),
            fragment,
            buffers: Vec::new(),
            loads: Vec::new(),
            spread: Spread::default(),
            unseen_tasks: task_count - tasks.len() as f64,
            other_tasks: if whole { 0.0 } else { (f64::from(stage.num_tasks) - task_count).max(0.0) },
            scale: 1.0,
            usable: 1.0,
            spilled: if whole { stage.metrics.memory_bytes_spilled as f64 } else { spilled() },
            troubled: samples.iter().map(|task| task.died || task.metrics.spilled()).collect(),
            doubts: Vec::new(),
        };
        // A retry runs only the partitions that are missing.
        let unmerged =
            model.source.shuffle().filter(|shuffle| whole && stage.key.attempt > 0 && !shuffle.coalesced);
        model.scale =
            unmerged.map_or(task_count, |shuffle| shuffle.partitions.max(task_count)) / tasks.len() as f64;
        model.executors.cached = model.cached_bytes(&samples, task_count);
        let layout = model.executors.layout(&model.settings, task_count + model.other_tasks);

        let planned = model
            .fragment
            .as_ref()
            .filter(|_| model.arena == Arena::Jvm && !samples.iter().any(|task| task.died));
        if let Some(gauges) = planned.map(|fragment| gauges(fragment, facts.sums, facts.query_sums)) {
            model.measure(&gauges, &samples, &layout);
        }
        let explained = model.attributed() * 2.0 >= model.spilled.max(1.0) || model.reproduces_spill();
        if model.loads.is_empty() || (model.is_troubled() && !explained) {
            let rows = Rows::default();
            let buffer = Buffer {
                kind: Kind::Opaque,
                node: None,
                input: None,
                alongside: vec![],
                range: (1.0, 1.0),
                saturation: None,
            };
            model.measure(&[Gauge { buffer, rows, spill: None, peak: None }], &samples, &layout);
        }
        model.calibrate(&samples, &layout);
        model.note_doubts(&samples);
        model
    }

    /// A cache of unknown size is taken to hold what the spilling tasks could not get.
    fn cached_bytes(&self, samples: &[Sample], tasks: f64) -> f64 {
        let caches = &self.facts.caches;
        let known = caches.iter().filter_map(|cache| cache.bytes).map(|bytes| bytes as f64).sum::<f64>()
            / self.executors.count;
        let layout = self.executors.layout(&self.settings, tasks);
        let peaks = samples.iter().filter(|task| task.metrics.spilled() && task.peak() > 0.0);
        let peak = median(peaks.map(|task| (task.peak(), task.count)).collect());
        let withheld =
            layout.pool as f64 - f64::from(layout.running_tasks) * (peak + layout.page_size as f64);
        let unknown = caches.iter().any(|cache| cache.bytes.is_none());
        if unknown && peak > 0.0 { known.max(withheld) } else { known }
    }

    fn attributed(&self) -> f64 {
        let nodes = self.fragment.iter().flat_map(|fragment| {
            self.buffers.iter().filter_map(|buffer| Some(&fragment.nodes[buffer.node?]))
        });
        nodes.filter_map(|node| node.sum(SPILL_SIZE, self.facts.sums)).sum()
    }

    fn reproduces_spill(&self) -> bool {
        !self.loads.is_empty() && !self.fits(&[], &Rewrite::default(), 0.0)
    }

    fn measure(&mut self, gauges: &[Gauge], samples: &[Sample], layout: &MemoryLayout) {
        let inputs = self.input_bytes(samples);
        let blank =
            |(task, inputs): (&Sample, Vec<f64>)| Load { count: task.count, inputs, ..Load::default() };
        self.loads = samples.iter().zip(inputs).map(blank).collect();
        self.buffers = gauges.iter().map(|gauge| gauge.buffer.clone()).collect();
        for (index, gauge) in gauges.iter().enumerate() {
            let rows = self.rows(gauge, samples);
            let bounds: Vec<_> = samples
                .iter()
                .zip(&rows)
                .map(|(task, &rows)| bounds(gauges, index, task, rows, layout))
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
        let (held, empty) = self.partitions_held(samples);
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
            let estimate = |shuffle: &&spillgate_events::PlanNode| {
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

    /// How many partitions each task read, and how many went unread because they were empty.
    ///
    /// AQE never merges past its target, so a larger task is one partition. The others divide the rest by
    /// the side of a join on which they are smallest, since a hot key swells one side only.
    fn partitions_held(&self, samples: &[Sample]) -> (Vec<f64>, f64) {
        let merged =
            self.source.shuffle().filter(|shuffle| shuffle.coalesced).zip(self.merge_target(&self.settings));
        let Some((shuffle, target)) = merged else {
            return (vec![1.0; samples.len()], 0.0);
        };
        let limit = 1.15 * target + self.settings.get(crate::settings::Key::MinPartitionSize);
        let total = Load::total(&self.loads);
        // A side with a few small blocks for each task says nothing about how many partitions it has.
        let telling = |side: &usize| total.inputs[*side] >= total.input_bytes() / 100.0;
        let share = |load: &Load| {
            let shares = (0..load.inputs.len())
                .filter(telling)
                .map(|side| ratio(load.inputs[side], total.inputs[side]));
            if load.input_bytes() > limit { 0.0 } else { shares.fold(1.0, f64::min) }
        };
        let shares: f64 = self.loads.iter().map(|load| load.count * share(load)).sum();
        let single: f64 = self.loads.iter().filter(|load| share(load) == 0.0).map(|load| load.count).sum();
        let rest = (shuffle.partitions / self.scale - single).max(0.0);
        let held = |load: &Load| match rest * ratio(share(load), shares) {
            held if held < 1.5 => 1.0,
            held => held,
        };
        (self.loads.iter().map(held).collect(), if shares > 0.0 || self.scale > 1.0 { 0.0 } else { rest })
    }

    /// Where tasks spilled although the model has room for them, they got less than the pool suggests.
    fn calibrate(&mut self, samples: &[Sample], layout: &MemoryLayout) {
        if !self.is_troubled() || self.spill(&[], &Rewrite::default(), super::Outlook::LIKELY) > 0.0 {
            return;
        }
        let spilling = samples.iter().zip(&self.loads).filter(|(task, _)| task.metrics.spilled());
        let got = spilling.map(|(task, load)| {
            let need = 0.95 * self.need(load);
            (
                if task.peak() > 0.0 { need.min(task.peak() + layout.page_size as f64) } else { need },
                task.count,
            )
        });
        self.usable = ratio(median(got.collect()), layout.task_share as f64).clamp(0.001, 1.0);
    }

    fn note_doubts(&mut self, samples: &[Sample]) {
        let stage = self.facts.stage;
        let doubts = [
            (
                samples.iter().any(|task| task.died),
                "The log does not show how much a task that died would have needed.",
            ),
            (
                self.arena != Arena::Jvm && self.is_troubled(),
                "This memory is not managed by Spark's pool, which is all that the model knows.",
            ),
            (
                self.usable < 0.75,
                "Tasks spilled well below their share: something that the log does not show held memory.",
            ),
            (
                self.unseen_tasks > 0.0,
                "Some of the stage's tasks are not in the log, and may be larger than those that are.",
            ),
            (stage.key.attempt > 0, "A retried stage runs only some of its partitions."),
            (
                self.spilled == 0.0 && stage.metrics.disk_bytes_spilled > 0,
                "This Spark version reported only the disk figure of the spill.",
            ),
        ];
        self.doubts.extend(doubts.into_iter().filter(|doubt| doubt.0).map(|doubt| doubt.1));
    }
}

/// The least and the most bytes that a task can have put into a buffer, by its spill and peak.
fn bounds(gauges: &[Gauge], index: usize, task: &Sample, rows: f64, layout: &MemoryLayout) -> (f64, f64) {
    let (gauge, page, share) = (&gauges[index], layout.page_size as f64, layout.task_share as f64);
    let held = if task.peak() > 0.0 { task.peak() } else { share };
    match (gauge.buffer.kind, task.update(gauge.spill), task.update(gauge.peak)) {
        (Kind::Opaque, ..) if task.died => {
            ((task.spilled() + held).max(SHARES_OF_A_DEAD_TASK * share), f64::INFINITY)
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

fn sample(facts: &StageFacts, tasks: &[&Task]) -> Vec<Sample> {
    let total = &facts.stage.metrics;
    let size = |task: &Task| {
        let metrics = task.metrics();
        let share = |part: fn(&TaskMetrics) -> u64| ratio(part(&metrics) as f64, part(total) as f64);
        let died = f64::from(facts.died(task.index));
        died + share(TaskMetrics::shuffle_read_bytes)
            + share(|m| m.input_records)
            + share(|m| m.memory_bytes_spilled)
    };
    let mut sized: Vec<(f64, &Task)> = tasks.iter().map(|&task| (size(task), task)).collect();
    sized.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (largest, rest) = sized.split_at(sized.len().min(LARGEST_TASKS));
    let groups = largest.chunks(1).chain(rest.chunks(rest.len().div_ceil(SAMPLED_TASKS).max(1)));
    let sample = |group: &[(f64, &Task)]| {
        let task = group[group.len() / 2].1;
        let updates = task.sql_updates().map(|(id, value)| (id, value.max(0) as f64)).collect();
        Sample { count: group.len() as f64, metrics: task.metrics(), updates, died: facts.died(task.index) }
    };
    groups.map(sample).collect()
}
