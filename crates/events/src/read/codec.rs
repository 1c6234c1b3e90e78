//! Recognises a compressed stream by its first bytes, and decodes it.
//!
//! Spark's `lz4`, `snappy` and `lzf` are the block framings of three Java libraries, not the formats of
//! the command-line programs. A stream that ends inside a block or frame, as a running job's does, gives
//! `ErrorKind::UnexpectedEof`; a damaged one gives any other error.

use std::io::{self, Cursor, ErrorKind, Read};

const LZ4_BLOCK_MAGIC: &[u8] = b"LZ4Block";
const LZ4_CHECKSUM_SEED: u32 = 0x9747_b28c;
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// lz4-java's own limit. Spark's blocks are 32 KiB.
const MAX_BLOCK: usize = 32 << 20;
/// Enough for a compressed log that someone compressed again.
const MAX_LAYERS: usize = 3;

/// The text inside `stored`, which may also be plain.
pub(super) fn decode<'a>(stored: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut stream: Box<dyn Read + 'a> = Box::new(stored);
    for _ in 0..MAX_LAYERS {
        let mut head = Vec::new();
        stream.by_ref().take(8).read_to_end(&mut head)?;
        let whole = Cursor::new(head.clone()).chain(stream);
        stream = match head.as_slice() {
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(zstd::Decoder::new(whole)?)
            }
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
            [0x04, 0x22, 0x4d, 0x18, ..] => Box::new(lz4_flex::frame::FrameDecoder::new(whole)),
            LZ4_BLOCK_MAGIC => Blocks::boxed(whole, lz4_block),
            SNAPPY_MAGIC => Blocks::boxed(whole, snappy_block),
            [b'Z', b'V', 0 | 1, ..] => Blocks::boxed(whole, lzf_chunk),
            _ => return Ok(Box::new(whole)),
        };
    }
    Ok(stream)
}

/// Reads the next block into the last argument, using the one before it for the stored bytes.
type BlockDecoder = fn(&mut dyn Read, &mut Vec<u8>, &mut Vec<u8>) -> io::Result<()>;

struct Blocks<R> {
    input: io::BufReader<R>,
    next_block: BlockDecoder,
    stored: Vec<u8>,
    text: Cursor<Vec<u8>>,
}

impl<R: Read> Blocks<R> {
    fn boxed(input: R, next_block: BlockDecoder) -> Box<Self> {
        let input = io::BufReader::with_capacity(128 << 10, input);
        Box::new(Self { input, next_block, stored: Vec::new(), text: Cursor::default() })
    }
}

impl<R: Read> Read for Blocks<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.text.read(out)?;
            if count > 0 || out.is_empty() || io::BufRead::fill_buf(&mut self.input)?.is_empty() {
                return Ok(count);
            }
            self.text.set_position(0);
            self.text.get_mut().clear();
            (self.next_block)(&mut self.input, &mut self.stored, self.text.get_mut())?;
        }
    }
}

/// `LZ4Block`, a method byte, then stored length, original length and checksum, little-endian.
fn lz4_block(input: &mut dyn Read, stored: &mut Vec<u8>, text: &mut Vec<u8>) -> io::Result<()> {
    if read_array::<8>(input)? != LZ4_BLOCK_MAGIC {
        return Err(damaged("an lz4 block has no header"));
    }
    let [method] = read_array(input)?;
    let mut number = || read_array(input).map(u32::from_le_bytes);
    let (stored_length, length, checksum) = (number()? as usize, number()? as usize, number()?);
    read_block(input, stored_length, stored)?;
    match method & 0xf0 {
        0x10 => std::mem::swap(stored, text),
        0x20 => {
            text.resize(block_length(length)?, 0);
            let written = lz4_flex::block::decompress_into(stored, text)
                .map_err(|error| damaged(format!("lz4: {error}")))?;
            text.truncate(written);
        }
        _ => return Err(damaged("an lz4 block has an unknown method")),
    }
    if length > 0 && twox_hash::XxHash32::oneshot(LZ4_CHECKSUM_SEED, text) & 0x0fff_ffff != checksum {
        return Err(damaged("an lz4 block fails its checksum"));
    }
    Ok(())
}

/// A big-endian length and a raw block, or the 16-byte header that opens each stream.
fn snappy_block(input: &mut dyn Read, stored: &mut Vec<u8>, text: &mut Vec<u8>) -> io::Result<()> {
    let head = read_array(input)?;
    if SNAPPY_MAGIC.starts_with(&head) {
        return read_array::<12>(input).map(drop);
    }
    read_block(input, u32::from_be_bytes(head) as usize, stored)?;
    text.resize(block_length(snap::raw::decompress_len(stored).map_err(damaged)?)?, 0);
    snap::raw::Decoder::new().decompress(stored, text).map(drop).map_err(damaged)
}

/// `ZV`, a type, a big-endian stored length and, if compressed, the original length.
fn lzf_chunk(input: &mut dyn Read, stored: &mut Vec<u8>, text: &mut Vec<u8>) -> io::Result<()> {
    let [b'Z', b'V', compressed @ (0 | 1), high, low] = read_array(input)? else {
        return Err(damaged("an lzf chunk has no header"));
    };
    let stored_length = u16::from_be_bytes([high, low]).into();
    if compressed == 0 {
        return read_block(input, stored_length, text);
    }
    let length = usize::from(u16::from_be_bytes(read_array(input)?));
    read_block(input, stored_length, stored)?;
    lzf_expand(stored, text)
        .filter(|()| text.len() == length)
        .ok_or_else(|| damaged("an lzf chunk does not decode"))
}

/// A control byte below 32 is followed by that many literals plus one. Any other is a back-reference:
/// three bits of length (7 takes one more byte), then thirteen bits of distance.
fn lzf_expand(mut stored: &[u8], text: &mut Vec<u8>) -> Option<()> {
    let next = |stored: &mut &[u8]| stored.split_off_first().map(|&byte| usize::from(byte));
    while let Some(control) = next(&mut stored) {
        if control < 32 {
            text.extend_from_slice(stored.split_off(..=control)?);
            continue;
        }
        let mut length = 2 + if control >> 5 == 7 { 7 + next(&mut stored)? } else { control >> 5 };
        let from = text.len().checked_sub(((control & 31) << 8) + next(&mut stored)? + 1)?;
        while length > 0 {
            let run = length.min(text.len() - from);
            text.extend_from_within(from..from + run);
            length -= run;
        }
    }
    Some(())
}

fn read_array<const N: usize>(input: &mut dyn Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn read_block(input: &mut dyn Read, length: usize, block: &mut Vec<u8>) -> io::Result<()> {
    block.resize(block_length(length)?, 0);
    input.read_exact(block)
}

fn block_length(length: usize) -> io::Result<usize> {
    if length > MAX_BLOCK {
        return Err(damaged(format!("a block claims {length} bytes, and the limit is {MAX_BLOCK}")));
    }
    Ok(length)
}

fn damaged(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}
