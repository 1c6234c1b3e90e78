//! Page compression.

use std::io::{self, Write};

use parquet::basic::Compression;
use serde::{Deserialize, Serialize};

use crate::encoding::write_varint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    None,
    Snappy,
    Gzip,
    Zstd,
    Lz4,
}

/// After a page that Snappy shrinks by less than an eighth, this many of the column's pages are left as they are.
const UNTRIED_PAGES: usize = 15;
/// A smaller page says little of the next.
const MIN_TRIAL_BYTES: usize = 8 << 10;

/// Compresses one column's pages. Snappy is chosen for speed, and is slowest on what it can hardly shrink.
pub(super) struct Compressor {
    codec: Codec,
    untried: usize,
}

impl Compressor {
    pub fn new(codec: Codec) -> Self {
        Self { codec, untried: 0 }
    }

    pub fn compress(&mut self, page: &[u8]) -> io::Result<Vec<u8>> {
        if let (1.., Ok(length @ 1..)) = (self.untried, u32::try_from(page.len())) {
            self.untried -= 1;
            return Ok(snappy_literal(page, length));
        }
        let compressed = self.codec.compress(page)?;
        if self.codec == Codec::Snappy
            && page.len() >= MIN_TRIAL_BYTES
            && compressed.len() > page.len() / 8 * 7
        {
            self.untried = UNTRIED_PAGES;
        }
        Ok(compressed)
    }
}

/// The page as a Snappy stream of one literal.
fn snappy_literal(page: &[u8], length: u32) -> Vec<u8> {
    const LITERAL_WITH_FOUR_LENGTH_BYTES: u8 = 63 << 2;
    let mut stream = Vec::with_capacity(page.len() + 10);
    write_varint(length.into(), &mut stream);
    stream.push(LITERAL_WITH_FOUR_LENGTH_BYTES);
    stream.extend((length - 1).to_le_bytes());
    stream.extend_from_slice(page);
    stream
}

impl Codec {
    /// The codec for a value of Spark's `compression` option.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "none" | "uncompressed" => Self::None,
            "snappy" => Self::Snappy,
            "gzip" => Self::Gzip,
            "zstd" => Self::Zstd,
            "lz4" | "lz4_raw" => Self::Lz4,
            _ => return None,
        })
    }

    /// How Spark ends the name of a file in this codec.
    pub fn extension(self) -> &'static str {
        match self {
            Self::None => "parquet",
            Self::Snappy => "snappy.parquet",
            Self::Gzip => "gz.parquet",
            Self::Zstd => "zstd.parquet",
            Self::Lz4 => "lz4raw.parquet",
        }
    }

    pub(super) fn compression(self) -> Compression {
        match self {
            Self::None => Compression::UNCOMPRESSED,
            Self::Snappy => Compression::SNAPPY,
            Self::Gzip => Compression::GZIP(Default::default()),
            Self::Zstd => Compression::ZSTD(Default::default()),
            Self::Lz4 => Compression::LZ4_RAW,
        }
    }

    pub(super) fn compress(self, page: &[u8]) -> io::Result<Vec<u8>> {
        thread_local! {
            /// Its table and its worst-case buffer are worth keeping between pages.
            static SNAPPY: std::cell::RefCell<(snap::raw::Encoder, Vec<u8>)> = (snap::raw::Encoder::new(), Vec::new()).into();
        }
        let mut compressed = match self {
            Self::None => page.to_vec(),
            Self::Snappy if page.len() <= spillgate_spill::MIB => {
                SNAPPY.with_borrow_mut(|(encoder, buffer)| {
                    buffer.resize(buffer.len().max(snap::raw::max_compress_len(page.len())), 0);
                    encoder.compress(page, buffer).map(|length| buffer[..length].to_vec())
                })?
            }
            Self::Snappy => snap::raw::Encoder::new().compress_vec(page)?,
            Self::Zstd => zstd::bulk::compress(page, 1)?,
            Self::Lz4 => lz4_flex::block::compress(page),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(page)?;
                encoder.finish()?
            }
        };
        compressed.shrink_to_fit();
        Ok(compressed)
    }
}
