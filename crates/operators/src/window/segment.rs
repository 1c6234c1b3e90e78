//! Whole window partitions, in memory or spilled, and cursors that read them by row number.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use spillgate_spill::rows::{RowBuffer, RowLayout};
use spillgate_spill::{Batch, BlockWriter, Reservation, Result};

/// A frame that straddles two parts reads both for each row.
const CACHED_PARTS: usize = 3;

pub(super) struct Segment {
    layout: Arc<RowLayout>,
    /// The first parts, one to a block, once there has been a spill.
    spilled: Option<BlockWriter>,
    held: Vec<Batch>,
    held_bytes: usize,
    /// The first row of each part, and then the number of rows.
    starts: Vec<usize>,
    pub partition_starts: BooleanBufferBuilder,
    pub peer_starts: BooleanBufferBuilder,
}

impl Segment {
    pub fn new(layout: &Arc<RowLayout>) -> Self {
        let (partition_starts, peer_starts) = (BooleanBufferBuilder::new(0), BooleanBufferBuilder::new(0));
        Self {
            layout: layout.clone(),
            spilled: None,
            held: Vec::new(),
            held_bytes: 0,
            starts: vec![0],
            partition_starts,
            peer_starts,
        }
    }

    /// Forgets the rows so far, and holds just `batch`, whose rows are numbered on from them.
    pub fn advance(&mut self, batch: &Batch) -> Range<usize> {
        self.starts = vec![self.rows(), self.rows() + batch.rows];
        self.held = vec![batch.clone()];
        self.rows_of(0)
    }

    pub fn rows(&self) -> usize {
        self.starts[self.parts()]
    }

    pub fn parts(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn rows_of(&self, part: usize) -> Range<usize> {
        self.starts[part]..self.starts[part + 1]
    }

    pub fn push(
        &mut self,
        batch: &Batch,
        partitions: &BooleanBuffer,
        peers: &BooleanBuffer,
        rows: Range<usize>,
        memory: &mut Reservation,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.partition_starts.append_buffer(&partitions.slice(rows.start, rows.len()));
        self.peer_starts.append_buffer(&peers.slice(rows.start, rows.len()));
        self.starts.push(self.rows() + rows.len());
        let part = batch.slice(rows);
        self.held_bytes += part.bytes();
        self.held.push(part);
        let marks = self.rows() / 2;
        if memory.fits(self.held_bytes + marks)? {
            return Ok(());
        }
        let writer = self.spilled.get_or_insert_with(|| BlockWriter::new(memory.task().spill_store()));
        let written =
            self.held.drain(..).map(|part| writer.write_batch(&self.layout, &part)).sum::<Result<usize>>()?;
        memory.record_spill(std::mem::take(&mut self.held_bytes), written);
        memory.require(marks, "marking the rows of one partition")
    }

    /// The given columns of a part, or all of them.
    pub fn read(&self, part: usize, columns: Option<&[usize]>) -> Result<Batch> {
        let blocks = self.spilled.as_ref().map_or(&[][..], BlockWriter::blocks);
        let all: Vec<usize> = (0..self.layout.types().len()).collect();
        let columns = columns.unwrap_or(&all);
        match blocks.get(part) {
            Some(block) => RowBuffer::load(&self.layout, std::slice::from_ref(block))?
                .unpack_range(0..block.rows, columns),
            None => Ok(self.held[part - blocks.len()].select(columns)),
        }
    }
}

/// Reads some columns of a segment, near where it last read.
pub(super) struct Cursor<'a> {
    segment: &'a RefCell<Segment>,
    columns: Vec<usize>,
    /// The most recently used is last.
    cache: Vec<(Range<usize>, Batch)>,
}

impl<'a> Cursor<'a> {
    pub fn new(segment: &'a RefCell<Segment>, columns: &[usize]) -> Self {
        Self { segment, columns: columns.to_vec(), cache: Vec::new() }
    }

    /// The part that holds `row`: its rows and its columns.
    pub fn part_at(&mut self, row: usize) -> Result<(Range<usize>, &[ArrayRef])> {
        match self.cache.iter().rposition(|(rows, _)| rows.contains(&row)) {
            Some(cached) => self.cache[cached..].rotate_left(1),
            None => {
                let segment = self.segment.borrow();
                let part = segment.starts.partition_point(|&start| start <= row) - 1;
                self.cache.drain(..self.cache.len().saturating_sub(CACHED_PARTS - 1));
                self.cache.push((segment.rows_of(part), segment.read(part, Some(&self.columns))?));
            }
        }
        let (rows, batch) = self.cache.last().expect("just cached");
        Ok((rows.clone(), &batch.columns))
    }

    /// The first column's value at each of `rows`, or null for `None`.
    pub fn gather(&mut self, mut rows: &[Option<usize>]) -> Result<ArrayRef> {
        let mut pieces = Vec::new();
        while let Some(&row) = rows.iter().flatten().next() {
            let (part, columns) = self.part_at(row)?;
            let inside = rows.iter().take_while(|row| row.is_none_or(|row| part.contains(&row))).count();
            let indices: UInt32Array =
                rows[..inside].iter().map(|row| row.map(|row| (row - part.start) as u32)).collect();
            pieces.push(take(&columns[0], &indices, None)?);
            rows = &rows[inside..];
        }
        if !rows.is_empty() {
            pieces.push(new_null_array(&self.segment.borrow().layout.types()[self.columns[0]], rows.len()));
        }
        Ok(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    }
}
