//! Finds a join's keys among its `=` conditions, and leaves `<=>` as a condition.
//!
//! A join is null-safe in all its keys or none. DataFusion's rules that merge joins, or move keys between
//! them, keep one such flag for the lot, so no join may become null-safe until those rules have run.

use datafusion_common::NullEquality;
use datafusion_common::tree_node::Transformed;
use datafusion_expr::LogicalPlan;
use datafusion_optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion_optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::DfResult;

#[derive(Debug)]
pub(super) struct ExtractEqualKeys;

impl OptimizerRule for ExtractEqualKeys {
    fn name(&self) -> &str {
        "extract_equal_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> DfResult<Transformed<LogicalPlan>> {
        let is_null_safe = |plan: &LogicalPlan| matches!(plan, LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNull);
        if !matches!(plan, LogicalPlan::Join(_)) || is_null_safe(&plan) {
            return Ok(Transformed::no(plan));
        }
        let extracted = ExtractEquijoinPredicate::new().rewrite(plan.clone(), config)?;
        Ok(if is_null_safe(&extracted.data) { Transformed::no(plan) } else { extracted })
    }
}
