//! The shuffle: each map task writes one data file and one index; a reduce task reads its slice of each.
//!
//! A map task packs rows straight into a page per bucket. When its buffer is full it appends the pages to
//! the data file in bucket order, so every row is written once. A bucket is a reduce partition, or a slice
//! of one that is small enough to process in memory.
//!
//! The index is `buckets + 1` little-endian `u32`s, giving the first entry of each bucket, then the entries:
//! `offset: u64, bytes: u32, rows: u32, checksum: u32, stored: u32`. A block is LZ4 if it is stored in fewer
//! bytes than its rows take. The reader checks what the index gives it against
//! the totals that the driver measured.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use crate::blocks::compressed;
use crate::rows::{BucketPages, RowLayout};
use crate::{Batch, Block, Error, KIB, MIB, Reservation, Result, Store};

/// A larger buffer gains nothing, and falls out of the processor's cache.
const MAX_BUFFER: usize = 32 * MIB;
const MIN_BUFFER_PER_BUCKET: usize = 8 * KIB;
const MAX_BLOCK: usize = 256 * KIB;
const ENTRY_BYTES: usize = 24;

struct Entry {
    bucket: u32,
    offset: u64,
    bytes: u32,
    rows: u32,
    checksum: u32,
    stored: u32,
}

pub struct ShuffleWriter<'a> {
    layout: Arc<RowLayout>,
    data: Arc<Store>,
    index: Arc<Store>,
    pages: BucketPages,
    buffer_bytes: usize,
    compress: bool,
    entries: Vec<Entry>,
    memory: Reservation<'a>,
}

impl<'a> ShuffleWriter<'a> {
    pub fn new(
        layout: &Arc<RowLayout>,
        buckets: usize,
        data: Arc<Store>,
        index: Arc<Store>,
        memory: Reservation<'a>,
    ) -> Self {
        let wanted = (buckets * 64 * KIB).clamp(MIB, MAX_BUFFER);
        let buffer_bytes = wanted.min(memory.limit() / 2).max(MIB).max(buckets * MIN_BUFFER_PER_BUCKET / 4);
        let page_bytes = (buffer_bytes / buckets / 4).clamp(KIB, 64 * KIB).next_power_of_two();
        let pages = BucketPages::new(buckets, page_bytes);
        Self {
            layout: layout.clone(),
            data,
            index,
            pages,
            buffer_bytes,
            compress: false,
            entries: Vec::new(),
            memory,
        }
    }

    pub fn with_compression(self, compress: bool) -> Self {
        Self { compress, ..self }
    }

    /// The most buckets for which a task with `memory` bytes still writes blocks of a useful size.
    pub fn max_buckets(memory: usize) -> usize {
        (memory / 4).min(MAX_BUFFER) / MIN_BUFFER_PER_BUCKET
    }

