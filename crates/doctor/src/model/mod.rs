//! A per-task model of Spark's memory manager, which predicts a stage's spill under other settings.
//!
//! ```text
//! plan, task metrics -observe-> buffers and loads -partitions-> the new tasks -buffer-> spill
//! ```
//!
//! It takes every slot to be busy, so each task gets `1/N` of the pool. A task that outlasts the others can
//! get more, which is why a prediction has a lower bound.

mod buffer;
mod load;
mod measure;
mod merged;
mod observe;
mod operators;
mod partitions;
mod sample;
mod source;

use serde::Serialize;
use spillgate_events::Stage;

pub(crate) use buffer::Kind;
use buffer::{Buffer, Fill, Task};
pub(crate) use load::Load;
use load::Spread;
pub(crate) use observe::models;
pub(crate) use source::{Count, Source, partitioning_is_reused, streamable_sides};

use crate::memory::{Executors, MemoryLayout};
use crate::plan::{DATA_SIZE, Fragment, Operator, RECORDS_WRITTEN, subtree};
use crate::query::StageFacts;
use crate::settings::{Change, Key, Settings};
use crate::units::MIB;
use crate::verdict::SKEW_FACTOR;

/// Spill (Memory) in bytes, as the model expects it.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Prediction {
    #[serde(rename = "predictedMemoryBytesSpilled")]
    pub memory_bytes_spilled: u64,
    pub at_least: u64,
    pub at_most: u64,
    /// What the log cannot tell, as sentences. Empty when it settles whether spill remains.
    pub doubts: Vec<String>,
}

impl Prediction {
    pub(crate) fn add(&mut self, other: &Self) {
        self.memory_bytes_spilled = self.memory_bytes_spilled.saturating_add(other.memory_bytes_spilled);
        self.at_least = self.at_least.saturating_add(other.at_least);
        self.at_most = self.at_most.saturating_add(other.at_most);
        for doubt in &other.doubts {
            if !self.doubts.contains(doubt) {
                self.doubts.push(doubt.clone());
            }
        }
    }
}

/// Whose memory ran out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arena {
    Jvm,
    /// PySpark's RDD operations merge and sort in the worker.
    PythonWorker,
    /// A GPU or a vectorised engine with a memory manager of its own.
    Native,
}

impl Arena {
    fn of(stage: &Stage, fragment: Option<&Fragment>) -> Self {
        let native =
            |kind: &str| ["Gpu", "Photon", "Comet", "Velox"].iter().any(|prefix| kind.starts_with(prefix));
        let python = stage.execution_id.is_none() && stage.rdds.iter().any(|rdd| rdd.name == "PythonRDD");
        let in_plan =
            fragment.is_some_and(|fragment| fragment.members().any(|(_, node)| native(node.kind())));
        if in_plan || stage.rdds.iter().filter_map(|rdd| rdd.scope.as_deref()).any(native) {
            Self::Native
        } else if python && stage.metrics.peak_execution_memory == 0 {
            Self::PythonWorker
        } else {
            Self::Jvm
        }
    }
}

/// A change to the code, as far as it changes sizes.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Rewrite {
    /// A new count where the code gives one.
    pub partitions: Option<f64>,
    /// Hot keys are spread evenly.
    pub salted: bool,
    /// Only this share of the rows reaches the buffers.
    pub rows_kept: Option<f64>,
    /// This join in the plan becomes a broadcast join.
    pub broadcast: Option<usize>,
    pub unpersisted: bool,
}

/// How to take what the log leaves open.
#[derive(Clone, Copy)]
struct Outlook {
    /// Below 0 for the best case, above 0 for the worst.
    lean: i8,
    growth: f64,
}

impl Outlook {
    const BEST: Self = Self { lean: -1, growth: 0.95 };
    const LIKELY: Self = Self { lean: 0, growth: 1.0 };
    const WORST: Self = Self { lean: 1, growth: 1.03 };
}

const SPARKS_LEAST_HEAP: f64 = (450 * MIB) as f64;
/// A task of this many times the mean size outlasts its neighbours, and may get the whole pool.
const STRAGGLER: f64 = 2.0;

