//! Runs compiled expressions on batches.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{nullif, prep_null_mask_filter};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::DFSchema;
use datafusion_expr::Expr;
use datafusion_physical_expr::PhysicalExpr;
use spillgate_columns::adapt;
use spillgate_operators::Lookup;
use spillgate_spill::{Batch, Result};

use super::Column;
use crate::error::InTask;

/// A column, or a field of a struct column at any depth.
#[derive(Clone, PartialEq)]
pub(super) struct Path {
    pub column: usize,
    pub fields: Vec<usize>,
}

impl Path {
    pub fn of(expr: &Expr, schema: &DFSchema, columns: &[Column]) -> Option<(Path, Column)> {
        match expr {
            Expr::Alias(alias) => Self::of(&alias.expr, schema, columns),
            Expr::Column(name) => schema
                .maybe_index_of_column(name)
                .map(|column| (Path { column, fields: Vec::new() }, columns[column].clone())),
            Expr::ScalarFunction(call) if call.name() == "get_field" => call.args[1..].iter().try_fold(
                Self::of(&call.args[0], schema, columns)?,
                |(mut path, parent), name| {
                    let DataType::Struct(fields) = &parent.data_type else { return None };
                    let (index, field) = fields.find(name.as_literal()?.try_as_str()??)?;
                    path.fields.push(index);
                    Some((
                        path,
                        Column {
                            data_type: field.data_type().clone(),
                            coding: parent.coding.child(index).clone(),
                        },
                    ))
                },
            ),
            _ => None,
        }
    }

    fn read(&self, batch: &Batch) -> Result<ArrayRef> {
        self.fields.iter().try_fold(batch.columns[self.column].clone(), |parent, &index| {
            let field = parent.as_struct().column(index);
            Ok(match parent.nulls() {
                Some(nulls) => nullif(field, &BooleanArray::new(!nulls.inner(), None))?,
                None => field.clone(),
            })
        })
    }
}

pub(super) enum Input {
    Decoded(Path, Column),
    LookedUp(Path, Lookup),
}

pub(super) enum Output {
    Passed(Path),
    Computed(Arc<dyn PhysicalExpr>),
}

pub(super) struct Evaluator {
    pub columns: Vec<Column>,
    pub inputs: Vec<Input>,
    pub input_schema: SchemaRef,
    pub outputs: Vec<Output>,
    /// A function copies a constant list for each row, so a large one limits the rows evaluated at once.
    pub max_rows: usize,
}

impl Evaluator {
    pub fn evaluate(&self, batch: &Batch) -> Result<Batch> {
        if batch.rows > self.max_rows {
            let starts = (0..batch.rows).step_by(self.max_rows);
            let parts =
                starts.map(|start| self.evaluate(&batch.slice(start..batch.rows.min(start + self.max_rows))));
            return Batch::concat(
                &super::relation::physical_types(&self.columns),
                &parts.collect::<Result<Vec<_>>>()?,
            );
        }
        let input = |input: &Input| match input {
            Input::Decoded(path, column) => column.decode(&path.read(batch)?),
            Input::LookedUp(path, lookup) => lookup.apply(&path.read(batch)?),
        };
        let inputs = record_batch(
            &self.input_schema,
            self.inputs.iter().map(input).collect::<Result<_>>()?,
            batch.rows,
        )?;
        let output = |(output, column): (&Output, &Column)| match output {
            Output::Passed(path) => path.read(batch),
            Output::Computed(expr) => Ok(adapt(&compute(expr, &inputs)?, &column.data_type)?),
        };
        Ok(Batch::new(self.outputs.iter().zip(&self.columns).map(output).collect::<Result<_>>()?, batch.rows))
    }

    /// The only output, as a filter: null is false.
    pub fn test(&self, batch: &Batch) -> Result<BooleanArray> {
        let result = adapt(&self.evaluate(batch)?.columns[0], &DataType::Boolean)?;
        Ok(if result.null_count() > 0 {
            prep_null_mask_filter(result.as_boolean())
        } else {
            result.as_boolean().clone()
        })
    }
}

pub(super) fn record_batch(schema: &SchemaRef, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        arrays,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

pub(super) fn compute(expr: &Arc<dyn PhysicalExpr>, inputs: &RecordBatch) -> Result<ArrayRef> {
    expr.evaluate(inputs).and_then(|value| value.into_array_of_size(inputs.num_rows())).in_task()
}
