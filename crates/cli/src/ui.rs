//! `spillgate ui`: serves the pages and Spark's REST API for event logs.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

/// Serve a web UI and Spark's REST API for event logs, following those that still grow
#[derive(clap::Args)]
#[command(after_help = "Examples:
  spillgate ui /var/log/spark
  spillgate ui before.zstd after.zstd --port 0
  spillgate ui s3://bucket/spark-logs

The first line printed is the URL to open. Its path is a secret: whoever has it can read the logs.")]
pub struct Args {
    /// A log in any layout, a directory of logs, an object-store URL, or a Spark UI or History Server
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<String>,
    /// The port to listen on; 0 takes any free one
    #[arg(long, value_name = "N", default_value_t = 18080)]
    port: u16,
    /// The address or host name to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1")]
    host: String,
}

pub fn run(args: Args) -> Result<ExitCode, Box<dyn Error>> {
    let server = spillgate_ui::serve_logs(args.logs, &args.host, args.port)?;
    writeln!(io::stdout(), "{}", server.url())?;
    server.wait();
    Err("the server stopped".into())
}
