//! The sql crate.
