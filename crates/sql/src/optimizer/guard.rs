//! Keeps `b <> 0 AND a / b > 1` from dividing by zero.
//!
//! Spark evaluates the right side of `AND` or `OR` only on the rows that the left does not decide.
//! DataFusion may evaluate it on all, but keeps to that order in a `CASE`.

use datafusion_common::ScalarValue;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::{BinaryExpr, Case, Expr, LogicalPlan, Operator, binary_expr, lit};
use spillgate_functions::Kernel;

use super::DfResult;
use crate::resolver::{contains, size};

/// Whether an expression fails on some ordinary values.
pub fn may_fail(expr: &Expr) -> bool {
    contains(expr, |node| Kernel::of(node).is_some_and(|(kernel, _)| kernel.is_partial()))
}

pub fn guard(plan: LogicalPlan) -> DfResult<LogicalPlan> {
    let guarded = plan.transform_up(|node| match node {
        // A scan's filters are only hints, and nothing orders them.
        LogicalPlan::TableScan(mut scan) => {
            scan.filters.retain(|filter| !may_fail(filter));
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Window(_) => node.map_expressions(|expr| expr.transform_up(|node| Ok(in_order(node)))),
        other => Ok(Transformed::no(other)),
    });
    Ok(guarded?.data)
}

fn in_order(expr: Expr) -> Transformed<Expr> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right })
            if may_fail(&right) =>
        {
            let decisive = op == Operator::Or;
            // One side must be repeated. Repeating the larger would double a nest of these at each level.
            if size(&left) < size(&right) {
                let clauses = vec![(lit(decisive).into(), lit(decisive).into())];
                let guarded = Expr::Case(Case::new(Some(left.clone()), clauses, Some(right)));
                return Transformed::yes(binary_expr(*left, op, guarded));
            }
            let unknown = binary_expr(*right.clone(), op, lit(ScalarValue::Boolean(None)));
            let clauses = vec![(lit(decisive).into(), lit(decisive).into()), (lit(!decisive).into(), right)];
            Transformed::yes(Expr::Case(Case::new(Some(left), clauses, Some(unknown.into()))))
        }
        other => Transformed::no(other),
    }
}
