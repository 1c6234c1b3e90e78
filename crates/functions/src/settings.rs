//! The settings that change what a query means.

use arrow::datatypes::DataType;
use chrono::Utc;

use crate::time::Zone;
use crate::{Error, ErrorKind, Result};

/// Settings that we implement for one value only, which is Spark 4's default.
const FIXED: &[(&str, &str)] = &[
    ("spark.sql.ansi.enabled", "true"),
    ("spark.sql.ansi.doubleQuotedIdentifiers", "false"),
    ("spark.sql.decimalOperations.allowPrecisionLoss", "true"),
    ("spark.sql.groupByAliases", "true"),
    ("spark.sql.groupByOrdinal", "true"),
    ("spark.sql.legacy.timeParserPolicy", "CORRECTED"),
    ("spark.sql.orderByOrdinal", "true"),
    ("spark.sql.parser.escapedStringLiterals", "false"),
    ("spark.sql.parser.quotedRegexColumnNames", "false"),
    ("spark.sql.timestampType", "TIMESTAMP_LTZ"),
];

#[derive(Debug, Clone)]
pub struct Settings {
    pub zone: Zone,
    pub case_sensitive: bool,
    /// Whether a repeated map key takes its last value, instead of failing.
    pub last_key_wins: bool,
    /// When the query began, in microseconds.
    pub now: i64,
    /// Reads a schema given as a string, as `from_json` takes one.
    pub parse_type: fn(&str) -> Result<DataType>,
}

impl Settings {
    pub fn new(parse_type: fn(&str) -> Result<DataType>) -> Self {
        Self { zone: Zone::local(), case_sensitive: false, last_key_wins: false, now: 0, parse_type }
    }

    /// These settings, for a query that begins now.
    pub fn for_query(&self) -> Self {
        Self { now: Utc::now().timestamp_micros(), ..self.clone() }
    }

    /// Returns whether `key` is one of these settings.
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool> {
        let value = value.trim();
        let choose = |no: &str, yes: &str| match value {
            _ if value.eq_ignore_ascii_case(no) => Ok(false),
            _ if value.eq_ignore_ascii_case(yes) => Ok(true),
            _ => Err(Error::new(
                ErrorKind::IllegalArgument,
                "INVALID_CONF_VALUE.TYPE_MISMATCH",
                format!("{key} must be {no} or {yes}, not '{value}'."),
            )),
        };
        match key {
            "spark.sql.session.timeZone" => self.zone = Zone::parse(value)?,
            "spark.sql.caseSensitive" => self.case_sensitive = choose("false", "true")?,
            "spark.sql.mapKeyDedupPolicy" => self.last_key_wins = choose("EXCEPTION", "LAST_WIN")?,
            _ => match FIXED.iter().find(|(name, _)| *name == key) {
                Some((_, only)) if !value.eq_ignore_ascii_case(only) => {
                    return Err(Error::unsupported(format_args!("{key}={value}; it is always {only}")));
                }
                known => return Ok(known.is_some()),
            },
        }
        Ok(true)
    }

    pub fn get(&self, key: &str) -> Option<String> {
        let value = match key {
            "spark.sql.session.timeZone" => self.zone.name(),
            "spark.sql.caseSensitive" => return Some(self.case_sensitive.to_string()),
            "spark.sql.mapKeyDedupPolicy" if self.last_key_wins => "LAST_WIN",
            "spark.sql.mapKeyDedupPolicy" => "EXCEPTION",
            _ => FIXED.iter().find(|(name, _)| *name == key)?.1,
        };
        Some(value.into())
    }

    /// Whether two column, field or table names are the same.
    pub fn same_name(&self, a: &str, b: &str) -> bool {
        if self.case_sensitive {
            return a == b;
        }
        a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase())
    }
}
