//! The columns crate.
