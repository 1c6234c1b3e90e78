//! Window functions over rows that are sorted by partition and order.
//!
//! Rows collect in a segment until a partition ends. The segment spills if one partition outgrows memory.
//! Each function then reads it through cursors of its own, so any frame works at any size; only two bits
//! for each row, which mark where partitions and peer groups start, must stay in memory.

mod fold;
mod frames;
mod functions;
mod segment;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
pub use fold::{FrameAccumulator, Numeric};
pub use frames::{Bound, Frame};
pub use functions::Function;
use spillgate_spill::rows::RowLayout;
use spillgate_spill::sort::{SortKey, comparable};
use spillgate_spill::{Batch, Emit, Reservation, Result};

use self::frames::Edges;
use self::functions::Evaluator;
use self::segment::Segment;
use crate::aggregate::Feed;

pub struct Window {
    pub layout: Arc<RowLayout>,
    pub partition_by: Vec<usize>,
    pub order_by: Vec<SortKey>,
    pub functions: Vec<Function>,
}

impl Window {
    /// Emits each input row with a column added for each function.
    pub fn run(&self, feed: Feed, memory: &mut Reservation, emit: Emit) -> Result<()> {
        let order_by: Vec<usize> = self.order_by.iter().map(|key| key.column).collect();
        let needs_peers = self.functions.iter().any(Function::needs_peers);
        let mut segment = Segment::new(&self.layout);
        let mut last_row: Option<Batch> = None;
        feed(&mut |batch| {
            if batch.rows == 0 {
                return Ok(());
            }
            let partitions = changes(last_row.as_ref(), &batch, &self.partition_by)?;
            let peers = if needs_peers {
                &partitions | &changes(last_row.as_ref(), &batch, &order_by)?
            } else {
                partitions.clone()
            };
            last_row = Some(batch.slice(batch.rows - 1..batch.rows));
            let mut open_from = 0;
            if let Some(last_start) = (0..batch.rows).rfind(|&row| partitions.value(row)) {
                segment.push(&batch, &partitions, &peers, 0..last_start, memory)?;
                self.evaluate(std::mem::replace(&mut segment, Segment::new(&self.layout)), memory, emit)?;
                open_from = last_start;
            }
            segment.push(&batch, &partitions, &peers, open_from..batch.rows, memory)
        })?;
        self.evaluate(segment, memory, emit)
    }

    fn evaluate(&self, segment: Segment, memory: &mut Reservation, emit: Emit) -> Result<()> {
        if segment.rows() == 0 {
            return Ok(());
        }
        let evaluators =
            self.functions.iter().map(|function| Evaluator::new(function, &self.order_by, &segment));
        let mut evaluators: Vec<Evaluator> = evaluators.collect::<Result<_>>()?;
        let (mut partitions, mut peers) =
            (Edges::new(&segment.partition_starts), Edges::new(&segment.peer_starts));
        let needs_peers = self.functions.iter().any(Function::needs_peers);
        for part in 0..segment.parts() {
            memory.task().check()?;
            let (rows, mut batch) = (segment.rows_of(part), segment.read(part, None)?);
            let peers = if needs_peers { peers.around(rows.clone()) } else { Vec::new() };
            let rows = frames::Rows { partitions: partitions.around(rows.clone()), peers, first: rows.start };
            let results: Vec<ArrayRef> =
                evaluators.iter_mut().map(|e| e.evaluate(&batch, &rows)).collect::<Result<_>>()?;
            batch.columns.extend(results);
            emit(batch)?;
        }
        memory.free();
        Ok(())
    }
}

/// Which rows differ from the row before in any of `columns`. The very first row does.
fn changes(before: Option<&Batch>, batch: &Batch, columns: &[usize]) -> Result<BooleanBuffer> {
    let mut first = before.is_none();
    let mut later = BooleanBuffer::new_unset(batch.rows - 1);
    for &column in columns {
        let key = comparable(&batch.columns[column])?;
        later = &later | distinct(&key.slice(0, batch.rows - 1), &key.slice(1, batch.rows - 1))?.values();
        if let Some(before) = before {
            first |= distinct(&comparable(&before.columns[column])?, &key.slice(0, 1))?.value(0);
        }
    }
    let mut changes = arrow::array::BooleanBufferBuilder::new(batch.rows);
    changes.append(first);
    changes.append_buffer(&later);
    Ok(changes.finish())
}
