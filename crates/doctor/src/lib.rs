//! Finds the spill in a Spark application, tells it from skew, and predicts what each fix would do.
//!
//! ```text
//! Application -query-> facts about a stage -model-> buffers and loads -+-> verdict, cause, cost
//!                                                                      +-> fixes, what-if
//! ```
//!
//! ```no_run
//! let app = spillgate_events::find_logs("events.zstd")?[0].read()?;
//! for finding in spillgate_doctor::diagnose(&app).findings {
//!     println!("stage {}: {}", finding.stage_id, finding.headline);
//! }
//! let fewer_cores = spillgate_doctor::what_if(&app, &["spark.executor.cores=2".parse()?]);
//! println!("{} bytes would spill", fewer_cores.prediction.memory_bytes_spilled);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Text that comes from a log is cut short and has no control characters, but is not escaped for HTML.

mod cache;
mod cause;
mod compare;
mod cost;
mod diagnose;
mod evidence;
mod failure;
mod fixes;
mod gate;
mod memory;
mod model;
mod plan;
mod query;
pub mod render;
mod report;
mod rules;
mod settings;
pub mod units;
mod verdict;
mod what_if;

pub use cache::Cache;
pub use cause::{Cause, Governor, OperatorSpill, Work};
pub use compare::{Comparison, Outcome, Run, SettingChange, StageComparison, StageRun, compare};
pub use cost::Cost;
pub use diagnose::diagnose;
pub use evidence::{Evidence, Quantiles};
pub use failure::{Failure, FailureKind};
pub use fixes::{Fix, FixKind, RejectedFix};
pub use gate::Gate;
pub use memory::MemoryLayout;
pub use model::Prediction;
pub use report::{Diagnosis, Finding, Report, Totals};
pub use rules::Rule;
pub use settings::{Change, conf};
pub use verdict::Verdict;
pub use what_if::{StageWhatIf, WhatIf, memory_layout, what_if, what_if_stage};

/// A setting or a condition that the user gave cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("expected KEY=VALUE, such as spark.sql.shuffle.partitions=400, but got {0:?}")]
    NotASetting(String),
    #[error("cannot predict the effect of {0:?}\nhelp: the model knows {keys}", keys = Change::keys().collect::<Vec<_>>().join(", "))]
    UnknownSetting(String),
    #[error("{key} must be {expected}, not {value:?}")]
    BadValue { key: &'static str, value: String, expected: &'static str },
    #[error("{0:?} is not a condition\nhelp: use {forms}", forms = Gate::FORMS)]
    BadCondition(String),
}
