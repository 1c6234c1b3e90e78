//! Merges sorted runs into one sorted stream.
//!
//! Each open run holds one block, so the fan-in is the task's grant over the size of a block. With more
//! runs than that, adjacent runs are merged to disk first. Equal keys keep their input order.

use std::sync::Arc;

use arrow::array::new_empty_array;
use arrow::row::{RowConverter, Rows, SortField};

use super::{SortKey, comparable};
use crate::rows::{RowBuffer, RowLayout};
use crate::{BATCH_BYTES, BATCH_ROWS, Batch, Block, BlockWriter, KIB, Reservation, Result, Task};

const RUN_BLOCK_BYTES: usize = 64 * KIB;
/// More gains little, and each run's block competes for the cache.
const MAX_FAN_IN: usize = 256;
const FORCED_FAN_IN: usize = 4;

pub(super) struct RunWriter<'a> {
    task: &'a Task,
    blocks: BlockWriter,
    pending: Vec<u8>,
    rows: usize,
}

impl<'a> RunWriter<'a> {
    pub fn new(task: &'a Task) -> Self {
        Self { task, blocks: BlockWriter::new(task.spill_store()), pending: Vec::new(), rows: 0 }
    }

    pub fn push(&mut self, row: &[u8]) -> Result<()> {
        if self.pending.len() + row.len() > RUN_BLOCK_BYTES {
            self.flush()?;
        }
        if row.len() > RUN_BLOCK_BYTES {
            return self.blocks.write_packed(row, 1);
        }
        self.pending.extend_from_slice(row);
        self.rows += 1;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.task.check()?;
        self.blocks.write_packed(&self.pending, std::mem::take(&mut self.rows))?;
        self.pending.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Block>> {
        self.flush()?;
        Ok(self.blocks.finish())
    }
}

/// Merges runs to disk until the rest can be open at once, and reserves the memory for that.
pub(super) fn reduce_runs(
    layout: &Arc<RowLayout>,
    keys: &[SortKey],
    mut runs: Vec<Vec<Block>>,
    memory: &mut Reservation,
) -> Result<Vec<Vec<Block>>> {
    let open_bytes = |block: &Block| super::Sorter::memory_for(layout, keys, block.bytes, block.rows);
    let per_run = runs.iter().flatten().map(open_bytes).max().unwrap_or(1);
    let most = if memory.task().forces_spill() { FORCED_FAN_IN } else { MAX_FAN_IN };
    let fan_in = (memory.limit() / 2 / per_run).clamp(2, most);
    memory.require(fan_in.min(runs.len()) * per_run, "merging runs of very large rows")?;
    while runs.len() > fan_in {
        let mut rest = runs.into_iter();
        runs = Vec::new();
        while rest.len() > 1 && runs.len() + rest.len() > fan_in {
            let excess = runs.len() + rest.len() - fan_in;
            let mut merge = Merge::new(layout, keys, rest.by_ref().take(fan_in.min(excess + 1)).collect())?;
            let mut writer = RunWriter::new(memory.task());
            while let Some(row) = merge.peek() {
                writer.push(row)?;
                merge.advance()?;
            }
            let run = writer.finish()?;
            memory.record_spill(0, run.iter().map(|block| block.bytes).sum());
            runs.push(run);
        }
        runs.extend(rest);
    }
    Ok(runs)
}

struct Cursor {
    blocks: std::vec::IntoIter<Block>,
    rows: RowBuffer,
    keys: Rows,
    position: usize,
}

pub(super) struct Merge {
    layout: Arc<RowLayout>,
    key_columns: Vec<usize>,
    converter: RowConverter,
    cursors: Vec<Cursor>,
    /// A binary min-heap of the runs that have rows left.
    heap: Vec<usize>,
}

impl Merge {
    pub fn new(layout: &Arc<RowLayout>, keys: &[SortKey], runs: Vec<Vec<Block>>) -> Result<Self> {
        let field = |key: &SortKey| {
            let column = comparable(&new_empty_array(&layout.types()[key.column]))?;
            Ok(SortField::new_with_options(column.data_type().clone(), key.options))
        };
        let converter = RowConverter::new(keys.iter().map(field).collect::<Result<_>>()?)?;
        let cursor = |run: Vec<Block>| Cursor {
            blocks: run.into_iter(),
            rows: RowBuffer::new(layout),
            keys: converter.empty_rows(0, 0),
            position: 0,
        };
        let cursors = runs.into_iter().map(cursor).collect();
        let key_columns = keys.iter().map(|key| key.column).collect();
        let mut merge = Self { layout: layout.clone(), key_columns, converter, cursors, heap: Vec::new() };
        for run in 0..merge.cursors.len() {
            if merge.load(run)? {
                merge.heap.push(run);
            }
        }
        (0..merge.heap.len()).rev().for_each(|node| merge.sift_down(node));
        Ok(merge)
    }

    /// Moves a run on to its next block, if it has one.
    fn load(&mut self, run: usize) -> Result<bool> {
        let cursor = &mut self.cursors[run];
        cursor.rows.clear();
        cursor.keys = self.converter.empty_rows(0, 0);
        cursor.position = 0;
        let Some(block) = cursor.blocks.next() else { return Ok(false) };
        cursor.rows.push_block(&block)?;
        let keys = cursor.rows.unpack_range(0..block.rows, &self.key_columns)?;
        let keys: Vec<_> = keys.columns.into_iter().map(|key| comparable(&key)).collect::<Result<_>>()?;
        self.converter.append(&mut cursor.keys, &keys)?;
        Ok(true)
    }

    fn precedes(&self, left: usize, right: usize) -> bool {
        let key = |run: usize| self.cursors[run].keys.row(self.cursors[run].position);
        key(left).cmp(&key(right)).then(left.cmp(&right)).is_lt()
    }

    fn sift_down(&mut self, mut node: usize) {
        while let Some(&left) = self.heap.get(2 * node + 1) {
            let right_is_less = self.heap.get(2 * node + 2).is_some_and(|&right| self.precedes(right, left));
            let child = 2 * node + 1 + usize::from(right_is_less);
            if self.precedes(self.heap[node], self.heap[child]) {
                return;
            }
            self.heap.swap(node, child);
            node = child;
        }
    }

    fn peek(&self) -> Option<&[u8]> {
        let cursor = &self.cursors[*self.heap.first()?];
        Some(cursor.rows.row(cursor.position))
    }

    fn advance(&mut self) -> Result<()> {
        let run = self.heap[0];
        self.cursors[run].position += 1;
        if self.cursors[run].position == self.cursors[run].rows.len() && !self.load(run)? {
            self.heap.swap_remove(0);
        }
        self.sift_down(0);
        Ok(())
    }

    pub fn next_batch(&mut self, columns: &[usize]) -> Result<Option<Batch>> {
        let (mut packed, mut rows) = (Vec::new(), 0);
        while let Some(row) = self.peek()
            && (rows == 0 || (rows < BATCH_ROWS && packed.len() + row.len() <= BATCH_BYTES))
        {
            packed.extend_from_slice(row);
            rows += 1;
            self.advance()?;
        }
        let mut buffer = RowBuffer::new(&self.layout);
        buffer.push_packed(packed);
        (rows > 0).then(|| buffer.unpack_range(0..rows, columns)).transpose()
    }
}
