//! The one sorter.
//!
//! 1. Packed rows collect in memory while the task's share holds them.
//! 2. When it does not, they are sorted and spilled as a run.
//! 3. At the end, rows that never spilled are read out in sorted order; otherwise the runs are merged.
//!
//! Equal keys keep their input order. The adaptive plan feeds it buckets that end at step 1.

use std::sync::Arc;

use arrow::compute::SortOptions;

use super::merge::{Merge, RunWriter, reduce_runs};
use super::{SortKey, comparable, sorted_order};
use crate::rows::{RowBuffer, RowLayout};
use crate::{Batch, Block, Reservation, Result};

/// Keeps row numbers and Arrow's offsets within 32 bits.
const MAX_RUN_BYTES: usize = 1 << 30;

pub struct Sorter<'r, 'a> {
    keys: Vec<SortKey>,
    buffer: RowBuffer,
    runs: Vec<Vec<Block>>,
    memory: &'r mut Reservation<'a>,
}

impl<'r, 'a> Sorter<'r, 'a> {
    pub fn new(layout: &Arc<RowLayout>, keys: &[SortKey], memory: &'r mut Reservation<'a>) -> Self {
        Self { keys: keys.to_vec(), buffer: RowBuffer::new(layout), runs: Vec::new(), memory }
    }

    /// The memory that sorting `rows` rows of `bytes` bytes takes without spilling.
    pub fn memory_for(layout: &RowLayout, keys: &[SortKey], bytes: usize, rows: usize) -> usize {
        // Each key as a column and as words; two radix buffers; the order, twice.
        let per_row = RowBuffer::ROW_OVERHEAD + keys.len() * 16 + 24;
        let copies = |key: &SortKey| match &layout.types()[key.column] {
            nested if nested.is_nested() => 3,
            _ => 1 + usize::from(layout.column_varies(key.column)),
        };
        bytes * keys.iter().map(copies).max().unwrap_or(1) + rows * per_row
    }

    pub fn push_batch(&mut self, batch: &Batch) -> Result<()> {
        let packed = self.buffer.layout().prepare(batch)?.to_bytes();
        self.make_room(packed.len(), batch.rows)?;
        self.buffer.push_packed(packed);
        Ok(())
    }

    pub fn push_block(&mut self, block: &Block) -> Result<()> {
        self.make_room(block.bytes, block.rows)?;
        self.buffer.push_block(block)
    }

    fn make_room(&mut self, bytes: usize, rows: usize) -> Result<()> {
        self.memory.task().check()?;
        let (total_bytes, total_rows) = (self.buffer.row_bytes() + bytes, self.buffer.len() + rows);
        let wanted = Self::memory_for(self.buffer.layout(), &self.keys, total_bytes, total_rows);
        if total_bytes <= MAX_RUN_BYTES && self.memory.fits(wanted)? {
            return Ok(());
        }
        self.spill()?;
        self.memory
            .require(Self::memory_for(self.buffer.layout(), &self.keys, bytes, rows), "a very large row")
    }

    fn order(&self) -> Result<Vec<u32>> {
        let columns: Vec<usize> = self.keys.iter().map(|key| key.column).collect();
        let options: Vec<SortOptions> = self.keys.iter().map(|key| key.options).collect();
        let unpacked = self.buffer.unpack_range(0..self.buffer.len(), &columns)?;
        let keys: Vec<_> = unpacked.columns.into_iter().map(|key| comparable(&key)).collect::<Result<_>>()?;
        Ok(sorted_order(&keys, &options, self.buffer.len()))
    }

    fn spill(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let mut run = RunWriter::new(self.memory.task());
        self.order()?.iter().try_for_each(|&row| run.push(self.buffer.row(row as usize)))?;
        self.runs.push(run.finish()?);
        self.memory.record_spill(self.memory.bytes(), self.buffer.row_bytes());
        self.buffer = RowBuffer::new(self.buffer.layout());
        self.memory.free();
        Ok(())
    }

    /// The sorted rows. Their memory stays in the reservation until the caller frees it.
    pub fn finish(mut self) -> Result<Sorted> {
        let layout = self.buffer.layout().clone();
        let columns = (0..layout.types().len()).collect();
        if self.runs.is_empty() && !self.memory.task().forces_spill() {
            let order = self.order()?;
            return Ok(Sorted { columns, source: Source::Memory { buffer: self.buffer, order, next: 0 } });
        }
        self.spill()?;
        let runs = reduce_runs(&layout, &self.keys, self.runs, self.memory)?;
        Ok(Sorted { columns, source: Source::Runs(Merge::new(&layout, &self.keys, runs)?) })
    }
}

enum Source {
    Memory { buffer: RowBuffer, order: Vec<u32>, next: usize },
    Runs(Merge),
}

pub struct Sorted {
    columns: Vec<usize>,
    source: Source,
}

impl Sorted {
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        match &mut self.source {
            Source::Memory { order, next, .. } if *next == order.len() => Ok(None),
            Source::Memory { buffer, order, next } => {
                let batch = buffer.unpack_next(&order[*next..], &self.columns)?;
                *next += batch.rows;
                Ok(Some(batch))
            }
            Source::Runs(merge) => merge.next_batch(&self.columns),
        }
    }
}
