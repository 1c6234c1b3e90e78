//! A chain of pages for each bucket, which rows are packed straight into.

use super::Prepared;
use crate::prefetch;

pub(crate) struct Page {
    pub bytes: Vec<u8>,
    pub rows: u32,
}

/// The unwritten end of a bucket's last page.
#[derive(Clone, Copy)]
struct Cursor {
    next: *mut u8,
    room: u32,
    rows: u32,
}

const NO_PAGE: Cursor = Cursor { next: std::ptr::null_mut(), room: 0, rows: 0 };

pub(crate) struct BucketPages {
    page_bytes: usize,
    cursors: Vec<Cursor>,
    chains: Vec<Vec<Page>>,
    spare: Vec<Vec<u8>>,
    in_use: usize,
}

impl BucketPages {
    pub fn new(buckets: usize, page_bytes: usize) -> Self {
        let chains = (0..buckets).map(|_| Vec::new()).collect();
        Self { page_bytes, cursors: vec![NO_PAGE; buckets], chains, spare: Vec::new(), in_use: 0 }
    }

    pub fn buckets(&self) -> usize {
        self.chains.len()
    }

    pub fn in_use(&self) -> usize {
        self.in_use
    }

    pub fn allocated(&self) -> usize {
        self.in_use + self.spare.len() * self.page_bytes
    }

    pub fn scatter(&mut self, prepared: &Prepared, buckets: &[u32]) {
        assert_eq!(buckets.len(), prepared.rows());
        let places: Vec<*mut u8> = match prepared.width() {
            Some(width) => buckets.iter().map(|&bucket| self.allocate(bucket, width)).collect(),
            None => {
                buckets.iter().zip(&prepared.lengths).map(|(&b, &length)| self.allocate(b, length)).collect()
            }
        };
        // SAFETY: each row was given its own length, in the spare capacity of a page.
        unsafe { prepared.write(places.as_slice()) };
    }

    #[inline(always)]
    fn allocate(&mut self, bucket: u32, length: usize) -> *mut u8 {
        if (self.cursors[bucket as usize].room as usize) < length {
            self.add_page(bucket as usize, length);
        }
        let cursor = &mut self.cursors[bucket as usize];
        let place = cursor.next;
        *cursor = Cursor {
            next: place.wrapping_add(length),
            room: cursor.room - length as u32,
            rows: cursor.rows + 1,
        };
        prefetch(cursor.next);
        place
    }

    #[cold]
    fn add_page(&mut self, bucket: usize, length: usize) {
        self.close_page(bucket);
        let reused = if length <= self.page_bytes { self.spare.pop() } else { None };
        let mut bytes = reused.unwrap_or_else(|| Vec::with_capacity(length.max(self.page_bytes)));
        self.in_use += bytes.capacity();
        self.cursors[bucket] = Cursor { next: bytes.as_mut_ptr(), room: bytes.capacity() as u32, rows: 0 };
        self.chains[bucket].push(Page { bytes, rows: 0 });
    }

    /// Records how much of a bucket's last page is taken. The rows may still be unwritten: pages are read
    /// only through `close`, which cannot run during `scatter`.
    fn close_page(&mut self, bucket: usize) {
        let cursor = std::mem::replace(&mut self.cursors[bucket], NO_PAGE);
        if let Some(page) = self.chains[bucket].last_mut().filter(|_| !cursor.next.is_null()) {
            page.rows = cursor.rows;
            // SAFETY: within the capacity, and `scatter` fills every byte that it allocates.
            unsafe { page.bytes.set_len(page.bytes.capacity() - cursor.room as usize) };
        }
    }

    /// The pages of each bucket, in bucket order.
    pub fn close(&mut self) -> impl Iterator<Item = (usize, &[Page])> {
        (0..self.buckets()).for_each(|bucket| self.close_page(bucket));
        self.chains.iter().map(Vec::as_slice).enumerate()
    }

    /// Empties every bucket after `close`, and keeps the pages for reuse.
    pub fn recycle(&mut self) {
        for mut page in self.chains.iter_mut().flat_map(|chain| chain.drain(..)) {
            if page.bytes.capacity() == self.page_bytes {
                page.bytes.clear();
                self.spare.push(page.bytes);
            }
        }
        self.in_use = 0;
    }
}
