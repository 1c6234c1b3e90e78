//! Takes a column apart into the levels and non-null values of each leaf.
//!
//! At every step, the entries that are defined this far match the rows of the array in hand one to one.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;

use crate::coding::children;

#[derive(Clone, Copy)]
pub(super) struct Levels<'a> {
    pub count: usize,
    /// Empty outside lists.
    pub repetition: &'a [u8],
    /// Empty if every entry is defined this far.
    pub definition: &'a [u8],
    depth: u8,
    defined: u8,
}

impl Levels<'_> {
    pub fn top(rows: usize) -> Self {
        Self { count: rows, repetition: &[], definition: &[], depth: 0, defined: 0 }
    }

    pub fn slice(self, entries: Range<usize>) -> Self {
        let [repetition, definition] =
            [self.repetition, self.definition].map(|levels| levels.get(entries.clone()).unwrap_or_default());
        Self { count: entries.len(), repetition, definition, ..self }
    }

    /// How many entries are defined this far.
    pub fn present(&self) -> usize {
        self.count - self.definition.iter().filter(|&&level| level < self.defined).count()
    }

    fn definition_of(&self, entry: usize) -> u8 {
        self.definition.get(entry).copied().unwrap_or(self.defined)
    }
}

/// Calls `leaf` for each leaf of `field`, in order. The leaves of `array` may be coded.
pub(super) fn shred(
    field: &Field,
    array: &ArrayRef,
    levels: Levels,
    leaf: &mut dyn FnMut(Levels, &ArrayRef),
) -> Result<(), ArrowError> {
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    if !field.is_nullable() {
        if nulls.is_some() {
            return Err(ArrowError::InvalidArgumentError(format!(
                "the required column `{}` holds a null",
                field.name()
            )));
        }
        return shred_valid(field, array, levels, leaf);
    }
    let definition: Vec<u8> = match nulls {
        None => levels.definition.iter().map(|&level| level + u8::from(level == levels.defined)).collect(),
        Some(nulls) if levels.definition.is_empty() => {
            nulls.iter().map(|valid| levels.defined + u8::from(valid)).collect()
        }
        Some(nulls) => {
            let mut valid = nulls.iter();
            let raise = |&level: &u8| level + u8::from(level == levels.defined && valid.next() == Some(true));
            levels.definition.iter().map(raise).collect()
        }
    };
    let valid = match nulls {
        Some(nulls) => filter(array, &BooleanArray::new(nulls.inner().clone(), None))?,
        None => array.clone(),
    };
    shred_valid(
        field,
        &valid,
        Levels { definition: &definition, defined: levels.defined + 1, ..levels },
        leaf,
    )
}

fn shred_valid(
    field: &Field,
    array: &ArrayRef,
    levels: Levels,
    leaf: &mut dyn FnMut(Levels, &ArrayRef),
) -> Result<(), ArrowError> {
    let fields = children(field.data_type());
    let (offsets, values): (&[i32], &dyn Array) = match array.data_type() {
        DataType::Struct(_) => {
            let mut columns = fields.iter().zip(array.as_struct().columns());
            return columns.try_for_each(|(field, column)| shred(field, column, levels, leaf));
        }
        DataType::List(_) => (array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        DataType::Map(..) => (array.as_map().offsets(), array.as_map().entries()),
        _ => {
            leaf(levels, array);
            return Ok(());
        }
    };
    let elements = values.slice(offsets[0] as usize, (offsets[array.len()] - offsets[0]) as usize);
    let (depth, defined) = (levels.depth + 1, levels.defined + 1);
    let empty: usize = offsets.windows(2).map(|span| usize::from(span[0] == span[1])).sum();
    let count = elements.len() + empty + (levels.count - array.len());
    let mut repetition = vec![depth; count];
    let mut definition = Vec::new();
    let parent = |entry: usize| levels.repetition.get(entry).copied().unwrap_or(0);
    if count == elements.len() {
        let starts = offsets[..array.len()].iter().enumerate();
        starts.for_each(|(entry, start)| repetition[(start - offsets[0]) as usize] = parent(entry));
    } else {
        definition = vec![defined; count];
        let (mut at, mut lengths) = (0, offsets.windows(2).map(|span| (span[1] - span[0]) as usize));
        for entry in 0..levels.count {
            let level = levels.definition_of(entry);
            let length = if level == levels.defined { lengths.next().unwrap_or(0) } else { 0 };
            repetition[at] = parent(entry);
            definition[at] = if length > 0 { defined } else { level };
            at += length.max(1);
        }
    }
    shred(
        &fields[0],
        &elements,
        Levels { count, repetition: &repetition, definition: &definition, depth, defined },
        leaf,
    )
}
