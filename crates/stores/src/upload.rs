use std::io::{self, Write};
use std::mem;

use object_store::{MultipartUpload, ObjectStoreExt, PutPayloadMut};

use crate::Location;
use crate::client::wait;

/// The most that an upload holds in memory, and the smallest part that S3 takes.
pub const PART_BYTES: usize = 5 << 20;
const MAX_PARTS: usize = 10_000;
const BLOCK_BYTES: usize = 64 << 10;

/// An object that appears, whole, only when it is completed. If it is not, it should be aborted.
#[derive(Debug)]
pub struct Upload {
    upload: Box<dyn MultipartUpload>,
    unsent: PutPayloadMut,
    parts: usize,
}

fn empty_part() -> PutPayloadMut {
    PutPayloadMut::new().with_block_size(BLOCK_BYTES)
}

impl Upload {
    pub fn begin(location: &Location) -> io::Result<Self> {
        let upload = wait(location.client.store.put_multipart(&location.key))?;
        Ok(Self { upload, unsent: empty_part(), parts: 0 })
    }

    /// Sends what is held in memory. Nothing may be written afterwards.
    pub fn send_rest(&mut self) -> io::Result<()> {
        if self.unsent.is_empty() {
            return Ok(());
        }
        if self.parts == MAX_PARTS {
            let limit = (MAX_PARTS * PART_BYTES) >> 30;
            return Err(io::Error::other(format!("it is over {limit} GiB, so set maxRecordsPerFile")));
        }
        self.parts += 1;
        wait(self.upload.put_part(mem::replace(&mut self.unsent, empty_part()).freeze()))
    }

    pub fn complete(&mut self) -> io::Result<()> {
        self.send_rest()?;
        wait(self.upload.complete()).map(drop)
    }

    pub fn abort(&mut self) -> io::Result<()> {
        wait(self.upload.abort())
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(PART_BYTES - self.unsent.content_length());
        self.unsent.extend_from_slice(&bytes[..count]);
        if self.unsent.content_length() == PART_BYTES {
            self.send_rest()?;
        }
        Ok(count)
    }

    /// Every part but the last must be full, so this sends nothing.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
