//! A filter on one join key, made from the small side and applied to the other before it is shuffled.
//!
//! It is a bitmap: exact while the keys' range is narrow, and otherwise of their hashes, which lets a few
//! absent keys through and never stops one that is present.

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use spillgate_spill::Result;

use super::KeySummary;
use super::table::integers;

const MAX_BITS: usize = 1 << 26;
const HASHED_BITS_PER_KEY: usize = 16;

/// What a filter will be, before it takes any memory.
#[derive(Clone, Copy)]
pub struct FilterShape {
    min: i64,
    span: u64,
    /// The shift that turns a hash into a position, unless the key itself is the position.
    hash_shift: Option<u32>,
    words: usize,
}

pub struct KeyFilter {
    shape: FilterShape,
    words: Vec<u64>,
}

impl FilterShape {
    /// For `rows` keys, if they are integers and few enough.
    pub fn new(summary: KeySummary, rows: usize) -> Option<Self> {
        let (min, max) = summary.range?;
        let hashed = (rows * HASHED_BITS_PER_KEY).next_power_of_two().max(64);
        let (bits, hash_shift) = match summary.span() {
            Some(span) if span <= MAX_BITS => (span, None),
            _ if hashed <= MAX_BITS => (hashed, Some(u64::BITS - hashed.ilog2())),
            _ => return None,
        };
        Some(Self { min, span: max.abs_diff(min), hash_shift, words: bits.div_ceil(64) })
    }

    pub fn memory(&self) -> usize {
        self.words * size_of::<u64>()
    }

    pub fn range(&self) -> (i64, i64) {
        (self.min, self.min.wrapping_add_unsigned(self.span))
    }

    #[inline(always)]
    fn position(&self, key: i64) -> usize {
        let offset = (key.wrapping_sub(self.min) as u64).min(self.span);
        self.hash_shift.map_or(offset, |shift| offset.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift) as usize
    }
}

impl KeyFilter {
    pub fn new(shape: FilterShape) -> Self {
        Self { shape, words: vec![0; shape.words] }
    }

    pub fn insert(&mut self, key: &ArrayRef) -> Result<()> {
        for (_, &value) in integers(key)?.iter().flatten().enumerate().filter(|(row, _)| key.is_valid(*row)) {
            let position = self.shape.position(value);
            self.words[position / 64] |= 1 << (position % 64);
        }
        Ok(())
    }

    /// Which keys may be present, or `None` if they are not integers. A null is not present.
    pub fn test(&self, key: &ArrayRef) -> Result<Option<BooleanArray>> {
        Ok(integers(key)?.map(|values| {
            let passes = |row: usize| {
                let position = self.shape.position(values[row]);
                (values[row].wrapping_sub(self.shape.min) as u64 <= self.shape.span)
                    & (self.words[position / 64] >> (position % 64) & 1 == 1)
            };
            BooleanArray::new(BooleanBuffer::collect_bool(values.len(), passes), key.nulls().cloned())
        }))
    }
}
