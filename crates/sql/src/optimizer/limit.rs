//! DataFusion's rule for limits, kept from passing a projection whose values depend on the running task.

use datafusion_common::tree_node::Transformed;
use datafusion_expr::{Expr, LogicalPlan};
use datafusion_optimizer::push_down_limit::PushDownLimit;
use datafusion_optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::DfResult;

#[derive(Debug)]
pub(super) struct PushLimits;

/// Above a limit all rows are in one partition, so `spark_partition_id` and `rand` would give other values.
fn limits_volatile(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Limit(limit) = plan else { return false };
    match limit.input.as_ref() {
        LogicalPlan::Projection(projection) => projection.expr.iter().any(Expr::is_volatile),
        input => limits_volatile(input),
    }
}

impl OptimizerRule for PushLimits {
    fn name(&self) -> &str {
        "push_limits"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        PushDownLimit::new().apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> DfResult<Transformed<LogicalPlan>> {
        if limits_volatile(&plan) {
            Ok(Transformed::no(plan))
        } else {
            PushDownLimit::new().rewrite(plan, config)
        }
    }
}
