//! `spillgate scheduler` and `spillgate executor`, and how any command secures its connections to a cluster.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use spillgate_cluster::{Executor, Security, TlsOptions, start_scheduler};
use spillgate_engine::remote::Failure;
use spillgate_engine::{EngineConfig, STARTUP_KEYS};
use spillgate_text::printable_lines;

use crate::options::{ResourceArgs, start_engine};
use crate::signals::stop_signals;

#[derive(clap::Args)]
pub struct TrustArgs {
    /// Reach the cluster over TLS, and trust the authority in this PEM file
    #[arg(long, value_name = "FILE", env = "SPILLGATE_CLUSTER_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// Allow a cluster's token and data to cross the network unencrypted
    #[arg(long, env = "SPILLGATE_CLUSTER_NO_TLS", value_parser = clap::builder::BoolishValueParser::new())]
    no_tls: bool,
}

impl TrustArgs {
    pub fn security(&self, identity: Option<(PathBuf, PathBuf)>) -> Result<Security, Failure> {
        Security::new(&TlsOptions { authority: self.tls_ca.clone(), identity, allow_plain: self.no_tls })
    }
}

#[derive(clap::Args)]
struct ServerArgs {
    /// The name or address to listen on
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDR")]
    host: String,
    /// Serve TLS with this PEM certificate
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    #[command(flatten)]
    trust: TrustArgs,
}

impl ServerArgs {
    fn security(&self) -> Result<Security, Failure> {
        self.trust.security(self.tls_cert.clone().zip(self.tls_key.clone()))
    }
}

/// Run a cluster's scheduler
#[derive(clap::Args)]
#[command(after_help = "Every process of a cluster needs its secret in SPILLGATE_CLUSTER_TOKEN.

Examples:
  spillgate scheduler                              # prints 127.0.0.1:50050
  spillgate scheduler --host node0 --tls-cert node0.pem --tls-key node0.key")]
pub struct SchedulerArgs {
    /// The port; 0 takes any free one
    #[arg(long, default_value_t = 50050, value_name = "N")]
    port: u16,
    #[command(flatten)]
    server: ServerArgs,
}

/// Run tasks for a cluster, inside a memory budget
#[derive(clap::Args)]
#[command(after_help = "Every process of a cluster needs its secret in SPILLGATE_CLUSTER_TOKEN.

Examples:
  spillgate executor --scheduler 127.0.0.1:50050 --memory 2g --cores 4
  spillgate executor --scheduler node0:50050 --host node1 --tls-ca ca.pem --tls-cert node1.pem --tls-key node1.key")]
pub struct ExecutorArgs {
    /// The address that the scheduler printed
    #[arg(long, value_name = "HOST:PORT")]
    scheduler: String,
    /// The port from which other executors and clients read its output; 0 takes any free one
    #[arg(long, default_value_t = 0, value_name = "N")]
    port: u16,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    resources: ResourceArgs,
}

/// Prints the address that `start` gives, and returns when told to stop.
fn serve(start: impl FnOnce() -> Result<String, Failure>) -> Result<ExitCode, Box<dyn Error>> {
    let mut signals = stop_signals()?;
    writeln!(io::stdout(), "{}", start()?)?;
    signals.forever().next();
    Ok(ExitCode::SUCCESS)
}

pub fn scheduler(args: SchedulerArgs) -> Result<ExitCode, Box<dyn Error>> {
    serve(|| start_scheduler(&args.server.security()?, &args.server.host, args.port))
}

pub fn executor(args: ExecutorArgs) -> Result<ExitCode, Box<dyn Error>> {
    let ExecutorArgs { scheduler, port, server, resources } = args;
    if server.tls_cert.is_some() != server.trust.tls_ca.is_some() {
        return Err(
            "an executor both serves and calls, so with TLS it needs --tls-ca, --tls-cert and --tls-key"
                .into(),
        );
    }
    let config = EngineConfig { is_executor: true, ..resources.config() };
    for key in config.properties.keys().filter(|key| !STARTUP_KEYS.contains(&key.as_str())) {
        say!("warning: {} has no effect on an executor; give it to the client", printable_lines(key));
    }
    let (security, engine) = (server.security()?, start_engine(config)?);
    let log = |message: &str| say!("{}", printable_lines(message));
    let outcome = serve(|| Executor::start(engine.clone(), &security, &scheduler, (&server.host, port), log));
    engine.remove_temporary_files();
    outcome
}
