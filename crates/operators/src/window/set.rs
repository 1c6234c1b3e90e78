//! `collect_set` over a frame.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, ListArray, UInt32Array, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, filter, is_not_null, take};
use arrow::datatypes::FieldRef;
use spillgate_spill::sort::normalise;
use spillgate_spill::{Batch, Result};

use super::FrameAccumulator;
use crate::key_table::KeyTable;

pub struct FrameSet {
    element: FieldRef,
    values: ArrayRef,
    seen: KeyTable,
    sets: Vec<ArrayRef>,
    /// For each row, its place in `sets`.
    rows: Vec<u32>,
}

impl FrameSet {
    pub fn new(element: FieldRef) -> Result<Self> {
        let (values, seen) =
            (new_empty_array(element.data_type()), KeyTable::new(&[element.data_type().clone()])?);
        Ok(Self { element, values, seen, sets: Vec::new(), rows: Vec::new() })
    }
}

impl FrameAccumulator for FrameSet {
    fn load(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.values = normalise(&columns[0])?;
        Ok(())
    }

    fn add(&mut self, rows: Range<usize>) -> Result<()> {
        let values = self.values.slice(rows.start, rows.len());
        let present = filter(&values, &is_not_null(&values)?)?;
        let rows = present.len();
        self.seen.intern(&Batch::new(vec![present], rows)).map(drop)
    }

    fn reset(&mut self) -> Result<()> {
        self.seen = KeyTable::new(&[self.element.data_type().clone()])?;
        Ok(())
    }

    fn push(&mut self, unchanged: bool) -> Result<()> {
        if !unchanged {
            self.sets.extend(self.seen.keys(0..self.seen.len())?.columns);
        }
        self.rows.push(self.sets.len() as u32 - 1);
        Ok(())
    }

    fn take(&mut self) -> Result<ArrayRef> {
        let sets = std::mem::take(&mut self.sets);
        let values = concat(&sets.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let lists = ListArray::try_new(
            self.element.clone(),
            OffsetBuffer::from_lengths(sets.iter().map(|set| set.len())),
            values,
            None,
        )?;
        Ok(take(&lists, &UInt32Array::from(std::mem::take(&mut self.rows)), None)?)
    }
}
