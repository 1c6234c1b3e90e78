//! Dates and timestamps in ISO 8601, which nearly every file uses. Stricter than a cast, so that it can tell
//! a time from other text, and faster than a pattern.

use std::io::Write;

use chrono::{NaiveDate, NaiveDateTime};
pub(crate) use spillgate_time::Zone;
pub(crate) use spillgate_time::pattern::Pattern;
use spillgate_time::{DAY, MINUTE, SECOND, day_of};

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

pub(crate) fn padded<const WIDTH: usize>(mut value: u32) -> [u8; WIDTH] {
    let mut digits = [0; WIDTH];
    for digit in digits.iter_mut().rev() {
        (*digit, value) = (b'0' + (value % 10) as u8, value / 10);
    }
    digits
}

/// Works in eras of 400 years whose years start in March, which puts each leap day last.
fn year_month_day(days: i32) -> (i64, u32, u32) {
    const DAYS_IN_ERA: i64 = 146_097;
    const MARCH_OF_YEAR_0: i64 = -719_468;
    let days = i64::from(days) - MARCH_OF_YEAR_0;
    let (era, day) = (days.div_euclid(DAYS_IN_ERA), days.rem_euclid(DAYS_IN_ERA) as u32);
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    (era * 400 + i64::from(year + month / 10), (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

#[inline]
pub(crate) fn write_date(days: i32, out: &mut Vec<u8>) {
    let (year, month, day) = year_month_day(days);
    match year {
        0..=9999 => out.extend_from_slice(&padded::<4>(year as u32)),
        _ => drop(write!(out, "{year:+05}")),
    }
    let ([m0, m1], [d0, d1]) = (padded(month), padded(day));
    out.extend_from_slice(&[b'-', m0, m1, b'-', d0, d1]);
}

/// Writes a wall time's date, `between`, and its time down to the decimal point.
#[inline]
pub(crate) fn write_seconds(wall: i64, between: u8, out: &mut Vec<u8>) {
    write_date(day_of(wall), out);
    let seconds = (wall.rem_euclid(DAY) / SECOND) as u32;
    let ([h0, h1], [m0, m1], [s0, s1]) =
        (padded(seconds / 3600), padded(seconds / 60 % 60), padded(seconds % 60));
    out.extend_from_slice(&[between, h0, h1, b':', m0, m1, b':', s0, s1, b'.']);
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
