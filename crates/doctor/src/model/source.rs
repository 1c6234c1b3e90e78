//! What decides how a stage is cut into tasks.

use spillgate_events::{PlanNode, Stage};

use crate::plan::{BYTES_WRITTEN, Fragment, OUTPUT_ROWS, Operator, Sums};
use crate::settings::{Key, Settings};
use crate::units::ratio;

#[derive(Debug, Clone)]
pub(crate) enum Source {
    Shuffle(Shuffle),
    Files(Files),
    /// A range or a collection with one task for each core.
    Parallelism,
    /// Nothing that a Spark setting changes; the text says what it is.
    Fixed(String),
}

#[derive(Debug, Clone)]
pub(crate) struct Shuffle {
    pub count: Count,
    pub partitions: f64,
    pub by_range: bool,
    /// Whether AQE merged partitions for this stage.
    pub coalesced: bool,
    /// Whether AQE cut skewed ones into pieces.
    pub split: bool,
    /// For each input, whether AQE may split its skewed partitions; or why it may split none.
    pub splittable: Result<Vec<bool>, &'static str>,
}

/// Where a shuffle's partition count comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Count {
    Setting,
    /// `repartition(n)` or a hint.
    Code,
    /// The operator needs all rows in one place.
    Single,
    /// The argument of an RDD operation, or its default.
    Rdd,
}

#[derive(Debug, Clone)]
pub(crate) struct Files {
    pub bytes: f64,
    pub files: f64,
    /// The most that a piece which cannot be split may hold: a row group, or a whole file.
    /// Absent for a columnar file whose row groups the log does not reveal.
    pub piece: Option<f64>,
}

/// Rows in a batch of the vectorised readers. A batch never spans two row groups.
const BATCH_ROWS: f64 = 4096.0;

impl Source {
    pub fn of(
        stage: &Stage,
        tasks: f64,
        fragment: Option<&Fragment>,
        sums: &Sums,
        settings: &Settings,
        parallelism: f64,
    ) -> Self {
        let Some(fragment) = fragment else {
            return match (stage.parent_ids.is_empty(), stage.execution_id) {
                (true, _) => Self::Fixed("the partitions of its source".to_owned()),
                (false, execution) => {
                    let by_setting = tasks == settings.get(settings.partitions_key()) || settings.coalesces();
                    let count = if execution.is_some() && by_setting { Count::Setting } else { Count::Rdd };
                    let coalesced =
                        count == Count::Setting && tasks < settings.get(settings.partitions_key());
                    let partitions = if coalesced { settings.get(settings.partitions_key()) } else { tasks };
                    let splittable = Err("the log has no plan with a join for this stage");
                    Self::Shuffle(Shuffle {
                        count,
                        partitions,
                        by_range: false,
                        coalesced,
                        split: false,
                        splittable,
                    })
                }
            };
        };
        let find = |wanted: fn(&PlanNode) -> bool| {
            fragment.members().map(|(_, node)| node).find(|node| wanted(node))
        };
        if let Some(coalesce) = find(|node| node.kind() == "Coalesce") {
            return Self::Fixed(format!(
                "{} in the code",
                coalesce.description.to_lowercase().replace(' ', "(") + ")"
            ));
        }
        if find(|node| {
            node.description.contains("Bucketed: true") || node.description.contains("SelectedBucketsCount")
        })
        .is_some()
        {
            return Self::Fixed("the bucket count of the table that it reads".to_owned());
        }
        if find(|node| node.kind().ends_with("ShuffleRead") && node.description.contains("local")).is_some() {
            return Self::Fixed(
                "the tasks of the stage before it, whose output AQE reads locally".to_owned(),
            );
        }
        if !fragment.inputs().is_empty() {
            return Self::Shuffle(Shuffle::of(fragment, tasks, settings));
        }
        if let Some(files) = Files::of(fragment, sums, tasks) {
            return Self::Files(files);
        }
        let leaf = fragment.members().next().map(|(_, node)| node);
        match leaf.map_or("source", |leaf| leaf.kind()) {
            "Range" | "LocalTableScan" if tasks == parallelism => Self::Parallelism,
            _ => Self::Fixed(format!(
                "the partitions of its {}",
                leaf.map_or("source", |leaf| leaf.name.trim())
            )),
        }
    }

    pub fn shuffle(&self) -> Option<&Shuffle> {
        if let Self::Shuffle(shuffle) = self { Some(shuffle) } else { None }
    }
}

/// Where the partition count of one shuffle in a plan comes from.
pub(crate) fn count_of(shuffle: &PlanNode, settings: &Settings) -> Count {
    let text = &shuffle.description;
    // Spark 3.0 marks a shuffle whose count it may not change with `false`; before that there is no mark.
    let in_code =
        ["REPARTITION_BY_NUM", "REPARTITION_WITH_NUM", "), false"].iter().any(|mark| text.contains(mark));
    if in_code {
        Count::Code
    } else if text.contains("SinglePartition") && settings.get(settings.partitions_key()) > 1.0 {
        Count::Single
    } else if shuffle.partition_count().is_some_and(|count| count != settings.get(settings.partitions_key()))
    {
        Count::Code
    } else {
        Count::Setting
    }
}

