//! Keeps a mistyped path from costing someone their files.

use std::env;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use spillgate_stores::Location;

use super::{SUCCESS, SaveMode};
use crate::error::Context;
use crate::listing::names_in;
use crate::{Error, Format, Result};

/// Refuses an existing target that is plainly no data set, or that a rename cannot replace.
pub(super) fn check_replaceable(target: &Path, mode: SaveMode) -> Result<()> {
    match objection(target, mode)? {
        Some(reason) => Err(Error::OutputRefused { path: target.to_owned(), reason }),
        None => Ok(()),
    }
}

fn objection(target: &Path, mode: SaveMode) -> Result<Option<String>> {
    let metadata = fs::metadata(target).context("read", target)?;
    if !metadata.is_dir() {
        let replaceable = mode == SaveMode::Overwrite && metadata.is_file() && is_data_file(target);
        return Ok((!replaceable).then(|| "it is a file, not a data set's directory".into()));
    }
    for (role, directory) in [("home", env::home_dir()), ("working", env::current_dir().ok())] {
        if directory.and_then(|path| path.canonicalize().ok()).is_some_and(|path| path.starts_with(target)) {
            return Ok(Some(format!("it is or holds your {role} directory")));
        }
    }
    let parent = target.parent().unwrap_or(target);
    if fs::metadata(parent).context("read", parent)?.dev() != metadata.dev() {
        return Ok(Some("it is a mount point, which cannot be replaced in one step".into()));
    }
    if target.join(SUCCESS).exists() {
        return Ok(None);
    }
    let stranger = first_stranger(target)?;
    Ok(stranger.as_deref().map(no_data_set))
}

fn no_data_set(stranger: &str) -> String {
    format!("it is no data set, since it holds {stranger:?} and no {SUCCESS}")
}

/// The same for a key in a store, which is an object itself or has `objects` under it.
pub(super) fn check_replaceable_prefix(target: &Location, is_file: bool, objects: &[Location]) -> Result<()> {
    let names = || objects.iter().map(|object| object.below(target));
    let is_stranger = |name: &&str| {
        let mut directories = name.rsplit('/').skip(1);
        let is_data =
            directories.all(|directory| directory.contains('=')) && belongs_in_data_set(Path::new(name));
        !is_data && !name.starts_with("_temporary/")
    };
    let reason = match () {
        _ if is_file => Some("it is a file, not a data set's directory".into()),
        _ if target.key().is_empty() => Some("it is a whole bucket".into()),
        _ if names().any(|name| name == SUCCESS) => None,
        _ => names().find(is_stranger).map(no_data_set),
    };
    reason.map_or(Ok(()), |reason| Err(Error::OutputRefused { path: target.to_string().into(), reason }))
}

pub(super) fn belongs_in_data_set(file: &Path) -> bool {
    is_data_file(file) || is_marker(&file.file_name().unwrap_or_default().to_string_lossy())
}

/// The name of something under `directory` that no writer of data sets would have put there.
fn first_stranger(directory: &Path) -> Result<Option<String>> {
    for name in names_in(directory)? {
        let (path, name) = (directory.join(&name), name.to_string_lossy());
        let stranger = match path.is_dir() {
            true if name.contains('=') => first_stranger(&path)?,
            true if name == "_temporary" => None,
            false if belongs_in_data_set(&path) => None,
            _ => Some(name.into_owned()),
        };
        if stranger.is_some() {
            return Ok(stranger);
        }
    }
    Ok(None)
}

fn is_data_file(path: &Path) -> bool {
    let is_part = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"part-"));
    is_part || Format::of_name(path).is_some()
}

fn is_marker(name: &str) -> bool {
    let prefixes = [SUCCESS, "_metadata", "_common_metadata", "_started_", "_committed_", ".DS_Store"];
    name.ends_with(".crc") || prefixes.iter().any(|prefix| name.starts_with(prefix))
}
