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
