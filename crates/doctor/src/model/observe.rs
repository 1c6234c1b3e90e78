//! Builds the model of a stage from the tasks that ran, and makes it agree with what they did.

use std::collections::{BTreeMap, BTreeSet};

use spillgate_events::Task;

use super::buffer::{Buffer, Kind};
use super::load::{Spread, median};
use super::operators::{Gauge, Rows, gauges};
use super::sample::{Sample, sample};
use super::source::Source;
use super::{Arena, Model, Outlook, Rewrite};
use crate::memory::MemoryLayout;
use crate::plan::{DATA_SIZE, Fragment, Operator, SPILL_SIZE};
use crate::query::StageFacts;
use crate::units::ratio;

/// A stage of more operators is modelled as one opaque buffer, which keeps the time linear.
const MOST_OPERATORS: usize = 2000;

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
        let members = model.fragment.iter().flat_map(Fragment::members);
        let broadcasts = members.filter(|(_, node)| node.kind() == "BroadcastExchange");
        model.executors.broadcast =
            broadcasts.filter_map(|(_, node)| node.sum(DATA_SIZE, facts.query_sums)).sum();
        model.executors.cached = model.cached_bytes(&samples, task_count);
        let layout = model.executors.layout(&model.settings, task_count + model.other_tasks);

        let planned = model
            .fragment
            .as_ref()
            .filter(|_| model.arena == Arena::Jvm && !samples.iter().any(|task| task.died));
        let planned = planned
            .filter(|fragment| !model.executors.own_engine && fragment.members().count() <= MOST_OPERATORS);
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

    /// Where tasks spilled although the model has room for them, they got less than the pool suggests.
    fn calibrate(&mut self, samples: &[Sample], layout: &MemoryLayout) {
        if !self.is_troubled() || self.spill(&[], &Rewrite::default(), Outlook::LIKELY) > 0.0 {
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
