//! Fixing the skew: by AQE where it can split the partition, and otherwise in the code.

use super::partitions::{divide, with_advisory_size};
use super::search::{self, Test, first, sizes_below};
use super::{Attempt, Proposal, Remedy};
use crate::cause::{Work, work};
use crate::model::{Count, Model, Rewrite, Source};
use crate::settings::Key;
use crate::units::{KIB, ratio};

/// AQE's factor must lie this far below the skew that it is to catch, since its sizes are rounded.
const FACTOR_HEADROOM: f64 = 1.3;

pub(super) fn propose(model: &Model) -> Attempt {
    let shuffle = model.source.shuffle();
    let single = shuffle.is_some_and(|shuffle| shuffle.count == Count::Single);
    if !model.is_skewed() {
        return Err("no partition stands out from the rest".to_owned());
    }
    let has_aqe = model.facts.app.version().is_none_or(|version| version >= (3, 0));
    let why_not_aqe = match shuffle.map(|shuffle| &shuffle.splittable) {
        Some(_) if model.executors.own_engine => "The rows of one key stay together",
        Some(Ok(_)) if !has_aqe => "This Spark version has no AQE",
        Some(Ok(_)) => match search::propose(model, |works| split_by_aqe(model, works)) {
            Some(proposal) => {
                let action = "Let AQE cut the oversized partition into pieces. Its thresholds are in compressed bytes, and this one is below them now.";
                let action = if model.settings.is_on(Key::Adaptive) {
                    action
                } else {
                    "Turn AQE on, with thresholds low enough to cut the oversized partition into pieces."
                };
                return Ok(Proposal { action: action.to_owned(), ..proposal });
            }
            None => "AQE cannot cut this side of the join small enough",
        },
        Some(Err(reason)) => reason,
        None => "",
    };

    let salted = Remedy::in_code(Rewrite { salted: true, ..Rewrite::default() });
    let proposal = search::propose(model, |works| divide(model, &salted, works));
    let proposal = proposal.ok_or("even with the rows spread evenly, tasks would be too big")?;
    let partitions = proposal.remedy.rewrite.partitions;
    let (mut action, code) = in_code(model, why_not_aqe, partitions.unwrap_or(model.all_tasks()));
    if let Some(count) = partitions.filter(|_| !single && shuffle.is_some()) {
        action = format!("{action} Raise the count in the code to {count} as well.");
    }
    Ok(Proposal { action, code: Some(code), ..proposal })
}

fn split_by_aqe(model: &Model, works: Test) -> Option<Remedy> {
    let settings = &model.settings;
    let off = [Key::Adaptive, Key::SkewJoin].into_iter().filter(|&key| !settings.is_on(key));
    let base = off.fold(Remedy::default(), |remedy, key| remedy.and(key, 1.0));
    let now = settings.get(Key::SkewFactor);
    let skew =
        if model.spread.typical > 0.0 { model.spread.largest / model.spread.typical } else { f64::MAX };
    let catching = (skew / FACTOR_HEADROOM).floor().max(1.0).min(now);
    let sizes = sizes_below(settings.get(Key::Advisory) + 1.0, (4 * KIB) as f64);

    // Where typical partitions are too big as well, there must be more of them.
    let salted = Remedy::in_code(Rewrite { salted: true, ..Rewrite::default() }).and(Key::Coalesce, 0.0);
    let more = divide(model, &salted, works).and_then(|remedy| remedy.changes.get(1).copied());
    let counts = [Some(base.clone()), more.map(|change| base.and(change.key, change.value))];
    counts.iter().flatten().find_map(|base| {
        [catching, catching.min(2.0), 1.0].into_iter().find_map(|factor| {
            let base = if factor == now { base.clone() } else { base.and(Key::SkewFactor, factor) };
            first(&sizes, |size| with_advisory_size(model, &base, size).and(Key::SkewThreshold, size), works)
        })
    })
}

fn in_code(model: &Model, why_not_aqe: &str, partitions: f64) -> (String, String) {
    let hot = model.spread.hot.first().map_or(0.0, |hot| model.need(hot));
    // Salts are hashed to partitions too, so it takes several for each share to spread them evenly.
    let salts = ((8.0 * ratio(hot, model.usable_share())) as u64).clamp(8, 1 << 20).next_power_of_two();
    let salt = format!(
        "salt = F.when(F.col(\"key\") == hot_key, F.pmod(F.xxhash64(\"row_id\"), F.lit({salts}))).otherwise(0)"
    );
    match (&model.source, work(model)) {
        (Source::Shuffle(shuffle), _) if shuffle.count == Count::Single => (
            format!("Give the operator a key, so that its rows spread over at least {partitions} partitions. For a running number, number each key's rows and add the counts of the keys before it."),
            "Window.partitionBy(\"day\").orderBy(...)".to_owned(),
        ),
        (Source::Shuffle(_), Work::SortMergeJoin | Work::HashJoin) => (
            format!("{why_not_aqe}, so salt the hot key {salts} ways, and copy its rows on the other side once for each salt. Filter it out if it is null or a placeholder."),
            format!("{salt}\ncopies = F.sequence(F.lit(0), F.when(F.col(\"key\") == hot_key, {}).otherwise(0))\nbig.withColumn(\"salt\", salt).join(other.withColumn(\"salt\", F.explode(copies)), [\"key\", \"salt\"])", salts - 1),
        ),
        (Source::Shuffle(_), Work::Window) => (
            format!("{why_not_aqe}. Replace a window over a whole key by an aggregate that is joined back, or add a column to its partitionBy."),
            "df.join(F.broadcast(df.groupBy(\"key\").agg(...)), \"key\")".to_owned(),
        ),
        (Source::Shuffle(_), Work::Aggregation) => (
            format!("{why_not_aqe}, so aggregate the hot key in {salts} parts. Combine the parts afterwards only if the result is small."),
            format!("{salt}\ndf.groupBy(\"key\", salt).agg(...)"),
        ),
        (Source::Shuffle(_), _) => (
            format!("{why_not_aqe}, so partition by a finer key, or salt the hot key {salts} ways."),
            format!("{salt}\ndf.repartition(\"key\", salt)"),
        ),
        _ => (
            "A few input partitions are much larger than the rest: even them out where they are written, or repartition before the operator that spills.".to_owned(),
            format!("df.repartition({partitions:.0})"),
        ),
    }
}
