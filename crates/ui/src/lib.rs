//! Spark's REST API and the pages that show spill, for event logs or for a running job.
//!
//! ```text
//! server (HTTP, safety) -> site (routes) -+-> rest  -+-> catalog -> Application
//!                                         +-> pages -+
//! ```

mod catalog;
mod pages;
mod reply;
mod request;
mod rest;
mod server;
mod site;
mod units;

use spillgate_events::LiveState;

use crate::catalog::{Catalog, Logs};
pub use crate::pages::{HtmlReport, html_comparison};
pub use crate::server::Server;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("port {port} on {host} is in use\nhelp: choose another, or 0 for any free port")]
    PortInUse { host: String, port: u16 },
    #[error("cannot serve the UI on {host} port {port}: {cause}")]
    Listen { host: String, port: u16, cause: std::io::Error },
    #[error(transparent)]
    Log(#[from] spillgate_events::Error),
}

/// Serves a running application from a thread of its own. Port 0 takes any free port.
///
/// One request is worked on at a time, and a large answer waits in a temporary file, so clients cost the
/// job a few MiB at most. Recording never waits for them.
pub fn serve_live(state: LiveState, host: &str, port: u16) -> Result<Server, Error> {
    let limits = server::Limits { connections: 16, workers: 1 };
    Server::start(host, port, limits, || Ok(Catalog::Live(state)))
}

/// Serves the logs at `locations`, and follows those that grow or appear. Fails if no location can be listed.
pub fn serve_logs(locations: Vec<String>, host: &str, port: u16) -> Result<Server, Error> {
    let limits = server::Limits { connections: 256, workers: 8 };
    Server::start(host, port, limits, || Ok(Catalog::Logs(Logs::open(locations)?)))
}
