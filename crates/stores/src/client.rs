//! One client for each bucket, with credentials from its vendor's usual variables, and the wait for an answer.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use crate::message::failure;

/// A large object may take long to arrive, so the limit is on each wait and not on the whole request.
/// An upload waits once for each part.
const MAX_SILENCE: Duration = Duration::from_secs(60);
const WHOLE_REQUEST: &str = "24h";
/// Enough to outlast a burst of throttling, and to tell of a store that is down within seconds.
const RETRY: RetryConfig = RetryConfig {
    max_retries: 8,
    retry_timeout: Duration::from_secs(15),
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(200),
        max_backoff: Duration::from_secs(2),
        base: 2.5,
    },
};

static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).thread_name("store").enable_all().build());
static CLIENTS: Mutex<BTreeMap<String, Arc<Client>>> = Mutex::new(BTreeMap::new());

pub(crate) trait Store: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Store for T {}

pub(crate) struct Client {
    /// The URL of the bucket or container.
    pub root: String,
    pub store: Box<dyn Store>,
}

impl Client {
    pub fn of(root: String) -> io::Result<Arc<Self>> {
        let mut clients = CLIENTS.lock();
        if let Some(client) = clients.get(&root) {
            return Ok(client.clone());
        }
        let client = Arc::new(Self { store: build(&root)?, root: root.clone() });
        clients.insert(root, client.clone());
        Ok(client)
    }
}

fn build(root: &str) -> io::Result<Box<dyn Store>> {
    fn boxed(store: impl Store) -> Box<dyn Store> {
        Box::new(store)
    }
    let azure = |url: &str| {
        let builder = MicrosoftAzureBuilder::from_env().with_url(url).with_retry(RETRY);
        builder
            .with_config(AzureConfigKey::Client(ClientConfigKey::Timeout), WHOLE_REQUEST)
            .build()
            .map(boxed)
    };
    let store = match root.split_once("://").unwrap_or_default() {
        ("s3", _) => {
            let builder = AmazonS3Builder::from_env().with_url(root).with_retry(RETRY);
            let endpoint = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint]
                .iter()
                .find_map(|key| builder.get_config_value(key));
            let is_plain = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
            let builder = if is_plain { builder.with_allow_http(true) } else { builder };
            builder
                .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), WHOLE_REQUEST)
                .build()
                .map(boxed)
        }
        ("gs", _) => {
            let builder = GoogleCloudStorageBuilder::from_env().with_url(root).with_retry(RETRY);
            builder
                .with_config(GoogleConfigKey::Client(ClientConfigKey::Timeout), WHOLE_REQUEST)
                .build()
                .map(boxed)
        }
        ("az" | "azure" | "abfs" | "abfss", _) => azure(root),
        ("https", rest) if rest.contains(".core.windows.net/") => azure(root),
        ("wasb" | "wasbs", rest) => azure(&format!("abfss://{}", rest.replacen(".blob.", ".dfs.", 1))),
        (scheme, _) => {
            return Err(io::Error::new(ErrorKind::Unsupported, format!("{scheme}:// is not supported")));
        }
    };
    store.map_err(failure)
}

/// Blocks on a request. Unlike the runtime's own `block_on`, it may be called from any thread.
pub(crate) fn wait<T>(request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
    let _context = RUNTIME.as_ref().map_err(|error| io::Error::other(error.to_string()))?.enter();
    match futures::executor::block_on(tokio::task::unconstrained(tokio::time::timeout(MAX_SILENCE, request)))
    {
        Ok(answer) => answer.map_err(failure),
        Err(_) => Err(io::Error::new(ErrorKind::ConnectionAborted, format!("no answer for {MAX_SILENCE:?}"))),
    }
}
