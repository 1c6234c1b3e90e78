//! How large a query may be. Past a limit it is refused before any work is done.

use crate::{Error, Result};

/// The bytes in a script.
pub const SCRIPT_BYTES: usize = 8 << 20;
/// The words, values and symbols in a script.
pub const TOKENS: usize = 500_000;
/// How deeply expressions may nest, counting each operator of a chain such as `a OR b OR c`.
pub const EXPRESSION_DEPTH: usize = 2_000;
/// How many operators may stand on top of each other.
pub const PLAN_DEPTH: usize = 3_000;
/// How deeply arrays, maps and structs may nest in a type that is written out.
pub const TYPE_DEPTH: usize = 100;
/// The operators in a plan, with each use of a view or common table expression counted anew.
pub const PLAN_NODES: usize = 50_000;
/// The nodes in one expression, with the copies that functions such as `nullif` make.
pub const EXPRESSION_NODES: usize = 200_000;
/// The grouping sets of one aggregate.
pub const GROUPING_SETS: usize = 4_096;

/// Plans and expressions are walked by recursion. Only the pages that a thread touches count as memory.
pub const STACK_BYTES: usize = 256 << 20;

pub(crate) fn check(what: &str, amount: usize, limit: usize) -> Result<()> {
    if amount <= limit {
        return Ok(());
    }
    let message = format!(
        "The query is too large: the limit on {what} is {limit}. Split it into steps that write their results."
    );
    Err(Error::analysis("QUERY_TOO_LARGE", message))
}

/// Runs `work` on a stack that is enough for any plan within the limits.
pub(crate) fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, work)
}
