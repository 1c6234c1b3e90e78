//! Sorts in memory by packing each row's key into one word.
//!
//! For a group of rows, each key column contributes only the bits in which those rows differ. As many of
//! these bits as fit share a `u64` with the row's position, and the words are radix sorted. Rows that tie
//! form a smaller group, which differs in fewer bits and is sorted the same way. So a long common prefix or
//! a constant column costs one pass, not a comparison for each pair. The sort is stable.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, BinaryArray};
use arrow::compute::SortOptions;

use super::keys::{Ordered, common_prefix, prefix_word};

/// Groups up to this size are sorted by comparing rows.
const SMALL_GROUP: usize = 12;
const MIN_RADIX_ROWS: usize = 1024;
const RADIX_BITS: u32 = 11;

enum Column {
    Words(Vec<u64>),
    Bytes { values: BinaryArray, descending: bool },
}

/// Rows that are equal in the columns before `column`, and in the first `skip` bytes of that one.
struct Group {
    rows: Range<usize>,
    column: usize,
    skip: usize,
}

/// The row numbers in sorted order. `keys` holds `comparable` columns.
pub fn sorted_order(keys: &[ArrayRef], options: &[SortOptions], rows: usize) -> Vec<u32> {
    let mut columns = Vec::new();
    keys.iter().zip(options).for_each(|(key, &options)| add_columns(key, options, &mut columns));
    let mut order: Vec<u32> = (0..rows as u32).collect();
    let mut pending = vec![Group { rows: 0..rows, column: 0, skip: 0 }];
    while let Some(group) = pending.pop() {
        sort_group(&columns, &mut order, group, &mut pending);
    }
    order
}

fn add_columns(key: &ArrayRef, options: SortOptions, columns: &mut Vec<Column>) {
    let nulls = key.nulls().filter(|nulls| nulls.null_count() > 0);
    if let Some(nulls) = nulls {
        columns
            .push(Column::Words(nulls.iter().map(|valid| u64::from(valid == options.nulls_first)).collect()));
    }
    let words = |mut words: Vec<u64>| {
        if let Some(nulls) = nulls {
            // Any one value will do for the nulls; a real one does not widen the column's range.
            let filler = nulls.valid_indices().next().map_or(0, |row| words[row]);
            (!nulls.inner()).set_indices().for_each(|row| words[row] = filler);
        }
        if options.descending {
            words.iter_mut().for_each(|word| *word = !*word);
        }
        Column::Words(words)
    };
    match Ordered::new(key) {
        Ordered::Words(values) => columns.push(words(values)),
        Ordered::WideWords(high, low) => columns.extend([words(high), words(low)]),
        Ordered::Bytes(values) => columns.push(Column::Bytes { values, descending: options.descending }),
    }
}

fn bytes_of(values: &BinaryArray, row: u32) -> &[u8] {
    if values.is_null(row as usize) { &[] } else { values.value(row as usize) }
}

