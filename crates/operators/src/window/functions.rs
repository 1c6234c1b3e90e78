//! The window functions: ranks, values at an offset, and aggregates over a frame.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Float64Array, Int64Array};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::DataType;
use spillgate_spill::sort::SortKey;
use spillgate_spill::{Batch, Result};

use super::fold::{FoldFrames, Folder, FrameAccumulator, Numeric};
use super::frames::{Bound, Frame, FrameFinder, Rows};
use super::segment::{Cursor, Segment};

pub type MakeAccumulator = Box<dyn Fn() -> Result<Box<dyn FrameAccumulator>> + Send + Sync>;

/// Ranks and counts come out as `Int64`.
pub enum Function {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(usize),
    /// `lead`, or `lag` for a negative offset.
    Offset {
        value: usize,
        offset: i64,
        default: Option<usize>,
        ignore_nulls: bool,
    },
    /// The nth row of the frame, from 1, or from its end if negative.
    Nth {
        value: usize,
        n: i64,
        frame: Frame,
        ignore_nulls: bool,
    },
    Numeric {
        kind: Numeric,
        value: usize,
        result: DataType,
        frame: Frame,
    },
    Aggregate {
        make: MakeAccumulator,
        inputs: Vec<usize>,
        frame: Frame,
    },
}

impl Function {
    fn frame(&self) -> Option<Frame> {
        match self {
            Self::Nth { frame, .. } | Self::Numeric { frame, .. } | Self::Aggregate { frame, .. } => {
                Some(*frame)
            }
            _ => None,
        }
    }

    /// Whether a row's result needs nothing but the rows up to it, folded as they pass.
    pub(super) fn is_running(&self) -> bool {
        match self {
            Self::RowNumber | Self::Rank | Self::DenseRank => true,
            Self::Numeric { frame, .. } | Self::Aggregate { frame, .. } => {
                *frame == Frame { start: Bound::Unbounded, end: Bound::Rows(0) }
            }
            _ => false,
        }
    }

    pub(super) fn needs_peers(&self) -> bool {
        matches!(self, Self::Rank | Self::DenseRank | Self::PercentRank | Self::CumeDist)
            || self.frame().is_some_and(|frame| frame.start == Bound::Peers || frame.end == Bound::Peers)
    }
}

/// Which rows of a segment hold a value, with counts that make skipping nulls quick.
struct Present {
    words: Vec<u64>,
    /// The values before each word.
    before: Vec<usize>,
}

impl Present {
    fn new(segment: &Segment, column: usize) -> Result<Self> {
        let mut words = vec![0u64; segment.rows() / 64 + 1];
        for part in 0..segment.parts() {
            let nulls = segment.read(part, Some(&[column]))?.columns[0].logical_nulls();
            for (_, row) in segment
                .rows_of(part)
                .enumerate()
                .filter(|(at, _)| nulls.as_ref().is_none_or(|n| n.is_valid(*at)))
            {
                words[row / 64] |= 1 << (row % 64);
            }
        }
        let before =
            words.iter().scan(0, |sum, word| Some(std::mem::replace(sum, *sum + word.count_ones() as usize)));
        Ok(Self { before: before.collect(), words })
    }

    fn count_before(&self, row: usize) -> usize {
        self.before[row / 64] + (self.words[row / 64] & ((1 << (row % 64)) - 1)).count_ones() as usize
    }

    fn row_of(&self, value: usize) -> usize {
        let word = self.before.partition_point(|&before| before <= value) - 1;
        word * 64
            + (self.before[word]..value).fold(self.words[word], |bits, _| bits & (bits - 1)).trailing_zeros()
                as usize
    }
}

/// The nth of `rows` from 1, or from the end if negative, counting only `present` ones if given.
fn nth(rows: Range<usize>, n: i64, present: Option<&Present>) -> Option<usize> {
    let mut counted = present
        .map_or(rows.clone(), |present| present.count_before(rows.start)..present.count_before(rows.end));
    let skipped = n.unsigned_abs() as usize - 1;
    let found = if n > 0 { counted.nth(skipped) } else { counted.nth_back(skipped) }?;
    Some(present.map_or(found, |present| present.row_of(found)))
}

