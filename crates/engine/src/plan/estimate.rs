//! Rough sizes of logical plans. They only choose what to measure first: decisions rest on measured sizes.

use arrow::datatypes::DataType;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, FetchType, JoinType, LogicalPlan};
use spillgate_sql::nodes::{Operator, SparkNode};

use crate::sources::Table;

const STRING_BYTES: usize = 24;
const LIST_ELEMENTS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub rows: f64,
    /// The part of its tables' rows that filters leave.
    kept: f64,
}

impl Estimate {
    fn times(self, factor: f64) -> Self {
        Self { rows: self.rows * factor, kept: self.kept * factor.min(1.0) }
    }

    pub fn bytes(self, plan: &LogicalPlan) -> usize {
        (self.rows * row_width(plan.schema().fields().iter().map(|field| field.data_type())) as f64) as usize
    }
}

/// About the size of a packed row.
pub(crate) fn row_width<'a>(types: impl Iterator<Item = &'a DataType>) -> usize {
    fn width(data_type: &DataType) -> usize {
        match data_type {
            DataType::Null | DataType::Boolean => 1,
            DataType::List(element) | DataType::Map(element, _) => {
                4 + LIST_ELEMENTS * (1 + width(element.data_type()))
            }
            DataType::Struct(fields) => fields.iter().map(|field| width(field.data_type())).sum(),
            other => other.primitive_width().unwrap_or(STRING_BYTES),
        }
    }
    1 + types.map(width).sum::<usize>()
}

fn selectivity(predicate: &Expr) -> f64 {
    let of_one = |conjunct: &Expr| match conjunct {
        Expr::BinaryExpr(binary) if binary.op == datafusion_expr::Operator::Eq => 0.15,
        Expr::IsNotNull(_) | Expr::Not(_) => 0.95,
        Expr::Like(like) if like.negated => 0.95,
        Expr::Like(_) | Expr::InList(_) => 0.2,
        _ => 0.5,
    };
    split_conjunction(predicate).into_iter().map(of_one).product()
}

pub(crate) fn estimate(plan: &LogicalPlan) -> Estimate {
    let exactly = |rows: usize| Estimate { rows: rows as f64, kept: 1.0 };
    let inputs: Vec<Estimate> = plan.inputs().into_iter().map(estimate).collect();
    let at_most = |rows: usize| inputs[0].times((rows as f64 / inputs[0].rows.max(1.0)).min(1.0));
    match plan {
        LogicalPlan::TableScan(scan) => exactly(Table::of(scan.source.as_ref()).rows()),
        LogicalPlan::Values(values) => exactly(values.values.len()),
        LogicalPlan::Filter(filter) => inputs[0].times(selectivity(&filter.predicate)),
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => exactly(1),
        LogicalPlan::Aggregate(_) => Estimate { rows: inputs[0].rows / 8.0, ..inputs[0] },
        LogicalPlan::Sort(sort) => at_most(sort.fetch.unwrap_or(usize::MAX)),
        LogicalPlan::Limit(limit) => match limit.get_fetch_type() {
            Ok(FetchType::Literal(Some(rows))) => at_most(rows),
            _ => inputs[0],
        },
        LogicalPlan::Union(_) => Estimate { rows: inputs.iter().map(|input| input.rows).sum(), kept: 1.0 },
        LogicalPlan::Join(join) => {
            let (left, right) = (inputs[0], inputs[1]);
            // The side from the larger table is taken to refer to the other by a unique key.
            let (facts, dimension) =
                if left.rows * right.kept >= right.rows * left.kept { (left, right) } else { (right, left) };
            match join.join_type {
                JoinType::Inner if join.on.is_empty() => left.times(right.rows),
                JoinType::Inner => facts.times(dimension.kept),
                JoinType::Left | JoinType::Right | JoinType::Full => {
                    Estimate { rows: left.rows.max(right.rows), kept: facts.kept }
                }
                JoinType::LeftSemi => left.times(right.kept.min(0.5)),
                JoinType::RightSemi => right.times(left.kept.min(0.5)),
                JoinType::LeftAnti | JoinType::LeftMark => left,
                JoinType::RightAnti | JoinType::RightMark => right,
            }
        }
        _ => match SparkNode::of(plan).map(|node| &node.operator) {
            Some(Operator::Generate(_)) => inputs[0].times(LIST_ELEMENTS as f64),
            Some(Operator::Expand(expand)) => inputs[0].times(expand.projections.len() as f64),
            _ => inputs.first().copied().unwrap_or(exactly(1)),
        },
    }
}
