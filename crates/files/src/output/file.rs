use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use spillgate_stores::Upload;

/// Bytes written between requests that the kernel start writing them to the disk.
const WRITE_BACK_BYTES: u64 = 4 << 20;

/// One part file. It reaches the disk or the store while it grows, which leaves the commit little to wait for.
#[derive(Debug)]
pub struct OutputFile {
    sink: Sink,
    /// Where the file will be once committed, for messages.
    directory: PathBuf,
    written: u64,
}

#[derive(Debug)]
enum Sink {
    Disk(DiskFile),
    Store(Arc<Mutex<Upload>>),
}

impl OutputFile {
    pub(super) fn new(file: File, directory: PathBuf) -> Self {
        Self { sink: Sink::Disk(DiskFile { file, written: 0, sent_to_disk: 0 }), directory, written: 0 }
    }

    pub(super) fn uploading(upload: Arc<Mutex<Upload>>, directory: PathBuf) -> Self {
        Self { sink: Sink::Store(upload), directory, written: 0 }
    }

    /// Frees the file's buffer, and returns the file's size.
    pub fn close(self) -> crate::Result<u64> {
        if let Sink::Store(upload) = &self.sink {
            upload.lock().send_rest().map_err(|cause| self.named(cause))?;
        }
        Ok(self.written)
    }

    fn named(&self, cause: io::Error) -> io::Error {
        io::Error::new(cause.kind(), format!("a file for {}: {cause}", self.directory.display()))
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = match &mut self.sink {
            Sink::Disk(file) => file.write(bytes),
            Sink::Store(upload) => upload.lock().write(bytes),
        };
        let count = count.map_err(|cause| self.named(cause))?;
        self.written += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
struct DiskFile {
    file: File,
    written: u64,
    sent_to_disk: u64,
}

impl DiskFile {
    /// Only a hint: the commit's sync reports any failure.
    fn start_write_back(&mut self, end: u64) {
        #[cfg(target_os = "linux")]
        {
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(&self.file);
            let (start, length) = (self.sent_to_disk as i64, (end - self.sent_to_disk) as i64);
            // SAFETY: the call takes no pointers, and `self.file` keeps the descriptor open.
            unsafe { libc::sync_file_range(descriptor, start, length, libc::SYNC_FILE_RANGE_WRITE) };
        }
        self.sent_to_disk = end;
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.written += count as u64;
        // Stopping at a round offset keeps the page that is still being filled out of it.
        let end = self.written - self.written % WRITE_BACK_BYTES;
        if end > self.sent_to_disk {
            self.start_write_back(end);
        }
        Ok(count)
    }
}

impl Drop for DiskFile {
    fn drop(&mut self) {
        self.start_write_back(self.written);
    }
}
