//! Writes a query's rows to a directory of part files, and commits it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use spillgate_columns::ParquetFormat;
use spillgate_files::{Format, Options, Output, SaveMode, TextSink};
use spillgate_spill::{Error, Result};
use spillgate_sql::Query;

use super::writer::{Encoding, Target, TaskWriter};
use crate::error::InTask;
use crate::plan::Column;
use crate::run::Run;
use crate::settings::Setting;

#[derive(Clone, Debug)]
pub struct Destination {
    pub path: PathBuf,
    pub format: Format,
    pub mode: SaveMode,
    /// Spark's writer options.
    pub options: BTreeMap<String, String>,
    pub partition_by: Vec<String>,
    /// Writes CSV and JSON so that they read back the same, not with Spark's defaults.
    pub lossless_text: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Written {
    pub rows: usize,
    pub files: usize,
    pub bytes: u64,
}

fn refuse(class: &'static str, message: String) -> Error {
    Error::external(spillgate_sql::Error::analysis(class, message))
}

/// The positions of the partition columns.
fn partition_columns(fields: &[FieldRef], names: &[String]) -> Result<Vec<usize>> {
    let position =
        |name: &str| fields.iter().position(|field| field.name().to_lowercase() == name.to_lowercase());
    if let Some((_, twice)) =
        fields.iter().enumerate().find(|(index, field)| position(field.name()) != Some(*index))
    {
        return Err(refuse(
            "COLUMN_ALREADY_EXISTS",
            format!("The column `{}` is in the output twice. Rename one of them.", twice.name()),
        ));
    }
    let mut columns = Vec::new();
    for name in names {
        let known =
            || fields.iter().map(|field| format!("`{}`", field.name())).collect::<Vec<_>>().join(", ");
        let missing = || {
            refuse(
                "PARTITION_COLUMN_NOT_FOUND_IN_SCHEMA",
                format!("The partition column `{name}` is not among {}.", known()),
            )
        };
        let column = position(name).ok_or_else(missing)?;
        if columns.contains(&column) {
            return Err(refuse(
                "COLUMN_ALREADY_EXISTS",
                format!("The partition column `{name}` is named twice."),
            ));
        }
        if fields[column].data_type().is_nested() || *fields[column].data_type() == DataType::Null {
            let message =
                format!("Cannot partition by `{name}`, which has type {}.", fields[column].data_type());
            return Err(refuse("INVALID_PARTITION_COLUMN_DATA_TYPE", message));
        }
        columns.push(column);
    }
    if columns.len() == fields.len() {
        return Err(refuse(
            "ALL_PARTITION_COLUMNS_NOT_ALLOWED",
            "At least one column must be left for the files.".to_owned(),
        ));
    }
    Ok(columns)
}

impl Run<'_> {
    pub fn write(&self, query: &Query, destination: &Destination, zone: &str) -> Result<Option<Written>> {
        let fields = query.schema.fields();
        let keys = partition_columns(fields, &destination.partition_by)?;
        let stored: Vec<usize> = (0..fields.len()).filter(|column| !keys.contains(column)).collect();
        let schema_of = |columns: &[usize]| {
            Arc::new(Schema::new(columns.iter().map(|&column| fields[column].clone()).collect::<Vec<_>>()))
        };
        let schema = schema_of(&stored);

        let mut options: Options = destination.options.clone().into_iter().collect();
        let max_rows =
            options.take("maxRecordsPerFile").map(|rows| Setting("maxRecordsPerFile", &rows).count(0));
        let dynamic = options
            .take("partitionOverwriteMode")
            .map(|mode| Setting("partitionOverwriteMode", &mode).is_dynamic());
        let dynamic = dynamic.transpose().in_task()?.unwrap_or(self.settings.dynamic_overwrite);
        let mode = match destination.mode {
            SaveMode::Overwrite if dynamic && !keys.is_empty() => SaveMode::OverwritePartitions,
            mode => mode,
        };
        // Options are checked before any work is done. The Parquet format waits for the columns' codings.
        let (mut codec, mut text) = (self.settings.codec, None);
        if destination.format == Format::Parquet {
            codec = options
                .take("compression")
                .map_or(Ok(codec), |name| Setting("compression", &name).codec())
                .in_task()?;
            options.finish("Parquet").in_task()?;
        } else {
            options.set_default("timeZone", zone);
            let sink = if destination.lossless_text { TextSink::lossless } else { TextSink::new };
            text = Some(sink(destination.format, options, &schema).in_task()?);
        }
        let Some(output) = Output::begin(&destination.path, mode).in_task()? else {
            return Ok(None);
        };

        let mut relation = self.lower(&query.plan)?;
        if !keys.is_empty() {
            relation = self.grouped_for_writing(relation, &keys)?;
        }
        let columns_at = |positions: &[usize]| {
            positions.iter().map(|&at| relation.columns[at].clone()).collect::<Vec<Column>>()
        };
        let encoding = match text {
            Some(sink) => Encoding::Text { sink: Box::new(sink), columns: columns_at(&stored), schema },
            None => {
                let codings: Vec<_> = columns_at(&stored).into_iter().map(|column| column.coding).collect();
                let format =
                    ParquetFormat::new(schema.fields(), &codings, codec, self.settings.delta_encoding)?;
                Encoding::Parquet { format, extension: codec.extension() }
            }
        };
        let max_rows = max_rows.transpose().in_task()?.unwrap_or(self.settings.max_file_rows);
        let (key_columns, key_schema) = (columns_at(&keys), schema_of(&keys));
        let target =
            Target { output: &output, encoding, stored, keys, key_columns, key_schema, zone, max_rows };
        let top = self.node(
            "WriteFiles",
            format_args!("{} {}", destination.format, destination.path.display()),
            &[&relation.node],
        );
        let tasks = self.stage(relation.stage(&top), |context, partition| {
            let mut upload = context.task.reservation("the upload");
            if output.buffer_bytes() > 0 {
                upload.require(output.buffer_bytes(), "one part of a file")?;
            }
            let mut writer = TaskWriter::new(&target, partition, context.task.reservation("the file writer"));
            relation.run(context, partition, &mut |batch| writer.write(&batch))?;
            let written = writer.finish()?;
            context.count_rows(&top, written.rows);
            let mut metrics = context.metrics();
            (metrics.output_records, metrics.output_bytes) = (written.rows as u64, written.bytes);
            Ok(written)
        })?;
        drop(relation);
        self.cancellation.check()?;
        self.engine.scratch.fault_point("commit", &destination.path)?;
        output.commit().in_task()?;
        let add = |a: Written, b: Written| Written {
            rows: a.rows + b.rows,
            files: a.files + b.files,
            bytes: a.bytes + b.bytes,
        };
        Ok(Some(tasks.into_iter().fold(Written::default(), add)))
    }
}
