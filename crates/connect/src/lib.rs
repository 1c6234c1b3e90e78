//! The connect crate.
