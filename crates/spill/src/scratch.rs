//! The private directories that hold a run's shuffle and spill files.
//!
//! A run makes its directory on first use and locks it. A directory of ours that nobody has locked was left
//! by a killed run, and the next run removes it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::page_cache::PageCache;
use crate::{Error, Result};

const PREFIX: &str = "spillgate-scratch-";

struct RunDirectory {
    path: TempDir,
    _lock: File,
}

pub struct Scratch {
    pub(crate) page_cache: PageCache,
    roots: Vec<PathBuf>,
    directories: Mutex<Vec<Option<RunDirectory>>>,
    next_root: AtomicUsize,
    next_name: AtomicU64,
    /// For tests: the number of steps that succeed before one fails.
    steps_until_fault: Option<AtomicU64>,
}

impl Scratch {
    /// `roots` must not be empty. With `fail_at`, that file operation or reservation fails, counting from 0.
    pub fn new(roots: Vec<PathBuf>, fail_at: Option<u64>) -> Arc<Self> {
        roots.iter().for_each(|root| sweep(root));
        Arc::new(Self {
            page_cache: PageCache::default(),
            directories: Mutex::new(roots.iter().map(|_| None).collect()),
            roots,
            next_root: AtomicUsize::new(0),
            next_name: AtomicU64::new(0),
            steps_until_fault: fail_at.map(AtomicU64::new),
        })
    }

    /// Tells that a shuffle of about this size is being written.
    pub fn expect(&self, bytes: usize) {
        self.page_cache.expect(bytes as u64);
    }

    pub fn unique_name(&self, kind: &str) -> String {
        format!("{kind}_{}", self.next_name.fetch_add(1, Ordering::Relaxed))
    }

    /// Removes the run's directories now, for an exit that runs no destructors. A task that still runs can make no more.
    pub fn remove_all(&self) {
        // The thread that holds the lock may be stopped for want of memory.
        if let Some(mut directories) = self.directories.try_lock_for(Duration::from_secs(1)) {
            directories.clear();
        }
    }

    /// Every root, starting with a different one each time.
    pub(crate) fn roots_in_turn(&self) -> impl Iterator<Item = usize> + use<> {
        let (first, count) = (self.next_root.fetch_add(1, Ordering::Relaxed), self.roots.len());
        (0..count).map(move |step| (first + step) % count)
    }

    pub(crate) fn root(&self, root: usize) -> &Path {
        &self.roots[root]
    }

    pub(crate) fn create(&self, root: usize, name: &str) -> io::Result<(PathBuf, File)> {
        let mut directories = self.directories.lock();
        let directory =
            match directories.get_mut(root).ok_or_else(|| io::Error::other("the process is stopping"))? {
                Some(directory) => directory,
                missing => missing.insert(make_directory(&self.roots[root])?),
            };
        let path = directory.path.path().join(name);
        let file = File::create_new(&path)?;
        Ok((path, file))
    }

    /// A step that fault injection can fail.
    pub fn fault_point(&self, action: &'static str, path: &Path) -> Result<()> {
        match &self.steps_until_fault {
            Some(steps) if steps.fetch_sub(1, Ordering::Relaxed) == 0 => {
                Err(Error::Io { action, path: path.to_owned(), source: io::Error::other("injected fault") })
            }
            _ => Ok(()),
        }
    }
}

fn make_directory(root: &Path) -> io::Result<RunDirectory> {
    fs::create_dir_all(root)?;
    loop {
        let path = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(root)?;
        // Until it is locked, another run may take it for abandoned.
        match File::open(path.path()).and_then(|lock| lock.lock().map(|()| lock)) {
            Ok(lock) if path.path().try_exists()? => return Ok(RunDirectory { path, _lock: lock }),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
}

/// Best effort: what cannot be removed belongs to another user.
fn sweep(root: &Path) {
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && let Ok(directory) = File::open(&path)
            && directory.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(&path);
        }
    }
}
