//! Carrying less data: rows that are dropped later anyway, rows multiplied too early, and unused columns.

use spillgate_events::PlanNode;

use super::search::{self, what_is_left};
use super::{Attempt, Proposal, Remedy};
use crate::cause::culprit;
use crate::model::{Model, Rewrite};
use crate::plan::{Fragment, OUTPUT_ROWS, Operator, RECORDS_WRITTEN};
use crate::report::excerpt;
use crate::units::{percent, ratio};

pub(super) fn propose(model: &Model) -> Attempt {
    let needed = percent(ratio(model.usable_share(), model.largest_need()).min(0.99));
    let nothing_found =
        || format!("the plan shows no waste; the largest task would have to shrink to {needed} of its size");
    let (fragment, spiller) = model.fragment.as_ref().zip(culprit(model)).ok_or_else(nothing_found)?;
    // The operators that the spilled rows go on to, up to the first that changes which rows there are.
    let passes_rows = |node: &PlanNode| {
        node.is_user_code() || node.is_shuffle() || matches!(node.kind(), "Project" | "Sort")
    };
    let mut later = fragment.above(spiller).filter(|_| passes_rows(&fragment.nodes[spiller]));
    let user_code = fragment
        .above(spiller)
        .take_while(|(_, node)| passes_rows(node))
        .map(|(_, node)| node)
        .find(|node| node.is_user_code());
    let filter = later.find(|(_, node)| !passes_rows(node)).filter(|(_, node)| node.kind() == "Filter");

    if let Some((filter, kept)) =
        filter.and_then(|(index, node)| Some((node, growth(model, fragment, index)?)))
    {
        let obstacle = user_code.map_or("a nondeterministic expression", |node| node.kind());
        let action = format!(
            "{} keeps {} of the rows, but Spark cannot move it past {}. If it tests columns that exist before the shuffle, apply it there.",
            excerpt(&filter.description, 120),
            percent(kept),
            excerpt(obstacle, 40)
        );
        return keep(model, kept, "filtering first", action, "df.filter(...).repartition(...)");
    }
    let first_key = fragment.nodes[spiller].description.split(['[', ' ']).nth(2).unwrap_or_default();
    let keeps_key = |node: &PlanNode| {
        node.description.rsplit('[').next().is_some_and(|generated| !generated.contains(first_key))
    };
    let is_explode = |node: &PlanNode| node.kind() == "Generate" && keeps_key(node);
    let explode = fragment.below(spiller).into_iter().find(|&index| is_explode(&fragment.nodes[index]));
    let consumer = fragment.above(spiller).next().map_or("", |(_, node)| node.kind());
    let is_own_sort = fragment.nodes[spiller].kind() == "Sort"
        && !["Join", "Window", "Aggregate", "Groups"].iter().any(|kind| consumer.contains(kind));
    if let Some(growth) = explode
        .filter(|_| is_own_sort)
        .and_then(|index| growth(model, fragment, index))
        .filter(|&growth| growth > 1.5)
    {
        let action = format!(
            "An explode makes {growth:.0} rows of each just before the sort. Sort first, by the keys that exist before it."
        );
        let proposal = keep(
            model,
            growth.recip(),
            "sorting before the explode",
            action,
            "df.sortWithinPartitions(...).withColumn(\"item\", F.explode(...))",
        )?;
        // The exploded array is in the rows before the explode, so they shrink by less than their count.
        let unpredictable = fragment.nodes[explode.unwrap_or(spiller)]
            .description
            .split(", [")
            .next()
            .is_some_and(|call| call.contains('#'));
        let unpredictable = unpredictable
            .then_some("The log does not show how wide the rows are with the array still in them.");
        return Ok(Proposal { removes_cause: unpredictable.is_none(), unpredictable, ..proposal });
    }
    match user_code.filter(|node| !node.kind().ends_with("EvalPython")) {
        Some(node) => Ok(Proposal {
            action: format!(
                "Spark cannot see which columns {} reads, so it carries them all. Select those that it needs before the shuffle: the rows must shrink to {needed} of their size.",
                excerpt(node.kind(), 40)
            ),
            code: Some("df.select(...).repartition(...)".to_owned()),
            unpredictable: Some("The log does not show which columns the function reads."),
            ..Proposal::default()
        }),
        None => Err(nothing_found()),
    }
}

fn keep(model: &Model, share: f64, what: &str, action: String, code: &str) -> Attempt {
    let remedy = Remedy::in_code(Rewrite { rows_kept: Some(share), ..Rewrite::default() });
    let proposal = search::only(model, &remedy);
    let proposal = proposal.ok_or_else(|| {
        format!("{what} would leave {} of the rows, which {}", percent(share), what_is_left(model, &remedy))
    })?;
    Ok(Proposal { action, code: Some(code.to_owned()), removes_cause: true, ..proposal })
}

/// An operator's rows out for each row in.
fn growth(model: &Model, fragment: &Fragment, index: usize) -> Option<f64> {
    let (nodes, sums) = (fragment.nodes, model.facts.query_sums);
    let mut below =
        std::iter::successors(nodes[index].children.first(), |&&child| nodes[child].children.first());
    let rows_in = below
        .find_map(|&child| nodes[child].sum(OUTPUT_ROWS, sums).or(nodes[child].sum(RECORDS_WRITTEN, sums)));
    Some(nodes[index].sum(OUTPUT_ROWS, sums).unwrap_or(0.0) / rows_in.filter(|&rows| rows > 0.0)?)
}
