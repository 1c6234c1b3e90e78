//! `DELTA_BINARY_PACKED`: blocks of differences, each less the block's smallest, bit-packed.

use super::bits::{pack, unpack};
use super::{CUT_SHORT, Decoded, Malformed, read_varint, width_of, write_varint};

const MINIBLOCKS: usize = 4;
const MINIBLOCK: usize = 64;
const BLOCK: usize = MINIBLOCKS * MINIBLOCK;

pub(crate) trait Integer: Copy + Into<i64> {
    /// The difference, wrapping at the type's own width.
    fn minus(self, other: Self) -> i64;
}

impl Integer for i32 {
    fn minus(self, other: Self) -> i64 {
        self.wrapping_sub(other).into()
    }
}

impl Integer for i64 {
    fn minus(self, other: Self) -> i64 {
        self.wrapping_sub(other)
    }
}

fn write_signed(value: i64, out: &mut Vec<u8>) {
    write_varint((value << 1 ^ value >> 63) as u64, out);
}

fn read_signed(bytes: &[u8], at: &mut usize) -> Decoded<i64> {
    read_varint(bytes, at).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

pub(crate) fn encode<T: Integer>(values: &[T], out: &mut Vec<u8>) {
    [BLOCK, MINIBLOCKS, values.len()].into_iter().for_each(|number| write_varint(number as u64, out));
    write_signed(values.first().map_or(0, |&first| first.into()), out);
    for (before, after) in values.chunks(BLOCK).zip(values.get(1..).unwrap_or_default().chunks(BLOCK)) {
        let mut deltas = [[0u64; MINIBLOCK]; MINIBLOCKS];
        let (smallest, widths) = spillgate_spill::vectorised(
            #[inline(always)]
            || {
                let differences = || after.iter().zip(before).map(|(after, &before)| after.minus(before));
                let smallest = differences().fold(i64::MAX, i64::min);
                for (delta, difference) in deltas.as_flattened_mut().iter_mut().zip(differences()) {
                    *delta = difference.wrapping_sub(smallest) as u64;
                }
                let width =
                    |index: usize| width_of(deltas[index].iter().fold(0, |bits, delta| bits | delta)) as u8;
                (smallest, std::array::from_fn::<_, MINIBLOCKS, _>(width))
            },
        );
        write_signed(smallest, out);
        out.extend_from_slice(&widths);
        deltas.iter().zip(widths).for_each(|(miniblock, width)| pack(miniblock, width.into(), out));
    }
}

/// Decodes at most `limit` values. Those of a 32-bit column are right in their low 32 bits.
pub(crate) fn decode(bytes: &[u8], limit: usize) -> Decoded<Vec<i64>> {
    decode_front(bytes, limit).map(|(values, _)| values)
}

/// Turns `DELTA_LENGTH_BYTE_ARRAY`, all the lengths and then all the bytes, into the plain encoding.
pub(crate) fn strings_as_plain(bytes: &[u8], limit: usize) -> Decoded<Vec<u8>> {
    let (lengths, used) = decode_front(bytes, limit)?;
    let mut rest = bytes.get(used..).unwrap_or_default();
    let mut plain = Vec::with_capacity(rest.len() + lengths.len() * size_of::<u32>());
    for length in lengths {
        plain.extend_from_slice(&(length as u32).to_le_bytes());
        plain.extend_from_slice(rest.split_off(..length as u32 as usize).ok_or(CUT_SHORT)?);
    }
    Ok(plain)
}

/// Also returns how many bytes the values took.
fn decode_front(bytes: &[u8], limit: usize) -> Decoded<(Vec<i64>, usize)> {
    let mut at = 0;
    let mut number = || read_varint(bytes, &mut at).map(|number| number.min(u32::MAX.into()) as usize);
    let (block, miniblocks, count) = (number()?, number()?, number()?);
    let miniblock = block.checked_div(miniblocks).filter(|size| *size > 0 && size % 8 == 0 && count <= limit);
    let miniblock = miniblock.ok_or(Malformed("a delta header is invalid"))?;
    let mut last = read_signed(bytes, &mut at)?;
    let mut values = vec![last; count];
    for block in values.get_mut(1..).unwrap_or_default().chunks_mut(miniblock * miniblocks) {
        let smallest = read_signed(bytes, &mut at)?;
        let widths = bytes.get(at..at + miniblocks).ok_or(CUT_SHORT)?;
        at += miniblocks;
        for (values, &width) in block.chunks_mut(miniblock).zip(widths) {
            let width = usize::from(width);
            let packed = bytes.get(at..).filter(|rest| width <= 64 && rest.len() * 8 >= values.len() * width);
            unpack(packed.ok_or(CUT_SHORT)?, width, 0, values, |delta| delta as i64);
            at += miniblock / 8 * width;
            for value in values {
                last = last.wrapping_add(smallest).wrapping_add(*value);
                *value = last;
            }
        }
    }
    Ok((values, at))
}
