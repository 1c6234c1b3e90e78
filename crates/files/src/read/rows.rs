//! The batch being read, and what becomes of a malformed record.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Schema, SchemaRef};

use super::column::{Column, Members};
use super::input::Fault;
use super::spelling::Spelling;
use crate::options::bad_value;
use crate::{Options, Result};

pub(super) const HELP_MALFORMED: &str =
    "fix the record, or set the option mode to PERMISSIVE (read what fits) or DROPMALFORMED (skip it)";
pub(super) const HELP_SAMPLED: &str = "the types were found from a sample: give a schema, or set the option samplingRatio to 1 to look at every record";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Fail,
    Drop,
    /// Keeps the record with nulls, and its text in the column of this name if the schema has one.
    Permit(String),
}

impl Mode {
    pub fn take(options: &mut Options) -> Result<Self> {
        let corrupt_column = options.take("columnNameOfCorruptRecord").unwrap_or("_corrupt_record".into());
        match options.take("mode").map(|mode| mode.to_uppercase()).as_deref() {
            None | Some("FAILFAST") => Ok(Self::Fail),
            Some("DROPMALFORMED") => Ok(Self::Drop),
            Some("PERMISSIVE") => Ok(Self::Permit(corrupt_column)),
            Some(other) => Err(bad_value("mode", other, "FAILFAST, PERMISSIVE or DROPMALFORMED")),
        }
    }

    pub fn corrupt_column(&self, schema: &Schema) -> Option<usize> {
        let Self::Permit(name) = self else { return None };
        schema
            .column_with_name(name)
            .filter(|(_, field)| field.data_type() == &DataType::Utf8)
            .map(|found| found.0)
    }
}

pub(super) struct Rows {
    pub members: Members,
    pub len: usize,
    schema: SchemaRef,
    projection: Vec<usize>,
    mode: Mode,
    /// The position of the column for malformed records' text, and the column if it is read.
    corrupt: Option<(usize, Column)>,
    dropped: Vec<usize>,
}

impl Rows {
    pub fn new(schema: &Schema, spellings: &[Spelling], projection: &[usize], mode: &Mode) -> Result<Self> {
        let projected = Arc::new(schema.project(projection)?);
        let mut columns: Vec<_> = schema.fields().iter().map(|_| None).collect();
        for &position in projection {
            columns[position] = Some(Column::new(schema.field(position).data_type(), &spellings[position])?);
        }
        let corrupt =
            mode.corrupt_column(schema).and_then(|position| Some((position, columns[position].take()?)));
        Ok(Self {
            members: Members::new(schema.fields(), columns),
            len: 0,
            schema: projected,
            projection: projection.to_vec(),
            mode: mode.clone(),
            corrupt,
            dropped: Vec::new(),
        })
    }

    /// Deals with a malformed record, whose fields are already in the columns. Rows must come in order.
    pub fn reject(&mut self, row: usize, text: &str, fault: impl FnOnce() -> Fault) -> Result<(), Fault> {
        match (&self.mode, &mut self.corrupt) {
            (Mode::Fail, _) => return Err(fault()),
            (Mode::Drop, _) => self.dropped.push(row),
            (Mode::Permit(_), Some((_, column))) => {
                (column.len()..row).for_each(|_| column.push_null());
                column.push_text(text);
            }
            (Mode::Permit(_), None) => {}
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.len + self.members.bytes() + self.corrupt.as_ref().map_or(0, |(_, column)| column.bytes())
    }

    pub fn finish(&mut self) -> Result<RecordBatch> {
        let len = std::mem::take(&mut self.len);
        let finish = |column: &mut Option<Column>| column.as_mut().map(Column::finish).transpose();
        let mut arrays = self.members.columns.iter_mut().map(finish).collect::<Result<Vec<_>>>()?;
        if let Some((position, column)) = &mut self.corrupt {
            (column.len()..len).for_each(|_| column.push_null());
            arrays[*position] = Some(column.finish()?);
        }
        let arrays = self.projection.iter().filter_map(|position| arrays[*position].clone()).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?;
        if self.dropped.is_empty() {
            return Ok(batch);
        }
        let mut kept = vec![true; len];
        self.dropped.drain(..).for_each(|row| kept[row] = false);
        Ok(filter_record_batch(&batch, &BooleanArray::from(kept))?)
    }
}
