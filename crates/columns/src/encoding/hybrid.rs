//! The hybrid of repeated and bit-packed runs that holds levels and dictionary indices.

use bytes::Bytes;

use super::bits::{pack, unpack, unpack_vectors};
use super::{CUT_SHORT, Decoded, Malformed, read_varint, write_varint};

/// The encoder looks for repeats in aligned stretches of this many values.
const STRETCH: usize = 32;
/// Some readers decode a whole packed run at once.
const MAX_PACKED_RUN: usize = 16 * STRETCH;

pub(crate) trait Unsigned: Copy + Default + Eq + Into<u64> {
    fn truncate(value: u64) -> Self;

    fn unpack(packed: &[u8], width: usize, first: usize, out: &mut [Self]) {
        unpack(packed, width, first, out, Self::truncate);
    }
}

impl Unsigned for u8 {
    fn truncate(value: u64) -> Self {
        value as u8
    }
}

impl Unsigned for u32 {
    fn truncate(value: u64) -> Self {
        value as u32
    }

    fn unpack(packed: &[u8], width: usize, first: usize, out: &mut [Self]) {
        let (head, rest) = out.split_at_mut((first.next_multiple_of(8) - first).min(out.len()));
        let aligned = first + head.len();
        let done = unpack_vectors(packed.get(aligned / 8 * width..).unwrap_or_default(), width, rest);
        for (first, part) in [(first, head), (aligned + done, &mut rest[done..])]
            .into_iter()
            .filter(|(_, part)| !part.is_empty())
        {
            unpack(packed, width, first, part, Self::truncate);
        }
    }
}

#[derive(Clone)]
enum Run {
    Repeated(u64),
    Packed { start: usize, next: usize },
}

#[derive(Clone)]
pub(crate) struct Decoder {
    bytes: Bytes,
    width: usize,
    next_header: usize,
    run: Run,
    left: usize,
}

impl Decoder {
    pub fn new(bytes: Bytes, width: usize) -> Decoded<Self> {
        if width > 32 {
            return Err(Malformed("a bit width is over 32"));
        }
        Ok(Self { bytes, width, next_header: 0, run: Run::Repeated(0), left: 0 })
    }

    fn next_run(&mut self) -> Decoded<()> {
        let header = read_varint(&self.bytes, &mut self.next_header)?;
        let (count, start) = ((header >> 1).min(u32::MAX.into()) as usize, self.next_header);
        if header & 1 == 1 {
            // A writer may leave out the padding of the last run.
            let present = ((self.bytes.len() - start) * 8).checked_div(self.width).unwrap_or(usize::MAX);
            self.next_header += count * self.width;
            (self.run, self.left) = (Run::Packed { start, next: 0 }, present.min(count * 8));
        } else {
            self.next_header += self.width.div_ceil(8);
            let value = self.bytes.get(start..self.next_header).ok_or(CUT_SHORT)?;
            (self.run, self.left) =
                (Run::Repeated(value.iter().rfold(0, |v, &byte| v << 8 | u64::from(byte))), count);
        }
        Ok(())
    }

    pub fn read<T: Unsigned>(&mut self, mut out: &mut [T]) -> Decoded<()> {
        while !out.is_empty() {
            if self.left == 0 {
                self.next_run()?;
            }
            let (now, later) = out.split_at_mut(self.left.min(out.len()));
            match &mut self.run {
                Run::Repeated(value) => now.fill(T::truncate(*value)),
                Run::Packed { start, next } => {
                    T::unpack(&self.bytes[*start..], self.width, *next, now);
                    *next += now.len();
                }
            }
            self.left -= now.len();
            out = later;
        }
        Ok(())
    }

    /// Whether the first `count` values are plainly all `value`.
    pub fn repeats(&self, value: u8, mut count: usize) -> bool {
        let mut probe = self.clone();
        while count > 0
            && probe.next_run().is_ok()
            && matches!(probe.run, Run::Repeated(v) if v == u64::from(value))
        {
            count = count.saturating_sub(probe.left);
        }
        count == 0
    }
}

pub(crate) fn encode_repeated(value: u64, count: usize, width: usize, out: &mut Vec<u8>) {
    write_varint((count as u64) << 1, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8)]);
}

pub(crate) fn encode<T: Unsigned>(mut values: &[T], width: usize, out: &mut Vec<u8>) {
    let all = |stretch: &[T], value: T| stretch.iter().fold(true, |same, &other| same & (other == value));
    while let Some(&first) = values.first() {
        let mut length =
            values.chunks(STRETCH).take_while(|stretch| all(stretch, first)).map(<[T]>::len).sum();
        if length > 0 {
            encode_repeated(first.into(), length, width, out);
        } else {
            let stretches = values[..values.len().min(MAX_PACKED_RUN)].chunks(STRETCH);
            length = stretches.take_while(|stretch| !all(stretch, stretch[0])).map(<[T]>::len).sum();
            write_varint((length.div_ceil(8) as u64) << 1 | 1, out);
            pack(&values[..length], width, out);
        }
        values = &values[length..];
    }
}
