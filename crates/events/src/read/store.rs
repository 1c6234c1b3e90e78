//! Logs in S3, Google Cloud Storage and Azure, with credentials from each vendor's usual variables.

use std::io::{self, ErrorKind, Read};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;
use url::{Position, Url};

use super::file::{Listing, LogFile, MAX_FILES, Source};
use super::{Log, causes, layout, logs_among, logs_in_file};
use crate::error::printable;

/// A large log may take long to arrive, so the limit is on silence and not on the whole request.
const MAX_SILENCE: Duration = Duration::from_secs(60);
const WHOLE_REQUEST: &str = "24h";

/// Made on first use, and driven by whichever thread is waiting for the store.
static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| tokio::runtime::Builder::new_current_thread().enable_all().build());

/// An unsigned URL in Azure's own form. A signed one is fetched as it stands.
pub(super) fn is_azure(url: &Url) -> bool {
    url.query().is_none() && url.host_str().is_some_and(|host| host.ends_with(".core.windows.net"))
}

pub(super) fn find(url: &Url) -> Result<Vec<Log>, String> {
    let store = open(url)?;
    let mut path = Path::from_url_path(url.path()).map_err(|error| causes(&error))?;
    let mut root = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
    if url.scheme() == "https" {
        root = format!("{root}/{}", path.parts().next().as_ref().map_or("", AsRef::as_ref));
        path = path.parts().skip(1).collect();
    }
    let file = |object: ObjectMeta| LogFile {
        location: printable(&format!("{root}/{}", object.location)),
        size: object.size,
        modified: object.last_modified.timestamp_millis(),
        source: Arc::new(Object { store: Arc::clone(&store), path: object.location }),
    };
    let found = || {
        // Some stores show a directory as an empty object.
        match path.parts().next().map(|_| wait(store.head(&path))) {
            Some(Ok(object)) if object.size > 0 => return logs_in_file(file(object)),
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let mut objects = store.list(Some(&path));
        let mut files = Vec::new();
        while let Some(object) = wait(objects.try_next())?.filter(|_| files.len() <= MAX_FILES) {
            let mut below = object.location.parts().skip(path.parts().count());
            let is_wanted = object.size > 0 && !below.any(|name| layout::is_ignored(name.as_ref()));
            drop(below);
            files.extend(is_wanted.then(|| file(object)));
        }
        logs_among(Listing { files, failures: Vec::new() })
    };
    found().map_err(|error| causes(&error))
}

fn open(url: &Url) -> Result<Arc<dyn ObjectStore>, String> {
    fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
        Arc::new(store)
    }
    let retry = RetryConfig { max_retries: 3, ..RetryConfig::default() };
    let rest = &url[Position::BeforeUsername..];
    let store = match url.scheme() {
        _ if url.password().is_some() => {
            return Err("put the credentials in the environment, not in the URL".to_owned());
        }
        "s3" | "s3a" | "s3n" => {
            let builder = AmazonS3Builder::from_env().with_url(format!("s3://{rest}")).with_retry(retry);
            let endpoint = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint]
                .iter()
                .find_map(|key| builder.get_config_value(key));
            let is_plain = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
            let builder = if is_plain { builder.with_allow_http(true) } else { builder };
            builder
                .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), WHOLE_REQUEST)
                .build()
                .map(shared)
        }
        "gs" => {
            let builder = GoogleCloudStorageBuilder::from_env().with_url(url.as_str()).with_retry(retry);
            builder
                .with_config(GoogleConfigKey::Client(ClientConfigKey::Timeout), WHOLE_REQUEST)
                .build()
                .map(shared)
        }
        scheme @ ("az" | "azure" | "abfs" | "abfss" | "wasb" | "wasbs" | "https") => {
            let is_blob = scheme.starts_with("wasb");
            let url = if is_blob {
                format!("abfss://{}", rest.replacen(".blob.", ".dfs.", 1))
            } else {
                url.to_string()
            };
            let builder = MicrosoftAzureBuilder::from_env().with_url(url).with_retry(retry);
            builder
                .with_config(AzureConfigKey::Client(ClientConfigKey::Timeout), WHOLE_REQUEST)
                .build()
                .map(shared)
        }
        scheme => {
            return Err(format!(
                "{scheme}:// is not supported; copy the log here, or give its History Server's URL"
            ));
        }
    };
    store.map_err(|error| causes(&error))
}

fn wait<T>(request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
    let runtime = RUNTIME.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
    match runtime.block_on(async { tokio::time::timeout(MAX_SILENCE, request).await }) {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(error @ object_store::Error::NotFound { .. })) => {
            Err(io::Error::new(ErrorKind::NotFound, causes(&error)))
        }
        Ok(Err(error)) => Err(io::Error::new(ErrorKind::ConnectionAborted, causes(&error))),
        Err(_) => Err(io::Error::new(ErrorKind::ConnectionAborted, format!("no answer for {MAX_SILENCE:?}"))),
    }
}

struct Object {
    store: Arc<dyn ObjectStore>,
    path: Path,
}

impl Source for Object {
    fn lend(&self, reader: &mut dyn FnMut(&mut dyn Read)) -> io::Result<()> {
        let stream = wait(self.store.get(&self.path))?.into_stream().fuse().boxed();
        reader(&mut Download { stream, received: Bytes::new() });
        Ok(())
    }
}

struct Download {
    stream: BoxStream<'static, object_store::Result<Bytes>>,
    received: Bytes,
}

impl Read for Download {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.received.is_empty() {
            let Some(bytes) = wait(self.stream.try_next())? else { return Ok(0) };
            self.received = bytes;
        }
        (&mut self.received).reader().read(out)
    }
}
