//! Answers and refusals. A large answer waits for its client in a temporary file, not in memory.

use std::io::{self, BufWriter, Read, Seek, Write};

use axum::body::{Body, Bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Serialize, Serializer};
use tempfile::SpooledTempFile;

const IN_MEMORY: usize = 64 << 10;
const PIECE: u64 = 32 << 10;

pub(crate) type Answer = Result<Reply, Refusal>;

pub(crate) struct Reply {
    pub status: StatusCode,
    content_type: &'static str,
    /// The name under which a browser saves it.
    pub attachment: Option<String>,
    length: u64,
    body: SpooledTempFile,
}

impl Reply {
    pub fn written(
        content_type: &'static str,
        write: impl FnOnce(&mut BufWriter<SpooledTempFile>) -> io::Result<()>,
    ) -> Answer {
        let spool = || {
            let mut out = BufWriter::new(SpooledTempFile::new(IN_MEMORY));
            write(&mut out)?;
            let mut body = out.into_inner()?;
            let length = body.seek(io::SeekFrom::End(0))?;
            body.rewind()?;
            Ok(Self { status: StatusCode::OK, content_type, attachment: None, length, body })
        };
        spool().map_err(|cause: io::Error| {
            Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot write the answer: {cause}"))
        })
    }

    pub fn text(content_type: &'static str, text: &str) -> Answer {
        Self::written(content_type, |out| out.write_all(text.as_bytes()))
    }

    pub fn json(value: &impl Serialize) -> Answer {
        Self::written("application/json", |out| Ok(serde_json::to_writer(out, value)?))
    }
}

impl IntoResponse for Reply {
    fn into_response(mut self) -> Response {
        // The file was just written, so reading it does not wait for a disk.
        let pieces = std::iter::from_fn(move || {
            let mut piece = Vec::with_capacity(PIECE as usize);
            let read = Read::by_ref(&mut self.body).take(PIECE).read_to_end(&mut piece);
            read.map(|length| (length > 0).then(|| Bytes::from(piece))).transpose()
        });
        let headers = [
            (header::CONTENT_TYPE, self.content_type.to_owned()),
            (header::CONTENT_LENGTH, self.length.to_string()),
        ];
        let attachment = self.attachment.map(|name| {
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
            [(header::CONTENT_DISPOSITION, format!("attachment; filename={name}"))]
        });
        (self.status, headers, attachment, Body::from_stream(futures::stream::iter(pieces))).into_response()
    }
}

/// An error, sent as plain text.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, self.message).into_response()
    }
}

/// A JSON array whose elements are made one at a time, as they are written.
pub(crate) struct Each<I>(pub I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Each<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}
