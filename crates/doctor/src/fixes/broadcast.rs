//! Broadcasting the small side of a join, which leaves nothing to shuffle or sort.

use super::search::{self, sizes, what_is_left};
use super::{Attempt, Proposal, Remedy};
use crate::model::{Model, Rewrite, partitioning_is_reused};
use crate::plan::Operator;
use crate::settings::{Key, Settings};
use crate::units::{GIB, size};

/// A broadcast table holds an index entry for each row, and its serialised copy lives beside it.
const INDEX_BYTES_PER_ROW: f64 = 64.0;
const MOST_OF_THE_POOL: f64 = 0.25;
/// Spark refuses a larger broadcast.
const LARGEST_BROADCAST: f64 = (8 * GIB) as f64;
/// Leaves the table room to grow before it passes the threshold.
const THRESHOLD_HEADROOM: f64 = 1.25;
/// AQE does not broadcast a side that leaves most partitions empty.
const LEAST_ROWS_PER_PARTITION: f64 = 0.5;

pub(super) fn propose(model: &Model) -> Attempt {
    let fragment = model
        .fragment
        .as_ref()
        .filter(|fragment| fragment.members().any(|(_, node)| node.is_shuffled_join()));
    let fragment = fragment.ok_or("the log shows no shuffled join in this stage")?;
    let side = model
        .smaller_side()
        .ok_or("neither side of this kind of join can be broadcast, or its size is not in the log")?;
    let (which, bytes) = (if side.right { "right" } else { "left" }, size(side.bytes as u64));
    let limit = (model.layout().pool as f64 * MOST_OF_THE_POOL).min(LARGEST_BROADCAST);
    if side.bytes + INDEX_BYTES_PER_ROW * side.rows > limit {
        return Err(format!(
            "the smallest side that could be is {bytes}, too much for every executor to hold"
        ));
    }
    let hint = Remedy::in_code(Rewrite { broadcast: Some(side.join), ..Rewrite::default() });
    let proposal = search::only(model, &hint);
    let proposal = proposal
        .ok_or_else(|| format!("without the join's sorts the stage {}", what_is_left(model, &hint)))?;

    let usual = Settings::default().get(Key::Broadcast);
    let wanted = sizes(side.bytes * THRESHOLD_HEADROOM, f64::MAX)
        .first()
        .copied()
        .unwrap_or(LARGEST_BROADCAST)
        .max(usual);
    let removes_cause = wanted == usual;
    // Before the query runs, Spark has only estimates: a high threshold there could catch the large side.
    let at_runtime = model.facts.app.version().is_none_or(|version| version >= (3, 2));
    let key = if at_runtime && (wanted > usual || model.settings.given(Key::AdaptiveBroadcast).is_some()) {
        Key::AdaptiveBroadcast
    } else {
        Key::Broadcast
    };
    let partitions = model.source.shuffle().map_or(1.0, |shuffle| shuffle.partitions);
    let now = model.settings.given(Key::AdaptiveBroadcast).unwrap_or(model.settings.get(Key::Broadcast));
    let aqe_would = model.settings.is_on(Key::Adaptive)
        && side.bytes > now
        && side.rows >= LEAST_ROWS_PER_PARTITION * partitions
        && !partitioning_is_reused(fragment, side.join);
    let is_small = format!("The {which} side of the join is only {bytes}.");
    if aqe_would {
        let remedy = Remedy { rewrite: hint.rewrite, ..Remedy::setting(key, wanted) };
        let action = format!(
            "{is_small} Raise the threshold above that, or wrap it in broadcast(), and the other side needs no sort."
        );
        return Ok(Proposal { smallest: remedy.clone(), remedy, action, removes_cause, ..proposal });
    }
    let action = format!(
        "{is_small} Ask for the broadcast in the code, since a threshold of {} would be judged on an estimate or overruled.",
        key.spell(wanted)
    );
    Ok(Proposal {
        action,
        code: Some("large.join(F.broadcast(small), ...)".to_owned()),
        removes_cause,
        ..proposal
    })
}
