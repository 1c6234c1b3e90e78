//! Writing, and seeded tests that what we write we read back, and that no bytes make a reader panic.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::concat_batches;
use arrow::datatypes::Int64Type;
use rand::prelude::*;
use spillgate_files::Format::{Csv, Json};
use spillgate_files::TableWriter;

use super::*;

const PIECES: [&str; 12] =
    ["a", "é", "😀", ",", "\"", "\"\"", "\\", "\n", "\r\n", " ", "\t", "long enough to span blocks"];

fn text(random: &mut StdRng) -> String {
    (0..random.random_range(1..6)).map(|_| *PIECES.choose(random).unwrap()).collect()
}

fn values<T>(random: &mut StdRng, rows: usize, value: impl Fn(&mut StdRng) -> T) -> Vec<Option<T>> {
    (0..rows).map(|_| random.random_bool(0.8).then(|| value(random))).collect()
}

fn random_batch(random: &mut StdRng, rows: usize, nested: bool) -> RecordBatch {
    let double = |random: &mut StdRng| {
        Some(f64::from_bits(random.random())).filter(|value| !value.is_nan()).unwrap_or(f64::NAN)
    };
    let decimals =
        values(random, rows, |random| i128::from(random.random::<i64>() >> random.random_range(0..64)));
    let micros = values(random, rows, |random| random.random::<i64>() >> 6);
    let mut columns: Vec<ArrayRef> = vec![
        Arc::new(StringArray::from(values(random, rows, text))),
        Arc::new(Int64Array::from(values(random, rows, |random| random.random()))),
        Arc::new(Float64Array::from(values(random, rows, double))),
        Arc::new(BooleanArray::from(values(random, rows, |random| random.random()))),
        Arc::new(Date32Array::from(values(random, rows, |random| {
            random.random_range(-1_000_000..4_000_000)
        }))),
        Arc::new(TimestampMicrosecondArray::from(micros).with_timezone("UTC")),
        Arc::new(Decimal128Array::from(decimals).with_precision_and_scale(25, 4).unwrap()),
        Arc::new(StringArray::from(values(random, rows, text))),
    ];
    if nested {
        let lists = values(random, rows, |random| values(random, 3, |random| random.random::<i64>()));
        let mut maps = MapBuilder::new(None, StringBuilder::new(), BinaryBuilder::new());
        for _ in 0..rows {
            maps.keys().append_value(text(random));
            maps.values().append_value(text(random));
            maps.append(true).unwrap();
        }
        let inner =
            RecordBatch::try_from_iter([("x\"y", columns[0].clone()), ("t", columns[5].clone())]).unwrap();
        columns.push(Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)));
        columns.extend([Arc::new(maps.finish()) as ArrayRef, Arc::new(StructArray::from(inner))]);
    }
    let named =
        columns.into_iter().enumerate().map(|(position, column)| (format!("c{position}"), column, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

#[test]
fn what_is_written_is_read_back() {
    let directory = TempDir::new().unwrap();
    for (seed, compression) in
        (0..).zip(["none", "none", "none", "gzip", "deflate", "bzip2", "zstd", "snappy", "lz4"])
    {
        for format in [Csv, Json] {
            let random = &mut StdRng::seed_from_u64(seed);
            let batch = random_batch(random, 5000, format == Json);
            let dialect = [("header", "true"), ("escape", ["\"", "\\"][seed as usize % 2])];
            let dialect = if format == Csv { &dialect[..] } else { &[] };
            let sink = TextSink::lossless(
                format,
                options(&[dialect, &[("compression", compression)]].concat()),
                &batch.schema(),
            );
            let sink = sink.unwrap();
            let halves = [batch.slice(0, 1234), batch.slice(1234, 5000 - 1234)];
            let files =
                [save(directory.path(), &format!("data.{}", sink.extension()), written(&sink, &halves))];

            let multi_line = [("multiLine", if format == Csv { "true" } else { "false" })];
            let source = TextSource::open(
                format,
                options(&[dialect, &multi_line].concat()),
                &files,
                Some(batch.schema()),
                1,
            );
            let source = source.unwrap();
            assert_eq!(source.splits(&files[0], 50_000).unwrap().len() > 2, compression == "none");
            let read = batches(&source, &files[0], 50_000, 1 << random.random_range(8..20)).unwrap();
            assert!(concat_batches(&batch.schema(), &read).unwrap() == batch, "{format}, seed {seed}");

            if compression != "none" {
                let bytes = fs::read(&files[0].path).unwrap();
                let cut =
                    save(directory.path(), &format!("cut.{}", sink.extension()), &bytes[..bytes.len() - 3]);
                assert_says(batches(&source, &cut, u64::MAX, 1 << 20).unwrap_err(), "cannot read");
            }
        }
    }
}

#[test]
fn damaged_text_gives_rows_or_an_error() {
    for seed in 0..600 {
        let random = &mut StdRng::seed_from_u64(seed);
        let format = [Csv, Json][seed as usize % 2];
        let batch = random_batch(random, 4, true);
        let mut bytes =
            written(&TextSink::lossless(format, Options::default(), &batch.schema()).unwrap(), &[batch]);
        for _ in 0..random.random_range(1..6) {
            let at = random.random_range(0..bytes.len());
            let end = bytes.len().min(at + random.random_range(0..3));
            bytes.splice(at..end, [*b"\"'\\,:[]{}\n\r u-.e0".choose(random).unwrap()]);
        }
        let (text, mode) = (
            String::from_utf8_lossy(&bytes),
            *["FAILFAST", "PERMISSIVE", "DROPMALFORMED"].choose(random).unwrap(),
        );
        read(&*text, |files| TextSource::detect(format, options(&[("mode", mode)]), files, 1));
        opened(format, &[("mode", mode)], None, &*text);
    }
}

fn sample() -> RecordBatch {
    RecordBatch::try_from_iter([
        ("s", Arc::new(StringArray::from(vec![Some(" a\"b "), Some(""), None])) as ArrayRef),
        ("d", Arc::new(Float64Array::from(vec![1e7, 0.00012, f64::NAN]))),
        (
            "t",
            Arc::new(TimestampMicrosecondArray::from(vec![Some(1_500), Some(0), None]).with_timezone("UTC")),
        ),
    ])
    .unwrap()
}

#[test]
fn defaults_are_sparks() {
    let cases: [(Format, Pairs<'_>, &str); 3] = [
        (
            Csv,
            &[],
            "\"a\\\"b\",1.0E7,1970-01-01T00:00:00.001Z\n\"\",1.2E-4,1970-01-01T00:00:00.000Z\n,NaN,\n",
        ),
        (
            Csv,
            &[
                ("header", "true"),
                ("sep", ";"),
                ("nullValue", "NA"),
                ("timestampFormat", "d MMM yy h:mm a"),
                ("timeZone", "+13:00"),
            ],
            "s;d;t\n\"a\\\"b\";1.0E7;1 Jan 70 1:00 PM\n\"\";1.2E-4;1 Jan 70 1:00 PM\nNA;NaN;NA\n",
        ),
        (
            Json,
            &[],
            "{\"s\":\" a\\\"b \",\"d\":1.0E7,\"t\":\"1970-01-01T00:00:00.001Z\"}\n\
             {\"s\":\"\",\"d\":1.2E-4,\"t\":\"1970-01-01T00:00:00.000Z\"}\n{\"d\":\"NaN\"}\n",
        ),
    ];
    for (format, pairs, expected) in cases {
        let sink = TextSink::new(format, options(pairs), &sample().schema()).unwrap();
        assert_eq!(String::from_utf8(written(&sink, &[sample()])).unwrap(), expected);
    }
}

#[test]
fn floats_are_written_as_in_java() {
    let values = [0.0, -0.0, 0.001, 9.9e-4, 100.0, 9_999_999.5, -1e21];
    let batch =
        RecordBatch::try_from_iter([("d", Arc::new(Float64Array::from(values.to_vec())) as ArrayRef)])
            .unwrap();
    let sink = TextSink::new(Csv, Options::default(), &batch.schema()).unwrap();
    assert_eq!(
        written(&sink, std::slice::from_ref(&batch)),
        b"0.0\n-0.0\n0.001\n9.9E-4\n100.0\n9999999.5\n-1.0E21\n"
    );
    let floats = RecordBatch::try_from_iter([(
        "d",
        Arc::new(Float32Array::from(vec![0.001, 0.1, 9_999_999.0])) as ArrayRef,
    )]);
    assert_eq!(written(&sink, &[floats.unwrap()]), b"0.001\n0.1\n9999999.0\n");
}

#[test]
fn a_table_lines_up_and_obeys_no_escape_in_its_data() {
    let batch = RecordBatch::try_from_iter([
        ("n", Arc::new(Int32Array::from(vec![Some(1), None])) as ArrayRef),
        ("\u{7}s", Arc::new(StringArray::from(vec!["\u{1b}[2J\n", "日本"]))),
    ])
    .unwrap();
    let mut table = TableWriter::new(Vec::new(), &batch.schema(), "UTC").unwrap();
    table.write(&batch).unwrap();
    let expected = r"
+------+-------------+
|    n | \u{7}s      |
+------+-------------+
|    1 | \u{1b}[2J\n |
| NULL | 日本        |
+------+-------------+
";
    assert_eq!(String::from_utf8(table.finish().unwrap()).unwrap(), expected.trim_start());
}

#[test]
fn a_table_streams() {
    let batch =
        RecordBatch::try_from_iter([("n", Arc::new(Int32Array::from_iter_values(0..100_000)) as ArrayRef)])
            .unwrap();
    let mut small = [0; 1000];
    let mut table = TableWriter::new(&mut small[..], &batch.schema(), "UTC").unwrap();
    assert!(table.write(&batch).is_err(), "the rows reach the output before the end");
}
