//! Writes a directory of part files so that readers, and a crash, see the old output or the new.
//!
//! Files go to a staging directory beside the target. A commit syncs them, adds `_SUCCESS`, and
//! puts the whole directory in place with one rename. An append first links the old files into the
//! new directory, so it is one step too. Writers that replace the same target take turns.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use uuid::Uuid;

use super::staging::{self, Staging, exchange, lock};
use super::{OutputFile, SUCCESS, SaveMode, guard, part_name};
use crate::error::Context;
use crate::listing::{names_in, resolve_path};
use crate::parallel::map_runs;
use crate::{Error, Result};

/// Syncs wait for the disk, not for a core, and the file system joins those that wait together.
const SYNC_THREADS: usize = 8;
/// The digits of a partition's number and of a file's number within it, as in Spark.
const USUAL_WIDTHS: (usize, usize) = (5, 3);

#[derive(Debug)]
pub(super) struct LocalOutput {
    target: PathBuf,
    mode: SaveMode,
    job: Uuid,
    staging: Staging,
    /// The extension of each file made, by directory and partition.
    parts: Mutex<BTreeMap<(PathBuf, usize), Vec<String>>>,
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
        Ok(Some(Self { target, mode, job: Uuid::new_v4(), staging, parts: Mutex::default() }))
    }

    pub fn create(&self, directory: &str, partition: usize, extension: &str) -> Result<OutputFile> {
        let shown = self.target.join(directory);
        let directory = self.staging.data().join(directory);
        fs::create_dir_all(&directory).context("create", &shown)?;
        let name = {
            let mut parts = self.parts.lock();
            let extensions = parts.entry((directory.clone(), partition)).or_default();
            extensions.push(extension.to_owned());
            part_name(self.job, partition, extensions.len() - 1, extension, USUAL_WIDTHS)
        };
        let file = File::create_new(directory.join(&name)).context("create a file in", &shown)?;
        Ok(OutputFile::new(file, shown))
    }

    pub fn commit(self) -> Result<()> {
        let data = self.staging.data();
        let mut written = self.settle_names()?;
        File::create_new(data.join(SUCCESS)).context("create a file in", &self.target)?;
        written.extend([data.join(SUCCESS), data.clone()]);
        sync_all(written)?;
        match fs::rename(&data, &self.target) {
            Ok(()) => {}
            Err(cause) if is_taken(cause.kind()) => match self.mode {
                SaveMode::Error => return Err(Error::OutputExists(self.target)),
                SaveMode::Ignore => return Ok(()),
                _ => self.replace(&data)?,
            },
            Err(cause) => return Err(cause).context("commit", &self.target),
        }
        sync_all(self.staging.parents())
    }

    fn replace(&self, data: &Path) -> Result<()> {
        let _turn = loop {
            if let Some(turn) = lock(&self.target, true).context("lock", &self.target)? {
                break turn;
            }
        };
        guard::check_replaceable(&self.target, self.mode)?;
        if self.mode != SaveMode::Overwrite {
            let (mut directories, mut replaced) = (BTreeSet::new(), BTreeSet::new());
            if self.mode == SaveMode::OverwritePartitions {
                replaced.extend(self.parts.lock().keys().map(|(directory, _)| directory.clone()));
            }
            link_tree(&self.target, data, &replaced, &mut directories)?;
            sync_all(directories)?;
        } else if self.target.is_dir() {
            copy_permissions(&self.target, data)?;
        }
        exchange(data, &self.target).context("commit", &self.target)
    }

    /// Widens the numbers in all names if one outgrew its digits, so that names still sort in row order.
    /// Returns every file and directory made.
    fn settle_names(&self) -> Result<BTreeSet<PathBuf>> {
        let parts = self.parts.lock();
        let digits = |number: usize| number.to_string().len();
        let widths = parts.iter().fold(USUAL_WIDTHS, |(wide, narrow), ((_, partition), extensions)| {
            (wide.max(digits(*partition)), narrow.max(digits(extensions.len() - 1)))
        });
        let (data, mut written) = (self.staging.data(), BTreeSet::new());
        for ((directory, partition), extensions) in parts.iter() {
            for (number, extension) in extensions.iter().enumerate() {
                let path =
                    |widths| directory.join(part_name(self.job, *partition, number, extension, widths));
                if widths != USUAL_WIDTHS {
                    fs::rename(path(USUAL_WIDTHS), path(widths)).context("rename a file in", &self.target)?;
                }
                written.insert(path(widths));
            }
            written.extend(directory.ancestors().take_while(|above| **above != data).map(Path::to_owned));
        }
        Ok(written)
    }
}

fn is_taken(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists | ErrorKind::NotADirectory)
}

fn sync_all(paths: BTreeSet<PathBuf>) -> Result<()> {
    let sync = |path: &PathBuf| File::open(path).and_then(|file| file.sync_all()).context("sync", path);
    map_runs(&Vec::from_iter(paths), SYNC_THREADS, |run| run.iter().try_for_each(sync)).map(drop)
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
    fs::metadata(old).and_then(|old| fs::set_permissions(new, old.permissions())).context("keep", old)
}
