//! Names what spilled, where in the code it came from, and what decides the size of its tasks.

use serde::Serialize;
use spillgate_events::{Execution, PlanNode, Stage};

use crate::model::{Count, Kind, Model, Source};
use crate::plan::{Fragment, Operator, SPILL_SIZE, kind_of};
use crate::report::excerpt;
use crate::settings::Key;

/// The kind of work that needed the memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Work {
    Shuffle,
    Sort,
    SortMergeJoin,
    HashJoin,
    Aggregation,
    Window,
    Explode,
    CrossJoin,
    Unknown,
}

impl Work {
    pub fn description(self) -> &'static str {
        match self {
            Self::Shuffle => "writing a shuffle",
            Self::Sort => "a sort",
            Self::SortMergeJoin => "a sort-merge join",
            Self::HashJoin => "a shuffled hash join",
            Self::Aggregation => "an aggregation",
            Self::Window => "a window",
            Self::Explode => "rows multiplied by an explode",
            Self::CrossJoin => "rows multiplied by a cross join",
            Self::Unknown => "work that the log does not name",
        }
    }

    /// By the name of an SQL operator or of an RDD operation.
    fn by_name(name: &str) -> Self {
        let signs = [
            ("sortmergejoin", Self::SortMergeJoin),
            ("shuffledhashjoin", Self::HashJoin),
            ("cartesian", Self::CrossJoin),
            ("nestedloop", Self::CrossJoin),
            ("generate", Self::Explode),
            ("window", Self::Window),
            ("sortby", Self::Sort),
            ("aggregate", Self::Aggregation),
            ("bykey", Self::Aggregation),
            ("group", Self::Aggregation),
            ("distinct", Self::Aggregation),
            ("sort", Self::Sort),
            ("exchange", Self::Shuffle),
        ];
        let name = name.to_lowercase();
        signs.into_iter().find(|(sign, _)| name.contains(sign)).map_or(Self::Unknown, |(_, work)| work)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    pub work: Work,
    /// Each operator's own `spill size`, the largest first.
    pub operators: Vec<OperatorSpill>,
    /// Spill that no operator reports: the shuffle writer's, a failed attempt's, and what one operator made
    /// another give up.
    pub unattributed_bytes: u64,
    pub execution_id: Option<u64>,
    /// The SQL text or the job's description.
    pub query: Option<String>,
    pub call_site: String,
    pub governor: Governor,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OperatorSpill {
    pub operator: String,
    pub description: String,
    pub memory_bytes_spilled: u64,
}

/// What really decides the stage's partitions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Governor {
    /// A Spark key. Absent where the code or the data decides.
    pub setting: Option<&'static str>,
    pub value: Option<String>,
    pub explanation: String,
}

/// The operator's name, and the cause.
pub(crate) fn identify(model: &Model) -> (String, Cause) {
    let (facts, stage) = (model.facts, model.facts.stage);
    let execution = facts.execution();
    let spill_of = |(id, &bytes): (&u64, &u64)| {
        let metric = execution?.metrics.get(id).filter(|metric| &*metric.name == SPILL_SIZE && bytes > 0)?;
        let (operator, description) =
            (excerpt(kind_of(&metric.operator), 60), excerpt(&metric.operator_description, 160));
        Some(OperatorSpill { operator, description, memory_bytes_spilled: bytes })
    };
    let mut operators: Vec<_> = facts.sums.iter().filter_map(spill_of).collect();
    // A sort comes before the operator that it feeds, and made it spill.
    operators.sort_by_key(|spill| (std::cmp::Reverse(spill.memory_bytes_spilled), spill.operator != "Sort"));
    let attributed = operators.iter().map(|spill| spill.memory_bytes_spilled).fold(0, u64::saturating_add);
    let unattributed_bytes = stage.metrics.memory_bytes_spilled.saturating_sub(attributed);

    let in_plan = model.fragment.as_ref().zip(culprit(model));
    let (operator, work) = match in_plan {
        Some((fragment, index)) => (fragment.nodes[index].kind(), work_of(fragment, index)),
        None => {
            let scopes =
                stage.rdds.iter().filter_map(|rdd| rdd.scope.as_deref()).chain([&*stage.name]).map(kind_of);
            let mut names = operators.iter().map(|spill| &*spill.operator).chain(scopes);
            let writer = Some("Exchange").filter(|_| stage.metrics.shuffle_write_bytes > 0);
            let name =
                names.find(|name| Work::by_name(name) != Work::Unknown).or(writer).unwrap_or("unknown");
            (name, Work::by_name(name))
        }
    };
    let operator = excerpt(operator, 60);
    let description = execution.map(|execution| &execution.description).or(stage.description.as_ref());
    let cause = Cause {
        work,
        operators,
        unattributed_bytes,
        execution_id: stage.execution_id,
        query: description.map(|text| excerpt(text, 200)),
        call_site: call_site(stage, execution),
        governor: governor(model),
    };
    (operator, cause)
}

