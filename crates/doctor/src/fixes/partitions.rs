//! More partitions, through whatever really governs the stage's tasks.

use super::search::{self, Test, counts, first, sizes_below, what_is_left};
use super::{Attempt, Proposal, Remedy};
use crate::Change;
use crate::model::{Count, Kind, Model, Source};
use crate::report::excerpt;
use crate::settings::Key;
use crate::units::{KIB, MIB, size};

/// No more tasks are advised than this many times those that the data would fill.
const MOST_OVERSHOOT: f64 = 16.0;
/// A writer that does not buffer holds a file open for each partition, with about this much heap for each.
const BYTES_PER_OPEN_FILE: f64 = (128 * KIB) as f64;
const MOST_OPEN_FILES: f64 = 1000.0;

pub(super) fn propose(model: &Model) -> Attempt {
    let shuffle = model.source.shuffle();
    if shuffle.is_some_and(|shuffle| shuffle.count == Count::Single) {
        return Err("all rows go to one partition, whatever the count".to_owned());
    }
    if model.sizes_own_buckets(&model.settings) {
        return Err("spillgate's engine already cuts its partitions into buckets that should fit".to_owned());
    }
    let adaptive = Remedy::setting(Key::Adaptive, 1.0);
    if model.executors.own_engine
        && let Some(proposal) = search::only(model, &adaptive)
    {
        let action =
            "Turn the adaptive plan on, and spillgate's engine cuts each partition into buckets that fit.";
        return Ok(Proposal { action: action.to_owned(), ..proposal });
    }
    let divided = search::propose(model, |works| divide(model, &Remedy::default(), works));
    let divided = divided.map(|proposal| describe(model, proposal));
    if let Some(proposal) =
        divided.clone().filter(|proposal| proposal.code.is_none() && proposal.margin > 0.0)
    {
        return Ok(proposal);
    }
    unbuffered_writer(model).or(divided).ok_or_else(|| match (&model.source, model.spread.hot.first()) {
        (Source::Files(files), _) if files.piece.is_some_and(|piece| piece > 0.0) => {
            let piece = size(files.piece.unwrap_or(0.0) as u64);
            format!("a split cannot be smaller than a row group or a compressed file, here up to {piece}; write smaller ones")
        }
        (Source::Shuffle(_), Some(hot)) if model.need(hot) > model.layout().task_share as f64 / 2.0 => {
            format!("the rows of one key stay together, and need about {} at any count", size(model.need(hot) as u64))
        }
        _ => {
            let most = with_count(model, &Remedy::default(), most_partitions(model)).and(Key::Coalesce, 0.0);
            format!("even {:.0} partitions {}", most_partitions(model), what_is_left(model, &most))
        }
    })
}

/// `base`, with as few more partitions as it needs to work.
pub(super) fn divide(model: &Model, base: &Remedy, works: Test) -> Option<Remedy> {
    let settings = model.settings.with(&base.changes);
    let now = model.source.shuffle().map_or(model.all_tasks(), |shuffle| shuffle.partitions);
    let counts = counts(now, most_partitions(model).max(now));
    let with_count = |count: f64| if count == now { base.clone() } else { with_count(model, base, count) };
    let remedy = match &model.source {
        Source::Files(files) if !base.rewrite.salted => {
            let split = files.split(&settings, model.executors.parallelism(&settings));
            first(&sizes_below(split, (256 * KIB) as f64), |split| base.and(Key::SplitSize, split), works)
        }
        _ if model.merge_target(&settings).is_some() => {
            let counted = first(&counts, with_count, &|remedy| works(&remedy.and(Key::Coalesce, 0.0)))?;
            Some(counted.clone()).filter(|remedy| works(remedy)).or_else(|| {
                let sizes = sizes_below(settings.get(Key::Advisory), (4 * KIB) as f64);
                first(&sizes, |size| with_advisory_size(model, &counted, size), works)
            })
        }
        _ => first(&counts, with_count, works),
    };
    remedy.filter(|remedy| *remedy != Remedy::default())
}

