//! The messages of Spark Connect that we serve.
//!
//! Every field of each message is declared: read, skipped because it cannot change a result, or
//! refused by name. `tests/pyspark/test_protocol.py` holds these declarations against the
//! descriptors inside `pyspark-client`.

#[macro_use]
mod wire;
mod expressions;
mod relations;
mod service;
mod types;

pub use expressions::*;
pub use relations::*;
pub use service::*;
pub use types::*;
pub use wire::{Entry, Message, Opaque, decode, encode};

const PYTHON_UDFS: &str = "Python UDFs";
pub const STREAMING: &str = "Structured Streaming";
const MACHINE_LEARNING: &str = "MLlib (pyspark.ml)";
const OLD_CLIENTS: &str = "clients older than Spark 4";
const EXTENSIONS: &str = "Spark Connect extensions";

messages! {
    Empty {};
}

/// Every method that we serve and every message that they reach, as JSON.
pub fn describe() -> serde_json::Value {
    fn method<Request: Message, Response: Message>(known: &mut wire::Descriptions) -> serde_json::Value {
        serde_json::json!([Request::kind(known), Response::kind(known)])
    }
    let known = &mut wire::Descriptions::new();
    let methods = serde_json::json!({
        "ExecutePlan": method::<ExecutePlanRequest, ExecutePlanResponse>(known),
        "ReattachExecute": method::<ReattachExecuteRequest, ExecutePlanResponse>(known),
        "ReleaseExecute": method::<ReleaseExecuteRequest, ReleaseExecuteResponse>(known),
        "AnalyzePlan": method::<AnalyzePlanRequest, AnalyzePlanResponse>(known),
        "Config": method::<ConfigRequest, ConfigResponse>(known),
        "Interrupt": method::<InterruptRequest, InterruptResponse>(known),
        "ReleaseSession": method::<ReleaseSessionRequest, ReleaseSessionResponse>(known),
        "AddArtifacts": method::<AddArtifactsRequest, AddArtifactsResponse>(known),
        "ArtifactStatus": method::<ArtifactStatusesRequest, ArtifactStatusesResponse>(known),
    });
    serde_json::json!({ "methods": methods, "types": known })
}
