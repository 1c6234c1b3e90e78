//! Writes a directory of part files so that readers, and a crash, see the old output or the new.
//!
//! Files go to a staging directory beside the target. A commit syncs them, adds `_SUCCESS`, and
//! puts the whole directory in place with one rename. An append first links the old files into the
//! new directory, so it is one step too. Writers that replace the same target take turns.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};

use super::draft::{Body, Part};
use super::staging::{self, Staging, exchange, lock};
use super::{SUCCESS, SaveMode, guard};
use crate::error::Context;
use crate::listing::{names_in, resolve_path};
use crate::parallel::map_runs;
use crate::{Error, Result};

/// Syncs wait for the disk, not for a core, and the file system joins those that wait together.
const MAX_SYNC_THREADS: u64 = 8;
/// Each sync holds a descriptor, while a server's connections, tasks and other commits hold theirs.
const DESCRIPTORS_PER_SYNC_THREAD: u64 = 64;
/// The digits of a partition's number and of a file's number within it, as in Spark.
const USUAL_WIDTHS: (usize, usize) = (5, 3);

#[derive(Debug)]
pub(super) struct LocalOutput {
    pub target: PathBuf,
    mode: SaveMode,
    pub staging: Staging,
}

impl LocalOutput {
    pub fn begin(path: &Path, mode: SaveMode) -> Result<Option<Self>> {
        let target =
            path.to_str().map_or_else(|| std::path::absolute(path).context("find", path), resolve_path)?;
        // The swap must replace the directory that a link points to, not the link.
        let target = target.canonicalize().unwrap_or_else(|_| target.components().collect());
        let parent = target.parent().unwrap_or(&target);
        staging::clear_abandoned(parent);
        let exists = target.symlink_metadata().is_ok();
        match mode {
            SaveMode::Error if exists => return Err(Error::OutputExists(target)),
            SaveMode::Ignore if exists => return Ok(None),
            _ if exists => guard::check_replaceable(&target, mode)?,
            _ => {}
        }
        let staging = Staging::create(parent)?;
        if exists && !staging.can_exchange()? {
            let reason = "its file system cannot swap two directories in one step".into();
            return Err(Error::OutputRefused { path: target, reason });
        }
        Ok(Some(Self { target, mode, staging }))
    }

    pub fn commit(&self, job: &str, parts: &[Part]) -> Result<()> {
        let data = self.staging.data();
        let mut written = self.name_parts(job, parts)?;
        File::create_new(data.join(SUCCESS)).context("create a file in", &self.target)?;
        written.extend([data.join(SUCCESS), data.clone()]);
        sync_all(written)?;
        // Once in place it may still be taken back, so until then no other writer may build on it.
        let _ours = lock(&data, true).context("lock", &self.target)?;
        match fs::rename(&data, &self.target) {
            Ok(()) => self.sync_or_undo(|| fs::rename(&self.target, &data)),
            Err(cause) if is_taken(cause.kind()) => match self.mode {
                SaveMode::Error => Err(Error::OutputExists(self.target.clone())),
                SaveMode::Ignore => Ok(()),
                _ => self.replace(&data, parts),
            },
            Err(cause) => Err(cause).context("commit", &self.target),
        }
    }

    fn sync_or_undo(&self, undo: impl FnOnce() -> io::Result<()>) -> Result<()> {
        sync_all(self.staging.parents()).map_err(|error| match undo() {
            Ok(()) => error,
            Err(_) => Error::NotDurable { path: self.target.clone(), cause: Box::new(error) },
        })
    }

    fn replace(&self, data: &Path, parts: &[Part]) -> Result<()> {
        let _turn = loop {
            if let Some(turn) = lock(&self.target, true).context("lock", &self.target)? {
                break turn;
            }
        };
        guard::check_replaceable(&self.target, self.mode)?;
        if self.mode != SaveMode::Overwrite {
            let (mut directories, mut replaced) = (BTreeSet::new(), BTreeSet::new());
            if self.mode == SaveMode::OverwritePartitions {
                replaced.extend(parts.iter().map(|part| data.join(&part.name.directory)));
            }
            link_tree(&self.target, data, &replaced, &mut directories)?;
            sync_all(directories)?;
        } else if self.target.is_dir() {
            copy_permissions(&self.target, data)?;
        }
        exchange(data, &self.target).context("commit", &self.target)?;
        self.sync_or_undo(|| exchange(data, &self.target))
    }

    /// Moves the files to their directories, with enough digits in every name that names sort in row order.
    /// Returns every file and directory made.
    fn name_parts(&self, job: &str, parts: &[Part]) -> Result<BTreeSet<PathBuf>> {
        let digits = |number: usize| number.to_string().len();
        let widths = parts.iter().fold(USUAL_WIDTHS, |(wide, narrow), Part { name, .. }| {
            (wide.max(digits(name.partition)), narrow.max(digits(name.number)))
        });
        let (data, mut written) = (self.staging.data(), BTreeSet::new());
        for Part { name, body, .. } in parts {
            let Body::Staged(staged) = body else { unreachable!("a local draft made the part") };
            let (directory, shown) = (data.join(&name.directory), self.target.join(&name.directory));
            let path = directory.join(name.file_name(job, widths));
            fs::create_dir_all(&directory).context("create", &shown)?;
            fs::rename(staged, &path).context("create a file in", &shown)?;
            written.extend(path.ancestors().take_while(|above| **above != data).map(Path::to_owned));
        }
        Ok(written)
    }
}

fn is_taken(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists | ErrorKind::NotADirectory)
}

fn sync_all(paths: BTreeSet<PathBuf>) -> Result<()> {
    let sync = |path: &PathBuf| File::open(path).and_then(|file| file.sync_all()).context("sync", path);
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let threads = (descriptors / DESCRIPTORS_PER_SYNC_THREAD).min(MAX_SYNC_THREADS) as usize;
    map_runs(&Vec::from_iter(paths), threads, |run| run.iter().try_for_each(sync)).map(drop)
}

/// Gives every file under `old` a second name under `new`, except in the `replaced` directories,
/// and collects the directories changed.
fn link_tree(
    old: &Path,
    new: &Path,
    replaced: &BTreeSet<PathBuf>,
    directories: &mut BTreeSet<PathBuf>,
) -> Result<()> {
    if replaced.contains(new) {
        return Ok(());
    }
    fs::create_dir_all(new).context("create", new)?;
    for name in names_in(old)? {
        let (from, to) = (old.join(&name), new.join(&name));
        if from.symlink_metadata().context("read", &from)?.is_dir() {
            link_tree(&from, &to, replaced, directories)?;
        } else if name != SUCCESS || !to.exists() {
            fs::hard_link(&from, &to).context("keep", &from)?;
        }
    }
    directories.insert(new.to_owned());
    copy_permissions(old, new)
}

/// A private output stays private when it is replaced.
fn copy_permissions(old: &Path, new: &Path) -> Result<()> {
    let (before, now) = (fs::metadata(old).context("keep", old)?, fs::metadata(new).context("keep", old)?);
    // Its mode would mean something else for another group.
    if before.gid() != now.gid() {
        chown(new, None, Some(before.gid())).context("keep the group of", old)?;
    }
    fs::set_permissions(new, before.permissions()).context("keep", old)
}
