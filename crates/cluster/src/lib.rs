//! Runs the engine on a Ballista cluster.
//!
//! The client is the driver: it plans, logs and commits. It submits each stage as one Ballista job, since the
//! next stage is planned from this one's sizes. Ballista gives the tasks to executors, watches those, and
//! runs a task again when its executor dies or its temporary files fail it. Output of an earlier stage that turns out to
//! be lost is beyond that job, so the driver submits the tasks that made it again.

mod address;
mod driver;
mod executor;
mod fetch;
mod flight;
mod protocol;
mod scheduler;
mod security;

use std::sync::LazyLock;

pub use driver::Client;
pub use executor::Executor;
pub use scheduler::start_scheduler;
pub use security::{Security, TlsOptions};
use tokio::runtime::{Builder, Runtime};

/// How `spark.master` names a cluster.
pub const MASTER_SCHEME: &str = "spillgate://";

/// Messages only: no task runs on it.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4).min(8));
    builder.worker_threads(threads).thread_name("cluster").thread_stack_size(16 << 20).enable_all();
    builder.build().expect("its threads can start")
});
