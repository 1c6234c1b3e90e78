//! How a command is told to stop.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use spillgate_engine::{Cancellation, Engine};

const GRACE: Duration = Duration::from_secs(3);

pub fn stop_signals() -> io::Result<Signals> {
    Signals::new([SIGINT, SIGTERM, SIGHUP])
}

/// Ctrl-C cancels the query, which then cleans up as it fails. If that takes too long, the process just ends.
pub fn cancel_on_signal(engine: &Arc<Engine>) -> io::Result<Cancellation> {
    let (cancellation, mut signals) = (Cancellation::default(), stop_signals()?);
    let (flag, engine) = (cancellation.clone(), engine.clone());
    std::thread::spawn(move || {
        signals.forever().next();
        flag.cancel();
        std::thread::sleep(GRACE);
        engine.remove_temporary_files();
        std::process::exit(crate::FAILURE.into());
    });
    Ok(cancellation)
}
