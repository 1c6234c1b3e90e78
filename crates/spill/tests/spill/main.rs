//! The pool, the shuffle and the sorter, against plain references.

mod pool;
mod shuffle;
mod sort;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use spillgate_spill::{Cancellation, MemoryPool, PoolConfig, Scratch, Task};
use tempfile::TempDir;

struct Machine {
    pool: Arc<MemoryPool>,
    scratch: Arc<Scratch>,
    directory: TempDir,
}

impl Machine {
    fn new(bytes: usize, slots: usize) -> Self {
        let directory = TempDir::new().unwrap();
        let scratch = Scratch::new(vec![directory.path().to_owned()], None);
        Self { pool: MemoryPool::new(PoolConfig { bytes, storage_fraction: 0.5, slots }), scratch, directory }
    }

    fn task(&self, need: usize) -> Task {
        Task::admit(&self.pool, &self.scratch, need, &Cancellation::default()).unwrap()
    }

    /// The files that hold data, in name order.
    fn files(&self) -> Vec<PathBuf> {
        let entries = |directory: &Path| {
            std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>()
        };
        let mut files: Vec<PathBuf> =
            entries(self.directory.path()).iter().flat_map(|run| entries(run)).collect();
        files.retain(|file| !file.ends_with("in-use"));
        files.sort();
        files
    }
}
