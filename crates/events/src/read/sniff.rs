//! Tells from the start of a file whether it is an event log, and if not, what it is.

use memchr::memmem;

pub(super) const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

/// Whether some line of this decoded text opens like an event.
pub(super) fn looks_like_events(text: &[u8]) -> bool {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    !is_tar(text)
        && text.split(|&byte| byte == b'\n').any(|line| {
            let has = |word: &[u8]| memmem::find(line, word).is_some();
            line.trim_ascii_start().starts_with(b"{") && has(b"\"Event\"") && has(b"Listener")
        })
}

fn is_tar(text: &[u8]) -> bool {
    text.get(257..262) == Some(b"ustar")
}

/// Why text that fails `looks_like_events` is no log, and what to do about it.
pub(super) fn what_it_is(text: &[u8]) -> &'static str {
    let has = |word: &[u8]| memmem::find(text, word).is_some();
    match text {
        _ if is_tar(text) => "it is a tar archive; unpack it first",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive that cannot be opened from here; unpack it first",
        [b'B', b'Z', b'h', ..] => "it is compressed with bzip2; decompress it first",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "it is compressed with xz; decompress it first",
        [b'P', b'A', b'R', b'1', ..] => "it is a Parquet file",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..] => {
            "it is UTF-16 text; save it as UTF-8"
        }
        _ if text.contains(&0) => "it is binary data in no format that Spark writes logs in",
        _ if has(b"\"Event\"") && has(b"SparkListener") => {
            "its events are not one to a line; `jq -c` puts them so"
        }
        _ if text.trim_ascii_start().starts_with(b"<") => "it is a web page or XML",
        _ if has(b" INFO ") || has(b" WARN ") => {
            "it is a driver's or executor's text log; the event log is in spark.eventLog.dir"
        }
        _ => "no line at its start is a JSON object with an \"Event\"",
    }
}
