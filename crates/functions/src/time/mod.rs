//! Dates, times and zones. A date is days since 1970; an instant is microseconds since then in UTC;
//! a wall time is microseconds since then on some zone's clock.

mod interval;
pub(crate) mod pattern;
pub(crate) mod text;
mod zone;

use chrono::{Datelike, NaiveDate};
pub use interval::{Unit, Units, parse_interval, parse_interval_fields};
pub(crate) use interval::{calendar_text, interval_text};
pub use zone::Zone;

use crate::{Error, ErrorKind, Result};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// Days from the first of January of year 1, counted as day 1, to 1970.
const EPOCH_FROM_CE: i32 = 719_163;

pub(crate) fn overflow() -> Error {
    Error::new(ErrorKind::Arithmetic, "DATETIME_OVERFLOW", "The date or time is out of range.")
}

pub(crate) fn date(days: i32) -> Result<NaiveDate> {
    days.checked_add(EPOCH_FROM_CE).and_then(NaiveDate::from_num_days_from_ce_opt).ok_or_else(overflow)
}

pub(crate) fn days(date: NaiveDate) -> i32 {
    date.num_days_from_ce() - EPOCH_FROM_CE
}

pub(crate) fn day_of(wall: i64) -> i32 {
    wall.div_euclid(DAY) as i32
}

pub(crate) fn midnight(days: i32) -> Result<i64> {
    i64::from(days).checked_mul(DAY).ok_or_else(overflow)
}

/// From 0 for Monday.
pub(crate) fn weekday(days: i32) -> i32 {
    (i64::from(days) + 3).rem_euclid(7) as i32
}

/// Keeps the day of the month, or takes the last if the month is too short.
pub(crate) fn add_months(day: i32, months: i32) -> Result<i32> {
    let (from, step) = (date(day)?, chrono::Months::new(months.unsigned_abs()));
    let to = if months < 0 { from.checked_sub_months(step) } else { from.checked_add_months(step) };
    to.map(days).ok_or_else(overflow)
}

/// Moves a wall time by months, then by microseconds.
pub(crate) fn shift(wall: i64, months: i32, micros: i64) -> Result<i64> {
    let wall = match months {
        0 => wall,
        _ => midnight(add_months(day_of(wall), months)?)? + wall.rem_euclid(DAY),
    };
    wall.checked_add(micros).ok_or_else(overflow)
}