/// One function's progress through one segment.
pub(super) struct Evaluator<'a> {
    function: &'a Function,
    frames: Option<FrameFinder<'a>>,
    values: Option<Cursor<'a>>,
    present: Option<Present>,
    folder: Option<Box<dyn FoldFrames + 'a>>,
    dense_rank: i64,
}

impl<'a> Evaluator<'a> {
    pub fn new(function: &'a Function, order_by: &[SortKey], segment: &'a RefCell<Segment>) -> Result<Self> {
        let frames = function.frame().map(|frame| FrameFinder::new(frame, order_by, segment));
        let mut this = Self { function, frames, values: None, present: None, folder: None, dense_rank: 0 };
        match function {
            Function::Offset { value, ignore_nulls, .. } | Function::Nth { value, ignore_nulls, .. } => {
                this.values = Some(Cursor::new(segment, &[*value]));
                this.present = ignore_nulls.then(|| Present::new(&segment.borrow(), *value)).transpose()?;
            }
            Function::Numeric { kind, value, result, .. } => {
                this.folder = Some(kind.over(*value, result, segment))
            }
            Function::Aggregate { make, inputs, .. } => {
                this.folder = Some(Box::new(Folder::new(make()?, inputs, segment)))
            }
            _ => {}
        }
        Ok(this)
    }

    pub fn evaluate(&mut self, batch: &Batch, rows: &Rows) -> Result<ArrayRef> {
        fn integers(values: impl Iterator<Item = usize>) -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(values.map(|value| value as i64)))
        }
        fn ratios(pairs: impl Iterator<Item = (usize, usize)>) -> ArrayRef {
            Arc::new(Float64Array::from_iter_values(
                pairs.map(|(part, whole)| part as f64 / whole.max(1) as f64),
            ))
        }
        let frames =
            self.frames.as_mut().map(|finder| finder.frames(batch, rows)).transpose()?.unwrap_or_default();
        let peers = || rows.peers.iter().zip(&rows.partitions);
        let present = self.present.as_ref();
        let mut gather = |sources: &[Option<usize>]| {
            self.values.as_mut().expect("the function reads a value").gather(sources)
        };
        Ok(match *self.function {
            Function::RowNumber => {
                integers(rows.numbered().map(|(row, partition)| row - partition.start + 1))
            }
            Function::Rank => integers(peers().map(|(peers, partition)| peers.start - partition.start + 1)),
            Function::DenseRank => {
                integers(rows.numbered().zip(&rows.peers).map(|((row, partition), peers)| {
                    self.dense_rank = if row == partition.start {
                        1
                    } else {
                        self.dense_rank + i64::from(row == peers.start)
                    };
                    self.dense_rank as usize
                }))
            }
            Function::PercentRank => {
                ratios(peers().map(|(peers, all)| (peers.start - all.start, all.len() - 1)))
            }
            Function::CumeDist => ratios(peers().map(|(peers, all)| (peers.end - all.start, all.len()))),
            Function::Ntile(tiles) => integers(rows.numbered().map(|(row, partition)| {
                // The first `larger` tiles hold one row more.
                let (size, larger, position) =
                    (partition.len() / tiles, partition.len() % tiles, row - partition.start);
                1 + if position < larger * (size + 1) {
                    position / (size + 1)
                } else {
                    (position - larger) / size
                }
            })),
            Function::Offset { offset, default, .. } => {
                let source = |(row, partition): (usize, &Range<usize>)| match offset {
                    0 => Some(row),
                    1.. => nth(row + 1..partition.end, offset, present),
                    _ => nth(partition.start..row, offset, present),
                };
                let sources: Vec<_> = rows.numbered().map(source).collect();
                let values = gather(&sources)?;
                match default {
                    Some(default) => {
                        let found: BooleanArray = sources.iter().map(Option::is_some).collect();
                        zip(&found, &values, &batch.columns[default])?
                    }
                    None => values,
                }
            }
            Function::Nth { n, .. } => {
                gather(&frames.into_iter().map(|frame| nth(frame, n, present)).collect::<Vec<_>>())?
            }
            Function::Numeric { .. } | Function::Aggregate { .. } => {
                self.folder.as_mut().expect("the function folds a frame").fold(&frames)?
            }
        })
    }
}
