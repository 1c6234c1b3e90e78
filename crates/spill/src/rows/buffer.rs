//! Packed rows in memory, addressed by number.

use std::ops::Range;
use std::sync::Arc;

use super::RowLayout;
use crate::{BATCH_BYTES, BATCH_ROWS, Batch, Block, Emit, Result, prefetch};

pub struct RowBuffer {
    layout: Arc<RowLayout>,
    /// Never changed once pushed, so the addresses in `rows` stay valid.
    chunks: Vec<Vec<u8>>,
    rows: Vec<*mut u8>,
    row_bytes: usize,
}

// SAFETY: the addresses point into `chunks`, which the buffer owns and only reads.
unsafe impl Send for RowBuffer {}
// SAFETY: as above.
unsafe impl Sync for RowBuffer {}

impl RowBuffer {
    /// What a row costs beyond its bytes.
    pub const ROW_OVERHEAD: usize = size_of::<*mut u8>();

    pub fn new(layout: &Arc<RowLayout>) -> Self {
        Self { layout: layout.clone(), chunks: Vec::new(), rows: Vec::new(), row_bytes: 0 }
    }

    /// `blocks` must have been written with `layout`.
    pub fn load(layout: &Arc<RowLayout>, blocks: &[Block]) -> Result<Self> {
        let mut buffer = Self::new(layout);
        buffer.rows.reserve_exact(blocks.iter().map(|block| block.rows).sum());
        blocks.iter().try_for_each(|block| buffer.push_block(block))?;
        Ok(buffer)
    }

    pub fn layout(&self) -> &Arc<RowLayout> {
        &self.layout
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.chunks.clear();
        self.row_bytes = 0;
    }

    pub fn push_batch(&mut self, batch: &Batch) -> Result<()> {
        let packed = self.layout.prepare(batch)?.to_bytes();
        self.push_packed(packed);
        Ok(())
    }

    /// `block` must have been written with this buffer's layout.
    pub fn push_block(&mut self, block: &Block) -> Result<()> {
        self.push_packed(block.read()?);
        Ok(())
    }

    pub(crate) fn push_packed(&mut self, packed: Vec<u8>) {
        self.layout.find_rows(&packed, &mut self.rows);
        self.row_bytes += packed.len();
        self.chunks.push(packed);
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[u8] {
        let start = self.rows[row];
        // SAFETY: `start` is the address of a whole row in one of `chunks`.
        unsafe { std::slice::from_raw_parts(start, self.layout.row_len(start)) }
    }

    pub fn unpack_range(&self, rows: Range<usize>, columns: &[usize]) -> Result<Batch> {
        // SAFETY: `self.rows` holds the addresses of whole rows of the layout.
        unsafe { self.layout.unpack(&self.rows[rows], columns) }
    }

    pub fn unpack_rows(&self, rows: &[u32], columns: &[usize]) -> Result<Batch> {
        self.unpack_places(&self.places(rows), columns)
    }

    /// Unpacks as many of `rows`, from the first, as make one batch.
    pub fn unpack_next(&self, rows: &[u32], columns: &[usize]) -> Result<Batch> {
        let places = self.places(&rows[..rows.len().min(BATCH_ROWS)]);
        self.unpack_places(&places[..self.batch_len(&places)], columns)
    }

    pub fn emit_all(&self, emit: Emit) -> Result<()> {
        let columns: Vec<usize> = (0..self.layout.types().len()).collect();
        let mut rest = self.rows.as_slice();
        while !rest.is_empty() {
            let (batch, later) = rest.split_at(self.batch_len(&rest[..rest.len().min(2 * BATCH_ROWS)]));
            emit(self.unpack_places(batch, &columns)?)?;
            rest = later;
        }
        Ok(())
    }

    fn places(&self, rows: &[u32]) -> Vec<*mut u8> {
        let places: Vec<_> = rows.iter().map(|&row| self.rows[row as usize]).collect();
        let last_byte = (self.row_bytes / self.len().max(1)).saturating_sub(1).min(127);
        for &place in &places {
            prefetch(place);
            prefetch(place.wrapping_add(last_byte));
        }
        places
    }

    fn unpack_places(&self, places: &[*mut u8], columns: &[usize]) -> Result<Batch> {
        // SAFETY: every caller takes `places` from `self.rows`.
        unsafe { self.layout.unpack(places, columns) }
    }

    /// How many of `places` fit in a batch: at least one.
    fn batch_len(&self, places: &[*mut u8]) -> usize {
        if let Some(width) = self.layout.width() {
            return places.len().min(BATCH_BYTES.div_ceil(width));
        }
        let mut bytes = 0;
        let full = places.iter().position(|&place| {
            // SAFETY: every caller takes `places` from `self.rows`.
            bytes += unsafe { self.layout.row_len(place) };
            bytes > BATCH_BYTES
        });
        full.map_or(places.len(), |rows| rows.max(1))
    }
}
