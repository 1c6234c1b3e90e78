//! `collect_list`: keeps the input columns as they come, and puts them in group order once, at the end.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, ListArray, StructArray, UInt32Array, make_array,
    new_empty_array,
};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::{concat, filter, is_not_null, take};
use arrow::datatypes::{ArrowNativeType, DataType, FieldRef, IntervalUnit};
use spillgate_spill::{Error, Result, array_bytes};

use crate::aggregate::Accumulator;

/// Its inputs are the value and, optionally, a filter. Nulls are left out, as in Spark.
pub struct CollectList {
    element: FieldRef,
    chunks: Vec<ArrayRef>,
    groups: Vec<u32>,
    /// The bytes in each field of a struct element, or in the element.
    field_bytes: Vec<usize>,
}

impl CollectList {
    pub fn new(element: FieldRef) -> Self {
        let fields = if let DataType::Struct(fields) = element.data_type() { fields.len() } else { 1 };
        Self { element, chunks: Vec::new(), groups: Vec::new(), field_bytes: vec![0; fields] }
    }

    fn keep(&mut self, values: ArrayRef) {
        let fields = values.as_struct_opt().map_or(std::slice::from_ref(&values), StructArray::columns);
        self.field_bytes.iter_mut().zip(fields).for_each(|(bytes, field)| *bytes += array_bytes(field));
        self.chunks.push(values);
    }

    fn list(&self, lengths: impl IntoIterator<Item = usize>, values: ArrayRef) -> Result<ArrayRef> {
        Ok(Arc::new(ListArray::try_new(
            self.element.clone(),
            OffsetBuffer::from_lengths(lengths),
            values,
            None,
        )?))
    }
}

fn wanted(inputs: &[ArrayRef]) -> Result<BooleanArray> {
    let present = is_not_null(&inputs[0])?;
    let Some(passes) = inputs.get(1) else { return Ok(present) };
    let both = &(present.values() & passes.as_boolean().values()) & is_not_null(passes)?.values();
    Ok(BooleanArray::new(both, None))
}

/// Joins chunks that hold no nulls, with each row at its place. A struct goes a field at a time, to need less at once.
fn arrange(chunks: Vec<ArrayRef>, places: &[u32], by_field: bool) -> Result<ArrayRef> {
    let data_type = chunks[0].data_type().clone();
    if let (DataType::Struct(fields), true) = (&data_type, by_field) {
        let field = |index| chunks.iter().map(|chunk| chunk.as_struct().column(index).clone()).collect();
        let columns: Vec<Vec<ArrayRef>> = (0..fields.len()).map(field).collect();
        drop(chunks);
        let columns =
            columns.into_iter().map(|chunks| arrange(chunks, places, false)).collect::<Result<_>>()?;
        return Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, None, places.len())?));
    }
    let values = match data_type
        .primitive_width()
        .filter(|_| chunks.iter().all(|chunk| chunk.null_count() == 0))
    {
        Some(4) => scatter::<u32>(chunks, places),
        Some(8) if data_type != DataType::Interval(IntervalUnit::DayTime) => scatter::<u64>(chunks, places),
        _ => {
            let joined = concat(&chunks.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
            drop(chunks);
            let mut order = vec![0; places.len()];
            places.iter().zip(0..).for_each(|(&place, row)| order[place as usize] = row);
            return Ok(take(&joined, &UInt32Array::from(order), None)?);
        }
    };
    Ok(make_array(ArrayData::builder(data_type).len(places.len()).add_buffer(values).build()?))
}

/// Numbers need no joined copy.
fn scatter<T: ArrowNativeType>(chunks: Vec<ArrayRef>, places: &[u32]) -> Buffer {
    let (mut values, mut places) = (vec![T::default(); places.len()], places.iter());
    for chunk in chunks {
        let own = chunk.to_data();
        own.buffer::<T>(0)[..own.len()]
            .iter()
            .zip(&mut places)
            .for_each(|(&value, &place)| values[place as usize] = value);
    }
    Buffer::from_vec(values)
}

impl Accumulator for CollectList {
    fn update(&mut self, inputs: &[ArrayRef], groups: &[usize], _: usize) -> Result<()> {
        let wanted = wanted(inputs)?;
        match wanted.true_count() == groups.len() {
            true => self.groups.extend(groups.iter().map(|&group| group as u32)),
            false => self.groups.extend(wanted.values().set_indices().map(|row| groups[row] as u32)),
        }
        self.keep(filter(&inputs[0], &wanted)?);
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], _: usize) -> Result<()> {
        let lists = states[0].as_list::<i32>();
        for (length, &group) in lists.offsets().lengths().zip(groups) {
            self.groups.extend(std::iter::repeat_n(group as u32, length));
        }
        let (first, end) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
        self.keep(lists.values().slice(first, end - first));
        Ok(())
    }

    fn row_states(&self, inputs: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let wanted = wanted(inputs)?;
        Ok(vec![self.list(wanted.values().iter().map(usize::from), filter(&inputs[0], &wanted)?)?])
    }

    fn into_states(self: Box<Self>, group_count: usize) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.into_results(group_count)?])
    }

    fn into_results(mut self: Box<Self>, group_count: usize) -> Result<ArrayRef> {
        if self.groups.len() > i32::MAX as usize {
            return Err(Error::Unsupported("a list of more than 2^31 elements".to_owned()));
        }
        let mut places = std::mem::take(&mut self.groups);
        let mut lengths = vec![0; group_count];
        places.iter().for_each(|&group| lengths[group as usize] += 1);
        let mut next = OffsetBuffer::<i32>::from_lengths(lengths.iter().copied()).to_vec();
        for place in &mut places {
            let next = &mut next[*place as usize];
            (*place, *next) = (*next as u32, *next + 1);
        }
        let values = match std::mem::take(&mut self.chunks) {
            chunks if chunks.is_empty() => new_empty_array(self.element.data_type()),
            chunks => arrange(chunks, &places, true)?,
        };
        self.list(lengths, values)
    }

    fn memory(&self) -> usize {
        let largest = self.field_bytes.iter().max().copied().unwrap_or(0);
        self.field_bytes.iter().sum::<usize>() + largest + 2 * size_of_val(self.groups.as_slice())
    }
}