/// AQE adds a task below its minimum size to a neighbour, so the minimum must fall with the advisory size.
pub(super) fn with_advisory_size(model: &Model, base: &Remedy, size: f64) -> Remedy {
    let (remedy, least) = (base.and(Key::Advisory, size), (size / 8.0).log2().floor().exp2());
    if least < model.settings.get(Key::MinPartitionSize) {
        remedy.and(Key::MinPartitionSize, least)
    } else {
        remedy
    }
}

fn with_count(model: &Model, base: &Remedy, count: f64) -> Remedy {
    if model.source.shuffle().is_some_and(|shuffle| shuffle.count == Count::Setting) {
        return base.and(model.settings.with(&base.changes).partitions_key(), count);
    }
    let mut remedy = base.clone();
    remedy.rewrite.partitions = Some(count);
    remedy
}

fn most_partitions(model: &Model) -> f64 {
    let needed: f64 = model.loads.iter().map(|load| load.count * model.need(load)).sum();
    let filled = needed.max(model.total().weight()) / model.usable_share();
    (MOST_OVERSHOOT * filled.max(1.0)).ceil()
}

fn describe(model: &Model, mut proposal: Proposal) -> Proposal {
    let sets = |key| proposal.remedy.changes.iter().any(|change| change.key == key);
    let sets_count = sets(Key::Partitions) || sets(Key::InitialPartitions);
    let (action, code) = match (&model.source, proposal.remedy.rewrite.partitions) {
        (Source::Files(_), _) => ("Read the files in smaller splits.".to_owned(), None),
        (_, None) if sets_count && sets(Key::Advisory) => (
            "Raise the partition count, and lower the advisory size so that AQE does not merge them again."
                .to_owned(),
            None,
        ),
        (_, None) if sets_count => ("Raise the partition count.".to_owned(), None),
        (_, None) => {
            ("There are partitions enough, but AQE merges them: lower its advisory size.".to_owned(), None)
        }
        (Source::Shuffle(shuffle), Some(count)) => {
            let code = if shuffle.count == Count::Rdd {
                format!("rdd.reduceByKey(f, numPartitions={count})")
            } else {
                format!("df.repartition({count}, ...)")
            };
            (
                format!("The count is fixed in the code: raise it from {} to {count}.", shuffle.partitions),
                Some(code),
            )
        }
        (source, Some(count)) => {
            let what = if let Source::Fixed(what) = source {
                excerpt(what, 120)
            } else {
                "the partitions of its source".to_owned()
            };
            let action = format!(
                "The stage's {:.0} tasks come from {what}: make that {count}, or repartition before the operator that spills.",
                model.all_tasks()
            );
            (action, Some(format!("df.repartition({count})")))
        }
    };
    (proposal.action, proposal.code) = (action, code);
    proposal
}

fn unbuffered_writer(model: &Model) -> Option<Proposal> {
    let bypass = keep_writer_unbuffered(model, &[])?;
    let remedy = Remedy { changes: vec![bypass], ..Remedy::default() };
    let action = format!(
        "Above {} partitions the shuffle writer buffers its rows. Raise that limit, or write no more partitions than it, and nothing is buffered.",
        model.settings.spell(Key::Bypass)
    );
    Some(Proposal { action, ..search::only(model, &remedy)? })
}

/// The threshold under which the stage's shuffle writer needs no buffer, if its open files can be afforded.
pub(super) fn keep_writer_unbuffered(model: &Model, changes: &[Change]) -> Option<Change> {
    let settings = model.settings.with(changes);
    let partitions = model.written_partitions(&settings).filter(|_| model.writer_sorts(&settings))?;
    let layout = model.layout_after(changes);
    let spare_heap = (layout.user + layout.reserved).saturating_sub(100 * MIB) as f64;
    let affordable = partitions <= MOST_OPEN_FILES
        && partitions * BYTES_PER_OPEN_FILE * f64::from(layout.slots) <= spare_heap / 2.0;
    (affordable && model.buffers.iter().any(|buffer| buffer.kind == Kind::ShuffleWriter))
        .then(|| Change::to(Key::Bypass, partitions))
}
