//! Unpacks rows into columns.

use std::ptr::copy_nonoverlapping;

use arrow::array::{ArrayData, ArrayDataBuilder, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};

use super::layout::{Kind, RowLayout, Slot};
use super::{Places, Strided, with_width};
use crate::{Batch, Error, Result};

impl RowLayout {
    /// Unpacks the given columns, in the order given.
    ///
    /// # Safety
    /// Each place holds a packed row of this layout.
    pub(super) unsafe fn unpack(&self, places: impl Places, columns: &[usize]) -> Result<Batch> {
        let rows = places.iter().len();
        let last_variable = columns.iter().copied().filter(|&column| self.column_varies(column)).max();
        let mut reader = Reader {
            places,
            tails: vec![self.fixed as u32; if last_variable.is_some() { rows } else { 0 }],
            any_null: vec![0; self.null_bytes.end],
        };
        let mut arrays = vec![None; self.slots.len()];
        // SAFETY: the caller's promise. Variable parts are read or skipped in the order of packing.
        unsafe {
            for at in self.null_bytes.clone() {
                reader.any_null[at] = places.iter().fold(0, |bits, row| bits | *row.add(at));
            }
            let mut wanted = vec![false; self.slots.len()];
            columns.iter().for_each(|&column| wanted[column] = true);
            for (column, slot) in self.slots.iter().enumerate() {
                if wanted[column] {
                    arrays[column] = Some(make_array(reader.read(slot)?));
                } else if Some(column) < last_variable {
                    reader.skip(slot);
                }
            }
        }
        Ok(Batch::new(columns.iter().filter_map(|&column| arrays[column].clone()).collect(), rows))
    }

    /// Unpacks rows that start every `stride` bytes of `packed`, or back to back if they vary in size.
    ///
    /// # Safety
    /// `packed` holds whole rows that were packed with this layout.
    pub unsafe fn unpack_bytes(&self, packed: &[u8], stride: usize) -> Result<Batch> {
        let columns: Vec<usize> = (0..self.slots.len()).collect();
        // SAFETY: the caller's promise.
        unsafe {
            if self.varies {
                let mut places = Vec::new();
                self.find_rows(packed, &mut places);
                return self.unpack(places.as_slice(), &columns);
            }
            self.unpack(
                Strided { base: packed.as_ptr().cast_mut(), stride, rows: packed.len() / stride },
                &columns,
            )
        }
    }
}

struct Reader<P> {
    places: P,
    /// Where the next variable part starts in each row.
    tails: Vec<u32>,
    /// The null bits of all rows, or-ed together.
    any_null: Vec<u8>,
}

impl<P: Places> Reader<P> {
    unsafe fn skip(&mut self, slot: &Slot) {
        // SAFETY: the slot belongs to the rows' layout.
        unsafe {
            match &slot.kind {
                Kind::Bytes | Kind::List(_) => {
                    for (row, tail) in self.places.iter().zip(&mut self.tails) {
                        *tail += row.add(slot.at).cast::<u32>().read_unaligned();
                    }
                }
                Kind::Struct(fields) => fields.iter().for_each(|field| self.skip(field)),
                _ => {}
            }
        }
    }

    unsafe fn read(&mut self, slot: &Slot) -> Result<ArrayData> {
        let (places, rows) = (self.places, self.places.iter().len());
        let builder = ArrayDataBuilder::new(slot.data_type.clone()).len(rows);
        // SAFETY: the slot belongs to the rows' layout, and the rows were packed from valid arrays of its type.
        unsafe {
            let builder = match &slot.kind {
                Kind::Null => return Ok(builder.build_unchecked()),
                Kind::Boolean => {
                    let values = BooleanBuffer::collect_bool(rows, |row| *places.at(row).add(slot.at) != 0);
                    builder.add_buffer(values.into_inner())
                }
                &Kind::Fixed(width) => builder.add_buffer(with_width!(width, gather(places, slot.at, width))),
                Kind::Bytes => {
                    let (offsets, data) = self.variable(slot)?;
                    builder.add_buffer(Buffer::from_vec(offsets)).add_buffer(Buffer::from_vec(data))
                }
                Kind::List(element) => {
                    let (mut offsets, data) = self.variable(slot)?;
                    let values = element.unpack_bytes(&data, element.fixed)?;
                    count_elements(element, &data, &mut offsets);
                    builder.add_buffer(Buffer::from_vec(offsets)).add_child_data(values.columns[0].to_data())
                }
                Kind::Struct(fields) => {
                    builder.child_data(fields.iter().map(|field| self.read(field)).collect::<Result<_>>()?)
                }
            };
            let valid = |row| *places.at(row).add(slot.null_at) & slot.null_mask == 0;
            let has_nulls = self.any_null[slot.null_at] & slot.null_mask != 0;
            let nulls = has_nulls.then(|| NullBuffer::new(BooleanBuffer::collect_bool(rows, valid)));
            Ok(builder.nulls(nulls).build_unchecked())
        }
    }

    /// The variable part of a slot from each row, back to back, with offsets.
    unsafe fn variable(&mut self, slot: &Slot) -> Result<(Vec<i32>, Vec<u8>)> {
        let mut total = 0usize;
        let mut offsets = Vec::with_capacity(self.tails.len() + 1);
        offsets.push(0);
        // SAFETY: each row holds the length that it states, and `data` has room for their sum.
        unsafe {
            offsets.extend(self.places.iter().map(|row| {
                total += row.add(slot.at).cast::<u32>().read_unaligned() as usize;
                total as i32
            }));
            if total > i32::MAX as usize {
                return Err(Error::Unsupported("a column of more than 2 GiB in one batch".to_owned()));
            }
            let mut data = Vec::<u8>::with_capacity(total);
            for ((row, tail), span) in self.places.iter().zip(&mut self.tails).zip(offsets.windows(2)) {
                let length = (span[1] - span[0]) as usize;
                copy_nonoverlapping(row.add(*tail as usize), data.as_mut_ptr().add(span[0] as usize), length);
                *tail += length as u32;
            }
            data.set_len(total);
            Ok((offsets, data))
        }
    }
}

/// Turns offsets in bytes of packed elements into offsets in elements.
fn count_elements(element: &RowLayout, packed: &[u8], offsets: &mut [i32]) {
    if let Some(width) = element.width() {
        // Exact for multiples of `width` below 2^31, and several times faster than dividing.
        let reciprocal = (1u64 << 32).div_ceil(width as u64);
        return offsets.iter_mut().for_each(|offset| *offset = ((*offset as u64 * reciprocal) >> 32) as i32);
    }
    let (mut at, mut count) = (0, 0);
    for offset in offsets {
        while at < *offset as usize {
            at += u32::from_ne_bytes(*packed[at..].first_chunk().expect("a whole element")) as usize;
            count += 1;
        }
        *offset = count;
    }
}

/// `WIDTH` is `width`, or 0 where it is not known when compiling.
///
/// # Safety
/// Each place has `width` bytes to read at `at`.
unsafe fn gather<const WIDTH: usize>(places: impl Places, at: usize, width: usize) -> Buffer {
    let width = if WIDTH == 0 { width } else { WIDTH };
    let bytes = places.iter().len() * width;
    let mut values = MutableBuffer::with_capacity(bytes);
    let target = values.as_mut_ptr();
    // SAFETY: the caller's promise, and `values` has room for `width` bytes from each place.
    unsafe {
        for (index, row) in places.iter().enumerate() {
            copy_nonoverlapping(row.add(at), target.add(index * width), width);
        }
        values.set_len(bytes);
    }
    values.into()
}
