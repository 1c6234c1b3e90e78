//! Tells a memory shortage from skew, by the sizes of partitions rather than by which tasks spilled.

use serde::Serialize;

use crate::model::{Arena, Count, Load, Model, Source};
use crate::units::{count, percent, ratio, size};
use crate::{Evidence, Finding, Rule};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Ordinary tasks are short of memory.
    Memory,
    /// A few tasks are oversized.
    Skew,
    Harmless,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Skew => "skew",
            Self::Harmless => "harmless",
        }
    }
}

/// A partition this many times the median one is oversized.
pub(crate) const SKEW_FACTOR: f64 = 2.0;

/// Memory or skew, and the reading that led there. Whether it matters is for `excuse_harmless`.
pub(crate) fn judge(model: &Model, evidence: &Evidence) -> (Verdict, Vec<String>) {
    let mut reading = Vec::new();
    if let Some(failure) = &model.facts.failure {
        let attempts = count(failure.attempts, "task attempt");
        reading.push(format!(
            "{attempts} ran out of memory ({}). {}",
            failure.message,
            failure.kind.explanation()
        ));
    }
    if evidence.spilling_tasks > 0 {
        let (need, share) = (size(evidence.largest_task_need), size(evidence.memory.task_share));
        let share = match model.usable_share() as u64 {
            got if got < evidence.memory.task_share => {
                format!("{share}, of which it could fill about {}", size(got))
            }
            _ => share,
        };
        let least = if model.facts.failure.is_some() { "at least" } else { "about" };
        let spilling = format!("{} of {}", evidence.spilling_tasks, count(evidence.tasks, "task"));
        reading.push(match model.arena {
            Arena::Jvm => format!(
                "{spilling} spilled. The largest needed {least} {need}, and a task's share was {share}."
            ),
            Arena::PythonWorker => {
                format!("{spilling} spilled in their Python workers, outside Spark's pool.")
            }
            Arena::Native => {
                format!("{spilling} spilled on a GPU or in a native engine, outside Spark's pool.")
            }
        });
    }
    let (verdict, sizes) = read_sizes(model);
    reading.push(sizes);

    let spills_at_median = evidence.memory_spill.median > 0 || evidence.disk_spill.median > 0;
    let at_median = match (verdict, spills_at_median) {
        _ if evidence.tasks < 2 || evidence.spilling_tasks == 0 || model.facts.failure.is_some() => "",
        (Verdict::Skew, false) => "Summary Metrics agree: the median task did not spill.",
        (Verdict::Skew, true) => {
            "The median task spilled too, which is usually read as a shortage, but the sizes say skew."
        }
        (_, true) => "Summary Metrics agree: the median task spilled.",
        (_, false) => {
            "The median task did not spill, which is usually read as skew, but the tasks that did were hardly larger."
        }
    };
    reading.extend(Some(at_median.to_owned()).filter(|sentence| !sentence.is_empty()));
    (verdict, reading)
}

fn read_sizes(model: &Model) -> (Verdict, String) {
    let shuffle = model.source.shuffle();
    if shuffle.is_some_and(|shuffle| shuffle.count == Count::Single) {
        return (
            Verdict::Skew,
            "The plan sends every row to one partition: the limiting case of skew.".to_owned(),
        );
    }
    let (typical, largest) = (typical_size(model), model.spread.largest);
    let oversized = |load: &Load| {
        load.largest_key > 0.0 && load.weight() * load.largest_key >= (SKEW_FACTOR - 1.0) * typical
    };
    let troubled =
        || model.loads.iter().zip(&model.troubled).filter(|(_, troubled)| **troubled).map(|(load, _)| load);
    let comparison = match typical {
        0.0 => "Most partitions are empty".to_owned(),
        _ => format!("The largest partition is {:.1} times the median one", largest / typical),
    };
    if largest < SKEW_FACTOR * typical || !troubled().any(oversized) {
        let sentence = if shuffle.is_some_and(|shuffle| shuffle.coalesced) && model.spread.seen < 2.0 {
            "AQE merged partitions into these tasks, so the log cannot tell whether a hot key lies inside one. None shows."
        } else if model.tasks() < 2.0 {
            "With one task there is nothing to compare, so the log cannot tell whether its keys are even."
        } else if largest < SKEW_FACTOR * typical {
            return (Verdict::Memory, format!("{comparison}, so the data is spread evenly."));
        } else {
            return (
                Verdict::Memory,
                format!("{comparison}, but ordinary tasks are the ones that ran short."),
            );
        };
        return (Verdict::Memory, sentence.to_owned());
    }

    let share = model.layout().task_share as f64;
    let even = &model.spread.even;
    let typical_fits = model.need(&even.times(ratio(typical, even.weight()))) <= share;
    let overflow = |load: &Load| load.count * (model.need(load) - share).max(0.0);
    let of_oversized =
        ratio(troubled().filter(|load| oversized(load)).map(overflow).sum(), troubled().map(overflow).sum());
    if typical_fits {
        (Verdict::Skew, format!("{comparison}, and a typical one fits in a task's share."))
    } else if of_oversized >= 0.5 {
        (
            Verdict::Skew,
            format!(
                "{comparison}. Typical ones are too big as well, but oversized ones have {} of the excess.",
                percent(of_oversized)
            ),
        )
    } else {
        (
            Verdict::Memory,
            format!(
                "{comparison}, so there is skew too, but typical ones are too big and have most of the excess."
            ),
        )
    }
}

/// A scan's last split is what was left over, so of two tasks the larger one is the typical one.
fn typical_size(model: &Model) -> f64 {
    let is_pair = !matches!(model.source, Source::Shuffle(_)) && model.tasks() <= 2.0;
    if is_pair { model.spread.largest } else { model.spread.typical }
}

/// A spill whose tasks were only just too big is harmless while its stage takes less than this share of task time.
const MILD_NEED: f64 = 2.0;
const MILD_SHARE_AT_STAKE: f64 = 0.1;
/// Any other spill is harmless while it costs less than this share of task time, and of wall time.
const NEGLIGIBLE_COST: f64 = 0.005;

/// Marks the findings that are not worth a change. They share one allowance, cheapest first, so that many
/// small spills are not all excused. `findings` is sorted, the costliest first.
pub(crate) fn excuse_harmless(findings: &mut [Finding]) {
    let mut allowance = 1.0;
    for finding in findings.iter_mut().rev().filter(|finding| finding.failure.is_none()) {
        let (cost, evidence) = (&finding.cost, &finding.evidence);
        let mild = finding.verdict == Verdict::Memory
            && evidence.largest_task_need as f64 <= MILD_NEED * evidence.memory.task_share as f64;
        let by_cost = cost.share_of_task_time.max(cost.share_of_wall_time) / NEGLIGIBLE_COST;
        let by_stake = if mild { cost.share_at_stake / MILD_SHARE_AT_STAKE } else { f64::INFINITY };
        // A log without run times excuses nothing.
        if by_cost.min(by_stake) >= allowance
            || (cost.spill_ms == 0 && cost.share_at_stake == 0.0 && cost.on_longest_stage)
        {
            continue;
        }
        allowance -= by_cost.min(by_stake);
        finding.reading.push(if by_stake < by_cost {
            format!(
                "The tasks were only just too big, and the stage took {} of the application's task time.",
                percent(cost.share_at_stake)
            )
        } else {
            format!("The spill cost {} of the application's task time.", percent(cost.share_of_task_time))
        });
        (finding.verdict, finding.rule) = (Verdict::Harmless, Rule::HarmlessSpill);
    }
}
