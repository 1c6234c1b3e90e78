//! How sizes, floats, errors and users' text are shown to people.

use std::error::Error;
use std::fmt;

/// Spells out the characters that a terminal would obey, or that would reorder the line.
pub fn printable(text: &str) -> String {
    escaped(text, &[])
}

/// Like `printable`, for text that is laid out with line breaks and tabs.
pub fn printable_lines(text: &str) -> String {
    escaped(text, &['\n', '\t'])
}

fn escaped(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        let acts = letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if acts && !kept.contains(&letter) {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// A size that prints in binary units: `63.6 MiB`, `64 MiB` or, with `{:#}`, `64.0 MiB`.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let value = self.0 as f64 / (1u64 << (10 * power)) as f64;
        let decimals = usize::from(power > 0 && value < 100.0 && (f.alternate() || value.fract() != 0.0));
        f.pad(&format!("{value:.decimals$} {}", UNITS[power]))
    }
}

/// An error and its causes, each said once.
pub fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Gives `write` the float as Java spells it: plainly from 0.001 up to ten million, and otherwise as in `1.0E7`.
#[inline]
pub fn java_float<T: zmij::Float + Into<f64> + fmt::UpperExp>(value: T, write: impl FnOnce(&str)) {
    let wide: f64 = value.into();
    if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        write(zmij::Buffer::new().format_finite(value));
    } else if wide.is_nan() {
        write("NaN");
    } else if wide.is_infinite() {
        write(if wide < 0.0 { "-Infinity" } else { "Infinity" });
    } else {
        let text = format!("{value:E}");
        write(&if text.contains('.') { text } else { text.replace('E', ".0E") });
    }
}
