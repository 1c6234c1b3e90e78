//! A Spark Connect server over the engine.
//!
//! ```text
//! transport (gRPC, token) -> proto -> service -+-> operation -> execute -+-> convert -> planner, engine
//!                                              +-> analyze --------------+
//!                                              +-> config
//! ```

mod activity;
mod analyze;
mod catalog;
mod client;
mod config;
mod convert;
mod error;
mod execute;
mod local;
mod operation;
mod outcome;
mod proto;
mod recent;
mod server;
mod service;
mod show;
mod transport;
mod uploads;

pub use config::Application;
pub use proto::describe as describe_protocol;
pub use server::Server;
