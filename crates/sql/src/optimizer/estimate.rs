//! Guesses how many rows a plan gives, from its tables' sizes. Only the order of joins depends on it.

use datafusion_common::{Column, JoinType};
use datafusion_expr::{BinaryExpr, Expr, LogicalPlan, Operator, TableScan};

use crate::Sources;

/// The share of rows that pass an equality or a pattern, if nothing more is known.
const EQUAL: f64 = 0.1;
/// The share that pass any other condition.
pub const OTHER: f64 = 0.4;

const SMALL_TABLE_ROWS: f64 = 1000.0;

pub struct Estimator<'a>(pub &'a dyn Sources);

/// The table and the column that a plan's column is a copy of.
fn origin<'p>(plan: &'p LogicalPlan, column: &Column) -> Option<(&'p TableScan, String)> {
    match plan {
        LogicalPlan::TableScan(scan) => Some((scan, column.name.clone())),
        LogicalPlan::Projection(projection) => {
            let source = &projection.expr[projection.schema.maybe_index_of_column(column)?];
            origin(&projection.input, only_column(source)?)
        }
        _ => origin(plan.inputs().into_iter().find(|input| input.schema().has_column(column))?, column),
    }
}

fn only_column(expr: &Expr) -> Option<&Column> {
    let columns = expr.column_refs();
    columns.iter().next().copied().filter(|_| columns.len() == 1)
}

impl Estimator<'_> {
    pub fn rows(&self, plan: &LogicalPlan) -> Option<f64> {
        let input = |index: usize| self.rows(plan.inputs()[index]);
        let rows = match plan {
            LogicalPlan::TableScan(scan) => self.table_rows(scan)?,
            LogicalPlan::Filter(filter) => input(0)? * self.share(&filter.predicate, &filter.input),
            LogicalPlan::Aggregate(aggregate) => {
                let rows = input(0)?;
                aggregate
                    .group_expr
                    .iter()
                    .map(|key| self.distinct(key, &aggregate.input).unwrap_or(rows))
                    .product::<f64>()
                    .min(rows)
            }
            LogicalPlan::Join(join) => {
                let (left, right) = (input(0)?, input(1)?);
                let domain = |(first, second): &(Expr, Expr)| {
                    self.distinct(first, &join.left)
                        .unwrap_or(left)
                        .min(self.distinct(second, &join.right).unwrap_or(right))
                };
                let matches = right / join.on.iter().map(domain).fold(1.0, f64::max);
                match join.join_type {
                    JoinType::Inner => left * matches,
                    JoinType::LeftSemi => left * matches.min(1.0),
                    JoinType::LeftAnti | JoinType::LeftMark => left,
                    _ => left.max(left * matches),
                }
            }
            LogicalPlan::Union(union) => {
                union.inputs.iter().map(|input| self.rows(input)).sum::<Option<f64>>()?
            }
            LogicalPlan::EmptyRelation(_) => 1.0,
            _ if plan.inputs().len() == 1 => {
                input(0)?.min(plan.fetch().ok()?.map_or(f64::MAX, |fetch| fetch as f64))
            }
            _ => return None,
        };
        Some(rows.max(1.0))
    }

    fn table_rows(&self, scan: &TableScan) -> Option<f64> {
        /// For text files, whose rows are not counted.
        const BYTES_PER_ROW: u64 = 100;
        let estimate = self.0.estimate(scan.source.as_ref());
        Some(estimate.rows.or(estimate.bytes.map(|bytes| bytes / BYTES_PER_ROW))?.max(1) as f64)
    }

    /// The rows of the table that `expr` comes from.
    pub fn source_rows(&self, expr: &Expr, plan: &LogicalPlan) -> Option<f64> {
        self.table_rows(origin(plan, only_column(expr)?)?.0)
    }

    /// A bound on the distinct values of `expr`, before any filter.
    pub fn distinct(&self, expr: &Expr, plan: &LogicalPlan) -> Option<f64> {
        let (scan, name) = origin(plan, only_column(expr)?)?;
        let known =
            self.0.distinct_values(scan.source.as_ref(), &name).map_or(f64::MAX, |count| count.max(1) as f64);
        Some(self.table_rows(scan)?.min(known))
    }

    /// The share of rows that have one value of `expr`. A small table is taken to be looked up by a key.
    fn share_of_value(&self, expr: &Expr, input: &LogicalPlan) -> f64 {
        match self.distinct(expr, input).zip(self.source_rows(expr, input)) {
            Some((values, rows)) if values < rows || rows <= SMALL_TABLE_ROWS => 1.0 / values,
            _ => EQUAL,
        }
    }

    fn share(&self, condition: &Expr, input: &LogicalPlan) -> f64 {
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::And => self.share(left, input) * self.share(right, input),
                Operator::Or => (self.share(left, input) + self.share(right, input)).min(1.0),
                Operator::Eq if right.as_literal().is_some() => self.share_of_value(left, input),
                Operator::Eq => EQUAL,
                Operator::NotEq => 1.0 - EQUAL,
                _ => OTHER,
            },
            Expr::InList(list) if !list.negated => {
                (list.list.len() as f64 * self.share_of_value(&list.expr, input)).min(OTHER)
            }
            Expr::Like(like) if !like.negated => EQUAL,
            Expr::IsNotNull(_) | Expr::Like(_) | Expr::InList(_) => 1.0 - EQUAL,
            _ => OTHER,
        }
    }
}
