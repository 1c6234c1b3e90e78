mod csv;
mod json;
mod listing;
mod output;
mod round_trip;

use std::fs;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use spillgate_files::{DataFile, Format, Options, Result, TextSink, TextSource};
use tempfile::TempDir;

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn options(pairs: Pairs<'_>) -> Options {
    pairs.iter().copied().collect()
}

fn schema(fields: Pairs<'_>) -> SchemaRef {
    let field = |(name, kind): &(&str, &str)| Field::new(*name, kind.parse::<DataType>().unwrap(), true);
    Schema::new(fields.iter().map(field).collect::<Vec<_>>()).into()
}

fn save(directory: &Path, name: &str, bytes: impl AsRef<[u8]>) -> DataFile {
    let path = directory.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, &bytes).unwrap();
    DataFile { path, size: bytes.as_ref().len() as u64, object: None }
}

fn batches(
    source: &TextSource,
    file: &DataFile,
    split_bytes: u64,
    batch_bytes: usize,
) -> Result<Vec<RecordBatch>> {
    let projection: Vec<_> = (0..source.schema().fields().len()).collect();
    let mut batches = Vec::new();
    for split in source.splits(file, split_bytes)? {
        batches.extend(source.read(file, split, &projection, batch_bytes)?.collect::<Result<Vec<_>>>()?);
    }
    Ok(batches)
}

fn written(sink: &TextSink, batches: &[RecordBatch]) -> Vec<u8> {
    let mut writer = sink.writer(Vec::new()).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.finish().unwrap()
}

/// The rows as JSON on one line, which shows both their values and their types.
fn shown(schema: &Schema, batches: &[RecordBatch]) -> String {
    let sink = TextSink::lossless(Format::Json, Options::default(), schema).unwrap();
    String::from_utf8(written(&sink, batches)).unwrap().trim_end().replace('\n', " ")
}

/// The rows of `text`, or the error. They must not depend on how the file is cut into splits and windows.
fn read(text: impl AsRef<[u8]>, open: impl Fn(&[DataFile]) -> Result<TextSource>) -> String {
    let directory = TempDir::new().unwrap();
    let file = save(directory.path(), "data", text);
    let attempt = |split_bytes, batch_bytes| {
        let source = open(std::slice::from_ref(&file))?;
        Ok(shown(source.schema(), &batches(&source, &file, split_bytes, batch_bytes)?))
    };
    let [whole, pieces] = [attempt(u64::MAX, 1 << 20), attempt(7, 1)].map(|rows: Result<String>| {
        rows.unwrap_or_else(|error| error.to_string().replace(file.path.to_str().unwrap(), "FILE"))
    });
    assert_eq!(whole, pieces);
    whole
}

fn detected(format: Format, text: impl AsRef<[u8]>) -> String {
    read(text, |files| TextSource::detect(format, Options::default(), files, 2))
}

fn opened(format: Format, pairs: Pairs<'_>, fields: Option<Pairs<'_>>, text: impl AsRef<[u8]>) -> String {
    read(text, |files| TextSource::open(format, options(pairs), files, fields.map(schema), 2))
}

#[track_caller]
fn assert_says(message: impl ToString, expected: &str) {
    let message = message.to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}
