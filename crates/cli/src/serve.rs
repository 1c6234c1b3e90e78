//! `spillgate serve`: the Spark Connect server, with the UI and the doctor beside it.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use spillgate_connect::{Application, Server};
use spillgate_doctor::{diagnose, render};
use spillgate_engine::Engine;

use crate::options::{EngineArgs, start_engine};
use crate::signals::stop_signals;

/// Spark's defaults: the UI takes the first free port of these.
const UI_PORT: u16 = 4040;
const UI_PORT_RETRIES: u16 = 16;
/// How long cancelled jobs have to remove their unfinished output.
const GRACE: Duration = Duration::from_secs(5);

/// Serve PySpark and other Spark Connect clients
#[derive(clap::Args)]
#[command(after_help = "Examples:
  spillgate serve --memory 2g                      # prints sc://localhost:15002/;token=...
  spillgate serve --port 0 --event-log logs        # any free port

In Python:
  spark = SparkSession.builder.remote(URL).getOrCreate()")]
pub struct Args {
    /// The port; 0 takes any free one
    #[arg(long, default_value_t = 15002, value_name = "N")]
    port: u16,
    /// The address to listen on. Traffic is not encrypted, and the token grants this user's files
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDR")]
    host: String,
    /// Close a session, and free what it holds, once it has been idle this long
    #[arg(long, default_value_t = 3600, value_name = "SECONDS")]
    session_timeout: u64,
    #[command(flatten)]
    engine: EngineArgs,
    /// Serve the parent process: take settings as a line of JSON on standard input, and end with that input
    #[arg(long, hide = true)]
    private: bool,
    /// Print the protocol's messages as this server declares them
    #[arg(long, hide = true)]
    print_protocol: bool,
}

pub fn run(args: Args) -> Result<ExitCode, Box<dyn Error>> {
    if args.print_protocol {
        writeln!(io::stdout(), "{}", spillgate_connect::describe_protocol())?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut signals = stop_signals()?;
    let (engine, server, _ui) = match start(&args) {
        // The parent reads this line in place of the URL, and raises it.
        Err(error) if args.private => {
            writeln!(io::stdout(), "{}", error.to_string().replace('\n', "; "))?;
            return Ok(ExitCode::from(crate::FAILURE));
        }
        started => started?,
    };
    writeln!(io::stdout(), "{}", server.url())?;
    if args.private {
        let signals = signals.handle();
        std::thread::spawn(move || {
            _ = io::copy(&mut io::stdin(), &mut io::sink());
            signals.close();
        });
    }
    let timeout = (!args.private).then(|| Duration::from_secs(args.session_timeout));
    server.run(timeout, GRACE, || _ = signals.forever().next())?;
    engine.finish()?;
    Ok(ExitCode::SUCCESS)
}

type Started = (Arc<Engine>, Server, Option<spillgate_ui::Server>);

fn start(args: &Args) -> Result<Started, Box<dyn Error>> {
    let properties = match args.private {
        true => serde_json::from_str(&io::stdin().lines().next().ok_or("no settings were given")??)?,
        false => BTreeMap::new(),
    };
    let config = args.engine.config(properties)?;
    let at_start = |key: &str| key.starts_with("spark.ui.") || spillgate_engine::STARTUP_KEYS.contains(&key);
    let mut fixed = config.properties.clone();
    fixed.retain(|key, _| at_start(key));
    let engine = start_engine(config)?;
    let session = engine.session()?;

    let ui = start_ui(&engine, args.engine.ui_port, &fixed)?;
    fixed.extend(ui.as_ref().map(|ui| ("spark.driver.appUIAddress".into(), ui.url().into())));
    fixed.insert("spark.app.id".into(), engine.state().read().id.clone());
    let state = engine.state().clone();
    let slots = engine.budget().slots;
    let report = move |key: &str| match key {
        "spillgate.slots" => Some(slots.to_string()),
        "spillgate.findings" => Some(findings(&state.read())),
        _ => None,
    };
    let application = Application { fixed, report: Box::new(report) };
    let server = Server::bind(engine.clone(), application, &args.host, args.port).map_err(|cause| {
        format!("cannot listen on {} port {}: {cause}\nhelp: try --port 0", args.host, args.port)
    })?;
    if !args.private {
        let ignored = session.ignored_settings().iter().filter(|key| !at_start(key));
        ignored.for_each(|key| say!("warning: {key} has no effect on the engine"));
        ui.iter().for_each(|ui| say!("UI: {}", ui.url()));
    }
    Ok((engine, server, ui))
}

/// The doctor's report in each of its forms, as one JSON object.
fn findings(app: &spillgate_events::Application) -> String {
    let (diagnosis, mut html) = (diagnose(app), spillgate_ui::HtmlReport::default());
    html.add(app, &diagnosis);
    let text = render::diagnoses(std::slice::from_ref(&diagnosis), false).text(false);
    serde_json::json!({"data": diagnosis, "text": text, "html": html.finish(&[])}).to_string()
}

/// A port that `--ui-port` names must be free. One from `spark.ui.port` is where the search begins.
fn start_ui(
    engine: &Engine,
    exact_port: Option<u16>,
    settings: &BTreeMap<String, String>,
) -> Result<Option<spillgate_ui::Server>, Box<dyn Error>> {
    let serve = |port| spillgate_ui::serve_live(engine.state().clone(), "127.0.0.1", port);
    if let Some(port) = exact_port {
        return Ok(Some(serve(port)?));
    }
    if settings.get("spark.ui.enabled").is_some_and(|enabled| enabled.eq_ignore_ascii_case("false")) {
        return Ok(None);
    }
    let parse = |port: &String| {
        port.parse().map_err(|_| format!("spark.ui.port must be a port number, not '{port}'"))
    };
    let first: u16 = settings.get("spark.ui.port").map_or(Ok(UI_PORT), parse)?;
    let free = (first..=first.saturating_add(UI_PORT_RETRIES)).find_map(|port| serve(port).ok());
    Ok(Some(free.map_or_else(|| serve(0), Ok)?))
}
