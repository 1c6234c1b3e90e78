use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

/// Bytes written between requests that the kernel start writing them to the disk.
const WRITE_BACK_BYTES: u64 = 4 << 20;

/// One part file, unbuffered. It reaches the disk while it grows, which leaves the commit little to wait for.
#[derive(Debug)]
pub struct OutputFile {
    file: File,
    /// Where the file will be once committed, for messages.
    directory: PathBuf,
    written: u64,
    sent_to_disk: u64,
}

impl OutputFile {
    pub(super) fn new(file: File, directory: PathBuf) -> Self {
        Self { file, directory, written: 0, sent_to_disk: 0 }
    }

    pub fn len(&self) -> u64 {
        self.written
    }

    pub fn is_empty(&self) -> bool {
        self.written == 0
    }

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
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes).map_err(|cause| {
            io::Error::new(cause.kind(), format!("a file for {}: {cause}", self.directory.display()))
        })?;
        self.written += count as u64;
        // Stopping at a round offset keeps the page that is still being filled out of it.
        let end = self.written - self.written % WRITE_BACK_BYTES;
        if end > self.sent_to_disk {
            self.start_write_back(end);
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        self.start_write_back(self.written);
    }
}
