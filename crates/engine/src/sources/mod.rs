//! The leaves of a plan: files, rows in memory, ranges and cached tables.

mod cache;
mod files;

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
pub(crate) use cache::CachedTable;
use datafusion_common::Result;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableSource};
pub(crate) use files::{Contents, FileTable, ListedFiles};
use parking_lot::Mutex;
use spillgate_sql::ast::{HeldTable, Node, Read};
use spillgate_sql::{Estimate, Sources};

use crate::output::Stored;

pub(crate) enum Table {
    Files(Arc<FileTable>),
    Local {
        schema: SchemaRef,
        batches: Arc<[RecordBatch]>,
    },
    Range {
        start: i64,
        step: i64,
        rows: usize,
        partitions: Option<usize>,
    },
    Cached(Arc<CachedTable>),
    /// A cached table as a cluster reads it.
    Stored {
        name: String,
        schema: SchemaRef,
        stored: Arc<Stored>,
    },
    Chunks {
        schema: SchemaRef,
        rows: usize,
        count: usize,
        load: LoadChunk,
    },
}

type LoadChunk = Arc<dyn Fn(usize) -> spillgate_spill::Result<Vec<RecordBatch>> + Send + Sync>;

/// A leaf of about `rows` rows in `count` small chunks, each loaded only while a task reads it.
pub fn chunked_table(
    schema: SchemaRef,
    rows: usize,
    count: usize,
    load: impl Fn(usize) -> spillgate_sql::Result<Vec<RecordBatch>> + Send + Sync + 'static,
) -> Node {
    let numbered = schema
        .fields()
        .iter()
        .enumerate()
        .map(|(at, field)| field.as_ref().clone().with_name(format!("_{at}")));
    let unique = Arc::new(Schema::new(numbered.collect::<Vec<_>>()));
    Node::Held {
        schema,
        table: HeldTable(Arc::new(Table::Chunks {
            schema: unique,
            rows,
            count,
            load: Arc::new(move |chunk| load(chunk).map_err(spillgate_spill::Error::external)),
        })),
    }
}

impl Table {
    pub fn of(source: &dyn TableSource) -> &Self {
        (source as &dyn Any).downcast_ref().expect("every source comes from the catalog")
    }

    /// The files that its rows come from.
    pub fn files(&self) -> Vec<PathBuf> {
        match self {
            Self::Files(files) => files.listed.listing.files.iter().map(|file| file.path.clone()).collect(),
            Self::Cached(cached) => cached.query.iter().flat_map(|query| input_files(&query.plan)).collect(),
            _ => Vec::new(),
        }
    }

    pub fn rows(&self) -> usize {
        match self {
            Self::Files(files) => files.rows(),
            Self::Local { batches, .. } => batches.iter().map(RecordBatch::num_rows).sum(),
            Self::Range { rows, .. } | Self::Chunks { rows, .. } => *rows,
            Self::Cached(cached) => cached.rows(),
            Self::Stored { stored, .. } => stored.rows(),
        }
    }
}

/// The files of every table that `plan` scans.
pub fn input_files(plan: &LogicalPlan) -> Vec<PathBuf> {
    let mut files = Vec::new();
    _ = plan.apply_with_subqueries(|plan| {
        if let LogicalPlan::TableScan(scan) = plan {
            files.extend(Table::of(scan.source.as_ref()).files());
        }
        Ok(TreeNodeRecursion::Continue)
    });
    files
}

impl TableSource for Table {
    fn schema(&self) -> SchemaRef {
        match self {
            Self::Files(files) => files.schema.clone(),
            Self::Local { schema, .. } | Self::Chunks { schema, .. } | Self::Stored { schema, .. } => {
                schema.clone()
            }
            Self::Range { .. } => Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, false)])),
            Self::Cached(cached) => cached.schema.clone(),
        }
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }
}

/// Opens the tables of one session.
pub(crate) struct Catalog {
    threads: usize,
    time_zone: Mutex<Option<String>>,
}

impl Catalog {
    pub fn new(threads: usize) -> Self {
        Self { threads, time_zone: Mutex::default() }
    }

    pub fn set_time_zone(&self, zone: &str) {
        *self.time_zone.lock() = Some(zone.to_owned());
    }
}

impl Sources for Catalog {
    fn open(&self, read: &Read) -> Result<Arc<dyn TableSource>> {
        let zone = self.time_zone.lock().clone();
        let table = ListedFiles::new(read, zone, self.threads)?.open()?;
        Ok(Arc::new(Table::Files(Arc::new(table))))
    }

    fn local(&self, schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<Arc<dyn TableSource>> {
        Ok(Arc::new(Table::Local { schema, batches: batches.into() }))
    }

    fn range(
        &self,
        start: i64,
        end: i64,
        step: i64,
        partitions: Option<usize>,
    ) -> Result<Arc<dyn TableSource>> {
        let rows =
            if (end > start) == (step > 0) { end.abs_diff(start).div_ceil(step.unsigned_abs()) } else { 0 };
        Ok(Arc::new(Table::Range { start, step, rows: rows as usize, partitions }))
    }

    fn estimate(&self, table: &dyn TableSource) -> Estimate {
        let rows = Table::of(table).rows() as u64;
        let width = crate::plan::row_width(table.schema().fields().iter().map(|field| field.data_type()));
        Estimate { rows: Some(rows), bytes: Some(rows.saturating_mul(width as u64)) }
    }

    fn distinct_values(&self, table: &dyn TableSource, column: &str) -> Option<u64> {
        match Table::of(table) {
            Table::Files(files) => match &files.contents {
                Contents::Parquet(parquet) => parquet.value_span(column),
                Contents::Text(_) => None,
            },
            _ => None,
        }
    }
}
