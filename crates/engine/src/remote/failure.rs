//! An error in a form that crosses the network, and says what the driver can do about it.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use spillgate_spill::Error as TaskError;
use spillgate_sql::ErrorKind;

use super::OutputId;
use crate::{Budget, Error};

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    /// An earlier stage's output cannot be read from this executor or, with none, from some executor.
    #[error("shuffle output was lost: {cause}")]
    Lost { output: OutputId, executor: Option<String>, cause: String },
    /// Output that was made again is not what it was, so what was computed from it is void.
    #[error("{0}")]
    Changed(String),
    #[error("an executor has no room for a broadcast table beside its other jobs")]
    NoRoom,
    /// Of a disk or a connection. Another attempt may succeed.
    #[error("{0}")]
    Transient(String),
    #[error("the query was cancelled")]
    Cancelled,
    #[error("[{class}] {message}")]
    Sql { kind: ErrorKind, class: String, message: String },
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error("{0}")]
    OutOfMemory(String),
    #[error("{0}")]
    Other(String),
}

impl Failure {
    /// A replica's plan is not the driver's.
    pub fn astray() -> Self {
        Self::Other(
            "an executor planned the query differently from the client, so it was stopped\n\
         help: check that both run one build of spillgate, and that the input did not change meanwhile"
                .to_owned(),
        )
    }

    /// The failure that `error` carries, if any.
    pub fn inside(error: &TaskError) -> Option<&Self> {
        if let TaskError::External(cause) = error { cause.downcast_ref() } else { None }
    }

    /// `budget` is that of the process in which the error arose.
    pub fn of(error: TaskError, budget: &Budget) -> Self {
        match Error::from_task(error, budget) {
            Error::Cluster(failure) => failure,
            Error::Sql(error) => {
                Self::Sql { kind: error.kind, class: error.class.into(), message: error.message }
            }
            Error::Task(TaskError::Cancelled) => Self::Cancelled,
            Error::Task(TaskError::Unsupported(what)) => Self::Unsupported(what),
            error @ Error::Task(TaskError::Io { .. } | TaskError::CorruptBlock { .. }) => {
                Self::Transient(error.to_string())
            }
            error @ Error::Resources { cause: TaskError::DiskFull { .. }, .. } => {
                Self::Transient(error.to_string())
            }
            error @ Error::Resources { .. } => Self::OutOfMemory(format!("on an executor, {error}")),
            error => Self::Other(error.to_string()),
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<Failure> for TaskError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Cancelled => Self::Cancelled,
            Failure::Unsupported(what) => Self::Unsupported(what),
            Failure::Sql { kind, class, message } => {
                Self::external(spillgate_sql::Error::new(kind, interned(class), message))
            }
            other => Self::external(other),
        }
    }
}

/// Error classes are few, so each is kept for good.
fn interned(class: String) -> &'static str {
    static CLASSES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut classes = CLASSES.lock();
    let class = classes.get(class.as_str()).copied().unwrap_or_else(|| class.leak());
    classes.insert(class);
    class
}
