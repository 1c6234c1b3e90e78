//! A query's rows, kept as blocks until they are read.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion_expr::LogicalPlan;
use spillgate_columns::adapt;
use spillgate_events::CacheSpec;
use spillgate_spill::rows::{RowBuffer, RowLayout};
use spillgate_spill::{Batch, Block, BlockWriter, Residence, Result, Store};

use crate::plan::{Column, Relation, runs_up_to};
use crate::run::Run;

pub(crate) struct Stored {
    pub columns: Vec<Column>,
    pub layout: Arc<RowLayout>,
    pub partitions: Vec<(Arc<Store>, Vec<Block>)>,
}

impl Stored {
    fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.partitions.iter().flat_map(|(_, blocks)| blocks)
    }

    pub fn rows(&self) -> usize {
        self.blocks().map(|block| block.rows).sum()
    }

    /// Each partition's bytes in memory and on disk.
    pub fn footprints(&self) -> impl Iterator<Item = (usize, usize)> {
        self.partitions.iter().map(|(store, _)| store.footprint())
    }

    pub fn read(&self, block: &Block, columns: &[usize]) -> Result<Batch> {
        RowBuffer::load(&self.layout, std::slice::from_ref(block))?.unpack_range(0..block.rows, columns)
    }
}

/// Decodes a batch and gives it a schema.
pub(super) fn record_batch(batch: &Batch, columns: &[Column], schema: &SchemaRef) -> Result<RecordBatch> {
    let parts = batch.columns.iter().zip(columns).zip(schema.fields());
    let arrays = parts.map(|((array, column), field)| Ok(adapt(&column.decode(array)?, field.data_type())?));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), arrays.collect::<Result<_>>()?, &options)?)
}

enum Contents {
    Stored(Stored),
    Batch(RecordBatch),
}

/// A finished result. It can be read any number of times, from any batch.
pub struct Rows {
    schema: SchemaRef,
    contents: Contents,
}

impl Rows {
    pub fn of_batch(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), contents: Contents::Batch(batch) }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn count(&self) -> usize {
        match &self.contents {
            Contents::Stored(stored) => stored.rows(),
            Contents::Batch(batch) => batch.num_rows(),
        }
    }

    /// The numbers of the batches, in runs of one batch or of several that pack into `bytes` together.
    pub fn runs(&self, bytes: usize) -> Vec<Range<usize>> {
        match &self.contents {
            Contents::Stored(stored) => runs_up_to(stored.blocks().map(|block| block.bytes), bytes),
            Contents::Batch(_) => runs_up_to([0], bytes),
        }
    }

    /// The batches in order, from number `first`. Each is about a megabyte, or one row if that is larger.
    pub fn batches_from(
        &self,
        first: usize,
    ) -> Box<dyn Iterator<Item = crate::Result<RecordBatch>> + Send + '_> {
        match &self.contents {
            Contents::Batch(batch) => Box::new(std::iter::once(Ok(batch.clone())).skip(first)),
            Contents::Stored(stored) => Box::new(stored.blocks().skip(first).map(move |block| {
                let all: Vec<usize> = (0..stored.columns.len()).collect();
                Ok(record_batch(&stored.read(block, &all)?, &stored.columns, &self.schema)?)
            })),
        }
    }

    pub fn batches(&self) -> impl Iterator<Item = crate::Result<RecordBatch>> + Send {
        self.batches_from(0)
    }
}

impl Run<'_> {
    pub fn store(
        &self,
        relation: Relation,
        name: &'static str,
        residence: Residence,
        cache: Option<CacheSpec>,
    ) -> Result<Stored> {
        let (top, layout) = (self.node(name, "", &[&relation.node]), relation.layout()?);
        let mut stage = relation.stage(&top);
        stage.cache = cache;
        let partitions = self.stage(stage, |context, partition| {
            let store = context.task.named_store("rows", residence);
            let mut writer = BlockWriter::new(store.clone());
            relation.run(context, partition, &mut |batch| {
                context.count_rows(&top, batch.rows);
                context.metrics().result_size += writer.write_batch(&layout, &batch)? as u64;
                Ok(())
            })?;
            Ok((store, writer.finish()))
        })?;
        Ok(Stored { columns: relation.columns, layout, partitions })
    }

    pub fn collect(&self, plan: &LogicalPlan, schema: &Schema) -> Result<Rows> {
        let stored = self.store(self.lower(plan)?, "Collect", Residence::Memory, None)?;
        Ok(Rows { schema: Arc::new(schema.clone()), contents: Contents::Stored(stored) })
    }

    pub fn explain(&self, plan: &LogicalPlan) -> Result<String> {
        let relation = self.lower(plan)?;
        self.stage(relation.stage(&relation.node), |context, partition| {
            relation.run(context, partition, &mut |_| Ok(()))
        })?;
        Ok(format!("== Physical Plan ==\n{}", relation.node.text()))
    }
}