impl Shuffle {
    fn of(fragment: &Fragment, tasks: f64, settings: &Settings) -> Self {
        let inputs: Vec<&PlanNode> =
            fragment.inputs().into_iter().map(|index| &fragment.nodes[index]).collect();
        let mut counts = inputs.iter().map(|input| count_of(input, settings));
        let count = counts.find(|&count| count != Count::Setting).unwrap_or(Count::Setting);
        let readers = ["AQEShuffleRead", "CustomShuffleReader"];
        let was = |word| {
            fragment
                .members()
                .any(|(_, node)| readers.contains(&node.kind()) && node.description.contains(word))
        };
        Self {
            count,
            partitions: inputs.iter().find_map(|input| input.partition_count()).unwrap_or(tasks),
            by_range: inputs.iter().any(|input| input.description.contains("rangepartitioning")),
            coalesced: was("coalesced"),
            split: was("skewed"),
            splittable: splittable_sides(fragment, &inputs, count),
        }
    }

    /// What the stage's inputs add up to, as their writers reported it.
    pub fn written_bytes(fragment: &Fragment, query: &Sums) -> f64 {
        fragment
            .inputs()
            .into_iter()
            .filter_map(|input| fragment.nodes[input].sum(BYTES_WRITTEN, query))
            .sum()
    }
}

/// Which sides of a join Spark may split or stream; the other may then be copied or broadcast.
pub(crate) fn streamable_sides(join: &PlanNode) -> [bool; 2] {
    let is = |kinds: &[&str]| kinds.iter().any(|kind| join.description.contains(&format!("], {kind}")));
    [is(&["Inner", "Cross", "Left", "Existence"]), is(&["Inner", "Cross", "RightOuter"])]
}

/// Whether a later operator of the stage relies on the way that a join's rows are partitioned.
pub(crate) fn partitioning_is_reused(fragment: &Fragment, join: usize) -> bool {
    let aggregates = |(index, node): (usize, &PlanNode)| {
        let partial = fragment.above(index).next().is_some_and(|(_, consumer)| consumer.is_shuffle());
        node.kind().ends_with("Aggregate") && !partial
    };
    fragment.above(join).take_while(|&(index, _)| index >= fragment.root).any(|(index, node)| {
        node.is_shuffled_join()
            || node.kind().contains("Window")
            || node.kind().contains("Groups")
            || aggregates((index, node))
    })
}

fn splittable_sides(
    fragment: &Fragment,
    inputs: &[&PlanNode],
    count: Count,
) -> Result<Vec<bool>, &'static str> {
    let joins = fragment.members().filter(|(_, node)| node.is_shuffled_join());
    let (join, node) = joins
        .min_by_key(|&(index, _)| std::cmp::Reverse(index))
        .ok_or("AQE splits only the partitions of a join")?;
    let direct = |(index, node): (usize, &PlanNode)| {
        index == join || node.is_wrapper() || node.is_shuffle() || node.kind() == "Sort"
    };
    if count != Count::Setting || inputs.iter().any(|input| input.description.contains("REPARTITION")) {
        Err("AQE does not split a shuffle that the code asked for")
    } else if partitioning_is_reused(fragment, join) {
        Err("AQE would have to add a shuffle for the operator after the join")
    } else if inputs.len() != 2
        || !fragment.below(join).into_iter().all(|index| direct((index, &fragment.nodes[index])))
    {
        Err("AQE splits only a join that reads its shuffles directly")
    } else {
        Ok(streamable_sides(node).to_vec())
    }
}

impl Files {
    fn of(fragment: &Fragment, sums: &Sums, tasks: f64) -> Option<Self> {
        let size_of = |node: &PlanNode| node.sum("size of files read", sums).filter(|&bytes| bytes > 0.0);
        let (scan, bytes) = fragment.members().find_map(|(index, node)| Some((index, size_of(node)?)))?;
        let node = &fragment.nodes[scan];
        let files = node.sum("number of files read", sums).unwrap_or(1.0).max(1.0);
        let format = node.metadata.get("Format").map_or(&*node.name, String::as_str).to_lowercase();
        let piece = if format.contains("parquet") || format.contains("orc") {
            // Each row group ends in a short batch, so the batches beyond those that the rows fill are a
            // lower bound on the row groups.
            let batches =
                node.parent.into_iter().flat_map(|parent| [Some(parent), fragment.nodes[parent].parent]);
            let batches = batches
                .flatten()
                .find_map(|index| fragment.nodes[index].sum("number of input batches", sums));
            let groups = batches
                .zip(node.sum(OUTPUT_ROWS, sums))
                .map(|(batches, rows)| (batches - rows / BATCH_ROWS).ceil());
            groups.map(|groups| bytes / groups.max(files))
        } else {
            // Text is split at any line, unless it is compressed: then no file had more than one task.
            let compressed = node.metadata.get("Location").is_some_and(|location| location.contains(".gz"));
            Some(if compressed && tasks <= files { bytes / files } else { 0.0 })
        };
        Some(Self { bytes, files, piece })
    }

    /// The size at which Spark cuts files.
    pub fn split(&self, settings: &Settings, parallelism: f64) -> f64 {
        let open_cost = settings.get(Key::OpenCost);
        settings.get(Key::SplitSize).min(open_cost.max((self.bytes + self.files * open_cost) / parallelism))
    }

    /// The bytes that a full task reads. With `round_up`, a split that ends inside a piece takes all of it.
    pub fn task_bytes(&self, settings: &Settings, parallelism: f64, round_up: bool) -> f64 {
        let (split, file) = (self.split(settings, parallelism), self.bytes / self.files);
        if file <= split {
            let fitting = ((split - file) / (file + settings.get(Key::OpenCost))).floor() + 1.0;
            return fitting.min(self.files) * file;
        }
        let piece = self.piece.unwrap_or(0.0).max(1.0);
        if round_up { ratio(split, piece).ceil() * piece } else { split.max(piece) }.min(file)
    }
}
