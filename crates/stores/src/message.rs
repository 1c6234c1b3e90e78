//! Turns a store's error into one line with no credential in it.

use std::env;
use std::io::{self, ErrorKind};

use spillgate_text::with_causes;

const MAX_CHARS: usize = 600;
/// A shorter value, replaced wherever it occurs, would garble ordinary words.
const MIN_SECRET_BYTES: usize = 8;

pub(crate) fn failure(error: object_store::Error) -> io::Error {
    use object_store::Error::{NotFound, Precondition};
    let text = without_secrets(&with_causes(&error), secrets());
    let has_status =
        |codes: [&str; 2]| codes.iter().any(|code| text.contains(&format!("status code: {code}")));
    let (kind, meaning) = match error {
        NotFound { .. } => (ErrorKind::NotFound, "the store has no such object"),
        Precondition { .. } => (ErrorKind::ConnectionAborted, "the object was replaced after it was listed"),
        _ if has_status(["401", "403"]) => (
            ErrorKind::PermissionDenied,
            "the store refused access, so check the credentials in the environment",
        ),
        _ if has_status(["429", "503"]) => (
            ErrorKind::ConnectionAborted,
            "the store is throttling requests or unavailable, so try again later",
        ),
        _ if text.contains("error sending request") => {
            (ErrorKind::ConnectionAborted, "the store or its source of credentials cannot be reached")
        }
        _ => (ErrorKind::ConnectionAborted, "the request to the store failed"),
    };
    io::Error::new(kind, format!("{meaning} ({text})"))
}

fn secrets() -> impl Iterator<Item = String> {
    let is_secret = |name: &str| {
        ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|vendor| name.starts_with(vendor))
            && ["KEY", "SECRET", "TOKEN"].iter().any(|word| name.contains(word))
    };
    env::vars_os()
        .filter(move |(name, value)| is_secret(&name.to_string_lossy()) && value.len() >= MIN_SECRET_BYTES)
        .filter_map(|(_, value)| value.into_string().ok())
}

/// S3's refusals quote the request with its token, so only their code and message stay. A query may be signed.
fn without_secrets(text: &str, secrets: impl Iterator<Item = String>) -> String {
    let text = secrets.fold(text.to_owned(), |text, secret| text.replace(&secret, "(redacted)"));
    let (head, body) =
        text.split_at(text.find("<?xml").or_else(|| text.find("<Error")).unwrap_or(text.len()));
    let element = |name: &str| body.split_once(&format!("<{name}>"))?.1.split('<').next();
    let parts = [Some(head), element("Code"), element("Message")];
    let words =
        parts.into_iter().flatten().flat_map(str::split_whitespace).map(|word| {
            word.split_once('?').filter(|(url, _)| url.contains("://")).map_or(word, |(url, _)| url)
        });
    words
        .collect::<Vec<_>>()
        .join(" ")
        .chars()
        .filter(|letter| !letter.is_control())
        .take(MAX_CHARS)
        .collect()
}
