//! Reads an object. A read of a range fails if the object has been replaced, so no reader mixes two versions.

use std::hash::{Hash, Hasher};
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};

use crate::Location;
use crate::client::{Client, wait};

const CONCURRENT_REQUESTS: usize = 8;
/// A reader's requests grow from the first size to the last, since many readers want only a line or a sample.
const FIRST_REQUEST_BYTES: u64 = 256 << 10;
const MAX_REQUEST_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Object {
    pub location: Location,
    pub size: u64,
    /// Milliseconds since 1970.
    pub modified: i64,
    e_tag: Option<String>,
}

impl Object {
    pub(crate) fn new(client: &Arc<Client>, found: ObjectMeta) -> Self {
        Self {
            location: Location { client: client.clone(), key: found.location },
            size: found.size,
            modified: found.last_modified.timestamp_millis(),
            e_tag: found.e_tag,
        }
    }

    async fn get(&self, range: Range<u64>) -> object_store::Result<GetResult> {
        let range = (range != (0..self.size)).then(|| range.into());
        let options = GetOptions { range, if_match: self.e_tag.clone(), ..GetOptions::default() };
        self.location.client.store.get_opts(&self.location.key, options).await
    }

    /// Fetches ranges that are not empty, several at a time.
    pub fn read_ranges(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        let download = |(index, range)| {
            let body = self.get(range).map_ok(GetResult::into_stream).try_flatten_stream();
            body.map_ok(move |piece| (index, piece)).boxed()
        };
        let mut pieces = stream::iter(ranges.iter().cloned().enumerate().map(download))
            .flatten_unordered(CONCURRENT_REQUESTS);
        let mut bodies: Vec<Vec<u8>> = ranges
            .iter()
            .map(|range| Vec::with_capacity((range.end.min(self.size).saturating_sub(range.start)) as usize))
            .collect();
        while let Some((index, piece)) = wait(pieces.try_next())? {
            bodies[index].extend_from_slice(&piece);
        }
        Ok(bodies.into_iter().map(Bytes::from).collect())
    }

    /// Streams a range, holding no more of it than the connection's buffer.
    pub fn reader(&self, range: Range<u64>) -> impl Read + Send + use<> {
        Download::new(self, stream::empty().boxed(), range.start..range.end.min(self.size))
    }

    /// Streams all that the key holds now, whichever version that is.
    pub fn latest(&self) -> io::Result<impl Read + use<>> {
        let answer = wait(self.location.client.store.get(&self.location.key))?;
        Ok(Download::new(self, answer.into_stream().fuse().boxed(), 0..0))
    }

    fn identity(&self) -> (&str, &str, Option<&str>) {
        (&self.location.client.root, self.location.key(), self.e_tag.as_deref())
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Object {}

impl Hash for Object {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

type Body = BoxStream<'static, object_store::Result<Bytes>>;

struct Download {
    object: Object,
    body: Body,
    received: Bytes,
    not_requested: Range<u64>,
    request_bytes: u64,
}

impl Download {
    fn new(object: &Object, body: Body, not_requested: Range<u64>) -> Self {
        let (object, received) = (object.clone(), Bytes::new());
        Self { object, body, received, not_requested, request_bytes: FIRST_REQUEST_BYTES }
    }
}

impl Read for Download {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.received.is_empty() {
            match wait(self.body.try_next())? {
                Some(bytes) => self.received = bytes,
                None if self.not_requested.is_empty() => return Ok(0),
                None => {
                    let Range { start, end } = self.not_requested;
                    let end = end.min(start + self.request_bytes);
                    self.body = wait(self.object.get(start..end))?.into_stream().fuse().boxed();
                    self.not_requested.start = end;
                    self.request_bytes = MAX_REQUEST_BYTES.min(8 * self.request_bytes);
                }
            }
        }
        (&mut self.received).reader().read(out)
    }
}
