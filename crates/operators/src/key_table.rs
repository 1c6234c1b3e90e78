//! Numbers the distinct keys of a join or an aggregate, in order of first appearance.
//!
//! Keys are packed rows, so equality is a comparison of bytes, and a key of up to 32 bytes is compared as
//! whole words. A key that is one string is not packed. Callers pass floats through `normalise` first.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryArray, StringArray};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use foldhash::fast::RandomState;
use spillgate_spill::rows::RowLayout;
use spillgate_spill::{Batch, Result, prefetch};

pub const ABSENT: u32 = u32::MAX;
/// Stands for null among strings, since it is not UTF-8.
const NULL_TEXT: &[u8] = &[0xff];
const MAX_WORDS: usize = 4;
const MIN_SLOTS: usize = 1024;
/// How many rows ahead a slot is prefetched.
const LOOKAHEAD: usize = 16;

/// Open addressing. A slot holds a key's hash above its number plus one, or zero if it is empty.
struct Slots {
    slots: Vec<u64>,
    len: usize,
}

impl Slots {
    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        hash as usize & (self.slots.len() - 1)
    }

    /// The key's number, or the empty slot where it belongs.
    #[inline(always)]
    fn find(&self, hash: u32, is_key: impl Fn(usize) -> bool) -> Result<u32, usize> {
        let mut at = self.home(hash);
        loop {
            let slot = self.slots[at];
            if slot == 0 {
                return Err(at);
            }
            if (slot >> 32) as u32 == hash && is_key(slot as u32 as usize - 1) {
                return Ok(slot as u32 - 1);
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
    }

    #[inline(always)]
    fn fill(&mut self, at: usize, hash: u32) -> u32 {
        self.len += 1;
        self.slots[at] = u64::from(hash) << 32 | self.len as u64;
        self.len as u32 - 1
    }

    #[inline(always)]
    fn look_ahead(&self, hashes: &[u32], row: usize) {
        if let Some(&hash) = hashes.get(row + LOOKAHEAD) {
            prefetch(self.slots.as_ptr().wrapping_add(self.home(hash)));
        }
    }

    /// The size that keeps the table at most half full after `more` new keys, if it is too small.
    fn grown(&self, more: usize) -> Option<usize> {
        Some((2 * (self.len + more)).next_power_of_two()).filter(|&wanted| wanted > self.slots.len())
    }

    fn reserve(&mut self, more: usize) {
        if let Some(wanted) = self.grown(more) {
            for slot in
                std::mem::replace(&mut self.slots, vec![0; wanted]).into_iter().filter(|&slot| slot != 0)
            {
                let at = self.find((slot >> 32) as u32, |_| false).expect_err("no key matches");
                self.slots[at] = slot;
            }
        }
    }
}

pub struct KeyTable {
    layout: Arc<RowLayout>,
    hasher: RandomState,
    slots: Slots,
    /// The words in each key, or 0 if the keys are in `bytes` instead of `words`.
    width: usize,
    words: Vec<u64>,
    bytes: Vec<u8>,
    offsets: Vec<usize>,
    /// The rows and bytes of the last batch that was interned.
    last_batch: (usize, usize),
}

impl KeyTable {
    pub fn new(types: &[DataType]) -> Result<Self> {
        let layout = RowLayout::new(types)?;
        let width =
            layout.width().map(|bytes| bytes.div_ceil(8)).filter(|&words| words <= MAX_WORDS).unwrap_or(0);
        let slots = Slots { slots: vec![0; MIN_SLOTS], len: 0 };
        Ok(Self {
            layout,
            hasher: RandomState::default(),
            slots,
            width,
            words: Vec::new(),
            bytes: Vec::new(),
            offsets: vec![0],
            last_batch: (0, 0),
        })
    }

    pub fn len(&self) -> usize {
        self.slots.len
    }

    pub fn memory(&self) -> usize {
        8 * (self.slots.slots.len() + self.words.capacity() + self.offsets.capacity()) + self.bytes.capacity()
    }

    /// What another batch like the last may allocate. A buffer that doubles holds the old beside the new.
    pub fn growth(&self) -> usize {
        fn doubled<T>(buffer: &Vec<T>, more: usize) -> usize {
            if buffer.len() + more > buffer.capacity() { 2 * buffer.capacity() * size_of::<T>() } else { 0 }
        }
        let (rows, bytes) = self.last_batch;
        let keys = match self.width {
            0 => doubled(&self.bytes, bytes) + doubled(&self.offsets, rows),
            width => doubled(&self.words, rows * width),
        };
        keys + self.slots.grown(rows).map_or(0, |slots| 8 * slots)
    }

    pub fn reserve(&mut self, keys: usize) {
        self.slots.reserve(keys);
        self.words.reserve(keys * self.width);
    }

    /// The number of each row's key, adding those that are new.
    pub fn intern(&mut self, keys: &Batch) -> Result<Vec<usize>> {
        self.slots.reserve(keys.rows);
        self.last_batch.0 = keys.rows;
        match self.width {
            1 => self.intern_words::<1>(keys),
            2 => self.intern_words::<2>(keys),
            3 => self.intern_words::<3>(keys),
            4 => self.intern_words::<4>(keys),
            _ => self.intern_bytes(keys),
        }
    }

    /// The number of each row's key, or `ABSENT`.
    pub fn find(&self, keys: &Batch) -> Result<Vec<u32>> {
        match self.width {
            1 => self.find_words::<1>(keys),
            2 => self.find_words::<2>(keys),
            3 => self.find_words::<3>(keys),
            4 => self.find_words::<4>(keys),
            _ => {
                let (packed, offsets, hashes) = self.hashed_bytes(keys)?;
                Ok(self.find_all(&hashes, |row, id| {
                    self.key_bytes(id) == &packed[offsets[row]..offsets[row + 1]]
                }))
            }
        }
    }

    /// The keys with these numbers.
    pub fn keys(&self, ids: Range<usize>) -> Result<Batch> {
        use arrow::datatypes::ToByteSlice;
        let (packed, stride) = match self.width {
            0 if self.is_text() => return self.text_keys(ids),
            0 => (
                &self.bytes[self.offsets[ids.start]..self.offsets[ids.end]],
                self.layout.width().unwrap_or(1),
            ),
            width => (self.words[ids.start * width..ids.end * width].to_byte_slice(), width * 8),
        };
        // SAFETY: the table holds whole rows that `self.layout` packed, at that stride.
        unsafe { self.layout.unpack_bytes(packed, stride) }
    }

    fn is_text(&self) -> bool {
        self.layout.types() == [DataType::Utf8]
    }

    fn text_keys(&self, ids: Range<usize>) -> Result<Batch> {
        let offsets = &self.offsets[ids.start..=ids.end];
        let mut text = self.bytes[offsets[0]..offsets[ids.len()]].to_vec();
        let nulls = ids.clone().position(|id| self.key_bytes(id) == NULL_TEXT).map(|null| {
            text[offsets[null] - offsets[0]] = 0;
            NullBuffer::from_iter((0..ids.len()).map(|row| row != null))
        });
        let offsets = OffsetBuffer::from_lengths(offsets.windows(2).map(|span| span[1] - span[0]));
        Ok(Batch::new(vec![Arc::new(StringArray::try_new(offsets, text.into(), nulls)?)], ids.len()))
    }

    fn hashed_words<const N: usize>(&self, keys: &Batch) -> Result<(Vec<[u64; N]>, Vec<u32>)> {
        use std::hash::Hasher;
        let keys = self.layout.prepare(keys)?.to_words::<N>();
        let hash = |key: &[u64; N]| {
            let mut hasher = self.hasher.build_hasher();
            key.iter().for_each(|&word| hasher.write_u64(word));
            (hasher.finish().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
        };
        let hashes = keys.iter().map(hash).collect();
        Ok((keys, hashes))
    }

    fn hashed_bytes(&self, keys: &Batch) -> Result<(Buffer, Vec<usize>, Vec<u32>)> {
        let (packed, offsets): (Buffer, Vec<usize>) = if self.is_text() {
            let mut text = BinaryArray::from(keys.columns[0].as_string::<i32>().clone());
            if text.null_count() > 0 {
                text = BinaryArray::from_iter_values(text.iter().map(|key| key.unwrap_or(NULL_TEXT)));
            }
            (text.values().clone(), text.offsets().iter().map(|&offset| offset as usize).collect())
        } else {
            let prepared = self.layout.prepare(keys)?;
            (prepared.to_bytes().into(), prepared.offsets())
        };
        let hashes = offsets
            .windows(2)
            .map(|span| (self.hasher.hash_one(&packed[span[0]..span[1]]) >> 32) as u32)
            .collect();
        Ok((packed, offsets, hashes))
    }

    fn key_bytes(&self, id: usize) -> &[u8] {
        &self.bytes[self.offsets[id]..self.offsets[id + 1]]
    }

    fn intern_words<const N: usize>(&mut self, keys: &Batch) -> Result<Vec<usize>> {
        let (keys, hashes) = self.hashed_words::<N>(keys)?;
        let intern = |(row, (key, &hash)): (usize, (&[u64; N], &u32))| {
            self.slots.look_ahead(&hashes, row);
            let found = self.slots.find(hash, |id| same_words(&self.words.as_chunks::<N>().0[id], key));
            found.unwrap_or_else(|at| {
                self.words.extend_from_slice(key);
                self.slots.fill(at, hash)
            }) as usize
        };
        Ok(keys.iter().zip(&hashes).enumerate().map(intern).collect())
    }

    fn intern_bytes(&mut self, keys: &Batch) -> Result<Vec<usize>> {
        let (packed, offsets, hashes) = self.hashed_bytes(keys)?;
        self.last_batch.1 = offsets[keys.rows] - offsets[0];
        let intern = |(row, &hash): (usize, &u32)| {
            self.slots.look_ahead(&hashes, row);
            let key = &packed[offsets[row]..offsets[row + 1]];
            self.slots.find(hash, |id| self.key_bytes(id) == key).unwrap_or_else(|at| {
                self.bytes.extend_from_slice(key);
                self.offsets.push(self.bytes.len());
                self.slots.fill(at, hash)
            }) as usize
        };
        Ok(hashes.iter().enumerate().map(intern).collect())
    }

    fn find_words<const N: usize>(&self, keys: &Batch) -> Result<Vec<u32>> {
        let (keys, hashes) = self.hashed_words::<N>(keys)?;
        let stored = self.words.as_chunks::<N>().0;
        Ok(self.find_all(&hashes, |row, id| same_words(&stored[id], &keys[row])))
    }

    fn find_all(&self, hashes: &[u32], is_key: impl Fn(usize, usize) -> bool) -> Vec<u32> {
        let find = |(row, &hash): (usize, &u32)| {
            self.slots.look_ahead(hashes, row);
            self.slots.find(hash, |id| is_key(row, id)).unwrap_or(ABSENT)
        };
        hashes.iter().enumerate().map(find).collect()
    }
}

#[inline(always)]
fn same_words<const N: usize>(a: &[u64; N], b: &[u64; N]) -> bool {
    a.iter().zip(b).fold(0, |difference, (a, b)| difference | (a ^ b)) == 0
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array};

    use super::*;

    #[test]
    fn a_table_grows_by_no_more_than_it_foretold() -> Result<()> {
        for key_type in [DataType::Int64, DataType::Utf8] {
            let (mut table, mut growths) = (KeyTable::new(std::slice::from_ref(&key_type))?, 0);
            for first in (100_000..400_000).step_by(1000) {
                let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(first..first + 1000));
                let (before, foretold) = (table.memory(), table.growth());
                table.intern(&Batch::new(vec![arrow::compute::cast(&keys, &key_type)?], 1000))?;
                // A buffer that doubles keeps half of what it took at its peak.
                assert!(first == 100_000 || table.memory() - before == foretold / 2, "{key_type} at {first}");
                growths += usize::from(foretold > 0);
            }
            assert!(growths >= 8, "{key_type}");
        }
        Ok(())
    }
}
