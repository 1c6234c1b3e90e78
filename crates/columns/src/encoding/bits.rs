//! Bit packing: values of `width` bits each, lowest bit first.

use spillgate_spill::vectorised;

/// The widest value that an unaligned 64-bit load always covers.
const MAX_NARROW: usize = 56;

/// Fills `out` from value number `first` of `packed`. Bits past the end of `packed` read as zero.
pub(crate) fn unpack<T>(
    packed: &[u8],
    width: usize,
    first: usize,
    out: &mut [T],
    convert: impl Fn(u64) -> T,
) {
    let mask = ((1u128 << width) - 1) as u64;
    let one = |index: usize| {
        let rest = packed.get(index * width / 8..).unwrap_or_default();
        let mut window = [0; 16];
        window[..rest.len().min(16)].copy_from_slice(&rest[..rest.len().min(16)]);
        convert((u128::from_le_bytes(window) >> (index * width % 8)) as u64 & mask)
    };
    let head = (first.next_multiple_of(8) - first).min(out.len());
    let mut done = head;
    if (1..=MAX_NARROW).contains(&width) {
        // Eight values fill `width` bytes, and the last of their loads ends within 8 more.
        let source = packed.get((first + head) / 8 * width..).unwrap_or_default();
        let groups = ((out.len() - head) / 8).min(source.len().saturating_sub(8) / width);
        let targets = &mut out[head..].as_chunks_mut::<8>().0[..groups];
        vectorised(
            #[inline(always)]
            || {
                for (group, values) in targets.iter_mut().enumerate() {
                    for (lane, value) in values.iter_mut().enumerate() {
                        // SAFETY: `groups * width + 8` bytes are in `source`, and `lane * width / 8 < width`.
                        let word = unsafe {
                            source
                                .as_ptr()
                                .add(group * width + lane * width / 8)
                                .cast::<u64>()
                                .read_unaligned()
                        };
                        *value = convert(u64::from_le(word) >> (lane * width % 8) & mask);
                    }
                }
            },
        );
        done += groups * 8;
    }
    (0..head).chain(done..out.len()).for_each(|index| out[index] = one(first + index));
}

/// Appends `values`, which fit in `width` bits, padded with zeros to a multiple of eight values.
pub(crate) fn pack<T: Copy + Default + Into<u64>>(values: &[T], width: usize, out: &mut Vec<u8>) {
    let (groups, rest) = values.as_chunks::<8>();
    let mut last = [[T::default(); 8]];
    last[0][..rest.len()].copy_from_slice(rest);
    for groups in [groups, &last[..rest.len().min(1)]] {
        let (start, bytes) = (out.len(), groups.len() * width);
        out.resize(start + bytes + 16, 0);
        let target = &mut out[start..];
        vectorised(
            #[inline(always)]
            || match width {
                0 => {}
                1..=8 => pack_groups::<T, 8>(groups, width, target),
                9..=15 => pack_groups::<T, 4>(groups, width, target),
                16..=28 => pack_groups::<T, 2>(groups, width, target),
                29..=MAX_NARROW => pack_groups::<T, 1>(groups, width, target),
                _ => pack_wide(groups.as_flattened(), width, target),
            },
        );
        out.truncate(start + bytes);
    }
}

/// Joins `AT_ONCE` values into a word, which with the bits left over from the last word must fit in 64.
#[inline(always)]
fn pack_groups<T: Copy + Into<u64>, const AT_ONCE: usize>(groups: &[[T; 8]], width: usize, out: &mut [u8]) {
    for (index, group) in groups.iter().enumerate() {
        let mut carry = 0u64;
        for (step, values) in group.as_chunks::<AT_ONCE>().0.iter().enumerate() {
            let joined = values
                .iter()
                .enumerate()
                .fold(0, |word, (lane, &value)| word | value.into() << (lane * width));
            let bit = step * AT_ONCE * width;
            let word = carry | joined << (bit % 8);
            out[index * width + bit / 8..][..8].copy_from_slice(&word.to_le_bytes());
            carry = word.unbounded_shr(((bit % 8 + AT_ONCE * width) & !7) as u32);
        }
    }
}

fn pack_wide<T: Copy + Into<u64>>(values: &[T], width: usize, out: &mut [u8]) {
    for (index, &value) in values.iter().enumerate() {
        let at = index * width / 8;
        let word = u128::from(out[at]) | u128::from(value.into()) << (index * width % 8);
        out[at..at + 16].copy_from_slice(&word.to_le_bytes());
    }
}

/// Unpacks whole groups of eight 32-bit values with vector instructions, and returns how many values it did.
#[cfg(target_arch = "x86_64")]
pub(crate) fn unpack_vectors(packed: &[u8], width: usize, out: &mut [u32]) -> usize {
    use std::arch::x86_64::*;

    /// Each half of the vector loads 16 bytes, and each lane picks the four that hold its value.
    #[target_feature(enable = "avx2")]
    fn groups(packed: &[u8], width: usize, out: &mut [[u32; 8]]) -> usize {
        let (bits, upper) = (_mm256_set1_epi32(width as i32), 4 * width / 8);
        let loaded_from = _mm256_setr_m128i(_mm_setzero_si128(), _mm_set1_epi32(8 * upper as i32));
        let first_bit = _mm256_sub_epi32(
            _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), bits),
            loaded_from,
        );
        let first_byte =
            _mm256_mullo_epi32(_mm256_srli_epi32::<3>(first_bit), _mm256_set1_epi32(0x0101_0101));
        let picks = _mm256_add_epi32(first_byte, _mm256_set1_epi32(0x0302_0100));
        let (shifts, mask) =
            (_mm256_and_si256(first_bit, _mm256_set1_epi32(7)), _mm256_set1_epi32((1 << width) - 1));
        let count = out.len().min(packed.len().saturating_sub(32) / width);
        for (group, values) in out[..count].iter_mut().enumerate() {
            // SAFETY: 32 bytes of `packed` follow the group's start, `upper` is under 16, and `values` is 32 bytes.
            unsafe {
                let start = packed.as_ptr().add(group * width);
                let bytes =
                    _mm256_shuffle_epi8(_mm256_loadu2_m128i(start.add(upper).cast(), start.cast()), picks);
                _mm256_storeu_si256(
                    values.as_mut_ptr().cast(),
                    _mm256_and_si256(_mm256_srlv_epi32(bytes, shifts), mask),
                );
            }
        }
        count * 8
    }
    // A value and the bits before it in its first byte must fit in a lane.
    if !(1..=25).contains(&width) || !is_x86_feature_detected!("avx2") {
        return 0;
    }
    // SAFETY: AVX2 was just detected.
    unsafe { groups(packed, width, out.as_chunks_mut().0) }
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn unpack_vectors(_: &[u8], _: usize, _: &mut [u32]) -> usize {
    0
}