/// The operator in the plan that spilled most, or else the one likeliest to have.
pub(crate) fn culprit(model: &Model) -> Option<usize> {
    let fragment = model.fragment.as_ref()?;
    let spill = |node: &PlanNode| node.sum(SPILL_SIZE, model.facts.sums).unwrap_or(0.0);
    let reported: Vec<_> =
        fragment.members().map(|(index, node)| (index, spill(node))).filter(|pair| pair.1 > 0.0).collect();
    let attributed: f64 = reported.iter().map(|pair| pair.1).sum();
    let writes = model.buffers.iter().any(|buffer| {
        buffer.node == Some(fragment.root)
            && (buffer.kind != Kind::ShuffleWriter || model.writer_sorts(&model.settings))
    });
    if writes && fragment.output().is_some() && model.spilled > 2.0 * attributed {
        return Some(fragment.root);
    }
    let most = reported.into_iter().rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|pair| pair.0);
    let buffers = |(index, node): &(usize, &PlanNode)| {
        let input = node.is_shuffle() && *index != fragment.root;
        !input && !matches!(Work::by_name(node.kind()), Work::Unknown | Work::Explode)
    };
    most.or_else(|| fragment.members().find(buffers).map(|pair| pair.0))
}

pub(crate) fn work(model: &Model) -> Work {
    identify(model).1.work
}

fn work_of(fragment: &Fragment, index: usize) -> Work {
    let own = Work::by_name(fragment.nodes[index].kind());
    let mut feeding =
        fragment.below(index).into_iter().map(|below| Work::by_name(fragment.nodes[below].kind()));
    let consumer = fragment.above(index).next().map(|(_, node)| Work::by_name(node.kind()));
    match (feeding.find(|work| matches!(work, Work::Explode | Work::CrossJoin)), own, consumer) {
        (Some(multiplied), ..) => multiplied,
        (_, Work::Sort, Some(work @ (Work::SortMergeJoin | Work::Window | Work::Aggregation))) => work,
        _ => own,
    }
}

/// Where the user's code started the work. A stage that AQE submits is named after a thread pool, and
/// PySpark often gives only the name of the action.
fn call_site(stage: &Stage, execution: Option<&Execution>) -> String {
    let is_pool =
        |site: &str| ["CompletableFuture", "FutureTask", "ThreadPool"].iter().any(|name| site.contains(name));
    let of_query = execution
        .map(|execution| &*execution.description)
        .filter(|text| text.contains(" at ") && text.contains(':'));
    let short = of_query.filter(|_| is_pool(&stage.name)).unwrap_or(&stage.name);
    let is_vague = is_pool(short) || short.ends_with(":0") || short.is_empty();
    let libraries = [
        "org.apache.spark.",
        "java.",
        "jdk.",
        "sun.",
        "scala.",
        "py4j.",
        "com.databricks.",
        "org.sparkproject.",
    ];
    let is_own =
        |frame: &&str| frame.contains('(') && !libraries.iter().any(|library| frame.starts_with(library));
    let mut frames = execution
        .iter()
        .flat_map(|execution| execution.details.lines())
        .chain(stage.details.lines())
        .map(str::trim);
    excerpt(frames.find(is_own).filter(|_| is_vague).unwrap_or(short), 160)
}

fn governor(model: &Model) -> Governor {
    let settings = &model.settings;
    let by = |key: Key, explanation: String| Governor {
        setting: Some(key.name()),
        value: Some(settings.spell(key)),
        explanation,
    };
    let fixed = |explanation: String| Governor {
        setting: None,
        value: None,
        explanation: excerpt(&explanation, 200),
    };
    let assigned = |key: Key| format!("{}={}", key.name(), settings.spell(key));
    match &model.source {
        Source::Shuffle(shuffle) => match shuffle.count {
            Count::Setting if shuffle.coalesced => {
                let (partitions, tasks) = (shuffle.partitions, model.facts.stage.num_tasks);
                let merged = format!(
                    "AQE merged {partitions} partitions into {tasks}, up to {} or one for each core",
                    assigned(Key::Advisory)
                );
                by(Key::Advisory, merged)
            }
            Count::Setting => by(settings.partitions_key(), assigned(settings.partitions_key())),
            Count::Code => {
                fixed(format!("repartition({}) in the code, which no setting changes", shuffle.partitions))
            }
            Count::Single => {
                fixed("an operator that needs all rows in one partition, which no setting changes".to_owned())
            }
            Count::Rdd => {
                fixed(format!("the {} partitions of an RDD operation in the code", shuffle.partitions))
            }
        },
        Source::Files(_) => by(
            Key::SplitSize,
            format!("the scan's splits, up to {} or one for each core", assigned(Key::SplitSize)),
        ),
        Source::Parallelism => fixed("the partitions of its source, one for each core".to_owned()),
        Source::Fixed(what) => fixed(what.clone()),
    }
}
