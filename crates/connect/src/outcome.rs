//! What an operation ends in, and the responses that carry it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Fields, Schema};
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use spillgate_engine::{Budget, Rows};
use spillgate_functions::types::{array, map, map_fields, native};
use spillgate_sql::Result;

use crate::convert::types::schema_to_proto;
use crate::error::from_engine;
use crate::local::conform;
use crate::proto::{ArrowBatch, Empty, ExecutePlanResponse, ResponseKind};

/// The client acknowledges each response with a call, so batches travel together. Many clients may read at once.
const RESPONSES_IN_BUDGET: usize = 512;
const MAX_RESPONSE_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub enum Outcome {
    /// With the batches that each response carries.
    Rows(Arc<Rows>, Arc<[Range<usize>]>),
    /// A command's reply, if it has one.
    Reply(Option<ResponseKind>),
}

impl Outcome {
    pub fn of_rows(rows: Rows, budget: &Budget) -> Self {
        let runs = rows.runs((budget.usable() / RESPONSES_IN_BUDGET).min(MAX_RESPONSE_BYTES)).into();
        Self::Rows(Arc::new(rows), runs)
    }

    /// The response after the first `received`, or `None` after the last.
    pub fn response(&self, received: usize) -> Result<Option<ExecutePlanResponse>> {
        let only = |kind| ExecutePlanResponse { kind: Some(kind), ..ExecutePlanResponse::default() };
        let count = match self {
            // The client needs a batch even if there are no rows.
            Self::Rows(_, runs) => runs.len().max(1),
            Self::Reply(reply) => reply.iter().len(),
        };
        Ok(match self {
            _ if received >= count => {
                (received == count).then(|| only(ResponseKind::ResultComplete(Empty {})))
            }
            Self::Reply(reply) => reply.clone().map(only),
            Self::Rows(rows, runs) => {
                let batch = joined(rows, runs.get(received).cloned().unwrap_or_default())?;
                let data = ArrowBatch { row_count: batch.num_rows() as i64, data: arrow_stream(&batch)? };
                let schema = (received == 0).then(|| schema_to_proto(rows.schema().fields())).transpose()?;
                Some(ExecutePlanResponse { schema, ..only(ResponseKind::ArrowBatch(data)) })
            }
        })
    }
}

/// The batches with these numbers, as one.
pub fn joined(rows: &Rows, numbers: Range<usize>) -> Result<RecordBatch> {
    let batches = rows.batches_from(numbers.start).take(numbers.len()).collect::<Result<Vec<_>, _>>();
    Ok(concat_batches(rows.schema(), &batches.map_err(from_engine)?)?)
}

pub fn arrow_stream(batch: &RecordBatch) -> Result<Bytes> {
    let fields = batch.schema_ref().fields().iter();
    let fields =
        fields.map(|field| Field::new(field.name(), for_client(field.data_type()), field.is_nullable()));
    let batch = conform(batch, &Arc::new(Schema::new(fields.collect::<Fields>())))?;
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?.into())
}

/// Spark's type, in which the fields of a struct that share a name are numbered, as the client expects.
fn for_client(data_type: &DataType) -> DataType {
    match (data_type, map_fields(data_type)) {
        (_, Some((key, value))) => {
            map(for_client(key.data_type()), for_client(value.data_type()), value.is_nullable())
        }
        (DataType::List(element), _) => array(for_client(element.data_type()), element.is_nullable()),
        (DataType::Struct(fields), _) => {
            let numbered = fields.iter().enumerate().map(|(at, field)| {
                let count =
                    |end: usize| fields[..end].iter().filter(|other| other.name() == field.name()).count();
                let name = if count(fields.len()) > 1 {
                    format!("{}_{}", field.name(), count(at))
                } else {
                    field.name().clone()
                };
                Field::new(name, for_client(field.data_type()), field.is_nullable())
            });
            DataType::Struct(numbered.collect())
        }
        // pandas can hold nanoseconds.
        (DataType::Timestamp(..), _) => data_type.clone(),
        (other, _) => native(other),
    }
}
