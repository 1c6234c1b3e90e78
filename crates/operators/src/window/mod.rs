//! Window functions over rows that are sorted by partition and order.
//!
//! Ranks and running aggregates are computed as the rows pass. For any other function, rows collect in a
//! segment until a partition ends, and the segment spills if one partition outgrows memory. Each function
//! then reads it through cursors of its own, so any frame works at any size; only two bits for each row,
//! which mark where partitions and peer groups start, must stay in memory.

mod fold;
mod frames;
mod functions;
mod segment;
mod set;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
pub use fold::{FrameAccumulator, Numeric};
pub use frames::{Bound, Frame};
pub use functions::Function;
pub use set::FrameSet;
use spillgate_spill::rows::RowLayout;
use spillgate_spill::sort::{SortKey, comparable};
use spillgate_spill::{Batch, Emit, Pace, Reservation, Result};

use self::frames::{Edges, Rows};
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
        if self.functions.iter().all(Function::is_running) && !memory.task().forces_spill() {
            return self.stream(feed, emit);
        }
        let (mut segment, mut pace) = (Segment::new(&self.layout), Pace::default());
        self.each_marked(feed, &mut |batch, partitions, peers| {
            let mut open_from = 0;
            if let Some(last_start) = (0..batch.rows).rfind(|&row| partitions.value(row)) {
                segment.push(&batch, partitions, peers, 0..last_start, memory)?;
                self.evaluate(
                    std::mem::replace(&mut segment, Segment::new(&self.layout)),
                    &mut pace,
                    memory,
                    emit,
                )?;
                open_from = last_start;
            }
            segment.push(&batch, partitions, peers, open_from..batch.rows, memory)
        })?;
        self.evaluate(segment, &mut pace, memory, emit)
    }

    fn needs_peers(&self) -> bool {
        self.functions.iter().any(Function::needs_peers)
    }

    /// Visits each batch with the rows at which partitions start, and those at which peer groups do.
    fn each_marked(
        &self,
        feed: Feed,
        visit: &mut dyn FnMut(Batch, &BooleanBuffer, &BooleanBuffer) -> Result<()>,
    ) -> Result<()> {
        let order_by: Vec<usize> = self.order_by.iter().map(|key| key.column).collect();
        let mut last_row: Option<Batch> = None;
        feed(&mut |batch| {
            if batch.rows == 0 {
                return Ok(());
            }
            let partitions = changes(last_row.as_ref(), &batch, &self.partition_by)?;
            let peers = match self.needs_peers() {
                true => &partitions | &changes(last_row.as_ref(), &batch, &order_by)?,
                false => partitions.clone(),
            };
            last_row = Some(batch.slice(batch.rows - 1..batch.rows));
            visit(batch, &partitions, &peers)
        })
    }

    fn evaluators<'a>(&'a self, segment: &'a RefCell<Segment>) -> Result<Vec<Evaluator<'a>>> {
        self.functions.iter().map(|function| Evaluator::new(function, &self.order_by, segment)).collect()
    }

    fn stream(&self, feed: Feed, emit: Emit) -> Result<()> {
        let segment = RefCell::new(Segment::new(&self.layout));
        let mut evaluators = self.evaluators(&segment)?;
        let (mut partition_start, mut peer_start, mut pace) = (0, 0, Pace::default());
        self.each_marked(feed, &mut |batch, partitions, peers| {
            let rows = segment.borrow_mut().advance(&batch);
            let peers = if self.needs_peers() {
                runs_so_far(peers, rows.clone(), &mut peer_start)
            } else {
                Vec::new()
            };
            let rows = Rows {
                first: rows.start,
                partitions: runs_so_far(partitions, rows, &mut partition_start),
                peers,
            };
            emit_with_results(&batch, &rows, &mut evaluators, &mut pace, emit)
        })
    }

    fn evaluate(
        &self,
        segment: Segment,
        pace: &mut Pace,
        memory: &mut Reservation,
        emit: Emit,
    ) -> Result<()> {
        if segment.rows() == 0 {
            return Ok(());
        }
        let shared = RefCell::new(segment);
        let (mut evaluators, segment) = (self.evaluators(&shared)?, shared.borrow());
        let (mut partitions, mut peers) =
            (Edges::new(&segment.partition_starts), Edges::new(&segment.peer_starts));
        for part in 0..segment.parts() {
            memory.task().check()?;
            let rows = segment.rows_of(part);
            let peers = if self.needs_peers() { peers.around(rows.clone()) } else { Vec::new() };
            let rows = Rows { first: rows.start, partitions: partitions.around(rows), peers };
            emit_with_results(&segment.read(part, None)?, &rows, &mut evaluators, pace, emit)?;
        }
        memory.free();
        Ok(())
    }
}

fn emit_with_results(
    batch: &Batch,
    rows: &Rows,
    evaluators: &mut [Evaluator],
    pace: &mut Pace,
    emit: Emit,
) -> Result<()> {
    pace.each(batch.rows, |step| {
        let part = (step.len() < batch.rows).then(|| rows.slice(step.clone()));
        let (input, rows) = (batch.slice(step), part.as_ref().unwrap_or(rows));
        let results = evaluators.iter_mut().map(|evaluator| evaluator.evaluate(&input, rows));
        let results = Batch::new(results.collect::<Result<_>>()?, input.rows);
        let bytes = results.bytes();
        emit(input.beside(results)).map(|()| bytes)
    })
}

/// For each of `rows`, its run as far as that row. `start` is where the open run started.
fn runs_so_far(starts: &BooleanBuffer, rows: Range<usize>, start: &mut usize) -> Vec<Range<usize>> {
    let run = |(row, is_start): (usize, bool)| {
        *start = std::hint::select_unpredictable(is_start, row, *start);
        *start..row + 1
    };
    rows.zip(starts).map(run).collect()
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
