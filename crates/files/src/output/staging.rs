//! The private directory in which an output is put together.
//!
//! Its owner holds a lock on it, which the kernel drops when the process dies. So one that can be
//! locked is abandoned, and any run may clear it.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use uuid::Uuid;

use crate::Result;
use crate::error::Context;
use crate::listing::names_in;

const PREFIX: &str = ".spillgate-staging-";

#[derive(Debug)]
pub(super) struct Staging {
    path: PathBuf,
    /// The directories that had to be made to hold it, innermost first.
    new_parents: Vec<PathBuf>,
    _lock: File,
}

impl Staging {
    pub fn create(parent: &Path) -> Result<Self> {
        let new_parents =
            parent.ancestors().take_while(|above| !above.exists()).map(Path::to_owned).collect();
        loop {
            let path = parent.join(format!("{PREFIX}{}", Uuid::new_v4()));
            fs::create_dir_all(parent).context("create", parent)?;
            DirBuilder::new().mode(0o700).create(&path).context("create a directory in", parent)?;
            // Until it is locked, another run may take it for abandoned.
            match lock(&path, true) {
                Ok(Some(lock)) => {
                    let staging = Self { path, new_parents, _lock: lock };
                    fs::create_dir(staging.data()).context("create a directory in", parent)?;
                    return Ok(staging);
                }
                Err(cause) if cause.kind() != ErrorKind::NotFound => {
                    let _ = fs::remove_dir(&path);
                    return Err(cause).context("lock a directory in", parent);
                }
                _ => {}
            }
        }
    }

    /// The directory that becomes the output. After a swap it holds the old output.
    pub fn data(&self) -> PathBuf {
        self.path.join("data")
    }

    /// The directories whose entries a commit changes.
    pub fn parents(&self) -> BTreeSet<PathBuf> {
        self.path.ancestors().skip(1).take(self.new_parents.len() + 1).map(Path::to_owned).collect()
    }

    /// Tries a swap now, so that a file system without it is found before the work is done.
    pub fn can_exchange(&self) -> Result<bool> {
        let probe = self.path.join("probe");
        fs::create_dir(&probe).context("create", &probe)?;
        Ok(exchange(&probe, &self.data()).is_ok())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // What cannot be removed now, the next run clears. A parent that holds an output stays.
        let _ = fs::remove_dir_all(&self.path);
        let _ = self.new_parents.iter().try_for_each(fs::remove_dir);
    }
}

/// Removes the staging directories that dead runs left in `parent`, as far as we are allowed to.
pub(super) fn clear_abandoned(parent: &Path) {
    let names = names_in(parent).unwrap_or_default();
    for name in names.iter().filter(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes())) {
        let path = parent.join(name);
        if path.is_dir()
            && let Ok(Some(_lock)) = lock(&path, false)
        {
            let _ = fs::remove_dir_all(&path);
        }
    }
}

/// Locks what `path` names. Returns `None` if it was replaced meanwhile, or is held and we do not `wait`.
pub(super) fn lock(path: &Path, wait: bool) -> io::Result<Option<File>> {
    let file = File::open(path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) if wait => file.lock()?,
        Err(TryLockError::WouldBlock) => return Ok(None),
        Err(TryLockError::Error(cause)) => return Err(cause),
    }
    Ok((file.metadata()?.ino() == fs::metadata(path)?.ino()).then_some(file))
}

pub(super) fn exchange(one: &Path, other: &Path) -> io::Result<()> {
    Ok(renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?)
}
