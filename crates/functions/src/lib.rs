//! Spark's types, casts and functions, as DataFusion expressions.

mod error;
pub mod task;

pub use error::{Error, ErrorKind, Position, Result};

#[derive(Clone, Default)]
pub struct Settings;
