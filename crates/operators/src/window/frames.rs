//! Finds each row's partition, peer group and frame, as ranges of row numbers in its segment.

use std::cell::RefCell;
use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::util::bit_iterator::BitIndexIterator;
use spillgate_spill::sort::{SortKey, comparable, comparator};
use spillgate_spill::{Batch, Result};

use super::segment::{Cursor, Segment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Unbounded,
    /// That many rows after the current one, or before it if negative.
    Rows(i64),
    /// The edge of the current row's peer group.
    Peers,
    /// The edge of the rows whose order key equals the value in this column of the current row.
    Value(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub start: Bound,
    pub end: Bound,
}

/// The rows of one part of a segment.
pub(super) struct Rows {
    pub first: usize,
    pub partitions: Vec<Range<usize>>,
    /// Empty if no function needs them.
    pub peers: Vec<Range<usize>>,
}

impl Rows {
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let peers = self.peers.get(rows.clone()).unwrap_or_default().to_vec();
        Self { first: self.first + rows.start, partitions: self.partitions[rows].to_vec(), peers }
    }
    pub fn numbered(&self) -> impl Iterator<Item = (usize, &Range<usize>)> {
        (self.first..).zip(&self.partitions)
    }
}

/// Walks the runs that the set bits of a bitmap start.
pub(super) struct Edges<'a> {
    starts: BitIndexIterator<'a>,
    rows: usize,
    run: Range<usize>,
}

impl<'a> Edges<'a> {
    pub fn new(starts: &'a BooleanBufferBuilder) -> Self {
        let mut edges = Self {
            starts: BitIndexIterator::new(starts.as_slice(), 0, starts.len()),
            rows: starts.len(),
            run: 0..0,
        };
        edges.starts.next();
        edges
    }

    /// The run around each of `rows`, which follow those of the last call.
    pub fn around(&mut self, rows: Range<usize>) -> Vec<Range<usize>> {
        let run_of = |row| {
            if row == self.run.end {
                self.run = row..self.starts.next().unwrap_or(self.rows);
            }
            self.run.clone()
        };
        rows.map(run_of).collect()
    }
}

pub(super) struct FrameFinder<'a> {
    frame: Frame,
    order: Option<SortKey>,
    /// For the start and the end: a cursor on the order key, and the row that it has reached.
    seekers: [(Cursor<'a>, usize); 2],
}

impl<'a> FrameFinder<'a> {
    pub fn new(frame: Frame, order_by: &[SortKey], segment: &'a RefCell<Segment>) -> Self {
        let order = order_by.first().copied();
        let seeker = || (Cursor::new(segment, order.map(|key| key.column).as_slice()), 0);
        Self { frame, order, seekers: [seeker(), seeker()] }
    }

    /// Neither edge of the frames ever moves back.
    pub fn frames(&mut self, batch: &Batch, rows: &Rows) -> Result<Vec<Range<usize>>> {
        let (starts, ends) =
            (self.edge(self.frame.start, false, batch, rows)?, self.edge(self.frame.end, true, batch, rows)?);
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect())
    }

    fn edge(&mut self, bound: Bound, is_end: bool, batch: &Batch, rows: &Rows) -> Result<Vec<usize>> {
        let side = |run: &Range<usize>| if is_end { run.end } else { run.start };
        Ok(match bound {
            Bound::Unbounded => rows.partitions.iter().map(side).collect(),
            Bound::Peers => rows.peers.iter().map(side).collect(),
            Bound::Rows(offset) => {
                let shifted = |row: usize| (row + usize::from(is_end)).saturating_add_signed(offset as isize);
                rows.numbered()
                    .map(|(row, partition)| shifted(row).clamp(partition.start, partition.end))
                    .collect()
            }
            Bound::Value(column) => self.seek(column, is_end, batch, rows)?,
        })
    }

    fn seek(&mut self, column: usize, is_end: bool, batch: &Batch, rows: &Rows) -> Result<Vec<usize>> {
        let options = [self.order.expect("a range with an offset has an order key").options];
        let targets = [comparable(&batch.columns[column])?];
        let (cursor, position) = &mut self.seekers[usize::from(is_end)];
        let mut loaded = None;
        let mut edges = Vec::with_capacity(batch.rows);
        for (row, partition) in rows.partitions.iter().enumerate() {
            *position = partition.start.max(*position);
            while *position < partition.end {
                let (part, compare) =
                    match loaded.take().filter(|(part, _): &(Range<usize>, _)| part.contains(position)) {
                        Some(current) => loaded.insert(current),
                        None => {
                            let (part, keys) = cursor.part_at(*position)?;
                            loaded.insert((
                                part,
                                comparator(
                                    &[comparable(&arrow::compute::cast(
                                        &keys[0],
                                        batch.columns[column].data_type(),
                                    )?)?],
                                    &targets,
                                    &options,
                                )?,
                            ))
                        }
                    };
                let order = compare(*position - part.start, row);
                if order.is_gt() || (order.is_eq() && !is_end) {
                    break;
                }
                *position += 1;
            }
            edges.push(*position);
        }
        Ok(edges)
    }
}
