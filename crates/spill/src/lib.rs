//! The spill crate.
