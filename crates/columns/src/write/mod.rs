//! Writes Parquet: batches to levels and values, those to pages, pages to row groups.

mod codec;
mod dictionary;
mod file;
mod leaf;
mod shred;
mod statistics;

pub use codec::Codec;
pub use file::{ParquetFormat, ParquetWriter};
