//! Packs columns into rows: first the size of each row, then its bytes at the address chosen for it.

use std::ptr::copy_nonoverlapping;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::layout::{Kind, RowLayout, Slot};
use super::{Places, Strided, with_width};
use crate::{Batch, Error, Result};

/// Arrow's offsets are 32 bits wide.
const MAX_ROW_BYTES: usize = i32::MAX as usize;

enum Body {
    Nothing,
    Boolean(BooleanBuffer),
    Fixed {
        values: Buffer,
        width: usize,
    },
    /// Strings, or the packed elements of lists.
    Variable {
        data: Buffer,
        starts: Vec<usize>,
        lengths: Vec<u32>,
    },
}

struct Part<'a> {
    slot: &'a Slot,
    nulls: Option<NullBuffer>,
    body: Body,
}

/// A batch whose rows are measured and ready to be written.
pub struct Prepared<'a> {
    layout: &'a RowLayout,
    parts: Vec<Part<'a>>,
    rows: usize,
    /// Empty when all rows have one size.
    pub(super) lengths: Vec<usize>,
    bytes: usize,
}

impl RowLayout {
    pub fn prepare(&self, batch: &Batch) -> Result<Prepared<'_>> {
        assert_eq!(batch.columns.len(), self.slots.len(), "the batch does not have the layout's columns");
        let mut parts = Vec::with_capacity(self.slots.len());
        for (slot, column) in self.slots.iter().zip(&batch.columns) {
            assert_eq!(column.len(), batch.rows, "a column is not as long as its batch");
            add_parts(slot, column, None, &mut parts)?;
        }
        let mut lengths = vec![self.fixed; if self.varies { batch.rows } else { 0 }];
        for part in &parts {
            if let Body::Variable { lengths: own, .. } = &part.body {
                lengths.iter_mut().zip(own).for_each(|(total, &own)| *total += own as usize);
            }
        }
        let bytes = if self.varies { lengths.iter().sum() } else { self.fixed * batch.rows };
        if bytes > MAX_ROW_BYTES && lengths.iter().any(|&length| length > MAX_ROW_BYTES) {
            return Err(row_too_large());
        }
        Ok(Prepared { layout: self, parts, rows: batch.rows, lengths, bytes })
    }
}

fn row_too_large() -> Error {
    Error::Unsupported("a row of more than 2 GiB".to_owned())
}

fn add_parts<'a>(
    slot: &'a Slot,
    array: &ArrayRef,
    parent_nulls: Option<&NullBuffer>,
    parts: &mut Vec<Part<'a>>,
) -> Result<()> {
    let nulls =
        NullBuffer::union(parent_nulls, array.logical_nulls().as_ref()).filter(|n| n.null_count() > 0);
    let body = match (&slot.kind, array.data_type()) {
        (Kind::Null, DataType::Null) => Body::Nothing,
        (Kind::Boolean, DataType::Boolean) => Body::Boolean(array.as_boolean().values().clone()),
        (&Kind::Fixed(width), actual) if *actual == slot.data_type => {
            let data = array.to_data();
            Body::Fixed {
                values: data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width),
                width,
            }
        }
        (Kind::Bytes, DataType::Utf8) => {
            let strings = array.as_string::<i32>();
            variable(strings.values().clone(), strings.offsets(), |at| at, nulls.as_ref())
        }
        (Kind::Bytes, DataType::Binary) => {
            let strings = array.as_binary::<i32>();
            variable(strings.values().clone(), strings.offsets(), |at| at, nulls.as_ref())
        }
        (Kind::List(element), DataType::List(_)) => {
            let list = array.as_list::<i32>();
            elements(element, list.values(), list.offsets(), nulls.as_ref())?
        }
        (Kind::List(element), DataType::Map(..)) => {
            let map = array.as_map();
            elements(element, map.entries(), map.offsets(), nulls.as_ref())?
        }
        (Kind::Struct(fields), DataType::Struct(actual)) if fields.len() == actual.len() => {
            for (field, column) in fields.iter().zip(array.as_struct().columns()) {
                add_parts(field, column, nulls.as_ref(), parts)?;
            }
            Body::Nothing
        }
        (_, actual) => {
            let message = format!("a column planned as {} arrived as {actual}", slot.data_type);
            return Err(ArrowError::SchemaError(message).into());
        }
    };
    parts.push(Part { slot, nulls, body });
    Ok(())
}

/// `byte_at` maps an Arrow offset to a position in `data`.
fn variable(
    data: Buffer,
    offsets: &[i32],
    byte_at: impl Fn(usize) -> usize,
    nulls: Option<&NullBuffer>,
) -> Body {
    let starts: Vec<usize> = offsets.iter().map(|&offset| byte_at(offset as usize)).collect();
    let mut lengths: Vec<u32> = starts.windows(2).map(|pair| (pair[1] - pair[0]) as u32).collect();
    for_each_null(nulls, |row| lengths[row] = 0);
    Body::Variable { data, starts, lengths }
}

