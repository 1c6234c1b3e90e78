//! Packs a log into a zip archive, as Spark's `/logs` does, but without its secrets.
//!
//! A file that holds none goes in as it is stored. Any other goes in as plain text, redacted.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, Write};

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::file::LogFile;
use super::replay::MAX_LINE;
use super::{Content, Log, codec};
use crate::parse::scanner::Scanner;
use crate::redact::{REDACTED, Redactor, redacted};

impl Log {
    /// Adds the log's files to `archive`.
    pub fn add_to_zip<W: Write + Seek>(&self, archive: &mut ZipWriter<W>) -> io::Result<()> {
        let files = match &self.content {
            Content::Parts { files, .. } => files,
            Content::Served(attempt) => {
                return attempt.download(&self.location)?.ok_or(ErrorKind::NotFound)?.add_to_zip(archive);
            }
            Content::Unreadable(cause) => return Err(cause.kind().into()),
        };
        let options = SimpleFileOptions::default().compression_level(Some(1)).large_file(true);
        let mut directory = String::new();
        if let Some((_, application)) = super::layout::rolling_part(files[0].name()) {
            directory = format!("eventlog_v2_{application}/");
            archive.start_file(format!("{directory}appstatus_{application}"), options)?;
        }
        for file in files {
            let mut has_secrets = false;
            each_line(file, |line| {
                has_secrets = has_secrets || matches!(redact_line(line), Cow::Owned(_));
                Ok(())
            })?;
            if has_secrets {
                let is_codec = |piece: &&str| super::layout::CODEC_EXTENSIONS.contains(piece);
                let name: Vec<&str> = file.name().split('.').filter(|piece| !is_codec(piece)).collect();
                archive.start_file(format!("{directory}{}", name.join(".")), options)?;
                each_line(file, |line| archive.write_all(&redact_line(line)))?;
            } else {
                archive.start_file(format!("{directory}{}", file.name()), options)?;
                // A growing file may have gained a secret since it was checked, unless it ends where it did.
                let checked = if file.size > 0 { file.size } else { u64::MAX };
                file.with_stored(|stored| io::copy(&mut stored.take(checked), archive))??;
            }
        }
        Ok(())
    }
}

fn each_line(file: &LogFile, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    file.with_stored(|stored| {
        let mut text = BufReader::with_capacity(64 << 10, codec::decode(stored)?);
        let mut line = Vec::new();
        loop {
            line.clear();
            match text.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut line) {
                Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error),
                Ok(0) | Err(_) => return take(&line),
                Ok(_) => take(&line)?,
            }
        }
    })?
}

/// Redacts each string of a line as the state would, and leaves every other byte alone.
fn redact_line(line: &[u8]) -> Cow<'_, [u8]> {
    let redactor = Redactor::default();
    let (mut out, mut copied, mut at) = (Vec::new(), 0, 0);
    let (mut in_settings, mut key) = (false, &b""[..]);
    while let Some(start) = memchr::memchr2(b'"', b'}', &line[at..]).map(|found| at + found) {
        if line[start] == b'}' {
            (in_settings, at) = (false, start + 1);
            continue;
        }
        let mut scanner = Scanner::new(&line[start..]);
        let string = scanner.string();
        at = string.map_or(line.len(), |_| line.len() - scanner.rest().len());
        if let Some(name) = string.filter(|_| scanner.eat(b':')) {
            key = name.raw();
            in_settings |= (key.ends_with(b"Properties") || key == b"modifiedConfigs") && scanner.eat(b'{');
            continue;
        }

        let text = string.map_or_else(|| String::from_utf8_lossy(&line[start..]), |string| string.text());
        let is_secret = in_settings && redactor.is_secret(&String::from_utf8_lossy(key), &text);
        if let Some(safe) =
            if is_secret { Some(REDACTED.to_owned()) } else { redacted(&text) }.filter(|safe| *safe != text)
        {
            out.extend_from_slice(&line[copied..start]);
            out.extend_from_slice(serde_json::Value::from(safe).to_string().as_bytes());
            copied = at;
        }
    }
    if copied == 0 {
        return Cow::Borrowed(line);
    }
    out.extend_from_slice(&line[copied..]);
    Cow::Owned(out)
}
