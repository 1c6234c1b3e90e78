//! Which leaves of a column travel as dictionary codes instead of values.
//!
//! A coded leaf is a `UInt8` or `UInt16` array of positions in one sorted dictionary for the whole query, so
//! operators move, compare and group it like any small integer and never see the values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, make_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef};
use spillgate_spill::{Batch, Result, array_bytes, row_sizes};

#[derive(Clone, Debug, Default)]
pub enum Coding {
    #[default]
    Plain,
    /// The distinct values, in ascending order and without nulls.
    Codes(ArrayRef),
    /// A coding for each field of a struct, or one for the elements of a list or map.
    Nested(Vec<Coding>),
}

/// The fields of a struct, or the element of a list or map.
pub(crate) fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(element) | DataType::Map(element, _) => std::slice::from_ref(element),
        _ => &[],
    }
}

/// `data_type` with each of its `children` changed.
pub(crate) fn map_children(
    data_type: &DataType,
    mut change: impl FnMut(usize, &FieldRef) -> FieldRef,
) -> DataType {
    match data_type {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().enumerate().map(|(i, f)| change(i, f)).collect())
        }
        DataType::List(element) => DataType::List(change(0, element)),
        DataType::Map(entries, sorted) => DataType::Map(change(0, entries), *sorted),
        leaf => leaf.clone(),
    }
}

pub(crate) fn retyped(field: &FieldRef, data_type: DataType) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

pub(crate) fn count_leaves(data_type: &DataType) -> usize {
    match children(data_type) {
        [] if !data_type.is_nested() => 1,
        fields => fields.iter().map(|field| count_leaves(field.data_type())).sum(),
    }
}

impl Coding {
    pub fn nested(children: Vec<Coding>) -> Self {
        if children.iter().all(Coding::is_plain) { Self::Plain } else { Self::Nested(children) }
    }

    pub fn is_plain(&self) -> bool {
        matches!(self, Self::Plain)
    }

    pub fn child(&self, index: usize) -> &Coding {
        match self {
            Self::Nested(children) => &children[index],
            _ => &Self::Plain,
        }
    }

    /// The most bytes that one code stands for.
    pub fn longest_entry(&self) -> usize {
        match self {
            Self::Plain => 0,
            Self::Codes(values) => match row_sizes(&Batch::new(vec![values.clone()], values.len())) {
                Some(sizes) => sizes.into_iter().max().unwrap_or(0),
                None => array_bytes(values) / values.len().max(1),
            },
            Self::Nested(children) => children.iter().map(Self::longest_entry).max().unwrap_or(0),
        }
    }

    /// The type of the arrays that carry values of type `logical`.
    pub fn physical_type(&self, logical: &DataType) -> DataType {
        match self {
            Self::Plain => logical.clone(),
            Self::Codes(values) if code_width(values.len()) == 1 => DataType::UInt8,
            Self::Codes(_) => DataType::UInt16,
            Self::Nested(codings) => map_children(logical, |index, field| {
                retyped(field, codings[index].physical_type(field.data_type()))
            }),
        }
    }

    pub fn decode(&self, array: &ArrayRef, logical: &DataType) -> Result<ArrayRef> {
        match self {
            Self::Plain => Ok(array.clone()),
            Self::Codes(values) => Ok(take(values, array, None)?),
            Self::Nested(codings) => {
                let data = array.to_data();
                let parts = codings.iter().zip(data.child_data()).zip(children(logical));
                let decoded = parts.map(|((coding, child), field)| {
                    Ok(coding.decode(&make_array(child.clone()), field.data_type())?.to_data())
                });
                let decoded = decoded.collect::<Result<_>>()?;
                Ok(make_array(data.into_builder().data_type(logical.clone()).child_data(decoded).build()?))
            }
        }
    }

    /// The memory that the dictionaries take.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Plain => 0,
            Self::Codes(values) => array_bytes(values),
            Self::Nested(codings) => codings.iter().map(Coding::bytes).sum(),
        }
    }
}

/// The bytes in a code for a dictionary of this many entries.
pub(crate) fn code_width(entries: usize) -> usize {
    if entries <= 1 << u8::BITS { 1 } else { 2 }
}