/// A stage, or one branch of a union in it.
pub(crate) struct Model<'a> {
    pub facts: &'a StageFacts<'a>,
    pub fragment: Option<Fragment<'a>>,
    pub settings: Settings,
    pub executors: Executors,
    pub source: Source,
    pub arena: Arena,
    pub buffers: Vec<Buffer>,
    /// The tasks that ran, and for each whether it spilled or died.
    pub loads: Vec<Load>,
    pub troubled: Vec<bool>,
    pub spread: Spread,
    /// Spill (Memory) as it was measured.
    pub spilled: f64,
    pub doubts: Vec<&'static str>,
    /// For each shuffle input, how many tasks wrote it.
    map_tasks: Vec<f64>,
    /// Tasks that have not finished, and tasks of the union's other branches.
    unseen_tasks: f64,
    other_tasks: f64,
    /// The whole stage's tasks for each that was seen. Those not seen are taken to be like typical ones.
    scale: f64,
    /// The part of its share that a task really got.
    usable: f64,
}

/// A stage set up to run.
struct Run {
    loads: Option<Vec<Load>>,
    layout: MemoryLayout,
    /// For each buffer, the share of today's rows that it gets.
    kept: Vec<f64>,
}

impl Model<'_> {
    pub fn is_troubled(&self) -> bool {
        self.troubled.contains(&true)
    }

    /// How many tasks ran.
    pub fn tasks(&self) -> f64 {
        self.loads.iter().map(|load| load.count).sum()
    }

    /// How many tasks the whole stage has, finished or not.
    pub fn all_tasks(&self) -> f64 {
        (self.tasks() * self.scale).round()
    }

    /// All the data of the whole stage.
    pub fn total(&self) -> Load {
        self.spread.hot.iter().fold(self.spread.even.clone(), |total, hot| total.plus(hot.count, hot))
    }

    /// The layout that the stage had.
    pub fn layout(&self) -> MemoryLayout {
        self.layout_after(&[])
    }

    pub fn layout_after(&self, changes: &[Change]) -> MemoryLayout {
        self.layout_with(changes, &Rewrite::default())
    }

    pub fn layout_with(&self, changes: &[Change], rewrite: &Rewrite) -> MemoryLayout {
        self.run(changes, rewrite, false).layout
    }

    /// What a task could really fill.
    pub fn usable_share(&self) -> f64 {
        self.layout().task_share as f64 * self.usable
    }

    pub fn tasks_after(&self, changes: &[Change], rewrite: &Rewrite) -> u64 {
        let run = self.run(changes, rewrite, false);
        self.count(run.loads.as_deref()).round() as u64
    }

    fn count(&self, loads: Option<&[Load]>) -> f64 {
        loads.map_or(self.tasks() + self.unseen_tasks, |loads| loads.iter().map(|load| load.count).sum())
    }

    /// The share in which one of the tasks that ran would not have spilled.
    pub fn need(&self, load: &Load) -> f64 {
        let run = Run {
            loads: None,
            layout: self.executors.layout(&self.settings, 1.0),
            kept: self.kept(&self.settings, &Rewrite::default()),
        };
        self.task(load, &run, Outlook::LIKELY).need()
    }

    pub fn largest_need(&self) -> f64 {
        self.loads.iter().map(|load| self.need(load)).fold(0.0, f64::max)
    }

    /// Whether no task spills, even at the worst that the log allows and with `margin` more data.
    pub fn fits(&self, changes: &[Change], rewrite: &Rewrite, margin: f64) -> bool {
        self.pressure(changes, rewrite, Outlook { lean: 1, growth: 1.0 + margin }) <= 1.0
    }

    /// Whether no task spills, by the best estimate.
    pub fn likely_fits(&self, changes: &[Change], rewrite: &Rewrite) -> bool {
        self.pressure(changes, rewrite, Outlook::LIKELY) <= 1.0
    }

    pub fn predict(&self, changes: &[Change], rewrite: &Rewrite) -> Prediction {
        let (before, after) = (self.run(&[], &Rewrite::default(), false), self.run(changes, rewrite, false));
        let room = |run: &Run| (run.layout.task_share, run.layout.page_size);
        let unchanged = after.loads.is_none() && room(&after) == room(&before) && after.kept == before.kept;
        // What was measured outranks the model: a stage that did not spill will not under less pressure.
        let pressure = |changes, rewrite| self.pressure(changes, rewrite, Outlook::LIKELY);
        if unchanged
            || (!self.is_troubled() && pressure(changes, rewrite) <= pressure(&[], &Rewrite::default()))
        {
            let spilled = self.spilled as u64;
            return Prediction {
                memory_bytes_spilled: spilled,
                at_least: spilled,
                at_most: spilled,
                doubts: self.broadcast_doubt(changes, rewrite).into_iter().map(str::to_owned).collect(),
            };
        }
        let [best, likely, worst] = [Outlook::BEST, Outlook::LIKELY, Outlook::WORST]
            .map(|outlook| self.spill(changes, rewrite, outlook) as u64);
        let mut doubts = self.doubts.clone();
        if best == 0 && worst > 0 {
            doubts.push("The largest task would be too near its share to tell whether it spills.");
        }
        if matches!(&self.source, Source::Files(files) if files.piece.is_none()) && after.loads.is_some() {
            doubts.push("A split cannot be smaller than a row group, and the log does not show their size.");
        }
        let settings = self.settings.with(changes);
        if !self.executors.own_engine
            && settings.get(Key::Heap) < SPARKS_LEAST_HEAP.min(self.settings.get(Key::Heap))
        {
            doubts.push("Spark refuses to start with a heap under 450 MiB.");
        }
        doubts.extend(self.broadcast_doubt(changes, rewrite));
        Prediction {
            memory_bytes_spilled: likely,
            at_least: best.min(likely),
            at_most: worst.max(likely),
            doubts: doubts.into_iter().map(str::to_owned).collect(),
        }
    }

    /// Only AQE goes by a table's real size. Before the query runs, a raised threshold meets an estimate.
    fn broadcast_doubt(&self, changes: &[Change], rewrite: &Rewrite) -> Option<&'static str> {
        let settings = self.settings.with(changes);
        let raised = settings.get(Key::Broadcast) > self.settings.get(Key::Broadcast) && self.is_troubled();
        let settled = rewrite.broadcast.is_some()
            || (settings.is_on(Key::Adaptive) && self.broadcast_under(&settings).is_some());
        (raised && !settled && self.smaller_side().is_some()).then_some(
            "Spark first decides on a broadcast by an estimate of the size, which the log does not hold.",
        )
    }

    /// The largest task's need over its share.
    fn pressure(&self, changes: &[Change], rewrite: &Rewrite, outlook: Outlook) -> f64 {
        let run = self.run(changes, rewrite, outlook.lean > 0);
        let needs = run
            .loads
            .as_ref()
            .unwrap_or(&self.loads)
            .iter()
            .map(|load| self.task(load, &run, outlook).need());
        // A need rises in steps, so more data alone is no margin: advice leaves a page spare too.
        let spare = if outlook.growth > Outlook::WORST.growth { run.layout.page_size as f64 } else { 0.0 };
        let share = run.layout.task_share as f64 * self.usable;
        (needs.fold(0.0, f64::max) + spare.min(share / 10.0)) / share
    }

    fn spill(&self, changes: &[Change], rewrite: &Rewrite, outlook: Outlook) -> f64 {
        let run = self.run(changes, rewrite, outlook.lean > 0);
        let loads = run.loads.as_ref().unwrap_or(&self.loads);
        let mean = Load::total(loads).weight() / loads.iter().map(|load| load.count).sum::<f64>();
        let spill = |load: &Load| {
            let alone =
                outlook.lean < 0 && load.count <= self.executors.count && load.weight() > STRAGGLER * mean;
            let shares = if alone { run.layout.running_tasks.into() } else { 1.0 };
            load.count
                * self.task(load, &run, outlook).spill(run.layout.task_share as f64 * self.usable * shares)
        };
        loads.iter().map(spill).sum()
    }

    fn run(&self, changes: &[Change], rewrite: &Rewrite, cautious: bool) -> Run {
        let settings = self.settings.with(changes);
        let loads = self.repartition(&settings, rewrite, cautious);
        let tasks = self.count(loads.as_deref());
        let mut executors = self.executors.clone();
        if rewrite.unpersisted {
            executors.cached = 0.0;
        }
        let sized_by = if self.arena == Arena::Jvm { &settings } else { &self.settings };
        let layout = executors.layout(sized_by, (tasks + self.other_tasks).round());
        Run { loads, layout, kept: self.kept(&settings, rewrite) }
    }

    fn task(&self, load: &Load, run: &Run, outlook: Outlook) -> Task<'_> {
        let fill = |((fill, buffer), kept): ((&Fill, &Buffer), &f64)| {
            let widths = [buffer.range.0, 1.0, buffer.range.1];
            let fill = fill.times(kept * outlook.growth).held_by(buffer.kind, load.largest_key);
            Fill { bytes: fill.bytes * widths[(outlook.lean + 1) as usize], ..fill }
        };
        let fills = load.fills.iter().zip(&self.buffers).zip(&run.kept).map(fill).collect();
        Task { buffers: &self.buffers, fills, page: run.layout.page_size as f64 }
    }

    fn kept(&self, settings: &Settings, rewrite: &Rewrite) -> Vec<f64> {
        let broadcast = rewrite.broadcast.or_else(|| self.broadcast_under(settings));
        let joined = self
            .fragment
            .as_ref()
            .zip(broadcast)
            .map_or(0..0, |(fragment, join)| subtree(fragment.nodes, join));
        let bucketed =
            self.sizes_own_buckets(settings) && !self.sizes_own_buckets(&self.settings) && !self.is_skewed();
        let kept = |buffer: &Buffer| {
            let bypassed = buffer.kind == Kind::ShuffleWriter && !self.writer_sorts(settings);
            let gone = bucketed || bypassed || buffer.node.is_some_and(|node| joined.contains(&node));
            if gone { 0.0 } else { rewrite.rows_kept.unwrap_or(1.0) }
        };
        self.buffers.iter().map(kept).collect()
    }

    /// Whether this is spillgate's engine with its adaptive plan, which works in buckets that fit.
    pub fn sizes_own_buckets(&self, settings: &Settings) -> bool {
        self.executors.own_engine && settings.is_on(Key::Adaptive)
    }

    /// Whether one partition is far larger than the typical one, or is the only one that there can be.
    pub fn is_skewed(&self) -> bool {
        let single = self.source.shuffle().is_some_and(|shuffle| shuffle.count == Count::Single);
        single || (!self.spread.hot.is_empty() && self.spread.largest >= SKEW_FACTOR * self.spread.typical)
    }

    /// How many partitions the stage writes.
    pub fn written_partitions(&self, settings: &Settings) -> Option<f64> {
        let shuffle = self.fragment.as_ref()?.output()?;
        let by_setting = source::count_of(shuffle, &self.settings) == Count::Setting;
        if by_setting { Some(settings.get(settings.partitions_key())) } else { shuffle.partition_count() }
    }

    /// Whether the shuffle writer buffers its rows, rather than keep a file open for each partition.
    pub fn writer_sorts(&self, settings: &Settings) -> bool {
        self.written_partitions(settings).is_some_and(|partitions| partitions > settings.get(Key::Bypass))
    }

    /// The stage's last join, with the smallest side that could be broadcast.
    pub fn smaller_side(&self) -> Option<JoinSide> {
        let fragment = self.fragment.as_ref()?;
        let (join, node) = fragment.members().filter(|(_, node)| node.is_shuffled_join()).last()?;
        let streamable = streamable_sides(node);
        let side = |side: usize| {
            let below = fragment.below(node.children[side]);
            let mut shuffles =
                below.iter().map(|&index| &fragment.nodes[index]).filter(|node| node.is_shuffle());
            let shuffle = shuffles.next().filter(|_| streamable[1 - side] && shuffles.next().is_none())?;
            let sum = |metric| shuffle.sum(metric, self.facts.query_sums);
            Some(JoinSide { join, right: side == 1, bytes: sum(DATA_SIZE)?, rows: sum(RECORDS_WRITTEN)? })
        };
        [0, 1].into_iter().filter_map(side).min_by(|a, b| a.bytes.total_cmp(&b.bytes))
    }

    /// The join that a raised threshold turns into a broadcast join.
    fn broadcast_under(&self, settings: &Settings) -> Option<usize> {
        let threshold = |settings: &Settings| {
            let adaptive = settings.given(Key::AdaptiveBroadcast).filter(|_| settings.is_on(Key::Adaptive));
            adaptive.unwrap_or(settings.get(Key::Broadcast))
        };
        let newly_adaptive = settings.is_on(Key::Adaptive) && !self.settings.is_on(Key::Adaptive);
        if threshold(settings) <= threshold(&self.settings) && !newly_adaptive {
            return None;
        }
        let side = self.smaller_side().filter(|side| side.bytes <= threshold(settings))?;
        (!partitioning_is_reused(self.fragment.as_ref()?, side.join)).then_some(side.join)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct JoinSide {
    /// The join, in the plan.
    pub join: usize,
    pub right: bool,
    /// Uncompressed, as AQE measures it.
    pub bytes: f64,
    pub rows: f64,
}