fn elements(
    layout: &RowLayout,
    values: &dyn Array,
    offsets: &[i32],
    nulls: Option<&NullBuffer>,
) -> Result<Body> {
    let (first, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    let prepared = layout.prepare(&Batch::new(vec![values.slice(first, end - first)], end - first))?;
    if prepared.bytes > MAX_ROW_BYTES {
        return Err(row_too_large());
    }
    let data = Buffer::from_vec(prepared.to_bytes());
    Ok(match layout.width() {
        Some(width) => variable(data, offsets, |element| (element - first) * width, nulls),
        None => {
            let starts = prepared.offsets();
            variable(data, offsets, |element| starts[element - first], nulls)
        }
    })
}

fn for_each_null(nulls: Option<&NullBuffer>, visit: impl FnMut(usize)) {
    if let Some(nulls) = nulls {
        (!nulls.inner()).set_indices().for_each(visit);
    }
}

impl Prepared<'_> {
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn width(&self) -> Option<usize> {
        self.layout.width()
    }

    /// Where each row starts in `to_bytes`, and then where the last one ends.
    pub fn offsets(&self) -> Vec<usize> {
        if let Some(width) = self.width() {
            return (0..=self.rows).map(|row| row * width).collect();
        }
        let mut end = 0;
        let ends = self.lengths.iter().map(|length| {
            end += length;
            end
        });
        std::iter::once(0).chain(ends).collect()
    }

    /// The rows, back to back.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut packed = Vec::<u8>::with_capacity(self.bytes);
        let base = packed.as_mut_ptr();
        // SAFETY: the rows tile the `self.bytes` bytes just allocated, and `write` fills each of them.
        unsafe {
            match self.width() {
                Some(stride) => self.write(Strided { base, stride, rows: self.rows }),
                None => {
                    let places: Vec<_> = self.offsets()[..self.rows].iter().map(|&at| base.add(at)).collect();
                    self.write(places.as_slice());
                }
            }
            packed.set_len(self.bytes);
        }
        packed
    }

    /// Rows of one width, each padded with zeros to `N` words.
    pub fn to_words<const N: usize>(&self) -> Vec<[u64; N]> {
        assert!(self.width().is_some_and(|width| width <= N * 8));
        let mut words = vec![[0; N]; self.rows];
        // SAFETY: each row has `N` words to itself, which the assertion shows is enough.
        unsafe { self.write(Strided { base: words.as_mut_ptr().cast(), stride: N * 8, rows: self.rows }) };
        words
    }

    /// # Safety
    /// `places` gives one address for each row, with that row's length free to write.
    pub(super) unsafe fn write(&self, places: impl Places) {
        let layout = self.layout;
        // SAFETY: every write lands in the fixed part at the slot's offset, or in the variable part, whose
        // size was summed from the same lengths. Sources are sliced with bounds checks.
        unsafe {
            for (row, &length) in places.iter().zip(&self.lengths) {
                row.cast::<u32>().write_unaligned(length as u32);
            }
            for at in layout.null_bytes.clone() {
                places.iter().for_each(|row| row.add(at).write(0));
            }
            let mut tails = vec![layout.fixed as u32; self.lengths.len()];
            for Part { slot, nulls, body } in &self.parts {
                let mut width = 0;
                match body {
                    Body::Nothing => {}
                    Body::Boolean(values) => {
                        places
                            .iter()
                            .zip(values)
                            .for_each(|(row, value)| row.add(slot.at).write(value.into()));
                        width = 1;
                    }
                    Body::Fixed { values, width: own } => {
                        width = *own;
                        with_width!(width, scatter(values, width, slot.at, places));
                    }
                    Body::Variable { data, starts, lengths } => {
                        let spans = starts.iter().zip(lengths);
                        for ((row, tail), (&start, &length)) in places.iter().zip(&mut tails).zip(spans) {
                            let value = &data[start..start + length as usize];
                            row.add(slot.at).cast::<u32>().write_unaligned(length);
                            copy_nonoverlapping(value.as_ptr(), row.add(*tail as usize), value.len());
                            *tail += length;
                        }
                    }
                }
                for_each_null(nulls.as_ref(), |index| {
                    let row = places.at(index);
                    *row.add(slot.null_at) |= slot.null_mask;
                    row.add(slot.at).write_bytes(0, width);
                });
            }
        }
    }
}

/// `WIDTH` is `width`, or 0 where it is not known when compiling.
///
/// # Safety
/// Each place has `width` bytes to write at `at`.
unsafe fn scatter<const WIDTH: usize>(values: &[u8], width: usize, at: usize, places: impl Places) {
    let width = if WIDTH == 0 { width } else { WIDTH };
    for (row, value) in places.iter().zip(values.chunks_exact(width.max(1))) {
        // SAFETY: the caller's promise.
        unsafe { copy_nonoverlapping(value.as_ptr(), row.add(at), width) };
    }
}
