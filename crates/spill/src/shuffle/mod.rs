//! The shuffle: each map task writes one data file and one index; a reduce task reads its slice of each.
//!
//! A bucket is a reduce partition, or a slice of one that is small enough to process in memory.

mod output;
mod writer;

use std::ops::Range;
use std::sync::Arc;

pub use output::MapOutput;
use serde::{Deserialize, Serialize};
pub use writer::ShuffleWriter;

use crate::rows::RowLayout;
use crate::{Block, Error, Result};

pub const ALL_MAPS: Range<usize> = 0..usize::MAX;

/// The bytes and rows in each bucket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BucketSizes(Vec<(usize, usize)>);

impl BucketSizes {
    /// `bytes` and `rows`, spread evenly.
    pub fn even(buckets: usize, bytes: usize, rows: usize) -> Self {
        Self(vec![(bytes.div_ceil(buckets), rows.div_ceil(buckets)); buckets])
    }

    pub fn add(&mut self, other: &Self) {
        for (total, size) in self.0.iter_mut().zip(&other.0) {
            *total = (total.0 + size.0, total.1 + size.1);
        }
    }
}

/// What the map tasks of one stage wrote, wherever it lies.
pub trait MapOutputs: Send + Sync {
    /// The blocks of some buckets, map task by map task. `maps` may reach past the last.
    fn blocks(&self, maps: Range<usize>, buckets: Range<usize>) -> Result<Vec<Block>>;

    /// Tells that all the blocks of some buckets will soon be asked for.
    fn expect(&self, _buckets: Range<usize>) {}

    /// The error for damage that cannot be traced to one map task.
    fn corrupt(&self, reason: &'static str) -> Error {
        Error::CorruptBlock { name: "of a shuffle index".to_owned(), reason }
    }
}

/// The outputs of this process's tasks. A task that wrote no rows has none.
impl MapOutputs for Vec<Option<MapOutput>> {
    fn blocks(&self, maps: Range<usize>, buckets: Range<usize>) -> Result<Vec<Block>> {
        let mut blocks = Vec::new();
        for output in self.iter().take(maps.end).skip(maps.start).flatten() {
            let entries = output.entries(buckets.clone())?;
            blocks.extend(entries.into_iter().map(|entry| Block::new(output.data().clone(), entry)));
        }
        Ok(blocks)
    }
}

pub struct Shuffle {
    layout: Arc<RowLayout>,
    sizes: BucketSizes,
    outputs: Arc<dyn MapOutputs>,
}

impl Shuffle {
    /// `sizes` is the sum of what the map tasks measured.
    pub fn new(layout: &Arc<RowLayout>, sizes: BucketSizes, outputs: Arc<dyn MapOutputs>) -> Self {
        Self { layout: layout.clone(), sizes, outputs }
    }

    pub fn layout(&self) -> &Arc<RowLayout> {
        &self.layout
    }

    pub fn buckets(&self) -> usize {
        self.sizes.0.len()
    }

    pub fn bytes(&self, buckets: Range<usize>) -> usize {
        self.sizes.0[buckets].iter().map(|size| size.0).sum()
    }

    pub fn rows(&self, buckets: Range<usize>) -> usize {
        self.sizes.0[buckets].iter().map(|size| size.1).sum()
    }

    /// Lets blocks that lie elsewhere start on their way.
    pub fn expect(&self, buckets: Range<usize>) {
        if self.rows(buckets.clone()) > 0 {
            self.outputs.expect(buckets);
        }
    }

    /// The blocks of the given buckets, checked against the sizes that were measured.
    pub fn blocks(&self, buckets: Range<usize>) -> Result<Vec<Block>> {
        if self.rows(buckets.clone()) == 0 {
            return Ok(Vec::new());
        }
        let blocks = self.outputs.blocks(ALL_MAPS, buckets.clone())?;
        let found = blocks.iter().fold((0, 0), |sum, block| (sum.0 + block.bytes, sum.1 + block.rows));
        if found != (self.bytes(buckets.clone()), self.rows(buckets)) {
            return Err(self.outputs.corrupt("it does not list the rows that were written"));
        }
        Ok(blocks)
    }
}
