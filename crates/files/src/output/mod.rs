//! Writes a directory of part files, on a disk or in an object store, and shows them only at the commit.

mod file;
mod guard;
mod local;
mod staging;
mod store;

use std::path::Path;
use std::str::FromStr;

use spillgate_stores::{PART_BYTES, is_url};
use uuid::Uuid;

pub use self::file::OutputFile;
use self::local::LocalOutput;
pub use self::staging::remove_staged_outputs;
use self::store::StoreOutput;
pub(crate) use self::store::unfinished_commit;
use crate::listing::store_location;
use crate::{Error, Result};

const SUCCESS: &str = "_SUCCESS";

/// What to do when the output exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum SaveMode {
    #[default]
    Error,
    Overwrite,
    /// Replaces the partition directories that get new files, and keeps the others.
    OverwritePartitions,
    Append,
    Ignore,
}

impl FromStr for SaveMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "error" | "errorifexists" | "default" => Ok(Self::Error),
            "overwrite" => Ok(Self::Overwrite),
            "append" => Ok(Self::Append),
            "ignore" => Ok(Self::Ignore),
            _ => Err(Error::Invalid(format!(
                "the mode must be error, overwrite, append or ignore, not {name:?}"
            ))),
        }
    }
}

/// An output in the making. Dropping it without a commit removes all that it wrote.
#[derive(Debug)]
pub struct Output(Place);

#[derive(Debug)]
enum Place {
    Local(LocalOutput),
    Store(StoreOutput),
}

impl Output {
    /// Checks the target and prepares to write. Returns `None` if it exists and the mode is `Ignore`.
    pub fn begin(path: impl AsRef<Path>, mode: SaveMode) -> Result<Option<Self>> {
        let place = match path.as_ref().to_str().filter(|text| is_url(text)) {
            Some(url) => StoreOutput::begin(store_location(url)?, mode)?.map(Place::Store),
            None => LocalOutput::begin(path.as_ref(), mode)?.map(Place::Local),
        };
        Ok(place.map(Self))
    }

    /// The memory that each open file holds.
    pub fn buffer_bytes(&self) -> usize {
        if matches!(self.0, Place::Store(_)) { PART_BYTES } else { 0 }
    }

    /// Creates the next file of a partition in `directory`, which is empty or comes from
    /// [`partition_directory`](crate::partition_directory). Name order is partition order, then call order.
    pub fn create(&self, directory: &str, partition: usize, extension: &str) -> Result<OutputFile> {
        match &self.0 {
            Place::Local(output) => output.create(directory, partition, extension),
            Place::Store(output) => output.create(directory, partition, extension),
        }
    }

    /// Makes the files durable and visible. Every one must have been written in full.
    pub fn commit(self) -> Result<()> {
        match self.0 {
            Place::Local(output) => output.commit(),
            Place::Store(output) => output.commit(),
        }
    }
}

fn part_name(
    job: Uuid,
    partition: usize,
    number: usize,
    extension: &str,
    (wide, narrow): (usize, usize),
) -> String {
    format!("part-{partition:0wide$}-{job}-c{number:0narrow$}.{extension}")
}
