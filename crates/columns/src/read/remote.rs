//! A Parquet file in an object store, read ahead so that a page or its header seldom costs a request.
//!
//! Each range that will be read, such as a column chunk, holds one window of bounded size.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use parking_lot::Mutex;
use spillgate_spill::{KIB, MIB};
use spillgate_stores::Object;

/// What the windows of one reader share, unless there are so many that each has the minimum.
const ALL_WINDOWS_BYTES: usize = 8 * MIB;
const MIN_WINDOW_BYTES: usize = 64 * KIB;

pub(super) fn window_bytes(ranges: usize) -> usize {
    (ALL_WINDOWS_BYTES / ranges.max(2)).max(MIN_WINDOW_BYTES)
}

struct Window {
    /// The range that the window moves through.
    bounds: Range<u64>,
    start: u64,
    bytes: Bytes,
}

pub(super) struct ReadAhead {
    object: Object,
    /// In the order of their bounds.
    windows: Mutex<Vec<Window>>,
    window_bytes: u64,
}

impl ReadAhead {
    /// Fills the first window of every range at once.
    pub fn new(object: &Object, mut ranges: Vec<Range<u64>>) -> io::Result<Self> {
        ranges.iter_mut().for_each(|range| range.end = range.end.min(object.size));
        ranges.retain(|range| !range.is_empty());
        ranges.sort_by_key(|range| range.start);
        ranges.dedup();
        let window_bytes = window_bytes(ranges.len()) as u64;
        let heads: Vec<_> =
            ranges.iter().map(|range| range.start..range.end.min(range.start + window_bytes)).collect();
        let windows = ranges.into_iter().zip(object.read_ranges(&heads)?);
        let windows = windows.map(|(bounds, bytes)| Window { start: bounds.start, bounds, bytes }).collect();
        Ok(Self { object: object.clone(), windows: Mutex::new(windows), window_bytes })
    }

    /// Up to `length` bytes from `position`: fewer at a window's end, and none at the file's.
    pub fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        let end = position.saturating_add(length as u64).min(self.object.size);
        if position >= end {
            return Ok(Bytes::new());
        }
        let fetch = |range| self.object.read_ranges(&[range]).map(|mut all| all.remove(0));
        let mut windows = self.windows.lock();
        let started = windows.partition_point(|window| window.bounds.start <= position);
        let Some(window) = windows[..started].last_mut().filter(|window| position < window.bounds.end) else {
            return fetch(position..end);
        };
        if !(window.start..window.start + window.bytes.len() as u64).contains(&position) {
            if end - position >= self.window_bytes {
                return fetch(position..end);
            }
            (window.start, window.bytes) = (position, Bytes::new());
            window.bytes = fetch(position..window.bounds.end.min(position + self.window_bytes))?;
        }
        let offset = (position - window.start) as usize;
        Ok(window.bytes.slice(offset..window.bytes.len().min(offset + length)))
    }
}
