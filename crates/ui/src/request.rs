//! A request's path and parameters, read as Spark reads them.

use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::reply::Refusal;

#[derive(Default)]
pub(crate) struct Request {
    /// The decoded pieces of the path below the secret.
    path: Vec<String>,
    parameters: Vec<(String, String)>,
}

impl Request {
    pub fn new(path: &str, query: &str) -> Self {
        let pieces = path.split('/').filter(|piece| !piece.is_empty());
        Self {
            path: pieces.map(|piece| percent_decode_str(piece).decode_utf8_lossy().into_owned()).collect(),
            parameters: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        }
    }

    pub fn path(&self) -> Vec<&str> {
        self.path.iter().map(String::as_str).collect()
    }

    pub fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.parameters.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// This request's query string, with some parameters set anew.
    pub fn query_with(&self, changed: &[(&str, &str)]) -> String {
        let kept = self.parameters().filter(|(key, _)| changed.iter().all(|(name, _)| name != key));
        format!(
            "?{}",
            url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs(kept)
                .extend_pairs(changed)
                .finish()
        )
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.parameters().filter(move |(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// Anything but `true` is false.
    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.text(name).map_or(default, |value| value.eq_ignore_ascii_case("true"))
    }

    /// Spark answers 404, not 400, to a parameter of the wrong type.
    pub fn number<T: FromStr>(&self, name: &str, default: T) -> Result<T, Refusal> {
        let Some(value) = self.text(name).filter(|value| !value.is_empty()) else { return Ok(default) };
        value.parse().map_err(|_| Refusal::not_found(bad_value(name, "whole number", value)))
    }

    /// The values of a parameter that may repeat, each one of `allowed` in any letter case.
    pub fn choices(&self, name: &str, allowed: &[&'static str]) -> Result<Choices, Refusal> {
        let choice = |value: &str| {
            let found = allowed.iter().find(|allowed| allowed.eq_ignore_ascii_case(value)).copied();
            found.ok_or_else(|| {
                Refusal::not_found(format!(
                    "Illegal type='{value}'. Supported type values: {}",
                    allowed.join(", ")
                ))
            })
        };
        self.all(name).map(choice).collect::<Result<_, _>>().map(Choices)
    }
}

pub(crate) struct Choices(pub Vec<&'static str>);

impl Choices {
    /// With nothing chosen, everything passes.
    pub fn admit(&self, value: &str) -> bool {
        self.0.is_empty() || self.0.contains(&value)
    }
}

pub(crate) fn bad_value(name: &str, expected: &str, value: &str) -> String {
    format!("Bad value for parameter \"{name}\".  Expected a {expected}, got \"{value}\"")
}

/// An id in a path.
pub(crate) fn id<T: FromStr>(what: &str, piece: &str) -> Result<T, Refusal> {
    piece.parse().map_err(|_| Refusal::not_found(format!("unknown {what}: {piece}")))
}
