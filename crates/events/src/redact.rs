//! Takes secrets out of settings and text before they enter the state.

use std::ops::Range;

use regex::Regex;

use crate::Properties;

/// What Spark puts in place of a secret.
pub const REDACTED: &str = "*********(redacted)";

/// Spark's default `spark.redaction.regex`, spelled out so that no regex is compiled for it.
const SECRET_WORDS: [&str; 6] = ["secret", "password", "token", "accesskey", "access.key", "credential"];
/// Names of secrets that Spark's default misses, such as Azure's storage keys.
const MORE_SECRET_WORDS: [&str; 9] = [
    "access_key",
    "account.key",
    "accountkey",
    "api.key",
    "api_key",
    "apikey",
    "passwd",
    "private.key",
    "private_key",
];
/// Names that mark a secret only directly before its value, as in a connection string or a signed URL.
const SECRET_PARAMETERS: [&str; 7] =
    ["secret.key", "secret_key", "secretkey", ";pwd", "&sig", "?sig", "signature"];

#[derive(Default)]
pub(crate) struct Redactor {
    /// The application's own `spark.redaction.regex`, applied beside the default.
    own_pattern: Option<Regex>,
}

impl Redactor {
    pub fn for_application(spark: &Properties) -> Self {
        let pattern = spark.get("spark.redaction.regex").filter(|pattern| *pattern != REDACTED);
        Self { own_pattern: pattern.and_then(|pattern| Regex::new(pattern).ok()) }
    }

    /// Replaces each value whose key, or which itself, looks secret.
    pub fn properties(&self, properties: &mut Properties) {
        for (key, value) in properties {
            if self.is_secret(key, value) {
                REDACTED.clone_into(value);
            } else {
                redact_text(value);
            }
        }
    }

    pub fn is_secret(&self, key: &str, value: &str) -> bool {
        let (lower_key, lower_value) = (key.to_ascii_lowercase(), value.to_ascii_lowercase());
        SECRET_WORDS.iter().any(|word| lower_key.contains(word) || lower_value.contains(word))
            || MORE_SECRET_WORDS.iter().any(|word| lower_key.contains(word))
            || self
                .own_pattern
                .as_ref()
                .is_some_and(|pattern| pattern.is_match(key) || pattern.is_match(value))
    }
}

/// Replaces the passwords in URLs and the values in `password=...`, and keeps the rest of the text.
pub(crate) fn redact_text(text: &mut String) {
    if let Some(redacted) = redacted(text) {
        *text = redacted;
    }
}

/// The text without its secrets, if it has any.
pub(crate) fn redacted(text: &str) -> Option<String> {
    let bytes = text.as_bytes();
    let (mut out, mut copied) = (String::new(), 0);
    for (at, byte) in bytes.iter().enumerate().filter(|(_, byte)| matches!(byte, b'=' | b'@' | b'\'' | b'"'))
    {
        if at < copied {
            continue;
        }
        let secret = match byte {
            b'=' => assigned_secret(bytes, at),
            b'@' => url_password(bytes, at),
            _ => quoted_secret(bytes, at),
        };
        if let Some(secret) = secret.filter(|secret| secret.start >= copied && !secret.is_empty()) {
            out.push_str(&text[copied..secret.start]);
            out.push_str(REDACTED);
            copied = secret.end;
        }
    }
    (copied > 0).then(|| out + &text[copied..])
}

/// The value after the `=` at `equals`, if the name before it ends in a secret word.
fn assigned_secret(text: &[u8], equals: usize) -> Option<Range<usize>> {
    let words = SECRET_WORDS.iter().chain(&MORE_SECRET_WORDS).chain(&SECRET_PARAMETERS);
    let start = || text.len() - text[equals + 1..].trim_ascii_start().len();
    ends_in(&text[..equals], words).then(start).and_then(|start| value_at(text, start))
}

/// The string that opens at `quote`, if it follows a secret's name as in `password 'x'` or `"secret": "x"`.
fn quoted_secret(text: &[u8], quote: usize) -> Option<Range<usize>> {
    let name = text[..quote].trim_ascii_end();
    let name = name.strip_suffix(b":").unwrap_or(name);
    // Parsers say "unexpected token 'x'".
    let words = SECRET_WORDS
        .iter()
        .chain(&MORE_SECRET_WORDS)
        .chain(&SECRET_PARAMETERS)
        .filter(|word| **word != "token");
    (name.len() < quote && ends_in(name, words)).then(|| value_at(text, quote))?
}

fn ends_in<'a>(name: &[u8], mut words: impl Iterator<Item = &'a &'a str>) -> bool {
    let name = name.trim_ascii_end();
    let name = name.strip_suffix(b"'").or(name.strip_suffix(b"\"")).unwrap_or(name);
    words.any(|word| name[name.len().saturating_sub(word.len())..].eq_ignore_ascii_case(word.as_bytes()))
}

/// The inside of the quotes that open at `start`, or else the word there.
fn value_at(text: &[u8], start: usize) -> Option<Range<usize>> {
    let value = &text[start..];
    match *value.first()? {
        _ if value.starts_with(REDACTED.as_bytes()) => None,
        quote @ (b'\'' | b'"') => Some(
            start + 1..memchr::memchr(quote, &value[1..]).map_or(text.len(), |length| start + 1 + length),
        ),
        _ => {
            let ends = |byte: &u8| byte.is_ascii_whitespace() || b"&;,)]'\"".contains(byte);
            Some(start..start + value.iter().position(ends).unwrap_or(value.len()))
        }
    }
}

/// The password in `scheme://user:password@`, given the place of the `@`.
fn url_password(text: &[u8], at: usize) -> Option<Range<usize>> {
    let word = text[..at].iter().rposition(|byte| *byte == b'@' || byte.is_ascii_whitespace()).unwrap_or(0);
    let start = word + memchr::memmem::rfind(&text[word..at], b"://")? + "://".len();
    let authority = text[start..at].split(|byte| *byte == b'/').next()?;
    // An S3 secret may hold a slash, but digits before a slash are a port.
    let has_port = authority.rsplit(|byte| *byte == b':').next()?.iter().all(u8::is_ascii_digit);
    let password = start + memchr::memchr(b':', authority)? + 1;
    (start + authority.len() == at || !has_port).then_some(password..at)
}
