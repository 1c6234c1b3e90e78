//! Values as Spark writes them in text.

use std::fmt::Write;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::DataType::*;
use arrow::datatypes::*;

use crate::time::{self, Units, Zone, text};
use crate::{Result, decimal, types};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// As `CAST(... AS STRING)`.
    Cast,
    /// As `show` prints: null is `NULL`, and bytes are in hexadecimal.
    Show,
}

type Writer<'a> = Box<dyn Fn(&mut String, usize) + 'a>;

/// Spells each value. `units` are the fields of an interval, if not all.
pub fn to_text(array: &ArrayRef, zone: &Zone, style: Style, units: Option<Units>) -> Result<StringArray> {
    let native = cast(array, &types::native(array.data_type()))?;
    let write = writer(&native, zone, style, units)?;
    let nulls = native.logical_nulls().filter(|_| style == Style::Cast);
    let (mut out, mut text) = (StringBuilder::with_capacity(array.len(), array.len() * 8), String::new());
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            out.append_null();
        } else {
            text.clear();
            write(&mut text, row);
            out.append_value(&text);
        }
    }
    Ok(out.finish())
}

/// The name of a column that is the one value of `array`.
pub(crate) fn literal_name(array: &ArrayRef, zone: &Zone, units: Option<Units>) -> String {
    let Ok(text) = to_text(array, zone, Style::Show, units) else { return String::new() };
    let text = text.value(0);
    match array.data_type() {
        _ if array.logical_null_count() > 0 => text.into(),
        kind @ (Date32 | Timestamp(..)) => format!("{} '{text}'", types::sql(kind)),
        Interval(IntervalUnit::MonthDayNano) => format!("INTERVAL '{text}'"),
        Binary => format!("X'{}'", text.replace(['[', ']', ' '], "")),
        List(_) => format!("ARRAY({})", &text[1..text.len() - 1]),
        _ => text.into(),
    }
}

fn writer<'a>(array: &'a ArrayRef, zone: &'a Zone, style: Style, units: Option<Units>) -> Result<Writer<'a>> {
    fn each<'a, T: ArrowPrimitiveType>(
        array: &'a ArrayRef,
        write: impl Fn(&mut String, T::Native) + 'a,
    ) -> Writer<'a> {
        let values = array.as_primitive::<T>().values();
        Box::new(move |out, row| write(out, values[row]))
    }
    let inner = |array| writer(array, zone, style, None);
    let units = Units::of(array.data_type(), units);
    let write: Writer = match array.data_type() {
        Utf8 => Box::new(|out, row| out.push_str(array.as_string::<i32>().value(row))),
        Binary if style == Style::Cast => {
            Box::new(|out, row| out.push_str(&String::from_utf8_lossy(array.as_binary::<i32>().value(row))))
        }
        Binary => Box::new(|out, row| {
            let bytes = array.as_binary::<i32>().value(row);
            write_all(out, ["[", " ", "]"], 0..bytes.len(), |out, at| _ = write!(out, "{:02X}", bytes[at]));
        }),
        Int32 => each::<Int32Type>(array, |out, value| out.push_str(itoa::Buffer::new().format(value))),
        Int64 => each::<Int64Type>(array, |out, value| out.push_str(itoa::Buffer::new().format(value))),
        Float32 => each::<Float32Type>(array, write_double),
        Float64 => each::<Float64Type>(array, write_double),
        Decimal128(_, scale) => each::<Decimal128Type>(array, |out, value| {
            out.push_str(&decimal::to_text(value, (*scale).into()))
        }),
        Date32 => each::<Date32Type>(array, text::write_date),
        Timestamp(_, None) => each::<TimestampMicrosecondType>(array, text::write_timestamp),
        Timestamp(..) => {
            each::<TimestampMicrosecondType>(array, |out, at| text::write_timestamp(out, zone.wall(at)))
        }
        Duration(_) => each::<DurationMicrosecondType>(array, move |out, span| {
            out.push_str(&time::interval_text(span, units))
        }),
        Interval(IntervalUnit::YearMonth) => each::<IntervalYearMonthType>(array, move |out, months| {
            out.push_str(&time::interval_text(months.into(), units));
        }),
        Interval(IntervalUnit::MonthDayNano) => each::<IntervalMonthDayNanoType>(array, |out, interval| {
            out.push_str(&time::calendar_text(interval))
        }),
        List(_) => {
            let list = array.as_list::<i32>();
            let element = inner(list.values())?;
            Box::new(move |out, row| {
                write_all(out, ["[", ", ", "]"], crate::lists::range(list.offsets(), row), &element)
            })
        }
        Map(..) => {
            let map = array.as_map();
            let (key, value) = (inner(map.keys())?, inner(map.values())?);
            Box::new(move |out, row| {
                write_all(out, ["{", ", ", "}"], crate::lists::range(map.offsets(), row), |out, entry| {
                    key(out, entry);
                    out.push_str(" -> ");
                    value(out, entry);
                });
            })
        }
        Struct(_) => {
            let fields = array.as_struct().columns().iter().map(inner).collect::<Result<Vec<_>>>()?;
            Box::new(move |out, row| {
                write_all(out, ["{", ", ", "}"], 0..fields.len(), |out, at| fields[at](out, row))
            })
        }
        _ => {
            let formatter = arrow::util::display::ArrayFormatter::try_new(array, &Default::default())?;
            Box::new(move |out, row| _ = formatter.value(row).write(out))
        }
    };
    let Some(nulls) = array.logical_nulls() else { return Ok(write) };
    let null = if style == Style::Show { "NULL" } else { "null" };
    Ok(Box::new(move |out, row| if nulls.is_null(row) { out.push_str(null) } else { write(out, row) }))
}

fn write_all(
    out: &mut String,
    [open, separator, close]: [&str; 3],
    items: std::ops::Range<usize>,
    write: impl Fn(&mut String, usize),
) {
    out.push_str(open);
    for item in items.clone() {
        if item > items.start {
            out.push_str(separator);
        }
        write(out, item);
    }
    out.push_str(close);
}

pub(crate) fn write_double<T: zmij::Float + Into<f64> + std::fmt::UpperExp>(out: &mut String, value: T) {
    spillgate_text::java_float(value, |text| out.push_str(text));
}
