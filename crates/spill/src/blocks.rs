//! Blocks: checksummed runs of packed rows in a store. Shuffles, spills, caches and results are all blocks.

use std::sync::Arc;

use crate::rows::{RowBuffer, RowLayout};
use crate::{Batch, Emit, Result, Store};

#[derive(Clone)]
pub struct Block {
    pub(crate) store: Arc<Store>,
    pub(crate) offset: u64,
    pub(crate) checksum: u32,
    /// Its size in the store, which is less than `bytes` if it is compressed.
    pub stored: usize,
    pub bytes: usize,
    pub rows: usize,
}

impl Block {
    pub(crate) fn read(&self) -> Result<Vec<u8>> {
        let bytes = self.store.read(self.offset, self.stored)?;
        if crc32fast::hash(&bytes) != self.checksum {
            return Err(self.store.corrupt("a block's checksum does not match"));
        }
        if self.stored == self.bytes {
            return Ok(bytes);
        }
        let rows =
            lz4_flex::block::decompress(&bytes, self.bytes).ok().filter(|rows| rows.len() == self.bytes);
        rows.ok_or_else(|| self.store.corrupt("a block does not decompress"))
    }
}

/// The rows in LZ4, if that is smaller.
pub(crate) fn compressed(rows: &[u8]) -> Option<Vec<u8>> {
    let mut smaller = Some(lz4_flex::block::compress(rows)).filter(|smaller| smaller.len() < rows.len())?;
    smaller.shrink_to_fit();
    Some(smaller)
}

/// Emits the rows of `blocks` in order, holding about one batch at a time.
pub fn read_blocks(layout: &Arc<RowLayout>, blocks: &[Block], emit: Emit) -> Result<()> {
    let mut buffer = RowBuffer::new(layout);
    for block in blocks {
        buffer.push_block(block)?;
        if buffer.len() >= crate::BATCH_ROWS / 2 || buffer.row_bytes() >= crate::BATCH_BYTES / 2 {
            buffer.emit_all(emit)?;
            buffer.clear();
        }
    }
    buffer.emit_all(emit)
}

/// Writes rows as a sequence of blocks in one store.
pub struct BlockWriter {
    store: Arc<Store>,
    blocks: Vec<Block>,
}

impl BlockWriter {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, blocks: Vec::new() }
    }

    /// Writes the batch as one block, and returns its size.
    pub fn write_batch(&mut self, layout: &RowLayout, batch: &Batch) -> Result<usize> {
        let packed = layout.prepare(batch)?.to_bytes();
        self.write_packed(&packed, batch.rows)?;
        Ok(packed.len())
    }

    pub(crate) fn write_packed(&mut self, packed: &[u8], rows: usize) -> Result<()> {
        if rows > 0 {
            let (offset, checksum) = (self.store.append(&[packed])?, crc32fast::hash(packed));
            self.blocks.push(Block {
                store: self.store.clone(),
                offset,
                checksum,
                stored: packed.len(),
                bytes: packed.len(),
                rows,
            });
        }
        Ok(())
    }

    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    pub fn finish(self) -> Vec<Block> {
        self.store.seal();
        self.blocks
    }
}
