//! Listening, and the threads that serve.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, StreamExt};
use spillgate_engine::Engine;
use tonic::transport::server::TcpIncoming;

use crate::Application;
use crate::service::Service;
use crate::transport::{self, TOKEN_HEADER};

const SWEEP_EVERY: Duration = Duration::from_millis(500);
/// Pings find the clients whose machine or network has gone.
const PING_EVERY: Duration = Duration::from_secs(60);
/// A client that is merely suspended for a while keeps its connection.
const PING_TIMEOUT: Duration = Duration::from_secs(600);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Server {
    listeners: Vec<TcpListener>,
    url: String,
    service: Arc<Service>,
}

impl Server {
    /// Port 0 takes any free port.
    pub fn bind(engine: Arc<Engine>, application: Application, host: &str, port: u16) -> io::Result<Self> {
        let host = host.trim_matches(['[', ']']);
        let mut listeners = vec![TcpListener::bind((host, port))?];
        let address = listeners[0].local_addr()?;
        let service = Arc::new(Service::new(engine, application));
        let url = if is_localhost(address.ip()) {
            // A client of `localhost` tries both addresses: nobody else may be given the token on the other.
            let other =
                if address.is_ipv4() { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
            match TcpListener::bind(SocketAddr::new(other, address.port())) {
                Ok(listener) => listeners.push(listener),
                Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
                Err(_) => {} // The machine lacks that family.
            }
            format!("sc://localhost:{}/;token={}", address.port(), service.token)
        } else {
            format!("sc://{address}/;{TOKEN_HEADER}={}", service.token)
        };
        Ok(Self { listeners, url, service })
    }

    /// For `SparkSession.builder.remote`, token included.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Serves until `stop` returns, then cancels what is running and waits up to `grace` for it to end.
    /// A session that makes no request for `session_timeout` is closed.
    pub fn run(
        self,
        session_timeout: Option<Duration>,
        grace: Duration,
        stop: impl FnOnce(),
    ) -> io::Result<()> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime
            .worker_threads(2)
            .thread_stack_size(spillgate_engine::STACK_BYTES)
            .thread_name("connect")
            .enable_all()
            .build()?;
        let entered = runtime.enter();
        let listeners = self.listeners.into_iter().map(|listener| {
            listener.set_nonblocking(true)?;
            Ok(TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true)))
        });
        let connections =
            stream::select_all(listeners.collect::<io::Result<Vec<_>>>()?).then(|accepted| async {
                if accepted.is_err() {
                    // Out of file descriptors, most likely.
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
                accepted
            });
        let service = self.service.clone();
        let handler = tower::service_fn(move |request| transport::handle(service.clone(), request));
        let server = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(PING_EVERY))
            .http2_keepalive_timeout(Some(PING_TIMEOUT));
        runtime.spawn(server.serve_with_incoming(handler, connections));
        let service = self.service.clone();
        runtime.spawn(async move {
            loop {
                tokio::time::sleep(SWEEP_EVERY).await;
                service.sweep(session_timeout);
            }
        });
        stop();
        self.service.close_all();
        drop(entered);
        runtime.shutdown_timeout(grace);
        Ok(())
    }
}

fn is_localhost(address: IpAddr) -> bool {
    address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
}
