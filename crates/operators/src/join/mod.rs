//! Joins. Every strategy ends in one kernel: a table of one side's packed rows, probed with the other's.
//!
//! - A broadcast join builds the table once, and every task probes it.
//! - A shuffled hash join builds it for each bucket ([`Join::run`]).
//! - A sort-merge join builds it for each stretch of keys ([`Join::merge`]).
//! - With no keys, every row matches every row, and the condition decides.

mod filter;
mod merge;
mod probe;
mod spilling;
mod table;

use std::sync::Arc;

use arrow::array::BooleanArray;
pub use filter::{FilterShape, KeyFilter};
pub use probe::Probe;
use spillgate_spill::rows::RowLayout;
use spillgate_spill::{Batch, Result};
pub use table::{JoinTable, KeySummary};

pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;

/// Which rows of a side appear in the output on their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alone {
    Never,
    /// Outer and anti joins.
    Unmatched,
    /// Semi joins.
    Matched,
    /// Every row, with a column that says whether it matched.
    Marked,
}

pub struct Side {
    pub layout: Arc<RowLayout>,
    pub keys: Vec<usize>,
    /// Its columns in the output. The left side's come first.
    pub output: Vec<usize>,
    /// Its columns that the condition reads. The left side's come first.
    pub tested: Vec<usize>,
    pub alone: Alone,
}

pub type Condition = Box<dyn Fn(&Batch) -> Result<BooleanArray> + Send + Sync>;

pub struct Join {
    pub sides: [Side; 2],
    /// Whether the output holds the matching pairs.
    pub pairs: bool,
    pub nulls_equal: bool,
    /// What a pair with equal keys must also pass.
    pub condition: Option<Condition>,
}
