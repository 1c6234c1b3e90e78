//! Where each value of a row sits in its packed form.

use std::sync::Arc;

use arrow::datatypes::DataType;

use crate::{Error, Result};

pub(super) const LENGTH_BYTES: usize = size_of::<u32>();

pub(super) enum Kind {
    Null,
    Boolean,
    Fixed(usize),
    Bytes,
    List(Box<RowLayout>),
    Struct(Vec<Slot>),
}

pub(super) struct Slot {
    pub data_type: DataType,
    pub kind: Kind,
    /// The byte and the bit that say whether the value is null.
    pub null_at: usize,
    pub null_mask: u8,
    pub at: usize,
}

impl Slot {
    pub fn varies(&self) -> bool {
        match &self.kind {
            Kind::Bytes | Kind::List(_) => true,
            Kind::Struct(fields) => fields.iter().any(Slot::varies),
            _ => false,
        }
    }
}

pub struct RowLayout {
    pub(super) slots: Vec<Slot>,
    /// The bytes that hold the null bits.
    pub(super) null_bytes: std::ops::Range<usize>,
    /// The size of a row without its variable parts.
    pub(super) fixed: usize,
    pub(super) varies: bool,
    types: Vec<DataType>,
}

impl RowLayout {
    pub fn new(types: &[DataType]) -> Result<Arc<Self>> {
        Self::build(types).map(Arc::new)
    }

    fn build(types: &[DataType]) -> Result<Self> {
        let varies = types.iter().any(type_varies);
        let first = if varies { LENGTH_BYTES } else { 0 };
        let null_bytes = first..first + types.iter().map(count_slots).sum::<usize>().div_ceil(8).max(1);
        let (mut bit, mut fixed) = (first * 8, null_bytes.end);
        let slots =
            types.iter().map(|data_type| place(data_type, &mut bit, &mut fixed)).collect::<Result<_>>()?;
        Ok(Self { slots, null_bytes, fixed, varies, types: types.to_vec() })
    }

    pub fn types(&self) -> &[DataType] {
        &self.types
    }

    /// The size of every row, if they all have one size.
    pub fn width(&self) -> Option<usize> {
        (!self.varies).then_some(self.fixed)
    }

    pub fn column_varies(&self, column: usize) -> bool {
        self.slots[column].varies()
    }

    /// # Safety
    /// `row` points at a packed row of this layout.
    #[inline(always)]
    pub(super) unsafe fn row_len(&self, row: *const u8) -> usize {
        // SAFETY: a row that varies starts with its length.
        if self.varies { unsafe { row.cast::<u32>().read_unaligned() as usize } } else { self.fixed }
    }

    /// Appends the address of each row in `packed`, which holds whole rows of this layout.
    pub(super) fn find_rows(&self, packed: &[u8], rows: &mut Vec<*mut u8>) {
        let base = packed.as_ptr().cast_mut();
        if !self.varies {
            return rows
                .extend((0..packed.len() / self.fixed).map(|row| base.wrapping_add(row * self.fixed)));
        }
        let mut at = 0;
        while let Some(length) = packed[at..].first_chunk() {
            rows.push(base.wrapping_add(at));
            at += u32::from_ne_bytes(*length) as usize;
        }
    }
}

fn type_varies(data_type: &DataType) -> bool {
    match data_type {
        DataType::Utf8 | DataType::Binary | DataType::List(_) | DataType::Map(..) => true,
        DataType::Struct(fields) => fields.iter().any(|field| type_varies(field.data_type())),
        _ => false,
    }
}

fn count_slots(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => {
            1 + fields.iter().map(|field| count_slots(field.data_type())).sum::<usize>()
        }
        _ => 1,
    }
}

fn place(data_type: &DataType, bit: &mut usize, fixed: &mut usize) -> Result<Slot> {
    let (null_at, null_mask, at) = (*bit / 8, 1 << (*bit % 8), *fixed);
    *bit += 1;
    let (kind, width) = match data_type {
        DataType::Null => (Kind::Null, 0),
        DataType::Boolean => (Kind::Boolean, 1),
        DataType::Utf8 | DataType::Binary => (Kind::Bytes, LENGTH_BYTES),
        DataType::FixedSizeBinary(width) => (Kind::Fixed(*width as usize), *width as usize),
        DataType::List(element) | DataType::Map(element, _) => {
            (Kind::List(Box::new(RowLayout::build(&[element.data_type().clone()])?)), LENGTH_BYTES)
        }
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| place(field.data_type(), bit, fixed));
            (Kind::Struct(fields.collect::<Result<_>>()?), 0)
        }
        other => match other.primitive_width() {
            Some(width) => (Kind::Fixed(width), width),
            None => return Err(Error::Unsupported(format!("sorting or shuffling a column of type {other}"))),
        },
    };
    *fixed += width;
    Ok(Slot { data_type: data_type.clone(), kind, null_at, null_mask, at })
}
