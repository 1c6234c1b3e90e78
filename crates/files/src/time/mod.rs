//! Dates and timestamps as text: ISO 8601 by default, or one of Spark's patterns.

mod pattern;

use std::io::Write;

use arrow::array::timezone::Tz;
use chrono::{
    DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone, Timelike,
};

pub(crate) use self::pattern::Pattern;
use crate::options::bad_value;
use crate::{Options, Result};

/// A time as written: on a wall clock, and perhaps with that clock's offset from UTC in seconds.
pub(crate) type Written = (NaiveDateTime, Option<i32>);

/// The zone of times that name none. `None` is UTC, which needs no look-up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Zone(Option<Tz>);

impl Zone {
    pub fn parse(name: &str) -> Result<Self> {
        match name {
            "UTC" | "Etc/UTC" | "GMT" | "Z" => Ok(Self(None)),
            _ => name
                .parse()
                .map(|zone| Self(Some(zone)))
                .map_err(|_| bad_value("timeZone", name, "a time zone")),
        }
    }

    pub fn take(options: &mut Options) -> Result<Self> {
        options.take("timeZone").map_or(Ok(Self(None)), |name| Self::parse(&name))
    }

    /// Microseconds since 1970. As in Java, a time that the clocks skip or repeat takes the earlier offset.
    pub fn instant(self, (local, offset): Written) -> i64 {
        let offset = offset.or_else(|| {
            let at = |time| self.0?.offset_from_local_datetime(&time).earliest();
            let offset = at(local).or_else(|| at(local.checked_sub_signed(TimeDelta::days(1))?))?;
            Some(offset.fix().local_minus_utc())
        });
        local.and_utc().timestamp_micros() - i64::from(offset.unwrap_or(0)) * 1_000_000
    }

    pub fn local(self, micros: i64) -> Option<DateTime<FixedOffset>> {
        let utc = DateTime::from_timestamp_micros(micros)?;
        Some(self.0.map_or_else(|| utc.fixed_offset(), |zone| utc.with_timezone(&zone).fixed_offset()))
    }
}

/// Takes between `least` and `most` digits off the front of `text`.
fn digits(text: &mut &[u8], least: usize, most: usize) -> Option<u32> {
    let (mut value, mut count) = (0, 0);
    while count < most
        && let [digit @ b'0'..=b'9', rest @ ..] = *text
    {
        (value, count, *text) = (value * 10 + u32::from(digit - b'0'), count + 1, rest);
    }
    (count >= least).then_some(value)
}

fn skip(text: &mut &[u8], byte: u8) -> Option<()> {
    text.strip_prefix(&[byte]).map(|rest| *text = rest)
}

/// Takes the digits after a decimal point, as nanoseconds.
fn fraction(text: &mut &[u8], most: usize) -> Option<u32> {
    let before = text.len();
    let value = digits(text, 1, most)?;
    Some(value * 10u32.pow((9 - (before - text.len())) as u32))
}

/// Takes `Z`, `UTC`, `+05`, `+0530` or `+05:30`, as seconds.
fn offset(text: &mut &[u8]) -> Option<i32> {
    if let Some(rest) = text.strip_prefix(b"Z").or(text.strip_prefix(b"UTC")) {
        *text = rest;
        return Some(0);
    }
    let sign = skip(text, b'+').map(|()| 1).or_else(|| skip(text, b'-').map(|()| -1))?;
    let mut seconds = digits(text, 2, 2).filter(|hours| *hours <= 18)? * 3600;
    for unit in [60, 1] {
        if skip(text, b':').is_some() || text.first().is_some_and(u8::is_ascii_digit) {
            seconds += digits(text, 2, 2).filter(|count| *count < 60)? * unit;
        }
    }
    Some(sign * seconds as i32)
}

fn iso_date(text: &mut &[u8]) -> Option<NaiveDate> {
    let year = match *text {
        [sign @ (b'+' | b'-'), rest @ ..] => {
            *text = rest;
            digits(text, 4, 6)? as i32 * if *sign == b'-' { -1 } else { 1 }
        }
        _ => digits(text, 4, 4)? as i32,
    };
    let mut part = || skip(text, b'-').and_then(|()| digits(text, 1, 2));
    NaiveDate::from_ymd_opt(year, part()?, part()?)
}

pub(crate) fn parse_date(text: &str) -> Option<NaiveDate> {
    let mut text = text.as_bytes();
    iso_date(&mut text).filter(|_| text.is_empty())
}

/// Reads `2024-01-31[(T| )12:30[:45[.123456]][ ][OFFSET]]`.
pub(crate) fn parse_timestamp(text: &str) -> Option<Written> {
    let text = &mut text.as_bytes();
    let date = iso_date(text)?;
    if text.is_empty() {
        return Some((date.into(), None));
    }
    skip(text, b'T').or_else(|| skip(text, b' '))?;
    let hour = digits(text, 1, 2)?;
    skip(text, b':')?;
    let minute = digits(text, 1, 2)?;
    let second = skip(text, b':').map_or(Some(0), |()| digits(text, 1, 2))?;
    let nanos = skip(text, b'.').map_or(Some(0), |()| fraction(text, 9))?;
    let local = date.and_hms_nano_opt(hour, minute, second, nanos)?;
    if text.is_empty() {
        return Some((local, None));
    }
    skip(text, b' ');
    offset(text).filter(|_| text.is_empty()).map(|offset| (local, Some(offset)))
}

pub(crate) fn write_digits<const WIDTH: usize>(mut value: u32, out: &mut Vec<u8>) {
    let mut digits = [0; WIDTH];
    for digit in digits.iter_mut().rev() {
        (*digit, value) = (b'0' + (value % 10) as u8, value / 10);
    }
    out.extend_from_slice(&digits);
}

pub(crate) fn write_date(date: NaiveDate, out: &mut Vec<u8>) {
    match date.year() {
        year @ 0..=9999 => write_digits::<4>(year as u32, out),
        year => drop(write!(out, "{year:+05}")),
    }
    for part in [date.month(), date.day()] {
        out.push(b'-');
        write_digits::<2>(part, out);
    }
}

/// Writes a date, `between`, and the time down to whole seconds.
pub(crate) fn write_seconds(time: NaiveDateTime, between: u8, out: &mut Vec<u8>) {
    write_date(time.date(), out);
    for (before, part) in [(between, time.hour()), (b':', time.minute()), (b':', time.second())] {
        out.push(before);
        write_digits::<2>(part, out);
    }
}

/// Writes `Z` or `+05:30`.
pub(crate) fn write_offset(offset: FixedOffset, out: &mut Vec<u8>) {
    match offset.local_minus_utc() {
        0 => out.push(b'Z'),
        _ => drop(write!(out, "{offset}")),
    }
}
