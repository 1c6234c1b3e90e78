//! Who may talk to whom: the token and the version on every call, and TLS off loopback.

use std::path::PathBuf;
use std::time::Duration;

use spillgate_engine::remote::Failure;
use spillgate_text::with_causes;
use subtle::ConstantTimeEq;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};
use tonic::{Request, Status};

use crate::address::{address_of, is_loopback};

const TOKEN_VARIABLE: &str = "SPILLGATE_CLUSTER_TOKEN";
const MIN_TOKEN_CHARS: usize = 16;
const VERSION_HEADER: &str = "spillgate-version";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A peer is pinged after this much silence, and given up after as much again. It is also the time to connect.
const PATIENCE: Duration = Duration::from_secs(5);
const FRAME_BYTES: u32 = 1 << 20;
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct TlsOptions {
    /// The authority that signed the servers' certificates. With it, every connection that we make is TLS.
    pub authority: Option<PathBuf>,
    /// This server's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub allow_plain: bool,
}

#[derive(Clone)]
pub struct Security {
    bearer: AsciiMetadataValue,
    authority: Option<Certificate>,
    identity: Option<Identity>,
    allow_plain: bool,
}

fn read(path: &PathBuf) -> Result<Vec<u8>, Failure> {
    std::fs::read(path).map_err(|cause| Failure::Other(format!("cannot read {}: {cause}", path.display())))
}

fn bad_tls(cause: tonic::transport::Error) -> Failure {
    Failure::Other(format!("cannot use the TLS files, which must be PEM: {}", with_causes(&cause)))
}

impl Security {
    /// Takes the token from the environment.
    pub fn new(tls: &TlsOptions) -> Result<Self, Failure> {
        let token = std::env::var(TOKEN_VARIABLE).unwrap_or_default();
        let bearer = AsciiMetadataValue::try_from(format!("Bearer {}", token.trim())).ok();
        let Some(mut bearer) = bearer.filter(|_| token.trim().len() >= MIN_TOKEN_CHARS) else {
            return Err(Failure::Other(format!(
                "{TOKEN_VARIABLE} must hold the cluster's secret, of {MIN_TOKEN_CHARS} or more printable characters\n\
                 help: make one with `openssl rand -hex 32`, and give it to the scheduler, executors and clients"
            )));
        };
        bearer.set_sensitive(true);
        let identity = |(certificate, key): &(_, _)| {
            Ok::<_, Failure>(Identity::from_pem(read(certificate)?, read(key)?))
        };
        Ok(Self {
            bearer,
            authority: tls.authority.as_ref().map(read).transpose()?.map(Certificate::from_pem),
            identity: tls.identity.as_ref().map(identity).transpose()?,
            allow_plain: tls.allow_plain,
        })
    }

    fn check_plain(&self, address: &str, options: &str) -> Result<(), Failure> {
        if self.allow_plain || is_loopback(address)? {
            return Ok(());
        }
        Err(Failure::Other(format!(
            "{address} is not on loopback, so the token and the data would cross the network unencrypted\n\
             help: use TLS with {options} or, on a network that you trust, pass --no-tls"
        )))
    }

    pub(crate) fn endpoint(&self, address: &str) -> Result<Endpoint, Failure> {
        if self.authority.is_none() {
            self.check_plain(address, "--tls-ca")?;
        }
        let scheme = if self.authority.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .map_err(|_| {
                Failure::Other(format!("cannot use the address {address}, which must be HOST:PORT"))
            })?
            .connect_timeout(PATIENCE)
            .http2_keep_alive_interval(PATIENCE)
            .keep_alive_timeout(PATIENCE)
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        let Some(authority) = self.authority.clone() else { return Ok(endpoint) };
        endpoint
            .tls_config(ClientTlsConfig::new().ca_certificate(authority).timeout(PATIENCE))
            .map_err(bad_tls)
    }

    /// Returns a server for the port, its connections, and the port's number.
    pub(crate) async fn listen(&self, host: &str, port: u16) -> Result<(Server, TcpIncoming, u16), Failure> {
        let address = address_of(host, port);
        let mut server = Server::builder()
            .http2_keepalive_interval(Some(PATIENCE))
            .http2_keepalive_timeout(Some(PATIENCE))
            .max_frame_size(FRAME_BYTES);
        match self.identity.clone() {
            Some(identity) => {
                server = server
                    .tls_config(ServerTlsConfig::new().identity(identity).timeout(PATIENCE))
                    .map_err(bad_tls)?;
            }
            None => self.check_plain(&address, "--tls-cert and --tls-key")?,
        }
        let refused =
            |cause| Failure::Other(format!("cannot listen on {address}: {cause}\nhelp: try --port 0"));
        let listener = tokio::net::TcpListener::bind(&address).await.map_err(refused)?;
        let port = listener.local_addr().map_err(refused)?.port();
        Ok((server, TcpIncoming::from(listener).with_nodelay(Some(true)), port))
    }

    pub(crate) fn credentials(&self) -> Credentials {
        Credentials(self.bearer.clone())
    }

    pub(crate) fn gate(&self) -> Gate {
        Gate(self.bearer.clone())
    }
}

/// Puts the token and the version on a call.
#[derive(Clone)]
pub(crate) struct Credentials(AsciiMetadataValue);

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        request.metadata_mut().insert(VERSION_HEADER, AsciiMetadataValue::from_static(VERSION));
        Ok(request)
    }
}

/// Refuses a call that lacks them, before its body is read.
#[derive(Clone)]
pub(crate) struct Gate(AsciiMetadataValue);

impl Interceptor for Gate {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let header =
            |name: &str| request.metadata().get(name).map_or(&[][..], |value| value.as_encoded_bytes());
        if !bool::from(header("authorization").ct_eq(self.0.as_encoded_bytes())) {
            return Err(Status::unauthenticated(format!(
                "the token is wrong: set {TOKEN_VARIABLE} to the cluster's"
            )));
        }
        if header(VERSION_HEADER) != VERSION.as_bytes() {
            let theirs = header(VERSION_HEADER).escape_ascii();
            return Err(Status::failed_precondition(format!(
                "it runs spillgate {VERSION}, and the caller has version '{theirs}': use one version throughout"
            )));
        }
        Ok(request)
    }
}