    /// Adds each row of `batch` to the bucket that `buckets` gives for it.
    pub fn write(&mut self, batch: &Batch, buckets: &[u32]) -> Result<()> {
        let layout = self.layout.clone();
        let prepared = layout.prepare(batch)?;
        if prepared.bytes() > self.buffer_bytes {
            self.flush()?;
            self.memory.require(self.pages.allocated() + prepared.bytes(), "a very large row or group")?;
        }
        self.pages.scatter(&prepared, buckets);
        if self.pages.in_use() >= self.buffer_bytes || !self.memory.try_resize(self.pages.allocated())? {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let first_entry = self.entries.len();
        let mut parts: Vec<Cow<[u8]>> = Vec::new();
        let mut offset = 0;
        for (bucket, pages) in self.pages.close() {
            let mut pages = pages.iter().peekable();
            while pages.peek().is_some() {
                let (first_part, mut bytes, mut rows) = (parts.len(), 0, 0);
                while let Some(page) =
                    pages.next_if(|page| bytes == 0 || bytes + page.bytes.len() <= MAX_BLOCK)
                {
                    parts.push(Cow::Borrowed(&page.bytes));
                    bytes += page.bytes.len();
                    rows += page.rows;
                }
                if let Some(smaller) =
                    self.compress.then(|| compressed(&parts[first_part..].concat())).flatten()
                {
                    parts.splice(first_part.., [Cow::Owned(smaller)]);
                }
                let mut checksum = crc32fast::Hasher::new();
                parts[first_part..].iter().for_each(|part| checksum.update(part));
                let (bucket, bytes, checksum) = (bucket as u32, bytes as u32, checksum.finalize());
                let stored = parts[first_part..].iter().map(|part| part.len() as u32).sum();
                self.entries.push(Entry { bucket, offset, bytes, rows, checksum, stored });
                offset += u64::from(stored);
            }
        }
        let start = self.data.append(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        self.entries[first_entry..].iter_mut().for_each(|entry| entry.offset += start);
        self.pages.recycle();
        Ok(())
    }

    pub fn finish(mut self) -> Result<MapOutput> {
        self.flush()?;
        self.entries.sort_by_key(|entry| entry.bucket);
        let mut sizes = vec![(0, 0); self.pages.buckets()];
        let mut index = Vec::new();
        for bucket in 0..=sizes.len() as u32 {
            index.extend((self.entries.partition_point(|entry| entry.bucket < bucket) as u32).to_le_bytes());
        }
        for entry in &self.entries {
            index.extend(entry.offset.to_le_bytes());
            index.extend(
                [entry.bytes, entry.rows, entry.checksum, entry.stored]
                    .iter()
                    .flat_map(|word| word.to_le_bytes()),
            );
            let (bytes, rows) = &mut sizes[entry.bucket as usize];
            *bytes += entry.bytes as usize;
            *rows += entry.rows as usize;
        }
        self.index.append(&[&index])?;
        self.data.seal();
        self.index.seal();
        let stored = self.entries.iter().map(|entry| entry.stored as usize).sum();
        Ok(MapOutput { data: self.data, index: self.index, sizes, stored })
    }
}

/// What one map task wrote.
pub struct MapOutput {
    data: Arc<Store>,
    index: Arc<Store>,
    /// Bytes and rows in each bucket.
    sizes: Vec<(usize, usize)>,
    stored: usize,
}

impl MapOutput {
    /// The size of the data file.
    pub fn stored_bytes(&self) -> usize {
        self.stored
    }

    pub fn rows(&self) -> usize {
        self.sizes.iter().map(|size| size.1).sum()
    }
}

/// The output of all the map tasks of a stage.
pub struct Shuffle {
    layout: Arc<RowLayout>,
    /// Map task number, data and index, in task order.
    outputs: Vec<(usize, Arc<Store>, Arc<Store>)>,
    sizes: Vec<(usize, usize)>,
}

impl Shuffle {
    pub fn new(layout: &Arc<RowLayout>, buckets: usize) -> Self {
        Self { layout: layout.clone(), outputs: Vec::new(), sizes: vec![(0, 0); buckets] }
    }

    pub fn add(&mut self, map: usize, output: MapOutput) {
        for (total, size) in self.sizes.iter_mut().zip(&output.sizes) {
            *total = (total.0 + size.0, total.1 + size.1);
        }
        if output.rows() > 0 {
            let position = self.outputs.partition_point(|earlier| earlier.0 < map);
            self.outputs.insert(position, (map, output.data, output.index));
        }
    }

    /// Fills in even sizes, for planning without running the map tasks.
    pub fn assume(&mut self, bytes: usize, rows: usize) {
        let buckets = self.buckets();
        self.sizes.fill((bytes.div_ceil(buckets), rows.div_ceil(buckets)));
    }

    pub fn layout(&self) -> &Arc<RowLayout> {
        &self.layout
    }

    pub fn buckets(&self) -> usize {
        self.sizes.len()
    }

    pub fn bytes(&self, buckets: Range<usize>) -> usize {
        self.sizes[buckets].iter().map(|size| size.0).sum()
    }

    pub fn rows(&self, buckets: Range<usize>) -> usize {
        self.sizes[buckets].iter().map(|size| size.1).sum()
    }

    /// The blocks of the given buckets, map task by map task.
    pub fn blocks(&self, buckets: Range<usize>) -> Result<Vec<Block>> {
        let word =
            |bytes: &[u8], at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().expect("4 bytes"));
        let mut blocks = Vec::new();
        if self.rows(buckets.clone()) == 0 {
            return Ok(blocks);
        }
        for (_, data, index) in &self.outputs {
            let starts = index.read(4 * buckets.start as u64, 4 * (buckets.len() + 1))?;
            let (first, end) = (word(&starts, 0) as usize, word(&starts, 4 * buckets.len()) as usize);
            if first == end {
                continue;
            }
            let count =
                end.checked_sub(first).ok_or_else(|| index.corrupt("its entries are out of order"))?;
            let entries =
                index.read((4 * (self.buckets() + 1) + first * ENTRY_BYTES) as u64, count * ENTRY_BYTES)?;
            blocks.extend(entries.chunks_exact(ENTRY_BYTES).map(|entry| Block {
                store: data.clone(),
                offset: u64::from(word(entry, 0)) | u64::from(word(entry, 4)) << 32,
                bytes: word(entry, 8) as usize,
                rows: word(entry, 12) as usize,
                checksum: word(entry, 16),
                stored: word(entry, 20) as usize,
            }));
        }
        let found = blocks.iter().fold((0, 0), |sum, block| (sum.0 + block.bytes, sum.1 + block.rows));
        if found != (self.bytes(buckets.clone()), self.rows(buckets)) {
            let name = "of a shuffle index".to_owned();
            return Err(Error::CorruptBlock { name, reason: "it does not list the rows that were written" });
        }
        Ok(blocks)
    }
}
