//! `spillgate doctor` and `spillgate compare`: diagnose event logs, and check whether a fix worked.

use std::error::Error;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use spillgate_doctor::render::{self, Document};
use spillgate_doctor::{Change, Diagnosis, Gate, Report, diagnose, what_if};
use spillgate_events::{Application, find_logs};
use spillgate_ui::{HtmlReport, html_comparison};

/// Find the spill in Spark event logs, tell it from skew, and prescribe a fix
#[derive(clap::Args)]
#[command(after_help = "Examples:
  spillgate doctor eventlog_v2_app-20260105093000-0007
  spillgate doctor /var/log/spark                  # rank every application
  spillgate doctor http://localhost:4040           # a running application
  spillgate doctor run.zstd --what-if spark.sql.shuffle.partitions=800
  spillgate doctor run.zstd --format markdown --fail-on finding

Exit status: 0, or 1 if a --fail-on condition holds, or 2 if a log could not be read.")]
pub struct Args {
    /// A log in any layout, a directory of logs, an object-store URL, or a Spark UI or History Server
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<String>,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// Predict the spill under this Spark setting, such as spark.executor.cores=2; repeat to combine
    #[arg(long, value_name = "KEY=VALUE")]
    what_if: Vec<String>,
    #[arg(long, value_name = "CONDITION", help = format!("Exit with status 1 on {}", Gate::FORMS))]
    fail_on: Vec<String>,
    /// Show every application and finding in full, not only the costliest
    #[arg(long)]
    all: bool,
}

/// Show whether a fix worked, by comparing the logs of two runs stage by stage
#[derive(clap::Args)]
#[command(after_help = "Examples:
  spillgate compare before.zstd after.zstd
  spillgate compare logs/monday logs/tuesday --format markdown")]
pub struct CompareArgs {
    /// The log of the run before the fix
    before: String,
    /// The log of the run after it
    after: String,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
    /// One self-contained file with the views of `spillgate ui`
    Html,
}

pub fn run(args: Args) -> Result<ExitCode, Box<dyn Error>> {
    let changes: Vec<Change> = args.what_if.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
    let gates: Vec<Gate> = args.fail_on.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;

    // One application is in memory at a time, and one that cannot be read hides no other.
    let (mut diagnoses, mut errors, mut report) = (Vec::new(), Vec::new(), HtmlReport::default());
    for location in &args.logs {
        let logs = find_logs(location).map_err(|error| errors.push(error.to_string())).unwrap_or_default();
        for log in logs {
            match log.read() {
                Ok(app) => {
                    let what_if = (!changes.is_empty()).then(|| what_if(&app, &changes));
                    let diagnosis = Diagnosis { what_if, ..diagnose(&app) };
                    if matches!(args.format, Format::Html) {
                        report.add(&app, &diagnosis);
                    }
                    diagnoses.push(diagnosis);
                }
                Err(error) => errors.push(error.to_string()),
            }
        }
    }
    diagnoses.sort_by_key(|diagnosis| (diagnosis.is_healthy(), std::cmp::Reverse(diagnosis.cost_ms)));

    if !diagnoses.is_empty() {
        let json = || serde_json::to_string_pretty(&Report { applications: &diagnoses, errors: &errors });
        print(args.format, json, || render::diagnoses(&diagnoses, args.all), || report.finish(&errors))?;
    }
    errors.iter().for_each(|error| say!("error: {error}"));
    let mut tripped = false;
    for (gate, condition) in gates.iter().zip(&args.fail_on) {
        for diagnosis in &diagnoses {
            if let Some(reason) = gate.tripped_by(diagnosis) {
                say!("--fail-on {condition}: in {}, {reason}", diagnosis.id);
                tripped = true;
            }
        }
    }
    Ok(ExitCode::from(if errors.is_empty() { u8::from(tripped) } else { crate::FAILURE }))
}

pub fn compare(args: CompareArgs) -> Result<ExitCode, Box<dyn Error>> {
    let comparison = spillgate_doctor::compare(&read_one(&args.before)?, &read_one(&args.after)?);
    print(
        args.format,
        || serde_json::to_string_pretty(&comparison),
        || render::comparison(&comparison),
        || html_comparison(&comparison),
    )?;
    Ok(ExitCode::SUCCESS)
}

fn read_one(location: &str) -> Result<Application, Box<dyn Error>> {
    match &find_logs(location)?[..] {
        [log] => Ok(log.read()?),
        logs => {
            let some: Vec<_> = logs.iter().take(3).map(|log| log.location()).collect();
            let (count, some) = (logs.len(), some.join("\n  "));
            Err(format!(
                "compare takes one log on each side, but found {count}\nhelp: name one, such as\n  {some}"
            )
            .into())
        }
    }
}

fn print(
    format: Format,
    json: impl Fn() -> serde_json::Result<String>,
    document: impl Fn() -> Document,
    html: impl FnOnce() -> String,
) -> io::Result<()> {
    let colour = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let text = match format {
        Format::Text => document().text(colour),
        Format::Markdown => document().markdown(),
        Format::Html => html(),
        Format::Json => json()? + "\n",
    };
    crate::report::print_text(&text)
}
