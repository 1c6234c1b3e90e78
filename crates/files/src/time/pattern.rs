//! Spark's datetime patterns, such as `dd/MM/yyyy[ HH:mm]`, for the options `dateFormat` and `timestampFormat`.

use std::io::Write;
use std::iter::Peekable;
use std::str::Chars;
use std::sync::Arc;

use chrono::{DateTime, Datelike, FixedOffset, Month, NaiveDate, Timelike};

use super::{Written, digits, fraction, offset, write_offset};
use crate::{Error, Options, Result};

#[derive(Clone, Debug)]
pub(crate) struct Pattern(Arc<[Item]>);

#[derive(Debug)]
enum Item {
    Literal(String),
    /// A pattern letter and how often it is repeated.
    Field(char, usize),
    Optional(Vec<Item>),
}

/// What a parse has found so far.
#[derive(Clone, Copy, Default)]
struct Parts {
    year: Option<u32>,
    month: Option<u32>,
    day: Option<u32>,
    hour: u32,
    minute: u32,
    second: u32,
    nanos: u32,
    afternoon: bool,
    offset: Option<i32>,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let refuse = |part| Error::Unsupported(format!("{part:?} in the datetime pattern {pattern:?}"));
        Ok(Self(compile(&mut pattern.chars().peekable(), false).map_err(refuse)?.into()))
    }

    pub fn take(options: &mut Options, key: &str) -> Result<Option<Self>> {
        options.take(key).map(|pattern| Self::new(&pattern)).transpose()
    }

    pub fn parse(&self, text: &str) -> Option<Written> {
        let (mut text, mut parts) = (text.as_bytes(), Parts::default());
        parse_items(&self.0, &mut text, &mut parts).filter(|()| text.is_empty())?;
        let year = parts.year.unwrap_or(1970) as i32;
        let date = NaiveDate::from_ymd_opt(year, parts.month.unwrap_or(1), parts.day.unwrap_or(1))?;
        let hour = if parts.afternoon && parts.hour < 12 { parts.hour + 12 } else { parts.hour };
        Some((date.and_hms_nano_opt(hour, parts.minute, parts.second, parts.nanos)?, parts.offset))
    }

    pub fn write(&self, time: DateTime<FixedOffset>, out: &mut Vec<u8>) {
        write_items(&self.0, time, out);
    }
}

/// Fails with the part that we do not support.
fn compile(letters: &mut Peekable<Chars<'_>>, optional: bool) -> Result<Vec<Item>, String> {
    let mut items = Vec::new();
    while let Some(letter) = letters.next() {
        items.push(match letter {
            '[' if !optional => Item::Optional(compile(letters, true)?),
            ']' if optional => break,
            '[' | ']' => return Err(letter.into()),
            '\'' if letters.next_if_eq(&'\'').is_some() => Item::Literal("'".into()),
            '\'' => Item::Literal(letters.take_while(|quoted| *quoted != '\'').collect()),
            _ if letter.is_ascii_alphabetic() => {
                let count = 1 + std::iter::from_fn(|| letters.next_if_eq(&letter)).count();
                match (letter, count) {
                    ('y' | 'M', ..=4) | ('d' | 'H' | 'h' | 'm' | 's', ..=2) | ('S', ..=9) => {}
                    ('a', 1) | ('X', 3) | ('Z', ..=3) => {}
                    _ => return Err(letter.to_string().repeat(count)),
                }
                Item::Field(letter, count)
            }
            _ => Item::Literal(letter.into()),
        });
    }
    Ok(items)
}

fn month_name(month: u32, count: usize) -> &'static str {
    let name = Month::try_from(month as u8).map_or("", |month| month.name());
    if count == 3 { &name[..3] } else { name }
}

fn word(text: &mut &[u8], expected: &str) -> Option<()> {
    let (head, rest) = text.split_at_checked(expected.len())?;
    head.eq_ignore_ascii_case(expected.as_bytes()).then(|| *text = rest)
}

fn parse_items(items: &[Item], text: &mut &[u8], parts: &mut Parts) -> Option<()> {
    for item in items {
        match *item {
            Item::Literal(ref literal) => word(text, literal)?,
            Item::Optional(ref items) => {
                let before = (*text, *parts);
                if parse_items(items, text, parts).is_none() {
                    (*text, *parts) = before;
                }
            }
            Item::Field('y', 2) => parts.year = Some(2000 + digits(text, 2, 2)?),
            Item::Field('y', count) => parts.year = Some(digits(text, count, 4)?),
            Item::Field('M', count @ 3..) => {
                parts.month = Some((1..=12).find(|month| word(text, month_name(*month, count)).is_some())?);
            }
            Item::Field('M', count) => parts.month = Some(digits(text, count, 2)?),
            Item::Field('d', count) => parts.day = Some(digits(text, count, 2)?),
            Item::Field('H', count) => parts.hour = digits(text, count, 2)?,
            Item::Field('h', count) => {
                parts.hour = digits(text, count, 2).filter(|hour| (1..=12).contains(hour))? % 12
            }
            Item::Field('m', count) => parts.minute = digits(text, count, 2)?,
            Item::Field('s', count) => parts.second = digits(text, count, 2)?,
            Item::Field('S', count) => parts.nanos = fraction(text, count)?,
            Item::Field('a', _) => {
                parts.afternoon =
                    word(text, "PM").map(|()| true).or_else(|| word(text, "AM").map(|()| false))?;
            }
            Item::Field(..) => parts.offset = Some(offset(text)?),
        }
    }
    Some(())
}

fn write_items(items: &[Item], time: DateTime<FixedOffset>, out: &mut Vec<u8>) {
    for item in items {
        match *item {
            Item::Literal(ref literal) => out.extend_from_slice(literal.as_bytes()),
            Item::Optional(ref items) => write_items(items, time, out),
            Item::Field('M', count @ 3..) => {
                out.extend_from_slice(month_name(time.month(), count).as_bytes())
            }
            Item::Field('a', _) => out.extend_from_slice(if time.hour() < 12 { b"AM" } else { b"PM" }),
            Item::Field('X', _) => write_offset(*time.offset(), out),
            Item::Field('Z', _) => drop(write!(out, "{}", time.format("%z"))),
            Item::Field(letter, count) => {
                let number = match letter {
                    'y' if count == 2 => time.year().rem_euclid(100),
                    'y' => time.year(),
                    'M' => time.month() as i32,
                    'd' => time.day() as i32,
                    'H' => time.hour() as i32,
                    'h' => time.hour12().1 as i32,
                    'm' => time.minute() as i32,
                    's' => time.second() as i32,
                    _ => (time.nanosecond() / 10u32.pow(9 - count as u32)) as i32,
                };
                let _ = write!(out, "{number:0count$}");
            }
        }
    }
}