fn compare(columns: &[Column], left: u32, right: u32) -> Ordering {
    let in_column = |column: &Column| match column {
        Column::Words(words) => words[left as usize].cmp(&words[right as usize]),
        Column::Bytes { values, descending: false } => bytes_of(values, left).cmp(bytes_of(values, right)),
        Column::Bytes { values, descending: true } => bytes_of(values, right).cmp(bytes_of(values, left)),
    };
    columns.iter().map(in_column).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

fn sort_group(columns: &[Column], order: &mut [u32], group: Group, pending: &mut Vec<Group>) {
    let rows = &mut order[group.rows.clone()];
    if rows.len() <= SMALL_GROUP {
        return rows.sort_by(|&left, &right| compare(&columns[group.column..], left, right));
    }
    let position_bits = (rows.len() - 1).ilog2() + 1;
    let mut packed = Packed { words: vec![0; rows.len()], bits: 0, room: u64::BITS - position_bits };
    // Where the order of rows with equal words is still open.
    let mut unfinished = None;
    for (index, column) in columns.iter().enumerate().skip(group.column) {
        match column {
            Column::Words(words) => {
                // Only the first group holds every row, and it holds them in order.
                let whole = match rows.len() == words.len() {
                    true => packed.append(words),
                    false => packed.append(&rows.iter().map(|&row| words[row as usize]).collect::<Vec<_>>()),
                };
                if !whole {
                    unfinished = Some((index, 0));
                    break;
                }
            }
            Column::Bytes { values, descending } => {
                let known = if index == group.column { group.skip } else { 0 };
                let rest = |row: u32| &bytes_of(values, row)[known..];
                let shared =
                    rows.iter().fold(rest(rows[0]), |prefix, &row| common_prefix(prefix, rest(row))).len();
                let flip = if *descending { u64::MAX } else { 0 };
                let words: Vec<u64> =
                    rows.iter().map(|&row| prefix_word(&rest(row)[shared..]) ^ flip).collect();
                let all_end_here = words.iter().all(|word| (word ^ flip) as u8 != 8);
                if !(packed.append(&words) && all_end_here) {
                    unfinished = Some((index, known + shared));
                    break;
                }
            }
        }
    }
    if packed.bits == 0 {
        return;
    }
    let mut words = packed.words;
    words.iter_mut().zip(0..).for_each(|(word, position)| *word = *word << position_bits | position);
    sort_words(&mut words, position_bits, packed.bits);
    let unsorted = rows.to_vec();
    for (row, word) in rows.iter_mut().zip(&words) {
        *row = unsorted[(word & ((1 << position_bits) - 1)) as usize];
    }
    if let Some((column, skip)) = unfinished {
        for_each_tie(&words, position_bits, |tie| match tie.len() <= SMALL_GROUP {
            true => rows[tie].sort_by(|&left, &right| compare(&columns[column..], left, right)),
            false => pending.push(Group {
                rows: group.rows.start + tie.start..group.rows.start + tie.end,
                column,
                skip,
            }),
        });
    }
}

struct Packed {
    words: Vec<u64>,
    bits: u32,
    room: u32,
}

impl Packed {
    /// Appends the bits in which `values` differ, or the highest of them. Returns whether they all fit.
    fn append(&mut self, values: &[u64]) -> bool {
        crate::vectorised(
            #[inline(always)]
            || {
                let (min, max) =
                    values.iter().fold((u64::MAX, 0), |(min, max), &value| (min.min(value), max.max(value)));
                let needed = u64::BITS - (max - min).leading_zeros();
                let taken = needed.min(self.room - self.bits);
                if taken > 0 {
                    for (word, value) in self.words.iter_mut().zip(values) {
                        *word = *word << taken | (value - min) >> (needed - taken);
                    }
                }
                self.bits += taken;
                taken == needed
            },
        )
    }
}

/// Visits each run of two or more words that are equal above their `low_bits`.
fn for_each_tie(words: &[u64], low_bits: u32, mut visit: impl FnMut(Range<usize>)) {
    let mut start = 0;
    while let Some(skipped) = words[start..].windows(2).position(|pair| (pair[0] ^ pair[1]) >> low_bits == 0)
    {
        start += skipped;
        let length = words[start..].iter().take_while(|&word| (word ^ words[start]) >> low_bits == 0).count();
        visit(start..start + length);
        start += length;
    }
}

/// Sorts words that hold `key_bits` above `low_bits`, and that are already in the order of their low bits.
fn sort_words(words: &mut Vec<u64>, low_bits: u32, key_bits: u32) {
    if words.len() < MIN_RADIX_ROWS || words.is_sorted() {
        return words.sort_unstable();
    }
    // Enough of the top bits that few words tie in them.
    let passes = key_bits.min(low_bits + 10).div_ceil(RADIX_BITS);
    let sorted_bits = key_bits.min(passes * RADIX_BITS);
    let digit_bits = sorted_bits.div_ceil(passes);
    let lowest = low_bits + key_bits - sorted_bits;
    let mut spare = vec![0; words.len()];
    for pass in 0..passes {
        let (shift, mask) = (lowest + pass * digit_bits, (1 << digit_bits) - 1);
        let digit = |word: u64| (word >> shift) as usize & mask & ((1 << RADIX_BITS) - 1);
        let mut next = [0u32; 1 << RADIX_BITS];
        words.iter().for_each(|&word| next[digit(word)] += 1);
        next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &word in words.iter() {
            let slot = &mut next[digit(word)];
            spare[*slot as usize] = word;
            *slot += 1;
        }
        std::mem::swap(words, &mut spare);
    }
    if sorted_bits < key_bits {
        let mut ties = Vec::new();
        for_each_tie(words, lowest, |tie| ties.push(tie));
        ties.into_iter().for_each(|tie| words[tie].sort_unstable());
    }
}
