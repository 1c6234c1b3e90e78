//! The doctor crate.
