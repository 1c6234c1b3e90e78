//! Logs in S3, Google Cloud Storage and Azure.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use spillgate_stores::{Location, Object};
use spillgate_text::printable;
use url::{Position, Url};

use super::file::{Listing, LogFile, MAX_FILES, Source};
use super::{Log, causes, layout, logs_among, logs_in_file};

/// An unsigned URL in Azure's own form. A signed one is fetched as it stands.
pub(super) fn is_azure(url: &Url) -> bool {
    url.query().is_none() && url.host_str().is_some_and(|host| host.ends_with(".core.windows.net"))
}

pub(super) fn find(url: &Url) -> Result<Vec<Log>, String> {
    let location = Location::parse(&percent_decode_str(&url[..Position::AfterPath]).decode_utf8_lossy());
    location.and_then(|location| logs_at(&location)).map_err(|error| match error.kind() {
        ErrorKind::Unsupported => format!("{error}; copy the log here, or give its History Server's URL"),
        _ => causes(&error),
    })
}

fn logs_at(location: &Location) -> io::Result<Vec<Log>> {
    let file = |object: Object| LogFile {
        location: printable(&object.location.to_string()),
        size: object.size,
        modified: object.modified,
        source: Arc::new(object),
    };
    if let Some(object) = location.object()? {
        return logs_in_file(file(object));
    }
    let mut files = Vec::new();
    for object in location.list() {
        let object = object?;
        if files.len() > MAX_FILES {
            break;
        }
        if object.size > 0 && !object.location.below(location).split('/').any(layout::is_ignored) {
            files.push(file(object));
        }
    }
    logs_among(Listing { files, failures: Vec::new() })
}

impl Source for Object {
    fn lend(&self, reader: &mut dyn FnMut(&mut dyn Read)) -> io::Result<()> {
        reader(&mut self.latest()?);
        Ok(())
    }
}
