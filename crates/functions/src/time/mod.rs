//! Dates and times from `spillgate_time`, with Spark's error classes, and intervals.

mod interval;

pub use interval::{Unit, Units, parse_interval, parse_interval_fields};
pub(crate) use interval::{calendar_text, interval_text};
use spillgate_time::Error as TimeError;
pub use spillgate_time::{
    DAY, HOUR, MINUTE, SECOND, Zone, add_months, date, day_of, days, midnight, pattern, shift, text, weekday,
};

use crate::{Error, ErrorKind};

pub(crate) fn overflow() -> Error {
    TimeError::Overflow.into()
}

impl From<TimeError> for Error {
    fn from(error: TimeError) -> Self {
        let message = error.to_string();
        match error {
            TimeError::Overflow => Self::new(ErrorKind::Arithmetic, "DATETIME_OVERFLOW", message),
            TimeError::Zone(_) => Self::new(ErrorKind::DateTime, "INVALID_TIMEZONE", message),
            TimeError::Pattern { class, .. } => Self::runtime(class, message),
            TimeError::Unsupported(what) => Self::unsupported(what),
            TimeError::Unparsed(_) => {
                let message = format!("{message} Use `try_to_timestamp` to get NULL instead.");
                Self::new(ErrorKind::DateTime, "CANNOT_PARSE_TIMESTAMP", message)
            }
        }
    }
}
