//! Dates and timestamps in ISO 8601, which nearly every file uses. Stricter than a cast, so that it can tell
//! a time from other text, and faster than a pattern.

use std::io::Write;

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
pub(crate) use spillgate_time::Zone;
pub(crate) use spillgate_time::pattern::Pattern;
use spillgate_time::{MINUTE, SECOND};

use crate::{Options, Result};

/// A time as written: microseconds on a wall clock, and perhaps that clock's offset from UTC.
pub(crate) type Written = (i64, Option<i64>);

pub(crate) fn take_zone(options: &mut Options) -> Result<Zone> {
    Ok(options.take("timeZone").map_or(Ok(Zone::UTC), |name| Zone::parse(&name))?)
}

pub(crate) fn take_pattern(options: &mut Options, key: &str, for_parsing: bool) -> Result<Option<Pattern>> {
    Ok(options.take(key).map(|pattern| Pattern::new(&pattern, for_parsing)).transpose()?)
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
fn fraction(text: &mut &[u8]) -> Option<u32> {
    let before = text.len();
    let value = digits(text, 1, 9)?;
    Some(value * 10u32.pow((9 - (before - text.len())) as u32))
}

/// Takes `Z`, `UTC`, `+05`, `+0530` or `+05:30`, as microseconds.
fn offset(text: &mut &[u8]) -> Option<i64> {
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
    Some(sign * i64::from(seconds) * SECOND)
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
        return Some((NaiveDateTime::from(date).and_utc().timestamp_micros(), None));
    }
    skip(text, b'T').or_else(|| skip(text, b' '))?;
    let hour = digits(text, 1, 2)?;
    skip(text, b':')?;
    let minute = digits(text, 1, 2)?;
    let second = skip(text, b':').map_or(Some(0), |()| digits(text, 1, 2))?;
    let nanos = skip(text, b'.').map_or(Some(0), |()| fraction(text))?;
    let local = date.and_hms_nano_opt(hour, minute, second, nanos)?.and_utc().timestamp_micros();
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

/// Writes `Z`, `+05:30` or, for the local times of long ago, `+00:53:28`.
pub(crate) fn write_offset(offset: i64, out: &mut Vec<u8>) {
    if offset == 0 {
        return out.push(b'Z');
    }
    let (sign, minutes, seconds) =
        (if offset < 0 { '-' } else { '+' }, offset.abs() / MINUTE, offset.abs() / SECOND % 60);
    let _ = write!(out, "{sign}{:02}:{:02}", minutes / 60, minutes % 60);
    if seconds > 0 {
        let _ = write!(out, ":{seconds:02}");
    }
}
