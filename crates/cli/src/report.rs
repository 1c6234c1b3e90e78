//! What a command prints: text, and on standard error the engine's progress and table of stages.

use std::fmt::Write;
use std::io::{self, IsTerminal, Write as _};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use spillgate_engine::{Bytes, Engine};
use spillgate_events::{Stage, StageStatus, now};

const PROGRESS_DELAY: Duration = Duration::from_millis(500);
const PROGRESS_WIDTH: u64 = 30;

/// A reader such as `head` may stop early, and the exit status must still tell the truth.
pub fn print_text(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

fn size(bytes: u64) -> String {
    if bytes == 0 { "-".to_owned() } else { Bytes(bytes as usize).to_string() }
}

/// Runs `work`, with a progress bar if it takes long and standard error is a terminal.
pub fn with_progress<T>(engine: &Engine, work: impl FnOnce() -> T) -> T {
    if !std::io::stderr().is_terminal() {
        return work();
    }
    std::thread::scope(|scope| {
        let (_running, finished) = mpsc::channel::<()>();
        scope.spawn(move || {
            while finished.recv_timeout(PROGRESS_DELAY) == Err(RecvTimeoutError::Timeout) {
                if let Some(stage) =
                    engine.state().read().stages.values().rfind(|stage| stage.status == StageStatus::Active)
                {
                    _ = write!(std::io::stderr(), "\r\x1b[K{}", progress(stage));
                }
            }
            _ = write!(std::io::stderr(), "\r\x1b[K");
        });
        work()
    })
}

fn progress(stage: &Stage) -> String {
    let (done, all) = (stage.counts.succeeded, u64::from(stage.num_tasks).max(1));
    let bar = "=".repeat((done * PROGRESS_WIDTH / all) as usize);
    let spill = if stage.metrics.spilled() {
        format!(", spilled {}", size(stage.metrics.disk_bytes_spilled))
    } else {
        String::new()
    };
    format!(
        "stage {} [{bar:<width$}] {done}/{all} tasks{spill}",
        stage.key.id,
        width = PROGRESS_WIDTH as usize
    )
}

/// The stages from number `first` on, with what they spilled and the fixes that the engine applied.
pub fn stage_table(engine: &Engine, first: u32) -> String {
    let state = engine.state().read();
    let stages: Vec<&Stage> = state.stages.values().filter(|stage| stage.key.id >= first).collect();
    let header = [
        "stage",
        "tasks",
        "time",
        "shuffle write",
        "shuffle read",
        "spill (memory)",
        "spill (disk)",
        "peak task memory",
        "operators",
    ];
    let row = |stage: &&Stage| {
        let metrics = &stage.metrics;
        [
            match stage.key.attempt {
                0 => stage.key.id.to_string(),
                attempt => format!("{}.{attempt}", stage.key.id),
            },
            stage.num_tasks.to_string(),
            format!("{:.2} s", stage.duration(now()).unwrap_or(0) as f64 / 1000.0),
            size(metrics.shuffle_write_bytes),
            size(metrics.shuffle_read_bytes()),
            size(metrics.memory_bytes_spilled),
            size(metrics.disk_bytes_spilled),
            size(stage.tasks.iter().map(|task| task.metrics().peak_execution_memory).max().unwrap_or(0)),
            stage.name.clone(),
        ]
    };
    let rows: Vec<[String; 9]> =
        std::iter::once(header.map(str::to_owned)).chain(stages.iter().map(row)).collect();
    let mut text = String::new();
    for [numbers @ .., operators] in &rows {
        for (column, cell) in numbers.iter().enumerate() {
            let _ = write!(text, "{cell:>0$}  ", rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
        }
        let _ = writeln!(text, "{operators}");
    }

    let mut executions: Vec<u64> = stages.iter().filter_map(|stage| stage.execution_id).collect();
    executions.dedup();
    let fixes = executions
        .iter()
        .filter_map(|id| state.executions.get(id))
        .flat_map(|execution| &execution.applied_fixes);
    for applied in fixes.filter(|applied| applied.fix != "less-data") {
        let _ = writeln!(text, "fix ({}): {}", applied.fix, applied.reason);
    }
    let total = |spilled: fn(&Stage) -> u64| stages.iter().map(|stage| spilled(stage)).sum::<u64>();
    let remote = total(|stage| stage.metrics.shuffle_remote_bytes);
    if remote > 0 {
        let local = total(|stage| stage.metrics.shuffle_local_bytes);
        let _ = writeln!(
            text,
            "Shuffle read: {} from other executors, {} local.",
            size(remote),
            Bytes(local as usize)
        );
    }
    let (memory, disk) =
        (total(|stage| stage.metrics.memory_bytes_spilled), total(|stage| stage.metrics.disk_bytes_spilled));
    let _ = match memory + disk {
        0 => write!(text, "No spill."),
        _ => write!(text, "Spilled {} from memory, which took {} on disk.", size(memory), size(disk)),
    };
    let peak = crate::allocator::peak_rss().map_or("unknown".to_owned(), |peak| Bytes(peak).to_string());
    let whose = if engine.has_cluster() { " of this client" } else { "" };
    let _ = writeln!(text, " Peak memory{whose}: {peak} of a budget of {}.", Bytes(engine.budget().total));
    text
}
