//! What the planner needs from the engine: tables to scan, and their sizes.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_common::Result;
use datafusion_expr::TableSource;

use crate::ast::Read;

/// Opens the leaves of a plan. The engine finds each one again in a `TableScan`.
///
/// Tables have plain Arrow types: no views, large types or dictionaries. They should answer
/// `Inexact` to every filter. To give an error a Spark class, convert an [`Error`](crate::Error).
pub trait Sources: Send + Sync {
    fn open(&self, read: &Read) -> Result<Arc<dyn TableSource>>;

    /// The names in `schema` are unique.
    fn local(&self, schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<Arc<dyn TableSource>>;

    /// One `id` column of type Int64, not nullable. `step` is not zero.
    fn range(
        &self,
        start: i64,
        end: i64,
        step: i64,
        partitions: Option<usize>,
    ) -> Result<Arc<dyn TableSource>>;

    /// The size of a table that this or a cache gave, for ordering joins.
    fn estimate(&self, table: &dyn TableSource) -> Estimate;

    /// An upper bound on a column's distinct values, such as `max - min + 1` of an integer or date.
    fn distinct_values(&self, _table: &dyn TableSource, _column: &str) -> Option<u64> {
        None
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Estimate {
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
}
