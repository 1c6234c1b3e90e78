//! The `spillgate` command.

/// Like `eprintln!`, except that a standard error that is closed or full fails nothing.
macro_rules! say {
    ($($text:tt)*) => {
        _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{}\n", format_args!($($text)*)))
    };
}

mod allocator;
mod cluster;
mod demo;
mod doctor;
mod options;
mod orders;
mod report;
mod serve;
mod signals;
mod sql;
mod ui;

use std::error::Error;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// The exit status of an error. 1 is kept for a `--fail-on` gate that trips.
const FAILURE: u8 = 2;

/// Runs Spark SQL and PySpark jobs inside a memory budget, and diagnoses spill in Spark's event logs
#[derive(Parser)]
#[command(
    name = "spillgate",
    version,
    after_help = "Examples:
  spillgate demo
  spillgate sql --table t=data.parquet --memory 512m --output sorted \"SELECT * FROM t ORDER BY id\"
  spillgate doctor /var/log/spark"
)]
enum Command {
    Demo(demo::Args),
    Sql(sql::Args),
    Serve(serve::Args),
    Scheduler(cluster::SchedulerArgs),
    Executor(cluster::ExecutorArgs),
    Doctor(doctor::Args),
    Compare(doctor::CompareArgs),
    Ui(ui::Args),
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  spillgate completions bash > ~/.local/share/bash-completion/completions/spillgate"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
}

fn run(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    match command {
        Command::Demo(args) => demo::run(args),
        Command::Sql(args) => sql::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Scheduler(args) => cluster::scheduler(args),
        Command::Executor(args) => cluster::executor(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Compare(args) => doctor::compare(args),
        Command::Ui(args) => ui::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "spillgate", &mut script);
            std::io::Write::write_all(&mut std::io::stdout(), &script)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn main() -> ExitCode {
    allocator::use_small_pages();
    let command = Command::parse();
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        // A panic is caught where it can be explained, or else below.
        std::panic::set_hook(Box::new(|_| {}));
    }
    let outcome = std::thread::Builder::new()
        .stack_size(spillgate_engine::STACK_BYTES)
        .spawn(|| run(command).map_err(|error| error.to_string()));
    let outcome = outcome.map_err(|error| format!("cannot start a thread: {error}")).and_then(|thread| {
        thread.join().unwrap_or_else(|panic| {
            let text = spillgate_engine::panic_text(panic.as_ref());
            Err(format!(
                "internal error: {}\nhelp: run again with RUST_BACKTRACE=1, and report it",
                text.unwrap_or("unknown")
            ))
        })
    });
    outcome.unwrap_or_else(|message| {
        say!("error: {}", spillgate_text::printable_lines(&message));
        ExitCode::from(FAILURE)
    })
}
