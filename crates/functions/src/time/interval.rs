//! Intervals as text.

use std::fmt;

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion_common::ScalarValue;

use super::text::{take_char, take_fraction, take_number, write_fraction, write_padded};
use super::{DAY, HOUR, MINUTE, SECOND};
use crate::{decimal, types};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

/// The first and last fields of an interval type, as in `DAY TO HOUR`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Units(pub Unit, pub Unit);

impl Unit {
    pub const ALL: [Self; 6] = [Self::Year, Self::Month, Self::Day, Self::Hour, Self::Minute, Self::Second];

    pub fn parse(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| format!("{unit:?}").eq_ignore_ascii_case(word))
    }

    /// In months or in microseconds.
    pub(crate) fn size(self) -> i64 {
        [12, 1, DAY, HOUR, MINUTE, SECOND][self as usize]
    }

    /// What stands before this field when it is not the first.
    fn separator(self) -> char {
        [' ', '-', ' ', ' ', ':', ':'][self as usize]
    }
}

impl Units {
    /// The fields of a value of this type that has `known` ones, or else all of them.
    pub fn of(data_type: &DataType, known: Option<Self>) -> Self {
        let months = *data_type == types::YEAR_MONTH;
        known.unwrap_or(if months { Self(Unit::Year, Unit::Month) } else { Self(Unit::Day, Unit::Second) })
    }

    /// The fields that hold both; `None` stands for all.
    pub fn span(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        a.zip(b).map(|(a, b)| Self(a.0.min(b.0), a.1.max(b.1)))
    }

    fn fields(self) -> impl Iterator<Item = Unit> {
        Unit::ALL.into_iter().filter(move |unit| (self.0..=self.1).contains(unit))
    }

    fn scalar(self, amount: i64) -> Option<ScalarValue> {
        Some(match self.0 {
            Unit::Year | Unit::Month => ScalarValue::IntervalYearMonth(Some(amount.try_into().ok()?)),
            _ => ScalarValue::DurationMicrosecond(Some(amount)),
        })
    }
}

impl fmt::Display for Units {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text =
            if self.0 == self.1 { format!("{:?}", self.0) } else { format!("{:?} to {:?}", self.0, self.1) };
        f.write_str(&text.to_uppercase())
    }
}

/// Reads fields such as `1 02:30` for `DAY TO MINUTE`.
pub fn parse_interval_fields(text: &str, units: Units) -> Option<ScalarValue> {
    let mut text = text.trim();
    let negative = take_char(&mut text, '-');
    take_char(&mut text, '+');
    let mut amount = 0_i64;
    for unit in units.fields() {
        let value = if unit == units.0 {
            take_number(&mut text, 1, 18)?
        } else {
            let limit = Unit::ALL[unit as usize - 1].size() / unit.size();
            take_char(&mut text, unit.separator())
                .then(|| take_number(&mut text, 1, 2))?
                .filter(|n| *n < limit)?
        };
        amount = amount.checked_add(value.checked_mul(unit.size())?)?;
    }
    if units.1 == Unit::Second && take_char(&mut text, '.') {
        amount = amount.checked_add(take_fraction(&mut text, 9))?;
    }
    units.scalar(if negative { -amount } else { amount }).filter(|_| text.is_empty())
}

/// Reads amounts such as `1 day -2 hours`. A mix of months and days has no `Units`: it is a calendar interval.
pub fn parse_interval(text: &str) -> Option<(ScalarValue, Option<Units>)> {
    let lower = text.trim().to_lowercase();
    let mut words = lower.strip_prefix("interval").unwrap_or(&lower).split_whitespace();
    let (mut totals, mut units) = ([0_i64; 3], None::<Units>);
    while let Some(word) = words.next() {
        let number =
            if word == "-" || word == "+" { format!("{word}{}", words.next()?) } else { word.into() };
        let word = words.next()?;
        let (unit, size) = match word.strip_suffix('s').unwrap_or(word) {
            "week" => (Unit::Day, 7 * DAY),
            "millisecond" => (Unit::Second, 1000),
            "microsecond" => (Unit::Second, 1),
            other => Unit::parse(other).map(|unit| (unit, unit.size()))?,
        };
        let amount = match size {
            SECOND => decimal::parse(&number, 6)??.try_into().ok()?,
            _ => number.parse::<i64>().ok()?.checked_mul(size)?,
        };
        let total = &mut totals[usize::from(unit >= Unit::Day) + usize::from(unit > Unit::Day)];
        *total = total.checked_add(amount)?;
        units = Units::span(units.or(Some(Units(unit, unit))), Some(Units(unit, unit)));
    }
    let ([months, days, time], units) = (totals, units?);
    if units.0 >= Unit::Day || units.1 < Unit::Day {
        return Some((units.scalar(days.checked_add(time)?.checked_add(months)?)?, Some(units)));
    }
    let calendar =
        IntervalMonthDayNano::new(months.try_into().ok()?, (days / DAY) as i32, time.checked_mul(1000)?);
    Some((ScalarValue::IntervalMonthDayNano(Some(calendar)), None))
}

/// Spells months or microseconds as a literal, such as `INTERVAL '1 02' DAY TO HOUR`.
pub(crate) fn interval_text(amount: i64, units: Units) -> String {
    let mut out = String::from(if amount < 0 { "INTERVAL '-" } else { "INTERVAL '" });
    let mut rest = amount.unsigned_abs();
    for unit in units.fields() {
        if unit != units.0 {
            out.push(unit.separator());
        }
        write_padded(&mut out, (rest / unit.size() as u64) as i64, if unit > Unit::Day { 2 } else { 1 });
        rest %= unit.size() as u64;
    }
    if units.1 == Unit::Second {
        write_fraction(&mut out, rest as i64);
    }
    format!("{out}' {units}")
}

pub(crate) fn calendar_text(interval: IntervalMonthDayNano) -> String {
    let (months, time) = (i64::from(interval.months), interval.nanoseconds / 1000);
    let whole = [months / 12, months % 12, interval.days.into(), time / HOUR, time % HOUR / MINUTE];
    let named = whole.iter().zip(["years", "months", "days", "hours", "minutes"]);
    let mut parts: Vec<_> = named.filter(|(n, _)| **n != 0).map(|(n, unit)| format!("{n} {unit}")).collect();
    if time % MINUTE != 0 || parts.is_empty() {
        let seconds = decimal::to_text((time % MINUTE).into(), 6);
        parts.push(format!("{} seconds", seconds.trim_end_matches('0').trim_end_matches('.')));
    }
    parts.join(" ")
}
