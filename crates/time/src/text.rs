//! Dates and times as casts read and write them.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate};

use super::{DAY, HOUR, MINUTE, SECOND, Zone, date, day_of, days, midnight};

/// Takes a number of `least` to `most` digits off the front of `text`.
pub fn take_number(text: &mut &str, least: usize, most: usize) -> Option<i64> {
    let length = text.bytes().take(most).take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at_checked(length).filter(|_| length >= least)?;
    *text = rest;
    digits.bytes().try_fold(0_i64, |value, digit| value.checked_mul(10)?.checked_add((digit - b'0').into()))
}

pub fn take_char(text: &mut &str, expected: char) -> bool {
    text.strip_prefix(expected).map(|rest| *text = rest).is_some()
}

/// Takes the digits after a decimal point, as microseconds.
pub fn take_fraction(text: &mut &str, most: usize) -> i64 {
    let (digits, rest) = text.split_at(text.bytes().take(most).take_while(u8::is_ascii_digit).count());
    *text = rest;
    let padded = digits.bytes().chain(std::iter::repeat(b'0')).take(6);
    padded.fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0'))
}

/// Takes `yyyy`, `yyyy-m` or `yyyy-m-d`; only the last may have more after it.
fn take_date(text: &mut &str) -> Option<i32> {
    let sign = if take_char(text, '-') { -1 } else { 1 };
    if sign > 0 {
        take_char(text, '+');
    }
    let year = sign * take_number(text, 4, 7)?;
    let mut next =
        || if text.is_empty() { Some(1) } else { take_char(text, '-').then(|| take_number(text, 1, 2))? };
    let (month, day) = (next()?, next()?);
    let ends = text.is_empty() || take_char(text, ' ') || take_char(text, 'T');
    NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32).filter(|_| ends).map(days)
}

pub fn parse_date(mut text: &str) -> Option<i32> {
    take_date(&mut text)
}

/// Reads a wall time, and the zone after it if there is one.
pub fn parse_timestamp(whole: &str) -> Option<(i64, Option<Zone>)> {
    let mut text = whole;
    let mut wall = midnight(take_date(&mut text)?).ok()?;
    if text.is_empty() {
        return (!whole.ends_with('T')).then_some((wall, None));
    }
    for (unit, limit) in [(HOUR, 24), (MINUTE, 60), (SECOND, 60)] {
        if unit != HOUR && !take_char(&mut text, ':') {
            return text.is_empty().then_some((wall, None));
        }
        wall += unit * take_number(&mut text, 1, 2).filter(|value| *value < limit)?;
    }
    if take_char(&mut text, '.') {
        wall += take_fraction(&mut text, usize::MAX);
    }
    Some((wall, if text.is_empty() { None } else { Some(Zone::parse(text.trim()).ok()?) }))
}

pub fn parse_instant(text: &str, session: &Zone) -> Option<i64> {
    parse_timestamp(text).map(|(wall, zone)| zone.as_ref().unwrap_or(session).instant(wall))
}

/// Writes a number with at least `width` digits.
pub fn write_padded(out: &mut String, value: i64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs());
    if value < 0 {
        out.push('-');
    }
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}

pub fn write_date(out: &mut String, days: i32) {
    let Ok(date) = date(days) else {
        _ = write!(out, "{days} days after 1970-01-01");
        return;
    };
    if date.year() > 9999 {
        out.push('+');
    }
    write_padded(out, date.year().into(), 4);
    for part in [date.month(), date.day()] {
        out.push('-');
        write_padded(out, part.into(), 2);
    }
}

pub fn write_timestamp(out: &mut String, wall: i64) {
    write_date(out, day_of(wall));
    let time = wall.rem_euclid(DAY);
    for (separator, part) in [(' ', time / HOUR), (':', time / MINUTE % 60), (':', time / SECOND % 60)] {
        out.push(separator);
        write_padded(out, part, 2);
    }
    write_fraction(out, time % SECOND);
}

/// Writes a decimal point and microseconds, less trailing zeros; nothing for none.
pub fn write_fraction(out: &mut String, micros: i64) {
    if micros != 0 {
        out.push('.');
        write_padded(out, micros, 6);
        out.truncate(out.trim_end_matches('0').len());
    }
}
