//! Reads JSON values straight into columns.

use std::ops::Range;

use arrow::datatypes::DataType;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::lexer::{Lexer, Step, Word};
use super::records::{Records, Visitor};
use crate::error::excerpt;
use crate::read::Decoder;
use crate::read::column::{Column, Members, Values};
use crate::read::input::Fault;
use crate::read::rows::{HELP_MALFORMED, HELP_SAMPLED, Rows};

pub(super) struct JsonDecoder {
    pub records: Records,
    /// If the schema comes from a sample, a key outside it is an error rather than a field to pass over.
    pub sampled: bool,
}

impl Decoder for JsonDecoder {
    fn decode(&mut self, text: &str, last: bool, limit: usize, rows: &mut Rows) -> Result<usize, Fault> {
        let reader = ValueReader { sampled: self.sampled, misfit: None };
        self.records.read(text, last, limit, &mut Filler { rows, pending: 0, reader })
    }
}

struct Filler<'a> {
    rows: &'a mut Rows,
    /// Rows read from the current record.
    pending: usize,
    reader: ValueReader,
}

impl Visitor for Filler<'_> {
    fn object(&mut self, lexer: &mut Lexer<'_>) -> Step {
        self.pending += 1;
        self.reader.object(lexer, &mut self.rows.members, self.rows.len + self.pending - 1)
    }

    fn keep(&mut self, text: &str, record: Range<usize>) -> Result<(), Fault> {
        let added = self.rows.len..self.rows.len + std::mem::take(&mut self.pending);
        self.rows.len = added.end;
        let Some((offset, problem)) = self.reader.misfit.take() else { return Ok(()) };
        let help = if self.reader.sampled { HELP_SAMPLED } else { HELP_MALFORMED };
        let fault = || Fault { offset, problem: problem.clone(), help };
        added.into_iter().try_for_each(|row| self.rows.reject(row, &text[record.clone()], fault))
    }

    fn undo(&mut self) {
        let len = self.rows.len;
        self.rows.members.built().for_each(|column| column.truncate(len));
        (self.pending, self.reader.misfit) = (0, None);
    }

    fn malformed(&mut self, line: &str, fault: Fault) -> Result<(), Fault> {
        self.rows.members.built().for_each(Column::push_null);
        self.rows.len += 1;
        self.rows.reject(self.rows.len - 1, line, || fault)
    }
}

struct ValueReader {
    sampled: bool,
    /// The first value of the record that does not fit its column, and is read as null.
    misfit: Option<(usize, String)>,
}

impl ValueReader {
    /// Reads an object as row number `row` of `members`.
    fn object(&mut self, lexer: &mut Lexer<'_>, members: &mut Members, row: usize) -> Step {
        let mut place = 0;
        lexer.items(b'}', |lexer| {
            let key = lexer.key()?;
            let Some(position) = members.position(&key, place) else {
                let (start, value) = (lexer.at, lexer.skip()?);
                // A schema has no place for an object with no fields, nor for a list of those.
                if self.sampled
                    && value != "null"
                    && !value.trim_matches(['{', '}', '[', ']', ',', ' ']).is_empty()
                {
                    self.misfit.get_or_insert_with(|| {
                        (start, format!("the key {} is not in the schema", excerpt(&key)))
                    });
                }
                return Ok(());
            };
            place += 1;
            let Some(column) = &mut members.columns[position] else { return lexer.skip().map(drop) };
            if column.len() > row {
                // Of two values with one key, the last counts.
                column.truncate(row);
            }
            self.value(lexer, column, &key)
        })?;
        members.built().filter(|column| column.len() == row).for_each(Column::push_null);
        Ok(())
    }

    #[inline]
    fn value(&mut self, lexer: &mut Lexer<'_>, column: &mut Column, name: &str) -> Step {
        let (first, start) = (lexer.peek()?, lexer.at);
        let fits = match first {
            b'"' | b'\'' => push_string(column, &lexer.string()?),
            b'{' | b'[' => self.nested(lexer, first, column, name)?,
            _ => push_word(column, lexer.word()?),
        };
        if !fits {
            column.push_null();
            self.misfit.get_or_insert_with(|| {
                let (value, name) = (excerpt(&lexer.text[start..lexer.at]), excerpt(name));
                (start, format!("{value} does not fit the field {name} of type {}", column.data_type))
            });
        }
        Ok(())
    }

    fn nested(&mut self, lexer: &mut Lexer<'_>, first: u8, column: &mut Column, name: &str) -> Step<bool> {
        match (first, &mut column.values, &column.data_type) {
            (b'{', Values::Struct(members), _) => self.object(lexer, members, column.valid.len())?,
            (b'[', Values::List { offsets, items }, DataType::List(_)) => {
                lexer.items(b']', |lexer| self.value(lexer, items, name))?;
                offsets.push(items.len() as i32);
            }
            (b'{', Values::List { offsets, items }, DataType::Map(..)) => {
                lexer.items(b'}', |lexer| self.entry(lexer, items, name))?;
                offsets.push(items.len() as i32);
            }
            (_, _, DataType::Utf8) => return Ok(column.push_text(lexer.skip()?)),
            _ => return lexer.skip().map(|_| false),
        }
        column.valid.append_non_null();
        Ok(true)
    }

    fn entry(&mut self, lexer: &mut Lexer<'_>, entries: &mut Column, name: &str) -> Step {
        let (start, key) = (lexer.at, lexer.key()?);
        if let Values::Struct(members) = &mut entries.values
            && let [Some(keys), Some(values)] = &mut members.columns[..]
            && keys.push_text(&key)
        {
            entries.valid.append_non_null();
            return self.value(lexer, values, name);
        }
        self.misfit.get_or_insert_with(|| {
            (start, format!("the key {} does not fit the map {}", excerpt(&key), excerpt(name)))
        });
        lexer.skip().map(drop)
    }
}

/// Spark reads a string as a time, a decimal or a float that is no number, but as no other number.
#[inline]
fn push_string(column: &mut Column, text: &str) -> bool {
    match column.data_type {
        DataType::Utf8 => column.push_bytes(text.as_bytes()),
        DataType::Binary => BASE64_STANDARD.decode(text).is_ok_and(|bytes| column.push_bytes(&bytes)),
        _ if text.is_empty() => {
            column.push_null();
            true
        }
        DataType::Date32 | DataType::Timestamp(..) | DataType::Decimal128(..) => column.push_text(text),
        DataType::Float32 | DataType::Float64 => {
            !text.contains(|letter: char| letter.is_ascii_digit()) && column.push_text(text)
        }
        _ => false,
    }
}

#[inline]
fn push_word(column: &mut Column, (word, text): (Word, &str)) -> bool {
    match (word, &column.data_type) {
        (Word::Null, _) => {
            column.push_null();
            true
        }
        (Word::Whole, DataType::Timestamp(_, Some(_))) => {
            let time = text.parse().ok().and_then(|seconds| chrono::DateTime::from_timestamp(seconds, 0));
            time.is_some_and(|time| column.push_text(&time.to_rfc3339()))
        }
        (_, DataType::Binary | DataType::Date32 | DataType::Timestamp(..)) => false,
        _ => column.push_text(text),
    }
}
