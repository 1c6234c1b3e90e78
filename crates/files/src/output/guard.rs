//! Keeps a mistyped path from costing someone their files.

use std::env;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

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
    Ok(stranger.map(|name| format!("it is no data set, since it holds {name:?} and no {SUCCESS}")))
}

/// The name of something under `directory` that no writer of data sets would have put there.
fn first_stranger(directory: &Path) -> Result<Option<String>> {
    for name in names_in(directory)? {
        let (path, name) = (directory.join(&name), name.to_string_lossy());
        let stranger = match path.is_dir() {
            true if name.contains('=') => first_stranger(&path)?,
            true if name == "_temporary" => None,
            false if is_data_file(&path) || is_marker(&name) => None,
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
