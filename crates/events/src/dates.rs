//! Times as events and the REST API give them.

use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, NaiveDate, NaiveTime};

/// The time in milliseconds since the epoch.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as i64)
}

/// Such as `2015-02-03T16:43:08.731GMT`.
pub fn rest_date(time: i64) -> String {
    DateTime::from_timestamp_millis(time).unwrap_or_default().format("%Y-%m-%dT%H:%M:%S%.3fGMT").to_string()
}

/// Reads what `rest_date` writes, the same with an offset such as `-0800`, or a day alone.
pub fn parse_rest_date(text: &str) -> Option<i64> {
    let offset =
        text.replace("GMT+", "+").replace("GMT-", "-").replace("GMT", "+0000").replace("UTC", "+0000");
    let moment = DateTime::parse_from_str(&offset, "%Y-%m-%dT%H:%M:%S%.3f%#z").map(|time| time.to_utc());
    let day =
        || NaiveDate::parse_from_str(text, "%Y-%m-%d").map(|day| day.and_time(NaiveTime::MIN).and_utc());
    moment.or_else(|_| day()).ok().map(|time| time.timestamp_millis())
}
